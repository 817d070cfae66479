"""Run history's table and filter. The caller pages by keyset, so the table neither pages nor sorts."""

from collections.abc import Sequence
from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet, prefetch_related_objects
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html

from autopop.models import EvaluationConfig, EvaluationRun, RunStatus, RunType, Team, Trigger
from autopop.runs.jobs import waits_of
from autopop.templatetags import ui


def listed_runs(runs: QuerySet[EvaluationRun]) -> QuerySet[EvaluationRun]:
    return runs.select_related("team", "dataset__team", "config__dataset__team")


def _styled(classes: str) -> dict[str, Any]:
    return {"cell": {"class": classes}}


def _config_url(value: EvaluationConfig, record: EvaluationRun) -> str | None:
    return None if record.config.deleted_at else record.config.get_absolute_url()


class RunTable(tables.Table):  # type: ignore[misc]
    id = tables.Column("Run", linkify=True, attrs=_styled("key"))
    status = tables.Column()
    dataset = tables.Column(linkify=True, attrs=_styled("name wide-only"))
    config = tables.Column(linkify=_config_url, attrs=_styled("name wide-only"))
    type = tables.Column(attrs=_styled("wide-only"))
    trigger = tables.Column(attrs=_styled("wide-only"))
    row_count = tables.Column("Rows", attrs=_styled("number wide-only"))
    rates = tables.Column("Pass rates", empty_values=(), attrs=_styled("number"))
    errors = tables.Column(attrs=_styled("number wide-only"))
    duration = tables.Column(empty_values=(), attrs=_styled("number wide-only"))
    cost = tables.Column(attrs=_styled("number wide-only"))
    created_at = tables.Column("Queued", attrs=_styled("number wide-only"))
    compare = tables.Column("Compare", empty_values=(), attrs=_styled("key"))

    against: EvaluationRun | None = None  # the run that another is being chosen for

    class Meta:
        orderable = False
        template_name = "components/table.html"

    def __init__(self, runs: Sequence[EvaluationRun], *, exclude: Sequence[str] = ()) -> None:
        super().__init__(runs, exclude=exclude)
        self.waits = waits_of(runs)
        prefetch_related_objects(list(runs), "evaluators__version__evaluator")

    def render_id(self, value: int) -> str:
        return f"Run {value}"

    def render_status(self, record: EvaluationRun) -> str:
        status = render_to_string("runs/status.html", {"run": record, "waits": self.waits[record.pk]})
        # A phone has no room for the columns that say what the run scored.
        return format_html('{}<span class="phone-only">{} / {}</span>', status, record.dataset, record.config)

    def render_config(self, value: EvaluationConfig) -> str:
        return (
            format_html('{} <span class="muted">(deleted)</span>', value) if value.deleted_at else str(value)
        )

    def render_type(self, value: str, record: EvaluationRun) -> str:
        return f"{value} replay" if record.is_replay else value

    def render_row_count(self, value: int) -> str:
        return f"{value:,}"

    def render_rates(self, record: EvaluationRun) -> str:
        return render_to_string("runs/rates.html", {"run": record})

    def render_errors(self, value: int) -> str:
        return format_html('<span class="{}">{}</span>', "text-bad" if value else "muted", f"{value:,}")

    def render_duration(self, record: EvaluationRun) -> str:
        return ui.duration(record)

    def render_cost(self, value: float) -> str:
        return ui.money(value)

    def render_created_at(self, record: EvaluationRun) -> str:
        return ui.when(record.created_at)

    def render_compare(self, record: EvaluationRun) -> str:
        if self.against is None:
            url = reverse("choose_comparison", args=[record.team.name, record.pk])
            return format_html('<a href="{}" aria-label="Compare run {} with…">With…</a>', url, record.pk)
        earlier, later = sorted([record.pk, self.against.pk])
        url = reverse("comparison", args=[record.team.name, later, earlier])
        return format_html('<a href="{}" aria-label="Compare with run {}">Compare</a>', url, record.pk)


class RunFilter(django_filters.FilterSet):  # type: ignore[misc]
    dataset = django_filters.ModelChoiceFilter(
        label="Dataset", to_field_name="name", empty_label="Any dataset"
    )
    status = django_filters.ChoiceFilter(label="Status", choices=RunStatus.choices, empty_label="Any status")
    type = django_filters.ChoiceFilter(label="Type", choices=RunType.choices, empty_label="Any type")
    trigger = django_filters.ChoiceFilter(label="Trigger", choices=Trigger.choices, empty_label="Any trigger")

    def __init__(
        self, data: Any, runs: QuerySet[EvaluationRun], *, team: Team, without: Sequence[str]
    ) -> None:
        super().__init__(data, runs)
        self.filters["dataset"].queryset = team.datasets.order_by("name")
        for name in without:
            self.filters.pop(name, None)
