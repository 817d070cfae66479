"""Groups vectors: a graph of nearest neighbours, cut by Leiden at a fine and at a coarse resolution.

A label is a group's number, or `NONE`. Nothing here knows the database.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]

NONE = -1
NEIGHBOURS = 10
NARROW_RESOLUTION, BROAD_RESOLUTION = 8.0, 0.7
TEXTS_PER_RESOLUTION = 120  # Few texts get a lower resolution, or each would be a group of its own.
MIN_SESSIONS = 5
FREQUENT_SHARE = 0.002
MAX_BROAD = 25
STAY_WITHIN = 0.15  # A member leaves its group only for a centre that is this much more similar.
SAME_CENTRE = 0.85  # Leiden cuts any large group into parts. Parts this similar are joined again.
MIN_COHESION = 0.15  # The mean similarity of two members, below which a group is only leftovers.
MIN_FIT = 0.55  # A member is at least this share as similar to the centre as the median member is.
SURE_FIT = 0.4  # This similarity is always enough, however alike the members are.
_BLOCK = 256


class Centres(NamedTuple):
    labels: Labels
    vectors: Floats
    min_similarities: Floats

    def nearest(self, points: Floats, current: Labels | None = None) -> tuple[Labels, Floats]:
        """Return each point's label, which is `NONE` if it fits no group, and its similarity."""
        if not len(self.labels):
            return np.full(len(points), NONE), np.zeros(len(points), np.float32)
        similarities = points @ self.vectors.T
        preferred = similarities
        if current is not None:
            stays = (current[:, None] == self.labels) & (similarities >= self.min_similarities)
            preferred = similarities + STAY_WITHIN * stays
        best = preferred.argmax(axis=1)
        similarity = similarities[np.arange(len(points)), best]
        return np.where(similarity >= self.min_similarities[best], self.labels[best], NONE), similarity


def pack(vector: Floats) -> bytes:
    return vector.astype("<f2").tobytes()


def unpack(stored: Iterable[Any]) -> Floats:
    """Takes at least one vector."""
    rows = list(stored)
    return np.frombuffer(b"".join(rows), "<f2").reshape(len(rows), -1).astype(np.float32)


def normalised(vectors: Floats) -> Floats:
    result: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return result


def mean_of(vectors: Floats) -> Floats:
    """What all the texts share, to be taken off each. A little stays, in case they are all alike."""
    mean: Floats = vectors.mean(axis=0) * np.float32(0.9)
    return mean


def group(points: Floats, weights: Labels, previous: Labels | None = None) -> tuple[Labels, Labels]:
    """Return a narrow and a broad label for each centred point, which stands for `weights` sessions.

    The search starts from the `previous` narrow labels, so that it changes little without a reason.
    """
    edges = _edges(points)
    resolution = float(np.clip(len(points) / TEXTS_PER_RESOLUTION, 1, NARROW_RESOLUTION))
    narrow = _join_alike(points, _leiden(edges, len(points), resolution, previous))
    for label in np.unique(narrow):
        members = narrow == label
        if weights[members].sum() < MIN_SESSIONS or _cohesion(points[members]) < MIN_COHESION:
            narrow[members] = NONE
    # A text that many users sent is a topic, even if nothing else is like it.
    is_frequent = weights >= max(MIN_SESSIONS, FREQUENT_SHARE * weights.sum())
    alone = np.flatnonzero(is_frequent & (centres(points, narrow).nearest(points)[0] == NONE))
    narrow[alone] = len(points) + alone

    broad, grouped = _leiden(edges, len(points), BROAD_RESOLUTION), narrow != NONE
    broad[alone] = len(points) + alone
    broad[grouped] = _join_alike(points[grouped], broad[grouped], at_most=MAX_BROAD)
    return narrow, broad


def centres(points: Floats, labels: Labels) -> Centres:
    found = np.unique(labels[labels != NONE])
    vectors, least = np.zeros((len(found), points.shape[1]), np.float32), np.zeros(len(found), np.float32)
    for index, label in enumerate(found):
        members = points[labels == label]
        vectors[index] = normalised(members.mean(axis=0))
        least[index] = min(MIN_FIT * float(np.median(members @ vectors[index])), SURE_FIT)
    return Centres(found, vectors, least)


