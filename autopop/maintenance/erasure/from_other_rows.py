"""Takes erased text out of other people's rows, which otherwise stay.

It gets there in two ways. A mapping copies one user's feedback on another's session, or a rule reads a trace
before a late root span moves it to its real session. The caller locks the sources and the datasets.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast

from autopop.datasets import redaction
from autopop.datasets.records import Cells
from autopop.filters.syntax import ERASED
from autopop.maintenance import rewriting
from autopop.maintenance.erasure import from_judges
from autopop.maintenance.erasure.erased_text import message_parts, pks_of, texts_in, values_in
from autopop.models import (
    Call,
    Dataset,
    EvaluationResult,
    HistoryTurn,
    Message,
    MessageRole,
    Replay,
    Row,
    Rule,
    Session,
    Team,
)
from autopop.runs import totals
from autopop.text import hashing, jsontext, mapping, personal_data

# A shorter text is removed only where it stands alone, since it may well be part of someone else's.
SHORTEST_PART = 12


def remove_feedback(team: Team, user: str, session_pks: Collection[int]) -> None:
    """Takes the user's feedback out of cells, once it has been taken off these sessions."""
    if not (columns := _feedback_columns(team)):
        return
    orphans = Row.objects.filter(dataset__team=team, session=None, session_key__isnull=False)
    # Orphans from release 0.1.0 have no hashes of who gave feedback, so their cells are searched.
    legacy_orphans = orphans.filter(feedback_keys=None).alias(text=Cast("versions__cells", TextField()))
    row_ids = pks_of(Row.objects.filter(session_id__among=session_pks))
    row_ids |= pks_of(orphans.filter(feedback_keys__contains=[hashing.user_key(user)]))
    row_ids |= pks_of(legacy_orphans.filter(text__contains=f'"user":{jsontext.encode(user).decode()}'))
    remaining = dict(Session.objects.filter(pk__among=session_pks).values_list("pk", "feedback"))
    for dataset, sessions in _by_dataset(Row.objects.filter(pk__among=row_ids)):
        others = {row_id: remaining.get(session_pk, []) for row_id, session_pk in sessions.items()}
        _remove_feedback_in(dataset, user, columns, others)


def _remove_feedback_in(dataset: Dataset, user: str, columns: set[str], others: dict[int, Any]) -> None:
    """`others` has, for each row, the feedback that its session still has."""
    names, removed = (user, personal_data.mask(user, dataset.masks)), {user}

    def without(value: Any, kept: list[Any]) -> Any:
        if value is None or value in kept:
            return value
        if isinstance(value, list):
            return [new for item in value if (new := without(item, kept)) is not None or item is None]
        if isinstance(value, dict) and "user" not in value:
            return {key: without(item, kept) for key, item in value.items()}
        if isinstance(value, dict) and value["user"] not in names:
            return value
        # A bare comment or rating does not say whose it is, so it stays only if someone else gave it.
        removed.update(texts_in(value))
        return None

    def change(row_id: int, cells: Cells) -> Cells:
        kept = list(values_in([others[row_id], personal_data.mask(others[row_id], dataset.masks)]))
        return {name: without(value, kept) if name in columns else value for name, value in cells.items()}

    _remove_derived(redaction.rewrite_cells(dataset.pk, others, change), partial(_without, removed))


def _feedback_columns(team: Team) -> set[str]:
    """Returns the columns that a rule has ever filled from feedback. The audit log has old mappings."""
    mappings = list(Rule.objects.filter(dataset__team=team).values_list("mapping", flat=True))
    for sides in team.audit_entries.filter(kind="rule").values_list("before", "after").iterator():
        mappings += [side["mapping"] for side in sides if side.get("mapping")]
    return {
        name for each in mappings for name, path in each.items() if "feedback" in mapping.fields_read(path)
    }


