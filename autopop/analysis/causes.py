"""Searches all of a breakdown's facets for what explains a worsening, or for where bad results gather.

This reads the rows and words the answer. `cause_ranking` does the statistics.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from statistics import fmean
from typing import Any, NamedTuple

from django.db.models import F, JSONField, Q, QuerySet, Sum
from django.db.models.functions import Cast

from autopop.analysis import breakdown, cause_ranking, reports
from autopop.analysis.cause_ranking import Group, Kind, Observation
from autopop.datasets import facets
from autopop.models import (
    ConfigEvaluator,
    EvaluationConfig,
    Evaluator,
    HourlyRollup,
    Message,
    ResultStatus,
    Row,
    RowState,
    RunEvaluator,
    Session,
)
from autopop.text.hashing import user_key
from autopop.text.numbers import figure, percent

MAX_ROWS = 10_000  # of each period
MAX_SAME = 3
NO_USER = user_key("")
FACETS_AT_ONCE = 20
SAMPLE_ROWS = 1000
BREAKDOWNS = 10  # A search takes about as long as this many.
# These columns of a rule's rows are the answer itself, are long texts, or have a facet of their own.
SKIPPED_COLUMNS = {"output", "history", "messages", "context", "model", "tags", "tool_calls", "metadata"}


class Start(NamedTuple):
    """Where a change begins. The rows of one upload share a time, so it may also take a row's id."""

    since: datetime
    from_row: int = 0

    @property
    def search(self) -> dict[str, str]:
        since = {"since": self.since.isoformat().removesuffix("+00:00")}
        return since | ({"from_row": str(self.from_row)} if self.from_row else {})


@dataclass(frozen=True)
class Cause:
    by: str
    group: str | None  # None for the rows that have no value
    kind: Kind
    share: float | None  # of the worsening
    rows: int
    sessions: int
    users: int  # A session that names no user counts as one.
    level: float  # its pass rate or, without verdicts, its mean score
    level_elsewhere: float
    level_before: float | None
    size: float  # its share of the rows
    size_before: float | None
    same: list[Group]  # groups of other facets that have nearly the same rows


@dataclass(frozen=True)
class Causes:
    causes: list[Cause]  # the likeliest first
    rows: int
    rows_before: int
    level: float | None
    level_before: float | None
    is_pass_rate: bool
    lower_is_better: bool
    first: Start | None = None  # where the rows begin, if earlier ones were left out

    def format(self, level: float | None) -> str:
        return percent(level) if self.is_pass_rate else figure(level)

    def sentence(self, cause: Cause, name: str) -> str:
        """For example, "Most of the fall is bot_version 2.4.0: 65%, against 96% elsewhere."."""
        change = "rise" if self.lower_is_better else "fall"
        if cause.kind == "gathers":
            bad = "High scores" if self.lower_is_better else "Failures" if self.is_pass_rate else "Low scores"
            start = f"{bad} gather in"
        elif cause.share is None:
            start = f"There is no {change} overall, but there is trouble in"
        else:
            # Causes that overlap can each account for over half.
            is_most = cause.share > 0.5 and cause == max(self.causes, key=lambda each: each.share or 0)
            start = f"{'Most' if is_most else 'Part'} of the {change} is"
        level, elsewhere = self.format(cause.level), self.format(cause.level_elsewhere)
        verb = " pass" if self.is_pass_rate and cause.kind == "gathers" else ""
        return f"{start} {name}: {level}{verb}, against {elsewhere} elsewhere."

    def history(self, cause: Cause) -> str:
        """Says whether the group got worse, or was bad and grew."""
        return {
            "worse": f"It got worse, from {self.format(cause.level_before)}.",
            "grew": f"It grew from {percent(cause.size_before)} to {percent(cause.size)} of the rows.",
            "new": f"It is new, and has {percent(cause.size)} of the rows.",
            "gathers": f"It has {percent(cause.size)} of the rows.",
        }[cause.kind]


class _Scored(NamedTuple):
    pk: int
    occurred_at: datetime
    session: Any
    user: Any
    is_recent: bool
    passed: bool | None
    score: float | None


def query(config: EvaluationConfig, evaluator: Evaluator, start: Start | None) -> reports.Query[Causes]:
    # A breakdown by topic is stamped with the rows, their traffic and the topics. Labels add other configs.
    plain = breakdown.query(config, evaluator, "topic")
    use = config.evaluators.with_versions().get(evaluator=evaluator)
    return reports.Query(
        compute,
        config.dataset,
        results=plain.results * BREAKDOWNS,
        stamp=[plain.stamp, breakdown.results_stamp(Q(config__dataset=config.dataset_id))],
        arguments={"use_id": use.pk, "start": start and [start.since.isoformat(), start.from_row]},
        # The name of a label's facet has the names of its evaluator and config.
        variant=[
            str(use.settings_digest),
            use.lower_is_better,
            sorted(map(list, facets.uses_in(config.dataset))),
        ],
    )


