"""What marks two teams' data apart."""

from django.apps import apps
from django.db import connection

OURS, THEIRS, LATER = 700_001, 800_001, 900_001
THEIR_NAME, THEIR_TEXT = "theirs", "globex-confidential"


def contents(*, linked_to=None):
    """A digest of each table. With `linked_to`, of the records that have or refer to such an id."""
    queries = []
    for model in apps.get_models(include_auto_created=True):
        table, where = model._meta.db_table, "true"
        if table not in ("waffle_flag", "waffle_flag_users", "waffle_flag_groups") and not model._meta.proxy:
            if linked_to:
                links = [f.column for f in model._meta.fields if f.is_relation or f.column == "id"]
                if model._meta.app_label != "autopop" or not links or table == "autopop_wakeup":
                    continue
                where = " OR ".join(f"{link} BETWEEN {linked_to[0]} AND {linked_to[-1]}" for link in links)
            record = "(to_jsonb(t) - 'last_used_at')::text"
            queries.append(f"SELECT '{table}', sum(hashtext({record})) FROM {table} t WHERE {where}")
    with connection.cursor() as cursor:
        cursor.execute(" UNION ALL ".join(queries))
        return dict(cursor.fetchall())
