from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from autopop.alerts import channels
from autopop.form_parts.alert_forms import ChannelForm
from autopop.models import Channel, ChannelType, Role
from autopop.tables.teams import ChannelTable, DeliveryTable
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, paged_table, posted


def find_channel(request: TeamRequest, name: str) -> Channel:
    return get_object_or_404(request.team.channels, name=name)


@team_view(Role.ADMIN)
def index(request: TeamRequest) -> HttpResponse:
    listing = paged_table(request, ChannelTable, channels.with_last_status(request.team))
    context = {**listing, "has_email": settings.HAS_EMAIL}
    return render(request, "alerts/channels.html", context)


@team_view(Role.ADMIN)
def detail(request: TeamRequest, channel: str) -> HttpResponse:
    found = find_channel(request, channel)
    listing = paged_table(request, DeliveryTable, found.deliveries.select_related("alert"))
    return render(request, "alerts/channel.html", {"channel": found, **listing})


@never_cache
@sensitive_post_parameters("url")
@team_view(Role.ADMIN)
def edit(request: TeamRequest, channel: str | None = None) -> HttpResponse:
    if channel:
        found = find_channel(request, channel)
    else:
        chosen = request.GET.get("type", "")
        found = Channel(team=request.team, type=chosen if chosen in ChannelType.values else ChannelType.SLACK)
    form = ChannelForm(posted(request), found)
    if (saved := form.submit()) is None:
        return render(request, "alerts/channel_form.html", {"form": form, "channel": found})
    if form.secret:
        return render(request, "alerts/secret.html", {"channel": saved, "secret": form.secret})
    messages.success(request, f"Saved {saved}.")
    return redirect(saved)


@team_view(Role.ADMIN)
@require_POST
def send_test(request: TeamRequest, channel: str) -> HttpResponse:
    return redirect(channels.send_test(find_channel(request, channel)).channel)


@team_view(Role.ADMIN)
def delete(request: TeamRequest, channel: str) -> HttpResponse:
    return delete_page(
        request,
        find_channel(request, channel),
        delete=channels.delete_channel,
        effect="Its delivery log goes with it, and what is still waiting is not sent.",
        then=reverse("channels", args=[request.team.name]),
    )
