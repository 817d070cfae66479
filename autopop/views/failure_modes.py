"""The team's notes, the failure modes that group them, and making a judge from a mode."""

from collections import Counter
from datetime import datetime, time, timedelta

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Count, Q, QuerySet
from django.db.models.functions import Coalesce, TruncDate
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from autopop.analysis import trends
from autopop.db import clock
from autopop.errors import describe
from autopop.evaluators.words import counted
from autopop.form_parts.failure_mode_forms import (
    FailureModeForm,
    GroupForm,
    IdsField,
    MergeForm,
    ModeJudgeForm,
)
from autopop.models import FailureMode, Note, Role, Source
from autopop.notes import failure_modes, store
from autopop.reviews import suggested_modes
from autopop.teams.flags import EVALUATIONS
from autopop.text import jsontext
from autopop.views.access import TeamRequest, team_view
from autopop.views.charts import Chart, ChartPoint, reader_time_zone
from autopop.views.common import delete_page, invalid_as_message, page_of, posted

DAY = timedelta(days=1)


def _find(request: TeamRequest, mode: int) -> FailureMode:
    return get_object_or_404(request.team.failure_modes.all(), pk=mode)


def _page_of(request: TeamRequest, mode: FailureMode) -> str:
    return reverse("failure_mode", args=[request.team.name, mode.pk])


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    notes = request.team.notes.for_display()
    if words := jsontext.storable(request.GET.get("q", "")).strip():
        notes = notes.filter(text__icontains=words)
    if is_ungrouped := request.GET.get("show") == "ungrouped":
        notes = notes.filter(failure_modes=None)
    modes = list(request.team.failure_modes.counted().order_by("-count", "name"))
    context = {
        "page": page_of(request, notes, "-id"),
        "modes": modes,
        "is_ungrouped": is_ungrouped,
        "is_narrowed": is_ungrouped or bool(words),
    }
    return render(request, "failure_modes/index.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def suggested(request: TeamRequest) -> HttpResponse:
    context = {
        "found": suggested_modes.read(request.team),
        "modes": request.team.failure_modes.order_by("name"),
        "min_size": suggested_modes.MIN_SIZE,
        "most_read": suggested_modes.MOST_READ,
    }
    return render(request, "failure_modes/suggested.html", context)


@team_view(Role.EDITOR)
@require_POST
def group(request: TeamRequest) -> HttpResponse:
    form = GroupForm(request.POST, request.team)
    if mode := form.submit():
        messages.success(request, f"“{mode}” now has {counted(mode.notes.count(), 'note')}.")
    else:
        messages.error(request, describe(ValidationError(list(form.errors.as_data().values()))))
    back = request.POST.get("next", "")
    is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
    return redirect(back if is_ours else reverse("notes", args=[request.team.name]))


@team_view(Role.EDITOR)
@require_POST
def ungroup(request: TeamRequest, mode: int) -> HttpResponse:
    found = _find(request, mode)
    with invalid_as_message(request):
        ids = IdsField(error_messages={"required": "Tick the notes to take out."})
        store.set_failure_mode(found, ids.clean(request.POST.getlist("note")), is_on=False)
    return redirect(_page_of(request, found))


@team_view(Role.VIEWER)
def detail(request: TeamRequest, mode: int) -> HttpResponse:
    found = _find(request, mode)
    notes = found.notes.all()
    counts = notes.aggregate(
        notes=Count("pk"),
        sessions=Count("session", distinct=True),
        rows=Count("row", distinct=True, filter=Q(session=None)),
    )
    chart, charted = _trend(request, notes)
    context = {
        "mode": found,
        "counts": counts,
        "sources": Source.objects.filter(pk__in=notes.values("source")).select_related("team"),
        "judges": found.judge_configs.filter(deleted_at=None).select_related("dataset__team").order_by("pk"),
        "chart": chart,
        "not_charted": counts["notes"] - charted,
        "page": page_of(request, found.notes.for_display(), "-id"),
    }
    return render(request, "failure_modes/detail.html", context)


def _trend(request: TeamRequest, notes: QuerySet[Note]) -> tuple[Chart | None, int]:
    """A chart of the notes by the day of their conversations, and the number of notes that it shows."""
    zone = reader_time_zone(request)
    dated = notes.alias(time=Coalesce("session__started_at", "row__occurred_at"))
    dated = dated.filter(time__range=(trends.EARLIEST, clock.now() + DAY))
    days = Counter(dict(dated.values_list(TruncDate("time", tzinfo=zone)).annotate(Count("pk"))))
    if not days:
        return None, 0
    length = min(max((max(days) - min(days)).days + 1, trends.MIN_PERIODS), trends.MAX_PERIODS["day"])
    shown = [max(days) - DAY * back for back in reversed(range(length))]
    points = [ChartPoint(datetime.combine(day, time.min, zone), [days[day]]) for day in shown]
    chart = Chart("trend", "Notes, by the day of the conversation", ["Notes"], points, DAY)
    return chart, sum(days[day] for day in shown)


@team_view(Role.EDITOR)
def edit(request: TeamRequest, mode: int | None = None) -> HttpResponse:
    found = FailureMode(team=request.team) if mode is None else _find(request, mode)
    form = FailureModeForm(posted(request), found)
    if saved := form.submit():
        messages.success(request, f"Saved {saved}.")
        return redirect(_page_of(request, saved))
    return render(request, "failure_modes/form.html", {"form": form, "mode": found})


@team_view(Role.EDITOR)
def merge(request: TeamRequest, mode: int) -> HttpResponse:
    found = _find(request, mode)
    form = MergeForm(posted(request), found)
    if into := form.submit():
        messages.success(request, f"Merged {found} into {into}.")
        return redirect(_page_of(request, into))
    return render(request, "failure_modes/merge.html", {"form": form, "mode": found})


@team_view(Role.EDITOR)
def delete(request: TeamRequest, mode: int) -> HttpResponse:
    found = _find(request, mode)
    with invalid_as_message(request):
        return delete_page(
            request,
            found,
            delete=failure_modes.delete_failure_mode,
            effect="Its notes stay, and so does any judge that was made from it.",
            then=reverse("notes", args=[request.team.name]),
        )
    return redirect(_page_of(request, found))


@team_view(Role.EDITOR, flag=EVALUATIONS)
def make_judge(request: TeamRequest, mode: int) -> HttpResponse:
    found = _find(request, mode)
    form = ModeJudgeForm(posted(request), found, request.user.username)
    if made := form.submit():
        reviews = counted(made.reviews, "review")
        messages.success(request, f"Made the judge, with {reviews}. Run it, then see Agreement.")
        return redirect(made.config)
    return render(request, "failure_modes/judge.html", {"form": form, "mode": found})
