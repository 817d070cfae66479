"""Runs a rule that has `skip_similar`, on a slow worker, which holds no lock while it embeds.

Each batch is read twice. The first attempt stops with `NotEmbedded` once it knows the new items' cells, and
is rolled back. The worker embeds those, and the second attempt compares them under the dataset's lock. An
item that came or changed in between is left for the next batch.
"""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID

from django.db.models import Q

from autopop.datasets.append import RowInput
from autopop.db import batches, clock, queue
from autopop.models import Rule
from autopop.rules.selection import TrafficItem
from autopop.server import database
from autopop.text import jsontext
from autopop.text.embeddings import RETRY_SECONDS, EmbeddingError
from autopop.text.hashing import hash_of

if TYPE_CHECKING:
    from autopop.datasets.similar_rows import Search

# Counting a big dataset's groups is slow too.
NEEDS_SLOW_WORKER = Q(skip_similar__isnull=False) | Q(
    max_per_group__isnull=False, dataset__row_count__gt=5000
)
MODEL_RETRY = timedelta(seconds=RETRY_SECONDS)
BUSY_RETRY = timedelta(milliseconds=200)
BATCH_BYTES = 200_000  # The compared cells of one batch. They take a few seconds to embed.
_EMBEDDED_BYTES = 12_000  # No more than about this much of one cell is embedded.

Key = tuple[UUID | None, UUID]


class Match(NamedTuple):
    of: int | TrafficItem  # A current row's id, or an item that was admitted earlier in the batch.
    similarity: float | None = None  # It is None for an exact duplicate.


class Comparer:
    """Finds what each of a batch's new items is nearest to. It takes the first items, up to `BATCH_BYTES`."""

    def __init__(self, rule: Rule, inputs: Mapping[TrafficItem, RowInput]) -> None:
        self._dataset, self._settings = rule.dataset, rule.skip_similar
        first = first_batch(rule, list(inputs.values()))
        self._cells = {_key(each): each.cells for each in first}
        self._search: Search[Key]
        self._is_prepared = False
        self._failure: Exception | None = None
        self._keys: dict[TrafficItem, Key] = {}
        self._admitted: dict[Key | None, TrafficItem] = {}

    def prepare(self) -> bool:
        """Embed, outside any transaction. Returns False if the dataset's own rows need another turn first."""
        from autopop.datasets.similar_rows import Search  # Only slow workers need numpy.

        self._search = Search(self._dataset, candidates=self._cells, **self._settings)
        self._is_prepared = self._search.prepare()
        return self._is_prepared

    def prepare_or_keep_error(self) -> None:
        """`select` raises the error, so that it is recorded like any other error of the batch."""
        try:
            self.prepare()
        except Exception as error:
            self._failure = error

    def select(self, rule: Rule, inputs: Mapping[TrafficItem, RowInput]) -> set[TrafficItem]:
        """Return the items that were embedded just as they are now."""
        if self._failure:
            raise self._failure
        if not self._is_prepared:
            raise NotReady
        if (rule.skip_similar, rule.dataset.masks) == (self._settings, self._dataset.masks):
            self._keys = {item: key for item, each in inputs.items() if (key := _key(each)) in self._cells}
        return set(self._keys)

    def look_up(self) -> bool:
        """Returns False if too many rows have come since `prepare` to embed them under a lock."""
        return self._search.look_up()

    def nearest(self, item: TrafficItem) -> tuple[Match | None, bool]:
        """Return the nearest row or admitted item, and whether that is similar enough to skip the item."""
        if (found := self._search.nearest(self._keys[item])) is None:
            return None, False
        return Match(found.row_id or self._admitted[found.candidate], found.score), found.is_similar

    def admit(self, item: TrafficItem) -> None:
        self._search.admit(self._keys[item])
        self._admitted[self._keys[item]] = item

    def store(self, row_ids: Mapping[TrafficItem, int]) -> None:
        """Keep the vectors of the admitted items' new rows."""
        self._search.store({self._keys[item]: row_ids[item] for item in self._admitted.values()})


class NotEmbedded(Exception):
    def __init__(self, comparer: Comparer) -> None:
        self.comparer = comparer


class NotReady(Exception):
    """Some of the dataset's rows have been embedded, and the batch must be tried again for the rest."""


def first_batch(rule: Rule, inputs: list[RowInput]) -> list[RowInput]:
    def size(given: RowInput) -> int:
        cells = (given.cells.get(name) for name in rule.skip_similar["columns"])
        return sum(min(len(jsontext.as_text(cell)), _EMBEDDED_BYTES) for cell in cells)

    return list(batches.first_batch(inputs, size=size, budget=BATCH_BYTES))


def _key(given: RowInput) -> Key:
    return given.identity, hash_of(given.encoded)


def run(task: queue.Task, pk: int, attempt: Callable[[Comparer | None], None]) -> None:
    """Call `attempt` with no comparer and then, if it asks for one, with a prepared one."""
    # The lock keeps other workers from embedding the same batch. Nothing ever waits for it.
    with database.try_lock(f"{task.path}/{pk}") as is_alone:
        if not is_alone:
            queue.wake(task, pk, at=clock.now() + BUSY_RETRY)
            return
        try:
            attempt(None)
            return
        except NotEmbedded as stopped:
            comparer = stopped.comparer
        comparer.prepare_or_keep_error()
        attempt(comparer)


def waiting_message(error: EmbeddingError) -> str:
    return f"Waiting for the embedding model. {error}"
