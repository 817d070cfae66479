"""How to send conversations to a source."""

from functools import partial

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from autopop.form_parts.team_forms import IngestKeyForm
from autopop.models import Role
from autopop.traffic.recipes import exports, recipes
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.sources import find_source


@never_cache
@team_view(Role.VIEWER)
def connect(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    if request.POST.get("form_token") and not request.access.is_admin:
        raise PermissionDenied("Only an admin of this team can create a key.")
    form = IngestKeyForm(posted(request), found)
    secret = form.submit()  # shown in this answer alone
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
