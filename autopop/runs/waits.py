"""What holds unfinished runs back, and until when."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from autopop.models import EvaluationRun, RunJob, WaitCause
from autopop.teams import flags

FLAG = "flag"


@dataclass(frozen=True)
class Waiting:
    cause: str  # a Wait, or FLAG
    evaluator: str | None  # None when the whole run waits
    reason: str
    until: datetime | None

    @property
    def title(self) -> str:
        return "Switched off" if self.cause == FLAG else str(WaitCause(self.cause).label)


def waits_of(runs: Sequence[EvaluationRun]) -> dict[int, list[Waiting]]:
    """By the run's id. The runs are all one team's."""
    waits: dict[int, list[Waiting]] = {run.pk: [] for run in runs}
    active = [run for run in runs if run.is_active]
    if not active:
        return waits
    jobs = RunJob.objects.filter(run__in=active).exclude(waits_for="").order_by("pk")
    for run_id, cause, evaluator, reason, until in jobs.values_list(
        "run", "waits_for", "evaluators__version__evaluator__name", "wait_reason", "waits_until"
    ):
        waits[run_id].append(Waiting(cause, evaluator, reason, until))
    on = flags.active(active[0].team_id)
    for run in active:
        needed = flags.NEEDS[flags.of_run(run.trigger)]
        if off := [flag for flag in needed if flag not in on]:
            waits[run.pk] = [Waiting(FLAG, None, str(flags.FeatureOff(off[0])), None)]
    return waits
