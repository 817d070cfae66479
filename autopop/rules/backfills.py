"""Adds past sessions on request: a rule's matches in a period, or sessions that someone picked."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, QuerySet, Value
from django.db.models.lookups import GreaterThan

from autopop import filters
from autopop.db import clock, leases, queue
from autopop.errors import describe, is_outage
from autopop.models import Backfill, BackfillStatus, Dataset, Mode, RowState, Rule, Session, Source
from autopop.models.base import as_tuple
from autopop.rules import cursor, ingestion, selection, similar, skipped_items, topic_wait
from autopop.rules.batch import ingest_batch
from autopop.rules.cursor import SessionToRead
from autopop.rules.editing import mark_criteria_changed
from autopop.rules.selection import TrafficItem, load_items, sessions_with_open_turns
from autopop.rules.similar import Comparer
from autopop.rules.waiting import with_criteria
from autopop.teams import flags
from autopop.text.embeddings import EmbeddingError

logger = logging.getLogger(__name__)

OPEN_TURN_RETRY = TOPIC_RETRY = timedelta(seconds=5)
COUNT_SECONDS = 2.0


class RowCount(NamedTuple):
    rows: int  # Rows that are not in the dataset yet, including any that the rule's options would skip.
    is_exact: bool  # If not, the sessions that there was no time to read were estimated from a sample.


def count(rule: Rule, *, since: datetime | None = None, until: datetime | None = None) -> RowCount:
    """Count the rows that a backfill of this period would add."""
    plan = _for_period(rule, since=since, until=until)
    deadline = time.monotonic() + COUNT_SECONDS
    rows, has_more = 0, True
    while has_more and time.monotonic() < deadline:
        sessions, has_more = cursor.load_batch(_unread(plan))
        rows += _count_new(rule, sessions)
        _advance(plan, sessions)
    if not has_more:
        return RowCount(rows, is_exact=True)
    sample, left = cursor.load_sample(_unread(plan))
    return RowCount(rows + round(_count_new(rule, sample) * left / max(len(sample), 1)), is_exact=False)


def _count_new(rule: Rule, sessions: list[SessionToRead]) -> int:
    wanted = selection.wanted(rule, load_items(sessions, mode=rule.mode), seconds=2 * COUNT_SECONDS)
    return len(selection.without_rows(rule, wanted))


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
    backfill = _for_period(rule, since=since, until=until)
    backfill.session_ids = session_ids
    # Items that the rule skipped before are tried again.
    if skipped_items.detach(rule.skipped_items.filter(session__in=_sessions(backfill))):
        mark_criteria_changed(rule)
    return _enqueue(backfill, by=by)


def pick(
    *,
    dataset: Dataset,
    source: Source,
    filter: str = "",
    filter_mode: str = Mode.SESSION,
    session_ids: Sequence[int] | None = None,
    mapping: dict[str, str] | None = None,
    last_turn: int | None = None,
    by: User | None = None,
) -> Backfill:
    """Add the sessions that match, or only some of them, as they are now.

    If the filter and the dataset are both in message mode, only the matching turns are added.
    Turns after `last_turn` never are. With no mapping, the rows get the default cells.
    """
    if source.team_id != dataset.team_id:
        raise ValidationError({"dataset": "Choose one of this team's datasets."})
    filters.check(filter, mode=filter_mode)
    backfill = Backfill(dataset=dataset, source=source, filter=filter, filter_mode=filter_mode)
    backfill.session_ids = None if session_ids is None else list(session_ids)
    backfill.mapping, backfill.last_turn = mapping, last_turn
    return _enqueue(backfill, by=by)


@transaction.atomic
def add_skipped(rule: Rule, session: Session, *, turn: int | None) -> int:
    """Add at once an item that one of the rule's options left out, and return its row's id."""
    rule = Rule.objects.locked().select_related("dataset").get(pk=rule.pk)
    now, started = clock.now(), time.perf_counter()
    if (turn is None) != (rule.mode == Mode.SESSION):
        raise ValidationError({"turn": "Give the turn's number in message mode, and none in session mode."})
    sessions, _ = cursor.load_batch(Session.objects.filter(pk=session.pk))
    items = [item for item in load_items(sessions, mode=rule.mode) if item.turn == turn and item.identity]
    if row_id := _current_row_id(rule, items):
        return row_id
    if not (skips := skipped_items.of(rule, items)):
        raise ValidationError("The rule has not skipped this. Its explanation says why it has no row.")
    skipped_items.delete(list(skips.values()))
    lenient = copy(rule)
    lenient.skip_duplicates, lenient.skip_similar, lenient.max_per_group = False, None, None
    result = ingest_batch(
        lenient, sessions, now=now, choose=lambda _, read: [i for i in read if i.turn == turn and i.identity]
    )
    if not (row_id := _current_row_id(rule, items)):
        problem = "It cannot be added: its row was deleted, or its messages cannot be read or are changing."
        raise ValidationError(problem)
    ingestion.record_activity(rule, result.counts, now=now, started=started, is_backfill=True)
    return row_id


def _current_row_id(rule: Rule, items: Sequence[TrafficItem]) -> int | None:
    row = selection.known_rows(rule, items).get(items[0].identity) if items else None
    return row["id"] if row and row["state"] == RowState.CURRENT else None


def cancel(backfill: Backfill) -> None:
    """Stop the backfill. The rows that it has added stay."""
    running = Backfill.objects.filter(pk=backfill.pk, status=BackfillStatus.RUNNING)
    running.update(status=BackfillStatus.CANCELLED, finished_at=clock.now())


def sweep() -> None:
    running = Backfill.objects.filter(status=BackfillStatus.RUNNING)
    queue.wake_all(queue.RUN_BACKFILL, running.values_list("pk", flat=True))


def step(*, backfill_id: int) -> None:
    """Ingest one batch, which commits together with the backfill's cursor."""
    if not Rule.objects.filter(similar.NEEDS_SLOW_WORKER, backfills=backfill_id).exists():
        with suppress(similar.NotEmbedded):  # The rule has just been edited.
            _attempt(backfill_id, None)
            return
    queue.wake(queue.RUN_SLOW_BACKFILL, backfill_id)


