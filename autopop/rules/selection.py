"""Which sessions or turns a rule wants, and the cells that it makes of them."""

import hashlib
from collections.abc import Sequence

from autopop import filters, jsontext, mapping
from autopop.datasets.append import Case
from autopop.models import Message, Mode, Rule, Session
from autopop.rules import cells, documents
from autopop.rules.units import Unit

BATCH_BYTES = 64 * 1024 * 1024


def matching(rule: Rule, units: Sequence[Unit]) -> list[Unit]:
    """The units that can be rows and that the rule's filter matches."""
    units = [unit for unit in units if unit.identity]
    if not units or not rule.filter:
        return units
    model = Session if rule.mode == Mode.SESSION else Message
    among = model.objects.filter(pk__among=[unit.pk for unit in units])
    ids = set(filters.matching(rule.filter, mode=rule.mode, among=among).values_list("pk", flat=True))
    return [unit for unit in units if unit.pk in ids]


def is_sampled(rule: Rule, unit: Unit) -> bool:
    """By a hash of the session's id and the turn, so every caller agrees, and a higher rate only adds."""
    if rule.sample_rate >= 1:
        return True
    digest = hashlib.sha256(f"{unit.session['external_id']}/{unit.turn or ''}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48 < rule.sample_rate


def cases(rule: Rule, units: Sequence[Unit]) -> dict[Unit, Case]:
    """Cases for the first units. A long system prompt is in every row, so rows can far outweigh messages."""
    columns = rule.mapping or cells.DEFAULT_MAPPING[rule.mode]
    made, size = {}, 0
    for unit, document in documents.load(units).items():
        made[unit] = case = Case(
            cells=mapping.apply(columns, document),
            identity=unit.identity,
            occurred_at=unit.occurred_at,
            session_id=unit.session["id"],
            turn=unit.turn,
            source_revision=unit.revision,
        )
        if (size := size + len(jsontext.encode(case.cells))) > BATCH_BYTES:
            break
    return made
