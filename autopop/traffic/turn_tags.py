"""The tags that tag rules put on single turns.

Such a tag is among the tags of the turn's first message, where filters find it. That message's `rule_tags`
records who set it, as a session's does.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence

from autopop.db import bulk
from autopop.models import Message
from autopop.traffic.draft import with_rule_tags
from autopop.traffic.records import MessageRecord

TagsBySetter = Mapping[str, Collection[str]]


def replace(tags: Mapping[int, TagsBySetter]) -> set[int]:
    """Takes tags by message id, and returns the ids of the sessions in which a turn's tags changed."""
    found = Message.objects.filter(pk__among=tags).values_list("pk", "session", "tags", "rule_tags")
    changes, session_ids = [], set()
    for pk, session_id, old_tags, old_setters in found if tags else ():
        new_tags, setters = with_rule_tags(old_tags, old_setters, tags[pk])
        changes.append({"id": pk, "tags": new_tags, "rule_tags": setters})
        if new_tags != old_tags:
            session_ids.add(session_id)
    bulk.update(Message, changes)
    return session_ids


def carry_over(retired_ids: Sequence[int], new: Sequence[MessageRecord]) -> None:
    """Gives the tags of retired turns to the stored `new` ones that ask the same questions.

    A change to an earlier turn replaces all the later ones, whose rows keep their scores.
    """
    starts = [message for message in new if message["starts_turn"] and not message["retired"]]
    retired = Message.objects.filter(pk__among=retired_ids, starts_turn=True)
    if not starts or not retired.filter(rule_tags__isnull=False).exists():
        return
    # A trace's turn may have moved to another session.
    vacated: dict[object, deque[dict[str, list[str]]]] = defaultdict(deque)
    outlines = retired.order_by("position").values_list("trace_id", "session", "digest", "rule_tags")
    for trace_id, session_id, digest, setters in outlines:
        vacated[trace_id or session_id, digest].append(setters or {})
    places = {(message["session_id"], message["position"]) for message in starts}
    current = Message.objects.filter(session_id__among={pk for pk, _ in places}, retired=False)
    candidates = current.filter(starts_turn=True, turn__gte=min(message["turn"] for message in starts))
    tags: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for pk, trace_id, session_id, position, digest in candidates.order_by("position").values_list(
        "pk", "trace_id", "session", "position", "digest"
    ):
        if (session_id, position) in places and (earlier := vacated.get((trace_id or session_id, digest))):
            for tag, by in earlier.popleft().items():
                for setter in by:
                    tags[pk][setter].add(tag)
    replace(tags)
