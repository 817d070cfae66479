"""A dataset's rules: the list, the form, a rule's status page, and pausing or running it."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Trunc
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.db import clock
from autopop.errors import describe
from autopop.form_parts.fields import free_name
from autopop.forms import RuleForm
from autopop.maintenance import deletion
from autopop.models import Dataset, IngestionStatus, Role, Rule
from autopop.reviews import regression_sets
from autopop.rules import cursor, documents, editing, similar, topic_wait
from autopop.tables.datasets import BackfillTable, RuleActivityTable, RuleTable
from autopop.teams.flags import AUTO_POPULATE
from autopop.templatetags.ui import counted
from autopop.views.access import TeamRequest, team_view
from autopop.views.charts import Chart, ChartPoint
from autopop.views.common import delete_page, paged_table, posted
from autopop.views.datasets import find_dataset
from autopop.views.htmx import is_partial

RECENT_BACKFILLS = 3
HISTORY_LINES = 20
NO_HISTORY = "The rule has no recent runs."
COPIED = [name for name in editing.SETTINGS if name not in ("name", "is_enabled")]
MAX_COUNTED = 10_000
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def find_rule(request: TeamRequest, dataset: str, name: str) -> Rule:
    return get_object_or_404(find_dataset(request, dataset).rules.select_related("source__team"), name=name)


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    listing = paged_table(request, RuleTable, found.rules.select_related("source__team"))
    return render(request, "rules/index.html", {"dataset": found, **listing})


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def detail(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    context = {
        "dataset": found.dataset,
        "rule": found,
        "mapping": (found.mapping or documents.DEFAULT_MAPPING[found.mode]).items(),
        "next_due_at": cursor.next_due(found),
        "waiting": waiting(found),
        "feeding_configs": regression_sets.feeding_configs(found),
        "backfills": BackfillTable(
            found.backfills.select_related("started_by").order_by("-id")[:RECENT_BACKFILLS]
        ),
        "chart": history_chart(found),
        **paged_table(
            request, RuleActivityTable, found.history.all(), limit=HISTORY_LINES, empty_text=NO_HISTORY
        ),
    }
    return render(request, "rules/detail.html", context)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def run_now(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    try:
        editing.run_now(found)
    except ValidationError as error:
        messages.error(request, describe(error))
        return redirect(found)
    ran = find_rule(request, dataset, rule)
    if Rule.objects.filter(similar.NEEDS_SLOW_WORKER, pk=found.pk).exists():
        messages.success(request, "A worker is about to run the rule.")
    elif ran.last_run_at == found.last_run_at:
        messages.success(request, "The rule is busy, and will run again as soon as it is free.")
    elif ran.last_error:
        messages.error(request, f"The run failed. {ran.last_error}")
    else:
        messages.success(request, f"Ran {ran}. Rows added: {ran.rows_added - found.rows_added:,}.")
    return redirect(found)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def pause(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    editing.pause(found)
    messages.success(request, f"Paused {found}.")
    return redirect(found)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def resume(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    found = find_rule(request, dataset, rule)
    if request.method != "POST":
        context = {"dataset": found.dataset, "rule": found, "waiting": waiting(found)}
        return render(request, "rules/resume.html", context)
    try:
        editing.resume(found, skip_ahead="skip_ahead" in request.POST)
        messages.success(request, f"Resumed {found}.")
    except ValidationError as error:
        messages.error(request, f"Edit the rule before resuming it. {describe(error)}")
    return redirect(found)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def delete(request: TeamRequest, dataset: str, rule: str) -> HttpResponse:
    return delete_page(
        request,
        find_rule(request, dataset, rule),
        delete=deletion.delete_rule,
        effect="It adds no more rows. Those that it has added stay in the dataset.",
        then=reverse("rules", args=[request.team.name, dataset]),
    )


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def edit(request: TeamRequest, dataset: str, rule: str | None = None) -> HttpResponse:
    owner = find_dataset(request, dataset)
    if not request.team.sources.exists():
        return render(request, "rules/form.html", {"dataset": owner})
    found = get_object_or_404(owner.rules, name=rule) if rule else _new_rule(request, owner)
    form = RuleForm(posted(request), found, is_draft=is_partial(request))
    if saved := form.submit():
        messages.success(request, f"Saved {saved}.")
        return redirect(saved if rule else f"{saved.get_absolute_url()}?new=1")
    # The page asks for its first preview itself, so that a slow filter cannot hold the form up.
    if form.is_draft:
        form.load_preview()
    return render(request, "rules/form.html", {"form": form, "dataset": owner, "rule": found})


def _new_rule(request: TeamRequest, dataset: Dataset) -> Rule:
    """An unsaved rule, which is a copy of another or has the source and filter that the address gives."""
    if name := request.GET.get("copy"):
        original = get_object_or_404(dataset.rules, name=name)
        settings = {field: getattr(original, field) for field in COPIED}
        return Rule(dataset=dataset, name=f"{original.name}-copy", **settings)
    sources = request.team.sources.order_by("name")
    name = request.GET.get("source")
    source = get_object_or_404(sources, name=name) if name else sources[0]
    name = free_name("matches", dataset.rules)
    return Rule(dataset=dataset, name=name, source=source, filter=request.GET.get("filter", ""))


def waiting(rule: Rule) -> list[str]:
    """How many sessions wait, in a phrase for each reason."""
    kept = rule.pending.filter(first_filter_id__isnull=False)
    pending = rule.pending.filter(first_filter_id=None)
    awaits_topic = Exists(topic_wait.awaited(rule).filter(pk=OuterRef("session")))
    reasons: dict[str, QuerySet[Any]] = {
        "new or changed since the rule last read": cursor.unread(rule).filter(
            ~Exists(kept.filter(session=OuterRef("pk")))
        ),
        "held for the quiet period": pending.filter(~awaits_topic, is_capped=False),
        "held until topics are found": pending.filter(awaits_topic, is_capped=False),
        "held back by the daily cap": pending.filter(is_capped=True),
        "that matched before an edit": kept,
    }
    counts = {
        reason: sessions.values("pk")[: MAX_COUNTED + 1].aggregate(count=Count("pk"))["count"]
        for reason, sessions in reasons.items()
    }
    return [
        f"{'Over ' if count > MAX_COUNTED else ''}{counted(min(count, MAX_COUNTED), 'session')} {reason}"
        for reason, count in counts.items()
        if count
    ]


def history_chart(rule: Rule) -> Chart:
    """Charts a rule's first two hours by the minute, and after that up to a week by the hour."""
    now = clock.now()
    age, last = now - rule.created_at, now.replace(second=0, microsecond=0)
    unit, step = ("minute", MINUTE) if age < 2 * HOUR else ("hour", HOUR)
    if step == HOUR:
        last = last.replace(minute=0)
    times = [last - step * back for back in reversed(range(min(max(age // step + 2, 24), 7 * 24)))]
    totals = (
        rule.history.filter(ended_at__gte=times[0])
        .values(time=Trunc("started_at", unit))
        .annotate(
            new=Sum("added"),
            again=Sum("refreshed"),
            errors=Count("pk", filter=Q(status=IngestionStatus.ERROR)),
        )
    )
    values = {each["time"]: [int(each["new"]), int(each["again"]), each["errors"]] for each in totals}
    points = [ChartPoint(time, values.get(time, [0, 0, 0])) for time in times]
    series = ["Rows added", "Rows updated", "Errors"]
    return Chart("history-chart", f"Rows and errors by the {unit}", series, points, step)
