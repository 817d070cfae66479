"""What one span's input, output and usage are read as."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop.traffic.otlp import conventions, problems
from autopop.traffic.otlp.conventions.common import printed
from autopop.traffic.otlp.spans import RawSpan
from tests.helpers.senders import (
    assistant,
    call,
    genai,
    langchain,
    langfuse,
    langsmith,
    mlflow,
    openinference,
    openinference_llm,
    result,
    tokens,
    user,
)

ASKED = [user("Q")]
MODEL = genai(ASKED, assistant("Yes, it is."))


def read(attributes):
    return conventions.read(RawSpan("t", "s", "", "name", 1, 2, attributes, {}))


def texts(messages):
    return [message.content for message in messages]


def frames(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def with_reasoning(part):
    return assistant([part, {"type": "text", "text": "Yes, it is."}])


PIECES = ["Yes, ", "it is."]
OUTPUTS = {
    "a Python dict": "{'role': 'assistant', 'text': 'Yes, it is.'}",
    "a Python dict with other values": "{'id': UUID('1'), 'at': <Clock>, 'answer': 'Yes, it is.'}",
    "a printed state": "{'messages': [HumanMessage(content='Q'), AIMessage(content='Yes, it is.', id=None)]}",
    "a printed object": "AgentRunResult(output='Yes, it is.')",
    "a printed LangChain message": "content='Yes, it is.' additional_kwargs={'a': 1} response_metadata={}",
    "OpenAI's events": frames(*({"choices": [{"delta": {"content": p}}]} for p in PIECES)) + "data: [DONE]",
    "Anthropic's events": "event: content_block_delta\r\n"
    + frames(
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm"}},
        *({"type": "content_block_delta", "delta": {"type": "text_delta", "text": p}} for p in PIECES),
    ),
    "Responses events": [
        *({"type": "response.output_text.delta", "delta": piece} for piece in PIECES),
        {"type": "response.output_text.done", "text": "Yes, it is."},
    ],
    "events of plain text": "data: Yes,\n\ndata:  it is.\n\n",
    "a list of frames": [frames({"delta": piece}) for piece in PIECES],
    "lines of JSON": "\n".join(json.dumps({"message": assistant(p), "done": False}) for p in PIECES),
    "Vercel's data stream": 'f:{"messageId":"1"}\n0:"Yes, "\n0:"it is."\nd:{"finishReason":"stop"}\n',
    "a list of texts": PIECES,
    "Gemini's chunks": [{"candidates": [{"content": {"parts": [{"text": p}]}}]} for p in PIECES],
    "LangChain's chunks": [langchain("AIMessageChunk", piece) for piece in PIECES],
    "spoken words": assistant(None) | {"audio": {"data": "QUJD", "transcript": "Yes, it is."}},
    "a part of spoken words": assistant([{"type": "output_audio", "transcript": "Yes, it is."}]),
    "a refusal": {"choices": [{"message": assistant(None) | {"refusal": "Yes, it is."}}]},
    "LangChain's refusal": assistant("") | {"additional_kwargs": {"refusal": "Yes, it is."}},
    ".NET's reasoning": with_reasoning(
        {"type": "Microsoft.Extensions.AI.TextReasoningContent", "content": {}}
    ),
    "OpenRouter's reasoning": with_reasoning({"type": "reasoning.encrypted", "data": "QUJD"}),
    "Bedrock's reasoning": with_reasoning({"type": "reasoning_content", "reasoning_content": {}}),
    "Gemini's reasoning": with_reasoning({"type": "text", "text": "Hm", "thought": True}),
    "reasoning in tags": assistant("<think>Hm.\n</think>\n\nYes, it is."),
}


@pytest.mark.parametrize("kind", ["span", "generation"])
@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_the_words_of_an_output_are_found(kind, output):
    span = read(langfuse(kind, "Q", output))
    assert texts(span.outputs) == ["Yes, it is."]
    assert span.problems == []


def test_an_empty_message_gives_way_to_the_whole_response():
    response = {"choices": [{"message": assistant(None) | {"refusal": "No."}}]}
    span = read(openinference_llm(ASKED, assistant(None)) | openinference("LLM", None, response))
    assert texts(span.outputs) == ["No."]


@pytest.mark.parametrize(
    "text", [frames({"delta": "x"}), "{'answer': 1}", "<Car object at 0x10>", '{"text": 1}']
)
def test_what_a_model_and_a_user_really_said_is_kept(text):
    span = read(genai([user(text)], assistant(text)))
    assert texts(span.inputs + span.outputs) == [text, text]


@pytest.mark.parametrize(
    "text",
    [
        '{"city": "Oslo"}',
        "Point(x=1, y=2)",
        '["rose", "tulip"]',
        "Use <think> tags",
        '[{"token": "Oslo", "label": "city"}]',
        '[{"text": "Milk", "done": false}]',
    ],
)
def test_a_models_data_is_its_answer(text):
    assert texts(read(langfuse("generation", "Q", text)).outputs) == [text]


@pytest.mark.parametrize("kind", ["span", "generation"])
@pytest.mark.parametrize(
    "output", ["<openai.Stream object at 0x10>", frames({"a": 1}, {"b": 2}), {"choices": []}], ids=str
)
def test_an_unreadable_output_is_flagged_and_makes_no_message(kind, output):
    span = read(langfuse(kind, "Q", output))
    assert span.outputs == []
    assert span.problems == [problems.UNREADABLE_OUTPUT]


def test_printed_data_past_the_limit_is_not_parsed():
    assert printed.parse(repr({"answer": "x" * printed.MAX_LENGTH})) is None


def test_printed_text_is_safe_to_store():
    assert texts(read(langfuse("span", "Q", r"{'answer': 'a\x00\ud800'}")).outputs) == ["a\ufffd?"]


FRAGMENTS = st.sampled_from(
    [
        *"{}[]():,'\"<>=-\\ \n",
        "{'a': ",
        "data: ",
        "Command(resume=",
        "content='",
        " role=",
        "1",
        "\n\n",
        '0:"a"',
    ]
)


@settings(max_examples=300)
@given(st.lists(FRAGMENTS, max_size=12).map("".join), st.sampled_from(["span", "generation", "tool"]))
def test_broken_printed_values_and_streams_never_raise(text, kind):
    span = read(langfuse(kind, text, text))
    assert all(message.seal().digest for message in span.inputs + span.outputs)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Command(resume='yes')", "yes"),
        ("Command(update={'a': 1}, resume={'4f2a': 'yes'})", "yes"),
        ("Command(resume=True)", "true"),
        ({"graph": None, "update": None, "resume": "yes", "goto": []}, "yes"),
        ({"lg_name": "Command", "resume": {"type": "response", "args": "yes"}}, "yes"),
        ({"input": "Command(resume='yes')"}, "yes"),
        ({"args": [{"resume": {"approved": True}}], "kwargs": {}}, '{"approved":true}'),
        ({"resume": "Ten years in sales", "question": "Is it good?"}, "Is it good?"),
        ("What does Command(resume='x') do?", "What does Command(resume='x') do?"),
        ({"args": ["<shop.Bot object at 0x10>", "Hi"]}, "Hi"),
        ("{'question': 'Hi'}", "Hi"),
    ],
    ids=str,
)
def test_the_users_words_are_found_in_an_input(value, expected):
    assert texts(read(openinference("CHAIN", value)).inputs) == [expected]


def test_langsmiths_bytes_are_read():
    prompt = base64.b64encode(b'{"input": "Hi"}').decode()
    assert texts(read(langsmith("chain", prompt)).inputs) == ["Hi"]


SCHEMA = {"type": "object", "properties": {}}
DEFINITIONS = [
    {"type": "function", "function": {"name": "find", "parameters": SCHEMA}},
    {"type": "function", "name": "find", "parameters": SCHEMA},
    {"name": "find", "input_schema": SCHEMA},
    {"function_declarations": [{"name": "find"}]},
    {"type": "web_search_20250305", "name": "web_search"},
    json.dumps({"name": "find", "description": "Finds.", "parameters": SCHEMA}),
]


@pytest.mark.parametrize("definition", DEFINITIONS, ids=str)
def test_a_tools_definition_is_no_result(definition):
    assert texts(read(langfuse("generation", [*ASKED, result(definition)])).inputs) == ["Q"]


def test_a_result_may_look_like_a_definition():
    span = read(langfuse("generation", [*ASKED, result(DEFINITIONS[0], "c1")]))
    assert [message.role for message in span.inputs] == ["user", "tool"]


@pytest.mark.parametrize(
    "messages",
    [
        [
            assistant("", call("stock"), call("price")),
            {"role": "price", "content": "1"},
            {"role": "stock", "content": "9"},
        ],
        [{"role": "stock", "content": "9", "tool_call_id": "c1"}],
    ],
)
def test_a_result_may_have_its_tools_name_as_its_role(messages):
    last = read(langfuse("generation", [*ASKED, *messages])).inputs[-1]
    assert last.role == "tool"
    assert last.name == "stock"
    assert last.content == "9"


def test_a_role_that_names_no_called_tool_is_flagged():
    span = read(langfuse("generation", [*ASKED, {"role": "narrator", "content": "Once"}]))
    assert span.problems == [problems.UNKNOWN_SHAPE]


FIND = call("find", "c1", item="atlas")
CALLS = {
    "LangChain's extra fields": langfuse(
        "generation", ASKED, assistant("") | {"additional_kwargs": {"tool_calls": [FIND]}}
    ),
    "both of LangChain's places": langfuse(
        "generation", ASKED, assistant("", FIND) | {"additional_kwargs": {"tool_calls": [FIND]}}
    ),
    "an old function call": langfuse(
        "generation", ASKED, langchain("AIMessage", "", additional_kwargs={"function_call": FIND["function"]})
    ),
    "a stream": langfuse(
        "generation",
        ASKED,
        [
            {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]}
            for function in ({"name": "find", "arguments": '{"item"'}, {"arguments": ': "atlas"}'})
        ],
    ),
    "LiteLLM's attributes": genai(ASKED, {"role": "assistant", "parts": []})
    | {f"gen_ai.completion.0.function_call.{key}": value for key, value in FIND["function"].items()},
}


@pytest.mark.parametrize("attributes", CALLS.values(), ids=CALLS)
def test_a_models_tool_call_is_found_once(attributes):
    [message] = read(attributes).outputs
    assert [each["function"] for each in message.tool_calls] == [FIND["function"]]


@pytest.mark.parametrize(
    "arguments",
    [
        {"args": [], "sanitize_inputs_outputs": False, "kwargs": {"item": "atlas"}},
        {"args": ["atlas"], "kwargs": {}},
        {"args": [{"item": "atlas"}], "kwargs": {}},
        {"kwargs": {"item": "atlas"}},
        {"input_str": "{'item': 'atlas'}", "tags": [], "kwargs": {}},
        "{'item': 'atlas'}",
    ],
    ids=str,
)
def test_a_tools_arguments_lose_their_wrapper(arguments):
    [message] = read(openinference("TOOL", arguments) | {"tool.parameters": '{"item": {}}'}).inputs
    assert json.loads(message.tool_calls[0]["function"]["arguments"]) == {"item": "atlas"}


def test_a_tools_own_argument_may_be_named_args():
    [message] = read(openinference("TOOL", {"command": "ls", "args": ["-l"]})).inputs
    assert json.loads(message.tool_calls[0]["function"]["arguments"]) == {"command": "ls", "args": ["-l"]}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"type": "tool", "content": "2", "tool_call_id": "c1"}, "2"),
        ({"output": langchain("ToolMessage", "2", tool_call_id="c1"), "kwargs": {}}, "2"),
        ("content='2' name='find' tool_call_id='c1'", "2"),
        ({"update": {"messages": [result("2", "c1")]}, "goto": []}, "2"),
        ({"tool_name": "find", "raw_input": {}, "raw_output": "2"}, "2"),
        ({"type": "book", "content": "2"}, '{"type": "book", "content": "2"}'),
    ],
    ids=str,
)
def test_a_tools_result_loses_only_its_wrapper(output, expected):
    assert texts(read(langfuse("tool", {}, output)).outputs) == [expected]


def test_the_text_after_a_providers_own_tool_is_the_answer():
    parts = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": "Found"},
        {"type": "text", "text": "Yes."},
    ]
    assert texts(read(genai(ASKED, assistant(parts))).outputs) == ["", "Found", "Yes."]


def response(**fields):
    return langfuse("generation", ASKED, assistant("A") | fields)


def counts(**values):
    return {f"llm.token_count.{key}": value for key, value in values.items()}


# Each is 100 input tokens, of which 60 were read from a cache, and 30 output tokens.
USAGE = {
    "GenAI": MODEL | tokens(100, 30) | {"gen_ai.usage.cache_read.input_tokens": 60},
    "input without the cache": MODEL | tokens(40, 30) | {"gen_ai.usage.cache_read_input_tokens": 60},
    "thinking only in the total": openinference("LLM")
    | counts(prompt=100, completion=10, total=130, **{"prompt_details.cache_read": 60}),
    "Vercel": {"ai.prompt.messages": "[]", "ai.usage.inputTokens": 100, "ai.usage.totalTokens": 130}
    | {"ai.usage.outputTokens": 10, "ai.usage.cachedInputTokens": 60},
    "Langfuse": langfuse("generation")
    | {
        "langfuse.observation.usage_details": {
            "input": 40,
            "input_cache_read": 60,
            "output": 10,
            "output_reasoning": 20,
        }
    },
    "older Langfuse": langfuse("generation")
    | {
        "langfuse.observation.usage_details": {
            "input": 100,
            "input_cache_read": 60,
            "output": 30,
            "total": 130,
        }
    },
    "MLflow": mlflow("LLM", None, None)
    | {
        "mlflow.chat.tokenUsage": json.dumps(
            {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130, "cache_read_input_tokens": 60}
        )
    },
    "OpenAI's response": response(
        usage={"prompt_tokens": 100, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 60}}
    ),
    "Anthropic's response": response(
        usage={"input_tokens": 40, "output_tokens": 30, "cache_read_input_tokens": 60}
    ),
    "Gemini's response": response(
        usageMetadata={
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20,
        }
    ),
}


@pytest.mark.parametrize("attributes", USAGE.values(), ids=USAGE)
def test_tokens_mean_the_same_in_every_convention(attributes):
    span = read(attributes)
    assert span.tokens == 130
    assert span.input_tokens == 100
    assert span.output_tokens == 30
    assert span.cache_read_tokens == 60


@pytest.mark.parametrize(
    "attributes",
    [
        MODEL | {"gen_ai.usage.cost": 0.75},
        MODEL | {"operation.cost": "0.75"},
        MODEL | {"hidden_params": '{"response_cost": 0.75}'},
        openinference("LLM") | {"llm.cost.prompt": 0.5, "llm.cost.completion": 0.25},
        langfuse("generation") | {"langfuse.observation.cost_details": '{"input": 0.5, "output": 0.25}'},
        mlflow("LLM", None, None) | {"mlflow.llm.cost": '{"total_cost": 0.75}'},
        response(usage={"prompt_tokens": 1, "cost": 0.75}),
    ],
)
def test_a_stated_cost_is_read(attributes):
    assert read(attributes).cost == 0.75


@pytest.mark.parametrize("value", ["NaN", -1, True, "free"])
def test_a_cost_that_is_no_amount_is_left_out(value):
    assert read(MODEL | {"gen_ai.usage.cost": value}).cost is None
