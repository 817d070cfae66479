"""Moves each trace's spans into a table of their own, and makes room for shared texts.

It does not use the code that stores spans, so that it keeps writing the form that later migrations expect.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import migrations, models
from django.db.models import CASCADE, DO_NOTHING, IntegerField, Q

from autopop.migrations._operations import Batch, add_fields, link, primary_key

BATCH_TRACES, BATCH_BYTES = 2000, 2_000_000
SHORTEST_SHARED = 100
# This problem's text no longer has advice in it, since that now depends on the sender.
NO_CONTENT = "No message content was captured."
# In the order in which they are stored, with their defaults.
SPAN_FIELDS: dict[str, Any] = {
    "span_id": "", "start": 0, "end": 0, "parent_id": "", "name": "", "is_log": False, "kind": "other",
    "inputs": [], "outputs": [], "documents": [], "session_id": "", "user": "", "tags": [], "metadata": {},
    "model": "", "tokens": None, "input_tokens": None, "output_tokens": None, "cache_read_tokens": None,
    "cache_write_tokens": None, "cost": None, "error": "", "conventions": [], "problems": [],
}  # fmt: skip

# A deleted source may still await its purge, which would not know of any shared texts made for it.
DROP_DELETED = "DELETE FROM autopop_trace WHERE NOT EXISTS (SELECT FROM autopop_source WHERE id = source_id)"

# A session's traces are taken as one group, which begins after any messages that came in other ways.
# The next span to arrive gives each its own place. A trace that was replaced by a later one has no
# standing message, and must stay out of the group if its turn is among the earlier messages.
PLACE_TRACES = """
UPDATE autopop_trace SET position = fixed.position FROM (
    SELECT session_id, max(position) FILTER (WHERE trace_id IS NULL) + 1 AS position
    FROM autopop_message WHERE NOT retired GROUP BY session_id
    HAVING max(position) FILTER (WHERE trace_id IS NULL) < max(position)
) AS fixed
WHERE autopop_trace.session_id = fixed.session_id AND coalesce((
    SELECT position >= fixed.position FROM autopop_message
    WHERE session_id = fixed.session_id AND trace_id = autopop_trace.trace_id
    ORDER BY retired, position LIMIT 1
), true)
"""
# ANALYZE would copy samples of these columns into the catalog, where they take room and help no plan.
NO_STATISTICS = """
ALTER TABLE autopop_message ALTER own_content SET STATISTICS 0;
ALTER TABLE autopop_text ALTER content SET STATISTICS 0, ALTER refs SET STATISTICS 0;
ALTER TABLE autopop_span ALTER data SET STATISTICS 0, ALTER refs SET STATISTICS 0;
ALTER TABLE autopop_trace ALTER summary SET STATISTICS 0
"""
RENAME_TASK = """
UPDATE autopop_wakeup SET task = 'autopop.tasks.derive_traces' WHERE task = 'autopop.tasks.settle_traces'
"""

SIZES = """
SELECT id, length(old_spans::text) + length(old_summary::text) + length(texts::text)
FROM autopop_trace WHERE id > %s ORDER BY id LIMIT %s
"""
OLD_TRACES = """
SELECT id, source_id, session_id, old_spans::text, old_summary::text, texts::text
FROM autopop_trace WHERE id BETWEEN %s AND %s ORDER BY id
"""
# Of a long text that stays in its message, it is enough to know that it is there.
MESSAGE_TEXTS = f"""
SELECT session_id, digest,
    CASE WHEN tools <> '{{}}' OR octet_length(own_content) < {SHORTEST_SHARED} THEN own_content ELSE '' END
FROM autopop_message
WHERE session_id = ANY(ARRAY(SELECT DISTINCT session_id FROM autopop_trace WHERE id BETWEEN %s AND %s))
"""
# The new values are gathered with COPY, and then stored by one statement for each table.
STAGE = """
CREATE TEMPORARY TABLE new_trace (
    id bigint, span_count int, summary bytea, has_root boolean, named_session text, named_user text
) ON COMMIT DROP;
CREATE TEMPORARY TABLE new_text (source_id bigint, digest bigint, content text) ON COMMIT DROP
"""
STORE = """
INSERT INTO autopop_text (source_id, digest, content)
SELECT DISTINCT ON (source_id, digest) source_id, digest, content FROM new_text;
UPDATE autopop_trace SET summary = new.summary, has_root = new.has_root, span_count = new.span_count,
    derived_spans = new.span_count, named_session = new.named_session, named_user = new.named_user,
    old_spans = '[]', old_summary = '{}', texts = '{}'
