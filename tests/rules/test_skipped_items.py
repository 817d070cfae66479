"""Duplicates that a rule skips, and how they come in later."""

import pytest
from django.db import connection

from autopop import tasks
from autopop.datasets.rows import delete_rows, edit_row
from autopop.maintenance import erasure
from autopop.models import Row
from autopop.rules import editing
from tests.helpers.chats import cells, chat
from tests.helpers.rules import both_modes, places


@both_modes
def test_duplicates_are_left_out_until_they_differ(mode, make_rule, send, drain):
    rule = make_rule(mode, skip_duplicates=True, daily_cap=3, mapping={"output": "output"})
    for session_id, answer in enumerate("aab"):
        send(str(session_id), chat("q", answer))
    drain()
    send("3", chat("q", "b"))
    drain()
    assert cells(rule.dataset) == ["a", "b"]
    assert places(rule, "1") == ["duplicate"]
    assert places(rule, "3") == ["duplicate"]
    send("1", chat("q", "c"))
    drain()
    assert cells(rule.dataset) == ["a", "b", "c"]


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