def noun(by: str) -> str:
    """A facet's title, for the middle of a sentence."""
    title = facets.title(by)
    return title if by.partition(".")[0] in (facets.METADATA, facets.COLUMN) else title[0].lower() + title[1:]


def name_of(by: str, group: str | None) -> str:
    return f"rows with no {noun(by)}" if group is None else f"{noun(by)} {group}"


def search(
    config: EvaluationConfig, evaluator: Evaluator, cause: Cause, start: Start | None
) -> dict[str, str]:
    """The parameters of the row search that finds the cause's rows."""
    of_group = {"without": cause.by} if cause.group is None else {"by": cause.by, "group": cause.group}
    of_result = {"config": config.name, "evaluator": evaluator.name, "outcome": "scored"}
    return of_result | of_group | (start.search if start else {})


def compute(*, use_id: int, start: Sequence[Any] | None) -> Causes:
    use = ConfigEvaluator.objects.with_versions().select_related("config__dataset").filter(pk=use_id).first()
    rows = _scored(use, Start(datetime.fromisoformat(start[0]), start[1]) if start else None) if use else []
    is_pass_rate = any(row.passed is not None for row in rows)
    lower_is_better = use is not None and not is_pass_rate and use.lower_is_better
    rows = [row for row in rows if (row.passed if is_pass_rate else row.score) is not None]
    values = [float((row.passed if is_pass_rate else row.score) or 0) for row in rows]
    recent = {place for place, row in enumerate(rows) if row.is_recent}
    before = set(range(len(rows))) - recent

    def level(places: set[int]) -> float | None:
        return fmean(values[each] for each in places) if places else None

    sign = 1 if lower_is_better else -1
    observations = [
        Observation(row.session, row.is_recent, sign * value) for row, value in zip(rows, values, strict=True)
    ]
    groups = _groups(use, rows, observations) if use and recent else {}
    causes = []
    for found in cause_ranking.rank(observations, groups):
        members = set(groups[found.group])
        own = members & recent
        cause = Cause(
            *found.group,
            kind=found.kind,
            share=found.share,
            rows=len(own),
            sessions=len({rows[each].session for each in own}),
            users=len({rows[each].user for each in own}),
            level=level(own) or 0,
            level_elsewhere=level((recent if found.has_recent_rest else recent | before) - members) or 0,
            level_before=level(members & before),
            size=len(own) / len(recent),
            size_before=len(members & before) / len(before) if before else None,
            same=list(found.same[:MAX_SAME]),
        )
        causes.append(cause)
    first = None
    if use and recent and (len(recent) == MAX_ROWS or _runs(use).filter(is_comparable=False).exists()):
        first = Start(min(rows[each].occurred_at for each in recent), min(rows[each].pk for each in recent))
    return Causes(
        causes, len(recent), len(before), level(recent), level(before), is_pass_rate, lower_is_better, first
    )


def _runs(use: ConfigEvaluator) -> QuerySet[Any]:
    """The evaluator's runs in the config. A comparable one had the present version and mapping."""
    runs = RunEvaluator.objects.filter(run__config=use.config_id, version__evaluator=use.evaluator_id)
    runs = runs.alias(mapping=Cast("column_mapping", JSONField()))
    return runs.alias(is_comparable=Q(version=use.version, mapping=use.column_mapping))


def _scored(use: ConfigEvaluator, start: Start | None) -> list[_Scored]:
    """The newest rows of each period. Results of other versions or mappings would pass for a change."""
    rows = Row.objects.filter(
        dataset=use.config.dataset_id,
        state=RowState.CURRENT,
        results__config=use.config_id,
        results__evaluator=use.evaluator_id,
        results__is_latest=True,
        results__status=ResultStatus.SCORED,
        results__run__in=_runs(use).filter(is_comparable=True).values("run"),
    ).annotate(verdict=F("results__passed"), number=F("results__score"))
    found = rows.order_by("-occurred_at", "-pk").values_list(
        "pk", "occurred_at", "session", "session_key", "session__user", "user_keys", "verdict", "number"
    )
    periods = {True: found}
    if start:
        is_recent = Q(occurred_at__gte=start.since, pk__gte=start.from_row)
        periods = {True: found.filter(is_recent), False: found.exclude(is_recent)}
    scored = []
    for is_after, period in periods.items():
        for pk, at, session_id, former_session, user, former_users, passed, score in period[:MAX_ROWS]:
            session = session_id or former_session or -pk
            # A row keeps hashes of its users once retention has deleted its session.
            users = [user_key(user)] if user else [each for each in former_users or [] if each != NO_USER]
            scored.append(_Scored(pk, at, session, users[-1] if users else session, is_after, passed, score))
    return scored


