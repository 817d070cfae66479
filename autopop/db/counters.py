"""Counters for metrics and charts, which commit in the same transaction as what they count.

A writer only inserts an increment, so writers never wait for each other. The sweep adds the increments to
the hourly counts and the totals.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.db.models import Q, Sum

from autopop.db import clock, prepared
from autopop.models import HourlyCount, Metric, MetricIncrement, MetricTotal, Team

HOURS_KEPT_FOR = timedelta(days=90)

_ADD = """
INSERT INTO autopop_metricincrement (team_id, metric, hour, amount)
SELECT %s::bigint, * FROM unnest(%s::text[], %s::int[], %s::bigint[])
"""
_FOLD = """
WITH taken AS (DELETE FROM autopop_metricincrement RETURNING *),
hourly AS (
    INSERT INTO autopop_hourlycount (team_id, hour, metric, amount)
    SELECT team_id, hour, metric, sum(amount) FROM taken WHERE hour IS NOT NULL GROUP BY 1, 2, 3
    ON CONFLICT (team_id, hour, metric) DO UPDATE SET amount = autopop_hourlycount.amount + excluded.amount
)
INSERT INTO autopop_metrictotal (metric, amount) SELECT metric, sum(amount) FROM taken GROUP BY 1
ON CONFLICT (metric) DO UPDATE SET amount = autopop_metrictotal.amount + excluded.amount
"""


def add(team_id: int, amounts: Mapping[Metric, int]) -> None:
    _insert(team_id, [(metric, None, amount) for metric, amount in amounts.items() if amount])


def add_at(team_id: int, times: Mapping[Metric, Iterable[datetime]]) -> None:
    """Count one for each time, in its hour on the team's charts."""
    hours = {metric: Counter(map(hour_of, moments)) for metric, moments in times.items()}
    _insert(team_id, [(metric, *each) for metric, counts in hours.items() for each in counts.items()])


def hour_of(moment: datetime) -> int:
    return int(moment.timestamp() // 3600)


def totals() -> Counter[str]:
    # One query, so that a sweep cannot move a count from one table to the other in between.
    recent = MetricIncrement.objects.values_list("metric").annotate(Sum("amount"))
    sums: Counter[str] = Counter()
    for metric, amount in MetricTotal.objects.values_list("metric", "amount").union(recent, all=True):
        sums[metric] += int(amount)
    return sums


def by_hour(team_id: int, *, since: datetime, until: datetime) -> list[tuple[str, int, int]]:
    """Tuples of metric, hour and amount. The same metric and hour may come twice, and must then be added."""
    wanted = Q(team_id=team_id, hour__gte=hour_of(since), hour__lt=hour_of(until))
    recent = MetricIncrement.objects.filter(wanted).values_list("metric", "hour").annotate(Sum("amount"))
    folded = HourlyCount.objects.filter(wanted).values_list("metric", "hour", "amount")
    return [(metric, hour, int(amount)) for metric, hour, amount in folded.union(recent, all=True)]


@transaction.atomic
def fold() -> None:
    with connection.cursor() as cursor:
        # Two sweeps at once could deadlock on the sums.
        cursor.execute("SELECT pg_try_advisory_xact_lock(hashtext('autopop_metricincrement'))")
        if not cursor.fetchone()[0]:
            return
        cursor.execute(_FOLD)
    is_old = Q(hour__lt=hour_of(clock.now() - HOURS_KEPT_FOR))
    HourlyCount.objects.filter(is_old | ~Q(team_id__in=Team.objects.values("pk"))).delete()


def _insert(team_id: int, increments: list[tuple[Metric, int | None, int]]) -> None:
    if increments:
        metrics, hours, amounts = zip(*increments, strict=True)
        prepared.rows(_ADD, team_id, list(map(str, metrics)), list(hours), list(amounts))
