"""Saves and deletes reviews. Each write holds the dataset's lock, as erasure and deletion do."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, QuerySet

from autopop.datasets.records import EXPECTED
from autopop.datasets.rows import edit_row
from autopop.db import bulk, clock
from autopop.models import (
    ConfigEvaluator,
    Dataset,
    DrawnFrom,
    EvaluationRun,
    Evaluator,
    Review,
    ReviewDraw,
    Row,
    RowState,
    RowVersion,
)
from autopop.notes.store import follow_reviews
from autopop.reviews import draws, scopes
from autopop.reviews.matching import InputSource, current_versions, match_rows
from autopop.reviews.scales import Opinion, Scale
from autopop.runs.scoring import check_of
from autopop.text import jsontext, personal_data
from autopop.text.hashing import identity_of

MAX_NOTE_LENGTH = 10_000


class NewReview(NamedTuple):
    row_id: int
    evaluator_id: int
    seen: InputSource
    origin: str
    reviewer: str
    opinion: Opinion  # checked by its scale
    note: str = ""
    draw_id: int | None = None  # the random draw that its row came from


def reviewer_key(origin: str, reviewer: str, seen: InputSource) -> UUID:
    return _cached_hash(origin, reviewer, seen.replay_id, *sorted(seen.mapping.items()))


_cached_hash = lru_cache(maxsize=256)(identity_of)


@transaction.atomic
def save_reviews(dataset_id: int, entries: Sequence[NewReview]) -> list[int]:
    """Gives each review's id. A reviewer's new verdict on a row replaces their last, and keeps its id.

    It also keeps the last one's draws, or a second look at a row would take it out of a random sample.
    """
    dataset, now = _begin_write(dataset_id), clock.now()
    row_ids = {entry.row_id for entry in entries}
    rows = Row.objects.in_dataset(dataset_id).filter(pk__among=row_ids, state=RowState.CURRENT)
    if gone := row_ids.difference(rows.values_list("pk", flat=True)):
        raise ValidationError({"row": f"Row {min(gone)} is no longer in this dataset."})
    found = Review.objects.filter(row_id__among=row_ids)
    earlier = list(
        found.values_list("row", "evaluator", "slot", "pk", "row_version", "draw", "earlier_draws")
    )
    stored = {each[:3]: each[3:] for each in earlier}

    def key_of(entry: NewReview) -> tuple[int, int, UUID]:
        key = entry.row_id, entry.evaluator_id, reviewer_key(entry.origin, entry.reviewer, entry.seen)
        if key in stored and stored[key][1] > entry.seen.version_id:
            # A review of an older version of the row must not replace the review of a newer one.
            return entry.row_id, entry.evaluator_id, identity_of(key[2].hex, entry.seen.version_id)
        return key

    keys = list(map(key_of, entries))
    last = dict(zip(keys, entries, strict=True))
    draw_ids = {each[:3]: each[5] for each in earlier}
    draw_ids |= {key: entry.draw_id for key, entry in zip(keys, entries, strict=True) if entry.draw_id}
    earlier_draws = {each[:3]: sorted({each[5], *each[6]} - {None, draw_ids[each[:3]]}) for each in earlier}
    ids = {key: stored[key][0] for key in last if key in stored}
    Review.objects.filter(pk__among=ids.values()).delete()
    fresh = [key for key in last if key not in ids]
    ids.update(zip(fresh, bulk.reserve_ids(Review, len(fresh)), strict=True))
    notes = {
        ids[key]: entry.note and personal_data.mask(jsontext.storable(entry.note), dataset.masks)
        for key, entry in last.items()
    }
    records = [
        {
            "id": ids[key],
            "dataset_id": dataset_id,
            "row_id": entry.row_id,
            "evaluator_id": entry.evaluator_id,
            "origin": entry.origin,
            "reviewer": entry.reviewer,
            "slot": key[2],
            "draw_id": draw_ids.get(key),
            "earlier_draws": earlier_draws.get(key, []),
            "row_version_id": entry.seen.version_id,
            "replay_id": entry.seen.replay_id,
            "column_mapping": entry.seen.mapping,
            "passed": entry.opinion.passed,
            "score": entry.opinion.score,
            "label": entry.opinion.label,
            "note": notes[ids[key]],
            "created_at": now,
        }
        for key, entry in last.items()
    ]
    bulk.insert(Review, records)
    follow_reviews(dataset, notes)
    return [ids[key] for key in keys]


@transaction.atomic
def delete_reviews(dataset_id: int, reviews: QuerySet[Review]) -> int:
    dataset, reviews = _begin_write(dataset_id), reviews.filter(dataset_id__unindexed=dataset_id)
    follow_reviews(dataset, dict.fromkeys(reviews.exclude(note="").values_list("pk", flat=True), ""))
    return reviews.delete()[0]


@transaction.atomic
def write_expected(row: Row, *, text: str, base: RowVersion, seen: InputSource) -> InputSource:
    """Set the row's `expected` cell, and give the version that the reviewer can now be taken to have seen.

    It raises EditConflict if someone has changed that cell since `base`.
    """
    Dataset.objects.lock(row.dataset_id)
    version_id = Row.objects.filter(pk=row.pk).values_list("version", flat=True)
    is_all_seen = version_id.get() == seen.version_id and not seen.replay_id
    edit_row(row, changes={EXPECTED: text}, seen=base)
    return seen._replace(version_id=version_id.get()) if is_all_seen else seen


def _begin_write(dataset_id: int) -> Dataset:
    """Lock the dataset, and mark its agreement reports as out of date."""
    dataset = Dataset.objects.lock_for_batch().get(pk=dataset_id)
    Dataset.objects.filter(pk=dataset_id).update(review_revision=F("review_revision") + 1)
    return dataset


class ReviewTarget:
    """What a review from the API or a label column is about, since its reviewer was shown no page.

    With neither a config nor a run, it is the recorded row, read by the mapping that the configs share.
    """

    def __init__(self, dataset: Dataset, evaluator: str, *, config: str = "", run: int | None = None) -> None:
        found = dataset.team.evaluators.filter(name=evaluator).first()
        if found is None:
            raise ValidationError({"evaluator": f"There is no evaluator “{evaluator[:100]}”."})
        self.dataset, self.evaluator = dataset, found
        self.scope = self._scope(config, run)
        self.scale = self.scope.scale if self.scope else Scale.of(check_of(found.version))
        self.mapping = self.scope.mapping if self.scope else _only_mapping(dataset, found)

    def seen(self, row_ids: Collection[int]) -> dict[int, InputSource]:
        if self.scope is None:
            rows = self.dataset.current_rows().filter(pk__among=row_ids).values_list("pk", "version")
            return {pk: InputSource(version_id, None, self.mapping) for pk, version_id in rows}
        cases = match_rows(self.scope, current_versions(self.scope, row_ids))
        return {case.row_id: case.seen for case in cases if case.seen}

    def record_draw(self) -> ReviewDraw:
        """For reviews whose sender says that their rows were drawn at random."""
        if self.scope:
            return draws.save(draws.begin(self.scope, DrawnFrom.SENDER))
        return draws.save(draws.begin_in(self.dataset, self.evaluator.version, self.mapping))

    def _scope(self, config: str, run_id: int | None) -> scopes.ReviewScope | None:
        if run_id:
            run = EvaluationRun.objects.filter(dataset=self.dataset, pk=run_id).first()
            if run is None or config not in ("", run.config.name):
                raise ValidationError(
                    {"run": f"This {'config' if config else 'dataset'} has no run {run_id}."}
                )
            field, offered = "run", scopes.of_run(run)
        elif config:
            found = self.dataset.configs.filter(name=config).first()
            if found is None:
                raise ValidationError({"config": f"This dataset has no config “{config[:100]}”."})
            field, offered = "config", scopes.of_config(found)
        else:
            return None
        if self.evaluator.name not in offered:
            raise ValidationError({field: f"This {field} does not use “{self.evaluator}”."})
        return offered[self.evaluator.name]


def _only_mapping(dataset: Dataset, evaluator: Evaluator) -> dict[str, str]:
    uses = ConfigEvaluator.objects.filter(config__dataset=dataset, evaluator=evaluator).select_related(
        "config"
    )
    found = [scopes.ReviewScope(use.config, use.version, use.column_mapping) for use in uses]
    mappings = [scope.mapping for scope in found if not scope.is_replay]
    return mappings[0] if mappings and all(each == mappings[0] for each in mappings) else {}
