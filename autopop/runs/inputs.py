"""Reads the rows that a job scores, in batches, and gives the cells that evaluators see.

Those are a row's recorded cells and, in a replay, the candidate's answer under `candidate`.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from django.db.models import Exists, F, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from autopop.datasets import histories
from autopop.db import batches
from autopop.evaluators.base import CannotScore
from autopop.models import (
    Dataset,
    EvaluationResult,
    EvaluationRun,
    Mode,
    Replay,
    ReplayStatus,
    RowVersion,
    RunEvaluator,
    RunJob,
    ScopedRow,
)
from autopop.runs import scoring
from autopop.runs.scoring import NewResult, ScoreOutcome
from autopop.text import jsontext, mapping

Cells = dict[str, Any]

CANDIDATE = "candidate"
ANSWER_FIELDS = ("output", "tool_calls", "context", "latency_ms", "tokens")
CONVERSATION_FIELDS = (*ANSWER_FIELDS, "messages", "ending")
BATCH_ROWS = 1000
BATCH_BYTES = 16 * 1024 * 1024


def recorded_cells(version_ids: Collection[int]) -> dict[int, Cells]:
    return dict(RowVersion.objects.filter(pk__among=version_ids).values_list("pk", "cells"))


def cells_seen(run: EvaluationRun, version_ids: Collection[int], *, trial: int = 1) -> dict[int, Cells]:
    """The cells that the run's evaluators see, by version id. An unanswered row has no `candidate`."""
    recorded = recorded_cells(version_ids)
    if not run.is_replay:
        return recorded
    replays = replays_of(run, recorded, trial=trial)
    return {pk: with_answer(cells, replays.get(pk)) for pk, cells in recorded.items()}


def replays_of(run: EvaluationRun, version_ids: Collection[int], *, trial: int = 1) -> dict[int, Replay]:
    found = run.replays.filter(row_version_id__among=version_ids, trial=trial) if run.is_replay else ()
    return {replay.row_version_id: replay for replay in found}


def answer_sizes(run: EvaluationRun, version_ids: Collection[int]) -> dict[int, int]:
    """The size of each row version's largest answer."""
    found = run.replays.filter(row_version_id__among=version_ids).order_by("size")
    return dict(found.values_list("row_version", "size")) if run.is_replay else {}


def are_same(paths: Iterable[str], one: Cells, other: Cells) -> bool:
    """Whether the two rows have equal values at all of these paths."""
    # They are compared as JSON, because to Python 1 and true are equal.
    return all(
        jsontext.encode_sorted(mapping.resolve(path, one))
        == jsontext.encode_sorted(mapping.resolve(path, other))
        for path in paths
    )


def with_answer(recorded: Mapping[str, Any], replay: Replay | None) -> Cells:
    cells = {name_in_replay(name, recorded): value for name, value in recorded.items()}
    if replay and replay.status == ReplayStatus.ANSWERED:
        fields = CONVERSATION_FIELDS if replay.ending or replay.messages else ANSWER_FIELDS
        cells[CANDIDATE] = {name: getattr(replay, name) for name in fields}
    return cells


def answer_fields(dataset: Dataset) -> tuple[str, ...]:
    return CONVERSATION_FIELDS if dataset.mode == Mode.SESSION else ANSWER_FIELDS


def reads_answer(path: str) -> bool:
    return CANDIDATE in mapping.fields_read(path)


def reads_fresh_answer(used: RunEvaluator) -> bool:
    return used.run.is_replay and any(map(reads_answer, used.column_mapping.values()))


def name_in_replay(column: str, columns: Collection[str]) -> str:
    """A dataset's own `candidate` column is renamed, so that it cannot be taken for the fresh answer."""
    if column.partition(".")[0] != CANDIDATE:
        return column
    while (column := f"recorded_{column}") in columns:
        pass
    return column


class RowToScore(NamedTuple):
    version_id: int
    row_id: int
    evaluator_ids: list[int]
    cells: Cells
    outcome: ScoreOutcome | None = None  # Every evaluator's, if a replay gave no answer to score.
    trial: int = 1
    replay_id: int | None = None  # It is set only in an experiment.

    @property
    def position(self) -> int:
        """What its job's cursor counts. An experiment's answers are scored in their order of arrival."""
        return self.replay_id or self.version_id


def next_batch(
    job: RunJob, *, after: int, limit: int | None = None, unscored_by: int | None = None
) -> tuple[list[RowToScore], bool]:
    """The job's next rows after a position, and whether there are more.

    A job that finishes rows out of order passes its evaluator's id as `unscored_by`, to leave out the rows
    that are done. In a replay the batch can be empty although there are more, because the candidate has yet
    to answer them.
    """
    if job.run.is_experiment:
        return _next_answers(job.run, after=after, limit=limit or BATCH_ROWS, unscored_by=unscored_by)
    run, ahead = job.run, _scope_after(job, after)
    if unscored_by:
        done = EvaluationResult.objects.filter(run=job.run_id, row_version=OuterRef("row_version"))
        ahead = ahead.filter(
            ~Exists(done.filter(evaluator=unscored_by)), evaluator_ids__contains=[unscored_by]
        )
    if not run.is_replay:
        return _read(ahead, limit or BATCH_ROWS)
    answered_to = run.jobs.filter(is_replay=True).values_list("cursor", flat=True).first()
    if answered_to is not None:
        ahead = ahead.filter(row_version__lte=answered_to)
    answer_size = Subquery(run.replays.filter(row_version=OuterRef("row_version")).values("size"))
    rows, has_more = _read(ahead, limit or BATCH_ROWS, more_bytes=Coalesce(answer_size, 0))
    replays = replays_of(run, [row.version_id for row in rows])
    rows = [_replayed_row(row, replays.get(row.version_id)) for row in rows]
    return rows, has_more or answered_to is not None


