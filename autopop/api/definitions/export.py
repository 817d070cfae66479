"""Describes what a team has stored, in the terms of `schemas.py`. Settings at their defaults are left out."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from django.db.models import NOT_PROVIDED, Model, Prefetch
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from autopop.api.alerts import ScoreAlertChange
from autopop.api.base import Body
from autopop.api.configs import USES
from autopop.api.definitions import schemas
from autopop.api.evaluators import NewEvaluator
from autopop.api.sources import NewSource
from autopop.evaluation import mappings
from autopop.evaluation.providers import Price, address_without_secrets
from autopop.evaluators import KINDS
from autopop.evaluators.judge import LlmJudge
from autopop.models import (
    ConfigEvaluator,
    Dataset,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    Provider,
    Rule,
    ScoreMonitor,
    Source,
    Team,
)
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import topic_wait
from autopop.runs import judge_examples
from autopop.runs.replay.candidate import Candidate
from autopop.runs.scoring import check_of
from autopop.teams import flags
from autopop.text import hashing, jsontext, yamltext

Values = dict[str, Any]

# A file that has the first line and lacks the last has been cut short.
FIRST_LINE = "# autopop definitions. To apply them: autopop-client apply FILE"
LAST_LINE = "# End of the definitions."

# The body and the flag of each kind, in the order in which they are saved.
KINDS_OF_DEFINITION: dict[str, tuple[type[Body], str | None]] = {
    "provider": (schemas.ProviderDefinition, flags.EVALUATIONS),
    "source": (NewSource, None),
    "evaluator": (NewEvaluator, flags.EVALUATIONS),
    "dataset": (schemas.DatasetDefinition, flags.EVALUATIONS),
    "rule": (schemas.RuleDefinition, flags.AUTO_POPULATE),
    "config": (schemas.ConfigDefinition, flags.EVALUATIONS),
    "score_alert": (ScoreAlertChange, flags.EVALUATIONS),
}


class Stored(NamedTuple):
    instance: Any
    values: Values
    examples: list[int]  # The ids of its judges' examples, which the values leave out.

    def is_like(self, other: "Stored") -> bool:
        return jsontext.are_equal(self.values, other.values) and self.examples == other.examples


# By kind, and then by full name. A score alert's is DATASET/CONFIG/EVALUATOR.
Inventory = dict[str, dict[str, Stored]]


def inventory(team: Team) -> Inventory:
    """The team's definitions of each kind that its flags allow."""
    on = {None, *flags.active(team.pk)}
    return {kind: stored(team, kind) for kind, (_, flag) in KINDS_OF_DEFINITION.items() if flag in on}


def stored(team: Team, kind: str, **only: Any) -> dict[str, Stored]:
    """`only` narrows the query, for any kind but score alerts."""
    found: Iterable[Any]
    configs = EvaluationConfig.objects.filter(dataset__team=team).select_related("dataset")
    match kind:
        case "source" | "provider" | "dataset":
            found = getattr(team, f"{kind}s").filter(**only)
        case "evaluator":
            found = team.evaluators.filter(**only).select_related("current")
        case "rule":
            found = Rule.objects.filter(dataset__team=team, **only).select_related("dataset", "source")
        case "config":
            found = configs.filter(**only).prefetch_related(USES)
        case _:
            monitors = Prefetch("monitors", ScoreMonitor.objects.select_related("evaluator"))
            found = [
                each for config in configs.prefetch_related(USES, monitors) for each in _monitors(config)
            ]
    named = {full_name(each): Stored(each, describe(each), _examples(each)) for each in found}
    return dict(sorted(named.items()))


def read_again(team: Team, kind: str, instance: Model) -> Stored:
    if isinstance(instance, ScoreMonitor):
        return Stored(instance, describe(instance), [])
    return stored(team, kind, pk=instance.pk)[full_name(instance)]


def _examples(instance: Model) -> list[int]:
    if isinstance(instance, EvaluationConfig):
        pins = (use.pinned_version for use in instance.evaluators.all() if use.pinned_version)
        return [pk for version in pins for pk in judge_examples.ids_of(version)]
    return judge_examples.ids_of(instance.version) if isinstance(instance, Evaluator) else []


def _monitors(config: EvaluationConfig) -> list[ScoreMonitor]:
    """As `score_drops.monitors_of`, from what has been prefetched."""
    saved = {monitor.evaluator_id: monitor for monitor in config.monitors.all()}
    return [
        saved.get(use.evaluator_id) or ScoreMonitor(config=config, evaluator=use.evaluator)
        for use in config.evaluators.all()
    ]


def full_name(instance: Model) -> str:
    if isinstance(instance, ScoreMonitor):
        return f"{full_name(instance.config)}/{instance.evaluator}"
    return (
        f"{instance.dataset}/{instance}" if isinstance(instance, Rule | EvaluationConfig) else str(instance)
    )


