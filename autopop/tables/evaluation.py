"""The tables of evaluators, providers, runs and results, and of the figures that are drawn from them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import django_filters
from django import forms
from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest, QueryDict
from django.template.defaultfilters import truncatechars
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from autopop.analysis import labels
from autopop.db.paging import Page
from autopop.models import (
    EvaluationConfig,
    EvaluationResult,
    EvaluationRun,
    ResultStatus,
    RunEvaluator,
    RunStatus,
    RunType,
    ScopedRow,
    Team,
    Trigger,
)
from autopop.monitoring.activity import EvaluatorScores, LabelScores
from autopop.runs import run_search
from autopop.runs.jobs import waits_of
from autopop.tables.base import Actions, Column, NumberColumn, Table
from autopop.tables.datasets import cell_columns
from autopop.templatetags import cells, ui
from autopop.templatetags.labels import LinkedShare, between, rows_url

CELLS = "tables/evaluation.html"
REASON_LENGTH = 300
LISTED_TRIALS = 5
EXPERIMENT = "experiment"


class EvaluatorTable(Table):
    record_name, default_sort = "evaluator", "name"

    name = Column("Name", "name", linkify=True, sort=True)
    kind = Column("Kind", accessor="version__kind", show=ui.kind_title)
    settings = Column("Settings", "wide-only", template=f"{CELLS}#settings")
    version = NumberColumn("Version", accessor="version__number")


class ProviderTable(Table):
    record_name, default_sort = "provider", "name"

    name = Column("Name", "name", linkify=True, sort=True)
    kind = Column("Kind", "wide-only", sort=True)
    base_url = Column("Address", "wide-only muted text", sort=True)
    state = Column("State", template=f"{CELLS}#provider_state")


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


class AnswerPreview(NamedTuple):
    """As much of a replay's answer as a list shows."""

    is_answered: bool
    opening: object
    is_history_cut: bool


class ScoredCellsTable(Table):
    """What a run's two tables share: a link to the row version, its cells, and any fresh answer.

    `cells` is keyed by row version, and lacks one that is too large to list. `answers` is keyed by row
    version and trial.
    """

    css, anchor, panel_attrs = "stacks cases", "#results-heading", {"id": "results"}

    row_version_id = Column("Row", "key")
    answer = Column("Fresh answer", "case", label="Fresh", accessor="row_version_id")

    def __init__(
        self,
        page: Page[Any],
        request: HttpRequest,
        *,
        run: EvaluationRun,
        columns: list[str],
        row_ids: Mapping[int, int],
        cells: Mapping[int, Mapping[str, object]],
        answers: Mapping[tuple[int, int], AnswerPreview],
        last_columns: Mapping[str, Column] = {},
    ) -> None:
        first = cell_columns(columns)
        extra, exclude = {**first, **last_columns}.items(), () if run.is_replay else ["answer"]
        super().__init__(
            page, request, extra_columns=extra, sequence=["row_version_id", *first], exclude=exclude
        )
        self.run, self.row_ids, self.cells, self.answers = run, row_ids, cells, answers
        self.results_url = f"{run.get_absolute_url()}results/"
        names = run.team.name, run.dataset.name
        self.urls = {pk: reverse("row_version", args=[*names, row_id, pk]) for pk, row_id in row_ids.items()}

    def url_of(self, record: Any) -> str:
        return self.urls[record.row_version_id]

    def render_row_version_id(self, value: int, record: ScopedRow | EvaluationResult) -> str:
        return format_html('<a href="{}">Row {}</a>', self.url_of(record), self.row_ids[value])

    def trial_shown(self, record: Any) -> int:
        return int(record.trial)

    def render_cell(self, record: ScopedRow | EvaluationResult, name: str) -> str:
        found = self.cells.get(record.row_version_id)
        text = ui.muted("A large row. Open it to read.") if found is None else cells.preview(found.get(name))
        html = '<a class="clipped quiet" href="{}" tabindex="-1" dir="auto">{}</a>'
        return format_html(html, self.url_of(record), text)

    def render_answer(self, value: int, record: ScopedRow | EvaluationResult) -> str:
        trial = self.trial_shown(record)
        if not (answer := self.answers.get((value, trial))):
            never = "Never sent" if self.run.is_experiment else "Not asked"
            return ui.muted("Waiting" if self.run.is_active else never)
        html = '<span class="clipped" dir="auto">{}</span>' if answer.is_answered else "{}"
        if self.run.trials > 1:
            html = f'<div>{html}<div class="small muted">Trial {trial}</div></div>'
        if answer.is_history_cut:
            why = "The row has only the end of its history, so the candidate was not sent the start."
            html += f'<span class="label tone-warn" title="{why}">History cut</span>'
        return format_html(
            html, cells.preview(answer.opening) if answer.is_answered else ui.muted("No answer")
        )


