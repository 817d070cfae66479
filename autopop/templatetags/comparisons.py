"""Describes a comparison of two runs in words, and marks how their texts differ."""

from typing import Any, NamedTuple

import msgspec
from django import template
from django.utils.html import escape
from django.utils.safestring import mark_safe

from autopop.analysis import stats
from autopop.analysis.changes import MetricChange
from autopop.analysis.compared_rows import PairedRow
from autopop.analysis.diff import Segment, diff
from autopop.templatetags.ui import counted
from autopop.text import jsontext

register = template.Library()

MOST_INPUTS = 12
_TEXT = '<div class="text diff" dir="auto">{}</div>'
_LEFT_OUT = {"folded": "{} not shown", "unread": "{} more, not compared. Open the row to read on."}


class DiffLine(NamedTuple):
    name: str
    is_same: bool
    before: str
    after: str


@register.filter
def in_words(change: MetricChange, kind: str) -> str:
    """`kind` is "rate" or "mean"."""
    subject = "The pass rate" if kind == "rate" else "The mean score"
    if change.direction == "same":
        return f"No row's {'verdict' if kind == 'rate' else 'score'} changed."
    verb = "rose" if change.change > 0 else "fell"
    amount = f"{_amount(abs(change.change), kind).removeprefix('+')}{' points' if kind == 'rate' else ''}"
    moved = f"{subject} {verb} by {amount}" if change.change else f"{subject} is level"
    if change.interval is None:
        return f"{moved}, but one row cannot show whether that is chance."
    if change.direction == "unclear" and change.interval.excludes_zero:
        return f"{moved}, but too few rows changed to rule out chance."
    low, high = (_amount(end, kind) for end in change.interval)
    chance = "That could be chance." if change.direction == "unclear" else "That is unlikely to be chance."
    caution = " With so few rows the interval is rough." if change.count < stats.FEW_ROWS else ""
    return f"{moved} (95% interval {low} to {high}). {chance if change.change else ''}{caution}".strip()


@register.inclusion_tag("comparisons/inputs.html")
def inputs_side_by_side(row: PairedRow) -> dict[str, Any]:
    """A row's inputs in both runs, with their differences marked. Inputs that differ come first."""
    old, new = (side.inputs if side else {} for side in (row.before, row.after))
    texts = {name: (_text(old.get(name)), _text(new.get(name))) for name in {**new, **old}}
    names = sorted(texts, key=lambda name: texts[name][0] == texts[name][1])
    lines = []
    for name in names[:MOST_INPUTS]:
        before, after = texts[name]
        # A row that one run lacks has nothing to be marked against.
        pieces = diff(before, after) if row.before and row.after else diff(before or after, before or after)
        sides = (
            _marked(pieces, side) if text else "" for side, text in (("before", before), ("after", after))
        )
        lines.append(DiffLine(name, before == after and bool(row.before and row.after), *sides))
    return {"lines": lines, "more": len(names) - len(lines), "row": row}


def _amount(number: float, kind: str) -> str:
    number = max(-1, min(1, number)) * 100 if kind == "rate" else number
    digits = ",.1f" if abs(number) >= (1 if kind == "rate" else 100) else ".2g" if abs(number) < 1 else ".3g"
    return f"{number:+{digits}}".replace("-", "−")


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.format(jsontext.encode(value)).decode()


def _marked(pieces: list[Segment], side: str) -> str:
    tag, parts = "del" if side == "before" else "ins", []
    for piece in pieces:
        if not (text := getattr(piece, side)):
            continue
        if piece.kind in _LEFT_OUT:
            note = _LEFT_OUT[piece.kind].format(counted(len(text), "character"))
            parts.append(f'<span class="left-out" dir="ltr">{note}</span>')
        elif piece.kind == "changed":
            # The space around changed words is left plain.
            start, words, end = map(escape, text.partition(text.strip() or text))
            parts.append(f"{start}<{tag}>{words}</{tag}>{end}")
        else:
            parts.append(escape(text))
    return mark_safe(_TEXT.format("".join(parts)))
