"""Improves a judge from its reviews: drafts a version with examples, tests it, and accepts it.

1. `make_draft` copies a few of the judge's mistakes (`examples.py`), and lists the held-out rows.
2. `continue_test` scores those rows with the draft. It works for some seconds and stores each verdict, so the
   page or a client calls it until no row is left.
3. `figures` compares the draft with the current version, as for any other draft (`drafts.py`).
4. `accept` saves the settings as the judge's next version. To discard a draft is to delete it.
"""

import time
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, Q, QuerySet

from autopop.db import bulk, clock, leases
from autopop.evaluation.evaluators import save_evaluator
from autopop.evaluators.judge import MAX_EXAMPLES, LlmJudge
from autopop.models import Dataset, Evaluator, HeldOutRow, JudgeDraft, JudgeExample, Row, Team
from autopop.reviews import drafts, examples, scopes
from autopop.reviews.matching import ReviewedRow, cells_by_row, cells_of, current_versions, match_rows
from autopop.reviews.scopes import ReviewScope
from autopop.runs import judge_examples
from autopop.runs.inputs import are_same
from autopop.runs.scoring import ERROR, check_of
from autopop.text import personal_data

OUTDATED = "The judge or the config has changed since this draft was made. Make a new draft."


class Progress(NamedTuple):
    total: int
    left: int
    errors: int

    @property
    def tested(self) -> int:
        return self.total - self.left


def draft_of(scope: ReviewScope) -> QuerySet[JudgeDraft]:
    """A judge has at most one draft in a config."""
    return scope.config.drafts.filter(version__evaluator=scope.version.evaluator_id)


def is_outdated(draft: JudgeDraft, scope: ReviewScope) -> bool:
    now = scope.version.pk, scope.mapping, scope.config.candidate
    return (draft.version_id, draft.column_mapping, draft.candidate) != now


def progress_of(draft: JudgeDraft) -> Progress:
    counts = draft.rows.aggregate(
        total=Count("pk"),
        left=Count("pk", filter=Q(tested__isnull=True)),
        errors=Count("pk", filter=Q(has_error=True)),
    )
    return Progress(**counts)


def make_draft(scope: ReviewScope) -> JudgeDraft:
    """It replaces any earlier draft, and makes no calls. The judge keeps its newest examples."""
    judge, team_id = _judge_of(scope), scope.config.dataset.team_id
    cases = examples.cases_of(scope, judge)
    if not any(scope.version.pk in case.row.results for case in cases):
        raise ValidationError(
            f"Version {scope.version.number} has scored no reviewed row, so its mistakes are not known. "
            + ("Start a full run of the config first." if cases else "Review some rows first.")
        )
    present = list(judge_examples.stored(judge.examples, team_id=team_id))
    shown = {row_id for example in present for row_id in example.row_ids}
    held_out = [case for case in cases if case.is_held_out and shown.isdisjoint(case.row_ids)]
    picked = examples.pick(scope, judge, cases, present)
    if not picked:
        raise ValidationError(
            "There is no new mistake to learn from in the half of the reviewed rows that may be examples. "
            "Review more rows."
        )
    if not held_out:
        raise ValidationError(
            "No reviewed row is held out, so a draft could not be tested. Review more rows."
        )
    with transaction.atomic():
        # Erasure and masking hold this lock, so the text that is copied under it is what they left.
        Dataset.objects.lock(scope.config.dataset_id)
        rows = match_rows(scope, current_versions(scope, [case.row.row_id for case in picked]))
        if any(case.row not in rows for case in picked):
            raise ValidationError("The rows changed while the draft was being made. Try again.")
        draft_of(scope).delete()
        draft = scope.config.drafts.create(
            version=scope.version,
            column_mapping=scope.mapping,
            candidate=scope.config.candidate,
            example_ids=[],
            duplicates=sum(len(case.row_ids) - 1 for case in held_out),
        )
        new = examples.copies_of(scope, judge, picked)
        for example in new:
            example.draft = draft
        JudgeExample.objects.bulk_create(new)
        replaced = {row_id for case in picked for row_id in case.row_ids}
        kept = [example for example in present if example.row_id not in replaced]
        draft.example_ids = [example.pk for example in [*kept, *new][-MAX_EXAMPLES:]]
        draft.save(update_fields=["example_ids"])
        untested = {"draft_id": draft.pk, "has_error": False}
        bulk.insert(HeldOutRow, [{"row_id": case.row.row_id, **untested} for case in held_out])
    return draft


