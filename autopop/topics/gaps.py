"""Chooses a few typical but varied conversations of a topic that a dataset lacks, and adds them to it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import connection

from autopop import replay_marks
from autopop.db import bulk
from autopop.models import Backfill, Dataset, Topic
from autopop.rules import backfills
from autopop.topics import openings
from autopop.topics.examples import Example, of_sessions

# Choosing examples takes milliseconds for each gap, so by default only the largest get them.
SHOWN_GAPS = 10
EXAMPLES = 3
CANDIDATES = 40
# Many sessions may have the same words, so more are read than can be candidates.
SEARCHED = 1000

# A session is no candidate if it has no answer yet, or if it has had a row, which a pick would not add again.
_CANDIDATES = f"""
SELECT wanted.id, candidate.session_id, candidate.vector
FROM unnest(%(topics)s::bigint[]) AS wanted (id), LATERAL (
    SELECT typical.session_id, (SELECT vector FROM autopop_sessionvector WHERE id = typical.id), similarity
    FROM (
        SELECT * FROM (
            SELECT DISTINCT ON (digest) nearest.* FROM autopop_topic AS found, LATERAL (
                SELECT id, session_id, digest, similarity FROM autopop_sessionvector
                WHERE found_topic_id = found.id ORDER BY similarity DESC LIMIT {SEARCHED}
            ) AS nearest
            WHERE wanted.id IN (found.id, found.merged_into_id)
            ORDER BY digest, similarity DESC, session_id
        ) AS different ORDER BY similarity DESC, session_id OFFSET 0
    ) AS typical, LATERAL (
        SELECT FROM autopop_session AS s
        WHERE s.id = typical.session_id AND NOT starts_with(s.external_id, %(replay_prefix)s)
            AND NOT EXISTS (SELECT FROM autopop_row WHERE session_id = s.id AND dataset_id + 0 = %(dataset)s)
            AND EXISTS (
                SELECT FROM autopop_message
                WHERE session_id = s.id AND turn BETWEEN 1 AND {openings.MAX_TURNS}
                    AND role = 'assistant' AND NOT retired AND NOT is_open
            )
        LIMIT 1
    ) AS usable
    ORDER BY similarity DESC, session_id LIMIT {CANDIDATES}
) AS candidate WHERE candidate.vector IS NOT NULL
ORDER BY wanted.id, candidate.similarity DESC, candidate.session_id"""


def examples(dataset: Dataset, topics: Sequence[Topic]) -> dict[int, list[Example]]:
    """The conversations that `fill` would add for each narrow topic, by the topic's id."""
    candidates: dict[int, dict[int, bytes]] = defaultdict(dict)
    parameters: dict[str, Any] = {
        "topics": bulk.array(topic.pk for topic in topics),
        "dataset": dataset.pk,
        "replay_prefix": replay_marks.SESSION_PREFIX,
    }
    with connection.cursor() as cursor:
        cursor.execute(_CANDIDATES, parameters)
        for topic, session, vector in cursor.fetchall():
            candidates[topic][session] = vector
    chosen = {topic.pk: _varied(candidates[topic.pk]) for topic in topics}
    found = {each.session_id: each for each in of_sessions(list(chain(*chosen.values())))}
    return {pk: [found[each] for each in ids if each in found] for pk, ids in chosen.items()}


def _varied(vectors: dict[int, bytes]) -> list[int]:
    """Takes the most typical first. Among the more typical half, each next is the least like those before."""
    if len(vectors) <= EXAMPLES:
        return list(vectors)
    from autopop.topics import clustering  # It loads numpy, which few pages need.

    # While the model is being changed, some vectors have another length.
    length = len(next(iter(vectors.values())))
    sessions = [pk for pk, vector in vectors.items() if len(vector) == length]
    sessions = sessions[: max(EXAMPLES, len(sessions) // 2)]
    points = clustering.unpack(vectors[pk] for pk in sessions)
    chosen = [0]
    while len(chosen) < min(EXAMPLES, len(sessions)):
        likeness = (points @ points[chosen].T).max(axis=1)
        likeness[chosen] = float("inf")
        chosen.append(int(likeness.argmin()))
    return [sessions[place] for place in chosen]


def fill(dataset: Dataset, topic: Topic, *, by: User | None = None) -> Backfill:
    """Pick the topic's examples into the dataset, with the cells that its rule would give them."""
    topic = topic.merged_into or topic
    if topic.parent_id is None or topic.is_retired:
        raise ValidationError({"topic": "Choose a current narrow topic."})
    if not (chosen := examples(dataset, [topic])[topic.pk]):
        problem = (
            "This topic has no typical conversation with an answer that the dataset has not had already."
        )
        raise ValidationError({"topic": problem})
    rules = dataset.rules.order_by("-is_enabled", "pk")
    rule = rules.filter(source=topic.source_id).first() or rules.first()
    return backfills.pick(
        dataset=dataset,
        source=topic.source,
        session_ids=[each.session_id for each in chosen],
        mapping=rule.mapping if rule else None,
        last_turn=openings.MAX_TURNS,
        by=by,
    )
