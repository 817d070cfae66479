from dataclasses import dataclass

from autopop.api.base import Body, Request, Router, fill
from autopop.api.sources import find_source
from autopop.traffic.chat import Identifier, Label
from autopop.upkeep import erasure

router = Router("Erasure", flag=None)


class SessionErasure(Body):
    session: Identifier


class UserErasure(Body):
    user: Label


@dataclass
class ErasedOut:
    sessions: int
    rows: int


# The ids go in the body, which no proxy logs.
@router.post("/sources/{source}/erasures", response=ErasedOut)
def erase_session(request: Request, source: str, body: SessionErasure) -> ErasedOut:
    """Deletes the session's text everywhere, for good. Sending it again stores nothing."""
    return fill(ErasedOut, erasure.erase_session(find_source(request, source), body.session))


@router.post("/erasures", response=ErasedOut)
def erase_user(request: Request, body: UserErasure) -> ErasedOut:
    """Erases all of an end user's sessions, in every source."""
    return fill(ErasedOut, erasure.erase_user(request.auth, body.user))
