"""A config's agreement with people, the rows behind its figures, and reviews from a label column."""

from bisect import bisect_right
from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from autopop.analysis import stats
from autopop.evaluators.judge import LlmJudge
from autopop.form_parts.input_paths import InputPaths
from autopop.form_parts.review_forms import LabelImportForm
from autopop.models import EvaluationResult, Review, Role, Row, VerdictType
from autopop.reviews import agreement, correction, estimator, labels, queues, scopes
from autopop.reviews.matching import cells_of, current_versions, match_rows
from autopop.reviews.scales import PASSED
from autopop.reviews.scopes import ReviewScope
from autopop.reviews.store import ReviewTarget
from autopop.tables.evaluation import ReviewedRowTable
from autopop.teams.flags import EVALUATIONS
from autopop.text import mapping
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import PAGE_ITEMS, delete_page, posted
from autopop.views.configs import find_config
from autopop.views.datasets import find_dataset
from autopop.views.reviews import find_scope
from autopop.views.rows import ids_in

GRID_CLASSES = 12  # A matrix with more classes is shown as a list of its largest cells.
LISTED_CELLS = 50
REASONS = {
    "error": "with an error",
    "skipped": "skipped",
    agreement.UNSCORED: "not scored by this version",
    agreement.SPLIT: "where verdicts are tied",
    agreement.UNLIKE: "with another kind of verdict",
    agreement.EXAMPLE: "that this version has as examples",
}


class ListedReview(NamedTuple):
    pk: int
    inputs: dict[str, Any]
    reviews: list[Review]
    result: EvaluationResult | None


class LinkedCell(NamedTuple):
    people: str
    evaluator: str
    rows: int
    query: str


def _query(version: int, *part: str) -> str:
    return urlencode({"version": version, "part": part}, doseq=True)


def _table(version: int, matrix: agreement.ConfusionMatrix) -> dict[str, Any]:
    counts = Counter({(cell.people, cell.evaluator): cell.rows for cell in matrix.cells})
    classes = (
        ["pass", "fail"] if matrix.aspect == PASSED else sorted({name for pair in counts for name in pair})
    )

    def link(people: str, judge: str) -> LinkedCell:
        return LinkedCell(people, judge, counts[people, judge], _query(version, matrix.aspect, people, judge))

    if len(classes) > GRID_CLASSES:
        return {"matrix": matrix, "fullest": [link(*pair) for pair, _ in counts.most_common(LISTED_CELLS)]}
    return {"matrix": matrix, "classes": classes, "grid": [[link(a, b) for b in classes] for a in classes]}


