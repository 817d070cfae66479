"""Listing, editing and deleting sources, and the page that shows how to send to one."""

from functools import partial

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from autopop.form_parts.filter_builder import FilterBuilder
from autopop.form_parts.team_forms import IngestKeyForm
from autopop.forms import SourceForm
from autopop.maintenance.deletion import delete_source
from autopop.models import Mode, Role, Source
from autopop.tables.sources import SourceTable
from autopop.traffic.recipes import exports, recipes
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, paged_table, posted


def find_source(request: TeamRequest, name: str) -> Source:
    return get_object_or_404(request.team.sources, name=name)


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    context = paged_table(request, SourceTable, request.team.sources.all())
    return render(request, "sources/index.html", context)


@team_view(Role.EDITOR)
def edit(request: TeamRequest, source: str | None = None) -> HttpResponse:
    found = find_source(request, source) if source else Source(team=request.team)
    return form_page(request, SourceForm(posted(request), found), "sources/form.html", source=found)


@team_view(Role.EDITOR)
def delete(request: TeamRequest, source: str) -> HttpResponse:
    return delete_page(
        request,
        find_source(request, source),
        delete=delete_source,
        is_typed=True,
        effect="Its sessions, and the rules that read it, are deleted too. Rows made from it stay.",
        then=reverse("sources", args=[request.team.name]),
    )


@never_cache
@team_view(Role.VIEWER)
def connect(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    if request.POST.get("form_token") and not request.access.is_admin:
        raise PermissionDenied("Only an admin of this team can create a key.")
    form = IngestKeyForm(posted(request), found)
    secret = form.submit()  # The secret is shown only in this response.
    address = f"{request.scheme}://{request.get_host()}"
    exports_for = partial(exports, address=address, key=secret or "$AUTOPOP_KEY", source=found.name)
    way = request.POST.get("way") or request.GET.get("way")
    context = {
        "source": found,
        "form": form,
        "secret": secret,
        "address": address,
        "way": way if way in {*recipes(), "curl", "python"} else "opentelemetry",
        "recipes": [(recipe, exports_for(recipe)) for recipe in recipes().values()],
        "plain_exports": exports_for(None),
        "plain_turn": recipes()["openai"].turn,  # a span around the turn, which works with any framework
        "latest": found.sessions.defer("metadata").order_by("-revision", "-id").first(),
    }
    return render(request, "sources/connect.html", context)


@team_view(Role.VIEWER)
def redraw_filter(request: TeamRequest, source: str) -> HttpResponse:
    """Renders the filter builder again after an edit, so that the page gets new notes and suggestions."""
    found = find_source(request, request.POST.get("source", source))
    mode = Mode.MESSAGE if request.GET.get("mode") == Mode.MESSAGE else Mode.SESSION
    builder = FilterBuilder.from_data(request.POST, source=found, mode=mode)
    builder.is_being_edited = True
    return render(request, "components/filter_groups.html", {"builder": builder})
