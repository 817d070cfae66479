"""Lists what an experiment's client has yet to answer."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import cast

from django.core.exceptions import ValidationError
from django.db.models import Count, OuterRef, Subquery
from django.db.models.functions import Coalesce

from autopop import limits
from autopop.datasets import histories
from autopop.db import batches
from autopop.db.paging import Page
from autopop.models import EvaluationRun, RowVersion
from autopop.runs.experiments import cells
from autopop.runs.experiments.mappings import ClientCandidate
from autopop.runs.inputs import Cells, recorded_cells

Place = tuple[int, int]  # A row version's id and a trial. Tasks are listed in this order.


@dataclass
class Task:
    row_id: int
    trial: int
    cells: Cells


def plan_of(run: EvaluationRun) -> ClientCandidate:
    """Raises ValidationError unless the run is an experiment."""
    if not run.is_experiment:
        raise ValidationError(f'{run} takes no answers. Start a run with "answers": "client".')
    return cast(ClientCandidate, run.candidate)


def page(run: EvaluationRun, *, cursor: str, limit: int) -> Page[Task]:
    """A run that has ended has no tasks."""
    plan_of(run)
    found = _unanswered(run, after=_read_cursor(cursor), limit=limit + 1) if run.is_active else []
    versions = RowVersion.objects.filter(pk__among={pk for pk, _ in found})
    sized = list(versions.values_list("pk", "row", "size", "history__total_size"))
    row_ids = {pk: row_id for pk, row_id, _, _ in sized}
    sizes = {pk: size + (history_size or 0) for pk, _, size, history_size in sized}
    places = batches.first_batch(
        found[:limit], size=lambda each: sizes[each[0]], budget=limits.MAX_PAGE_BYTES
    )
    handed = cells_of(run, {pk for pk, _ in places})
    after = "{}-{}".format(*places[-1]) if len(places) < len(found) else None
    return Page([Task(row_ids[pk], trial, handed[pk]) for pk, trial in places], next=after, previous=None)


def cells_of(run: EvaluationRun, version_ids: Collection[int]) -> dict[int, Cells]:
    """The cells that the client is handed, by version id."""
    plan = plan_of(run)
    return {
        pk: cells.for_task(whole, withheld=plan["withheld"], transcripts=plan["transcripts"])
        for pk, whole in histories.with_whole_history(recorded_cells(version_ids))
    }


def _unanswered(run: EvaluationRun, *, after: Place, limit: int) -> list[Place]:
    its_answers = run.replays.filter(row_version=OuterRef("row_version")).values("row_version")
    answer_count = Coalesce(Subquery(its_answers.annotate(count=Count("*")).values("count")), 0)
    ahead = run.scope.filter(row_version__gte=after[0]).alias(answers=answer_count)
    # The first row may have no task past the cursor, so one more is read.
    open_rows = ahead.filter(answers__lt=run.trials).order_by("row_version")[: limit + 1]
    version_ids = list(open_rows.values_list("row_version", flat=True))
    answered = set(run.replays.filter(row_version_id__among=version_ids).values_list("row_version", "trial"))
    places = ((pk, trial) for pk in version_ids for trial in range(1, run.trials + 1))
    found = list(islice((place for place in places if place > after and place not in answered), limit))
    if len(found) < limit < len(version_ids):
        # Answers came between the two queries. A short page would pass for the last.
        return found + _unanswered(run, after=(version_ids[-1], run.trials), limit=limit - len(found))
    return found


def _read_cursor(cursor: str) -> Place:
    if not (found := re.fullmatch(r"(\d{1,18})-(\d{1,5})", cursor or "0-0")):
        problem = "This cursor does not belong to this list. Leave it out to start from the first page."
        raise ValidationError({"cursor": problem})
    return int(found[1]), int(found[2])
