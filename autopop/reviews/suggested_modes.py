"""Suggests failure modes: groups of similar notes, and of judges' reasons for failing rows.

A slow worker embeds and groups the texts, as a report. The report holds only ids. So it has nothing to erase
or mask, and whatever has since been deleted or put in a failure mode drops out of it at once.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet, Subquery, TextField, Value
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Coalesce, Left

from autopop.analysis import reports
from autopop.evaluators.judge import LlmJudge
from autopop.models import (
    EvaluationResult,
    FailureMode,
    Message,
    MessageRole,
    Note,
    ResultStatus,
    RowState,
    RunEvaluator,
    Team,
)
from autopop.models.traffic import message_content
from autopop.notes import store
from autopop.runs import judge_examples
from autopop.text import embeddings

MOST_READ = 500  # of notes, and of reasons
TEXT_LENGTH = 600
MIN_SIZE = 3
STEM_LENGTH = 5  # Words that start with the same five letters count as one, such as "cancel" and "cancelled".
_LONG_WORD = re.compile(r"\w{4,}")


@dataclass(frozen=True)
class IdGroups:
    """The largest group comes first, and in each the most typical member."""

    notes: list[list[int]]
    results: list[list[int]]
    unreadable: int


class Suggestions(NamedTuple):
    report: reports.ReportState[IdGroups]
    notes: list[list[Note]]
    results: list[list[EvaluationResult]]


def read(team: Team) -> Suggestions:
    notes, reasons = _texts(team)
    if max(len(notes), len(reasons)) < MIN_SIZE:
        return Suggestions(reports.ReportState(IdGroups([], [], 0)), [], [])
    stamp = [list(notes.items()), list(reasons.items())]
    # However few the texts are, only a worker may load the model.
    query = reports.Query(find_groups, team, stamp, reports.MAX_INLINE_RESULTS + 1, {"team_id": team.pk})
    report = query.read()
    if report.figures is None:
        return Suggestions(report, [], [])
    note_groups, result_groups = _among(report.figures.notes, notes), _among(report.figures.results, reasons)
    found_notes = Note.objects.for_display().filter(pk__among=notes).in_bulk()
    results = EvaluationResult.objects.select_related("evaluator", "row__dataset__team")
    found_results = results.filter(pk__among=reasons).in_bulk()
    return Suggestions(
        report,
        [[found_notes[pk] for pk in group if pk in found_notes] for group in note_groups],
        [[found_results[pk] for pk in group if pk in found_results] for group in result_groups],
    )


def find_groups(*, team_id: int) -> IdGroups:
    embedder, kinds = embeddings.load(), _texts(Team.objects.get(pk=team_id))
    notes, reasons = ({pk: text for pk, text in each.items() if embedder.can_read(text)} for each in kinds)
    unreadable = sum(map(len, kinds)) - len(notes) - len(reasons)
    note_requests = _requests(Note.objects.filter(pk__among=notes), session="session")
    reason_requests = _requests(EvaluationResult.objects.filter(pk__among=reasons), session="row__session")
    note_groups = _similar(notes, note_requests, embedder)
    return IdGroups(note_groups, _similar(reasons, reason_requests, embedder), unreadable)


@transaction.atomic
def note_reasons(mode: FailureMode, result_ids: Collection[int]) -> None:
    """Writes each of these results' reasons as a note on its row, in this failure mode."""
    if not result_ids:
        return
    # With these locks no erasure or mask can pass between reading a reason and storing its copy.
    Team.objects.lock(mode.team_id)
    mode.team.sources.lock_all()
    mode.team.datasets.lock_all()
    results = _failures(mode.team).filter(pk__among=result_ids).select_related("evaluator", "row__dataset")
    for result in results:
        use = RunEvaluator.objects.get(run=result.run_id, version__evaluator=result.evaluator)
        # A judge with examples may quote one, and erasing the example's row would not reach this note.
        reason = "failed this row." if judge_examples.ids_of(use.version) else f"said: {result.reason}"
        text = f"The judge {result.evaluator} {reason}"[: store.MAX_LENGTH]
        store.add_row_note(result.row, text=text, failure_modes=[mode.name])


