"""The table of a source's broad topics, or of a broad topic's narrow ones."""

from dataclasses import dataclass, field

from autopop.analysis.topic_figures import TopicFigures, Verdicts
from autopop.models import Topic
from autopop.tables.base import Column, Table
from autopop.topics.examples import Example

BAR_HEIGHT = 20


@dataclass
class TopicLine:
    topic: Topic
    figures: TopicFigures
    share: float = 0
    rates: list[tuple[str, Verdicts]] = field(default_factory=list)
    is_new: bool = False
    is_growing: bool = False
    example: Example | None = None
    children: list[Topic] = field(default_factory=list)

    @property
    def pk(self) -> int:
        return self.topic.pk

    @property
    def sessions_url(self) -> str:
        return f"{self.topic.source.get_absolute_url()}?topic__any={self.pk}"

    @property
    def bars(self) -> str:
        """The trend as an SVG path, with an upright stroke for each step."""
        most = max(self.figures.trend) or 1
        heights = (max(1, round(BAR_HEIGHT * count / most)) for count in self.figures.trend)
        return "".join(f"M{2 + 5 * place} {BAR_HEIGHT}v-{height}" for place, height in enumerate(heights))


class TopicTable(Table):
    record_name, css = "line", "stacks topics"

    name = Column("Topic", "fills", template="tables/topics.html#name")
    sessions = Column("Sessions", "number", template="tables/topics.html#sessions", label="Sessions")
    trend = Column("Trend", template="tables/topics.html#trend", label="Trend")
    rates = Column("Pass rates", "number", template="tables/topics.html#rates", label="Pass rates")
    feedback = Column("Feedback", "number", template="tables/topics.html#feedback", label="Feedback")
    cost = Column("Cost", "number", template="tables/topics.html#cost", label="Cost")
