"""The figures on a rule's page."""

from datetime import timedelta
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Trunc

from autopop.db import clock
from autopop.models import IngestionStatus, Rule
from autopop.rules import cursor
from autopop.templatetags.ui import counted
from autopop.views.charts import Chart, Point

MOST_COUNTED = 10_000
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def waiting(rule: Rule) -> list[str]:
    """How many sessions wait, in a phrase for each reason."""
    kept = rule.pending.filter(first_filter_id__isnull=False)
    pending = rule.pending.filter(first_filter_id=None)
    reasons: dict[str, QuerySet[Any]] = {
        "new or changed since the rule last read": cursor.unread(rule).filter(
            ~Exists(kept.filter(session=OuterRef("pk")))
        ),
        "held for the quiet period": pending.filter(is_capped=False),
        "held back by the daily cap": pending.filter(is_capped=True),
        "that matched before an edit": kept,
    }
    counts = {
        reason: sessions.values("pk")[: MOST_COUNTED + 1].aggregate(count=Count("pk"))["count"]
        for reason, sessions in reasons.items()
    }
    return [
        f"{'Over ' if count > MOST_COUNTED else ''}{counted(min(count, MOST_COUNTED), 'session')} {reason}"
        for reason, count in counts.items()
        if count
    ]


def history_chart(rule: Rule) -> Chart:
    """By the minute while the rule is young, and then by the hour, for up to a week."""
    now = clock.now()
    age, last = now - rule.created_at, now.replace(second=0, microsecond=0)
    unit, step = ("minute", MINUTE) if age < 2 * HOUR else ("hour", HOUR)
    if step == HOUR:
        last = last.replace(minute=0)
    times = [last - step * back for back in reversed(range(min(max(age // step + 2, 24), 7 * 24)))]
    totals = (
        rule.history.filter(ended_at__gte=times[0])
        .values(time=Trunc("started_at", unit))
        .annotate(
            new=Sum("added"),
            again=Sum("refreshed"),
            errors=Count("pk", filter=Q(status=IngestionStatus.ERROR)),
        )
    )
    values = {each["time"]: [int(each["new"]), int(each["again"]), each["errors"]] for each in totals}
    points = [Point(time, values.get(time, [0, 0, 0])) for time in times]
    series = ["Rows added", "Rows updated", "Errors"]
    return Chart("history-chart", f"Rows and errors by the {unit}", series, points, step)