FROM new_trace AS new WHERE new.id = autopop_trace.id
"""


def move_spans(apps: Any, schema_editor: Any) -> None:
    notes = apps.get_model("autopop", "SourceDiagnostic").objects
    notes.filter(text__startswith=NO_CONTENT).update(text=NO_CONTENT)
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(STAGE)
        for bounds in batches(cursor):
            move_batch(cursor, bounds)
        cursor.execute(STORE)


def batches(cursor: Any) -> Iterator[tuple[int, int]]:
    """The first and last id of each batch. One trace can hold megabytes, so bytes are counted too."""
    last = 0
    while sizes := fetch(cursor, SIZES, (last, BATCH_TRACES)):
        first, total = last + 1, 0
        for last, size in sizes:
            total += size
            if total >= BATCH_BYTES or last == sizes[-1][0]:
                yield first, last
                first, total = last + 1, 0


def move_batch(cursor: Any, bounds: tuple[int, int]) -> None:
    in_sessions: dict[int | None, dict[int, str]] = defaultdict(dict)
    for session_id, digest, content in fetch(cursor, MESSAGE_TEXTS, bounds):
        in_sessions[session_id][digest] = content
    traces, spans, texts = [], [], {}
    for pk, source_id, session_id, *stored in fetch(cursor, OLD_TRACES, bounds):
        old_spans, old_summary, old_texts = map(msgspec.json.decode, stored)
        own = {int(digest): content for digest, content in old_texts.items()}
        contents = in_sessions[session_id] | own if own else in_sessions[session_id]
        by_key, shared = keyed(old_spans), set()
        for key, span in by_key:
            data, long_texts = convert_span(span, contents)
            refs = long_texts & own.keys()
            spans.append((source_id, pk, key, data, list(refs) or None))
            shared |= refs
        texts.update({(source_id, digest): own[digest] for digest in shared})
        summary = convert_summary(old_summary, contents, inline=own.keys() - shared)
        names = ["" if session_id else old_summary.get(name, "") for name in ("session_id", "user")]
        traces.append((pk, len(by_key), summary, old_summary.get("has_root", False), *names))
    copy(cursor, "autopop_span (source_id, trace_id, key, data, refs)", spans)
    copy(cursor, "new_text", ((*key, content) for key, content in texts.items()))
    copy(cursor, "new_trace", traces)


def fetch(cursor: Any, query: str, values: Any) -> Any:
    cursor.execute(query, values)
    return cursor.fetchall()


def copy(cursor: Any, table: str, records: Iterable[Any]) -> None:
    with cursor.copy(f"COPY {table} FROM STDIN") as stream:
        for record in records:
            stream.write_row(record)


def convert_span(span: Any, contents: dict[int, str]) -> tuple[bytes, set[int]]:
    """Its new form, and the digests of the texts that this leaves out."""
    span["problems"] = [NO_CONTENT if NO_CONTENT in text else text for text in span.get("problems", [])]
    sides = [with_short_texts(span.pop(side, []), contents) for side in ("inputs", "outputs")]
    data = pack([[span.get(name, default) for name, default in SPAN_FIELDS.items()], *sides])
    return data, {message["digest"] for side in sides for message in side if is_long(message)}


def keyed(spans: list[Any]) -> Any:
    logs: dict[bytes, int] = defaultdict(int)
    keys = {}
    for span in spans:
        if span.get("is_log"):
            sides = span.get("inputs", []) + span.get("outputs", [])
            messages = [(each["digest"], each.get("tool_call_id", "")) for each in sides]
            logs[record := msgspec.json.encode([span["span_id"], span["start"], messages])] += 1
            key = hashlib.sha256(b"%b%d" % (record, logs[record])).digest()[:8]
        else:
            key = bytes.fromhex(span["span_id"])
        keys[int.from_bytes(key, signed=True)] = span
    return keys.items()


def is_long(message: Any) -> bool:
    return message.get("size", 0) >= SHORTEST_SHARED and not message.get("tool_calls")


def with_short_texts(messages: list[Any], contents: dict[int, str], inline: Any = ()) -> list[Any]:
    """Messages were stored with no text. Now only long texts are found by their digests."""
    for message in messages:
        digest = message["digest"]
        if not is_long(message) or digest in inline:
            message["content"] = contents.get(digest, "")
        elif digest not in contents:
            message["size"] = 0
    return messages


def convert_summary(old: Any, contents: dict[int, str], *, inline: set[int]) -> bytes:
    turns = []
    for turn in old.get("exchanges", []):
        history = turn_keys(turn.pop("history", []))
        messages, system = (
            with_short_texts(turn.get(name, []), contents, inline) for name in ("messages", "system")
        )
        turns.append([messages, system, history[-3:], len(history), turn.get("is_resumed", False)])
    return pack([old["start"], turns, old.get("user", ""), old.get("metadata", {})])


def turn_keys(history: list[Any]) -> list[list[int | None]]:
    """The digests of each turn's question and answer."""
    keys: list[list[int | None]] = []
    last_role = ""
    for message in history:
        if not keys or (message["role"] == "user" and last_role != "user"):
            keys.append([None, None])
        if (last_role := message["role"]) == "user":
            keys[-1][0] = message["digest"]
        elif last_role == "assistant" and message.get("size") and not message.get("tool_calls"):
            keys[-1][1] = message["digest"]
    return keys


