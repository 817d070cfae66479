from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.db import clock
from autopop.form_parts.base import CoreForm
from autopop.models import Backfill, Role, Rule
from autopop.rules import backfill as backfills
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import page_of, posted
from autopop.views.rules import find_rule

PERIODS = {
    "1": "The last 24 hours",
    "7": "The last 7 days",
    "30": "The last 30 days",
    "all": "All time",
    "dates": "Between two dates",
}


class DayField(forms.DateField):
    widget = forms.DateInput({"type": "date"})

    def validate(self, value: date | None) -> None:
        if value and not 1970 <= value.year < 9999:
            raise forms.ValidationError("Give a date from 1970 to 9998.")


class PeriodForm(CoreForm, forms.Form):
    """Submitting it counts what a backfill would add."""

    period = forms.ChoiceField(
        label="Sessions that started in", choices=PERIODS.items(), initial="7", widget=forms.RadioSelect
    )
    since = DayField(label="First day", required=False)
    until = DayField(label="Last day", required=False)
    zone = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, rule: Rule) -> None:
        super().__init__(data)
        self.rule = rule
        # Dates that are hidden behind a preset must not stand in its way.
        if data and data.get("period") != "dates":
            self.data = {"period": data.get("period")}

    def clean_zone(self) -> tzinfo:
        name = self.cleaned_data["zone"]
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name) if name else UTC
        raise forms.ValidationError(f"The time zone “{name}” is not known here. Choose a preset period.")

    def bounds(self) -> dict[str, Any]:
        given = self.cleaned_data
        if given["period"].isdigit():
            return {"since": clock.now() - timedelta(days=int(given["period"]))}
        if given["period"] == "dates" and not (given["since"] or given["until"]):
            raise forms.ValidationError({"since": "Give a first day, a last day, or both."})
        days = {"since": given["since"], "until": given["until"] and given["until"] + timedelta(days=1)}
        return {name: datetime.combine(day, time.min, given["zone"]) for name, day in days.items() if day}

    def store(self) -> backfills.Count | Backfill:
        return backfills.count(self.rule, **self.bounds())


class BackfillForm(PeriodForm):
    def __init__(self, data: Any, rule: Rule, by: User) -> None:
        super().__init__(data, rule)
        self.by = by

    def store(self) -> Backfill:
        return backfills.start(self.rule, **self.bounds(), by=self.by)


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def index(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    page = page_of(request, found.backfills.select_related("started_by"), "-id")
    return render(request, "rules/backfills.html", {"dataset": found.dataset, "rule": found, "page": page})


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def create(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    form = BackfillForm(posted(request), found, request.user)
    if form.submit():
        messages.success(request, "The backfill has started.")
        return redirect(found)
    return render(request, "rules/new_backfill.html", {"dataset": found.dataset, "rule": found, "form": form})


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def count(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    """A fragment, as counting can take seconds: for the backfill form, or the offer to a new rule."""
    found = find_rule(request, dataset, rule)
    form = PeriodForm(request.GET, found)
    template = "rules/offer.html" if "offer" in request.GET else "rules/count.html"
    return render(request, template, {"rule": found, "form": form, "count": form.submit()})


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def cancel(request: TeamRequest, dataset: str, rule: str, backfill: int) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    backfills.cancel(get_object_or_404(found.backfills, pk=backfill))
    messages.success(request, "The backfill has stopped. The rows that it added stay.")
    return redirect(found)
