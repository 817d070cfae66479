"""Previews what a rule would make of a source's recent sessions, with the same code that workers run."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.utils.text import Truncator

from autopop import filters
from autopop.datasets.append import RowInput, find_duplicates, mask_cells
from autopop.datasets.records import Cells
from autopop.models import RowState, Rule, Session
from autopop.rules import cursor, documents, selection, similar
from autopop.rules.admission import admit
from autopop.rules.selection import TrafficItem, load_items
from autopop.text import jsontext
from autopop.text.embeddings import EmbeddingError
from autopop.traffic.records import SessionRecord

SECONDS = 3.0
SAMPLES = 5
DOCUMENTS = 50
PAIRS, PAIR_CHARACTERS = 3, 200
EMBEDDING_SECONDS = 60
MIN_PERIOD = timedelta(hours=1)


class SampleRow(NamedTuple):
    session: SessionRecord
    turn: int | None
    cells: dict[str, Any]


ItemKey = tuple[int, int | None]  # A session's pk and a turn.


@dataclass
class Comparison:
    """A recent item, and the row or earlier match that is nearest to it.

    It is stored with the preview, and has no text so that none outlives its session or row.
    """

    is_skipped: bool
    similarity: float
    item: ItemKey
    row_id: int | None
    other_item: ItemKey | None


@dataclass
class Pair:
    """A `Comparison` with its texts."""

    is_skipped: bool
    similarity: float
    session_pk: int
    session_id: str
    turn: int | None
    text: str
    row_id: int | None
    other_text: str


@dataclass
class Skips:
    """What `skip_similar` and `max_per_group` make of the matches, taken from the oldest to the newest."""

    kept: list[ItemKey]  # Those that have a row are kept.
    repeats: int
    in_full_group: int
    is_exact: bool  # If not, only the newest were compared, and the next two are estimated from those.
    rows: int
    rows_per_day: float | None
    comparisons: list[Comparison]  # Those nearest to the threshold, on each side of it.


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
    skips: Skips | None = None  # A worker may have to find these, so they come later, through `add_skips`.
    pairs: Sequence[Pair] = ()

    @property
    def rows(self) -> int:
        return len(self.wanted)

    @property
    def remaining_per_day(self) -> float | None:
        return (self.skips or self).rows_per_day


def preview(rule: Rule) -> Preview:
    """The rule need not be saved."""
    filters.check(rule.filter, mode=rule.mode)
    sessions, has_more = _recent(rule)
    items = load_items(sessions, mode=rule.mode)
    matches = selection.matching(rule, items, seconds=SECONDS)
    wanted = [item for item in matches if selection.is_sampled(rule, item)]
    return Preview(
        looked_at=len(sessions),
        since=sessions[-1]["started_at"] if sessions else None,
        is_everything=not has_more,
        sessions=len({item.session["id"] for item in matches}),
        wanted=wanted,
        rows_per_day=_per_day(len(wanted), sessions),
        samples=_samples(rule, wanted),
        documents=_documents(rule, wanted or [item for item in items if item.identity]),
        overlaps=_overlaps(rule, wanted),
    )


def add_skips(rule: Rule, found: Preview, skips: Skips) -> None:
    kept = set(skips.kept)
    found.skips, found.pairs = skips, _pairs(rule, found.wanted, skips.comparisons)
    found.samples = _samples(rule, [item for item in found.wanted if _key(item) in kept])


def find_skips(rule: Rule) -> Skips:
    """With `skip_similar`, only a slow worker may call this, and outside a transaction."""
    sessions, _ = _recent(rule)
    wanted = selection.wanted(rule, load_items(sessions, mode=rule.mode), seconds=SECONDS)
    known = selection.known_rows(rule, wanted)
    new = selection.without_rows(rule, wanted)
    mapped = documents.map_items(rule, new)
    newest = list(mapped.inputs)
    if rule.skip_similar:
        newest = newest[: len(similar.first_batch(rule, list(mapped.inputs.values())))]
    newest.sort(key=lambda item: (item.session["started_at"], item.session["id"], item.turn))
    inputs = {item: mapped.inputs[item] for item in newest}
    comparer = _prepared_comparer(rule, inputs) if rule.skip_similar and inputs else None
    decided = admit(rule, rule.dataset, inputs, comparer=comparer)

    with_rows = [
        item for item in wanted if (row := known.get(item.identity)) and row["state"] == RowState.CURRENT
    ]
    readable = len(new) - len(mapped.unreadable)
    rows = len(with_rows) + round(len(decided.admitted) * readable / max(len(inputs), 1))
    return Skips(
        kept=[_key(item) for item in [*with_rows, *decided.admitted]],
        repeats=len(decided.repeats),
        in_full_group=len(decided.in_full_group),
        is_exact=len(inputs) == readable,
        rows=rows,
        rows_per_day=_per_day(rows, sessions),
        comparisons=_closest(rule, inputs, decided.repeats, is_skipped=True)
        + _closest(rule, inputs, decided.nearest, is_skipped=False),
    )


def _recent(rule: Rule) -> tuple[list[cursor.SessionToRead], bool]:
    recent = Session.objects.filter(source=rule.source_id).order_by("-started_at", "-id")
    return cursor.load_batch(recent, limit=cursor.SAMPLE_SESSIONS)


def _per_day(rows: int, sessions: list[cursor.SessionToRead]) -> float | None:
    period = sessions[0]["started_at"] - sessions[-1]["started_at"] if sessions else timedelta()
    return rows / (period / timedelta(days=1)) if period >= MIN_PERIOD else None


def _prepared_comparer(rule: Rule, inputs: dict[TrafficItem, RowInput]) -> similar.Comparer:
    comparer = similar.Comparer(rule, inputs)
    deadline = time.monotonic() + EMBEDDING_SECONDS
    while not (comparer.prepare() and comparer.look_up()):
        if time.monotonic() > deadline:
            raise EmbeddingError("The dataset's rows are still being embedded. Try again in a minute.")
    comparer.select(rule, inputs)
    return comparer


def _closest(
    rule: Rule,
    inputs: dict[TrafficItem, RowInput],
    matches: dict[TrafficItem, similar.Match],
    *,
    is_skipped: bool,
) -> list[Comparison]:
    """The few comparisons of different texts that came closest to the threshold."""
    scored = [(score, item, of) for item, (of, score) in matches.items() if score is not None]
    by_text: dict[str, Comparison] = {}
    for score, item, of in sorted(scored, key=itemgetter(0), reverse=not is_skipped):
        if len(by_text) == PAIRS:
            break
        other = (of, None) if isinstance(of, int) else (None, _key(of))
        by_text.setdefault(_text(rule, inputs[item].cells), Comparison(is_skipped, score, _key(item), *other))
    return list(by_text.values())


def _pairs(rule: Rule, wanted: list[TrafficItem], comparisons: list[Comparison]) -> list[Pair]:
    """Leaves out a comparison whose session or row has gone."""
    keys = {key for each in comparisons for key in (each.item, each.other_item)}
    inputs = documents.map_items(rule, [item for item in wanted if _key(item) in keys]).inputs
    items = {_key(item): item for item in inputs}
    rows = rule.dataset.current_rows().filter(pk__in=[each.row_id for each in comparisons if each.row_id])
    cells: dict[int | ItemKey | None, Cells] = dict(rows.values_list("pk", "version__cells"))
    cells.update((key, inputs[item].cells) for key, item in items.items())
    pairs = []
    for each in comparisons:
        if (item := items.get(each.item)) and (other := cells.get(each.row_id or each.other_item)):
            origin = item.session["id"], item.session["external_id"], item.turn
            own_text, other_text = _text(rule, cells[each.item]), _text(rule, other)
            pairs.append(Pair(each.is_skipped, each.similarity, *origin, own_text, each.row_id, other_text))
    return pairs


def _key(item: TrafficItem) -> ItemKey:
    return item.session["id"], item.turn


def _text(rule: Rule, cells: Cells) -> str:
    shown = mask_cells(rule.dataset, {name: cells.get(name) for name in rule.skip_similar["columns"]})
    parts = (jsontext.as_text(cell) for cell in shown.values() if cell is not None)
    return " · ".join(Truncator(part[: 2 * PAIR_CHARACTERS]).chars(PAIR_CHARACTERS) for part in parts)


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
