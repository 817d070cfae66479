from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from django.db import transaction
from ninja import Query
from pydantic import Field

from autopop.alerts import channels
from autopop.api.base import OPTIONAL, Body, Listing, Name, Request, Router, Window, fill, find, open_to
from autopop.models import AlertKind, Channel, ChannelType, DeliveryEvent, DeliveryStatus, KeyScope
from autopop.teams import edits

router = Router("Alert channels", flag=None)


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


@dataclass
class ChannelOut:
    id: int
    name: str
    type: ChannelType
    host: str
    recipients: list[str]
    kinds: list[AlertKind]
    secret: Annotated[str | None, Field(description="Only in the answer that sets a webhook's address.")]
    created_at: datetime


@dataclass
class DeliveryOut:
    id: int
    alert_id: int | None
    event: DeliveryEvent
    status: DeliveryStatus
    attempts: int
    error: str
    sent_to: Annotated[list[str], Field(description="The recipients that an e-mail has gone to.")]
    created_at: datetime
    finished_at: datetime | None


def _find(request: Request, name: str) -> Channel:
    return find(request.auth.channels.all(), "channel", name=name)


def _show(channel: Channel, secret: str | None = None) -> ChannelOut:
    return fill(ChannelOut, channel, secret=secret)


def _save(channel: Channel, body: ChannelChange) -> ChannelOut:
    return _show(channel, channels.save_channel(body.apply_to(channel), url=body.url))


@router.get("/channels", response=Listing[ChannelOut])
@open_to(KeyScope.FULL)
def list_channels(request: Request, window: Query[Window]) -> Listing[ChannelOut]:
    return window.listing(request.auth.channels.all(), _show)


@router.post("/channels", response={201: ChannelOut})
def create_channel(request: Request, body: NewChannel) -> ChannelOut:
    return _save(Channel(team=request.auth), body)


@router.get("/channels/{channel}", response=ChannelOut)
@open_to(KeyScope.FULL)
def read_channel(request: Request, channel: str) -> ChannelOut:
    return _show(_find(request, channel))


@router.patch("/channels/{channel}", response=ChannelOut)
@transaction.atomic
def update_channel(request: Request, channel: str, body: ChannelChange) -> ChannelOut:
    """Sending a webhook's `url` again replaces its signing secret."""
    return _save(edits.locked(_find(request, channel)), body)


@router.delete("/channels/{channel}", response={204: None})
def delete_channel(request: Request, channel: str) -> None:
    channels.delete_channel(_find(request, channel))


@router.post("/channels/{channel}/test", response={202: DeliveryOut})
def send_test(request: Request, channel: str) -> DeliveryOut:
    """It is tried once. The channel's deliveries show how it went."""
    return fill(DeliveryOut, channels.send_test(_find(request, channel)))


@router.get("/channels/{channel}/deliveries", response=Listing[DeliveryOut])
@open_to(KeyScope.FULL)
def list_deliveries(request: Request, channel: str, window: Query[Window]) -> Listing[DeliveryOut]:
    """The newest comes first."""
    deliveries = _find(request, channel).deliveries.all()
    return window.listing(deliveries, lambda each: fill(DeliveryOut, each), order=("-id",))
