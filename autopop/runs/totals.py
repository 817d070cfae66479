"""Keeps track of the latest results on current rows, and of the totals over them.

A result holds while its inputs do. If an evaluator reads `output` and someone edits `expected`, the row gets
a new version, and the result on the old version stays its latest. An edit to `output` withdraws it.

Results and totals change only under their config's lock, so a summary never has to read results.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from uuid import UUID

from django.db.models import F, QuerySet

from autopop.db import bulk
from autopop.db.bulk import Record
from autopop.models import (
    COUNT_FIELDS,
    ConfigEvaluator,
    EvaluationConfig,
    EvaluationResult,
    EvaluationRun,
    HourlyRollup,
    Replay,
    Row,
    RowState,
    RowVersion,
    RunEvaluator,
    ScoredRowCount,
)
from autopop.models.base import prefer_indexes
from autopop.models.runs import ResultCounts
from autopop.runs import inputs
from autopop.runs.replay.candidate import Candidate
from autopop.runs.scoring import ERROR, SCORED

_COUNTED = (
    *("id", "run_id", "config_id", "row_id", "row_version_id", "evaluator_id"),
    *("status", "score", "passed"),
)
_BATCH_ROWS = 5000
_BATCH_COMPARISONS = 500


def promote(run: EvaluationRun, results: Sequence[Record]) -> None:
    """Set `is_latest` on the run's results that are about to be stored. The caller locks the config."""
    if run.candidate != run.config.candidate:
        return
    prefer_indexes()
    rows = Row.objects.filter(pk__among={result["row_id"] for result in results}, state=RowState.CURRENT)
    found = list(rows.values_list("pk", "version", "occurred_at"))
    versions = {pk: version for pk, version, _ in found}
    before = list(map(dict, _latest(list(versions)).filter(config=run.config_id).values(*_COUNTED)))
    latest = {(result["row_id"], result["evaluator_id"]): result for result in before}
    for result in _holding(results, versions):
        key = result["row_id"], result["evaluator_id"]
        # A slow, older run must not replace what a newer one has said.
        if key not in latest or latest[key]["run_id"] < run.pk:
            result["is_latest"] = True
            latest[key] = result
    if replaced := [old["id"] for old in before if latest[old["row_id"], old["evaluator_id"]] is not old]:
        EvaluationResult.objects.filter(pk__among=replaced).update(is_latest=False)
    _recount(before, list(latest.values()), times={pk: at for pk, _, at in found})


def withdraw(*, dataset_id: int, row_ids: Sequence[int]) -> None:
    """Stop counting the results that these changed or removed rows no longer bear out."""
    if not list(EvaluationConfig.with_deleted.locked().filter(dataset=dataset_id)):
        return
    for start in range(0, len(row_ids), _BATCH_ROWS):
        batch = row_ids[start : start + _BATCH_ROWS]
        if before := list(map(dict, _latest(batch).values(*_COUNTED))):
            rows = Row.objects.filter(pk__among=batch)
            found = list(rows.values_list("pk", "state", "version", "occurred_at"))
            versions = {pk: version for pk, state, version, _ in found if state == RowState.CURRENT}
            after = list(_holding(before, versions))
            withdrawn = {each["id"] for each in before} - {each["id"] for each in after}
            EvaluationResult.objects.filter(pk__among=withdrawn).update(is_latest=False)
            _recount(before, after, times={pk: at for pk, _, _, at in found})


def withdraw_all(config: EvaluationConfig) -> None:
    """For a change of candidate, after which no result is of the answers that the config scores."""
    EvaluationResult.objects.filter(run__in=config.runs.values("pk"), is_latest=True).update(is_latest=False)
    config.rollups.all().delete()
    config.scored_row_counts.all().delete()


def _latest(row_ids: Sequence[int]) -> QuerySet[EvaluationResult]:
    return EvaluationResult.objects.filter(row_id__among=row_ids, is_latest=True)


def _made_with(results: Sequence[Record]) -> dict[tuple[int, int], RunEvaluator]:
    """What each result was made with, by its run's id and its evaluator's."""
    frozen = RunEvaluator.objects.filter(run_id__among={result["run_id"] for result in results})
    named = frozen.annotate(evaluator_id=F("version__evaluator")).only("run", "version", "column_mapping")
    return {(each.run_id, each.evaluator_id): each for each in named}


