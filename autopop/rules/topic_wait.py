"""Keeps a rule that depends on topics from judging a session before the session's topic is known.

Otherwise `topic__none=12` would take each new session, which has no topic for a moment. Such a session goes
on the rule's pending list, and the topic worker makes it due once it has dealt with the session.
"""

import re
from collections.abc import Collection
from datetime import timedelta

from django.db.models import F, Q, QuerySet, Value
from django.db.models.lookups import GreaterThan

from autopop import filters
from autopop.db import clock, queue
from autopop.models import PendingSession, Rule, Session, TopicJob
from autopop.models.base import as_tuple

RETRY = timedelta(minutes=1)  # A waiting session is checked this often, in case topics are switched off.


def depends_on_topics(rule: Rule) -> bool:
    return rule.is_limited_by_topic or bool(topic_conditions(rule))


def topic_conditions(rule: Rule) -> list[filters.Condition]:
    return [condition for condition in filters.parse(rule.filter) if condition.field == "topic"]


def topic_ids(rule: Rule) -> set[int]:
    """The topics that the rule's filter names."""
    values = [each.value for each in topic_conditions(rule) if each.operator != "exists"]
    return {int(number) for value in values for number in re.findall(r"[0-9]{1,18}", value)}


def awaited(rule: Rule) -> QuerySet[Session]:
    """The sessions that the rule may not judge yet."""
    if not depends_on_topics(rule):
        return Session.objects.none()
    sessions = Session.objects.filter(source=rule.source_id)
    if not rule.source.topics:
        # Under a limit for each topic, all new sessions would count as one group, and most would be lost.
        return sessions.filter(topic=None) if rule.is_limited_by_topic else sessions.none()
    if (job := TopicJob.objects.filter(source=rule.source_id).defer("mean").first()) is None:
        return sessions
    position = as_tuple(Value(job.cursor_revision), Value(job.cursor_session))
    is_ahead = Q(GreaterThan(as_tuple(F("revision"), F("id")), position))
    is_unknown = is_ahead & Q(messages_revision__gt=job.caught_up_revision)
    # A grouping that is due or under way may still find a topic for an unassigned session.
    if job.needs_grouping:
        is_unknown |= Q(topic=None)
    elif job.reassigned_to is not None:
        is_unknown |= Q(topic=None, pk__gt=job.reassigned_to)
    return sessions.filter(is_unknown)


def awaited_among(rule: Rule, session_ids: Collection[int]) -> set[int]:
    return set(awaited(rule).filter(pk__among=session_ids).values_list("pk", flat=True))


def release(source_id: int, session_ids: Collection[int]) -> None:
    """Have the rules check these sessions again. Call it in the transaction that saves the job's progress."""
    dependent = [rule.pk for rule in Rule.objects.filter(source=source_id) if depends_on_topics(rule)]
    # The lock waits for a rule that has read the job's earlier progress, and is about to defer a session.
    for rule in Rule.objects.locked().filter(pk__in=dependent):
        if PendingSession.objects.of_sessions(rule, session_ids).update(due_at=clock.now()):
            queue.wake(queue.RUN_RULE, rule.pk)
