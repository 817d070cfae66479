"""Sending a delivery under a lease, outside any transaction. One may arrive twice, but none is lost."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from django.conf import settings
from django.db.models import F

from autopop import clock, jsontext, outbound, queue
from autopop.alerts import notices
from autopop.evaluators.base import CannotScore
from autopop.evaluators.remote import PassingFault, Refused
from autopop.models import ChannelType, Delivery, DeliveryEvent, DeliveryStatus
from autopop.teams import secrets

SEND_SECONDS = 15
LEASE = timedelta(minutes=3)  # longer than a task may take
PAUSES = [timedelta(minutes=each) for each in (0.25, 1, 5, 15, 60, 180, 480, 720)]
_PENDING = Delivery.objects.filter(status=DeliveryStatus.PENDING)


class NotSent(Exception):
    """Its words go in the delivery log, so they quote neither an address nor a reply."""


def sweep() -> None:
    queue.wake_all(queue.DELIVER, _PENDING.filter(due_at__lte=clock.now()).values_list("pk", flat=True))


def send(*, delivery_id: int) -> None:
    if (delivery := claim(delivery_id)) is None:
        return
    try:
        _send(delivery)
    except (NotSent, PassingFault, Refused, CannotScore) as error:
        _end_attempt(delivery, str(error))
    except secrets.WrongKey as error:
        _end_attempt(delivery, f"The address cannot be read. {error}")
    except Exception as error:
        _end_attempt(delivery, f"Sending failed ({type(error).__name__}).")
    else:
        _end_attempt(delivery, "")


def claim(delivery_id: int) -> Delivery | None:
    """The count of attempts is the lease: only the worker that raised it last may end the attempt."""
    delivery = _PENDING.filter(pk=delivery_id).select_related("channel__team", "alert").first()
    if delivery is None:
        return None
    if delivery.alert and delivery.alert.deliveries.filter(
        channel=delivery.channel, status=DeliveryStatus.PENDING, pk__lt=delivery.pk
    ):
        return None  # An alert's end must not overtake its start.
    now = clock.now()
    free = _PENDING.filter(pk=delivery.pk, attempts=delivery.attempts, due_at__lte=now)
    if not free.update(attempts=F("attempts") + 1, due_at=now + LEASE):
        queue.wake(queue.DELIVER, delivery.pk, at=delivery.due_at)
        return None
    delivery.attempts += 1
    if delivery.attempts > len(PAUSES) + 2:
        _end_attempt(delivery, "Its attempts kept stopping the worker.")
        return None
    return delivery


def _end_attempt(delivery: Delivery, error: str) -> None:
    held, now = _PENDING.filter(pk=delivery.pk, attempts=delivery.attempts), clock.now()
    if error and delivery.event != DeliveryEvent.TEST and delivery.attempts <= len(PAUSES):
        due_at = now + PAUSES[delivery.attempts - 1]
        held.update(error=error, due_at=due_at)
        queue.wake(queue.DELIVER, delivery.pk, at=due_at)
        return
    held.update(error=error, status=DeliveryStatus.FAILED if error else DeliveryStatus.SENT, finished_at=now)
    following = _PENDING.filter(channel=delivery.channel, alert=delivery.alert)
    queue.wake_all(queue.DELIVER, following.values_list("pk", flat=True))


def _send(delivery: Delivery) -> None:
    channel = delivery.channel
    if channel.type == ChannelType.EMAIL:
        if not settings.HAS_EMAIL:
            raise NotSent("E-mail is not set up on this installation.")
        notices.email(delivery).send()
        return
    if channel.type == ChannelType.SLACK:
        body, headers = jsontext.encode(notices.slack(delivery)), {}
    else:
        body = jsontext.encode(notices.webhook(delivery))
        headers = notices.signed_headers(
            body,
            secret=secrets.decrypt(channel.encrypted_secret),
            message_id=f"msg_{delivery.message_id.hex}",
            timestamp=int(clock.now().timestamp()),
        )
    status = asyncio.run(_post(secrets.decrypt(channel.encrypted_url), headers, body))
    if not 200 <= status < 300:
        raise NotSent(f"{channel.host} answered {status}.")


async def _post(url: str, headers: Mapping[str, str], body: bytes) -> int:
    try:
        async with asyncio.timeout(SEND_SECONDS), outbound.client() as post:
            return (await post(url, headers, body)).status
    except TimeoutError:
        raise NotSent(f"There was no answer within {SEND_SECONDS} seconds.") from None
