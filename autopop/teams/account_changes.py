"""An operator's changes to accounts and groups: their audit entries, and what ends with a person's access.

Call these in the transaction of the change.
"""

from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session

from autopop.db import clock
from autopop.models import ApiKey, Invitation, Role
from autopop.teams import audit, invitations

AUDITED = ("username", "email", "is_active", "is_staff", "is_superuser")
SEEN_BY_TEAMS = ("username", "is_active")


def describe(user: User) -> dict[str, Any]:
    return {name: getattr(user, name) for name in AUDITED} | {
        "groups": sorted(group.name for group in user.groups.all()),
        "permissions": sorted(permission.codename for permission in user.user_permissions.all()),
    }


def describe_group(group: Group) -> dict[str, Any]:
    return {"name": group.name, "permissions": sorted(each.codename for each in group.permissions.all())}


def created(user: User) -> None:
    audit.record(None, "account.created", user, after=describe(user))


def changed(user: User, before: audit.Values) -> None:
    """`before` is what `describe` gave before the save."""
    after = describe(user)
    audit.record(None, "account.changed", user, before=before, after=after)
    old, new = ({name: side[name] for name in SEEN_BY_TEAMS} for side in (before, after))
    for membership in user.memberships.all():
        audit.record(membership.team_id, "member.changed", user, before=old, after=new)
    if before["username"] != user.username:
        ApiKey.objects.filter(created_by=before["username"]).update(created_by=user.username)
    if before["is_active"] and not user.is_active:
        _end_access(user)
    elif before["is_superuser"] and not user.is_superuser:
        own_teams = user.memberships.filter(role=Role.ADMIN).values("team")
        invitations.revoke_all(Invitation.objects.filter(invited_by=user).exclude(team__in=own_teams))


def delete(user: User) -> None:
    """It may leave a team with no admin, because an operator must be able to shut anyone out."""
    _end_access(user)
    for membership in user.memberships.all():
        before = {"role": membership.role}
        audit.record(membership.team_id, "member.removed", user, before=before, after={"account": "deleted"})
    audit.record(None, "account.deleted", user, before=describe(user))
    user.delete()


def _end_access(user: User) -> None:
    invitations.revoke_all(Invitation.objects.filter(invited_by=user) | invitations.addressed_to(user))
    # Django only ignores an inactive user's sessions, so they would work again after a reactivation.
    for session in Session.objects.filter(expire_date__gt=clock.now()).iterator():
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()
