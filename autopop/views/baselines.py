"""Making a run a baseline, and deleting a baseline."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from autopop.analysis import baselines, gate
from autopop.form_parts.naming_forms import BaselineForm
from autopop.models import Role
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, posted
from autopop.views.datasets import find_dataset
from autopop.views.runs import find_run


@team_view(Role.EDITOR, flag=EVALUATIONS)
def create(request: TeamRequest, run: int) -> HttpResponse:
    found = find_run(request, run)
    form, problem = BaselineForm(posted(request), found), gate.why_unusable(found)
    others = baselines.recent(found.dataset)
    return form_page(request, form, "baselines/form.html", run=found, problem=problem, others=others)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, baseline_name: str) -> HttpResponse:
    found = get_object_or_404(find_dataset(request, dataset).baselines, name=baseline_name)
    effect = f"Run {found.run_id} stays, but a gate that names this baseline fails."
    then = reverse("dataset_runs", args=[request.team.name, dataset])
    return delete_page(request, found, delete=baselines.delete, effect=effect, then=then)
