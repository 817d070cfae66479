"""What becomes of the sessions that wait for a rule when it is edited."""

import pytest

from autopop import tasks
from autopop.maintenance import deletion
from autopop.models import Flag, Row, Rule, Source
from autopop.rules import backfills, cursor, editing, waiting
from autopop.teams import flags
from autopop.traffic.sources import save_source
from tests.helpers.chats import cells, chat
from tests.helpers.rules import DAY, both_modes, places
from tests.helpers.spans import agent, post

OLD, NEW = "input__contains=where", "input__contains=why"
EDITS = ["filter", "sample_rate", "source"]


def edited(rule, **changes):
    draft = Rule.objects.get(pk=rule.pk)
    for name, value in changes.items():
        setattr(draft, name, value)
    return draft


def save(rule, *, drop_waiting=False, **changes):
    return editing.save_rule(edited(rule, **changes), drop_waiting=drop_waiting)


def switch_flag(is_on):
    flag = Flag.objects.get(name=flags.AUTO_POPULATE)
    flag.everyone = is_on
    flag.save()


@pytest.fixture
def edits(team):
    """Each makes the rule want none of the sessions that it wanted."""
    other = save_source(Source(team=team, name="other"))
    return {"filter": {"filter": NEW}, "sample_rate": {"sample_rate": 0}, "source": {"source_id": other.pk}}


@pytest.fixture(params=["quiet", "open turn", "cap", "pause", "flag", "unread"])
def held_up(request, mode, make_rule, source, send, drain):
    """A rule for which one matching session waits, and a function that ends the wait."""
    reason = request.param
    rule = make_rule(mode, filter=OLD, quiet_seconds=60 * (reason == "quiet"), daily_cap=1)
    if reason == "cap":
        send("first", chat("Where?", "Here."))
    elif reason == "pause":
        editing.pause(rule)
    elif reason == "flag":
        switch_flag(False)
    spans = agent()
    if reason == "open turn":
        post(source, [spans[1]])
    else:
        send("s", chat("Where is it?", "Sorry, lost."))
    send("unwanted", chat("Hello", "Hi"))
    if reason != "unread":
        drain(after=10)

    def end_wait():
        if reason == "open turn":
            post(source, spans)
        editing.resume(rule)
        switch_flag(True)
        drain(after=DAY)

    return rule, end_wait


@both_modes
@pytest.mark.parametrize("edit", EDITS)
def test_a_waiting_match_still_comes_once_its_wait_is_over(held_up, edits, edit, drain):
    rule, end_wait = held_up
    save(rule, **edits[edit])
    drain()
    end_wait()
    assert cells(rule.dataset).count("Sorry, lost.") == 1


@both_modes
def test_the_count_is_of_what_dropping_leaves_out(held_up, drain):
    rule, end_wait = held_up
    assert waiting.count_dropped(edited(rule, filter=NEW)) == (1, True)
    save(rule, filter=NEW, drop_waiting=True)
    end_wait()
    assert "Sorry, lost." not in cells(rule.dataset)


@pytest.fixture
def rule(make_rule, send, drain):
    """One matching turn waits for quiet."""
    rule = make_rule(filter=OLD, quiet_seconds=60)
    send("s", chat("Where?", "a"))
    drain()
    return rule


@pytest.mark.parametrize(
    "changes", [{"filter": ""}, {"mapping": {"answer": "output"}}, {"daily_cap": 1}, {"name": "other"}]
)
def test_an_edit_that_still_wants_them_drops_none(rule, changes):
    assert waiting.count_dropped(edited(rule, **changes)) == (0, True)


def test_what_is_kept_still_waits_and_says_so(rule, drain):
    save(rule, filter=NEW)
    drain()
    assert cells(rule.dataset) == []
    assert places(rule, "s") == ["waiting"]


