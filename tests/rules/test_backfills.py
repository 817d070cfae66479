"""Backfills, and sessions that a person picks."""

from datetime import UTC, datetime

import pytest

from autopop import tasks
from autopop.datasets.rows import delete_rows
from autopop.models import Backfill, Row
from autopop.rules import backfills, cursor, documents
from tests.helpers.chats import cells, chat
from tests.helpers.rules import both_modes, places


class TestBackfill:
    @both_modes
    def test_it_adds_a_period_once_and_no_deleted_row(self, mode, make_rule, send, drain, monkeypatch):
        monkeypatch.setattr(cursor, "BATCH_SESSIONS", 2)
        for day in range(1, 7):
            send(f"s{day}", chat("q", str(day)), started_at=f"2026-03-0{day}T12:00:00Z")
        rule = make_rule(mode, daily_cap=1)
        period = {"since": datetime(2026, 3, 2, tzinfo=UTC), "until": datetime(2026, 3, 5, tzinfo=UTC)}
        assert backfills.count(rule, **period) == (3, True)
        backfills.start(rule, **period)
        drain()
        delete_rows(dataset=rule.dataset, rows=Row.objects.filter(session__external_id="s3"))
        assert backfills.count(rule) == (3, True)
        backfills.start(rule)
        backfills.start(rule)
        drain()
        assert sorted(cells(rule.dataset)) == list("12456")
        progress = Backfill.objects.order_by("pk").values_list("status", "read", "total")
        assert list(progress) == [("completed", 3, 3), ("completed", 6, 6), ("completed", 6, 6)]

    def test_it_leaves_an_unfinished_conversation_until_it_is_quiet(self, make_rule, send, drain):
        send("s", chat(*"qaqb"))
        rule = make_rule(quiet_seconds=60, daily_cap=1)
        backfills.start(rule)
        drain()
        assert places(rule, "s") == ["waiting"] * 2
        drain(after=60)
        assert cells(rule.dataset) == ["a", "b"]
        assert Backfill.objects.get().status == "completed"

    def test_a_count_that_runs_out_of_time_samples_the_whole_period(self, make_rule, send, monkeypatch):
        monkeypatch.setattr(backfills, "COUNT_SECONDS", 0)
        monkeypatch.setattr(cursor, "SAMPLE_SESSIONS", 11)
        for n in range(20):
            send(str(n), chat("q", "new" if n >= 12 else "old"))
        assert backfills.count(make_rule(filter="output__eq=new")) == (8, False)

    def test_cancelling_keeps_what_it_added(self, make_rule, send, drain, monkeypatch):
        monkeypatch.setattr(cursor, "BATCH_SESSIONS", 1)
        for answer in "abc":
            send(answer, chat("q", answer))
        rule = make_rule()
        started = backfills.start(rule)
        tasks.run_backfill(started.pk)
        backfills.cancel(started)
        drain()
        assert cells(rule.dataset) == ["a"]

    def test_rows_that_outweigh_a_batch_all_come(self, make_rule, send, drain, monkeypatch):
        monkeypatch.setattr(documents, "BATCH_BYTES", 1)
        send("s", chat(*"qaqbqc"))
        backfills.start(make_rule())
        drain()
        assert Backfill.objects.values_list("read", "matched", "added").get() == (1, 3, 3)

    @pytest.mark.parametrize(
        ("filter_mode", "mode", "expected"),
        [("message", "message", "a"), ("session", "message", "ab"), ("message", "session", "b")],
    )
    def test_picked_sessions_need_no_rule(
        self, source, make_dataset, send, drain, filter_mode, mode, expected
    ):
        send("s1", chat(*"qaqb"))
        send("s2", chat(*"qc"))
        dataset = make_dataset(mode=mode)
        for _ in range(2):
            backfills.pick(dataset=dataset, source=source, filter="output__eq=a", filter_mode=filter_mode)
            drain()
        assert cells(dataset) == list(expected)
        assert {row.origin for row in Row.objects.all()} == {"picked"}