def pack(value: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(value)
    except OverflowError:
        return msgspec.msgpack.encode(with_long_numbers(value))


def with_long_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_long_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_long_numbers, value))
    is_long_number = isinstance(value, int) and not -(2**63) <= value < 2**64
    return msgspec.msgpack.Ext(0, b"%d" % value) if is_long_number else value


def references() -> tuple[str, Any]:
    return "refs", ArrayField(models.BigIntegerField(), null=True, blank=True)


def references_index(name: str) -> GinIndex:
    return GinIndex(fields=["refs"], condition=Q(refs__isnull=False), gin_pending_list_limit=64, name=name)


TRACE_FIELDS = {
    "summary": models.BinaryField(null=True),
    "derived_spans": IntegerField(db_default=0),
    "position": IntegerField(db_default=0),
    "turns_before": IntegerField(db_default=0),
    "named_session": models.TextField(db_default="", blank=True),
    "named_user": models.TextField(db_default="", blank=True),
}


class Migration(migrations.Migration):
    dependencies = [("autopop", "0004_new_tables_and_fields")]

    operations = [
        migrations.RenameField("message", "content", "own_content"),
        migrations.AlterField("message", "own_content", models.TextField(null=True, blank=True)),
        migrations.AddIndex(
            "message",
            models.Index(fields=["digest", "source"], condition=Q(own_content=None), name="message_by_text"),
        ),
        migrations.RemoveIndex("trace", "trace_by_session"),
        migrations.RenameField("trace", "spans", "old_spans"),
        migrations.RenameField("trace", "summary", "old_summary"),
        migrations.AddField("trace", "has_root", models.BooleanField(default=False), preserve_default=False),
        migrations.AddField("trace", "span_count", IntegerField(default=0), preserve_default=False),
        Batch(*add_fields(trace=TRACE_FIELDS)),
        migrations.CreateModel(
            "Text",
            [
                primary_key(),
                ("source", link("source", DO_NOTHING, "texts")),
                ("digest", models.BigIntegerField()),
                ("content", models.TextField()),
                references(),
            ],
            options={"constraints": [models.UniqueConstraint(fields=["source", "digest"], name="text_once")]},
        ),
        migrations.CreateModel(
            "Span",
            [
                primary_key(),
                ("source", link("source", DO_NOTHING)),
                ("trace", link("trace", CASCADE, "spans")),
                ("key", models.BigIntegerField()),
                ("data", models.BinaryField()),
                references(),
            ],
            options={"constraints": [models.UniqueConstraint(fields=["trace", "key"], name="span_once")]},
        ),
        migrations.RunSQL(DROP_DELETED),
        migrations.RunPython(move_spans),
        migrations.RunSQL([PLACE_TRACES, RENAME_TASK, NO_STATISTICS]),
        migrations.RemoveField("trace", "old_spans"),
        migrations.RemoveField("trace", "old_summary"),
        migrations.RemoveField("trace", "texts"),
        migrations.AddIndex(
            "trace",
            models.Index(
                fields=["session", "position"], condition=Q(session__isnull=False), name="trace_by_position"
            ),
        ),
        migrations.AddIndex("text", references_index("text_refs")),
        migrations.AddIndex("span", references_index("span_refs")),
    ]
