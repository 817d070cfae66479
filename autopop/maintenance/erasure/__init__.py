"""Erases a session, an end user or some rows, together with every copy of their text.

An erasure runs inside the request that asks for it. For a session or a user, these are its steps:

1. Describe what is about to go as an `ErasedText`, so that quotations of it can be recognised.
2. While that text is still stored, take its ids and words out of saved filters (`from_filters`) and out
   of the error messages and file names of imports (`from_imports`). Delete draft uploads that hold it.
3. In one transaction, which locks sources, then datasets, then configs:
   a. Store tombstones, which are hashes of the erased ids, and delete the sessions with their messages
      and traces (`from_traffic`). Their rows become orphans, which keep hashes of the session's and the
      user's ids (`datasets/origins.py`), just as they do when retention deletes a session.
      Take their words out of the names of topics (`from_topics`).
      If one of the traces was in another session before, redact that session's rows (`from_other_rows`).
   b. Find the orphans by their hashes, blank them, and clear their results' text, replays, reviews and
      notes. Take them out of the judges that have them as examples (`from_judges`).
   c. For a user, take their feedback out of other people's rows. Step 3a took it off those sessions.
   d. Delete the team's cached reports and the error messages of its providers, which may quote any row.
4. After the commit, clear ended imports' staged lines, and redact the bad lines that now have a tombstone.

Erasing rows needs only steps 3b and 3d. A user's tombstone is committed before step 1. It covers the
sessions that they began until then, and not later ones. An interrupted erasure must be requested again.

Three things keep the text from coming back. `traffic/tombstones.py` leaves out a resend or an import of it.
A blanked row keeps its identity, so no rule or file adds it again. A run that is scoring a blanked row drops
its text when it commits (`runs/commits.py`).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q

from autopop.analysis import reports
from autopop.datasets import origins, redaction
from autopop.datasets.rows import delete_rows
from autopop.maintenance.erasure import from_filters, from_imports, from_judges, from_other_rows, from_traffic
from autopop.maintenance.erasure.erased_text import ErasedText, pks_of
from autopop.models import (
    Call,
    ConflictingLine,
    Dataset,
    EvaluationConfig,
    EvaluationResult,
    Note,
    Outage,
    Replay,
    Review,
    Row,
    RunJob,
    Session,
    Source,
    Team,
    WaitCause,
)
from autopop.models.datasets import RowQuerySet
from autopop.runs import totals
from autopop.runs.experiments import answers
from autopop.teams import audit
from autopop.text import hashing
from autopop.traffic import tombstones


class Erased(NamedTuple):
    sessions: int
    rows: int
    rules: list[str]  # The rules whose filters were redacted, each as DATASET/RULE.
    feedback: int = 0  # The number of other people's sessions that lost the user's feedback.

    @property
    def counts(self) -> dict[str, int]:
        return {"sessions": self.sessions, "rows": self.rows}


def erase_session(source: Source, session_id: str) -> Erased:
    """The session need not be stored. Retention may have deleted it, or it may be yet to arrive."""
    _check_id(session_id, field="session")
    team, source_pks = source.team, tombstones.source_ids_with_same_name(source)
    theirs = Q(session_key__among=[hashing.session_key(pk, session_id) for pk in source_pks])
    their_rows = Row.objects.filter(theirs, session_key__isnull=False, dataset__team=team)
    sessions = source.sessions.filter(external_id=session_id)
    text = ErasedText({session_id.lower()}, pks_of(sessions), their_rows, source_pks)
    rules = from_filters.redact(team, text)
    from_imports.redact(team, text)
    from_imports.cancel_drafts(Q(source=source), meaning="session", name=session_id)
    with _erasure_transaction(team, Q(pk=source.pk)) as sources:
        count = 0
        if source in sources:  # It may have just been deleted.
            tombstones.add(source, session_keys=[hashing.session_key(source.pk, session_id)])
            count = from_traffic.erase_sessions(
                source, sessions, sessionless_traces=Q(named_session=session_id)
            )
        erased = Erased(count, _blank_rows(team, their_rows, sources), rules)
        audit.record(team, "session.erased", "(not recorded)", after=erased.counts)
    from_imports.redact_erased_lines(team)
    return erased


def erase_sessions_if_stored(source: Source, session_ids: list[str]) -> None:
    """Erases any of these sessions that were stored before they were known to be an erased user's."""
    stored = source.sessions.filter(external_id__among=session_ids)
    for session_id in stored.values_list("external_id", flat=True):
        erase_session(source, session_id)


