"""A source's sessions: searching them, reading one, and adding picked ones to a dataset."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self
from urllib.parse import urlencode

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Left
from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop import filters
from autopop.analysis.summaries import scores_by_row
from autopop.db import clock, paging
from autopop.errors import TooSlow, describe
from autopop.form_parts.backfill_forms import PickForm
from autopop.form_parts.filter_builder import FilterBuilder
from autopop.forms import DatasetForm
from autopop.models import (
    Backfill,
    Dataset,
    Message,
    MessageRole,
    Mode,
    Note,
    Role,
    Row,
    RowState,
    Session,
    Source,
)
from autopop.models.traffic import message_content
from autopop.rules import backfills
from autopop.tables.sources import SessionTable
from autopop.teams.flags import AUTO_POPULATE, EVALUATIONS
from autopop.traffic.otlp.trace_steps import steps_of
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import (
    PAGE_ITEMS,
    invalid_as_bad_request,
    invalid_as_message,
    notes_context,
    page_of,
)
from autopop.views.datasets import find_dataset
from autopop.views.sources import find_source

CHAT_MESSAGES = 200
NOT_CONDITIONS = ("mode", "sort", "cursor")
NEWEST_FIRST = ("-started_at", "-id")
MAX_COUNTED, COUNT_SECONDS = 10_000, 2
PICK_SHOWN_FOR = timedelta(minutes=2)
# Only what would change a filter's meaning is escaped, so that it stays readable in its box.
_ESCAPES = str.maketrans({"%": "%25", "&": "%26", "+": "%2B", "\n": "%0A"})
SHOWN_STEPS = 200
SHOWN_INPUTS = 20


@dataclass(frozen=True)
class SessionSearch:
    """What an address asks for. Every parameter but `mode`, `sort` and `cursor` is a condition."""

    conditions: list[filters.Condition]
    mode: str
    is_oldest_first: bool = False

    @classmethod
    def of(cls, parameters: QueryDict) -> Self:
        given = [(name, values) for name, values in parameters.lists() if name not in NOT_CONDITIONS]
        mode = parameters.get("mode", Mode.SESSION)
        if mode not in Mode.values:
            raise BadRequest("The address's mode must be session or message.")
        return cls(filters.parse(urlencode(given, doseq=True)), mode, parameters.get("sort") == "started_at")

    @property
    def is_by_turn(self) -> bool:
        return self.mode == Mode.MESSAGE

    @property
    def query(self) -> str:
        return filters.unparse(self.conditions)

    @property
    def text(self) -> str:
        return "&".join(
            f"{each.name.translate(_ESCAPES).replace('=', '%3D')}={each.value.translate(_ESCAPES)}"
            for each in self.conditions
        )

    @property
    def suffix(self) -> str:
        """The search as a query string with its question mark, or nothing."""
        parts = [self.query, self.is_by_turn and "mode=message", self.is_oldest_first and "sort=started_at"]
        parameters = "&".join(part for part in parts if part)
        return parameters and f"?{parameters}"

    def narrow(self, sessions: QuerySet[Session]) -> QuerySet[Session]:
        return filters.matching_sessions(self.query, mode=self.mode, among=sessions)


def find_session(request: TeamRequest, source: str, session: int) -> Session:
    return get_object_or_404(find_source(request, source).sessions, pk=session)


@team_view(Role.VIEWER)
def index(request: TeamRequest, source: str) -> HttpResponse:
    found, search = find_source(request, source), SessionSearch.of(request.GET)
    builder = FilterBuilder(source=found, mode=search.mode, conditions=search.conditions)
    # The text box and the builder both redirect to an address whose query string is the filter.
    if "filter" in request.GET:
        return redirect(request.path + replace(search, conditions=_typed(request.GET["filter"])).suffix)
    if "built" in request.GET:
        builder = FilterBuilder.from_data(request.GET, source=found, mode=search.mode)
        search = replace(search, conditions=builder.conditions)
        if not builder.has_acted:
            return redirect(request.path + search.suffix)
    context: dict[str, Any] = {"source": found, "search": search, "builder": builder}
    if builder.is_valid:
        try:
            context |= _results(request, found, search)
        except ValidationError as error:
            context["problems"] = error.messages
    if request.access.can_edit and request.access.evaluations:
        context["datasets"] = request.team.datasets.only("name", "mode", "team").order_by("name")
        context["picks"] = _recent_picks(request, found)
    return render(request, "sessions/index.html", context)


def _typed(text: str) -> list[filters.Condition]:
    """A filter, or plain words to look for in what either side said and in notes."""
    words = text.strip()
    if not words or "=" in words:
        return filters.parse(text)
    fields = ("input", "output", "note")
    return [filters.Condition(field, "contains", words, group=n) for n, field in enumerate(fields)]


def _results(request: TeamRequest, source: Source, search: SessionSearch) -> dict[str, Any]:
    sessions, order = SessionTable.sorted_for_paging(request, source.sessions.defer("metadata", "feedback"))
    sessions, turns = _with_snippets(sessions), {}
    if search.conditions:
        cursor = request.GET.get("cursor")
        page = paging.scan(sessions, search.narrow, order=order, cursor=cursor, limit=PAGE_ITEMS)
        turns = _matching_turns(page.items, search) if search.is_by_turn else {}
    else:
        page = page_of(request, sessions, *order)
    can_pick = request.access.can_edit and request.access.evaluations
    table = SessionTable(page, request, turns=turns, can_pick=can_pick, query=search.suffix)
    return {
        "page": page,
        "table": table,
        "goes_back": page.searched_onward != search.is_oldest_first,
        "named": _named_session(source, search),
    }


def _named_session(source: Source, search: SessionSearch) -> Session | None:
    """The session whose id is all that was searched for. An index finds it, however old it is."""
    asked = {(each.field, each.operator) for each in search.conditions}
    values = {each.value for each in search.conditions}
    if len(values) == 1 and asked & {("input", "contains"), ("session", "eq"), ("session", "any")}:
        return source.sessions.filter(external_id=values.pop()).first()
    return None


@team_view(Role.VIEWER)
def count(request: TeamRequest, source: str) -> HttpResponse:
    """Counts a search's matches. That is slow, so the page asks once and not at each refresh."""
    found = find_source(request, source)
    newest = Session.objects.filter(pk__in=found.sessions.order_by(*NEWEST_FIRST).values("pk")[:MAX_COUNTED])
    context: dict[str, Any] = {"among": MAX_COUNTED if found.session_count > MAX_COUNTED else None}
    with invalid_as_bad_request():
        matching = SessionSearch.of(request.GET).narrow(newest)
    with suppress(TooSlow), clock.time_limit(COUNT_SECONDS):
        context["matches"] = matching.aggregate(count=Count("pk"))["count"]
    return render(request, "sessions/match_count.html", context)


