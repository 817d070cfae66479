"""Endpoints that compare two runs, or break a config's results down by a facet."""

from typing import Annotated, Any
from urllib.parse import urlencode

from django.core.exceptions import ValidationError
from pydantic import Field

from autopop import limits
from autopop.analysis import breakdown, causes, compared_rows, comparison_sql
from autopop.analysis.cause_ranking import Kind
from autopop.analysis.comparison import Comparison, EvaluatorDifference, Outcome, RowCounts
from autopop.api.base import Listing, Out, PageQuery, Request, Router
from autopop.api.configs import choose_evaluator, find_config
from autopop.api.datasets import find_dataset
from autopop.api.rows import VerdictOut
from autopop.api.runs import find_run
from autopop.db import clock
from autopop.filters.values import TimeField
from autopop.models import EvaluationRun, RunEvaluator, RunStatus
from autopop.teams import flags

router = Router("Comparisons and breakdowns", flag=flags.EVALUATIONS)


class ComparedRunOut(Out):
    id: int
    config: str
    status: RunStatus
    is_replay: bool
    done: int
    total: int
    own_evaluators: Annotated[list[str], Field(description="Evaluators that the other run lacks.")]


class EvaluatorInRunOut(Out):
    version: int
    column_mapping: dict[str, str]
    errors: int
    skipped: int


class DifferenceOut(EvaluatorDifference, Out, frozen=True, kw_only=True):
    before: EvaluatorInRunOut
    after: EvaluatorInRunOut
    lower_is_better: bool
    outcome: Annotated[Outcome | None, Field(description="By the pass rate or, without one, the mean.")]


class ComparisonOut(Out):
    before: ComparedRunOut
    after: ComparedRunOut
    rows: RowCounts
    evaluators: Annotated[dict[str, DifferenceOut], Field(description="Evaluators that both runs have.")]
    regressions: Annotated[
        list[str],
        Field(description="Evaluators whose pass rate, or else mean, is clearly worse."),
    ]


class SideResultOut(VerdictOut):
    id: int


class SideOut(Out):
    version_id: int
    inputs: Annotated[
        dict[str, Any], Field(description="The evaluator's inputs, or the cells if none is named.")
    ]
    result: Annotated[SideResultOut | None, Field(description="With trials, the worst trial's.")]
    passed_trials: int


class PairedRowOut(Out):
    row_id: int
    is_edited: Annotated[bool, Field(description="Its cells differ between the runs.")]
    before: SideOut | None
    after: SideOut | None


class GroupOut(breakdown.BreakdownGroup, Out, frozen=True):
    search: Annotated[str, Field(description="The query string that lists or exports just its rows.")]


class BreakdownOut(Out):
    evaluator: str
    groups: Annotated[
        list[GroupOut], Field(description="The worst first. A null `value` is for rows with none.")
    ]
    groups_left_out: int
    lower_is_better: Annotated[bool, Field(description="The groups are ranked by means, the highest first.")]


class SameGroupOut(Out):
    by: str
    group: str | None


class CauseOut(Out):
    by: str
    group: Annotated[str | None, Field(description="Null for the rows that have no value.")]
    search: Annotated[str, Field(description="The query string that lists or exports its rows.")]
    kind: Kind
    summary: str
    share: Annotated[float | None, Field(description="How much of the worsening it accounts for, up to 1.")]
    rows: int
    sessions: int
    level: Annotated[float, Field(description="Its pass rate or, without verdicts, its mean score.")]
    level_elsewhere: float
    level_before: float | None
    same: Annotated[list[SameGroupOut], Field(description="Groups that have nearly the same rows.")]


class CausesOut(Out):
    evaluator: str
    causes: Annotated[list[CauseOut], Field(description="The likeliest first. Empty if nothing stands out.")]
    rows: Annotated[int, Field(description="The scored rows that were read, from `since` on.")]
    rows_before: int
    level: float | None
    level_before: float | None
    is_pass_rate: bool
    lower_is_better: bool


class FacetsOut(Out):
    facets: list[str]


def _comparison(request: Request, run: int, baseline: int) -> Comparison:
    after = find_run(request, run)
    return Comparison(find_run(request, baseline), after)


def _show_run(run: EvaluationRun, own: list[RunEvaluator]) -> ComparedRunOut:
    names = [each.version.evaluator.name for each in own]
    return ComparedRunOut.of(run, config=run.config.name, own_evaluators=names)


def _show_evaluator(frozen: RunEvaluator) -> EvaluatorInRunOut:
    return EvaluatorInRunOut.of(frozen, version=frozen.version.number)


def _show_side(side: compared_rows.RowInRun | None) -> SideOut | None:
    return SideOut.of(side, result=side.result and SideResultOut.of(side.result)) if side else None


