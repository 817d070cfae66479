"""The tables of a run's rows and results."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from autopop.db.paging import Page
from autopop.models import (
    EvaluationResult,
    EvaluationRun,
    ResultStatus,
    RunEvaluator,
    ScopedRow,
)
from autopop.tables.base import Column, Table
from autopop.tables.datasets import cell_columns
from autopop.templatetags import cells, ui

REASON_LENGTH = 300
LISTED_TRIALS = 5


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
