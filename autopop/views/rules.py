from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.errors import describe
from autopop.maintenance import deletion
from autopop.models import Role, Rule
from autopop.rules import cursor, documents, editing
from autopop.tables.datasets import BackfillTable, RuleActivityTable, RuleTable
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, paged_table
from autopop.views.datasets import find_dataset
from autopop.views.rule_status import history_chart, waiting

RECENT_BACKFILLS = 3
HISTORY_LINES = 20
NO_HISTORY = "The rule has no recent runs."


def find_rule(request: TeamRequest, dataset: str, name: str) -> Rule:
    return get_object_or_404(find_dataset(request, dataset).rules.select_related("source__team"), name=name)


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    listing = paged_table(request, RuleTable, found.rules.select_related("source__team"))
    return render(request, "rules/index.html", {"dataset": found, **listing})


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def detail(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    context = {
        "dataset": found.dataset,
        "rule": found,
        "mapping": (found.mapping or documents.DEFAULT_MAPPING[found.mode]).items(),
        "next_due_at": cursor.next_due(found),
        "waiting": waiting(found),
        "backfills": BackfillTable(
            found.backfills.select_related("started_by").order_by("-id")[:RECENT_BACKFILLS]
        ),
        "chart": history_chart(found),
        **paged_table(
            request, RuleActivityTable, found.history.all(), limit=HISTORY_LINES, empty_text=NO_HISTORY
        ),
    }
    return render(request, "rules/detail.html", context)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def run_now(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    try:
        editing.run_now(found)
    except ValidationError as error:
        messages.error(request, describe(error))
        return redirect(found)
    ran = find_rule(request, dataset, rule)
    if ran.last_run_at == found.last_run_at:
        messages.success(request, "The rule is busy, and will run again as soon as it is free.")
    elif ran.last_error:
        messages.error(request, f"The run failed. {ran.last_error}")
    else:
        messages.success(request, f"Ran {ran}. Rows added: {ran.rows_added - found.rows_added:,}.")
    return redirect(found)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def pause(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    editing.pause(found)
    messages.success(request, f"Paused {found}.")
    return redirect(found)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def resume(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    if request.method != "POST":
        context = {"dataset": found.dataset, "rule": found, "waiting": waiting(found)}
        return render(request, "rules/resume.html", context)
    try:
        editing.resume(found, skip_ahead="skip_ahead" in request.POST)
        messages.success(request, f"Resumed {found}.")
    except ValidationError as error:
        messages.error(request, f"Edit the rule before resuming it. {describe(error)}")
    return redirect(found)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def delete(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    return delete_page(
        request,
        find_rule(request, dataset, rule),
        delete=deletion.delete_rule,
        effect="It adds no more rows. Those that it has added stay in the dataset.",
        then=reverse("rules", args=[request.team.name, dataset]),
    )
