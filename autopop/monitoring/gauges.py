"""How far behind the workers are. Work that a flag holds back is not late."""

from datetime import datetime
from functools import cache

from django.db.models import Case, Exists, F, Min, OuterRef, Subquery, When
from django.db.models.functions import Least
from django.db.models.lookups import GreaterThan

from autopop.models import Message, PendingSession, Rule, RunJob, Session, Wakeup
from autopop.models.base import as_tuple
from autopop.server.heartbeats import CLUSTERS
from autopop.teams import flags


def rule_lag(now: datetime) -> float:
    """The longest that a session has waited for a rule, since it changed or since its wait ended."""
    cursor = as_tuple(OuterRef("cursor_revision"), OuterRef("cursor_session"))
    unread = Session.objects.filter(
        GreaterThan(as_tuple(F("revision"), F("id")), cursor), source=OuterRef("source")
    )
    # A change to tags alone leaves no time on the session, so the source's latest write stands in.
    has_new_messages = Exists(Message.objects.filter(session=OuterRef("pk"), revision=OuterRef("revision")))
    changed_at = Case(When(has_new_messages, then="messages_changed_at"), default="source__revised_at")
    pending = PendingSession.objects.filter(rule=OuterRef("pk"))
    since = Least(
        Subquery(unread.order_by("revision", "id").values(at=changed_at)[:1]),
        Subquery(pending.order_by("due_at").values("due_at")[:1]),
    )
    rules = Rule.objects.filter(is_enabled=True).annotate(since=since).filter(since__lt=now)
    waits = rules.order_by("since").values_list("since", "dataset__team")
    flags_of = cache(flags.active)
    return _seconds(next((at for at, team in waits if flags.AUTO_POPULATE in flags_of(team)), None), now)


def oldest_waiting(now: datetime) -> dict[str, float]:
    """By cluster, how long ago the oldest task that no worker has taken fell due."""
    due = dict(Wakeup.objects.values_list("cluster").annotate(Min("due_at")))
    return {cluster: _seconds(due.get(cluster), now) for cluster in CLUSTERS}


def oldest_run(now: datetime) -> float:
    jobs = RunJob.objects.values_list("run__team", "run__trigger").annotate(since=Min("run__created_at"))
    flags_of = cache(flags.active)
    for team, trigger, since in jobs.order_by("since"):
        if flags.of_run(trigger) in flags_of(team):
            return _seconds(since, now)
    return 0


def _seconds(since: datetime | None, now: datetime) -> float:
    return max(0, (now - since).total_seconds()) if since else 0
