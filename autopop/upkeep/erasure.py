"""Really deletes a session's text, or an end user's, wherever autopop has copied it."""

from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet

from autopop import identities, replay_marks, reports
from autopop.datasets import rows
from autopop.imports import manage as imports
from autopop.models import (
    Call,
    EvaluationConfig,
    EvaluationResult,
    Import,
    ImportLine,
    ImportStatus,
    Message,
    Outage,
    Replay,
    Review,
    Row,
    RowState,
    RowVersion,
    RunJob,
    Session,
    Source,
    Span,
    Team,
    Trace,
    Wait,
)
from autopop.teams import audit
from autopop.traffic import texts, tombstones
from autopop.traffic.otlp.traces import delete_unplaced
from autopop.upkeep import retention, subjects


class Erased(NamedTuple):
    sessions: int
    rows: int


def erase_session(source: Source, session_id: str) -> Erased:
    """It need not be there any more, or yet."""
    _check(session_id, field="session")

    def erase(source: Source) -> int:
        tombstones.add(source, session_keys=[identities.session_key(source.pk, session_id)])
        return _erase_traffic(
            source, source.sessions.filter(external_id=session_id), naming=Q(named_session=session_id)
        )

    theirs = Q(session_key=identities.session_key(source.pk, session_id))
    return _erase(source.team, Source.objects.filter(pk=source.pk), erase, theirs, action="session.erased")


def erase_stored(source: Source, session_ids: list[str]) -> None:
    for session_id in source.sessions.filter(external_id__among=session_ids).values_list(
        "external_id", flat=True
    ):
        erase_session(source, session_id)


def erase_user(team: Team, user: str) -> Erased:
    """All of their sessions, in every source of the team."""
    _check(user, field="user")
    theirs = Q(session_key__isnull=False, user_keys__contains=[identities.user_key(user)], dataset__team=team)

    # Rows remember the sessions that retention has deleted. One that resumed may not have named them again.
    gone = Row.objects.filter(theirs).values_list("session_key", flat=True)
    of_resumed = Q(session_key__in=gone, user_keys=[identities.user_key("")])

    def erase(source: Source) -> int:
        resumed = Q(key__in=gone, user="", former_users=[])
        tombstones.add(source, users=[user], session_keys=filter(None, gone.all()))
        for session in source.sessions.filter(feedback__contains=[{"user": user}]).only("feedback"):
            session.feedback = [entry for entry in session.feedback if entry.get("user") != user]
            session.save(update_fields=["feedback"])
        return _erase_traffic(
            source,
            source.sessions.alias(key=subjects.SESSION_KEY).filter(
                Q(user=user) | Q(former_users__contains=[user]) | resumed
            ),
            naming=Q(named_user=user),
        )

    return _erase(team, Source.objects.filter(team=team), erase, theirs | of_resumed, action="user.erased")


