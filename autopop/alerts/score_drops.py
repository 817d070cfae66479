"""Watching each evaluator's scores in each config."""

from datetime import UTC, datetime, timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from autopop import clock, queue
from autopop.alerts import falls, incidents, readings
from autopop.alerts.readings import Reading
from autopop.models import (
    ACTIVE_STATUSES,
    Alert,
    AlertKind,
    ConfigEvaluator,
    EvaluationConfig,
    EvaluationRun,
    RunEvaluator,
    RunStatus,
    RunType,
    ScoreWatch,
    WatchMode,
)
from autopop.teams import audit, flags

SETTINGS = ["mode", "threshold", "min_rows"]
CALM_TO_RESOLVE = timedelta(hours=1)


def watches_of(config: EvaluationConfig) -> list[ScoreWatch]:
    """One for each of its evaluators. One that is not stored yet has the defaults."""
    stored = {watch.evaluator_id: watch for watch in config.watches.select_related("evaluator")}
    return [
        stored.get(use.evaluator_id) or ScoreWatch(config=config, evaluator=use.evaluator)
        for use in config.evaluators.select_related("evaluator")
    ]


def watch_named(config: EvaluationConfig, evaluator: str) -> ScoreWatch | None:
    return next((watch for watch in watches_of(config) if watch.evaluator.name == evaluator), None)


@transaction.atomic
def save_watch(watch: ScoreWatch) -> ScoreWatch:
    watch.clean_fields()
    if watch.mode == WatchMode.THRESHOLD and watch.threshold is None:
        raise ValidationError({"threshold": "Give the threshold, such as 0.8 for a pass rate of 80%."})
    if watch.mode == WatchMode.THRESHOLD and not 0 <= (watch.threshold or 0) <= 1 and _has_pass_rate(watch):
        raise ValidationError({"threshold": "A pass rate goes from 0 to 1. For 80%, give 0.8."})
    list(EvaluationConfig.with_deleted.locked().filter(pk=watch.config_id))
    stored, _ = watch.config.watches.get_or_create(evaluator=watch.evaluator)
    before, after = ({name: getattr(each, name) for name in SETTINGS} for each in (stored, watch))
    if before != after:
        watch.config.watches.filter(pk=stored.pk).update(**after, seen_run=0)
        incidents.resolve(_alerts(watch))
        dataset = watch.config.dataset
        subject = f"{dataset}/{watch.config}/{watch.evaluator}"
        audit.record(dataset.team_id, "score_alert.changed", subject, before=before, after=after)
    return watch


def _has_pass_rate(watch: ScoreWatch) -> bool:
    return watch.config.tallies.filter(Q(passed__gt=0) | Q(failed__gt=0), evaluator=watch.evaluator).exists()


def sweep() -> None:
    """Wake the configs that may have new results, and those with an alert to resolve."""
    runs = EvaluationRun.objects.filter(config=OuterRef("config")).order_by("-pk")
    seen = ScoreWatch.objects.filter(
        Q(seen_run=OuterRef("newest_run")) | Q(mode=WatchMode.OFF),
        config=OuterRef("config"),
        evaluator=OuterRef("evaluator"),
    )
    uses = ConfigEvaluator.objects.annotate(newest_run=Subquery(runs.values("pk")[:1]))
    unseen = uses.filter(~Exists(seen), newest_run__isnull=False).values_list("config", flat=True)
    alerting = Alert.objects.filter(kind=AlertKind.SCORE_DROP, resolved_at=None, config__isnull=False)
    queue.wake_all(queue.CHECK_SCORES, [*unseen, *alerting.values_list("config", flat=True)])


@transaction.atomic
def check(*, config_id: int) -> None:
    config = EvaluationConfig.with_deleted.locked().select_related("dataset").filter(pk=config_id).first()
    if config is None:
        return
    uses = {use.evaluator_id: use for use in config.evaluators.select_related("evaluator__current")}
    is_on = flags.is_on(flags.EVALUATIONS, config.dataset.team_id)
    watches = [watch for watch in watches_of(config) if is_on and watch.mode != WatchMode.OFF]
    alerts = config.alerts.filter(kind=AlertKind.SCORE_DROP)
    incidents.resolve(alerts.exclude(evaluator__in=[watch.evaluator_id for watch in watches]))
    newest_run = config.runs.order_by("-pk").values_list("pk", flat=True).first() or 0
    is_busy, now = config.runs.filter(status__in=ACTIVE_STATUSES).exists(), clock.now()
    for watch in watches:
        _note_basis(watch, uses[watch.evaluator_id], now)
        judge = _against_threshold if watch.mode == WatchMode.THRESHOLD else _against_baseline
        judge(watch, readings.read(watch, now=now), now)
        watch.seen_run = 0 if is_busy else newest_run
        watch.save()


