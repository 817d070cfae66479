"""Previews what a rule would make of a source's recent sessions, with the same code that workers run."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from autopop import filters
from autopop.datasets.append import find_duplicates, mask_cells
from autopop.models import Rule, Session
from autopop.rules import cursor, documents, selection
from autopop.rules.selection import TrafficItem, load_items
from autopop.traffic.records import SessionRecord

SECONDS = 3.0
SAMPLES = 5
DOCUMENTS = 50
MIN_PERIOD = timedelta(hours=1)


class SampleRow(NamedTuple):
    session: SessionRecord
    turn: int | None
    cells: dict[str, Any]


@dataclass
class Preview:
    looked_at: int
    since: datetime | None
    is_everything: bool
    sessions: int  # How many of the sessions that were looked at match.
    wanted: list[TrafficItem]  # The items that match and are sampled.
    rows_per_day: float | None  # Before the daily cap. It is None if the sessions cover too short a period.
    samples: list[SampleRow]
    documents: list[dict[str, Any]]  # Of the matches or, if there are none, of any recent items.
    overlaps: list[tuple[Rule, int]]  # The dataset's other rules, and how many of these items each wants.

    @property
    def rows(self) -> int:
        return len(self.wanted)


def preview(rule: Rule) -> Preview:
    """The rule need not be saved."""
    filters.check(rule.filter, mode=rule.mode)
    recent = Session.objects.filter(source=rule.source_id).order_by("-started_at", "-id")
    sessions, has_more = cursor.load_batch(recent, limit=cursor.SAMPLE_SESSIONS)
    items = load_items(sessions, mode=rule.mode)
    matches = selection.matching(rule, items, seconds=SECONDS)
    wanted = [item for item in matches if selection.is_sampled(rule, item)]
    period = sessions[0]["started_at"] - sessions[-1]["started_at"] if sessions else timedelta()
    return Preview(
        looked_at=len(sessions),
        since=sessions[-1]["started_at"] if sessions else None,
        is_everything=not has_more,
        sessions=len({item.session["id"] for item in matches}),
        wanted=wanted,
        rows_per_day=len(wanted) / (period / timedelta(days=1)) if period >= MIN_PERIOD else None,
        samples=_samples(rule, wanted),
        documents=_documents(rule, wanted or [item for item in items if item.identity]),
        overlaps=_overlaps(rule, wanted),
    )


def _samples(rule: Rule, wanted: list[TrafficItem]) -> list[SampleRow]:
    inputs = documents.map_items(rule, wanted[: DOCUMENTS if rule.skip_duplicates else SAMPLES]).inputs
    duplicates = find_duplicates(rule.dataset, inputs) if rule.skip_duplicates else {}
    shown = [item for item in inputs if item not in duplicates][:SAMPLES]
    return [
        SampleRow(item.session, item.turn, mask_cells(rule.dataset, inputs[item].cells)) for item in shown
    ]


def _documents(rule: Rule, items: list[TrafficItem]) -> list[dict[str, Any]]:
    made = []
    for make_document in documents.load(items[:DOCUMENTS]).values():
        with suppress(Exception):  # The rule would skip this item.
            made.append(mask_cells(rule.dataset, make_document()))
    return made


def _overlaps(rule: Rule, wanted: list[TrafficItem]) -> list[tuple[Rule, int]]:
    overlaps = []
    for other in rule.dataset.rules.filter(source=rule.source_id).exclude(pk=rule.pk).order_by("name"):
        with suppress(ValidationError):  # The other rule's own page reports its broken filter.
            if shared := selection.wanted(other, wanted, seconds=SECONDS / 3):
                overlaps.append((other, len(shared)))
    return overlaps
