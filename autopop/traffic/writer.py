"""The write path. Every change to a source's sessions and messages goes through a `SourceWriter`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

from django.db import transaction

from autopop.db import bulk, clock, counters, prepared, queue
from autopop.models import Message, Metric, Rule, Session, Source
from autopop.traffic import texts, turn_tags
from autopop.traffic.draft import DETAILS, SessionDraft
from autopop.traffic.records import FullSessionRecord, MessageOutline, MessageRecord

_LOCK_SOURCE = f"""
SELECT {prepared.columns(Source, "source")}, set_config('enable_seqscan', 'off', true)
FROM autopop_source AS source WHERE id = %s FOR NO KEY UPDATE
"""
# This also says whether the source has rules to wake. The sweep wakes a rule that is created at this moment.
_SAVE_SOURCE = f"""
UPDATE autopop_source
SET revision = %s, revised_at = %s, session_count = %s, message_count = %s, last_received_at = %s
WHERE id = %s RETURNING EXISTS (SELECT FROM {Rule._meta.db_table} WHERE source_id = autopop_source.id)
"""
_SESSION_FIELDS = [field.attname for field in Session._meta.concrete_fields]
_JSON_FIELDS = ("metadata", "feedback", "rule_tags")
_SESSION_COLUMNS = [f"{name}::json" if name in _JSON_FIELDS else f'"{name}"' for name in _SESSION_FIELDS]
# The "+ 0" stops Postgres from using the index on the source, which its statistics may take to be empty.
_SESSIONS = f"""
SELECT {", ".join(_SESSION_COLUMNS)}
FROM autopop_session WHERE (external_id = ANY(%s::text[]) OR id = ANY(%s::bigint[])) AND source_id + 0 = %s
"""
_OUTLINE_FIELDS = tuple(MessageOutline.__annotations__)
# Most messages call no tool, and a null is much quicker to read than an empty array.
_SELECTED = ", ".join(_OUTLINE_FIELDS).replace("tools", "nullif(tools, '{}')")
# See `load_outlines`. The four parts are the wanted turns, the system prompt, the ids and the digests.
_OUTLINES = f"""
SELECT message.* FROM unnest(%s::bigint[], %s::int[]) AS wanted (id, turn), (
    SELECT %s::text[] AS ids, %s::bigint[] AS digests
) AS sent, LATERAL (
    SELECT {_SELECTED} FROM autopop_message WHERE session_id = wanted.id AND turn >= wanted.turn
    UNION ALL
    SELECT {_SELECTED} FROM autopop_message WHERE wanted.turn > 0 AND id IN (
        SELECT id FROM autopop_message
        WHERE session_id = wanted.id AND NOT retired AND role = 'system' AND turn = (
            SELECT max(turn) FROM autopop_message
            WHERE session_id = wanted.id AND NOT retired AND role = 'system' AND turn < wanted.turn
        )
        UNION ALL
        SELECT id FROM autopop_message
        WHERE session_id = wanted.id AND turn < wanted.turn
            AND external_id <> '' AND external_id = ANY(ids)
        UNION ALL
        SELECT id FROM autopop_message WHERE digests <> '{{}}' AND session_id = wanted.id AND turn IN (
            SELECT turn FROM autopop_message
            WHERE session_id = wanted.id AND turn < wanted.turn AND digest = ANY(digests)
        )
    )
) AS message ORDER BY id
"""


class WriteCounts(NamedTuple):
    sessions_created: int
    sessions_updated: int
    messages_added: int


@contextmanager
def open_writer(source_id: int) -> Iterator["SourceWriter"]:
    """Start a transaction, lock the source, and give a writer for it. The block must call `save`."""
    with transaction.atomic():
        # Held until commit, so revisions become visible in order and a cursor cannot pass one.
        if not (found := prepared.rows(_LOCK_SOURCE, source_id)):
            raise Source.DoesNotExist
        yield SourceWriter(prepared.instance(Source, found[0][:-1]))


class SourceWriter:
    """Writes one revision of a source: opens sessions as drafts, and then saves them together."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.now = clock.now()
        self._drafts: dict[str, SessionDraft] = {}

    def open_sessions(self, ids: Collection[str], *, pks: Collection[int] = ()) -> dict[str, SessionDraft]:
        """Give drafts by external id, for the sessions with these ids or primary keys. Unknown ids get blank
        drafts.
        """
        source, revision = self.source, self.source.revision + 1
        for row in prepared.rows(_SESSIONS, list(ids), bulk.array(pks), source.pk):
            session = cast(FullSessionRecord, dict(zip(_SESSION_FIELDS, row, strict=True)))
            self._drafts[session["external_id"]] = SessionDraft(session, revision=revision, now=self.now)
        unknown = [external_id for external_id in ids if external_id not in self._drafts]
        for pk, external_id in zip(bulk.reserve_ids(Session, len(unknown)), unknown, strict=True):
            self._drafts[external_id] = SessionDraft.blank(
                pk=pk, source_id=source.pk, external_id=external_id, revision=revision, now=self.now
            )
        return self._drafts

    def load_outlines(
        self, first_turns: Mapping[SessionDraft, int], *, ids: Sequence[str] = (), digests: Sequence[int] = ()
    ) -> None:
        """Load each draft's stored messages from the given turn on, without their text.

        Some earlier messages are loaded too: the system prompt in force, messages whose external id is in
        `ids`, and whole turns that contain one of the `digests`.
        """
        by_pk = {draft.session["id"]: draft for draft in first_turns if draft.stored_count}
        if not by_pk:
            return
        for draft in by_pk.values():
            draft.messages = []
        turns = [first_turns[draft] for draft in by_pk.values()]
        wanted = bulk.array(by_pk), bulk.array(turns), list(ids), bulk.array(digests)
        for row in prepared.rows(_OUTLINES, *wanted):
            by_pk[row[1]].messages.append(cast(MessageOutline, dict(zip(_OUTLINE_FIELDS, row, strict=True))))

    def update_details(self, wanted: Mapping[SessionDraft, Mapping[int, MessageRecord]]) -> None:
        """Update the details of stored messages, given by draft and message id, to those of these records."""
        if drafts := {pk: draft for draft, records in wanted.items() for pk in records}:
            for message in Message.objects.filter(pk__among=drafts).values("id", *DETAILS):
                draft = drafts[message["id"]]
                draft.update_details(message, wanted[draft][message["id"]])

    def close_turns(self, drafts: Collection[SessionDraft]) -> None:
        """Mark these sessions' open turns as finished, so that rules read them as they are."""
        if by_pk := {draft.session["id"]: draft for draft in drafts}:
            open_ends = Message.objects.open().filter(session_id__among=by_pk)
            for pk, session_pk in open_ends.values_list("pk", "session"):
                Message.objects.filter(pk=pk).update(is_open=False, revision=self.source.revision + 1)
                by_pk[session_pk].mark_messages_changed()

    def save(self, *, is_received: bool = True) -> WriteCounts:
        existing = [draft for draft in self._drafts.values() if not draft.is_new]
        bulk.update(Session, [d.session for d in existing if d.is_changed or d.has_new_bookkeeping])
        if is_received:
            self.source.last_received_at = self.now
        source, now = self.source, self.now
        drafts = [draft for draft in self._drafts.values() if draft.is_changed]
        if not drafts:
            return WriteCounts(0, 0, 0)
        source.revision += 1
        created = [draft.session for draft in drafts if draft.is_new]
        messages = [message for draft in drafts for message in draft.new]
        bulk.insert(Session, created)
        bulk.update(Message, [message for draft in drafts for message in draft.updated])
        if retired := [pk for draft in drafts for pk in draft.retired_ids]:
            Message.objects.filter(pk__among=retired).update(retired=True, revision=source.revision)
        texts.share_long(source.pk, messages)
        bulk.insert(Message, messages)
        if retired:
            turn_tags.carry_over(retired, messages)

        source.session_count += len(created)
        source.message_count += sum(draft.session["message_count"] - draft.stored_count for draft in drafts)
        counts = source.session_count, source.message_count
        [(has_rules,)] = prepared.rows(
            _SAVE_SOURCE, source.revision, now, *counts, source.last_received_at, source.pk
        )
        session_times = (session["started_at"] for session in created)
        message_times = (message["created_at"] or now for message in messages)
        counters.add_at(source.team_id, {Metric.SESSIONS: session_times, Metric.MESSAGES: message_times})
        if has_rules:
            queue.wake(queue.WAKE_RULES, source.pk)
        if source.topics:
            queue.wake(queue.FIND_TOPICS, source.pk)
        return WriteCounts(len(created), len(drafts) - len(created), len(messages))
