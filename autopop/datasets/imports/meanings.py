"""What the columns of a file of conversations can mean, and the headers that usually say so."""

import re
from functools import lru_cache

METADATA = "metadata."

# The first header of a meaning that the file has gets it.
_MEANINGS = {
    "session": ("Session id", "sessionid session conversationid convid threadid chatid dialogueid dialogid"
                " conversation thread chat id"),
    "role": ("Role of the speaker", "role speaker from sender author"),
    "content": ("Text of the message", "content text message value utterance body messagetext"),
    "input": ("User's text in a turn", "input usermessage userinput question prompt query human instruction"),
    "output": ("Assistant's text in a turn", "output assistantmessage assistant answer response completion"
               " reply botresponse bot"),
    "system": ("System prompt", "system systemprompt"),
    "tool_calls": ("Tool calls, as JSON", "toolcalls"),
    "tool_call_id": ("Id of the tool call answered", "toolcallid"),
    "order": ("Order in the session", "order position messageindex sequence seq turnindex turnnumber turn"),
    "time": ("Time", "startedat createdat timestamp time datetime date created sentat starttime start"),
    "user": ("User id", "userid user customerid username"),
    "tags": ("Tags", "tags tag"),
    "model": ("Model", "model modelname"),
    "input_tokens": ("Input tokens", "inputtokens prompttokens"),
    "output_tokens": ("Output tokens", "outputtokens completiontokens"),
    "tokens": ("Total tokens", "totaltokens tokens"),
    "usage": ("Token usage, as a JSON object", "usage"),
    "cost": ("Cost of the answer", "cost totalcost"),
    "latency_ms": ("Latency in milliseconds", "latencyms"),
    "metadata": ("Metadata, as a JSON object", "metadata"),
}  # fmt: skip
LABELS = {meaning: label for meaning, (label, _) in _MEANINGS.items()}
# A line that holds a whole conversation has no single speaker or place.
OF_PARTS = ("role", "content", "input", "tool_calls", "tool_call_id", "order")
# These go on the line's answer, and are kept as metadata too.
OF_ANSWER = ("model", "input_tokens", "output_tokens", "tokens", "usage", "cost", "latency_ms")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=64)
def guess(names: tuple[str, ...], taken: frozenset[str]) -> dict[str, str]:
    """A meaning for each column. Those that are `taken` belong to other columns."""
    by_header = {plain(name): name for name in reversed(names)}
    found: dict[str, str] = {}
    for meaning, (_, usual) in _MEANINGS.items():
        name = next((by_header[header] for header in usual.split() if header in by_header), None)
        if name is not None and meaning not in taken:
            found[meaning] = name
    known = found.keys() | taken
    if {"role", "content"} <= known:
        found.pop("input", None)
        found.pop("output", None)
    elif "output" in known and "input" not in known:
        # Beside an answer, "message" or "user" is the question.
        if "content" in found:
            found["input"] = found.pop("content")
        elif "user" in by_header and plain(found.get("output", "")) in ("assistant", "bot"):
            found = {meaning: name for meaning, name in found.items() if name != by_header["user"]}
            found["input"] = by_header["user"]
    meanings = {name: meaning for meaning, name in found.items()}
    return {name: meanings.get(name, METADATA + name) for name in names}
