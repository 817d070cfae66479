"""What an e-mail, a Slack message and a webhook say. Users' text stays text in each."""

import base64
import hmac
from html import escape
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage

from autopop.models import Alert, Delivery, DeliveryEvent

TEST_MESSAGE = "This is a test. Alerts will arrive here."
SECRET_PREFIX = "whsec_"


def link_to(alert: Alert) -> str:
    return settings.BASE_URL + (
        (alert.cause and alert.cause_url) or alert.rows_url or alert.get_absolute_url()
    )


def email(delivery: Delivery) -> EmailMessage:
    title, text, link = _title_text_link(delivery)
    return EmailMessage(title, f"{text}\n\n{link}\n", to=delivery.channel.recipients)


def slack(delivery: Delivery) -> dict[str, Any]:
    title, text, link = _title_text_link(delivery)
    message = f"{title}\n{text[:500]}"  # Escaped, it stays under Slack's 3,000 characters.
    return {
        "text": escape(title, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {
                "type": "section",
                "text": {"type": "plain_text", "text": escape(message, quote=False), "emoji": False},
            },
            {
                "type": "section",
                "text": {"type": "mrkdwn", "text": f"<{escape(link)}|Open in autopop>", "verbatim": True},
            },
        ],
    }


def webhook(delivery: Delivery) -> dict[str, Any]:
    _, text, link = _title_text_link(delivery)
    data: dict[str, Any] = {"team": delivery.channel.team.name, "message": text, "url": link}
    if alert := delivery.alert:
        has_ended = delivery.event != DeliveryEvent.OPENED
        data |= {"id": alert.pk, "kind": alert.kind, "opened_at": alert.opened_at}
        data["resolved_at"] = alert.resolved_at if has_ended else None
        data["resolution"] = alert.resolution if has_ended else ""
    return {"type": delivery.event, "timestamp": delivery.created_at, "data": data}


def signed_headers(body: bytes, *, secret: str, message_id: str, timestamp: int) -> dict[str, str]:
    """The headers that sign a request by the Standard Webhooks scheme."""
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }


def _title_text_link(delivery: Delivery) -> tuple[str, str, str]:
    """The title needs no escaping, since its only variable part is the team's name, which is a slug."""
    title, alert = f"[autopop/{delivery.channel.team}] {delivery.get_event_display()}", delivery.alert
    if alert is None:
        return title, TEST_MESSAGE, settings.BASE_URL + delivery.channel.get_absolute_url()
    text = alert.text
    if delivery.event != DeliveryEvent.OPENED and alert.resolution:
        text = f"{alert.resolution}\nThe alert was: {alert.text}"
    return f"{title}: {alert.get_kind_display()}", text, link_to(alert)
