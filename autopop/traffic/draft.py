"""One session as a `SourceWriter` changes it in memory, before the whole batch is stored.

A session has messages and properties. The properties are its user, tags, metadata, feedback and start.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, Final, Self

from autopop import limits
from autopop.errors import OverLimit
from autopop.text import jsontext
from autopop.traffic import transcript
from autopop.traffic.chat import Feedback, SessionUpdate
from autopop.traffic.messages import digest_of, turn_starts
from autopop.traffic.records import FeedbackEntry, FullSessionRecord, MessageOutline, MessageRecord

MAX_SENT_PROPERTIES = 100
_PROPERTIES: Final = ("user", "tags", "metadata", "feedback", "started_at")
_FEEDBACK_KEY = ("message_id", "position", "user")
# The columns of a stored message that a late span can change.
DETAILS = (
    *("tool_calls", "tool_call_id", "name", "created_at", "model", "tokens", "input_tokens", "output_tokens"),
    *("cost", "latency_ms", "error", "metadata", "context", "trace_id", "is_open", "size"),
)


class SessionDraft:
    def __init__(self, session: FullSessionRecord, *, revision: int, now: datetime) -> None:
        self.session = session
        self.revision = revision
        self.now = now
        self.messages: list[MessageOutline] = []  # The stored messages that were loaded, then the new ones.
        self.new: list[MessageRecord] = []
        self.updated: list[dict[str, object]] = []
        self.retired_ids: list[int] = []
        self.is_new = session["revision"] == revision
        self.has_new_bookkeeping = False
        self._has_start = not self.is_new  # The start of a blank session is only a placeholder.
        self.stored_count = session["message_count"]

    @classmethod
    def blank(cls, *, pk: int, source_id: int, external_id: str, revision: int, now: datetime) -> Self:
        session: FullSessionRecord = {
            "id": pk,
            "source_id": source_id,
            "external_id": external_id,
            "user": "",
            "topic_id": None,
            "former_users": [],
            "tags": [],
            "rule_tags": None,
            "metadata": {},
            "feedback": [],
            "started_at": now,
            "ended": False,
            "message_count": 0,
            "turn_count": 0,
            "size": 0,
            "revision": revision,
            "messages_revision": revision,
            "properties_revision": revision,
            "messages_changed_at": now,
            "trimmed_transcripts": [],
            "sent_properties": [],
            "resends_history": None,
            "awaited_turns": [],
        }
        return cls(session, revision=revision, now=now)

    @property
    def is_changed(self) -> bool:
        return self.session["revision"] == self.revision

    def apply(self, update: SessionUpdate, change: transcript.TranscriptChange) -> None:
        """Apply the change to the messages, and the update's properties. Its own messages are not read."""
        session = self.session
        starts = [update.started_at, change.new[0]["created_at"] if change.new else None]
        starts.append(session["started_at"] if self._has_start else None)
        started_at = min(filter(None, starts), default=self.now)
        self._has_start = True
        if change.trimmed_digest is not None:
            self.set_bookkeeping(trimmed_transcripts=[*session["trimmed_transcripts"], change.trimmed_digest])
        if change.resends_history is not None:
            self.set_bookkeeping(resends_history=change.resends_history)
        if change.retire_from is not None:
            self._retire(change.retire_from)
        if change.new:
            # A message with no time gets its session's start if the two come together, and else the present.
            self._add(change.new, default_time=started_at if self.is_new else self.now)
        is_stale = change.is_stale or self._is_retry(update)
        self._merge_properties(update, started_at=started_at, is_stale=is_stale)
        if update.tags and session["rule_tags"]:
            # Once the client has sent a tag itself, no tag rule may remove it.
            others = {tag: setters for tag, setters in session["rule_tags"].items() if tag not in update.tags}
            self.set_bookkeeping(rule_tags=others or None)
        if update.ended and not session["ended"] and not change.is_stale:
            session["ended"], session["revision"] = True, self.revision

    def set_bookkeeping(self, **fields: Any) -> None:
        """Set fields that only help to understand later requests. Rules do not see this as a change."""
        if not fields.items() <= self.session.items():
            self.session.update(fields)  # type: ignore[typeddict-item]
            self.has_new_bookkeeping = True

    def update_details(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        """Give a stored message the `DETAILS` of the wanted one. Its role and text stay as they are."""
        details = {name: wanted[name] for name in DETAILS}
        if not _is_same({name: stored[name] for name in DETAILS}, details):
            self.updated.append({"id": stored["id"], "revision": self.revision, **details})
            self.session["size"] += wanted["size"] - stored["size"]
            self.mark_messages_changed()

    def inherit_properties(self, other: "SessionDraft") -> None:
        """Fill in the properties that this session lacks from one that is being merged into it."""
        theirs, own_tags = other.session, set(self.session["tags"])
        feedback = [Feedback.model_validate(entry) for entry in theirs["feedback"]]
        update = SessionUpdate.model_construct(
            id="", user=theirs["user"], tags=theirs["tags"], metadata=theirs["metadata"], feedback=feedback
        )
        self._merge_properties(update, started_at=self.session["started_at"], is_stale=True)
        if moved := {tag: by for tag, by in (theirs["rule_tags"] or {}).items() if tag not in own_tags}:
            self.set_bookkeeping(rule_tags=moved | (self.session["rule_tags"] or {}))

    def set_rule_tags(self, tags_by_setter: Mapping[str, Collection[str]]) -> None:
        tags, setters = with_rule_tags(self.session["tags"], self.session["rule_tags"], tags_by_setter)
        self._set_properties(self.session | {"tags": tags})
        self.set_bookkeeping(rule_tags=setters)

    def _retire(self, position: int) -> None:
        turn_count = 0
        for message in self.messages:
            if message["retired"]:
                continue
            if message["position"] < position:
                turn_count = message["turn"]
            else:
                message["retired"] = True
                self.session["size"] -= message["size"]
                if "id" in message:
                    self.retired_ids.append(message["id"])
        self.session["message_count"], self.session["turn_count"] = position, turn_count
        self.mark_messages_changed()

    def _add(self, messages: list[MessageRecord], *, default_time: datetime) -> None:
        session = self.session
        position, turn = session["message_count"], session["turn_count"]
        if position + len(messages) > limits.MAX_SESSION_MESSAGES:
            problem = f"Session {session['external_id']} would pass {limits.MAX_SESSION_MESSAGES:,} messages."
            raise OverLimit(problem, limit="MAX_SESSION_MESSAGES")
        roles = (m["role"] for m in reversed(self.messages) if m["role"] != "system" and not m["retired"])
        starts = set(turn_starts([message["role"] for message in messages], after=next(roles, None)))
        for index, message in enumerate(messages):
            # A message that comes with the turn 0 is only context for what follows, and starts no turn.
            starts_turn = index in starts and message["turn"] != 0
            turn += starts_turn
            message["source_id"], message["session_id"] = session["source_id"], session["id"]
            message["position"], message["turn"], message["starts_turn"] = position, turn, starts_turn
            message["retired"], message["revision"], message["received_at"] = False, self.revision, self.now
            message["has_sent_time"] = message["created_at"] is not None
            message["created_at"] = message["created_at"] or default_time
            position += 1
            session["size"] += message["size"]
        if session["size"] > limits.MAX_SESSION_BYTES:
            problem = f"Session {session['external_id']} would pass {limits.MAX_SESSION_BYTES:,} bytes."
            raise OverLimit(problem, limit="MAX_SESSION_BYTES")
        self.messages += messages
        self.new += messages
        session.update({"message_count": position, "turn_count": turn, "ended": False, "sent_properties": []})
        self.mark_messages_changed()

    def mark_properties_changed(self) -> None:
        self.session["revision"] = self.session["properties_revision"] = self.revision

    def mark_messages_changed(self) -> None:
        self.session["revision"] = self.session["messages_revision"] = self.revision
        self.session["messages_changed_at"] = self.now

    def _is_retry(self, update: SessionUpdate) -> bool:
        """Whether these properties came with this transcript before. Sent alone, they are no retry."""
        if not update.messages or not (update.user or update.metadata or update.feedback):
            return False
        feedback = [each.as_entry() for each in update.feedback or []]
        digest = digest_of(jsontext.encode_sorted([update.user, update.metadata, feedback]))
        if digest in (seen := self.session["sent_properties"]):
            return True
        self.set_bookkeeping(sent_properties=[*seen[-MAX_SENT_PROPERTIES:], digest])
        return False

    def _merge_properties(self, update: SessionUpdate, *, started_at: datetime, is_stale: bool) -> None:
        """A stale update, such as a late retry, may fill gaps but must not undo what came after it."""
        session = self.session
        if not (update.user or update.tags or update.metadata or update.feedback):
            if started_at != session["started_at"]:
                session["started_at"] = started_at
                session["revision"] = session["properties_revision"] = self.revision
            return
        old, sent = session["metadata"], update.metadata or {}
        merged = session.copy()
        merged["user"] = (
            session["user"] or update.user if is_stale else update.user or session["user"]
        ) or ""
        merged["tags"] = list(dict.fromkeys([*session["tags"], *(update.tags or [])]))
        merged["metadata"] = sent | old if is_stale else old | sent
        merged["feedback"] = _merge_feedback(session["feedback"], update.feedback or [], is_stale=is_stale)
        merged["started_at"] = started_at
        self._set_properties(merged)

    def _set_properties(self, wanted: FullSessionRecord) -> None:
        """`wanted` is a copy of the session, in which only the properties may differ."""
        session = self.session
        if not self.is_new and all(_is_same(session[name], wanted[name]) for name in _PROPERTIES):
            return
        if len(jsontext.encode(wanted["feedback"])) > limits.MAX_FEEDBACK_BYTES:
            problem = f"Session {session['external_id']} would have too much feedback. Send less."
            raise OverLimit(problem, limit="MAX_FEEDBACK_BYTES")
        size = _properties_size(wanted)
        if size > limits.MAX_TEXT_BYTES:
            problem = f"The tags and metadata of session {session['external_id']} are too large."
            raise OverLimit(problem, limit="MAX_TEXT_BYTES")
        wanted["size"] += size - _properties_size(session)
        if session["user"] not in ("", wanted["user"], *session["former_users"]):
            wanted["former_users"] = [*session["former_users"], session["user"]]
        wanted["revision"] = wanted["properties_revision"] = self.revision
        session.update(wanted)


def with_rule_tags(
    tags: Sequence[str], before: Mapping[str, list[str]] | None, tags_by_setter: Mapping[str, Collection[str]]
) -> tuple[list[str], dict[str, list[str]] | None]:
    """Replace the tags of each setter, which is a tag rule's result. A tag stays while any gives it.

    It takes and returns the `tags` and `rule_tags` of a session or message.
    """
    before = before or {}
    setters = {tag: [each for each in by if each not in tags_by_setter] for tag, by in before.items()}
    for setter, given in tags_by_setter.items():
        for tag in given:
            if tag in before or tag not in tags:
                setters.setdefault(tag, []).append(setter)
    kept = [tag for tag in dict.fromkeys([*tags, *sorted(setters)]) if setters.get(tag, True)]
    return kept, {tag: sorted(by) for tag, by in setters.items() if by} or None


def _properties_size(session: FullSessionRecord) -> int:
    values = (session["tags"], session["metadata"], session["feedback"])
    return sum(len(jsontext.encode(value)) for value in values if value)


def _merge_feedback(
    stored: Sequence[FeedbackEntry], sent: Sequence[Feedback], *, is_stale: bool
) -> list[FeedbackEntry]:
    """Keep one entry for each user and message. Newer feedback overwrites its keys, and older fills gaps."""
    entries = {tuple(map(entry.get, _FEEDBACK_KEY)): entry for entry in stored}
    for feedback in sent:
        new = feedback.as_entry()
        key = tuple(map(new.get, _FEEDBACK_KEY))
        old = entries.get(key, {})
        is_older = is_stale
        if feedback.created_at and "created_at" in old:
            is_older = feedback.created_at < datetime.fromisoformat(old["created_at"])
        entries[key] = new | old if is_older else old | new
    return list(entries.values())


def _is_same(stored: object, sent: object) -> bool:
    """Compare as JSON does: 1 is not true, and 1e23 equals the whole number that Postgres returns for it."""
    match stored, sent:
        case dict(a), dict(b):
            return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
        case list(a), list(b):
            return len(a) == len(b) and all(map(_is_same, a, b))
        case (bool(), _) | (_, bool()):
            return stored is sent
        case int(whole), float(number):
            return whole == Decimal(repr(number))
    return stored == sent
