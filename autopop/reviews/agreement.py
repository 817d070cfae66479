"""How often each version of an evaluator agrees with people.

Each reviewed row counts once. Its reviewers' verdicts are merged into a consensus, which is paired with the
evaluator's verdict. For example, reviews of pass, pass and fail against a result of fail give the pair
("pass", "fail") in the confusion matrix. Reviews of pass and fail are a tie, and the row is left out as
`split`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from django.db.models import Count, Exists, OuterRef, QuerySet, Sum

from autopop.analysis import reports, stats
from autopop.models import EvaluationConfig, EvaluatorVersion, Review
from autopop.reviews import scopes
from autopop.reviews.matching import ReviewedRow, reviewed_rows
from autopop.reviews.scales import LABEL, PASSED, SCORE, Opinion, Scale
from autopop.runs import judge_examples
from autopop.runs.scoring import ERROR, SCORED, SKIPPED

T = TypeVar("T")

# Why a reviewed row is left out, besides an error or a skip: it has no result, its reviewers are tied, or
# their verdict cannot be compared with the evaluator's, such as a label against a score.
UNSCORED, SPLIT, UNLIKE = "unscored", "split", "unlike"
REASONS = (ERROR, SKIPPED, UNSCORED, SPLIT, UNLIKE)
# The version was shown the right verdict on this row. Only a version with such rows has this count.
EXAMPLE = "example"
# A review and its results take about as long to read as this many results do in SQL.
REVIEW_COST = 5

VerdictPairs = dict[str, tuple[Any, Any]]  # for each verdict type, people's value and the evaluator's


@dataclass
class MatrixCell:
    people: str
    evaluator: str
    rows: int


@dataclass
class ConfusionMatrix:
    aspect: str
    rows: int
    accuracy: float | None
    interval: tuple[float, float] | None
    kappa: float | None
    cells: list[MatrixCell]


@dataclass
class VersionAgreement:
    """One version's figures. Accuracy and kappa are those of the first matrix, which has the most rows."""

    version: int
    reviewed: int
    accuracy: float | None
    kappa: float | None
    matrices: list[ConfusionMatrix]
    score_pairs: int
    pearson: float | None
    spearman: float | None
    left_out: dict[str, int]


class ClassRates(NamedTuple):
    """The figures of pass or fail over all reviews, with no weights."""

    people_passed: int
    people_failed: int
    true_positive_rate: float | None
    true_negative_rate: float | None
    always_passing: float  # the accuracy of an evaluator that passes every row


@dataclass
class Agreement:
    versions: list[VersionAgreement]  # the current one, then the earlier ones that scored a reviewed row
    outdated: int


@dataclass
class AgreementCounter:
    pairs: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    left_out: Counter[str] = field(default_factory=Counter)
    reviewed: int = 0

    def add(self, outcome: VerdictPairs | str) -> None:
        if isinstance(outcome, str):
            self.left_out[outcome] += 1
            return
        self.reviewed += 1
        for aspect, pair in outcome.items():
            self.pairs[aspect][pair] += 1

    def figures(self, version: int) -> VersionAgreement:
        matrices = [_matrix(aspect, self.pairs[aspect]) for aspect in (LABEL, PASSED) if self.pairs[aspect]]
        matrices.sort(key=lambda matrix: -matrix.rows)
        scores = self.pairs[SCORE]
        return VersionAgreement(
            version=version,
            reviewed=self.reviewed,
            accuracy=matrices[0].accuracy if matrices else None,
            kappa=matrices[0].kappa if matrices else None,
            matrices=matrices,
            score_pairs=scores.total(),
            pearson=stats.pearson(scores),
            spearman=stats.spearman(scores),
            left_out=dict.fromkeys(REASONS, 0) | self.left_out,
        )


def consensus(opinions: Sequence[Opinion], scale: Scale) -> Opinion:
    """The majority's pass or fail and label, each left out if it is tied, and the mean score."""
    if len(opinions) == 1:
        return Opinion(scale.passes(opinions[0]), *opinions[0][1:])
    scores = [each.score for each in opinions if each.score is not None]
    spellings = {each.label.casefold(): each.label for each in opinions}
    return Opinion(
        _majority([passed for passed in map(scale.passes, opinions) if passed is not None]),
        fmean(scores) if scores else None,
        spellings.get(_majority([each.label.casefold() for each in opinions if each.label]) or "", ""),
    )


def paired(people: Opinion, judge: Opinion, *, lower_is_better: bool = False) -> VerdictPairs:
    pairs: VerdictPairs = {}
    if people.label and judge.label:
        pairs[LABEL] = people.label.casefold(), judge.label.casefold()
    if people.passed is not None and judge.passed is not None:
        pairs[PASSED] = ("pass" if people.passed else "fail"), ("pass" if judge.passed else "fail")
    if judge.score is not None and people.score is not None:
        pairs[SCORE] = people.score, judge.score
    elif judge.score is not None and judge.passed is None and people.passed is not None:
        # A pass stands for the good end of the scale, so that agreement gives a positive correlation.
        pairs[SCORE] = float(people.passed != lower_is_better), judge.score
    return pairs


def agrees(pairs: VerdictPairs) -> bool | None:
    """Whether the label or the pass or fail is the same. It is None if there are only scores."""
    pair = pairs.get(LABEL) or pairs.get(PASSED)
    return pair[0] == pair[1] if pair else None


