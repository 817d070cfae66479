"""Caps, duplicates, backfills, failures, and what the explanation says of each."""

from datetime import UTC, datetime

import pytest
from django.db import OperationalError, connection

from autopop import tasks
from autopop.datasets.rows import delete_rows, edit_row
from autopop.db import clock, queue
from autopop.errors import TooSlow
from autopop.maintenance import deletion, erasure
from autopop.models import Alert, Backfill, Message, Row, Rule
from autopop.rules import backfills, cursor, documents, editing
from autopop.rules.preview import preview
from tests.helpers.chats import cells, chat
from tests.helpers.rules import DAY, both_modes, places


def test_a_daily_cap_defers_even_within_a_session(make_rule, send, drain):
    rule = make_rule(daily_cap=2)
    send("s1", chat(*"qaqbqc"))
    send("s2", chat(*"qdqe"))
    drain()
    assert cells(rule.dataset) == ["a", "b"]
    assert places(rule, "s1") == ["in_row", "in_row", "capped"]
    drain(after=DAY)
    assert cells(rule.dataset) == list("abcd")
    rule.daily_cap = None
    editing.save_rule(rule)
    drain()
    assert cells(rule.dataset) == list("abcde")
    assert rule.pending.count() == 0


def test_a_full_cap_holds_back_no_refresh(make_rule, send, drain):
    rule = make_rule("session", daily_cap=1)
    for answer in "ab":
        send("s", chat("q", answer))
        drain()
    assert cells(rule.dataset) == ["b"]


@both_modes
def test_duplicates_are_left_out_until_they_differ(mode, make_rule, send, drain):
    rule = make_rule(mode, skip_duplicates=True, daily_cap=3, mapping={"output": "output"})
    for session_id, answer in enumerate("aab"):
        send(str(session_id), chat("q", answer))
    drain()
    send("3", chat("q", "b"))
    drain()
    assert (cells(rule.dataset), places(rule, "1"), places(rule, "3")) == (["a", "b"], *[["duplicate"]] * 2)
    send("1", chat("q", "c"))
    drain()
    assert cells(rule.dataset) == ["a", "b", "c"]


@both_modes
def test_the_explanation_follows_a_session_through_each_place(mode, make_rule, send, drain):
    send("old", chat("q", "a"), tags=["x"])
    rule = make_rule(mode, filter="tags__any=x", quiet_seconds=60)
    seen = places(rule, "old")
    for update in ({}, {"messages": chat("q", "a")}, {"tags": ["x"]}):
        send("s", **update)
        drain()
        seen += places(rule, "s")
    editing.pause(rule)
    seen += places(rule, "s")
    editing.resume(rule)
    drain(after=60)
    seen += places(rule, "s")
    delete_rows(dataset=rule.dataset, rows=Row.objects.all())
    seen += places(rule, "s")
    assert seen == ["before_rule", "not_ready", "no_match", "waiting", "held", "in_row", "deleted"]


@pytest.mark.parametrize(("skip_ahead", "place"), [(True, "passed_over"), (False, "in_row")])
def test_resuming_catches_up_or_skips_ahead(make_rule, send, drain, skip_ahead, place):
    rule = make_rule(is_enabled=False)
    send("meanwhile", chat("q", "a"))
    editing.resume(rule, skip_ahead=skip_ahead)
    send("after", chat("q", "a"))
    drain()
    assert places(rule, "meanwhile") + places(rule, "after") == [place, "in_row"]


def test_skipping_ahead_still_finishes_conversations_that_have_rows(make_rule, send, drain):
    rule = make_rule()
    send("s", chat(*"qaqb"))
    drain()
    editing.pause(rule)
    send("s", chat("q", "a", "edited", "c"))
    editing.resume(rule, skip_ahead=True)
    drain()
    assert cells(rule.dataset) == ["a", "c"]