def carry_over(labels: Labels, previous: Labels, weights: Labels, *, pinned: Collection[int]) -> Labels:
    """Give each group the previous label that it continues. New groups get labels below `NONE`.

    A pinned label keeps all its members, and takes every group that is mostly made of them. Any other goes to
    the one group that shares most with it, if that is at least half of either.
    """
    is_pinned = np.isin(previous, list(pinned))
    sizes: defaultdict[int, int] = defaultdict(int)
    old_sizes: defaultdict[int, int] = defaultdict(int)
    shared: Counter[tuple[int, int]] = Counter()
    for new, old, weight in zip(labels.tolist(), previous.tolist(), weights.tolist(), strict=True):
        sizes[new] += weight
        old_sizes[old] += weight
        if NONE not in (new, old):
            shared[new, old] += weight
    continued = {NONE: NONE}
    for (new, old), count in shared.most_common():
        if old in pinned:
            is_same = 2 * count >= sizes[new]
        else:
            is_same = 2 * count >= min(sizes[new], old_sizes[old]) and old not in continued.values()
        if is_same:
            continued.setdefault(new, old)
    result = np.array([continued.get(label, NONE - 1 - label) for label in labels.tolist()], np.int64)
    return np.where(is_pinned, previous, result)


def _edges(points: Floats) -> list[tuple[str, str, float]]:
    count = min(NEIGHBOURS, len(points) - 1)
    weights: defaultdict[tuple[int, int], float] = defaultdict(float)
    for start in range(0, len(points) if count else 0, _BLOCK):
        similarities = points[start : start + _BLOCK] @ points.T
        for index, row in enumerate(similarities, start):
            row[index] = -1
            nearest = np.argpartition(row, -count)[-count:]
            for other, similarity in zip(nearest.tolist(), row[nearest].tolist(), strict=True):
                if similarity > 0:
                    weights[min(index, other), max(index, other)] += similarity
    names = [str(index) for index in range(len(points))]
    return [(names[a], names[b], weight) for (a, b), weight in weights.items()]


def _leiden(
    edges: list[tuple[str, str, float]], count: int, resolution: float, start: Labels | None = None
) -> Labels:
    """Labels are below `count`."""
    import graspologic_native

    found: dict[str, int] = {}
    if edges:
        communities = None
        if start is not None:
            # A point without a label starts on its own.
            numbers = np.unique(np.where(start == NONE, -1 - np.arange(count), start), return_inverse=True)[1]
            communities = {node: int(numbers[int(node)]) for edge in edges for node in edge[:2]}
        _, found = graspologic_native.leiden(edges, communities, resolution, iterations=3, seed=1)
    labels = [found.get(str(index), count + index) for index in range(count)]
    return np.unique(labels, return_inverse=True)[1].astype(np.int64)


def _join_alike(points: Floats, labels: Labels, *, at_most: float = np.inf) -> Labels:
    """Join groups that are nearly the same. While there are too many, join the smallest to its nearest."""
    found, labels = np.unique(labels, return_inverse=True)
    count = len(found)
    sums = np.zeros((count, points.shape[1]), np.float32)
    np.add.at(sums, labels, points)
    directions = normalised(sums)
    similarities = directions @ directions.T
    np.fill_diagonal(similarities, -np.inf)
    while count > at_most or similarities.max(initial=0) >= SAME_CENTRE:
        kept, gone = np.unravel_index(similarities.argmax(), similarities.shape)
        if similarities[kept, gone] < SAME_CENTRE:
            gone = min(np.unique(labels), key=np.bincount(labels).__getitem__)
            kept = similarities[gone].argmax()
        labels[labels == gone] = kept
        sums[kept] += sums[gone]
        directions[kept] = normalised(sums[kept])
        similarities[gone] = similarities[:, gone] = -np.inf
        updated = np.where(np.isfinite(similarities[kept]), directions @ directions[kept], -np.inf)
        similarities[kept] = similarities[:, kept] = updated
        count -= 1
    return labels


def _cohesion(members: Floats) -> float:
    count, total = len(members), members.sum(axis=0)
    return float(total @ total - count) / (count * (count - 1)) if count > 1 else 1
