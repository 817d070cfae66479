"""Deletes a team, source, dataset or rule with what it holds.

Each deletion holds the locks that writers take, so that none can leave records behind. The records in
big tables are listed in a `Purge`, and a worker deletes them in batches.
"""

import logging
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, F, Model, OuterRef, QuerySet, Value
from django.db.models.lookups import GreaterThan

from autopop.datasets import origins
from autopop.db import clock, leases, queue
from autopop.maintenance.erasure import from_judges
from autopop.models import (
    Call,
    Dataset,
    DatasetIngestionEntry,
    EvaluationConfig,
    EvaluationResult,
    HistoryTurn,
    Purge,
    Replay,
    Review,
    Row,
    RowVector,
    RowVersion,
    Rule,
    ScopedRow,
    Session,
    Source,
    Team,
    Text,
    Trace,
)
from autopop.models.base import as_tuple, prefer_indexes
from autopop.rules import cursor, skipped_items
from autopop.teams import audit, changes
from autopop.teams.accounts import DEMO_USER
from autopop.traffic import texts

logger = logging.getLogger(__name__)

RUNS_PER_PURGE = 1000
PAUSE_AFTER_CRASHES = timedelta(hours=1)
BATCH_RECORDS = 20_000
BATCH_ROWS = 5000
BATCH_SESSIONS = 500  # or traces, each of which takes its messages or spans with it


@transaction.atomic
def delete_team(team: Team) -> None:
    """The demo's own user is deleted too, once it has no team left."""
    Team.objects.filter(pk=team.pk).lock_all()
    sources = list(team.sources.locked())
    for source in sources:
        texts.lock(source.pk)
    Rule.objects.filter(dataset__team=team).lock_all()
    for dataset in team.datasets.locked():
        delete_dataset(dataset)
    for source in sources:
        _delete_source(source)
    audit.record(None, "team.deleted", team)
    team.delete()
    User.objects.filter(**DEMO_USER, is_superuser=False, memberships=None).delete()


def delete_source(source: Source) -> None:
    """Deletes it with its sessions and rules. The rows that came from it stay in their datasets.

    Those rows are unlinked first, a batch to a transaction, so that no writer waits for all of them.
    """
    with transaction.atomic():
        _lock_with_rules(source)
        source.backfills.all().delete()
    with transaction.atomic():
        source.rules.lock_all()
        # This also stops a rule that has moved to another source from adding any more of these sessions.
        origins.drop_waiting(source.sessions.all())
    for rule in source.rules.all():
        delete_rule(rule)
    linked = source.sessions.filter(Exists(Row.objects.filter(session=OuterRef("pk"))))
    revision = Source.objects.filter(pk=source.pk).values_list("revision", flat=True).first() or 0
    _detach_in_batches(source, linked.filter(revision__lte=revision))
    with transaction.atomic():
        rules = _lock_with_rules(source)
        # A rule or pick that someone has made in the meantime can have linked rows to any session.
        is_read_again = rules or source.backfills.exists()
        changed = source.sessions.filter(revision__gt=-1 if is_read_again else revision)
        origins.detach_rows(changed, team_id=source.team_id, may_return=False)
        for rule in rules:
            delete_rule(rule)
        _delete_source(source)


def _lock_with_rules(source: Source) -> list[Rule]:
    Source.objects.filter(pk=source.pk).lock_all()
    texts.lock(source.pk)
    return list(source.rules.locked())


def _detach_in_batches(source: Source, sessions: QuerySet[Session]) -> None:
    ahead = sessions = sessions.order_by("revision", "id")
    while batch := cursor.load_batch(ahead)[0]:
        with transaction.atomic():
            Source.objects.filter(pk=source.pk).lock_all()
            prefer_indexes()
            found = Session.objects.filter(pk__among=[session["id"] for session in batch])
            origins.detach_rows(found, team_id=source.team_id, may_return=False)
        position = as_tuple(Value(batch[-1]["revision"]), Value(batch[-1]["id"]))
        ahead = sessions.filter(GreaterThan(as_tuple(F("revision"), F("id")), position))


