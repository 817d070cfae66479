from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.forms import ConfigForm
from autopop.models import EvaluationConfig, Role, RunType, Trigger
from autopop.runs import debounce, lifecycle, overview, summaries
from autopop.runs.configs import delete_config
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted
from autopop.views.datasets import find_dataset
from autopop.views.runs import history


def find_config(request: TeamRequest, dataset: str, name: str) -> EvaluationConfig:
    return get_object_or_404(find_dataset(request, dataset).configs, name=name)


def has_rows_from_before(config: EvaluationConfig) -> bool:
    """Whether the dataset had rows when the config was made, and nobody has yet asked to score them."""
    first_stored = config.dataset.versions.order_by("number").values_list("created_at", flat=True).first()
    was_asked = config.runs.exclude(trigger=Trigger.AUTO).exclude(type=RunType.PREVIEW).exists()
    return first_stored is not None and first_stored < config.created_at and not was_asked


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    page = page_of(request, found.configs.all(), "name")
    context = {"dataset": found, "page": page, "configs": overview.totals(page.items)}
    return render(request, "configs/index.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    is_automatic = found.auto_run_on_append and request.access.auto_populate
    context = {
        "dataset": found.dataset,
        "config": found,
        "summary": summaries.summary(found),
        "next_run_at": debounce.window_closes_at(found) if is_automatic else None,
        "offers_past_rows": has_rows_from_before(found),
        "preview_rows": lifecycle.PREVIEW_ROWS,
        **history(request, found.runs.all(), without=("dataset", "config")),
    }
    return render(request, "configs/detail.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str, config: str | None = None) -> HttpResponse:
    if config:
        found = find_config(request, dataset, config)
    else:
        found = EvaluationConfig(dataset=find_dataset(request, dataset))
    form = ConfigForm(posted(request), found, can_automate=request.access.auto_populate)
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


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def start_run(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    type = request.POST.get("type", "")
    if type not in RunType.values:
        raise BadRequest(f"A run's type is one of: {', '.join(RunType.values)}.")
    try:
        return redirect(lifecycle.start_run(config=found, type=type, trigger=Trigger.MANUAL, by=request.user))
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
        return redirect(found)
