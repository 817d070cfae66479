"""Finds the current row, or the earlier candidate, that each candidate for a dataset resembles.

Only slow workers may use this, since it imports numpy and loads the embedding model:

    search = Search(dataset, columns=["input"], threshold=0.9, candidates={item: cells, ...})
    if not search.prepare():            # Before the dataset is locked. It embeds.
        return try_again_at_once()      # Commit, so that the rows' vectors that it made are kept.
    dataset = Dataset.objects.locked().get(pk=...)
    if not search.look_up():            # Cheap. It reads only what changed since `prepare`.
        return try_again_at_once()
    for item in candidates:             # in order
        nearest = search.nearest(item)
        if nearest and nearest.is_similar:
            skip(item, nearest.row_id or nearest.candidate, nearest.score)
        elif has_room(item):
            search.admit(item)          # Later candidates are compared with it too.
    search.store({item: row_id, ...})   # After `append`, so that the new rows are not embedded again.

A preview does the same without the lock and `store`. Both `prepare` and `look_up` raise `EmbeddingError` if
the model is unavailable. A threshold of 1 needs no model.

A row's fingerprint is stored as a `RowVector` when a search first needs it, and deleted when its cells stop
being current. Each worker keeps an `Index` of them, which follows the dataset's versions and removals.
"""

import threading
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import itemgetter
from typing import Generic, TypeVar
from uuid import UUID

from django.db import transaction

from autopop import limits
from autopop.datasets.append import mask_cells
from autopop.datasets.records import Cells
from autopop.db import batches, bulk
from autopop.errors import OverLimit
from autopop.models import Dataset, Row, RowState, RowVector, RowVersion
from autopop.text import calibration, embeddings, similarity
from autopop.text.hashing import identity_of
from autopop.text.similarity import Fingerprint, Index

K = TypeVar("K", bound=Hashable)

METHOD = 2  # Raise this whenever fingerprints change, so that stored ones are made again.
KEPT_METHODS = 5  # A row keeps its fingerprints for the last few choices of model and columns.
IDLE_SECONDS = (
    3600  # Only a search takes erased rows out of an index, so one that is not searched is dropped.
)
SLICE_SECONDS = 3.0
LOCKED_SECONDS = 0.1
READ_VERSIONS = 2000
EMBED_ROWS, EMBED_BYTES = 200, 50_000


@dataclass(frozen=True)
class Nearest(Generic[K]):
    score: float  # On all-MiniLM-L6-v2's scale. It is 1 only for the same words.
    is_similar: bool
    row_id: int | None = None
    candidate: K | None = None  # An admitted candidate, if that is nearer than any row.


class Search(Generic[K]):
    def __init__(
        self, dataset: Dataset, *, columns: Sequence[str], threshold: float, candidates: Mapping[K, Cells]
    ) -> None:
        """The candidates' cells are not yet masked."""
        self._reader = Fingerprints(dataset, columns, by_meaning=threshold < 1)
        self._threshold, self._candidates = threshold, candidates
        self._prints: dict[K, Fingerprint] = {}
        self._nearest_rows: dict[K, tuple[int, float] | None] = {}
        self._scale: calibration.Scale = float
        self._admitted: list[K] = []
        self._admitted_index = Index()

    def prepare(self) -> bool:
        """Reads the dataset's new rows for a few seconds. If that was all of them, embeds the candidates."""
        with self._reader.cached() as cache:
            is_ready = self._reader.catch_up(cache, seconds=SLICE_SECONDS)
        if is_ready:
            self._embed_candidates()
        self._reader.store_made()  # This comes last, since it locks the dataset.
        return is_ready

    def _embed_candidates(self) -> None:
        dataset, columns = self._reader.dataset, self._reader.columns
        compared = [{name: cells.get(name) for name in columns} for cells in self._candidates.values()]
        prints = self._reader.make([mask_cells(dataset, cells) for cells in compared])
        if any(each.passages for each in prints):
            self._scale = calibration.installed_scale()
        self._prints = dict(zip(self._candidates, prints, strict=True))

    def look_up(self) -> bool:
        """Finds each candidate's nearest row.

        Returns False if too many rows have come since `prepare` to read them under a lock.
        """
        with self._reader.cached() as cache:
            is_ready = self._reader.catch_up(cache, seconds=LOCKED_SECONDS)
            self._reader.store_made()
            if is_ready:
                found = cache.index.nearest(list(self._prints.values()))
                self._nearest_rows = dict(zip(self._prints, found, strict=True))
        return is_ready

    def nearest(self, candidate: K) -> Nearest[K] | None:
        """Returns None if nothing could be similar at any threshold, as when all differ by a negation."""
        row = self._nearest_rows[candidate]
        [other] = [None] if row and row[1] == 1 else self._admitted_index.nearest([self._prints[candidate]])
        if other and (not row or other[1] > row[1]):
            return Nearest(*self._judge(other[1]), candidate=self._admitted[other[0]])
        return Nearest(*self._judge(row[1]), row_id=row[0]) if row else None

    def admit(self, candidate: K) -> None:
        self._admitted_index.add({len(self._admitted): self._prints[candidate]})
        self._admitted.append(candidate)

    def store(self, row_ids: Mapping[K, int]) -> None:
        """Takes the rows that were just added for candidates. The caller still holds the dataset's lock."""
        self._reader.store({row_id: self._prints[candidate] for candidate, row_id in row_ids.items()})

    def _judge(self, cosine: float) -> tuple[float, bool]:
        score = 1.0 if cosine == 1 else min(round(self._scale(cosine), 3), similarity.BELOW_ONE)
        return score, score >= self._threshold