def _delete_source(source: Source) -> None:
    """The caller locks it and its texts, and has deleted its rules."""
    changes.deleting(source)
    purge_later(Session, source_id=source.pk)
    purge_later(Trace, source_id=source.pk, session=None)
    purge_later(Text, source_id=source.pk)
    source.delete()


@transaction.atomic
def delete_dataset(dataset: Dataset) -> None:
    """Deletes it with its rows, rules, configs, runs and results."""
    rules = list(dataset.rules.locked())
    Dataset.objects.filter(pk=dataset.pk).lock_all()
    EvaluationConfig.with_deleted.filter(dataset=dataset).lock_all()
    for rule in rules:
        changes.deleting(rule)
    for config in dataset.configs.all():
        changes.deleting(config)
    changes.deleting(dataset)
    for rule in rules:
        _purge_entries(rule)
    from_judges.erase_dataset(dataset)
    run_ids = list(dataset.runs.values_list("pk", flat=True))
    for start in range(0, len(run_ids), RUNS_PER_PURGE):
        for model in (Call, EvaluationResult, Replay, ScopedRow):
            purge_later(model, run_id__among=run_ids[start : start + RUNS_PER_PURGE])
    for table in (Review, RowVector, RowVersion, HistoryTurn, Row):
        purge_later(table, dataset_id=dataset.pk)
    dataset.delete()


def delete_rule(rule: Rule) -> None:
    """The rows that the rule added stay. They are unlinked from it a batch to a transaction."""
    rows = Row.objects.filter(dataset=rule.dataset_id, rule=rule).order_by("pk").values_list("pk", flat=True)
    last_row = 0
    while len(row_ids := list(rows.filter(pk__gt=last_row)[:BATCH_ROWS])) == BATCH_ROWS:
        with transaction.atomic():
            _lock_with_dataset(rule)
            Row.objects.filter(pk__among=row_ids).of_rule(rule.pk).update(rule=None)
        last_row = row_ids[-1]
    with transaction.atomic():
        _lock_with_dataset(rule)
        changes.deleting(rule)
        origins.release_from_rule(rule)
        _purge_entries(rule)
        skipped_items.detach(rule.skipped_items.all())
        rule.delete()


def _lock_with_dataset(rule: Rule) -> None:
    Rule.objects.filter(pk=rule.pk).lock_all()
    Dataset.objects.filter(pk=rule.dataset_id).lock_all()


def _purge_entries(rule: Rule) -> None:
    for is_whole_session in (True, False):
        purge_later(DatasetIngestionEntry, rule_id=rule.pk, source_message__isnull=is_whole_session)


def purge_later(model: type[Model], **lookups: Any) -> None:
    """An index must answer the lookups, or each batch would read the whole table."""
    Purge.objects.create(model=model._meta.label, lookups=lookups)
    queue.wake(queue.PURGE)


def sweep_purges() -> None:
    if Purge.objects.exists():
        queue.wake(queue.PURGE)


def purge_batch() -> None:
    """Delete one batch of the oldest purge that is not paused."""
    ready = Purge.objects.exclude(leased_until__gt=clock.now())
    if (purge := ready.first()) is None:
        return
    with leases.atomic(Purge, purge.pk):
        purge = ready.filter(pk=purge.pk).locked().first()
        if purge and purge.keeps_crashing:
            # These records must go, so the purge is never given up. It only lets the others go first.
            logger.error("Purge %s is paused. %s", purge.pk, purge.crash_message(f"deleting {purge.model}"))
            ready.filter(pk=purge.pk).update(leased_until=clock.now() + PAUSE_AFTER_CRASHES)
        elif purge:
            _delete_batch(purge)
        queue.wake(queue.PURGE)


def _delete_batch(purge: Purge) -> None:
    model = apps.get_model(purge.model)
    size = BATCH_SESSIONS if model in (Session, Trace) else BATCH_RECORDS
    ids = list(model._base_manager.filter(**purge.lookups).values_list("pk", flat=True)[:size])
    model._base_manager.filter(pk__among=ids).delete()
    if len(ids) < size:
        purge.delete()
