"""A team's providers and its daily budget."""

from typing import Any

from django.contrib import messages
from django.db.models import Prefetch
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters

from autopop.evaluation.provider_presets import PRESETS
from autopop.evaluation.providers import (
    delete_provider,
    evaluators_of,
    pins_of,
    prices_of,
    replays_of,
    sources_of,
)
from autopop.form_parts.provider_forms import BudgetForm, ProviderForm
from autopop.models import Outage, Provider, ProviderKind, Role
from autopop.runs.remote.budget import spent_today
from autopop.tables.evaluation import ProviderTable
from autopop.teams.flags import EVALUATIONS
from autopop.views import htmx
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, invalid_as_message, paged_table, posted

OUTAGES: Any = Prefetch("outages", Outage.objects.order_by("-retry_at"))


def find_provider(request: TeamRequest, name: str) -> Provider:
    return get_object_or_404(request.team.providers.prefetch_related(OUTAGES), name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    listing = paged_table(request, ProviderTable, request.team.providers.prefetch_related(OUTAGES))
    return render(request, "providers/index.html", {**listing, "usage": spent_today(request.team)})


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, provider: str) -> HttpResponse:
    found = find_provider(request, provider)
    context = {"provider": found, "evaluators": evaluators_of(found), "replays": replays_of(found)}
    context |= {"pins": pins_of(found), "sources": sources_of(found)}
    return render(request, "providers/detail.html", context | {"prices": prices_of(found)})


@sensitive_post_parameters("api_key", "headers")
@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, provider: str | None = None) -> HttpResponse:
    name = "" if provider else request.GET.get("preset", "")
    preset = PRESETS.get(name)
    if provider:
        found = find_provider(request, provider)
    elif preset:
        found = Provider(
            team=request.team, name=name, kind=preset.kind, base_url=preset.base_url, api=preset.api
        )
    else:
        found = Provider(team=request.team, kind=request.GET.get("kind", ProviderKind.OPENAI))
    form = ProviderForm(posted(request), found)
    if form.is_bound and htmx.is_partial(request):
        return render(request, "providers/tested.html", {"tested": form.test()})
    return form_page(request, form, "providers/form.html", provider=found, presets=PRESETS, preset=preset)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, provider: str) -> HttpResponse:
    found = find_provider(request, provider)
    with invalid_as_message(request):
        return delete_page(
            request,
            found,
            delete=delete_provider,
            effect="Its key and prices go with it. Results stay in their runs.",
            then=reverse("providers", args=[request.team.name]),
        )
    return redirect(found)


@team_view(Role.ADMIN, flag=EVALUATIONS)
def edit_budget(request: TeamRequest) -> HttpResponse:
    form = BudgetForm(posted(request), request.team)
    if form.submit() is None:
        return render(request, "providers/budget.html", {"form": form})
    messages.success(request, "Saved the budget.")
    return redirect("providers", request.team.name)
