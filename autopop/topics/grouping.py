"""Finds a source's topics from a sample of its vectors, and keeps the ids and names of those still there."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from django.db import connection, transaction

from autopop.db import clock, leases
from autopop.models import SessionVector, Source, Topic, TopicJob
from autopop.rules import topic_wait
from autopop.topics import clustering, naming, openings
from autopop.topics.clustering import NONE, Floats, Labels

SAMPLE_TEXTS = 15_000
PINNED_TEXTS = 30  # Each pinned topic has at least its most typical texts in the sample.
NAMING_TEXTS = 40

# Each text comes once, or copies would be each other's only neighbours. The digest's order is a fair draw
# that stays the same from one grouping to the next.
_TEXTS = """
SELECT min(session_id), digest, count(*) FROM autopop_sessionvector
WHERE source_id = %s AND vector IS NOT NULL GROUP BY digest ORDER BY count(*) DESC, digest LIMIT %s
"""
_MOVE = """
UPDATE autopop_sessionvector SET found_topic_id = (%(topics)s::jsonb ->> digest::text)::bigint
WHERE source_id = %(source)s AND %(topics)s::jsonb ? digest::text
"""


class Sample(NamedTuple):
    session_ids: Labels
    digests: Labels
    weights: Labels  # How many sessions have each text.
    previous: Labels  # The ids of their narrow topics so far.
    points: Floats
    mean: Floats


def regroup(job: TopicJob) -> None:
    """Find and save the topics. The worker then assigns every session again."""
    source = job.source
    count = source.vectors.count()
    if sample := _sample(source):
        narrow, broad = clustering.group(sample.points, sample.weights, sample.previous)

    # People may have renamed, merged or erased meanwhile, so all that depends on that is under the lock.
    with transaction.atomic():
        Source.objects.lock(source.pk)
        if (current := leases.held(job).first()) is None:
            return
        found = _save_topics(source, sample, narrow, broad) if sample else {}
        _retire_others(source, found)
        now, deleted_meanwhile = clock.now(), current.changed_count - job.changed_count
        leases.held(job).update(
            mean=clustering.pack(sample.mean) if sample else None,
            first_grouped_at=job.first_grouped_at or (now if found else None),
            grouped_at=now,
            grouped_count=count,
            changed_count=deleted_meanwhile,
            is_grouping_due=current.is_grouping_due and deleted_meanwhile > 0,
            reassigned_to=0,
        )


def _sample(source: Source) -> Sample | None:
    with connection.cursor() as cursor:
        cursor.execute(_TEXTS, [source.pk, SAMPLE_TEXTS])
        texts = {digest: (session_id, weight) for session_id, digest, weight in cursor.fetchall()}
    for topic_id in _pinned(source):
        typical = SessionVector.objects.filter(found_topic=topic_id, vector__isnull=False).order_by(
            "-similarity"
        )
        for digest, session_id in typical.values_list("digest", "session")[:PINNED_TEXTS]:
            texts.setdefault(digest, (session_id, 1))
    weights = dict(texts.values())
    chosen = SessionVector.objects.filter(session_id__among=weights).order_by("digest")
    rows = [
        (session_id, digest, weights[session_id], topic_id or NONE, vector)
        for session_id, digest, topic_id, vector in chosen.values_list(
            "session", "digest", "found_topic", "vector"
        )
    ]
    if not rows:
        return None
    *columns, stored = zip(*rows, strict=True)
    session_ids, digests, counts, previous = map(np.array, columns)
    vectors = clustering.unpack(stored)
    mean = clustering.mean_of(vectors)
    return Sample(session_ids, digests, counts, previous, clustering.normalised(vectors - mean), mean)


def _pinned(source: Source) -> set[int]:
    """The topics that people rely on: those that they named or merged, or that a rule's filter names."""
    topics = list(source.topic_set.filter(is_retired=False).defer("centre"))
    ids = {pk for rule in source.rules.all() for pk in topic_wait.topic_ids(rule)}
    ids |= {topic.merged_into_id for topic in topics if topic.merged_into_id}
    return {t.pk for t in topics if t.pk in ids or t.is_named_by_person or t.merged_into_id}


