"""Takes an erased person's id and words out of the filters of rules, backfills and audit entries.

    before: user__any=bob,ann&input__contains=refund&input__contains=14+Mill+Lane
    after:  user__any=bob,[erased]&input__contains=refund&input__contains=[erased]

A value is erased if it holds the person's id, or if it occurs in the erased text and in no other session.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import filters
from autopop.filters import Condition, syntax
from autopop.filters.values import ListField
from autopop.maintenance.erasure.erased_text import ErasedText, has_word
from autopop.models import Backfill, BackfillStatus, FormerFilter, Mode, Rule, Session, Team
from autopop.rules import editing
from autopop.teams import changes

# The app chooses these fields' values, so they are not personal even if only one session has them so far.
_APP_FIELDS = ("tags", "tool", "model", "error")
_ORDINARY_WORDS = re.compile(r"[^\W\d]+(?:[ -][^\W\d]+)?")
_REGEX_SYNTAX = re.compile(r"\\[A-Za-z]|(?<!\\)(?:\(\?[a-zA-Z]*:?|\[[^\]]*\]|\{[0-9,]*\}|[|()^$*+?])")


class FilterValue(NamedTuple):
    field: str
    key: str
    text: str  # in lower case


class _StoredFilter(NamedTuple):
    query: str
    written_at: datetime
    is_in_use: bool


def redact(team: Team, text: ErasedText) -> list[str]:
    """Returns the names of the rules that it changed. Call it before the sessions are deleted."""
    stored = list(_stored_filters(team))
    if not (to_erase := _erased_values(team, stored, text)):
        return []
    queries = {each.query for each in stored if not to_erase.isdisjoint(_values(each.query))}
    changed = []
    with transaction.atomic():
        for rule in Rule.objects.locked().filter(dataset__team=team, filter__among=queries):
            _redact_rule(rule, to_erase)
            changed.append(f"{rule.dataset}/{rule}")
        for former in FormerFilter.objects.filter(source__team=team, filter__among=queries):
            redacted = _redacted(former.filter, to_erase, is_in_use=True)
            FormerFilter.objects.filter(pk=former.pk).update(filter=redacted)
        for backfill in Backfill.objects.locked().filter(dataset__team=team, filter__among=queries):
            backfill.filter = _redacted(backfill.filter, to_erase, is_in_use=backfill.is_active)
            backfill.save(update_fields=["filter"])
        for entry in team.audit_entries.filter(kind="rule").iterator():
            if sides := [side for side in (entry.before, entry.after) if side.get("filter") in queries]:
                for side in sides:
                    side["filter"] = _redacted(side["filter"], to_erase, is_in_use=False)
                entry.save(update_fields=["before", "after"])
    return changed


def _redact_rule(rule: Rule, to_erase: set[FilterValue]) -> None:
    rule.filter = _redacted(rule.filter, to_erase, is_in_use=True)
    rule.save(update_fields=["filter"])
    changes.record(rule, "redacted", after={"filter": rule.filter})
    # Such a condition now leaves out everyone. A paused rule misses nothing while it waits for an edit.
    if any((c.operator, c.value) == ("not_contains", syntax.ERASED) for c in filters.parse(rule.filter)):
        editing.pause(rule)


def _stored_filters(team: Team) -> Iterator[_StoredFilter]:
    written = {}
    for entry in team.audit_entries.filter(kind="rule").iterator():
        for side in (entry.before, entry.after):
            if query := side.get("filter"):
                written[query] = entry.created_at
                yield _StoredFilter(query, entry.created_at, False)
    present = Rule.objects.filter(dataset__team=team).values_list("filter", "created_at")
    former = FormerFilter.objects.filter(source__team=team).values_list("filter", "rule__created_at")
    for query, created_at in (*present, *former):
        yield _StoredFilter(query, written.get(query, created_at), True)
    backfills = Backfill.objects.filter(dataset__team=team).exclude(filter="")
    for query, created_at, status in backfills.values_list("filter", "created_at", "status"):
        yield _StoredFilter(query, created_at, status == BackfillStatus.RUNNING)


def _erased_values(team: Team, stored: Sequence[_StoredFilter], text: ErasedText) -> set[FilterValue]:
    first_written: dict[FilterValue, datetime] = {}
    in_use: set[FilterValue] = set()
    for query, written_at, is_in_use in stored:
        for value in _values(query):
            first_written[value] = min(written_at, first_written.get(value, written_at))
            if is_in_use:
                in_use.add(value)
    named = {value for value in first_written if _holds_user_id(value, text)}
    # An end user's id is not erased with one of their sessions.
    rest = {value for value in first_written.keys() - named if text.user or value.field != "user"}
    quoted = text.find({value.text for value in rest})

    def is_erased(value: FilterValue) -> bool:
        if value.text not in quoted and not (value.field == "session" and text.is_session(value.text)):
            return False
        if value in in_use and value.field not in ("session", "user"):
            # A rule that looked for "refund" before the person wrote it did not get the word from them.
            is_older = first_written[value] < text.first_stored_at
            if value.field in _APP_FIELDS or (is_older and _ORDINARY_WORDS.fullmatch(value.text)):
                return False
        return not _occurs_in_other_sessions(team, value, text)

    return named | set(filter(is_erased, rest))


def _holds_user_id(value: FilterValue, text: ErasedText) -> bool:
    if not (user := text.user.lower()):
        return False
    if value.field == "user":
        return value.text == user
    # A short number would match by chance.
    return not (user.isdecimal() and len(user) < 4) and has_word(value.text, user)


def _occurs_in_other_sessions(team: Team, value: FilterValue, text: ErasedText) -> bool:
    is_session_id = value.field == "session" and text.is_session(value.text)
    wanted = [Condition(value.field, "eq" if is_session_id else "contains", value.text, value.key)]
    if value.field not in ("session", "user"):
        wanted += [
            Condition(name, "contains", value.text, group=n) for n, name in enumerate(["input", "output"], 1)
        ]
    others = Session.objects.filter(source__team=team).exclude(pk__among=text.session_pks | text.feedback_pks)
    return filters.matching(filters.unparse(wanted), mode=Mode.SESSION, among=others).exists()


def _values(query: str) -> Iterator[FilterValue]:
    for condition in filters.parse(query):
        for item in _items(condition):
            yield from _values_of(condition, item)


def _value_kind(condition: Condition) -> str:
    field = filters.FIELDS.get(condition.field)
    # A field that cannot be searched for text, such as `thumb` or `failure_mode`, holds no end user's words.
    operator = field.operators.get(condition.operator) if field and "contains" in field.operators else None
    return operator.takes if operator else ""


def _items(condition: Condition) -> list[str]:
    try:
        if _value_kind(condition) == "list":
            return ListField().clean(condition.value)
    except ValidationError:
        return []
    return [condition.value] if _value_kind(condition) in ("text", "regex") else []


def _values_of(condition: Condition, item: str) -> list[FilterValue]:
    """Returns the texts that an item searches for. For a regex, these are its runs of plain text."""
    texts = [item]
    if _value_kind(condition) == "regex":
        texts = [re.sub(r"\\(.)", r"\1", run).strip(".") for run in _REGEX_SYNTAX.split(item)]
    texts = [text.strip().lower() for text in texts if not text.startswith("[erased")]
    return [FilterValue(condition.field, condition.key, text) for text in texts if text]


def _redacted(query: str, to_erase: set[FilterValue], *, is_in_use: bool) -> str:
    def item_in(condition: Condition, item: str) -> str:
        if to_erase.isdisjoint(_values_of(condition, item)):
            return item
        keeps_hash = is_in_use and condition.operator in syntax.EXCLUDING_OPERATORS
        return syntax.erased_hash(item) if keeps_hash else syntax.ERASED

    conditions = []
    for condition in filters.parse(query):
        items = [item_in(condition, item) for item in _items(condition)]
        if items != _items(condition):
            value = _joined(items) if _value_kind(condition) == "list" else items[0]
            condition = replace(condition, value=value)
        conditions.append(condition)
    return filters.unparse(conditions)


def _joined(items: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(items)
    return line.getvalue()
