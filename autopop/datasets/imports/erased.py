"""Keeps erased people's words out of what an import says of its bad lines.

A bad line's message may quote a cell. So its entry also keeps the digests that tombstones of the line's
session and user would have, and is redacted once one of them exists.
"""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.db import transaction

from autopop.datasets.imports.conversations import Conversations
from autopop.datasets.imports.layout import Options
from autopop.models import Import
from autopop.traffic import tombstones

MESSAGE = "This line was erased."


def marks_of(job: Import, value: object) -> dict[str, list[str]]:
    """What a bad line's entry is to keep, given what the line held."""
    if not job.source:
        return {}
    ids = Conversations(job, Options(**job.options)).ids_of(value)
    return {"digests": [digest.hex for digest in tombstones.digests_of(job.source, **ids)]}


@transaction.atomic
def redact_errors(import_id: int, *, quotes_erased: Callable[[str], bool] = lambda message: False) -> None:
    if not (job := Import.objects.locked().filter(pk=import_id, error_count__gt=0).first()):
        return
    erased = tombstones.look_up(job.team_id, (digest for entry in job.errors for digest in _digests(entry)))
    for entry in job.errors:
        if erased.keys() & _digests(entry) or quotes_erased(entry["message"]):
            job.error = job.error.replace(entry["message"], MESSAGE)
            entry.update(message=MESSAGE, digests=[])
    job.save(update_fields=["errors", "error"])


def _digests(entry: dict[str, Any]) -> set[UUID]:
    return {UUID(digest) for digest in entry.get("digests", ())}
