"""Watching each evaluator's scores in each config."""

from datetime import UTC, datetime, timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from autopop.alerts import drop_detection, incidents, recent_scores
from autopop.alerts.recent_scores import RecentScores
from autopop.db import clock, queue
from autopop.evaluators import KINDS
from autopop.evaluators.scores import Scores, scores_of
from autopop.models import (
    ACTIVE_STATUSES,
    Alert,
    AlertKind,
    ConfigEvaluator,
    EvaluationConfig,
    EvaluationRun,
    MonitorMode,
    RunEvaluator,
    RunStatus,
    RunType,
    ScoreMonitor,
)
from autopop.teams import audit, flags

SETTINGS = ["mode", "threshold", "min_rows"]
CALM_TO_RESOLVE = timedelta(hours=1)
STILL_HIGH = 1.2  # times the baseline
HORIZON = timedelta(seconds=drop_detection.HORIZON)
_BASIS_CHANGES = {
    "version": "{evaluator} has a new version",
    "mapping": "The column mapping of {evaluator} was changed",
    "candidate": "The config's candidate was changed",
}


def monitors_of(config: EvaluationConfig) -> list[ScoreMonitor]:
    """One for each of its evaluators. One that is not stored yet has the defaults."""
    stored = {watch.evaluator_id: watch for watch in config.watches.select_related("evaluator__current")}
    return [
        stored.get(use.evaluator_id) or ScoreMonitor(config=config, evaluator=use.evaluator)
        for use in config.evaluators.select_related("evaluator__current")
    ]


def monitor_named(config: EvaluationConfig, evaluator: str) -> ScoreMonitor | None:
    return next((watch for watch in monitors_of(config) if watch.evaluator.name == evaluator), None)


@transaction.atomic
def save_monitor(watch: ScoreMonitor) -> ScoreMonitor:
    watch.clean_fields()
    if problem := threshold_problem(watch):
        raise ValidationError({"threshold": problem})
    list(EvaluationConfig.with_deleted.locked().filter(pk=watch.config_id))
    stored, _ = watch.config.watches.get_or_create(evaluator=watch.evaluator)
    before, after = ({name: getattr(each, name) for name in SETTINGS} for each in (stored, watch))
    if before != after:
        for name, value in after.items():
            setattr(stored, name, value)
        _follow_change(stored, has_new_mode=before["mode"] != after["mode"])
        stored.seen_run = 0
        stored.save()
        dataset = watch.config.dataset
        subject = f"{dataset}/{watch.config}/{watch.evaluator}"
        audit.record(dataset.team_id, "score_alert.changed", subject, before=before, after=after)
    return watch


def threshold_problem(watch: ScoreMonitor, *, is_pass_rate: bool | None = None) -> str:
    """Why its threshold cannot be used, if it needs one. An edit to the evaluator can bring this about."""
    if watch.mode != MonitorMode.THRESHOLD:
        return ""
    if watch.threshold is None:
        return "Give the threshold, such as 0.8 for a pass rate of 80%."
    scores = _scores(watch, is_pass_rate)
    if not scores.has_numbers:
        return f"{watch.evaluator} gives only labels. To get a pass rate, choose its passing labels."
    if scores.low <= watch.threshold <= scores.high:
        return ""
    if scores.has_verdicts:
        return "A pass rate goes from 0 to 1. For 80%, give 0.8."
    return f"The scores of {watch.evaluator} go from {scores.low:g} to {scores.high:g}."


def alerts_on_rise(watch: ScoreMonitor) -> bool:
    return watch.lower_is_better and not _scores(watch, None).has_verdicts


def _scores(watch: ScoreMonitor, is_pass_rate: bool | None) -> Scores:
    version = watch.evaluator.version
    scores = scores_of(KINDS[version.kind].model_validate(version.settings))
    if is_pass_rate is None and scores.has_verdicts is None:
        newest = RunEvaluator.objects.filter(version=version, scored__gt=0).last()
        is_pass_rate = newest is not None and newest.pass_rate is not None
    return Scores(has_verdicts=True) if is_pass_rate else scores


def _follow_change(watch: ScoreMonitor, *, has_new_mode: bool) -> None:
    """An open alert outlasts a change of settings, unless the new ones would not have opened it."""
    if _alerts(watch).exists():
        reading = _read(watch, clock.now())
        if has_new_mode or (watch.mode == MonitorMode.THRESHOLD and not _is_past_threshold(watch, reading)):
            is_off = watch.mode == MonitorMode.OFF
            reason = "The alert was switched off." if is_off else "The alert's settings were changed."
            _close(watch, reason, reading)
    if has_new_mode:
        watch.low_at = None


