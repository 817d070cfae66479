"""Pausing a rule, and resuming it with or without skipping ahead."""

import pytest

from autopop.rules import backfills, editing
from tests.helpers.chats import cells, chat
from tests.helpers.rules import DAY, places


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
