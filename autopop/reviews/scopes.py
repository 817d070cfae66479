"""What is being reviewed: one evaluator as a config uses it now, or as one of its runs did."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from django.db.models import QuerySet

from autopop.models import (
    ConfigEvaluator,
    EvaluationConfig,
    EvaluationRun,
    Evaluator,
    EvaluatorVersion,
    Review,
)
from autopop.reviews.scales import Scale
from autopop.runs.scoring import check_of

# A person gives one verdict for a row, so of an experiment's trials only the first is reviewed.
REVIEWED_TRIAL = 1


@dataclass
class ReviewScope:
    config: EvaluationConfig
    version: EvaluatorVersion
    column_mapping: dict[str, str]
    run: EvaluationRun | None = None

    @property
    def evaluator(self) -> Evaluator:
        return self.version.evaluator

    @cached_property
    def mapping(self) -> dict[str, str]:
        """Only the inputs that this version reads."""
        inputs = check_of(self.version).inputs
        return {name: path for name, path in self.column_mapping.items() if name in inputs}

    @cached_property
    def scale(self) -> Scale:
        lower_is_better = self.evaluator.is_better_when_lower(self.version, self.column_mapping)
        return replace(Scale.of(check_of(self.version)), lower_is_better=lower_is_better)

    @property
    def is_replay(self) -> bool:
        return (self.run or self.config).candidate is not None

    @property
    def reviews(self) -> QuerySet[Review]:
        return Review.objects.filter(dataset=self.config.dataset_id, evaluator=self.version.evaluator_id)


def of_config(config: EvaluationConfig) -> dict[str, ReviewScope]:
    return of_configs([config])[config]


def of_configs(configs: Iterable[EvaluationConfig]) -> dict[EvaluationConfig, dict[str, ReviewScope]]:
    by_id = {config.pk: config for config in configs}
    found: dict[EvaluationConfig, dict[str, ReviewScope]] = {config: {} for config in by_id.values()}
    for use in ConfigEvaluator.objects.filter(config__in=list(by_id)).with_versions():
        config = by_id[use.config_id]
        found[config][use.evaluator.name] = ReviewScope(config, use.version, use.column_mapping)
    return found


def of_run(run: EvaluationRun) -> dict[str, ReviewScope]:
    frozen = run.evaluators.filter(version__evaluator__deleted_at=None).select_related("version__evaluator")
    return {
        each.version.evaluator.name: ReviewScope(run.config, each.version, each.column_mapping, run)
        for each in frozen
    }
