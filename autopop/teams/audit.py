"""The log of who changed what."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase

from autopop.models import ActorKind, ApiKey, AuditEntry, Team

Actor = User | AnonymousUser | ApiKey | None
Values = Mapping[str, Any]

_actor: ContextVar[Actor] = ContextVar("actor", default=None)


def record(
    team: Team | int | None,
    action: str,
    subject: object,
    *,
    before: Values | None = None,
    after: Values | None = None,
) -> None:
    """Add an entry, with an action such as "rule.changed". Call it in the transaction of the change.

    The team's admins read the subject and the values, so they must hold no secret.
    Given both `before` and `after`, it keeps what differs, and records nothing if nothing does.
    """
    if before is not None and after is not None:
        same = {name for name in before if name in after and before[name] == after[name]}
        before, after = ({k: v for k, v in side.items() if k not in same} for side in (before, after))
        if not before and not after:
            return
    actor_kind, actor = current_actor()
    AuditEntry.objects.create(
        team_id=team.pk if isinstance(team, Team) else team,
        actor_kind=actor_kind,
        actor=actor,
        kind=action.partition(".")[0],
        action=action,
        subject=str(subject),
        before=dict(before or {}),
        after=dict(after or {}),
    )


def entries(
    team: Team, *, kind: str = "", actor_kind: str = "", actor: str = "", subject: str = ""
) -> QuerySet[AuditEntry]:
    wanted = {
        "kind": kind,
        "actor_kind": actor_kind,
        "actor__icontains": actor,
        "subject__icontains": subject,
    }
    if any("\0" in value for value in wanted.values()):  # Postgres refuses to even look for NUL
        return team.audit_entries.none()
    return team.audit_entries.filter(**{lookup: value for lookup, value in wanted.items() if value})


def lines(before: Values, after: Values) -> list[tuple[str, str, str]]:
    """Each setting's name, and its two values as text."""
    found = [(name, _readable(before.get(name)), _readable(after.get(name))) for name in {**after, **before}]
    return [line for line in found if any(line[1:])]


def _readable(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case dict():
            return "\n".join(f"{name}: {_inline(each)}" for name, each in value.items())
        case list():
            return "\n".join(map(_inline, value))
    return str(value)


def _inline(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def current_actor() -> tuple[ActorKind, str]:
    actor = _actor.get()
    if isinstance(actor, ApiKey):
        return ActorKind.KEY, str(actor)
    if actor is not None and actor.is_authenticated:
        return ActorKind.USER, actor.get_username()
    return ActorKind.SYSTEM, ""


@contextmanager
def acting_as(actor: Actor) -> Iterator[None]:
    token = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(token)


def attribute_request_to(key: ApiKey) -> None:
    """Make the key the actor for the rest of this request. The middleware resets it afterwards."""
    _actor.set(key)


def middleware(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    def attributed(request: HttpRequest) -> HttpResponseBase:
        # The user is lazy, so a request that changes nothing pays nothing.
        with acting_as(request.user):
            return respond(request)

    return attributed
