"""Saving, testing and deleting a team's channels."""

import base64
import os
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import OuterRef, QuerySet, Subquery
from yarl import URL

from autopop import outbound
from autopop.alerts.payloads import SECRET_PREFIX
from autopop.db import clock, queue
from autopop.models import Channel, ChannelType, Delivery, DeliveryEvent, DeliveryStatus, Team
from autopop.teams import audit, secrets

MAX_RECIPIENTS = 20
MAX_URL_LENGTH = 2000


def with_last_status(team: Team) -> QuerySet[Channel]:
    newest = Delivery.objects.filter(channel=OuterRef("pk")).order_by("-pk")
    return team.channels.annotate(
        last_status=Subquery(newest.values("status")[:1]), last_sent_to=Subquery(newest.values("sent_to")[:1])
    )


def save_channel(channel: Channel, *, url: str | None = None) -> str | None:
    """Without a `url`, the stored one stays. A webhook's new address gets a new secret, which is returned."""
    channel.clean_fields(exclude={"created_at"})
    secret = None
    if channel.type == ChannelType.EMAIL:
        _check_email(channel, url)
    elif channel.recipients:
        raise ValidationError({"recipients": "Only an e-mail channel has recipients. Leave them out."})
    elif url is not None or not channel.pk:
        _set_address(channel, (url or "").strip())
        if channel.type == ChannelType.WEBHOOK:
            secret = SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()
            channel.encrypted_secret = secrets.encrypt(secret)
    with transaction.atomic():
        team = Team.objects.locked().get(pk=channel.team_id)
        channel.validate(among=team.channels)
        before = _described(team.channels.get(pk=channel.pk)) if channel.pk else None
        channel.save()
        after = _described(channel) | ({"address": "replaced"} if before and url else {})
        audit.record(
            team, "channel.changed" if before else "channel.created", channel, before=before, after=after
        )
        # Retry the failed deliveries at once, since the edit may have fixed them.
        channel.deliveries.filter(status=DeliveryStatus.PENDING).exclude(error="").update(due_at=clock.now())
    return secret


@transaction.atomic
def delete_channel(channel: Channel) -> None:
    audit.record(channel.team, "channel.deleted", channel, before=_described(channel))
    channel.delete()


def send_test(channel: Channel) -> Delivery:
    now = clock.now()
    delivery = channel.deliveries.create(event=DeliveryEvent.TEST, created_at=now, due_at=now)
    queue.wake(queue.DELIVER, delivery.pk)
    return delivery


def _check_email(channel: Channel, url: str | None) -> None:
    if not settings.HAS_EMAIL and not channel.pk:
        raise ValidationError({"type": "E-mail is not set up. Whoever runs autopop must set that up first."})
    if url:
        raise ValidationError({"url": "An e-mail channel has recipients, and no address. Leave it out."})
    if not 1 <= len(channel.recipients) <= MAX_RECIPIENTS:
        raise ValidationError({"recipients": f"Give from 1 to {MAX_RECIPIENTS} e-mail addresses."})


def _set_address(channel: Channel, url: str) -> None:
    if not 0 < len(url) <= MAX_URL_LENGTH:
        raise ValidationError({"url": f"Give the webhook's address, in up to {MAX_URL_LENGTH:,} characters."})
    try:
        outbound.check_url(url)
    except outbound.NotAllowed as error:
        raise ValidationError({"url": str(error)}) from None
    channel.host, channel.encrypted_url = URL(url).raw_host or "", secrets.encrypt(url)


def _described(channel: Channel) -> dict[str, Any]:
    return {name: getattr(channel, name) for name in ("name", "type", "kinds", "recipients", "host")}
