"""Previews what a rule's `skip_similar` and `max_per_group` leave out. Only a slow worker can embed."""

from typing import Any

from autopop.analysis import reports
from autopop.analysis.breakdown import ROW_COST
from autopop.models import Rule, Source
from autopop.rules import preview

_SETTINGS = "dataset_id source_id mode filter sample_rate skip_duplicates skip_similar max_per_group"


def query(rule: Rule) -> reports.Query[preview.Skips] | None:
    """The rule need not be saved. Returns None if it has neither option."""
    if not rule.skip_similar and not rule.max_per_group:
        return None
    dataset = rule.dataset
    traffic = Source.objects.values_list("revision", "session_count").get(pk=rule.source_id)
    return reports.Query(
        compute_by_meaning if rule.skip_similar else compute,
        dataset,
        stamp=[dataset.last_number, dataset.last_removal, traffic],
        results=dataset.row_count * ROW_COST,
        arguments={name: getattr(rule, name) for name in ["mapping", *_SETTINGS.split()]},
        variant=dataset.masks,
    )


def compute(**settings: Any) -> preview.Skips:
    return preview.find_skips(Rule(**settings))


@reports.embeds
def compute_by_meaning(**settings: Any) -> preview.Skips:
    return compute(**settings)
