"""Saves and deletes evaluators. An edit to the settings makes a new version, and old results keep theirs."""

from collections.abc import Collection
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Max

from autopop.db import clock
from autopop.evaluation import mappings
from autopop.evaluators import Check
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.remote import RemoteCheck
from autopop.evaluators.scores import known_direction, lower_is_better
from autopop.evaluators.similarity import Similarity
from autopop.models import (
    ConfigEvaluator,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    JudgeDraft,
    ScoreMonitor,
    Team,
)
from autopop.runs import judge_examples
from autopop.runs.scoring import build_usable, check_of, provider_for, refuse_problems
from autopop.teams import changes
from autopop.text import jsontext


@transaction.atomic
def save_evaluator(evaluator: Evaluator, *, kind: str, settings: dict[str, Any]) -> Evaluator:
    team = Team.objects.locked().get(pk=evaluator.team_id)
    evaluator.validate(among=team.evaluators)
    check = _reconcile_direction(evaluator, build_usable(kind, settings))
    settings = _checked_settings(evaluator, check)
    before = changes.stored(evaluator)
    evaluator.save(update_fields=["name", "lower_is_better"] if evaluator.pk else None)
    last = Evaluator.objects.select_related("current").get(pk=evaluator.pk).current
    if last is None or last.kind != kind or not jsontext.are_equal(last.settings, settings):
        evaluator.current = _next_version(evaluator, kind=kind, settings=settings)
        evaluator.save(update_fields=["current"])
        if last:
            _update_mappings(evaluator, before=check_of(last), after=check)
    # Its direction may have changed, so score alerts look again without waiting for a run.
    ScoreMonitor.objects.filter(evaluator=evaluator).update(last_checked_run=0)
    changes.saved(evaluator, before)
    return evaluator


@transaction.atomic
def add_version(evaluator: Evaluator, *, kind: str, settings: dict[str, Any]) -> EvaluatorVersion:
    """Store a version for a config to pin. The evaluator's current version stays as it is."""
    Team.objects.lock(evaluator.team_id)
    settings = _checked_settings(evaluator, build_usable(kind, settings))
    version = _next_version(evaluator, kind=kind, settings=settings)
    changes.record(evaluator, "version_added", after=changes.described_version(version))
    return version


def _next_version(evaluator: Evaluator, *, kind: str, settings: dict[str, Any]) -> EvaluatorVersion:
    number = evaluator.versions.aggregate(last=Max("number", default=0))["last"] + 1
    return evaluator.versions.create(number=number, kind=kind, settings=settings)


def _checked_settings(evaluator: Evaluator, check: Check) -> dict[str, Any]:
    # Settings that an earlier release stored may be kept, or gone back to, even if they would be refused now.
    stored = EvaluatorVersion.objects.filter(evaluator=evaluator.pk, kind=check.kind)
    if check.model_dump(mode="json") not in stored.values_list("settings", flat=True):
        refuse_problems(check)
    if isinstance(check, RemoteCheck):
        provider_for(check, team_id=evaluator.team_id)
    if isinstance(check, LlmJudge) and check.examples:
        check = check.model_copy(update={"examples": checked_examples(evaluator, check)})
    return check.model_dump(mode="json")


def checked_examples(evaluator: Evaluator, judge: LlmJudge) -> list[int]:
    """The ids of the judge's examples, without those that were the evaluator's and have been erased."""
    found = judge_examples.stored(judge.examples, team_id=evaluator.team_id).filter(draft=None)
    versions = EvaluatorVersion.objects.filter(evaluator=evaluator.pk)
    ids = [example.pk for example in found]
    if unknown := set(judge.examples).difference(ids, *map(judge_examples.ids_of, versions)):
        raise ValidationError({"settings.examples": f"There is no example {min(unknown)}. Leave it out."})
    if unfit := [example for example in found if judge_examples.for_prompt(example, judge) is None]:
        problems = [
            f"Example {example.pk}, from row {example.row_id}, lacks an input that this prompt needs, or has "
            "a verdict that these settings cannot give. Remove the example."
            for example in unfit
        ]
        raise ValidationError({"settings.examples": problems})
    return ids


