"""Collects the values in a source's recent sessions, which the filter builder offers as suggestions."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.db.models import Case, F, Func, IntegerField, When
from django.db.models.lookups import LessThan

from autopop.filters.vocabulary import FIELDS
from autopop.models import FailureMode, Message, Source
from autopop.text import jsontext

RECENT_SESSIONS = 200
RECENT_MESSAGES = 2000
MAX_OFFERED = 100
MAX_LENGTH = 100
MAX_METADATA_BYTES = 2000  # Larger metadata is not read. This is the stored size, after compression.

_METADATA_BYTES = Func("metadata", function="pg_column_size", output_field=IntegerField())
_SMALL_METADATA = Case(When(LessThan(_METADATA_BYTES, MAX_METADATA_BYTES), then=F("metadata")))


class Suggestions:
    """Each list of suggestions has the most common value first."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for name, field in FIELDS.items():
            self._seen[name, ""].update(field.choices)
        recent = source.sessions.order_by("-revision", "-id")[:RECENT_SESSIONS]
        sessions = list(recent.values_list("pk", "user", "tags", _SMALL_METADATA))
        current = Message.objects.filter(session__in=[pk for pk, *_ in sessions], retired=False)
        columns = current.order_by("-session_id").values_list("model", "tools", "tags", _SMALL_METADATA)
        messages = list(columns[:RECENT_MESSAGES])
        self._seen["user", ""].update(user for _, user, _, _ in sessions)
        self._seen["model", ""].update(model for model, _, _, _ in messages)
        self._seen["tool", ""].update(tool for _, tools, _, _ in messages for tool in tools)
        self._seen["tags", ""].update(tag for _, _, tags, _ in [*sessions, *messages] for tag in tags)
        for metadata in filter(None, (metadata for _, _, _, metadata in [*sessions, *messages])):
            for key, value in _leaves(metadata):
                self._seen["metadata", key][jsontext.as_text(value)] += 1

    def values(self, field: str, key: str = "") -> list[str]:
        if field == "topic":
            return list(self.topics)
        if field == "failure_mode":
            modes = FailureMode.objects.filter(team=self._source.team_id).counted().order_by("-count", "name")
            return list(modes.values_list("name", flat=True)[:MAX_OFFERED])
        return _offered(self._seen.get((field, key), Counter()))

    @cached_property
    def topics(self) -> dict[str, str]:
        """The name of each current topic, by its id. Each broad one comes before its narrow ones."""
        current = self._source.topic_set.current().values_list("pk", "parent__name", "name")
        names = {str(pk): " › ".join(filter(None, path)) for pk, *path in current}
        return dict(sorted(names.items(), key=lambda each: each[1]))

    def metadata_keys(self) -> list[str]:
        return _offered(Counter({key: seen.total() for (_, key), seen in self._seen.items()}))


def _offered(seen: Counter[str]) -> list[str]:
    fitting = [text for text, _ in seen.most_common() if 0 < len(text) <= MAX_LENGTH and "\n" not in text]
    return fitting[:MAX_OFFERED]


def _leaves(metadata: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in metadata.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str | int | float):
                yield f"{prefix}{key}", item
