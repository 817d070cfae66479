"""Endpoints for people's reviews, for label imports, and for evaluators' agreement with the reviews."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, QuerySet
from pydantic import Field, StrictBool, StrictFloat, StrictInt

from autopop.api.base import OPTIONAL, Body, Listing, Out, PageQuery, Request, Router, find
from autopop.api.configs import find_config
from autopop.api.datasets import find_dataset
from autopop.models import Dataset, DrawnFrom, LabelImport, Review, ReviewOrigin, VerdictType
from autopop.reviews import agreement, correction, drafts, labels, scopes, store
from autopop.reviews.agreement import VersionAgreement
from autopop.reviews.scales import Opinion
from autopop.reviews.store import ReviewTarget
from autopop.teams import audit, flags

router = Router("Reviews", flag=flags.EVALUATIONS)

MAX_BATCH = 10_000
Id = Annotated[StrictInt, Field(ge=1, lt=2**63)]


IsRandomSample = Annotated[
    StrictBool,
    Field(
        description="The rows were drawn at random, from all rows or within one of the evaluator's verdicts."
    ),
]


class ReviewedEvaluator(Body):
    evaluator: str
    config: str = Field("", description="Needed only where configs map the evaluator differently.")


class ReviewBody(ReviewedEvaluator):
    run: Annotated[Id, Field(description="Review the row as this run saw it.")] = OPTIONAL
    passed: StrictBool = OPTIONAL
    score: StrictFloat = OPTIONAL
    label: str = ""
    note: str = Field("", max_length=store.MAX_NOTE_LENGTH)
    reviewer: str = Field("", max_length=200, description="Whose verdict it is. By default, the key's.")
    is_random_sample: IsRandomSample = False


class RowReview(ReviewBody):
    row: Id


class ReviewBatch(Body):
    reviews: list[RowReview] = Field(max_length=MAX_BATCH, fail_fast=True)
    is_random_sample: IsRandomSample = False


class NewLabelImport(ReviewedEvaluator):
    path: str
    reads_as: VerdictType = OPTIONAL
    is_random_sample: IsRandomSample = False


class ReviewOut(Out):
    id: int
    row_id: int
    row_version_id: int
    evaluator: str
    column_mapping: dict[str, str]
    replay_id: Annotated[int | None, Field(description="The run whose fresh answer was reviewed.")]
    origin: ReviewOrigin
    reviewer: str
    passed: bool | None
    score: float | None
    label: str
    note: str
    is_random_sample: bool
    drawn_from: Annotated[DrawnFrom | None, Field(description="Null if the row was picked.")]
    drawn_at: datetime | None
    created_at: datetime


class SavedOut(Out):
    ids: list[int]


class LabelImportOut(Out):
    id: int
    evaluator: str
    path: str
    reads_as: VerdictType
    status: Annotated[str, Field(description="running, completed or failed.")]
    error: str
    total: int
    reviewed: int
    empty: int
    unreadable: int
    unreadable_rows: Annotated[list[int], Field(description=f"The first {labels.NAMED_ROWS}.")]


class DraftEvaluator(Body):
    evaluator: str
    settings: dict[str, Any] = Field(description="The settings that differ from the current version's.")
    column_mapping: dict[str, str] = OPTIONAL


class CorrectedOut(Out):
    pass_rate: Annotated[float, Field(description="The share of the rows that people would pass.")]
    interval: Annotated[tuple[float, float], Field(description="Its 95% interval.")]
    reviews: Annotated[int, Field(description="The rows that were drawn at random and have a verdict.")]
    unanswered: Annotated[int, Field(description="Drawn rows that were skipped, withdrawn or tied.")]
    rows: Annotated[int, Field(description="How many rows it is of: those that were there at the draw.")]
    drawn_at: datetime
    later_rows: Annotated[int, Field(description="Rows added or changed since, which it is not of.")]
    judged_rate: Annotated[float, Field(description="The evaluator's own pass rate on the same rows.")]
    accuracy: Annotated[float | None, Field(description="The evaluator's, weighted in the same way.")]
    reviews_to_halve: Annotated[
        int | None, Field(description="About how many more would halve the interval.")
    ]
    best_queue: Annotated[str | None, Field(description="random, failures or passes.")]


class VersionAgreementOut(VersionAgreement, Out):
    """The two rates are weighted as `corrected` is. While that is null, they are over all reviews."""

    true_positive_rate: float | None
    true_negative_rate: float | None
    corrected: CorrectedOut | None


class EvaluatorAgreementOut(VersionAgreementOut):
    outdated: Annotated[int, Field(description="Reviewed rows whose inputs have changed since.")]
    earlier_versions: list[VersionAgreementOut]


class AgreementOut(Out):
    evaluators: dict[str, EvaluatorAgreementOut]


class ChangedVerdictOut(Out):
    row_id: int
    people: dict[str, Any]
    current: dict[str, Any]
    draft: dict[str, Any]
    reason: str
    change: Annotated[int, Field(description="1 if the draft agrees more with people, -1 if less.")]


class DraftTestOut(Out):
    current: VersionAgreement
    draft: VersionAgreement
    tried: int
    has_more: bool
    fixed: int
    broken: int
    chance: Annotated[float, Field(description="The p-value of the exact sign test on fixed and broken.")]
    differences: list[ChangedVerdictOut]
    problems: list[str]


def _for_showing(reviews: QuerySet[Review]) -> QuerySet[Review]:
    return reviews.annotate(
        evaluator_name=F("evaluator__name"), drawn_from=F("draw__drawn_from"), drawn_at=F("draw__created_at")
    )


def _show(review: Review) -> ReviewOut:
    name = vars(review)["evaluator_name"]
    return ReviewOut.of(review, evaluator=name, is_random_sample=review.draw_id is not None)


def _show_import(job: LabelImport) -> LabelImportOut:
    status = "failed" if job.error else "completed" if job.finished_at else "running"
    return LabelImportOut.of(job, evaluator=job.evaluator.name, status=status)


def _show_version(figures: VersionAgreement, scope: scopes.ReviewScope | None) -> VersionAgreementOut:
    found = scope and correction.query(scope).answer()
    estimate, corrected = found and found.estimate, None
    if found and estimate:
        corrected = CorrectedOut.of(
            estimate,
            drawn_at=found.drawn_at,
            later_rows=found.later_rows,
            reviews_to_halve=found.reviews_to_halve,
            best_queue=found.queue or None,
        )
    rates = estimate or agreement.class_rates(figures)
    return VersionAgreementOut.of(
        figures,
        true_positive_rate=rates and rates.true_positive_rate,
        true_negative_rate=rates and rates.true_negative_rate,
        corrected=corrected,
    )


@contextmanager
def _prefixed_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ValidationError({prefix + name: each for name, each in error.message_dict.items()}) from None


@transaction.atomic
def _save(
    dataset: Dataset, given: Sequence[tuple[str, int, ReviewBody]], *, is_random_sample: bool = False
) -> list[int]:
    """Saves reviews, each given as (prefix for its errors' fields, row id, review). Returns their ids."""
    by_target: dict[Any, list[int]] = defaultdict(list)
    for position, (*_, each) in enumerate(given):
        by_target[each.evaluator, each.config, each.run].append(position)
    entries, key = {}, audit.current_actor()[1]
    for (evaluator, config, run), positions in by_target.items():
        with _prefixed_errors(given[positions[0]][0]):
            subject = ReviewTarget(dataset, evaluator, config=config, run=run)
        seen = subject.seen({given[position][1] for position in positions})
        draw = None
        for position in positions:
            prefix, row_id, each = given[position]
            with _prefixed_errors(prefix):
                if row_id not in seen:
                    raise ValidationError(
                        {"row": f"There is no row {row_id} to review in this dataset or run."}
                    )
                opinion = subject.scale.checked(Opinion(each.passed, each.score, each.label))
            by = ReviewOrigin.API.value, each.reviewer.strip() or key
            entry = store.NewReview(row_id, subject.evaluator.pk, seen[row_id], *by, opinion, each.note)
            # A review's own word comes before its batch's.
            if each.is_random_sample if "is_random_sample" in each.model_fields_set else is_random_sample:
                draw = draw or subject.record_draw()
                entry = entry._replace(draw_id=draw.pk)
            entries[position] = entry
    return store.save_reviews(dataset.pk, [entries[position] for position in range(len(given))])


def _find_import(request: Request, dataset: str, pk: int) -> LabelImport:
    return find(find_dataset(request, dataset).label_imports.all(), "label import", pk=pk)


@router.post("/datasets/{dataset}/rows/{int:row}/reviews", response={201: ReviewOut})
def create_review(request: Request, dataset: str, row: int, body: ReviewBody) -> ReviewOut:
    """It replaces the same reviewer's last verdict on the row, and changes no result."""
    found = find_dataset(request, dataset)
    (pk,) = _save(found, [("", find(found.current_rows(), "row", pk=row).pk, body)])
    return _show(_for_showing(found.reviews.all()).get(pk=pk))


@router.get("/datasets/{dataset}/rows/{int:row}/reviews", response=Listing[ReviewOut])
def list_row_reviews(request: Request, dataset: str, row: int, pagination: PageQuery) -> Listing[ReviewOut]:
    found = find(find_dataset(request, dataset).current_rows(), "row", pk=row)
    return pagination.listing(_for_showing(found.reviews.all()), _show)


@router.post("/datasets/{dataset}/reviews", response={201: SavedOut})
def add_reviews(request: Request, dataset: str, body: ReviewBatch) -> SavedOut:
    """Saves all of the reviews or none."""
    given = [(f"reviews.{number}.", each.row, each) for number, each in enumerate(body.reviews)]
    return SavedOut(_save(find_dataset(request, dataset), given, is_random_sample=body.is_random_sample))


@router.get("/datasets/{dataset}/reviews", response=Listing[ReviewOut])
def list_reviews(
    request: Request, dataset: str, pagination: PageQuery, evaluator: str = ""
) -> Listing[ReviewOut]:
    """Ordered by evaluator and row. It includes reviews of inputs that have changed since."""
    reviews = _for_showing(find_dataset(request, dataset).reviews.all())
    if evaluator:
        reviews = reviews.filter(evaluator=find(request.auth.evaluators.all(), "evaluator", name=evaluator))
    return pagination.listing(reviews, _show, order=("evaluator_id", "row_id", "id"))


@router.delete("/datasets/{dataset}/reviews/{int:review}", response={204: None})
def delete_review(request: Request, dataset: str, review: int) -> None:
    found = find(find_dataset(request, dataset).reviews.all(), "review", pk=review)
    store.delete_reviews(found.dataset_id, Review.objects.filter(pk=found.pk))


@router.post("/datasets/{dataset}/label-imports", response={202: LabelImportOut})
def import_labels(request: Request, dataset: str, body: NewLabelImport) -> LabelImportOut:
    """Makes a review from each row's cell at the path. Doing it again replaces them."""
    subject = ReviewTarget(find_dataset(request, dataset), body.evaluator, config=body.config)
    options = {"path": body.path, "reads_as": body.reads_as or ""}
    return _show_import(labels.start(subject, is_random_sample=body.is_random_sample, **options))


@router.get("/datasets/{dataset}/label-imports", response=Listing[LabelImportOut])
def list_label_imports(request: Request, dataset: str, pagination: PageQuery) -> Listing[LabelImportOut]:
    return pagination.listing(
        find_dataset(request, dataset).label_imports.select_related("evaluator"), _show_import
    )


@router.get("/datasets/{dataset}/label-imports/{int:label_import}", response=LabelImportOut)
def read_label_import(request: Request, dataset: str, label_import: int) -> LabelImportOut:
    return _show_import(_find_import(request, dataset, label_import))


@router.delete("/datasets/{dataset}/label-imports/{int:label_import}", response={204: None})
def delete_label_import(request: Request, dataset: str, label_import: int) -> None:
    """Stops the import, and deletes the reviews that it made."""
    labels.remove(_find_import(request, dataset, label_import))


@router.get("/datasets/{dataset}/configs/{config}/agreement", response=AgreementOut)
def read_agreement(request: Request, dataset: str, config: str) -> AgreementOut:
    """How well each evaluator agrees with people's reviews. A figure that is not defined is null."""
    found, evaluators = find_config(request, dataset, config), {}
    drawn = correction.drawn_versions(found.dataset, scopes.of_config(found).values())
    for name, each in agreement.query(agreement.of_config, found).answer().items():
        current, *earlier = (_show_version(one, drawn.get((name, one.version))) for one in each.versions)
        evaluators[name] = EvaluatorAgreementOut.of(current, outdated=each.outdated, earlier_versions=earlier)
    return AgreementOut(evaluators)


@router.post("/datasets/{dataset}/configs/{config}/agreement/trials", response=DraftTestOut)
def try_on_reviewed_rows(request: Request, dataset: str, config: str, body: DraftEvaluator) -> DraftTestOut:
    """Tests unsaved settings against the current version. Calls count towards the budget."""
    scope = scopes.of_config(find_config(request, dataset, config)).get(body.evaluator)
    if scope is None:
        raise ValidationError({"evaluator": f"This config does not use “{body.evaluator[:100]}”."})
    settings = scope.version.settings | body.settings
    test = drafts.try_draft(
        scope, kind=scope.version.kind, settings=settings, column_mapping=body.column_mapping
    )
    return show_test(test)


def show_test(test: drafts.DraftTest) -> DraftTestOut:
    differences = [
        ChangedVerdictOut(
            d.row_id, d.people._asdict(), d.current._asdict(), d.draft._asdict(), d.reason, d.change
        )
        for d in test.differences
    ]
    return DraftTestOut.of(test, differences=differences)
