import hashlib
import secrets
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from autopop.models import ApiKey, KeyScope, Team


@transaction.atomic
def create_key(*, team: Team, name: str, scope: str = KeyScope.FULL, form_token: UUID | None = None) -> str:
    """Make an API key and return its secret, of which only a hash is kept."""
    Team.objects.locked().get(pk=team.pk)
    if form_token and ApiKey.objects.filter(form_token=form_token).exists():
        raise ValidationError(
            "This form has already made its key, which cannot be shown again. "
            "If you did not copy it, delete it below and make another."
        )
    secret = f"ap_{secrets.token_urlsafe(32)}"
    key = ApiKey(
        team=team, name=name, scope=scope, form_token=form_token, prefix=secret[:9], digest=_digest(secret)
    )
    key.clean_fields(exclude={"created_at"})
    key.save()
    return secret


def authorize(secret: str, *, needs: KeyScope) -> Team | None:
    """The key's team, or None if there is no such key. Raises PermissionDenied if its scope falls short."""
    key = find_key(secret.strip())
    if key and key.scope not in (needs, KeyScope.FULL):
        enough = needs if needs == KeyScope.FULL else f"{needs} or {KeyScope.FULL}"
        raise PermissionDenied(
            f"This needs a key with the {enough} scope, and this key's scope is {key.scope}. "
            "Make one in the team's settings."
        )
    return key.team if key else None


def find_key(secret: str) -> ApiKey | None:
    return ApiKey.objects.select_related("team").filter(digest=_digest(secret)).first()


def _digest(secret: str) -> str:
    # The secret is long and random, so a quick hash is as safe as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()
