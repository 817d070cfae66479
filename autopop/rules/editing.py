"""Creates, edits, pauses and resumes rules. Pages, the API and the admin all go through here."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Value

from autopop import filters, limits
from autopop.datasets import origins
from autopop.datasets.rows import check_column_names
from autopop.db import clock, queue
from autopop.models import BackfillStatus, Dataset, Row, Rule, SkippedItemState, Source
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import cursor, documents, ingestion, options, skipped_items, topic_wait, waiting
from autopop.teams import changes
from autopop.text import mapping

# These settings decide what becomes a row.
_ROW_SETTINGS = ["filter", "mapping", "sample_rate", "skip_duplicates", "skip_similar", "max_per_group"]
SETTINGS = ["name", "source", *_ROW_SETTINGS, "quiet_seconds", "daily_cap", "is_enabled"]


@transaction.atomic
def save_rule(rule: Rule, *, drop_waiting: bool = False) -> Rule:
    """Create the rule, or save its settings. It never goes back to what it has read or passed over.

    Waiting sessions that only the earlier settings want are still added, unless `drop_waiting` is set.
    """
    stored = Rule.objects.locked().get(pk=rule.pk) if rule.pk else None
    dataset = Dataset.objects.locked().get(pk=rule.dataset_id)
    rule.mode = rule.mode or dataset.mode
    if rule.quiet_seconds is None:
        rule.quiet_seconds = DEFAULT_QUIET_SECONDS[dataset.mode]
    rule.validate(among=dataset.rules)
    check(rule, dataset)
    before = changes.stored(rule)
    rule.save(update_fields=SETTINGS if stored else None)
    changes.saved(rule, before)

    def changed(*names: str) -> bool:
        return stored is None or any(getattr(rule, name) != getattr(stored, name) for name in names)

    if stored and drop_waiting:
        waiting.drop(stored)
    if stored and changed(*waiting.CRITERIA):
        if not drop_waiting:
            waiting.keep(stored, rule)
        # A backfill that is running ends with the criteria that it began with.
        running = rule.backfills.filter(finished_at=None, sample_rate=None)
        running.update(filter=stored.filter, filter_mode=stored.mode, sample_rate=stored.sample_rate)
    if changed("source_id"):
        if stored:
            _leave_source(rule)
        _start_from_now(rule)
    if changed(*_ROW_SETTINGS):
        skipped_items.detach(rule.skipped_items.filter(state=SkippedItemState.CURRENT))
        mark_criteria_changed(rule)
    if changed("quiet_seconds", "daily_cap", *_ROW_SETTINGS):
        rule.pending.update(due_at=clock.now())
    if rule.is_enabled and changed("is_enabled", "source_id", *_ROW_SETTINGS):
        # Failures are counted from zero again. The last error and its alert stay until a run succeeds.
        rule.consecutive_failure_count, rule.retry_at = 0, None
        rule.save(update_fields=["consecutive_failure_count", "retry_at"])
    queue.wake(queue.RUN_RULE, rule.pk)
    return rule


@transaction.atomic
def pause(rule: Rule) -> None:
    if Rule.objects.filter(pk=rule.pk, is_enabled=True).update(is_enabled=False):
        changes.record(rule, "changed", before={"is_enabled": True}, after={"is_enabled": False})


@transaction.atomic
def resume(rule: Rule, *, skip_ahead: bool = False) -> Rule:
    """Enable the rule. It catches up on the traffic that came meanwhile, unless `skip_ahead` is set."""
    rule = Rule.objects.locked().get(pk=rule.pk)
    if skip_ahead and not rule.is_enabled:
        _skip_ahead(rule)
        changes.record(rule, "fast_forwarded")
    rule.is_enabled = True
    return save_rule(rule)


def run_now(rule: Rule) -> None:
    """Read a batch at once, without waiting for the retry delay after an error."""
    if not rule.is_enabled:
        raise ValidationError({"is_enabled": "This rule is off. Resume it first."})
    ingestion.run_rule(rule_id=rule.pk, is_manual=True)


def mark_criteria_changed(rule: Rule) -> None:
    """Record that the rule judged all earlier traffic by other criteria, so that explanations can say so."""
    rule.criteria_revision = Source.objects.get(pk=rule.source_id).revision
    rule.save(update_fields=["criteria_revision"])


def _leave_source(rule: Rule) -> None:
    origins.release_from_rule(rule)
    rule.backfills.filter(finished_at=None).update(status=BackfillStatus.CANCELLED, finished_at=clock.now())
    rule.pending.filter(first_filter_id=None).delete()


def _start_from_now(rule: Rule) -> None:
    mark_criteria_changed(rule)
    cursor.move_to(rule, revision=rule.criteria_revision)
    rule.start_revision, rule.skip_ahead_revision = rule.criteria_revision, 0
    rule.save(update_fields=[*cursor.FIELDS, "start_revision", "skip_ahead_revision"])


def _skip_ahead(rule: Rule) -> None:
    mark_criteria_changed(rule)
    waiting.drop(rule)
    rule.skipped_items.exclude(state=SkippedItemState.CURRENT).delete()
    # Sessions that already have a row are still read, so that no row stays half finished.
    its_rows = Row.objects.of_rule(rule.pk).filter(session=OuterRef("pk"))
    with_rows = rule.source.sessions.filter(Exists(its_rows))
    rule.pending.exclude(session__in=with_rows).delete()
    unread = with_rows.filter(revision__gt=rule.caught_up_revision).exclude(
        pk__in=rule.pending.values("session")
    )
    now = clock.now()
    cursor.defer(
        rule, ((each, now) for each in unread.values("id", since_revision=Value(rule.caught_up_revision)))
    )
    cursor.move_to(rule, revision=rule.criteria_revision)
    rule.skip_ahead_revision = rule.criteria_revision
    rule.save(update_fields=[*cursor.FIELDS, "skip_ahead_revision"])


def check(rule: Rule, dataset: Dataset) -> None:
    """Raise ValidationError if the rule's settings do not suit the dataset or each other."""
    if rule.source.team_id != dataset.team_id:
        raise ValidationError({"source": "Choose one of this team's sources."})
    if rule.mode != dataset.mode:
        raise ValidationError({"mode": f"The dataset is in {dataset.mode} mode, so its rules must be too."})
    filters.check(rule.filter, mode=rule.mode)
    _check_topic_ids(rule)
    if not isinstance(rule.mapping, dict) or len(rule.mapping) > limits.MAX_COLUMNS:
        raise ValidationError({"mapping": f"Give an object of up to {limits.MAX_COLUMNS} columns and paths."})
    check_column_names(rule.mapping, field="mapping")
    for column, path in rule.mapping.items():
        try:
            mapping.check(path, fields=documents.FIELDS[rule.mode])
        except mapping.PathError as error:
            raise ValidationError({"mapping": f"{column}: {error}"}) from None
    options.clean(rule)


def _check_topic_ids(rule: Rule) -> None:
    named = topic_wait.topic_ids(rule)
    if unknown := named - set(rule.source.topic_set.filter(pk__in=named).values_list("pk", flat=True)):
        problem = f"The source {rule.source} has no topic {min(unknown)}. Choose one from its Topics tab."
        raise ValidationError({"filter": problem})