def _note_basis(watch: ScoreWatch, use: ConfigEvaluator, now: datetime) -> None:
    """Scores by another version or mapping are no baseline, until a full run has replaced them."""
    version = use.evaluator.version
    basis = {"version": version.pk, "mapping": use.column_mapping}
    if not watch.basis:
        earlier = RunEvaluator.objects.filter(run__config=watch.config, version__evaluator=use.evaluator)
        if version.number > 1 and earlier.exclude(version=version).exists():
            watch.basis_since = version.created_at
    elif watch.basis != basis:
        watch.basis_since = version.created_at if watch.basis["mapping"] == use.column_mapping else now
        incidents.resolve(_alerts(watch))
    watch.basis = basis
    if watch.basis_since:
        rescored = watch.config.runs.filter(
            type=RunType.FULL,
            repeats=None,
            status__in=[RunStatus.COMPLETED, RunStatus.PARTIAL],
            created_at__gte=watch.basis_since,
        )
        if (now - watch.basis_since).total_seconds() > falls.HORIZON or rescored.exists():
            watch.basis_since = None


def _against_baseline(watch: ScoreWatch, reading: Reading, now: datetime) -> None:
    series, seconds = reading.series, now.timestamp()
    if watch.fell_at and watch.baseline is not None and _alerts(watch).exists():
        watch.low_at, since, baseline = now, watch.fell_at.timestamp(), reading.share(watch.baseline)
        if falls.has_recovered(series, since, baseline, now=seconds, min_rows=watch.min_rows):
            incidents.resolve(_alerts(watch))
        return
    after = watch.low_at.timestamp() if watch.low_at else 0
    if fall := falls.find_fall(series, now=seconds, min_rows=watch.min_rows, after=after):
        before, mean = reading.score(fall.baseline), reading.score(fall.mean)
        change = (
            f"fell from {reading.words(before)} to {reading.words(mean)} in the newest {fall.rows:,} rows"
        )
        _open(watch, reading, change, start=fall.start, below=before)


def _against_threshold(watch: ScoreWatch, reading: Reading, now: datetime) -> None:
    assert watch.threshold is not None
    series = reading.series
    start = series.last(watch.min_rows)
    # Rounded, so that a mean that is exactly at the threshold is not below it.
    if start >= 0 and (mean := round(reading.score(series.mean(start)), 9)) < watch.threshold:
        watch.low_at = now
        if series.is_live(now.timestamp()):
            change = (
                f"is {reading.words(mean)} in the newest {series.count(start):,} rows, "
                f"below the threshold of {reading.words(watch.threshold)}"
            )
            _open(watch, reading, change, start=start, below=watch.threshold)
    elif not watch.low_at or now - watch.low_at >= CALM_TO_RESOLVE:
        incidents.resolve(_alerts(watch))


def _open(watch: ScoreWatch, reading: Reading, change: str, *, start: int, below: float) -> None:
    watch.fell_at, watch.baseline = datetime.fromtimestamp(reading.series.times[start], UTC), below
    config, measure = watch.config, "pass rate" if reading.is_pass_rate else "mean score"
    low_rows = {"outcome": "failed"} if reading.is_pass_rate else {"score_max": f"{below:.6g}"}
    incidents.open_alert(
        team_id=config.dataset.team_id,
        kind=AlertKind.SCORE_DROP,
        subject=f"config/{config.pk}/evaluator/{watch.evaluator_id}",
        message=f"The {measure} of {watch.evaluator} in {config.dataset}/{config} {change}.",
        row_search=low_rows | reading.rows_from(start),
        config=config,
        evaluator=watch.evaluator,
    )


def _alerts(watch: ScoreWatch) -> QuerySet[Alert]:
    return watch.config.alerts.filter(kind=AlertKind.SCORE_DROP, evaluator=watch.evaluator, resolved_at=None)
