"""What a trace's turn has beside its words: usage, times, and whether it is still open."""

from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autopop.text import jsontext
from autopop.traffic.messages import ParsedMessage, tool_call
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.turns.turn_builder import build_turns

ROLES = {"u": "user", "a": "assistant", "s": "system", "t": "tool"}


def message(text):
    """ "u:Hi" is a user's message, "c:find" a call of a tool, and "t:ok" its result."""
    if text[0] == "c":
        return ParsedMessage("assistant", tool_calls=[tool_call(None, text[2:], {})]).seal()
    return ParsedMessage(ROLES[text[0]], text[2:]).seal()


def span(id, start, end, inputs="u:Q", outputs="a:A", *, parent="root", kind="model", **fields):
    inputs, outputs = ([message(text) for text in texts.split()] for texts in (inputs, outputs))
    times = (start * 10**9, end * 10**9)
    return ParsedSpan(id, *times, parent, kind=kind, inputs=inputs, outputs=outputs, **fields)


def root(**fields):
    return span("root", 0, 99, parent="", kind="agent", **fields)


def turn(*spans):
    return build_turns(spans).turns[-1]


def reply(*spans):
    return turn(*spans).messages[-1]


TEN = {"tokens": 10, "input_tokens": 7, "output_tokens": 3, "cost": 0.5}
ONE_CALL = {
    "one response id": [span("1", 1, 4, response_id="r", **TEN), span("2", 5, 6, response_id="r", **TEN)],
    "two instrumentors": [span("1", 1, 4, name="LangChain", **TEN), span("2", 2, 3, **TEN)],
    "one of them without content": [span("1", 1, 4, name="LangChain", **TEN), span("2", 2, 3, "", "", **TEN)],
    "one of them without usage": [span("1", 1, 4, name="LangChain", **TEN), span("2", 2, 3)],
    "nested spans": [span("1", 1, 4, **TEN), span("2", 2, 3, parent="1", **TEN)],
    "a wrapper's sum": [root(**TEN), span("1", 1, 4, **TEN)],
    "a failed attempt first": [span("1", 1, 2, outputs="", error="429"), span("2", 3, 4, **TEN)],
}
TWO_CALLS = {
    "in turn": [span("1", 1, 2, name="draft", **TEN), span("2", 3, 4, **TEN)],
    "at once, by one instrumentor": [span("1", 1, 4, **TEN), span("2", 2, 3, **TEN)],
    "two response ids": [
        span("1", 1, 4, name="a", response_id="1", **TEN),
        span("2", 2, 3, response_id="2", **TEN),
    ],
    "two models": [span("1", 1, 4, name="a", model="big", **TEN), span("2", 2, 3, model="small", **TEN)],
    "a server that reuses its id": [
        span("1", 1, 2, outputs="c:find", response_id="r", **TEN),
        span("2", 3, 4, response_id="r", **TEN),
    ],
}


def usage(message):
    return message.tokens, message.input_tokens, message.output_tokens, message.cost


@pytest.mark.parametrize("spans", ONE_CALL.values(), ids=ONE_CALL)
def test_one_call_counts_once(spans):
    assert usage(reply(*spans)) == (10, 7, 3, 0.5)


@pytest.mark.parametrize("spans", TWO_CALLS.values(), ids=TWO_CALLS)
def test_two_calls_that_look_alike_both_count(spans):
    assert usage(reply(*spans)) == (20, 14, 6, 1.0)


@pytest.mark.parametrize("fields", [{"tokens": 5}, {}])
def test_a_turn_has_no_cost_if_one_of_its_calls_has_none(fields):
    assert reply(span("1", 1, 2, **TEN), span("2", 3, 4, **fields)).cost is None


def test_a_wrappers_cost_stands_in_for_all_of_its_calls():
    assert reply(root(cost=2.0), span("1", 1, 2, **TEN), span("2", 3, 4, tokens=5)).cost == 2.0


def test_a_log_records_usage_is_its_spans():
    assert usage(reply(span("1", 1, 2), span("1", 1, 1, "", "", is_log=True, **TEN))) == (10, 7, 3, 0.5)


def test_the_usage_of_a_span_around_several_turns_is_no_turns():
    around = span("root", 0, 99, "", "", parent="", kind="agent", **TEN)
    summary = build_turns([around, span("1", 1, 2), span("2", 3, 4, "u:Q a:A u:R")])
    assert [each.messages[-1].tokens for each in summary.turns] == [None, None]


