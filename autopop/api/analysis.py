"""Endpoints that compare two runs, or break a config's results down by a facet."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

from django.core.exceptions import ValidationError
from pydantic import Field

from autopop import limits
from autopop.analysis import breakdown, compared_rows, comparison_sql
from autopop.analysis.comparison import Comparison, EvaluatorDifference, Outcome, RowCounts
from autopop.api.base import Listing, PageQuery, Request, Router, fill
from autopop.api.configs import find_config
from autopop.api.datasets import find_dataset
from autopop.api.runs import find_run
from autopop.models import EvaluationRun, ResultStatus, RunEvaluator, RunStatus
from autopop.teams import flags

router = Router("Comparisons and breakdowns", flag=flags.EVALUATIONS)


@dataclass
class ComparedRunOut:
    id: int
    config: str
    status: RunStatus
    is_replay: bool
    done: int
    total: int
    own_evaluators: Annotated[list[str], Field(description="Evaluators that the other run lacks.")]


@dataclass
class EvaluatorInRunOut:
    version: int
    column_mapping: dict[str, str]
    errors: int
    skipped: int


@dataclass(frozen=True, kw_only=True)
class DifferenceOut(EvaluatorDifference):
    before: EvaluatorInRunOut
    after: EvaluatorInRunOut
    lower_is_better: bool
    outcome: Annotated[Outcome | None, Field(description="By the pass rate or, without one, the mean.")]


@dataclass
class ComparisonOut:
    before: ComparedRunOut
    after: ComparedRunOut
    rows: RowCounts
    evaluators: Annotated[dict[str, DifferenceOut], Field(description="Evaluators that both runs have.")]
    regressions: Annotated[
        list[str],
        Field(description="Evaluators whose pass rate, or else mean, is clearly worse."),
    ]


@dataclass
class SideResultOut:
    id: int
    status: ResultStatus
    score: float | None
    passed: bool | None
    label: str
    reason: str


@dataclass
class SideOut:
    version_id: int
    inputs: Annotated[
        dict[str, Any], Field(description="The evaluator's inputs, or the cells if none is named.")
    ]
    result: SideResultOut | None


@dataclass
class PairedRowOut:
    row_id: int
    is_edited: Annotated[bool, Field(description="Its cells differ between the runs.")]
    before: SideOut | None
    after: SideOut | None


@dataclass(frozen=True)
class GroupOut(breakdown.BreakdownGroup):
    search: Annotated[str, Field(description="The query string that lists or exports just its rows.")]


@dataclass
class BreakdownOut:
    evaluator: str
    groups: Annotated[
        list[GroupOut], Field(description="The worst first. A null `value` is for rows with none.")
    ]
    groups_left_out: int
    lower_is_better: Annotated[bool, Field(description="The groups are ranked by means, the highest first.")]


@dataclass
class FacetsOut:
    facets: list[str]


def _comparison(request: Request, run: int, baseline: int) -> Comparison:
    after = find_run(request, run)
    return Comparison(find_run(request, baseline), after)


def _show_run(run: EvaluationRun, own: list[RunEvaluator]) -> ComparedRunOut:
    names = [each.version.evaluator.name for each in own]
    return fill(ComparedRunOut, run, config=run.config.name, own_evaluators=names)


def _show_evaluator(frozen: RunEvaluator) -> EvaluatorInRunOut:
    return fill(EvaluatorInRunOut, frozen, version=frozen.version.number)


def _show_side(side: compared_rows.RowInRun | None) -> SideOut | None:
    return fill(SideOut, side, result=side.result and fill(SideResultOut, side.result)) if side else None


@router.get("/runs/{int:run}/comparisons/{int:baseline}", response=ComparisonOut)
def read_comparison(request: Request, run: int, baseline: int) -> ComparisonOut:
    """What changed from `baseline` (before) to `run` (after), over the rows that both scored."""
    comparison = _comparison(request, run, baseline)
    figures = comparison.figures().answer()
    evaluators = {
        name: fill(
            DifferenceOut,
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

    `change` is broken, fixed, lower, higher, relabelled or uncompared, which need an `evaluator` where the
    runs share several, or else only_before, only_after or edited.
    """
    comparison = _comparison(request, run, baseline)
    if not evaluator and change not in comparison_sql.OF_ROWS and len(comparison.shared) == 1:
        (evaluator,) = comparison.shared
    row_ids = comparison.row_ids(change, evaluator).answer()
    page = compared_rows.page(
        comparison, row_ids, evaluator=evaluator, size=limits.MAX_PAGE_BYTES, **pagination.model_dump()
    )
    rows = [
        fill(PairedRowOut, row, before=_show_side(row.before), after=_show_side(row.after))
        for row in page.items
    ]
    return Listing(rows, page.next)


@router.get("/datasets/{dataset}/configs/{config}/breakdown", response=BreakdownOut)
def read_breakdown(
    request: Request, dataset: str, config: str, by: str = "model", evaluator: str = ""
) -> BreakdownOut:
    """An evaluator's latest results by model, tags, tool, metadata.KEY or column.NAME.

    Name the `evaluator` where the config has several.
    """
    found = find_config(request, dataset, config)
    used = {use.evaluator.name: use.evaluator for use in found.evaluators.select_related("evaluator")}
    if not evaluator and len(used) == 1:
        (evaluator,) = used
    if evaluator not in used:
        raise ValidationError({"evaluator": f"Name one of the config's: {', '.join(used) or 'it has none'}."})
    figures = breakdown.query(found, used[evaluator], by).answer()
    groups = [
        fill(GroupOut, each, search=urlencode(breakdown.search(found, used[evaluator], by, each)))
        for each in figures.groups
    ]
    return BreakdownOut(evaluator, groups, figures.groups_left_out, figures.lower_is_better)


@router.get("/datasets/{dataset}/facets", response=FacetsOut)
def read_facets(request: Request, dataset: str) -> FacetsOut:
    """The values of a breakdown's `by`, with common metadata keys. They may be a few minutes old."""
    found = find_dataset(request, dataset)
    return FacetsOut(breakdown.facets_of(found, breakdown.keys_of(found).answer()))
