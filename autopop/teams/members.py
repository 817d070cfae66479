"""Who is in a team. Each change holds the team's lock, so that racing ones still leave it an admin."""

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.models import Membership, Role, Team
from autopop.teams import audit


@transaction.atomic
def change_role(membership: Membership, role: str) -> None:
    if role not in Role.values:
        raise ValidationError("Choose a role: viewer, editor or admin.")
    stored = _locked(membership)
    if role != Role.ADMIN:
        _step_down(stored)
    before = {"role": stored.role}
    stored.role = role
    stored.save(update_fields=["role"])
    audit.record(stored.team, "member.changed", stored.user, before=before, after={"role": role})


@transaction.atomic
def remove(membership: Membership) -> None:
    stored = _locked(membership)
    _step_down(stored)
    audit.record(stored.team, "member.removed", stored.user, before={"role": stored.role})
    stored.delete()


def _locked(membership: Membership) -> Membership:
    list(Team.objects.locked().filter(pk=membership.team_id))
    if stored := Membership.objects.filter(pk=membership.pk).first():
        return stored
    raise ValidationError("This person has already left the team.")


def _step_down(membership: Membership) -> None:
    if membership.role != Role.ADMIN:
        return
    admins = membership.team.memberships.filter(role=Role.ADMIN, user__is_active=True)
    if not admins.exclude(pk=membership.pk).exists():
        raise ValidationError("A team needs an admin. Make someone else an admin first.")
    # Or they could come back by a link of their own.
    membership.team.invitations.filter(invited_by=membership.user).delete()
