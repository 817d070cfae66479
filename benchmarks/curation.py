"""Skips similar turns through a real rule, and takes diverse samples. Then times both on 100,000 rows."""

import json
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure, seconds
from benchmarks.product import Product, bodies, running
from benchmarks.topics import INTENTS, exchange, labelled, slow_workers_memory

FILES = ("clinc150_test.csv", "banking77_test.csv")
DRAWS, SKEW = 20_000, 1.3
FEW, MANY, BURST, SINGLES = 1000, 100_000, 5000, 40
_SKIPPED = """
import json
from autopop.models import SkippedItem
skipped = SkippedItem.objects.filter(dataset__name="{}")
print(json.dumps(list(skipped.values_list("session__external_id", "duplicate_of__session__external_id"))))
"""


def measure(folder: Path) -> Iterator[Figure]:
    if not INTENTS.is_dir():
        return
    with running(folder) as product:
        for name in FILES:
            yield from quality(product, name)
        yield from scale(product)


def skewed(name: str) -> list[tuple[str, str]]:
    """Texts with their intents. The nth most common intent is drawn in proportion to 1 / n ** `SKEW`."""
    chance, lines = random.Random(1), [(each[0]["content"], intent) for each, intent in labelled(name)]
    intents = sorted({intent for _, intent in lines})
    chance.shuffle(intents)
    weights = {intent: rank**-SKEW for rank, intent in enumerate(intents, start=1)}
    return chance.choices(lines, [weights[intent] for _, intent in lines], k=DRAWS)


def add_dataset(product: Product, name: str, cells: Sequence[dict[str, str]] = ()) -> None:
    product.post("/datasets", name=name)
    product.post_all(f"/datasets/{name}/rows", bodies("rows", [{"cells": each} for each in cells], 5000))


def add_rule(product: Product, name: str) -> None:
    """Its source and its dataset have the same name."""
    product.post("/sources", name=name)
    settings = {"quiet_seconds": 0, "skip_similar": {"columns": ["input"]}}
    product.post(f"/datasets/{name}/rules", name="new", source=name, **settings)


def send(product: Product, name: str, texts: Sequence[str], *, every: float = 0.2) -> float:
    """Sends a turn for each text, and returns the seconds until the rule has checked them all."""

    def checked() -> int:
        history = product.get(f"/datasets/{name}/rules/new/history")["items"]
        assert not any(each["error"] for each in history), history
        return sum(each["added"] + each["similar"] for each in history)

    before = checked()
    sessions = [{"id": str(n), "messages": exchange(text)} for n, text in enumerate(texts, start=before)]
    started = time.perf_counter()
    for body in bodies("sessions", sessions, 1000):
        product.api.post(f"/sources/{name}/sessions", content=body).raise_for_status()
    product.wait(lambda: checked() >= before + len(texts), every=every)
    return time.perf_counter() - started


def rows_of(product: Product, dataset: str) -> Iterator[Any]:
    query: dict[str, Any] = {"limit": 1000}
    while query.get("cursor", "") is not None:
        page = product.get(f"/datasets/{dataset}/rows", **query)
        query["cursor"] = page["next"]
        yield from page["items"]


def by_chance(intents: Sequence[str], count: int) -> float:
    """How many intents a random sample has, on average."""
    return statistics.mean(len(set(random.Random(seed).sample(intents, count))) for seed in range(20))


def quality(product: Product, file: str) -> Iterator[Figure]:
    name, draws = file.split("_")[0], skewed(file)
    intents = [intent for _, intent in draws]
    add_dataset(product, name)
    add_rule(product, name)
    send(product, name, [text for text, _ in draws])
    kept = Counter(intents[int(row["session_id"])] for row in rows_of(product, name))
    skipped = json.loads(product.installation.python(_SKIPPED.format(name)))
    mistaken = sum(intents[int(session)] != intents[int(original)] for session, original in skipped)
    yield Figure(f"Skipping similar turns, in {DRAWS:,} from {file}", kept.total(), "rows")
    yield Figure("  intents kept", len(kept), "", at_least=len(set(intents)))
    yield Figure("  intents in as many random turns", by_chance(intents, kept.total()), "")
    yield Figure("  skipped for a row of another intent", 100 * mistaken / len(skipped), "%", at_most=3)

    wanted = 2 * len(set(intents))
    add_dataset(product, f"{name}-all", [{"input": text, "intent": intent} for text, intent in draws])
    take_sample(product, f"{name}-all", wanted)
    sampled = {row["cells"]["intent"] for row in rows_of(product, f"{name}-all-sample")}
    yield Figure(f"  intents in a diverse sample of {wanted}", len(sampled), "")
    yield Figure(f"  intents in a random sample of {wanted}", by_chance(intents, wanted), "")


def take_sample(product: Product, dataset: str, rows: int) -> None:
    add_dataset(product, to := f"{dataset}-sample")
    product.post(f"/datasets/{dataset}/rows/sample", to=to, rows=rows)
    product.wait(lambda: product.get(f"/datasets/{to}")["sampling"]["finished_at"], every=0.3)
    assert product.get(f"/datasets/{to}")["row_count"] == rows


def short_turns(count: int) -> list[str]:
    """All are different: a request from CLINC150, and a short sentence from a real dialogue."""
    requests = sorted({each[0]["content"] for each, _ in labelled(FILES[0])})
    said = {m["content"] for each, _ in labelled("sgd_dev.jsonl") for m in each[2:] if m["role"] == "user"}
    replies = sorted(text for text in said if len(text) < 30)
    pairs = random.Random(1).sample(range(len(requests) * len(replies)), count)
    return [f"{replies[pair // len(requests)]} {requests[pair % len(requests)]}" for pair in pairs]


def scale(product: Product) -> Iterator[Figure]:
    texts = short_turns(MANY + BURST + SINGLES + 1)
    first, singles, burst = texts[MANY : MANY + 1], texts[MANY + 1 : -BURST], texts[-BURST:]
    for name, count in [("few", FEW), ("many", MANY)]:
        add_dataset(product, name, [{"input": text} for text in texts[:count]])
        add_rule(product, name)
        yield Figure(
            f"A rule's first turn, which embeds {count:,} imported rows", send(product, name, first), "s"
        )
    times = [[send(product, name, [text], every=0.01) for name in ("few", "many")] for text in singles]
    few, many = (1000 * statistics.median(each) for each in zip(*times, strict=True))
    yield Figure(f"One new turn against {FEW:,} rows, median", few, "ms")
    yield Figure(f"One new turn against {MANY:,} rows, median", many, "ms", at_most=1.5 * few)
    requests = sorted({each[0]["content"] for name in FILES for each, _ in labelled(name)})
    random.Random(1).shuffle(requests)
    for kind, turns in [("real requests", requests), ("turns of two sentences", burst)]:
        rate = len(turns) / send(product, "many", turns)
        yield Figure(f"Checking {len(turns):,} {kind} against {MANY:,} rows", rate, "turns/s", at_least=500)
    yield Figure("  memory of all slow workers together", slow_workers_memory(product) / 1e6, "MB")
    yield Figure(
        "A diverse sample of 1,000 of those rows", seconds(lambda: take_sample(product, "many", 1000)), "s"
    )
