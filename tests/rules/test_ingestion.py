"""A rule's daily cap, its failures and its activity log."""

import pytest
from django.db import OperationalError, connection

from autopop.db import clock, queue
from autopop.errors import TooSlow
from autopop.maintenance import deletion
from autopop.models import Alert, Message, Rule
from autopop.rules import cursor, editing
from tests.helpers.chats import cells, chat
from tests.helpers.rules import DAY, places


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


def test_idle_runs_do_not_pile_up_in_the_history(make_rule, send, drain):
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
