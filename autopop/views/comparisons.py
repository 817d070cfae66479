"""Choosing two runs, and their comparison."""

from typing import Any

import pydantic
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import render

from autopop.analysis import baselines, compared_rows, gate
from autopop.analysis.comparison import Comparison, ComparisonTotals
from autopop.models import Role
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import invalid_as_bad_request
from autopop.views.rows import listed_columns
from autopop.views.runs import find_run, history

PAGE_ROWS = 20
# A page holds little text, because all of it may have to be diffed.
PAGE_BYTES = 160 * 1024
TITLES = {
    "broken": "Broken rows",
    "lost": "Rows that passed, and now have an error, a skip or no result",
    "flaky": "Flaky rows",
    "fixed": "Fixed rows",
    "lower": "Rows that scored lower",
    "higher": "Rows that scored higher",
    "relabelled": "Rows with another label",
    "uncompared": "Rows that lack a score in one run or both",
    "only_before": "Rows that only the run before has",
    "only_after": "Rows that only the run after has",
    "edited": "Rows whose cells differ",
}


@team_view(Role.VIEWER, flag=EVALUATIONS)
def choose(request: TeamRequest, run: int) -> HttpResponse:
    found = find_run(request, run)
    others = found.dataset.runs.exclude(pk=found.pk)
    context = history(request, others, found.dataset.configs.none(), without=("dataset",))
    context["table"].against = found
    context |= {"named": baselines.best_named(found), "previous": baselines.best_earlier_run(found)}
    return render(request, "comparisons/choose.html", {"run": found, **context})


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, run: int, baseline: int) -> HttpResponse:
    with invalid_as_bad_request():
        comparison = Comparison(find_run(request, baseline), find_run(request, run))
        report = comparison.figures().read()
        context: dict[str, Any] = {"before": comparison.before, "after": comparison.after, "report": report}
        context |= {"comparison": comparison, "runs": [comparison.before, comparison.after]}
        if figures := report.figures:
            context["evaluators"] = [
                (n, each, each.difference(figures), each.outcome(figures))
                for n, each in comparison.shared.items()
            ]
            context |= {"counts": figures.rows, **_listed(request, comparison, figures)}
            if report.is_current:
                context["decision"] = gate.decide(comparison, figures, _gate_options(request))
    if report.is_current and "listing" in context:
        context["report"] = context["listing"]
    return render(request, "comparisons/detail.html", context)


def _gate_options(request: TeamRequest) -> gate.Options:
    """The gate's link carries its options, so that the page gives the same verdict."""
    try:
        return gate.Options.model_validate(request.GET.dict())
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise BadRequest(f"In the address, “{first['loc'][0]}” is not valid. {first['msg']}.") from None


def _listed(request: TeamRequest, comparison: Comparison, figures: ComparisonTotals) -> dict[str, Any]:
    """The rows that the address asks for, or else those that changed for the worse."""
    change, evaluator = request.GET.get("change", ""), request.GET.get("evaluator", "")
    if not change:
        change, evaluator = _default_change(comparison, figures, evaluator)
    if not change:
        return {}
    listing = comparison.row_ids(change, evaluator).read()
    row_ids, cursor = listing.figures or [], request.GET.get("cursor")
    return {
        "change": change,
        "evaluator": evaluator,
        "shared": comparison.shared.get(evaluator),
        "title": TITLES[change],
        "listing": listing,
        "page": compared_rows.page(
            comparison, row_ids, evaluator=evaluator, cursor=cursor, limit=PAGE_ROWS, size=PAGE_BYTES
        ),
        "column": next(iter(listed_columns(comparison.after.dataset)), ""),
    }


def _default_change(comparison: Comparison, figures: ComparisonTotals, wanted: str) -> tuple[str, str]:
    """Rows that got worse come before those that got better."""
    found = []
    for name, each in comparison.shared.items():
        scores = ("higher", "lower") if each.after.lower_is_better else ("lower", "higher")
        for rank, change in enumerate(("broken", "lost", "flaky", "fixed", *scores, "relabelled")):
            if (count := getattr(each.difference(figures), change)) and wanted in ("", name):
                found.append((rank, -count, change, name))
    if found:
        return min(found, key=lambda each: each[:2])[2:]
    return "broken" if wanted else "", wanted
