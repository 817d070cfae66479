"""Raises an alert when a source is silent during hours in which it is usually busy.

For example, a source that has had traffic every weekday from 9 to 17 sends nothing on a Tuesday after 10.
The alert opens once it has missed two whole hours, if such a gap is very unlikely by chance.
"""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import F, Q

from autopop.alerts import incidents
from autopop.db import clock
from autopop.db.counters import hour_of
from autopop.models import Alert, AlertKind, Source, TrafficBaseline

HOUR = timedelta(hours=1)
WEEK_HOURS = 7 * 24
WEEKS_KEPT = 4
MIN_BUSY_HOURS = 20
MIN_MISSED_HOURS = 2
MAX_CHANCE = 1e-4
RETIRED_AFTER = timedelta(days=14)


def is_unusual(hours: Collection[int], *, now: int) -> bool:
    """Whether the source should have had traffic since its last busy hour. Hours count from 1970."""
    busy, first = set(hours), min(hours)

    def was_busy(hour: int) -> bool:
        # The neighbouring hours must be busy too, which allows for the edges of a day and daylight saving.
        return {hour - 1, hour, hour + 1} <= busy

    def is_expected(hour: int) -> bool:
        weeks = [was_busy(each) for each in range(hour - WEEK_HOURS, first - 1, -WEEK_HOURS)]
        # With three weeks of history or more, one of them may have been a holiday or an outage.
        return any(weeks) and weeks.count(False) <= (len(weeks) >= 3)

    between = [hour + 1 in busy for hour in busy if hour + 2 in busy]
    chance_of_a_gap = (between.count(False) + 1) / (len(between) + 2)
    missed = sum(map(is_expected, range(max(hours) + 1, now)))
    is_busy = len(between) >= MIN_BUSY_HOURS
    return is_busy and missed >= MIN_MISSED_HOURS and chance_of_a_gap**missed < MAX_CHANCE


def sweep() -> None:
    now = clock.now()
    _record_busy_hours()
    retired_at = now - RETIRED_AFTER
    alerts = Alert.objects.filter(kind=AlertKind.SOURCE_SILENT)
    incidents.resolve(alerts.filter(source__last_received_at__gt=F("opened_at")))
    incidents.close(
        alerts.filter(source__last_received_at__lt=retired_at),
        f"The source is still silent after {RETIRED_AFTER.days} days, and is taken to be retired.",
    )
    quiet = TrafficBaseline.objects.filter(
        source__last_received_at__range=(retired_at, now - MIN_MISSED_HOURS * HOUR),
        checked_hour__lt=hour_of(now),
    )
    for baseline in quiet.filter(hours__len__gte=MIN_BUSY_HOURS):
        if is_unusual(baseline.hours, now=hour_of(now)):
            _open(baseline)
    quiet.update(checked_hour=hour_of(now))


def _record_busy_hours() -> None:
    is_new = Q(traffic_baseline=None) | Q(last_received_at__gte=F("traffic_baseline__last_hour") + HOUR)
    sources = Source.objects.filter(is_new, last_received_at__isnull=False)
    baselines = []
    for pk, received_at, hours in sources.values_list("pk", "last_received_at", "traffic_baseline__hours"):
        assert received_at is not None
        hour = hour_of(received_at)
        kept = [each for each in hours or [] if each > hour - WEEKS_KEPT * WEEK_HOURS]
        last_hour = datetime.fromtimestamp(hour * HOUR.seconds, UTC)
        baselines.append(TrafficBaseline(source_id=pk, hours=[*kept, hour], last_hour=last_hour))
    TrafficBaseline.objects.bulk_create(
        baselines, update_conflicts=True, unique_fields=["source"], update_fields=["hours", "last_hour"]
    )


@transaction.atomic
def _open(baseline: TrafficBaseline) -> None:
    # A locked source is receiving traffic at this moment, so it is skipped.
    source = Source.objects.locked(skip_locked=True).filter(pk=baseline.source_id).first()
    if source and source.last_received_at and hour_of(source.last_received_at) == baseline.hours[-1]:
        incidents.open_alert(
            team_id=source.team_id,
            kind=AlertKind.SOURCE_SILENT,
            subject=f"source/{source.pk}",
            message=f"Source {source} has sent nothing since {source.last_received_at:%Y-%m-%d %H:%M} UTC, "
            "though it is usually busy at these hours.",
            source=source,
        )