def _matching_turns(sessions: list[Session], search: SessionSearch) -> dict[int, list[int]]:
    among = filters.candidates(Mode.MESSAGE).filter(session_id__among=[each.pk for each in sessions])
    matches = filters.matching(search.query, mode=Mode.MESSAGE, among=among).order_by("turn")
    turns = defaultdict(list)
    with clock.time_limit(paging.SLOWEST_CHUNK_SECONDS):
        for session_id, turn in matches.values_list("session", "turn"):
            turns[session_id].append(turn)
    return turns


def _recent_picks(request: TeamRequest, source: Source) -> QuerySet[Backfill]:
    """Everyone's running picks, and the reader's own that have just ended."""
    just_ended = Q(started_by=request.user, finished_at__gt=clock.now() - PICK_SHOWN_FOR)
    picks = source.backfills.filter(Q(finished_at=None) | just_ended, rule=None)
    return picks.defer("session_ids").select_related("dataset__team").order_by("-pk")[:3]


@team_view(Role.VIEWER)
def detail(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    page = page_of(request, found.transcript(), "position", limit=CHAT_MESSAGES, size=lambda each: each.size)
    rows = _rows_from(found, page.items) if request.access.evaluations else []
    context = {"session": found, "page": page, "rows": rows, "scores": scores_by_row(row.pk for row in rows)}
    context |= _feedback(found, page.items) | _notes(request, found, page.items)
    return render(request, "sessions/detail.html", context)


def _notes(request: TeamRequest, session: Session, messages: list[Message]) -> dict[str, Any]:
    """Each note goes under its message if that is shown, and else beside the transcript."""
    context = notes_context(request, Note.objects.filter(session=session))
    pks: dict[int | None, int] = {message.position: message.pk for message in messages}
    placed = defaultdict(list)
    for note in context["notes"]:
        placed[pks.get(note.position)].append(note)
    return context | {"notes": placed.pop(None, []), "message_notes": placed}


def _feedback(session: Session, messages: list[Message]) -> dict[str, Any]:
    """Each entry goes under its message if that is shown, and else beside the transcript."""
    pks = {name: message.pk for message in messages for name in (message.external_id, message.position)}
    placed = defaultdict(list)
    for entry in session.feedback:
        placed[pks.get(entry.get("message_id", entry.get("position")))].append(entry)
    return {"other_feedback": placed.pop(None, []), "feedback": placed}


def _with_snippets(sessions: QuerySet[Session]) -> QuerySet[Session]:
    first = Message.objects.filter(session=OuterRef("pk"), turn__lte=1, retired=False)
    spoken = first.exclude(role=MessageRole.SYSTEM).order_by("-turn", "position")
    return sessions.annotate(snippet=Subquery(spoken.values(text=Left(message_content(), 200))[:1]))


def _rows_from(session: Session, messages: list[Message]) -> list[Row]:
    """The rows made of the whole session, and of the turns that are shown."""
    shown = Q(turn__isnull=True) | Q(turn__in={message.turn for message in messages})
    rows = session.rows.filter(shown, state=RowState.CURRENT).select_related("dataset__team")
    return list(rows.order_by("dataset__name", "turn"))


@team_view(Role.VIEWER)
def steps(request: TeamRequest, source: str, session: int, message: int) -> HttpResponse:
    found = find_session(request, source, session)
    trace_id = get_object_or_404(found.messages, pk=message).trace_id
    every_step = steps_of(found.traces.filter(trace_id=trace_id)) if trace_id else []
    context = {
        "session": found,
        "trace_id": trace_id,
        "steps": [(step, step.inputs[-SHOWN_INPUTS:]) for step in every_step[:SHOWN_STEPS]],
        "step_count": len(every_step),
    }
    return render(request, "sessions/steps.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def start_pick(request: TeamRequest, source: str) -> HttpResponse:
    found, search = find_source(request, source), SessionSearch.of(request.GET)
    back = redirect(found.get_absolute_url() + search.suffix)
    pick = PickForm(request.POST, found)
    if not pick.is_valid():
        messages.error(request, describe(ValidationError(list(pick.errors.as_data().values()))))
        return back
    ids = [each.pk for each in pick.cleaned_data["session"]] if "selected" in request.POST else None
    name = pick.cleaned_data["selected"] or pick.cleaned_data["matching"]
    form = _dataset_form(request, search)
    dataset = find_dataset(request, name) if name else form.submit()
    if dataset is None:
        context = {"form": form, "source": found, "back": back.url, "session_ids": ids}
        return render(request, "sessions/new_dataset.html", context)
    # When sessions are selected by hand, the filter serves only to choose their turns.
    query = search.query if ids is None or search.is_by_turn else ""
    with invalid_as_message(request):
        backfills.pick(
            dataset=dataset,
            source=found,
            filter=query,
            filter_mode=search.mode,
            session_ids=ids,
            by=request.user,
        )
    return back


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def cancel_pick(request: TeamRequest, source: str) -> HttpResponse:
    found, number = find_source(request, source), request.POST.get("pick", "")
    picks = found.backfills.filter(rule=None)
    backfills.cancel(get_object_or_404(picks, pk=number if number.isdecimal() and len(number) < 19 else 0))
    return redirect(found.get_absolute_url() + SessionSearch.of(request.GET).suffix)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def dataset_for_rule(request: TeamRequest, source: str) -> HttpResponse:
    found, search = find_source(request, source), SessionSearch.of(request.GET)
    form = _dataset_form(request, search)
    if dataset := form.submit():
        start_from = {"source": found.name, "filter": search.query}
        return redirect(reverse("new_rule", args=[request.team.name, dataset.name], query=start_from))
    back = found.get_absolute_url() + search.suffix
    context = {"form": form, "source": found, "back": back, "is_for_rule": True}
    return render(request, "sessions/new_dataset.html", context)


def _dataset_form(request: TeamRequest, search: SessionSearch) -> DatasetForm:
    data = request.POST if "name" in request.POST else None
    return DatasetForm(data, Dataset(team=request.team, mode=search.mode))