@pytest.mark.parametrize("wait", ["resume", "quiet", "cap"])
def test_skipping_ahead_leaves_out_the_waiting_turns_of_a_known_conversation(make_rule, send, drain, wait):
    rule = make_rule(quiet_seconds=60 * (wait == "quiet"), daily_cap=1 if wait == "cap" else None)
    send("s", chat(*"qa"))
    drain(after=60)
    if wait == "resume":
        editing.pause(rule)
    send("s", chat(*"qaqb"))
    drain()
    editing.pause(rule)
    editing.resume(rule, skip_ahead=True)
    send("s", chat(*"qaqbqc"))
    drain(after=DAY)
    drain(after=DAY)
    assert places(rule, "s") == ["in_row", "passed_over", "in_row"]


def test_a_backfill_adds_the_turns_that_were_skipped(make_rule, send, drain):
    rule = make_rule()
    send("s", chat(*"qa"))
    drain()
    editing.pause(rule)
    send("s", chat(*"qaqb"))
    backfills.start(editing.resume(rule, skip_ahead=True))
    drain()
    assert cells(rule.dataset) == ["a", "b"]


def test_a_retired_row_passes_to_a_rule_that_is_on(make_rule, send, drain):
    owner = make_rule()
    send("s", chat(*"qaqb"))
    drain()
    editing.pause(owner)
    make_rule(dataset=owner.dataset, name="other")
    for texts in ("qaxc", "qaqd"):
        send("s", chat(*texts))
        drain()
    assert cells(owner.dataset) == ["a", "d"]


def test_a_duplicate_comes_in_when_its_original_goes(make_rule, send, drain):
    rule = make_rule(skip_duplicates=True, mapping={"output": "output"})
    for session_id, texts in [("s", "qa"), ("t", "qa"), ("s", "qb"), ("u", "qcqd"), ("u", "qcxd")]:
        send(session_id, chat(*texts))
        drain()
    assert sorted(cells(rule.dataset)) == list("abcd")


@both_modes
@pytest.mark.parametrize("change", ["deleted", "edited", "erased", "refreshed by another rule"])
def test_a_duplicate_comes_in_whoever_changes_its_original(mode, change, make_rule, source, send, drain):
    owner = make_rule(mode, filter="session__eq=first", mapping={"output": "output"})
    rule = make_rule(mode, dataset=owner.dataset, name="second", skip_duplicates=True, mapping=owner.mapping)
    for session_id in ("first", "second", "third"):
        send(session_id, chat("q", "a"))
        drain()
    if change == "deleted":
        delete_rows(dataset=rule.dataset, rows=Row.objects.all())
    elif change == "edited":
        edit_row(Row.objects.get(), changes={"output": "b"})
    elif change == "erased":
        erasure.erase_session(source, "first")
    else:
        send("first", chat("q", "b"))
    drain()
    assert places(rule, "second") + places(rule, "third") == ["in_row", "duplicate"]


class TestADuplicateOfADeletedRow:
    @pytest.fixture
    def rule(self, make_rule, send, drain):
        rule = make_rule(skip_duplicates=True, mapping={"output": "output"})
        for session_id in "st":
            send(session_id, chat("q", "a"))
            drain()
        return rule

    def test_it_waits_for_a_paused_rule(self, rule, drain):
        editing.pause(rule)
        delete_rows(dataset=rule.dataset, rows=Row.objects.all())
        drain()
        seen = places(rule, "t")
        editing.resume(rule)
        drain()
        assert seen + places(rule, "t") == ["held", "in_row"]

    def test_it_comes_after_an_earlier_skip_ahead(self, rule, drain):
        editing.pause(rule)
        editing.resume(rule, skip_ahead=True)
        delete_rows(dataset=rule.dataset, rows=Row.objects.all())
        drain()
        assert places(rule, "t") == ["in_row"]

    def test_it_comes_when_the_wakeup_is_lost(self, rule, drain):
        delete_rows(dataset=rule.dataset, rows=Row.objects.all())
        connection.run_on_commit.clear()
        tasks.sweep()
        drain()
        assert places(rule, "t") == ["in_row"]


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


