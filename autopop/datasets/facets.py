"""Builds the SQL for a row's values of a facet, such as its model. Breakdowns and the row search use it.

The values come from the row's conversation, as filters read it. If that has none, they come from its cells.
A result facet, such as `label.topic` or `outcome.checks/helpful`, reads an evaluator's latest result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import F, OuterRef, Subquery, TextField, Value
from django.db.models.expressions import RawSQL

from autopop.datasets import snapshots
from autopop.datasets.records import Cells
from autopop.filters.sql import TemplateSql
from autopop.filters.values import MAX_LENGTH
from autopop.filters.vocabulary import FIELDS, IN_SESSION, NOTE_MODES
from autopop.models import ConfigEvaluator, Dataset, Session, Snapshot
from autopop.models.notes import NOTE_OF_ROW
from autopop.text import jsontext

FIXED = {"model": "Model", "tags": "Tag", "tool": "Tool", "topic": "Topic", "failure_mode": "Failure mode"}
METADATA, COLUMN, LABEL, OUTCOME = "metadata", "column", "label", "outcome"
NAMES = f"{', '.join(FIXED)}, {METADATA}.KEY, {COLUMN}.NAME, {LABEL}.EVALUATOR, {OUTCOME}.EVALUATOR"
NOTE_PARTS: dict[str, Any] = {"row": F("pk"), "id": F("session"), "turn": F("turn")}
LONGEST_VALUE = 200
# A long value ends in its hash, so that two with the same start stay apart.
SHORTENED = f"""CASE WHEN length(value) <= {LONGEST_VALUE} THEN value
    ELSE left(value, {LONGEST_VALUE - 13}) || '…' || left(md5(value), 12) END"""

# These are the messages of the row's turn, or all of them if the row is of a whole session.
_ITS_MESSAGES = f"""{IN_SESSION} AND m.turn BETWEEN coalesce({{turn}}, 0) AND coalesce({{turn}}, {2**31 - 1})
    AND ({{turn}} IS NULL OR m.role <> 'system')"""
_ITEMS = "jsonb_path_query(({})::jsonb, 'lax $[*]') item"
_UNDER_KEY = "coalesce({0} -> {{key}}::text, {0} #> {{keys}}::text[])"
# For each kind of facet, this says where its items are in the cells, and how to get an item's value.
_IN_CELLS = {
    "model": ("v.cells -> 'model'", "item"),
    "tags": ("v.cells -> 'tags'", "item"),
    "tool": ("v.cells -> 'tool_calls'", "coalesce(item -> 'name', item #> ARRAY['function', 'name'])"),
    METADATA: (_UNDER_KEY.format("(v.cells -> 'metadata')"), "item"),
    COLUMN: (_UNDER_KEY.format("v.cells"), "item"),
}
_IN_RESULT = {
    LABEL: "r.label",
    OUTCOME: "CASE r.passed WHEN true THEN 'passed' WHEN false THEN 'failed' ELSE r.status END",
}
# OFFSET 0 keeps PostgreSQL on the index of rows, since another might mean reading all of a run's results.
_OF_RESULT = """ARRAY(SELECT VALUE::text
    FROM (SELECT * FROM autopop_evaluationresult WHERE row_id = {row} OFFSET 0) AS r
    WHERE r.is_latest AND r.config_id = {config} AND r.evaluator_id = {evaluator} AND VALUE <> '')"""
# Only a conversation has a topic. The value is the name of its narrow topic.
_OF_TOPIC = """ARRAY(SELECT name::text FROM autopop_topic
    WHERE id = (SELECT topic_id FROM autopop_session WHERE id = {id}))"""
# This lists an object's keys, two levels deep. For {"a": 1, "b": {"c": 2}} it gives a and b.c.
_KEYS = """SELECT concat_ws('.', entry.key, below) AS value
    FROM jsonb_each(CASE jsonb_typeof({0}) WHEN 'object' THEN {0} END) AS entry
    LEFT JOIN jsonb_object_keys(CASE jsonb_typeof(entry.value) WHEN 'object' THEN entry.value END) AS below
        ON true"""
_VERSIONS = "autopop_rowversion v"
_FROM_UNSAVED = """FROM unnest(%(sessions)s::bigint[], %(turns)s::int[], %(cells)s::text[]::json[])
    WITH ORDINALITY AS unsaved (session_id, turn, cells, place) ORDER BY place"""
_UNSAVED_PARTS = {
    "row": "NULL",
    "id": "unsaved.session_id",
    "turn": "unsaved.turn",
    "version": "0",
    "tags": "(SELECT tags FROM autopop_session WHERE id = unsaved.session_id)",
    "metadata": "(SELECT metadata FROM autopop_session WHERE id = unsaved.session_id)",
    "key": "%(key)s",
    "keys": "%(keys)s",
}


class Use(NamedTuple):
    """An evaluator as one of a dataset's configs uses it."""

    config_id: int
    evaluator_id: int
    config: str
    evaluator: str


def uses_in(dataset: Dataset) -> list[Use]:
    uses = ConfigEvaluator.objects.filter(config__dataset=dataset, config__deleted_at=None)
    return [Use(*each) for each in uses.values_list("config", "evaluator", "config__name", "evaluator__name")]


def check(facet: str) -> None:
    kind, _, key = facet.partition(".")
    is_keyed = kind in (METADATA, COLUMN, *_IN_RESULT) and key and len(key) <= MAX_LENGTH and "\0" not in key
    if facet not in FIXED and not is_keyed:
        raise ValidationError(f"Use one of: {NAMES}.")


