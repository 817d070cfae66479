from collections.abc import Iterable

from autopop.db.bulk import Record
from autopop.models import COUNT_FIELDS
from autopop.models.runs import ResultCounts
from autopop.runs.scoring import ERROR, SCORED


def count(results: Iterable[Record], *, sign: int = 1, into: Record | None = None) -> Record:
    """The fields of `ResultCounts`, over the results."""
    counts = into or dict.fromkeys(COUNT_FIELDS, 0)
    for result in results:
        if result["status"] != SCORED:
            counts["errors" if result["status"] == ERROR else "skipped"] += sign
            continue
        counts["scored"] += sign
        if result["passed"] is not None:
            counts["passed" if result["passed"] else "failed"] += sign
        if result["score"] is not None:
            counts["score_count"] += sign
            counts["score_sum"] += sign * result["score"]
    return counts


def add_to(totals: ResultCounts, counts: Record) -> None:
    for name, amount in counts.items():
        setattr(totals, name, getattr(totals, name) + amount)
    totals.save(update_fields=COUNT_FIELDS)