@dataclass
class _Cache:
    index: Index = field(default_factory=Index)
    last_number: int = 0
    last_removal: int = 0
    # The ids of the last version that it read as added, and as removed. They show if that was rolled back.
    last_added: int = 0
    last_removed: int = 0
    expiry: threading.Timer | None = None

    def was_rolled_back(self) -> bool:
        ids = {self.last_added, self.last_removed} - {0}
        removals = dict(RowVersion.objects.filter(pk__in=ids).values_list("pk", "removal"))
        return len(removals) < len(ids) or (self.last_removed > 0 and not removals[self.last_removed])


_caches: dict[tuple[int, datetime, UUID], _Cache] = {}  # The most recently used is last.


class Fingerprints:
    """Makes, stores and reads the fingerprints of some columns of a dataset's rows."""

    def __init__(self, dataset: Dataset, columns: Sequence[str], *, by_meaning: bool) -> None:
        self.dataset, self.columns, self._by_meaning = dataset, sorted(set(columns)), by_meaning
        self._method = identity_of(METHOD, by_meaning and embeddings.model_key(), self.columns)
        self._made: dict[int, tuple[int, Fingerprint]] = {}  # by version id, with the row's id

    @cached_property
    def embedder(self) -> embeddings.Embedder | None:
        return embeddings.load() if self._by_meaning else None

    def make(self, rows: Sequence[Cells]) -> list[Fingerprint]:
        values = [[cells.get(name) for name in self.columns] for cells in rows]
        return similarity.fingerprints(values, self.embedder) if values else []

    def read(self, versions: Sequence[tuple[int, int, int]], *, until: float) -> list[Fingerprint]:
        """Takes the id, row id and size of current versions, and makes the fingerprints that are not stored.

        When `time.monotonic` passes `until`, it returns those of the leading versions only.
        """
        stored = RowVector.objects.filter(row_id__among=[row for _, row, _ in versions], method=self._method)
        fields = stored.values_list("row", "words", "shape", "passages", "vectors")
        prints = {row: Fingerprint(words, shape, n, bytes(data)) for row, words, shape, n, data in fields}
        missing = [version for version in versions if version[1] not in prints]
        for batch in batches.split(missing, size=itemgetter(2), budget=EMBED_BYTES, max_items=EMBED_ROWS):
            wanted = RowVersion.objects.filter(pk__among=[pk for pk, _, _ in batch])
            cells = dict(wanted.values_list("pk", "cells"))
            made = self.make([cells.get(pk, {}) for pk, _, _ in batch])
            for (pk, row, _), each in zip(batch, made, strict=True):
                prints[row], self._made[pk] = each, (row, each)
            if time.monotonic() > until:
                break
        count = next((at for at, (_, row, _) in enumerate(versions) if row not in prints), len(versions))
        return [prints[row] for _, row, _ in versions[:count]]

    def store_made(self) -> None:
        """Stores what `read` made. It locks the dataset, so that no vector is stored of an erased row."""
        if not self._made:
            return
        with transaction.atomic():
            Dataset.objects.lock(self.dataset.pk)
            row_ids = [row for row, _ in self._made.values()]
            current = Row.objects.filter(pk__among=row_ids, state=RowState.CURRENT)
            versions = current.values_list("version", flat=True)
            self.store(dict(self._made[pk] for pk in versions if pk in self._made))
        self._made = {}

    def store(self, prints: Mapping[int, Fingerprint]) -> None:
        """Takes fingerprints by row id. The caller locks the dataset."""
        if not prints:
            return
        stored: dict[int, dict[UUID, int]] = {row: {} for row in prints}
        newest_first = RowVector.objects.filter(row_id__among=prints).order_by("-pk")
        for pk, row, method in newest_first.values_list("pk", "row", "method"):
            stored[row][method] = pk
        new = [row for row in prints if self._method not in stored[row]]
        if outdated := [pk for row in new for pk in list(stored[row].values())[KEPT_METHODS - 1 :]]:
            RowVector.objects.filter(pk__among=outdated).delete()
        shared = {"dataset_id": self.dataset.pk, "method": self._method}
        bulk.insert(RowVector, [{**shared, "row_id": row, **prints[row]._asdict()} for row in new])

    @contextmanager
    def cached(self) -> Iterator[_Cache]:
        """Takes the index out of the worker's cache for a while, so that no two threads share one."""
        key = self.dataset.pk, self.dataset.created_at, self._method
        cache = _caches.pop(key, None)
        if cache and cache.expiry:
            cache.expiry.cancel()
        if cache is None or cache.was_rolled_back():
            cache = _Cache()
        yield cache
        room = limits.MAX_VECTOR_BYTES - cache.index.size
        while _caches and sum(each.index.size for each in list(_caches.values())) > room:
            _caches.pop(next(iter(_caches)), None)
        _caches[key] = cache
        cache.expiry = threading.Timer(IDLE_SECONDS, _caches.pop, [key, None])
        cache.expiry.daemon = True
        cache.expiry.start()

    def catch_up(self, cache: _Cache, *, seconds: float) -> bool:
        """Brings the index nearer to the dataset's current rows, and returns whether it now has them all."""
        until = time.monotonic() + seconds
        counters = Dataset.objects.values_list("last_number", "last_removal")
        last_number, last_removal = counters.get(pk=self.dataset.pk)
        versions = RowVersion.objects.filter(dataset=self.dataset)
        if cache.last_removal != last_removal:
            # An empty index has nothing to remove, and reads the last removal only to remember it.
            after = cache.last_removal if cache.last_number else last_removal - 1
            removed = versions.filter(removal__gt=after, removal__lte=last_removal).order_by("removal")
            row_ids = dict(removed.values_list("pk", "row"))
            cache.index.remove(row_ids.values())
            cache.last_removal, cache.last_removed = last_removal, next(reversed(row_ids), 0)
        while cache.last_number < last_number:
            end = min(last_number, cache.last_number + READ_VERSIONS)
            page = versions.filter(number__gt=cache.last_number, number__lte=end).order_by("number")
            found = list(page.values_list("pk", "row", "size", "number"))
            rows = Row.objects.filter(pk__among=[each[1] for each in found], state=RowState.CURRENT)
            current_ids = set(rows.values_list("version", flat=True))
            current = [each for each in found if each[0] in current_ids]
            prints = self.read([each[:3] for each in current], until=until)
            cache.index.remove([each[1] for each in current])
            cache.index.add({each[1]: made for each, made in zip(current, prints, strict=False)})
            last = found[-1] if len(prints) == len(current) else current[len(prints) - 1]
            cache.last_added, cache.last_number = last[0], last[3]
            if cache.index.size > limits.MAX_VECTOR_BYTES:
                problem = (
                    f"The dataset {self.dataset} has too much text to compare: its vectors take over "
                    f"{limits.MAX_VECTOR_BYTES:,} bytes. Compare fewer columns, or use a smaller dataset."
                )
                raise OverLimit(problem, limit="MAX_VECTOR_BYTES")
            if time.monotonic() > until:
                break
        return cache.last_number >= last_number
