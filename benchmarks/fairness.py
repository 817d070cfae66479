"""A quiet team's time from arrival to score, beside another team's heavy work.

Each kind of heavy work is a context manager that keeps it going for as long as its block runs.
"""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from threading import Event

from benchmarks import texts
from benchmarks.figures import Figure, p95, seconds
from benchmarks.product import Product, add_checks, bodies, running

SLOW_FILTER = r"output__regex=e.{0,200}t.{0,200}\d{4}"
HISTORY_SESSIONS = 3000
DOOMED_SESSIONS = 10_000
SECONDS = 5
serial = count()


def measure(folder: Path) -> Iterator[Figure]:
    with running(folder) as busy:
        quiet = busy.as_team("quiet")
        set_up_quiet(quiet)
        set_up_busy(busy)
        yield Figure("A quiet team's time from arrival to score, alone, p95", p95(delays(quiet)), "s")
        loads: dict[str, list[Callable[[Product], AbstractContextManager[None]]]] = {
            "four slow backfills": [slow_backfills],
            "four slow rules": [slow_rules],
            "all those, an import and a big deletion": [slow_backfills, slow_rules, importing, deleting],
        }
        for name, kinds in loads.items():
            with ExitStack() as stack:
                for kind in kinds:
                    stack.enter_context(kind(busy))
                yield Figure(f"  beside {name}, the slowest", max(delays(quiet)), "s", at_most=2)
        yield from _ingest_during_deletion(busy)


def set_up_quiet(product: Product) -> None:
    product.post("/sources", name="live")
    product.post("/datasets", name="live")
    product.post("/datasets/live/rules", name="all", source="live", quiet_seconds=0)
    product.add_config("live", "checks", add_checks(product)[:1], auto_run_on_append=True, debounce_seconds=0)


def delays(product: Product, *, duration: float = SECONDS) -> list[float]:
    """Send sessions one at a time, and give the seconds until each had its score."""

    def scored() -> int:
        evaluators = product.get("/datasets/live/configs/checks/summary")["evaluators"]
        return sum(each["scored"] for each in evaluators.values())

    def send_and_wait() -> None:
        product.post("/sources/live/sessions", sessions=[texts.session(next(serial), turns=1)])
        product.wait(lambda: scored() > before + len(found))

    found: list[float] = []
    before, deadline = scored(), time.monotonic() + duration
    while time.monotonic() < deadline:
        found.append(seconds(send_and_wait))
        time.sleep(0.5)  # This keeps the team under its limit on automatic runs.
    return found


def set_up_busy(product: Product) -> None:
    product.post("/sources", name="history")
    _send(product, "history", HISTORY_SESSIONS)
    _fill_doomed(product)


@contextmanager
def slow_backfills(product: Product) -> Iterator[None]:
    with _slow_rules(product, "history") as rules:
        started = [product.post(f"{rule}/backfill")["id"] for rule in rules]
        yield
        assert "running" in [product.get(f"/backfills/{pk}")["status"] for pk in started], "They ended early."


@contextmanager
def slow_rules(product: Product) -> Iterator[None]:
    source = product.post("/sources", name=f"stream-{next(serial)}")["name"]
    with _slow_rules(product, source):
        _send(product, source, HISTORY_SESSIONS // 3)
        yield


@contextmanager
def importing(product: Product) -> Iterator[None]:
    """Imports files of rows, one after another."""
    lines = "\n".join(json.dumps(texts.row(number)["cells"]) for number in range(20_000)).encode()
    stop = Event()

    def import_one() -> None:
        dataset = product.post("/datasets", name=f"imported-{next(serial)}")["name"]
        answer = product.api.post(f"/datasets/{dataset}/imports", files={"file": ("rows.jsonl", lines)})
        job = f"/imports/{answer.raise_for_status().json()['id']}"
        product.wait(lambda: product.get(job)["status"] not in ("queued", "running"), every=0.25)
        assert product.get(job)["status"] == "completed"

    def keep_importing() -> None:
        while not stop.is_set():
            import_one()

    with _meanwhile(keep_importing):
        try:
            yield
        finally:
            stop.set()


def deleting(product: Product) -> AbstractContextManager[None]:
    """Deletes the source that `set_up_busy` filled. Workers then purge its records."""
    return _meanwhile(lambda: product.api.delete("/sources/doomed").raise_for_status())


def _ingest_during_deletion(product: Product) -> Iterator[Figure]:
    dataset = _fill_doomed(product)
    waits: list[float] = []
    with deleting(product):
        while product.api.get("/sources/doomed").is_success:
            waits.append(seconds(lambda: product.post(f"/datasets/{dataset}/rows", rows=[texts.row(0)])))
    name = f"The slowest append while the source of {5 * DOOMED_SESSIONS:,} rows is deleted"
    yield Figure(name, max(waits), "s", at_most=1)


def _fill_doomed(product: Product) -> str:
    """Make a source with a row for each of its turns, and give their dataset."""
    product.post("/sources", name="doomed")
    dataset: str = product.post("/datasets", name=f"kept-{next(serial)}", mode="message")["name"]
    product.post(f"/datasets/{dataset}/rules", name="all", source="doomed", quiet_seconds=0)
    _send(product, "doomed", DOOMED_SESSIONS)
    product.wait_for_rows(dataset, 5 * DOOMED_SESSIONS)
    return dataset


@contextmanager
def _slow_rules(product: Product, source: str) -> Iterator[list[str]]:
    """Gives the addresses of four rules with the slow filter, each with a dataset of its own."""
    datasets = [product.post("/datasets", name=f"slow-{next(serial)}")["name"] for _ in range(4)]
    for dataset in datasets:
        product.post(f"/datasets/{dataset}/rules", name="slow", source=source, filter=SLOW_FILTER)
    yield [f"/datasets/{dataset}/rules/slow" for dataset in datasets]
    for dataset in datasets:
        product.api.delete(f"/datasets/{dataset}").raise_for_status()


def _send(product: Product, source: str, sessions: int) -> None:
    all_sessions = [texts.session(number) for number in range(sessions)]
    product.post_all(f"/sources/{source}/sessions", bodies("sessions", all_sessions, 500))


@contextmanager
def _meanwhile(action: Callable[[], object]) -> Iterator[None]:
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(action)
        yield
        done.result()
