"""Times a default `autopop up` through its real interfaces, and prints a table."""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.figures import HEADER
from benchmarks.peers import compare
from benchmarks.peers.servers import PEERS

SUITES = [
    "throughput",
    "storage",
    "latency",
    "fairness",
    "scale",
    "imports",
    "rates",
    "load",
    "experiments",
    "gate",
    "causes",
    "topics",
    "curation",
]


def parse(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The chosen suites and peers."""
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
    parser.add_argument(
        "--peers",
        type=lambda names: names.split(","),
        default=[],
        metavar=",".join(PEERS),
        help="also time these, and compare throughput. Each is installed once, into .tools/peers/",
    )
    options = parser.parse_args(arguments)
    suites = options.suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)}")
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"there is no peer {min(unknown)!r}: choose from {', '.join(PEERS)}")
    if options.peers and "throughput" not in suites:
        parser.error("--peers needs the suite throughput")
    return suites, options.peers


def main() -> None:
    suites, peers = parse(sys.argv[1:])
    print(HEADER)
    ours = {}
    for suite in suites:
        with tempfile.TemporaryDirectory(prefix="autopop-bench-") as folder:
            for figure in import_module(f"benchmarks.{suite}").measure(Path(folder)):
                ours[figure.name] = figure.value
                print(figure.line(), flush=True)
        if suite == "throughput" and peers:
            for figure in compare.measure([PEERS[name] for name in peers], ours):
                print(figure.line(), flush=True)


if __name__ == "__main__":
    main()