def continue_test(draft: JudgeDraft, scope: ReviewScope, *, seconds: float = drafts.SECONDS) -> None:
    """Tests more rows, and starts none after these seconds. If none is left, it tries the errors again.

    It raises ValidationError if it cannot go on, as when the budget is spent. What was tested is kept.
    """
    _check_current(draft, scope)
    if (leased := leases.claim(JudgeDraft.objects.filter(pk=draft.pk), task=None)) is None:
        raise ValidationError("This draft is being tested in another window or request. Try again shortly.")
    try:
        untested, deadline = draft.rows.filter(tested__isnull=True).order_by("pk"), time.monotonic() + seconds
        if not untested.exists():
            draft.rows.filter(has_error=True).update(tested=None, outcomes=None, has_error=False)
        tester = _tester(draft, scope)
        while batch := list(untested[: scope.config.max_concurrent]):
            _test_batch(tester, batch)
            if time.monotonic() > deadline or not leases.renew(leased, has_progressed=True):
                break
    finally:
        leases.release(leased)


def figures(draft: JudgeDraft, scope: ReviewScope) -> drafts.DraftTest:
    """On the tested rows whose reviews still hold, by those reviews as they now are."""
    tester = _tester(draft, scope)
    stored = {each.row_id: each for each in draft.rows.filter(outcomes__isnull=False)}
    rows = [row for row in match_rows(scope, current_versions(scope, stored)) if row.reviews]
    for row in rows:
        if _has_same_inputs(row, stored[row.row_id].tested):
            tester.count(row, *stored[row.row_id].outcomes)
    return tester.figures(has_more=draft.rows.filter(tested__isnull=True).exists())


@transaction.atomic
def accept(draft: JudgeDraft) -> Evaluator:
    Team.objects.lock(draft.config.dataset.team_id)
    Dataset.objects.filter(pk=draft.config.dataset_id).lock_all()
    if (found := JudgeDraft.objects.locked().filter(pk=draft.pk).first()) is None:
        raise ValidationError("This draft has been accepted, discarded or replaced.")
    scope = scopes.of_config(found.config).get(found.version.evaluator.name)
    if scope is None:
        raise ValidationError(OUTDATED)
    _check_current(found, scope)
    _judge_of(scope)
    if left := progress_of(found).left:
        raise ValidationError(f"Finish the test first. Held-out rows that are left: {left:,}.")
    found.new_examples.update(draft=None)
    found.delete()
    return save_evaluator(scope.evaluator, kind=LlmJudge.kind, settings=_settings(draft))


def _judge_of(scope: ReviewScope) -> LlmJudge:
    if not isinstance(judge := check_of(scope.version), LlmJudge):
        raise ValidationError(
            f"Only an LLM judge can learn from reviews, and “{scope.evaluator}” is not one."
        )
    if scope.version.pk != scope.evaluator.current_id:
        # Accepting a draft of that version would undo the judge's later edits in every other config.
        raise ValidationError(
            f"This config pins version {scope.version.number} of {scope.evaluator}, and only the current "
            "version can be improved. Unpin it, or use another config."
        )
    return judge


def _check_current(draft: JudgeDraft, scope: ReviewScope) -> None:
    if is_outdated(draft, scope):
        raise ValidationError(OUTDATED)


def _settings(draft: JudgeDraft) -> dict[str, Any]:
    return {**draft.version.settings, "examples": draft.example_ids}


def _tester(draft: JudgeDraft, scope: ReviewScope) -> drafts.Tester:
    return drafts.Tester(scope, LlmJudge.model_validate(_settings(draft)), scope.mapping)


def _identity(row: ReviewedRow) -> list[int | None]:
    """What was judged: the row's version, and the replay if there is one."""
    return [row.seen.version_id, row.seen.replay_id] if row.seen else []


def _has_same_inputs(row: ReviewedRow, tested: list[Any]) -> bool:
    """Whether the row's inputs are still those that were judged, although other cells may have changed."""
    if row.seen is None or tested == _identity(row):
        return row.seen is not None
    version_id, replay_id = tested
    before = cells_of([version_id], replay_id)[version_id]
    return are_same(row.seen.mapping.values(), before, cells_by_row([row])[row.row_id])


def _test_batch(tester: drafts.Tester, batch: list[HeldOutRow]) -> None:
    scope, started = tester.scope, clock.now()
    found = match_rows(scope, current_versions(scope, [each.row_id for each in batch]))
    rows = {row.row_id: row for row in found if row.reviews}
    scored = tester.score(list(rows.values()))
    with transaction.atomic():
        # A row may have been erased or masked during its call, and the reason may quote it.
        dataset = Dataset.objects.locked().filter(pk=scope.config.dataset_id).first()
        erased = Row.objects.filter(Q(is_erased=True) | Q(redacted_at__gt=started), pk__among=rows)
        erased_ids = set(erased.values_list("pk", flat=True))
        for each in batch:
            record = HeldOutRow.objects.filter(pk=each.pk)
            if dataset is None or each.row_id not in rows or each.row_id in erased_ids:
                record.update(tested=[])
            elif outcomes := scored.outcomes.get(each.row_id):
                record.update(
                    tested=_identity(rows[each.row_id]),
                    outcomes=personal_data.mask(list(outcomes), dataset.masks),
                    has_error=any(outcome["status"] == ERROR for outcome in outcomes),
                )
    if scored.failure:
        raise ValidationError(f"The test has stopped. {scored.failure}")
