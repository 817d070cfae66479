"""What was erased from a source, and so is left out when it is sent again. Callers lock the source."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import compress
from typing import NamedTuple
from uuid import UUID

from django.dispatch import Signal

from autopop import clock
from autopop.identities import identity_of, session_key
from autopop.models import Source, Tombstone

# Sent with the `source` and the `session_ids` of arrivals that were left out. Some may be stored already,
# from before a late label said whose they are.
erased_arrived = Signal()


class Arrival(NamedTuple):
    session_id: str
    user: str | None
    started_at: datetime | None
    trace_id: UUID | None = None


def add(
    source: Source,
    *,
    session_keys: Iterable[UUID] = (),
    users: Iterable[str] = (),
    traces: Iterable[UUID] = (),
) -> None:
    digests = {*session_keys, *(identity_of(source.pk, name) for name in (*users, *traces))}
    now = clock.now()
    Tombstone.objects.bulk_create(
        [Tombstone(team_id=source.team_id, digest=digest, erased_at=now) for digest in digests],
        update_conflicts=True,
        unique_fields=["digest"],
        update_fields=["erased_at"],
    )
    Source.objects.filter(pk=source.pk).update(has_tombstones=True)


def are_erased(source: Source, arrivals: Sequence[Arrival]) -> list[bool]:
    """An erased user's conversations from before the erasure are. Those that they begin later are not."""
    if not source.has_tombstones:
        return [False] * len(arrivals)
    verdicts = find(source.pk, arrivals)
    if erased := list(compress(arrivals, verdicts)):
        ids = [each.session_id for each in erased] + [each.trace_id.hex for each in erased if each.trace_id]
        erased_arrived.send(Source, source=source, session_ids=ids)
    return verdicts


def find(source_id: int, arrivals: Sequence[Arrival]) -> list[bool]:
    """For each arrival, whether a tombstone stands against it."""
    digests = [
        (
            session_key(source_id, a.session_id),
            identity_of(source_id, a.trace_id),
            identity_of(source_id, a.user),
        )
        for a in arrivals
    ]
    found = Tombstone.objects.filter(digest__among=[digest for each in digests for digest in each])
    erased_at = dict(found.values_list("digest", "erased_at"))
    return [
        session in erased_at
        or trace in erased_at
        or bool(user in erased_at and arrival.started_at and arrival.started_at <= erased_at[user])
        for arrival, (session, trace, user) in zip(arrivals, digests, strict=True)
    ]
