"""Works out what is new in a transcript that a client sends.

A session's messages form a tree, in which each regenerated ending is a branch and one path stands.
Whatever was sent once is a path in that tree for good, which is how a late retry is recognised.
System messages take no part in the comparison.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from autopop import jsontext
from autopop.bulk import Record
from autopop.traffic.chat import digest_of


class Change(NamedTuple):
    new: list[Record]
    retire_from: int | None = None  # a position
    is_late: bool = False  # it was seen before, and the session has moved on since


class _Fit(NamedTuple):
    """How many of the first sent messages are found among the stored ones, and where they end."""

    seen: bool
    at_end: int
    longest: int
    longest_ends_at: int  # an index into the standing dialogue, exclusive


def compare(stored: Sequence[Record], sent: Sequence[Record]) -> Change:
    """`stored` is every message of the session, retired ones too, in the order of arrival."""
    if not stored:
        return Change(list(sent))
    dialogue = _dialogue(sent)
    standing = [message for message in stored if not message["retired"]]
    standing_dialogue = _dialogue(standing)
    if not dialogue:
        return Change(_unseen(sent, stored))

    gapped = {message["gapped_transcript"] for message in stored} - {None}
    if gapped and _fingerprint(dialogue) in gapped:
        return Change([], is_late=standing_dialogue[-1]["digest"] != dialogue[-1]["digest"])

    fit = _fit(stored, dialogue)
    known, kept = fit.at_end, len(standing_dialogue)
    if fit.seen:
        known = len(dialogue)
        if fit.at_end < known:
            return Change([], is_late=True)
    elif fit.longest > fit.at_end and fit.longest == fit.longest_ends_at:
        known = kept = fit.longest
        # Some apps keep the first messages and trim the middle, which is no new ending.
        rest = dialogue[known:]
        overlap = _fit(stored, rest).at_end
        if 1 < overlap < len(rest) and _has_history(rest[: overlap + 1]):
            known, kept = known + overlap, len(standing_dialogue)
            # With its gap it is no path in the tree, so a retry is recognised by this.
            dialogue[known]["gapped_transcript"] = _fingerprint(dialogue)
    elif fit.longest > fit.at_end and _has_history(dialogue[: fit.longest + 1]):
        # A trimmed window with a new ending. Without history it could be a repeated question.
        known, kept = fit.longest, fit.longest_ends_at

    places = [index for index, message in enumerate(sent) if message["role"] != "system"]
    if known == len(dialogue):
        return Change(_unseen(sent[places[-1] + 1 :], stored))
    retire_from = None
    if kept < len(standing_dialogue):
        retire_from = standing_dialogue[kept - 1]["position"] + 1
        standing = standing[:retire_from]
    prompt = system_prompt(sent[: places[known]])
    in_force = _digests(system_prompt(standing))
    changed_prompt = [] if in_force[-len(prompt) :] == _digests(prompt) else prompt
    return Change([*changed_prompt, *sent[places[known] :]], retire_from)


def system_prompt(messages: Sequence[Record]) -> list[Record]:
    """The last run of system messages."""
    prompt: list[Record] = []
    for message in reversed(messages):
        if message["role"] == "system":
            prompt.append(message)
        elif prompt:
            break
    return prompt[::-1]


def _fit(stored: Sequence[Record], sent: Sequence[Record]) -> _Fit:
    """Knuth-Morris-Pratt along every branch, so that many equal messages take no longer than others."""
    pattern: list[int | None] = [*_digests(sent), None]
    fallback = [-1] * len(pattern)
    border = -1
    for index, digest in enumerate(pattern[:-1]):
        while border >= 0 and pattern[border] != digest:
            border = fallback[border]
        border += 1
        fallback[index + 1] = fallback[border] if pattern[index + 1] == pattern[border] else border

    seen = False
    matched = [0]  # for the path so far, by position
    standing = longest = longest_ends_at = 0
    for message in stored:
        del matched[message["position"] + 1 :]
        length = matched[-1]
        if message["role"] != "system":
            while length >= 0 and pattern[length] != message["digest"]:
                length = fallback[length]
            length += 1
            seen = seen or length == len(sent)
            if not message["retired"]:
                standing += 1
                # Of equal matches, one at the very start counts, or else the latest.
                if length > longest or (length == longest and longest_ends_at != longest):
                    longest, longest_ends_at = length, standing
        matched.append(length)
    return _Fit(seen, matched[-1], longest, longest_ends_at)


def _has_history(dialogue: Sequence[Record]) -> bool:
    return any(a["role"] != "user" and b["role"] == "user" for a, b in pairwise(dialogue))


def _dialogue(messages: Sequence[Record]) -> list[Record]:
    return [message for message in messages if message["role"] != "system"]


def _digests(messages: Sequence[Record]) -> list[int]:
    return [message["digest"] for message in messages]


def _fingerprint(dialogue: Sequence[Record]) -> int:
    return digest_of(jsontext.encode(_digests(dialogue)))


def _unseen(sent: Sequence[Record], stored: Sequence[Record]) -> list[Record]:
    seen = set(_digests(stored)) if sent else set()
    return [message for message in sent if message["digest"] not in seen]
