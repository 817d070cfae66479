"""Traces in the shapes that frameworks send give the conversation that the user had."""

import json

import pytest

from tests.helpers.frameworks import ASKED, FIND, PLAIN, SESSION, WITH_TOOL, lines, root, step
from tests.helpers.otlp import span
from tests.helpers.senders import (
    assistant,
    call,
    failure,
    genai,
    genai_tool,
    langchain,
    langfuse,
    langsmith,
    logfire,
    mlflow,
    openinference,
    openinference_llm,
    result,
    tokens,
    user,
)

WITH_RESULT = [*ASKED, assistant("", FIND), result("2", "c1")]


def two_instrumentors(number, inputs, output):
    """One call as LangChain records it, with no ids, and beside it as the client does."""
    without_ids = json.loads(json.dumps([inputs, output]).replace('"c1"', "null").replace('"c2"', "null"))
    return [
        step(number, openinference_llm(*without_ids), name="ChatOpenAI"),
        step(number + 100, genai(inputs, output), start=number + 0.1, seconds=0.8),
    ]


AGAIN = call("find", "c2", item="atlas")
HANDOFF = call("transfer_to_billing", "h1")
STATE = [{"type": "human", "content": "Q"}, {"type": "ai", "content": "Sure?"}]
TOOL_MESSAGE = {"type": "tool", "content": "2", "tool_call_id": "c1", "status": "success"}
CONVERSATIONS = {
    "an agent's numbered texts": (
        [
            root(
                openinference_llm([], {"role": "assistant", "content.0": "Wait."}, assistant(None, FIND))
                | {"llm.output_messages.2.message.role": "assistant"}
                | {"llm.output_messages.2.message.content.0": "A"}
                | openinference("AGENT", "Q")
            ),
            step(2, openinference("TOOL", {"item": "atlas"}, "2") | {"tool.name": "find", "tool.id": "c1"}),
        ],
        WITH_TOOL,
    ),
    "an agent whose messages stop at its call": (
        [root(openinference_llm([], assistant(None, FIND)) | openinference("AGENT", "Q", "A"))],
        ["u:Q", "c:find", "a:A"],
    ),
    "one call seen by two instrumentors": (
        [
            root(),
            *two_instrumentors(2, ASKED, assistant("", FIND)),
            step(3, openinference("TOOL", "{'item': 'atlas'}", "2"), name="find"),
            *two_instrumentors(4, WITH_RESULT, assistant("A")),
        ],
        WITH_TOOL,
    ),
    "two equal calls, each seen by two instrumentors": (
        [
            root(),
            *two_instrumentors(2, ASKED, assistant("", FIND)),
            *two_instrumentors(4, WITH_RESULT, assistant("", AGAIN)),
            *two_instrumentors(6, [*WITH_RESULT, assistant("", AGAIN), result("3", "c2")], assistant("A")),
        ],
        ["u:Q", "c:find", "t:2", "c:find", "t:3", "a:A"],
    ),
    "two equal calls with no ids in one reply": (
        [
            root(),
            step(2, genai(ASKED, assistant("", call("roll"), call("roll")))),
            step(3, genai_tool("roll", "4")),
            step(4, genai_tool("roll", "6")),
        ],
        ["u:Q", "c:roll", "c:roll", "t:4", "t:6"],
    ),
    "a tool span with no content": (
        [
            root(),
            step(2, genai(ASKED, assistant("", FIND))),
            step(3, genai_tool("find", None, "c1")),
            step(4, genai(WITH_RESULT, assistant("A"))),
        ],
        WITH_TOOL,
    ),
    "a tool span with an empty object for its result": (
        [root(), step(3, genai_tool("find", "{}", "c1")), step(4, genai(WITH_RESULT, assistant("A")))],
        WITH_TOOL,
    ),
    "a structured answer through a tool call": (
        [
            root(langfuse("span", "Q", {"response": {"comment": "Up"}})),
            step(2, genai(ASKED, assistant("", call("final_result", comment="Up")))),
        ],
        ["u:Q", "c:final_result", 'a:{"comment":"Up"}'],
    ),
    "a structured answer from a wrapper with no question": (
        [
            root(langfuse("span", {"request_id": 4}, {"output": {"comment": "Up"}})),
            step(2, genai(ASKED, assistant("", call("final_result", comment="Up")))),
        ],
        ["u:Q", "c:final_result", 'a:{"comment":"Up"}'],
    ),
    "a wrapper that hands its calls to the client": (
        [root(langfuse("span", "Q", {"tool_calls": [FIND]})), step(2, genai(ASKED, assistant("", FIND)))],
        ["u:Q", "c:find"],
    ),
    "an agent that writes code": (
        [
            root(openinference("AGENT", {"task": "Q"}, "A")),
            step(2, openinference_llm([user("Task: Q")], assistant("print(find())"))),
            step(3, openinference("TOOL", {"args": [], "kwargs": {"item": "atlas"}}, "2"), name="find"),
            step(4, genai([user("Task: Q"), assistant("print(find())"), result("Logs: 2")], assistant("A"))),
        ],
        WITH_TOOL,
    ),
    "a resumed graph": (
        [
            root(openinference("CHAIN", {"messages": STATE[:1]}, {"messages": STATE})),
            root(
                openinference("CHAIN", "Command(resume='yes')", {"messages": [*STATE, assistant("Done")]}),
                trace=2,
                start=30,
            ),
        ],
        ["u:Q", "a:Sure?", "u:yes", "a:Done"],
    ),
    "a tool that runs once the user approves": (
        [
            root(),
            step(2, genai(ASKED, assistant("", FIND))),
            step(3, genai_tool("find", None, "c1"), **failure("GraphInterrupt(())")),
            root(
                langfuse("chain", {"resume": "yes"}, {"messages": [*WITH_RESULT, assistant("A")]}),
                trace=2,
                start=30,
            ),
            step(31, genai_tool("find", "2", "c1"), trace=2),
            step(32, genai(WITH_RESULT, assistant("A")), trace=2),
        ],
        ["u:Q", "c:find", "u:yes", "t:2", "a:A"],
    ),
    "MLflow": (
        [
            root(mlflow("AGENT", {"question": "Q"}, None)),
            step(
                2,
                mlflow("CHAT_MODEL", {"messages": ASKED}, {"choices": [{"message": assistant(None, FIND)}]}),
            ),
            step(3, mlflow("TOOL", {"item": "atlas"}, "2"), name="find"),
            step(4, mlflow("LLM", {"messages": WITH_RESULT}, assistant([{"type": "text", "text": "A"}]))),
        ],
        WITH_TOOL,
    ),
    "LangSmith": (
        [
            root(),
            step(2, langsmith("prompt", {"question": "Not this"}, {"output": "Nor this"})),
            step(3, langsmith("tool", {"input": "{'item': 'atlas'}"}, {"output": TOOL_MESSAGE}), name="find"),
            step(
                4,
                langsmith(
                    "llm",
                    {"messages": [[langchain("HumanMessage", "Q")]]},
                    {"generations": [[{"text": "A", "message": langchain("AIMessage", "A")}]]},
                ),
            ),
        ],
        WITH_TOOL,
    ),
    "OpenAI Agents through Logfire, with Chat Completions": (
        [
            root(logfire("OpenAI Agents trace: {name}")),
            step(2, logfire("Function: {name}", name="find", input={"item": "atlas"}, output="2")),
            step(3, logfire("Handoff: {from_agent} → {to_agent}")),
            step(
                4,
                logfire(
                    "Chat completion with {gen_ai.request.model!r}",
                    input=WITH_RESULT,
                    output=[assistant("A")],
                ),
            ),
        ],
        WITH_TOOL,
    ),
    "OpenAI Agents through Logfire, with Responses": (
        [
            root(
                logfire(
                    "Responses API with {gen_ai.request.model!r}",
                    events=[
                        {"event.name": f"gen_ai.{message['role']}.message", **message}
                        for message in [*WITH_RESULT, assistant("A")]
                    ],
                )
            )
        ],
        WITH_TOOL,
    ),
    "a LiveKit turn alone": ([root({"lk.user_input": "Q", "lk.response.text": "A"})], PLAIN),
}


