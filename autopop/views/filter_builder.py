from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from autopop.form_parts.filter_builder import FilterBuilder
from autopop.models import Mode, Role
from autopop.views.access import TeamRequest, team_view


@team_view(Role.VIEWER)
def redraw(request: TeamRequest, source: str) -> HttpResponse:
    """The builder's controls after a change to one of them, or to the source that its form has chosen."""
    found = get_object_or_404(request.team.sources, name=request.POST.get("source", source))
    mode = Mode.MESSAGE if request.GET.get("mode") == Mode.MESSAGE else Mode.SESSION
    builder = FilterBuilder.from_data(request.POST, source=found, mode=mode)
    builder.is_being_edited = True
    return render(request, "components/filter_groups.html", {"builder": builder})
