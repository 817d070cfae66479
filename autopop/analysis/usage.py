"""A source's turns, tokens, cost and latency, grouped by day, week, model or a metadata key.

A turn is in one group, and has the totals, model and metadata that a rule's mapping reads of it. For
example, a tool call that took 400 ms and an answer that took 600 ms are one turn of 1,000 ms.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import DataError, connection, transaction

from autopop import replay_marks
from autopop.analysis import reports
from autopop.analysis.trends import zone_named
from autopop.datasets import facets
from autopop.filters.values import MAX_LENGTH
from autopop.models import Source
from autopop.traffic.prices import rounded_cost

PERIODS = ("day", "week")
MODEL, METADATA = "model", "metadata."


@dataclass(frozen=True)
class UsageGroup:
    key: str | None = None  # None for the turns that have no value, and for the total
    turns: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None
    turns_without_tokens: int = 0  # that lack the input count, the output count or both
    turns_without_cost: int = 0
    turns_partly_priced: int = 0  # that have a cost, but also an answer with tokens and no cost
    turns_without_latency: int = 0


@dataclass(frozen=True)
class UsageSummary:
    items: list[UsageGroup]
    total: UsageGroup  # over all groups, including those left out
    groups_left_out: int
    replayed_turns: int  # Turns that replays caused are in no other figure.


def _last(value: str, where: str) -> str:
    return f"(array_agg({value} ORDER BY position DESC) FILTER (WHERE {where}))[1]"


def _under_key(metadata: str) -> str:
    return f"coalesce({metadata} -> %(key)s::text, {metadata} #> %(keys)s::text[])"


# For each kind of grouping: an aggregate over a turn's messages (`own`), and the group's value made from it.
_OWN_METADATA = _under_key("m.metadata")
_GROUPINGS = {
    **dict.fromkeys(PERIODS, ("NULL", "date_trunc(%(by)s, began_at AT TIME ZONE %(zone)s)::date")),
    MODEL: (_last("model", "model <> ''"), "own"),
    METADATA: (
        _last(_OWN_METADATA, f"{_OWN_METADATA} IS NOT NULL"),
        f"nullif(coalesce(own, {_under_key('s.metadata')}) #>> '{{}}', '')",
    ),
}

# Messages are reached through their sessions, because ingest would pay for an index by source or time.
# The bounds on cost and latency keep one absurd number from overflowing a sum.
_SUMMARY = """
SELECT GROUPING(value) = 1 AS is_total, is_replayed, count(*) OVER (PARTITION BY GROUPING(value)), {key},
    count(*), sum(input_tokens), sum(output_tokens), sum(cost),
    percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY latency_ms),
    count(*) FILTER (WHERE input_tokens IS NULL OR output_tokens IS NULL),
    count(*) - count(cost),
    count(cost) FILTER (WHERE has_unpriced_answer),
    count(*) - count(latency_ms)
FROM (
    SELECT {value} AS value, starts_with(s.external_id, %(replay_prefix)s) AS is_replayed, turn.*
    FROM autopop_session s, LATERAL (
        SELECT {own} AS own, min(created_at) FILTER (WHERE starts_turn) AS began_at,
            sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
            sum(cost) FILTER (WHERE cost < 1e100) AS cost,
            sum(latency_ms) FILTER (WHERE latency_ms < 1e100) AS latency_ms,
            bool_or(role = 'assistant' AND tokens > 0 AND cost IS NULL) AS has_unpriced_answer
        FROM autopop_message m
        WHERE session_id = s.id AND turn > 0 AND NOT retired AND role <> 'system'
        GROUP BY turn
    ) AS turn
    WHERE s.source_id = %(source_id)s AND began_at <@ tstzrange(%(since)s, %(until)s)
) AS turns
GROUP BY is_replayed, ROLLUP (value)
HAVING NOT is_replayed OR GROUPING(value) = 1
ORDER BY is_total DESC, {order}
LIMIT %(limit)s + 2
"""


def query(
    source: Source,
    *,
    by: str,
    limit: int,
    zone: str = "UTC",
    since: datetime | None = None,
    until: datetime | None = None,
) -> reports.Query[UsageSummary]:
    """The usage of the turns from `since` up to `until`, in the newest or costliest `limit` groups."""
    key = by.removeprefix(METADATA) if by.startswith(METADATA) else ""
    if by not in (*PERIODS, MODEL) and not (0 < len(key) <= MAX_LENGTH and "\0" not in key):
        raise ValidationError({"by": "Use day, week, model or metadata.KEY, as in metadata.plan."})
    if since and until and until < since:
        raise ValidationError({"until": "Give a time after `since`."})
    check_zone(zone)
    return reports.Query(
        compute,
        source,
        # Deleting sessions changes only the counts.
        stamp=[source.revision, source.session_count, source.message_count],
        results=source.message_count + source.session_count,
        arguments={
            "source_id": source.pk,
            "by": by,
            "limit": limit,
            "zone": zone if by in PERIODS else "UTC",
            "since": since and since.isoformat(),
            "until": until and until.isoformat(),
        },
    )


def check_zone(zone: str) -> None:
    """PostgreSQL has its own list of time zones, which may lack the newest and the oldest names."""
    zone_named(zone)
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT now() AT TIME ZONE %s", [zone])
    except DataError:
        raise ValidationError(
            {"zone": "PostgreSQL does not know this time zone. Use another name."}
        ) from None


def compute(
    *, source_id: int, by: str, limit: int, zone: str, since: str | None, until: str | None
) -> UsageSummary:
    is_by_time, key = by in PERIODS, by.removeprefix(METADATA)
    own, value = _GROUPINGS.get(by, _GROUPINGS[METADATA])
    sql = _SUMMARY.format(
        own=own,
        value=value,
        key="to_char(value, 'YYYY-MM-DD')" if is_by_time else facets.SHORTENED,
        order="value DESC" if is_by_time else "sum(cost) DESC NULLS LAST, count(*) DESC, value",
    )
    parameters = {
        "source_id": source_id,
        "since": since,
        "until": until,
        "limit": limit,
        "by": by,
        "zone": zone,
        "key": key,
        "keys": key.split("."),
        "replay_prefix": replay_marks.SESSION_PREFIX,
    }
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        rows = cursor.fetchall()
    groups: list[UsageGroup] = []
    total, replayed, group_count = UsageGroup(), UsageGroup(), 0
    for is_total, is_replayed, count, *figures in rows:
        if is_replayed:
            replayed = _group(*figures)
        elif is_total:
            total = _group(*figures)
        elif len(groups) < limit:
            groups.append(_group(*figures))
            group_count = count
    return UsageSummary(
        groups[::-1] if is_by_time else groups, total, group_count - len(groups), replayed.turns
    )


def _group(
    key: str | None,
    turns: int,
    input_tokens: Any,
    output_tokens: Any,
    cost: float | None,
    latencies: list[float] | None,
    *missing: int,
) -> UsageGroup:
    inputs, outputs = (None if count is None else int(count) for count in (input_tokens, output_tokens))
    median, p95 = (round(latency, 3) for latency in latencies) if latencies else (None, None)
    return UsageGroup(key, turns, inputs, outputs, rounded_cost(cost), median, p95, *missing)
