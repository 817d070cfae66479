"""The quick ways to read a list of messages change how long it takes, and nothing else."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop.traffic.otlp import conventions
from autopop.traffic.otlp.conventions.common import message_lists
from autopop.traffic.otlp.spans import RawSpan

CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
ITEMS = [
    {"role": "user", "content": "Is it in stock? " * 150},
    {"role": "user", "content": "a\u0000b"},
    {"role": "user", "content": "half \ud83d a pair"},
    {"role": "assistant", "content": "<think>Hm.</think>Let me look."},
    {"role": "assistant", "content": "Let me look."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "stock", "content": "900"},
    {"role": "tool", "tool_call_id": "c1", "content": "900"},
    {"type": "function_call", "call_id": "c2", "name": "price", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c2", "output": "3"},
    {"type": "reasoning", "summary": []},
    ["human", "Thanks"],
    {"no": "role"},
    7,
]


def read(items):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(items)}
    span = conventions.read(RawSpan("t", "s", "", "chat", 1, 2, attributes, {}))
    return [message if message.digest else message.seal() for message in span.inputs], span.problems


@settings(max_examples=150)
@given(items=st.lists(st.sampled_from(ITEMS), max_size=8))
def test_a_list_reads_the_same_with_and_without_the_memory(items):
    remembered = read(items := [ITEMS[0], *items])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(message_lists, "SHORTEST_LIST", 10**9)
        assert remembered == read(items)


def test_a_resent_message_is_not_read_again():
    assert read([ITEMS[0]])[0][0] is read([ITEMS[0], ITEMS[4]])[0][0]


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(message_lists, "CAPACITY", 10_000)
    for number in range(20):
        read([{"role": "user", "content": f"{number} " * 1200}])
    assert sum(map(len, message_lists._cache)) <= 10_000


PARTS = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["text", "text", "reasoning"]),
        "content": st.sampled_from(["Hi", "", "a\0b", "\ud83d", 7]),
    }
)
MESSAGES = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant", "tool"]),
        "parts": st.lists(PARTS, min_size=1, max_size=2),
    },
    optional={"finish_reason": st.just("stop"), "name": st.just("Ann")},
)


@settings(max_examples=150)
@given(items=st.lists(MESSAGES, max_size=2))
def test_a_short_list_reads_the_same_whichever_way_it_is_decoded(items):
    quick = read(items)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(message_lists, "plain_messages", lambda value: None)
        assert quick == read(items)
