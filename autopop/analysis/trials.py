"""What an experiment's results say of its rows, each of which may have been answered several times.

Trials of one row are not independent, so intervals count rows. If 10 rows pass 24 of their 30 trials, the
interval is that of 8 in 10.
"""

from dataclasses import dataclass

from django.db.models import Avg, Count, Q, QuerySet, StdDev

from autopop.analysis import stats
from autopop.models import EvaluationResult


@dataclass(frozen=True)
class RowFigures:
    count: int  # The rows with a scored trial.
    flaky: int  # Those that passed in one trial and failed in another.
    interval: stats.Interval | None  # of the pass rate
    mean_interval: stats.Interval | None


def by_row(scored: QuerySet[EvaluationResult]) -> RowFigures:
    """Takes one evaluator's scored results in one run."""
    rows = scored.values("row_version").annotate(
        passes=Count("pk", filter=Q(passed=True)),
        fails=Count("pk", filter=Q(passed=False)),
        row_mean=Avg("score"),
    )
    found = rows.aggregate(
        count=Count("row_version"),
        flaky=Count("row_version", filter=Q(passes__gt=0, fails__gt=0)),
        judged=Count("row_version", filter=Q(passes__gt=0) | Q(fails__gt=0)),
        measured=Count("row_mean"),
        deviation=StdDev("row_mean", sample=True),
    )
    # The intervals are about the figures that the run shows, which are over all trials.
    shown = scored.aggregate(
        passes=Count("pk", filter=Q(passed=True)), verdicts=Count("passed"), mean=Avg("score")
    )
    rate = shown["passes"] / (shown["verdicts"] or 1)
    return RowFigures(
        found["count"],
        found["flaky"],
        stats.rate_interval(rate * found["judged"], found["judged"]),
        stats.mean_interval(mean=shown["mean"], deviation=found["deviation"], count=found["measured"]),
    )
