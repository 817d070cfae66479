"""A word-level diff whose time and size are bounded, however long the texts are.

"Refunds take 5 days" against "Refunds take 10 days" gives three segments: "Refunds take " is the same, "5"
changed to "10", and " days" is the same.
"""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel, Prefix

from autopop.evaluators.words import WORD, unicode_regex

# Aligning is quadratic, so it is done in a few short windows. Equal text between them costs next to nothing.
WINDOW_CHARACTERS = 4000
MAX_WINDOWS = 6
ANCHOR_CHARACTERS = 60
CONTEXT_CHARACTERS = 300

_TOKEN = rf"(\s*+)({WORD}|\X|\Z)"


class Segment(NamedTuple):
    # The text of a `folded` segment is equal on both sides, and that of an `unread` one was not compared.
    kind: Literal["same", "changed", "folded", "unread"]
    before: str
    after: str


def diff(before: str, after: str) -> list[Segment]:
    """The segments of each side add up to its text. The middle of a long equal segment is folded."""
    segments = []
    for segment in _joined(_aligned(before, after)):
        if segment.kind == "same" and len(text := segment.before) > 3 * CONTEXT_CHARACTERS:
            edge = CONTEXT_CHARACTERS
            head, middle, tail = text[:edge], text[edge:-edge], text[-edge:]
            segments += [
                Segment("same", head, head),
                Segment("folded", middle, middle),
                Segment("same", tail, tail),
            ]
        else:
            segments.append(segment)
    return segments


def _aligned(before: str, after: str) -> Iterator[Segment]:
    for _ in range(MAX_WINDOWS):
        if before == after:
            break
        # The window starts a little before the first difference, so that the first changed word is whole.
        equal = before[: max(0, Prefix.similarity(before, after) - ANCHOR_CHARACTERS)]
        starts = (text[len(equal) : len(equal) + WINDOW_CHARACTERS] for text in (before, after))
        segments = _in_window(*starts)
        if max(len(before), len(after)) > len(equal) + WINDOW_CHARACTERS:
            # Text after the last long match may differ only because the window ends there, so it is left.
            sure = [
                n for n, p in enumerate(segments) if p.kind == "same" and len(p.before) > ANCHOR_CHARACTERS
            ]
            segments = segments[: sure[-1] + 1] if any(sure) else segments
        segments.insert(0, Segment("same", equal, equal))
        yield from segments
        before = before[sum(len(segment.before) for segment in segments) :]
        after = after[sum(len(segment.after) for segment in segments) :]
    yield Segment("same" if before == after else "unread", before, after)


def _in_window(before: str, after: str) -> list[Segment]:
    """A token is a word with the space before it. Only words are aligned, or spaces would all match."""
    old, new = map(unicode_regex(_TOKEN).findall, (before, after))
    pairs: list[tuple[str, str]] = []
    for step, start, end, to, till in Indel.opcodes([w for _, w in old], [w for _, w in new]).as_list():
        ones, others = chain(*old[start:end]), chain(*new[to:till])
        pairs += zip(ones, others, strict=True) if step == "equal" else [("".join(ones), "".join(others))]
    return list(_joined(Segment("same" if one == other else "changed", one, other) for one, other in pairs))


def _joined(segments: Iterator[Segment]) -> Iterator[Segment]:
    for kind, run in groupby(
        (segment for segment in segments if segment.before or segment.after), lambda p: p.kind
    ):
        _, befores, afters = zip(*run, strict=True)
        yield Segment(kind, "".join(befores), "".join(afters))
