"""Tests an evaluator's unsaved settings against its current version, on the same reviewed rows."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from autopop.analysis import stats
from autopop.evaluation import trial
from autopop.evaluation.mappings import REPLAY_DEFAULTS, checked_mapping
from autopop.evaluators import Check
from autopop.evaluators.base import Lane
from autopop.reviews.agreement import (
    AgreementCounter,
    VerdictPairs,
    VersionAgreement,
    agrees,
    consensus,
    outcome_of,
)
from autopop.reviews.matching import ReviewedRow, cells_of, current_versions, match_rows
from autopop.reviews.queues import shuffled
from autopop.reviews.scales import SCORE, Opinion, Scale
from autopop.reviews.scopes import ReviewScope
from autopop.runs.scoring import SCORED, ScoreOutcome, build_usable, check_of
from autopop.text import mapping

QUICK_ROWS = 500
SLOW_ROWS = 50
SECONDS = 40  # No more rows are started after this long.


class ChangedVerdict(NamedTuple):
    row_id: int
    people: Opinion
    current: Opinion
    draft: Opinion
    reason: str  # the draft's
    change: int  # 1 if the draft is nearer to people's verdict, -1 if it is further from it
    inputs: dict[str, Any]  # the draft's


@dataclass
class DraftTest:
    current: VersionAgreement
    draft: VersionAgreement
    tried: int
    has_more: bool  # there are more reviewed rows than were tried
    differences: list[ChangedVerdict]
    problems: list[str] = field(default_factory=list)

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
    kept = {name: path for name, path in scope.mapping.items() if name in draft.inputs}
    usual = checked_mapping(draft, None, defaults=REPLAY_DEFAULTS if scope.is_replay else None)
    columns = checked_mapping(draft, usual | kept | (column_mapping or {}))
    is_quick = draft.lane == check_of(scope.version).lane == Lane.QUICK
    reviewed, has_more = _sample(scope, QUICK_ROWS if is_quick else SLOW_ROWS)
    tester = _Tester(scope, draft, columns)
    deadline, at_once = time.monotonic() + SECONDS, SLOW_ROWS if is_quick else scope.config.max_concurrent
    for start in range(0, len(reviewed), at_once):
        try:
            if time.monotonic() > deadline:
                raise ValidationError(f"It stopped after {SECONDS} seconds.")
            tester.try_on(reviewed[start : start + at_once])
        except ValidationError as error:
            if not start:
                raise
            tester.problems |= dict.fromkeys(error.messages)
            break
    return DraftTest(
        current=tester.before.figures(scope.version.number),
        draft=tester.after.figures(scope.version.number + 1),
        tried=tester.tried,
        has_more=has_more or tester.tried < len(reviewed),
        differences=sorted(tester.differences, key=lambda each: each.change),
        problems=list(tester.problems)[:3],
    )


class _Tester:
    def __init__(self, scope: ReviewScope, draft: Check, columns: dict[str, str]) -> None:
        self.scope, self.draft, self.columns, self.scale = scope, draft, columns, Scale.of(draft)
        self.before, self.after, self.tried = AgreementCounter(), AgreementCounter(), 0
        self.differences: list[ChangedVerdict] = []
        self.problems: dict[str, None] = {}

    def try_on(self, reviewed: list[ReviewedRow]) -> None:
        cells = _cells(reviewed)
        current = {row.row_id: known for row in reviewed if (known := self._stored(row))}
        lacking = {pk: each for pk, each in cells.items() if pk not in current}
        current |= self._score(check_of(self.scope.version), self.scope.mapping, lacking)
        drafted = self._score(self.draft, self.columns, cells)
        for row in reviewed:
            self._count(row, current[row.row_id], drafted[row.row_id], cells[row.row_id])

    def _stored(self, row: ReviewedRow) -> ScoreOutcome | None:
        result, reviews = row.results.get(self.scope.version.pk, (None, None))
        if result is None or not reviews or result.status != SCORED:
            return None
        passed, score, label = result.opinion
        return ScoreOutcome(status=SCORED, passed=passed, score=score, label=label, reason="")

    def _score(
        self, check: Check, columns: dict[str, str], rows: dict[int, dict[str, Any]]
    ) -> dict[int, ScoreOutcome]:
        tried = trial.try_on(check, columns, rows, team_id=self.scope.config.dataset.team_id)
        return {each.row_id: each.result for each in tried}

    def _count(self, row: ReviewedRow, old: ScoreOutcome, new: ScoreOutcome, cells: dict[str, Any]) -> None:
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
            people = consensus(opinions, self.scope.scale)
            change = _change(before, after)
            inputs = mapping.apply(self.columns, cells)
            self.differences.append(
                ChangedVerdict(row.row_id, people, was, now, new["reason"], change, inputs)
            )


def _change(before: VerdictPairs, after: VerdictPairs) -> int:
    was, now = agrees(before), agrees(after)
    if was is not None and now is not None:
        return now - was
    if SCORE not in before or SCORE not in after:
        return 0
    old, new = (abs(pairs[SCORE][0] - pairs[SCORE][1]) for pairs in (before, after))
    return int(new < old) - int(new > old)


def _sample(scope: ReviewScope, size: int) -> tuple[list[ReviewedRow], bool]:
    """Some reviewed rows, and whether there are more. They are the same each time, so drafts compare."""
    places = scope.reviews.annotate(place=shuffled("row")).order_by("place").values_list("place", "row")
    reviewed: list[ReviewedRow] = []
    found = list(places[: 2 * size])
    while found and len(reviewed) <= size:
        order = {row_id: place for place, row_id in found}
        holding = [row for row in match_rows(scope, current_versions(scope, order)) if row.reviews]
        reviewed += sorted(holding, key=lambda row: order[row.row_id])
        found = list(places.filter(place__gt=found[-1][0])[:5000]) if len(reviewed) <= size else []
    return reviewed[:size], len(reviewed) > size


def _cells(reviewed: list[ReviewedRow]) -> dict[int, dict[str, Any]]:
    seen = {row.row_id: row.seen for row in reviewed if row.seen}
    found = {
        replay_id: cells_of(
            [each.version_id for each in seen.values() if each.replay_id == replay_id], replay_id
        )
        for replay_id in {each.replay_id for each in seen.values()}
    }
    return {row_id: found[each.replay_id][each.version_id] for row_id, each in seen.items()}
