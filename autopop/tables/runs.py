"""The table of runs, and its filters."""

from collections.abc import Sequence

import django_filters
from django import forms
from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest, QueryDict
from django.urls import reverse
from django.utils.html import format_html

from autopop.analysis import labels
from autopop.models import (
    EvaluationConfig,
    EvaluationRun,
    RunStatus,
    RunType,
    Team,
    Trigger,
)
from autopop.runs import run_search
from autopop.runs.jobs import waits_of
from autopop.tables.base import Column, NumberColumn, Table
from autopop.tables.evaluation import CELLS

EXPERIMENT = "experiment"


def listed_runs(runs: QuerySet[EvaluationRun]) -> QuerySet[EvaluationRun]:
    return runs.select_related("team", "dataset__team", "config__dataset__team", "snapshot")


class RunTable(Table):
    record_name, default_sort = "run", "-id"

    id = Column("Run", "key", template=f"{CELLS}#run", sort=True)
    status = Column("Status", template=f"{CELLS}#run_status")
    dataset = Column("Dataset", "name wide-only", linkify=True)
    config = Column("Config", "name wide-only")
    type = Column("Type and trigger", "wide-only")
    row_count = NumberColumn("Rows", "wide-only")
    rates = NumberColumn("Pass rates", template=f"{CELLS}#pass_rates")
    errors = NumberColumn("Errors", "wide-only")
    created_at = NumberColumn("Queued", "wide-only", template=f"{CELLS}#run_time_and_cost")
    compare = Column("Compare", "key")

    against: EvaluationRun | None = None  # Set while the reader chooses a run to compare this one with.

    def before_render(self, request: HttpRequest) -> None:
        runs = list(self.data)
        self.waits = waits_of(runs)
        prefetch_related_objects(runs, labels.prefetch_evaluators())

    def render_config(self, value: EvaluationConfig) -> str:
        if value.deleted_at:
            return format_html('{} <span class="muted">(deleted)</span>', value)
        return format_html('<a href="{}">{}</a>', value.get_absolute_url(), value)

    def render_type(self, value: str, record: EvaluationRun) -> str:
        if record.is_experiment:
            value = "Experiment" if record.type == RunType.FULL else f"{value} experiment"
        elif record.is_replay:
            value = f"{value} replay"
        return format_html('{}<div class="small muted">{}</div>', value, record.get_trigger_display())

    def render_errors(self, value: int) -> str:
        return format_html('<span class="{}">{}</span>', "text-bad" if value else "muted", f"{value:,}")

    def render_compare(self, record: EvaluationRun) -> str:
        if self.against is None:
            url = reverse("choose_comparison", args=[record.team.name, record.pk])
            return format_html('<a href="{}" aria-label="Compare run {} with…">With…</a>', url, record.pk)
        earlier, later = sorted([record.pk, self.against.pk])
        url = reverse("comparison", args=[record.team.name, later, earlier])
        return format_html('<a href="{}" aria-label="Compare with run {}">Compare</a>', url, record.pk)


class RunFilter(django_filters.FilterSet):  # type: ignore[misc]
    q = django_filters.CharFilter(
        label="Search",
        method=lambda runs, _, words: run_search.matching(runs, words),
        widget=forms.SearchInput({"placeholder": "Name or metadata"}),
    )
    dataset = django_filters.ModelChoiceFilter(
        label="Dataset", to_field_name="name", empty_label="Any dataset"
    )
    status = django_filters.ChoiceFilter(label="Status", choices=RunStatus.choices, empty_label="Any status")
    type = django_filters.ChoiceFilter(
        label="Type",
        choices=[*RunType.choices, (EXPERIMENT, "Experiment")],
        empty_label="Any type",
        method="of_type",
    )
    trigger = django_filters.ChoiceFilter(label="Trigger", choices=Trigger.choices, empty_label="Any trigger")

    def __init__(
        self, data: QueryDict, runs: QuerySet[EvaluationRun], *, team: Team, without: Sequence[str]
    ) -> None:
        super().__init__(data, runs)
        self.filters["dataset"].queryset = team.datasets.order_by("name")
        for name in without:
            self.filters.pop(name, None)

    def of_type(self, runs: QuerySet[EvaluationRun], _: str, chosen: str) -> QuerySet[EvaluationRun]:
        experiments, others = runs.filter(is_experiment=True), runs.filter(is_experiment=False)
        return experiments if chosen == EXPERIMENT else others.filter(type=chosen)
