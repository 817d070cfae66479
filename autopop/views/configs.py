from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.analysis.summaries import summaries
from autopop.evaluation.configs import delete_config, save_config
from autopop.forms import ConfigForm
from autopop.models import ACTIVE_STATUSES, EvaluationConfig, Role, RunJob, RunType, Trigger, WaitCause
from autopop.runs import debounce, queueing
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted
from autopop.views.datasets import find_dataset
from autopop.views.htmx import is_partial


def find_config(request: TeamRequest, dataset: str, name: str) -> EvaluationConfig:
    return get_object_or_404(find_dataset(request, dataset).configs, name=name)


def score(request: TeamRequest, config: EvaluationConfig, type: str) -> HttpResponse:
    """Start a run, and go to it. If other runs have all of its rows, go to the last of those."""
    try:
        with transaction.atomic():
            run = queueing.start_run(config=config, type=type, trigger=Trigger.MANUAL, by=request.user)
            other = config.runs.filter(status__in=ACTIVE_STATUSES).order_by("pk").last()
            if run.row_count or other is None:
                return redirect(run)
            run.delete()
        messages.info(request, "No new run was needed: every unscored row is already queued.")
        return redirect(other)
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
        return redirect(config)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    page = page_of(request, found.configs.all(), "name")
    scores = summaries(page.items)
    held = RunJob.objects.filter(
        run__config__in=page.items, waits_for__in=[WaitCause.PROVIDER, WaitCause.BUDGET]
    )
    context = {
        "dataset": found,
        "page": page,
        "configs": [(config, scores[config.pk]) for config in page.items],
        "outlooks": debounce.forecasts(page.items),
        "held": held.select_related("run").order_by("run__config", "pk").distinct("run__config"),
    }
    return render(request, "configs/index.html", context)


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
        posted(request), found, can_automate=request.access.auto_populate, query=request.GET.dict()
    )
    if not is_partial(request):  # A partial request only asks what the typed paths find.
        if "score" not in request.POST:
            return form_page(request, form, "configs/form.html", dataset=found.dataset, config=found)
        if saved := form.submit():
            return score(request, saved, RunType.DELTA)
    return render(request, "configs/form.html", {"form": form, "dataset": found.dataset, "config": found})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    return delete_page(
        request,
        find_config(request, dataset, config),
        delete=delete_config,
        effect="Its unfinished runs are cancelled. Its runs and their results stay in the history.",
        then=reverse("configs", args=[request.team.name, dataset]),
    )
