"""Stores an experiment's answers as `Replay`s: those that its client posts, or an earlier run's.

Each write is under the run's lock, so the ids of a run's replays are in the order of their commits.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

from django.core.exceptions import ValidationError
from django.db import connection, transaction

from autopop import errors, limits
from autopop.db import clock
from autopop.evaluators.base import CannotScore
from autopop.evaluators.cells import tool_calls_of
from autopop.models import (
    ACTIVE_STATUSES,
    Dataset,
    EvaluationConfig,
    EvaluationRun,
    Replay,
    ReplayStatus,
)
from autopop.runs import commits, inputs
from autopop.runs.commits import NewReplay
from autopop.runs.experiments import cells
from autopop.runs.experiments.tasks import plan_of
from autopop.runs.scoring import MAX_REASON_LENGTH
from autopop.text import jsontext, personal_data

EMPTY = "The answer has neither an output nor tool calls."
NEVER_SENT = "The client sent no answer."
_NO_ANSWER = {
    **Replay.ERASED,
    "status": ReplayStatus.ERROR.value,
    "size": 0,
    "latency_ms": None,
    "tokens": None,
}

Answer = Mapping[str, Any]  # As the API takes it.


class Receipt(NamedTuple):
    stored: int
    repeated: int
    remaining: int


def longest_wait() -> str:
    """How long a run waits for its next answer, in words."""
    return "an hour" if limits.ANSWER_WAIT_SECONDS == 3600 else f"{limits.ANSWER_WAIT_SECONDS:,} seconds"


def add(run: EvaluationRun, answers: Sequence[Answer]) -> Receipt:
    """Store all of the answers or none. The first answer for each row and trial is the one that stays."""
    transcripts, versions = plan_of(run)["transcripts"], _versions(run, answers)
    paths = [path for each in run.evaluators.all() for path in each.column_mapping.values()]
    reads_transcript = transcripts and any(f"{inputs.CANDIDATE}.messages" in path for path in paths)
    recorded = inputs.recorded_cells(versions.values()) if reads_transcript else {}
    masks = Dataset.objects.values_list("masks", flat=True).get(pk=run.dataset_id)
    given: dict[tuple[int, int], NewReplay] = {}
    for answer in answers:
        version_id, trial = versions[answer["row_id"]], answer["trial"] or 1
        fields = _fields(answer, masks)
        if version_id in recorded and not fields["error"]:
            whole = (cells.transcript(recorded[version_id], path, fields) for path in transcripts)
            fields["messages"] = next(filter(None, whole), None)
            fields["size"] += len(jsontext.encode(fields["messages"]))
        place = {"run_id": run.pk, "row_id": answer["row_id"], "row_version_id": version_id, "trial": trial}
        given.setdefault((version_id, trial), cast(NewReplay, place | fields))
    with transaction.atomic():
        EvaluationConfig.with_deleted.filter(pk=run.config_id).lock_all()
        run = EvaluationRun.objects.locked().get(pk=run.pk)
        stored = run.replays.filter(row_version_id__among=versions.values()).values_list(
            "row_version", "trial"
        )
        new = [given[place] for place in sorted(given.keys() - set(stored))]
        if new and not run.is_active:
            problem = f"{run} is {run.status}, and takes no more answers. {run.error}".strip()
            raise ValidationError(problem, code=errors.CONFLICT)
        if new:
            run.answered_at = clock.now()
            run.save(update_fields=["answered_at"])
            commits.add_replays(run, new)
    return Receipt(len(new), len(answers) - len(new), run.task_count - run.replayed)


def _versions(run: EvaluationRun, answers: Sequence[Answer]) -> dict[int, int]:
    """The version that the run has of each answer's row. Raises ValidationError if one names no task."""
    versions = run.versions_of({each["row_id"] for each in answers})
    problems = {}
    for index, answer in enumerate(answers):
        if answer["row_id"] not in versions:
            problems[f"answers.{index}.row_id"] = f"{run} has no row {answer['row_id']}. Take it from a task."
        elif (answer["trial"] or 1) > run.trials or (answer["trial"] is None and run.trials > 1):
            problems[f"answers.{index}.trial"] = f"Give the task's trial, from 1 to {run.trials}."
    if problems:
        raise ValidationError(problems)
    return versions


