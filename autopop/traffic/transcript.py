"""Works out what is new in a transcript that a client sends.

A session's messages form a tree. A regenerated answer starts a new branch, and the messages that it replaces
are retired but kept. The others are the current messages. Everything that was ever sent stays a path in the
tree, which is how a late retry is recognised. Messages are compared by digest, and only the dialogue (all but
the system messages) is compared.

For example, a session holds the questions and answers `q1 a1 q2 a2`, at positions 0 to 3. The user has the
last answer regenerated, and the client sends `q1 a1 q2 b2`.

    1. `_find_overlap` finds the first three sent messages at the start of the stored dialogue.
    2. `_align` concludes that 3 sent messages are known, and that 3 current messages are kept.
    3. `compare` returns `new=[b2]` and `retire_from=3`, so the session becomes `q1 a1 q2 b2`.

If a retry of the earlier request `q1 a1 q2 a2` comes afterwards, all of it is found on the retired branch. So
`compare` returns `new=[]` and `is_stale=True`, and `b2` stays. These are the other common cases:

    stored              sent                result
    q1 a1 q2 a2         q2 a2 q3 a3         q1 a1 q2 a2 q3 a3         The client sends only the last turns.
    q1 a1 q2 a2 q3 a3   q1 a1 q3 a3 q4 a4   q1 a1 q2 a2 q3 a3 q4 a4   The client trims the middle.
    q1 a1 q2 a2         q1 b1               q1 b1                     The first answer was regenerated.
    q1 a1 q2 a2         q1 b1               q1 a1 q2 a2 q1 b1         The client is known to send lone turns,
                                                                      so the question was asked again.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from autopop.traffic.messages import digest_of
from autopop.traffic.records import FullSessionRecord, MessageOutline, MessageRecord

M = TypeVar("M", bound=Mapping[str, object])


class TranscriptChange(NamedTuple):
    new: list[MessageRecord]
    retire_from: int | None = None  # The current messages from this position on are to be retired.
    is_stale: bool = False  # The transcript was seen before, and the session has moved on since.
    # A transcript with a trimmed middle is no path in the tree, so only this digest can identify its retries.
    trimmed_digest: int | None = None
    resends_history: bool | None = None  # What the request shows about its client, if anything.


class _Overlap(NamedTuple):
    """Where the first sent messages are found among the stored ones."""

    is_whole: bool  # All of them are found in a row, on some branch.
    at_end: int  # This many of them are the end of the current dialogue.
    longest: int  # This many of them are found in a row anywhere in the current dialogue.
    longest_ends_at: int  # The index in the current dialogue just after that longest match.


def compare(
    stored: Sequence[MessageOutline], sent: Sequence[MessageRecord], *, session: FullSessionRecord
) -> TranscriptChange:
    """Compare the sent transcript with all the stored messages, retired ones too, in their order of arrival.

    For a lone turn, `stored` needs only the last turn, the system prompt, and the turns that contain the last
    sent message.
    """
    if not stored:
        return TranscriptChange(list(sent))
    dialogue = _dialogue(sent)
    current = [message for message in stored if not message["retired"]]
    current_dialogue = _dialogue(current)
    if not dialogue:
        return TranscriptChange(_unseen(sent, stored))
    if session["trimmed_transcripts"] and _dialogue_digest(dialogue) in session["trimmed_transcripts"]:
        return TranscriptChange([], is_stale=current_dialogue[-1]["digest"] != dialogue[-1]["digest"])

    trimmed_digest = None
    if is_lone_turn(sent, session=session):
        known, kept = _align_lone_turn(stored, current_dialogue, dialogue)
    else:
        overlap = _find_overlap(stored, dialogue)
        known, kept = _align(stored, current_dialogue, dialogue, overlap)
        trimmed_digest = (
            _dialogue_digest(dialogue) if known > overlap.longest and not overlap.is_whole else None
        )
        if not session["resends_history"] and _is_asked_again(
            stored, dialogue, overlap, session["resends_history"]
        ):
            known, kept, trimmed_digest = 0, len(current_dialogue), None
    indexes = [index for index, message in enumerate(sent) if message["role"] != "system"]
    if known == len(dialogue):
        is_stale = kept < len(current_dialogue)
        return TranscriptChange(
            [] if is_stale else _unseen(sent[indexes[-1] + 1 :], stored), None, is_stale, trimmed_digest
        )

    retire_from = None
    if kept < len(current_dialogue):
        retire_from = current_dialogue[kept - 1]["position"] + 1 if kept else 0
        current = current[:retire_from]
    prompt = system_prompt(sent[: indexes[known]])
    in_force = _digests(system_prompt(current))
    changed_prompt = [] if in_force[-len(prompt) :] == _digests(prompt) else prompt
    resends_history = None
    if known and _has_history(dialogue):
        resends_history = True
    elif not known and kept:
        resends_history = False
    return TranscriptChange(
        [*changed_prompt, *sent[indexes[known] :]], retire_from, False, trimmed_digest, resends_history
    )


def is_lone_turn(sent: Sequence[MessageRecord], *, session: FullSessionRecord) -> bool:
    """Whether this is one turn, from a client whose earlier requests show that it sends no history."""
    return session["resends_history"] is False and _is_one_turn(_dialogue(sent))


def _is_one_turn(dialogue: Sequence[MessageOutline]) -> bool:
    return bool(dialogue) and dialogue[0]["role"] == "user" and not _has_history(dialogue)


def _align_lone_turn(
    stored: Sequence[MessageOutline], current: Sequence[MessageOutline], sent: Sequence[MessageOutline]
) -> tuple[int, int]:
    """Like `_align`, for a lone turn. Such a turn is a retry, the rest of the last turn, or new."""
    if copies := _find_copies(stored, sent):
        return len(sent), len(current) if copies[-1] is current[-1] else 0
    # The client may have posted the question alone, and now posts it again with the answer.
    last_turn = _digests([message for message in current if message["turn"] == current[-1]["turn"]])
    digests = _digests(sent)
    counts = (count for count in range(len(sent) - 1, 0, -1) if last_turn[-count:] == digests[:count])
    return next(counts, 0), len(current)


def _is_asked_again(
    stored: Sequence[MessageOutline],
    sent: Sequence[MessageOutline],
    overlap: _Overlap,
    resends_history: bool | None,
) -> bool:
    """Whether what looks like a retry or a regenerated answer is a new turn with an old question."""
    if overlap.is_whole:
        return _is_one_turn(sent) and sent[-1]["role"] != "user" and not _find_copies(stored, sent)
    matched = sent[: overlap.longest]
    if overlap.longest == overlap.at_end or any(message["role"] != "user" for message in matched):
        return False
    return resends_history is False or not _find_copies(stored, matched)


def _find_copies(stored: Sequence[MessageOutline], sent: Sequence[MessageOutline]) -> list[MessageOutline]:
    """Find the sent messages in a row on any branch, and return the last stored message of each match."""
    wanted, copies = _digests(sent), []
    path: list[MessageOutline] = []
    digests: list[int] = []
    for message in stored:
        # A message that takes an earlier position starts a new branch.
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
    """Two messages with the same text are still different if their sender gave them other ids or times."""
    if stored["external_id"] and sent["external_id"] and stored["external_id"] != sent["external_id"]:
        return False
    return not stored["has_sent_time"] or sent["created_at"] in (None, stored["created_at"])


def _align(
    stored: Sequence[MessageOutline],
    current: Sequence[MessageOutline],
    sent: Sequence[MessageOutline],
    overlap: _Overlap,
) -> tuple[int, int]:
    """Return how many of the sent messages are known, and how many current ones to keep before the rest."""
    if overlap.is_whole:
        return len(sent), len(current) if overlap.at_end == len(sent) else 0
    if overlap.longest > overlap.at_end and overlap.longest == overlap.longest_ends_at:
        # Both start alike. Some apps keep the start and trim the middle, so look for the rest further on.
        rest = _find_overlap(stored, sent[overlap.longest :])
        if rest.longest > 1 and rest.longest_ends_at - rest.longest > overlap.longest:
            return overlap.longest + rest.longest, rest.longest_ends_at
        return overlap.longest, overlap.longest
    if overlap.longest > overlap.at_end and _has_history(sent[: overlap.longest + 1]):
        # These are the last few turns with a regenerated ending. One turn could be a repeated question.
        return overlap.longest, overlap.longest_ends_at
    if not overlap.at_end and 1 < len(current) < len(sent) and _as_text(current) in _as_text(sent):
        # This is the whole history, of which only a part came before. It replaces that part.
        return 0, 0
    return overlap.at_end, len(current)


def system_prompt(messages: Sequence[M]) -> list[M]:
    """Return the last group of consecutive system messages."""
    prompt: list[M] = []
    for message in reversed(messages):
        if message["role"] == "system":
            prompt.append(message)
        elif prompt:
            break
    return prompt[::-1]


def _find_overlap(stored: Sequence[MessageOutline], sent: Sequence[MessageOutline]) -> _Overlap:
    """Search every branch with Knuth-Morris-Pratt, which stays linear even if many messages are equal."""
    pattern: list[int | None] = [*_digests(sent), None]
    fallback = [-1] * len(pattern)
    border = -1
    for index, digest in enumerate(pattern[:-1]):
        while border >= 0 and pattern[border] != digest:
            border = fallback[border]
        border += 1
        fallback[index + 1] = fallback[border] if pattern[index + 1] == pattern[border] else border

    is_whole = False
    matched = [0]  # The length of the match at each position of the branch that is being followed.
    current = longest = longest_ends_at = 0
    for message in stored:
        del matched[message["position"] + 1 :]
        length = matched[-1]
        if message["role"] != "system":
            while length >= 0 and pattern[length] != message["digest"]:
                length = fallback[length]
            length += 1
            is_whole = is_whole or length == len(sent)
            if not message["retired"]:
                current += 1
                # Among matches of equal length, one at the very start wins, and otherwise the latest.
                if length > longest or (length == longest and longest_ends_at != longest):
                    longest, longest_ends_at = length, current
        matched.append(length)
    return _Overlap(is_whole, matched[-1], longest, longest_ends_at)


def _has_history(dialogue: Sequence[MessageOutline]) -> bool:
    """Whether the dialogue has more than one turn."""
    return any(a["role"] != "user" and b["role"] == "user" for a, b in pairwise(dialogue))


def _dialogue(messages: Sequence[MessageOutline]) -> list[MessageOutline]:
    return [message for message in messages if message["role"] != "system"]


def _digests(messages: Sequence[MessageOutline]) -> list[int]:
    return [message["digest"] for message in messages]


def _as_text(dialogue: Sequence[MessageOutline]) -> str:
    return "".join(f"<{digest}>" for digest in _digests(dialogue))


def _dialogue_digest(dialogue: Sequence[MessageOutline]) -> int:
    return digest_of(_as_text(dialogue).encode())


def _unseen(sent: Sequence[MessageRecord], stored: Sequence[MessageOutline]) -> list[MessageRecord]:
    seen = set(_digests(stored)) if sent else set()
    return [message for message in sent if message["digest"] not in seen]
