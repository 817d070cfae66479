"""Names a run as a dataset's baseline, and finds the run that another is best compared with."""

from collections import Counter

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.analysis import gate
from autopop.db import clock
from autopop.models import (
    Baseline,
    Dataset,
    EvaluationRun,
    RowVersion,
    RunEvaluator,
    RunStatus,
    RunType,
    ScopedRow,
)
from autopop.models.base import validate_name
from autopop.teams import audit

RECENT_BASELINES = 10
RECENT_RUNS = 20
SAMPLE_ROWS = 100


@transaction.atomic
def save(dataset: Dataset, name: str, *, run: EvaluationRun) -> Baseline:
    """Makes the baseline, or moves it to this run."""
    check_name(name, field="name")
    if run.dataset_id != dataset.pk:
        raise ValidationError({"run": f"{run} is on the dataset “{run.dataset}”. Choose one on “{dataset}”."})
    if problem := gate.why_unusable(run):
        raise ValidationError({"run": problem})
    Dataset.objects.lock(dataset.pk)
    baseline = dataset.baselines.filter(name=name).first() or Baseline(dataset=dataset, name=name)
    verb, before = ("changed", {"run": baseline.run_id}) if baseline.pk else ("created", None)
    baseline.run, baseline.updated_at = run, clock.now()
    baseline.save()
    audit.record(
        dataset.team_id, f"baseline.{verb}", f"{dataset}/{name}", before=before, after={"run": run.pk}
    )
    return baseline


@transaction.atomic
def delete(baseline: Baseline) -> None:
    """Its run stays."""
    dataset = baseline.dataset
    audit.record(
        dataset.team_id, "baseline.deleted", f"{dataset}/{baseline}", before={"run": baseline.run_id}
    )
    baseline.delete()


def check_name(name: str, *, field: str) -> None:
    try:
        validate_name(name)
    except ValidationError as error:
        raise ValidationError({field: error.messages}) from None
    if name.isdecimal() or len(name) > 100:
        problem = "Use a name of up to 100 characters, such as main. Digits alone would mean a run's id."
        raise ValidationError({field: problem})


def recent(dataset: Dataset) -> list[Baseline]:
    """Those that were set last."""
    return list(dataset.baselines.select_related("run__team").order_by("-updated_at")[:RECENT_BASELINES])


def best_named(run: EvaluationRun) -> Baseline | None:
    """Of the baselines that share an evaluator with it, the latest of its own config, or else the latest."""
    if not run.dataset.baselines.exists():
        return None
    evaluators = run.evaluators.values("version__evaluator")
    alike = run.dataset.baselines.filter(run__evaluators__version__evaluator__in=evaluators)
    latest = alike.exclude(run=run).order_by("-updated_at")
    return latest.filter(run__config=run.config_id).first() or latest.first()


def best_earlier_run(run: EvaluationRun) -> EvaluationRun | None:
    """Of recent finished runs that share an evaluator with it, the one with most of its rows.

    Ties go to a run of the same config, and then to the latest.
    """
    finished = run.dataset.runs.filter(status__in=[RunStatus.COMPLETED, RunStatus.PARTIAL])
    earlier = finished.filter(pk__lt=run.pk).order_by("-pk").values_list("pk", flat=True)
    if not (recent := set(earlier[:RECENT_RUNS])):
        return None
    if len(recent) == RECENT_RUNS:  # Many delta runs must not crowd out the full ones.
        full = earlier.filter(type=RunType.FULL)
        recent |= {*full[:RECENT_RUNS], *full.filter(config=run.config_id)[:RECENT_RUNS]}
    evaluators = run.evaluators.values("version__evaluator")
    alike = RunEvaluator.objects.filter(run_id__among=recent, version__evaluator__in=evaluators)
    overlap = _rows_in_common(run, set(alike.values_list("run", flat=True)))
    return max(
        run.dataset.runs.filter(pk__among=overlap),
        key=lambda each: (overlap[each.pk], each.config_id == run.config_id, each.pk),
        default=None,
    )


def _rows_in_common(run: EvaluationRun, others: set[int]) -> Counter[int]:
    """By run id. Only the run's oldest and newest rows are looked for, so that its size does not matter."""
    scope = run.scope.order_by("row_version").values_list("row_version", flat=True)
    sample = RowVersion.objects.filter(pk__among={*scope[:SAMPLE_ROWS], *scope.reverse()[:SAMPLE_ROWS]})
    rows = list(sample.values_list("row", flat=True))
    versions = list(RowVersion.objects.filter(row_id__among=rows).values_list("pk", flat=True))
    scoped = ScopedRow.objects.filter(run_id__among=others, row_version_id__among=versions)
    return Counter(scoped.values_list("run", flat=True))
