"""Really deletes the text of a session, an end user or a row, wherever autopop has copied it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet

from autopop import replay_marks
from autopop.analysis import reports
from autopop.datasets import origins, redaction
from autopop.datasets.rows import delete_rows
from autopop.maintenance import retention
from autopop.maintenance.erasure import from_filters, from_imports, from_other_rows
from autopop.maintenance.erasure.erased_text import ErasedText
from autopop.models import (
    Call,
    ConflictingLine,
    Dataset,
    EvaluationConfig,
    EvaluationResult,
    Message,
    Outage,
    Replay,
    Review,
    Row,
    RunJob,
    Session,
    Source,
    Span,
    Team,
    Trace,
    WaitCause,
)
from autopop.teams import audit
from autopop.text import hashing
from autopop.traffic import texts, tombstones
from autopop.traffic.otlp.trace_storage import delete_sessionless


class Erased(NamedTuple):
    sessions: int
    rows: int
    rules: list[str]  # whose filters held an erased id or erased words, as DATASET/RULE
    feedback: int = 0  # other people's sessions that lost the user's feedback


def erase_session(source: Source, session_id: str) -> Erased:
    """It need not be there any more, or yet."""
    _check(session_id, field="session")
    team, source_pks = source.team, tombstones.source_ids_with_same_name(source)
    theirs = Q(session_key__among=[hashing.session_key(pk, session_id) for pk in source_pks])
    their_rows = Row.objects.filter(theirs, session_key__isnull=False, dataset__team=team)
    sessions = source.sessions.filter(external_id=session_id)
    text = ErasedText("", {session_id.lower()}, _ids(sessions), set(), their_rows, source_pks)
    rules = from_filters.redact(team, text)
    from_imports.redact(team, text)
    from_imports.cancel_drafts(Q(source=source), meaning="session", name=session_id)
    with _erasing(team, Q(pk=source.pk)) as sources:
        count = 0
        if source in sources:
            tombstones.add(source, session_keys=[hashing.session_key(source.pk, session_id)])
            count = _erase_traffic(source, sessions, naming=Q(named_session=session_id))
        erased = Erased(count, _erase_rows(team, their_rows, sources), rules)
        audit.record(team, "session.erased", "(not recorded)", after=_counts(erased))
    from_imports.redact_own_lines(team)
    return erased


def erase_stored(source: Source, session_ids: list[str]) -> None:
    for session_id in source.sessions.filter(external_id__among=session_ids).values_list(
        "external_id", flat=True
    ):
        erase_session(source, session_id)


def erase_user(team: Team, user: str) -> Erased:
    """All of their sessions, in every source of the team."""
    _check(user, field="user")
    tombstones.add_user(team, user)
    # Rows remember the sessions that retention has deleted. One that resumed may not have named them again.
    theirs = Q(session_key__isnull=False, user_keys__contains=[hashing.user_key(user)], dataset__team=team)
    gone = Row.objects.filter(theirs).values_list("session_key", flat=True)
    their_rows = Row.objects.filter(theirs | Q(session_key__in=gone, user_keys=[hashing.user_key("")]))
    in_team = Session.objects.filter(source__team=team)
    sessions = in_team.alias(key=origins.SESSION_KEY).filter(
        Q(user=user) | Q(former_users__contains=[user]) | Q(key__in=gone, user="", former_users=[])
    )
    with_feedback = in_team.filter(feedback__contains=[{"user": user}])

    found = dict(sessions.values_list("pk", "external_id"))
    source_pks = list(team.source_names.values_list("source_pk", flat=True))
    session_ids = {session_id.lower() for session_id in found.values()}
    text = ErasedText(user, session_ids, set(found), _ids(with_feedback), their_rows, source_pks)
    rules = from_filters.redact(team, text)
    from_imports.redact(team, text)
    from_imports.cancel_drafts(Q(team=team), meaning="user", name=user)
    with _erasing(team, Q()) as sources:
        tombstones.add_feedback(team, user, with_feedback.values_list("external_id", flat=True))
        feedback_pks = _remove_feedback(with_feedback, user)
        tombstones.add_sessions(team, filter(None, gone.all()))
        count = sum(
            _erase_traffic(source, sessions.filter(source=source), naming=Q(named_user=user))
            for source in sources
        )
        rated = Session.objects.filter(pk__among=feedback_pks).count()
        erased = Erased(count, _erase_rows(team, their_rows, sources), rules, rated)
        from_other_rows.remove_feedback(team, user, feedback_pks)
        audit.record(team, "user.erased", "(not recorded)", after=_counts(erased))
    from_imports.redact_own_lines(team)
    return erased


def erase_rows(*, dataset: Dataset, rows: QuerySet[Row]) -> int:
    """Wherever they came from, and even if they were deleted. Their sessions stay."""
    team = dataset.team
    chosen = rows.filter(dataset_id__unindexed=dataset.pk, is_erased=False)
    if not chosen.exists():
        return 0
    with _erasing(team, Q(pk__in=[])) as sources:
        if count := _erase_rows(team, chosen, sources):
            audit.record(team, "rows.erased", dataset, after={"rows": count})
    return count


@contextmanager
def _erasing(team: Team, sources: Q) -> Iterator[list[Source]]:
    """A transaction that locks these sources. It ends by clearing what may echo any of the team's rows."""
    with transaction.atomic():
        # Any source may hold a record of the rows' replays, and sources are locked before datasets.
        yield list(team.sources.locked().filter(Q() if _has_replayed(team) else sources))
        reports.delete_all(team)
        # A service's error may echo a row. The next attempt says it again if it still holds.
        Outage.objects.filter(provider__team=team).update(reason="It has not answered.")
        RunJob.objects.filter(run__team=team, waits_for=WaitCause.PROVIDER).update(
            wait_reason="It has not answered."
        )
    # Again, for any that was asked for meanwhile, from the rows as they were.
    reports.delete_all(team)
    from_imports.clear_staged_lines(team)


