"""The operators' grid of teams by flags."""

from dataclasses import dataclass

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.form_parts.team_forms import FLAG_MODES, FlagModeForm, TeamFlagForm
from autopop.models import Flag, Team
from autopop.teams import flags, rollout
from autopop.views.access import UserRequest, signed_in
from autopop.views.common import page_of

TITLES = {
    flags.EVALUATIONS: ("Evaluations", "Datasets, evaluators, providers and runs started by hand."),
    flags.AUTO_POPULATE: ("Auto-populate", "Rules, their backfills and automatic runs."),
}


@dataclass
class Cell:
    flag: str
    is_ticked: bool
    lacks: list[str]


@signed_in
def index(request: UserRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied("Only an operator of this installation can roll out flags.")
    if request.method == "POST":
        form = TeamFlagForm(request.POST) if "team" in request.POST else FlagModeForm(request.POST)
        if form.is_valid():
            # The fragment puts the reader back at the control that they used.
            return redirect(f"{request.get_full_path()}#{form.apply()}")
        messages.error(request, f"Nothing was changed. {next(iter(form.errors.values()))[0]}")
        return redirect(request.get_full_path())

    stored = {flag.name: flag for flag in Flag.objects.filter(name__in=flags.NEEDS)}
    ticked = {name: rollout.teams_with(stored[name]) for name in flags.NEEDS}
    columns = [
        {
            "flag": stored[name],
            "title": TITLES[name][0],
            "gates": TITLES[name][1],
            "needs": [TITLES[other][0] for other in needed if other != name],
            "mode": rollout.mode_of(stored[name]),
            "active": len(ticked[name].intersection(*(ticked[other] for other in needed))),
        }
        for name, needed in flags.NEEDS.items()
    ]

    def cell(name: str, team: Team) -> Cell:
        lacks = [TITLES[other][0] for other in flags.NEEDS[name] if team.pk not in ticked[other]]
        return Cell(name, team.pk in ticked[name], lacks)

    search = request.GET.get("q", "").replace("\0", "").strip()
    page = page_of(request, Team.objects.filter(name__icontains=search), "name")
    rows = [(team, [cell(name, team) for name in flags.NEEDS]) for team in page.items]
    context = {"columns": columns, "rows": rows, "page": page, "search": search, "modes": FLAG_MODES}
    return render(request, "teams/rollout.html", context | {"team_count": Team.objects.count()})