@router.get("/runs/{int:run}/comparisons/{int:baseline}", response=ComparisonOut)
def read_comparison(request: Request, run: int, baseline: int) -> ComparisonOut:
    """What changed from `baseline` (before) to `run` (after), over the rows that both scored."""
    comparison = _comparison(request, run, baseline)
    figures = comparison.figures().answer()
    evaluators = {
        name: DifferenceOut.of(
            each.difference(figures),
            before=_show_evaluator(each.before),
            after=_show_evaluator(each.after),
            lower_is_better=each.after.lower_is_better,
            outcome=each.outcome(figures),
        )
        for name, each in comparison.shared.items()
    }
    return ComparisonOut(
        before=_show_run(comparison.before, comparison.only_before),
        after=_show_run(comparison.after, comparison.only_after),
        rows=figures.rows,
        evaluators=evaluators,
        regressions=[name for name, each in evaluators.items() if each.outcome == "worse"],
    )


@router.get("/runs/{int:run}/comparisons/{int:baseline}/rows", response=Listing[PairedRowOut])
def list_compared_rows(
    request: Request,
    run: int,
    baseline: int,
    pagination: PageQuery,
    change: str = "broken",
    evaluator: str = "",
) -> Listing[PairedRowOut]:
    """The rows behind one of a comparison's counts.

    `change` is broken, lost, flaky, fixed, lower, higher, relabelled or uncompared, which need an `evaluator`
    where the runs share several, or else only_before, only_after or edited.
    """
    comparison = _comparison(request, run, baseline)
    if not evaluator and change not in comparison_sql.OF_ROWS and len(comparison.shared) == 1:
        (evaluator,) = comparison.shared
    row_ids = comparison.row_ids(change, evaluator).answer()
    page = compared_rows.page(
        comparison, row_ids, evaluator=evaluator, size=limits.MAX_PAGE_BYTES, **pagination.model_dump()
    )
    rows = [
        PairedRowOut.of(row, before=_show_side(row.before), after=_show_side(row.after)) for row in page.items
    ]
    return Listing(rows, page.next)


@router.get("/datasets/{dataset}/configs/{config}/breakdown", response=BreakdownOut)
def read_breakdown(
    request: Request, dataset: str, config: str, by: str = "model", evaluator: str = ""
) -> BreakdownOut:
    """An evaluator's latest results by model, tags, tool, topic, failure_mode, metadata.KEY or column.NAME.

    With label.EVALUATOR or outcome.EVALUATOR, they are grouped by that evaluator's result on the same row.
    Name the `evaluator` where the config has several.
    """
    found = find_config(request, dataset, config)
    used = {use.evaluator.name: use.evaluator for use in found.evaluators.select_related("evaluator")}
    chosen = choose_evaluator(used, evaluator)
    figures = breakdown.query(found, chosen, by).answer()
    groups = [
        GroupOut.of(each, search=urlencode(breakdown.search(found, chosen, by, each)))
        for each in figures.groups
    ]
    return BreakdownOut(chosen.name, groups, figures.groups_left_out, figures.lower_is_better)


@router.get("/datasets/{dataset}/configs/{config}/causes", response=CausesOut)
def read_causes(
    request: Request, dataset: str, config: str, evaluator: str = "", since: str = ""
) -> CausesOut:
    """The groups that explain a worsening from `since` on or, without it, in which bad results gather.

    Name the `evaluator` where the config has several.
    """
    found = find_config(request, dataset, config)
    used = {use.evaluator.name: use.evaluator for use in found.evaluators.select_related("evaluator")}
    chosen = choose_evaluator(used, evaluator)
    try:
        moment = TimeField(day_means_its_end=False).to_python(since)
    except ValidationError as error:
        raise ValidationError({"since": error.messages}) from None
    start = causes.Start(clock.in_utc(moment)) if moment else None
    figures = causes.query(found, chosen, start).answer()
    shown = [
        CauseOut.of(
            each,
            search=urlencode(causes.search(found, chosen, each, figures.first or start)),
            summary=f"{figures.sentence(each, causes.name_of(each.by, each.group))} {figures.history(each)}",
            same=[SameGroupOut(*group) for group in each.same],
        )
        for each in figures.causes
    ]
    return CausesOut.of(figures, evaluator=chosen.name, causes=shown)


@router.get("/datasets/{dataset}/facets", response=FacetsOut)
def read_facets(request: Request, dataset: str) -> FacetsOut:
    """The values of a breakdown's `by`, with common metadata keys. They may be a few minutes old."""
    found = find_dataset(request, dataset)
    return FacetsOut(breakdown.facets_of(found, breakdown.keys_of(found).answer()))