class TestFailures:
    def test_a_rule_that_always_fails_is_disabled_with_one_alert_and_stops_no_other(
        self, make_rule, send, drain
    ):
        first, broken, last = (make_rule(name=name) for name in ("first", "broken", "last"))
        Rule.objects.filter(pk=broken.pk).update(filter="gone__eq=1")
        failures = []
        for n, pause in enumerate([0, 0, 5, 5, 15, 600]):
            send(f"s{n}", chat("q", "a"))
            drain(after=pause)
            broken.refresh_from_db()
            failures.append(broken.consecutive_failure_count)
        assert failures == [1, 1, 2, 2, 3, 3]
        assert broken.is_disabled_by_errors is True
        assert "no such field" in Alert.objects.get(resolved_at=None).rule.last_error
        assert len(cells(first.dataset)) == 6
        assert len(cells(last.dataset)) == 6
        assert places(broken, "s0") == ["held"]

        broken.filter, broken.is_enabled = "", True
        editing.save_rule(broken)
        drain()
        assert len(cells(broken.dataset)) == 6
        assert (Alert.objects.get().resolved_at is None) is False

    def test_deleting_a_disabled_rule_resolves_its_alert(self, make_rule, send, drain):
        rule = make_rule()
        Rule.objects.update(filter="gone__eq=1")
        send("s", chat("q", "a"))
        for pause in (0, 5, 20):
            drain(after=pause)
        deletion.delete_rule(rule)
        assert Alert.objects.get().resolved_at

    def test_an_unreadable_session_is_skipped_with_its_reason(self, make_rule, send, drain):
        rule = make_rule()
        send("bad", chat("q", "bad"))
        send("good", chat("q", "good"))
        Message.objects.filter(own_content="bad").update(tool_calls=[{"function": None}])
        drain()
        assert cells(rule.dataset) == ["good"]
        assert places(rule, "bad") == ["skipped"]
        assert rule.last_run_status == "success"
        assert "TypeError" in rule.skipped_items.get().reason

    def test_an_outage_counts_against_no_rule(self, make_rule, send, drain, monkeypatch):
        def go_away(*_, **__):
            raise OperationalError("the connection is lost")

        rule = make_rule()
        monkeypatch.setattr(cursor, "advance", go_away)
        with pytest.raises(OperationalError):
            drain()
        rule.refresh_from_db()
        assert rule.consecutive_failure_count == 0
        assert rule.last_error == ""

    def test_a_slow_query_is_cut_off_and_later_ones_are_not(self, db):
        with connection.cursor() as database:
            with pytest.raises(TooSlow, match="cut off"), clock.time_limit(0.01):
                database.execute("SELECT pg_sleep(10)")
            with clock.time_limit(0.01):
                pass
            database.execute("SHOW statement_timeout")
            assert database.fetchone() == ("0",)


def test_idle_ticks_do_not_pile_up_in_the_history(make_rule, send, drain):
    rule = make_rule(filter="output__eq=a")
    for n, answer in enumerate("xxxaxx"):
        send(f"s{n}", chat("q", answer))
        drain(after=120)
    lines = rule.history.order_by("pk").values_list("status", "read", "matched", "added")
    assert list(lines) == [("no_op", 3, 0, 0), ("success", 1, 1, 1), ("no_op", 2, 0, 0)]


def test_a_stray_wakeup_leaves_the_status_but_run_now_reports(make_rule, send, drain):
    rule = make_rule()
    send("s", chat("q", "a"))
    drain()
    queue.wake(queue.RUN_RULE, rule.pk)
    drain()
    assert Rule.objects.get().last_run_status == "success"
    editing.run_now(rule)
    assert Rule.objects.get().last_run_status == "no_op"


def test_a_preview_gives_a_daily_rate_and_overlaps(make_rule, send):
    for day, answer in enumerate("aabba", start=1):
        send(f"s{day}", chat("q", answer), started_at=f"2026-03-0{day}T00:00:00Z")
    other = make_rule(filter="output__eq=a")
    found = preview(Rule(dataset=other.dataset, source=other.source, mode="message"))
    assert found.looked_at == 5
    assert found.rows == 5
    assert found.rows_per_day == 1.25
    assert found.overlaps == [(other, 3)]


def test_a_preview_reads_a_sample_and_not_a_whole_batch(make_rule, send, monkeypatch):
    monkeypatch.setattr(cursor, "SAMPLE_SESSIONS", 2)
    for name in "abc":
        send(name, chat("q", name))
    found = preview(make_rule())
    assert found.looked_at == 2
    assert found.is_everything is False
