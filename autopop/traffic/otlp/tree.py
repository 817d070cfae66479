"""A trace's spans, with their log records merged in and their places in the tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.spans import ParsedSpan

# No real trace is deeper. It also ends a walk through spans that are each other's parents.
MAX_DEPTH = 100


class Tree:
    def __init__(self, readings: Iterable[ParsedSpan]) -> None:
        self._by_id: dict[str, ParsedSpan] = {}
        logs: dict[str, list[ParsedSpan]] = defaultdict(list)
        for reading in readings:
            if reading.is_log:
                logs[reading.span_id].append(reading)
            else:
                self._by_id[reading.span_id] = reading
        self.has_root = any(not span.parent_id for span in self._by_id.values())
        for span_id, records in logs.items():
            self._by_id[span_id] = _with_logs(self._by_id.get(span_id), records)
        self.spans = sorted(self._by_id.values(), key=lambda span: (span.start, -span.end, span.span_id))

    def ancestors(self, span: ParsedSpan) -> Iterator[ParsedSpan]:
        parent = self._by_id.get(span.parent_id)
        for _ in range(MAX_DEPTH):
            if parent is None or parent is span:
                return
            yield parent
            parent = self._by_id.get(parent.parent_id)

    def depth(self, span: ParsedSpan) -> int:
        return sum(1 for _ in self.ancestors(span))

    def is_inside(self, span: ParsedSpan, *kinds: str) -> bool:
        return span.kind in kinds or any(above.kind in kinds for above in self.ancestors(span))


def _with_logs(span: ParsedSpan | None, records: list[ParsedSpan]) -> ParsedSpan:
    records = sorted(records, key=lambda record: record.start)
    merged = copy(span or records[0])
    # A span that has its messages itself needs no second copy.
    merged.inputs = (span and span.inputs) or _once(said for record in records for said in record.inputs)
    merged.outputs = (span and span.outputs) or [said for record in records for said in record.outputs]
    if merged.kind == "other":
        merged.kind = "model"
    for record in records:
        merged.session_id = merged.session_id or record.session_id
        merged.user = merged.user or record.user
        merged.model = merged.model or record.model
        merged.tokens = merged.tokens or record.tokens
    return merged


def _once(messages: Iterable[ParsedMessage]) -> list[ParsedMessage]:
    """A tool's result may be logged both by itself and as part of the user's message."""
    kept: list[ParsedMessage] = []
    answered: set[str] = set()
    for said in messages:
        if said.role != "tool":
            answered.clear()
        elif said.tool_call_id and said.tool_call_id in answered:
            continue
        answered.add(said.tool_call_id)
        kept.append(said)
    return kept


def split_messages(
    messages: list[ParsedMessage],
) -> tuple[list[ParsedMessage], list[ParsedMessage], list[ParsedMessage]]:
    """Without system messages: the history, the last user message (or run of them), and what follows it."""
    spoken = [said for said in messages if said.role != "system"]
    end = len(spoken)
    while end and spoken[end - 1].role != "user":
        end -= 1
    start = end
    while start and spoken[start - 1].role == "user":
        start -= 1
    return spoken[:start], spoken[start:end], spoken[end:]
