"""Keeps track of the latest results on current rows, and of the totals over them.

Both change only under their config's lock, so a summary never has to read results.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db.models import F, QuerySet

from autopop import bulk
from autopop.bulk import Record
from autopop.models import Coverage, EvaluationConfig, EvaluationResult, Row, RowState, Tally
from autopop.models.base import prefer_indexes
from autopop.runs.counting import count

_COUNTED = ("id", "run_id", "config_id", "row_id", "evaluator_id", "status", "score", "passed")
_BATCH_ROWS = 5000


def promote(*, config_id: int, results: Sequence[Record]) -> None:
    """Set `is_latest` on results that are about to be stored. The caller locks the config."""
    prefer_indexes()
    rows = Row.objects.filter(pk__among={result["row_id"] for result in results}, state=RowState.CURRENT)
    current = {pk: (version, at) for pk, version, at in rows.values_list("pk", "version", "occurred_at")}
    before = list(map(dict, _latest(list(current)).filter(config=config_id).values(*_COUNTED)))
    latest = {(result["row_id"], result["evaluator_id"]): result for result in before}
    for result in results:
        key = result["row_id"], result["evaluator_id"]
        is_current = key[0] in current and current[key[0]][0] == result["row_version_id"]
        # A slow, older run must not replace what a newer one has said.
        if is_current and (key not in latest or latest[key]["run_id"] < result["run_id"]):
            result["is_latest"] = True
            latest[key] = result
    if replaced := [old["id"] for old in before if latest[old["row_id"], old["evaluator_id"]] is not old]:
        EvaluationResult.objects.filter(pk__among=replaced).update(is_latest=False)
    _recount(before, list(latest.values()), times={pk: at for pk, (_, at) in current.items()})


def withdraw(*, dataset_id: int, row_ids: Sequence[int]) -> None:
    """Stop counting the rows' results, because their cells no longer stand."""
    if not list(EvaluationConfig.with_deleted.locked().filter(dataset=dataset_id)):
        return
    for start in range(0, len(row_ids), _BATCH_ROWS):
        results = _latest(row_ids[start : start + _BATCH_ROWS])
        if before := list(map(dict, results.values(*_COUNTED, occurred_at=F("row__occurred_at")))):
            results.update(is_latest=False)
            _recount(before, [], times={result["row_id"]: result["occurred_at"] for result in before})


def _latest(row_ids: Sequence[int]) -> QuerySet[EvaluationResult]:
    return EvaluationResult.objects.filter(row_id__among=row_ids, is_latest=True)


def _recount(before: Sequence[Record], after: Sequence[Record], *, times: dict[int, datetime]) -> None:
    """Apply the difference between two states of some rows' latest results."""
    hours = {pk: at.replace(minute=0, second=0, microsecond=0) for pk, at in times.items()}
    tallies: dict[tuple[int, int, datetime], Record] = {}
    coverage: Counter[tuple[int, tuple[int, ...]]] = Counter()
    for sign, results in ((-1, before), (1, after)):
        by_tally, by_row = defaultdict(list), defaultdict(list)
        for result in results:
            by_tally[result["config_id"], result["evaluator_id"], hours[result["row_id"]]].append(result)
            by_row[result["config_id"], result["row_id"]].append(result["evaluator_id"])
        for key, members in by_tally.items():
            tallies[key] = count(members, sign=sign, into=tallies.get(key))
        for (config_id, _), evaluator_ids in by_row.items():
            coverage[config_id, tuple(sorted(evaluator_ids))] += sign

    tally_key, coverage_key = ("config_id", "evaluator_id", "hour"), ("config_id", "evaluator_ids")
    bulk.add(Tally, [dict(zip(tally_key, k, strict=True), **v) for k, v in tallies.items()], key=tally_key)
    changes = [dict(zip(coverage_key, k, strict=True), row_count=v) for k, v in coverage.items() if v]
    bulk.add(Coverage, changes, key=coverage_key)
