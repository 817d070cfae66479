"""Starting, idling, and how long single requests and scores take."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from benchmarks import texts
from benchmarks.figures import Figure, p95, seconds
from benchmarks.product import Product, add_checks, running
from e2e.harness import Installation

REQUESTS = 200
IDLE_SECONDS = 60  # one whole period of the sweep
serial = count()


def measure(folder: Path) -> Iterator[Figure]:
    for name, limit in (("First start", 10), ("Restart", 5)):
        with Installation(folder) as installation:
            yield Figure(name, seconds(installation.up), "s", at_most=limit)
    with running(folder) as product:
        time.sleep(3)
        memory = sum(process.memory_full_info().pss for process in product.processes())
        yield Figure("Idle memory (PSS), without PostgreSQL", memory / 2**20, "MiB", at_most=400)
        checks = add_checks(product)
        for part in (_arrival_to_score, _cost_of_rules, _idle_rules):
            yield from part(product, checks)


def _arrival_to_score(product: Product, checks: list[str]) -> Iterator[Figure]:
    product.post("/sources", name="live")
    product.post("/datasets", name="live")
    product.post("/datasets/live/rules", name="all", source="live", quiet_seconds=0)
    product.add_config("live", "checks", checks[:1], auto_run_on_append=True, debounce_seconds=0)
    sent_at, delays = [], []
    # Five conversations a second, which is more than the team's limit on automatic runs.
    while len(delays) < 150:
        if len(sent_at) < 150 and (not sent_at or time.perf_counter() - sent_at[-1] >= 0.2):
            sent_at.append(time.perf_counter())
            product.post("/sources/live/sessions", sessions=[texts.session(next(serial), turns=1)])
        scored = product.get("/datasets/live/configs/checks/summary")["evaluators"][checks[0]]["scored"]
        delays += [time.perf_counter() - at for at in sent_at[len(delays) : scored]]
        time.sleep(0.02)
    yield Figure("From arrival to score, waits at 0, 5 sessions a second, p95", p95(delays), "s", at_most=1)


def _cost_of_rules(product: Product, checks: list[str]) -> Iterator[Figure]:
    for name in ("bare", "busy"):
        product.post("/sources", name=name)
        product.post("/datasets", name=name)
    for number in range(50):
        product.post("/datasets/busy/rules", name=f"r{number}", source="busy", filter="tags__any=never")
    for number in range(20):
        product.add_config("busy", f"c{number}", checks[:1], auto_run_on_append=True)

    def ingest(name: str) -> None:
        message = {"role": "user", "content": texts.turn(next(serial))[0]}
        product.post(f"/sources/{name}/sessions/s{next(serial) // 40}/messages", messages=[message])

    def append(name: str) -> None:
        product.post(f"/datasets/{name}/rows", rows=[texts.row(next(serial))])

    def medians(request: Callable[[str], None]) -> list[float]:
        pairs = [
            [seconds(lambda: request("bare")), seconds(lambda: request("busy"))] for _ in range(REQUESTS)
        ]
        return [statistics.median(times) for times in zip(*pairs, strict=True)]

    time.sleep(2)
    with product.workers_stopped():
        measured = {"One message a request": medians(ingest), "One row a request": medians(append)}
    for name, (bare, busy) in measured.items():
        yield Figure(f"{name}, median", bare * 1000, "ms")
        yield Figure(
            "  more with 50 rules and 20 configs, workers stopped", 100 * (busy / bare - 1), "%", at_most=10
        )
    product.api.delete("/datasets/busy").raise_for_status()


def _idle_rules(product: Product, checks: list[str]) -> Iterator[Figure]:
    def processor_seconds() -> float:
        total = 0.0
        for process in [psutil.Process(product.launcher.process.pid), *product.launcher.descendants()]:
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    product.post("/datasets", name="idle")
    for number in range(1000):
        product.post("/datasets/idle/rules", name=f"r{number}", source="bare")
    product.wait(lambda: product.get("/datasets/idle/rules/r999")["last_run_at"])
    time.sleep(2)
    before = processor_seconds()
    time.sleep(IDLE_SECONDS)
    share = (processor_seconds() - before) / IDLE_SECONDS
    yield Figure("1,000 idle rules, with PostgreSQL", 100 * share, "% of a core", at_most=5)
