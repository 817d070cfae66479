import pytest

from autopop.traffic.formats import UnreadableMessage, looks_like_messages, read_messages

ARGUMENTS = {"city": "Oslo"}
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
SHAPES = {
    "OpenAI": [
        {"role": "Assistant", "tool_calls": [{"function": CALL}]},
        {"role": "tool", "content": "Rain"},
    ],
    "Responses": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1", **CALL},
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
    ],
    "Anthropic": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "tool_use", "name": "weather", "input": ARGUMENTS},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "Rain"}]}]},
    ],
    "ShareGPT": [
        {"from": "function_call", "value": '{"name": "weather", "arguments": {"city": "Oslo"}}'},
        {"from": "observation", "value": "Rain"},
    ],
    "Gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": "Rain"}}]},
    ],
    "Vercel": [
        {"role": "assistant", "content": [{"type": "tool-call", "toolName": "weather", "input": ARGUMENTS}]},
        {"role": "tool", "content": [{"type": "tool-result", "output": {"type": "text", "value": "Rain"}}]},
    ],
    "LangChain": [
        {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "AIMessage"],
            "kwargs": {"content": "", "tool_calls": [{"name": "weather", "args": ARGUMENTS}]},
        },
        {"type": "tool", "data": {"content": "Rain"}},
    ],
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_call_and_its_result_are_the_same_in_every_shape(name):
    assert looks_like_messages(SHAPES[name])
    call, result = read_messages(SHAPES[name])
    assert call.seal().digest == read_messages(SHAPES["OpenAI"])[0].seal().digest
    assert call.role == "assistant"
    assert len(call.tool_calls) == 1
    assert result.role == "tool"
    assert result.content == "Rain"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAAAA=="}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAAAA=="}},
        {"inline_data": {"mime_type": "image/png", "data": "AAAAAA=="}},
    ],
)
def test_an_attachment_becomes_the_same_note_in_every_shape(part):
    assert read_messages({"role": "user", "content": [part]})[0].content == "[image attachment, 4 bytes]"


def test_only_valid_details_are_kept():
    [message] = read_messages({"role": "user", "content": "Hi", "id": 7, "tokens": -1, "tags": ["a"]})
    assert message.id == "7"
    assert message.tokens is None
    assert message.tags == ["a"]


def test_an_unknown_role_is_named():
    with pytest.raises(UnreadableMessage, match='Message 1 has the role "narrator"'):
        read_messages([{"role": "narrator", "content": "Once"}])
