"""API keys: making, revoking and checking them."""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection, transaction
from django.db.models import QuerySet

from autopop.db import clock, prepared
from autopop.models import ApiKey, KeyScope, Team
from autopop.teams import audit, changes

USE_RECORDED_EVERY = timedelta(minutes=1)
_FIND_KEY = f"""
SELECT {prepared.columns(ApiKey, "key")}, {prepared.columns(Team, "team")}
FROM autopop_apikey AS key JOIN autopop_team AS team ON team.id = key.team_id WHERE key.digest = %s
"""


class Revoked(Exception):
    def __init__(self, when: datetime) -> None:
        super().__init__(
            f"This key was revoked on {when.astimezone(UTC):%Y-%m-%d at %H:%M} UTC. "
            "An admin can make another in the team's settings."
        )


@transaction.atomic
def create_key(*, team: Team, name: str, scope: str = KeyScope.FULL, form_token: UUID | None = None) -> str:
    """Make an API key and return its secret, of which only a hash is kept."""
    Team.objects.lock(team.pk)
    if form_token and ApiKey.objects.filter(form_token=form_token).exists():
        raise ValidationError(
            "This form has already made its key, which cannot be shown again. "
            "If you did not copy it, revoke it below and make another."
        )
    secret = f"ap_{secrets.token_urlsafe(32)}"
    key = ApiKey(
        team=team, name=name, scope=scope, form_token=form_token, prefix=secret[:9], digest=digest_of(secret)
    )
    key.clean_fields(exclude={"created_at"})
    _, key.created_by = audit.current_actor()
    key.save()
    changes.saved(key, None)
    return secret


@transaction.atomic
def revoke_key(key: ApiKey) -> None:
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=clock.now()):
        changes.record(key, "revoked")


def made_by(user: User) -> QuerySet[ApiKey]:
    """The keys that this person made and that still work, in every team."""
    working = ApiKey.objects.filter(created_by=user.username, revoked_at=None)
    return working.select_related("team").order_by("pk")


def authorize(secret: str, *, needs: KeyScope) -> ApiKey | None:
    """None if there is no such key. Raises Revoked, or PermissionDenied if its scope falls short."""
    key = find_key(secret.strip())
    if key is None:
        return None
    if key.revoked_at:
        raise Revoked(key.revoked_at)
    _record_use(key)
    if key.scope not in (needs, KeyScope.FULL):
        enough = needs if needs == KeyScope.FULL else f"{needs} or {KeyScope.FULL}"
        raise PermissionDenied(
            f"This needs a key with the {enough} scope, and this key's scope is {key.scope}. "
            "Make one in the team's settings."
        )
    return key


def find_key(secret: str) -> ApiKey | None:
    for row in prepared.first_read(_FIND_KEY, digest_of(secret)):
        count = len(ApiKey._meta.concrete_fields)
        key = prepared.instance(ApiKey, row[:count])
        key.team = prepared.instance(Team, row[count:])
        return key
    return None


def _record_use(key: ApiKey) -> None:
    if key.last_used_at and datetime.now(UTC) - key.last_used_at < USE_RECORDED_EVERY:
        return
    # If several requests get here at once, one writes and the rest skip it. None waits for a lock or the
    # disk.
    with connection.cursor() as cursor:
        cursor.execute(
            """
            UPDATE autopop_apikey SET last_used_at = clock_timestamp() WHERE id = (
                SELECT id FROM autopop_apikey
                WHERE id = %s AND (last_used_at IS NULL OR last_used_at <= clock_timestamp() - %s::interval)
                FOR NO KEY UPDATE SKIP LOCKED
            ) RETURNING set_config('synchronous_commit', 'off', true)
            """,
            [key.pk, str(USE_RECORDED_EVERY)],
        )


def digest_of(secret: str) -> str:
    # The secret is long and random, so a quick hash is as safe as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()
