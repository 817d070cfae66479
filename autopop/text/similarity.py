"""Compares rows' cells, first as words and then by meaning, and finds the nearest among many.

A `Fingerprint` holds all that is compared. For the cells ["I can't pay", {"amount": 5}]:

    words     a hash of "i cant pay" and {"amount": 5}     Equal words score 1.
    shape     a hash of "not pay" and {"amount": 5}        Unequal shapes are never similar.
    vectors   one for each passage, here "I can't pay"     The score is the lowest of their cosines.

The shape is whatever a model cannot be trusted with: negations, signs in numbers, JSON's keys and numbers,
messages' roles, tools' names, and text that it cannot read.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autopop.text import hashing, jsontext, wording
from autopop.text.embeddings import Embedder

MAX_PASSAGES = 12  # of one cell. Those before its last twelve must have the same words.
SKETCH_WIDTH = 64
SKETCH_MARGIN = 0.2
MAX_FINALISTS = 100
SCORES_AT_ONCE = 5_000_000
BELOW_ONE = 0.999  # Only the same words score 1.
_CALL_LABELS = ("id", "type", "function", "name")


class Fingerprint(NamedTuple):
    words: int  # 0 if every cell is empty, which resembles nothing.
    shape: int
    passages: int = 0
    vectors: bytes = b""  # a byte for each dimension


def fingerprints(rows: Sequence[Sequence[Any]], embedder: Embedder | None) -> list[Fingerprint]:
    """Each row is the values of the compared columns. With no embedder, only words are compared."""
    outlines = [_outline(values, embedder) for values in rows]
    vectors = {}
    if embedder and (texts := list(dict.fromkeys(text for *_, texts in outlines for text in texts))):
        embedded = embedder.embed_apart(texts)
        embedded *= 127 / np.maximum(np.abs(embedded).max(axis=1, keepdims=True), 1e-12)
        vectors = dict(zip(texts, map(bytes, embedded.round().astype(np.int8)), strict=True))
    return [
        Fingerprint(words, shape, len(texts), b"".join(vectors[text] for text in texts))
        for words, shape, texts in outlines
    ]


def _outline(values: Sequence[Any], embedder: Embedder | None) -> tuple[int, int, list[str]]:
    """Returns the hashes of the words and of the shape, and the passages to embed."""
    words: list[Any] = []
    shape: list[Any] = []
    to_embed = []
    for value in values:
        texts: list[str] = []
        skeleton = _take_texts(value, texts)
        words.append([skeleton, [wording.words(text) for text in texts]])
        if embedder is None:
            continue
        texts = [wording.without_ids(text) for text in texts]
        if not any(map(embedder.can_read, texts)):
            shape.append(words[-1])  # These have the ids, which may be all that the cell says.
            continue
        split = [wording.passages(text) for text in texts]
        shape.append([skeleton, [len(passages) for passages in split]])
        passages = [passage for passages in split for passage in passages]
        for from_end, passage in enumerate(reversed(passages)):
            its_words = wording.words(passage)
            if from_end < MAX_PASSAGES and embedder.can_read(passage):
                unknown = [word for word in its_words if not embedder.knows_script(word)]
                shape.append({"exact": [wording.negations(passage), wording.signs(passage), unknown]})
                to_embed.append(passage)
            else:
                shape.append(its_words)
    if all(skeleton is None for skeleton, _ in words):
        return 0, 0, []
    return _hash(words), _hash(shape if to_embed else words), to_embed


def _take_texts(value: Any, texts: list[str]) -> Any:
    """Moves the value's texts to `texts`, and returns what is left of it, or None if it is empty."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = jsontext.parse_if_json(value)
    if isinstance(value, str):
        if not value.strip():
            return None
        texts.append(value.strip())
        return ""
    if isinstance(value, list):
        return [_take_texts(item, texts) for item in value] or None
    if not isinstance(value, dict):
        return value
    # The ids, times and usage of a message or a tool call differ even when it says the same.
    if isinstance(value.get("role"), str) and ("content" in value or "tool_calls" in value):
        return [value["role"], *(_take_texts(value.get(key), texts) for key in ("content", "tool_calls"))]
    call = value.get("function", value)
    if isinstance(call, dict) and "arguments" in call and isinstance(call.get("name"), str):
        said = {key: part for key, part in (value | call).items() if key not in _CALL_LABELS}
        return [call["name"], _take_texts(said, texts)]
    return {key: _take_texts(value[key], texts) for key in sorted(value)} or None


def _hash(value: Any) -> int:
    return int.from_bytes(hashing.hash_of(jsontext.encode(value)).bytes[:8], signed=True)


def unit_vectors(vectors: Sequence[bytes], passages: int) -> NDArray[np.float32]:
    """For fingerprints with this many passages, an array by fingerprint, passage and dimension."""
    found = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), passages, -1).astype(np.float32)
    found /= np.maximum(np.sqrt(np.einsum("fpd,fpd->fp", found, found)), 1)[:, :, None]
    return found


