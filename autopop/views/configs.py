"""A dataset's configs: the list, the form, and a config's page with its scores and breakdown."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.alerts.score_drops import monitors_of
from autopop.analysis import breakdown, summaries
from autopop.analysis.labels import LabelShares
from autopop.datasets import facets
from autopop.evaluation.configs import delete_config, save_config
from autopop.evaluation.evaluators import input_warnings
from autopop.forms import ConfigForm
from autopop.models import (
    ACTIVE_STATUSES,
    SUMMARISED,
    EvaluationConfig,
    Role,
    RunJob,
    RunType,
    Trigger,
    WaitCause,
)
from autopop.runs import debounce, queueing
from autopop.tables.evaluation import BreakdownTable
from autopop.tables.teams import MonitorTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.labels import LinkedShares
from autopop.views import weights
from autopop.views.access import TeamRequest, team_view
from autopop.views.causes import Lead, lead_of
from autopop.views.charts import trend_context
from autopop.views.common import (
    delete_page,
    form_page,
    invalid_as_bad_request,
    invalid_as_message,
    page_of,
    posted,
)
from autopop.views.datasets import find_dataset
from autopop.views.htmx import is_partial
from autopop.views.runs import history

FACET_HEADINGS = {
    facets.METADATA: "Metadata",
    facets.COLUMN: "Column",
    facets.LABEL: "An evaluator's label",
    facets.OUTCOME: "An evaluator's pass or fail",
}


def find_config(request: TeamRequest, dataset: str, name: str) -> EvaluationConfig:
    return get_object_or_404(find_dataset(request, dataset).configs, name=name)


def score(request: TeamRequest, config: EvaluationConfig, type: str) -> HttpResponse:
    """Starts a run and redirects to it or, if active runs have all its rows, to the newest of them."""
    with invalid_as_message(request):
        with transaction.atomic():
            run = queueing.start_run(config=config, type=type, trigger=Trigger.MANUAL, by=request.user)
            other = config.runs.filter(SUMMARISED, status__in=ACTIVE_STATUSES).order_by("pk").last()
            if run.row_count or other is None:
                return redirect(run)
            run.delete()
        messages.info(request, "No new run was needed: every unscored row is already queued.")
        return redirect(other)
    return redirect(config)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    page = page_of(request, found.configs.all(), "name")
    scores = summaries.summaries(page.items)
    held = RunJob.objects.filter(
        run__config__in=page.items, waits_for__in=[WaitCause.PROVIDER, WaitCause.BUDGET]
    )
    context = {
        "dataset": found,
        "page": page,
        "configs": [(config, scores[config.pk]) for config in page.items],
        "forecasts": debounce.forecasts(page.items),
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


def has_rows_from_before(config: EvaluationConfig) -> bool:
    """Whether the dataset had rows when the config was made, and nobody has yet asked to score them."""
    first_stored = config.dataset.versions.order_by("number").values_list("created_at", flat=True).first()
    was_asked = config.runs.filter(SUMMARISED).exclude(trigger=Trigger.AUTO).exists()
    return first_stored is not None and first_stored < config.created_at and not was_asked


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    itself = EvaluationConfig.objects.filter(pk=found.pk)
    summary = summaries.summary(found)
    uses = found.evaluators.with_versions()
    lead = lead_of(request, found, summary)
    context: dict[str, Any] = {
        "lead": lead,
        "dataset": found.dataset,
        "config": found,
        "summary": summary,
        "forecast": debounce.forecasts([found])[found.pk],
        "outdated_runs": len(queueing.outdated_runs(found)),
        "warnings": [warning for use in uses for warning in input_warnings(use)],
        "offers_past_rows": has_rows_from_before(found),
        "preview_rows": queueing.PREVIEW_ROWS,
        "monitors": MonitorTable(monitors_of(found)),
        "with_only_labels": [
            evaluator
            for evaluator, counts in summary.evaluators.items()
            if counts.scored and counts.pass_rate is None and counts.mean is None
        ],
        **weights.summary_context(request, found, summary),
        **trend_context(request, found),
        **_breakdown_context(request, found, summary, lead),
        **history(request, found.runs.all(), itself, without=("dataset", "config")),
    }
    context["table"].anchor = "#runs"
    return render(request, "configs/detail.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def start_run(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    type = request.POST.get("type", "")
    if type not in RunType.values:
        raise BadRequest(f"A run's type is one of: {', '.join(RunType.values)}.")
    return score(request, found, type)


class GroupWithRows(NamedTuple):
    group: breakdown.BreakdownGroup
    rows_url: str

    @property
    def labels(self) -> LinkedShares:
        group = self.group
        return LinkedShares(LabelShares(group.labels, group.scored, group.has_more_labels), self.rows_url)


def _grouping_totals(
    use: facets.Use, config: EvaluationConfig, summary: summaries.Summary
) -> summaries.EvaluatorTotals | None:
    if use.config_id != config.pk:
        summary = summaries.summary(EvaluationConfig.with_deleted.get(pk=use.config_id))
    return next((each for each in summary.totals if each.evaluator.pk == use.evaluator_id), None)


def _breakdown_context(
    request: HttpRequest, config: EvaluationConfig, summary: summaries.Summary, lead: Lead | None
) -> dict[str, Any]:
    """The context of configs/breakdown.html. Its parameter is `breakdown`, as the charts use `by`."""
    if not (evaluators := [each for each, rollup in summary.evaluators.items() if rollup.done]):
        return {}
    # An evaluator may have left the config since the address was made.
    evaluator = next(
        (each for each in evaluators if each.name == request.GET.get("of")),
        lead.evaluator if lead else evaluators[0],
    )
    likeliest = lead.lines[0].cause.by if lead and lead.lines and lead.evaluator == evaluator else ""
    by = request.GET.get("breakdown") or likeliest or breakdown.first_facet(config.dataset)
    with invalid_as_bad_request():
        facets.check(by)
    try:
        grouping, problem = breakdown.grouping_use(config, by), ""
    except ValidationError as error:
        # The evaluator to group by may have been renamed or removed too.
        by, grouping, problem = breakdown.first_facet(config.dataset), None, error.messages[0]
    report = breakdown.query(config, evaluator, by).read()
    keys = breakdown.keys_of(config.dataset).read()
    offered = dict.fromkeys([*breakdown.facets_of(config.dataset, keys.figures or []), by])
    groups = report.figures.groups if report.figures else []
    url, has_verdicts = config.dataset.get_absolute_url(), any(group.interval for group in groups)
    has_numbers = has_verdicts or any(group.mean is not None for group in groups)
    lines = [
        GroupWithRows(each, f"{url}?{urlencode(breakdown.search(config, evaluator, by, each))}")
        for each in groups
    ]
    return {
        "breakdown": {
            "report": report,
            "evaluators": evaluators,
            "evaluator": evaluator,
            "by": by,
            "choices": [
                (FACET_HEADINGS.get(each.partition(".")[0], "Conversation"), each, facets.title(each))
                for each in offered
            ],
            "problem": problem,
            "grouping": grouping and _grouping_totals(grouping, config, summary),
            "has_verdicts": has_verdicts,
            "has_numbers": has_numbers,
            "few_rows": breakdown.FEW_ROWS,
            "lines": lines,
            "table": BreakdownTable(
                lines, title=facets.title(by), has_verdicts=has_verdicts, has_numbers=has_numbers
            ),
        }
    }
