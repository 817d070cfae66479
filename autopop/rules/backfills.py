"""Adds past sessions on request: a rule's matches in a period, or sessions that someone picked."""

import logging
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, QuerySet, Value
from django.db.models.lookups import GreaterThan

from autopop import filters
from autopop.db import clock, queue
from autopop.db.bulk import Record
from autopop.errors import describe, is_outage
from autopop.models import Backfill, BackfillStatus, Dataset, Mode, RowState, Rule, Session, Source
from autopop.models.base import as_tuple
from autopop.rules import attempts, cursor, ingestion, selection
from autopop.rules.batch import ingest_batch
from autopop.rules.editing import mark_criteria_changed
from autopop.rules.selection import load_items, sessions_with_open_turns
from autopop.rules.waiting import with_criteria
from autopop.teams import flags

logger = logging.getLogger(__name__)

OPEN_TURN_RETRY = timedelta(seconds=5)
COUNT_SECONDS = 2.0
MAX_STOPS = 9  # as many as disable a rule


class Count(NamedTuple):
    rows: int  # that are not in the dataset yet, before any are skipped as duplicates
    is_exact: bool  # else the sessions that there was no time to read are estimated from a sample


def count(rule: Rule, *, since: datetime | None = None, until: datetime | None = None) -> Count:
    plan = _plan(rule, since=since, until=until)
    deadline = time.monotonic() + COUNT_SECONDS
    rows, has_more = 0, True
    while has_more and time.monotonic() < deadline:
        sessions, has_more = _next_batch(plan)
        rows += _count_new(rule, sessions)
        _pass(plan, sessions)
    if not has_more:
        return Count(rows, is_exact=True)
    left = _ahead(plan).count()
    stride = left // cursor.SAMPLE_SESSIONS + 1
    sample, _ = cursor.load_batch(_ahead(plan).alias(place=F("id") % stride).filter(place=0))
    return Count(rows + round(_count_new(rule, sample) * left / max(len(sample), 1)), is_exact=False)


def _count_new(rule: Rule, sessions: list[Record]) -> int:
    wanted = selection.wanted(rule, load_items(sessions, mode=rule.mode), seconds=2 * COUNT_SECONDS)
    known = selection.known_rows(rule, wanted)
    present = {identity for identity, row in known.items() if row["state"] != RowState.RETIRED}
    return sum(item.identity not in present for item in wanted)


@transaction.atomic
def start(
    rule: Rule,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    session_ids: list[int] | None = None,
    by: User | None = None,
) -> Backfill:
    """Add the rule's matches among the sessions that started in the period. The daily cap does not apply."""
    rule = Rule.objects.locked().get(pk=rule.pk)
    backfill = _plan(rule, since=since, until=until)
    backfill.session_ids = session_ids
    # What it left out before gets another chance.
    if rule.skipped_items.filter(session__in=_sessions(backfill)).delete()[0]:
        mark_criteria_changed(rule)
    return _queue(backfill, by=by)


def pick(
    *,
    dataset: Dataset,
    source: Source,
    filter: str = "",
    filter_mode: str = Mode.SESSION,
    session_ids: Sequence[int] | None = None,
    by: User | None = None,
) -> Backfill:
    """Add the sessions that match, or just some of them, as they now stand and with the default cells.

    If the filter and the dataset are both in message mode, only the matching turns are added.
    """
    if source.team_id != dataset.team_id:
        raise ValidationError({"dataset": "Choose one of this team's datasets."})
    filters.check(filter, mode=filter_mode)
    ids = None if session_ids is None else list(session_ids)
    backfill = Backfill(
        dataset=dataset, source=source, filter=filter, filter_mode=filter_mode, session_ids=ids
    )
    return _queue(backfill, by=by)


def cancel(backfill: Backfill) -> None:
    """Stop it. The rows that it has added stay."""
    running = Backfill.objects.filter(pk=backfill.pk, status=BackfillStatus.RUNNING)
    running.update(status=BackfillStatus.CANCELLED, finished_at=clock.now())


def sweep() -> None:
    running = Backfill.objects.filter(status=BackfillStatus.RUNNING)
    queue.wake_all(queue.RUN_BACKFILL, running.values_list("pk", flat=True))


def step(*, backfill_id: int) -> None:
    """Take one batch, which commits together with the backfill's cursor."""
    with attempts.marked(Backfill, backfill_id):
        _step(backfill_id)


@transaction.atomic
def _step(backfill_id: int) -> None:
    running = Backfill.objects.filter(pk=backfill_id, status=BackfillStatus.RUNNING)
    rule = Rule.objects.locked().filter(pk__in=running.values("rule")).first()
    # A pick has no rule, so its dataset's lock keeps the dataset and its source from being deleted.
    list(Dataset.objects.locked().filter(pk__in=running.filter(rule=None).values("dataset")))
    backfill = running.locked().select_related("dataset").first()
    if backfill is None:
        return
    if not flags.is_on(flags.AUTO_POPULATE if rule else flags.EVALUATIONS, backfill.dataset.team_id):
        attempts.clear(Backfill, backfill_id)
        return
    try:
        attempts.check(backfill, limit=MAX_STOPS)
        with transaction.atomic():
            goes_on_at = _take_batch(backfill, rule)
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Backfill %s failed", backfill.pk)
        running.update(status=BackfillStatus.FAILED, error=describe(error), finished_at=clock.now())
        return
    if goes_on_at:
        queue.wake(queue.RUN_BACKFILL, backfill.pk, at=goes_on_at)
    else:
        backfill.status, backfill.finished_at = BackfillStatus.COMPLETED, clock.now()
    backfill.save()


