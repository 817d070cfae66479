"""Single-use links into a team, which are the only way to sign up."""

import hashlib
import logging
import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.mail import send_mail
from django.db import IntegrityError, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.urls import reverse

from autopop import clock
from autopop.models import Invitation, Membership, Role, Team
from autopop.teams import audit

LIFETIME = timedelta(days=7)

log = logging.getLogger(__name__)


def still_open() -> QuerySet[Invitation]:
    """Those that have not expired, and whose maker could still make them."""
    as_admin = Membership.objects.filter(team=OuterRef("team"), user=OuterRef("invited_by"), role=Role.ADMIN)
    may_invite = Q(invited_by__is_superuser=True) | Exists(as_admin)
    return Invitation.objects.filter(may_invite, invited_by__is_active=True, expires_at__gt=clock.now())


@transaction.atomic
def invite(team: Team, *, by: User, role: str, email: str = "") -> str:
    """Make an invitation and return its link, of which only a hash is kept."""
    token = secrets.token_urlsafe(32)
    invitation = Invitation(
        team=team,
        invited_by=by,
        role=role,
        email=email,
        digest=_digest(token),
        expires_at=clock.now() + LIFETIME,
    )
    invitation.clean_fields()
    team.invitations.filter(expires_at__lte=clock.now()).delete()
    invitation.save()
    audit.record(team, "invitation.created", invitation, after={"role": role})
    return settings.BASE_URL + reverse("invitation", args=[token])


def send(link: str, *, team: Team, by: User, to: str) -> bool:
    """Whether the mail server took it."""
    text = (
        f"{by} invites you to the team {team} in autopop.\n\n{link}\n\n"
        f"The link works once, for {LIFETIME.days} days.\n"
    )
    try:
        send_mail(f"Join {team} in autopop", text, None, [to])
    except (OSError, ValueError) as error:
        log.warning("An invitation could not be e-mailed: %s", type(error).__name__)
        return False
    return True


@transaction.atomic
def revoke(invitation: Invitation) -> None:
    list(Team.objects.locked().filter(pk=invitation.team_id))
    deleted, _ = Invitation.objects.filter(pk=invitation.pk).delete()
    if not deleted:
        raise ValidationError("This invitation has already been used or revoked.")
    audit.record(invitation.team, "invitation.revoked", invitation, before={"role": invitation.role})


def find(token: str) -> Invitation:
    if invitation := still_open().select_related("team").filter(digest=_digest(token)).first():
        return invitation
    raise PermissionDenied(
        "This invitation is used, revoked, expired or mistyped. Ask an admin of the team for a new one."
    )


@transaction.atomic
def accept(token: str, user: User) -> Team:
    """Add the user, who is saved first if new. A member keeps their role, and leaves the link unused."""
    list(Team.objects.locked().filter(pk=find(token).team_id))
    invitation = find(token)  # again, now that no other use of it is under way
    team = invitation.team
    if not user.pk:
        _sign_up(user)
    _, is_new = team.memberships.get_or_create(user=user, defaults={"role": invitation.role})
    if is_new:
        joined = {"role": invitation.role, "invitation": str(invitation)}
        with audit.acting_as(user):
            audit.record(team, "member.joined", user, after=joined)
        invitation.delete()
    return team


def _sign_up(user: User) -> None:
    try:
        user.save()
    except IntegrityError:
        raise ValidationError({"username": "This username is taken. Choose another."}) from None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
