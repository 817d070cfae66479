"""What the gate tells a build: the first broken rows, and a summary in Markdown for the pull request.

A pull request can be public, and erasure cannot reach it. So the Markdown has only counts, names, ids and
links. It never has a cell, an answer, a row's key or a result's reason.
"""

import re
from dataclasses import dataclass
from typing import Literal

from django.conf import settings
from django.urls import reverse

from autopop.analysis import compared_rows
from autopop.analysis.gate import Decision, quoted
from autopop.models import EvaluationResult, EvaluationRun, ResultStatus
from autopop.text.numbers import counted, figure, percent

MOST_LINES = 10  # of each list and table
REASON_LENGTH = 300


@dataclass(frozen=True)
class BrokenRow:
    row_id: int
    evaluator: str
    outcome: Literal["failed", "error", "skipped", "missing"]
    reason: str  # The start of the result's, which can quote the answer.
    url: str


def broken_rows(decision: Decision) -> list[BrokenRow]:
    """The first few, each with one evaluator. With no baseline, they are those that do not pass."""
    run = decision.run
    if decision.compared is None:
        return [] if decision.baseline or decision.passed else _not_passing(run)
    comparison, figures = decision.compared
    names = {each.id: name for name, each in comparison.shared.items()}
    first = {row_id: min(evaluator_ids) for row_id, evaluator_ids in figures.setbacks.first}
    results = EvaluationResult.objects.of_rows(first, run_id=run.pk)
    worst_last = sorted(results, key=compared_rows.merit, reverse=True)
    worst = {each.row_id: each for each in worst_last if each.evaluator_id == first[each.row_id]}
    return [_broken_row(run, row_id, names[pk], worst.get(row_id)) for row_id, pk in first.items()]


def _not_passing(run: EvaluationRun) -> list[BrokenRow]:
    names = dict(run.evaluators.values_list("version__evaluator", "version__evaluator__name"))
    enough = MOST_LINES * run.trials * len(names)
    first = run.results.filter(compared_rows.IN_TROUBLE).order_by("row_version")[:enough]
    by_row = {each.row_id: _broken_row(run, each.row_id, names[each.evaluator_id], each) for each in first}
    return list(by_row.values())[:MOST_LINES]


def _broken_row(
    run: EvaluationRun, row_id: int, evaluator: str, result: EvaluationResult | None
) -> BrokenRow:
    if result is None:
        url = settings.BASE_URL + reverse("row", args=[run.team.name, run.dataset.name, row_id])
        return BrokenRow(row_id, evaluator, "missing", "The run has no result for it.", url)
    url = settings.BASE_URL + reverse("result", args=[run.team.name, run.pk, result.pk])
    outcome: Literal["failed", "error", "skipped"] = "failed"
    if result.status != ResultStatus.SCORED:
        outcome = "error" if result.status == ResultStatus.ERROR else "skipped"
    return BrokenRow(row_id, evaluator, outcome, result.reason[:REASON_LENGTH], url)


def url_of(decision: Decision) -> str:
    return settings.BASE_URL + decision.get_absolute_url()


def markdown(decision: Decision, broken: list[BrokenRow]) -> str:
    run, baseline = decision.run, decision.baseline
    title = f"{run} against run {baseline.pk}" if baseline else str(run)
    size = counted(run.row_count, "row") + (f", {run.trials} trials each" if run.trials > 1 else "")
    links = [f"[{row.row_id}]({row.url}) ({row.outcome})" for row in broken]
    if (more := decision.setbacks.broken - len(broken)) > 0:
        links.append(f"and {more:,} more")
    blocks = [
        f"### autopop gate: {'passed' if decision.passed else 'failed'}",
        f"[{title}]({url_of(decision)}) on {_code(quoted(run.dataset))}, {size}.",
        _bullets(decision.reasons),
        _table(decision),
        links and f"**{'Broken rows' if baseline else 'Rows that do not pass'}:** {', '.join(links)}",
        _bullets(decision.notes),
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _table(decision: Decision) -> str:
    """The evaluators with most broken rows come first."""
    if decision.compared is None:
        head = ["Evaluator", "Passed", "Failed", "Errors", "Skipped"]
        lines = [
            [
                quoted(each.version.evaluator),
                *(f"{n:,}" for n in (each.passed, each.failed, each.errors, each.skipped)),
            ]
            for each in decision.run.evaluators.select_related("version__evaluator")
        ]
    else:
        comparison, figures = decision.compared
        head, lines = ["Evaluator", "Rows compared", "Before", "After", "Broken", "No verdict", "Fixed"], []
        head += ["Flaky"] if comparison.has_trials else []
        differences = {name: each.difference(figures) for name, each in comparison.shared.items()}
        for name, each in sorted(differences.items(), key=lambda item: -item[1].broken - item[1].lost):
            change, show = (each.pass_rate, percent) if each.pass_rate else (each.mean, figure)
            sides = [show(change.before), show(change.after)] if change else ["—", "—"]
            counts = (f"{n:,}" for n in (each.broken, each.lost, each.fixed, each.flaky))
            lines.append([quoted(name), f"{each.compared:,}", *sides, *counts][: len(head)])
    if not lines:
        return ""
    shown = [head, ["---", *["--:"] * (len(head) - 1)], *lines[:MOST_LINES]]
    table = "\n".join(_code(f"| {' | '.join(cells)} |") for cells in shown)
    return table + (f"\n\nAnd {len(lines) - MOST_LINES:,} more." if len(lines) > MOST_LINES else "")


def _bullets(sentences: list[str]) -> str:
    more = [f"And {len(sentences) - MOST_LINES:,} more."] if len(sentences) > MOST_LINES else []
    return "\n".join(f"- {_code(each)}" for each in sentences[:MOST_LINES] + more)


def _code(text: str) -> str:
    """Turns quotes into code spans. Only there does a name make no link, mention or markup."""
    return re.sub("[“”]", "`", text)
