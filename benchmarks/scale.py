"""A million messages, 200,000 rows and a million results: how the work grows, and the big jobs."""

import json
import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import pages, texts
from benchmarks.figures import Figure, seconds
from benchmarks.product import Product, add_checks, bodies, running

SIZES = {"small": 10_000, "big": 100_000}  # sessions of ten messages, of which two in five become rows
_TICK = """
import statistics, time
from autopop import tasks
from autopop.models import Rule
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store
rule, times = Rule.objects.get(dataset__name={dataset!r}), []
turn = [{{"role": "user", "content": "More?"}}, {{"role": "assistant", "content": "Yes."}}]
for number in range(30):
    if session := {session!r}:
        update = SessionUpdate(id=session.format(number), messages=turn, tags=["refund"], ended=True)
        store(source_id=rule.source_id, updates=[update], append=True)
    started = time.perf_counter()
    tasks.run_rule(rule.pk)
    times.append(time.perf_counter() - started)
print(statistics.median(times) * 1000)
"""


def measure(folder: Path) -> Iterator[Figure]:
    with running(folder) as product:
        yield from fill(product)
        yield from pages.measure(product)
        yield from _ticks(product)
        yield from _big_jobs(product)


def fill(product: Product) -> Iterator[Figure]:
    checks = add_checks(product)
    memory: list[int] = []

    def note_memory(run: Any) -> None:
        memory.append(max(process.memory_info().rss for process in workers))

    taken: dict[str, list[float]] = {
        "Storing 1,000,000 messages": [],
        "Making 200,000 rows": [],
        "Storing 1,000,000 scores": [],
    }
    for name, size in SIZES.items():
        storing, making, scoring = taken.values()
        product.post("/sources", name=name)
        product.post("/datasets", name=name)
        product.post(
            f"/datasets/{name}/rules",
            name="refunds",
            source=name,
            filter="tags__any=refund",
            is_enabled=False,
        )
        product.add_config(name, "checks", checks)
        storing.append(
            sum(_send(product, name, range(first, first + 5000)) for first in range(0, size, 5000))
        )
        product.post(f"/datasets/{name}/rules/refunds/resume")
        making.append(seconds(partial(product.wait_for_rows, name, size * 2)))
        workers = product.processes("quick cluster")
        memory.clear()
        scoring.append(seconds(partial(product.run_all, name, "checks", meanwhile=note_memory)))
    for name, (small, big) in taken.items():
        yield Figure(name, big, "s")
        yield Figure("  against a tenth of the data", big / small, "times", at_most=12)
    quarter = len(memory) // 4
    growth = max(memory[-quarter:]) - max(memory[:quarter])
    yield Figure(
        "A worker's growth from the first quarter of that run to the last", growth / 2**20, "MiB", at_most=20
    )


def _send(product: Product, source: str, numbers: range) -> float:
    sent = bodies("sessions", [texts.session(number, spread=timedelta(days=30)) for number in numbers], 100)
    return seconds(lambda: product.post_all(f"/sources/{source}/sessions", sent))


def _ticks(product: Product) -> Iterator[Figure]:
    def tick(dataset: str, session: str = "") -> float:
        return float(product.installation.python(_TICK.format(dataset=dataset, session=session)))

    product.post("/sources/small/sessions", sessions=[texts.session(0, turns=2500) | {"id": "long"}])
    product.wait_for_rows("small", SIZES["small"] * 2 + 2500)
    time.sleep(1)
    with product.workers_stopped():
        idle, new = tick("small"), tick("small", "new-{}")
        idle_when_big, long = tick("big"), tick("small", "long")
    yield Figure("An idle tick at 10,000 sessions", idle, "ms")
    yield Figure("  at 100,000 sessions", idle_when_big, "ms", at_most=1.5 * idle)
    yield Figure("A tick for a turn in a new session", new, "ms")
    yield Figure("  in a session of 5,000 messages", long, "ms", at_most=1.5 * new)


def _big_jobs(product: Product) -> Iterator[Figure]:
    def export(file_format: str) -> None:
        with product.api.stream("GET", "/datasets/big/export", params={"format": file_format}) as response:
            for _ in response.raise_for_status().iter_raw():
                pass

    def import_file(path: str, items: list[Any]) -> float:
        file = "\n".join(map(json.dumps, items)).encode()
        started = time.perf_counter()
        job = product.api.post(path, files={"file": ("data.jsonl", file)}).raise_for_status().json()
        product.wait(lambda: product.get(f"/imports/{job['id']}")["status"] == "completed", every=0.2)
        return len(items) / (time.perf_counter() - started)

    for file_format in ("jsonl", "csv"):
        yield Figure(
            f"Export of 200,000 rows with five scores each, {file_format}",
            seconds(partial(export, file_format)),
            "s",
        )
    product.post("/sources", name="imported")
    product.post("/datasets", name="imported")
    rows, sessions = [texts.row(n)["cells"] for n in range(50_000)], list(map(texts.session, range(5000)))
    yield Figure("Import of 50,000 rows", import_file("/datasets/imported/imports", rows), "a second")
    yield Figure("Import of 5,000 sessions", import_file("/sources/imported/imports", sessions), "a second")

    product.post("/datasets", name="backfilled", mode="session")
    product.post("/datasets/backfilled/rules", name="rare", source="big", filter="metadata.plan__eq=plan-1")
    backfill = product.post("/datasets/backfilled/rules/rare/backfill")
    path = f"/backfills/{backfill['id']}"
    taken = seconds(lambda: product.wait(lambda: product.get(path)["status"] == "completed", every=0.2))
    yield Figure("Backfill over 100,000 sessions, one in seven matching", taken, "s")
    for kind in ("datasets", "sources"):
        taken = seconds(partial(_delete, product, f"/{kind}/big"))
        yield Figure(f"Deleting the big {kind[:-1]}, until the answer", taken, "s")


def _delete(product: Product, path: str) -> None:
    product.api.delete(path).raise_for_status()
