"""A team's members, and the invitations that bring them in."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.loader import render_to_string
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from autopop.form_parts.account_forms import JoinForm
from autopop.form_parts.team_forms import InviteForm
from autopop.models import Membership, Role
from autopop.tables.teams import InvitationTable, MemberTable
from autopop.teams import invitations, keys, members
from autopop.views.access import TeamRequest, team_view, teams_of
from autopop.views.accounts import ask_for_missing_address
from autopop.views.common import invalid_as_message, paged_table, posted


@never_cache
@team_view(Role.ADMIN)
def index(request: TeamRequest) -> HttpResponse:
    team, form = request.team, InviteForm(posted(request), request.team, request.user)
    # The link is shown only in this response. Redirecting first would mean storing it.
    link = form.submit()
    if link and settings.HAS_EMAIL and (to := form.cleaned_data["email"]):
        if invitations.send(link, team=team, by=request.user, to=to):
            messages.success(request, f"Sent the link to {to}.")
        else:
            messages.error(request, "The mail server did not take the e-mail. Pass the link on yourself.")
    invited = invitations.still_open().filter(team=team).select_related("invited_by").order_by("-id")
    context = paged_table(request, MemberTable, team.memberships.select_related("user"))
    context |= {"form": form, "link": link, "roles": Role.choices}
    context["invitations"] = InvitationTable(invited, request)
    return render(request, "members/index.html", context)


@team_view(Role.ADMIN)
@require_POST
def change_role(request: TeamRequest, member: int) -> HttpResponse:
    membership, role = get_object_or_404(request.team.memberships, pk=member), request.POST.get("role", "")
    with invalid_as_message(request):
        members.change_role(membership, role)
        if membership.role == Role.ADMIN != role:
            _offer_to_revoke_keys(request, membership)
        messages.success(request, f"Saved {membership.user}.")
    return _redirect_after_change(request)


@team_view(Role.ADMIN)
def remove(request: TeamRequest, member: int) -> HttpResponse:
    membership = get_object_or_404(request.team.memberships, pk=member)
    own = members.own_invitations(membership).values("pk")
    others = invitations.still_open().filter(team=request.team).exclude(pk__in=own)
    their_keys = keys.made_by(membership.user).filter(team=request.team)
    if request.method != "POST":
        listed = others.select_related("invited_by").order_by("pk")
        context = {"membership": membership, "keys": their_keys, "invitations": listed}
        return render(request, "members/remove.html", context)
    with invalid_as_message(request):
        members.remove(
            membership,
            revoke_keys=[key for key in their_keys if str(key.pk) in request.POST.getlist("keys")],
            revoke_invitations=[
                each for each in others if str(each.pk) in request.POST.getlist("invitations")
            ],
        )
        _offer_to_revoke_keys(request, membership)
        messages.success(request, f"Removed {membership.user}.")
    return _redirect_after_change(request)


def _offer_to_revoke_keys(request: TeamRequest, membership: Membership) -> None:
    working = keys.made_by(membership.user).filter(team=request.team)
    # An admin who has just stepped down could not follow the links.
    if working and membership.user != request.user:
        offer = render_to_string("members/working_keys.html", {"maker": membership.user, "keys": working})
        messages.warning(request, offer)


@team_view(Role.ADMIN)
@require_POST
def revoke(request: TeamRequest, invitation: int) -> HttpResponse:
    found = get_object_or_404(request.team.invitations, pk=invitation)
    with invalid_as_message(request):
        invitations.revoke(found)
        messages.success(request, "Revoked the invitation.")
    return _redirect_after_change(request)


def _redirect_after_change(request: TeamRequest) -> HttpResponse:
    """Goes back to the members page, unless the reader has just stepped down as admin or left the team."""
    user = request.user
    if user.is_superuser or request.team.memberships.filter(user=user, role=Role.ADMIN).exists():
        return redirect("members", request.team.name)
    return redirect(request.team if teams_of(user).contains(request.team) else "home")


@never_cache
def join(request: HttpRequest, token: str) -> HttpResponse:
    invitation = invitations.find(token)
    context = {"invitation": invitation, "oidc_name": settings.OIDC_NAME}
    if request.user.is_authenticated:
        if request.method == "POST":
            membership = invitations.accept(token, request.user)
            messages.success(request, f"Your role in {membership.team} is {membership.role}.")
            return redirect(membership.team)
        invitations.check_may_accept(invitation, request.user)
        held = invitation.team.memberships.filter(user=request.user).first()
        is_promotion = held is not None and Role(invitation.role).outranks(held.role)
        return render(request, "members/join.html", context | {"held": held, "is_promotion": is_promotion})
    form = JoinForm(posted(request), token=token)
    form.initial.update(username=invitation.email, email=invitation.email)
    if team := form.submit():
        login(request, form.instance)
        ask_for_missing_address(request, form.instance)
        return redirect(team)
    return render(request, "members/join.html", context | {"form": form})
