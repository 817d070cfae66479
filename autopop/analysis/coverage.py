"""Compares a dataset's topics with those of last week's conversations in its sources.

A gap is a narrow topic that had conversations in the week and has no current row. If the week had 100
conversations, 18 of them in gaps and 7 with no topic, the figure is 18%, and the 7 stand beside it.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Max, Q

from autopop import replay_marks
from autopop.analysis import breakdown, reports, weights
from autopop.analysis.topic_figures import RECENT
from autopop.db import clock
from autopop.models import Dataset, Session, Source, Topic

_DAY = timedelta(days=1)


class Gap(NamedTuple):
    topic: Topic
    conversations: int
    share: float


@dataclass(frozen=True)
class Coverage:
    source_ids: list[int]  # those of the dataset's rules and rows
    compared_ids: list[int]  # the ones among them that have topics switched on and found
    until: datetime  # the midnight in UTC after their newest conversation
    conversations: int
    unassigned: int
    covered_topics: int
    gap_sizes: dict[int, int]  # conversations, by the topic's id
    rows_without_conversation: int
    rows_without_topic: int

    @property
    def since(self) -> datetime:
        return self.until - RECENT

    @property
    def last_day(self) -> datetime:
        return self.until - _DAY

    @property
    def is_last_week(self) -> bool:
        """Whether its newest conversation is from today or yesterday."""
        return self.until > clock.now() - _DAY

    @property
    def uncovered(self) -> int:
        return sum(self.gap_sizes.values())

    @property
    def uncovered_share(self) -> float | None:
        return self.uncovered / self.conversations if self.conversations else None

    @property
    def unplaced_rows(self) -> int:
        return self.rows_without_conversation + self.rows_without_topic

    def sources(self) -> list[Source]:
        return list(Source.objects.filter(pk__in=self.source_ids).select_related("team").order_by("name"))

    def gaps(self) -> list[Gap]:
        """The largest first. A topic that has been merged or retired since these figures is left out."""
        topics = Topic.objects.current().filter(pk__in=self.gap_sizes).defer("centre")
        sized = [(each, self.gap_sizes[each.pk]) for each in topics.select_related("source__team")]
        found = [Gap(topic, size, size / self.conversations) for topic, size in sized]
        return sorted(found, key=lambda gap: (-gap.conversations, gap.topic.pk))


def query(dataset: Dataset) -> reports.Query[Coverage]:
    with_topics = dataset.team.sources.filter(topics=True).order_by("pk")
    sizes = dict(with_topics.values_list("pk", "session_count"))
    cost = dataset.row_count + sum(sizes.values())
    # A merge moves sessions without a new revision.
    topics = Topic.objects.current().filter(source__in=sizes).aggregate(Count("pk"), Max("pk"))
    return reports.Query(
        compute,
        dataset,
        stamp=[
            weights.repeats_stamp(dataset),  # It has the dataset's rows and its rules' sources too.
            [list(sizes), topics, breakdown.traffic_stamp(dataset, cost), clock.now().toordinal()],
        ],
        results=cost,
        arguments={"dataset_id": dataset.pk},
    )


def compute(*, dataset_id: int) -> Coverage:
    dataset = Dataset.objects.get(pk=dataset_id)
    rows = dataset.current_rows().order_by()
    by_topic = list(rows.values_list("session__source", "session__topic").annotate(Count("pk")))
    source_ids = {source for source, _, _ in by_topic if source}
    source_ids.update(dataset.rules.values_list("source", flat=True))
    narrow = Topic.objects.current().filter(source__in=source_ids, source__topics=True, parent__isnull=False)
    compared = set(narrow.values_list("source", flat=True))

    now = clock.now()
    sessions = Session.objects.exclude(external_id__startswith=replay_marks.SESSION_PREFIX)
    sessions = sessions.filter(started_at__lte=now)
    # Time is counted back from the newest conversation, so that imported history can be compared too.
    starts = sessions.order_by("-started_at").values_list("started_at", flat=True)
    newest = max(filter(None, (starts.filter(source=each).first() for each in compared)), default=now)
    until = newest.replace(hour=0, minute=0, second=0, microsecond=0) + _DAY
    week = sessions.filter(source__in=compared, started_at__gte=until - RECENT)
    sizes = dict(week.values_list("topic").annotate(Count("pk")))
    unassigned = sizes.pop(None, 0)

    covered = {topic for _, topic, _ in by_topic}
    if sizes.keys() - covered:
        covered |= _topics_of_repeats(dataset)
    return Coverage(
        source_ids=sorted(source_ids),
        compared_ids=sorted(compared),
        until=until,
        conversations=sum(sizes.values()) + unassigned,
        unassigned=unassigned,
        covered_topics=len(sizes.keys() & covered),
        gap_sizes={topic: size for topic, size in sizes.items() if topic not in covered},
        rows_without_conversation=sum(count for source, _, count in by_topic if not source),
        rows_without_topic=sum(
            count for source, topic, count in by_topic if source and not (topic and source in compared)
        ),
    )


def _topics_of_repeats(dataset: Dataset) -> set[int | None]:
    """A row also covers the topic of a conversation whose opening it stands for.

    The row's own conversation may be in another source, or retention may have deleted it. Later turns are
    left out, because the same "Thanks" ends conversations about anything.
    """
    found = weights.recorded_repeats().filter(Q(turn=None) | Q(turn=1), dataset=dataset)
    return set(found.values_list("session__topic", flat=True).distinct())