def test_what_is_kept_obeys_the_cap(make_rule, send, drain):
    rule = make_rule(filter=OLD, daily_cap=1)
    for answer in "abc":
        send(answer, chat("Where?", answer))
    save(rule, filter=NEW)
    drain()
    drain(after=DAY)
    assert cells(rule.dataset) == ["a", "b"]
    assert places(rule, "c") == ["capped"]


def test_the_former_filter_takes_nothing_that_came_after_the_edit(rule, send, drain):
    save(rule, filter=NEW)
    send("s", chat("Where?", "a", "Where else?", "b", "Why?", "c"))
    send("later", chat("Where?", "d"))
    drain()
    drain(after=60)
    assert cells(rule.dataset) == ["a", "c"]


def test_each_of_several_edits_keeps_its_own_matches(rule, send, drain):
    save(rule, filter=NEW)
    send("t", chat("Why?", "b"))
    send("u", chat("Where?", "c"))
    save(rule, filter="input__contains=when")
    drain()
    drain(after=60)
    assert sorted(cells(rule.dataset)) == ["a", "b"]


def test_what_is_kept_gets_the_new_columns(rule, drain):
    save(rule, filter=NEW, mapping={"answer": "output"})
    drain(after=60)
    assert Row.objects.get().version.cells == {"answer": "a"}


def test_a_former_filter_is_forgotten_once_nothing_waits_for_it(rule, drain):
    save(rule, filter=NEW)
    drain(after=60)
    assert not rule.former_filters.exists()


def test_skipping_ahead_leaves_out_what_an_edit_kept(rule, drain):
    editing.pause(rule)
    save(rule, filter=NEW)
    editing.resume(rule, skip_ahead=True)
    drain(after=60)
    assert cells(rule.dataset) == []


def test_sessions_that_there_was_no_time_to_count_are_kept_too(make_rule, send, drain, monkeypatch):
    monkeypatch.setattr(waiting, "COUNT_SECONDS", 0)
    monkeypatch.setattr(cursor, "BATCH_SESSIONS", 2)
    rule = make_rule(filter=OLD)
    for number in range(6):
        send(str(number), chat("Where?" if number % 2 else "Hello", str(number)))
    assert waiting.count_dropped(edited(rule, filter=NEW)) == (3, False)
    save(rule, filter=NEW)
    drain()
    assert sorted(cells(rule.dataset)) == ["1", "3", "5"]


def test_a_former_filter_that_cannot_be_run_does_not_stop_the_rule(rule, send, drain):
    save(rule, filter=NEW)
    rule.former_filters.update(filter="gone__eq=1")
    send("t", chat("Why?", "b"))
    drain(after=60)
    assert cells(rule.dataset) == ["b"]


def test_a_row_from_the_former_source_passes_to_that_sources_next_rule(rule, edits, make_rule, send, drain):
    save(rule, **edits["source"])
    drain(after=60)
    make_rule(dataset=rule.dataset, name="next")
    send("s", chat("Where?", "regenerated"))
    drain()
    assert cells(rule.dataset) == ["regenerated"]


def test_deleting_the_former_source_leaves_nothing_waiting(rule, edits, source, drain):
    save(rule, **edits["source"])
    deletion.delete_source(source)
    drain(after=60)
    assert cells(rule.dataset) == []
    assert rule.pending.count() == 0


def test_a_backfill_ends_with_the_filter_that_it_began_with(make_rule, send, drain):
    send("s", chat("Where?", "a", "Why?", "b"))
    rule = make_rule(filter=OLD)
    backfills.start(rule)
    save(rule, filter=NEW)
    drain()
    assert cells(rule.dataset) == ["a"]


def test_retention_spares_what_waits_in_the_former_source(rule, edits, source, pass_time):
    Source.objects.filter(pk=source.pk).update(retention_days=1)
    save(rule, **edits["source"])
    pass_time(2 * DAY)
    tasks.apply_retention(source.pk)
    assert source.sessions.exists()
