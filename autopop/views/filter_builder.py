from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from autopop.form_parts.filter_builder import FilterBuilder
from autopop.models import Mode, Role
from autopop.views.access import TeamRequest, team_view


@team_view(Role.VIEWER)
def redraw(request: TeamRequest, source: str) -> HttpResponse:
    """The builder after a change to it or to its form's source. The page takes the notes and suggestions."""
    found = get_object_or_404(request.team.sources, name=request.POST.get("source", source))
    mode = Mode.MESSAGE if request.GET.get("mode") == Mode.MESSAGE else Mode.SESSION
    builder = FilterBuilder.from_data(request.POST, source=found, mode=mode)
    builder.is_being_edited = True
    return render(request, "components/filter_groups.html", {"builder": builder})