@pytest.mark.parametrize(("spans", "expected"), CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_a_frameworks_spans_give_the_conversation_that_the_user_had(store, spans, expected):
    assert lines(store(*spans)) == expected


@pytest.mark.parametrize(
    "output",
    [
        'data: {"delta": "Not "}\n\ndata: {"delta": "this"}\n\ndata: [DONE]\n\n',
        '{"token": "Not "}\n{"token": "this"}\n',
        ["Not ", "this"],
        '"<starlette.responses.StreamingResponse object at 0x7f3a2c1d9e50>"',
        "<async_generator object chat.<locals>.stream at 0x7f3a2c1d9e50>",
        "<Response [200]>",
        "[object ReadableStream]",
        "RunResultStreaming(is_complete=False, current_turn=0)",
        {"status": "ok"},
        {"output": "<generator object run at 0x10>"},
        {"output": 'data: {"delta": "Not "}\n\ndata: {"delta": "this"}\n\n'},
        '{"answer": "Cut of',
    ],
    ids=str,
)
def test_a_model_calls_text_beats_a_wrappers_raw_output(store, output):
    session = store(root(langfuse("span", {"args": ["Q"]}, output)), step(2, genai(ASKED, assistant("A"))))
    assert lines(session) == PLAIN


def test_a_stream_is_no_answer_even_inside_a_wrappers_message(store):
    wrapper = genai(ASKED, assistant("data: No\n\ndata: [DONE]\n\n"), operation="invoke_agent")
    assert lines(store(root(wrapper), step(2, genai(ASKED, assistant("A"))))) == PLAIN


@pytest.mark.parametrize("text", ["data: 42 rows", "data: a\ndata: b", "<b>Yes</b>", "Use f(x=1)", "[1] Yes"])
def test_a_wrappers_own_words_beat_a_model_calls(store, text):
    session = store(root(langfuse("span", "Q", text)), step(2, genai(ASKED, assistant("A"))))
    assert lines(session) == ["u:Q", f"a:{text}"]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("handoff to billing", openinference("TOOL", "triage", "billing")),
        ("handoff", openinference("TOOL")),
        ("Handoff: triage → billing", langfuse("tool")),
        ("triage → billing.handoff", {"traceloop.span.kind": "tool"}),
    ],
)
def test_a_handoffs_span_is_not_another_tool_call(store, name, attributes):
    session = store(root(), step(2, genai(ASKED, assistant("", HANDOFF))), step(3, attributes, name=name))
    assert lines(session) == ["u:Q", "c:transfer_to_billing"]


