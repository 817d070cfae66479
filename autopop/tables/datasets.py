"""The tables of datasets and what fills them: rows, columns, imports, rules and backfills."""

from collections.abc import Collection, Mapping
from typing import Any

from django.http import HttpRequest
from django.template.defaultfilters import floatformat, truncatechars
from django.utils.html import format_html
from django.utils.safestring import mark_safe

from autopop.analysis.reports import ReportState
from autopop.db.paging import Page
from autopop.models import Import, Row, Rule, SkippedItem
from autopop.tables.base import Actions, Column, NumberColumn, Table, Time
from autopop.templatetags import cells, ui

CELLS = "tables/datasets.html"


class DatasetTable(Table):
    record_name, default_sort = "dataset", "name"

    name = Column("Name", "name", linkify=True, sort=True)
    mode = Column("Mode", "wide-only muted", sort=True)
    auto_evals = Column("Scoring", template="datasets/badge.html", sort=True)
    rule_count = NumberColumn("Rules", "wide-only", sort=True)
    row_count = NumberColumn("Rows", sort=True)


class CellColumn(Column):
    """One of a dataset's own columns. Its table's `render_cell` draws it."""

    def __init__(self, name: str) -> None:
        super().__init__(truncatechars(name, 30), "case", label=name, accessor="pk")
        self.name = name

    def render(self, value: object, record: object, table: Table) -> object:
        return table.render_cell(record, self.name)


def cell_columns(names: list[str]) -> dict[str, Column]:
    """They are keyed by position, because a user's name for one could be that of another column."""
    return {f"cell_{position}": CellColumn(name) for position, name in enumerate(names)}


class RowTable(Table):
    default_sort, css = "-id", "stacks cases"
    panel_attrs = {"id": "row-table"}

    id = Column("Row", "key", sort=True)
    scores = Column("Scores", "verdicts", accessor="pk")
    stands_for = NumberColumn("Stands for", "key", label="Stands for", accessor="pk")
    occurred_at = Time("Time", "number key muted corner")

    def __init__(
        self,
        page: Page[Row],
        request: HttpRequest,
        *,
        columns: list[str],
        results: Mapping[int, list[Any]] | None,
        picked: Collection[int] | None,
        open_id: int | None,
        weights: ReportState[dict[int, int]] | None = None,
    ) -> None:
        """`picked` is None for a reader who may not select rows. `open_id` is the row in the side panel.

        `results` is None for a snapshot, which holds no scores. `weights` is None if each of these rows
        stands only for itself.
        """
        extra = cell_columns(columns)
        hidden = ["scores"] * (results is None) + ["stands_for"] * (weights is None)
        super().__init__(page, request, extra_columns=extra.items(), sequence=["id", *extra], exclude=hidden)
        self.results, self.picked, self.open_id = results or {}, picked, open_id
        self.weights = weights.figures if weights else None
        query = request.GET.copy()
        query.pop("version", None)
        query.pop("open", None)
        query["open"] = ""
        self.open_url = f"?{query.urlencode()}"  # A row's id goes on its end.
        if picked is not None:
            self.columns["id"].column.before_header = mark_safe(
                '<input class="form-check-input" type="checkbox" id="pick-page" '
                'aria-label="Select this page">'
            )

    def attrs_of(self, record: Row) -> str:
        return format_html(
            ' id="row-{}" class="{}"', record.pk, "is-open" if record.pk == self.open_id else ""
        )

    def render_id(self, record: Row) -> str:
        html = '<a data-panel href="{0}{1}">{2}</a>'
        if self.picked is not None:
            html = (
                '<input class="form-check-input" type="checkbox" id="pick-{1}" form="picks" name="pick" '
                'value="{1}" aria-label="Select {2}"{3}>' + html
            )
        checked = " checked" if record.pk in (self.picked or ()) else ""
        return format_html(html, self.open_url, record.pk, record, checked)

    def render_cell(self, record: Row, name: str) -> str:
        html = '<a class="clipped quiet" data-panel href="{}{}" tabindex="-1" dir="auto">{}</a>'
        return format_html(html, self.open_url, record.pk, cells.preview(record.version.cells.get(name)))

    def render_scores(self, value: int) -> str:
        return ui.scores(self.results.get(value, []))

    def render_stands_for(self, record: Row) -> str:
        if self.weights is None:
            return ui.muted("Counting…")
        if record.pk not in self.weights:
            return ui.muted("1")
        return format_html(
            '<a href="{}skipped">{}</a>', record.get_absolute_url(), ui.whole(self.weights[record.pk])
        )


