"""Rules and backfills whose workers die. Real commits, because a mark must outlast the work's rollback."""

from contextlib import suppress

import pytest
from django.db import OperationalError, connection
from django_q.signals import post_spawn

from autopop.models import BackfillStatus
from autopop.rules import backfills, ingestion
from tests.helpers.chats import chat

pytestmark = pytest.mark.django_db(transaction=True)


class Killed(BaseException):
    pass


@pytest.fixture
def rule(make_rule, send):
    rule = make_rule()
    send("one", chat("q", "a"))
    return rule


@pytest.fixture
def interrupt(monkeypatch, pass_time):
    def interrupt(work, *, times, by=Killed):
        def take(*args, **kwargs):
            raise by

        with monkeypatch.context() as patch:
            patch.setattr(ingestion, "ingest_batch", take)
            patch.setattr(backfills, "ingest_batch", take)
            for _ in range(times):
                pass_time(60)
                with suppress(by):
                    work()

    return interrupt


def test_a_rule_that_always_kills_its_worker_is_disabled_with_an_alert(rule, interrupt):
    interrupt(lambda: ingestion.run_rule(rule_id=rule.pk), times=12)
    rule.refresh_from_db()
    assert rule.is_disabled_by_errors
    assert "Workers stopped 3 times in a row" in rule.last_error
    assert rule.alerts.get().kind == "rule_disabled"


def test_kills_between_good_ticks_never_add_up(rule, interrupt, send):
    for number in range(8):
        send(str(number), chat("q", "a"))
        interrupt(lambda: ingestion.run_rule(rule_id=rule.pk), times=2)
        ingestion.run_rule(rule_id=rule.pk)
    rule.refresh_from_db()
    assert rule.rows_added == 9
    assert rule.history.exclude(error="").count() == 0


def test_a_backfill_that_always_kills_its_worker_fails_with_the_cause(rule, interrupt):
    started = backfills.start(rule)
    interrupt(lambda: backfills.step(backfill_id=started.pk), times=10)
    started.refresh_from_db()
    assert started.status == BackfillStatus.FAILED
    assert "Workers stopped 9 times in a row" in started.error


def test_an_outage_of_the_database_counts_against_neither(rule, interrupt):
    started = backfills.start(rule)
    interrupt(lambda: ingestion.run_rule(rule_id=rule.pk), times=12, by=OperationalError)
    interrupt(lambda: backfills.step(backfill_id=started.pk), times=12, by=OperationalError)
    rule.refresh_from_db()
    started.refresh_from_db()
    assert rule.is_enabled is True
    assert rule.last_error == ""
    assert rule.crashes == 0
    assert started.is_active is True
    assert started.crashes == 0


def test_waiting_out_a_pause_is_no_attempt(rule, interrupt):
    interrupt(lambda: ingestion.run_rule(rule_id=rule.pk), times=1, by=ValueError)
    for _ in range(5):
        ingestion.run_rule(rule_id=rule.pk)
    rule.refresh_from_db()
    assert rule.consecutive_failure_count == 1
    assert rule.crashes == 0


def test_a_worker_that_starts_during_an_outage_lives(monkeypatch):
    def refuse():
        raise OperationalError

    with monkeypatch.context() as patch:
        patch.setattr(connection, "ensure_connection", refuse)
        assert post_spawn.send(sender="django_q", proc_name="worker")
