"""Builds parsed spans from a short notation, and sends them in."""

from copy import deepcopy
from itertools import count

from msgspec.structs import replace

from autopop.traffic.messages import ParsedMessage, tool_call
from autopop.traffic.otlp.ingest_spans import ingest
from autopop.traffic.otlp.spans import ParsedSpan

ROLES = {"u": "user", "a": "assistant", "s": "system", "t": "tool"}
serial = count(1)


def parsed(*texts):
    """ "u:Hi" is a user's message, "c:find" a call of a tool, and "t:ok" its result."""
    return [
        ParsedMessage("assistant", tool_calls=[tool_call("c1", text[2:], {})])
        if text[0] == "c"
        else ParsedMessage(ROLES[text[0]], text[2:], tool_call_id="c1" if text[0] == "t" else "")
        for text in texts
    ]


def trace(*spans, session="s"):
    """Spans in the order that they start, each as (parent's index, kind, inputs, outputs, other fields)."""
    number, built = next(serial), []
    for index, (parent, kind, inputs, outputs, *more) in enumerate(spans):
        start = (1_800_000_000 + number * 100 + index) * 10**9
        is_parent = any(other[0] == index for other in spans)
        fields = {"session_id": session} if parent is None else {"parent_id": f"{parent:016x}"}
        end = start + (50 - 2 * index if is_parent else 1) * 10**9
        fields |= {"kind": kind, "inputs": parsed(*inputs), "outputs": parsed(*outputs), **dict(*more)}
        built.append((f"{number:032x}", ParsedSpan(f"{index:016x}", start, end, **fields)))
    return built


def call(inputs, *outputs, **fields):
    return trace((None, "model", inputs, outputs, fields))


def post(source, spans):
    traces = {}
    for trace_id, span in deepcopy(spans):
        traces.setdefault(trace_id, []).append(span)
    return ingest(team=source.team, source_name=source.name, spans=traces)


def transcript(source):
    messages = source.sessions.get().transcript()
    return [f"c:{m.tools[0]}" if m.tools else f"{m.role[0]}:{m.content}" for m in messages]


def skewed(spans, seconds):
    """The spans as a server would send them whose clock is this far ahead."""
    shift = seconds * 10**9
    return [
        (trace_id, replace(span, start=span.start + shift, end=span.end + shift)) for trace_id, span in spans
    ]


def state(source):
    source.refresh_from_db()
    session = source.sessions.get()
    messages = list(session.transcript().values())
    for message in messages:
        for name in ("id", "source_id", "session_id", "revision", "received_at"):
            del message[name]
    return source.session_count, source.message_count, session.external_id, session.started_at, messages


NAMED = {"session_id": "s"}


def agent(*history):
    """A root, the model's tool call, the tool, and the model's answer."""
    asked = [*history, "u:Where is it?"]
    return trace(
        (None, "other", [], []),
        (0, "model", asked, ["c:find"], NAMED),
        (0, "tool", ["c:find"], ["t:lost"], NAMED),
        (0, "model", [*asked, "c:find", "t:lost"], ["a:Sorry, lost."], NAMED),
    )
