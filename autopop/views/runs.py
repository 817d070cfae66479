"""The history of runs, a run's page and results, and cancelling or repeating a run."""

from collections.abc import Callable, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import F, QuerySet
from django.db.models.functions import Left
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.analysis import baselines, distributions, labels
from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from autopop.form_parts.input_paths import suggest
from autopop.form_parts.row_forms import ResultFilterForm
from autopop.models import (
    EvaluationConfig,
    EvaluationRun,
    ReplayStatus,
    Role,
    RowVersion,
    RunEvaluator,
)
from autopop.runs import inputs, queueing
from autopop.runs.experiments import answers, tasks
from autopop.runs.jobs import waits_of
from autopop.runs.replay.candidate import versions_with_cut_history
from autopop.runs.result_search import ResultSearch
from autopop.tables.results import AnswerPreview, ResultTable, RunRowTable
from autopop.tables.runs import RunFilter, RunTable, listed_runs
from autopop.teams.flags import EVALUATIONS
from autopop.text import mapping
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import PAGE_BYTES, PAGE_ITEMS, invalid_as_message, page_of, paged_table
from autopop.views.datasets import find_dataset
from autopop.views.rows import default_columns, row_context

MAX_FAILING = 10
CELLS_BESIDE_RESULTS = 2
OPENING_LENGTH = 400
# What a further trial counts as in the size of a page, so that many trials give fewer rows to a page.
TRIAL_BYTES = PAGE_BYTES // 1000
# How many times a distribution is fetched again as its run goes on.
DISTRIBUTION_STAGES = 5


def find_run(request: TeamRequest, run: int) -> EvaluationRun:
    found = get_object_or_404(request.team.runs.select_related("dataset", "config", "snapshot"), pk=run)
    # Otherwise Django would fetch the team and the dataset again, for the page's links.
    found.dataset.team, found.config.dataset = request.team, found.dataset
    return found


def history(
    request: TeamRequest,
    runs: QuerySet[EvaluationRun],
    configs: QuerySet[EvaluationConfig],
    *,
    without: Sequence[str] = (),
) -> dict[str, Any]:
    """The context of runs/history.html. `without` names the columns and filters to leave out."""
    run_filter = RunFilter(request.GET, runs, team=request.team, without=without)
    matching = listed_runs(run_filter.qs if run_filter.is_valid() else runs.none())
    failing = configs.filter(consecutive_failure_count__gt=0).select_related("dataset__team")
    return {
        "filter": run_filter,
        **paged_table(request, RunTable, matching, exclude=without),
        "failing": failing.order_by("-consecutive_failure_count", "pk")[:MAX_FAILING],
    }


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    configs = EvaluationConfig.objects.filter(dataset__team=request.team)
    return render(request, "runs/index.html", history(request, request.team.runs.all(), configs))


@team_view(Role.VIEWER, flag=EVALUATIONS)
def of_dataset(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    context = history(request, found.runs.all(), found.configs.all(), without=("dataset",))
    context["baselines"] = baselines.recent(found)
    return render(request, "runs/of_dataset.html", {"dataset": found, **context})


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def cancel(request: TeamRequest, run: int) -> HttpResponse:
    return _run_action(request, run, queueing.cancel)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def retry(request: TeamRequest, run: int) -> HttpResponse:
    return _run_action(request, run, lambda found: queueing.retry(found, by=request.user))


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def rescore(request: TeamRequest, run: int) -> HttpResponse:
    fresh = "fresh" in request.POST
    return _run_action(request, run, lambda found: queueing.rescore(found, fresh=fresh, by=request.user))


def _run_action(
    request: TeamRequest, run: int, action: Callable[[EvaluationRun], EvaluationRun]
) -> HttpResponse:
    """Redirects to the run that the action returns or, if it is refused, back with the reason."""
    found = get_object_or_404(request.team.runs, pk=run)
    with invalid_as_message(request):
        return redirect(action(found))
    return redirect(found)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, run: int) -> HttpResponse:
    found = find_run(request, run)
    used = list(labels.with_labels(found.evaluators.all()))
    form = ResultFilterForm(
        request.GET, [each.version.evaluator for each in used], has_trials=found.trials > 1
    )
    columns = _columns_beside_results(found, used)
    if form.has_changed():
        listing = _matching_results(request, form, run=found, evaluators=used, columns=columns)
    else:
        listing = _every_row(request, run=found, evaluators=used, columns=columns)
    context = {
        "run": found,
        "waits": waits_of([found])[found.pk],
        "is_outdated": found.is_active and found.pk in queueing.outdated_runs(found.config),
        "evaluators": used,
        "stage": DISTRIBUTION_STAGES * found.done // found.total if found.is_active else "end",
        "calls_outside": any(KINDS[each.version.kind].lane == Lane.REMOTE for each in used),
        "recorded_only": [
            each for each in used if found.is_experiment and not inputs.reads_fresh_answer(each)
        ],
        "answer_wait": answers.longest_wait(),
        "filter": form,
        "columns": columns,
        **listing,
    }
    return render(request, "runs/detail.html", context)