def _holding(results: Sequence[Record], versions: Mapping[int, int]) -> Iterator[Record]:
    """The results whose inputs are the same in their rows' versions. A row with no version has none."""
    on_older = []
    for result in results:
        if versions.get(result["row_id"]) == result["row_version_id"]:
            yield result
        elif result["row_id"] in versions:
            on_older.append(result)
    on_older.sort(key=itemgetter("row_id"))
    for start in range(0, len(on_older), _BATCH_COMPARISONS):
        yield from _with_same_inputs(on_older[start : start + _BATCH_COMPARISONS], versions)


def _with_same_inputs(results: Sequence[Record], versions: Mapping[int, int]) -> Iterator[Record]:
    config_ids = {result["config_id"] for result in results}
    made_with = _made_with(results)
    uses = ConfigEvaluator.objects.filter(config_id__among=config_ids)
    mappings = {(use.config_id, use.evaluator_id): use.column_mapping for use in uses}
    # Results hold only under their config's present candidate, so that is the one that made them.
    replaying = EvaluationConfig.with_deleted.filter(pk__among=config_ids, candidate__isnull=False)
    candidates = {config.pk: Candidate.model_validate(config.candidate) for config in replaying}
    version_ids = {pk for each in results for pk in (each["row_version_id"], versions[each["row_id"]])}
    stored = RowVersion.objects.only("cells", "history").in_bulk(version_ids)
    replay_runs = {result["run_id"] for result in results if result["config_id"] in candidates}
    found = Replay.objects.filter(run_id__among=replay_runs, row_version_id__among=version_ids)
    replays = {(replay.run_id, replay.row_version_id): replay for replay in found} if replay_runs else {}
    for result in results:
        old, new = stored[result["row_version_id"]], stored[versions[result["row_id"]]]
        cells = old.cells, new.cells
        if candidate := candidates.get(result["config_id"]):
            if old.history_id != new.history_id or not inputs.are_same(candidate.paths.values(), *cells):
                continue
            replay = replays.get((result["run_id"], old.pk))
            cells = inputs.with_answer(old.cells, replay), inputs.with_answer(new.cells, replay)
        # The present mapping counts too, so that filling a newly mapped column gets the row scored.
        present = mappings.get((result["config_id"], result["evaluator_id"]), {})
        used = made_with[result["run_id"], result["evaluator_id"]].column_mapping
        if inputs.are_same({*used.values(), *present.values()}, *cells):
            yield result


def _recount(before: Sequence[Record], after: Sequence[Record], *, times: dict[int, datetime]) -> None:
    """Apply the difference between two states of some rows' latest results."""
    hours = {pk: at.replace(minute=0, second=0, microsecond=0) for pk, at in times.items()}
    digests = {key: each.settings_digest for key, each in _made_with([*before, *after]).items()}
    rollups: dict[tuple[int, int, datetime, UUID], Record] = {}
    coverage: Counter[tuple[int, tuple[int, ...]]] = Counter()
    for sign, results in ((-1, before), (1, after)):
        by_run, by_row = defaultdict(list), defaultdict(list)
        for result in results:
            config_id, evaluator_id, row_id = result["config_id"], result["evaluator_id"], result["row_id"]
            by_run[config_id, evaluator_id, hours[row_id], result["run_id"]].append(result)
            by_row[config_id, row_id].append(evaluator_id)
        for (config_id, evaluator_id, hour, run_id), members in by_run.items():
            key = config_id, evaluator_id, hour, digests[run_id, evaluator_id]
            rollups[key] = count(members, sign=sign, into=rollups.get(key))
        for (config_id, _), evaluator_ids in by_row.items():
            coverage[config_id, tuple(sorted(evaluator_ids))] += sign

    rollup_key = ("config_id", "evaluator_id", "hour", "settings_digest")
    changed = {key: counts for key, counts in rollups.items() if any(counts.values())}
    bulk.add(
        HourlyRollup, [dict(zip(rollup_key, k, strict=True), **v) for k, v in changed.items()], key=rollup_key
    )
    coverage_key = ("config_id", "evaluator_ids")
    changes = [dict(zip(coverage_key, k, strict=True), row_count=v) for k, v in coverage.items() if v]
    bulk.add(ScoredRowCount, changes, key=coverage_key)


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
