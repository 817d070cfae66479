"""The breakdown on a config's page."""

from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest

from autopop.analysis import breakdown
from autopop.datasets import facets
from autopop.models import EvaluationConfig, Evaluator
from autopop.tables.evaluation import BreakdownTable

KINDS = {facets.METADATA: "Metadata", facets.COLUMN: "Column"}


class GroupWithRows(NamedTuple):
    group: breakdown.BreakdownGroup
    rows_url: str


def broken_down(
    request: HttpRequest, config: EvaluationConfig, evaluators: Collection[Evaluator]
) -> dict[str, Any]:
    """The context of analysis/breakdown.html. The page's own `by` is the charts' unit."""
    if not evaluators:
        return {}
    # An evaluator may have left the config since the address was made.
    evaluator = next(
        (each for each in evaluators if each.name == request.GET.get("of")), next(iter(evaluators))
    )
    by = request.GET.get("breakdown") or breakdown.first_facet(config.dataset)
    try:
        reading = breakdown.query(config, evaluator, by).read()
    except ValidationError as error:
        raise BadRequest(*error.messages) from None
    keys = breakdown.keys_of(config.dataset).read()
    offered = dict.fromkeys([*breakdown.facets_of(config.dataset, keys.figures or []), by])
    groups = reading.figures.groups if reading.figures else []
    url, has_verdicts = config.dataset.get_absolute_url(), any(group.interval for group in groups)
    lines = [
        GroupWithRows(each, f"{url}?{urlencode(breakdown.search(config, evaluator, by, each))}")
        for each in groups
    ]
    return {
        "breakdown": {
            "reading": reading,
            "evaluators": evaluators,
            "evaluator": evaluator,
            "by": by,
            "choices": [
                (KINDS.get(each.partition(".")[0], "Conversation"), each, facets.title(each))
                for each in offered
            ],
            "has_verdicts": has_verdicts,
            "few_rows": breakdown.FEW_ROWS,
            "lines": lines,
            "table": BreakdownTable(lines, title=facets.title(by), has_verdicts=has_verdicts),
        }
    }
