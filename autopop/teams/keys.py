import hashlib
import secrets

from autopop.models import ApiKey, Team


def create_key(*, team: Team, name: str) -> str:
    """Make an API key and return its secret, of which only a hash is kept."""
    secret = f"ap_{secrets.token_urlsafe(32)}"
    key = ApiKey(team=team, name=name, prefix=secret[:9], digest=_digest(secret))
    key.clean_fields(exclude={"created_at"})
    key.save()
    return secret


def find_key(secret: str) -> ApiKey | None:
    return ApiKey.objects.select_related("team").filter(digest=_digest(secret)).first()


def _digest(secret: str) -> str:
    # The secret is long and random, so a quick hash is as safe as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()