def _erase(
    team: Team, sources: QuerySet[Source], erase: Callable[[Source], int], theirs: Q, *, action: str
) -> Erased:
    _stop_imports(team)
    with transaction.atomic():
        # Any source may hold a record of the rows' replays, and sources are locked before datasets.
        has_replayed = team.runs.filter(replayed__gt=0).exists()
        replay_sources = (
            list(team.sources.select_for_update(no_key=True).order_by("pk")) if has_replayed else []
        )
        # Deleting the sessions leaves their hashes on their rows.
        sessions = sum(map(erase, list(sources.select_for_update(no_key=True).order_by("pk"))))
        datasets = list(team.datasets.locked())
        list(EvaluationConfig.with_deleted.locked().filter(dataset__team=team).values("pk"))
        row_ids = list(Row.objects.filter(theirs).values_list("pk", flat=True))
        found = Row.objects.filter(pk__among=row_ids)
        for source in replay_sources:
            _erase_replays(source, set(row_ids))
        for dataset in datasets:
            rows.delete_rows(dataset=dataset, rows=found)
        # The row itself stays, so that its identity keeps it from coming back and old runs still add up.
        found.update(
            state=RowState.DELETED, is_erased=True, session_key=None, user_keys=None, outlived_digests=None
        )
        RowVersion.objects.filter(row_id__among=row_ids).update(cells={}, size=0, digest=UUID(int=0))
        results = EvaluationResult.objects.filter(row_id__among=row_ids)
        Call.objects.filter(Q(pk__in=results.values("call")) | Q(row_id__among=row_ids)).delete()
        results.update(reason="", label="", call=None)
        Replay.objects.filter(row_id__among=row_ids).update(**Replay.ERASED)
        Review.objects.filter(row_id__among=row_ids).delete()
        reports.delete_all(team)
        # A service's error may echo a row. The next attempt says it again if it still holds.
        Outage.objects.filter(provider__team=team).update(reason="It has not answered.")
        RunJob.objects.filter(run__team=team, waits_for=Wait.PROVIDER).update(
            wait_reason="It has not answered."
        )
        erased = Erased(sessions, len(row_ids))
        audit.record(team, action, "(not recorded)", after=erased._asdict())
    # Again, for any that was asked for meanwhile, from the rows as they were.
    reports.delete_all(team)
    return erased


def _erase_traffic(source: Source, sessions: QuerySet[Session], *, naming: Q) -> int:
    """`naming` finds the traces that are theirs, among those that have no session yet."""
    texts.lock(source.pk)
    found = dict(sessions.values_list("pk", "external_id"))
    unplaced = source.traces.filter(naming, session=None)
    placed = Trace.objects.filter(session_id__among=found, session__isnull=False)
    trace_ids = [*unplaced.values_list("trace_id", flat=True), *placed.values_list("trace_id", flat=True)]
    keys = [identities.session_key(source.pk, session_id) for session_id in found.values()]
    tombstones.add(source, session_keys=keys, traces=trace_ids)
    delete_unplaced(source.pk, unplaced)
    deleted = retention.delete_sessions(source, Session.objects.filter(pk__among=found))
    if trace_ids:
        _empty_messages(source, source.messages.filter(retired=True, trace_id__among=trace_ids))
    return deleted


def _empty_messages(source: Source, messages: QuerySet[Message]) -> None:
    """Remove the text of the retired messages that a trace left behind when it moved to another session.

    The records stay, because rules find changed turns by their messages' revisions.
    """
    found = Message.objects.filter(pk__among=list(messages.values_list("pk", flat=True)))
    with texts.releasing(source.pk, spans=Span.objects.none(), messages=found):
        found.update(
            own_content="",
            digest=0,
            size=0,
            name="",
            error="",
            tags=[],
            tool_calls=None,
            metadata=None,
            context=None,
        )


def _erase_replays(source: Source, row_ids: set[int]) -> None:
    """What a traced bot sent back when these rows were replayed against it."""
    marked = source.sessions.filter(external_id__startswith=replay_marks.SESSION_PREFIX)
    found = {
        pk: name
        for pk, name in marked.values_list("pk", "external_id")
        if replay_marks.row_of(name) in row_ids
    }
    if found:
        _erase_traffic(
            source, Session.objects.filter(pk__among=found), naming=Q(named_session__in=found.values())
        )


def _stop_imports(team: Team) -> None:
    """An upload cannot be searched. Importing its file again adds only what is missing and not erased."""
    of_conversations = team.imports.filter(source__isnull=False)
    for job in of_conversations.filter(status__in=Import.OPEN):
        imports.end(job, ImportStatus.FAILED, error="An erasure deleted the upload. Import it again.")
    ImportLine.objects.filter(file__in=of_conversations).delete()
    of_conversations.filter(error_count__gt=0).update(errors=[], error="")


def _check(text: str, *, field: str) -> None:
    if not text or "\0" in text:
        raise ValidationError({field: "Give the id as your app sends it."})
