"""The tables of a dataset's snapshots, and of the rows that have changed since one."""

from typing import NamedTuple

from django.template.defaultfilters import truncatechars
from django.urls import reverse
from django.utils.html import format_html

from autopop.models import Dataset, RowVersion
from autopop.tables.base import Column, NumberColumn, Table, Time
from autopop.templatetags import cells


class SnapshotTable(Table):
    record_name, default_sort = "snapshot", "-created_at"

    name = Column("Name", "name", linkify=True, sort=True)
    row_count = NumberColumn("Rows", sort=True)
    created_at = Time("Made", "number", sort="id")


class ChangedRow(NamedTuple):
    pk: int
    columns: list[str]  # For an edit, those that differ. The first is the one that is shown.
    then: RowVersion | None
    now: RowVersion | None


class ChangedRowTable(Table):
    record_name, css = "row", "stacks cases"

    pk = Column("Row", "key")
    changed = Column("Columns", "text", label="Columns", accessor="columns")
    then = Column("In the snapshot", "case", label="Then")
    now = Column("Now", "case", label="Now")

    def __init__(self, rows: list[ChangedRow], dataset: Dataset, *, kind: str) -> None:
        hidden = {"edited": [], "deleted": ["changed", "now"]}.get(kind, ["changed", "then"])
        super().__init__(rows, exclude=hidden)
        self.names = dataset.team.name, dataset.name

    def render_pk(self, value: int) -> str:
        return format_html('<a href="{}">Row {}</a>', reverse("row", args=[*self.names, value]), value)

    def render_changed(self, value: list[str]) -> str:
        return truncatechars(", ".join(value), 100)

    def render_then(self, value: RowVersion, record: ChangedRow) -> str:
        url = reverse("row_version", args=[*self.names, record.pk, value.pk])
        shown = cells.preview(value.cells.get(record.columns[0])) if record.columns else ""
        return format_html('<a class="clipped quiet" href="{}" dir="auto">{}</a>', url, shown or "—")

    render_now = render_then
