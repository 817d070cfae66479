"""A dataset's Coverage tab, its line on the dataset's page, and filling a gap."""

from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.analysis import coverage
from autopop.db import clock
from autopop.models import Dataset, Role, Topic
from autopop.teams import edits
from autopop.teams.flags import EVALUATIONS
from autopop.topics import gaps, jobs, openings
from autopop.topics.examples import Example
from autopop.traffic.sources import save_source
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import invalid_as_message
from autopop.views.datasets import find_dataset
from autopop.views.sessions import PICK_SHOWN_FOR
from autopop.views.sources import find_source

SHOWN_PICKS = 3


class GapLine(NamedTuple):
    gap: coverage.Gap
    examples: list[Example]


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    report = coverage.query(found).read()
    context: dict[str, Any] = {"dataset": found, "report": report, "coverage": report.figures}
    if report.figures:
        every_gap = report.figures.gaps()
        shown = every_gap if request.GET.get("all") == "true" else every_gap[: gaps.SHOWN_GAPS]
        examples = gaps.examples(found, [gap.topic for gap in shown])
        own = Q(started_by=request.user, created_at__gt=clock.now() - PICK_SHOWN_FOR, rule=None)
        context |= {
            "sources": [(source, jobs.state(source)) for source in report.figures.sources()],
            "lines": [GapLine(gap, examples[gap.topic.pk]) for gap in shown],
            "opening_turns": openings.MAX_TURNS,
            "more_gaps": len(every_gap) - len(shown),
            "picks": found.backfills.filter(own).defer("session_ids").order_by("-pk")[:SHOWN_PICKS],
        }
    return render(request, "coverage/detail.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def line(request: TeamRequest, dataset: str) -> HttpResponse:
    """The dataset's page loads this after its rows, and again every few seconds."""
    found = find_dataset(request, dataset)
    report = coverage.query(found).read()
    context = {"dataset": found, "report": report, "coverage": report.figures}
    return render(request, "coverage/line.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def fill(request: TeamRequest, dataset: str, topic: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    with invalid_as_message(request):
        # The page may be older than a regrouping that deleted the topic.
        if (chosen := Topic.objects.filter(source__team=request.team, pk=topic).first()) is None:
            raise ValidationError("That topic is no longer found. These are the gaps as they are now.")
        gaps.fill(found, chosen, by=request.user)
    return _back(request, found)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
@transaction.atomic
def switch_topics_on(request: TeamRequest, dataset: str, source: str) -> HttpResponse:
    found, locked = find_dataset(request, dataset), edits.locked(find_source(request, source))
    locked.topics = True
    save_source(locked)
    return _back(request, found)


def _back(request: TeamRequest, dataset: Dataset) -> HttpResponse:
    query = {"all": "true"} if request.GET.get("all") == "true" else None
    return redirect(reverse("coverage", args=[request.team.name, dataset.name], query=query))
