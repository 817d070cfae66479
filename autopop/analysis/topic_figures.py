"""The size, trend, pass rates, feedback and cost of each of a source's topics.

Time is counted back from the source's newest session, so that imported history has a trend too. A topic is
growing if its share of the last 7 days' sessions is well above its share of the 28 days before. For example,
30 of 200 after 20 of 800 is growth, and 3 of 20 after 2 of 80 could be chance.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from statistics import NormalDist
from typing import Any

from django.db import connection
from django.db.models import Max, Min, Sum

from autopop import replay_marks
from autopop.analysis import reports
from autopop.db import clock
from autopop.models import HourlyRollup, Session, Source, Topic
from autopop.traffic.prices import rounded_cost

UNASSIGNED = 0
POINTS = 14
RECENT, EARLIER = timedelta(days=7), timedelta(days=28)
MIN_GROWTH, MIN_RECENT = 1.5, 5
# A source has hundreds of topics, so the test of each one's growth is strict.
_Z = NormalDist().inv_cdf(0.999)
_DAY, _WEEK = timedelta(days=1), timedelta(weeks=1)


@dataclass
class Verdicts:
    passed: int = 0
    judged: int = 0

    @property
    def rate(self) -> float:
        return self.passed / self.judged


@dataclass
class TopicFigures:
    sessions: int = 0
    recent: int = 0
    earlier: int = 0
    thumbs_up: int = 0
    thumbs_down: int = 0
    ratings: int = 0
    rating_sum: float = 0
    priced: int = 0  # sessions that have a cost
    cost_sum: float = 0
    trend: list[int] = field(default_factory=lambda: [0] * POINTS)  # oldest first
    verdicts: dict[int, Verdicts] = field(default_factory=dict)  # by the evaluator's id

    @property
    def cost(self) -> float | None:
        return rounded_cost(self.cost_sum) if self.priced else None

    @property
    def rating(self) -> float | None:
        return self.rating_sum / self.ratings if self.ratings else None

    def add(self, other: "TopicFigures") -> None:
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.trend = [ours + theirs for ours, theirs in zip(self.trend, other.trend, strict=True)]
        for evaluator, theirs in other.verdicts.items():
            ours = self.verdicts.setdefault(evaluator, Verdicts())
            ours.passed += theirs.passed
            ours.judged += theirs.judged

    def is_growing(self, total: "TopicFigures") -> bool:
        if self.recent < MIN_RECENT or not total.earlier:
            return False
        now, before = self.recent / total.recent, self.earlier / total.earlier
        pooled = (self.recent + self.earlier) / (total.recent + total.earlier)
        variance = pooled * (1 - pooled) * (1 / total.recent + 1 / total.earlier)
        return now >= MIN_GROWTH * before and (now - before) ** 2 > _Z**2 * variance


@dataclass(frozen=True)
class SourceFigures:
    topics: dict[int, TopicFigures]  # by the id of a broad or narrow topic, or `UNASSIGNED`
    total: TopicFigures
    until: datetime  # the end of the trend's last step, which is a midnight in UTC
    step: timedelta


_SUMS = (
    "sessions",
    "recent",
    "earlier",
    "thumbs_up",
    "thumbs_down",
    "ratings",
    "rating_sum",
    "priced",
    "cost_sum",
)
_ITS_SESSIONS = "s.source_id = %(source)s AND NOT starts_with(s.external_id, %(replay_prefix)s)"
# The bounds keep one absurd number from overflowing a sum.
_TRAFFIC = f"""
SELECT coalesce(topic_id, {UNASSIGNED}),
    least(ceil(extract(epoch FROM %(until)s - started_at) / %(step)s), {POINTS + 1})::int AS steps_back,
    count(*),
    count(*) FILTER (WHERE started_at >= %(recent)s AND started_at < %(until)s),
    count(*) FILTER (WHERE started_at >= %(earlier)s AND started_at < %(recent)s),
    sum(ups)::bigint, sum(downs)::bigint, sum(ratings)::bigint, coalesce(sum(rating_sum), 0)::float,
    count(cost), coalesce(sum(cost), 0)