def _fields(answer: Answer, masks: list[str]) -> dict[str, Any]:
    """Whatever is wrong with an answer's content is that row's error, so that it costs no other row."""
    try:
        content = _content(answer)
    except CannotScore as error:
        return _NO_ANSWER | {"error": personal_data.mask(str(error), masks)[:MAX_REASON_LENGTH]}
    measures = {"latency_ms": answer["latency_ms"], "tokens": answer["tokens"]}
    return (
        _NO_ANSWER
        | {"status": ReplayStatus.ANSWERED.value, "error": ""}
        | measures
        | (personal_data.mask(content, masks) if masks else content)
    )


def _content(answer: Answer) -> dict[str, Any]:
    if answer["error"]:
        raise CannotScore(answer["error"])
    size = len(jsontext.encode([answer["output"], answer["tool_calls"], answer["context"]]))
    if size > limits.MAX_TEXT_BYTES:
        raise CannotScore(f"The answer is over {limits.MAX_TEXT_BYTES:,} bytes (AUTOPOP_MAX_TEXT_BYTES).")
    output = "" if answer["output"] is None else jsontext.as_text(answer["output"])
    calls = tool_calls_of(answer["tool_calls"], "tool_calls") if answer["tool_calls"] else []
    if not output.strip() and not calls:
        raise CannotScore(EMPTY)
    tool_calls = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return {"output": output, "tool_calls": tool_calls, "context": answer["context"], "size": size}


def copy(earlier: EvaluationRun, run: EvaluationRun, *, asks_again: bool) -> None:
    """Give a new run the earlier one's answers. The caller locks the config.

    With `asks_again`, errors and missing answers are left as tasks. Otherwise they are the new run's errors.
    """
    fields = [field.column for field in Replay._meta.concrete_fields if field.name not in ("id", "run")]
    columns = ", ".join(f'"{column}"' for column in fields)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO autopop_replay (run_id, {columns}) SELECT %s, {columns} FROM autopop_replay "
            "WHERE run_id = %s AND NOT (%s AND status = 'error') ORDER BY row_version_id, trial",
            [run.pk, earlier.pk, asks_again],
        )
        run.replayed = cursor.rowcount
    run.save(update_fields=["replayed"])
    unanswerable = run.scoped_rows.filter(row__is_erased=True) if asks_again else run.scoped_rows.all()
    if run.replayed < run.task_count:
        _close_tasks(run, dict(unanswerable.values_list("pk", "row")))


def skip_erased(team_id: int, row_ids: Collection[int]) -> None:
    """Nobody can answer an erased row, so no experiment waits for it. The caller locks the team's configs."""
    runs = list(
        EvaluationRun.objects.locked().filter(team=team_id, is_experiment=True, status__in=ACTIVE_STATUSES)
    )
    for run in runs:
        _close_tasks(run, {pk: row_id for row_id, pk in run.versions_of(row_ids).items()})


def _close_tasks(run: EvaluationRun, row_of: Mapping[int, int]) -> None:
    """Store an error for each open task of these row versions. That of an erased row becomes a skip."""
    answered = set(run.replays.filter(row_version_id__among=row_of).values_list("row_version", "trial"))
    closed = [
        _NO_ANSWER
        | {"run_id": run.pk, "row_id": row_id, "row_version_id": pk, "trial": trial, "error": NEVER_SENT}
        for pk, row_id in row_of.items()
        for trial in range(1, run.trials + 1)
        if (pk, trial) not in answered
    ]
    commits.add_replays(run, cast(list[NewReplay], closed))
