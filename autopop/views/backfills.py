"""Listing, counting, starting and cancelling a rule's backfills."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.form_parts.backfill_forms import BackfillForm, PeriodForm
from autopop.models import Role
from autopop.rules import backfills
from autopop.tables.datasets import BackfillTable
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import paged_table, posted
from autopop.views.rules import find_rule


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def index(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    listing = paged_table(request, BackfillTable, found.backfills.select_related("started_by"))
    return render(request, "backfills/index.html", {"dataset": found.dataset, "rule": found, **listing})


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def create(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    form = BackfillForm(posted(request), found, request.user)
    if form.submit():
        messages.success(request, "The backfill has started.")
        return redirect(found)
    return render(request, "backfills/form.html", {"dataset": found.dataset, "rule": found, "form": form})


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def count(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    """Counts a backfill's sessions. That can take seconds, so pages load it as a separate fragment."""
    found = find_rule(request, dataset, rule)
    form = PeriodForm(request.GET, found)
    template = "backfills/offer.html" if "offer" in request.GET else "backfills/count.html"
    return render(request, template, {"rule": found, "form": form, "count": form.submit()})


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def cancel(request: TeamRequest, dataset: str, rule: str, backfill: int) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    backfills.cancel(get_object_or_404(found.backfills, pk=backfill))
    messages.success(request, "The backfill has stopped. The rows that it added stay.")
    return redirect(found)