def _columns_beside_results(run: EvaluationRun, used: Sequence[RunEvaluator]) -> list[str]:
    """The dataset's first column and the scored answer's. Another answer would be mistaken for it."""
    columns = run.columns
    listed = default_columns(columns)
    if run.is_replay:
        scored = list(suggest(["output"], columns).values())
    else:
        paths = filter(None, (each.column_mapping.get("output") for each in used))
        scored = [name for path in paths for name in (path, *mapping.fields_read(path))] + listed
    wanted = dict.fromkeys([*listed[:1], *scored])
    return [name for name in wanted if name in columns][:CELLS_BESIDE_RESULTS]


@team_view(Role.VIEWER, flag=EVALUATIONS)
def distribution(request: TeamRequest, run: int, evaluator: str) -> HttpResponse:
    its_run = get_object_or_404(request.team.runs, pk=run)
    used = get_object_or_404(its_run.evaluators, version__evaluator__name=evaluator)
    report = distributions.distribution(used).read()
    bars = report.figures.bars if report.figures else []
    if its_run.is_experiment and report.figures and report.figures.kind == "labels":
        bars = []  # The tile lists the labels itself.
    most = max((bar.count for bar in bars), default=0)
    context = {"used": used, "report": report, "bars": bars, "most": most}
    return render(request, "runs/distribution.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def result(request: TeamRequest, run: int, result: int) -> HttpResponse:
    its_run = find_run(request, run)
    found = get_object_or_404(its_run.results.select_related("call"), pk=result)
    used = its_run.evaluators.select_related("version__evaluator").get(version__evaluator=found.evaluator_id)
    context: dict[str, Any] = {"run": its_run, "result": found, "used": used, "dataset": its_run.dataset}
    if not its_run.is_replay:
        context |= row_context(request, its_run.dataset, found.row_id, found.row_version_id)
    else:
        recorded = found.row_version.cells
        answer_columns = suggest(["output", "tool_calls"], list(recorded))
        context |= {
            "recorded": {name: recorded.get(column) for name, column in answer_columns.items()},
            "replay": its_run.replays.filter(row_version=found.row_version_id, trial=found.trial).first(),
        }
    if its_run.is_experiment:
        trials = its_run.results.filter(row_version=found.row_version_id, evaluator=found.evaluator_id)
        context |= {
            "asked": tasks.cells_of(its_run, [found.row_version_id])[found.row_version_id],
            "trials": trials.order_by("trial"),
        }
    elif its_run.candidate:
        context |= {
            "asked": mapping.resolve(its_run.candidate["column_mapping"].get("input", "input"), recorded),
            "recorded_messages": mapping.resolve(
                its_run.candidate["column_mapping"].get("messages", "messages"), recorded
            ),
            "is_history_cut": bool(versions_with_cut_history(its_run, [found.row_version_id])),
        }
    return render(request, "runs/result.html", context)


def _fresh_answers(run: EvaluationRun, version_ids: Sequence[int]) -> dict[tuple[int, int], AnswerPreview]:
    if not run.is_replay:
        return {}
    replays = run.replays.filter(row_version_id__among=version_ids)
    cut = versions_with_cut_history(run, version_ids)
    return {
        (pk, trial): AnswerPreview(status == ReplayStatus.ANSWERED, opening or tool_calls, pk in cut)
        for pk, trial, status, tool_calls, opening in replays.values_list(
            "row_version", "trial", "status", "tool_calls", Left("output", OPENING_LENGTH)
        )
    }


def _every_row(request: TeamRequest, *, run: EvaluationRun, **options: Any) -> dict[str, Any]:
    scope = run.scope.annotate(size=F("row_version__size"))
    page = page_of(
        request, scope, "row_version_id", size=lambda each: each.size + TRIAL_BYTES * (run.trials - 1)
    )
    ids = [row.row_version_id for row in page.items]
    versions = RowVersion.objects.filter(pk__among=ids).values_list("pk", "row", "cells")
    table = RunRowTable(
        page,
        request,
        run=run,
        row_ids={pk: row_id for pk, row_id, _ in versions},
        cells={pk: cells for pk, _, cells in versions},
        answers=_fresh_answers(run, ids),
        results=list(run.results.filter(row_version_id__among=ids)),
        **options,
    )
    return {"page": page, "table": table}


def _matching_results(
    request: TeamRequest, form: ResultFilterForm, *, run: EvaluationRun, **options: Any
) -> dict[str, Any]:
    if not form.is_valid():
        return {}
    try:
        page = ResultSearch(**form.cleaned_data).page(run, cursor=request.GET.get("cursor"), limit=PAGE_ITEMS)
    except ValidationError as error:
        form.add_error("evaluator" if "evaluator" in error.error_dict else None, error.messages[0])
        return {}
    row_ids = {result.row_version_id: result.row_id for result in page.items}
    small = RowVersion.objects.filter(pk__among=list(row_ids), size__lte=PAGE_BYTES // PAGE_ITEMS)
    cells, fresh = dict(small.values_list("pk", "cells")), _fresh_answers(run, list(row_ids))
    table = ResultTable(page, request, run=run, row_ids=row_ids, cells=cells, answers=fresh, **options)
    return {"page": page, "table": table}
