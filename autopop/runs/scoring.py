"""Builds an evaluator's check from its settings, and scores one row with it."""

from collections.abc import Mapping
from typing import Any, TypedDict

import pydantic
from django.core.exceptions import ValidationError

from autopop import errors
from autopop.evaluators import KINDS
from autopop.evaluators.base import CannotScore, Check, Verdict
from autopop.evaluators.remote import RemoteCheck
from autopop.models import EvaluatorVersion, Provider, ResultStatus
from autopop.text import jsontext, mapping

MAX_REASON_LENGTH = 4000

# These are plain strings because enum members are slow to look up, and they are used for every score.
SCORED, ERROR, SKIPPED = ResultStatus.SCORED.value, ResultStatus.ERROR.value, ResultStatus.SKIPPED.value


class ScoreOutcome(TypedDict):
    """What one evaluator made of one row: a verdict, an error or a skip."""

    status: str
    score: float | None
    passed: bool | None
    label: str
    reason: str


class Result(TypedDict):
    """The fields of an `EvaluationResult` that totals are made from."""

    run_id: int
    config_id: int
    row_id: int
    row_version_id: int
    evaluator_id: int
    status: str
    score: float | None
    passed: bool | None
    label: str


class NewResult(Result):
    """An `EvaluationResult` on its way to the database."""

    trial: int
    reason: str
    call_id: int | None
    is_latest: bool


class MissingInput(Exception):
    """The row lacks a required input, so it is skipped."""


def score(check: Check, column_mapping: Mapping[str, str], cells: Mapping[str, Any]) -> ScoreOutcome:
    """Never raises: whatever goes wrong with a row becomes its error or skip."""
    try:
        return scored(check.run(inputs_of(check, column_mapping, cells)))
    except Exception as error:
        return unscored(error)


def inputs_of(check: Check, column_mapping: Mapping[str, str], cells: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the check's inputs in these cells. Raises MissingInput."""
    values = {}
    for name, wanted in check.inputs.items():
        path = column_mapping.get(name)
        if path and (value := mapping.resolve(path, cells)) is not None:
            values[name] = value
        elif wanted.is_required:
            cause = f"the row has nothing at “{path}”" if path else "it is not mapped to a column"
            raise MissingInput(f"The input “{name}” is missing: {cause}.")
    return values


def scored(verdict: Verdict, *, status: str = SCORED) -> ScoreOutcome:
    return {
        "status": status,
        "score": verdict.score,
        "passed": verdict.passed,
        "label": verdict.label and jsontext.storable(verdict.label),
        "reason": jsontext.storable(verdict.reason[:MAX_REASON_LENGTH]),
    }


def unscored(error: Exception) -> ScoreOutcome:
    is_expected = isinstance(error, MissingInput | CannotScore)
    reason = str(error) if is_expected else f"{type(error).__name__}: {error}"
    return scored(Verdict(reason=reason), status=SKIPPED if isinstance(error, MissingInput) else ERROR)


def build(kind: str, settings: dict[str, Any]) -> Check:
    if kind not in KINDS:
        raise ValidationError({"kind": f"There is no such kind. Use one of: {', '.join(KINDS)}."})
    try:
        return KINDS[kind].model_validate(settings)
    except pydantic.ValidationError as error:
        raise errors.from_pydantic(error, prefix="settings") from None


def build_usable(kind: str, settings: dict[str, Any]) -> Check:
    """Like `build`, but also raises ValidationError if this installation cannot run the check."""
    check = build(kind, settings)
    try:
        check.check_usable()
    except ValueError as error:
        raise ValidationError({"settings": str(error)}) from None
    return check


def refuse_problems(check: Check) -> None:
    """Raises ValidationError if the check must not be stored as a new version."""
    if problems := check.problems():
        raise ValidationError({f"settings.{name}": found for name, found in problems.items()})


def provider_for(check: RemoteCheck, *, team_id: int) -> Provider:
    usable = Provider.objects.filter(team=team_id, kind__in=check.provider_kinds)
    if provider := usable.filter(name=check.provider).first():
        return provider
    kinds = " or ".join(check.provider_kinds)
    raise ValidationError({"settings.provider": f"There is no {kinds} provider “{check.provider}”. Add it."})


def check_of(version: EvaluatorVersion) -> Check:
    return build(version.kind, version.settings)
