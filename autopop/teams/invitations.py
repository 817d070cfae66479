"""Single-use links into a team, which are the only way to sign up."""

import logging
import secrets
from datetime import timedelta
from typing import Any

from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.mail import send_mail
from django.db import IntegrityError, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Lower
from django.urls import reverse

from autopop.db import clock
from autopop.models import AuditEntry, Invitation, Membership, Role, Team
from autopop.teams import audit, keys, usernames

LIFETIME = timedelta(days=7)

log = logging.getLogger(__name__)


def still_open() -> QuerySet[Invitation]:
    """The invitations that have not expired, and whose maker is still allowed to invite."""
    as_admin = Membership.objects.filter(team=OuterRef("team"), user=OuterRef("invited_by"), role=Role.ADMIN)
    may_invite = Q(invited_by__is_superuser=True) | Exists(as_admin)
    return Invitation.objects.filter(may_invite, invited_by__is_active=True, expires_at__gt=clock.now())


def addressed_to(user: User) -> QuerySet[Invitation]:
    """The invitations, in any team, to their username, their addresses or an address that they joined by."""
    joins = AuditEntry.objects.filter(
        _about(user), team__memberships__user=user, kind="member", action="member.joined"
    )
    addresses: list[str | None] = [user.username, user.email]
    addresses += [_claims(identity).get("email") for identity in SocialAccount.objects.filter(user=user)]
    addresses += [entry.after.get("invitation") for entry in joins]
    known = {address.lower() for address in addresses if address}
    return Invitation.objects.alias(address=Lower("email")).filter(address__in=known)


def _about(user: User) -> Q:
    """Finds audit entries whose subject is this user, under whichever username they had at the time."""
    renames = AuditEntry.objects.filter(team=None, action="account.changed").order_by("-pk")
    about, name, until = Q(), user.username, Q()
    for entry in renames:
        if entry.subject == name and "username" in entry.before:
            about |= Q(until, subject=name, pk__gt=entry.pk)
            name, until = entry.before["username"], Q(pk__lt=entry.pk)
    return about | Q(until, subject=name)


def _claims(identity: SocialAccount) -> dict[str, Any]:
    return {**identity.extra_data.get("id_token", {}), **identity.extra_data.get("userinfo", {})}


@transaction.atomic
def invite(team: Team, *, by: User, role: str, email: str = "") -> str:
    """Make an invitation and return its link, of which only a hash is kept."""
    token = secrets.token_urlsafe(32)
    invitation = Invitation(
        team=team,
        invited_by=by,
        role=role,
        email=email,
        digest=keys.digest_of(token),
        expires_at=clock.now() + LIFETIME,
    )
    invitation.clean_fields()
    team.invitations.filter(expires_at__lte=clock.now()).delete()
    invitation.save()
    audit.record(team, "invitation.created", invitation, after={"role": role})
    return settings.BASE_URL + reverse("invitation", args=[token])


def send(link: str, *, team: Team, by: User, to: str) -> bool:
    """E-mail the link, and say whether the mail server accepted it."""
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
    Team.objects.filter(pk=invitation.team_id).lock_all()
    if not revoke_all(Invitation.objects.filter(pk=invitation.pk)):
        raise ValidationError("This invitation has already been used or revoked.")


def revoke_all(chosen: QuerySet[Invitation]) -> int:
    found = list(chosen.order_by("pk"))
    for invitation in found:
        audit.record(invitation.team_id, "invitation.revoked", invitation, before={"role": invitation.role})
        invitation.delete()
    return len(found)


def find(token: str) -> Invitation:
    if invitation := still_open().select_related("team").filter(digest=keys.digest_of(token)).first():
        return invitation
    raise PermissionDenied(
        "This invitation is used, revoked, expired or mistyped. Ask an admin of the team for a new one."
    )


def check_may_accept(invitation: Invitation, user: User) -> None:
    """Refuse an invitation that was made before the user was removed or demoted."""
    since = invitation.team.audit_entries.filter(
        _about(user), kind="member", created_at__gt=invitation.expires_at - LIFETIME
    )
    for entry in since:
        old, new = entry.before.get("role"), entry.after.get("role")
        if old and (not new or Role(old).outranks(new)):
            raise PermissionDenied(
                "This invitation is older than your removal from the team, or the lowering of your role. "
                "Ask an admin of the team for a new one."
            )


@transaction.atomic
def accept(token: str, user: User) -> Membership:
    """Add the user, who is saved first if new, or raise their role. If neither, the link stays unused."""
    Team.objects.filter(pk=find(token).team_id).lock_all()
    invitation = find(token)  # It may have been used while we waited for the lock.
    team, role = invitation.team, Role(invitation.role)
    if user.pk:
        check_may_accept(invitation, user)
    else:
        _sign_up(user)
    membership, is_new = team.memberships.get_or_create(user=user, defaults={"role": role})
    if not is_new and not role.outranks(membership.role):
        return membership
    action, before = ("member.joined", None) if is_new else ("member.changed", {"role": membership.role})
    membership.role = role
    membership.save(update_fields=["role"])
    with audit.acting_as(user):
        audit.record(
            team, action, user, before=before, after={"role": role.value, "invitation": str(invitation)}
        )
    invitation.delete()
    return membership


def _sign_up(user: User) -> None:
    try:
        user.save()
    except IntegrityError:
        raise ValidationError({"username": usernames.TAKEN}) from None
