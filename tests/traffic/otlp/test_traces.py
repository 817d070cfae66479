"""How spans become the conversation that the end user had."""

import re
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop import limits
from autopop.datasets.rows import delete_rows
from autopop.models import EvaluationResult, Row, Source, Trace
from autopop.tasks import sweep
from autopop.traffic.otlp import problems
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.sources import save_source
from tests.helpers.chats import cells, chat
from tests.helpers.spans import call, parsed, post, serial, skewed, state, trace, transcript

ANSWER = "a:Your refund is on its way."
CONVERSATIONS = {
    "whole history": (
        call(["s:Be kind", "u:1"], "a:1") + call(["s:Be kind", "u:1", "a:1", "u:2"], "a:2"),
        ["s:Be kind", "u:1", "a:1", "u:2", "a:2"],
    ),
    "trimmed history": (
        call(["u:1"], "a:1") + call(["u:1", "a:1", "u:2"], "a:2") + call(["u:2", "a:2", "u:3"], "a:3"),
        ["u:1", "a:1", "u:2", "a:2", "u:3", "a:3"],
    ),
    "yes twice, with no history": (call(["u:yes"], "a:ok") + call(["u:yes"], "a:ok"), ["u:yes", "a:ok"] * 2),
    "yes twice, with history": (
        call(["u:yes"], "a:ok") + call(["u:yes", "a:ok", "u:yes"], "a:ok"),
        ["u:yes", "a:ok"] * 2,
    ),
    "a lost trace": (
        call(["u:1"], "a:1") + call(["u:1", "a:1", "u:2", "a:2", "u:3"], "a:3"),
        ["u:1", "a:1", "u:2", "a:2", "u:3", "a:3"],
    ),
    "a regenerated answer": (
        call(["u:1"], "a:1") + call(["u:1", "a:1", "u:2"], "a:2") + call(["u:1", "a:1", "u:2"], "a:again"),
        ["u:1", "a:1", "u:2", "a:again"],
    ),
    "a failed call and its retry": (call(["u:1"], error="timeout") + call(["u:1"], "a:1"), ["u:1", "a:1"]),
    "a tool loop over several traces": (
        call(["u:1"], "c:find") + call(["u:1", "c:find", "t:ok"], "a:1") + call(["u:1", "a:1", "u:2"], "a:2"),
        ["u:1", "c:find", "t:ok", "a:1", "u:2", "a:2"],
    ),
    "an agent that repeats its spans": (
        trace(
            (None, "agent", ["u:1"], ["c:find", "t:ok", "a:1"]),
            (0, "model", ["s:Be kind", "u:1"], ["c:find"]),
            (0, "tool", ["c:find"], ["t:ok"]),
            (0, "model", ["s:Be kind", "u:1", "c:find", "t:ok"], ["a:1"]),
        ),
        ["s:Be kind", "u:1", "c:find", "t:ok", "a:1"],
    ),
    "a sub-agent inside a tool": (
        trace(
            (None, "other", [], []),
            (0, "model", ["u:1"], ["c:research"]),
            (0, "tool", ["c:research"], ["t:found"]),
            (2, "model", ["s:You research", "u:Look into it"], ["a:found"]),
            (0, "model", ["u:1", "c:research", "t:found"], ["a:1"]),
        ),
        ["u:1", "c:research", "t:found", "a:1"],
    ),
    "a router before and a check after": (
        trace(
            (None, "other", [], []),
            (0, "model", ["u:Classify: refund please"], ["a:billing"]),
            (0, "model", ["u:refund please"], [ANSWER]),
            (0, "model", [f"u:Is this safe? {ANSWER[2:]}"], ["a:safe"]),
        ),
        ["u:refund please", ANSWER],
    ),
    "a guardrail and a template": (
        trace(
            (None, "other", [], []),
            (0, "model", ["s:Screen this", "u:refund please"], ["a:ok"]),
            (0, "model", ["u:Policy: 30 days. Question: refund please"], [ANSWER]),
        ),
        ["u:refund please", ANSWER],
    ),
    "a fixed greeting and a repeated question": (
        call(["a:Welcome", "u:hi"], "a:1")
        + call(["a:Welcome", "u:b"], "a:2")
        + call(["a:Welcome", "u:hi"], "a:3"),
        ["a:Welcome", "u:hi", "a:1", "u:b", "a:2", "u:hi", "a:3"],
    ),
    "templates and tidied answers": (
        call(["u:Docs. 1"], "a:one ") + call(["u:1", "a:one", "u:Docs. 2"], "a:two"),
        ["u:Docs. 1", "a:one ", "u:Docs. 2", "a:two"],
    ),
    "a failed call and another question": (
        call(["u:1"], "a:1")
        + call(["u:1", "a:1", "u:2"], error="x")
        + call(["u:1", "a:1", "u:2", "u:3"], "a:3"),
        ["u:1", "a:1", "u:2", "u:3", "a:3"],
    ),
    "a handoff, then a screening of the same words": (
        trace(
            (None, "other", [], []),
            (0, "model", ["s:Triage", "u:1"], ["a:I am passing you on to billing."]),
            (0, "model", ["s:Billing", "u:1", "a:I am passing you on to billing."], [ANSWER]),
            (0, "model", ["s:Screen", "u:1"], ["a:safe"]),
        ),
        ["s:Billing", "u:1", ANSWER],
    ),
    "several turns in one trace": (
        trace(
            (None, "other", [], []),
            (0, "model", ["u:yes"], ["a:1"]),
            (0, "model", ["u:yes", "a:1", "u:yes"], ["a:2"]),
            (0, "model", ["u:yes", "a:2", "u:3"], ["a:3"]),
            (0, "model", ["u:3", "a:3", "u:4"], ["a:4"]),
        ),
        ["u:yes", "a:1", "u:yes", "a:2", "u:3", "a:3", "u:4", "a:4"],
    ),
}


