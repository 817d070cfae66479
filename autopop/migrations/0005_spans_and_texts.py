"""Moves each trace's spans into a table of their own, and makes room for shared texts.

It uses none of the project's code, so that it keeps writing the form that the next migration expects.
"""

import hashlib
from collections import defaultdict
from typing import Any

import django.db.models.deletion
import msgspec
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import migrations, models
from django.db.models import Q

BATCH_TRACES = 200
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

# A session's traces are taken as one group, which begins after any messages that came in other ways.
# The next span to arrive gives each its own place.
PLACE_TRACES = """
UPDATE autopop_trace SET position = fixed.position FROM (
    SELECT session_id, max(position) + 1 AS position FROM autopop_message
    WHERE trace_id IS NULL AND NOT retired GROUP BY session_id
) AS fixed
WHERE autopop_trace.session_id = fixed.session_id AND NOT EXISTS (
    SELECT FROM autopop_message WHERE session_id = fixed.session_id AND NOT retired
        AND position < fixed.position AND trace_id = autopop_trace.trace_id
);
UPDATE autopop_wakeup SET task = 'autopop.tasks.derive_traces' WHERE task = 'autopop.tasks.settle_traces'
"""


def move_spans(apps: Any, schema_editor: Any) -> None:
    Trace, Span, Text, Message = (
        apps.get_model("autopop", name) for name in ("Trace", "Span", "Text", "Message")
    )
    apps.get_model("autopop", "SourceNote").objects.filter(text__startswith=NO_CONTENT).update(
        text=NO_CONTENT
    )
    last = 0
    while traces := list(Trace.objects.filter(pk__gt=last).order_by("pk")[:BATCH_TRACES]):
        last = traces[-1].pk
        in_sessions: dict[int | None, dict[int, str]] = defaultdict(dict)
        messages = Message.objects.filter(session__in={trace.session_id for trace in traces})
        for session_id, digest, content in messages.values_list("session", "digest", "own_content"):
            in_sessions[session_id][digest] = content
        spans, texts = [], {}
        for trace in traces:
            own = {int(digest): content for digest, content in trace.texts.items()}
            contents, shared = in_sessions[trace.session_id] | own, set()
            for key, span in keyed(trace.old_spans):
                span["problems"] = [
                    NO_CONTENT if NO_CONTENT in text else text for text in span.get("problems", [])
                ]
                sides = [with_short_texts(span.pop(side, []), contents) for side in ("inputs", "outputs")]
                refs = {each["digest"] for side in sides for each in side if is_long(each)} & own.keys()
                data = pack([[span.get(name, default) for name, default in SPAN_FIELDS.items()], *sides])
                spans.append(
                    Span(source_id=trace.source_id, trace=trace, key=key, data=data, refs=list(refs) or None)
                )
                shared |= refs
                trace.span_count += 1
            texts.update({(trace.source_id, digest): own[digest] for digest in shared})
            convert_summary(trace, contents, inline=own.keys() - shared)
        Span.objects.bulk_create(spans, batch_size=1000)
        Text.objects.bulk_create(
            [
                Text(source_id=source_id, digest=digest, content=text)
                for (source_id, digest), text in texts.items()
            ],
            batch_size=1000,
            ignore_conflicts=True,
        )
        with schema_editor.connection.cursor() as cursor:
            cursor.executemany(
                "UPDATE autopop_trace SET summary = %s, has_root = %s, span_count = %s, derived_spans = %s, "
                "named_session = %s, named_user = %s, old_spans = '[]', old_summary = '{}', texts = '{}' WHERE id = %s",
                [
                    (t.summary, t.has_root, t.span_count, t.span_count, t.named_session, t.named_user, t.pk)
                    for t in traces
                ],
            )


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


def convert_summary(trace: Any, contents: dict[int, str], *, inline: set[int]) -> None:
    old, turns = trace.old_summary, []
    for turn in old.get("exchanges", []):
        history = turn_keys(turn.pop("history", []))
        messages, system = (
            with_short_texts(turn.get(name, []), contents, inline) for name in ("messages", "system")
        )
        turns.append([messages, system, history[-3:], len(history), turn.get("is_resumed", False)])
    trace.summary = pack([old["start"], turns, old.get("user", ""), old.get("metadata", {})])
    trace.has_root = old.get("has_root", False)
    if trace.session_id is None:
        trace.named_session, trace.named_user = old.get("session_id", ""), old.get("user", "")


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


def link(model: str, on_delete: Any, related_name: str) -> Any:
    return models.ForeignKey(
        f"autopop.{model}", on_delete, related_name=related_name, db_constraint=False, db_index=False
    )


def primary_key() -> Any:
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


def references() -> Any:
    return ArrayField(
        models.BigIntegerField(), null=True, blank=True, help_text="Digests of the texts that it refers to."
    )


