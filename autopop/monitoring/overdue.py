"""Raises one alert for a team whose rules, new rows or runs have been due for 15 minutes without progress.

Each sweep lists the work that is due, with its position, such as a rule's cursor. Work is late once the same
position has been seen for that long. So work that a flag or a limit has only just released is not yet late.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import chain
from typing import NamedTuple

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, Subquery, Sum

from autopop.alerts import incidents
from autopop.db import clock
from autopop.models import (
    AWAITING_CLIENT,
    Alert,
    AlertKind,
    Backlog,
    EvaluationConfig,
    EvaluationRun,
    PendingSession,
    RowVersion,
    Rule,
    RunJob,
    RunStatus,
    TokenBucket,
    Trigger,
)
from autopop.runs import debounce
from autopop.teams import flags

LATE_AFTER = timedelta(minutes=15)
MAX_NAMED = 3
_POSITION = re.compile(r"(rule|config|run) \[?(\d+)")
_FLAG_OFF = "A flag that the late work needs is off."


class DueWork(NamedTuple):
    team_id: int
    flag: str
    position: str  # starts with its kind and id, and changes whenever the work makes progress
    name: str


def sweep() -> None:
    now, flags_of = clock.now(), cache(flags.active)
    due: defaultdict[int, list[DueWork]] = defaultdict(list)
    for work in chain(_rules(now), _configs(now), _jobs(now)):
        if work.flag in flags_of(work.team_id):
            due[work.team_id].append(work)
    with transaction.atomic():
        seen = dict(Backlog.objects.values_list("team", "first_seen"))
        late_teams = []
        for team_id, items in sorted(due.items()):
            since = {w.position: seen.get(team_id, {}).get(w.position, now.timestamp()) for w in items}
            Backlog.objects.update_or_create(team_id=team_id, defaults={"first_seen": since})
            if late := [w.name for w in items if now.timestamp() - since[w.position] >= LATE_AFTER.seconds]:
                late_teams.append(team_id)
                _open(team_id, list(dict.fromkeys(late)))
        Backlog.objects.exclude(team__in=list(due)).delete()
        alerts = Alert.objects.filter(kind=AlertKind.WORK_OVERDUE, resolved_at=None)
        for team_id in alerts.exclude(team__in=late_teams).values_list("team", flat=True):
            late_from = now.timestamp() - LATE_AFTER.seconds
            was_late = [position for position, at in seen.get(team_id, {}).items() if at <= late_from]
            reasons = dict.fromkeys(_why_stopped(position, flags_of(team_id)) for position in was_late)
            if reason := " ".join([each for each in reasons if each][:MAX_NAMED]):
                incidents.close(alerts.filter(team=team_id), reason)
            else:
                incidents.resolve(alerts.filter(team=team_id))


def _why_stopped(position: str, flags_on: set[str]) -> str:
    """Why work that was late is no longer due. It is empty if the reason is that the work made progress."""
    match _POSITION.findall(position):
        case [("rule", pk)]:
            rule = Rule.objects.filter(pk=pk).first()
            if rule is None:
                return "A late rule was deleted."
            if not rule.is_enabled:
                return f"Rule {rule.dataset}/{rule} was {'disabled' if rule.last_error else 'paused'}."
            return "" if flags.AUTO_POPULATE in flags_on else _FLAG_OFF
        case [("config", pk)]:
            config = EvaluationConfig.objects.filter(pk=pk).first()
            if config is None:
                return "A config with late rows was deleted."
            if not config.auto_run_on_append:
                return f"Auto-eval was switched off for {config.dataset}/{config}."
            if flags.AUTO_POPULATE not in flags_on:
                return _FLAG_OFF
            if position == _position_of(config):
                return f"The new rows of {config.dataset}/{config} now wait for a debounce, a limit or a run."
        case [("run", pk)]:
            run = EvaluationRun.objects.filter(pk=pk).first()
            if run is None:
                return f"Run {pk} was deleted with its dataset."
            if run.status == RunStatus.CANCELLED:
                return f"Run {pk} was cancelled."
            if run.is_active and flags.of_run(run.trigger) not in flags_on:
                return _FLAG_OFF
    return ""


def _position_of(config: EvaluationConfig) -> str:
    return f"config {config.pk} {config.cursor}"


def _open(team_id: int, late: list[str]) -> None:
    more = f" and {len(late) - MAX_NAMED:,} more" if len(late) > MAX_NAMED else ""
    incidents.open_alert(
        team_id=team_id,
        kind=AlertKind.WORK_OVERDUE,
        subject="work",
        message=f"Work is over {LATE_AFTER.seconds // 60} minutes late: {', '.join(late[:MAX_NAMED])}{more}. "
        "Check that the workers are running and keeping up.",
    )


def _rules(now: datetime) -> Iterator[DueWork]:
    waiting = PendingSession.objects.filter(rule=OuterRef("pk"), due_at__lte=now).order_by("due_at")
    rules = Rule.objects.filter(is_enabled=True).annotate(due=Subquery(waiting.values("due_at")[:1]))
    late = rules.filter(Q(caught_up_revision__lt=F("source__revision")) | Q(due__isnull=False))
    for team_id, dataset, name, *position in late.values_list(
        "dataset__team", "dataset__name", "name", "pk", "caught_up_revision", "due"
    ):
        yield DueWork(team_id, flags.AUTO_POPULATE, f"rule {position}", f"rule {dataset}/{name}")


def _configs(now: datetime) -> Iterator[DueWork]:
    """Rows that wait for a run to start. If they wait for another run to end, that run is the late work."""
    waiting = RowVersion.objects.filter(dataset=OuterRef("dataset"), number__gt=OuterRef("cursor"))
    configs = EvaluationConfig.objects.filter(
        ~Exists(RunJob.objects.filter(run__config=OuterRef("pk"), run__trigger=Trigger.AUTO)),
        auto_run_on_append=True,
        cursor__lt=F("dataset__last_number"),
    ).annotate(opened_at=Subquery(waiting.order_by("number").values("created_at")[:1]))
    limited = {
        each.team_id
        for each in TokenBucket.objects.filter(full_at__gt=now)
        if debounce.allowed_at(each) > now
    }
    for config in configs.select_related("dataset").exclude(dataset__team__in=limited):
        if config.opened_at and config.opened_at + timedelta(seconds=config.debounce_seconds) <= now:
            name = f"new rows of {config.dataset}/{config}"
            yield DueWork(config.dataset.team_id, flags.AUTO_POPULATE, _position_of(config), name)


def _jobs(now: datetime) -> Iterator[DueWork]:
    # Until its candidate is done, a replay is late only if the job that asks the candidate is.
    is_replaying = Exists(RunJob.objects.filter(run=OuterRef("run"), is_replay=True))
    due = RunJob.objects.filter(Q(waits_for="") | Q(waits_until__lt=now), Q(is_replay=True) | ~is_replaying)
    due = due.exclude(run__in=EvaluationRun.objects.filter(AWAITING_CLIENT))
    jobs = due.annotate(
        done=Sum(F("evaluators__scored") + F("evaluators__errors") + F("evaluators__skipped"))
    )
    for team_id, trigger, run_id, *position in jobs.values_list(
        "run__team", "run__trigger", "run", "pk", "cursor", "done", "waits_until"
    ):
        flag = flags.of_run(trigger)
        yield DueWork(team_id, flag, f"run {run_id} {position}", f"run {run_id}")
