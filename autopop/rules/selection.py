"""Which sessions or turns a rule wants, and the cells that it makes of them."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from autopop import filters, replay_marks
from autopop.datasets.append import Case
from autopop.db import clock
from autopop.db.bulk import Record
from autopop.models import Message, Mode, Row, Rule, Session
from autopop.rules import cells, documents
from autopop.rules.units import Unit
from autopop.text import jsontext, mapping

logger = logging.getLogger(__name__)

BATCH_BYTES = 64 * 1024 * 1024
FILTER_SECONDS = 30.0


class Made(NamedTuple):
    cases: dict[Unit, Case]
    unreadable: dict[Unit, str]


def wanted(rule: Rule, units: Sequence[Unit], *, seconds: float | None = None) -> list[Unit]:
    return [unit for unit in matching(rule, units, seconds=seconds) if is_sampled(rule, unit)]


def matching(rule: Rule, units: Sequence[Unit], *, seconds: float | None = None) -> list[Unit]:
    """The units that can be rows and that the rule's filter matches."""
    units = [unit for unit in units if unit.identity and not is_replayed(unit)]
    if not units or not rule.filter:
        return units
    with clock.time_limit(seconds or FILTER_SECONDS):
        found = filters.matching(rule.filter, mode=rule.mode, among=as_queryset(units, mode=rule.mode))
        ids = set(found.values_list("pk", flat=True))
    return [unit for unit in units if unit.pk in ids]


def is_replayed(unit: Unit) -> bool:
    return replay_marks.is_marked(unit.session["external_id"])


def as_queryset(units: Sequence[Unit], *, mode: str) -> QuerySet[Any]:
    model = Session if mode == Mode.SESSION else Message
    return model.objects.filter(pk__among=[unit.pk for unit in units])


def is_sampled(rule: Rule, unit: Unit) -> bool:
    """By a hash of the session's id and the turn, so every caller agrees, and a higher rate only adds."""
    if rule.sample_rate >= 1:
        return True
    digest = hashlib.sha256(f"{unit.session['external_id']}/{unit.turn or ''}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48 < rule.sample_rate


def known_rows(rule: Rule, units: Sequence[Unit]) -> dict[UUID | None, Record]:
    """The dataset's rows from these units' sessions, by identity, whatever their state or rule."""
    if not units:
        return {}
    sessions = {unit.session["id"] for unit in units}
    found = Row.objects.filter(dataset_id__unindexed=rule.dataset_id, session_id__among=sessions)
    if rule.mode == Mode.MESSAGE:
        found = found.filter(turn__gte=min(unit.turn or 0 for unit in units))
    columns = ("id", "identity", "state", "edited", "rule_id", "session_id", "turn", "source_revision")
    return {row["identity"]: dict(row) for row in found.values(*columns)}


def cases(rule: Rule, units: Sequence[Unit]) -> Made:
    """Cases for the first units. A long system prompt is in every row, so rows can far outweigh messages."""
    columns = rule.mapping or cells.DEFAULT_MAPPING[rule.mode]
    made, size = Made({}, {}), 0
    for unit, make_document in documents.load(units).items():
        try:
            values = mapping.apply(columns, make_document())
            encoded = jsontext.encode_sorted(values)
        except Exception as error:
            logger.warning("Could not read session %s: %s", unit.session["id"], type(error).__name__)
            made.unreadable[unit] = f"Its messages could not be read. {type(error).__name__}: {error}"[:500]
            continue
        made.cases[unit] = Case(
            cells=values,
            identity=unit.identity,
            occurred_at=unit.occurred_at,
            session_id=unit.session["id"],
            turn=unit.turn,
            source_revision=unit.revision,
            encoded=encoded,
        )
        if (size := size + len(encoded)) > BATCH_BYTES:
            break
    return made
