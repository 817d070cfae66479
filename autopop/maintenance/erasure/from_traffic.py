"""Erases sessions, traces and feedback from a source. The caller locks the source."""

from django.db.models import Q, QuerySet

from autopop import replay_marks
from autopop.maintenance import retention
from autopop.maintenance.erasure import from_other_rows, from_topics
from autopop.models import Message, Session, Source, Span, Trace
from autopop.text import hashing
from autopop.traffic import texts, tombstones
from autopop.traffic.otlp.trace_storage import delete_sessionless


def erase_sessions(source: Source, sessions: QuerySet[Session], *, sessionless_traces: Q) -> int:
    """Stores tombstones for the sessions and their traces, deletes them, and returns the number of sessions.

    `sessionless_traces` picks the traces to erase among those that have not been put into a session yet.
    """
    texts.lock(source.pk)
    found = dict(sessions.values_list("pk", "external_id"))
    sessionless = source.traces.filter(sessionless_traces, session=None)
    in_sessions = Trace.objects.filter(session_id__among=found, session__isnull=False)
    trace_ids = [
        *sessionless.values_list("trace_id", flat=True),
        *in_sessions.values_list("trace_id", flat=True),
    ]
    keys = [hashing.session_key(source.pk, session_id) for session_id in found.values()]
    tombstones.add(source, session_keys=keys, traces=trace_ids)
    delete_sessionless(source.pk, sessionless)
    chosen = Session.objects.filter(pk__among=found)
    with from_topics.erasing(source, chosen):
        deleted = retention.delete_sessions(source, chosen)
    if trace_ids:
        _blank_moved_messages(source, source.messages.filter(retired=True, trace_id__among=trace_ids))
    return deleted


def _blank_moved_messages(source: Source, messages: QuerySet[Message]) -> None:
    """Removes the text of the retired messages that a trace left behind when it moved to another session.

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
            rule_tags=None,
            tool_calls=None,
            metadata=None,
            context=None,
        )


def erase_replays(source: Source, row_ids: set[int]) -> None:
    """Erases the sessions that a traced bot reported when these rows were replayed against it."""
    marked = source.sessions.filter(external_id__startswith=replay_marks.SESSION_PREFIX)
    names = dict(marked.values_list("pk", "external_id"))
    if found := {pk: name for pk, name in names.items() if replay_marks.row_of(name) in row_ids}:
        sessions = Session.objects.filter(pk__among=found)
        erase_sessions(source, sessions, sessionless_traces=Q(named_session__in=found.values()))


def remove_feedback(sessions: QuerySet[Session], user: str) -> list[int]:
    """Takes the user's feedback off these sessions, and returns their ids."""
    found = list(sessions.only("feedback"))
    for session in found:
        session.feedback = [entry for entry in session.feedback if entry.get("user") != user]
        session.save(update_fields=["feedback"])
    return [session.pk for session in found]
