"""The fields and operators of filters, and the SQL that each stands for.

A field gives any number of values. A condition holds if some value passes its operator's test, and a
negative one if none does. In the SQL, `m` is a message and `{name}` a column of the session.
"""

from dataclasses import dataclass
from typing import Literal

from autopop.models.notes import NOTE_IN_TURN
from autopop.models.traffic import MESSAGE_CONTENT

ValueType = Literal["text", "list", "regex", "number", "time", "boolean"]


def fold(sql: str) -> str:
    """Wrap SQL text so that it compares without case, in every script and whatever the database's locale."""
    return f"""replace(upper(({sql}) COLLATE "und-x-icu"), 'İ', 'I') COLLATE "C\""""


@dataclass(frozen=True)
class Operator:
    name: str
    label: str
    takes: ValueType
    test: str  # SQL that compares one `value` or `number` with the condition's `{given}` value.
    is_negative: bool = False


_VALUE, _GIVEN = fold("value"), fold("{given}::text")
_IS_AMONG = f"{_VALUE} = ANY(({fold('{given}::text[]::text')})::text[])"
_CONTAINS = f"strpos({_VALUE}, {_GIVEN}) > 0"

OPERATORS = {
    operator.name: operator
    for operator in [
        Operator("any", "is any of", "list", _IS_AMONG),
        Operator("all", "has all of", "list", _IS_AMONG),
        Operator("none", "is none of", "list", _IS_AMONG, is_negative=True),
        Operator("contains", "contains", "text", _CONTAINS),
        Operator("not_contains", "does not contain", "text", _CONTAINS, is_negative=True),
        Operator("eq", "is", "text", f"{_VALUE} = {_GIVEN}"),
        Operator("ne", "is not", "text", f"{_VALUE} = {_GIVEN}", is_negative=True),
        Operator("starts_with", "starts with", "text", f"starts_with({_VALUE}, {_GIVEN})"),
        Operator("ends_with", "ends with", "text", f"right({_VALUE}, length({_GIVEN})) = {_GIVEN}"),
        Operator("regex", "matches the regex", "regex", 'value COLLATE "und-x-icu" ~* {given}'),
        Operator("gt", "is more than", "number", "number > {given}"),
        Operator("gte", "is at least", "number", "number >= {given}"),
        Operator("lt", "is less than", "number", "number < {given}"),
        Operator("lte", "is at most", "number", "number <= {given}"),
        Operator("exists", "is present", "boolean", "true"),
    ]
}


def _operators(*names: str) -> dict[str, Operator]:
    return {name: OPERATORS[name] for name in names}


_MATCHING = ("contains", "not_contains", "eq", "ne", "starts_with", "ends_with", "regex")
_TEXT = _operators(*_MATCHING, "any", "none", "exists")
_NAME = _operators("any", "none", *_MATCHING, "exists")
_NAMES = _operators("any", "all", "none", *_MATCHING, "exists")
_NUMBER = {
    **_operators("gt", "gte", "lt", "lte"),
    "eq": Operator("eq", "is", "number", "number = {given}"),
    "ne": Operator("ne", "is not", "number", "number = {given}", is_negative=True),
    **_operators("exists"),
}
_TIME = {
    name: Operator(name, label, "time", OPERATORS[name].test)
    for name, label in [
        ("gte", "is on or after"),
        ("gt", "is after"),
        ("lte", "is on or before"),
        ("lt", "is before"),
    ]
}


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    operators: dict[str, Operator]
    # Each of these three is SQL that selects the field's values, in a column named `value` or `number`.
    of_session: str | None = None
    of_message: str | None = None
    of_turn: str | None = None  # This replaces `of_session` in message mode.
    choices: tuple[str, ...] = ()  # If given, these are the only valid values.
    takes_ids: bool = False


def _text(sql: str) -> str:
    return f"SELECT {sql} AS value WHERE {sql} <> ''"


def _content(role: str) -> str:
    """Select a role's texts that are not empty. A shared text never is, so that check needs no look-up."""
    return f"SELECT {MESSAGE_CONTENT} AS value WHERE m.role = '{role}' AND m.own_content IS DISTINCT FROM ''"


def _number(sql: str) -> str:
    return f"SELECT {sql} AS number WHERE {sql} IS NOT NULL"


def _each(sql: str) -> str:
    return f"SELECT unnest({sql}) AS value"


