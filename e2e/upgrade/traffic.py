"""Made-up requests, each a path and a body, that fill an installation with every kind of stored trace."""

import hashlib
import json

EPOCH = 1_750_000_000 * 10**9
TRACES, LOGS = "/v1/traces", "/v1/logs"
PROMPT = "s:" + "You work at a made-up parcel desk, and you answer briefly. " * 40
ROLES = {"s": "system", "u": "user", "a": "assistant", "c": "assistant", "t": "tool"}


def long(label):
    return f"{label}. " + "This sentence makes the text long enough to be shared. " * 3


def turns(session, *numbers):
    """Questions are short and answers are long, as the two are stored in different ways."""
    return [text for n in numbers for text in (f"u:{session} question {n}", f"a:{long(f'{session} {n}')}")]


def trace_number(session, number):
    return int(hashlib.sha256(f"{session}/{number}".encode()).hexdigest()[:32], 16)


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def said(texts):
    """ "u:Hi" is a user's message, "c:Oslo" a call of a tool with that argument, and "t:ok" its result."""

    def part(kind, text):
        if kind == "c":
            return {"type": "tool_call", "id": "c1", "name": "track", "arguments": {"query": text}}
        if kind == "t":
            return {"type": "tool_call_response", "id": "c1", "response": text}
        return {"type": "text", "content": text}

    return json.dumps([{"role": ROLES[text[0]], "parts": [part(text[0], text[2:])]} for text in texts])


def step(session, number, attributes, *, id=1, parent=0, is_named=True):
    """A span of the session's trace with this number. The span with id 1 is the root."""
    named = {"gen_ai.conversation.id": session} if is_named else {}
    start = EPOCH + (number * 100 + id) * 10**9
    return {
        "traceId": f"{trace_number(session, number):032x}",
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "step",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + (1 if parent else 50) * 10**9),
        "attributes": pairs(attributes | named),
    }


def call(session, number, texts, more=(), **options):
    """A model's call, which was given all but the last of the texts."""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "made-up",
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 12,
        "gen_ai.input.messages": said(texts[:-1]),
        "gen_ai.output.messages": said(texts[-1:]),
    }
    return step(session, number, attributes | dict(more), **options)


def root(session, number, **options):
    return step(session, number, {"gen_ai.operation.name": "invoke_agent"}, **options)


def export(*spans):
    return TRACES, {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def post(session, texts):
    messages = [{"role": ROLES[text[0]], "content": text[2:]} for text in texts]
    return f"/api/v1/sources/bot/sessions/{session}/messages", {
        "messages": [each | {"id": each["content"][:40]} for each in messages]
    }


def chat(session, *calls):
    """A trace for each call, which is given as the numbers of the turns that it holds."""
    return [export(call(session, each[-1], [PROMPT, *turns(session, *each)])) for each in calls]


def with_inner_call(session):
    """The inner call's texts are in no message, so only the trace's steps hold them."""
    texts = [f"s:{long('A shared instruction')}", *turns(f"{session} inner", 1)]
    outer = call(session, 1, turns(session, 1), {"gen_ai.operation.name": "invoke_agent"})
    return export(call(session, 1, texts, id=2, parent=1), outer)


def logs(session, number, texts):
    def record(text):
        is_answer = text is texts[-1]
        body = {"index": 0, "message": {"content": text[2:]}} if is_answer else {"content": text[2:]}
        name = "gen_ai.choice" if is_answer else f"gen_ai.{ROLES[text[0]]}.message"
        return {
            "traceId": f"{trace_number(session, number):032x}",
            "spanId": f"{1:016x}",
            "timeUnixNano": str(EPOCH + (number * 100 + 2) * 10**9),
            "attributes": pairs({"event.name": name}),
            "body": any_value(body),
        }

    return LOGS, {"resourceLogs": [{"scopeLogs": [{"logRecords": list(map(record, texts))}]}]}


def requests():
    yield from chat("resent", [1], [1, 2], [1, 2, 3], [1, 2, 3, 4], [1, 2, 3, 4, 5])
    yield from chat("trimmed", [1], [1, 2], [2, 3], [3, 4])
    yield from chat("filled", [1], [1, 2, 3, 4])
    yield from chat("unlinked", [1], [2], [3])
    yield from chat("untouched", [1])
    yield from chat("quiet", [1], [1, 2, 3], [2, 3, 4])
    yield from chat("late", [1], [1, 2], [1, 2, 3])
    yield from chat("erased", [1], [1, 2])

    yield from chat("regenerated", [1], [1, 2])
    yield export(call("regenerated", 3, [PROMPT, *turns("regenerated", 1, 2)[:-1], "a:Another answer"]))

    for number in (1, 2):
        *history, question, answer = turns("templated", *range(1, number + 1))
        yield export(call("templated", number, [*history, f"u:{long('Context')} {question[2:]}", answer]))

    for session in ("split", "loop", "quiet-loop"):
        question, answer = turns(session, 1)
        texts = [
            PROMPT,
            question,
            f"c:{long(f'{session} argument')}",
            f"t:{long(f'{session} result')}",
            answer,
        ]
        if session != "split":
            yield from (export(call(session, 1, texts[:3])), export(call(session, 2, texts)))
        else:
            yield export(call(session, 1, texts[:3], id=2, parent=1))
            yield export(call(session, 1, texts, id=3, parent=1))
            yield export(root(session, 1))

    yield from map(with_inner_call, ("inner", "twin", "secret"))

    yield export(step("logged", 1, {"gen_ai.operation.name": "chat"}))
    yield logs("logged", 1, [PROMPT, *turns("logged", 1)])
    yield export(call("numbers", 1, turns("numbers", 1), {"metadata": json.dumps({"order": 10**30})}))
    yield export(step("silent", 1, {"gen_ai.operation.name": "chat"}))

    yield export(call("waiting", 1, [PROMPT, *turns("waiting", 1)], id=2, parent=1, is_named=False))
    yield export(call("nameless", 2, [PROMPT, *turns("nameless", 1, 2)], is_named=False))
    for session in ("moved", "moving"):
        yield export(call(session, 1, turns(session, 1), {"gen_ai.conversation.id": f"{session}-from"},
                          id=2, parent=1, is_named=False))  # fmt: skip
    yield export(root("moved", 1))

    yield post("posted", turns("posted", 1, 2))
    yield post("posted-first", turns("posted-first", 1))
    yield from chat("posted-first", [1, 2], [1, 2, 3])
    for session in ("posted-between", "quiet-mixed"):
        yield from chat(session, [1])
        yield post(session, turns(session, 2))
        yield from chat(session, [1, 2, 3])
    yield from chat("posted-last", [1], [1, 2])
    yield export(call("posted-last", 3, [PROMPT, *turns("posted-last", 1, 2)[:-1], "a:Another answer"]))
    yield post("posted-last", turns("posted-last", 3))
