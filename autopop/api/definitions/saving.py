"""Saves one definition with the function that the API uses. What it leaves out goes back to its default."""

from copy import deepcopy
from typing import Any

from django.core.exceptions import ValidationError

from autopop.alerts import score_drops
from autopop.api import configs, rules
from autopop.api.alerts import ScoreAlertChange
from autopop.api.base import Body
from autopop.api.definitions import export, schemas
from autopop.api.evaluators import NewEvaluator
from autopop.api.sources import NewSource
from autopop.datasets.manage import save_dataset
from autopop.evaluation import evaluators, providers
from autopop.evaluators.judge import LlmJudge
from autopop.models import (
    Dataset,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    Provider,
    Rule,
    Source,
    Team,
)
from autopop.models.base import M
from autopop.rules.editing import save_rule
from autopop.runs import judge_examples
from autopop.runs.scoring import build
from autopop.text import jsontext
from autopop.traffic.sources import save_source


def save(team: Team, name: str, body: Body, stored: Any) -> Any:
    """`name` is the full name, and `stored` the instance that has it, or None."""
    dataset = name.partition("/")[0]
    match body:
        case NewSource():
            return save_source(body.apply_to(_reset(stored or Source(team=team), body)))
        case schemas.ProviderDefinition():
            return _save_provider(stored or Provider(team=team), body)
        case NewEvaluator():
            return _save_evaluator(stored or Evaluator(team=team), body)
        case schemas.DatasetDefinition():
            return save_dataset(body.apply_to(_reset(stored or Dataset(team=team), body)))
        case schemas.RuleDefinition():
            return _save_rule(team, stored or Rule(dataset=team.datasets.get(name=dataset)), body)
        case schemas.ConfigDefinition():
            return _save_config(
                team, stored or EvaluationConfig(dataset=team.datasets.get(name=dataset)), body
            )
    assert isinstance(body, ScoreAlertChange)
    return score_drops.save_monitor(body.apply_to(_reset(stored, body)))


def _reset(instance: M, body: Body) -> M:
    for name, default in export.defaults(type(instance), type(body)).items():
        setattr(instance, name, deepcopy(default))
    return instance


def _save_rule(team: Team, rule: Rule, body: schemas.RuleDefinition) -> Rule:
    """A rule that a person or its errors have stopped is resumed only if the body says so."""
    was_enabled = rule.is_enabled
    _reset(rule, body).is_enabled = was_enabled
    rule = rules.changed(team, rule, body)
    if body.topics_from not in ("", export.fingerprint(rule.source)):
        problem = (
            "This filter has the ids of topics that were found in another source, team or installation. "
            f"Take the ids from the Topics tab of {rule.source} here, and remove topics_from."
        )
        raise ValidationError({"topics_from": problem})
    return save_rule(rule)


def _save_provider(provider: Provider, body: schemas.ProviderDefinition) -> Provider:
    address = provider.base_url
    body.apply_to(_reset(provider, body))
    if provider.base_url == providers.address_without_secrets(address):
        provider.base_url = address
    try:
        return providers.save_provider(provider)
    except ValidationError as error:
        if error.update_error_dict({}).keys().isdisjoint(schemas.SECRETS):
            raise
        problem = (
            "A stored key or header is never sent to a new address or kind. Change it on the provider's page "
            "first, where you type them again."
        )
        raise ValidationError({"base_url": problem}) from None


def _save_evaluator(evaluator: Evaluator, body: NewEvaluator) -> Evaluator:
    settings, direction = _with_examples(body.kind, body.settings, evaluator.current), body.lower_is_better
    if body.kind == LlmJudge.kind and settings.pop("lower_is_better", None) is True and direction is None:
        direction = True
    evaluator.name, evaluator.lower_is_better = body.name, direction
    evaluators.save_evaluator(evaluator, kind=body.kind, settings=settings)
    if evaluator.lower_is_better != direction:  # The API drops one that is left over from another kind.
        raise ValidationError(
            {"lower_is_better": "This evaluator has a direction of its own. Leave this out."}
        )
    return evaluator


def _with_examples(kind: str, settings: export.Values, earlier: EvaluatorVersion | None) -> export.Values:
    """A judge keeps its examples, unless the settings give an empty list."""
    if kind != LlmJudge.kind:
        return dict(settings)
    if settings.get("examples"):
        problem = "Definitions do not name examples. Leave this out to keep the judge's, or give [] for none."
        raise ValidationError({"settings.examples": problem})
    return {"examples": judge_examples.ids_of(earlier) if earlier else []} | settings


def _save_config(team: Team, config: EvaluationConfig, body: schemas.ConfigDefinition) -> EvaluationConfig:
    pins = {use.evaluator.name: use.pinned_version for use in config.evaluators.all()} if config.pk else {}
    uses = []
    for position, use in enumerate(body.evaluators):
        version = None
        if use.pinned and (evaluator := team.evaluators.filter(name=use.evaluator).first()):
            try:
                version = _version_with(use.pinned, evaluator, pins.get(use.evaluator)).number
            except ValidationError as error:
                prefix = f"evaluators.{position}.pinned"
                raise ValidationError({f"{prefix}.{k}": v for k, v in error.message_dict.items()}) from None
        shared = {name: getattr(use, name) for name in configs.EvaluatorUse.model_fields}
        uses.append(configs.NewConfigEvaluator(**shared, version=version))
    try:
        return configs.save(team, _reset(config, body), body.model_copy(update={"evaluators": uses}))
    except ValidationError as error:
        # An error about one evaluator names it, and not its place in the list.
        for field, (first, *_) in error.update_error_dict({}).items():
            if (name := (first.params or {}).get("evaluator")) is not None:
                position = [use.evaluator for use in uses].index(name)
                raise ValidationError({f"evaluators.{position}.{field}": first}) from None
        raise


def _version_with(
    wanted: schemas.PinnedSettings, evaluator: Evaluator, pinned: EvaluatorVersion | None
) -> EvaluatorVersion:
    """Of the versions with these settings, it prefers the pinned one, the current one, then the newest."""
    settings = _with_examples(wanted.kind, wanted.settings, pinned or evaluator.version)
    described = export.describe_check(wanted.kind, build(wanted.kind, settings).model_dump(mode="json"))
    may_have_examples = "examples" not in wanted.settings
    for version in filter(None, [pinned, evaluator.version, *evaluator.versions.order_by("-number")]):
        if jsontext.are_equal(export.describe_version(version), described) and (
            may_have_examples or not judge_examples.ids_of(version)
        ):
            return version
    return evaluators.add_version(evaluator, kind=wanted.kind, settings=settings)