CALL, TOOL = span("1", 1, 2, outputs="c:find"), span("2", 3, 6, "c:find", "t:ok", kind="tool")
SUB_AGENT = span("sub", 4, 5, "u:Search", "a:Found", parent="2")
ANSWER = span("3", 7, 8, "u:Q c:find t:ok")
OPEN = {
    "a call": [CALL],
    "a result": [CALL, TOOL],
    "a sub-agent's answer": [CALL, SUB_AGENT],
    "a voice transcript": [span("1", 1, 2, outputs="", kind="agent", is_turn=True)],
}
CLOSED = {
    "an answer": [CALL, TOOL, SUB_AGENT, ANSWER],
    "a root": [CALL, root(outputs="")],
    "a call with no parent": [replace(CALL, parent_id="")],
    "a failure": [CALL, TOOL, replace(ANSWER, outputs=[], error="500")],
    "a later turn": [CALL, span("2", 3, 4, "u:Q a:A u:R")],
}


@pytest.mark.parametrize("spans", OPEN.values(), ids=OPEN)
def test_a_turn_is_open_while_its_agent_is_at_work(spans):
    assert turn(*spans).is_open


@pytest.mark.parametrize("spans", CLOSED.values(), ids=CLOSED)
def test_a_finished_turn_is_not_open(spans):
    assert not any(each.is_open for each in build_turns(spans).turns)


def test_earlier_tool_messages_do_not_change_as_the_trace_grows():
    spans = [CALL, TOOL, replace(ANSWER, outputs=[message("c:pay")])]
    assert (
        turn(*spans).messages[:3] == turn(*spans, span("4", 9, 10, "u:Q c:find t:ok c:pay t:ok")).messages[:3]
    )


def test_a_voice_turn_in_progress_leaves_the_last_one_as_it_was():
    done = span("turn", 1, 3, kind="agent", is_turn=True)
    first, _ = build_turns([done, span("2", 5, 6, "u:Q a:A u:R", "c:find", parent="next")]).turns
    assert first == turn(done)


def test_one_call_alone_gives_the_same_turn_as_inside_a_plain_span():
    call = span("1", 1, 2, "s:Kind u:P a:B u:Q", model="m", metadata={"a": 1}, tags=["x"], user="u", **TEN)
    wrapper = span("root", 1, 2, "", "", parent="outer", kind="other")
    assert build_turns([call]) == build_turns([call, wrapper])


def test_resent_calls_are_not_parsed_again(monkeypatch):
    rounds = [message(text) for number in range(50) for text in (f"c:tool{number}", "t:ok")]
    spans = [
        replace(span(str(n), n, n + 1), inputs=[message("u:Q"), *rounds[:n]], outputs=[rounds[n]])
        for n in range(0, 100, 2)
    ]
    parsed, parse = [], jsontext.parse_if_json
    monkeypatch.setattr(jsontext, "parse_if_json", lambda text: parsed.append(text) or parse(text))
    build_turns(spans)
    assert len(parsed) <= 2 * len(spans)


TRACES = st.sampled_from([*ONE_CALL.values(), *TWO_CALLS.values(), *OPEN.values(), *CLOSED.values()])


@given(TRACES.flatmap(lambda spans: st.tuples(st.just(spans), st.permutations(spans))))
def test_the_order_of_spans_changes_nothing(orders):
    assert build_turns(orders[0]) == build_turns(orders[1])


@given(TRACES)
def test_summarising_leaves_the_spans_as_they_were(spans):
    copies = deepcopy(spans)
    build_turns(copies)
    assert copies == spans


def test_spans_that_are_each_others_parents_still_give_their_turn():
    assert reply(span("1", 1, 4, parent="2"), span("2", 2, 3, parent="1")).content == "A"


@pytest.mark.parametrize(
    ("by_model", "by_wrapper", "stored"),
    [("Yes.", "Yes.\n", "Yes."), ("\nYes.", "Yes.", "Yes."), ("Yes.", "Yes!\n", "Yes!\n")],
    ids=["padded", "trimmed", "reworded"],
)
def test_white_space_that_a_wrapper_adds_to_the_models_answer_is_left_out(by_model, by_wrapper, stored):
    wrapper = replace(root(), outputs=[message(f"a:{by_wrapper}")])
    call = replace(span("1", 1, 2), outputs=[message(f"a:{by_model}")])
    assert reply(wrapper, call).content == stored
