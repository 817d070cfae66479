"""Filtering and sorting a run's results, for its page and the API."""

from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.db.models import F, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce

from autopop.datasets.search import OUTCOMES
from autopop.db import paging
from autopop.models import EvaluationResult, EvaluationRun
from autopop.models.results import RANK, UNSCORED_RANK

FLAKY = "flaky"  # Each trial of the rows that an evaluator passed once and failed another time.
SORTS = {"score": "Lowest score first", "-score": "Highest score first"}
_ORDERS = {
    "": ("row_version_id", "evaluator_id", "trial"),
    "score": ("rank", "row_version_id", "trial"),
    "-score": ("-rank", "-row_version_id", "-trial"),
}


@dataclass(frozen=True)
class ResultSearch:
    outcome: str = ""
    evaluator: str = ""
    sort: str = ""
    label: str = ""

    def page(self, run: EvaluationRun, *, cursor: str | None, limit: int) -> paging.Page[EvaluationResult]:
        results, order = self._matching(run), _ORDERS[self.sort]
        if self.sort == "score":
            results = results.annotate(rank=RANK)
        elif self.sort:
            # The index ranks unscored results highest, but they must come last. So a page of each kind is
            # read by the index, and the two are then merged.
            ranked, last = results.alias(indexed=RANK), Value(-UNSCORED_RANK)
            parts = [
                ranked.filter(indexed__lt=UNSCORED_RANK).annotate(rank=F("indexed")),
                ranked.filter(indexed=UNSCORED_RANK).annotate(rank=last),
            ]
            pages = [paging.page(part, order=order, cursor=cursor, limit=limit + 1) for part in parts]
            near = EvaluationResult.objects.filter(pk__among=[each.pk for p in pages for each in p.items])
            results = near.annotate(rank=Coalesce("score", last))
        return paging.page(results, order=order, cursor=cursor, limit=limit)

    def neighbour(
        self, run: EvaluationRun, result: EvaluationResult, *, is_back: bool = False
    ) -> EvaluationResult | None:
        """The match that follows this result in the list or, with `is_back`, the one before it."""
        unscored = -UNSCORED_RANK if self.sort == "-score" else UNSCORED_RANK
        place = vars(result) | {"rank": unscored if result.score is None else result.score}
        cursor = paging.cursor_past(place, _ORDERS.get(self.sort, ()), is_back=is_back)
        return next(iter(self.page(run, cursor=cursor, limit=1).items), None)

    def _matching(self, run: EvaluationRun) -> QuerySet[EvaluationResult]:
        ids = dict(run.evaluators.values_list("version__evaluator__name", "version__evaluator"))
        for name, choices in {"outcome": [*OUTCOMES, FLAKY], "evaluator": [*ids], "sort": [*SORTS]}.items():
            if getattr(self, name) not in ("", *choices):
                raise ValidationError({name: f"Use one of: {', '.join(choices)}."})
        results = (
            _flaky(run) if self.outcome == FLAKY else run.results.filter(OUTCOMES.get(self.outcome, Q()))
        )
        if "\0" in self.label:
            raise ValidationError({"label": "No label holds a null character."})
        if self.label:
            results = results.filter(label=self.label, evaluator__in=ids.values())
        if not self.evaluator and not self.sort:
            return results
        if not self.evaluator and len(ids) > 1:
            raise ValidationError({"evaluator": "Choose the evaluator whose scores to sort by."})
        return results.filter(evaluator=ids[self.evaluator or next(iter(ids))])


def _flaky(run: EvaluationRun) -> QuerySet[EvaluationResult]:
    if run.trials == 1:
        return run.results.none()
    trials = run.results.filter(row_version=OuterRef("row_version"), evaluator=OuterRef("evaluator"))
    # Unlike EXISTS, a subquery is never planned as a join that reads all of the run's results.
    one_pass, one_fail = (Subquery(trials.filter(passed=each).values("pk")[:1]) for each in (True, False))
    found = run.results.alias(one_pass=one_pass, one_fail=one_fail)
    return found.filter(one_pass__isnull=False, one_fail__isnull=False)
