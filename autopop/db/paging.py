"""Keyset paging: the last page of a list costs what the first does."""

import base64
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from typing import Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import F, Field, QuerySet, Value
from django.db.models.lookups import GreaterThan, LessThan

from autopop.db import batches, clock
from autopop.models.base import as_tuple
from autopop.text import jsontext

T = TypeVar("T")

AFTER, BEFORE = ">", "<"
SCAN_SECONDS = 0.6
SLOWEST_CHUNK_SECONDS = 5


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None
    previous: str | None
    searched_to: list[Any] | None = None  # where a scan ran out of time
    searched_onward: bool = False  # whether it is `next`, and not `previous`, that continues from there


def page(
    queryset: QuerySet[Any, T],
    *,
    order: Sequence[str],
    cursor: str | None,
    limit: int,
    fullness: Callable[[T], float] | None = None,
) -> Page[T]:
    """One page of models, or of `values()` that include the fields of `order`.

    Those fields are never null, all go the same direction, and together tell any two items apart.
    `fullness` gives the share of a page that an item takes up, so that large items end a page early.
    """
    names = [name.removeprefix("-") for name in order]
    side, edge = _read_cursor(cursor, queryset, names) if cursor else (AFTER, [])
    found = list(_beyond(queryset, order, side, edge)[: limit + 1])
    if not found:
        # The items past the cursor have been deleted, so the only link offered is back to an end of the list.
        back = _write_cursor(BEFORE if side == AFTER else AFTER, []) if edge else None
        return Page([], next=back if side == BEFORE else None, previous=back if side == AFTER else None)

    items = found[:limit]
    if fullness:
        items = batches.first_batch(items, size=fullness, budget=1)
    has_next, has_previous = len(found) > len(items), bool(edge)
    if side == BEFORE:
        items.reverse()
        has_next, has_previous = has_previous, has_next
    return Page(
        items,
        next=_write_cursor(AFTER, _values(items[-1], names)) if has_next else None,
        previous=_write_cursor(BEFORE, _values(items[0], names)) if has_previous else None,
    )


def scan(
    queryset: QuerySet[Any, T],
    narrow: Callable[[QuerySet[Any]], QuerySet[Any]],
    *,
    order: Sequence[str],
    cursor: str | None,
    limit: int,
    fullness: Callable[[T], float] | None = None,
) -> Page[T]:
    """A page of the items that `narrow` keeps, where no index can find them.

    It searches a chunk at a time. If time runs out, the page is short and its cursor continues the search.
    """
    names = [name.removeprefix("-") for name in order]
    side, edge = _read_cursor(cursor, queryset, names) if cursor else (AFTER, [])
    everything = queryset.model._base_manager.all()
    deadline = time.monotonic() + SCAN_SECONDS
    size = smallest = max(2 * limit, 100)
    searched, searched_to = 0, None
    kept: list[int] = []
    while len(kept) <= limit and not searched_to:
        started = time.monotonic()
        chunk = list(_beyond(queryset, order, side, edge).values_list("pk", *names)[:size])
        with clock.time_limit(SLOWEST_CHUNK_SECONDS):
            kept += narrow(everything.filter(pk__among=[item[0] for item in chunk])).values_list(
                "pk", flat=True
            )
        if len(chunk) < size:
            break
        edge = [Value(value) for value in chunk[-1][1:]]
        now, searched = time.monotonic(), searched + size
        if now > deadline and len(kept) <= limit:
            searched_to = list(chunk[-1][1:])
        # The next chunk is no bigger than fits in the time left, or than is likely to fill the page.
        in_time = size * (deadline - now) / (now - started)
        to_fill = 1.2 * searched * (limit + 1 - len(kept)) / max(len(kept), 1)
        size = max(smallest, int(min(3 * size, in_time, to_fill)))

    found = page(queryset.filter(pk__among=kept), order=order, cursor=cursor, limit=limit, fullness=fullness)
    if searched_to is None or len(found.items) < len(kept):
        return found
    onward = _write_cursor(side, searched_to)
    if side == AFTER:
        return replace(found, next=onward, searched_to=searched_to, searched_onward=True)
    return replace(found, previous=onward, searched_to=searched_to)


def cursor_past(item: Any, order: Sequence[str], *, is_back: bool = False) -> str:
    """The cursor of the items that follow this one or, with `is_back`, of those before it."""
    return _write_cursor(
        BEFORE if is_back else AFTER, _values(item, [name.removeprefix("-") for name in order])
    )


def near(queryset: QuerySet[Any], ids: Sequence[int], *, cursor: str | None, limit: int) -> Sequence[int]:
    """The few of these ascending ids that `page` needs, so that a long list is not sent to the database."""
    side, edge = _read_cursor(cursor, queryset, ["id"]) if cursor else (AFTER, [])
    if side == AFTER:
        start = bisect_right(ids, edge[0].value) if edge else 0
        return ids[start : start + limit + 1]
    end = bisect_left(ids, edge[0].value) if edge else len(ids)
    return ids[max(0, end - limit - 1) : end]


def _beyond(
    queryset: QuerySet[Any, T], order: Sequence[str], side: str, edge: list[Value]
) -> QuerySet[Any, T]:
    names = [name.removeprefix("-") for name in order]
    descending = order[0].startswith("-") == (side == AFTER)
    if edge:
        beyond = LessThan if descending else GreaterThan
        queryset = queryset.filter(beyond(as_tuple(*map(F, names)), as_tuple(*edge)))
    return queryset.order_by(*(f"-{name}" if descending else name for name in names))


def _values(item: Any, names: list[str]) -> list[Any]:
    return [
        item[name] if isinstance(item, dict) else reduce(getattr, name.split("__"), item) for name in names
    ]


def _write_cursor(side: str, values: list[Any]) -> str:
    return base64.urlsafe_b64encode(jsontext.encode([side, *values])).decode().rstrip("=")


def _read_cursor(cursor: str, queryset: QuerySet[Any, Any], names: list[str]) -> tuple[str, list[Value]]:
    query = queryset.all().query
    fields = [query.resolve_ref(name).output_field for name in names]
    try:
        side, *values = jsontext.parse(base64.urlsafe_b64decode(cursor + "=="))
        if side not in (AFTER, BEFORE) or None in values:
            raise ValueError(cursor)
        pairs = zip(fields, values, strict=bool(values))
        return side, [_as_value(field, value) for field, value in pairs]
    except (ValueError, TypeError, OverflowError, ValidationError):
        problem = "This cursor does not belong to this list. Leave it out to start from the first page."
        raise ValidationError({"cursor": problem}) from None


def _as_value(field: "Field[Any, Any]", given: Any) -> Value:
    value = field.to_python(given)
    # Python takes wider offsets than Postgres does.
    return Value(value.astimezone(UTC) if isinstance(value, datetime) else value, output_field=field)