def slow_step(*, backfill_id: int) -> None:
    similar.run(queue.RUN_SLOW_BACKFILL, backfill_id, partial(_attempt, backfill_id))


def _attempt(backfill_id: int, comparer: Comparer | None) -> None:
    with leases.atomic(Backfill, backfill_id, is_claimed=comparer is not None):
        _step(backfill_id, comparer)


def _step(backfill_id: int, comparer: Comparer | None) -> None:
    running = Backfill.objects.filter(pk=backfill_id, status=BackfillStatus.RUNNING)
    rule = Rule.objects.locked().filter(pk__in=running.values("rule")).first()
    # A pick has no rule, so its dataset's lock keeps the dataset and its source from being deleted.
    list(Dataset.objects.locked().filter(pk__in=running.filter(rule=None).values("dataset")))
    backfill = running.locked().select_related("dataset").first()
    if backfill is None:
        return
    if not flags.is_on(flags.AUTO_POPULATE if rule else flags.EVALUATIONS, backfill.dataset.team_id):
        return
    try:
        if backfill.keeps_crashing:
            raise ValidationError(backfill.crash_message("reading the same sessions"))
        with transaction.atomic():
            resume_at = _ingest_next_batch(backfill, rule, comparer)
        backfill.error = ""
    except similar.NotEmbedded:
        raise
    except similar.NotReady:
        queue.wake(queue.RUN_SLOW_BACKFILL, backfill.pk)
        return
    except EmbeddingError as error:
        running.update(error=similar.waiting_message(error))
        queue.wake(queue.RUN_BACKFILL, backfill.pk, at=clock.now() + similar.MODEL_RETRY)
        return
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Backfill %s failed", backfill.pk)
        running.update(status=BackfillStatus.FAILED, error=describe(error), finished_at=clock.now())
        return
    if resume_at:
        queue.wake(queue.RUN_BACKFILL, backfill.pk, at=resume_at)
    else:
        backfill.status, backfill.finished_at = BackfillStatus.COMPLETED, clock.now()
    backfill.save()


