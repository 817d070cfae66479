"""Finds topics through the API, and compares them with the labels of public files. Then times 100,000."""

import csv
import json
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from sklearn.metrics import adjusted_rand_score

from benchmarks.figures import Figure, seconds
from benchmarks.product import Product, add_checks, bodies, running

INTENTS = Path(__file__).resolve().parents[2] / "shared/data/intents"
TARGETS = {"banking77_test.csv": 58, "clinc150_test.csv": 66, "sgd_dev.jsonl": None}
MANY = 100_000

Messages = list[dict[str, str]]


def measure(folder: Path) -> Iterator[Figure]:
    if not INTENTS.is_dir():
        return
    with running(folder) as product:
        for name, target in TARGETS.items():
            yield from quality(product, name, target)
        load_many(product)
        yield from scale(product)


def labelled(name: str) -> list[tuple[Messages, str]]:
    with (INTENTS / name).open(encoding="utf-8") as file:
        if name.endswith(".jsonl"):
            return [(line["messages"], line["domain"]) for line in map(json.loads, file)]
        return [(exchange(line["text"]), line["category"]) for line in csv.DictReader(file)]


def exchange(question: str) -> Messages:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": "One moment, please."}]


def load(product: Product, source: str, conversations: list[Messages]) -> None:
    product.post("/sources", name=source)
    sessions = [{"id": str(number), "messages": each} for number, each in enumerate(conversations)]
    product.post_all(f"/sources/{source}/sessions", bodies("sessions", sessions, 1000))


def switch_on(product: Product, source: str) -> None:
    product.api.patch(f"/sources/{source}", json={"topics": True}).raise_for_status()


def is_ready(product: Product, source: str) -> bool:
    answer = product.get(f"/sources/{source}/topics")
    assert answer["status"] != "failed", answer["message"]
    return bool(answer["status"] == "ready")


def quality(product: Product, name: str, target: float | None) -> Iterator[Figure]:
    """The unassigned sessions count as one group, and the better of the two levels counts."""
    source, lines = name.split(".")[0], labelled(name)
    load(product, source, [messages for messages, _ in lines])
    switch_on(product, source)
    product.wait(lambda: is_ready(product, source), every=0.3)
    parents = {each["id"]: each["parent"] for each in product.get(f"/sources/{source}/topics")["items"]}
    topics: dict[str, int] = {}
    query: dict[str, Any] = {"limit": 1000}
    while query.get("cursor", "") is not None:
        page = product.get(f"/sources/{source}/sessions", **query)
        topics |= {each["id"]: each["topic"] or 0 for each in page["items"]}
        query["cursor"] = page["next"]
    narrow = [topics[str(number)] for number in range(len(lines))]
    levels = narrow, [parents.get(each, 0) for each in narrow]
    best = max(adjusted_rand_score([label for _, label in lines], level) for level in levels)
    yield Figure(f"Topics of {name}: adjusted Rand index", 100 * best, "of 100", at_least=target)
    yield Figure("  unassigned", 100 * narrow.count(0) / len(narrow), "%")


def load_many(product: Product) -> None:
    """Nearly every opening is different: a question from the files, and a sentence from a real dialogue."""
    chance = random.Random(1)
    questions = [each[0]["content"] for name in list(TARGETS)[:2] for each, _ in labelled(name)]
    said = {m["content"] for each, _ in labelled("sgd_dev.jsonl") for m in each[2:] if m["role"] == "user"}
    replies = sorted(text for text in said if len(text) < 30)
    pairs = ((chance.choice(questions), chance.choice(replies)) for _ in range(MANY))
    load(product, "many", [exchange(question) + exchange(reply) for question, reply in pairs])


def scale(product: Product) -> Iterator[Figure]:
    product.post("/datasets", name="scored")
    product.post("/datasets/scored/rows", rows=[{"cells": {"output": f"refund {n}"}} for n in range(1000)])
    product.add_config("scored", "checks", add_checks(product))

    def score() -> float:
        return seconds(lambda: product.run_all("scored", "checks"))

    idle, busy, memory = min(score(), score()), [], []
    started = time.perf_counter()
    switch_on(product, "many")
    while not is_ready(product, "many"):
        memory.append(slow_workers_memory(product))
        if time.perf_counter() - started > 20 * (len(busy) + 0.25):
            busy.append(score())
        time.sleep(0.5)
    yield Figure(f"Topics for {MANY:,} conversations", time.perf_counter() - started, "s", at_most=300)
    yield Figure("  most memory of all slow workers together", max(memory) / 1e6, "MB", at_most=1000)
    yield Figure("  5,000 checks before", idle, "s")
    yield Figure("  5,000 checks meanwhile, at worst", max(busy, default=idle), "s")

    def get_topic() -> None:
        new = {"id": "new", "messages": exchange("My new card has still not arrived.")}
        product.post("/sources/many/sessions", sessions=[new])
        product.wait(lambda: product.get("/sources/many/sessions/new")["topic"], seconds=30)

    yield Figure("  a new conversation gets its topic", seconds(get_topic), "s", at_most=5)


def slow_workers_memory(product: Product) -> int:
    """Pages that the processes share count once."""
    total = 0
    for process in product.processes("slow"):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
