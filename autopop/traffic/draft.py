"""One session as a write changes it in memory, before the whole batch is stored."""

from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal

from autopop import limits
from autopop.db.bulk import Record
from autopop.errors import OverLimit
from autopop.text import jsontext
from autopop.traffic import chat, transcript
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.messages import digest_of

MAX_RECEIPTS = 100
LABELS = ("user", "tags", "metadata", "feedback")
# What a late span can change about a message.
DETAILS = (
    *("tool_calls", "tool_call_id", "name", "created_at", "model", "tokens", "input_tokens", "output_tokens"),
    *("cost", "latency_ms", "error", "metadata", "context", "trace_id", "is_open", "size"),
)


class SessionDraft:
    def __init__(self, session: Record, *, revision: int, now: datetime) -> None:
        self.session = session
        self.revision = revision
        self.now = now
        self.messages: list[Record] = []  # the stored ones that matter, then the new ones
        self.new: list[Record] = []
        self.updated: list[Record] = []
        self.retired_ids: list[int] = []
        self.is_new = session["revision"] == revision
        self.has_new_notes = False
        self.stored_count: int = session["message_count"]

    @classmethod
    def blank(
        cls, *, pk: int, source_id: int, external_id: str, revision: int, now: datetime
    ) -> "SessionDraft":
        session = {
            "id": pk,
            "source_id": source_id,
            "external_id": external_id,
            "user": "",
            "former_users": [],
            "tags": [],
            "rule_tags": None,
            "metadata": {},
            "feedback": [],
            "started_at": None,
            "ended": False,
            "message_count": 0,
            "turn_count": 0,
            "size": 0,
            "revision": revision,
            "messages_revision": revision,
            "labels_revision": revision,
            "messages_changed_at": now,
            "gapped": [],
            "receipts": [],
            "resends_history": None,
            "awaited_turns": [],
        }
        return cls(session, revision=revision, now=now)

    @property
    def changed(self) -> bool:
        return bool(self.session["revision"] == self.revision)

    @property
    def needs_update(self) -> bool:
        return not self.is_new and (self.changed or self.has_new_notes)

    def apply(self, update: SessionUpdate, change: transcript.TranscriptChange) -> None:
        session = self.session
        starts = [update.started_at, change.new[0]["created_at"] if change.new else None]
        started_at = min(filter(None, [session["started_at"], *starts]), default=self.now)
        if change.gapped is not None:
            self.remember(gapped=[*session["gapped"], change.gapped])
        if change.resends_history is not None:
            self.remember(resends_history=change.resends_history)
        if change.retire_from is not None:
            self._retire(change.retire_from)
        if change.new:
            # Messages that come with their session are as old as it is; later ones are from now.
            self._add(change.new, default_time=started_at if self.is_new else self.now)
        self._label(update, started_at=started_at, is_late=change.is_late or self._is_retry(update))
        if update.tags and session["rule_tags"]:
            # A tag that the client sends is the client's, so no result takes it off.
            others = {tag: setters for tag, setters in session["rule_tags"].items() if tag not in update.tags}
            self.remember(rule_tags=others or None)
        if update.ended and not session["ended"] and not change.is_late:
            session.update(ended=True, revision=self.revision)

    def remember(self, **notes: object) -> None:
        """Set fields that only help to understand later requests. Rules do not see that as a change."""
        if not notes.items() <= self.session.items():
            self.session.update(notes)
            self.has_new_notes = True

    def update_details(self, message: Record, wanted: Record) -> None:
        """Bring a stored message up to date. Its words stay as they are."""
        details = {name: wanted[name] for name in DETAILS}
        if not _is_same({name: message[name] for name in DETAILS}, details):
            self.updated.append({"id": message["id"], "revision": self.revision, **details})
            self.session["size"] += wanted["size"] - message["size"]
            self.mark_messages_changed()

    def take_labels_of(self, other: "SessionDraft") -> None:
        """Fill gaps from a session that is being merged into this one."""
        labels = {name: other.session[name] for name in LABELS}
        its_own = set(self.session["tags"])
        self._label(SessionUpdate(id="merged", **labels), started_at=self.session["started_at"], is_late=True)
        if moved := {tag: by for tag, by in (other.session["rule_tags"] or {}).items() if tag not in its_own}:
            self.remember(rule_tags=moved | (self.session["rule_tags"] or {}))

    def set_rule_tags(self, tags_by_setter: Mapping[str, Collection[str]]) -> None:
        """Replace the tags that each setter gives. A tag stays for as long as some setter gives it."""
        session = self.session
        before: dict[str, list[str]] = session["rule_tags"] or {}
        setters = {tag: [each for each in by if each not in tags_by_setter] for tag, by in before.items()}
        for setter, tags in tags_by_setter.items():
            for tag in tags:
                if tag in before or tag not in session["tags"]:
                    setters.setdefault(tag, []).append(setter)
        tags = [tag for tag in dict.fromkeys([*session["tags"], *sorted(setters)]) if setters.get(tag, True)]
        self._set_labels({name: session[name] for name in LABELS} | {"tags": tags})
        self.remember(rule_tags={tag: sorted(by) for tag, by in setters.items() if by} or None)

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
        self.session.update(message_count=position, turn_count=turn_count)
        self.mark_messages_changed()

    def _add(self, messages: list[Record], *, default_time: datetime) -> None:
        session = self.session
        position, turn = session["message_count"], session["turn_count"]
        if position + len(messages) > limits.MAX_SESSION_MESSAGES:
            problem = f"Session {session['external_id']} would pass {limits.MAX_SESSION_MESSAGES:,} messages."
            raise OverLimit(problem, limit="MAX_SESSION_MESSAGES")
        spoken = (m["role"] for m in reversed(self.messages) if m["role"] != "system" and not m["retired"])
        last_role = next(spoken, None)
        for message in messages:
            role = message["role"]
            # One that comes with the turn 0 is only context for what follows.
            starts_turn = role == "user" and last_role != "user" and message.get("turn") != 0
            turn += starts_turn
            last_role = last_role if role == "system" else role
            message.update(
                source_id=session["source_id"],
                session_id=session["id"],
                received_at=self.now,
                position=position,
                turn=turn,
                starts_turn=starts_turn,
                retired=False,
                revision=self.revision,
                has_sent_time=message["created_at"] is not None,
                created_at=message["created_at"] or default_time,
            )
            position += 1
            session["size"] += message["size"]
        if session["size"] > limits.MAX_SESSION_BYTES:
            problem = f"Session {session['external_id']} would pass {limits.MAX_SESSION_BYTES:,} bytes."
            raise OverLimit(problem, limit="MAX_SESSION_BYTES")
        self.messages += messages
        self.new += messages
        session.update(message_count=position, turn_count=turn, ended=False, receipts=[])
        self.mark_messages_changed()

    def mark_messages_changed(self) -> None:
        self.session.update(
            revision=self.revision, messages_revision=self.revision, messages_changed_at=self.now
        )

    def _is_retry(self, update: SessionUpdate) -> bool:
        """Whether these labels came with this transcript before. Sent alone, they always count."""
        if not update.messages or not (update.user or update.metadata or update.feedback):
            return False
        said = [each.as_record() for each in update.feedback or []]
        receipt = digest_of(jsontext.encode_sorted([update.user, update.metadata, said]))
        if receipt in self.session["receipts"]:
            return True
        self.remember(receipts=[*self.session["receipts"][-MAX_RECEIPTS:], receipt])
        return False

    def _label(self, update: SessionUpdate, *, started_at: datetime, is_late: bool) -> None:
        session = self.session
        has_labels = update.user or update.tags or update.metadata or update.feedback
        if not has_labels and started_at == session["started_at"]:
            return
        old, sent = session["metadata"], update.metadata or {}
        # A late retry may fill gaps, but must not undo what came after it.
        labels = {
            "user": (session["user"] or update.user if is_late else update.user or session["user"]) or "",
            "tags": list(dict.fromkeys([*session["tags"], *(update.tags or [])])),
            "metadata": sent | old if is_late else old | sent,
            "feedback": chat.merged(session["feedback"], update.feedback or [], is_late=is_late),
            "started_at": started_at,
        }
        self._set_labels(labels)

    def _set_labels(self, labels: Record) -> None:
        session = self.session
        if self.is_new or not _is_same({name: session[name] for name in labels}, labels):
            if len(jsontext.encode(labels["feedback"])) > limits.MAX_FEEDBACK_BYTES:
                problem = f"Session {session['external_id']} would have too much feedback. Send less."
                raise OverLimit(problem, limit="MAX_FEEDBACK_BYTES")
            size = _label_size(labels)
            if size > limits.MAX_TEXT_BYTES:
                problem = f"The tags and metadata of session {session['external_id']} are too large."
                raise OverLimit(problem, limit="MAX_TEXT_BYTES")
            session["size"] += size - _label_size(session)
            if session["user"] not in ("", labels["user"], *session["former_users"]):
                session["former_users"] = [*session["former_users"], session["user"]]
            session.update(labels, revision=self.revision, labels_revision=self.revision)


def _label_size(labels: Record) -> int:
    return sum(
        len(jsontext.encode(labels[name])) for name in ("tags", "metadata", "feedback") if labels[name]
    )


def _is_same(stored: object, sent: object) -> bool:
    """Equality as JSON has it: 1 is not true, and 1e23 comes back from Postgres as a whole number."""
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
