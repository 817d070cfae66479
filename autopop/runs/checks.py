"""Builds an evaluator's check from its settings, and finds the provider that the check calls."""

from typing import Any

import pydantic
from django.core.exceptions import ValidationError

from autopop import errors
from autopop.evaluators import KINDS, Check
from autopop.evaluators.remote import RemoteCheck
from autopop.models import EvaluatorVersion, Provider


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