class OutcomeColumn(Column):
    """One evaluator's result for each row. Its header leads to that evaluator's results, the worst first."""

    def __init__(self, used: RunEvaluator) -> None:
        self.evaluator_id, name = used.version.evaluator_id, used.version.evaluator.name
        html = '<a class="clipped" href="?evaluator={0}&amp;sort={1}" title="Sort the worst first">{0}</a>'
        header = format_html(html, name, "-score" if used.lower_is_better else "score")
        super().__init__(header, "outcome", label=name, accessor="pk")
        self.list_query = f"?evaluator={name}"  # From a result, Next then goes down this column.

    def render(self, value: object, record: Any, table: Table) -> object:
        results = table.results[record.row_version_id, self.evaluator_id]
        if not results:
            if self.evaluator_id not in record.evaluator_ids:
                return ui.muted("In another run")  # A delta run leaves out what another run has scored.
            return ui.muted("Waiting" if table.run.is_active else "Not scored")
        if table.run.trials > 1:
            return self._trials(results, table)
        [result] = results
        has_both = None not in (result.score, result.passed) and result.score != result.passed
        score = format_html(' <span class="small">{}</span>', ui.figure(result.score)) if has_both else ""
        html = '<a class="quiet" href="{}">{}{}<div class="clipped small muted" dir="auto">{}</div></a>'
        url = f"{table.results_url}{result.pk}/{self.list_query}"
        return format_html(html, url, ui.score(result), score, result.reason[:REASON_LENGTH])

    def _trials(self, results: Sequence[EvaluationResult], table: Table) -> str:
        verdicts = [result.passed for result in results if result.passed is not None]
        worst = min(results, key=_worst_first)
        listed = (
            results[:LISTED_TRIALS]
            if worst in results[:LISTED_TRIALS]
            else [*results[: LISTED_TRIALS - 1], worst]
        )
        link = '<a class="quiet" href="{}{}/"><span class="visually-hidden">Trial {}: </span>{}</a>'
        return format_html(
            '<div><div class="small-print">{}{}</div><div class="scores">{}</div>'
            '<div class="clipped small muted" dir="auto">{}</div></div>',
            ui.status("partial", "Flaky") if len(set(verdicts)) > 1 else "",
            f"{sum(verdicts)} of {len(results)} passed" if verdicts else "",
            format_html_join("", link, ((table.results_url, r.pk, r.trial, ui.score(r)) for r in listed)),
            worst.reason[:REASON_LENGTH],
        )


def _worst_first(result: EvaluationResult) -> tuple[bool, bool, int]:
    """Sorts a row's failed trials first, and then those with no score."""
    return result.passed is not False, result.status == ResultStatus.SCORED, result.trial


class RunRowTable(ScoredCellsTable):
    """Each row of a run, scored or not, with a column for each evaluator."""

    def __init__(
        self,
        *args: Any,
        evaluators: Sequence[RunEvaluator],
        results: Collection[EvaluationResult],
        **options: Any,
    ) -> None:
        outcomes = {f"outcome_{used.pk}": OutcomeColumn(used) for used in evaluators}
        super().__init__(*args, last_columns=outcomes, **options)
        self.results: dict[tuple[int, int], list[EvaluationResult]] = defaultdict(list)
        self.worst_trials: dict[int, int] = {}
        for result in sorted(results, key=lambda each: each.trial):
            self.results[result.row_version_id, result.evaluator_id].append(result)
        for result in sorted(results, key=_worst_first):
            self.worst_trials.setdefault(result.row_version_id, result.trial)

    def trial_shown(self, record: ScopedRow) -> int:
        return self.worst_trials.get(record.row_version_id, 1)

    def attrs_of(self, record: ScopedRow) -> str:
        return format_html(' id="version-{}"', record.row_version_id)


class ResultTable(ScoredCellsTable):
    """The results that a run's filter keeps, one to a line. `ResultSearch` sorts them."""

    record_name = "result"

    evaluator_id = Column("Evaluator", "key")
    score = Column("Score", "number", label="Score", show=ui.figure, sort=True)
    reason = Column("Reason", "case")

    def __init__(self, *args: Any, evaluators: Sequence[RunEvaluator], **options: Any) -> None:
        super().__init__(*args, **options)
        self.names = {used.version.evaluator_id: used.version.evaluator.name for used in evaluators}
        # The scores of different evaluators cannot be ranked together.
        if len(evaluators) > 1 and self.request and not self.request.GET.get("evaluator"):
            self.columns["score"].column.orderable = False

    def render_evaluator_id(self, value: int, record: EvaluationResult) -> str:
        return ui.score(record, self.names[value])

    def render_reason(self, value: str, record: EvaluationResult) -> str:
        html = '<a class="clipped" href="{}" dir="auto">{}</a>'
        return format_html(html, self._result_url(record), value[:REASON_LENGTH] or "Open the result")

    def url_of(self, record: EvaluationResult) -> str:
        """A result's page shows its row, and Next there follows this list. A replay's shows the answers."""
        return super().url_of(record) if self.run.is_replay else self._result_url(record)

    def _result_url(self, result: EvaluationResult) -> str:
        query = self.request.GET.urlencode() if self.request else ""
        return f"{self.results_url}{result.pk}/?{query}".removesuffix("?")


