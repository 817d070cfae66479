"""Saving evaluators. Each edit makes a new version, and old results keep theirs."""

from collections.abc import Collection
from typing import Any

import pydantic
from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import clock, errors
from autopop.evaluators import KINDS, Check
from autopop.evaluators.remote import RemoteCheck
from autopop.models import (
    ConfigEvaluator,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    Provider,
    ScoreWatch,
    Team,
)
from autopop.runs import directions, mappings
from autopop.teams import changes


def build(kind: str, settings: dict[str, Any]) -> Check:
    if kind not in KINDS:
        raise ValidationError({"kind": f"There is no such kind. Use one of: {', '.join(KINDS)}."})
    try:
        return KINDS[kind].model_validate(settings)
    except pydantic.ValidationError as error:
        raise errors.from_pydantic(error, prefix="settings") from None


def build_usable(kind: str, settings: dict[str, Any]) -> Check:
    check = build(kind, settings)
    try:
        check.check_usable()
    except ValueError as error:
        raise ValidationError({"settings": str(error)}) from None
    return check


def provider_for(check: RemoteCheck, *, team_id: int) -> Provider:
    provider = Provider.objects.filter(
        team=team_id, name=check.provider, kind__in=check.provider_kinds
    ).first()
    if provider is None:
        kinds = " or ".join(check.provider_kinds)
        raise ValidationError(
            {"settings.provider": f"There is no {kinds} provider “{check.provider}”. Add it."}
        )
    return provider


def check_of(version: EvaluatorVersion) -> Check:
    return build(version.kind, version.settings)


@transaction.atomic
def save_evaluator(evaluator: Evaluator, *, kind: str, settings: dict[str, Any]) -> Evaluator:
    team = Team.objects.locked().get(pk=evaluator.team_id)
    evaluator.validate(among=team.evaluators)
    check = directions.settle(evaluator, build_usable(kind, settings))
    if isinstance(check, RemoteCheck):
        provider_for(check, team_id=team.pk)
    settings = check.model_dump(mode="json")
    before = changes.stored(evaluator)
    evaluator.save(update_fields=["name", "lower_is_better"] if evaluator.pk else None)
    last = evaluator.versions.order_by("number").last()
    if last is None or (last.kind, last.settings) != (kind, settings):
        number = last.number + 1 if last else 1
        evaluator.current = evaluator.versions.create(number=number, kind=kind, settings=settings)
        evaluator.save(update_fields=["current"])
        if last:
            _follow_inputs(evaluator, before=check_of(last), after=check)
    # Its direction may have changed, so score alerts look again without waiting for a run.
    ScoreWatch.objects.filter(evaluator=evaluator).update(seen_run=0)
    changes.saved(evaluator, before)
    return evaluator


def _follow_inputs(evaluator: Evaluator, *, before: Check, after: Check) -> None:
    # Locked, so that no run freezes the new version with the old mapping.
    for config in EvaluationConfig.with_deleted.locked().filter(pk__in=evaluator.uses.values("config")):
        settings = changes.stored(config)
        for use in config.evaluators.filter(evaluator=evaluator):
            mappings.follow_inputs(use, before=before, after=after)
        changes.saved(config, settings)


def warnings_of(evaluator: Evaluator) -> list[str]:
    """Names the configs that cannot supply a required input, or an optional one that is new."""
    if not (uses := [use for use in evaluator.uses.all() if mappings.inputs_without_column(use)]):
        return []
    earlier = evaluator.versions.filter(number=evaluator.version.number - 1).first()
    new = check_of(evaluator.version).inputs.keys() - check_of(earlier or evaluator.version).inputs.keys()
    return [warning for use in uses for warning in input_warnings(use, also=new)]


def input_warnings(use: ConfigEvaluator, *, also: Collection[str] = ()) -> list[str]:
    """Of the required inputs, and those in `also`, for which the config's dataset has no column."""
    warnings = []
    for name in mappings.inputs_without_column(use):
        is_required = check_of(use.evaluator.version).inputs[name].is_required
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
    Team.objects.locked().get(pk=evaluator.team_id)
    changes.deleting(evaluator)
    configs = [(use.config, changes.stored(use.config)) for use in evaluator.uses.all()]
    evaluator.uses.all().delete()
    for config, before in configs:
        changes.saved(config, before)
    evaluator.deleted_at = clock.now()
    evaluator.save(update_fields=["deleted_at"])
