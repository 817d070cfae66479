"""Opens and ends the alerts for drops in an evaluator's scores.

Each evaluator of a config has a `ScoreMonitor`, with the alert's settings and the state of its last check.
`recent_scores` reads the scores, and `drop_detection` does the statistics.
"""

from datetime import UTC, datetime, timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, Max, OuterRef, Q, QuerySet, Subquery

from autopop.alerts import drop_detection, incidents, recent_scores
from autopop.alerts.recent_scores import RecentScores
from autopop.db import clock, queue
from autopop.evaluators import KINDS
from autopop.evaluators.scores import ScoreRange, score_range_of
from autopop.models import (
    ACTIVE_STATUSES,
    SUMMARISED,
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
GOOD_TIME_TO_RESOLVE = timedelta(hours=1)
LONGEST_WAIT_FOR_CAUSE = timedelta(hours=1)
STILL_HIGH = 1.2  # A latency or cost at this many times its baseline has not recovered.
HORIZON = timedelta(seconds=drop_detection.HORIZON)
_SETTING_CHANGES = {
    "version": "{evaluator} has a new version",
    "mapping": "The column mapping of {evaluator} was changed",
    "candidate": "The config's candidate was changed",
}


def monitors_of(config: EvaluationConfig) -> list[ScoreMonitor]:
    """One for each of its evaluators. One that is not stored yet has the defaults."""
    stored = {monitor.evaluator_id: monitor for monitor in config.monitors.all()}
    monitors = []
    for use in config.evaluators.with_versions():
        monitor = stored.get(use.evaluator_id) or ScoreMonitor(config=config)
        monitor.evaluator, monitor.use = use.evaluator, use
        monitors.append(monitor)
    return monitors


def monitor_named(config: EvaluationConfig, evaluator: str) -> ScoreMonitor | None:
    return next((monitor for monitor in monitors_of(config) if monitor.evaluator.name == evaluator), None)


@transaction.atomic
def save_monitor(monitor: ScoreMonitor) -> ScoreMonitor:
    monitor.clean_fields()
    if problem := threshold_problem(monitor):
        raise ValidationError({"threshold": problem})
    EvaluationConfig.with_deleted.filter(pk=monitor.config_id).lock_all()
    stored, _ = monitor.config.monitors.get_or_create(evaluator=monitor.evaluator)
    before, after = ({name: getattr(each, name) for name in SETTINGS} for each in (stored, monitor))
    if before != after:
        for name, value in after.items():
            setattr(stored, name, value)
        _follow_alert_settings(stored, has_new_mode=before["mode"] != after["mode"])
        stored.last_checked_run = 0
        stored.save()
        dataset = monitor.config.dataset
        subject = f"{dataset}/{monitor.config}/{monitor.evaluator}"
        audit.record(dataset.team_id, "score_alert.changed", subject, before=before, after=after)
    return monitor


def threshold_problem(monitor: ScoreMonitor, *, is_pass_rate: bool | None = None) -> str:
    """Why the monitor's threshold cannot be used, if so. An edit to the evaluator can make it unusable."""
    if monitor.mode != MonitorMode.THRESHOLD:
        return ""
    if monitor.threshold is None:
        return "Give the threshold, such as 0.8 for a pass rate of 80%."
    scores = _scores(monitor, is_pass_rate)
    if not scores.has_numbers:
        return f"{monitor.evaluator} gives only labels. To get a pass rate, choose its passing labels."
    if scores.low <= monitor.threshold <= scores.high:
        return ""
    if scores.has_verdicts:
        return "A pass rate goes from 0 to 1. For 80%, give 0.8."
    return f"The scores of {monitor.evaluator} go from {scores.low:g} to {scores.high:g}."


def alerts_on_rise(monitor: ScoreMonitor) -> bool:
    return monitor.lower_is_better and not _scores(monitor, None).has_verdicts


def _scores(monitor: ScoreMonitor, is_pass_rate: bool | None) -> ScoreRange:
    version = monitor.use.version
    scores = score_range_of(KINDS[version.kind].model_validate(version.settings))
    if is_pass_rate is None and scores.has_verdicts is None:
        newest = RunEvaluator.objects.filter(version=version, scored__gt=0).last()
        is_pass_rate = newest is not None and newest.pass_rate is not None
    return ScoreRange(has_verdicts=True) if is_pass_rate else scores


def _follow_alert_settings(monitor: ScoreMonitor, *, has_new_mode: bool) -> None:
    """Close the open alert if the monitor's new settings would not have opened it."""
    if _open_alerts(monitor).exists():
        recent = _read(monitor, clock.now())
        if has_new_mode or (
            monitor.mode == MonitorMode.THRESHOLD and not _is_past_threshold(monitor, recent)
        ):
            is_off = monitor.mode == MonitorMode.OFF
            reason = "The alert was switched off." if is_off else "The alert's settings were changed."
            _close(monitor, reason, recent)
    if has_new_mode:
        monitor.last_low_at = None


def sweep() -> None:
    """Wake the configs that may have new results, and those with an alert that may end."""
    runs = EvaluationRun.objects.filter(config=OuterRef("config")).order_by("-pk")
    seen = ScoreMonitor.objects.filter(
        Q(last_checked_run=OuterRef("newest_run")) | Q(mode=MonitorMode.OFF),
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
    uses = {use.evaluator_id: use for use in config.evaluators.with_versions()}
    for alert in alerts.exclude(evaluator__in=uses):
        reason = f"{alert.evaluator} is no longer in {config.dataset}/{config}."
        incidents.close(alerts.filter(pk=alert.pk), reason)
        config.monitors.filter(evaluator=alert.evaluator).update(last_low_at=None, last_checked_run=0)
    if not flags.is_on(flags.EVALUATIONS, config.dataset.team_id):
        # Nothing is scored meanwhile, so an open alert is still true.
        incidents.close(alerts.filter(opened_at__lt=now - HORIZON), "Evaluations are switched off.")
        return
    newest_run = config.runs.order_by("-pk").values_list("pk", flat=True).first() or 0
    is_busy = config.runs.filter(status__in=ACTIVE_STATUSES).exists()
    for monitor in monitors_of(config):
        if monitor.mode != MonitorMode.OFF:
            _follow_scoring_settings(monitor, uses[monitor.evaluator_id], now)
            _update_alert(monitor, now)
            monitor.last_checked_run = 0 if is_busy else newest_run
            monitor.save()
    # A cause can take more rows to show than the drop did, so the search is repeated, ever less often.
    for pk, opened_at in alerts.exclude(cause__gt="").values_list("pk", "opened_at"):
        queue.wake(queue.EXPLAIN_ALERT, pk, at=now + min(now - opened_at, LONGEST_WAIT_FOR_CAUSE))


def _follow_scoring_settings(monitor: ScoreMonitor, use: ConfigEvaluator, now: datetime) -> None:
    """Keep scores from an earlier version or mapping out of the baseline, until a full run replaces them."""
    version = use.version
    settings = {"version": version.pk, "mapping": use.column_mapping, "candidate": monitor.config.candidate}
    if not monitor.scoring_settings:
        monitor.comparable_since = _version_in_use_since(use)
    elif changed := [
        name for name, value in settings.items() if monitor.scoring_settings.get(name, value) != value
    ]:
        # A change of candidate has already removed the earlier results from the rollups.
        if changed != ["candidate"]:
            since = now if "mapping" in changed else _version_in_use_since(use)
            monitor.comparable_since = since or version.created_at
        change = _SETTING_CHANGES[changed[0]].format(evaluator=monitor.evaluator)
        _close(monitor, f"{change}, so new scores cannot be compared with the earlier ones.")
    monitor.scoring_settings = settings
    if monitor.comparable_since:
        rescored = monitor.config.runs.filter(
            SUMMARISED,
            type=RunType.FULL,
            repeats=None,
            status__in=[RunStatus.COMPLETED, RunStatus.PARTIAL],
            created_at__gte=monitor.comparable_since,
        )
        if now - monitor.comparable_since > HORIZON or rescored.exists():
            monitor.comparable_since = None


def _version_in_use_since(use: ConfigEvaluator) -> datetime | None:
    """None if the config has run no other version. A pin can delay a version past the time it was made."""
    runs = RunEvaluator.objects.filter(run__config=use.config_id, version__evaluator=use.evaluator_id)
    last = runs.exclude(version=use.version).aggregate(at=Max("run__created_at"))["at"]
    return max(use.version.created_at, last + timedelta.resolution) if last else None


def _read(monitor: ScoreMonitor, now: datetime) -> RecentScores:
    # A threshold applies to the plain mean.
    return recent_scores.read(monitor, now=now, caps_outliers=monitor.mode == MonitorMode.BASELINE)


def _update_alert(monitor: ScoreMonitor, now: datetime) -> None:
    recent = _read(monitor, now)
    is_unusable = bool(threshold_problem(monitor, is_pass_rate=recent.is_pass_rate))
    if alert := _open_alerts(monitor).first():
        if is_unusable and monitor.baseline == monitor.threshold:
            _close(monitor, "The alert's threshold does not fit the evaluator's scores.", recent)
        elif monitor.drop_started_at and not _has_scores_since(recent, monitor.drop_started_at):
            _close(monitor, "The alert's rows no longer have scores, or are too old to count.", recent)
        elif ("score_min" in alert.row_search) != recent.lower_is_better:
            _close(monitor, f"{'Lower' if recent.lower_is_better else 'Higher'} is now better.", recent)
    if monitor.mode == MonitorMode.THRESHOLD and not is_unusable:
        _check_threshold(monitor, recent, now)
    else:
        _check_baseline(monitor, recent, now)


def _has_scores_since(recent: RecentScores, moment: datetime) -> bool:
    if not recent.series.times:
        return False
    is_whole_hour = not recent.row_ids[-1]
    return recent.series.times[-1] + 3600 * is_whole_hour >= moment.timestamp()


def _check_baseline(monitor: ScoreMonitor, recent: RecentScores, now: datetime) -> None:
    series, seconds = recent.series, now.timestamp()
    if monitor.drop_started_at and monitor.baseline is not None and _open_alerts(monitor).exists():
        monitor.last_low_at = now
        since, baseline = monitor.drop_started_at.timestamp(), recent.normalise(monitor.baseline)
        if now - monitor.drop_started_at > HORIZON:
            reason = f"After {HORIZON.days} days, the newer scores are the baseline."
            incidents.close(_open_alerts(monitor), f"{reason} {_describe_current(monitor, recent)}.")
        elif drop_detection.has_recovered(series, since, baseline, now=seconds, min_rows=monitor.min_rows):
            # A huge rise stretches the range, so "within 3 points" can still be several times the baseline.
            if recent.lower_is_better and 0 < monitor.baseline * STILL_HIGH < _newest_mean(monitor, recent):
                return
            _resolve(monitor, recent, against=f"a baseline of {recent.format(monitor.baseline)}")
        return
    after = monitor.last_low_at.timestamp() if monitor.last_low_at else 0
    if drop := drop_detection.find_drop(series, now=seconds, min_rows=monitor.min_rows, after=after):
        before, mean = recent.denormalise(drop.baseline), recent.denormalise(drop.mean)
        change = (
            f"{'rose' if recent.lower_is_better else 'fell'} from {recent.format(before)} "
            f"to {recent.format(mean)} in the newest {drop.rows:,} rows{_describe_cap(recent)}"
        )
        _open(monitor, recent, change, start=drop.start, limit=before)


def _check_threshold(monitor: ScoreMonitor, recent: RecentScores, now: datetime) -> None:
    assert monitor.threshold is not None
    series, threshold = recent.series, recent.format(monitor.threshold)
    if _is_past_threshold(monitor, recent):
        monitor.last_low_at = now
        if (start := series.last(monitor.min_rows)) >= 0 and series.is_live(now.timestamp()):
            side = "above" if recent.lower_is_better else "below"
            change = f"{_describe_level(monitor, recent)}, {side} the threshold of {threshold}"
            _open(monitor, recent, change, start=start, limit=monitor.threshold)
    elif series.times and (not monitor.last_low_at or now - monitor.last_low_at >= GOOD_TIME_TO_RESOLVE):
        _resolve(monitor, recent, against=f"a threshold of {threshold}")


def _is_past_threshold(monitor: ScoreMonitor, recent: RecentScores) -> bool:
    if not recent.series.times or monitor.threshold is None:
        return False
    # Rounded, so that a mean that is exactly at the threshold is not past it.
    mean = round(_newest_mean(monitor, recent), 9)
    return mean > monitor.threshold if recent.lower_is_better else mean < monitor.threshold


def _newest_mean(monitor: ScoreMonitor, recent: RecentScores) -> float:
    """The mean of the newest `min_rows` rows, or of all the rows if there are fewer."""
    return recent.denormalise(recent.series.mean(recent.series.newest_rows(monitor.min_rows)))


def _describe_measure(monitor: ScoreMonitor, recent: RecentScores) -> str:
    measure = "pass rate" if recent.is_pass_rate else "mean score"
    return f"The {measure} of {monitor.evaluator} in {monitor.config.dataset}/{monitor.config}"


def _describe_level(monitor: ScoreMonitor, recent: RecentScores) -> str:
    rows = recent.series.count(recent.series.newest_rows(monitor.min_rows))
    newest = f"{rows:,} rows" if rows > 1 else "row"
    return f"is {recent.format(_newest_mean(monitor, recent))} in the newest {newest}{_describe_cap(recent)}"


def _describe_cap(recent: RecentScores) -> str:
    return f" (with outliers capped at {recent.format(recent.worst)})" if recent.is_capped else ""


def _describe_current(monitor: ScoreMonitor, recent: RecentScores) -> str:
    return f"{_describe_measure(monitor, recent)} {_describe_level(monitor, recent)}"


def _open(monitor: ScoreMonitor, recent: RecentScores, change: str, *, start: int, limit: float) -> None:
    monitor.drop_started_at, monitor.baseline = datetime.fromtimestamp(recent.series.times[start], UTC), limit
    config = monitor.config
    bound = "score_min" if recent.lower_is_better else "score_max"
    bad_rows = {"outcome": "failed"} if recent.is_pass_rate else {bound: f"{limit:.6g}"}
    incidents.open_alert(
        team_id=config.dataset.team_id,
        kind=AlertKind.SCORE_DROP,
        subject=f"config/{config.pk}/evaluator/{monitor.evaluator_id}",
        message=f"{_describe_measure(monitor, recent)} {change}.",
        row_search=bad_rows | recent.rows_from(start),
        config=config,
        evaluator=monitor.evaluator,
    )


def _resolve(monitor: ScoreMonitor, recent: RecentScores, *, against: str) -> None:
    incidents.resolve(_open_alerts(monitor), f"{_describe_current(monitor, recent)}, against {against}.")


def _close(monitor: ScoreMonitor, reason: str, recent: RecentScores | None = None) -> None:
    """Close the alert. The drop may not be over, so the next check is allowed to find it again."""
    if _open_alerts(monitor).exists():
        current = f" {_describe_current(monitor, recent)}." if recent and recent.series.times else ""
        incidents.close(_open_alerts(monitor), reason + current)
        monitor.last_low_at = None


def _open_alerts(monitor: ScoreMonitor) -> QuerySet[Alert]:
    return monitor.config.alerts.filter(
        kind=AlertKind.SCORE_DROP, evaluator=monitor.evaluator, resolved_at=None
    )