def _section(figures: agreement.VersionAgreement, corrected: correction.Correction | None) -> dict[str, Any]:
    left_out = [(REASONS[why], n, _query(figures.version, why)) for why, n in figures.left_out.items() if n]
    tables = [_table(figures.version, matrix) for matrix in figures.matrices]
    is_enough = corrected is not None and corrected.reviews >= estimator.MIN_REVIEWS
    queue = (corrected and is_enough and corrected.queue) or queues.RANDOM
    return {
        "figures": figures,
        "tables": tables,
        "left_out": left_out,
        "class_rates": agreement.class_rates(figures),
        "correction": corrected,
        "queue": queue,
        "queue_title": queues.QUEUES[queue],
    }


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    report = agreement.query(agreement.of_config, found).read()
    current = scopes.of_config(found)
    drawn = correction.drawn_versions(found.dataset, current.values())
    states = {key: correction.read(scope) for key, scope in drawn.items()}
    corrected = {key: state.figures for key, state in states.items()}
    evaluators = [
        (name, each.outdated, [_section(one, corrected.get((name, one.version))) for one in each.versions])
        for name, each in (report.figures or {}).items()
    ]
    context = {
        "dataset": found.dataset,
        "config": found,
        "report": next(
            (each for each in states.values() if report.is_current and not each.is_current), report
        ),
        "evaluators": evaluators,
        "with_verdicts": [name for name, each in current.items() if PASSED in each.scale.aspects],
        "judges": {name for name, each in current.items() if each.version.kind == LlmJudge.kind},
        "few_rows": stats.FEW_ROWS,
        "min_reviews": estimator.MIN_REVIEWS,
    }
    return render(request, "agreement/detail.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def rows(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    scope = find_scope(find_config(request, dataset, config), evaluator)
    number = next(iter(ids_in(request, "version")), scope.version.number)
    version = get_object_or_404(scope.evaluator.versions, number=number)
    part = request.GET.getlist("part") or [PASSED, "fail", "pass"]
    is_cell = (
        len(part) == 3 and part[0] in (VerdictType.PASSED, VerdictType.LABEL) and "\0" not in "".join(part)
    )
    if not is_cell and not (len(part) == 1 and part[0] in REASONS):
        raise BadRequest("The address names no cell of a matrix. Open one from the agreement page.")
    report = agreement.query(
        agreement.rows_behind, scope.config, evaluator=evaluator, version=number, part=part
    ).read()
    ids = report.figures or []
    start = bisect_right(ids, next(iter(ids_in(request, "after")), 0))
    page = ids[start : start + PAGE_ITEMS]
    context = {
        "dataset": scope.config.dataset,
        "config": scope.config,
        "version": version,
        "part": part,
        "reason": "" if is_cell else REASONS[part[0]],
        "report": report,
        "count": len(ids),
        "table": ReviewedRowTable(_reviewed_rows(scope, version.pk, page)),
        "has_previous": start > 0,
        "previous": ids[start - PAGE_ITEMS - 1] if start > PAGE_ITEMS else None,
        "next": page[-1] if start + PAGE_ITEMS < len(ids) else None,
    }
    return render(request, "agreement/rows.html", context)


def _reviewed_rows(scope: ReviewScope, version_id: int, row_ids: list[int]) -> list[ListedReview]:
    """Each row as that evaluator version scored it or, if it has not, as it was reviewed."""
    found = []
    for match in match_rows(scope, current_versions(scope, row_ids)):
        judged, reviews = match.results.get(version_id, (None, None))
        if seen := judged.seen if judged else match.seen:
            review_ids = [each.id for each in reviews or match.reviews]
            found.append((match.row_id, seen, judged.id if judged else 0, review_ids))
    results = EvaluationResult.objects.in_bulk([result_id for _, _, result_id, _ in found])
    stored = Review.objects.in_bulk([pk for *_, review_ids in found for pk in review_ids])
    cells = {
        replay_id: cells_of(
            [seen.version_id for _, seen, *_ in found if seen.replay_id == replay_id], replay_id
        )
        for replay_id in {seen.replay_id for _, seen, *_ in found}
    }
    return [
        ListedReview(
            row_id,
            mapping.apply(seen.mapping, cells[seen.replay_id][seen.version_id]),
            [stored[pk] for pk in review_ids if pk in stored],
            results.get(result_id),
        )
        for row_id, seen, result_id, review_ids in found
    ]


@team_view(Role.EDITOR, flag=EVALUATIONS)
def import_labels(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    scope = find_scope(find_config(request, dataset, config), evaluator)
    found = scope.config.dataset
    form = LabelImportForm(posted(request), ReviewTarget(found, evaluator, config=config))
    if form.submit():
        return redirect(request.path)
    jobs = list(found.label_imports.filter(evaluator=scope.evaluator).order_by("-pk")[:PAGE_ITEMS])
    named = Row.objects.filter(pk__among=[pk for job in jobs for pk in job.unreadable_rows], is_erased=False)
    cells = dict(named.values_list("pk", "version__cells"))
    context = {
        "dataset": found,
        "config": scope.config,
        "scope": scope,
        "form": form,
        "paths": InputPaths(found, None).known_paths,
        "is_reading": any(not job.finished_at for job in jobs),
        "jobs": [
            (job, [(pk, mapping.resolve(job.path, cells[pk])) for pk in job.unreadable_rows if pk in cells])
            for job in jobs
        ],
    }
    return render(request, "agreement/labels.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete_labels(request: TeamRequest, dataset: str, labels_id: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    return delete_page(
        request,
        get_object_or_404(found.label_imports, pk=labels_id),
        delete=labels.remove,
        effect="The reviews made from this column are deleted. The column and all other reviews stay.",
        then=reverse("reviews", args=[request.team.name, found.name]),
    )
