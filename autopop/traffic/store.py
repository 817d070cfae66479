"""Stores the sessions, messages and tags that come over REST, from files and from tag rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress

from autopop import limits
from autopop.errors import OverLimit
from autopop.models import Source
from autopop.traffic import tombstones, transcript, turn_tags
from autopop.traffic.chat import ChatMessage, SessionUpdate
from autopop.traffic.draft import SessionDraft
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.records import MessageOutline, MessageRecord
from autopop.traffic.turn_tags import TagsBySetter
from autopop.traffic.writer import SourceWriter, WriteCounts, open_writer

Transcript = list[MessageRecord]


def store(
    *,
    source_id: int,
    updates: Sequence[SessionUpdate],
    append: bool = False,
    began_by: datetime | None = None,
) -> WriteCounts:
    """Store all of the updates, or none if one fails.

    Their messages are transcripts to compare with what is stored or, with `append`, only the new messages.
    `began_by` is the latest time at which a session with no start can have begun, such as the time of its
    upload. It decides whether an erasure covers the session.
    """
    for session_id, repeats in Counter(update.id for update in updates).most_common(1):
        # Each repeat is compared with the whole session while the source is locked, so they are limited.
        if repeats > limits.MAX_SESSION_REPEATS:
            problem = f"Session {session_id} is in the request {repeats:,} times. Send its transcript once."
            raise OverLimit(problem, limit="MAX_SESSION_REPEATS")
    sent = [[_parsed(message).as_record() for message in update.messages or []] for update in updates]
    with open_writer(source_id) as writer:
        if writer.source.has_tombstones:
            updates, sent = _without_erased(writer.source, updates, sent, began_by)
        drafts = writer.open_sessions(dict.fromkeys(update.id for update in updates))
        batch = [(drafts[update.id], messages) for update, messages in zip(updates, sent, strict=True)]
        _load_what_is_compared(writer, batch, append=append)
        for update, (draft, messages) in zip(updates, batch, strict=True):
            if append:
                change = _without_repeats(draft.messages, messages)
            else:
                change = transcript.compare(draft.messages, messages, session=draft.session)
            draft.apply(update, change)
        # Spans cannot change a turn that these messages follow, so an open turn would never close.
        writer.close_turns([d for d in drafts.values() if d.new and any(m["trace_id"] for m in d.messages)])
        return writer.save()


def set_rule_tags(
    *,
    source_id: int,
    of_sessions: Mapping[int, TagsBySetter],
    of_turns: Mapping[int, TagsBySetter],
    wakes_rules: bool = True,
) -> None:
    """Set tags, given by the pk of a session or of a turn's first message, and then by setter.

    A session that would pass its size limit gets none. Without `wakes_rules` the sessions do not count as
    changed, so only a backfill takes them.
    """
    with open_writer(source_id) as writer:
        with_changed_turns = turn_tags.replace(of_turns)
        for draft in writer.open_sessions([], pks={*of_sessions, *with_changed_turns}).values():
            session = draft.session
            revisions = {
                "revision": session["revision"],
                "properties_revision": session["properties_revision"],
            }
            if session["id"] in of_sessions:
                with suppress(OverLimit):
                    draft.set_rule_tags(of_sessions[session["id"]])
            if session["id"] in with_changed_turns:
                draft.mark_properties_changed()
            if not wakes_rules:
                draft.set_bookkeeping(**revisions)
        writer.save(is_received=False)


def _without_erased(
    source: Source, updates: Sequence[SessionUpdate], sent: list[Transcript], began_by: datetime | None
) -> tuple[list[SessionUpdate], list[Transcript]]:
    incoming = [
        tombstones.IncomingSession(u.id, u.user, u.started_at or (m and m[0]["created_at"]) or began_by)
        for u, m in zip(updates, sent, strict=True)
    ]
    given = [(session, u.feedback or []) for session, u in zip(incoming, updates, strict=True)]
    updates = [
        u.model_copy(update={"feedback": kept}) if u.feedback else u
        for u, kept in zip(updates, tombstones.without_erased_feedback(source, given), strict=True)
    ]
    is_kept = [not is_erased for is_erased in tombstones.match_and_erase(source, incoming)]
    return list(compress(updates, is_kept)), list(compress(sent, is_kept))


def mark_changed(sessions: Iterable[tuple[int | None, int | None]]) -> None:
    """Make rules read these sessions again, after a change to what filters see of them, such as a note.

    Each is a source's id and a session's. Those that are None or have been deleted are left out.
    """
    by_source: dict[int, set[int]] = defaultdict(set)
    for source_id, session_id in sessions:
        if source_id and session_id:
            by_source[source_id].add(session_id)
    for source_id, pks in sorted(by_source.items()):
        with suppress(Source.DoesNotExist), open_writer(source_id) as writer:
            for draft in writer.open_sessions([], pks=pks).values():
                draft.mark_properties_changed()
            writer.save(is_received=False)


def _parsed(message: ChatMessage | ParsedMessage) -> ParsedMessage:
    return message if isinstance(message, ParsedMessage) else message.as_parsed()


def _load_what_is_compared(
    writer: SourceWriter, batch: Sequence[tuple[SessionDraft, Transcript]], *, append: bool
) -> None:
    """A transcript is compared with the whole session. Appended messages and lone turns need far less."""
    first_turns: dict[SessionDraft, int] = {}
    ids, digests = [], []
    for draft, messages in batch:
        if not messages or not draft.stored_count:
            continue
        first_turn = draft.session["turn_count"]
        if append:
            ids += [message["external_id"] for message in messages if message["external_id"]]
        elif transcript.is_lone_turn(messages, session=draft.session):
            digests.append(next(each["digest"] for each in reversed(messages) if each["role"] != "system"))
        else:
            first_turn = 0
        first_turns[draft] = min(first_turn, first_turns.get(draft, first_turn))
    writer.load_outlines(first_turns, ids=ids, digests=digests)


def _without_repeats(stored: Sequence[MessageOutline], sent: Transcript) -> transcript.TranscriptChange:
    """Leave out appended messages whose id is already known."""
    seen = {message["external_id"] for message in stored}
    new = []
    for message in sent:
        if not message["external_id"] or message["external_id"] not in seen:
            seen.add(message["external_id"])
            new.append(message)
    return transcript.TranscriptChange(new)
