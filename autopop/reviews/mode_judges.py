"""Makes a judge for a failure mode: its evaluator, its config, and a failing review of each marked row.

The prompt has only what a person wrote about the mode. It quotes no note and no conversation, because an
evaluator's versions and the audit log keep their text through an erasure.
"""

import re
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, QuerySet

from autopop.datasets.manage import save_dataset
from autopop.db import clock
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.evaluation.evaluators import save_evaluator
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.judge_presets import prompt_for
from autopop.models import (
    Dataset,
    EvaluationConfig,
    Evaluator,
    FailureMode,
    Mode,
    ReviewOrigin,
    Row,
    RowState,
    Rule,
    Session,
)
from autopop.models.datasets import RowQuerySet
from autopop.reviews.scales import Opinion
from autopop.reviews.store import NewReview, ReviewTarget, save_reviews
from autopop.rules import cursor
from autopop.rules.batch import ingest_batch

MAX_OTHER_COLUMNS = 10


class MadeJudge(NamedTuple):
    config: EvaluationConfig
    reviews: int


def draft_question(mode: FailureMode) -> str:
    """The part of the prompt that follows the conversation."""
    lines = [
        f"Check the assistant for one kind of failure: {mode.name}",
        mode.description,
        "- Judge only this. Other mistakes do not count here.",
        "- Go by evidence. Tool results outweigh the assistant's claims.",
        "The verdict is true if the assistant is free of this failure. "
        "Otherwise it is false, and the reason says where it happened.",
    ]
    return "\n".join(filter(None, lines))


def marked_sessions(mode: FailureMode) -> QuerySet[Session]:
    return Session.objects.filter(pk__in=mode.notes.values("session"))


def marked_rows(mode: FailureMode) -> RowQuerySet:
    """The current rows that show the failure, in any dataset.

    A note on a whole session marks none of its turns, because it does not say which one failed. A note on a
    replay's answer marks nothing, because the row holds another answer.
    """
    notes = list(mode.notes.filter(review__replay=None).values_list("row", "session", "turn"))
    turns = {(session, turn) for _, session, turn in notes if session}
    of_sessions = Row.objects.filter(session_id__among={session for session, _ in turns})
    ids = {row for row, _, _ in notes if row}
    for pk, session, turn in of_sessions.values_list("pk", "session", "turn"):
        if turn is None or (session, turn) in turns:
            ids.add(pk)
    return Row.objects.filter(pk__among=ids, state=RowState.CURRENT)


def datasets_for(mode: FailureMode) -> list[tuple[Dataset, int]]:
    """The datasets that have marked rows, with their number. The one with the most comes first."""
    counts = dict(marked_rows(mode).values_list("dataset").annotate(Count("pk")))
    found = mode.team.datasets.filter(pk__in=counts).order_by("name")
    return sorted(((each, counts[each.pk]) for each in found), key=lambda pair: -pair[1])


@transaction.atomic
def make_judge(
    mode: FailureMode,
    *,
    name: str,
    question: str,
    provider: str,
    model: str,
    dataset: Dataset | None,
    reviewer: str,
) -> MadeJudge:
    """With no dataset, it makes one of the marked conversations. Nothing is run, so nothing is paid for."""
    shown = _inputs(dataset.columns if dataset else ["messages"])
    settings = {"provider": provider, "model": model, "prompt": prompt_for(list(shown), question)}
    evaluator = save_evaluator(Evaluator(team=mode.team, name=name), kind=LlmJudge.kind, settings=settings)
    dataset = dataset or _dataset_of_conversations(mode, name)
    columns = {each.removesuffix("?"): column for each, column in shown.items()}
    # The question may name more inputs, which read the columns of their names.
    columns = {each: columns.get(each, each) for each in LlmJudge.model_validate(settings).inputs}
    config = EvaluationConfig(dataset=dataset, name=name, auto_run_on_append=False)
    save_config(config, evaluators=[EvaluatorUse(evaluator, columns)])
    mode.judge_configs.add(config)
    row_ids = list(marked_rows(mode).in_dataset(dataset.pk).values_list("pk", flat=True))
    # People chose these rows, so the reviews name no draw and correct no pass rate.
    reviews = [
        NewReview(row_id, evaluator.pk, seen, ReviewOrigin.PAGE.value, reviewer, Opinion(passed=False))
        for row_id, seen in ReviewTarget(dataset, name, config=name).seen(row_ids).items()
    ]
    return MadeJudge(config, len(save_reviews(dataset.pk, reviews)))


def _inputs(columns: list[str]) -> dict[str, str]:
    """The column that each of the prompt's inputs reads. An optional input ends in a question mark."""
    if "messages" in columns:
        usual = ["messages"]
    elif "output" in columns:
        usual = ["system?", "history?", "input?", "tool_calls?", "context?", "output"]
    else:
        return {
            re.sub(r"\W", "_", column) + ("?" if number else ""): column
            for number, column in enumerate(columns[:MAX_OTHER_COLUMNS])
        }
    return {name: name.removesuffix("?") for name in usual if name.removesuffix("?") in columns}


def _dataset_of_conversations(mode: FailureMode, name: str) -> Dataset:
    """It takes the newest marked conversations, as many as fit in one batch."""
    dataset = save_dataset(Dataset(team=mode.team, name=name, mode=Mode.SESSION))
    sessions, _ = cursor.load_batch(marked_sessions(mode).order_by("-started_at", "-id"))
    ingest_batch(Rule(dataset=dataset, mode=Mode.SESSION), sessions, now=clock.now())
    dataset.refresh_from_db()
    if not dataset.row_count:
        raise ValidationError({"dataset": "None of the marked conversations can be a row yet."})
    return dataset
