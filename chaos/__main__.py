"""Inflicts random faults on a real installation under traffic, then checks its guarantees."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from chaos import trial
from chaos.faults import SHARES
from chaos.judge import Judge
from chaos.product import Product

say = partial(print, flush=True)


def show(report):
    say("", *(f"{name}: {figure}" for name, figure in report.figures.items()), sep="\n")
    failures = report.problems + report.too_slow
    for failure in failures:
        say(f"FAILED  {failure}")
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="how many (%(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the traffic (%(default)s)")
    options = parser.parse_args()
    if options.faults < len(SHARES):
        parser.error(f"--faults must be at least {len(SHARES)}, one of each kind.")

    folder = Path(tempfile.mkdtemp(prefix="autopop-chaos-"))
    say(f"Seed {options.seed}. The data and the log stay in {folder} if a check fails.")
    with Judge() as judge, Product(folder) as product:
        try:
            report = trial.withstand_faults(product, judge, count=options.faults, seed=options.seed, say=say)
            problems = show(report) + show(trial.withstand_killers(product))
        finally:
            (folder / "autopop.log").write_text(product.output)
    if problems:
        sys.exit(1)
    shutil.rmtree(folder)
    say("\nEvery guarantee held.")


main()