def _next_answers(
    run: EvaluationRun, *, after: int, limit: int, unscored_by: int | None
) -> tuple[list[RowToScore], bool]:
    # This is read first, so that an answer which comes meanwhile cannot be taken for scored.
    is_waiting = EvaluationRun.objects.filter(pk=run.pk, replayed__lt=run.task_count).exists()
    ahead = run.replays.filter(pk__gt=after).order_by("pk")
    if unscored_by:
        done = run.results.filter(row_version=OuterRef("row_version"), trial=OuterRef("trial"))
        # Unlike EXISTS, a subquery is never planned as a join that reads all of the run's results.
        ahead = ahead.alias(done=Subquery(done.filter(evaluator=unscored_by).values("pk"))).filter(done=None)
    row_size = Subquery(RowVersion.objects.filter(pk=OuterRef("row_version")).values("size"))
    found = list(ahead.values_list("pk", row_size + F("size"))[: limit + 1])
    fitting = batches.first_batch(found[:limit], size=lambda each: each[1] or 0, budget=BATCH_BYTES)
    replays = list(Replay.objects.filter(pk__among=[pk for pk, _ in fitting]).order_by("pk"))
    cells = recorded_cells({replay.row_version_id for replay in replays})
    evaluator_ids = list(run.evaluators.values_list("version__evaluator", flat=True))
    rows = [
        _replayed_row(RowToScore(pk, each.row_id, evaluator_ids, cells[pk], None, each.trial, each.pk), each)
        for each in replays
        if (pk := each.row_version_id) in cells
    ]
    return rows, is_waiting or len(fitting) < len(found)


def next_to_replay(job: RunJob, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
    """The rows that the candidate has yet to answer, each with its whole history."""
    done = job.run.replays.filter(row_version=OuterRef("row_version"))
    history_size = RowVersion.objects.filter(pk=OuterRef("row_version")).values("history__total_size")
    ahead = _scope_after(job, after).filter(~Exists(done))
    rows, has_more = _read(ahead, limit, more_bytes=Coalesce(Subquery(history_size), 0))
    whole = dict(histories.with_whole_history({row.version_id: row.cells for row in rows}))
    return [row._replace(cells=whole[row.version_id]) for row in rows], has_more


def _scope_after(job: RunJob, after: int) -> QuerySet[ScopedRow]:
    return ScopedRow.objects.filter(run=job.run_id, row_version__gt=after).order_by("row_version")


def _read(
    ahead: QuerySet[ScopedRow], limit: int, *, more_bytes: Coalesce | None = None
) -> tuple[list[RowToScore], bool]:
    """Reads as many rows as `limit` and BATCH_BYTES allow. `more_bytes` is added to each row's size."""
    size = Subquery(RowVersion.objects.filter(pk=OuterRef("row_version")).values("size"))
    sized = ahead.values_list("row_version", "evaluator_ids", size + more_bytes if more_bytes else size)
    found = list(sized[: limit + 1])
    fitting = batches.first_batch(found[:limit], size=lambda row: row[2] or 0, budget=BATCH_BYTES)
    wanted = {pk: evaluator_ids for pk, evaluator_ids, _ in fitting}
    versions = RowVersion.objects.filter(pk__among=wanted).order_by("pk").values_list("pk", "row", "cells")
    rows = [RowToScore(pk, row_id, wanted[pk], cells) for pk, row_id, cells in versions]
    return rows, len(wanted) < len(found)


def _replayed_row(row: RowToScore, replay: Replay | None) -> RowToScore:
    if replay and replay.status == ReplayStatus.ANSWERED:
        return row._replace(cells=with_answer(row.cells, replay))
    if replay and replay.status == ReplayStatus.SKIPPED:
        return row._replace(outcome=scoring.unscored(scoring.MissingInput(f"Not replayed. {replay.error}")))
    cause = replay.error if replay else "The candidate could not be asked."
    failed = "task" if row.replay_id else "replay"
    return row._replace(outcome=scoring.unscored(CannotScore(f"The {failed} failed. {cause}")))


def result_of(
    job: RunJob, row: RowToScore, evaluator_id: int, outcome: ScoreOutcome, call_id: int | None = None
) -> NewResult:
    return {
        "run_id": job.run_id,
        "config_id": job.run.config_id,
        "row_id": row.row_id,
        "row_version_id": row.version_id,
        "trial": row.trial,
        "evaluator_id": evaluator_id,
        "call_id": call_id,
        "is_latest": False,
        **outcome,
    }
