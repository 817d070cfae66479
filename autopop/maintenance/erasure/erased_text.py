"""Describes what an erasure is about to remove, so that quotations of it can be found elsewhere."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Min, QuerySet

from autopop.db import clock
from autopop.models import Message, Row, RowVersion, Session
from autopop.models.traffic import message_content
from autopop.text import hashing

# A text of fewer bytes says nothing about a person, and would be found by chance.
SHORTEST_QUOTE = 4


@dataclass
class ErasedText:
    session_ids: set[str]  # They are in lower case, and their sessions need not be stored.
    session_pks: set[int]
    orphans: QuerySet[Row]  # The rows to erase whose sessions have already been deleted.
    source_pks: list[int]  # The sources, even deleted ones, that those sessions may have been in.
    user: str = ""  # It is empty if only a session is erased.
    feedback_pks: set[int] = field(default_factory=set)  # Other people's sessions with the user's feedback.

    def is_session(self, session_id: str) -> bool:
        keys = {hashing.session_key(pk, session_id) for pk in self.source_pks}
        return session_id.lower() in self.session_ids or not keys.isdisjoint(self._orphan_keys)

    def find(self, quotes: Collection[str]) -> set[str]:
        """Returns those of these lower-case texts that occur in the erased text as whole words."""
        left = {quote for quote in quotes if len(quote.encode()) >= SHORTEST_QUOTE}
        found: set[str] = set()
        for record in self._records() if left else ():
            text = "\0".join(texts_in(record)).lower()
            found |= {quote for quote in left - found if has_word(text, quote)}
        return found

    @cached_property
    def first_stored_at(self) -> datetime:
        times = [
            self._messages().aggregate(at=Min("received_at"))["at"],
            self._versions().aggregate(at=Min("created_at"))["at"],
        ]
        return min(filter(None, times), default=clock.now())

    @cached_property
    def _orphan_keys(self) -> set[Any]:
        return set(self.orphans.values_list("session_key", flat=True))

    def _messages(self) -> QuerySet[Message]:
        return Message.objects.filter(session_id__among=self.session_pks)

    def _versions(self) -> QuerySet[RowVersion]:
        return RowVersion.objects.filter(row_id__among=pks_of(self.orphans))

    def _records(self) -> Iterator[Any]:
        yield [self.user, *self.session_ids]
        sessions = Session.objects.filter(pk__among=self.session_pks)
        yield from sessions.values_list("tags", "metadata", "feedback").iterator(100)
        for (entries,) in Session.objects.filter(pk__among=self.feedback_pks).values_list("feedback"):
            yield [entry for entry in entries if entry.get("user") == self.user]
        yield from message_parts(self._messages())
        yield from self._versions().values_list("cells").iterator(100)


def pks_of(records: QuerySet[Any]) -> set[int]:
    return set(records.values_list("pk", flat=True))


def message_parts(messages: QuerySet[Message]) -> Iterator[tuple[Any, ...]]:
    """Yields, for each message, every field that holds something that its sender wrote."""
    parts = message_content(), "tool_calls", "context", "metadata", "tags", "name", "error"
    return messages.values_list(*parts).iterator(100)


def values_in(value: Any) -> Iterator[Any]:
    """Yields a JSON value and all that it holds, at any depth. Keys are left out."""
    yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_in(item)


def texts_in(value: Any) -> Iterator[str]:
    return (each for each in values_in(value) if isinstance(each, str))


def is_distinctive(name: str) -> bool:
    """Whether an id is long enough to be searched for in free text without matching by chance."""
    return len(name) >= (4 if name.isdecimal() else 3)


def whole_word(word: str) -> re.Pattern[str]:
    """Only Latin letters and digits count as parts of a longer word, since some scripts have no spaces."""
    return re.compile(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", re.IGNORECASE)


def has_word(text: str, word: str) -> bool:
    return word in text and bool(whole_word(word).search(text))