class RepeatTable(Table):
    """The skipped items that a row stands for. Each has the user's `question`."""

    record_name, css = "item", "stacks"

    id = Column("Session", "key")
    turn = NumberColumn("Turn", label="Turn")
    question = Column("User's message", "fills")
    similarity = Column("Skipped as", "key", label="Skipped as")
    rule = Column("Rule", "key", label="Rule")
    started_at = Time("Started", "number key muted corner", accessor="session__started_at")

    def render_id(self, record: SkippedItem) -> str:
        html = '<a class="one-line" href="{}" dir="auto">{}</a>'
        return format_html(html, record.session.get_absolute_url(), record.session)

    def render_question(self, value: str | None) -> str:
        return format_html('<span class="one-line" dir="auto">{}</span>', cells.preview(value))

    def render_similarity(self, value: float | None) -> str:
        return "Duplicate" if value is None else f"Similar, {value:.3f}"


class ColumnTable(Table):
    """A dataset's columns, with what uses each."""

    record_name, panel_attrs = "column", {"tabindex": 0}

    name = Column("Column", "text", sort=True)
    rules = Column("Filled by the rules", "text", template=f"{CELLS}#rules")
    inputs = Column("Read by the configs", "text", template=f"{CELLS}#configs")
    actions = Actions(f"{CELLS}#remove")


class ImportTable(Table):
    record_name, default_sort = "job", "-created_at"

    file_name = Column("File", linkify=True, attrs={"a": {"dir": "auto"}})
    created_at = Time("Uploaded", template=f"{CELLS}#uploaded", sort="id")
    status = Column("Status")
    imported = NumberColumn("Imported")
    duplicates = NumberColumn("Already there")
    restored = NumberColumn("Restored or updated")
    left_out = NumberColumn("Left out")
    error_count = NumberColumn("Bad lines")

    def render_status(self, value: str, record: Import) -> str:
        return ui.status(record.status, value)

    def render_restored(self, record: Import) -> str:
        return ui.whole(record.restored + record.updated)


class BadLineTable(Table):
    panel_attrs = {"tabindex": 0}

    line = NumberColumn("Line", "import-line")
    message = Column("Problem", "text")


class ConflictingLineTable(Table):
    record_name, panel_attrs = "line", {"tabindex": 0}

    number = NumberColumn("Line", "import-line")
    row_id = Column("Row", template=f"{CELLS}#row")
    is_deleted = Column("Why", show=lambda is_deleted: "It was deleted" if is_deleted else "Its cells differ")


class RuleTable(Table):
    record_name, default_sort, css = "rule", "name", "stacks"

    name = Column("Name", "name", linkify=True, sort=True)
    is_enabled = Column("State", "corner", template="rules/state.html", sort=True)
    source = Column("Source", label="Source", linkify=True, sort="source__name")
    mode = Column("Mode", label="Mode")
    filter = Column("Filter", label="Filter", template=f"{CELLS}#filter")
    last_run_at = Time("Last run", label="Last run", template=f"{CELLS}#last_run", sort=True)
    rows_added = NumberColumn("Rows added", label="Rows", sort=True)

    def render_mode(self, record: Rule) -> str:
        return record.mode.capitalize()


class RuleActivityTable(Table):
    record_name, default_sort, anchor = "activity", "-ended_at", "#history"
    panel_attrs = {"id": "history", "tabindex": 0}

    ended_at = Time("When", "key", sort="id")
    status = Column("Outcome", "fills", template=f"{CELLS}#outcome")
    read = NumberColumn("Read")
    matched = NumberColumn("Matched")
    added = NumberColumn("Added")
    refreshed = NumberColumn("Updated")
    duplicates = NumberColumn("Duplicates")
    similar = NumberColumn("Similar")
    in_full_group = NumberColumn("Group full")
    skipped = NumberColumn("Unreadable")
    duration_ms = NumberColumn("Duration", show=lambda ms: f"{floatformat(ms, '0g')} ms")


class BackfillTable(Table):
    record_name, default_sort, css = "backfill", "-created_at", "stacks"
    panel_attrs = {"tabindex": 0}

    created_at = Time("Started", template=f"{CELLS}#started", sort="id")
    since = Column("Sessions", label="Sessions", template=f"{CELLS}#period")
    status = Column("Status", "corner", template=f"{CELLS}#progress")
    read = NumberColumn("Read", label="Read", template=f"{CELLS}#read")
    matched = NumberColumn("Matched", label="Matched")
    added = NumberColumn("Added", label="Added")
    duplicates = NumberColumn("Duplicates", label="Duplicates")
    similar = NumberColumn("Similar", label="Similar")
    in_full_group = NumberColumn("Group full", label="Group full")
    skipped = NumberColumn("Unreadable", label="Unreadable")
    actions = Actions(f"{CELLS}#cancel")
