"""Reads values from a document by paths, as rules' and evaluators' mappings do.

A path is tried as a column's exact name, then as dotted keys (`metadata.plan`), and then as JMESPath
(`history[-1]`).
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

from autopop.text import jsontext

MAX_PATH_LENGTH = 500
# Each list or object that a path builds can multiply the size of its value.
MAX_COPIES = 1000

_FUNCTIONS: Collection[str] = Functions.FUNCTION_TABLE
_STEP = re.compile(r"""(?:^|\.)(?:(?P<key>\w++)(?!\()|(?P<quoted>"(?:[^"\\]|\\.)*"))|\[(?P<index>-?\d+)\]""")


class PathError(ValueError):
    pass


def resolve(path: str, document: Mapping[str, Any]) -> Any:
    """The value at the path, or None where there is none."""
    if path in document:
        return document[path]
    value: Any = document
    for key in path.split("."):
        if isinstance(value, Mapping) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and len(key) < 10 and int(key) < len(value):
            value = value[int(key)]
        else:
            return _search(path, document)
    return value


def apply(mapping: Mapping[str, str], document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: resolve(path, document) for name, path in mapping.items()}


def check(path: object, *, fields: Collection[str] | None = None) -> None:
    """Refuse a path that can never resolve. Without `fields`, any text may be a column's name."""
    if not isinstance(path, str) or not path.strip() or len(path) > MAX_PATH_LENGTH:
        raise PathError(f"A path is text of 1 to {MAX_PATH_LENGTH} characters.")
    expression = _compile(path)
    if expression is None:
        is_plain = not set(path) & set("[]()|{}\"'`")
        if fields is not None and not is_plain:
            raise PathError(f"“{path}” is neither dotted keys nor valid JMESPath.")
        start = path.split(".")[0]
    else:
        start = _first_field(expression.parsed)
        _check_expression(path, list(_nodes(expression.parsed)))
    if fields is not None and start is not None and start not in fields:
        raise PathError(f"There is no field “{start}”. Start the path with one of: {', '.join(fields)}.")


def fields_read(path: str) -> set[str]:
    """The document's own keys that the path starts from."""
    expression = _compile(path)
    return _roots(expression.parsed) if expression else {path.split(".")[0]}


class Steps(NamedTuple):
    keys: tuple[str | int, ...]
    is_whole: bool  # If not, the path goes on with a filter or a function.


def steps_of(path: str, columns: Collection[str]) -> Steps:
    """The keys and indexes that lead to all that the path reads: `a.b[0][?c]` gives `a`, `b` and 0."""
    if path in columns:
        return Steps((path,), True)
    if _compile(path) is None:
        return Steps(
            tuple(
                int(key) if key.isdecimal() and place else key for place, key in enumerate(path.split("."))
            ),
            True,
        )
    keys: list[str | int] = []
    end = 0
    while step := _STEP.match(path, end):
        keys.append(int(step["index"]) if step["index"] else step["key"] or jsontext.decode(step["quoted"]))
        end = step.end()
    # An operator, as in `a.b || c`, reads more than what the steps lead to.
    is_chain = end == len(path) or (path[end] in ".[" and not re.search(r"\|\||&&", path))
    return Steps(tuple(keys) if is_chain else (), end == len(path))


def _roots(node: Any) -> set[str]:
    if not isinstance(node, dict):
        return set()
    if node["type"] == "field":
        return {node["value"]}
    is_chain = node["type"] in ("subexpression", "pipe") or node["type"].endswith("projection")
    return {name for child in node["children"][: 1 if is_chain else None] for name in _roots(child)}


def _check_expression(path: str, nodes: list[dict[str, Any]]) -> None:
    for node in nodes:
        if node["type"] == "function_expression" and node["value"] not in _FUNCTIONS:
            raise PathError(f"JMESPath has no function “{node['value']}”.")
    widths = (len(node["children"]) for node in nodes if node["type"].startswith("multi_select"))
    if math.prod(widths) > MAX_COPIES:
        raise PathError(f"“{path}” builds too many nested lists and objects. Use several columns.")


def _search(path: str, document: Mapping[str, Any]) -> Any:
    expression = _compile(path)
    try:
        found = expression.search(document) if expression else None
        # A path can build what is no JSON, or what Postgres cannot store.
        return jsontext.parse(jsontext.encode(found))
    except (JMESPathError, ArithmeticError, TypeError, ValueError, RecursionError):
        # Most often a function was given a missing value, or one of another type.
        return None


@lru_cache(maxsize=1024)
def _compile(path: str) -> ParsedResult | None:
    try:
        return jmespath.compile(path)
    except (JMESPathError, RecursionError):
        return None


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _first_field(tree: Any) -> Any:
    leaf = next(node for node in _nodes(tree) if not node["children"])
    return leaf["value"] if leaf["type"] == "field" else None