def test_a_real_tool_may_be_named_after_a_handoff(store):
    session = store(root(langfuse("span", "Q", "A")), step(2, genai_tool("handoff_to_human", "ok")))
    assert lines(session) == ["u:Q", "c:handoff_to_human", "t:ok", "a:A"]


@pytest.mark.parametrize("name", ["execute_tool find", "running tool: find", "find.tool"])
def test_a_tool_is_known_by_its_spans_name(store, name):
    tool = step(3, langfuse("tool", {"item": "atlas"}, "2"), name=name)
    assert lines(store(root(), step(2, genai(ASKED, assistant("", FIND))), tool)) == WITH_TOOL[:3]


def errors_after(store, fields):
    tool = step(3, genai_tool("find", None, "c1"), **fields)
    session = store(root(), step(2, genai(ASKED, assistant("", FIND))), tool)
    return [message.error for message in session.transcript() if message.error]


@pytest.mark.parametrize(
    "fields",
    [
        failure("GraphInterrupt((Interrupt(value='Pay?'),))", "GraphInterrupt"),
        failure("Pay?", "langgraph.errors.NodeInterrupt"),
        failure("ParentCommand(Command(graph='tools', goto='billing'))\n\nTraceback", "Exception"),
        failure("(Interrupt(value='Pay?', id='1'),)"),
        failure('[\n {"value": "Pay?"}\n]\n\nGraphInterrupt: [\n at interrupt'),
        failure("ApprovalRequired: "),
    ],
)
def test_a_pause_is_not_an_error(store, fields):
    assert errors_after(store, fields) == []


@pytest.mark.parametrize("text", ["Interrupted system call", "KeyError: 'GraphInterrupt'", "Command failed"])
def test_a_tools_real_failure_is_an_error(store, text):
    assert errors_after(store, failure(text, "InterruptedError")) == [text]


def test_a_failed_first_attempt_does_not_fail_the_turn(store):
    first = step(2, genai(ASKED) | SESSION, **failure("Rate limit"))
    session = store(first, step(3, genai(ASKED, assistant("A"))))
    assert [message.error for message in session.transcript()] == ["", ""]


