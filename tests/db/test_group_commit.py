import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from autopop.db.group_commit import GroupCommit


@pytest.fixture
def crowd():
    """Submits an item that is held up, and then others. Gives each one's future, once all are let go."""

    def submit_all(work, *others):
        has_begun, may_end = threading.Event(), threading.Event()

        def held_up(key, items):
            if items == ["first"]:
                has_begun.set()
                may_end.wait()
            return work(items)

        group = GroupCommit(held_up)
        with ThreadPoolExecutor(len(others) + 1) as pool:
            futures = [pool.submit(group.submit, "key", "first")]
            has_begun.wait()
            futures += [pool.submit(group.submit, "key", item) for item in others]
            while len(group._gathering.get("key", [[]])[0]) < len(others):
                time.sleep(0.001)
            assert group.submit("another key", "alone") == work(["alone"])
            may_end.set()
        return futures

    return submit_all


def test_items_that_come_during_a_batch_go_into_the_next_together(crowd):
    assert [future.result() for future in crowd(sorted, "a", "b")] == [["first"], ["a", "b"], ["a", "b"]]


def test_a_batchs_error_reaches_each_of_its_threads_and_no_other(crowd):
    futures = crowd(lambda items: 1 / (2 - len(items)), "a", "b")
    assert [type(future.exception()) for future in futures] == [
        type(None),
        ZeroDivisionError,
        ZeroDivisionError,
    ]
