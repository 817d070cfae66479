from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.models import Role
from autopop.upkeep import erasure
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.sessions import find_session


class UserForm(forms.Form):
    user = forms.CharField(label="End user's id", strip=False, help_text="Exactly as your apps send it.")


@team_view(Role.ADMIN)
def erase_session(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    if request.method != "POST":
        return render(request, "erasure/session.html", {"session": found})
    _report(request, erasure.erase_session(found.source, found.external_id))
    return redirect(found.source)


@team_view(Role.ADMIN)
def erase_user(request: TeamRequest) -> HttpResponse:
    form = UserForm(posted(request), initial={"user": request.GET.get("user")})
    if not form.is_valid():
        return render(request, "erasure/user.html", {"form": form})
    _report(request, erasure.erase_user(request.team, form.cleaned_data["user"]))
    return redirect("erase_user", request.team.name)


def _report(request: TeamRequest, erased: erasure.Erased) -> None:
    if any(erased):
        messages.success(request, f"Erased. Sessions: {erased.sessions:,}. Rows: {erased.rows:,}.")
    else:
        messages.warning(request, "Nothing was stored under that id. Check its spelling and letter case.")
