"""Forms that add past sessions to a dataset, by a rule's backfill or by picking them."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.contrib.auth.models import User
from django.http import QueryDict

from autopop.db import clock
from autopop.form_parts.base import SavingForm
from autopop.models import Backfill, Rule, Source
from autopop.rules import backfills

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


class PeriodForm(SavingForm, forms.Form):
    """A period of past sessions. Submitting it only counts the rows that a backfill would add."""

    period = forms.ChoiceField(
        label="Sessions that started in", choices=PERIODS.items(), initial="7", widget=forms.RadioSelect
    )
    since = DayField(label="First day", required=False)
    until = DayField(label="Last day", required=False)
    zone = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, rule: Rule) -> None:
        super().__init__(data)
        self.rule = rule
        # With a preset period the dates are hidden, so an invalid one must not fail the form.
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

    def store(self) -> backfills.RowCount | Backfill:
        return backfills.count(self.rule, **self.bounds())


class BackfillForm(PeriodForm):
    def __init__(self, data: QueryDict | None, rule: Rule, by: User) -> None:
        super().__init__(data, rule)
        self.by = by

    def store(self) -> Backfill:
        return backfills.start(self.rule, **self.bounds(), by=self.by)


class PickForm(forms.Form):
    """The pressed button is `selected` or `matching`. Its value names a dataset, or is empty for new."""

    selected = forms.SlugField(required=False)
    matching = forms.SlugField(required=False)

    def __init__(self, data: QueryDict, source: Source) -> None:
        super().__init__(data)
        self.fields["session"] = forms.ModelMultipleChoiceField(
            source.sessions.only("pk", "source"),
            required="selected" in data,
            error_messages={
                "required": "Select some sessions first.",
                "invalid_choice": "One of those sessions no longer exists. Select them again.",
            },
        )
