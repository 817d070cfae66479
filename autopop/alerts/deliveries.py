"""Sending a delivery under a lease, outside any transaction. One may arrive twice, but none is lost."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from smtplib import SMTPDataError, SMTPRecipientsRefused

from django.conf import settings
from django.db.models import F, QuerySet

from autopop import outbound
from autopop.alerts import payloads
from autopop.db import clock, leases, queue
from autopop.evaluators.base import CannotScore
from autopop.evaluators.remote import SetupError, TransientError
from autopop.models import ChannelType, Delivery, DeliveryEvent, DeliveryStatus
from autopop.teams import secrets
from autopop.text import jsontext

SEND_SECONDS = 15
PAUSES = [timedelta(minutes=each) for each in (0.25, 1, 5, 15, 60, 180, 480, 720)]
_PENDING = Delivery.objects.filter(status=DeliveryStatus.PENDING)


class NotSent(Exception):
    """Its words go in the delivery log, so they quote neither a URL nor a reply's text."""


def sweep() -> None:
    queue.wake_all(queue.DELIVER, _PENDING.filter(due_at__lte=clock.now()).values_list("pk", flat=True))


def send(*, delivery_id: int) -> None:
    if (delivery := claim(delivery_id)) is None:
        return
    try:
        _send(delivery)
    except (NotSent, TransientError, SetupError, CannotScore) as error:
        _end_attempt(delivery, str(error))
    except secrets.WrongKey as error:
        _end_attempt(delivery, f"The address cannot be read. {error}")
    except Exception as error:
        _end_attempt(delivery, f"Sending failed ({type(error).__name__}).")
    else:
        _end_attempt(delivery, "")


def claim(delivery_id: int) -> Delivery | None:
    pending = _PENDING.filter(pk=delivery_id).select_related("channel__team", "alert")
    delivery, now = pending.first(), clock.now()
    # The notice that an alert has ended must not overtake the notice that it started.
    if delivery is None or _unfinished_before(delivery).filter(sent_to=[]):
        return None
    if delivery.due_at > now:
        queue.wake(queue.DELIVER, delivery.pk, at=delivery.due_at)
        return None
    delivery = leases.claim(pending.filter(due_at__lte=now), task=queue.DELIVER, attempts=F("attempts") + 1)
    if delivery and delivery.keeps_crashing:
        _end_attempt(delivery, "Its attempts kept stopping the worker.")
        return None
    return delivery


def _unfinished_before(delivery: Delivery) -> QuerySet[Delivery]:
    if delivery.alert is None:
        return _PENDING.none()
    return _PENDING.filter(alert=delivery.alert, channel=delivery.channel, pk__lt=delivery.pk)


def _end_attempt(delivery: Delivery, error: str) -> None:
    now = clock.now()
    if error and delivery.event != DeliveryEvent.TEST and delivery.attempts <= len(PAUSES):
        due_at = now + PAUSES[delivery.attempts - 1]
        leases.release(delivery, error=error, due_at=due_at)
        queue.wake(queue.DELIVER, delivery.pk, at=due_at)
        return
    status = DeliveryStatus.FAILED if error else DeliveryStatus.SENT
    leases.release(delivery, error=error, status=status, finished_at=now)
    following = _PENDING.filter(channel=delivery.channel, alert=delivery.alert)
    queue.wake_all(queue.DELIVER, following.values_list("pk", flat=True))


def _send(delivery: Delivery) -> None:
    channel = delivery.channel
    if channel.type == ChannelType.EMAIL:
        _send_email(delivery)
        return
    if channel.type == ChannelType.SLACK:
        body, headers = jsontext.encode(payloads.slack(delivery)), {}
    else:
        body = jsontext.encode(payloads.webhook(delivery))
        headers = payloads.signed_headers(
            body,
            secret=secrets.decrypt(channel.encrypted_secret),
            message_id=f"msg_{delivery.message_id.hex}",
            timestamp=int(clock.now().timestamp()),
        )
    status = asyncio.run(_post(secrets.decrypt(channel.encrypted_url), headers, body))
    if not 200 <= status < 300:
        raise NotSent(f"{channel.host} answered {status}.")


def _send_email(delivery: Delivery) -> None:
    """One mail for each recipient, because Django hides a refusal of only some of a mail's recipients."""
    if not settings.HAS_EMAIL:
        raise NotSent("E-mail is not set up on this installation.")
    earlier, problems = list(_unfinished_before(delivery)), []
    for recipient in dict.fromkeys(delivery.channel.recipients):
        if recipient in delivery.sent_to:
            continue
        if any(recipient not in each.sent_to for each in earlier):
            problems.append(f"{recipient} must get the alert's start first.")
            continue
        message = payloads.email(delivery)
        message.extra_headers["To"], message.to = ", ".join(message.to), [recipient]
        try:
            message.send()
        except SMTPRecipientsRefused as refusal:
            [(code, _)] = refusal.recipients.values()
            problems.append(f"The mail server refused {recipient} ({code}).")
        except SMTPDataError as refusal:
            problems.append(f"The mail server refused {recipient} ({refusal.smtp_code}).")
        else:
            # Stored at once, so that no retry sends it again, even after a crash.
            delivery.sent_to.append(recipient)
            Delivery.objects.filter(pk=delivery.pk).update(sent_to=delivery.sent_to)
    if problems:
        raise NotSent(" ".join(problems))


async def _post(url: str, headers: Mapping[str, str], body: bytes) -> int:
    try:
        async with asyncio.timeout(SEND_SECONDS), outbound.client() as post:
            return (await post(url, headers, body)).status
    except TimeoutError:
        raise NotSent(f"There was no answer within {SEND_SECONDS} seconds.") from None
