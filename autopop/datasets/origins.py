"""Whose a row is. When its session goes it keeps hashes, by which erasure and a resend find it."""

from typing import Any

from django.db import connection
from django.db.models import QuerySet, UUIDField
from django.db.models.expressions import RawSQL

from autopop.models import Dataset, PendingSession, Session, SkippedItem

_SESSION_KEY = "md5(source_id || '/' || external_id)::uuid"
_DETACH = f"""
UPDATE autopop_row SET session_id = NULL,
    session_key = {_SESSION_KEY},
    user_keys = user_keys || ARRAY(SELECT md5(unnest(session.former_users || session."user"))::uuid),
    feedback_keys = feedback_keys || ARRAY(
        SELECT md5(entry ->> 'user')::uuid FROM jsonb_array_elements(session.feedback) AS entry
        WHERE entry ? 'user'
    )
FROM autopop_session AS session
WHERE autopop_row.session_id = session.id AND session.id IN ({{sessions}})
"""
_NOTE_MESSAGES = """
UPDATE autopop_row SET outlived_digests = ARRAY(
    SELECT digest FROM autopop_message AS message
    WHERE message.session_id = autopop_row.session_id AND role <> 'system' AND NOT retired
        AND (autopop_row.turn IS NULL OR message.turn = autopop_row.turn)
    ORDER BY position
)
WHERE session_id IN ({sessions}) AND outlived_digests IS NULL
"""
SESSION_KEY = RawSQL(_SESSION_KEY, [], UUIDField())


def detach_rows(sessions: QuerySet[Session], *, team_id: int, may_return: bool) -> None:
    """Ready the sessions for deletion. The caller locks their source."""
    # Before any dataset is locked, since a rule that holds these may be waiting for one.
    PendingSession.objects.filter(session__in=sessions).delete()
    SkippedItem.objects.filter(session__in=sessions).delete()
    # A rule that has read one of them then finds it gone before it can add a row.
    list(Dataset.objects.locked().filter(team=team_id).values("pk"))
    sql, params = sessions.values("pk").query.sql_with_params()
    arguments: Any = params
    with connection.cursor() as cursor:
        if may_return:
            cursor.execute(_NOTE_MESSAGES.format(sessions=sql), arguments)
        cursor.execute(_DETACH.format(sessions=sql), arguments)