class BreakdownTable(Table):
    """Its records are `GroupWithRows` tuples. They are ranked and cut short, so it does not sort."""

    record_name = "line"

    name = Column("", "group-name", template=f"{CELLS}#group")
    figure = NumberColumn("Pass rate", template=f"{CELLS}#group_figure")
    interval = NumberColumn("95% interval", "muted", template=f"{CELLS}#interval")
    range = Column("", "wide-only range", template=f"{CELLS}#range")
    labels = Column("Labels", template=f"{CELLS}#group_labels")
    scored = NumberColumn("Scored", accessor="group__scored")
    failed = NumberColumn("Failed", "wide-only", accessor="group__failed")
    error = NumberColumn("Errors", "wide-only", accessor="group__errors")
    skipped = NumberColumn("Skipped", "wide-only", accessor="group__skipped")

    def __init__(self, groups: list[Any], *, title: str, has_verdicts: bool, has_numbers: bool) -> None:
        has_labels = any(each.group.labels for each in groups)
        is_shown = {
            "figure": has_numbers,
            "interval": has_numbers,
            "failed": has_numbers,
            "labels": has_labels,
            "range": has_verdicts and not has_labels,
        }
        super().__init__(groups, exclude=[name for name, shown in is_shown.items() if not shown])
        self.columns["name"].column.verbose_name = truncatechars(title, 40)
        if has_numbers:
            self.columns["figure"].column.verbose_name = "Pass rate" if has_verdicts else "Mean"

    def render_scored(self, value: int, record: Any, bound_column: Any) -> str:
        html = '<a href="{}&amp;outcome={}">{}</a>'
        return format_html(html, record.rows_url, bound_column.name, f"{value:,}") if value else ui.muted("0")

    render_failed = render_error = render_skipped = render_scored


class LabelTable(Table):
    """Its records are `LinkedShare` tuples, the commonest first."""

    record_name, css = "line", "label-list"

    label = Column("Label", template=f"{CELLS}#label")
    count = NumberColumn("Rows", accessor="figures__count")
    share = NumberColumn("Share", accessor="figures__share", show=ui.percent)
    bar = Column("", "wide-only bar", template=f"{CELLS}#label_bar")
    trend = Actions(f"{CELLS}#label_trend")


class RecentLabelTable(Table):
    """The overview's shares of one evaluator's labels, against the period before."""

    label = Column("Label", "fills", accessor="total__label")
    count = NumberColumn("Rows", "wide-only", accessor="total__count")
    share = NumberColumn("Share", accessor="total__share", show=ui.percent)
    change = NumberColumn("", show=lambda points: "—" if points is None else f"{points:+.1f} points")

    def __init__(self, scores: EvaluatorScores, *, edges: Sequence[datetime], period: str) -> None:
        super().__init__(scores.labels)
        self.scores = scores
        self.rows_url = between(rows_url(scores.use.config, scores.use.evaluator), edges[0], edges[-1])
        self.columns["change"].column.verbose_name = f"Against the {period} before"

    def render_label(self, value: str, record: LabelScores) -> str:
        url = LinkedShare.under(self.rows_url, record.total).url
        return format_html('<a class="one-line" href="{}" dir="auto">{}</a>', url, ui.label_text(value))


class RecentScoreTable(Table):
    """The overview's pass rates or, with `kind="mean"`, its mean scores, against the period before."""

    record_name = "scores"

    evaluator = Column("Evaluator", "fills", template=f"{CELLS}#recent_evaluator")
    scored = NumberColumn("Scored", "wide-only", accessor="total__scored")
    rate = NumberColumn("Pass rate", accessor="total__pass_rate", show=ui.percent)
    rate_change = NumberColumn("", template=f"{CELLS}#rate_change")
    mean = NumberColumn("Mean score", accessor="total__mean", show=ui.figure)
    mean_change = NumberColumn("", template=f"{CELLS}#mean_change")

    def __init__(self, scores: list[Any], *, kind: str, period: str) -> None:
        super().__init__(
            scores, exclude=["rate", "rate_change"] if kind == "mean" else ["mean", "mean_change"]
        )
        self.kind = kind
        self.columns[f"{kind}_change"].column.verbose_name = f"Against the {period} before"

    def attrs_of(self, record: Any) -> str:
        return format_html(' id="{}-{}"', self.kind, record.use.pk)


class ReviewedRowTable(Table):
    """The rows behind one figure of an agreement page. Its records are `ListedReview` tuples."""

    record_name, css = "row", "stacks behind"

    pk = Column("Row", "key", template=f"{CELLS}#reviewed_row")
    inputs = Column("What was judged", template=f"{CELLS}#judged_inputs")
    reviews = Column("Reviews", label="Reviews", template=f"{CELLS}#reviews")
    result = Column("The evaluator", label="Evaluator", template=f"{CELLS}#judged_result")
