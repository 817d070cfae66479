"""What autopop must hold after a chat. The real run and the replayed captures both use these checks."""

import json
from itertools import takewhile, zip_longest

from conformance.script import TOOL


def prepare(post, name):
    """Makes a source, and a dataset that takes each of its turns and scores it, all with this name."""
    post("/sources", {"name": name})
    post("/datasets", {"name": name, "mode": "message"})
    post(f"/datasets/{name}/rules", {"name": "all", "source": name, "quiet_seconds": 0})
    post("/evaluators", {"name": name, "kind": "contains", "settings": {"text": "on its way"}})
    config = {"evaluators": [{"evaluator": name}], "auto_run_on_append": True, "debounce_seconds": 0}
    post(f"/datasets/{name}/configs", {"name": "checks"} | config)


def problems(get, name, chat, sender):
    """Sentences that say how the source and the dataset differ from the chat. `get` reads the REST API."""
    sessions = get(f"/sources/{name}/sessions")["items"]
    if wrong_sessions := _differences("session", [session["id"] for session in sessions], [chat.id]):
        return wrong_sessions
    messages = get(f"/sources/{name}/sessions/{chat.id}")["messages"]
    rows = get(f"/datasets/{name}/rows?limit=100")["items"]
    return [
        *_differences("message", _transcript(messages), _expected_transcript(chat, sender)),
        *_differences("tool call", _tool_calls(messages), _expected_tool_calls(chat, sender)),
        *_differences("token count", _usage(messages), _expected_usage(chat)),
        *_differences("row", _rows(rows), _expected_rows(chat)),
    ]


def _differences(noun, found, expected):
    """Only the first difference is told, because those after it usually follow from it."""
    for number, (got, wanted) in enumerate(zip_longest(found, expected), 1):
        if got != wanted:
            return [f"Expected {noun} {number} to be {wanted!r:.300}, but found {got!r:.300}."]
    return []


def _transcript(messages):
    return [(message["role"], message["content"]) for message in messages]


def _expected_transcript(chat, sender):
    transcript = [("system", sender.system_prompt)]
    for turn in chat.turns:
        tool_work = [("assistant", ""), ("tool", sender.tool_result % turn.result)] if turn.calls_tool else []
        transcript += [("user", turn.question), *tool_work, ("assistant", turn.answer)]
    return transcript


def _tool_calls(messages):
    """Each call's name and arguments, with the results that follow it and carry its id."""
    calls = []
    for index, message in enumerate(messages):
        # A later call may have the same id. Google ADK names every first call of this tool find_order_0.
        results = list(takewhile(lambda later: later["role"] == "tool", messages[index + 1 :]))
        for call in message["tool_calls"] or []:
            own = [result["content"] for result in results if result["tool_call_id"] == call["id"]]
            calls.append((call["function"]["name"], json.loads(call["function"]["arguments"]), own))
    return calls


def _expected_tool_calls(chat, sender):
    return [
        (TOOL, turn.arguments, [sender.tool_result % turn.result]) for turn in chat.turns if turn.calls_tool
    ]


def _usage(messages):
    """The total, input and output tokens of each message that has any."""
    counts = [(each["tokens"], each["input_tokens"], each["output_tokens"]) for each in messages]
    return [count for count in counts if any(count)]


def _expected_usage(chat):
    sums = [
        (sum(use.input for use in turn.usages), sum(use.output for use in turn.usages)) for turn in chat.turns
    ]
    return [(input + output, input, output) for input, output in sums]


def _rows(rows):
    """Each row's question and answer, and whether each of its scores passed."""
    return [
        (row["cells"]["input"], row["cells"]["output"], [score["passed"] for score in row["scores"].values()])
        for row in sorted(rows, key=lambda row: row["turn"])
    ]


def _expected_rows(chat):
    # Only the answers that follow a tool call say "on its way".
    return [(turn.question, turn.answer, [turn.calls_tool]) for turn in chat.turns]
