"""Each peer's figures, and autopop's ratio to the best of them."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks import agents, spans, texts
from benchmarks.figures import Figure
from benchmarks.peers.servers import Peer, Server, running
from benchmarks.throughput import APPEND, OTLP, PYTHON_SCORES, ROWS

SPANS, SCORES, WARM_UP = 2048, 300, 16
TARGETS = {**dict.fromkeys(map(agents.title, agents.ROUNDS), 4), OTLP: 20, APPEND: 20, PYTHON_SCORES: 30}


def measure(peers: Sequence[Peer], ours: Mapping[str, float]) -> Iterator[Figure]:
    """`ours` holds autopop's figures by name."""
    rates: dict[str, dict[str, float]] = {work: {} for work in TARGETS}
    for peer in peers:
        peer.install()
        with (
            tempfile.TemporaryDirectory(prefix="autopop-bench-") as folder,
            running(peer, Path(folder)) as server,
        ):
            for work, rate in ({OTLP: _otlp(server)} | _rows_and_scores(server) | _agents(server)).items():
                rates[work][peer.name] = rate
                yield Figure(f"{peer.name} {peer.version}: {work}", rate, "a second")
    for work, target in TARGETS.items():
        best = max(rates[work], key=rates[work].__getitem__)
        yield Figure(
            f"{work}, against the best peer ({best})", ours[work] / rates[work][best], "times", target
        )


def _agents(server: Server) -> dict[str, float]:
    url, headers = f"{server.url}/v1/traces", server.peer.otlp_headers
    expected = server.count("spans") + agents.warm_up(url, headers)

    def wait(rounds: int = 0) -> None:
        nonlocal expected
        expected += rounds and agents.AGENTS * agents.span_count(rounds)
        server.wait(lambda: server.count("spans") == expected)

    wait()
    return {agents.title(n): agents.rate(url, headers, n, wait=partial(wait, n)) for n in agents.ROUNDS}


def _otlp(server: Server) -> float:
    def seconds_to_store(batches: list[bytes], count: int) -> float:
        expected, started = server.count("spans") + count, time.perf_counter()
        spans.post_batches(f"{server.url}/v1/traces", batches, server.peer.otlp_headers)
        server.wait(lambda: server.count("spans") == expected)  # Phoenix answers before it stores.
        return time.perf_counter() - started

    # Many small requests, to reach each of a server's processes.
    warm_up = [batch for seed in range(1, WARM_UP + 1) for batch in spans.make_batches(spans.TURNS, seed)]
    seconds_to_store(warm_up, WARM_UP * spans.TURNS)
    runs = [spans.make_batches(SPANS, seed=-run) for run in range(agents.REPEATS)]
    return max(SPANS / seconds_to_store(batches, SPANS) for batches in runs)


def _rows_and_scores(server: Server) -> dict[str, float]:
    rows = [texts.row(number)["cells"] for number in range(ROWS)]
    rounds = {
        "warm-up": {"rows": rows[:WARM_UP], "scored": rows[:WARM_UP]},
        "timed": {"rows": rows, "scored": rows[:SCORES]},
    }
    peer, taken = server.peer, json.loads(server.run_client(json.dumps(rounds)))["timed"]
    sent = 2 * WARM_UP + ROWS + SCORES  # The rows to score go into datasets of their own.
    if (stored := server.count(peer.rows_table)) != sent:
        raise RuntimeError(f"{peer.name} stored {stored} rows of {sent}.")
    # MLflow carries on when it fails to store a score, so only stored ones count.
    if (scores := server.count(peer.good_scores)) != SCORES:
        shortfall = f"{peer.name} stored {scores} scores of {SCORES}."
        if not 0.9 * SCORES <= scores < SCORES:
            raise RuntimeError(shortfall)
        print(shortfall, file=sys.stderr)
    return {APPEND: ROWS / taken["append"], PYTHON_SCORES: scores / taken["score"]}
