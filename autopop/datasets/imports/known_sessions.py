"""Chooses the session for an imported conversation, so that strangers who share an id are kept apart.

    stored as "1"        in the file, with the id 1    goes into
    ann: turns 1 and 2   ann: turn 3                   "1"
    ann: turns 1 and 2   bo: turn 1                    "1~…", a hash of the user
    turns 1 and 2        other turns 1 and 2           "1~…", a hash of the first messages

The hashes are the same at each import, so a session that was kept apart is found again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

from autopop import limits
from autopop.models import Message, Session, Source
from autopop.text.hashing import identity_of
from autopop.traffic import tombstones
from autopop.traffic.chat import SessionUpdate

# A new id is a hash of this many first messages. The longer prefixes separate conversations that open alike.
_PREFIX_LENGTHS = (2, 4, 8, 16, None)


class ImportedSession(NamedTuple):
    update: SessionUpdate
    digests: list[int]  # These are of its messages, without the system messages.
    names: set[str]  # These are all the values in its user column, which may name the bot too.
    opens_with_user: bool
    first_number: float | None  # This is its lowest value in the file's order column.
    file_salt: str  # With the option `keep_apart`, this identifies the file. Otherwise it is empty.
    is_repeat: bool  # An earlier line of the file has its id.


@dataclass
class _StoredSession:
    users: list[str]
    turn_count: int
    current: list[int] = field(default_factory=list)
    with_retired: list[int] = field(default_factory=list)
    ends_with_user: bool = False


def choose_ids(source: Source, conversations: Sequence[ImportedSession]) -> list[str]:
    """Returns a session id for each conversation. The caller locks the source, and passes no id twice."""
    choices = [_possible_ids(imported) for imported in conversations]
    ids = [name for names in choices for name in names]
    known = _load(source, ids)
    erased: set[str] = set()
    if source.has_tombstones:
        pairs = zip(conversations, choices, strict=True)
        incoming = [
            tombstones.IncomingSession(name, imported.update.user, None)
            for imported, names in pairs
            for name in names
        ]
        erased.update(compress(ids, tombstones.match(source.pk, incoming)))
    chosen = []
    for imported, names in zip(conversations, choices, strict=True):
        compatible = [
            name for name in reversed(names) if name in known and not _is_different(imported, known[name])
        ]
        same = [name for name in compatible if _is_same(imported, known[name])]
        # An erased id is preferred. The store then leaves the conversation out, so it cannot come back.
        free = sorted((name for name in names if name not in known), key=lambda name: name not in erased)
        chosen.append([*same, *compatible, *free, names[-1]][0])
    return chosen


def _possible_ids(imported: ImportedSession) -> list[str]:
    given, user = imported.update.id, imported.update.user
    salts = [
        *filter(None, [user, imported.file_salt]),
        *((user, imported.digests[:count]) for count in _PREFIX_LENGTHS),
    ]
    suffixes = dict.fromkeys(f"~{identity_of(given, salt).hex[:10]}" for salt in salts)
    return [given, *(given[: limits.MAX_ID_LENGTH - len(suffix)] + suffix for suffix in suffixes)]


def _load(source: Source, ids: list[str]) -> dict[str, _StoredSession]:
    sessions = Session.objects.with_external_ids(ids, source_id=source.pk)
    by_pk, by_id = {}, {}
    stored = sessions.values_list("pk", "external_id", "user", "former_users", "turn_count")
    for pk, name, user, former, turns in stored:
        by_pk[pk] = by_id[name] = _StoredSession([user, *former] if user else [], turns)
    messages = Message.objects.filter(session_id__among=by_pk).exclude(role="system").order_by("pk")
    for pk, role, digest, is_retired in messages.values_list("session", "role", "digest", "retired"):
        by_pk[pk].with_retired.append(digest)
        if not is_retired:
            by_pk[pk].current.append(digest)
            by_pk[pk].ends_with_user = role == "user"
    return by_id


def _is_different(imported: ImportedSession, known: _StoredSession) -> bool:
    if imported.update.user and known.users and imported.update.user not in known.users:
        # Version 0.1.0 took the first name as the user's, even on a line of the bot's.
        return known.users[0] not in imported.names or not _is_same(imported, known)
    is_new_start = _restarts_numbering(imported, known) or bool(imported.file_salt and not imported.is_repeat)
    return is_new_start and not _is_same(imported, known)


def _restarts_numbering(imported: ImportedSession, known: _StoredSession) -> bool:
    """Whether its numbers start within the stored session. They may count turns or messages, from 0 or 1."""
    if imported.first_number is None:
        return False
    is_awaited_answer = known.ends_with_user and not imported.opens_with_user
    return imported.first_number < known.turn_count or (imported.first_number <= 1 and not is_awaited_answer)


def _is_same(imported: ImportedSession, known: _StoredSession) -> bool:
    """Whether the messages show it to be the stored conversation: a part, more of it, or a correction."""
    sent, current = imported.digests, known.current
    if _is_subsequence(sent, known.with_retired) or _is_subsequence(current, sent):
        return True
    overlap = sent.index(current[-1]) + 1 if current[-1] in sent else 0
    is_corrected = imported.update.user in known.users and sent[:2] == current[:2]
    return is_corrected or (overlap > 0 and current[-overlap:] == sent[:overlap])


def _is_subsequence(part: Sequence[int], whole: Sequence[int]) -> bool:
    """Gaps are allowed, because a bad line leaves one."""
    rest = iter(whole)
    return all(digest in rest for digest in part)
