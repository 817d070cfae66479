"""Works out what is new in a transcript that a client sends.

A session's messages form a tree, in which each regenerated ending is a branch and one path stands.
Whatever was sent once is a path in that tree for good, which is how a late retry is recognised.
System messages take no part in the comparison.

    stored              sent                result
    q1 a1 q2 a2         q2 a2 q3 a3         q1 a1 q2 a2 q3 a3   the overlap is known, and the rest is new
    q1 a1 q2 a2         q1 a1 q2 b2         q1 a1 q2 b2         a2 is retired
    q1 a1 q2 a2         q1 b1               q1 b1               unless the client posts only its newest turn:
                                            q1 a1 q2 a2 q1 b1   then it is the same question asked again
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from autopop.traffic.messages import digest_of
from autopop.traffic.records import FullSessionRecord, MessageOutline, MessageRecord

M = TypeVar("M", bound=Mapping[str, object])


class TranscriptChange(NamedTuple):
    new: list[MessageRecord]
    retire_from: int | None = None  # a position
    is_stale: bool = False  # it was seen before, and the session has moved on since
    trimmed_digest: int | None = (
        None  # with its middle trimmed it is no path, so this digest must be remembered
    )
    resends_history: bool | None = None  # what the request shows about its client, if anything


class _Fit(NamedTuple):
    """How many of the first sent messages are found among the stored ones, and where they end."""

    seen: bool
    at_end: int
    longest: int
    longest_ends_at: int  # an index into the standing dialogue, exclusive


def compare(
    stored: Sequence[MessageOutline], sent: Sequence[MessageRecord], *, session: FullSessionRecord
) -> TranscriptChange:
    """`stored` has the session's messages, retired ones too, in the order of arrival.

    For a lone turn it needs only the last turn, the system prompt and the turns that hold its last message.
    """
    if not stored:
        return TranscriptChange(list(sent))
    dialogue = _dialogue(sent)
    standing = [message for message in stored if not message["retired"]]
    standing_dialogue = _dialogue(standing)
    if not dialogue:
        return TranscriptChange(_unseen(sent, stored))
    if session["trimmed_transcripts"] and _fingerprint(dialogue) in session["trimmed_transcripts"]:
        return TranscriptChange([], is_stale=standing_dialogue[-1]["digest"] != dialogue[-1]["digest"])

    trimmed_digest = None
    if is_lone_turn(sent, session=session):
        known, kept = _join_turn(stored, standing_dialogue, dialogue)
    else:
        fit = _fit(stored, dialogue)
        known, kept = _join(stored, standing_dialogue, dialogue, fit)
        trimmed_digest = _fingerprint(dialogue) if known > fit.longest and not fit.seen else None
        if not session["resends_history"] and _is_asked_again(
            stored, dialogue, fit, session["resends_history"]
        ):
            known, kept, trimmed_digest = 0, len(standing_dialogue), None
    places = [index for index, message in enumerate(sent) if message["role"] != "system"]
    if known == len(dialogue):
        is_stale = kept < len(standing_dialogue)
        return TranscriptChange(
            [] if is_stale else _unseen(sent[places[-1] + 1 :], stored), None, is_stale, trimmed_digest
        )

    retire_from = None
    if kept < len(standing_dialogue):
        retire_from = standing_dialogue[kept - 1]["position"] + 1 if kept else 0
        standing = standing[:retire_from]
    prompt = system_prompt(sent[: places[known]])
    in_force = _digests(system_prompt(standing))
    changed_prompt = [] if in_force[-len(prompt) :] == _digests(prompt) else prompt
    resends_history = None
    if known and _has_history(dialogue):
        resends_history = True
    elif not known and kept:
        resends_history = False
    return TranscriptChange(
        [*changed_prompt, *sent[places[known] :]], retire_from, False, trimmed_digest, resends_history
    )


def is_lone_turn(sent: Sequence[MessageRecord], *, session: FullSessionRecord) -> bool:
    """Whether this is one turn, from a client whose earlier requests show that it sends no history."""
    return session["resends_history"] is False and _is_one_turn(_dialogue(sent))


def _is_one_turn(dialogue: Sequence[MessageOutline]) -> bool:
    return bool(dialogue) and dialogue[0]["role"] == "user" and not _has_history(dialogue)


def _join_turn(
    stored: Sequence[MessageOutline], standing: Sequence[MessageOutline], sent: Sequence[MessageOutline]
) -> tuple[int, int]:
    """Like `_join`, for a lone turn. It is a retry, the rest of the last turn, or else new."""
    if copies := _copies(stored, sent):
        return len(sent), len(standing) if copies[-1] is standing[-1] else 0
    # The client may have posted its question, and now posts that again with the answer.
    last_turn = _digests([message for message in standing if message["turn"] == standing[-1]["turn"]])
    digests = _digests(sent)
    overlaps = (count for count in range(len(sent) - 1, 0, -1) if last_turn[-count:] == digests[:count])
    return next(overlaps, 0), len(standing)


def _is_asked_again(
    stored: Sequence[MessageOutline], sent: Sequence[MessageOutline], fit: _Fit, resends_history: bool | None
) -> bool:
    """Whether what looks like a retry or a regenerated answer is a new turn with an old question."""
    if fit.seen:
        return _is_one_turn(sent) and sent[-1]["role"] != "user" and not _copies(stored, sent)
    matched = sent[: fit.longest]
    if fit.longest == fit.at_end or any(message["role"] != "user" for message in matched):
        return False
    return resends_history is False or not _copies(stored, matched)


def _copies(stored: Sequence[MessageOutline], sent: Sequence[MessageOutline]) -> list[MessageOutline]:
    """The last message of each stored run, on any branch, that is the sent one with no other ids or times."""
    wanted, copies = _digests(sent), []
    path: list[MessageOutline] = []
    digests: list[int] = []
    for message in stored:
        while path and path[-1]["position"] >= message["position"]:
            del path[-1], digests[-1]
        if message["role"] != "system":
            path.append(message)
            digests.append(message["digest"])
            is_alike = digests[-1] == wanted[-1] and digests[-len(sent) :] == wanted
            if is_alike and all(map(_may_be_same, path[-len(sent) :], sent)):
                copies.append(message)
    return copies


def _may_be_same(stored: MessageOutline, sent: MessageOutline) -> bool:
    if stored["external_id"] and sent["external_id"] and stored["external_id"] != sent["external_id"]:
        return False
    return not stored["has_sent_time"] or sent["created_at"] in (None, stored["created_at"])


def _join(
    stored: Sequence[MessageOutline],
    standing: Sequence[MessageOutline],
    sent: Sequence[MessageOutline],
    fit: _Fit,
) -> tuple[int, int]:
    """How many of the sent messages are known already, and how many standing ones lead up to the rest."""
    if fit.seen:
        return len(sent), len(standing) if fit.at_end == len(sent) else 0
    if fit.longest > fit.at_end and fit.longest == fit.longest_ends_at:
        # The same start. Some apps keep that and trim the middle, which is no new ending.
        rest = _fit(stored, sent[fit.longest :])
        if rest.longest > 1 and rest.longest_ends_at - rest.longest > fit.longest:
            return fit.longest + rest.longest, rest.longest_ends_at
        return fit.longest, fit.longest
    if fit.longest > fit.at_end and _has_history(sent[: fit.longest + 1]):
        # A trimmed window with a new ending. Without history it could be a repeated question.
        return fit.longest, fit.longest_ends_at
    if not fit.at_end and 1 < len(standing) < len(sent) and _as_text(standing) in _as_text(sent):
        # The whole history, of which only a window had come.
        return 0, 0
    return fit.at_end, len(standing)


def system_prompt(messages: Sequence[M]) -> list[M]:
    """The last run of system messages."""
    prompt: list[M] = []
    for message in reversed(messages):
        if message["role"] == "system":
            prompt.append(message)
        elif prompt:
            break
    return prompt[::-1]


def _fit(stored: Sequence[MessageOutline], sent: Sequence[MessageOutline]) -> _Fit:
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


def _has_history(dialogue: Sequence[MessageOutline]) -> bool:
    return any(a["role"] != "user" and b["role"] == "user" for a, b in pairwise(dialogue))


def _dialogue(messages: Sequence[MessageOutline]) -> list[MessageOutline]:
    return [message for message in messages if message["role"] != "system"]


def _digests(messages: Sequence[MessageOutline]) -> list[int]:
    return [message["digest"] for message in messages]


def _as_text(dialogue: Sequence[MessageOutline]) -> str:
    return "".join(f"<{digest}>" for digest in _digests(dialogue))


def _fingerprint(dialogue: Sequence[MessageOutline]) -> int:
    return digest_of(_as_text(dialogue).encode())


def _unseen(sent: Sequence[MessageRecord], stored: Sequence[MessageOutline]) -> list[MessageRecord]:
    seen = set(_digests(stored)) if sent else set()
    return [message for message in sent if message["digest"] not in seen]
