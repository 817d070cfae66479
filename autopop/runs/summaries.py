"""What the latest results say, of a whole dataset and of single rows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Exists, F, OuterRef, Q, Sum

from autopop.models import ConfigEvaluator, EvaluationConfig, EvaluationResult, Evaluator, Tally
from autopop.runs import overview


class Summary(NamedTuple):
    unscored: int  # current rows that lack a result from some evaluator
    evaluators: dict[Evaluator, Tally]


def summary(config: EvaluationConfig) -> Summary:
    ((_, totals),) = overview.totals([config])
    return Summary(unscored_count(config, evaluator_ids=[evaluator.pk for evaluator in totals]), totals)


def unscored_count(config: EvaluationConfig, *, evaluator_ids: list[int]) -> int:
    if not evaluator_ids:
        return 0
    covered = Sum("coverage__row_count", filter=Q(coverage__evaluator_ids__contains=evaluator_ids), default=0)
    # One query, so that both counts are from the same moment.
    counts = EvaluationConfig.with_deleted.filter(pk=config.pk).values_list("dataset__row_count")
    row_count, scored = counts.annotate(covered=covered).get()
    return int(row_count - scored)


def scores_by_row(row_ids: Iterable[int]) -> dict[int, list[EvaluationResult]]:
    """Each row's latest results from the evaluators now in use, with `evaluator_name` and `config_name`."""
    in_use = ConfigEvaluator.objects.filter(config=OuterRef("config"), evaluator=OuterRef("evaluator"))
    results = EvaluationResult.objects.filter(Exists(in_use), row_id__among=list(row_ids), is_latest=True)
    named = results.annotate(evaluator_name=F("evaluator__name"), config_name=F("config__name"))
    scores: dict[int, list[EvaluationResult]] = defaultdict(list)
    for result in named.order_by("config", "evaluator"):
        scores[result.row_id].append(result)
    return scores
