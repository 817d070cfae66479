"""A source's Topics tab, each topic's page, and a session's similar conversations."""

from typing import Any

from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.analysis import topic_figures
from autopop.analysis.topic_figures import POINTS, RECENT, UNASSIGNED, SourceFigures, TopicFigures
from autopop.db import clock
from autopop.form_parts.topic_forms import MergeTopicForm, NamingForm, RenameTopicForm
from autopop.models import Role, Source, Topic, TopicJob
from autopop.tables.topics import TopicLine, TopicTable
from autopop.teams import edits
from autopop.teams.flags import EVALUATIONS
from autopop.topics import examples, jobs
from autopop.traffic.sources import save_source
from autopop.views.access import TeamRequest, team_view
from autopop.views.charts import Chart, ChartPoint
from autopop.views.common import form_page, posted
from autopop.views.sessions import find_session
from autopop.views.sources import find_source

MAX_RISING = 6


class Overview:
    """A source's current topics with their figures, the largest first."""

    def __init__(self, request: TeamRequest, source: Source) -> None:
        self.request, self.source = request, source
        self.job = TopicJob.objects.filter(source=source).defer("mean").first()
        self.report = topic_figures.query(source).read()
        self.figures = self.report.figures
        evaluators = request.team.evaluators if request.access.evaluations else request.team.evaluators.none()
        self.evaluators = dict(evaluators.values_list("pk", "name"))
        current = list(source.topic_set.current().defer("centre"))
        self.lines = sorted(map(self.line, current), key=lambda each: (-each.figures.sessions, each.topic.pk))

    def line(self, topic: Topic) -> TopicLine:
        if self.figures is None:
            return TopicLine(topic, TopicFigures(), is_new=self._is_new(topic))
        own, total = self.figures.topics.get(topic.pk, TopicFigures()), self.figures.total
        # The evaluators that judged most come first, in the same order for every topic.
        ranked = sorted(total.verdicts, key=lambda pk: (-total.verdicts[pk].judged, pk))
        rates = [
            (self.evaluators[pk], own.verdicts[pk])
            for pk in ranked
            if pk in self.evaluators and pk in own.verdicts
        ]
        is_growing = own.is_growing(total)
        is_new = self._is_new(topic) or (is_growing and own.recent == own.sessions)
        return TopicLine(topic, own, own.sessions / (total.sessions or 1), rates, is_new, is_growing)

    def _is_new(self, topic: Topic) -> bool:
        first = self.job and self.job.first_grouped_at
        return bool(first and topic.created_at > max(first, clock.now() - RECENT))

    def under(self, parent: Topic | None) -> list[TopicLine]:
        return [each for each in self.lines if each.topic.parent_id == (parent and parent.pk)]

    def table(self, parent: Topic | None) -> TopicTable:
        """A broad topic's line names its narrow ones, and a narrow one's quotes its most typical session."""
        lines = self.under(parent)
        typical = examples.most_typical(each.topic for each in lines) if parent else {}
        for each in lines:
            each.example = typical.get(each.topic.pk)
            each.children = [child.topic for child in self.under(each.topic)]
        return TopicTable(lines)

    @property
    def rising(self) -> list[TopicLine]:
        narrow = [each for each in self.lines if each.topic.parent_id and (each.is_new or each.is_growing)]
        return sorted(narrow, key=lambda each: -each.figures.recent)[:MAX_RISING]

    @property
    def unassigned(self) -> int:
        return self.figures.topics.get(UNASSIGNED, TopicFigures()).sessions if self.figures else 0


def find_topic(request: TeamRequest, source: str, topic: int) -> Topic:
    return get_object_or_404(find_source(request, source).topic_set.defer("centre"), pk=topic)


@team_view(Role.VIEWER)
def index(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    job = TopicJob.objects.filter(source=found).defer("mean").first()
    context: dict[str, Any] = {"source": found, "job": job, "state": jobs.state(found)}
    context["naming_error"] = jobs.naming_error(found)
    if found.topic_set.current().exists():
        overview = Overview(request, found)
        context |= {"overview": overview, "report": overview.report, "table": overview.table(None)}
    return render(request, "topics/index.html", context)


@team_view(Role.EDITOR)
@require_POST
@transaction.atomic
def switch(request: TeamRequest, source: str) -> HttpResponse:
    found = edits.locked(find_source(request, source))
    found.topics = request.POST.get("topics") == "on"
    save_source(found)
    return redirect("topics", request.team.name, found.name)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def naming(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    form = NamingForm(posted(request), found)
    if form.submit():
        return redirect("topics", request.team.name, found.name)
    return render(request, "topics/naming.html", {"form": form, "source": found})


@team_view(Role.VIEWER)
def detail(request: TeamRequest, source: str, topic: int) -> HttpResponse:
    found = find_topic(request, source, topic)
    if found.merged_into:
        return redirect(found.merged_into)
    overview = Overview(request, found.source)
    line = overview.line(found)
    context: dict[str, Any] = {
        "source": found.source,
        "topic": found,
        "line": line,
        "report": overview.report,
    }
    if overview.figures:
        context["chart"] = _chart(line, overview.figures)
    if found.parent_id:
        context["examples"] = examples.typical(found)
    else:
        context["table"] = overview.table(found)
    if request.access.can_edit and request.access.auto_populate:
        context["datasets"] = request.team.datasets.only("name", "mode", "team").order_by("name")
    return render(request, "topics/detail.html", context)


def _chart(line: TopicLine, figures: SourceFigures) -> Chart:
    points = []
    for place, count in enumerate(line.figures.trend):
        since = figures.until - (POINTS - place) * figures.step
        period = f"&started_at__gte={since:%Y-%m-%d}&started_at__lt={since + figures.step:%Y-%m-%d}"
        points.append(ChartPoint(since, [count], line.sessions_url + period if count else ""))
    title = f"Sessions a {'day' if figures.step.days == 1 else 'week'} (UTC)"
    return Chart("topic-trend", title, ["Sessions"], points, figures.step)


@team_view(Role.EDITOR)
def rename(request: TeamRequest, source: str, topic: int) -> HttpResponse:
    found = find_topic(request, source, topic)
    form = RenameTopicForm(posted(request), found)
    return form_page(request, form, "topics/form.html", topic=found, verb="Rename")


@team_view(Role.EDITOR)
def merge(request: TeamRequest, source: str, topic: int) -> HttpResponse:
    found = find_topic(request, source, topic)
    form = MergeTopicForm(posted(request), found)
    return form_page(request, form, "topics/form.html", topic=found, verb="Merge")


@team_view(Role.VIEWER)
def similar(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    context = {"source": found.source, "examples": examples.similar(found)}
    searched = examples.SEARCHED if found.source.session_count > examples.SEARCHED else None
    return render(request, "topics/examples.html", context | {"searched": searched})
