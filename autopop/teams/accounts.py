from django.contrib.auth.models import User
from django.db import transaction
from django.urls import reverse
from django.utils.crypto import salted_hmac

from autopop.models import FirstAdmin, Membership, Role, Team

# Tells the demo's own user from a person who happens to be called demo.
DEMO_USER = {"first_name": "Demo", "last_name": "(made up)", "email": "made-up-demo@example.com"}


@transaction.atomic
def create_team(*, name: str, admin: User | None = None, is_demo: bool = False) -> Team:
    team = Team(name=name, is_demo=is_demo)
    team.validate(among=Team.objects)
    team.save()
    if admin:
        Membership.objects.create(team=team, user=admin, role=Role.ADMIN)
    return team


def first_admin_token() -> str | None:
    """The secret in the link that makes the first admin. There is none once there has been one."""
    if FirstAdmin.objects.exists():
        return None
    return salted_hmac("autopop.first-admin", "", algorithm="sha256").hexdigest()[:32]


def first_admin_path() -> str | None:
    token = first_admin_token()
    return reverse("first_admin", args=[token]) if token else None
