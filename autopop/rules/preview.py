"""What a rule would make of a source's recent sessions, through the code that workers run."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from autopop import filters
from autopop.datasets.append import masked
from autopop.datasets.duplicates import find_duplicates
from autopop.db.bulk import Record
from autopop.models import Rule, Session
from autopop.rules import cursor, documents, selection
from autopop.rules.units import Unit, units_of

SECONDS = 3.0
SAMPLES = 5
DOCUMENTS = 50
SHORTEST_SPAN = timedelta(hours=1)


class Sample(NamedTuple):
    session: Record
    turn: int | None
    cells: dict[str, Any]


@dataclass
class Preview:
    looked_at: int
    since: datetime | None
    is_everything: bool
    sessions: int  # that match
    wanted: list[Unit]  # what matches and is sampled
    rows_per_day: float | None  # before the daily cap; None if the sessions span too little time to tell
    samples: list[Sample]
    documents: list[dict[str, Any]]  # of matches or, if there are none, of anything recent
    overlaps: list[tuple[Rule, int]]

    @property
    def rows(self) -> int:
        return len(self.wanted)


def preview(rule: Rule) -> Preview:
    """The rule need not be saved."""
    filters.check(rule.filter, mode=rule.mode)
    recent = Session.objects.filter(source=rule.source_id).order_by("-started_at", "-id")
    sessions, has_more = cursor.load_batch(recent, limit=cursor.SAMPLE_SESSIONS)
    units = units_of(sessions, mode=rule.mode)
    matches = selection.matching(rule, units, seconds=SECONDS)
    wanted = [unit for unit in matches if selection.is_sampled(rule, unit)]
    span = sessions[0]["started_at"] - sessions[-1]["started_at"] if sessions else timedelta()
    return Preview(
        looked_at=len(sessions),
        since=sessions[-1]["started_at"] if sessions else None,
        is_everything=not has_more,
        sessions=len({unit.session["id"] for unit in matches}),
        wanted=wanted,
        rows_per_day=len(wanted) / (span / timedelta(days=1)) if span >= SHORTEST_SPAN else None,
        samples=_samples(rule, wanted),
        documents=_documents(rule, wanted or [unit for unit in units if unit.identity]),
        overlaps=_overlaps(rule, wanted),
    )


def _samples(rule: Rule, wanted: list[Unit]) -> list[Sample]:
    cases = selection.cases(rule, wanted[: DOCUMENTS if rule.skip_duplicates else SAMPLES]).cases
    duplicates = find_duplicates(rule.dataset, cases) if rule.skip_duplicates else {}
    shown = [unit for unit in cases if unit not in duplicates][:SAMPLES]
    return [Sample(unit.session, unit.turn, masked(rule.dataset, cases[unit].cells)) for unit in shown]


def _documents(rule: Rule, units: list[Unit]) -> list[dict[str, Any]]:
    made = []
    for make_document in documents.load(units[:DOCUMENTS]).values():
        with suppress(Exception):  # the rule would skip it
            made.append(masked(rule.dataset, make_document()))
    return made


def _overlaps(rule: Rule, wanted: list[Unit]) -> list[tuple[Rule, int]]:
    overlaps = []
    for other in rule.dataset.rules.filter(source=rule.source_id).exclude(pk=rule.pk).order_by("name"):
        with suppress(ValidationError):  # the other rule's own page reports that
            if shared := selection.wanted(other, wanted, seconds=SECONDS / 3):
                overlaps.append((other, len(shared)))
    return overlaps
