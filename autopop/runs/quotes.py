"""The fields in which runs may quote a row, which erasure and masking must therefore reach."""

from collections.abc import Sequence

from django.db.models import Model

from autopop.db.bulk import Record
from autopop.models import Call, EvaluationResult, EvaluationRun, MaskJob, Replay
from autopop.text import personal_data

FIELDS: dict[type[Model], list[str]] = {
    EvaluationResult: ["reason", "label"],
    Call: ["prompt", "reply", "verdict"],
    Replay: ["output", "tool_calls", "context", "error"],
}


def mask_late(run: EvaluationRun, model: type[Model], records: Sequence[Record]) -> None:
    """A run may have read its rows just before they were masked. The caller locks its config."""
    overlapping = MaskJob.objects.filter(dataset=run.dataset_id).exclude(finished_at__lt=run.created_at)
    if masks := overlapping.values_list("dataset__masks", flat=True).first():
        for record in records:
            record.update({n: personal_data.mask(record[n], masks) for n in FIELDS[model] if n in record})
