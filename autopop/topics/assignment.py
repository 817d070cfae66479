"""Gives sessions the topics that their vectors are nearest to. The caller locks the source.

A topic is not a change to its session, so the session's revision stays, and no rule takes history for it.
The rules that filter by topic are instead handed the sessions that they would have read anyway.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from django.db import connection
from django.db.models import F

from autopop.db import bulk, queue
from autopop.models import Rule, Session, Source, Topic, TopicJob
from autopop.rules import topic_wait
from autopop.topics import clustering

_SET_TOPICS = """
UPDATE autopop_session SET topic_id = nullif(given.topic, -1)
FROM unnest(%s::bigint[], %s::bigint[]) AS given (id, topic)
WHERE autopop_session.id = given.id AND autopop_session.id = ANY(%s::bigint[])
"""
_OFFER = """
INSERT INTO autopop_pendingsession AS pending (rule_id, session_id, since_revision, due_at, is_capped)
SELECT %(rule)s, id, %(since)s, clock_timestamp(), false FROM autopop_session
WHERE id = ANY(%(sessions)s::bigint[]) AND messages_revision > %(since)s
ON CONFLICT (session_id, rule_id) DO UPDATE SET since_revision = least(pending.since_revision, %(since)s)
"""


def assign(
    job: TopicJob, vectors: Mapping[int, Any], *, grouped: Mapping[int, int | None] | None = None
) -> dict[int, dict[str, Any]]:
    """Set the topics of these sessions, given their stored vectors. Returns their `SessionVector` fields.

    After a grouping, `grouped` has the topic that each was found in, which it keeps if that is near enough.
    """
    fields: dict[int, dict[str, Any]] = {pk: {"found_topic_id": None, "similarity": 0.0} for pk in vectors}
    topics = Topic.objects.filter(source=job.source_id, is_retired=False, centre__isnull=False)
    found = list(topics.values_list("pk", "centre", "min_similarity", "merged_into"))
    readable = {pk: vector for pk, vector in vectors.items() if vector is not None}
    if found and readable and job.mean is not None:
        ids, stored, least, _ = zip(*found, strict=True)
        centres = clustering.Centres(np.array(ids), clustering.unpack(stored), np.array(least))
        points = clustering.normalised(clustering.unpack(readable.values()) - clustering.unpack([job.mean]))
        current = np.array([grouped[pk] or clustering.NONE for pk in readable]) if grouped else None
        labels, similarities = centres.nearest(points, current)
        for pk, label, similarity in zip(readable, labels.tolist(), similarities.tolist(), strict=True):
            if label != clustering.NONE:
                fields[pk] = {"found_topic_id": label, "similarity": round(similarity, 2)}

    shown = {pk: merged_into or pk for pk, _, _, merged_into in found}
    wanted = {pk: shown.get(each["found_topic_id"]) for pk, each in fields.items()}
    before = dict(Session.objects.filter(pk__among=vectors).values_list("pk", "topic"))
    if changed := {pk: topic for pk, topic in wanted.items() if before[pk] != topic}:
        ids_given = bulk.array(changed)
        with connection.cursor() as cursor:
            cursor.execute(_SET_TOPICS, [ids_given, bulk.array(t or -1 for t in changed.values()), ids_given])
        # A rule does not go back to a session that it passed over while that had another topic.
        _offer_to_rules(job, [pk for pk, t in changed.items() if t and not (grouped and before[pk])])
        # Reports are kept until the source's revision changes.
        Source.objects.filter(pk=job.source_id).update(revision=F("revision") + 1)
        queue.wake(queue.WAKE_RULES, job.source_id)
    return fields


def _offer_to_rules(job: TopicJob, session_ids: Collection[int]) -> None:
    """Have each rule on a topic read these sessions again, if they had messages after it was last edited."""
    rules = Rule.objects.filter(source=job.source_id, filter__contains="topic")
    for rule in rules.locked() if session_ids else ():
        if topic_wait.topic_conditions(rule):
            since = max(rule.start_revision, rule.criteria_revision, rule.skip_ahead_revision)
            with connection.cursor() as cursor:
                cursor.execute(_OFFER, {"rule": rule.pk, "since": since, "sessions": bulk.array(session_ids)})
            queue.wake(queue.RUN_RULE, rule.pk)
