"""A turn that an agent is still at is neither made a row nor scored."""

import pytest

from autopop import limits
from autopop.maintenance.erasure import erase_session
from autopop.models import EvaluationResult, Row
from autopop.rules import backfills
from autopop.rules.explain import ItemState, explain
from tests.helpers.chats import cells
from tests.helpers.spans import agent, call, post, trace, transcript

MODES = pytest.mark.parametrize("mode", ["message", "session"])


@MODES
@pytest.mark.parametrize("sent", [1, 2])
def test_an_open_turn_shows_but_makes_no_row(source, make_rule, drain, mode, sent):
    make_rule(mode)
    post(source, agent()[1 : 1 + sent])
    drain(after=55)
    assert transcript(source) == ["u:Where is it?", "c:find", "t:lost"][: 1 + sent]
    assert not Row.objects.exists()


@MODES
@pytest.mark.parametrize("rest", [(2, 3, 0), (2, 3)])
def test_it_is_scored_once_when_its_answer_comes(source, make_rule, make_config, drain, mode, rest):
    make_config(make_rule(mode).dataset)
    spans = agent()
    post(source, [spans[1]])
    drain(after=55)
    post(source, [spans[index] for index in rest])
    drain()
    assert list(EvaluationResult.objects.values_list("passed", flat=True)) == [True]


@MODES
def test_its_root_closes_it_even_with_no_answer(source, make_rule, drain, mode):
    rule = make_rule(mode)
    root, calling, *_ = agent()
    post(source, [calling])
    drain(after=55)
    post(source, [root])
    drain()
    assert cells(rule.dataset) == [""]


@MODES
def test_it_is_read_once_its_spans_have_stopped(source, make_rule, drain, mode):
    rule = make_rule(mode)
    _, calling, tool, _ = agent()
    for span in (calling, tool):
        post(source, [span])
        drain(after=limits.OPEN_TURN_SECONDS - 30)
    assert not Row.objects.exists()
    drain(after=30)
    assert cells(rule.dataset) == [""]


def test_it_does_not_hold_back_the_turn_before(source, make_rule, drain):
    rule = make_rule(quiet_seconds=15)
    post(source, call(["u:Hi"], "a:Hello") + agent("u:Hi", "a:Hello")[1:2])
    drain(after=5)
    drain(after=15)
    assert cells(rule.dataset) == ["Hello"]


@MODES
def test_the_rule_says_what_it_waits_for(source, make_rule, drain, mode):
    rule = make_rule(mode)
    post(source, agent()[1:2])
    drain(after=5)
    [explanation] = explain(rule, source.sessions.get())
    assert explanation.status.state == ItemState.WAITING
    assert "still at work" in explanation.status.reason


@MODES
def test_messages_that_come_over_rest_close_it(source, make_rule, send, drain, mode):
    rule = make_rule(mode)
    post(source, agent()[1:2])
    drain(after=5)
    send("s", [{"role": "assistant", "content": "A person here."}], append=True)
    drain()
    assert cells(rule.dataset) == ["A person here."]


def test_a_trace_that_cannot_be_derived_does_not_hold_up_its_session(source, make_rule, drain, monkeypatch):
    rule = make_rule("session")
    _, calling, tool, _ = agent()
    post(source, [calling])
    drain(after=5)
    monkeypatch.setattr(limits, "MAX_SESSION_MESSAGES", 2)
    post(source, [tool])
    drain(after=5)
    assert cells(rule.dataset) == [""]


def test_a_pick_waits_for_it(source, dataset, drain):
    root, calling, *rest = agent()
    post(source, [calling])
    drain(after=5)
    backfills.pick(dataset=dataset, source=source, session_ids=[source.sessions.get().pk])
    drain()
    post(source, [*rest, root])
    drain(after=5)
    assert cells(dataset) == ["Sorry, lost."]


@MODES
def test_a_turn_whose_root_names_an_erased_session_is_closed_and_read(source, make_rule, drain, mode):
    rule = make_rule(mode)
    erase_session(source, "s")
    root, calling = trace((None, "other", [], []), (0, "model", ["u:1"], ["c:find"], {"session_id": "x"}))
    post(source, [calling])
    drain(after=55)
    post(source, [root])
    drain(after=55)
    assert cells(rule.dataset) == [""]