def sketches(
    prints: Sequence[Fingerprint], width: int = SKETCH_WIDTH, *, shift: int = 1
) -> NDArray[np.float32]:
    """Short vectors whose cosines are near the means of the passages' cosines. No passages give zeros.

    Each passage's part is shifted by its place, so that it meets only the passage in the same place. With a
    `shift` of 0, a sketch stands for what the passages say together.
    """
    found = np.zeros((len(prints), width), np.float32)
    for passages in {each.passages for each in prints} - {0}:
        places = [place for place, each in enumerate(prints) if each.passages == passages]
        full = unit_vectors([prints[place].vectors for place in places], passages)
        projection = _projection(full.shape[2], width)
        found[places] = sum(np.roll(full[:, at] @ projection, at * shift, axis=1) for at in range(passages))
    found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
    return found


@lru_cache(maxsize=4)
def _projection(dimensions: int, width: int) -> NDArray[np.float32]:
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(dimensions, width)), False)
    return np.asarray(left @ right, np.float32)


class Index:
    """Fingerprints by id. A search scans their sketches, and then compares the best few in full."""

    def __init__(self) -> None:
        self._keys = np.zeros((3, 0), np.int64)  # ids, words and shapes
        self._sketches = np.zeros((0, SKETCH_WIDTH), np.float32)
        self._vectors: list[bytes] = []
        self._vector_bytes = 0

    def __len__(self) -> int:
        return len(self._vectors)

    @property
    def size(self) -> int:
        """About how much memory it takes, in bytes."""
        return self._keys.nbytes + self._sketches.nbytes + self._vector_bytes + 50 * len(self)

    def add(self, prints: dict[int, Fingerprint]) -> None:
        if not prints:
            return
        start, end = len(self), len(self) + len(prints)
        if end > len(self._sketches):
            more = end + end // 4 + 16 - len(self._sketches)
            self._keys = np.pad(self._keys, [(0, 0), (0, more)])
            self._sketches = np.pad(self._sketches, [(0, more), (0, 0)])
        self._keys[:, start:end] = np.array([(pk, each.words, each.shape) for pk, each in prints.items()]).T
        self._sketches[start:end] = sketches(list(prints.values()))
        self._vectors += [each.vectors for each in prints.values()]
        self._vector_bytes += sum(len(each.vectors) for each in prints.values())

    def remove(self, ids: Collection[int]) -> None:
        for place in self._places(ids)[::-1]:  # The last entry moves into each gap.
            last = len(self) - 1
            self._vector_bytes -= len(self._vectors[place])
            self._keys[:, place], self._sketches[place] = self._keys[:, last], self._sketches[last]
            self._vectors[place] = self._vectors[last]
            self._vectors.pop()
            self._keys[:, last], self._sketches[last] = 0, 0  # Nothing may stay of an erased row.

    def nearest(self, prints: Sequence[Fingerprint]) -> list[tuple[int, float] | None]:
        """For each, the id and score of the nearest entry that could be similar. Low ids win ties."""
        if not len(self):
            return [None] * len(prints)
        ids, words, shapes = self._keys[:, : len(self)]
        found: dict[Fingerprint, tuple[int, float]] = {}
        by_meaning = []
        same = np.isin(words, [each.words for each in prints])
        lowest_ids = dict(sorted(zip(words[same].tolist(), ids[same].tolist(), strict=True), reverse=True))
        for each in set(prints):
            if each.words and each.words in lowest_ids:
                found[each] = lowest_ids[each.words], 1.0
            elif each.passages:
                by_meaning.append(each)
        step = max(1, SCORES_AT_ONCE // len(self))
        # Fresh memory for each batch would cost more than the multiplication.
        room = np.empty((min(step, len(by_meaning)), len(self)), np.float32)
        for start in range(0, len(by_meaning), step):
            batch = by_meaning[start : start + step]
            rough_scores = np.matmul(sketches(batch), self._sketches[: len(self)].T, out=room[: len(batch)])
            for each, rough in zip(batch, rough_scores, strict=True):
                if len(places := _finalists(rough, shapes, each.shape)):
                    places = places[np.argsort(ids[places])]
                    scores = self._scores(each, places)
                    found[each] = int(ids[places[scores.argmax()]]), min(float(scores.max()), BELOW_ONE)
        return [found.get(each) for each in prints]

    def _scores(self, of: Fingerprint, places: NDArray[np.intp]) -> NDArray[np.float32]:
        vectors = unit_vectors([of.vectors, *map(self._vectors.__getitem__, places.tolist())], of.passages)
        return np.asarray(np.einsum("fpd,pd->fp", vectors[1:], vectors[0]).min(axis=1))

    def _places(self, ids: Collection[int]) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self._keys[0, : len(self)], list(ids)) if ids else [])


def _finalists(rough: NDArray[np.float32], shapes: NDArray[np.int64], shape: int) -> NDArray[np.intp]:
    """The places of the entries of this shape whose rough scores are near their best."""
    best = rough.argmax()
    if shapes[best] == shape:  # This is usual, and saves passes over every entry.
        places = np.flatnonzero(rough >= rough[best] - SKETCH_MARGIN)
        places = places[shapes[places] == shape]
    else:
        places = np.flatnonzero(shapes == shape)
        places = places[rough[places] >= rough[places].max(initial=-1) - SKETCH_MARGIN]
    if len(places) > MAX_FINALISTS:
        places = places[np.argpartition(rough[places], -MAX_FINALISTS)[-MAX_FINALISTS:]]
    return np.asarray(places, np.intp)