def document(team: Team) -> Values:
    """Each list is in the order of its names, apart from a config's evaluators, which have their own."""
    found = inventory(team)
    datasets = {name: dict(each.values) for name, each in found.get("dataset", {}).items()}
    for name, (_, values, _) in found.get("score_alert", {}).items():
        config, _, evaluator = name.rpartition("/")
        uses = found["config"][config].values["evaluators"] if values and config in found["config"] else []
        for use in uses:
            if use["evaluator"] == evaluator:
                use["score_alert"] = values
    for kind in ("rule", "config"):
        for name, each in found.get(kind, {}).items():
            datasets.get(name.partition("/")[0], {}).setdefault(f"{kind}s", []).append(each.values)
    sections = {f"{kind}s": [each.values for each in found[kind].values()] for kind in found}
    sections |= {"datasets": list(datasets.values())} if "dataset" in found else {}
    return {name: sections[name] for name in schemas.Definitions.model_fields if name in sections}


def as_yaml(team: Team) -> str:
    return f"{FIRST_LINE}\n{yamltext.encode(document(team))}{LAST_LINE}\n"


def describe(instance: Model) -> Values:
    match instance:
        case Source():
            return _values(instance, NewSource)
        case Provider():
            shown: Values = {"base_url": address_without_secrets(instance.base_url)}
            if instance.prices:  # As a save would store them, so that 1 does not come back as 1.0.
                shown["prices"] = {
                    model: Price(**each).model_dump() for model, each in instance.prices.items()
                }
            return _values(instance, schemas.ProviderDefinition, **shown)
        case Evaluator():
            check = describe_version(instance.version)
            if check["kind"] == LlmJudge.kind:  # A judge's setting only repeats the evaluator's own.
                check.get("settings", {}).pop("lower_is_better", None)
            return _values(instance, NewEvaluator, **check)
        case Dataset():
            return _values(instance, schemas.DatasetDefinition, mode=instance.mode)
        case Rule():
            values = _values(instance, schemas.RuleDefinition, source=instance.source.name)
            if topic_wait.topic_ids(instance):
                values["topics_from"] = fingerprint(instance.source)
            del values["mode"]  # It is the dataset's.
            return values
        case EvaluationConfig():
            given: Values = {"evaluators": list(map(_describe_use, instance.evaluators.all()))}
            if instance.candidate:
                given["candidate"] = _without_defaults(instance.candidate, Candidate)
            return _values(instance, schemas.ConfigDefinition, **given)
    return _values(instance, ScoreAlertChange)


def fingerprint(source: Source) -> str:
    """Tells the source from any other of its name, in which a topic's id would mean another topic."""
    return f"source-{hashing.identity_of(source.pk, source.created_at.timestamp()).hex[:8]}"


def describe_version(version: EvaluatorVersion) -> Values:
    return describe_check(version.kind, version.settings)


def describe_check(kind: str, settings: Values) -> Values:
    """Leaves out a judge's examples. Their ids mean nothing elsewhere, and erasure must reach their text."""
    settings = _without_defaults(settings, KINDS[kind])
    if kind == LlmJudge.kind:
        settings.pop("examples", None)
    return {"kind": kind, "settings": settings} if settings else {"kind": kind}


def _describe_use(use: ConfigEvaluator) -> Values:
    given: Values = {"evaluator": use.evaluator.name}
    if use.pinned_version:
        given["pinned"] = describe_version(use.pinned_version)
    if use.tag_rules:
        given["tag_rules"] = [{k: v for k, v in rule.items() if v is not None} for rule in use.tag_rules]
    return _values(use, schemas.UseDefinition, **given)


def with_defaults(values: Values, instance: Model, body: type[Body]) -> Values:
    """Adds what saving these values over the instance would fill in."""
    values = defaults(type(instance), body) | values
    match instance:
        case Rule():
            values["mode"] = values["mode"] or instance.mode
            if values["quiet_seconds"] is None:
                values["quiet_seconds"] = DEFAULT_QUIET_SECONDS[instance.mode]
        case EvaluationConfig():
            replayed = mappings.replay_defaults(instance.dataset) if instance.candidate else {}
            usual = {
                use.evaluator.name: mappings.checked_mapping(check_of(use.version), None, defaults=replayed)
                for use in instance.evaluators.all()
            }
            uses = values["evaluators"]
            values["evaluators"] = [{"column_mapping": usual.get(use["evaluator"])} | use for use in uses]
    return values


@cache
def defaults(model: type[Model], body: type[Body]) -> Values:
    """The default of each of the body's settings that is a plain column of the model."""
    return {
        field.name: field.get_default()
        if field.has_default() or field.db_default is NOT_PROVIDED
        else field.db_default
        for field in model._meta.concrete_fields
        if field.name in body.model_fields and not field.is_relation
    }


def _values(instance: Model, body: type[Body], **given: Any) -> Values:
    usual = defaults(type(instance), body)
    values = {
        name: getattr(instance, name) for name in usual if getattr(instance, name) != usual[name]
    } | given
    return {name: values[name] for name in body.model_fields if name in values}


def _without_defaults(settings: Values, model: type[BaseModel]) -> Values:
    usual = _model_defaults(model)
    return {name: value for name, value in settings.items() if name not in usual or value != usual[name]}


@cache
def _model_defaults(model: type[BaseModel]) -> Values:
    return {
        name: to_jsonable_python(field.get_default(call_default_factory=True))
        for name, field in model.model_fields.items()
        if not field.is_required()
    }
