"""Keeps rows linked to the rules, sessions and turns that they came from, as those move or are deleted.

A row whose session has been deleted is an orphan. It keeps hashes of the session's id and of its users, so
that erasure can still find it. It also keeps the digests of its messages, so that a resend is recognised.
The session's id itself is kept only for a snapshot, which must not change.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypedDict
from uuid import UUID

from django.db import connection
from django.db.models import Q, QuerySet, UUIDField
from django.db.models.expressions import RawSQL

from autopop.datasets import rows
from autopop.db import bulk
from autopop.models import Dataset, Note, PendingSession, Row, Rule, Session, SkippedItem

# These hashes must match `session_key` and `user_key` in text/hashing.py.
_SESSION_KEY = "md5(source_id || '/' || external_id)::uuid"
SESSION_KEY = RawSQL(_SESSION_KEY, [], UUIDField())
_DETACH = f"""
UPDATE autopop_row SET session_id = NULL,
    session_key = {_SESSION_KEY},
    former_session = CASE WHEN EXISTS (
        SELECT FROM autopop_snapshot
        WHERE dataset_id = autopop_row.dataset_id AND last_row >= autopop_row.id AND deleted_at IS NULL
    ) AND NOT is_erased THEN session.external_id ELSE '' END,
    user_keys = user_keys || ARRAY(SELECT md5(unnest(session.former_users || session."user"))::uuid),
    feedback_keys = feedback_keys || ARRAY(
        SELECT md5(entry ->> 'user')::uuid FROM jsonb_array_elements(session.feedback) AS entry
        WHERE entry ? 'user'
    )
FROM autopop_session AS session
WHERE autopop_row.session_id = session.id AND session.id IN ({{sessions}})
"""
_KEEP_DIGESTS = """
UPDATE autopop_row SET orphan_digests = ARRAY(
    SELECT digest FROM autopop_message AS message
    WHERE message.session_id = autopop_row.session_id AND role <> 'system' AND NOT retired
        AND (autopop_row.turn IS NULL OR message.turn = autopop_row.turn)
    ORDER BY position
)
WHERE session_id IN ({sessions}) AND orphan_digests IS NULL
"""
_IS_ORPHAN = Q(session=None, orphan_digests__isnull=False)


class OrphanLink(TypedDict):
    """The fields of an orphan that change when a session with its old session's id arrives."""

    id: int
    identity: UUID | None
    session_id: int | None
    source_revision: int
    orphan_digests: list[int] | None


class Destination(NamedTuple):
    identity: UUID
    session_id: int
    turn: int | None


def release_from_rule(rule: Rule, *, session_ids: Collection[int] | None = None) -> None:
    """Lets other rules refresh this rule's rows, or only those that came from the given sessions."""
    if session_ids is None:
        Row.objects.filter(dataset=rule.dataset_id, rule=rule).update(rule=None)
    else:
        Row.objects.filter(session_id__among=session_ids).of_rule(rule.pk).update(rule=None)


def move_rows(dataset: Dataset, destinations: Mapping[UUID, Destination], *, emptied: Sequence[int]) -> None:
    """Moves the row with each of these identities to its destination. The caller locks the dataset.

    A row is retired if its destination already has a row, or if it stays in one of the `emptied` sessions.
    """
    in_dataset = Row.objects.in_dataset(dataset.pk)
    # An orphan is from an earlier conversation with the same session id, so it does not move.
    found = in_dataset.with_identities(destinations).exclude(_IS_ORPHAN).values_list("pk", "identity")
    moves = {pk: destinations[identity] for pk, identity in found if identity}
    moving = Row.objects.filter(pk__among=moves)
    # The identities are cleared first, because one row may be moving to where another still is.
    moving.update(identity=None)
    in_the_way = in_dataset.with_identities([destination.identity for destination in moves.values()])
    # An orphan gives up its identity, unless the moving row is only a resend of the same cells.
    is_resent = Q(version__digest__in=moving.values("version__digest"))
    in_the_way.filter(_IS_ORPHAN).exclude(is_resent).update(identity=None, orphan_digests=None)
    taken = set(in_the_way.values_list("identity", flat=True))
    changes = []
    for pk, destination in moves.items():
        if destination.identity not in taken:
            taken.add(destination.identity)
            changes.append({"id": pk, "source_revision": 0, **destination._asdict()})
    bulk.update(Row, changes)
    left_behind = Q(pk__among=moves, identity=None) | Q(session_id__among=emptied)
    rows.retire_rows(dataset_id=dataset.pk, rows=Row.objects.filter(left_behind))


def reassign_session(old_pk: int, new_pk: int) -> None:
    """Links the rows that stay in an emptied session to the session that took over its turns.

    They still hold the text of those turns, so erasure must be able to find them.
    """
    Row.objects.filter(session=old_pk).update(session=new_pk)


def drop_waiting(sessions: QuerySet[Session]) -> None:
    """Deletes the records by which a rule would read these sessions again."""
    PendingSession.objects.filter(session__in=sessions).delete()
    SkippedItem.objects.filter(session__in=sessions).delete()


def detach_rows(sessions: QuerySet[Session], *, team_id: int, may_return: bool) -> None:
    """Makes orphans of the rows of sessions that are about to be deleted. The caller locks their source."""
    # This goes before any dataset is locked, because a rule that has locked those records may wait for one.
    drop_waiting(sessions)
    # A rule that has read one of the sessions waits for this lock, finds it gone, and adds no row for it.
    Dataset.objects.filter(team=team_id).lock_all()
    # A row's notes stay with it. The sessions' own notes are deleted with them.
    Note.objects.filter(session__in=sessions, row__isnull=False).update(source=None, session=None)
    sql, params = sessions.values("pk").query.sql_with_params()
    with connection.cursor() as cursor:
        if may_return:
            cursor.execute(_KEEP_DIGESTS.format(sessions=sql), params)
        cursor.execute(_DETACH.format(sessions=sql), params)


def relink_orphans(links: Sequence[OrphanLink]) -> None:
    """Stores what `rules/orphans.py` decided for each orphan. The caller locks the dataset."""
    bulk.update(Row, links)