def sweep() -> None:
    """Wake the configs that may have new results, and those with an alert that may end."""
    runs = EvaluationRun.objects.filter(config=OuterRef("config")).order_by("-pk")
    seen = ScoreMonitor.objects.filter(
        Q(seen_run=OuterRef("newest_run")) | Q(mode=MonitorMode.OFF),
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
    alerts, now = config.alerts.filter(kind=AlertKind.SCORE_DROP, resolved_at=None), clock.now()
    uses = {use.evaluator_id: use for use in config.evaluators.select_related("evaluator__current")}
    for alert in alerts.exclude(evaluator__in=uses):
        reason = f"{alert.evaluator} is no longer in {config.dataset}/{config}."
        incidents.close(alerts.filter(pk=alert.pk), reason)
        config.watches.filter(evaluator=alert.evaluator).update(low_at=None, seen_run=0)
    if not flags.is_on(flags.EVALUATIONS, config.dataset.team_id):
        # Nothing is scored meanwhile, so an open alert is still true.
        incidents.close(alerts.filter(opened_at__lt=now - HORIZON), "Evaluations are switched off.")
        return
    newest_run = config.runs.order_by("-pk").values_list("pk", flat=True).first() or 0
    is_busy = config.runs.filter(status__in=ACTIVE_STATUSES).exists()
    for watch in monitors_of(config):
        if watch.mode != MonitorMode.OFF:
            _note_basis(watch, uses[watch.evaluator_id], now)
            _judge(watch, now)
            watch.seen_run = 0 if is_busy else newest_run
            watch.save()


def _note_basis(watch: ScoreMonitor, use: ConfigEvaluator, now: datetime) -> None:
    """Scores by another version or mapping are no baseline, until a full run has replaced them."""
    version = use.evaluator.version
    basis = {"version": version.pk, "mapping": use.column_mapping, "candidate": watch.config.candidate}
    if not watch.basis:
        earlier = RunEvaluator.objects.filter(run__config=watch.config, version__evaluator=use.evaluator)
        if version.number > 1 and earlier.exclude(version=version).exists():
            watch.basis_since = version.created_at
    elif changed := [name for name, value in basis.items() if watch.basis.get(name, value) != value]:
        # Another candidate's results leave the totals by themselves.
        if changed != ["candidate"]:
            watch.basis_since = now if "mapping" in changed else version.created_at
        change = _BASIS_CHANGES[changed[0]].format(evaluator=watch.evaluator)
        _close(watch, f"{change}, so new scores cannot be compared with the earlier ones.")
    watch.basis = basis
    if watch.basis_since:
        rescored = watch.config.runs.filter(
            type=RunType.FULL,
            repeats=None,
            status__in=[RunStatus.COMPLETED, RunStatus.PARTIAL],
            created_at__gte=watch.basis_since,
        )
        if now - watch.basis_since > HORIZON or rescored.exists():
            watch.basis_since = None


def _read(watch: ScoreMonitor, now: datetime) -> RecentScores:
    # A threshold applies to the plain mean.
    return recent_scores.read(watch, now=now, caps_outliers=watch.mode == MonitorMode.BASELINE)


def _judge(watch: ScoreMonitor, now: datetime) -> None:
    reading = _read(watch, now)
    is_unusable = bool(threshold_problem(watch, is_pass_rate=reading.is_pass_rate))
    if alert := _alerts(watch).first():
        if is_unusable and watch.baseline == watch.threshold:
            _close(watch, "The alert's threshold does not fit the evaluator's scores.", reading)
        elif watch.fell_at and not _has_scores_since(reading, watch.fell_at):
            _close(watch, "The alert's rows no longer have scores, or are too old to count.", reading)
        elif ("score_min" in alert.row_search) != reading.lower_is_better:
            _close(watch, f"{'Lower' if reading.lower_is_better else 'Higher'} is now better.", reading)
    if watch.mode == MonitorMode.THRESHOLD and not is_unusable:
        _against_threshold(watch, reading, now)
    else:
        _against_baseline(watch, reading, now)


def _has_scores_since(reading: RecentScores, moment: datetime) -> bool:
    if not reading.series.times:
        return False
    is_whole_hour = not reading.row_ids[-1]
    return reading.series.times[-1] + 3600 * is_whole_hour >= moment.timestamp()


def _against_baseline(watch: ScoreMonitor, reading: RecentScores, now: datetime) -> None:
    series, seconds = reading.series, now.timestamp()
    if watch.fell_at and watch.baseline is not None and _alerts(watch).exists():
        watch.low_at, since, baseline = now, watch.fell_at.timestamp(), reading.share(watch.baseline)
        if now - watch.fell_at > HORIZON:
            reason = f"After {HORIZON.days} days, the newer scores are the baseline."
            incidents.close(_alerts(watch), f"{reason} {_current(watch, reading)}.")
        elif drop_detection.has_recovered(series, since, baseline, now=seconds, min_rows=watch.min_rows):
            # After a huge rise, a few points of the range can still be several times the baseline.
            if reading.lower_is_better and 0 < watch.baseline * STILL_HIGH < _newest_mean(watch, reading):
                return
            _resolve(watch, reading, against=f"a baseline of {reading.words(watch.baseline)}")
        return
    after = watch.low_at.timestamp() if watch.low_at else 0
    if fall := drop_detection.find_drop(series, now=seconds, min_rows=watch.min_rows, after=after):
        before, mean = reading.score(fall.baseline), reading.score(fall.mean)
        change = (
            f"{'rose' if reading.lower_is_better else 'fell'} from {reading.words(before)} "
            f"to {reading.words(mean)} in the newest {fall.rows:,} rows{_capping(reading)}"
        )
        _open(watch, reading, change, start=fall.start, limit=before)


def _against_threshold(watch: ScoreMonitor, reading: RecentScores, now: datetime) -> None:
    assert watch.threshold is not None
    series, threshold = reading.series, reading.words(watch.threshold)
    if _is_past_threshold(watch, reading):
        watch.low_at = now
        if (start := series.last(watch.min_rows)) >= 0 and series.is_live(now.timestamp()):
            side = "above" if reading.lower_is_better else "below"
            change = f"{_level(watch, reading)}, {side} the threshold of {threshold}"
            _open(watch, reading, change, start=start, limit=watch.threshold)
    elif series.times and (not watch.low_at or now - watch.low_at >= CALM_TO_RESOLVE):
        _resolve(watch, reading, against=f"a threshold of {threshold}")


def _is_past_threshold(watch: ScoreMonitor, reading: RecentScores) -> bool:
    if not reading.series.times or watch.threshold is None:
        return False
    # Rounded, so that a mean that is exactly at the threshold is not past it.
    mean = round(_newest_mean(watch, reading), 9)
    return mean > watch.threshold if reading.lower_is_better else mean < watch.threshold


def _newest_mean(watch: ScoreMonitor, reading: RecentScores) -> float:
    """Of all the rows, where there are fewer than the minimum sample."""
    return reading.score(reading.series.mean(reading.series.newest_rows(watch.min_rows)))


def _subject(watch: ScoreMonitor, reading: RecentScores) -> str:
    measure = "pass rate" if reading.is_pass_rate else "mean score"
    return f"The {measure} of {watch.evaluator} in {watch.config.dataset}/{watch.config}"


def _level(watch: ScoreMonitor, reading: RecentScores) -> str:
    mean, rows = (
        _newest_mean(watch, reading),
        reading.series.count(reading.series.newest_rows(watch.min_rows)),
    )
    return (
        f"is {reading.words(mean)} in the newest {f'{rows:,} rows' if rows > 1 else 'row'}{_capping(reading)}"
    )


def _capping(reading: RecentScores) -> str:
    return f" (with outliers capped at {reading.words(reading.worst)})" if reading.is_capped else ""


def _current(watch: ScoreMonitor, reading: RecentScores) -> str:
    return f"{_subject(watch, reading)} {_level(watch, reading)}"


def _open(watch: ScoreMonitor, reading: RecentScores, change: str, *, start: int, limit: float) -> None:
    watch.fell_at, watch.baseline = datetime.fromtimestamp(reading.series.times[start], UTC), limit
    config = watch.config
    bound = "score_min" if reading.lower_is_better else "score_max"
    bad_rows = {"outcome": "failed"} if reading.is_pass_rate else {bound: f"{limit:.6g}"}
    incidents.open_alert(
        team_id=config.dataset.team_id,
        kind=AlertKind.SCORE_DROP,
        subject=f"config/{config.pk}/evaluator/{watch.evaluator_id}",
        message=f"{_subject(watch, reading)} {change}.",
        row_search=bad_rows | reading.rows_from(start),
        config=config,
        evaluator=watch.evaluator,
    )


def _resolve(watch: ScoreMonitor, reading: RecentScores, *, against: str) -> None:
    incidents.resolve(_alerts(watch), f"{_current(watch, reading)}, against {against}.")


def _close(watch: ScoreMonitor, reason: str, reading: RecentScores | None = None) -> None:
    """The fall may not be over, so the next look is free to find it again."""
    if _alerts(watch).exists():
        current = f" {_current(watch, reading)}." if reading and reading.series.times else ""
        incidents.close(_alerts(watch), reason + current)
        watch.low_at = None


def _alerts(watch: ScoreMonitor) -> QuerySet[Alert]:
    return watch.config.alerts.filter(kind=AlertKind.SCORE_DROP, evaluator=watch.evaluator, resolved_at=None)