def title(facet: str) -> str:
    kind, _, key = facet.partition(".")
    return f"{kind.capitalize()} of {key}" if kind in _IN_RESULT else FIXED.get(facet) or key


def is_of_result(facet: str) -> bool:
    return facet.partition(".")[0] in _IN_RESULT


def use_of(facet: str, uses: Sequence[Use], *, config: str | None) -> Use | None:
    """Whose results a result facet reads. Of several configs that use its evaluator, `config` is meant."""
    if not is_of_result(facet):
        return None
    kind, _, name = facet.partition(".")
    named = [use for use in uses if name in (use.evaluator, f"{use.config}/{use.evaluator}")]
    found = [use for use in named if use.config == config] or named
    if not found:
        raise ValidationError(f"No config of this dataset uses an evaluator “{name}”.")
    if len(found) > 1:
        choices = ", ".join(f"{kind}.{use.config}/{name}" for use in found)
        raise ValidationError(f"Several configs use “{name}”. Use one of: {choices}.")
    return found[0]


def values_of(facet: str, use: Use | None = None, *, snapshot: Snapshot | None = None) -> TemplateSql:
    """Returns an expression, for a query on rows, that gives each row's distinct values as an array."""
    kind, _, key = facet.partition(".")
    if use:
        parts = {"row": F("pk"), "config": Value(use.config_id), "evaluator": Value(use.evaluator_id)}
        template = _OF_RESULT.replace("VALUE", _IN_RESULT[kind])
        return TemplateSql(template, parts, output_field=ArrayField(TextField()))
    if kind == "topic":
        return TemplateSql(_OF_TOPIC, {"id": F("session")}, output_field=ArrayField(TextField()))
    if kind == "failure_mode":
        return of_notes(f"SELECT DISTINCT value FROM ({NOTE_MODES} {NOTE_OF_ROW}) AS every ORDER BY value")
    found, value = _IN_CELLS[kind]
    in_cells = f"SELECT {value} #>> '{{}}' AS value FROM {_ITEMS.format(found)}"
    if kind == COLUMN:
        return _array(None, None, in_cells, key=key, snapshot=snapshot)
    return _array(FIELDS[kind].of_session, FIELDS[kind].of_message, in_cells, key=key, snapshot=snapshot)


def values_of_unsaved(facet: str, rows: Sequence[tuple[int | None, int | None, Cells]]) -> list[list[str]]:
    """Returns the values that rows with these sessions, turns and cells would have. They have no results."""
    sql = values_of(facet).template.replace(_VERSIONS, "(SELECT 0 AS id, unsaved.cells) v")
    for name, part in _UNSAVED_PARTS.items():
        sql = sql.replace(f"{{{name}}}", part)
    kind, _, key = facet.partition(".")
    read = {key, key.partition(".")[0]} if kind == COLUMN else {kind, "tool_calls"}
    cells = [jsontext.encode({name: each[name] for name in read & each.keys()}) for _, _, each in rows]
    given: dict[str, Any] = {
        "sessions": [session for session, _, _ in rows],
        "turns": [turn for _, turn, _ in rows],
        "cells": [each.decode() for each in cells],
        "key": key,
        "keys": key.split("."),
    }
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {sql} {_FROM_UNSAVED}", given)
        return [values for (values,) in cursor.fetchall()]


def of_notes(select: str) -> TemplateSql:
    """Like `values_of`, for a query on the notes that a row shows."""
    return TemplateSql(f"ARRAY({select})", NOTE_PARTS, output_field=ArrayField(TextField()))


def metadata_keys() -> TemplateSql:
    """Like `values_of`, for the keys of a row's metadata."""
    places = ("{metadata}", "m.metadata", "(v.cells -> 'metadata')::jsonb")
    return _array(*map(_KEYS.format, places))


def _array(
    of_session: str | None,
    of_message: str | None,
    of_cells: str,
    *,
    key: str = "",
    snapshot: Snapshot | None = None,
) -> TemplateSql:
    def distinct(values: str) -> str:
        return f"ARRAY(SELECT DISTINCT {SHORTENED} FROM ({values}) AS every WHERE value <> '')"

    def within(table: str, values: str, where: str) -> str:
        return f"SELECT value FROM {table}, LATERAL ({values}) AS found WHERE {where}"

    template = distinct(within(_VERSIONS, of_cells, "v.id = {version}"))
    if of_message:
        values = within("autopop_message m", of_message, _ITS_MESSAGES)
        values += f" UNION ALL SELECT value FROM ({of_session}) AS own" if of_session else ""
        template = f"coalesce(nullif({distinct(values)}, '{{}}'), {template})"
    session = Session.objects.filter(pk=OuterRef("session"))
    parts: dict[str, Any] = {
        "id": F("session"),
        "turn": F("turn"),
        "version": snapshots.of_version(snapshot),
        # These are subqueries, because for a join PostgreSQL might read every session.
        "tags": Subquery(session.values("tags")),
        "metadata": Subquery(session.values("metadata")),
        "key": RawSQL("%s", [key]),
        "keys": RawSQL("%s", [key.split(".")]),
    }
    used = {name: part for name, part in parts.items() if f"{{{name}}}" in template}
    return TemplateSql(template, used, output_field=ArrayField(TextField()))