def _groups(
    use: ConfigEvaluator, rows: Sequence[_Scored], observations: Sequence[Observation]
) -> dict[Group, list[int]]:
    """The places of each group's rows, for the groups that are large enough to be tested."""
    places = {row.pk: place for place, row in enumerate(rows)}
    sample = {rows[place].pk: place for place in _sample(observations)}
    tried = _facets(use, breakdown.common_keys(Row.objects.filter(pk__among=list(sample))))
    if len(sample) < len(places):
        # Reading a facet is slow, and one explains nothing if it is the same in every row, or in no two.
        telling = {facet for (facet, _), each in _read(tried, sample) if 1 < len(each) < len(sample)}
        tried = {facet: grouping for facet, grouping in tried.items() if facet in telling}
    from_results = {("tags", tag) for tag in _rule_tags(list(sample))} if "tags" in tried else set()
    groups = [
        (group, each)
        for group, each in _read(tried, places)
        if len(each) >= cause_ranking.MIN_SESSIONS and group not in from_results
    ]
    # Of two groups that say the same, the one with a value says it better.
    return dict(sorted(groups, key=lambda item: item[0][1] is None))


def _rule_tags(row_ids: list[int]) -> set[str]:
    """The tags that tag rules put on these rows' conversations. They follow from results, and cause none."""
    linked = Row.objects.filter(pk__among=row_ids, session__isnull=False)
    session_ids = set(linked.values_list("session", flat=True))
    sessions = Session.objects.filter(pk__among=session_ids, rule_tags__isnull=False)
    turns = Message.objects.filter(session_id__among=session_ids, rule_tags__isnull=False)
    setters = sessions.values_list("rule_tags").union(turns.values_list("rule_tags"), all=True)
    return {tag for (by_tag,) in setters for tag in by_tag or ()}


def _sample(rows: Sequence[Observation]) -> Sequence[int]:
    """The places of some rows. Half are recent bad ones, so that even a small cause is among them."""
    if len(rows) <= 4 * SAMPLE_ROWS:
        return range(len(rows))
    chance, usual = random.Random(0), fmean(row.badness for row in rows if row.is_recent)
    bad = [place for place, row in enumerate(rows) if row.is_recent and row.badness > usual]
    return chance.sample(bad, min(len(bad), SAMPLE_ROWS)) + chance.sample(range(len(rows)), SAMPLE_ROWS)


def _read(tried: dict[str, facets.Use | None], places: dict[int, int]) -> Iterator[tuple[Group, list[int]]]:
    """Every group of these facets, with the places of its rows. `places` has each row's place by its id."""
    chosen = Row.objects.filter(pk__among=list(places))
    for first in range(0, len(tried), FACETS_AT_ONCE):
        batch = list(tried.items())[first : first + FACETS_AT_ONCE]
        by_facet: dict[str, dict[str | None, list[int]]] = {facet: defaultdict(list) for facet, _ in batch}
        for pk, *arrays in chosen.values_list("pk", *starmap(facets.values_of, batch)):
            for by_value, values in zip(by_facet.values(), arrays, strict=True):
                for value in values or [None]:
                    by_value[value].append(places[pk])
        for facet, by_value in by_facet.items():
            yield from (((facet, value), each) for value, each in by_value.items())


def _facets(use: ConfigEvaluator, keys: list[str]) -> dict[str, facets.Use | None]:
    """A breakdown's facets, without those that only repeat a verdict or what the evaluator read."""
    dataset = use.config.dataset
    uses = facets.uses_in(dataset)
    rollups = HourlyRollup.objects.filter(config__dataset=dataset).values_list("config", "evaluator")
    judging = {each[:2] for each in rollups.annotate(verdicts=Sum("passed") + Sum("failed")) if each[2]}
    judging.add((use.config_id, use.evaluator_id))
    paths = use.column_mapping.values()
    skipped = {f"{facets.COLUMN}.{name}" for name in [*SKIPPED_COLUMNS, *paths]}
    skipped |= {f"{facets.COLUMN}.{path.partition('.')[0]}" for path in paths}
    skipped |= {path for path in paths if path.startswith(f"{facets.METADATA}.")}
    skipped.add("failure_mode")  # People put these on bad answers, so they would hide the real cause.
    found = {}
    for facet in breakdown.facets_of(dataset, keys):
        if facet not in skipped and not facet.startswith(f"{facets.OUTCOME}."):
            grouping = facets.use_of(facet, uses, config=use.config.name)
            if not grouping or grouping[:2] not in judging:
                found[facet] = grouping
    return found
