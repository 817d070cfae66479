"""Times a default `autopop up` through its real interfaces, and prints a table."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.figures import HEADER

SUITES = ["throughput", "latency", "scale"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)}")
    print(HEADER)
    for suite in suites:
        with tempfile.TemporaryDirectory(prefix="autopop-bench-") as folder:
            for figure in import_module(f"benchmarks.{suite}").measure(Path(folder)):
                print(figure.line(), flush=True)


if __name__ == "__main__":
    main()