def _ingest_next_batch(backfill: Backfill, rule: Rule | None, comparer: Comparer | None) -> datetime | None:
    """Ingest the next sessions or, after the last, those that had to wait. Return when to resume, if ever."""
    now, started = clock.now(), time.perf_counter()
    unread, has_more = cursor.load_batch(_unread(backfill))
    sessions = unread
    if not unread and backfill.waiting_ids:
        waiting = Session.objects.filter(pk__among=backfill.waiting_ids).order_by("messages_changed_at")
        backfill.waiting_ids = list(waiting.values_list("pk", flat=True))
        sessions, has_more = cursor.load_batch(waiting)
    waits = dict.fromkeys(sessions_with_open_turns([each["id"] for each in sessions]), now + OPEN_TURN_RETRY)
    if rule:
        awaited = topic_wait.awaited_among(rule, [each["id"] for each in sessions])
        waits |= dict.fromkeys(awaited, now + TOPIC_RETRY)
        waits |= {each["id"]: due for each in sessions if (due := cursor.quiet_at(rule, each)) > now}
    ready = [each for each in sessions if each["id"] not in waits]
    selector, ready, unreached = (rule, ready, []) if rule else _for_pick(backfill, ready)
    if backfill.sample_rate is not None:  # The rule has been edited since the backfill began.
        selector = with_criteria(selector, filter=backfill.filter, sample_rate=backfill.sample_rate)
    choose = partial(_wanted, last_turn=backfill.last_turn)
    result = ingest_batch(selector, ready, now=now, choose=choose, comparer=comparer)
    waits |= dict.fromkeys(result.changed, now)
    if result.oversize:
        # The whole batch is read again, so only its new rows count this time.
        result.counts.update(read=0, matched=0)
    if rule and result.counts:
        ingestion.record_activity(rule, result.counts, now=now, started=started, is_backfill=True)
    for name in result.counts.keys() - {"read"}:
        setattr(backfill, name, getattr(backfill, name) + result.counts[name])
    if result.oversize:
        return now
    if left := result.unreached or unreached:
        # The batch ends where the time ran out.
        end = sessions.index(left[0])
        sessions, unread = sessions[:end], unread[:end]
        waits = {each["id"]: waits[each["id"]] for each in sessions if each["id"] in waits}
    _advance(backfill, unread)
    backfill.waiting_ids = list({*backfill.waiting_ids} - {each["id"] for each in sessions} | {*waits})
    if left or (has_more and (unread or len(waits) < len(sessions))):
        return now
    return min(waits.values(), default=now) if backfill.waiting_ids else None


def _wanted(rule: Rule, items: Sequence[TrafficItem], *, last_turn: int | None) -> list[TrafficItem]:
    return selection.wanted(rule, [item for item in items if not last_turn or (item.turn or 0) <= last_turn])


def _for_pick(
    backfill: Backfill, sessions: list[SessionToRead]
) -> tuple[Rule, list[SessionToRead], list[SessionToRead]]:
    """Return an unsaved rule that stands for the pick, the sessions to give it, and those not reached."""
    unsaved_rule = partial(Rule, dataset=backfill.dataset, mapping=backfill.mapping or {})
    selector = unsaved_rule(mode=backfill.filter_mode, filter=backfill.filter)
    if selector.mode == backfill.dataset.mode:
        return selector, sessions, []
    matches, reached = [], 0
    for part in selection.one_slice(selector, sessions):
        matches += selection.matching(selector, load_items(part, mode=selector.mode))
        reached += len(part)
    chosen = {item.session["id"]: item.session for item in matches}
    return unsaved_rule(mode=backfill.dataset.mode), list(chosen.values()), sessions[reached:]


def _for_period(rule: Rule, *, since: datetime | None, until: datetime | None) -> Backfill:
    if since and until and since >= until:
        raise ValidationError({"until": "The period must end after it begins."})
    return Backfill(rule=rule, dataset_id=rule.dataset_id, source_id=rule.source_id, since=since, until=until)


def _enqueue(backfill: Backfill, *, by: User | None) -> Backfill:
    backfill.started_by, backfill.created_at = by, clock.now()
    backfill.total = _sessions(backfill).count()
    backfill.save()
    queue.wake(queue.RUN_BACKFILL, backfill.pk)
    return backfill


def _sessions(backfill: Backfill) -> QuerySet[Session]:
    bounds = {"started_at__gte": backfill.since, "started_at__lt": backfill.until}
    sessions = Session.objects.filter(source=backfill.source_id, **{k: v for k, v in bounds.items() if v})
    return sessions if backfill.session_ids is None else sessions.filter(pk__among=backfill.session_ids)


def _unread(backfill: Backfill) -> QuerySet[Session]:
    unread = _sessions(backfill).order_by("started_at", "id")
    if backfill.cursor_time:
        position = as_tuple(Value(backfill.cursor_time), Value(backfill.cursor_session))
        unread = unread.filter(GreaterThan(as_tuple(F("started_at"), F("id")), position))
    return unread


def _advance(backfill: Backfill, sessions: Sequence[SessionToRead]) -> None:
    if sessions:
        backfill.read += len(sessions)
        backfill.cursor_time, backfill.cursor_session = sessions[-1]["started_at"], sessions[-1]["id"]
