"""Promises that are about races, with real commits on separate connections."""

import pydoc
import random
import threading
from collections import Counter
from contextlib import suppress

import pytest
from django.db import transaction
from django_q.signing import SignedPackage

from autopop import tasks
from autopop.analysis.summaries import summary
from autopop.datasets.rows import add_rows, edit_row
from autopop.models import EvaluationResult, Message, Row, RowOrigin, Wakeup
from autopop.rules import cursor
from autopop.runs import inputs
from autopop.server.broker import WakeupBroker
from tests.helpers.chats import cells, chat
from tests.helpers.threads import is_someone_blocked, together

pytestmark = pytest.mark.django_db(transaction=True)


def commit_late(slow, quick, meanwhile):
    """Start `quick` while `slow` is uncommitted, and run `meanwhile` once it has ended or must wait."""
    written, checked, quick_ended = threading.Event(), threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            slow()
            written.set()
            assert checked.wait(20)

    def overtake():
        assert written.wait(20)
        quick()
        quick_ended.set()

    def check():
        while not is_someone_blocked() and not quick_ended.wait(0.01):
            pass
        meanwhile()
        checked.set()

    together(hold, overtake, check)


def test_a_write_that_commits_late_is_not_passed_by_the_cursor(make_rule, send, drain):
    rule = make_rule()
    commit_late(
        slow=lambda: send("slow", chat("q", "slow")),
        quick=lambda: send("quick", chat("q", "quick")),
        meanwhile=lambda: tasks.run_rule(rule.pk),
    )
    drain()
    assert cells(rule.dataset) == ["slow", "quick"]
    assert [row.session.revision for row in rule.dataset.current_rows()] == [1, 2]


def test_an_append_that_commits_late_is_not_passed_by_the_config(dataset, make_config, add_outputs, drain):
    config = make_config(dataset)
    commit_late(
        slow=lambda: add_outputs(dataset, "slow"),
        quick=lambda: add_outputs(dataset, "quick"),
        meanwhile=lambda: tasks.start_due_runs(dataset.pk),
    )
    drain()
    assert summary(config).unscored == 0
    assert EvaluationResult.objects.count() == 2


def test_racing_retries_store_each_message_and_keyed_row_once(dataset, send):
    def retry():
        send("s", chat("q", "a"))
        add_rows(dataset=dataset, rows=[({"output": "a"}, "key")] * 2, origin=RowOrigin.API)

    together(*[retry] * 6)
    assert Message.objects.count() == 2
    assert Row.objects.count() == 1


def test_racing_writers_rules_and_workers_miss_nothing_and_repeat_nothing(
    make_rule, make_config, send, drain, monkeypatch
):
    monkeypatch.setattr(cursor, "BATCH_SESSIONS", 3)
    monkeypatch.setattr(inputs, "BATCH_ROWS", 2)
    turns = make_rule(filter="tags__any=wanted")
    rules = [
        turns,
        make_rule(dataset=turns.dataset, name="rival", filter="tags__any=wanted"),
        make_rule("session"),
    ]
    configs = [make_config(rule.dataset) for rule in (rules[0], rules[2])]
    writers_left = [None] * 3

    def writer(name):
        def write():
            try:
                for session in range(8):
                    for length in (2, 4, 6):
                        send(f"{name}{session}", chat(*[f"{name}{session}-{n}" for n in range(length)]))
                    send(f"{name}{session}", tags=["wanted"] if session % 2 else ["other"])
            finally:
                writers_left.pop()

        return write

    def work():
        """Take real wake-ups, and call every task twice."""
        broker = WakeupBroker("quick")
        while writers_left:
            for task_id, package in broker.dequeue():
                task = SignedPackage.loads(package)
                for _ in range(2):
                    pydoc.locate(task["func"])(*task["args"])
                broker.acknowledge(task_id)

    def meddle():
        chance = random.Random(1)
        while writers_left:
            tasks.run_rule(chance.choice(rules).pk)
            tasks.start_due_runs(chance.choice(rules).dataset_id)
            with suppress(Row.DoesNotExist):
                edit_row(turns.dataset.current_rows().latest("pk"), changes={"note": chance.random()})

    together(writer("a"), writer("b"), writer("c"), work, work, meddle)
    drain(after=1)

    wanted = [f"{name}{session}-{n}" for name in "abc" for session in (1, 3, 5, 7) for n in (1, 3, 5)]
    assert sorted(cells(turns.dataset)) == wanted
    assert sorted(cells(rules[2].dataset)) == [f"{name}{session}-5" for name in "abc" for session in range(8)]
    assert [rule.entries.count() for rule in rules] == [36, 36, 24]
    assert set(Counter(EvaluationResult.objects.values_list("row_version", flat=True)).values()) == {1}
    for config, rows in zip(configs, (36, 24), strict=True):
        found = summary(config)
        assert found.unscored == 0
        assert [rollup.scored for rollup in found.evaluators.values()] == [rows]
    assert not Wakeup.objects.exclude(task="autopop.tasks.run_job").exists()
