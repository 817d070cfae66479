"""Remembering resent messages changes how long a list takes to read, and nothing else."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop.traffic.otlp import conventions
from autopop.traffic.otlp.conventions import resent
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
        patch.setattr(resent, "SHORTEST_LIST", 10**9)
        assert remembered == read(items)


def test_a_resent_message_is_not_read_again():
    assert read([ITEMS[0]])[0][0] is read([ITEMS[0], ITEMS[4]])[0][0]


def test_the_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(resent, "CAPACITY", 10_000)
    for number in range(20):
        read([{"role": "user", "content": f"{number} " * 1200}])
    assert sum(map(len, resent._memory)) <= 10_000