def _save_topics(source: Source, sample: Sample, narrow: Labels, broad: Labels) -> dict[int, Topic]:
    """Return the topics of both levels that the sample has, by id."""
    stored = {topic.pk: topic for topic in source.topic_set.filter(is_retired=False)}
    pinned = _pinned(source)
    found: dict[int, Topic] = {}

    def topic_for(label: int) -> Topic:
        if label not in found:
            found[label] = stored.get(label) or Topic.objects.create(source=source)
        return found[label]

    narrow = clustering.carry_over(narrow, sample.previous, sample.weights, pinned=pinned)
    parents = {pk: topic.parent_id or NONE for pk, topic in stored.items()}
    # Each narrow topic goes whole to the broad group that has most of it.
    centres = clustering.centres(sample.points, narrow)
    members = [np.flatnonzero(narrow == label) for label in centres.labels]
    broad = clustering.carry_over(
        np.array([np.bincount(broad[each], sample.weights[each]).argmax() for each in members], np.int64),
        np.array([parents.get(label, NONE) for label in centres.labels.tolist()], np.int64),
        np.array([sample.weights[each].sum() for each in members], np.int64),
        pinned=pinned,
    )
    parent_topics = [topic_for(label) for label in broad.tolist()]
    found = {topic.pk: topic for topic in parent_topics}
    examples: dict[int, list[int]] = {}
    topic_ids = sample.previous.copy()
    for index, label in enumerate(centres.labels.tolist()):
        topic = topic_for(label)
        topic_ids[members[index]] = topic.pk
        topic.parent_id = parent_topics[index].merged_into_id or parent_topics[index].pk
        topic.centre = clustering.pack(centres.vectors[index])
        topic.min_similarity = float(centres.min_similarities[index])
        nearest_first = members[index][np.argsort(-sample.points[members[index]] @ centres.vectors[index])]
        # A text counts as often as it was sent, up to the number that lets its words be in a name.
        repeats = np.minimum(sample.weights[nearest_first], naming.MIN_TEXTS)
        examples[topic.pk] = np.repeat(sample.session_ids[nearest_first], repeats)[:NAMING_TEXTS].tolist()
    moved = topic_ids != sample.previous
    by_digest = dict(zip(sample.digests[moved].tolist(), topic_ids[moved].tolist(), strict=True))
    with connection.cursor() as cursor:
        cursor.execute(_MOVE, {"source": source.pk, "topics": json.dumps(by_digest)})
    found = {topic.pk: topic for topic in found.values()}
    _name(found, examples)
    Topic.objects.bulk_update(found.values(), ["parent", "name", "centre", "min_similarity"], batch_size=200)
    return found


def _name(topics: Mapping[int, Topic], examples: Mapping[int, list[int]]) -> None:
    """A name stays if a person or a provider gave it, or if typical sessions still have all its words."""
    texts = openings.of_sessions({pk for ids in examples.values() for pk in ids})
    narrow = {pk: [texts[each] for each in ids if each in texts] for pk, ids in examples.items()}
    broad: dict[int, list[str]] = {pk: [] for pk in topics if pk not in narrow}
    for pk, own in narrow.items():
        broad.get(topics[pk].parent_id or NONE, []).extend(own)
    for groups in (narrow, broad):
        kept = {pk for pk in groups if _name_holds(topics[pk], groups[pk])}
        # The topics that need a name go first, so that no name is taken by one that will not use it.
        ordered = {pk: groups[pk] for pk in sorted(groups, key=kept.__contains__)}
        for pk, name in naming.names(ordered, taken=[topics[pk].name for pk in kept]).items():
            if pk not in kept:
                topics[pk].name = name or naming.placeholder(pk)


def _name_holds(topic: Topic, texts: list[str]) -> bool:
    if topic.is_named_by_person or topic.is_named_by_provider:
        return True
    words = set(naming.words_of(topic.name))
    has_name = words and topic.name != naming.placeholder(topic.pk)
    return bool(has_name and words <= {word for text in texts for word in naming.words_of(text)})


def _retire_others(source: Source, found: Mapping[int, Topic]) -> None:
    """A topic that was not found loses all that came from text. It stays current while others need it."""
    needed = {topic.merged_into_id for topic in found.values()}
    needed |= set(source.topic_set.filter(pk__in=needed | set(found)).values_list("parent", flat=True))
    for topic in source.topic_set.filter(is_retired=False).exclude(pk__among=found):
        topic.centre = None
        topic.is_retired = topic.pk not in needed
        if not topic.is_named_by_person:
            topic.name, topic.is_named_by_provider = naming.placeholder(topic.pk), False
        topic.save(update_fields=["centre", "is_retired", "name", "is_named_by_provider"])
