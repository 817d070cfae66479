"""A team's alerts, the score monitors that raise some of them, and the channels that deliver them."""

from django.conf import settings
from django.contrib import messages
from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from autopop.alerts import channels, score_drops
from autopop.form_parts.alert_forms import ChannelForm, ScoreMonitorForm
from autopop.models import Channel, ChannelType, Role
from autopop.tables.teams import AlertTable, ChannelTable, DeliveryTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.alerts import SUBJECTS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, paged_table, posted
from autopop.views.configs import find_config


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    is_open = ExpressionWrapper(Q(resolved_at=None), BooleanField())
    alerts = request.team.alerts.select_related(*SUBJECTS).annotate(is_open=is_open)
    return render(request, "alerts/index.html", paged_table(request, AlertTable, alerts))


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit_monitor(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    monitor = score_drops.monitor_named(find_config(request, dataset, config), evaluator)
    if monitor is None:
        raise Http404
    return form_page(
        request,
        ScoreMonitorForm(posted(request), instance=monitor),
        "alerts/monitor_form.html",
        monitor=monitor,
    )


def find_channel(request: TeamRequest, name: str) -> Channel:
    return get_object_or_404(request.team.channels, name=name)


@team_view(Role.ADMIN)
def channel_list(request: TeamRequest) -> HttpResponse:
    listing = paged_table(request, ChannelTable, channels.with_last_status(request.team))
    context = {**listing, "has_email": settings.HAS_EMAIL}
    return render(request, "alerts/channels.html", context)


@team_view(Role.ADMIN)
def channel_detail(request: TeamRequest, channel: str) -> HttpResponse:
    found = find_channel(request, channel)
    listing = paged_table(request, DeliveryTable, found.deliveries.select_related("alert"))
    return render(request, "alerts/channel.html", {"channel": found, **listing})


@never_cache
@sensitive_post_parameters("url")
@team_view(Role.ADMIN)
def edit_channel(request: TeamRequest, channel: str | None = None) -> HttpResponse:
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
def delete_channel(request: TeamRequest, channel: str) -> HttpResponse:
    return delete_page(
        request,
        find_channel(request, channel),
        delete=channels.delete_channel,
        effect="Its delivery log goes with it, and what is still waiting is not sent.",
        then=reverse("channels", args=[request.team.name]),
    )
