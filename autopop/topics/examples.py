"""Finds a topic's typical sessions, and the sessions that are most like a given one."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import OuterRef, Q, Subquery
from django.db.models.functions import Length

from autopop.models import Session, SessionVector, Topic
from autopop.topics import openings

EXAMPLES = 8
SIMILAR = 5
# Many sessions may have the same words, so more are read than are shown.
CANDIDATES = 200
SEARCHED = 2000


class Example(NamedTuple):
    session_id: int
    text: str


def most_typical(topics: Iterable[Topic]) -> dict[int, Example]:
    """The session nearest to the centre of each narrow topic, by the topic's id."""
    nearest = SessionVector.objects.filter(found_topic=OuterRef("pk")).order_by("-similarity")
    chosen = Topic.objects.filter(pk__in=[topic.pk for topic in topics])
    sessions = dict(chosen.values_list("pk", Subquery(nearest.values("session")[:1])))
    examples = {each.session_id: each for each in of_sessions(list(filter(None, sessions.values())))}
    return {topic: examples[session] for topic, session in sessions.items() if session in examples}


def typical(topic: Topic) -> list[Example]:
    """A narrow topic's most typical sessions, each with different words."""
    found_as = Topic.objects.filter(Q(pk=topic.pk) | Q(merged_into=topic)).values_list("pk", flat=True)
    vectors = SessionVector.objects.filter(found_topic__in=list(found_as)).order_by("-similarity")
    return of_sessions(_distinct(vectors.values_list("session", "digest")[:CANDIDATES])[:EXAMPLES])


def similar(session: Session) -> list[Example]:
    """The nearest in meaning among the newest sessions of its topic and of its source."""
    from autopop.topics import clustering  # It loads numpy, which no other page needs.

    readable = SessionVector.objects.filter(source=session.source_id, vector__isnull=False)
    if (own := readable.filter(session=session).values_list("vector", flat=True).first()) is None:
        return []
    # While the model is being changed, some vectors have another length.
    others = readable.alias(size=Length("vector")).filter(size=len(own)).exclude(session=session)
    columns = others.values_list("session", "digest", "vector")
    candidates = list(columns.order_by("-session")[:SEARCHED])
    if session.topic_id:
        peers = Session.objects.filter(topic=session.topic_id).order_by("-started_at")[:SEARCHED]
        candidates += columns.filter(session_id__among=list(peers.values_list("pk", flat=True)))
    if not candidates:
        return []
    vectors = clustering.unpack([own, *(vector for _, _, vector in candidates)])
    nearest = (vectors[1:] @ -vectors[0]).argsort().tolist()
    return of_sessions(_distinct(candidates[place][:2] for place in nearest)[:SIMILAR])


def _distinct(sessions: Iterable[tuple[int, int]]) -> list[int]:
    """The first session with each digest."""
    first: dict[int, int] = {}
    for session, digest in sessions:
        first.setdefault(digest, session)
    return list(first.values())


def of_sessions(session_ids: list[int]) -> list[Example]:
    texts = openings.of_sessions(session_ids, omission="…")
    return [Example(each, texts[each]) for each in session_ids if each in texts]
