"""Gives a score alert its likely cause, in words that may be delivered outside autopop."""

import logging
import re
from contextlib import suppress
from datetime import datetime

from autopop.analysis import causes
from autopop.datasets import facets
from autopop.db import clock
from autopop.errors import TooSlow, is_outage
from autopop.models import Alert, AlertKind, Delivery, DeliveryEvent

logger = logging.getLogger(__name__)

QUERY_SECONDS = 20
MIN_USERS = 10
# An app sets these. A column, a label or a topic's name may be conversation text.
NAMED_KINDS = ("model", "tags", "tool", facets.METADATA)
IDENTIFIER = re.compile(r"[\w.:/+-]{1,64}", re.ASCII)


def start_of(alert: Alert) -> causes.Start:
    since = clock.in_utc(datetime.fromisoformat(alert.row_search["since"]))
    return causes.Start(since, int(alert.row_search.get("from_row", 0)))


def explain(*, alert_id: int) -> None:
    """Searches for the cause of an open alert that has none. A failure leaves it without one."""
    unexplained = Alert.objects.filter(
        pk=alert_id, kind=AlertKind.SCORE_DROP, resolved_at=None, row_search__has_key="since"
    ).exclude(cause__gt="")
    alert = unexplained.first()
    if not (alert and alert.rows_url and alert.config and alert.evaluator):
        return
    # An erasure during the search replaces this null, so that what was read before it is not stored.
    unexplained.update(cause=None)
    sentence = ""
    try:
        query = causes.query(alert.config, alert.evaluator, start_of(alert))
        with suppress(TooSlow), clock.time_limit(QUERY_SECONDS):
            found = causes.compute(**query.arguments)
            if found.causes:
                sentence = found.sentence(found.causes[0], public_name(found.causes[0]))
        if sentence:
            query.read()  # A worker gets the answer ready for the page that the alert links to.
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Could not find the cause of alert %s", alert_id)
    Alert.objects.filter(pk=alert_id, cause=None).update(cause=sentence)


def explain_before_sending(*, delivery_id: int) -> None:
    first = Delivery.objects.filter(pk=delivery_id, event=DeliveryEvent.OPENED, attempts=0)
    if alert_id := first.values_list("alert", flat=True).first():
        explain(alert_id=alert_id)


def public_name(cause: causes.Cause) -> str:
    """Names the group only if its value is an identifier that many users share."""
    kind, _, key = cause.by.partition(".")
    is_common = cause.users >= MIN_USERS
    if key and not (is_common and IDENTIFIER.fullmatch(key)):
        return f"one {kind} value"
    if cause.group is None or (kind in NAMED_KINDS and is_common and IDENTIFIER.fullmatch(cause.group)):
        return causes.name_of(cause.by, cause.group)
    return (
        f"one value of {key}" if kind in (facets.METADATA, facets.COLUMN) else f"one {causes.noun(cause.by)}"
    )
