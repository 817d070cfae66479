"""From the list of sessions into a dataset: once, by picking them, or from now on, by a rule."""

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.errors import describe
from autopop.form_parts.backfill_forms import PickForm
from autopop.forms import DatasetForm
from autopop.models import Dataset, Role
from autopop.rules import backfills
from autopop.teams.flags import AUTO_POPULATE, EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.datasets import find_dataset
from autopop.views.sessions import Search
from autopop.views.sources import find_source


@team_view(Role.EDITOR, flag=EVALUATIONS)
def start(request: TeamRequest, source: str) -> HttpResponse:
    found, search = find_source(request, source), Search.of(request.GET)
    back = redirect(found.get_absolute_url() + search.suffix)
    pick = PickForm(request.POST, found)
    if not pick.is_valid():
        messages.error(request, describe(ValidationError(list(pick.errors.as_data().values()))))
        return back
    ids = [each.pk for each in pick.cleaned_data["session"]] if "selected" in request.POST else None
    name = pick.cleaned_data["selected"] or pick.cleaned_data["matching"]
    form = _dataset_form(request, search)
    dataset = find_dataset(request, name) if name else form.submit()
    if dataset is None:
        context = {"form": form, "source": found, "back": back.url, "session_ids": ids}
        return render(request, "sources/new_dataset.html", context)
    # Of selected sessions, the filter only chooses the turns.
    query = search.query if ids is None or search.is_by_turn else ""
    try:
        backfills.pick(
            dataset=dataset,
            source=found,
            filter=query,
            filter_mode=search.mode,
            session_ids=ids,
            by=request.user,
        )
    except ValidationError as error:
        messages.error(request, describe(error))
    return back


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def cancel(request: TeamRequest, source: str) -> HttpResponse:
    found, number = find_source(request, source), request.POST.get("pick", "")
    picks = found.backfills.filter(rule=None)
    backfills.cancel(get_object_or_404(picks, pk=number if number.isdecimal() and len(number) < 19 else 0))
    return redirect(found.get_absolute_url() + Search.of(request.GET).suffix)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def dataset_for_rule(request: TeamRequest, source: str) -> HttpResponse:
    found, search = find_source(request, source), Search.of(request.GET)
    form = _dataset_form(request, search)
    if dataset := form.submit():
        start_from = {"source": found.name, "filter": search.query}
        return redirect(reverse("new_rule", args=[request.team.name, dataset.name], query=start_from))
    back = found.get_absolute_url() + search.suffix
    context = {"form": form, "source": found, "back": back, "is_for_rule": True}
    return render(request, "sources/new_dataset.html", context)


def _dataset_form(request: TeamRequest, search: Search) -> DatasetForm:
    data = request.POST if "name" in request.POST else None
    return DatasetForm(data, Dataset(team=request.team, mode=search.mode))
