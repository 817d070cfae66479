"""Figures for many datasets or configs at once, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Count, Q, QuerySet, Sum

from autopop.models import COUNT_FIELDS, ConfigEvaluator, Dataset, EvaluationConfig, Evaluator, Tally


def with_automation(datasets: QuerySet[Dataset]) -> QuerySet[Dataset]:
    """Add `rule_count`, and `auto_evals`: how many evaluators score new rows by themselves."""
    is_automatic = Q(configs__auto_run_on_append=True)
    counted: QuerySet[Dataset] = datasets.annotate(
        rule_count=Count("rules", distinct=True),
        auto_evals=Count("configs__evaluators__evaluator", filter=is_automatic, distinct=True),
    )
    return counted


def totals(configs: Sequence[EvaluationConfig]) -> list[tuple[EvaluationConfig, dict[Evaluator, Tally]]]:
    """Each config, with the totals over its evaluators' latest results."""
    tallies = Tally.objects.filter(config__in=configs).values_list("config", "evaluator")
    sums = {
        (config_id, evaluator_id): Tally(**dict(zip(COUNT_FIELDS, counts, strict=True)))
        for config_id, evaluator_id, *counts in tallies.annotate(*map(Sum, COUNT_FIELDS))
    }
    by_config: dict[int, dict[Evaluator, Tally]] = defaultdict(dict)
    for use in ConfigEvaluator.objects.filter(config__in=configs).select_related("evaluator"):
        by_config[use.config_id][use.evaluator] = sums.get((use.config_id, use.evaluator_id), Tally())
    return [(config, by_config[config.pk]) for config in configs]
