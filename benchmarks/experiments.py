"""The Python client: an experiment from the call to the verdict, and sending conversations."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from autopop_client import Client
from benchmarks import texts
from benchmarks.figures import Figure, seconds
from benchmarks.product import Product, running

ROWS = 10_000
SESSIONS = 5000


def measure(folder: Path) -> Iterator[Figure]:
    with (
        running(folder) as product,
        Client(product.url, product.headers["Authorization"].removeprefix("Bearer ")) as client,
    ):
        yield from _experiments(product, client)
        yield from _sending(product, client)


def _echo(cells: dict[str, Any]) -> str:
    return str(cells["input"])


async def _echo_async(cells: dict[str, Any]) -> str:
    return _echo(cells)


def _experiments(product: Product, client: Client) -> Iterator[Figure]:
    product.post("/evaluators", name="short", kind="length", settings={"max": 10_000})
    for dataset, size in (("large", ROWS), ("small", 10)):
        product.post("/datasets", name=dataset)
        product.add_config(dataset, "checks", ["short"], auto_run_on_append=False)
        client.add_rows(dataset, (texts.row(number)["cells"] for number in range(size)))
        client.create_snapshot(dataset, "v1")
    evaluate = partial(client.evaluate, config="checks", snapshot="v1", task=_echo, progress=False)

    def gate(dataset: str, size: int, **options: Any) -> None:
        run = evaluate(dataset, **options)
        run.assert_passes(baseline="main")
        assert run.data["passed"] == size, run

    took = seconds(lambda: evaluate("large").set_baseline("main"))
    yield Figure(f"The first experiment on {ROWS:,} rows, until it is the baseline", took, "s")
    took = seconds(lambda: gate("large", ROWS))
    yield Figure(f"An experiment on {ROWS:,} rows, from the call to the verdict", took, "s", at_most=10)
    took = seconds(lambda: gate("large", ROWS, task=_echo_async, concurrency=8))
    yield Figure("The same with an async task, eight at once", took, "s", at_most=10)
    evaluate("small").set_baseline("main")
    yield Figure("An experiment on 10 rows", seconds(lambda: gate("small", 10)), "s")


def _sending(product: Product, client: Client) -> Iterator[Figure]:
    sessions = [texts.session(number) for number in range(SESSIONS)]
    calls = []

    def send_all() -> None:
        for each in sessions:
            calls.append(
                seconds(partial(client.send, "bot", each["id"], each["messages"], tags=each["tags"]))
            )
        assert client.flush(600)

    took = seconds(send_all)
    stored = product.get("/sources/bot")["message_count"]
    assert stored == sum(len(each["messages"]) for each in sessions)
    yield Figure("Messages sent by the client, until they are stored", stored / took, "a second")
    yield Figure("A call of send with ten messages, median", statistics.median(calls) * 1e6, "µs")
