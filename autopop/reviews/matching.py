"""Matches reviews with the results that are about the same inputs.

A review and a result each record an `InputSource`: the row version, replay and mapping that their inputs were
read from. They match if those inputs have the same values. For example, an evaluator reads `output`. A person
reviews version 1 of a row, someone edits its `expected` cell, and a run scores version 2. The review still
holds and matches that result. After an edit to `output` it would be outdated.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from autopop.models import (
    SUMMARISED,
    EvaluationResult,
    EvaluationRun,
    Replay,
    ReplayStatus,
    Review,
    Row,
    RowState,
    RunEvaluator,
)
from autopop.reviews.scales import Opinion, Scale, contradicts_itself
from autopop.reviews.scopes import REVIEWED_TRIAL, ReviewScope
from autopop.runs.inputs import cells_seen, recorded_cells
from autopop.runs.scoring import check_of
from autopop.text import jsontext, mapping

BATCH_ROWS = 2000
BATCH_CELLS = 100


class InputSource(NamedTuple):
    """Where the inputs that a person or an evaluator saw were read from."""

    version_id: int
    replay_id: int | None
    mapping: dict[str, str]


class StoredReview(NamedTuple):
    id: int
    by: tuple[str, str]  # origin and reviewer
    opinion: Opinion  # empty if the review contradicts itself
    seen: InputSource


class ReviewableResult(NamedTuple):
    id: int
    status: str
    opinion: Opinion
    seen: InputSource


class ReviewedRow(NamedTuple):
    row_id: int
    seen: InputSource | None  # what a reviewer would be shown now, or None if a replay has no answer
    reviews: list[StoredReview]  # each reviewer's newest review that still holds
    is_outdated: bool  # it was reviewed, but its inputs have changed
    # By evaluator version id, newest first: its newest result that still holds, and the matching reviews.
    results: dict[int, tuple[ReviewableResult, list[StoredReview]]]


def cells_of(version_ids: Collection[int], replay_id: int | None) -> dict[int, dict[str, Any]]:
    if replay_id:
        return cells_seen(EvaluationRun.objects.get(pk=replay_id), version_ids)
    return recorded_cells(version_ids)


def cells_by_row(rows: Iterable[ReviewedRow]) -> dict[int, dict[str, Any]]:
    """The cells that a reviewer would be shown now."""
    seen = {row.row_id: row.seen for row in rows if row.seen}
    found = {
        replay_id: cells_of(
            [each.version_id for each in seen.values() if each.replay_id == replay_id], replay_id
        )
        for replay_id in {each.replay_id for each in seen.values()}
    }
    return {row_id: found[each.replay_id][each.version_id] for row_id, each in seen.items()}


def reviewed_rows(scope: ReviewScope) -> Iterator[ReviewedRow]:
    """Every current row that has ever been reviewed for the evaluator, by id."""
    ids = list(scope.reviews.order_by("row_id").values_list("row_id", flat=True).distinct())
    for start in range(0, len(ids), BATCH_ROWS):
        yield from match_rows(scope, current_versions(scope, ids[start : start + BATCH_ROWS]))


def current_versions(scope: ReviewScope, row_ids: Collection[int]) -> dict[int, int]:
    """The version to review of each row that is still there: the run's, if there is a run."""
    rows = Row.objects.in_dataset(scope.config.dataset_id).filter(pk__among=row_ids, state=RowState.CURRENT)
    current = dict(rows.order_by("pk").values_list("pk", "version"))
    return scope.run.versions_of(current) if scope.run else current


def match_rows(scope: ReviewScope, versions: Mapping[int, int]) -> list[ReviewedRow]:
    """`versions` has the version of each row, by the row's id."""
    reviews, results = _reviews(scope, versions), _results(scope, versions)
    now = {row_id: InputSource(version_id, None, scope.mapping) for row_id, version_id in versions.items()}
    inputs = InputComparer(
        [seen, *(each.seen for each in reviews[row_id]), *(each.seen for _, each in results[row_id])]
        for row_id, seen in now.items()
    )
    answers = _answers(versions) if scope.is_replay else set()
    rows = []
    for row_id, recorded in now.items():
        given, valid_results = reviews[row_id], {}
        for evaluator_version, result in results[row_id]:
            if evaluator_version not in valid_results and inputs.are_unchanged(
                result.seen, recorded.version_id
            ):
                valid_results[evaluator_version] = result, inputs.holding(given, result.seen)
        seen: InputSource | None = recorded
        if scope.is_replay:
            answered = (result.seen for result, _ in valid_results.values() if result.seen[:2] in answers)
            seen = next((each._replace(mapping=scope.mapping) for each in answered), None)
        holding = inputs.holding(given, seen) if seen else []
        if scope.is_replay:
            # A review of the recorded answer, or of another config's replay, is unrelated and not outdated.
            replay_ids = {result.seen.replay_id for _, result in results[row_id]}
            given = [each for each in given if each.seen.replay_id in replay_ids]
        is_outdated = not holding and any(_are_compatible(each.seen.mapping, scope.mapping) for each in given)
        rows.append(ReviewedRow(row_id, seen, holding, is_outdated, valid_results))
    return rows


