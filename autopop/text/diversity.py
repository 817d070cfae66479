"""Chooses rows that between them cover what all the rows say.

Rows with the same words count once. The rest are cut into as many groups as rows are wanted, by k-means from
seeds that lie far apart, and the row nearest to each group's centre is chosen. The seeds alone would
often be oddities. Texts that the model cannot read get their share of the places, at random.
"""

import heapq
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from autopop.text import similarity
from autopop.text.similarity import Fingerprint

MAX_POOL = 50_000  # Of more different texts than this, a random part is grouped.
WIDTH = 128
SEED_ROUNDS, ITERATIONS = 100, 4

Points = NDArray[np.float32]


class Pool:
    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._different: dict[int, tuple[int, bytes]] = {}  # an id and a point, by the hash of the words
        self._repeats: list[int] = []

    def add(self, prints: Mapping[int, Fingerprint]) -> None:
        points = similarity.sketches(list(prints.values()), WIDTH, shift=0)
        for (pk, each), point in zip(prints.items(), points, strict=True):
            if each.words and each.words not in self._different:
                self._different[each.words] = pk, point.tobytes() if each.passages else b""
            elif len(self._repeats) < self._wanted:
                self._repeats.append(pk)
        if len(self._different) > 2 * self._size:
            self._different = dict(heapq.nsmallest(self._size, self._different.items()))

    @property
    def _size(self) -> int:
        return max(MAX_POOL, self._wanted)

    def choose(self) -> list[int]:
        """Returns ids in order. Repeats and empty rows are among them only if there are too few others."""
        pool = [entry for _, entry in heapq.nsmallest(self._size, self._different.items())]
        if len(pool) <= self._wanted:
            return sorted([*(pk for pk, _ in pool), *self._repeats][: self._wanted])
        unread = [pk for pk, point in pool if not point]
        chosen = unread[: round(self._wanted * len(unread) / len(pool))]
        if places := self._wanted - len(chosen):
            ids, points = zip(*(entry for entry in pool if entry[1]), strict=True)
            matrix = np.frombuffer(b"".join(points), np.float32).reshape(-1, WIDTH)
            chosen += [ids[place] for place in _representatives(matrix, places)]
        return sorted(chosen)


def _representatives(points: Points, count: int) -> list[int]:
    centres = points[_seeds(points, count)]
    for _ in range(ITERATIONS):
        np.add.at(centres, _nearest(points, centres)[0], points)
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-12)
    groups, cosines = _nearest(points, centres)
    best_first = np.argsort(-cosines, kind="stable")
    chosen = best_first[np.unique(groups[best_first], return_index=True)[1]]
    # The place of an empty group goes to a point that is far from every centre.
    return list(dict.fromkeys([*chosen.tolist(), *best_first[::-1].tolist()]))[:count]


def _seeds(points: Points, count: int) -> list[int]:
    """Draws a few at a time, each the more likely the further it is from those drawn before."""
    chance = np.random.default_rng(0)
    seeds: list[int] = []
    distances = np.ones(len(points))
    for drawing in np.array_split(range(count), min(count, SEED_ROUNDS)):
        weights = distances**8 + 1e-30
        weights[seeds] = 0
        drawn = chance.choice(len(points), len(drawing), replace=False, p=weights / weights.sum())
        seeds += drawn.tolist()
        distances = np.minimum(distances, 1 - _nearest(points, points[drawn])[1])
    return seeds


def _nearest(points: Points, centres: Points) -> tuple[NDArray[np.intp], Points]:
    """Each point's nearest centre, and their cosine."""
    step = max(1, similarity.SCORES_AT_ONCE // len(centres))
    blocks = (points[start : start + step] @ centres.T for start in range(0, len(points), step))
    places, cosines = zip(*((block.argmax(axis=1), block.max(axis=1)) for block in blocks), strict=True)
    return np.concatenate(places), np.concatenate(cosines)
