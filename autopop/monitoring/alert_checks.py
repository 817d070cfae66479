"""The checks that open and end alerts, which the sweep runs once a minute."""

import logging
from collections.abc import Callable
from datetime import timedelta

from autopop.alerts import deliveries, incidents, score_drops, silence
from autopop.db import clock
from autopop.models import Alert, AlertKind, Delivery
from autopop.monitoring import overdue
from autopop.runs.remote import budget

logger = logging.getLogger(__name__)

KEPT_FOR = timedelta(days=180)


def close_orphans() -> None:
    """Close the alerts whose config or source was deleted in bulk, which sends no signal."""
    of_configs = Alert.objects.filter(kind__in=[AlertKind.CONFIG_FAILING, AlertKind.SCORE_DROP])
    of_configs.filter(config=None).exclude(cause="").update(cause="")
    incidents.close(of_configs.filter(config=None), "The config was deleted with its dataset.")
    failing = Alert.objects.filter(kind=AlertKind.CONFIG_FAILING, config__isnull=False)
    incidents.close(failing.filter(config__evaluators=None), "The config has no evaluators left.")
    incidents.close(
        Alert.objects.filter(kind=AlertKind.SOURCE_SILENT, source=None), "The source was deleted."
    )


def prune() -> None:
    long_ago = clock.now() - KEPT_FOR
    Alert.objects.filter(resolved_at__lt=long_ago).delete()
    Delivery.objects.filter(created_at__lt=long_ago).delete()


CHECKS: list[Callable[[], None]] = [
    deliveries.sweep,
    budget.sweep,
    silence.sweep,
    overdue.sweep,
    score_drops.sweep,
    close_orphans,
    prune,
]


def sweep() -> None:
    for check in CHECKS:
        try:
            check()
        except Exception:
            logger.exception("The check %s.%s failed", check.__module__, check.__name__)
