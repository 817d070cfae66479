"""With a slice of no time and parts of one byte, each batch reaches one session, as with a slow filter."""

import pytest

from autopop.models import BackfillStatus, Mode
from autopop.rules import backfills, ingestion, selection
from autopop.rules.editing import save_rule
from tests.helpers.chats import chat

FILTER = "output__contains=yes"
ANSWERS = ["yes 0", "no 1", "no 2", "yes 3", "yes 4"]
MATCHES = ["yes 0", "yes 3", "yes 4"]


@pytest.fixture(autouse=True)
def slow_filters(monkeypatch):
    monkeypatch.setattr(selection, "SLICE_SECONDS", 0)
    monkeypatch.setattr(selection, "FIRST_PART_BYTES", 1)


@pytest.fixture
def send_all(send):
    return lambda: [send(f"s{n}", chat(f"q{n}", answer), ended=True) for n, answer in enumerate(ANSWERS)]


def outputs(dataset):
    return sorted(row.version.cells["output"] for row in dataset.current_rows())


def test_a_rule_stops_when_its_time_is_up_and_then_misses_nothing(make_rule, send_all, drain):
    rule = make_rule(filter=FILTER)
    send_all()
    ingestion.run_rule(rule_id=rule.pk)
    assert outputs(rule.dataset) == ["yes 0"]
    drain()
    assert outputs(rule.dataset) == MATCHES
    assert sum(rule.history.values_list("read", flat=True)) == len(ANSWERS)
    assert not rule.pending.exists()


def test_an_edit_drops_no_session_that_the_rule_had_no_time_for(make_rule, send_all, drain):
    rule = make_rule(filter=FILTER)
    send_all()
    ingestion.run_rule(rule_id=rule.pk)
    rule.refresh_from_db()
    rule.filter = "output__contains=never"
    save_rule(rule)
    drain()
    assert outputs(rule.dataset) == MATCHES


def test_a_backfill_stops_when_its_time_is_up_and_counts_each_session_once(make_rule, send_all, drain):
    send_all()
    backfill = backfills.start(make_rule(filter=FILTER))
    backfills.step(backfill_id=backfill.pk)
    backfill.refresh_from_db()
    assert (backfill.read, backfill.added) == (1, 1)
    drain()
    backfill.refresh_from_db()
    assert (backfill.status, backfill.read, backfill.matched) == (BackfillStatus.COMPLETED, 5, 3)
    assert outputs(backfill.dataset) == MATCHES


def test_a_backfill_returns_to_all_the_sessions_that_were_not_quiet(make_rule, send, drain):
    for number, answer in enumerate(ANSWERS):
        send(f"s{number}", chat(f"q{number}", answer), ended=number in (1, 3))
    backfill = backfills.start(make_rule(filter=FILTER, quiet_seconds=60))
    drain()
    assert outputs(backfill.dataset) == ["yes 3"]
    drain(after=61)
    backfill.refresh_from_db()
    assert (backfill.status, backfill.read) == (BackfillStatus.COMPLETED, 5)
    assert outputs(backfill.dataset) == MATCHES


@pytest.mark.parametrize("filter_mode", Mode)
def test_a_pick_stops_when_its_time_is_up(filter_mode, source, make_rule, send_all, drain):
    send_all()
    dataset = make_rule(is_enabled=False).dataset
    backfill = backfills.pick(dataset=dataset, source=source, filter=FILTER, filter_mode=filter_mode)
    backfills.step(backfill_id=backfill.pk)
    assert outputs(dataset) == ["yes 0"]
    drain()
    assert outputs(dataset) == MATCHES
