"""Deleting a team, source, dataset or rule with what it holds. Big tables are left to `purging`."""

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


@transaction.atomic
def delete_team(team: Team) -> None:
    """Delete it with all that it holds. The demo's own user goes with the demo."""
    # The locks wait out every writer, so that none leaves records behind.
    list(Team.objects.locked().filter(pk=team.pk))
    sources = list(team.sources.locked())
    list(Rule.objects.locked().filter(dataset__team=team))
    for dataset in team.datasets.locked():
        delete_dataset(dataset)
    for source in sources:
        delete_source(source, rows_stay=False)
    audit.record(None, "team.deleted", team)
    team.delete()
    User.objects.filter(**DEMO_USER, is_superuser=False, memberships=None).delete()


@transaction.atomic
def delete_source(source: Source, *, rows_stay: bool = True) -> None:
    """Delete it with its sessions and rules. The rows that came from it stay in their datasets."""
    list(Source.objects.locked().filter(pk=source.pk))
    texts.lock(source.pk)
    rules = list(source.rules.locked())
    for rule in rules:
        changes.deleting(rule)
    changes.deleting(source)
    if rows_stay:
        origins.detach_rows(source.sessions.all(), team_id=source.team_id, may_return=False)
    for rule in rules:
        _let_go_of_rows(rule)
    purging.later(Session, source_id=source.pk)
    purging.later(Trace, source_id=source.pk, session=None)
    purging.later(Text, source_id=source.pk)
    source.delete()


@transaction.atomic
def delete_dataset(dataset: Dataset) -> None:
    """Delete it with its rows, rules, configs, runs and results."""
    # The locks wait out every writer, so that none leaves records behind.
    rules = list(dataset.rules.locked())
    list(Dataset.objects.locked().filter(pk=dataset.pk))
    list(EvaluationConfig.with_deleted.locked().filter(dataset=dataset))
    for rule in rules:
        changes.deleting(rule)
    for config in dataset.configs.all():
        changes.deleting(config)
    changes.deleting(dataset)
    for rule in rules:
        _let_go_of_rows(rule, rows_stay=False)
    run_ids = list(dataset.runs.values_list("pk", flat=True))
    for start in range(0, len(run_ids), 1000):
        for model in (Call, EvaluationResult, Replay, ScopedRow):
            purging.later(model, run_id__among=run_ids[start : start + 1000])
    purging.later(Review, dataset_id=dataset.pk)
    purging.later(RowVersion, dataset_id=dataset.pk)
    purging.later(HistoryTurn, dataset_id=dataset.pk)
    purging.later(Row, dataset_id=dataset.pk)
    dataset.delete()


@transaction.atomic
def delete_rule(rule: Rule) -> None:
    """Delete it. The rows that it added stay."""
    list(Rule.objects.locked().filter(pk=rule.pk))
    list(Dataset.objects.locked().filter(pk=rule.dataset_id))
    changes.deleting(rule)
    _let_go_of_rows(rule)
    rule.delete()


def _let_go_of_rows(rule: Rule, *, rows_stay: bool = True) -> None:
    """Before the rule is deleted. The caller locks it and its dataset."""
    if rows_stay:
        origins.release_from_rule(rule)
    for is_whole_session in (True, False):
        purging.later(DatasetIngestionEntry, rule_id=rule.pk, source_message__isnull=is_whole_session)
