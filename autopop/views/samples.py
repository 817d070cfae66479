"""Taking a diverse sample of a dataset's rows. Its progress shows above the rows that it is copied to."""

from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from autopop.datasets import samples
from autopop.datasets.bulk_edits import RowSelection
from autopop.datasets.search import RowSearch
from autopop.form_parts.copy_forms import SampleForm
from autopop.models import Role
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.datasets import find_dataset
from autopop.views.rows import PAGE_STATE


@team_view(Role.EDITOR, flag=EVALUATIONS)
def create(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    search = RowSearch(found, request.GET, besides=PAGE_STATE)
    if search.errors:
        problems = " ".join(problem for each in search.errors.values() for problem in each)
        raise BadRequest(f"No sample was taken, because the search is not valid. {problems}")
    form = SampleForm(posted(request), found, search)
    if job := form.submit():
        return redirect(job.to)
    matching = RowSelection(found, search, None, found.last_number)
    context = {
        "form": form,
        "dataset": found,
        "conditions": [(search.form[name].label, value) for name, value in search.data.items()],
        "count": matching.count() if search.is_set else found.row_count,
    }
    return render(request, "rows/sample.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def cancel(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    samples.cancel(found)
    return redirect(found)
