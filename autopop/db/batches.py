"""Cuts a series of items into batches by their size, so that a few large ones cannot exhaust memory.

With a budget of 10, items of sizes 4, 5, 3, 20 and 1 make the batches [4, 5], [3], [20] and [1].
An item that is over the budget by itself still gets a batch, so that work always moves on.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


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
