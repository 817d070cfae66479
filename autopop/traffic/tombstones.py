"""Tombstones are hashes of what was erased, so that it is left out when it is sent again.

An end user is erased from the whole team. A session or trace is erased from its source, and from any source
that is later created under the same name. Callers lock the source, unless a function says otherwise.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, compress
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.dispatch import Signal

from autopop.db import clock, prepared
from autopop.models import Source, SourceName, Team, TeamSalt, Tombstone
from autopop.text.hashing import identity_of, session_key
from autopop.traffic.chat import Feedback

# Sent with the `source` and the `session_ids` of incoming sessions that were left out. Parts of them may be
# stored already, if those came before the request that named their user.
erased_sessions_resent = Signal()

_HASH_INPUTS = """
SELECT team_id, (SELECT tombstone_scope FROM autopop_teamsalt WHERE team_id = source.team_id),
    ARRAY(SELECT source_pk FROM autopop_sourcename WHERE team_id = source.team_id AND name = source.name)
FROM autopop_source AS source WHERE id = %s
"""


class IncomingSession(NamedTuple):
    session_id: str
    user: str | None
    started_at: datetime | None
    trace_id: UUID | None = None


def add(source: Source, *, session_keys: Iterable[UUID] = (), traces: Iterable[UUID] = ()) -> None:
    add_digests(source.team_id, {*session_keys, *(identity_of(source.pk, trace_id) for trace_id in traces)})
    Source.objects.filter(pk=source.pk).update(has_tombstones=True)


def add_feedback(team: Team, user: str, session_ids: Iterable[str]) -> None:
    """Add tombstones for an erased user's feedback on these sessions. Call `add_user` first."""
    digest = _user_digest(team.pk, _legacy_salt(team.pk), user)
    add_digests(team.pk, {identity_of(digest.hex, session_id) for session_id in session_ids})


@transaction.atomic
def add_user(team: Team, user: str) -> None:
    """Add a tombstone that covers the team's present and future sources. This takes its own locks."""
    Team.objects.lock(team.pk)  # This stops a source from being created meanwhile.
    add_digests(team.pk, {_user_digest(team.pk, _legacy_salt(team.pk), user)})
    unmarked = list(team.sources.locked().filter(has_tombstones=False).values_list("pk", flat=True))
    Source.objects.filter(pk__among=unmarked).update(has_tombstones=True)


def inherit(source: Source) -> None:
    """Make earlier erasures apply to a source that was just created or renamed. The caller locks the team."""
    names = SourceName.objects.filter(team=source.team_id)
    if old_name := names.filter(source_pk=source.pk).values_list("name", flat=True).first():
        names.filter(name=old_name).update(name=source.name)
    else:
        names.create(team_id=source.team_id, name=source.name, source_pk=source.pk)
    if Tombstone.objects.filter(team=source.team_id).exists():
        Source.objects.filter(pk=source.pk).update(has_tombstones=True)


def source_ids_with_same_name(source: Source) -> list[int]:
    """Return the source's own id, and the ids of deleted sources that had its name."""
    names = SourceName.objects.filter(team=source.team_id, name=source.name)
    return list({source.pk, *names.values_list("source_pk", flat=True)})


def match_and_erase(source: Source, sessions: Sequence[IncomingSession]) -> list[bool]:
    """Like `match`, but after the commit it also erases whatever is stored of the sessions that match."""
    if not source.has_tombstones:
        return [False] * len(sessions)
    matches = match(source.pk, sessions)
    if erased := list(compress(sessions, matches)):
        ids = [each.session_id for each in erased] + [each.trace_id.hex for each in erased if each.trace_id]
        erased_sessions_resent.send(Source, source=source, session_ids=ids)
    return matches


def match(source_id: int, sessions: Sequence[IncomingSession]) -> list[bool]:
    """Say whether a tombstone covers each session. A user's covers what they began before the erasure."""
    if not (found := prepared.rows(_HASH_INPUTS, source_id)):
        raise Source.DoesNotExist
    [(team_id, salt, earlier_pks)] = found
    source_pks = {source_id, *earlier_pks}
    users = {s.user: _user_digest(team_id, salt, s.user) for s in sessions if s.user}
    digests = [
        [d for pk in source_pks for d in (session_key(pk, s.session_id), identity_of(pk, s.trace_id))]
        for s in sessions
    ]
    erased_at = look_up(team_id, chain(users.values(), *digests))
    erased_users = {user: erased_at[digest] for user, digest in users.items() if digest in erased_at}
    if erased_users:
        # An erased user's session that gives no time is recognised by its id, in any source of the team.
        all_pks = list(SourceName.objects.filter(team=team_id).values_list("source_pk", flat=True))
        for session, own in zip(sessions, digests, strict=True):
            if session.user in erased_users:
                own += [session_key(pk, session.session_id) for pk in all_pks]
        erased_at = look_up(team_id, chain(*digests))
    return [
        any(digest in erased_at for digest in own)
        or bool(s.user in erased_users and s.started_at and s.started_at <= erased_users[s.user])
        for s, own in zip(sessions, digests, strict=True)
    ]


def without_erased_feedback(
    source: Source, sent: Sequence[tuple[IncomingSession, list[Feedback]]]
) -> list[list[Feedback]]:
    """Return each session's feedback without what erased users gave before their erasure.

    Feedback with no time counts as that old if the user had given feedback on a session with this id, or if
    the session began before the erasure.
    """
    authors = {(each.user, session.session_id) for session, given in sent for each in given if each.user}
    salt = _legacy_salt(source.team_id) if authors else None
    users = {user: _user_digest(source.team_id, salt, user) for user, _ in authors}
    marks = {(user, session_id): identity_of(users[user].hex, session_id) for user, session_id in authors}
    erased_at = look_up(source.team_id, [*users.values(), *marks.values()]) if authors else {}

    def is_erased(feedback: Feedback, session: IncomingSession) -> bool:
        if not feedback.user or users[feedback.user] not in erased_at:
            return False
        if not feedback.created_at and marks[feedback.user, session.session_id] in erased_at:
            return True
        given_at = feedback.created_at or session.started_at
        return bool(given_at and given_at <= erased_at[users[feedback.user]])

    return [[each for each in given if not is_erased(each, session)] for session, given in sent]


def digests_of(source: Source, *, session: str = "", user: str = "") -> list[UUID]:
    """Return the digests that the tombstones of this session and this user have, or would have."""
    return [session_key(source.pk, session), _user_digest(source.team_id, _legacy_salt(source.team_id), user)]


def _legacy_salt(team_id: int) -> int | None:
    """Return the number that version 0.1.0 hashed this team's erased users with, if there is one."""
    return TeamSalt.objects.filter(team=team_id).values_list("tombstone_scope", flat=True).first()


def _user_digest(team_id: int, salt: int | None, user: str) -> UUID:
    return identity_of(salt or f"team {team_id}", user)


def look_up(team_id: int, digests: Iterable[UUID]) -> dict[UUID, datetime]:
    """Return the time of erasure for each of these digests that has a tombstone."""
    found = Tombstone.objects.filter(digest__among=set(digests), team_id__unindexed=team_id)
    return dict(found.values_list("digest", "erased_at"))


def add_digests(team_id: int, digests: set[UUID]) -> None:
    """Only sources with `has_tombstones` look for these, so call `add` or `add_user` as well."""
    now = clock.now()
    Tombstone.objects.bulk_create(
        [Tombstone(team_id=team_id, digest=digest, erased_at=now) for digest in digests],
        update_conflicts=True,
        unique_fields=["digest"],
        update_fields=["erased_at"],
    )
