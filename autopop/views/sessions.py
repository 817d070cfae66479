"""A source's sessions: the list, with its filter, and one session's transcript."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self
from urllib.parse import urlencode

from django.core.exceptions import BadRequest, ValidationError
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Left
from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render

from autopop import filters
from autopop.analysis.summaries import scores_by_row
from autopop.db import clock, paging
from autopop.errors import TooSlow
from autopop.form_parts.filter_builder import FilterBuilder
from autopop.models import Backfill, Message, MessageRole, Mode, Role, Row, RowState, Session, Source
from autopop.models.traffic import message_content
from autopop.tables.sources import SessionTable
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import PAGE_ITEMS, page_of
from autopop.views.sources import find_source

CHAT_MESSAGES = 200
NOT_CONDITIONS = ("mode", "sort", "cursor")
NEWEST_FIRST = ("-started_at", "-id")
MOST_COUNTED, COUNT_SECONDS = 10_000, 2
PICK_SHOWN_FOR = timedelta(minutes=2)
# Only what would change a filter's meaning is escaped, so that it stays readable in its box.
_ESCAPES = str.maketrans({"%": "%25", "&": "%26", "+": "%2B", "\n": "%0A"})


@dataclass(frozen=True)
class Search:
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
        """For the end of an address."""
        parts = [self.query, self.is_by_turn and "mode=message", self.is_oldest_first and "sort=started_at"]
        parameters = "&".join(part for part in parts if part)
        return parameters and f"?{parameters}"

    def narrow(self, sessions: QuerySet[Session]) -> QuerySet[Session]:
        return filters.matching_sessions(self.query, mode=self.mode, among=sessions)


def find_session(request: TeamRequest, source: str, session: int) -> Session:
    return get_object_or_404(find_source(request, source).sessions, pk=session)


@team_view(Role.VIEWER)
def index(request: TeamRequest, source: str) -> HttpResponse:
    found, search = find_source(request, source), Search.of(request.GET)
    builder = FilterBuilder(source=found, mode=search.mode, conditions=search.conditions)
    # Both forms lead to the filter's own query string.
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
    return render(request, "sources/detail.html", context)


def _typed(text: str) -> list[filters.Condition]:
    """A filter, or plain words to look for in what either side said."""
    words = text.strip()
    if not words or "=" in words:
        return filters.parse(text)
    return [filters.Condition(side, "contains", words, group=n) for n, side in enumerate(("input", "output"))]


def _results(request: TeamRequest, source: Source, search: Search) -> dict[str, Any]:
    sessions, order = SessionTable.sorted_for_paging(request, source.sessions.defer("metadata", "feedback"))
    sessions, turns = _with_snippets(sessions), {}
    if search.conditions:
        cursor = request.GET.get("cursor")
        page = paging.scan(sessions, search.narrow, order=order, cursor=cursor, limit=PAGE_ITEMS)
        turns = _matching_turns(page.items, search) if search.is_by_turn else {}
    else:
        page = page_of(request, sessions, *order)
    can_pick = request.access.can_edit and request.access.evaluations
    table = SessionTable(page, request, turns=turns, can_pick=can_pick)
    return {"page": page, "table": table, "goes_back": page.searched_onward != search.is_oldest_first}


@team_view(Role.VIEWER)
def count(request: TeamRequest, source: str) -> HttpResponse:
    """A fragment, for a search of several pages. It reads far more than a page, and so only once."""
    found = find_source(request, source)
    newest = Session.objects.filter(pk__in=found.sessions.order_by(*NEWEST_FIRST).values("pk")[:MOST_COUNTED])
    context: dict[str, Any] = {"among": MOST_COUNTED if found.session_count > MOST_COUNTED else None}
    try:
        matching = Search.of(request.GET).narrow(newest)
    except ValidationError as error:
        raise BadRequest(*error.messages) from None
    with suppress(TooSlow), clock.time_limit(COUNT_SECONDS):
        context["matches"] = matching.aggregate(count=Count("pk"))["count"]
    return render(request, "sources/match_count.html", context)


def _matching_turns(sessions: list[Session], search: Search) -> dict[int, list[int]]:
    among = filters.candidates(Mode.MESSAGE).filter(session_id__among=[each.pk for each in sessions])
    matches = filters.matching(search.query, mode=Mode.MESSAGE, among=among).order_by("turn")
    turns = defaultdict(list)
    with clock.time_limit(paging.SLOWEST_CHUNK_SECONDS):
        for session_id, turn in matches.values_list("session", "turn"):
            turns[session_id].append(turn)
    return turns


def _recent_picks(request: TeamRequest, source: Source) -> QuerySet[Backfill]:
    """Those that are running, whoever started them, and the reader's own that have just ended."""
    just_ended = Q(started_by=request.user, finished_at__gt=clock.now() - PICK_SHOWN_FOR)
    picks = source.backfills.filter(Q(finished_at=None) | just_ended, rule=None)
    return picks.defer("session_ids").select_related("dataset__team").order_by("-pk")[:3]


@team_view(Role.VIEWER)
def detail(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    page = page_of(request, found.transcript(), "position", limit=CHAT_MESSAGES, size=lambda each: each.size)
    rows = _rows_from(found, page.items) if request.access.evaluations else []
    context = {"session": found, "page": page, "rows": rows, "scores": scores_by_row(row.pk for row in rows)}
    return render(request, "sources/session.html", context | _feedback(found, page.items))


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
