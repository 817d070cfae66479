"""What rows stand for: the figures for a list of rows and for a config, and a row's skipped conversations."""

from collections.abc import Sequence
from typing import Any

from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce, Left
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from autopop.analysis import weights
from autopop.analysis.reports import ReportState
from autopop.analysis.summaries import Summary
from autopop.models import Dataset, EvaluationConfig, Message, MessageRole, Mode, Role
from autopop.models.traffic import message_content
from autopop.tables.datasets import RepeatTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.labels import LinkedShares, rows_url
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import page_of
from autopop.views.datasets import find_dataset

SHOWN_LABELS = 5


def of_rows(dataset: Dataset, row_ids: Sequence[int]) -> ReportState[dict[int, int]] | None:
    query = weights.of_rows(dataset, row_ids)
    return query.read() if query else None


def summary_context(request: TeamRequest, config: EvaluationConfig, summary: Summary) -> dict[str, Any]:
    """The context of weights/summary.html. It is empty if the dataset's rules have left nothing out."""
    if not config.dataset.has_skipped_items:
        return {}
    weighting: dict[str, Any] = {"report": None}
    if request.GET.get("weighted") == "true":
        weighting["caveats"] = weights.caveats(config.dataset)
        report = weighting["report"] = weights.summary(config).read()
        weighting["tiles"] = [
            (
                plain,
                totals,
                LinkedShares(totals.labels.first(SHOWN_LABELS), rows_url(config, plain.evaluator)),
            )
            for plain in summary.totals
            if (totals := report.figures and report.figures.of(plain.evaluator.pk))
        ]
    return {"weighting": weighting}


@team_view(Role.VIEWER, flag=EVALUATIONS)
def repeats(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    shown = get_object_or_404(found.rows, pk=row)
    items = weights.repeats(found, [shown.pk]).select_related("session__source__team", "rule")
    spoken = Message.objects.filter(session=OuterRef("session"), role=MessageRole.USER, retired=False)
    asked = spoken.filter(turn=Coalesce(OuterRef("turn"), 1)).order_by("position")
    items = items.annotate(question=Subquery(asked.values(text=Left(message_content(), 200))[:1]))
    items = items.defer("session__metadata", "session__feedback")
    hidden = ["rule"] * (not request.access.auto_populate) + ["turn"] * (found.mode == Mode.SESSION)
    page = page_of(request, items, "-id")
    context = {"page": page, "table": RepeatTable(page, exclude=hidden)}
    return render(request, "weights/repeats.html", {"dataset": found, "row": shown, **context})