class InputComparer:
    """Compares inputs by their values. It reads cells only for rows with more than one version or replay."""

    def __init__(self, by_row: Iterable[list[InputSource]]) -> None:
        wanted: dict[int | None, set[int]] = defaultdict(set)
        paths: set[str] = set()
        for states in by_row:
            if len({state[:2] for state in states}) > 1:
                for state in states:
                    wanted[state.replay_id].add(state.version_id)
                    wanted[None].add(state.version_id)
                    paths.update(state.mapping.values())
        self.digests: dict[tuple[int, int | None], dict[str, bytes]] = {}
        for replay_id, version_ids in wanted.items():
            ids = sorted(version_ids)
            for start in range(0, len(ids), BATCH_CELLS):
                for pk, cells in cells_of(ids[start : start + BATCH_CELLS], replay_id).items():
                    self.digests[pk, replay_id] = {path: _digest(path, cells) for path in paths}

    def are_unchanged(self, seen: InputSource, version_id: int) -> bool:
        return self._same((seen.version_id, None), (version_id, None), seen.mapping)

    def holding(self, reviews: list[StoredReview], seen: InputSource) -> list[StoredReview]:
        newest = {
            review.by: review
            for review in reviews
            if _are_compatible(review.seen.mapping, seen.mapping)
            and self._same(review.seen[:2], seen[:2], seen.mapping)
        }
        return list(newest.values())

    def _same(self, one: tuple[int, int | None], other: tuple[int, int | None], read: dict[str, str]) -> bool:
        return one == other or all(
            self.digests[one][path] == self.digests[other][path] for path in read.values()
        )


def _are_compatible(one: dict[str, str], other: dict[str, str]) -> bool:
    """Whether the mappings agree on every input they share. Otherwise they judge different columns."""
    return one == other or all(other.get(name, path) == path for name, path in one.items())


def _digest(path: str, cells: dict[str, Any]) -> bytes:
    return hashlib.sha256(jsontext.encode_sorted(mapping.resolve(path, cells))).digest()


def _answers(row_ids: Collection[int]) -> set[tuple[int, int]]:
    """The row version and run of each answer that a replay got."""
    found = Replay.objects.filter(row_id__among=row_ids, trial=REVIEWED_TRIAL, status=ReplayStatus.ANSWERED)
    return set(found.values_list("row_version", "run"))


def _reviews(scope: ReviewScope, row_ids: Collection[int]) -> dict[int, list[StoredReview]]:
    """Each row's reviews, the oldest first."""
    found = Review.objects.of_rows(row_ids, evaluator_id=scope.version.evaluator_id)
    records = found.order_by("created_at", "pk").values_list(
        "row", "pk", "origin", "reviewer", *Opinion._fields, "row_version", "replay", "column_mapping"
    )
    scales = cache(lambda: [Scale.of(check_of(version)) for version in scope.evaluator.versions.all()])
    reviews = defaultdict(list)
    for row_id, pk, origin, reviewer, passed, score, label, *seen in records:
        opinion = Opinion(passed, score, label)
        if passed is not None and (score is not None or label) and contradicts_itself(opinion, scales()):
            opinion = Opinion()
        reviews[row_id].append(StoredReview(pk, (origin, reviewer), opinion, InputSource(*seen)))
    return reviews


def _results(scope: ReviewScope, row_ids: Collection[int]) -> dict[int, list[tuple[int, ReviewableResult]]]:
    """Each row's results with their evaluator versions' ids, the newest first."""
    parent = {"run_id": scope.run.pk} if scope.run else {"config_id": scope.config.pk}
    found = EvaluationResult.objects.of_rows(row_ids, evaluator_id=scope.version.evaluator_id, **parent)
    records = list(
        found.filter(trial=REVIEWED_TRIAL)
        .order_by("-run_id")
        .values_list("row", "run", "pk", "status", "passed", "score", "label", "row_version")
    )
    runs = fitting_runs(scope, {record[1] for record in records})
    results = defaultdict(list)
    for row_id, run_id, pk, status, passed, score, label, version_id in records:
        if run_id in runs:
            evaluator_version, replay_id, read = runs[run_id]
            result = ReviewableResult(
                pk, status, Opinion(passed, score, label), InputSource(version_id, replay_id, read)
            )
            results[row_id].append((evaluator_version, result))
    return results


def fitting_runs(
    scope: ReviewScope, run_ids: Collection[int]
) -> dict[int, tuple[int, int | None, dict[str, str]]]:
    """For each run that fits the scope: its evaluator version, its id if it is a replay, and its mapping."""
    run_evaluators = RunEvaluator.objects.filter(
        run_id__among=run_ids, version__evaluator=scope.version.evaluator_id
    )
    if scope.run is None:
        run_evaluators = run_evaluators.filter(
            run__in=EvaluationRun.objects.filter(SUMMARISED, pk__among=run_ids)
        )
    records = list(run_evaluators.values_list("run", "version", "run__candidate", "column_mapping"))
    versions = scope.evaluator.versions.filter(pk__among={record[1] for record in records})
    inputs = {version.pk: check_of(version).inputs for version in versions}
    runs = {}
    for run_id, version_id, candidate, columns in records:
        read = {name: path for name, path in columns.items() if name in inputs[version_id]}
        if _are_compatible(read, scope.mapping) and candidate == (scope.run or scope.config).candidate:
            runs[run_id] = version_id, None if candidate is None else run_id, read
    return runs
