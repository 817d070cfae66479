"""JSON Schema validation that fetches nothing and ends in bounded time, whatever the schema."""

import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import attrs
import jsonschema
from jsonschema import ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from autopop import limits
from autopop.evaluators.base import CannotScore
from autopop.evaluators.cells import canonical_json
from autopop.evaluators.user_regex import UserRegex
from autopop.text import jsontext

MAX_SCHEMA_BYTES = 100_000
MAX_UNEVALUATED = 5000  # jsonschema takes quadratic time for the `unevaluated` keywords.

Errors = Iterator[ValidationError]

_deadline: ContextVar[float] = ContextVar("deadline")
_regex = lru_cache(maxsize=64)(UserRegex)


def check(schema: dict[str, Any]) -> None:
    """Raise ValueError if the schema cannot be used."""
    text = jsontext.encode(schema)
    if len(text) > MAX_SCHEMA_BYTES:
        raise ValueError(f"The schema is over {MAX_SCHEMA_BYTES:,} bytes. Check a part of it at a time.")
    # jsonschema would run these patterns itself, with a backtracking engine.
    if b'"unevaluatedProperties":' in text and b'"patternProperties":' in text:
        raise ValueError(
            "With patternProperties, use additionalProperties in place of unevaluatedProperties."
        )
    try:
        if problem := first_problem(validator(_draft(schema).META_SCHEMA), schema):
            raise ValueError(f"This is not a valid JSON Schema. {problem}")
    except CannotScore as error:
        raise ValueError(str(error)) from None
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    _check_parts(resource, Registry().resolver_with_root(resource))


def validator(schema: dict[str, Any]) -> Any:
    # Unlike the default registry, an empty one never fetches a $ref.
    return _bounded(_draft(schema))(schema, registry=Registry())


def first_problem(validator: Any, value: Any) -> str:
    _deadline.set(time.thread_time() + limits.MAX_SCHEMA_MILLISECONDS / 1000)
    try:
        error = next(validator.iter_errors(value), None)
    except Unresolvable as unresolved:
        raise CannotScore(_not_within(unresolved.ref)) from None
    if error is None:
        return ""
    message = error.message  # It starts with the value, and ends with what is wrong.
    return f"At {error.json_path}: {message if len(message) < 400 else f'{message[:150]} … {message[-200:]}'}"


def _draft(schema: dict[str, Any]) -> Any:
    if "$schema" not in schema:
        return jsonschema.Draft202012Validator
    unknown: Any = jsonschema.Draft3Validator
    draft = validators.validator_for({"$schema": str(schema["$schema"])}, default=unknown)
    if draft is unknown:
        raise ValueError("$schema must be the address of draft 4, 6, 7, 2019-09 or 2020-12. Or leave it out.")
    return draft


def _check_parts(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(part := resource.contents, dict):
        for pattern in [part.get("pattern", ""), *part.get("patternProperties", ())]:
            _regex(pattern)
        try:
            resolver.lookup(str(part.get("$ref", "#")))
        except Unresolvable:
            raise ValueError(_not_within(part["$ref"])) from None
        for child in resource.subresources():
            if isinstance(child.contents, dict):
                _check_parts(child, resolver.in_subresource(child))


def _not_within(reference: str) -> str:
    return f"The $ref “{reference}” is not within the schema. Nothing is fetched, so copy it into $defs."


@cache
def _bounded(draft: Any) -> Any:
    keywords = draft.VALIDATORS | {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    extend: Any = validators.extend
    bounded = extend(draft, {name: _timed(name, keyword) for name, keyword in keywords.items()})
    bounded.evolve = _evolve
    return bounded


def _evolve(validator: Any, **changes: Any) -> Any:
    """jsonschema's own `evolve` would switch to a class without our limits at each nested `$schema`."""
    _check_time()
    return attrs.evolve(validator, **changes)


def _timed(name: str, keyword: Callable[..., Any]) -> Callable[..., Any]:
    def timed(validator: Any, setting: Any, value: Any, schema: Any) -> Any:
        _check_time()
        if name.startswith("unevaluated") and isinstance(value, list | dict) and len(value) > MAX_UNEVALUATED:
            raise CannotScore(f"{name} cannot check more than {MAX_UNEVALUATED:,} entries.")
        return keyword(validator, setting, value, schema)

    return timed


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise CannotScore(
            f"Checking took over {limits.MAX_SCHEMA_MILLISECONDS:,} ms (AUTOPOP_MAX_SCHEMA_MILLISECONDS). "
            "Simplify the schema."
        )


def _matches(pattern: str, text: str) -> bool:
    _check_time()
    return _regex(pattern).search(text) is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, part in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], part, path=key)


def _additional_properties(validator: Any, part: Any, value: Any, schema: Any) -> Errors:
    named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key in named or any(_matches(pattern, key) for pattern in patterns):
            continue
        if part is False:
            yield ValidationError(f"the property {key!r} is not allowed")
        else:
            yield from validator.descend(value[key], part, path=key)


def _unique_items(validator: Any, is_wanted: bool, value: Any, schema: Any) -> Errors:
    if is_wanted and isinstance(value, list) and len(set(map(canonical_json, value))) < len(value):
        yield ValidationError("the list holds an item twice")
