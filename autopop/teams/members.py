"""Changes to a team's members. Each holds the team's lock, so that two at once cannot leave it no admin."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from autopop.models import ApiKey, Invitation, Membership, Role, Team
from autopop.teams import audit, invitations, keys


@transaction.atomic
def change_role(membership: Membership, role: str) -> None:
    if role not in Role.values:
        raise ValidationError("Choose a role: viewer, editor or admin.")
    stored = _locked(membership)
    if Role(stored.role).outranks(role):
        _step_down(stored)
    before = {"role": stored.role}
    stored.role = role
    stored.save(update_fields=["role"])
    audit.record(stored.team, "member.changed", stored.user, before=before, after={"role": role})


@transaction.atomic
def remove(
    membership: Membership,
    *,
    revoke_keys: Iterable[ApiKey] = (),
    revoke_invitations: Iterable[Invitation] = (),
) -> None:
    """Their own invitations are always revoked. The caller may choose keys and other invitations too."""
    stored = _locked(membership)
    _step_down(stored)
    for key in revoke_keys:
        keys.revoke_key(key)
    invitations.revoke_all(stored.team.invitations.filter(pk__in=[each.pk for each in revoke_invitations]))
    audit.record(stored.team, "member.removed", stored.user, before={"role": stored.role})
    stored.delete()


def own_invitations(membership: Membership) -> QuerySet[Invitation]:
    """The team's invitations that were made by this member or are addressed to them."""
    made = Invitation.objects.filter(invited_by=membership.user)
    return (invitations.addressed_to(membership.user) | made).filter(team=membership.team_id)


def is_last_admin(membership: Membership) -> bool:
    admins = membership.team.memberships.filter(role=Role.ADMIN, user__is_active=True)
    return membership.role == Role.ADMIN and not admins.exclude(pk=membership.pk).exists()


def _locked(membership: Membership) -> Membership:
    Team.objects.filter(pk=membership.team_id).lock_all()
    if stored := Membership.objects.filter(pk=membership.pk).first():
        return stored
    raise ValidationError("This person has already left the team.")


def _step_down(membership: Membership) -> None:
    if is_last_admin(membership):
        raise ValidationError("A team needs an admin. Make someone else an admin first.")
    # Otherwise one of these links would give back what is being taken away.
    invitations.revoke_all(own_invitations(membership))
