"""Stores the sessions, messages and tags that come over REST, from files and from tag rules."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress

from autopop import limits
from autopop.errors import OverLimit
from autopop.traffic import tombstones, transcript
from autopop.traffic.chat import ChatMessage, SessionUpdate
from autopop.traffic.draft import SessionDraft
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.records import MessageOutline, MessageRecord
from autopop.traffic.writer import SourceWriter, WriteCounts, open_writer


def store(
    *,
    source_id: int,
    updates: Sequence[SessionUpdate],
    append: bool = False,
    began_by: datetime | None = None,
) -> WriteCounts:
    """Store the updates, all or none.

    Their messages are transcripts to compare with what is stored or, with `append`, just the new ones.
    Conversations that give no time are known to have begun by `began_by`, as those in an upload are.
    """
    for session_id, repeats in Counter(update.id for update in updates).most_common(1):
        # Each is compared with the whole session, under the source's lock.
        if repeats > limits.MAX_SESSION_REPEATS:
            problem = f"Session {session_id} is in the request {repeats:,} times. Send its transcript once."
            raise OverLimit(problem, limit="MAX_SESSION_REPEATS")
    sent = [[_record(message) for message in update.messages or []] for update in updates]
    with open_writer(source_id) as writer:
        if writer.source.has_tombstones:
            arrivals = [
                tombstones.IncomingSession(
                    u.id, u.user, u.started_at or (m and m[0]["created_at"]) or began_by
                )
                for u, m in zip(updates, sent, strict=True)
            ]
            given = [(arrival, u.feedback or []) for arrival, u in zip(arrivals, updates, strict=True)]
            updates = [
                u.model_copy(update={"feedback": kept}) if u.feedback else u
                for u, kept in zip(
                    updates, tombstones.without_erased_feedback(writer.source, given), strict=True
                )
            ]
            is_kept = [not is_erased for is_erased in tombstones.are_erased(writer.source, arrivals)]
            updates, sent = list(compress(updates, is_kept)), list(compress(sent, is_kept))
        drafts = writer.open_sessions(dict.fromkeys(update.id for update in updates))
        batch = [(drafts[update.id], messages) for update, messages in zip(updates, sent, strict=True)]
        _load_what_is_compared(writer, batch, append=append)
        for update, (draft, messages) in zip(updates, batch, strict=True):
            if append:
                change = _without_repeats(draft.messages, messages)
            else:
                change = transcript.compare(draft.messages, messages, session=draft.session)
            draft.apply(update, change)
        # No span updates a turn that other messages follow, so it would otherwise stay open for good.
        writer.close_turns(
            [d for d in drafts.values() if d.new and any(message["trace_id"] for message in d.messages)]
        )
        return writer.save()


def set_rule_tags(*, source_id: int, tags: Mapping[int, Mapping[str, Collection[str]]]) -> None:
    """`tags` has, by session key, the tags that each setter gives. A session with no room gets none."""
    with open_writer(source_id) as writer:
        for draft in writer.open_sessions([], pks=tags).values():
            with suppress(OverLimit):
                draft.set_rule_tags(tags[draft.session["id"]])
        writer.save(is_received=False)


def _record(message: ChatMessage | ParsedMessage) -> MessageRecord:
    return (message if isinstance(message, ParsedMessage) else message.as_parsed()).as_record()


def _load_what_is_compared(
    writer: SourceWriter, batch: Sequence[tuple[SessionDraft, list[MessageRecord]]], *, append: bool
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


def _without_repeats(
    stored: Sequence[MessageOutline], sent: Sequence[MessageRecord]
) -> transcript.TranscriptChange:
    seen = {message["external_id"] for message in stored}
    new = []
    for message in sent:
        if not message["external_id"] or message["external_id"] not in seen:
            seen.add(message["external_id"])
            new.append(message)
    return transcript.TranscriptChange(new)
