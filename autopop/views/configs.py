from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.config_form import ConfigForm
from autopop.models import Coverage, EvaluationConfig, Evaluator, Role, RunJob, Tally, Wait
from autopop.runs import outlook, overview
from autopop.runs.configs import delete_config, save_config
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted
from autopop.views.datasets import find_dataset


def find_config(request: TeamRequest, dataset: str, name: str) -> EvaluationConfig:
    return get_object_or_404(find_dataset(request, dataset).configs, name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    page = page_of(request, found.configs.all(), "name")
    totals = overview.totals(page.items)
    held = RunJob.objects.filter(run__config__in=page.items, waits_for__in=[Wait.PROVIDER, Wait.BUDGET])
    context = {
        "dataset": found,
        "page": page,
        "configs": totals,
        "outlooks": outlook.outlooks(page.items),
        "unscored_counts": _unscored_counts(totals),
        "held": held.select_related("run").order_by("run__config", "pk").distinct("run__config"),
    }
    return render(request, "configs/index.html", context)


def _unscored_counts(totals: list[tuple[EvaluationConfig, dict[Evaluator, Tally]]]) -> dict[int, int]:
    wanted = {config.pk: {each.pk for each in evaluators} for config, evaluators in totals if evaluators}
    counts = {config.pk: config.dataset.row_count for config, evaluators in totals if evaluators}
    for coverage in Coverage.objects.filter(config__in=wanted):
        if wanted[coverage.config_id] <= set(coverage.evaluator_ids):
            counts[coverage.config_id] -= coverage.row_count
    # Rows may have come, and been scored, since the dataset was read.
    return {pk: max(0, count) for pk, count in counts.items()}


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
@transaction.atomic
def switch(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    # Locked, so that it cannot undo a change that is saved at the same time.
    locked = get_object_or_404(request.team.datasets.locked(), name=dataset)
    found = get_object_or_404(locked.configs, name=config)
    found.auto_run_on_append = request.POST.get("auto_run") == "on"
    save_config(found)
    return redirect("configs", request.team.name, dataset)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str, config: str | None = None) -> HttpResponse:
    if config:
        found = find_config(request, dataset, config)
    else:
        found = EvaluationConfig(dataset=find_dataset(request, dataset))
    form = ConfigForm(
        posted(request), found, can_automate=request.access.auto_populate, adds_newest="newest" in request.GET
    )
    if request.htmx:  # asks what the typed paths find, and saves nothing
        return render(request, "configs/form.html", {"form": form, "dataset": found.dataset, "config": found})
    return form_page(request, form, "configs/form.html", dataset=found.dataset, config=found)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    return delete_page(
        request,
        find_config(request, dataset, config),
        delete=delete_config,
        effect="Its unfinished runs are cancelled. Its runs and their results stay in the history.",
        then=reverse("configs", args=[request.team.name, dataset]),
    )
