"""What was erased, and so is left out when it is sent again. Callers lock the source.

An end user is erased from the whole team. A session or trace is erased from its source, and so from any that
is later made under the same name.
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

# Sent with the `source` and the `session_ids` of arrivals that were left out. Some may be stored already,
# from before a late label said whose they are.
erased_sessions_resent = Signal()

_SCOPES = """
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
    _save(source.team_id, {*session_keys, *(identity_of(source.pk, trace_id) for trace_id in traces)})
    Source.objects.filter(pk=source.pk).update(has_tombstones=True)


def add_sessions(team: Team, session_keys: Iterable[UUID]) -> None:
    """For an erased user's sessions that are no longer stored, after `add_user`."""
    _save(team.pk, set(session_keys))


def add_feedback(team: Team, user: str, session_ids: Iterable[str]) -> None:
    """For the sessions that an erased user gave feedback on, after `add_user`."""
    digest = _user_digest(team.pk, _scope(team.pk), user)
    _save(team.pk, {identity_of(digest.hex, session_id) for session_id in session_ids})


@transaction.atomic
def add_user(team: Team, user: str) -> None:
    """For all of the team's sources, and for those that it makes later. It takes its own locks."""
    Team.objects.locked().get(pk=team.pk)  # No source can be made meanwhile.
    _save(team.pk, {_user_digest(team.pk, _scope(team.pk), user)})
    unaware = list(team.sources.locked().filter(has_tombstones=False).values_list("pk", flat=True))
    Source.objects.filter(pk__among=unaware).update(has_tombstones=True)


def inherit(source: Source) -> None:
    """For a source that was just made or renamed, under the team's lock."""
    names = SourceName.objects.filter(team=source.team_id)
    if old_name := names.filter(source_pk=source.pk).values_list("name", flat=True).first():
        names.filter(name=old_name).update(name=source.name)
    else:
        names.create(team_id=source.team_id, name=source.name, source_pk=source.pk)
    if Tombstone.objects.filter(team=source.team_id).exists():
        Source.objects.filter(pk=source.pk).update(has_tombstones=True)


def source_ids_with_same_name(source: Source) -> list[int]:
    """Its own id, and those of the deleted sources that had its name."""
    names = SourceName.objects.filter(team=source.team_id, name=source.name)
    return list({source.pk, *names.values_list("source_pk", flat=True)})


def are_erased(source: Source, arrivals: Sequence[IncomingSession]) -> list[bool]:
    """An erased user's conversations from before the erasure are. Those that they begin later are not."""
    if not source.has_tombstones:
        return [False] * len(arrivals)
    verdicts = match(source.pk, arrivals)
    if erased := list(compress(arrivals, verdicts)):
        ids = [each.session_id for each in erased] + [each.trace_id.hex for each in erased if each.trace_id]
        erased_sessions_resent.send(Source, source=source, session_ids=ids)
    return verdicts


def match(source_id: int, arrivals: Sequence[IncomingSession]) -> list[bool]:
    """For each arrival, whether a tombstone stands against it."""
    if not (found := prepared.rows(_SCOPES, source_id)):
        raise Source.DoesNotExist
    [(team_id, scope, earlier_pks)] = found
    source_pks = {source_id, *earlier_pks}
    users = {a.user: _user_digest(team_id, scope, a.user) for a in arrivals if a.user}
    digests = [
        [d for pk in source_pks for d in (session_key(pk, a.session_id), identity_of(pk, a.trace_id))]
        for a in arrivals
    ]
    erased_at = look_up(team_id, chain(users.values(), *digests))
    erased_users = {user: erased_at[digest] for user, digest in users.items() if digest in erased_at}
    if erased_users:
        # A conversation that gives no time is known by its id, in whichever source it was.
        all_pks = list(SourceName.objects.filter(team=team_id).values_list("source_pk", flat=True))
        for arrival, own in zip(arrivals, digests, strict=True):
            if arrival.user in erased_users:
                own += [session_key(pk, arrival.session_id) for pk in all_pks]
        erased_at = look_up(team_id, chain(*digests))
    return [
        any(digest in erased_at for digest in own)
        or bool(a.user in erased_users and a.started_at and a.started_at <= erased_users[a.user])
        for a, own in zip(arrivals, digests, strict=True)
    ]


def without_erased_feedback(
    source: Source, sent: Sequence[tuple[IncomingSession, list[Feedback]]]
) -> list[list[Feedback]]:
    """Each arrival's feedback, less what an erased user gave before the erasure.

    Feedback with no time is taken to be that old if they had given some on a session with this id, or if the
    session says that it began before.
    """
    signed = {(each.user, arrival.session_id) for arrival, given in sent for each in given if each.user}
    scope = _scope(source.team_id) if signed else None
    users = {user: _user_digest(source.team_id, scope, user) for user, _ in signed}
    marks = {(user, session_id): identity_of(users[user].hex, session_id) for user, session_id in signed}
    erased_at = look_up(source.team_id, [*users.values(), *marks.values()]) if signed else {}

    def is_erased(feedback: Feedback, arrival: IncomingSession) -> bool:
        if not feedback.user or users[feedback.user] not in erased_at:
            return False
        if not feedback.created_at and marks[feedback.user, arrival.session_id] in erased_at:
            return True
        given_at = feedback.created_at or arrival.started_at
        return bool(given_at and given_at <= erased_at[users[feedback.user]])

    return [[each for each in given if not is_erased(each, arrival)] for arrival, given in sent]


def digests_of(source: Source, *, session: str = "", user: str = "") -> list[UUID]:
    """What the tombstones of this session and user are, or would be."""
    return [session_key(source.pk, session), _user_digest(source.team_id, _scope(source.team_id), user)]


def _scope(team_id: int) -> int | None:
    return TeamSalt.objects.filter(team=team_id).values_list("tombstone_scope", flat=True).first()


def _user_digest(team_id: int, scope: int | None, user: str) -> UUID:
    return identity_of(scope or f"team {team_id}", user)


def look_up(team_id: int, digests: Iterable[UUID]) -> dict[UUID, datetime]:
    found = Tombstone.objects.filter(digest__among=set(digests), team_id__unindexed=team_id)
    return dict(found.values_list("digest", "erased_at"))


def _save(team_id: int, digests: set[UUID]) -> None:
    now = clock.now()
    Tombstone.objects.bulk_create(
        [Tombstone(team_id=team_id, digest=digest, erased_at=now) for digest in digests],
        update_conflicts=True,
        unique_fields=["digest"],
        update_fields=["erased_at"],
    )