def _texts(team: Team) -> tuple[dict[int, str], dict[int, str]]:
    """The newest notes and reasons that are in no failure mode, each by its id."""
    notes = team.notes.filter(failure_modes=None).order_by("-id").values_list("pk", Left("text", TEXT_LENGTH))
    failures = _failures(team).order_by("-run", "-row_version", "-id")
    reasons = failures.values_list("pk", Left("reason", TEXT_LENGTH))
    return dict(notes[:MOST_READ]), dict(reasons[:MOST_READ])


def _failures(team: Team) -> QuerySet[EvaluationResult]:
    """Judges' latest failures of recorded answers, on rows that are in no failure mode."""
    judges = list(team.evaluators.filter(current__kind=LlmJudge.kind).values_list("pk", flat=True))
    runs = team.runs.filter(candidate__isnull=True, config__deleted_at=None)
    is_grouped = Exists(Note.objects.filter(row=OuterRef("row"), failure_modes__isnull=False))
    failed = EvaluationResult.objects.filter(status=ResultStatus.SCORED, passed=False, is_latest=True)
    found = failed.filter(~is_grouped, run__in=runs, evaluator__in=judges, row__state=RowState.CURRENT)
    return found.exclude(reason="")


def _requests(records: QuerySet[Any], *, session: str) -> dict[int, str]:
    """What the user asked for, by each record's id: its row's input, or its session's first user message."""
    asked = Message.objects.filter(session=OuterRef(session), turn=1, role=MessageRole.USER, retired=False)
    first = Subquery(asked.order_by("position").values(text=message_content())[:1])
    in_row = KeyTextTransform("input", "row__version__cells")
    request = Coalesce(in_row, first, Value(""), output_field=TextField())
    return dict(records.values_list("pk", Left(request, TEXT_LENGTH)))


def _without_words_of(request: str, text: str) -> str:
    """For the request "Cancel my reservation", "Cancelled the reservation unasked" becomes "the unasked"."""
    stems = {word[:STEM_LENGTH].lower() for word in _LONG_WORD.findall(request)}
    rest = _LONG_WORD.sub(lambda word: "" if word[0][:STEM_LENGTH].lower() in stems else word[0], text)
    return " ".join(rest.split()) if _LONG_WORD.search(rest) else text


def _among(groups: list[list[int]], ids: Collection[int]) -> list[list[int]]:
    left = ([pk for pk in group if pk in ids] for group in groups)
    return [group for group in left if len(group) >= MIN_SIZE]


def _similar(
    texts: dict[int, str], requests: dict[int, str], embedder: embeddings.Embedder
) -> list[list[int]]:
    """Groups the texts as topics group conversations.

    Each is embedded twice, whole and without the words of the user's request. Whole texts alone are grouped
    by what users asked for, and not by what went wrong. The shortened ones alone say too little.
    """
    import numpy as np  # Only the worker pays for loading these.

    from autopop.topics import clustering

    if len(texts) < MIN_SIZE:
        return []
    ids = np.array(list(texts))
    shortened = [_without_words_of(requests.get(pk, ""), text) for pk, text in texts.items()]
    vectors = clustering.normalised(embedder.embed(list(texts.values())) + embedder.embed(shortened))
    points = clustering.normalised(vectors - clustering.mean_of(vectors))
    # Each text weighs enough for a few to make a group.
    labels, _ = clustering.group(points, np.full(len(ids), math.ceil(clustering.MIN_SESSIONS / MIN_SIZE)))
    groups = []
    for label in np.unique(labels[labels != clustering.NONE]):
        members = points[labels == label]
        groups.append(ids[labels == label][np.argsort(-members @ members.mean(axis=0))].tolist())
    return sorted(groups, key=len, reverse=True)
