"""Suggests paths for a mapping, and tries them, on some sample documents."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autopop.text import mapping

MAX_SUGGESTED = 200
MAX_DEPTH = 4
MAX_KEYS = 100  # of one object


class PathCoverage(NamedTuple):
    resolved: int
    total: int
    sample: Any  # the first value that is not empty


def coverage(path: str, documents: Sequence[Mapping[str, Any]]) -> PathCoverage:
    found = [value for each in documents if (value := mapping.resolve(path, each)) is not None]
    sample = next((value for value in found if value not in ("", [], {})), None)
    return PathCoverage(len(found), len(documents), sample)


def suggest(documents: Sequence[Mapping[str, Any]]) -> list[str]:
    """The shallowest paths first and, among those, the commonest."""
    seen = Counter(found for document in documents for found in _in_document(document))
    return [path for _, path in sorted(seen, key=lambda found: (found[0], -seen[found]))][:MAX_SUGGESTED]


def _in_document(document: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    for name, value in document.items():
        yield 0, name
        yield from _below(_quoted(name), value, 1)


def _below(path: str, value: Any, depth: int) -> Iterator[tuple[int, str]]:
    if depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in list(value.items())[:MAX_KEYS]:
            if item is not None:
                yield depth, f"{path}.{_quoted(key)}"
                yield from _below(f"{path}.{_quoted(key)}", item, depth + 1)
    elif isinstance(value, list) and value:
        yield depth, f"{path}[0]"
        yield depth, f"{path}[-1]"
        yield from _below(f"{path}[*]", value[0], depth + 1)


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) else json.dumps(key, ensure_ascii=False)
