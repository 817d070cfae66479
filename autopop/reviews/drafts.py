"""Tests an evaluator's unsaved settings against its current version, on the same reviewed rows."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from autopop.analysis import stats
from autopop.evaluation import trial
from autopop.evaluation.mappings import checked_mapping, replay_defaults
from autopop.evaluators import Check
from autopop.evaluators.base import Lane
from autopop.reviews.agreement import (
    AgreementCounter,
    ClassRates,
    VerdictPairs,
    VersionAgreement,
    agrees,
    class_rates,
    consensus,
    outcome_of,
)
from autopop.reviews.matching import ReviewedRow, cells_by_row, current_versions, match_rows
from autopop.reviews.queues import shuffled
from autopop.reviews.scales import SCORE, Opinion, Scale
from autopop.reviews.scopes import ReviewScope
from autopop.runs import judge_examples
from autopop.runs.scoring import SCORED, ScoreOutcome, build_usable, check_of, refuse_problems
from autopop.text import mapping

QUICK_ROWS = 500
SLOW_ROWS = 50
LISTED_DIFFERENCES = 50
SECONDS = 40  # No more rows are started after this long.


class ChangedVerdict(NamedTuple):
    row_id: int
    people: Opinion
    current: Opinion
    draft: Opinion
    reason: str  # the draft's
    change: int  # 1 if the draft is nearer to people's verdict, -1 if it is further from it
    inputs: dict[str, Any]  # the draft's, if the row is among those listed


class Scored(NamedTuple):
    outcomes: dict[int, tuple[ScoreOutcome, ScoreOutcome]]  # the current version's and the draft's, by row id
    failure: str  # the provider's error, if it answered for none of the rows


@dataclass
class DraftTest:
    current: VersionAgreement
    draft: VersionAgreement
    tried: int
    has_more: bool  # there are more reviewed rows than were tried
    differences: list[ChangedVerdict]
    problems: list[str]
    examples: int = 0  # reviewed rows that were not tried, because either version has them as examples

    @property
    def listed(self) -> list[ChangedVerdict]:
        return self.differences[:LISTED_DIFFERENCES]

    @property
    def class_rates(self) -> list[ClassRates | None]:
        return [class_rates(self.current), class_rates(self.draft)]

    @property
    def fixed(self) -> int:
        return sum(each.change > 0 for each in self.differences)

    @property
    def broken(self) -> int:
        return sum(each.change < 0 for each in self.differences)

    @property
    def chance(self) -> float:
        """The p-value: how often two equally good versions would be this far apart."""
        return stats.sign_test(self.fixed, self.broken)

    @property
    def is_clear(self) -> bool:
        return stats.is_beyond_chance(self.fixed, self.broken)


def try_draft(
    scope: ReviewScope, *, kind: str, settings: dict[str, Any], column_mapping: dict[str, str] | None = None
) -> DraftTest:
    """Score a sample of reviewed rows with both versions. A row counts only if both give a verdict."""
    draft = build_usable(kind, settings)
    refuse_problems(draft)
    kept = {name: path for name, path in scope.mapping.items() if name in draft.inputs}
    defaults = replay_defaults(scope.config.dataset) if scope.is_replay else None
    usual = checked_mapping(draft, None, defaults=defaults)
    columns = checked_mapping(draft, usual | kept | (column_mapping or {}))
    is_quick = draft.lane == check_of(scope.version).lane == Lane.QUICK
    example_ids = {*judge_examples.ids_of(scope.version), *getattr(draft, "examples", ())}
    shown = judge_examples.rows_of(example_ids, dataset_id=scope.config.dataset_id)
    reviewed, has_more = _sample(scope, QUICK_ROWS if is_quick else SLOW_ROWS, leaving_out=shown)
    tester = Tester(scope, draft, columns)
    deadline, at_once = time.monotonic() + SECONDS, SLOW_ROWS if is_quick else scope.config.max_concurrent
    for start in range(0, len(reviewed), at_once):
        try:
            if time.monotonic() > deadline:
                raise ValidationError(f"It stopped after {SECONDS} seconds.")
            batch = reviewed[start : start + at_once]
            outcomes = tester.score(batch).outcomes
        except ValidationError as error:
            if not start:
                raise
            tester.problems |= dict.fromkeys(error.messages)
            break
        for row in batch:
            if row.row_id in outcomes:
                tester.count(row, *outcomes[row.row_id])
    return replace(tester.figures(has_more=has_more or tester.tried < len(reviewed)), examples=len(shown))


class Tester:
    """Scores reviewed rows with a draft and the current version, and counts how each agrees with people."""

    def __init__(self, scope: ReviewScope, draft: Check, columns: dict[str, str]) -> None:
        self.scope, self.draft, self.columns, self.scale = scope, draft, columns, Scale.of(draft)
        self.before, self.after, self.tried = AgreementCounter(), AgreementCounter(), 0
        self.differences: list[tuple[ChangedVerdict, ReviewedRow]] = []
        self.problems: dict[str, None] = {}

    def score(self, reviewed: list[ReviewedRow]) -> Scored:
        """It leaves out the rows that the team's limits had no room for."""
        cells = cells_by_row(reviewed)
        drafted = self._try(self.draft, self.columns, cells)
        current = {row.row_id: known for row in reviewed if (known := self._stored(row))}
        lacking = {pk: cells[pk] for pk in drafted if pk not in current}
        tried = self._try(check_of(self.scope.version), self.scope.mapping, lacking)
        current |= {pk: each.result for pk, each in tried.items()}
        outcomes = {pk: (current[pk], each.result) for pk, each in drafted.items() if pk in current}
        unanswered = [each.result["reason"] for each in drafted.values() if each.is_unanswered]
        return Scored(outcomes, unanswered[0] if unanswered and len(unanswered) == len(drafted) else "")

    def count(self, row: ReviewedRow, old: ScoreOutcome, new: ScoreOutcome) -> None:
        self.tried += 1
        opinions = [review.opinion for review in row.reviews]
        was, now = (Opinion(each["passed"], each["score"], each["label"]) for each in (old, new))
        before = outcome_of(old["status"], was, opinions, self.scope.scale)
        after = outcome_of(new["status"], now, opinions, self.scale)
        if isinstance(before, str) or isinstance(after, str):
            self.problems |= {each["reason"]: None for each in (old, new) if each["status"] != SCORED}
            for counts, outcome in ((self.before, before), (self.after, after)):
                if isinstance(outcome, str):
                    counts.add(outcome)
            return
        self.before.add(before)
        self.after.add(after)
        if before != after:
            people, change = consensus(opinions, self.scope.scale), _change(before, after)
            self.differences.append(
                (ChangedVerdict(row.row_id, people, was, now, new["reason"], change, {}), row)
            )

    def figures(self, *, has_more: bool) -> DraftTest:
        differences = sorted(self.differences, key=lambda each: each[0].change)
        cells = cells_by_row(row for _, row in differences[:LISTED_DIFFERENCES])
        for verdict, _ in differences[:LISTED_DIFFERENCES]:
            verdict.inputs.update(mapping.apply(self.columns, cells[verdict.row_id]))
        return DraftTest(
            current=self.before.figures(self.scope.version.number),
            draft=self.after.figures(self.scope.version.number + 1),
            tried=self.tried,
            has_more=has_more,
            differences=[verdict for verdict, _ in differences],
            problems=list(self.problems)[:3],
        )

    def _stored(self, row: ReviewedRow) -> ScoreOutcome | None:
        result, reviews = row.results.get(self.scope.version.pk, (None, None))
        if result is None or not reviews or result.status != SCORED:
            return None
        passed, score, label = result.opinion
        return ScoreOutcome(status=SCORED, passed=passed, score=score, label=label, reason="")

    def _try(
        self, check: Check, columns: dict[str, str], rows: dict[int, dict[str, Any]]
    ) -> dict[int, trial.TrialResult]:
        tried = trial.try_on(check, columns, rows, team_id=self.scope.config.dataset.team_id)
        self.problems |= {each.result["reason"]: None for each in tried if not each.was_tried}
        return {each.row_id: each for each in tried if each.was_tried}


def _change(before: VerdictPairs, after: VerdictPairs) -> int:
    was, now = agrees(before), agrees(after)
    if was is not None and now is not None:
        return now - was
    if SCORE not in before or SCORE not in after:
        return 0
    old, new = (abs(pairs[SCORE][0] - pairs[SCORE][1]) for pairs in (before, after))
    return int(new < old) - int(new > old)


def _sample(scope: ReviewScope, size: int, *, leaving_out: set[int]) -> tuple[list[ReviewedRow], bool]:
    """Some reviewed rows, and whether there are more. They are the same each time, so drafts compare."""
    reviews = scope.reviews.exclude(row_id__among=leaving_out)
    places = reviews.annotate(place=shuffled("row")).order_by("place").values_list("place", "row")
    reviewed: list[ReviewedRow] = []
    found = list(places[: 2 * size])
    while found and len(reviewed) <= size:
        order = {row_id: place for place, row_id in found}
        holding = [row for row in match_rows(scope, current_versions(scope, order)) if row.reviews]
        reviewed += sorted(holding, key=lambda row: order[row.row_id])
        found = list(places.filter(place__gt=found[-1][0])[:5000]) if len(reviewed) <= size else []
    return reviewed[:size], len(reviewed) > size
