"""Random sessions and filters, and what the manual says that a filter means, in plain Python."""

import operator
import re

from hypothesis import strategies as st

from autopop.filters import FIELDS, Condition

WORDS = ["refund", "Refund now", "ΟΔΟΣ", "οδος", "Straße", "50%_\\", "返金"]
NAMES = ["a", "A", "b", "Я", "я", "null"]
DAYS = [f"2026-03-0{day}T12:00:00Z" for day in (1, 2, 3)]
words, names, numbers = st.sampled_from(WORDS), st.sampled_from(NAMES), st.integers(1, 4)
name_lists = st.lists(names, max_size=2)
metadata = st.dictionaries(st.sampled_from(["k", "n"]), names | numbers | name_lists | st.none(), max_size=2)
calls = st.lists(names.map(lambda name: {"function": {"name": name}}), max_size=2)
extras = {"tags": name_lists, "metadata": metadata, "error": words}
extras |= dict.fromkeys(["tokens", "cost", "latency_ms"], numbers)
messages = st.one_of(
    st.fixed_dictionaries({"role": st.just("user"), "content": words}, optional={"tags": name_lists}),
    st.fixed_dictionaries(
        {"role": st.just("assistant"), "content": words | st.just("")},
        optional={"tool_calls": calls, "model": names, **extras},
    ),
)
asides = st.fixed_dictionaries({"role": st.sampled_from(["system", "tool"]), "content": words})
opinions = st.builds(
    operator.or_,
    st.fixed_dictionaries(
        {"thumb": st.sampled_from(["up", "down"])}, optional={"rating": numbers, "comment": words}
    ),
    st.just({}) | st.fixed_dictionaries({"position": st.integers(0, 7)}),
)
feedback = st.lists(opinions, max_size=3, unique_by=lambda entry: entry.get("position"))


def with_notes(session):
    place = {"position": st.integers(0, len(session["messages"]) - 1)}
    note = st.fixed_dictionaries({"text": words, "failure_modes": name_lists}, optional=place)
    return st.lists(note, max_size=2).map(lambda notes: session | {"notes": notes})


sessions = st.fixed_dictionaries(
    {
        "messages": st.lists(messages | messages | asides, min_size=2, max_size=7),
        "started_at": st.sampled_from(DAYS),
    },
    optional={"tags": name_lists, "metadata": metadata, "user": names, "feedback": feedback},
).flatmap(with_notes)
EVERY_CONDITION = [(field.name, name) for field in FIELDS.values() for name in field.operators]


@st.composite
def conditions(draw, kinds=st.sampled_from(EVERY_CONDITION)):  # noqa: B008
    field, name = draw(kinds)
    texts = words | st.sampled_from(["ref", "NOW", "STRASSE", "%"]) if field in TEXTS else names
    texts = texts | numbers.map(str) if field == "metadata" else texts
    texts = st.sampled_from(["s0", "S1", "s", "2"]) if field == "session" else texts
    texts = numbers.map(str) if field == "topic" else texts
    texts = st.sampled_from(["up", "DOWN"]) if field == "thumb" else texts
    value = {
        "text": texts,
        "list": st.lists(texts, min_size=1, max_size=2).map(",".join),
        "regex": st.sampled_from(["^ref", "now$", "^[aя]$", r"\bnow", "返"]),
        "number": numbers.map(str),
        "time": st.sampled_from(DAYS),
        "boolean": st.sampled_from(["true", "false"]),
    }[FIELDS[field].operators[name].takes]
    key = draw(st.sampled_from(["k", "n"])) if field == "metadata" else ""
    return Condition(field, name, draw(value), key, group=draw(st.integers(0, 1)))


TEXTS = {"input": "user", "output": "assistant", "error": None, "comment": None, "note": None}


def units(session, mode):
    """{turn or None: its messages}, for what can be a row."""
    if mode == "session":
        return {None: session["messages"]}
    numbered = [message | {"position": n} for n, message in enumerate(session["messages"])]
    turns, last_role = [], None
    for message in (message for message in numbered if message["role"] != "system"):
        if message["role"] == "user" and last_role != "user":
            turns.append([])
        if turns:
            turns[-1].append(message)
        last_role = message["role"]
    return {n: turn for n, turn in enumerate(turns, 1) if any(m["role"] == "assistant" for m in turn)}


def _about(messages, session, entries):
    """The feedback or notes that are about one of these messages, or about the whole session."""
    places = {None, *(m.get("position") for m in messages)}
    is_whole = messages is session["messages"]
    return [each for each in entries if is_whole or each.get("position") in places]


def _notes(session):
    """A note on a system message belongs to the turn of the message before it."""
    for note in session["notes"]:
        position = note.get("position")
        while position and session["messages"][position]["role"] == "system":
            position -= 1
        yield note | {"position": position}


def values(condition, session, messages):
    match condition.field:
        case "input" | "output":
            found = [m["content"] for m in messages if m["role"] == TEXTS[condition.field]]
        case "tool":
            found = [call["function"]["name"] for m in messages for call in m.get("tool_calls", [])]
        case "thumb" | "rating" | "comment":
            entries = _about(messages, session, session.get("feedback", []))
            found = [entry.get(condition.field) for entry in entries]
        case "note":
            found = [note["text"] for note in _about(messages, session, _notes(session))]
        case "failure_mode":
            found = [note["failure_modes"] for note in _about(messages, session, _notes(session))]
        case "session":
            found = [session["id"]]
        case "message_count":
            found = [len(messages)]
        case "metadata":
            found = [each.get("metadata", {}).get(condition.key) for each in (session, *messages)]
        case field:
            found = [each.get(field) for each in (session, *messages)]
    flat = [item for value in found for item in (value if isinstance(value, list) else [value])]
    return [value for value in flat if value not in (None, "")]


def holds(condition, session, messages):
    found, given = values(condition, session, messages), condition.value.casefold()
    texts = [str(value).casefold() for value in found]
    if condition.operator in ("gt", "gte", "lt", "lte"):
        compare = getattr(operator, condition.operator.replace("te", "e"))
        if condition.field == "started_at":
            return compare(found[0], condition.value)
        return any(compare(value, int(given)) for value in found if isinstance(value, int))
    return {
        "exists": lambda: bool(found) == (given == "true"),
        "eq": lambda: given in texts,
        "ne": lambda: given not in texts,
        "any": lambda: bool(set(given.split(",")) & set(texts)),
        "all": lambda: set(given.split(",")) <= set(texts),
        "none": lambda: not set(given.split(",")) & set(texts),
        "contains": lambda: any(given in text for text in texts),
        "not_contains": lambda: not any(given in text for text in texts),
        "starts_with": lambda: any(text.startswith(given) for text in texts),
        "ends_with": lambda: any(text.endswith(given) for text in texts),
        "regex": lambda: any(re.search(given, text) for text in texts),
    }[condition.operator]()


def matches(filter, sessions, mode):
    """The (session id, turn) of everything that the conditions pick."""
    groups = [[c for c in filter if c.group == group] for group in {c.group for c in filter}] or [[]]
    return {
        (session["id"], turn)
        for session in sessions
        for turn, messages in units(session, mode).items()
        if any(all(holds(condition, session, messages) for condition in group) for group in groups)
    }
