"""Endpoints that erase a session, an end user or rows for good."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from django.core.exceptions import ValidationError
from pydantic import Field

from autopop.api.base import Body, Out, Request, Router
from autopop.api.rows import SEARCH, ChangedOut, SelectedRows, select_rows
from autopop.api.sources import find_source
from autopop.maintenance import erasure
from autopop.teams import flags
from autopop.traffic.chat import Identifier, ShortText

router = Router("Erasure", flag=None)
rows_router = Router("Erasure", flag=flags.EVALUATIONS)


class SessionErasure(Body):
    session: Identifier


class UserErasure(Body):
    user: ShortText


class ErasedOut(Out):
    sessions: int
    rows: int
    rules: Annotated[list[str], Field(description="Rules whose filters were redacted, as DATASET/RULE.")]
    feedback: Annotated[int, Field(description="Other people's sessions that lost the user's feedback.")]


# The ids go in the body, because proxies log URLs.
@router.post("/sources/{source}/erasures", response=ErasedOut)
def erase_session(request: Request, source: str, body: SessionErasure) -> ErasedOut:
    """Deletes the session's text everywhere, for good. If the session is sent again, it is not stored."""
    return ErasedOut.of(erasure.erase_session(find_source(request, source), body.session))


@router.post("/erasures", response=ErasedOut)
def erase_user(request: Request, body: UserErasure) -> ErasedOut:
    """Erases all of an end user's sessions, in every source."""
    return ErasedOut.of(erasure.erase_user(request.auth, body.user))


@rows_router.post("/datasets/{dataset}/rows/erase", response=ChangedOut, openapi_extra=SEARCH)
def erase_rows(request: Request, dataset: str, body: SelectedRows) -> ChangedOut:
    """Erases the chosen rows that match the search, deleted ones too. Batches commit separately."""
    chosen = replace(select_rows(request, dataset, body), to_erase=True)
    known = chosen.dataset.rows.filter(pk__among=body.ids or []).values_list("pk", flat=True)
    if unknown := set(body.ids or []).difference(known):
        raise ValidationError({"ids": f"There is no row {min(unknown)} in {chosen.dataset}. Leave it out."})
    return ChangedOut(chosen.apply(partial(erasure.erase_rows, dataset=chosen.dataset)).changed)
