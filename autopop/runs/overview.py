"""Figures for many datasets at once, in a fixed number of queries."""

from django.db.models import Count, Q, QuerySet

from autopop.models import Dataset


def with_automation(datasets: QuerySet[Dataset]) -> QuerySet[Dataset]:
    """Add `rule_count`, and `auto_evals`: how many evaluators score new rows by themselves."""
    is_automatic = Q(configs__auto_run_on_append=True)
    counted: QuerySet[Dataset] = datasets.annotate(
        rule_count=Count("rules", distinct=True),
        auto_evals=Count("configs__evaluators__evaluator", filter=is_automatic, distinct=True),
    )
    return counted