def _update_mappings(evaluator: Evaluator, *, before: Check, after: Check) -> None:
    # The lock keeps a run from being queued with the new version and the old mapping.
    for config in EvaluationConfig.with_deleted.locked().filter(pk__in=evaluator.uses.values("config")):
        settings = changes.stored(config)
        for use in config.evaluators.filter(evaluator=evaluator, pinned_version=None):
            mappings.fit_to_new_version(use, before=before, after=after)
        changes.saved(config, settings)


def warnings_of(evaluator: Evaluator) -> list[str]:
    """Warns of each config that cannot supply a required input, or an optional one that is new."""
    if not (uses := [use for use in evaluator.uses.all() if mappings.inputs_without_column(use)]):
        return []
    earlier = evaluator.versions.filter(number=evaluator.version.number - 1).first()
    new = check_of(evaluator.version).inputs.keys() - check_of(earlier or evaluator.version).inputs.keys()
    return [
        warning for use in uses for warning in input_warnings(use, also=() if use.pinned_version_id else new)
    ]


def input_warnings(use: ConfigEvaluator, *, also: Collection[str] = ()) -> list[str]:
    """Warns of the required inputs, and those in `also`, for which the dataset has no column."""
    warnings = []
    for name in mappings.inputs_without_column(use):
        is_required = check_of(use.version).inputs[name].is_required
        if is_required or name in also:
            effect = "skips every row" if is_required else "runs without it"
            warnings.append(
                f"{use.config.dataset}/{use.config} cannot supply the input “{name}”: the dataset has no "
                f"column for “{use.column_mapping[name]}”. {use.evaluator} {effect} there until you map the "
                "input or add the column."
            )
    return warnings


@transaction.atomic
def delete_evaluator(evaluator: Evaluator) -> None:
    """Take it out of every config. Its results stay in their runs."""
    Team.objects.lock(evaluator.team_id)
    if pins := [f"{use.config.dataset}/{use.config}" for use in evaluator.uses.exclude(pinned_version=None)]:
        raise ValidationError(
            {"name": f"These configs pin a version of it: {', '.join(pins)}. Change them first."}
        )
    changes.deleting(evaluator)
    configs = [(use.config, changes.stored(use.config)) for use in evaluator.uses.all()]
    evaluator.uses.all().delete()
    JudgeDraft.objects.filter(version__evaluator=evaluator).delete()
    for config, before in configs:
        changes.saved(config, before)
    evaluator.deleted_at = clock.now()
    evaluator.save(update_fields=["deleted_at"])


def _reconcile_direction(evaluator: Evaluator, check: Check) -> Check:
    """Make the check and `evaluator.lower_is_better` agree, and return the check to store."""
    stored = Evaluator.objects.filter(pk=evaluator.pk).select_related("current").first() or Evaluator()
    settings = stored.current.settings if stored.current else {}
    is_unchanged = evaluator.lower_is_better == stored.lower_is_better
    if isinstance(check, LlmJudge):
        if is_unchanged and check.lower_is_better and not settings.get("lower_is_better"):
            evaluator.lower_is_better, is_unchanged = True, False
        # The direction changes verdicts only if there is a threshold, so only then is it part of the version.
        has_threshold = check.output == "score" and check.threshold is not None
        check = check.model_copy(
            update={"lower_is_better": has_threshold and bool(evaluator.lower_is_better)}
        )
    known = known_direction(check)
    if evaluator.lower_is_better is None:
        if known is None and stored.pk and settings == check.model_dump(mode="json"):
            # If the direction was guessed from the old name, it is stored so that renaming does not flip it.
            guess = partial(lower_is_better, check, chosen=None, columns={})
            if guess(name=stored.name) and not guess(name=evaluator.name):
                evaluator.lower_is_better = True
    elif known not in (None, evaluator.lower_is_better):
        if isinstance(check, Similarity):
            problem = "With a pass mark, lower is better only if the result is reversed. Change one of them."
            raise ValidationError({"lower_is_better": problem})
        if not is_unchanged:
            problem = "This evaluator gives no score of its own, and a pass is always better. Leave this out."
            raise ValidationError({"lower_is_better": problem})
        evaluator.lower_is_better = None
    return check
