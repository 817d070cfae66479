"""Records which clusters of workers are alive, on any machine."""

import os
import socket
from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from autopop.db import prepared
from autopop.models import Heartbeat

CLUSTERS = ("quick", "slow")
INTERVAL_SECONDS = 5
DEAD_AFTER = timedelta(seconds=20)
PRUNE_AFTER = timedelta(hours=1)
_RUNNING = "SELECT cluster FROM autopop_heartbeat WHERE seen_at > statement_timestamp() - %s::interval"


def beat(cluster: str, *, workers: int, busy: int) -> None:
    Heartbeat.objects.bulk_create(
        [Heartbeat(**_identity(cluster), workers=workers, busy=busy, seen_at=Now())],
        update_conflicts=True,
        unique_fields=["machine", "cluster", "pid"],
        update_fields=["workers", "busy", "seen_at"],
    )


def remove(cluster: str) -> None:
    Heartbeat.objects.filter(**_identity(cluster)).delete()


def alive() -> QuerySet[Heartbeat]:
    return Heartbeat.objects.filter(seen_at__gt=Now() - DEAD_AFTER)


def missing_clusters() -> list[str]:
    running = {cluster for (cluster,) in prepared.rows(_RUNNING, DEAD_AFTER)}
    return [cluster for cluster in CLUSTERS if cluster not in running]


def prune() -> None:
    Heartbeat.objects.filter(seen_at__lt=Now() - PRUNE_AFTER).delete()


def _identity(cluster: str) -> dict[str, str | int]:
    return {"machine": socket.gethostname(), "cluster": cluster, "pid": os.getpid()}
