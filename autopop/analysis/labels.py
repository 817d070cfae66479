"""Each label's share of an evaluator's scored results, in a config or in a run.

If 10 results are scored, 6 as "refund", 3 as "billing" and one with no label, the shares are 60% and 30%.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Case, Exists, OuterRef, Prefetch, QuerySet, Subquery, Sum, Value, When
from django.db.models.functions import JSONArray

from autopop.db import prepared
from autopop.models import ConfigEvaluator, ConfigLabelCount, HourlyRollup, RunEvaluator, RunLabelCount
from autopop.models.labels import ANY_SETTINGS, RARITY

MAX_LABELS = 10
COMMONEST_FIRST = ("rarity", "label")
_LABELLED = """
SELECT used.id FROM autopop_configevaluator AS used, LATERAL (
    SELECT FROM autopop_configlabelcount
    WHERE (config_id, evaluator_id) = (used.config_id, used.evaluator_id) LIMIT 1
) AS one
WHERE used.id = ANY(%s::bigint[])
"""


@dataclass(frozen=True)
class LabelShare:
    label: str
    count: int
    share: float | None  # None if nothing was scored

    @classmethod
    def among(cls, scored: int, label: str, count: int) -> Self:
        # During a run, a count can be a moment newer than the total.
        return cls(label, count, min(count / scored, 1) if scored else None)


@dataclass(frozen=True)
class LabelShares:
    labels: list[LabelShare]  # the commonest, in order
    scored: int
    has_more: bool = False

    @classmethod
    def of(cls, counts: Sequence[tuple[str, int]], *, scored: int, limit: int = MAX_LABELS) -> Self:
        shares = [LabelShare.among(scored, *each) for each in counts[:limit]]
        return cls(shares, scored, len(counts) > limit)

    def first(self, limit: int) -> "LabelShares":
        return LabelShares(self.labels[:limit], self.scored, self.has_more or len(self.labels) > limit)

    @property
    def rest(self) -> LabelShare:
        """The scored results that have none of these labels."""
        return LabelShare.among(self.scored, "", self.scored - sum(each.count for each in self.labels))


NO_LABELS = LabelShares([], 0)


def counts_in_config(config: Any, evaluator: Any, settings: Any = ANY_SETTINGS) -> QuerySet[ConfigLabelCount]:
    counts = ConfigLabelCount.objects.filter(config=config, evaluator=evaluator, settings_digest=settings)
    return counts.annotate(rarity=RARITY)


def counts_in_run(run: Any, evaluator: Any) -> QuerySet[RunLabelCount]:
    return RunLabelCount.objects.filter(run=run, evaluator=evaluator).annotate(rarity=RARITY)


def only_labelled(uses: Sequence[ConfigEvaluator]) -> list[ConfigEvaluator]:
    """The uses that have labels. Most have none, and this query is far cheaper than that of `in_configs`."""
    labelled = {pk for (pk,) in prepared.rows(_LABELLED, [use.pk for use in uses])}
    return [use for use in uses if use.pk in labelled]


def in_configs(uses: Iterable[ConfigEvaluator], *, only_present: bool = False) -> dict[int, LabelShares]:
    """The shares among the latest results, by the id of each use that has labels.

    With `only_present`, results of an earlier version or mapping are left out.
    """
    if not (digests := {use.pk: use.settings_digest if only_present else ANY_SETTINGS for use in uses}):
        return {}
    settings = Case(*(When(pk=pk, then=Value(digest)) for pk, digest in digests.items()))
    found = ConfigEvaluator.objects.filter(pk__among=digests)
    counts = counts_in_config(OuterRef("config"), OuterRef("evaluator"), OuterRef("settings"))
    rollups = HourlyRollup.objects.filter(config=OuterRef("config"), evaluator=OuterRef("evaluator"))
    if only_present:
        rollups = rollups.filter(settings_digest=OuterRef("settings"))
    # This is one query, so that the counts and their total are from the same moment.
    scored = Subquery(rollups.values("config").annotate(total=Sum("scored")).values("total"))
    labelled = found.annotate(settings=settings if only_present else Value(ANY_SETTINGS)).filter(
        Exists(counts)
    )
    return {
        pk: LabelShares.of(commonest, scored=total)
        for pk, commonest, total in labelled.values_list("pk", _commonest(counts), scored)
    }


def with_labels(evaluators: QuerySet[RunEvaluator]) -> QuerySet[RunEvaluator]:
    """Prepares a run's evaluators for `in_run`."""
    counts = counts_in_run(OuterRef("run"), OuterRef("version__evaluator"))
    return evaluators.select_related("version__evaluator").annotate(commonest_labels=_commonest(counts))


def prefetch_evaluators() -> "Prefetch[Any]":
    """Like `with_labels`, for the evaluators of many runs."""
    return Prefetch("evaluators", with_labels(RunEvaluator.objects.all()))


def in_run(used: RunEvaluator) -> LabelShares:
    return LabelShares.of(vars(used)["commonest_labels"], scored=used.scored)


def _commonest(counts: QuerySet[Any]) -> ArraySubquery:
    """The extra label tells whether any are left out."""
    pairs = counts.order_by(*COMMONEST_FIRST).values(pair=JSONArray("label", "count"))
    return ArraySubquery(pairs[: MAX_LABELS + 1])
