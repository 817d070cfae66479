from itertools import count

import pytest

from autopop.db import batches
from autopop.db.batches import first_batch, split


def test_a_batch_ends_before_the_item_that_would_exceed_the_budget():
    assert list(split([4, 6, 3, 20, 1], size=float, budget=10)) == [[4, 6], [3], [20], [1]]


def test_a_batch_of_small_items_ends_at_the_item_limit():
    assert list(split([0, 0, 0], size=float, budget=10, max_items=2)) == [[0, 0], [0]]


def test_the_first_batch_does_not_read_the_whole_series():
    assert first_batch(count(1), size=float, budget=6) == [1, 2, 3]


def test_no_items_give_an_empty_first_batch():
    assert first_batch([], size=float, budget=10) == []


@pytest.mark.parametrize(("item_seconds", "sizes"), [(0, [2, 16, 82]), (1, [2, 8]), (6, [2])])
def test_batches_grow_to_fill_the_time_that_is_left(item_seconds, sizes, monkeypatch):
    taken = []
    monkeypatch.setattr(batches, "monotonic", lambda: sum(taken) * item_seconds)
    for batch in batches.for_seconds(range(100), size=lambda _: 1, first_budget=2, seconds=10):
        taken.append(len(batch))
    assert taken == sizes
