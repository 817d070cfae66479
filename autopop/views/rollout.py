"""The operators' grid of teams by flags."""

from dataclasses import dataclass
from decimal import Decimal

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.models import Flag, Team
from autopop.teams import flags, rollout
from autopop.views.access import UserRequest, signed_in
from autopop.views.common import page_of

MODES = {"everyone": "Everyone", "nobody": "Nobody", "chosen": "Chosen teams", "percent": "A percentage"}
TITLES = {
    flags.EVALUATIONS: ("Evaluations", "Datasets, evaluators, providers and runs started by hand."),
    flags.AUTO_POPULATE: ("Auto-populate", "Rules, their backfills and automatic runs."),
}


class FlagForm(forms.Form):
    flag = forms.ChoiceField(choices=[(name, name) for name in flags.NEEDS])


class CellForm(FlagForm):
    team = forms.ModelChoiceField(
        Team.objects, to_field_name="name", error_messages={"invalid_choice": "That team no longer exists."}
    )
    on = forms.BooleanField(required=False)

    def apply(self) -> str:
        flag, team = self.cleaned_data["flag"], self.cleaned_data["team"]
        rollout.switch(flag, team, on=self.cleaned_data["on"])
        return f"{flag}-{team.pk}"


class ModeForm(FlagForm):
    mode = forms.ChoiceField(choices=MODES.items())

    def __init__(self, request: UserRequest) -> None:
        super().__init__(request.POST)
        if request.POST.get("mode") == "percent":
            cure = f"Give a percentage from 0.1 to {rollout.MAX_PERCENT}, with one decimal at most."
            codes = ["required", "invalid", "min_value", "max_value", "max_decimal_places"]
            self.fields["percent"] = forms.DecimalField(
                min_value=Decimal("0.1"),
                max_value=rollout.MAX_PERCENT,
                decimal_places=1,
                error_messages=dict.fromkeys(codes, cure),
            )

    def apply(self) -> str:
        flag, mode = self.cleaned_data["flag"], self.cleaned_data["mode"]
        if mode == "chosen":
            rollout.choose_by_team(flag)
        elif mode == "percent":
            rollout.set_flag(flag, percent=self.cleaned_data["percent"])
        else:
            rollout.set_flag(flag, everyone=mode == "everyone")
        return f"{flag}-apply"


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
        form = CellForm(request.POST) if "team" in request.POST else ModeForm(request)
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
    context = {"columns": columns, "rows": rows, "page": page, "search": search, "modes": MODES}
    return render(request, "teams/rollout.html", context | {"team_count": Team.objects.count()})
