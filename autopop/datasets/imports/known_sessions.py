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

# How many first messages name a conversation. The longer ones tell apart those that open alike.
_OPENINGS = (2, 4, 8, 16, None)


class ImportedSession(NamedTuple):
    update: SessionUpdate
    digests: list[int]  # of its messages, less the system's
    names: set[str]  # all in its user column, which may name the bot too
    opens_with_user: bool
    first_number: float | None  # the lowest in the file's order column
    apart_as: str  # if known ids are to be kept apart in any case, what names its file
    is_repeat: bool  # an earlier line of the file has its id


@dataclass
class _Known:
    users: list[str]
    turn_count: int
    standing: list[int] = field(default_factory=list)
    with_retired: list[int] = field(default_factory=list)
    ends_with_user: bool = False


def choose_ids(source: Source, conversations: Sequence[ImportedSession]) -> list[str]:
    """The caller locks the source, and gives no id twice."""
    choices = [_possible_ids(each) for each in conversations]
    ids = [name for names in choices for name in names]
    known = _load(source, ids)
    erased: set[str] = set()
    if source.has_tombstones:
        pairs = zip(conversations, choices, strict=True)
        arrivals = [
            tombstones.IncomingSession(name, each.update.user, None)
            for each, names in pairs
            for name in names
        ]
        erased.update(compress(ids, tombstones.match(source.pk, arrivals)))
    chosen = []
    for each, names in zip(conversations, choices, strict=True):
        fitting = [name for name in reversed(names) if name in known and not _clashes(each, known[name])]
        agreeing = [name for name in fitting if _agrees(each, known[name])]
        # The store leaves out what goes under an erased id, so it cannot come back under another.
        free = sorted((name for name in names if name not in known), key=lambda name: name not in erased)
        chosen.append([*agreeing, *fitting, *free, names[-1]][0])
    return chosen


def _possible_ids(each: ImportedSession) -> list[str]:
    given, user = each.update.id, each.update.user
    marks = [*filter(None, [user, each.apart_as]), *((user, each.digests[:count]) for count in _OPENINGS)]
    endings = dict.fromkeys(f"~{identity_of(given, mark).hex[:10]}" for mark in marks)
    return [given, *(given[: limits.MAX_ID_LENGTH - len(ending)] + ending for ending in endings)]


def _load(source: Source, ids: list[str]) -> dict[str, _Known]:
    sessions = Session.objects.filter(external_id__among=ids, source_id__unindexed=source.pk)
    by_pk, by_id = {}, {}
    for pk, name, user, former, turns in sessions.values_list(
        "pk", "external_id", "user", "former_users", "turn_count"
    ):
        by_pk[pk] = by_id[name] = _Known([user, *former] if user else [], turns)
    messages = Message.objects.filter(session_id__among=by_pk).exclude(role="system").order_by("pk")
    for pk, role, digest, is_retired in messages.values_list("session", "role", "digest", "retired"):
        by_pk[pk].with_retired.append(digest)
        if not is_retired:
            by_pk[pk].standing.append(digest)
            by_pk[pk].ends_with_user = role == "user"
    return by_id


def _clashes(each: ImportedSession, known: _Known) -> bool:
    if each.update.user and known.users and each.update.user not in known.users:
        # Version 0.1.0 took the first name as the user's, even on a line of the bot's.
        return known.users[0] not in each.names or not _agrees(each, known)
    is_new_start = _starts_again(each, known) or bool(each.apart_as and not each.is_repeat)
    return is_new_start and not _agrees(each, known)


def _starts_again(each: ImportedSession, known: _Known) -> bool:
    """Numbers may count turns or messages, from 0 or from 1."""
    if each.first_number is None:
        return False
    is_awaited_answer = known.ends_with_user and not each.opens_with_user
    return each.first_number < known.turn_count or (each.first_number <= 1 and not is_awaited_answer)


def _agrees(each: ImportedSession, known: _Known) -> bool:
    """Whether the messages show it to be the stored conversation: a part, more of it, or a correction."""
    sent, standing = each.digests, known.standing
    if _is_within(sent, known.with_retired) or _is_within(standing, sent):
        return True
    overlap = sent.index(standing[-1]) + 1 if standing[-1] in sent else 0
    is_corrected = each.update.user in known.users and sent[:2] == standing[:2]
    return is_corrected or (overlap > 0 and standing[-overlap:] == sent[:overlap])


def _is_within(part: Sequence[int], whole: Sequence[int]) -> bool:
    """In the same order, perhaps with gaps, as bad lines leave them."""
    rest = iter(whole)
    return all(digest in rest for digest in part)
