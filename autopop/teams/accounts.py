"""Makes teams, and the installation's first admin."""

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection, transaction
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac

from autopop.models import FirstAdmin, Membership, Role, Team
from autopop.teams import account_changes, audit, usernames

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


def check_token(token: str) -> None:
    expected = first_admin_token()
    if expected is None:
        raise PermissionDenied("This link has been used: the first admin was made. Sign in instead.")
    if not constant_time_compare(token, expected):
        raise PermissionDenied("This link is not right. Copy the whole of it from the server's output.")


@transaction.atomic
def create_first_admin(user: User, *, token: str, team_name: str) -> Team:
    """Save the new user as the installation's first superuser, with a team of their own."""
    with connection.cursor() as cursor:
        # There is no row to lock yet. Of two racing calls, the second waits here and then finds no token.
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('autopop.first-admin'))")
    check_token(token)
    if usernames.is_taken(user.username):
        raise ValidationError({"username": usernames.TAKEN})
    user.is_superuser = user.is_staff = True
    user.save()
    with audit.acting_as(user):
        account_changes.created(user)
    return create_team(name=team_name, admin=user)
