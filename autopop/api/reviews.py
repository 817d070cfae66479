from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from django.core.exceptions import ValidationError
from ninja import Query
from pydantic import Field, StrictBool, StrictFloat, StrictInt

from autopop.api.base import OPTIONAL, Body, Listing, Request, Router, Window, fill, find, find_dataset
from autopop.models import Dataset, LabelImport, Review, ReviewOrigin, VerdictType
from autopop.reviews import labels, store
from autopop.reviews.scales import Opinion
from autopop.reviews.store import ReviewTarget
from autopop.teams import audit, flags

router = Router("Reviews", flag=flags.EVALUATIONS)

MAX_BATCH = 10_000
Id = Annotated[StrictInt, Field(ge=1, lt=2**63)]


class About(Body):
    evaluator: str
    config: str = Field("", description="Needed only where configs map the evaluator differently.")


class NewReview(About):
    run: Id = Field(default_factory=lambda: None, description="To review the row as this run saw it.")  # type: ignore[assignment]
    passed: StrictBool = OPTIONAL
    score: StrictFloat = OPTIONAL
    label: str = ""
    note: str = Field("", max_length=store.MAX_NOTE_LENGTH)
    reviewer: str = Field("", max_length=200, description="Whose verdict it is. By default, the key's.")


class RowReview(NewReview):
    row: Id


class ReviewBatch(Body):
    reviews: list[RowReview] = Field(max_length=MAX_BATCH, fail_fast=True)


class NewLabelImport(About):
    path: str
    reads_as: VerdictType = OPTIONAL


@dataclass
class ReviewOut:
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
    created_at: datetime


@dataclass
class SavedOut:
    ids: list[int]


@dataclass
class LabelImportOut:
    id: int
    evaluator: str
    path: str
    reads_as: VerdictType
    status: Annotated[str, Field(description="running or completed.")]
    total: int
    reviewed: int
    empty: int
    unreadable: int
    unreadable_rows: Annotated[list[int], Field(description=f"The first {labels.NAMED_ROWS}.")]


def _show(review: Review) -> ReviewOut:
    return fill(ReviewOut, review, evaluator=review.evaluator.name)


def _show_import(job: LabelImport) -> LabelImportOut:
    status = "completed" if job.finished_at else "running"
    return fill(LabelImportOut, job, evaluator=job.evaluator.name, status=status)


@contextmanager
def _within(prefix: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ValidationError({prefix + name: each for name, each in error.message_dict.items()}) from None


def _save(dataset: Dataset, given: Sequence[tuple[str, int, NewReview]]) -> list[int]:
    """Each is the prefix of its fields' names, its row's id and the review."""
    alike: dict[Any, list[int]] = defaultdict(list)
    for position, (*_, each) in enumerate(given):
        alike[each.evaluator, each.config, each.run].append(position)
    entries, key = {}, audit.current_actor()[1]
    for (evaluator, config, run), positions in alike.items():
        with _within(given[positions[0]][0]):
            subject = ReviewTarget(dataset, evaluator, config=config, run=run)
        seen = subject.seen({given[position][1] for position in positions})
        for position in positions:
            prefix, row_id, each = given[position]
            with _within(prefix):
                if row_id not in seen:
                    raise ValidationError(
                        {"row": f"There is no row {row_id} to review in this dataset or run."}
                    )
                opinion = subject.scale.checked(Opinion(each.passed, each.score, each.label))
            by = ReviewOrigin.API.value, each.reviewer.strip() or key
            entries[position] = store.NewReview(
                row_id, subject.evaluator.pk, seen[row_id], *by, opinion, each.note
            )
    return store.save_reviews(dataset.pk, [entries[position] for position in range(len(given))])


@router.post("/datasets/{dataset}/rows/{int:row}/reviews", response={201: ReviewOut})
def create_review(request: Request, dataset: str, row: int, body: NewReview) -> ReviewOut:
    """It replaces the same reviewer's last verdict on the row, and changes no result."""
    found = find_dataset(request, dataset)
    (pk,) = _save(found, [("", find(found.current_rows(), "row", pk=row).pk, body)])
    return _show(found.reviews.get(pk=pk))


@router.get("/datasets/{dataset}/rows/{int:row}/reviews", response=Listing[ReviewOut])
def list_row_reviews(request: Request, dataset: str, row: int, window: Query[Window]) -> Listing[ReviewOut]:
    found = find(find_dataset(request, dataset).current_rows(), "row", pk=row)
    return window.listing(found.reviews.select_related("evaluator"), _show)


@router.post("/datasets/{dataset}/reviews", response={201: SavedOut})
def add_reviews(request: Request, dataset: str, body: ReviewBatch) -> SavedOut:
    """Saves all of the reviews or none."""
    given = [(f"reviews.{number}.", each.row, each) for number, each in enumerate(body.reviews)]
    return SavedOut(_save(find_dataset(request, dataset), given))


@router.get("/datasets/{dataset}/reviews", response=Listing[ReviewOut])
def list_reviews(
    request: Request, dataset: str, window: Query[Window], evaluator: str = ""
) -> Listing[ReviewOut]:
    """By evaluator and row. It includes those that no longer hold."""
    reviews = find_dataset(request, dataset).reviews.prefetch_related("evaluator")
    if evaluator:
        reviews = reviews.filter(evaluator=find(request.auth.evaluators.all(), "evaluator", name=evaluator))
    return window.listing(reviews, _show, order=("evaluator_id", "row_id", "id"))


@router.delete("/datasets/{dataset}/reviews/{int:review}", response={204: None})
def delete_review(request: Request, dataset: str, review: int) -> None:
    found = find(find_dataset(request, dataset).reviews.all(), "review", pk=review)
    store.delete_reviews(found.dataset_id, Review.objects.filter(pk=found.pk))


@router.post("/datasets/{dataset}/label-imports", response={202: LabelImportOut})
def import_labels(request: Request, dataset: str, body: NewLabelImport) -> LabelImportOut:
    """Makes a review from each row's cell at the path. Doing it again replaces them."""
    subject = ReviewTarget(find_dataset(request, dataset), body.evaluator, config=body.config)
    return _show_import(labels.start(subject, path=body.path, reads_as=body.reads_as or ""))


@router.get("/datasets/{dataset}/label-imports", response=Listing[LabelImportOut])
def list_label_imports(request: Request, dataset: str, window: Query[Window]) -> Listing[LabelImportOut]:
    return window.listing(
        find_dataset(request, dataset).label_imports.select_related("evaluator"), _show_import
    )


@router.get("/datasets/{dataset}/label-imports/{int:label_import}", response=LabelImportOut)
def read_label_import(request: Request, dataset: str, label_import: int) -> LabelImportOut:
    return _show_import(_find_import(request, dataset, label_import))


@router.delete("/datasets/{dataset}/label-imports/{int:label_import}", response={204: None})
def delete_label_import(request: Request, dataset: str, label_import: int) -> None:
    """Stops it, and deletes the reviews that it made."""
    labels.remove(_find_import(request, dataset, label_import))


def _find_import(request: Request, dataset: str, pk: int) -> LabelImport:
    return find(find_dataset(request, dataset).label_imports.all(), "label import", pk=pk)
