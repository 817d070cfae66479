"""Deletes a team, source, dataset or rule with what it holds.

Each function first takes the locks that writers take, so that none can leave records behind. The records in
big tables are left to `purging`, which deletes them in the background.
"""

from django.contrib.auth.models import User
from django.db import transaction

from autopop.datasets import origins
from autopop.maintenance import purging
from autopop.models import (
    Call,
    Dataset,
    DatasetIngestionEntry,
    EvaluationConfig,
    EvaluationResult,
    HistoryTurn,
    Replay,
    Review,
    Row,
    RowVersion,
    Rule,
    ScopedRow,
    Session,
    Source,
    Team,
    Text,
    Trace,
)
from autopop.teams import audit, changes
from autopop.teams.accounts import DEMO_USER
from autopop.traffic import texts

RUNS_PER_PURGE = 1000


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
    purging.later(Session, source_id=source.pk)
    purging.later(Trace, source_id=source.pk, session=None)
    purging.later(Text, source_id=source.pk)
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
    run_ids = list(dataset.runs.values_list("pk", flat=True))
    for start in range(0, len(run_ids), RUNS_PER_PURGE):
        for model in (Call, EvaluationResult, Replay, ScopedRow):
            purging.later(model, run_id__among=run_ids[start : start + RUNS_PER_PURGE])
    for table in (Review, RowVersion, HistoryTurn, Row):
        purging.later(table, dataset_id=dataset.pk)
    dataset.delete()


@transaction.atomic
def delete_rule(rule: Rule) -> None:
    """The rows that the rule added stay."""
    Rule.objects.filter(pk=rule.pk).lock_all()
    Dataset.objects.filter(pk=rule.dataset_id).lock_all()
    changes.deleting(rule)
    _detach_rule(rule)
    rule.delete()


def _detach_rule(rule: Rule, *, rows_stay: bool = True) -> None:
    """Prepares a rule for deletion. The caller locks it and its dataset."""
    if rows_stay:
        origins.release_from_rule(rule)
    for is_whole_session in (True, False):
        purging.later(DatasetIngestionEntry, rule_id=rule.pk, source_message__isnull=is_whole_session)
