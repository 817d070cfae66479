from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from autopop.models import Role, Rule
from autopop.rules import cells
from autopop.rules.manage import delete_rule
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, page_of
from autopop.views.datasets import find_dataset


def find_rule(request: TeamRequest, dataset: str, name: str) -> Rule:
    return get_object_or_404(find_dataset(request, dataset).rules.select_related("source__team"), name=name)


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    page = page_of(request, found.rules.select_related("source__team"), "name")
    return render(request, "rules/index.html", {"dataset": found, "page": page})


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def detail(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    context = {
        "dataset": found.dataset,
        "rule": found,
        "mapping": (found.mapping or cells.DEFAULT_MAPPING[found.mode]).items(),
        "next_due_at": found.pending.order_by("due_at").values_list("due_at", flat=True).first(),
    }
    return render(request, "rules/detail.html", context)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def delete(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    return delete_page(
        request,
        find_rule(request, dataset, rule),
        delete=delete_rule,
        effect="It adds no more rows. Those that it has added stay in the dataset.",
        then=reverse("rules", args=[request.team.name, dataset]),
    )