def _erase_rows(team: Team, chosen: QuerySet[Row], sources: list[Source]) -> int:
    """Sessions are deleted first, which leaves on their rows the hashes that `chosen` looks for."""
    datasets = list(team.datasets.locked())
    list(EvaluationConfig.with_deleted.locked().filter(dataset__team=team).values("pk"))
    count = chosen.filter(is_erased=False).count()
    row_ids = _ids(chosen)
    found = Row.objects.filter(pk__among=row_ids)
    for source in sources if row_ids and _has_replayed(team) else ():
        _erase_replays(source, row_ids)
    for dataset in datasets:
        delete_rows(dataset=dataset, rows=found)
    redaction.blank_rows(row_ids)
    results = EvaluationResult.objects.filter(row_id__among=row_ids)
    Call.objects.filter(Q(pk__in=results.values("call")) | Q(row_id__among=row_ids)).delete()
    results.update(reason="", label="", call=None)
    Replay.objects.filter(row_id__among=row_ids).update(**Replay.ERASED)
    Review.objects.filter(row_id__among=row_ids).delete()
    ConflictingLine.objects.filter(row_id__among=row_ids).delete()
    return count


def _remove_feedback(sessions: QuerySet[Session], user: str) -> list[int]:
    found = list(sessions.only("feedback"))
    for session in found:
        session.feedback = [entry for entry in session.feedback if entry.get("user") != user]
        session.save(update_fields=["feedback"])
    return [session.pk for session in found]


def _erase_traffic(source: Source, sessions: QuerySet[Session], *, naming: Q) -> int:
    """`naming` finds the traces that are theirs, among those that have no session yet."""
    texts.lock(source.pk)
    found = dict(sessions.values_list("pk", "external_id"))
    unplaced = source.traces.filter(naming, session=None)
    placed = Trace.objects.filter(session_id__among=found, session__isnull=False)
    trace_ids = [*unplaced.values_list("trace_id", flat=True), *placed.values_list("trace_id", flat=True)]
    keys = [hashing.session_key(source.pk, session_id) for session_id in found.values()]
    tombstones.add(source, session_keys=keys, traces=trace_ids)
    delete_sessionless(source.pk, unplaced)
    deleted = retention.delete_sessions(source, Session.objects.filter(pk__among=found))
    if trace_ids:
        _empty_messages(source, source.messages.filter(retired=True, trace_id__among=trace_ids))
    return deleted


def _empty_messages(source: Source, messages: QuerySet[Message]) -> None:
    """Remove the text of the retired messages that a trace left behind when it moved to another session.

    The records stay, because rules find changed turns by their messages' revisions.
    """
    found = Message.objects.filter(pk__among=list(messages.values_list("pk", flat=True)))
    from_other_rows.remove_moved(found)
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


def _check(text: str, *, field: str) -> None:
    if not text or "\0" in text:
        raise ValidationError({field: "Give the id as your app sends it."})


def _has_replayed(team: Team) -> bool:
    return team.runs.filter(replayed__gt=0).exists()


def _ids(records: QuerySet[Any]) -> set[int]:
    return set(records.values_list("pk", flat=True))


def _counts(erased: Erased) -> dict[str, int]:
    return {"sessions": erased.sessions, "rows": erased.rows}
