"""The tables of evaluators and providers, and of the figures that are drawn from results."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.template.defaultfilters import truncatechars
from django.utils.html import format_html

from autopop.monitoring.activity import EvaluatorScores, LabelScores
from autopop.tables.base import Actions, Column, NumberColumn, Table
from autopop.templatetags import ui
from autopop.templatetags.labels import LinkedShare, between, rows_url

CELLS = "tables/evaluation.html"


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
