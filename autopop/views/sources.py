"""Sources, and their sessions."""

from django.core.exceptions import ValidationError
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Left
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from autopop import filters
from autopop.forms import SourceForm
from autopop.models import Message, Mode, Role, Row, RowState, Session, Source, Speaker
from autopop.runs.summaries import scores_by_row
from autopop.traffic.sources import delete_source
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted

CHAT_MESSAGES = 200
# Only what would change a filter's meaning is escaped, so that it stays readable in its box.
_ESCAPES = str.maketrans({"%": "%25", "&": "%26", "+": "%2B", "\n": "%0A"})


def find_source(request: TeamRequest, name: str) -> Source:
    return get_object_or_404(request.team.sources, name=name)


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    page = page_of(request, request.team.sources.all(), "name")
    return render(request, "sources/index.html", {"page": page})


@team_view(Role.EDITOR)
def edit(request: TeamRequest, source: str | None = None) -> HttpResponse:
    found = find_source(request, source) if source else Source(team=request.team)
    return form_page(request, SourceForm(posted(request), found), "sources/form.html", source=found)


@team_view(Role.EDITOR)
def delete(request: TeamRequest, source: str) -> HttpResponse:
    return delete_page(
        request,
        find_source(request, source),
        delete=delete_source,
        effect="Its sessions, and the rules that read it, are deleted too. Rows made from it stay.",
        then=reverse("sources", args=[request.team.name]),
    )


@team_view(Role.VIEWER)
def detail(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    if "filter" in request.GET:
        # The box holds a whole query string, which becomes the address's own.
        return redirect(f"{request.path}?{filters.unparse(filters.parse(request.GET['filter']))}")
    query = "&".join(
        f"{name.translate(_ESCAPES).replace('=', '%3D')}={value.translate(_ESCAPES)}"
        for name, values in request.GET.lists()
        for value in values
        if name != "cursor"
    )
    context = {"source": found, "query": query}
    try:
        sessions = filters.matching(query, mode=Mode.SESSION, among=found.sessions.defer("metadata"))
    except ValidationError as error:
        return render(request, "sources/detail.html", context | {"problems": error.messages})
    page = page_of(request, _with_snippets(sessions), "-started_at", "-id")
    return render(request, "sources/detail.html", context | {"page": page})


@team_view(Role.VIEWER)
def session(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = get_object_or_404(find_source(request, source).sessions, pk=session)
    page = page_of(request, found.transcript(), "position", limit=CHAT_MESSAGES, size=lambda each: each.size)
    rows = _rows_from(found, page.items) if request.access.evaluations else []
    context = {"session": found, "page": page, "rows": rows, "scores": scores_by_row(row.pk for row in rows)}
    return render(request, "sources/session.html", context)


def _with_snippets(sessions: QuerySet[Session]) -> QuerySet[Session]:
    first = Message.objects.filter(session=OuterRef("pk"), turn__lte=1, retired=False)
    spoken = first.exclude(role=Speaker.SYSTEM).order_by("-turn", "position")
    return sessions.annotate(snippet=Subquery(spoken.values(text=Left("content", 200))[:1]))


def _rows_from(session: Session, messages: list[Message]) -> list[Row]:
    """The rows made of the whole session, and of the turns that are shown."""
    shown = Q(turn__isnull=True) | Q(turn__in={message.turn for message in messages})
    rows = session.rows.filter(shown, state=RowState.CURRENT).select_related("dataset__team")
    return list(rows.order_by("dataset__name", "turn"))