@pytest.mark.parametrize(
    "attributes",
    [
        langsmith("chain") | {"langsmith.trace.session_id": "project", "langsmith.metadata.thread_id": "c7"},
        langsmith("chain") | {"langsmith.metadata.conversation_id": "c7"},
        logfire("OpenAI Agents trace: {name}", group_id="c7"),
        {"ai.settings.context.sessionId": "c7"},
        mlflow("CHAIN", None, None) | {"session.id": '"c7"'},
        {"lk.pii.room_name": "c7"},
    ],
)
def test_each_senders_own_session_id_is_read(store, attributes):
    assert store(span(attributes), step(2, genai(ASKED, assistant("A")))).external_id == "c7"


@pytest.mark.parametrize(
    "attributes",
    [
        langsmith("chain") | {"langsmith.trace.session_id": "project"},
        logfire("OpenAI Agents trace: {name}", group_id="null"),
    ],
)
def test_a_project_or_a_missing_group_is_no_session_id(store, attributes):
    assert store(span(attributes), step(2, genai(ASKED, assistant("A")))).external_id == f"{1:032x}"


def test_a_rooms_name_gives_way_to_any_session_id(store):
    session = store(span({"lk.room_name": "lobby"}), step(2, genai(ASKED, assistant("A")) | SESSION))
    assert session.external_id == "s1"


def test_langchains_own_metadata_is_not_the_sessions(store):
    metadata = {"metadata": json.dumps({"plan": "pro", "langgraph_step": 3, "ls_provider": "openai"})}
    assert store(root(openinference("CHAIN", "Q", "A") | metadata)).metadata == {"plan": "pro"}


def voice_call():
    """A greeting, a turn with a tool, and the same words twice, under a root that lasts ten minutes."""

    def model(number, parent, items, text, *calls):
        attributes = {"lk.chat_ctx": json.dumps({"items": items}), "lk.response.text": text}
        metrics = {"lk.llm_metrics": json.dumps({"prompt_tokens": 9, "completion_tokens": 1})}
        attributes |= {"lk.response.function_calls": json.dumps(calls)}
        return [
            step(number, attributes, parent=parent),
            step(number + 100, metrics, parent=number, start=number),
        ]

    def message(role, text):
        return {"type": "message", "role": role, "content": [text]}

    find = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"}
    items = [{"type": "agent_handoff"}, message("assistant", "Hello"), message("user", "Q")]
    later = [*items, find, {"type": "function_call_output", "call_id": "c1", "output": "2"}]
    tool = {"lk.function_tool.name": "find", "lk.function_tool.id": "c1", "lk.function_tool.output": "2"}
    return [
        span({"lk.room_name": "lobby"}, seconds=600),
        step(2, {"lk.response.text": "Hello"}, seconds=3),
        *model(3, 2, [], "Hello"),
        step(10, {"lk.user_transcript": "Q"}),
        step(11, {"lk.chat_ctx": json.dumps({"items": items}), "lk.eou.probability": 0.9}, parent=10),
        step(12, {"lk.user_input": "Q", "lk.response.text": "A"}, seconds=5),
        *model(13, 12, items, "", find),
        step(14, tool, parent=12),
        *model(15, 12, later, "A"),
        step(20, {"lk.pii.user_input": "Yes", "lk.pii.response.text": "Good"}, seconds=2),
        step(30, {"lk.pii.user_input": "Yes", "lk.pii.response.text": "Fine"}, seconds=3),
    ]


def test_a_voice_call_has_each_of_its_turns(store):
    assert lines(store(*voice_call())) == ["a:Hello", *WITH_TOOL, "u:Yes", "a:Good", "u:Yes", "a:Fine"]


def test_a_voice_turn_has_its_own_latency_and_tokens(store):
    answers = [message for message in store(*voice_call()).transcript() if message.latency_ms]
    assert [(m.latency_ms, m.tokens) for m in answers] == [(3000, 10), (5000, 20), (2000, None), (3000, None)]


def test_a_langsmith_chain_does_not_count_the_tokens_of_a_message_that_it_passed_on(store):
    model = step(2, langsmith("llm", {"messages": ASKED}, assistant("A")) | tokens(9, 1))
    session = store(root(), model, step(3, langsmith("chain") | tokens(9, 1)))
    assert sum(message.tokens or 0 for message in session.transcript()) == 10