FROM autopop_session s, LATERAL (
    SELECT count(*) FILTER (WHERE thumb = 'up') AS ups, count(*) FILTER (WHERE thumb = 'down') AS downs,
        count(rating) FILTER (WHERE abs(rating) < 1e100) AS ratings,
        sum(rating) FILTER (WHERE abs(rating) < 1e100) AS rating_sum
    FROM jsonb_to_recordset(s.feedback) AS entry(thumb text, rating numeric)
) AS feedback, LATERAL (
    SELECT sum(cost) AS cost FROM autopop_message WHERE session_id = s.id AND NOT retired AND cost < 1e100
) AS spent
WHERE {_ITS_SESSIONS} GROUP BY 1, 2"""
# A replay's results are about a candidate, and not about what users were told.
_VERDICTS = f"""
SELECT coalesce(topic_id, {UNASSIGNED}), result.evaluator_id, count(*) FILTER (WHERE passed), count(*)
FROM autopop_session s
JOIN autopop_row r ON r.session_id = s.id AND r.state = 'current'
JOIN autopop_evaluationresult result ON result.row_id = r.id AND is_latest AND passed IS NOT NULL
JOIN autopop_evaluationconfig c ON c.id = result.config_id AND c.deleted_at IS NULL AND c.candidate IS NULL
JOIN autopop_configevaluator used ON (used.config_id, used.evaluator_id) = (c.id, result.evaluator_id)
WHERE {_ITS_SESSIONS} GROUP BY 1, 2"""


def query(source: Source) -> reports.Query[SourceFigures]:
    # A merge moves sessions without a new revision.
    topics = source.topic_set.current().order_by("pk").values_list("pk", "parent")
    return reports.Query(
        compute,
        source,
        stamp=[source.revision, source.session_count, list(topics), _results_stamp(source)],
        results=source.message_count + source.session_count,
        arguments={"source_id": source.pk},
    )


def _results_stamp(source: Source) -> list[Any]:
    rollups = HourlyRollup.objects.filter(config__dataset__team=source.team_id, config__deleted_at=None)
    return list(
        rollups.values_list("config", "evaluator")
        .annotate(Sum("passed"), Sum("failed"))
        .order_by("config", "evaluator")
    )


def compute(*, source_id: int) -> SourceFigures:
    until, step = _period(source_id)
    parameters: dict[str, Any] = {
        "source": source_id,
        "replay_prefix": replay_marks.SESSION_PREFIX,
        "until": until,
        "step": step.total_seconds(),
        "recent": until - RECENT,
        "earlier": until - RECENT - EARLIER,
    }
    topics: dict[int, TopicFigures] = defaultdict(TopicFigures)
    with connection.cursor() as cursor:
        cursor.execute(_TRAFFIC, parameters)
        for topic, steps_back, *sums in cursor.fetchall():
            part = TopicFigures(*sums)
            if 0 < steps_back <= POINTS:
                part.trend[-steps_back] = part.sessions
            topics[topic].add(part)
        cursor.execute(_VERDICTS, parameters)
        for topic, evaluator, passed, judged in cursor.fetchall():
            topics[topic].verdicts[evaluator] = Verdicts(passed, judged)
    total = TopicFigures()
    parents = dict(Topic.objects.filter(source=source_id).values_list("pk", "parent"))
    for topic, figures in list(topics.items()):
        total.add(figures)
        if parent := parents.get(topic):
            topics[parent].add(figures)
    return SourceFigures(dict(topics), total, until, step)


def _period(source_id: int) -> tuple[datetime, timedelta]:
    """The end of the newest session's day, and a step that suits the age of the source's traffic."""
    now = clock.now()
    started = Session.objects.filter(source=source_id, started_at__lte=now)
    ends = started.aggregate(first=Min("started_at"), last=Max("started_at"))
    first, last = ends["first"] or now, ends["last"] or now
    until = last.replace(hour=0, minute=0, second=0, microsecond=0) + _DAY
    return until, _WEEK if last - first > RECENT + EARLIER else _DAY
