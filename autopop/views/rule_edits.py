from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from autopop.form_parts.fields import free_name
from autopop.forms import RuleForm
from autopop.models import Dataset, Role, Rule
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.datasets import find_dataset
from autopop.views.htmx import is_partial

COPIED = ["source", "filter", "mapping", "sample_rate", "daily_cap", "quiet_seconds", "skip_duplicates"]


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def edit(request: TeamRequest, dataset: str, rule: str | None = None) -> HttpResponse:
    owner = find_dataset(request, dataset)
    if not request.team.sources.exists():
        return render(request, "rules/form.html", {"dataset": owner})
    found = get_object_or_404(owner.rules, name=rule) if rule else _new_rule(request, owner)
    form = RuleForm(posted(request), found, is_draft=is_partial(request))
    if saved := form.submit():
        messages.success(request, f"Saved {saved}.")
        return redirect(saved if rule else f"{saved.get_absolute_url()}?new=1")
    # The page asks for its first preview itself, so that a slow filter cannot hold the form up.
    if form.is_draft:
        form.load_preview()
    return render(request, "rules/form.html", {"form": form, "dataset": owner, "rule": found})


def _new_rule(request: TeamRequest, dataset: Dataset) -> Rule:
    """Filled in from the address: as a copy of a rule, or with a source and a filter."""
    if name := request.GET.get("copy"):
        original = get_object_or_404(dataset.rules, name=name)
        settings = {field: getattr(original, field) for field in COPIED}
        return Rule(dataset=dataset, name=f"{original.name}-copy", **settings)
    sources = request.team.sources.order_by("name")
    name = request.GET.get("source")
    source = get_object_or_404(sources, name=name) if name else sources[0]
    name = free_name("matches", dataset.rules)
    return Rule(dataset=dataset, name=name, source=source, filter=request.GET.get("filter", ""))
