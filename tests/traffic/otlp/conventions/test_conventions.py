"""Made-up spans, for what the captures do not show."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop.traffic.otlp import conventions, problems
from autopop.traffic.otlp.spans import RawSpan, SpanEvent

ASKED = json.dumps([{"role": "user", "content": "Hi"}])
ANSWERED = json.dumps([{"role": "assistant", "content": "Hello"}])
CHAT = {"gen_ai.operation.name": "chat"}


def read(attributes, events=(), **fields):
    return conventions.read(RawSpan("t", "s", "", "name", 1, 2, attributes, {}, list(events), **fields))


def texts(span):
    return [(each.role, each.content) for each in span.inputs + span.outputs]


EXCHANGES = {
    "span events": (
        {},
        [
            SpanEvent("gen_ai.user.message", 1, {"content": "Hi"}),
            SpanEvent("gen_ai.choice", 2, {"message": "Hello"}),
        ],
    ),
    "prompt events": (
        {},
        [
            SpanEvent("gen_ai.content.prompt", 1, {"gen_ai.prompt": ASKED}),
            SpanEvent("gen_ai.content.completion", 2, {"gen_ai.completion": ANSWERED}),
        ],
    ),
    "Pydantic AI's events": (
        CHAT
        | {
            "model_request_parameters": "{}",
            "events": json.dumps(
                [
                    {"event.name": "gen_ai.user.message", "content": "Hi"},
                    {
                        "event.name": "gen_ai.choice",
                        "index": 0,
                        "message": {"role": "assistant", "content": "Hello"},
                    },
                ]
            ),
        },
        [],
    ),
    "a Langfuse generation": (
        {
            "langfuse.observation.type": "generation",
            "langfuse.observation.input": ASKED,
            "langfuse.observation.output": '{"role": "assistant", "content": "Hello"}',
        },
        [],
    ),
    "a workflow's arguments": (
        {
            "traceloop.span.kind": "workflow",
            "traceloop.entity.input": '{"args": ["Hi"], "kwargs": {}}',
            "traceloop.entity.output": '"Hello"',
        },
        [],
    ),
    "a graph's state": (
        {
            "openinference.span.kind": "CHAIN",
            "input.value": '{"messages": [["user", "Hi"]]}',
            "output.value": {
                "messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello"}]
            },
        },
        [],
    ),
    "two conventions": (
        CHAT
        | {
            "gen_ai.input.messages": ASKED,
            "gen_ai.output.messages": ANSWERED,
            "gen_ai.prompt.0.content": "Hi",
            "gen_ai.completion.0.content": "Hello",
        },
        [],
    ),
    "two choices": (
        CHAT
        | {
            "gen_ai.input.messages": ASKED,
            "gen_ai.output.messages": [
                {"role": "assistant", "content": text, "finish_reason": "stop"} for text in ("Hello", "Hey")
            ],
        },
        [],
    ),
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_an_exchange_is_read_once(name):
    span = read(*EXCHANGES[name])
    assert texts(span) == [("user", "Hi"), ("assistant", "Hello")]
    assert not span.problems


def test_a_chains_arbitrary_json_is_no_message():
    assert (
        texts(read({"openinference.span.kind": "CHAIN", "input.value": '{"id": 4}', "output.value": "[1]"}))
        == []
    )


def test_indexes_are_sorted_as_numbers():
    attributes = {f"gen_ai.prompt.{n}.content": str(n) for n in (10, 2, 0)}
    assert [each.content for each in read(attributes).inputs] == ["0", "2", "10"]


def test_cut_off_messages_keep_their_text_and_are_flagged():
    span = read(CHAT | {"gen_ai.input.messages": ASKED[:-4]})
    assert texts(span) == [("user", ASKED[:-4])]
    assert span.problems == [problems.CUT_OFF]


def test_missing_content_and_dropped_attributes_are_flagged():
    assert read(CHAT, dropped_attributes=3).problems == [problems.NO_CONTENT, problems.DROPPED]


def test_placeholders_and_plain_log_lines_are_skipped():
    assert read(CHAT | {"logfire.span_type": "pending_span"}) is None
    assert read({}, [SpanEvent("", 1, {}, "Started")], is_log=True) is None


SOURCE = "".join(path.read_text() for path in sorted(Path(conventions.__file__).parents[2].rglob("*.py")))
WORDS = st.sampled_from(
    [
        "role",
        "content",
        "parts",
        "type",
        "text",
        "name",
        "id",
        "user",
        "tool",
        "assistant",
        "tool_call",
        "tool_result",
        "image",
        "messages",
        "message",
        "function",
        "tool_calls",
        "choices",
        "value",
        "chat",
        "execute_tool",
        "LLM",
        "TOOL",
        "RETRIEVER",
        "generation",
        "system",
        "config",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)
KEYS = sorted(
    {
        *re.findall(r'"((?:gen_ai|ai|llm|traceloop|input|output|mlflow|langsmith|logfire)\.[\w.]+)"', SOURCE),
        *conventions._MARKER_KEYS,
    }
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES | VALUES.map(json.dumps), min_size=4, max_size=12))
def test_values_of_the_wrong_type_never_raise(attributes):
    span = read(attributes)
    assert all(isinstance(each.seal().content, str) for each in span.inputs + span.outputs)
