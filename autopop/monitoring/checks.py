"""What the sweep does for alerts, once a minute."""

import logging
from collections.abc import Callable
from datetime import timedelta

from django.db.models import Q

from autopop import clock
from autopop.alerts import deliveries, incidents, score_drops, silence
from autopop.models import Alert, AlertKind, Delivery
from autopop.monitoring import overdue
from autopop.runs import budget

logger = logging.getLogger(__name__)

KEPT_FOR = timedelta(days=180)


def resolve_orphans() -> None:
    """For subjects that went with a dataset, or in a batch that sent no signal."""
    of_configs = Q(kind__in=[AlertKind.CONFIG_FAILING, AlertKind.SCORE_DROP], config=None)
    incidents.resolve(Alert.objects.filter(of_configs | Q(kind=AlertKind.SOURCE_SILENT, source=None)))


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
    resolve_orphans,
    prune,
]


def sweep() -> None:
    for check in CHECKS:
        try:
            check()
        except Exception:
            logger.exception("The check %s.%s failed", check.__module__, check.__name__)
