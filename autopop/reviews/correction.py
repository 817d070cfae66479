"""An evaluator's pass rate, corrected by random reviews.

This reads the rows, results and reviews. `sampling.py` says which reviews count, and `estimator.py` has the
statistics.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import QuerySet

from autopop.analysis import reports
from autopop.models import (
    Dataset,
    DrawnFrom,
    EvaluationConfig,
    EvaluationResult,
    EvaluatorVersion,
    ReviewDraw,
    Row,
    RowVersion,
)
from autopop.reviews import agreement, draws, estimator, queues, sampling
from autopop.reviews.matching import (
    InputComparer,
    InputSource,
    ReviewedRow,
    fitting_runs,
    match_rows,
    reviewed_rows,
)
from autopop.reviews.sampling import JudgedRow
from autopop.reviews.scopes import REVIEWED_TRIAL, ReviewScope

# Drawn rows that were since changed or removed still count, until this share of the other rows has gone too.
MAX_GONE_SHARE = 0.1


@dataclass
class Correction:
    estimate: estimator.Estimate | None  # None until there are enough reviews
    reviews: int
    drawn_at: datetime
    later_rows: int  # rows with a verdict that came or changed after the draw
    queue: str  # the one that helps most, if any can
    reviews_to_halve: int | None


class _PresentRow(NamedTuple):
    place: int
    arrival: int  # since when it has had its inputs, to be compared with a draw's cutoff
    verdict: bool | None


def query(scope: ReviewScope) -> reports.Query[Correction | None]:
    """It is kept even for a small dataset, because one page may show many corrected rates."""
    config, run = scope.config, scope.run
    arguments = {
        "config_id": config.pk,
        "version_id": scope.version.pk,
        "column_mapping": scope.column_mapping,
        "run_id": run and run.pk,
    }
    stamp = [agreement.data_stamp(config), scope.scale.lower_is_better]
    size = reports.MAX_INLINE_RESULTS + 1
    return reports.Query(of_ids, config.dataset, stamp, size, arguments, variant=(run or config).candidate)


def read(scope: ReviewScope) -> reports.ReportState[Correction | None]:
    """For a page, which waits only if the rows are few."""
    if (scope.run or scope.config.dataset).row_count <= reports.MAX_INLINE_RESULTS:
        return reports.ReportState(query(scope).answer())
    return query(scope).read()


def drawn_versions(dataset: Dataset, current: Iterable[ReviewScope]) -> dict[tuple[str, int], ReviewScope]:
    """The scope of each version of these evaluators that has a draw, by name and version number."""
    offered = {scope.evaluator.pk: scope for scope in current}
    drawn = EvaluatorVersion.objects.filter(evaluator__in=offered, pk__in=dataset.draws.values("version"))
    return {
        (each.evaluator.name, each.number): replace(offered[each.evaluator_id], version=each)
        for each in drawn.select_related("evaluator")
    }


def of_ids(
    config_id: int, version_id: int, column_mapping: dict[str, str], run_id: int | None
) -> Correction | None:
    config = EvaluationConfig.with_deleted.get(pk=config_id)
    version = EvaluatorVersion.objects.select_related("evaluator").get(pk=version_id)
    return of_scope(
        ReviewScope(config, version, column_mapping, config.runs.get(pk=run_id) if run_id else None)
    )


def of_scope(scope: ReviewScope) -> Correction | None:
    """It is None if no row with a verdict has been drawn at random."""
    if not (found := draws.of_scope(scope)):
        return None
    population = _Population(scope, found)
    sample = sampling.best_sample(population.in_order(), set(population.reach.values()))
    if sample is None:
        return None
    cutoff, advice = population.cutoffs[sample.cohort], estimator.advise(sample.strata)
    return Correction(
        estimate=sample.estimate,
        reviews=sum(each.passed + each.failed for each in sample.strata),
        drawn_at=population.newest[cutoff].created_at,
        later_rows=sum(row.arrival > cutoff and row.verdict is not None for row in population.rows.values()),
        queue=next(
            (name for name, verdict in queues.VERDICTS.items() if advice and advice.verdict is verdict), ""
        ),
        reviews_to_halve=advice.reviews if advice and sample.estimate else None,
    )


class _Population:
    """The rows that a scope's rate is of, and the draws that could reach them."""

    def __init__(self, scope: ReviewScope, found: list[ReviewDraw]) -> None:
        self.scope = scope
        self.rows = self._present_rows(sorted({each.last_number for each in found}))
        self.draws = {each.pk: each for each in found if self._had_every_row(each)}
        self.newest = {each.cutoff: each for each in self.draws.values()}
        self.cutoffs = sorted(self.newest)
        self.reach = {
            pk: sampling.Draw(
                self._cohort(each.cutoff),
                queues.VERDICTS.get(each.drawn_from),
                is_sent=each.drawn_from == DrawnFrom.SENDER,
            )
            for pk, each in self.draws.items()
        }
        self.drawn_in: dict[int, list[ReviewDraw]] = defaultdict(list)
        drawn = scope.reviews.filter(draw__isnull=False).values_list("row", "draw", "earlier_draws")
        for row_id, last, earlier in drawn:
            for pk in self.draws.keys() & {last, *earlier}:
                self.drawn_in[row_id].append(self.draws[pk])

    def in_order(self) -> list[JudgedRow]:
        reviewed = {
            row.row_id: self._judged(row, self.rows.get(row.row_id)) for row in reviewed_rows(self.scope)
        }
        placed = [
            (row.place, reviewed.get(pk) or JudgedRow(self._cohort(row.arrival), row.verdict))
            for pk, row in self.rows.items()
            if row.verdict is not None
        ]
        return [row for _, row in sorted([*placed, *self._former_rows()], key=lambda each: -each[0])]

    def _cohort(self, arrival: int) -> int:
        return bisect_left(self.cutoffs, arrival)

    def _judged(self, match: ReviewedRow, row: _PresentRow | None) -> JudgedRow | None:
        if row is None or row.verdict is None:
            return None
        _, reviews = match.results.get(self.scope.version.pk, (None, []))
        people = agreement.consensus([each.opinion for each in reviews], self.scope.scale).passed
        reach = tuple(self.reach[each.pk] for each in self.drawn_in.get(match.row_id, ()))
        return JudgedRow(self._cohort(row.arrival), row.verdict, bool(reviews), people, reach)

    def _had_every_row(self, draw: ReviewDraw) -> bool:
        """A draw from a run of some rows, such as the newest, says nothing about the others."""
        if draw.run is None or draw.run == self.scope.run:
            return True
        scoped = draw.run.scope.filter(evaluator_ids__contains=[self.scope.version.evaluator_id])
        had = set(scoped.values_list("row_version__row", flat=True))
        return all(
            pk in had
            for pk, row in self.rows.items()
            if row.arrival <= draw.cutoff and row.verdict is not None
        )

    def _present_rows(self, draw_numbers: list[int]) -> dict[int, _PresentRow]:
        scope, current = self.scope, self.scope.config.dataset.current_rows()
        if scope.run:
            current = current.filter(pk__in=scope.run.scoped_rows.values("row"))
        rows = list(self._placed(current).values_list("pk", "place", "version", "version__number"))
        results = self._newest_results()
        # A row's earlier versions matter only if it was scored or drawn as one of them.
        earlier = {
            pk: version_id
            for pk, _, version_id, number in rows
            if pk in results and (number > draw_numbers[0] or results[pk][1] != version_id)
        }
        same = self._same_inputs(earlier, draw_numbers, {results[pk][1] for pk in earlier})
        present = {}
        for pk, place, version_id, number in rows:
            run_id, scored_version, verdict = results.get(pk, (0, version_id, None))
            numbers = same.get(pk, {version_id: number})
            arrival = run_id if scope.is_replay else min(numbers.values())
            present[pk] = _PresentRow(place, arrival, verdict if scored_version in numbers else None)
        return present

    def _placed(self, rows: QuerySet[Row]) -> QuerySet[Any]:
        return rows.order_by().annotate(place=queues.random_place(self.scope, "id"))

    def _newest_results(self) -> dict[int, tuple[int, int, bool | None]]:
        """The run, row version and verdict of each row's newest result from this version and mapping."""
        scope = self.scope
        run_ids = [scope.run.pk] if scope.run else list(scope.config.runs.values_list("pk", flat=True))
        fitting = [
            pk
            for pk, (version_id, _, read) in fitting_runs(scope, run_ids).items()
            if (version_id, read) == (scope.version.pk, scope.mapping)
        ]
        results = EvaluationResult.objects.filter(
            run_id__among=fitting, evaluator=scope.version.evaluator_id, trial=REVIEWED_TRIAL
        )
        newest = results.order_by("row_id", "-run_id").distinct("row_id")
        return {each[0]: each[1:] for each in newest.values_list("row", "run", "row_version", "passed")}

    def _same_inputs(
        self, current: dict[int, int], draw_numbers: list[int], scored: set[int]
    ) -> dict[int, dict[int, int]]:
        """For each row, the number by id of each scored or drawn version that has its `current` inputs."""
        versions: dict[int, list[tuple[int, int]]] = defaultdict(list)
        found = RowVersion.objects.filter(row_id__among=current).order_by("number")
        for row_id, pk, number in found.values_list("row", "pk", "number"):
            versions[row_id].append((pk, number))
        wanted = {}
        for row_id, own in versions.items():
            last_before_a_draw = {bisect_left(draw_numbers, number): pk for pk, number in own}.values()
            wanted[row_id] = {
                pk: number
                for pk, number in own
                if pk in scored or pk in last_before_a_draw or pk == current[row_id]
            }
        mapping = self.scope.mapping
        inputs = InputComparer([InputSource(pk, None, mapping) for pk in own] for own in wanted.values())
        return {
            row_id: {
                pk: number
                for pk, number in own.items()
                if inputs.are_unchanged(InputSource(pk, None, mapping), current[row_id])
            }
            for row_id, own in wanted.items()
        }

    def _former_rows(self) -> Iterator[tuple[int, JudgedRow]]:
        """Drawn rows that have since been changed or removed, as they were, each with its place.

        People fix or remove the rows that they find bad, so leaving those out would flatter the rest.
        Once there is a later draw, they still speak for the rest, but the rate is not of them.
        """
        gone = {
            pk: draw
            for pk, drawn_in in self.drawn_in.items()
            for draw in sorted(drawn_in, key=lambda each: each.pk)
            if pk not in self.rows or self.rows[pk].arrival > draw.cutoff
        }
        if not gone:
            return
        versions = RowVersion.objects.filter(row_id__among=gone).order_by("number")
        as_drawn = {
            row_id: (pk, number)
            for row_id, pk, number in versions.values_list("row", "pk", "number")
            if number <= gone[row_id].last_number
        }
        places = dict(self._placed(Row.objects.filter(pk__among=as_drawn)).values_list("pk", "place"))
        former = []
        for match in match_rows(self.scope, {row_id: pk for row_id, (pk, _) in as_drawn.items()}):
            result, _ = match.results.get(self.scope.version.pk, (None, None))
            if result:
                arrival = result.seen.replay_id or as_drawn[match.row_id][1]
                if row := self._judged(match, _PresentRow(0, arrival, result.opinion.passed)):
                    former.append((match.row_id, row))
        sizes = Counter(self._cohort(row.arrival) for row in self.rows.values())
        sizes.update(row.cohort for _, row in former)
        for row_id, row in former:
            draw, cohort = gone[row_id], self.reach[gone[row_id].pk].cohort
            had = min(draw.row_count, (self.scope.run or draw).row_count)
            has = sum(size for each, size in sizes.items() if each <= cohort)
            if row.cohort <= cohort and has >= (1 - MAX_GONE_SHARE) * had:
                # A draw after a mere deletion has the same cutoff, and fewer rows.
                is_redrawn = self.newest[draw.cutoff].row_count < draw.row_count
                yield places[row_id], row._replace(gone_by=cohort if is_redrawn else cohort + 1)