def _metadata(sql: str) -> str:
    """The value under the exact key, else under its dotted parts. A list gives each of its items."""
    return rf"""
        SELECT item, value,
            CASE WHEN value ~ '^-?[0-9]{{1,200}}(\.[0-9]{{1,200}})?$' THEN value::numeric END AS number
        FROM jsonb_path_query(coalesce({sql} -> {{key}}::text, {sql} #> {{keys}}::text[]), 'lax $[*]') item,
            LATERAL (SELECT item #>> '{{}}' AS value) AS text
        WHERE value <> ''"""


IN_SESSION = "m.session_id = {id} AND NOT m.retired"
IN_TURN = f"{IN_SESSION} AND m.turn = {{turn}} AND m.role <> 'system'"

# Feedback on the whole session is about each of its turns.
_ABOUT_TURN = f"""(NOT entry ?| ARRAY['message_id', 'position'] OR EXISTS (
    SELECT FROM autopop_message m WHERE {IN_TURN}
        AND (m.external_id = entry ->> 'message_id' OR m.position = (entry ->> 'position')::int)))"""


def _feedback(name: str, label: str, operators: dict[str, Operator], *choices: str) -> Field:
    part = f"entry ->> '{name}'"
    value = f"({part})::numeric AS number" if operators is _NUMBER else f"{part} AS value"
    values = f"SELECT {value} FROM jsonb_array_elements({{feedback}}) entry WHERE {part} <> ''"
    return Field(name, label, operators, values, of_turn=f"{values} AND {_ABOUT_TURN}", choices=choices)


# A session has the id of its narrow topic, of the broad one above it, and of each topic merged into either.
_TOPIC_IDS = """
    SELECT unnest(kept || ARRAY(SELECT id FROM autopop_topic WHERE merged_into_id = kept))::text AS value
    FROM autopop_topic own, unnest(ARRAY[own.id, own.parent_id]) AS kept WHERE own.id = {topic}"""
# Each of these selects values of the notes that a further condition on `n` picks.
NOTE_TEXTS = "SELECT n.text AS value FROM autopop_note n WHERE"
NOTE_MODES = """SELECT mode.name::text AS value FROM autopop_note n, autopop_note_failure_modes link
    JOIN autopop_failuremode mode ON mode.id = link.failuremode_id WHERE link.note_id = n.id AND"""


def _of_notes(name: str, label: str, operators: dict[str, Operator], values: str) -> Field:
    return Field(
        name, label, operators, f"{values} n.session_id = {{id}}", of_turn=f"{values} {NOTE_IN_TURN}"
    )


FIELDS = {
    field.name: field
    for field in [
        Field("tags", "Tags", _NAMES, of_session=_each("{tags}"), of_message=_each("m.tags")),
        Field("input", "User's text", _TEXT, of_message=_content("user")),
        Field("output", "Assistant's text", _TEXT, of_message=_content("assistant")),
        Field("tool", "Tool called", _NAMES, of_message=_each("m.tools")),
        Field("model", "Model", _NAMES, of_message=_text("m.model")),
        Field("topic", "Topic", _operators("any", "none", "eq", "ne", "exists"), _TOPIC_IDS, takes_ids=True),
        Field("session", "Session id", _NAME, of_session=_text("{external_id}")),
        Field("user", "End user", _NAME, of_session=_text("{user}")),
        Field(
            "metadata",
            "Metadata",
            _operators("eq", *OPERATORS),
            _metadata("{metadata}"),
            _metadata("m.metadata"),
        ),
        Field("error", "Error", _operators("exists", *_TEXT), of_message=_text("m.error")),
        _feedback("thumb", "Feedback: thumb", _operators("eq", "ne", "exists"), "up", "down"),
        _feedback("rating", "Feedback: rating", _NUMBER),
        _feedback("comment", "Feedback: comment", _TEXT),
        _of_notes("note", "Note", _TEXT, NOTE_TEXTS),
        # These operators take whole names only, so that a rename can rewrite every filter that it affects.
        _of_notes(
            "failure_mode", "Failure mode", _operators("any", "all", "none", "eq", "ne", "exists"), NOTE_MODES
        ),
        Field(
            "message_count",
            "Number of messages",
            _NUMBER,
            of_session=_number("{message_count}"),
            of_turn=f"SELECT count(*) AS number FROM autopop_message m WHERE {IN_TURN}",
        ),
        Field("tokens", "Tokens", _NUMBER, of_message=_number("m.tokens")),
        Field("cost", "Cost", _NUMBER, of_message=_number("m.cost")),
        Field("latency_ms", "Latency (ms)", _NUMBER, of_message=_number("m.latency_ms")),
        Field("started_at", "Start (UTC)", _TIME, of_session=_number("{started_at}")),
    ]
}
