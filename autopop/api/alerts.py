"""Endpoints for alerts, the channels that deliver them, and the settings of score alerts."""

from datetime import datetime
from typing import Annotated

from django.db import transaction
from django.http import Http404
from pydantic import Field

from autopop.alerts import channels, score_drops
from autopop.alerts.payloads import link_to
from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find, key_scope
from autopop.api.configs import find_config
from autopop.models import (
    AlertKind,
    Channel,
    ChannelType,
    DeliveryEvent,
    DeliveryStatus,
    KeyScope,
    MonitorMode,
    ScoreMonitor,
)
from autopop.models.alerts import AlertState
from autopop.teams import edits, flags
from autopop.templatetags.alerts import SUBJECTS

router = Router("Alerts", flag=None)
channels_router = Router("Alert channels", flag=None)
monitors_router = Router("Score alerts", flag=flags.EVALUATIONS)

MONITOR_PATH = "/datasets/{dataset}/configs/{config}/score-alerts/{evaluator}"


class AlertOut(Out):
    id: int
    kind: AlertKind
    message: str
    url: str
    opened_at: datetime
    resolved_at: Annotated[datetime | None, Field(description="When it was resolved or closed.")]
    state: Annotated[AlertState, Field(description="`closed` means that it ended before its cause did.")]
    resolution: Annotated[str, Field(description="How or why it ended.")]


class ChannelChange(Body):
    name: Name = OPTIONAL
    url: Annotated[str, Field(description="For Slack and webhooks. Never read back.", repr=False)] = OPTIONAL
    recipients: Annotated[list[str], Field(description="For e-mail.")] = OPTIONAL
    kinds: Annotated[list[AlertKind], Field(description="The alerts that it gets. By default, all.")] = (
        OPTIONAL
    )


class NewChannel(ChannelChange):
    name: Name
    type: ChannelType


class ChannelOut(Out):
    id: int
    name: str
    type: ChannelType
    host: str
    recipients: list[str]
    kinds: list[AlertKind]
    secret: Annotated[str | None, Field(description="Returned only when a webhook's `url` is set.")]
    created_at: datetime


class DeliveryOut(Out):
    id: int
    alert_id: int | None
    event: DeliveryEvent
    status: DeliveryStatus
    attempts: int
    error: str
    sent_to: Annotated[list[str], Field(description="The recipients that an e-mail has gone to.")]
    created_at: datetime
    finished_at: datetime | None


class ScoreAlertChange(Body):
    mode: MonitorMode = OPTIONAL
    threshold: float | None = Field(None, description="A pass rate, or a mean if nothing passes or fails.")
    min_rows: Annotated[int, Field(description="The fewest rows to judge by. 30 by default.")] = OPTIONAL


class ScoreAlertOut(Out):
    mode: MonitorMode
    threshold: float | None
    min_rows: int
    lower_is_better: Annotated[bool, Field(description="If so, the alert is for a rise in the mean.")]


def _find_channel(request: Request, name: str) -> Channel:
    return find(request.auth.channels.all(), "channel", name=name)


def _show_channel(channel: Channel, secret: str | None = None) -> ChannelOut:
    return ChannelOut.of(channel, secret=secret)


def _save_channel(channel: Channel, body: ChannelChange) -> ChannelOut:
    return _show_channel(channel, channels.save_channel(body.apply_to(channel), url=body.url))


def _find_monitor(request: Request, dataset: str, config: str, evaluator: str) -> ScoreMonitor:
    monitor = score_drops.monitor_named(find_config(request, dataset, config), evaluator)
    if monitor is None:
        raise Http404("evaluator", f"The config has no evaluator “{evaluator}”. Read the config to find it.")
    return monitor


def _show_monitor(monitor: ScoreMonitor) -> ScoreAlertOut:
    return ScoreAlertOut.of(monitor, lower_is_better=score_drops.alerts_on_rise(monitor))


@router.get("/alerts", response=Listing[AlertOut])
def list_alerts(request: Request, pagination: PageQuery) -> Listing[AlertOut]:
    """The newest comes first."""
    alerts = request.auth.alerts.select_related(*SUBJECTS)
    return pagination.listing(
        alerts, lambda alert: AlertOut.of(alert, message=alert.text, url=link_to(alert)), order=("-id",)
    )


@channels_router.get("/channels", response=Listing[ChannelOut])
@key_scope(KeyScope.FULL)
def list_channels(request: Request, pagination: PageQuery) -> Listing[ChannelOut]:
    return pagination.listing(request.auth.channels.all(), _show_channel)


@channels_router.post("/channels", response={201: ChannelOut})
def create_channel(request: Request, body: NewChannel) -> ChannelOut:
    return _save_channel(Channel(team=request.auth), body)


@channels_router.get("/channels/{channel}", response=ChannelOut)
@key_scope(KeyScope.FULL)
def read_channel(request: Request, channel: str) -> ChannelOut:
    return _show_channel(_find_channel(request, channel))


@channels_router.patch("/channels/{channel}", response=ChannelOut)
@transaction.atomic
def update_channel(request: Request, channel: str, body: ChannelChange) -> ChannelOut:
    """Sending a webhook's `url` again replaces its signing secret."""
    return _save_channel(edits.locked(_find_channel(request, channel)), body)


@channels_router.delete("/channels/{channel}", response={204: None})
def delete_channel(request: Request, channel: str) -> None:
    channels.delete_channel(_find_channel(request, channel))


@channels_router.post("/channels/{channel}/test", response={202: DeliveryOut})
def send_test(request: Request, channel: str) -> DeliveryOut:
    """The test is sent once, with no retry. The channel's deliveries show how it went."""
    return DeliveryOut.of(channels.send_test(_find_channel(request, channel)))


@channels_router.get("/channels/{channel}/deliveries", response=Listing[DeliveryOut])
@key_scope(KeyScope.FULL)
def list_deliveries(request: Request, channel: str, pagination: PageQuery) -> Listing[DeliveryOut]:
    """The newest comes first."""
    deliveries = _find_channel(request, channel).deliveries.all()
    return pagination.listing(deliveries, DeliveryOut.of, order=("-id",))


@monitors_router.get(MONITOR_PATH, response=ScoreAlertOut)
def read_score_alert(request: Request, dataset: str, config: str, evaluator: str) -> ScoreAlertOut:
    return _show_monitor(_find_monitor(request, dataset, config, evaluator))


@monitors_router.patch(MONITOR_PATH, response=ScoreAlertOut)
@transaction.atomic
def update_score_alert(
    request: Request, dataset: str, config: str, evaluator: str, body: ScoreAlertChange
) -> ScoreAlertOut:
    """An open alert is closed by a new mode, or by settings under which it would not have opened."""
    monitor = edits.locked(_find_monitor(request, dataset, config, evaluator))
    return _show_monitor(score_drops.save_monitor(body.apply_to(monitor)))
