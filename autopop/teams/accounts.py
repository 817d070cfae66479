from django.contrib.auth.models import User
from django.db import transaction
from django.urls import reverse
from django.utils.crypto import salted_hmac

from autopop.datasets.manage import delete_dataset
from autopop.models import FirstAdmin, Membership, Role, Rule, Team
from autopop.teams import audit
from autopop.traffic.sources import delete_source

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


@transaction.atomic
def delete_team(team: Team) -> None:
    """Delete it with all that it holds. The demo's own user goes with the demo."""
    # The locks wait out every writer, so that none leaves records behind.
    list(Team.objects.locked().filter(pk=team.pk))
    sources = list(team.sources.locked())
    list(Rule.objects.locked().filter(dataset__team=team))
    for dataset in team.datasets.locked():
        delete_dataset(dataset)
    for source in sources:
        delete_source(source, rows_stay=False)
    audit.record(None, "team.deleted", team)
    team.delete()
    User.objects.filter(**DEMO_USER, is_superuser=False, memberships=None).delete()


def first_admin_token() -> str | None:
    """The secret in the link that makes the first admin. There is none once there has been one."""
    if FirstAdmin.objects.exists():
        return None
    return salted_hmac("autopop.first-admin", "", algorithm="sha256").hexdigest()[:32]


def first_admin_path() -> str | None:
    token = first_admin_token()
    return reverse("first_admin", args=[token]) if token else None
