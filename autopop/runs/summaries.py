"""What the latest results say, of a whole dataset and of single rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import BooleanField, Exists, ExpressionWrapper, F, OuterRef, Q

from autopop.models import ConfigEvaluator, EvaluationConfig, EvaluationResult, Evaluator, Tally
from autopop.runs import overview

IS_REPLAY = ExpressionWrapper(Q(run__replayed__gt=0), BooleanField())


class Summary(NamedTuple):
    unscored: int  # current rows that lack a result from some evaluator
    evaluators: dict[Evaluator, Tally]


def summary(config: EvaluationConfig) -> Summary:
    return summaries([config])[config.pk]


def summaries(configs: Sequence[EvaluationConfig]) -> dict[int, Summary]:
    totals = {config.pk: evaluators for config, evaluators in overview.totals(configs)}
    # One query, so that a dataset's count and its coverage are from the same moment.
    coverage = EvaluationConfig.with_deleted.filter(pk__in=totals).values_list(
        "pk", "dataset__row_count", "coverage__evaluator_ids", "coverage__row_count"
    )
    unscored: dict[int, int] = {}
    for pk, row_count, evaluator_ids, covered in coverage:
        unscored.setdefault(pk, row_count if totals[pk] else 0)
        if totals[pk] and {evaluator.pk for evaluator in totals[pk]}.issubset(evaluator_ids or []):
            unscored[pk] -= covered
    return {pk: Summary(unscored.get(pk, 0), evaluators) for pk, evaluators in totals.items()}


def scores_by_row(row_ids: Iterable[int]) -> dict[int, list[EvaluationResult]]:
    """Each row's latest results from the evaluators now in use, with their names and `is_replay`."""
    in_use = ConfigEvaluator.objects.filter(config=OuterRef("config"), evaluator=OuterRef("evaluator"))
    results = EvaluationResult.objects.filter(Exists(in_use), row_id__among=list(row_ids), is_latest=True)
    named = results.annotate(
        evaluator_name=F("evaluator__name"), config_name=F("config__name"), is_replay=IS_REPLAY
    )
    scores: dict[int, list[EvaluationResult]] = defaultdict(list)
    for result in named.order_by("config", "evaluator"):
        scores[result.row_id].append(result)
    return scores
