"""Totals of the latest results, for a config and for single rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import UUID

from django.db.models import BooleanField, Count, Exists, ExpressionWrapper, F, OuterRef, Q, QuerySet, Sum

from autopop.analysis import labels
from autopop.analysis.labels import NO_LABELS, LabelShares
from autopop.models import (
    COUNT_FIELDS,
    ConfigEvaluator,
    Dataset,
    EvaluationConfig,
    EvaluationResult,
    Evaluator,
    HourlyRollup,
)

IS_REPLAY = ExpressionWrapper(Q(run__replayed__gt=0), BooleanField())


class EvaluatorTotals(NamedTuple):
    """The totals of one evaluator's latest results in a config."""

    evaluator: Evaluator
    counts: HourlyRollup
    present: HourlyRollup  # counts only the results of its present version and mapping
    unscored: int  # current rows that have no result from it
    use: ConfigEvaluator
    labels: LabelShares
    present_labels: LabelShares  # like `present`

    @property
    def outdated(self) -> int:
        return self.counts.done - self.present.done


class Summary(NamedTuple):
    unscored: int  # current rows that lack a result from some evaluator
    totals: list[EvaluatorTotals]

    @property
    def evaluators(self) -> dict[Evaluator, HourlyRollup]:
        return {each.evaluator: each.counts for each in self.totals}

    @property
    def has_outdated(self) -> bool:
        return any(each.outdated for each in self.totals)


def summary(config: EvaluationConfig) -> Summary:
    return summaries([config])[config.pk]


def summaries(configs: Sequence[EvaluationConfig]) -> dict[int, Summary]:
    """Each config's summary by its id, in a fixed number of queries."""
    sums: dict[tuple[int, int], dict[UUID, list[float]]] = defaultdict(dict)
    rollups = HourlyRollup.objects.filter(config__in=configs).values_list(
        "config", "evaluator", "settings_digest"
    )
    for config_id, evaluator_id, digest, *counts in rollups.annotate(*map(Sum, COUNT_FIELDS)):
        sums[config_id, evaluator_id][digest] = counts
    uses = defaultdict(list)
    for use in ConfigEvaluator.objects.filter(config__in=configs).with_versions():
        uses[use.config_id].append(use)
    # This is one query, so that a dataset's row count and its scored rows are from the same moment.
    found = EvaluationConfig.with_deleted.filter(pk__in=list(uses)).values_list(
        "pk", "dataset__row_count", "scored_row_counts__evaluator_ids", "scored_row_counts__row_count"
    )
    row_counts, scored_rows = {}, defaultdict(list)
    for pk, row_count, evaluator_ids, covered in found:
        row_counts[pk] = row_count
        scored_rows[pk].append((set(evaluator_ids or []), covered or 0))

    every_use = [use for each in uses.values() for use in each]
    shares = labels.in_configs(labels.only_labelled(every_use))
    mixed = [
        use
        for use in every_use
        if use.pk in shares and sums[use.config_id, use.evaluator_id].keys() != {use.settings_digest}
    ]
    present_shares = (
        shares | {use.pk: NO_LABELS for use in mixed} | labels.in_configs(mixed, only_present=True)
    )

    def unscored(config_id: int, evaluator_ids: set[int]) -> int:
        covered = sum(rows for scored_by, rows in scored_rows[config_id] if evaluator_ids <= scored_by)
        return int(row_counts.get(config_id, 0) - covered)

    def totals(use: ConfigEvaluator) -> EvaluatorTotals:
        by_digest = sums[use.config_id, use.evaluator_id]
        counts, present = _sum_of(by_digest.values()), _sum_of([by_digest.get(use.settings_digest, [])])
        lacking = unscored(use.config_id, {use.evaluator_id})
        labelled = shares.get(use.pk, NO_LABELS), present_shares.get(use.pk, NO_LABELS)
        return EvaluatorTotals(use.evaluator, counts, present, lacking, use, *labelled)

    return {
        config.pk: Summary(
            unscored(config.pk, {use.evaluator_id for use in uses[config.pk]}),
            list(map(totals, uses[config.pk])),
        )
        for config in configs
    }


def _sum_of(counts: Iterable[list[float]]) -> HourlyRollup:
    return HourlyRollup(**dict(zip(COUNT_FIELDS, map(sum, zip(*counts, strict=True)), strict=False)))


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


def with_automation(datasets: QuerySet[Dataset]) -> QuerySet[Dataset]:
    """Add `rule_count`, and `auto_evals`: how many evaluators score new rows by themselves."""
    is_automatic = Q(configs__auto_run_on_append=True)
    counted: QuerySet[Dataset] = datasets.annotate(
        rule_count=Count("rules", distinct=True),
        auto_evals=Count("configs__evaluators__evaluator", filter=is_automatic, distinct=True),
    )
    return counted
