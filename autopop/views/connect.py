"""How to send conversations to a source."""

from functools import partial
from uuid import uuid4

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from autopop.form_parts.base import CoreForm
from autopop.models import KeyScope, Role, Source
from autopop.teams.keys import create_key
from autopop.traffic.recipes import exports, recipes
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.sources import find_source


class IngestKeyForm(CoreForm, forms.Form):
    form_token = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)

    def __init__(self, request: TeamRequest, source: Source) -> None:
        super().__init__(posted(request))
        self.source = source

    def store(self) -> str:
        source = self.source
        return create_key(team=source.team, name=source.name, scope=KeyScope.INGEST, **self.cleaned_data)


@never_cache
@team_view(Role.VIEWER)
def connect(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    if request.POST.get("form_token") and not request.access.is_admin:
        raise PermissionDenied("Only an admin of this team can create a key.")
    form = IngestKeyForm(request, found)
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
