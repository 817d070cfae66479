"""Cuts a series of items into batches by their size, so that a few large ones cannot exhaust memory.

With a budget of 10, items of sizes 4, 5, 3, 20 and 1 make the batches [4, 5], [3], [20] and [1].
An item that is over the budget by itself still gets a batch, so that work always moves on.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

MOST_GROWTH = 8


def split(
    items: Iterable[T], *, size: Callable[[T], float], budget: float, max_items: int | None = None
) -> Iterator[list[T]]:
    """Yields the items in order, in batches that are never empty. It reads one item ahead."""
    batch: list[T] = []
    total = 0.0
    for item in items:
        item_size = size(item)
        if batch and (total + item_size > budget or len(batch) == max_items):
            yield batch
            batch, total = [], 0.0
        batch.append(item)
        total += item_size
    if batch:
        yield batch


def first_batch(items: Iterable[T], *, size: Callable[[T], float], budget: float) -> list[T]:
    """Returns the leading items that fit in the budget, and at least one if there are any."""
    return next(split(items, size=size, budget=budget), [])


def for_seconds(
    items: Sequence[T], *, size: Callable[[T], float], first_budget: float, seconds: float
) -> Iterator[list[T]]:
    """Yields the leading items in batches, until the caller has spent about this long on them.

    Each batch has what fits in the time that is left, at the speed of the batch before it. It grows only so
    much at a time, because later items may be slower.
    """
    deadline, budget, taken = monotonic() + seconds, first_budget, 0
    while batch := first_batch(items[taken:], size=size, budget=budget):
        started = monotonic()
        yield batch
        now = monotonic()
        if now >= deadline:
            return
        taken += len(batch)
        budget = sum(map(size, batch)) * min(MOST_GROWTH, (deadline - now) / max(now - started, 1e-6))
