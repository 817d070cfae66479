"""What a run's evaluators see of a row: its recorded cells and, in a replay, the candidate's answer."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from autopop.models import EvaluationRun, Replay, ReplayStatus, RowVersion
from autopop.text import jsontext, mapping

Cells = dict[str, Any]

CANDIDATE = "candidate"
ANSWER_FIELDS = ("output", "tool_calls", "context", "latency_ms", "tokens")


def recorded_cells(version_ids: Collection[int]) -> dict[int, Cells]:
    return dict(RowVersion.objects.filter(pk__among=version_ids).values_list("pk", "cells"))


def cells_seen(run: EvaluationRun, version_ids: Collection[int]) -> dict[int, Cells]:
    """By the version's id. `candidate` is absent from a row that the candidate has not answered."""
    recorded = recorded_cells(version_ids)
    if not run.is_replay:
        return recorded
    replays = replays_of(run, recorded)
    return {pk: with_answer(cells, replays.get(pk)) for pk, cells in recorded.items()}


def replays_of(run: EvaluationRun, version_ids: Collection[int]) -> dict[int, Replay]:
    found = run.replays.filter(row_version_id__among=version_ids) if run.is_replay else ()
    return {replay.row_version_id: replay for replay in found}


def answer_sizes(run: EvaluationRun, version_ids: Collection[int]) -> dict[int, int]:
    found = run.replays.filter(row_version_id__among=version_ids)
    return dict(found.values_list("row_version", "size")) if run.is_replay else {}


def are_same(paths: Iterable[str], one: Cells, other: Cells) -> bool:
    # They are compared as JSON, because to Python 1 and true are equal.
    return all(
        jsontext.encode_sorted(mapping.resolve(path, one))
        == jsontext.encode_sorted(mapping.resolve(path, other))
        for path in paths
    )


def with_answer(recorded: Mapping[str, Any], replay: Replay | None) -> Cells:
    cells = {name_in_replay(name, recorded): value for name, value in recorded.items()}
    if replay and replay.status == ReplayStatus.ANSWERED:
        cells[CANDIDATE] = {name: getattr(replay, name) for name in ANSWER_FIELDS}
    return cells


def name_in_replay(column: str, columns: Collection[str]) -> str:
    """A dataset's own `candidate` column steps aside, so that it cannot pass for the fresh answer."""
    if column.partition(".")[0] != CANDIDATE:
        return column
    while (column := f"recorded_{column}") in columns:
        pass
    return column
