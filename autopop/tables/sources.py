"""The tables of sources, their sessions and their usage."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.template.defaultfilters import truncatechars
from django.utils.html import format_html, format_html_join

from autopop.db.paging import Page
from autopop.models import Session
from autopop.tables.base import Column, NumberColumn, Table, Time
from autopop.templatetags import cells

CELLS = "tables/sources.html"
LISTED_TAGS, LISTED_TURNS = 3, 5


class SourceTable(Table):
    record_name, default_sort = "source", "name"

    name = Column("Name", "name", linkify=True, sort=True)
    session_count = NumberColumn("Sessions", sort=True)
    message_count = NumberColumn("Messages", "wide-only", sort=True)
    last_received_at = Time("Last received", "number muted", sort=True)


class SessionTable(Table):
    """`turns` has the matching turns of each session, in a search by turn.

    Its links carry the search's `query`, so that a session's page can lead to the next match.
    """

    record_name, default_sort, css = "session", "-started_at", "stacks sessions"
    panel_attrs = {"id": "sessions"}

    external_id = Column("Session", "key")
    snippet = Column("First message", "fills")
    id = Column("Matching turns", "key", label="Turns")
    tags = Column("Tags", "key")
    message_count = NumberColumn("Messages", "wide-only")
    started_at = Time("Started", "number muted corner", sort=True)

    def __init__(
        self,
        page: Page[Session],
        request: HttpRequest,
        *,
        turns: Mapping[int, list[int]],
        can_pick: bool,
        query: str = "",
    ) -> None:
        super().__init__(page, request, exclude=() if turns else ["id"])
        self.turns, self.can_pick = turns, can_pick
        self.urls = {session.pk: session.get_absolute_url() + query for session in page.items}
        select_all = self._checkbox('id="select-sessions" aria-label="Select all {}"', "on this page")
        header = format_html('<div class="selectable">{}Session</div>', select_all)
        self.columns["external_id"].column.verbose_name = header

    def _checkbox(self, attrs: str, *values: object) -> str:
        checkbox = f'<input class="form-check-input" type="checkbox" {attrs}>'
        return format_html(checkbox, *values) if self.can_pick else ""

    def render_external_id(self, record: Session) -> str:
        attrs = 'id="select-{0}" form="pick" name="session" value="{0}" aria-label="Select {1}"'
        html = '<div class="selectable">{}<a class="one-line" href="{}" dir="auto">{}</a></div>'
        return format_html(html, self._checkbox(attrs, record.pk, record), self.urls[record.pk], record)

    def render_snippet(self, value: str | None, record: Session) -> str:
        html = '<a class="one-line quiet" href="{}" tabindex="-1" dir="auto">{}</a>'
        return format_html(html, self.urls[record.pk], cells.preview(value))

    def render_id(self, value: int) -> str:
        turns = self.turns.get(value, [])
        more = f" and {len(turns) - LISTED_TURNS:,} more" if len(turns) > LISTED_TURNS else ""
        return ", ".join(map(str, turns[:LISTED_TURNS])) + more

    def render_tags(self, value: list[str]) -> str:
        tags = format_html_join("", '<span class="label" dir="auto">{}</span> ', zip(value[:LISTED_TAGS]))
        more = len(value) - LISTED_TAGS
        return format_html('{}<span class="muted">+{}</span>', tags, more) if more > 0 else tags


class UsageTable(Table):
    """Its records are `GroupWithSessions` tuples."""

    record_name, anchor = "line", "#usage-groups"
    panel_attrs = {"id": "usage-groups", "tabindex": 0}

    name = Column("", "group-name", template=f"{CELLS}#group", sort="group__key")
    turns = NumberColumn("Turns", accessor="group__turns", sort=True)
    input = NumberColumn("Input tokens", "wide-only", template=f"{CELLS}#input", sort="group__input_tokens")
    output = NumberColumn("Output tokens", "wide-only", accessor="group__output_tokens", sort=True)
    cost = NumberColumn("", template=f"{CELLS}#cost", sort="group__cost")
    median = NumberColumn("Median (ms)", template=f"{CELLS}#median", sort="group__latency_p50_ms")
    p95 = NumberColumn("p95 (ms)", "wide-only", accessor="group__latency_p95_ms", sort=True)

    def __init__(self, groups: list[Any], request: HttpRequest | None, *, title: str) -> None:
        super().__init__(groups, request)
        self.columns["name"].column.verbose_name = truncatechars(title, 40)
        self.columns["cost"].column.verbose_name = f"Cost ({settings.CURRENCY})"