def remove_moved(messages: QuerySet[Message]) -> None:
    """Redacts the rows of the sessions in which erased traces left these retired messages."""
    for session_pk in set(messages.values_list("session", flat=True)):
        theirs = messages.filter(session=session_pk)
        rest = Message.objects.filter(session=session_pk).exclude(pk__in=theirs.values("pk"))
        session = Session.objects.filter(pk=session_pk).values_list("external_id", "tags", "metadata")
        texts = _texts_of(theirs) - _texts_of(rest) - set(texts_in(list(session)))
        for dataset, rows in _by_dataset(Row.objects.filter(session=session_pk)):
            _remove_moved_in(dataset, session_pk, rows, texts)


def _remove_moved_in(dataset: Dataset, session_pk: int, row_ids: Collection[int], texts: set[str]) -> None:
    change = partial(_without, texts | {personal_data.mask(text, dataset.masks) for text in texts})
    _remove_derived(redaction.rewrite_cells(dataset.pk, row_ids, lambda _, cells: change(cells)), change)
    turns = HistoryTurn.objects.filter(dataset=dataset, session_pk=session_pk)
    rewriting.rewrite(turns, ["messages"], change)
    # Even a row whose cells are clean may have been replayed with its whole history.
    from_judges.erase_rows(row_ids)
    rewriting.rewrite_derived(row_ids, change)
    redaction.mark_redacted(row_ids)


def _texts_of(messages: QuerySet[Message]) -> set[str]:
    texts: set[str] = set()
    for content, calls, *rest in message_parts(messages):
        arguments = [call["function"]["arguments"] for call in calls or ()]
        texts.update(texts_in([content, arguments, [*map(jsontext.parse_if_json, arguments)], rest]))
    return texts - {"", "{}", *MessageRole.values}


def _without(texts: Collection[str], value: Any) -> Any:
    if isinstance(value, list):
        return [_without(texts, item) for item in value]
    if isinstance(value, dict):
        return {key: _without(texts, item) for key, item in value.items()}
    if not isinstance(value, str) or not value:
        return value
    for text in sorted(texts, key=len, reverse=True):
        if len(text) >= SHORTEST_PART:
            value = value.replace(text, ERASED)
    # A cell joins several messages with an empty line.
    return "\n\n".join(ERASED if part in texts else part for part in value.split("\n\n"))


def _remove_derived(versions: dict[int, int], change: rewriting.JsonChange) -> None:
    """Clears the reasons, labels and replays made from these versions, as a model may have reworded the text.

    A result that is still the latest has the same inputs as before, so its evaluator never saw the text.
    """
    row_ids = set(versions.values())
    of_versions = {"row_id__among": row_ids, "row_version_id__among": versions}
    results = EvaluationResult.objects.filter(**of_versions)
    still_latest = results.filter(is_latest=True, run=OuterRef("run"), row_version=OuterRef("row_version"))
    outdated = results.filter(is_latest=False)
    replays = Replay.objects.filter(~Exists(still_latest), **of_versions)
    Call.objects.filter(Q(pk__in=outdated.values("call")) | Q(pk__in=replays.values("call"))).delete()
    with totals.relabelling(row_ids):
        outdated.update(reason="", label="", call=None)
    replays.update(**Replay.ERASED | {"error": "It held text that was erased."})
    # The turns of a replayed conversation, finished or not, are stored in calls that no replay names.
    named = Replay.objects.filter(row_id__among=row_ids, call__isnull=False).values("call")
    Call.objects.filter(row_id__among=row_ids, version=None).exclude(pk__in=named).delete()
    from_judges.erase_rows(row_ids)
    rewriting.rewrite_derived(row_ids, change)
    redaction.mark_redacted(row_ids)


def _by_dataset(rows: QuerySet[Row]) -> Iterator[tuple[Dataset, dict[int, Any]]]:
    """Yields each dataset with a dict from the ids of its rows to the ids of their sessions."""
    found: dict[int, dict[int, Any]] = defaultdict(dict)
    for pk, dataset_id, session_pk in rows.filter(is_erased=False).values_list("pk", "dataset", "session"):
        found[dataset_id][pk] = session_pk
    return ((dataset, found[dataset.pk]) for dataset in Dataset.objects.filter(pk__among=found))