@pytest.mark.parametrize(("spans", "expected"), CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_spans_give_the_conversation_that_the_user_had(source, spans, expected):
    assert post(source, spans) == {}
    assert transcript(source) == expected


def post_in_pieces(source, spans, data, drain):
    left = data.draw(st.permutations(spans + data.draw(st.lists(st.sampled_from(spans), max_size=3))))
    while left:
        size = data.draw(st.integers(1, 3))
        assert post(source, left[:size]) == {}
        left = left[size:]
        drain(after=data.draw(st.sampled_from([0, 5, limits.TRACE_WAIT_SECONDS])))


def new_sources(team):
    return [save_source(Source(team=team, name=f"s{next(serial)}")) for _ in range(2)]


def with_skewed_clocks(spans, data):
    shifts = {trace_id: data.draw(st.sampled_from([0, 0, 145, -145, 1000])) for trace_id in dict(spans)}
    return [moved for each in spans for moved in skewed([each], shifts[each[0]])]


@settings(max_examples=40)
@given(name=st.sampled_from(list(CONVERSATIONS)), data=st.data())
def test_shuffling_splitting_and_repeating_spans_changes_nothing(team, drain, name, data):
    spans = with_skewed_clocks(CONVERSATIONS[name][0], data)
    at_once, piecemeal = new_sources(team)
    post(at_once, spans)
    post_in_pieces(piecemeal, spans, data, drain)
    assert state(piecemeal) == state(at_once)


@settings(max_examples=30)
@given(
    questions=st.lists(st.sampled_from(["yes", "no", "why? " * 30]), min_size=2, max_size=7),
    window=st.sampled_from([1, 2, 100]),
    data=st.data(),
)
def test_history_gives_the_order_whatever_the_clocks_say(team, drain, questions, window, data):
    spans, turns = [], []
    for number, question in enumerate(questions):
        asked, answer = f"u:{question}", f"a:{number}" * data.draw(st.sampled_from([1, 60]))
        inputs = ["s:" + "Be kind. " * 20, *chain(*turns[-window:]), asked]
        if data.draw(st.booleans()):
            spans += call(inputs, answer)
        else:
            spans += trace((None, "other", [], []), (0, "model", inputs, [answer]))
        turns.append([asked, answer])
    source, _ = new_sources(team)
    post_in_pieces(source, with_skewed_clocks(spans, data), data, drain)
    assert transcript(source) == [inputs[0], *chain(*turns)]


def four_turns(*skews):
    history, traces = [], []
    for number, seconds in enumerate(skews):
        traces.append(skewed(call([*history, f"u:q{number}"], f"a:{number}"), seconds))
        history += [f"u:q{number}", f"a:{number}"]
    return traces


@pytest.mark.parametrize("skews", [(0, 450, 0, 0), (450, 0, 0, 0), (0, 0, -450, 0), (900, 600, 300, 0)])
def test_a_wrong_clock_makes_no_extra_row(source, make_rule, drain, skews):
    rule = make_rule()
    for spans in four_turns(*skews):
        post(source, spans)
        drain()
    assert cells(rule.dataset) == ["0", "1", "2", "3"]
    assert Row.objects.count() == 4


def test_the_same_turn_again_and_again_is_ordered_by_the_length_of_its_history(source):
    traces = [call(["u:yes", "a:ok"] * turn + ["u:yes"], "a:ok", model=f"m{turn}") for turn in range(5)]
    post(source, skewed(traces[1], 1000) + traces[0] + traces[2] + traces[3] + traces[4])
    assert [each.model for each in source.sessions.get().transcript()[1::2]] == ["m0", "m1", "m2", "m3", "m4"]


def test_repeated_answers_do_not_hide_a_missing_turn(source):
    history, traces = [], []
    for number, seconds in enumerate([0, 1000, -450, 0, 1000, 0, 0]):
        traces.append(skewed(call([*history[-2:], f"u:q{number}"], "a:ok"), seconds))
        history += [f"u:q{number}", "a:ok"]
    for number in (3, 2, 5, 6, 0, 4, 1):
        post(source, traces[number])
    assert transcript(source) == history


def test_a_tool_loop_over_two_servers_keeps_its_answer(source):
    post(source, skewed(call(["u:1"], "c:find"), 450) + call(["u:1", "c:find", "t:ok"], "a:1"))
    assert transcript(source) == ["u:1", "c:find", "t:ok", "a:1"]


def test_a_question_from_the_prompts_examples_does_not_move_to_the_front(source):
    examples = ["u:example", "a:like so"]
    post(source, call([*examples, "u:1"], "a:1") + call([*examples, "u:example"], "a:2"))
    assert transcript(source) == [*examples, "u:1", "a:1", "u:example", "a:2"]


def test_tokens_count_once_and_the_rest_is_kept(source):
    labels = {"user": "u1", "tags": ["beta"], "metadata": {"plan": "pro"}}
    spans = trace(
        (None, "agent", ["u:1"], ["a:1"], {"tokens": 30, **labels}),
        (0, "retriever", [], [], {"documents": ["policy"]}),
        (0, "model", ["u:1"], ["c:find"], {"tokens": 10}),
        (0, "tool", ["c:find"], ["t:no"], {"error": "not found"}),
        (0, "model", ["u:1", "c:find", "t:no"], ["a:1"], {"tokens": 20, "model": "small"}),
    )
    post(source, spans)
    session = source.sessions.get()
    *_, result, answer = session.transcript()
    assert {name: getattr(session, name) for name in labels} == labels
    assert answer.tokens == 30
    assert answer.latency_ms == 50_000
    assert answer.model == "small"
    assert answer.context == ["policy"]
    assert result.error == "not found"


def test_inner_prompts_can_be_read_as_steps(source, admin_client):
    post(source, CONVERSATIONS["a sub-agent inside a tool"][0])
    session = source.sessions.get()
    page = admin_client.get(session.get_absolute_url()).text
    steps = admin_client.get(re.search(r'href="([^"]+/steps)"', page)[1]).text
    assert ("Look into it" in page) is False
    assert "Look into it" in steps
    assert "found" in steps


def test_spans_with_no_conversation_make_no_session_and_are_forgotten(source, drain):
    post(source, trace((None, "other", [], []), (0, "other", [], [])))
    drain(after=24 * 3600)
    sweep()
    assert source.sessions.count() == 0
    assert Trace.objects.count() == 0


@pytest.mark.parametrize("mode", ["message", "session"])
def test_rows_follow_a_trace_to_its_real_session(source, make_rule, make_config, send, drain, mode):
    rule = make_rule(mode)
    make_config(rule.dataset)
    root, child = trace((None, "other", [], []), (0, "model", ["u:1"], ["a:1"]))
    post(source, [child])
    drain()
    assert not source.sessions.exists()
    drain(after=limits.TRACE_WAIT_SECONDS)
    row = Row.objects.get(session__external_id=child[0])
    send(child[0], tags=["early"], feedback=[{"thumb": "up"}])
    post(source, [root])
    drain()
    assert source.sessions.values_list("tags", "feedback").get() == (["early"], [{"thumb": "up"}])
    moved = Row.objects.get()
    assert moved.pk == row.pk
    assert moved.session.external_id == "s"
    assert EvaluationResult.objects.count() == 1


def test_a_late_earlier_turn_neither_doubles_a_row_nor_brings_one_back(source, make_rule, drain):
    rule = make_rule()
    first, *later = (call([f"u:{n}"], f"a:{n}") for n in "123")
    post(source, later[0] + later[1])
    drain()
    delete_rows(dataset=rule.dataset, rows=Row.objects.filter(turn=2))
    post(source, first)
    drain()
    assert cells(rule.dataset) == ["2", "1"]
    assert Row.objects.count() == 3


def test_a_trace_past_a_limit_fails_alone(source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACE_SPANS", 1)
    bad = CONVERSATIONS["an agent that repeats its spans"][0]
    refused = post(source, call(["u:1"], "a:1") + bad + call(["u:2"], "a:2"))
    assert list(refused) == [bad[0][0]]
    assert "MAX_TRACE_SPANS" in refused[bad[0][0]]
    assert transcript(source) == ["u:1", "a:1", "u:2", "a:2"]


def test_an_oversized_message_is_cut_and_flagged(source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 40)
    assert post(source, call(["u:" + "x" * 41], "a:1")) == {}
    assert transcript(source) == ["u:xxxxx…", "a:1"]
    assert "only its start" in source.diagnostics.get().text


def test_calls_with_no_session_id_make_a_row_each_however_much_history_they_resend(source, make_rule, drain):
    rule, history = make_rule(), []
    for n in "123":
        post(source, trace((None, "model", [*history, f"u:{n}"], [f"a:{n}"]), session=""))
        history += [f"u:{n}", f"a:{n}"]
    drain()
    assert cells(rule.dataset) == list("123")
    assert [len(each) for each in cells(rule.dataset, "history")] == [0, 2, 4]


def test_missing_content_is_no_problem_once_log_records_bring_it(source):
    ((trace_id, span),) = call([], problems=[problems.NO_CONTENT])
    post(source, [(trace_id, span)])
    assert source.diagnostics.get().count == 1
    logs = [
        ParsedSpan(span.span_id, 1, 1, is_log=True, inputs=parsed(text))
        for text in ("u:yes", "a:ok", "u:yes")
    ]
    logs.append(ParsedSpan(span.span_id, 2, 2, is_log=True, outputs=parsed("a:fine")))
    for _ in range(2):
        post(source, [(trace_id, log) for log in logs])
    assert transcript(source) == ["u:yes", "a:ok", "u:yes", "a:fine"]
    assert not source.diagnostics.filter(count__gt=0).exists()


def test_traces_carry_on_a_session_that_began_over_rest(source, send):
    send("s", chat("1", "1"))
    post(source, call(["u:1", "a:1", "u:2"], "a:2"))
    post(source, call(["u:3"], "a:3"))
    assert transcript(source) == ["u:1", "a:1", "u:2", "a:2", "u:3", "a:3"]
