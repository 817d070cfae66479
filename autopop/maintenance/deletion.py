"""Deletes a team, source, dataset or rule with what it holds.

Each function first takes the locks that writers take, so that none can leave records behind. The records in
big tables are listed in a `Purge`, and a worker deletes them in batches.
"""

import logging
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Model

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
from autopop.rules import skipped_items
from autopop.teams import audit, changes
from autopop.teams.accounts import DEMO_USER
from autopop.traffic import texts

logger = logging.getLogger(__name__)

RUNS_PER_PURGE = 1000
PAUSE_AFTER_CRASHES = timedelta(hours=1)
BATCH_RECORDS = 20_000
BATCH_SESSIONS = 500  # or traces, each of which takes its messages or spans with it


@transaction.atomic
def delete_team(team: Team) -> None:
    """The demo's own user is deleted too, once it has no team left."""
    Team.objects.filter(pk=team.pk).lock_all()
    sources = list(team.sources.locked())
    Rule.objects.filter(dataset__team=team).lock_all()
    for dataset in team.datasets.locked():
        delete_dataset(dataset)
    for source in sources:
        delete_source(source, rows_stay=False)
    audit.record(None, "team.deleted", team)
    team.delete()
    User.objects.filter(**DEMO_USER, is_superuser=False, memberships=None).delete()


@transaction.atomic
def delete_source(source: Source, *, rows_stay: bool = True) -> None:
    """Deletes it with its sessions and rules. The rows that came from it stay in their datasets."""
    Source.objects.filter(pk=source.pk).lock_all()
    texts.lock(source.pk)
    rules = list(source.rules.locked())
    for rule in rules:
        changes.deleting(rule)
    changes.deleting(source)
    if rows_stay:
        origins.detach_rows(source.sessions.all(), team_id=source.team_id, may_return=False)
    for rule in rules:
        _detach_rule(rule)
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
        _detach_rule(rule, rows_stay=False)
    from_judges.erase_dataset(dataset)
    run_ids = list(dataset.runs.values_list("pk", flat=True))
    for start in range(0, len(run_ids), RUNS_PER_PURGE):
        for model in (Call, EvaluationResult, Replay, ScopedRow):
            purge_later(model, run_id__among=run_ids[start : start + RUNS_PER_PURGE])
    for table in (Review, RowVector, RowVersion, HistoryTurn, Row):
        purge_later(table, dataset_id=dataset.pk)
    dataset.delete()


@transaction.atomic
def delete_rule(rule: Rule) -> None:
    """The rows that the rule added stay."""
    Rule.objects.filter(pk=rule.pk).lock_all()
    Dataset.objects.filter(pk=rule.dataset_id).lock_all()
    changes.deleting(rule)
    _detach_rule(rule)
    skipped_items.detach(rule.skipped_items.all())
    rule.delete()


def _detach_rule(rule: Rule, *, rows_stay: bool = True) -> None:
    """Prepares a rule for deletion. The caller locks it and its dataset."""
    if rows_stay:
        origins.release_from_rule(rule)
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
