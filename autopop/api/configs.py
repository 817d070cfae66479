"""Endpoints for evaluation configs, with their summaries and forecasts."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Prefetch, prefetch_related_objects
from pydantic import Field

from autopop.analysis import summaries
from autopop.analysis.labels import MAX_LABELS, LabelShare
from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.evaluation import configs
from autopop.models import ConfigEvaluator, EvaluationConfig, Team
from autopop.runs import debounce
from autopop.runs.replay.candidate import Candidate
from autopop.runs.tagging import TagRule
from autopop.teams import flags

router = Router("Configs", flag=flags.EVALUATIONS)

T = TypeVar("T")

USES = Prefetch("evaluators", ConfigEvaluator.objects.with_versions())


class EvaluatorUse(Body):
    evaluator: Name
    column_mapping: dict[str, str] | None = Field(
        None,
        description="A path for each input. By default, each reads the column of its own name. "
        "With a candidate, `output` reads `candidate.output`.",
        examples=[{"output": "output"}],
    )
    tag_rules: list[TagRule] = Field(
        default_factory=list, description="Which results tag the row's turn or session. Previews tag nothing."
    )


class NewConfigEvaluator(EvaluatorUse):
    version: int | None = Field(
        None,
        description="Pins this version. If null, the config follows the evaluator's edits.",
        examples=[None],
    )


EvaluatorList = Annotated[
    list[NewConfigEvaluator], Field(fail_fast=True, description="A change replaces them all.")
]


class ConfigChange(Body):
    name: Name = OPTIONAL
    evaluators: EvaluatorList = OPTIONAL
    candidate: Candidate | None = Field(
        None, description="With one, each run is a replay. A change replaces it.", examples=[None]
    )
    auto_run_on_append: Annotated[bool, Field(description="False by default.")] = OPTIONAL
    debounce_seconds: Annotated[int, Field(description="30 by default.", examples=[30])] = OPTIONAL
    max_concurrent: Annotated[int, Field(description="5 by default.", examples=[5])] = OPTIONAL


class NewConfig(ConfigChange):
    name: Name
    evaluators: EvaluatorList


class ConfigEvaluatorOut(Out):
    evaluator: str
    column_mapping: dict[str, str]
    tag_rules: list[dict[str, Any]]
    version: Annotated[int | None, Field(description="The pinned version, or null.")]


class ConfigOut(Out):
    id: int
    name: str
    evaluators: list[ConfigEvaluatorOut]
    candidate: dict[str, Any] | None
    auto_run_on_append: bool
    debounce_seconds: int
    max_concurrent: int
    created_at: datetime


class CountsOut(Out):
    scored: int
    passed: int
    failed: int
    errors: int
    skipped: int
    mean: float | None
    pass_rate: float | None


class LabelledCountsOut(CountsOut):
    labels: Annotated[
        list[LabelShare], Field(description=f"The {MAX_LABELS} commonest, with their shares of `scored`.")
    ]
    has_more_labels: bool


class TotalsOut(LabelledCountsOut):
    lower_is_better: bool
    unscored: Annotated[int, Field(description="Current rows that lack a result from this evaluator.")]
    outdated: Annotated[int, Field(description="Counted results from an earlier version or mapping.")]


class SummaryOut(Out):
    unscored: Annotated[int, Field(description="Current rows that lack a result from some evaluator.")]
    evaluators: dict[str, TotalsOut]


class ForecastOut(Out):
    waiting: Annotated[int, Field(description="New or changed rows that no automatic run has taken.")]
    next_run_at: datetime | None
    held_by: str
    calls_per_day: Annotated[float, Field(description="An estimate of outside calls, from recent rows.")]
    replay_calls: Annotated[float, Field(description="An estimate of the calls that replay one row.")]
    replay_cost: Annotated[float | None, Field(description="In session mode, roughly what those calls cost.")]


def find_config(request: Request, dataset: str, name: str) -> EvaluationConfig:
    return find(find_dataset(request, dataset).configs.all(), "config", name=name)


def choose_evaluator(by_name: Mapping[str, T], name: str, *, of: str = "config") -> T:
    """The name may be empty where there is only one."""
    if not name and len(by_name) == 1:
        (name,) = by_name
    if name not in by_name:
        raise ValidationError(
            {"evaluator": f"Name one of the {of}'s: {', '.join(by_name) or 'it has none'}."}
        )
    return by_name[name]


def _show(config: EvaluationConfig) -> ConfigOut:
    prefetch_related_objects([config], USES)
    uses = [
        ConfigEvaluatorOut.of(
            use,
            evaluator=use.evaluator.name,
            version=use.pinned_version.number if use.pinned_version else None,
        )
        for use in config.evaluators.all()
    ]
    return ConfigOut.of(config, evaluators=uses)


def save(team: Team, config: EvaluationConfig, body: ConfigChange) -> EvaluationConfig:
    uses = _resolve(team, body.evaluators) if "evaluators" in body.model_fields_set else None
    candidate = body.candidate and body.candidate.model_dump(mode="json")
    return configs.save_config(body.apply_to(config, candidate=candidate), evaluators=uses)


def _resolve(team: Team, uses: list[NewConfigEvaluator]) -> list[configs.EvaluatorUse]:
    named = team.evaluators.select_related("current").filter(name__among={use.evaluator for use in uses})
    known = {evaluator.name: evaluator for evaluator in named}
    resolved = []
    for position, use in enumerate(uses):
        if (evaluator := known.get(use.evaluator)) is None:
            problem = f"There is no evaluator “{use.evaluator}”. Make it first."
            raise ValidationError({f"evaluators.{position}.evaluator": problem})
        pinned = None
        if use.version is not None and not (pinned := evaluator.versions.filter(number=use.version).first()):
            problem = f"{evaluator} has no version {use.version}. List its versions to find it."
            raise ValidationError({f"evaluators.{position}.version": problem})
        tag_rules = [rule.as_stored() for rule in use.tag_rules]
        resolved.append(configs.EvaluatorUse(evaluator, use.column_mapping, tag_rules, pinned))
    return resolved


@router.get("/datasets/{dataset}/configs", response=Listing[ConfigOut])
def list_configs(request: Request, dataset: str, pagination: PageQuery) -> Listing[ConfigOut]:
    found = find_dataset(request, dataset).configs.prefetch_related(USES)
    return pagination.listing(found, _show)


@router.post("/datasets/{dataset}/configs", response={201: ConfigOut})
def create_config(request: Request, dataset: str, body: NewConfig) -> ConfigOut:
    """Automatic runs score the rows that come from now on. A delta run scores the older ones."""
    return _show(save(request.auth, EvaluationConfig(dataset=find_dataset(request, dataset)), body))


@router.get("/datasets/{dataset}/configs/{config}", response=ConfigOut)
def read_config(request: Request, dataset: str, config: str) -> ConfigOut:
    return _show(find_config(request, dataset, config))


@router.patch("/datasets/{dataset}/configs/{config}", response=ConfigOut)
@transaction.atomic
def update_config(request: Request, dataset: str, config: str, body: ConfigChange) -> ConfigOut:
    # Locked, so that two changes at once cannot undo each other.
    locked = find(request.auth.datasets.locked(), "dataset", name=dataset)
    return _show(save(request.auth, find(locked.configs.all(), "config", name=config), body))


@router.delete("/datasets/{dataset}/configs/{config}", response={204: None})
def delete_config(request: Request, dataset: str, config: str) -> None:
    """Cancels its active runs. All of its runs stay in the history, with their results."""
    configs.delete_config(find_config(request, dataset, config))


@router.get("/datasets/{dataset}/configs/{config}/summary", response=SummaryOut)
def read_summary(request: Request, dataset: str, config: str) -> SummaryOut:
    """Totals over the current rows' latest results. Means and pass rates leave out errors and skips."""
    summary = summaries.summary(find_config(request, dataset, config))
    totals = {
        each.evaluator.name: TotalsOut.of(
            each.counts,
            labels=each.labels.labels,
            has_more_labels=each.labels.has_more,
            unscored=each.unscored,
            outdated=each.outdated,
            lower_is_better=each.use.lower_is_better,
        )
        for each in summary.totals
    }
    return SummaryOut(summary.unscored, totals)


@router.get("/datasets/{dataset}/configs/{config}/outlook", response=ForecastOut)
def read_outlook(request: Request, dataset: str, config: str) -> ForecastOut:
    """What automatic runs will do next."""
    found = find_config(request, dataset, config)
    return ForecastOut.of(debounce.forecasts([found])[found.pk])
