"""Deletes a definition that the document lacks, unless something would go that no document can bring back."""

from typing import Any

from django.core.exceptions import ValidationError

from autopop.evaluation.configs import delete_config
from autopop.evaluation.evaluators import delete_evaluator
from autopop.evaluation.providers import delete_provider
from autopop.maintenance import deletion
from autopop.models import (
    Dataset,
    EvaluationConfig,
    Evaluator,
    Import,
    Provider,
    Review,
    Rule,
    Source,
    Trace,
)
from autopop.traffic import texts

# Each kind goes before those that it depends on. A score alert goes with its config's evaluator.
ORDER = ["config", "rule", "dataset", "evaluator", "source", "provider"]
EFFECTS = {
    "config": "Its summary goes, and its unfinished runs are cancelled. Its runs stay in the history.",
    "rule": "Its rows stay. Its history and its waiting sessions go.",
    "evaluator": "Its results stay in their runs.",
}
_DELETE: dict[type, Any] = {
    EvaluationConfig: delete_config,
    Rule: deletion.delete_rule,
    Dataset: deletion.delete_dataset,
    Evaluator: delete_evaluator,
    Provider: delete_provider,
    Source: deletion.delete_source,
}


def delete(instance: Any) -> None:
    """The caller holds its lock, so that no data can arrive after the check."""
    if users := _users(instance):
        raise ValidationError(f"These still use it: {', '.join(users)}.")
    if held := _data(instance):
        raise ValidationError(f"It holds {held}. Put it back in the file, or delete it on its page.")
    _DELETE[type(instance)](instance)


def _users(instance: Any) -> list[str]:
    """Deleting it would delete or change these. A provider's own function checks for its users."""
    match instance:
        case Source() | Dataset():
            return [f"{rule.dataset}/{rule}" for rule in instance.rules.select_related("dataset")]
        case Evaluator():
            return [f"{use.config.dataset}/{use.config}" for use in instance.uses.all()]
    return []


def _data(instance: Any) -> str | None:
    tables: dict[str, Any] = {}
    match instance:
        case Source():
            texts.lock(instance.pk)  # Spans are appended under this lock, and not under the source's.
            tables = {
                "sessions": instance.sessions,
                "traces": Trace.objects.filter(source=instance),
                "uploaded files": Import.objects.filter(source=instance),
            }
        case Dataset():
            tables = {
                "rows, or deleted rows": instance.rows,
                "uploaded files": Import.objects.filter(dataset=instance),
                "a backfill that is running": instance.backfills.filter(finished_at=None),
            }
        case Evaluator():
            tables = {"reviews": Review.objects.filter(dataset__team=instance.team_id, evaluator=instance)}
        case Provider() if instance.encrypted_key or instance.encrypted_headers:
            return "a key or headers"
    return next((name for name, records in tables.items() if records.exists()), None)