def references_index(name: str) -> GinIndex:
    return GinIndex(fields=["refs"], condition=Q(refs__isnull=False), gin_pending_list_limit=64, name=name)


class Migration(migrations.Migration):
    dependencies = [("autopop", "0004_source_reports")]

    operations = [
        migrations.AddField(
            "session",
            "resends_history",
            models.BooleanField(
                null=True,
                blank=True,
                help_text="Whether its client posts earlier turns again. Null until that shows.",
            ),
        ),
        migrations.RemoveField("message", "derivation"),
        migrations.AlterField("message", "tags", ArrayField(models.TextField(), db_default=[], blank=True)),
        migrations.AlterField(
            "message",
            "tools",
            ArrayField(models.TextField(), db_default=[], blank=True, help_text="The names in tool_calls."),
        ),
        migrations.RenameField("message", "content", "own_content"),
        migrations.AlterField(
            "message",
            "own_content",
            models.TextField(
                null=True,
                blank=True,
                help_text="Null if its content is the shared text with the same digest.",
            ),
        ),
        migrations.AlterField(
            "message",
            "revision",
            models.BigIntegerField(help_text="The source's revision when it last changed."),
        ),
        migrations.AddField(
            "message",
            "is_open",
            models.BooleanField(db_default=False, help_text="It ends a turn that an agent is still at."),
        ),
        migrations.AddIndex(
            "message",
            models.Index(fields=["digest", "source"], condition=Q(own_content=None), name="message_by_text"),
        ),
        migrations.AddIndex(
            "message",
            models.Index(fields=["session"], condition=Q(is_open=True, retired=False), name="message_open"),
        ),
        migrations.RemoveConstraint("sourcenote", "note_once"),
        migrations.AddField(
            "sourcenote",
            "sender",
            models.CharField(max_length=200, db_default="", blank=True, help_text="The tracing library."),
        ),
        migrations.AddField(
            "sourcenote",
            "attribute_names",
            ArrayField(models.TextField(), db_default=[], blank=True, help_text="A recent sample."),
        ),
        migrations.AddConstraint(
            "sourcenote",
            models.UniqueConstraint(fields=["source", "kind", "text", "sender"], name="note_once"),
        ),
        migrations.AlterField(
            "sourcenote",
            "kind",
            models.CharField(
                max_length=10, choices=[(kind, kind.title()) for kind in ("convention", "problem", "skipped")]
            ),
        ),
        migrations.RemoveIndex("trace", "trace_by_session"),
        migrations.RenameField("trace", "spans", "old_spans"),
        migrations.RenameField("trace", "summary", "old_summary"),
        migrations.AddField("trace", "has_root", models.BooleanField(default=False), preserve_default=False),
        migrations.AddField("trace", "span_count", models.IntegerField(default=0), preserve_default=False),
        migrations.AddField(
            "trace",
            "summary",
            models.BinaryField(null=True, help_text="Its turns as last derived, in MessagePack."),
        ),
        migrations.AddField(
            "trace",
            "derived_spans",
            models.IntegerField(db_default=0, help_text="How many spans the summary was made from."),
        ),
        migrations.AddField(
            "trace",
            "position",
            models.IntegerField(db_default=0, help_text="Where its turn begins in the transcript."),
        ),
        migrations.AddField(
            "trace",
            "turns_before",
            models.IntegerField(db_default=0, help_text="The session's turns before that position."),
        ),
        migrations.AddField("trace", "named_session", models.TextField(db_default="", blank=True)),
        migrations.AddField("trace", "named_user", models.TextField(db_default="", blank=True)),
        migrations.AlterField(
            "trace", "received_at", models.DateTimeField(help_text="When its latest span came.")
        ),
        migrations.AlterField(
            "trace",
            "due_at",
            models.DateTimeField(null=True, blank=True, help_text="When a worker derives it next."),
        ),
        migrations.CreateModel(
            "Text",
            [
                ("id", primary_key()),
                ("source", link("source", django.db.models.deletion.DO_NOTHING, "texts")),
                ("digest", models.BigIntegerField()),
                ("content", models.TextField()),
                ("refs", references()),
            ],
            options={"constraints": [models.UniqueConstraint(fields=["source", "digest"], name="text_once")]},
        ),
        migrations.CreateModel(
            "Span",
            [
                ("id", primary_key()),
                ("source", link("source", django.db.models.deletion.DO_NOTHING, "+")),
                ("trace", link("trace", django.db.models.deletion.CASCADE, "spans")),
                ("key", models.BigIntegerField(help_text="A span's id, or a digest of a log record.")),
                ("data", models.BinaryField()),
                ("refs", references()),
            ],
            options={"constraints": [models.UniqueConstraint(fields=["trace", "key"], name="span_once")]},
        ),
        migrations.RunPython(move_spans),
        migrations.RunSQL(PLACE_TRACES),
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
