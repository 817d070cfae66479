"""Takes erased words out of the names of topics, and has the worker find their centres again."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import Q, QuerySet

from autopop.db import queue
from autopop.maintenance.erasure.erased_text import has_word, is_distinctive
from autopop.models import Session, Source, Topic, TopicJob
from autopop.topics import naming, openings

CHECKED_SESSIONS = 200


@contextmanager
def erasing(source: Source, sessions: QuerySet[Session]) -> Iterator[None]:
    """The block deletes the sessions, and their vectors with them. The caller locks the source."""
    job = TopicJob.objects.filter(source=source)
    found = list(sessions.values_list("pk", "external_id", "user")) if job.exists() else []
    texts = openings.of_sessions(pk for pk, *_ in found).values() if found else ()
    places = sessions.values_list("topic", "topic__parent") if found else ()
    their_topics = {pk for place in places for pk in place}
    yield
    if not found:
        return
    erased_words = {word for text in texts for word in naming.words_of(text)}
    erased_ids = {name.lower() for _, *names in found for name in names if is_distinctive(name)}
    for topic in source.topic_set.defer("centre"):
        has_id = any(has_word(topic.name.lower(), name) for name in erased_ids)
        words = set() if topic.is_named_by_person else erased_words.intersection(naming.words_of(topic.name))
        # A provider may have put the erased text in its own words.
        is_reworded = topic.is_named_by_provider and topic.pk in their_topics
        if has_id or is_reworded or (words and not words <= _words_left(topic)):
            source.topic_set.filter(pk=topic.pk).update(
                name=naming.placeholder(topic.pk), is_named_by_person=False, is_named_by_provider=False
            )
    # A provider's error may quote what it was sent.
    job.exclude(naming_error="").update(naming_error="", naming_at=None)
    job.update(is_grouping_due=True)
    queue.wake(queue.FIND_TOPICS, source.pk)


def _words_left(topic: Topic) -> set[str]:
    """The words that the topic's other sessions have too, and that so say nothing about the erased ones."""
    family = list(Topic.objects.filter(Q(pk=topic.pk) | Q(parent=topic)).values_list("pk", flat=True))
    typical = topic.source.vectors.filter(found_topic__in=family).order_by("-similarity")
    texts = openings.of_sessions(typical.values_list("session", flat=True)[:CHECKED_SESSIONS])
    return {word for text in texts.values() for word in naming.words_of(text)}
