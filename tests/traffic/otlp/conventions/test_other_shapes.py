"""Apps and instrumentors spell the same turn in many ways, and each gives the same conversation."""

import pytest

from tests.helpers.frameworks import ASKED, FIND, PLAIN, WITH_TOOL, lines, root, step
from tests.helpers.senders import assistant, genai, genai_tool, langfuse, openinference, result, tokens, user

TEXT = {"type": "text", "text": "A"}
HISTORY = [user("Hi"), assistant("Hello")]
ANSWERED = genai(ASKED, assistant("A"))
FIND_SPAN = genai_tool("find", "2", item="atlas")
OTHER_FIND_SPAN = openinference("TOOL", {"item": "atlas"}, "2") | {"tool.name": "find"}


@pytest.mark.parametrize(
    "asked",
    [
        {"userMessage": "Q"},
        {"request": {"input": ASKED}},
        {"args": [], "kwargs": {"request": {"message": "Q", "session_id": "s1"}}},
        {"args": ["user-1", {"message": "Q"}], "kwargs": {}},
        [{"type": "text", "text": "Q"}],
    ],
    ids=str,
)
def test_a_wrappers_question_is_found(store, asked):
    assert lines(store(root(langfuse("span", asked, "A")))) == PLAIN


@pytest.mark.parametrize(
    "output",
    [
        [TEXT],
        {"output": [TEXT | {"index": 0}]},
        {"question": "Q", "generation": "A"},
        {"messages": ASKED, "answer": "A"},
        {"agent": {"messages": [assistant("A")]}},
    ],
    ids=str,
)
def test_a_wrappers_answer_is_found(store, output):
    assert lines(store(root(langfuse("span", "Q", output)))) == PLAIN


def test_a_question_and_an_answer_beside_the_history_are_the_new_turn(store):
    state = {"messages": HISTORY, "question": "Q"}
    assert lines(store(root(langfuse("chain", state, state | {"answer": "A"}))))[-2:] == PLAIN


def test_a_question_that_is_also_among_the_messages_is_asked_once(store):
    state = {"messages": [*ASKED, assistant("A")], "question": "Q"}
    assert lines(store(root(langfuse("chain", state, state)))) == PLAIN


def test_a_structured_response_beside_the_messages_is_the_answer(store):
    state = {"messages": [*ASKED, assistant("", FIND), result("2", "c1")], "structured_response": {"n": 2}}
    assert lines(store(root(langfuse("chain", "Q", state))))[-1] == 'a:{"n":2}'


@pytest.mark.parametrize("output", ["None", "undefined", 'data: {"delta": "B"}\n\ndata: {"del'])
def test_a_models_text_beats_a_printed_nothing_and_a_cut_off_stream(store, output):
    assert lines(store(root(langfuse("span", "Q", output)), step(2, ANSWERED))) == PLAIN


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ([{"type": "thinking", "thinking": "Hm."}, TEXT], "a:A"),
        ({"content": [TEXT], "stop_reason": "end_turn"}, "a:A"),
        ({"parts": [{"text": "A"}]}, "a:A"),
        (assistant("\n<think>Hm.</think>\nA"), "a:A"),
        ({"content": "", "tool_calls": [FIND]}, "c:find"),
        ([{"type": "tool_use", "id": "c1", "name": "find", "input": {}}], "c:find"),
        (assistant([{"type": "functionCall", "functionCall": {"name": "find", "args": {}}}]), "c:find"),
        ('[{"type": "file", "url": "a.txt"}]', 'a:[{"type": "file", "url": "a.txt"}]'),
    ],
    ids=str,
)
def test_a_models_reply_is_read_from_its_parts_and_its_data_is_kept(store, output, line):
    assert lines(store(root(langfuse("generation", ASKED, output)))) == ["u:Q", line]


@pytest.mark.parametrize(
    ("attributes", "parent"), [(FIND_SPAN, 2), (OTHER_FIND_SPAN, 1)], ids=["nested", "side by side"]
)
def test_a_tool_that_two_instrumentors_record_ran_once(store, attributes, parent):
    twin = step(3, attributes, parent=parent, start=2.1, seconds=0.5)
    assert lines(store(root(langfuse("span", "Q", "A")), step(2, FIND_SPAN), twin)) == WITH_TOOL


def test_a_tool_that_one_instrumentor_records_twice_at_once_ran_twice(store):
    session = store(root(langfuse("span", "Q", "A")), step(2, FIND_SPAN), step(3, FIND_SPAN, start=2.1))
    assert lines(session).count("c:find") == 2


def token_counts(session):
    reply = session.transcript().last()
    return reply.input_tokens, reply.output_tokens


@pytest.mark.parametrize("missed", [tokens(0, 0), tokens(7, 40)], ids=["all", "reasoning"])
def test_the_instrumentor_that_missed_no_tokens_counts(store, missed):
    one_call = ANSWERED | {"gen_ai.response.id": "r1"}
    fuller, other = step(2, one_call | tokens(7, 640)), step(3, one_call | missed, start=2.1, name="client")
    assert token_counts(store(root(), fuller, other)) == (7, 640)


def test_a_call_counts_once_when_its_models_name_is_spelled_in_two_ways(store):
    first = step(2, ANSWERED | tokens(7, 40) | {"gen_ai.request.model": "openai/gpt-4o"})
    dated = ANSWERED | tokens(7, 40) | {"gen_ai.request.model": "gpt-4o-2024-08-06"}
    assert token_counts(store(root(), first, step(3, dated, start=2.1, name="client"))) == (7, 40)


def test_a_streams_tokens_are_taken_from_its_first_and_last_chunks(store):
    chunks = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "A"}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 2}},
    ]
    assert token_counts(store(root(langfuse("generation", ASKED, chunks)))) == (5, 2)


@pytest.mark.parametrize(
    "output",
    [
        "RunResult:\n- Last agent: Agent(...)\n- 1 new item(s)\n(See `RunResult` for more details)",
        """b'data: {"piece": "A"}\\n\\n'b'data: [DONE]\\n\\n'""",
    ],
    ids=["a run's report", "frames as bytes"],
)
def test_the_models_text_beats_other_printed_outputs(store, output):
    assert lines(store(root(openinference("AGENT", "Q", output)), step(2, ANSWERED))) == PLAIN


def test_a_hosted_tools_part_is_not_in_the_answer(store):
    reply = {
        "role": "assistant",
        "content": [{"type": "web_search_call", "id": "w", "status": "completed"}, TEXT],
    }
    assert lines(store(root(langfuse("generation", ASKED, reply)))) == PLAIN


def test_a_completion_with_no_messages_is_a_turn(store):
    texts = {"llm.prompts.0.prompt.text": "Q", "llm.choices.0.completion.text": "A"}
    assert lines(store(root({"openinference.span.kind": "LLM", **texts}))) == PLAIN
