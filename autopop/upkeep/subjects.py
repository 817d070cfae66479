"""Whose a row is. It keeps hashes of its session and end user when they go, for erasure to find."""

from typing import Any

from django.db import connection
from django.db.models import QuerySet

from autopop.models import Dataset, Omission, PendingSession, Session

_DETACH = """
UPDATE autopop_row SET session_id = NULL,
    session_key = md5(session.source_id || '/' || session.external_id)::uuid,
    user_keys = user_keys || ARRAY(SELECT md5(unnest(session.former_users || session."user"))::uuid)
FROM autopop_session AS session
WHERE autopop_row.session_id = session.id AND session.id IN ({sessions})
"""


def detach_rows(sessions: QuerySet[Session], *, team_id: int) -> None:
    """Ready the sessions for deletion. The caller locks their source."""
    # Before any dataset is locked, since a rule that holds these may be waiting for one.
    PendingSession.objects.filter(session__in=sessions).delete()
    Omission.objects.filter(session__in=sessions).delete()
    # A rule that has read one of them then finds it gone before it can add a row.
    list(Dataset.objects.locked().filter(team=team_id).values("pk"))
    sql, params = sessions.values("pk").query.sql_with_params()
    arguments: Any = params
    with connection.cursor() as cursor:
        cursor.execute(_DETACH.format(sessions=sql), arguments)
