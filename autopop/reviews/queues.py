"""Which rows to review next. A round of rows is picked once, and does not change while it is reviewed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.db.models import BigIntegerField, Exists, F, Func, OuterRef, Q, QuerySet, Sum, TextField, Value
from django.db.models.functions import Cast

from autopop.models import EvaluationResult, ReviewOrigin, Row, RowState, RowVersion
from autopop.reviews.matching import match_rows
from autopop.reviews.scopes import REVIEWED_TRIAL, ReviewScope
from autopop.runs.scoring import SCORED
from autopop.text import jsontext

RANDOM, FAILURES, PASSES, DISAGREE = "random", "failures", "passes", "disagree"
QUEUES = {RANDOM: "Random sample", FAILURES: "Failures", PASSES: "Passes", DISAGREE: "Evaluators disagree"}
# The queues that draw at random, each with the verdict that its rows have.
VERDICTS = {RANDOM: None, FAILURES: False, PASSES: True}
LARGEST_CHUNK = 5000
FEW_FAILURES = 2000
FIRST_BAND_ROWS = 1000

Narrow = Callable[[QuerySet[Row]], QuerySet[Row]]


def shuffled(field: str, seed: int = 0) -> Func:
    """A sort key that is a hash of the id, and so gives the same random order on every visit."""
    return Func(F(field), Value(seed), function="hashint8extended", output_field=BigIntegerField())


def random_place(scope: ReviewScope, row_field: str) -> Func:
    """A row's place in the random queues, which start at the highest.

    Each evaluator version has an order of its own, because it may have been fitted to the last one's sample.
    """
    return shuffled(row_field, seed=scope.version.pk)


def pick_round(
    scope: ReviewScope,
    queue: str,
    *,
    size: int,
    after: int | None = None,
    only_by: str = "",
    narrow: Narrow | None = None,
) -> tuple[list[int], int | None]:
    """Pick rows with no valid review (by the user `only_by`, if given), and give the next round's `after`.

    `narrow` applies a search of the dataset's rows, and cannot be used with a run. Its rows come newest
    first.
    """
    waiting = _waiting(scope, queue, only_by)
    if narrow:
        waiting = narrow(waiting)
    bands: Iterable[QuerySet[Any]] = [waiting.annotate(place=F("row_version" if scope.run else "id"))]
    if queue in VERDICTS and not narrow:
        bands = _random_bands(scope, waiting, after)
    picked: list[tuple[int, int]] = []
    for band in bands:
        picked += _first_waiting(scope, band, count=size + 1 - len(picked), after=after, only_by=only_by)
        if len(picked) > size:
            break
    picked.sort(reverse=True)
    return [row_id for _, row_id in picked[:size]], picked[size - 1][0] if len(picked) > size else None


def _random_bands(scope: ReviewScope, waiting: QuerySet[Any], after: int | None) -> Iterator[QuerySet[Any]]:
    """The queue in ever longer stretches of its order, so that a round need not join and sort all rows."""
    dataset, least = scope.config.dataset, -(2**63)
    top = 2**63 - 1 if after is None else after
    width = 2**64 * FIRST_BAND_ROWS // max((scope.run or dataset).row_count, 1)
    waiting = waiting.annotate(place=random_place(scope, "row_version__row" if scope.run else "id"))
    while top >= least:
        band = max(top - width, least), top
        if scope.run and scope.run.row_count > FIRST_BAND_ROWS:
            rows = dataset.rows.alias(place=random_place(scope, "id")).filter(place__range=band)
            yield waiting.filter(row_version__row__in=rows)
        else:
            yield waiting.filter(place__range=band)
        top, width = band[0] - 1, 16 * width


def _first_waiting(
    scope: ReviewScope, waiting: QuerySet[Any], *, count: int, after: int | None, only_by: str
) -> list[tuple[int, int]]:
    """The place and id of at least the first `count` rows that wait, or of all if there are fewer."""
    waiting = waiting.order_by("-place")
    picked: list[tuple[int, int]] = []
    limit = 2 * count
    while len(picked) < count:
        ahead = waiting if after is None else waiting.filter(place__lt=after)
        places = dict(ahead.values_list("version_pk", "place")[:limit])
        versions = RowVersion.objects.filter(pk__among=places, row__state=RowState.CURRENT)
        version_of = dict(versions.values_list("row", "pk"))
        for row in match_rows(scope, version_of):
            others = [each for each in row.reviews if only_by and each.by != (ReviewOrigin.PAGE, only_by)]
            if row.seen and len(others) == len(row.reviews):
                picked.append((places[version_of[row.row_id]], row.row_id))
        if len(places) < limit:
            break
        after, limit = min(places.values()), min(4 * limit, LARGEST_CHUNK)
    return picked


def _waiting(scope: ReviewScope, queue: str, only_by: str) -> QuerySet[Any]:
    """The queue's rows, each with a `version_pk`. Those whose exact version has a review are left out."""
    dataset, evaluator_id = scope.config.dataset, scope.version.evaluator_id
    waiting: QuerySet[Any]
    if scope.run:
        waiting = scope.run.scope.annotate(version_pk=F("row_version"))
        waiting = waiting.filter(evaluator_ids__contains=[evaluator_id])
        results = scope.run.results.filter(row_version=OuterRef("row_version"), trial=REVIEWED_TRIAL)
    else:
        waiting = dataset.current_rows().annotate(version_pk=F("version"))
        results = EvaluationResult.objects.filter(row=OuterRef("pk"), config=scope.config, is_latest=True)
        if queue in (FAILURES, DISAGREE) and (few := _few_failures(scope, queue)) is not None:
            waiting = waiting.filter(pk__among=few)
    if (verdict := VERDICTS.get(queue)) is not None:
        waiting = waiting.filter(
            Exists(results.filter(evaluator=evaluator_id, status=SCORED, passed=verdict))
        )
    elif queue == DISAGREE:
        if not scope.run:
            results = results.filter(
                evaluator_id__among=[use.evaluator_id for use in scope.config.evaluators.all()]
            )
        waiting = waiting.filter(
            Exists(results.filter(status=SCORED, passed=False)),
            Exists(results.filter(passed=True)),
            Exists(results.filter(evaluator=evaluator_id, passed__isnull=False)),
        )
    if not scope.is_replay:
        reviews = scope.reviews.filter(row_version=OuterRef("version_pk"), replay=None)
        if not scope.run:
            reviews = reviews.filter(row=OuterRef("pk"))
        if only_by:
            reviews = reviews.filter(origin=ReviewOrigin.PAGE, reviewer=only_by)
        as_text = Cast("column_mapping", TextField())
        fitting = [jsontext.as_text(each) for each in (scope.mapping, {})]
        waiting = waiting.filter(~Exists(reviews.alias(read=as_text).filter(read__in=fitting)))
    return waiting


def _few_failures(scope: ReviewScope, queue: str) -> list[int] | None:
    """The rows with a failure, if they are so rare that scanning the dataset for them would be slow."""
    own = Q(evaluator=scope.version.evaluator_id) if queue == FAILURES else Q()
    if scope.config.rollups.filter(own).aggregate(count=Sum("failed", default=0))["count"] > FEW_FAILURES:
        return None
    failed = EvaluationResult.objects.filter(own, status=SCORED, passed=False, is_latest=True)
    return list(failed.filter(run__in=scope.config.runs.all()).values_list("row", flat=True))