def erase_user(team: Team, user: str) -> Erased:
    """Erases the user's sessions in every source of the team, and their feedback on other sessions."""
    _check_id(user, field="user")
    tombstones.add_user(team, user)
    # Orphans show which deleted sessions were the user's. If such a session was resumed later without
    # naming a user, it counts as theirs too. These queries are lazy, so they also find step 3a's orphans.
    theirs = Q(session_key__isnull=False, user_keys__contains=[hashing.user_key(user)], dataset__team=team)
    orphan_keys = Row.objects.filter(theirs).values_list("session_key", flat=True)
    their_rows = Row.objects.filter(theirs | Q(session_key__in=orphan_keys, user_keys=[hashing.user_key("")]))
    in_team = Session.objects.filter(source__team=team)
    sessions = in_team.alias(key=origins.SESSION_KEY).filter(
        Q(user=user) | Q(former_users__contains=[user]) | Q(key__in=orphan_keys, user="", former_users=[])
    )
    with_feedback = in_team.filter(feedback__contains=[{"user": user}])

    found = dict(sessions.values_list("pk", "external_id"))
    source_pks = list(team.source_names.values_list("source_pk", flat=True))
    session_ids = {session_id.lower() for session_id in found.values()}
    text = ErasedText(session_ids, set(found), their_rows, source_pks, user, pks_of(with_feedback))
    rules = from_filters.redact(team, text)
    from_imports.redact(team, text)
    from_imports.cancel_drafts(Q(team=team), meaning="user", name=user)
    with _erasure_transaction(team, Q()) as sources:
        tombstones.add_feedback(team, user, with_feedback.values_list("external_id", flat=True))
        feedback_pks = from_traffic.remove_feedback(with_feedback, user)
        tombstones.add_digests(team.pk, set(filter(None, orphan_keys.all())))
        count = sum(
            from_traffic.erase_sessions(
                source, sessions.filter(source=source), sessionless_traces=Q(named_user=user)
            )
            for source in sources
        )
        feedback_count = Session.objects.filter(pk__among=feedback_pks).count()
        erased = Erased(count, _blank_rows(team, their_rows, sources), rules, feedback_count)
        from_other_rows.remove_feedback(team, user, feedback_pks)
        audit.record(team, "user.erased", "(not recorded)", after=erased.counts)
    from_imports.redact_erased_lines(team)
    return erased


def erase_rows(*, dataset: Dataset, rows: RowQuerySet) -> int:
    """Erases rows of any origin, even deleted ones, with their copies in other datasets.

    It returns their number, without the copies. Their sessions stay.
    """
    team = dataset.team
    chosen = rows.in_dataset(dataset.pk).filter(is_erased=False)
    if not chosen.exists():
        return 0
    with _erasure_transaction(team, Q(pk__in=[])) as sources:
        team.datasets.lock_all()  # No more copies can be made now.
        row_ids = list(pks_of(chosen))
        with_copies = Row.objects.filter(Q(pk__among=row_ids) | Q(copied_from__overlap=row_ids))
        if count := _blank_rows(team, with_copies.filter(is_erased=False), sources):
            audit.record(team, "rows.erased", dataset, after={"rows": count})
    return len(row_ids)


@contextmanager
def _erasure_transaction(team: Team, sources: Q) -> Iterator[list[Source]]:
    """Opens the transaction of step 3, locks at least these sources, and ends it with step 3d."""
    with transaction.atomic():
        # Any source may hold a record of the rows' replays, and sources are locked before datasets.
        yield list(team.sources.locked().filter(Q() if _has_replayed(team) else sources))
        reports.delete_all(team)
        # If the service is still failing, the next attempt stores its error message again.
        Outage.objects.filter(provider__team=team).update(reason="It has not answered.")
        RunJob.objects.filter(run__team=team, waits_for=WaitCause.PROVIDER).update(
            wait_reason="It has not answered."
        )
    # A report that was requested during the transaction was computed from the rows as they were before it.
    reports.delete_all(team)
    from_imports.clear_staged_lines(team)


def _blank_rows(team: Team, chosen: RowQuerySet, sources: list[Source]) -> int:
    """Step 3b. It returns the number of rows that were not already erased."""
    datasets = list(team.datasets.locked())
    EvaluationConfig.with_deleted.filter(dataset__team=team).lock_all()
    count = chosen.filter(is_erased=False).count()
    row_ids = pks_of(chosen)
    found = Row.objects.filter(pk__among=row_ids)
    for source in sources if row_ids and _has_replayed(team) else ():
        from_traffic.erase_replays(source, row_ids)
    for dataset in datasets:
        delete_rows(dataset=dataset, rows=found)
    redaction.blank_rows(row_ids)
    results = EvaluationResult.objects.filter(row_id__among=row_ids)
    Call.objects.filter(Q(pk__in=results.values("call")) | Q(row_id__among=row_ids)).delete()
    with totals.relabelling(row_ids):
        results.update(reason="", label="", call=None)
    Replay.objects.filter(row_id__among=row_ids).update(**Replay.ERASED)
    answers.skip_erased(team.pk, row_ids)
    Review.objects.filter(row_id__among=row_ids).delete()
    Note.objects.filter(row_id__among=row_ids).delete()
    ConflictingLine.objects.filter(row_id__among=row_ids).delete()
    from_judges.erase_rows(row_ids)
    return count


def _check_id(text: str, *, field: str) -> None:
    if not text or "\0" in text:
        raise ValidationError({field: "Give the id as your app sends it."})


def _has_replayed(team: Team) -> bool:
    """A bot may have been sent part of a conversation before any row counts as replayed."""
    return team.runs.filter(candidate__isnull=False).exists()