def _take_batch(backfill: Backfill, rule: Rule | None) -> datetime | None:
    """Take the next sessions or, after the last, those that had to wait. Gives the time to go on at."""
    now, started = clock.now(), time.perf_counter()
    ahead, has_more = _next_batch(backfill)
    sessions = ahead
    if not ahead and backfill.waiting_ids:
        waiting = Session.objects.filter(pk__among=backfill.waiting_ids).order_by("messages_changed_at")
        backfill.waiting_ids = list(waiting.values_list("pk", flat=True))
        sessions, has_more = cursor.load_batch(waiting)
    waits = dict.fromkeys(sessions_with_open_turns([each["id"] for each in sessions]), now + OPEN_TURN_RETRY)
    if rule:
        waits |= {each["id"]: due for each in sessions if (due := cursor.quiet_at(rule, each)) > now}
    ready = [each for each in sessions if each["id"] not in waits]
    taken = ingest_batch(*((_as_begun(backfill, rule), ready) if rule else _picked(backfill, ready)), now=now)
    waits |= dict.fromkeys(taken.moving, now)
    if taken.unfit:
        # The whole batch is read again, so only its new rows count this time.
        taken.counts.update(read=0, matched=0)
    if rule and taken.counts:
        ingestion.record_activity(rule, taken.counts, now=now, started=started, is_backfill=True)
    for name in taken.counts.keys() - {"read"}:
        setattr(backfill, name, getattr(backfill, name) + taken.counts[name])
    if taken.unfit:
        return now
    _pass(backfill, ahead)
    backfill.waiting_ids = list({*backfill.waiting_ids} - {each["id"] for each in sessions} | {*waits})
    if has_more and (ahead or len(waits) < len(sessions)):
        return now
    return min(waits.values(), default=now) if backfill.waiting_ids else None


def _as_begun(backfill: Backfill, rule: Rule) -> Rule:
    """The rule with the filter and sample rate that it had when the backfill began."""
    if backfill.sample_rate is None:
        return rule
    return with_criteria(rule, filter=backfill.filter, sample_rate=backfill.sample_rate)


def _picked(backfill: Backfill, sessions: list[Record]) -> tuple[Rule, list[Record]]:
    """An unsaved rule that stands for the pick, and the sessions to give it."""
    chooser = Rule(dataset=backfill.dataset, mode=backfill.filter_mode, filter=backfill.filter)
    if chooser.mode == backfill.dataset.mode:
        return chooser, sessions
    matches = selection.matching(chooser, load_items(sessions, mode=chooser.mode))
    chosen = {item.session["id"]: item.session for item in matches}
    return Rule(dataset=backfill.dataset, mode=backfill.dataset.mode), list(chosen.values())


def _plan(rule: Rule, *, since: datetime | None, until: datetime | None) -> Backfill:
    if since and until and since >= until:
        raise ValidationError({"until": "The period must end after it begins."})
    return Backfill(rule=rule, dataset_id=rule.dataset_id, source_id=rule.source_id, since=since, until=until)


def _queue(backfill: Backfill, *, by: User | None) -> Backfill:
    backfill.started_by, backfill.created_at = by, clock.now()
    backfill.total = _sessions(backfill).count()
    backfill.save()
    queue.wake(queue.RUN_BACKFILL, backfill.pk)
    return backfill


def _sessions(backfill: Backfill) -> QuerySet[Session]:
    bounds = {
        "started_at__gte": backfill.since,
        "started_at__lt": backfill.until,
        "pk__among": backfill.session_ids,
    }
    return Session.objects.filter(
        source=backfill.source_id, **{k: v for k, v in bounds.items() if v is not None}
    )


def _next_batch(backfill: Backfill) -> tuple[list[Record], bool]:
    return cursor.load_batch(_ahead(backfill))


def _ahead(backfill: Backfill) -> QuerySet[Session]:
    ahead = _sessions(backfill).order_by("started_at", "id")
    if backfill.cursor_time:
        place = as_tuple(Value(backfill.cursor_time), Value(backfill.cursor_session))
        ahead = ahead.filter(GreaterThan(as_tuple(F("started_at"), F("id")), place))
    return ahead


def _pass(backfill: Backfill, sessions: Sequence[Record]) -> None:
    if sessions:
        backfill.read += len(sessions)
        backfill.cursor_time, backfill.cursor_session = sessions[-1]["started_at"], sessions[-1]["id"]