def class_rates(figures: VersionAgreement) -> ClassRates | None:
    cells = [cell for matrix in figures.matrices if matrix.aspect == PASSED for cell in matrix.cells]
    rows = Counter({(cell.people, cell.evaluator): cell.rows for cell in cells})
    passed, failed = (rows[people, "pass"] + rows[people, "fail"] for people in ("pass", "fail"))
    if not cells:
        return None
    true_positive_rate = rows["pass", "pass"] / passed if passed else None
    true_negative_rate = rows["fail", "fail"] / failed if failed else None
    return ClassRates(passed, failed, true_positive_rate, true_negative_rate, passed / (passed + failed))


def _majority(votes: list[T]) -> T | None:
    top = Counter(votes).most_common(2)
    return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None


def outcome_of(status: str, judge: Opinion, opinions: list[Opinion], scale: Scale) -> VerdictPairs | str:
    """What a row adds to the figures, or why it adds nothing."""
    if status != SCORED:
        return status
    if pairs := paired(consensus(opinions, scale), judge, lower_is_better=scale.lower_is_better):
        return pairs
    is_tied = any(not each.is_given or paired(consensus([each], scale), judge) for each in opinions)
    return SPLIT if is_tied else UNLIKE


def of_config(config_id: int) -> dict[str, Agreement]:
    config = EvaluationConfig.with_deleted.get(pk=config_id)
    reviews = Review.objects.filter(dataset=config.dataset_id, evaluator=OuterRef("evaluator"))
    reviewed = set(config.evaluators.filter(Exists(reviews)).values_list("evaluator", flat=True))
    return {
        name: _of_scope(scope)
        if scope.evaluator.pk in reviewed
        else Agreement([AgreementCounter().figures(scope.version.number)], outdated=0)
        for name, scope in scopes.of_config(config).items()
    }


def rows_behind(config_id: int, evaluator: str, version: int, part: list[str]) -> list[int]:
    """The ids of the rows in a cell, `[aspect, people's, evaluator's]`, or left out for a `[reason]`."""
    scope = scopes.of_config(EvaluationConfig.with_deleted.get(pk=config_id)).get(evaluator)
    if scope is None:
        return []
    versions, ids = _VersionScales(scope, scope.evaluator.versions.filter(number=version)), []
    for row in reviewed_rows(scope):
        for _, outcome in versions.outcomes(row):
            found = [outcome] if isinstance(outcome, str) else [part[0], *outcome.get(part[0], [None])]
            if found == part:
                ids.append(row.row_id)
    return ids


def query(function: Callable[..., T], config: EvaluationConfig, **arguments: Any) -> reports.Query[T]:
    """A cached report of `of_config` or `rows_behind`."""
    fields = "evaluator__name", "evaluator__lower_is_better", "evaluator__current", "pinned_version"
    uses = list(config.evaluators.values_list("evaluator", *fields, "column_mapping"))
    dataset, stamp = config.dataset, [*data_stamp(config), uses]
    reviews = Review.objects.filter(dataset=dataset, evaluator_id__among=[use[0] for use in uses])
    size = reviews.order_by("evaluator_id", "row_id")[: reports.MAX_INLINE_RESULTS].count() * REVIEW_COST
    return reports.Query(function, dataset, stamp, size, {"config_id": config.pk, **arguments})


def data_stamp(config: EvaluationConfig) -> list[object]:
    """It changes with the config's rows, results and reviews."""
    dataset = config.dataset
    runs = config.runs.aggregate(Count("pk"), Sum("scored"), Sum("errors"), Sum("skipped"))
    return [dataset.review_revision, dataset.last_number, dataset.row_count, runs, config.candidate]


class _VersionScales:
    def __init__(self, scope: scopes.ReviewScope, versions: QuerySet[EvaluatorVersion]) -> None:
        self.scales = [(each.pk, each.number, replace(scope, version=each).scale) for each in versions]
        self.examples = {
            each.pk: judge_examples.rows_of(judge_examples.ids_of(each), dataset_id=scope.config.dataset_id)
            for each in versions
        }

    def outcomes(self, row: ReviewedRow) -> Iterator[tuple[int, VerdictPairs | str]]:
        for pk, number, scale in self.scales:
            result, reviews = row.results.get(pk, (None, None))
            if result and reviews and row.row_id in self.examples[pk]:
                yield number, EXAMPLE
            elif result and reviews:
                opinions = [review.opinion for review in reviews]
                yield number, outcome_of(result.status, result.opinion, opinions, scale)
            elif row.reviews:
                yield number, UNSCORED


def _of_scope(scope: scopes.ReviewScope) -> Agreement:
    versions, outdated = _VersionScales(scope, scope.evaluator.versions.all()), 0
    counts = defaultdict(AgreementCounter, {scope.version.number: AgreementCounter()})
    for row in reviewed_rows(scope):
        outdated += row.is_outdated
        for number, outcome in versions.outcomes(row):
            counts[number].add(outcome)
    shown = [
        each.figures(number)
        for number, each in sorted(counts.items(), reverse=True)
        if number == scope.version.number or each.reviewed or each.left_out.keys() - {UNSCORED}
    ]
    return Agreement(shown, outdated)


def _matrix(aspect: str, pairs: Counter[tuple[str, str]]) -> ConfusionMatrix:
    agreed = sum(count for (people, judge), count in pairs.items() if people == judge)
    return ConfusionMatrix(
        aspect=aspect,
        rows=pairs.total(),
        accuracy=stats.accuracy(pairs),
        interval=stats.rate_interval(agreed, pairs.total()),
        kappa=stats.kappa(pairs),
        cells=[MatrixCell(*pair, count) for pair, count in sorted(pairs.items())],
    )
