"""Django's PostgreSQL backend, with autopop's session settings, and with care for a pooler such as PgBouncer.

A pooler may give each transaction another session. So behind one, no prepared statement or cursor outlives
its transaction. Work that needs a session to itself connects directly (`server/database.py`).
"""

from typing import Any

from django.db.backends.postgresql import base

SESSION_SETTINGS = {
    # This releases a frozen process's locks before the workers that wait for them lose their leases.
    "idle_in_transaction_session_timeout": "15s",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}
# PgBouncer refuses these as start-up options. Any that DATABASE_URL gives as such options are kept.
_APPLY_SETTINGS = """
SELECT pg_backend_pid(), count(set_config(name, wanted.value, false))
FROM unnest(%s::text[], %s::text[]) AS wanted (name, value) JOIN pg_settings USING (name)
WHERE source <> 'client'
"""


class DatabaseWrapper(base.DatabaseWrapper):
    is_pooled = False

    def init_connection_state(self) -> None:
        super().init_connection_state()
        driver = self.connection
        pid, _ = driver.execute(
            _APPLY_SETTINGS, [[*SESSION_SETTINGS], [*SESSION_SETTINGS.values()]]
        ).fetchone()
        self.is_pooled = pid != driver.info.backend_pid  # A pooler makes up the id that it reports.
        # Django's own cursors never prepare, so this is for `prepared.rows` alone.
        driver.prepare_threshold = None if self.is_pooled else 0

    def chunked_cursor(self) -> Any:
        self.ensure_connection()
        return self.cursor() if self.is_pooled and self.get_autocommit() else super().chunked_cursor()
