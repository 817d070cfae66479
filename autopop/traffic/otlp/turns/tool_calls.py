"""Keeps each of a turn's tool calls and results once, though model, tool and agent spans all repeat them.

    model span   outputs  call find(a)
    tool span             call find(a), result 1
    model span   inputs   call find(a), result 1     outputs  call find(a)
    tool span             call find(a), result 2

gives call, result 1, call, result 2. A recorder is anything that lists each call once: the models' outputs,
the tools' spans, or one history. So equal calls in two recorders are one call, and in one recorder are two.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from autopop.text import jsontext
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.turns.model_calls import MAX_RUNNING

# How many histories that begin alike are remembered. Instrumentors may spell one history differently.
SIMILAR_HISTORIES = 4
# How far back a result's call is looked for.
MAX_UNANSWERED = 200


class _MergedCall(msgspec.Struct, eq=False, gc=False):
    call: dict[str, Any]
    text: str = ""  # what the assistant said as it made the call
    result: ParsedMessage | None = None
    result_time: int = 0
    model_span: ParsedSpan | None = None  # the model call that made it
    has_tool_span: bool = False
    is_in_history: bool = False


class _Entry(msgspec.Struct, gc=False):
    """An assistant's message with the calls that were new in it, or a result that has no call."""

    message: ParsedMessage
    time: int
    calls: list[_MergedCall] = []


@dataclass(eq=False, slots=True)
class _Recorder:
    is_tool_spans: bool = False
    seen: set[_MergedCall] = field(default_factory=set)
    cursors: dict[Hashable, int] = field(default_factory=dict)  # by index key, the first unseen call
    unanswered: list[_MergedCall] = field(default_factory=list)
    messages: list[ParsedMessage] = field(default_factory=list)  # of a history: those read so far


class ToolCallMerger:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._index: dict[Hashable, list[_MergedCall]] = defaultdict(list)
        self._unparsed: list[_MergedCall] = []  # indexed by their arguments only once an id fails to match
        self._by_id: dict[str, _MergedCall] = {}
        self._results: set[tuple[int, str]] = set()  # their digests and call ids
        self._tool_recorders: dict[int, _Recorder] = defaultdict(lambda: _Recorder(is_tool_spans=True))
        self._running_tools: list[ParsedSpan] = []
        self._model_recorders: dict[int, _Recorder] = defaultdict(_Recorder)
        self._histories: dict[Hashable, list[_Recorder]] = defaultdict(list)
        self._has_unrequested_call = False

    def add_model_output(self, span: ParsedSpan, *, layer: int, keeps_text: bool) -> None:
        """`layer` counts the model spans around this one. Each layer is one library's recorder."""
        recorder = self._model_recorders[layer]
        recorder.unanswered = []
        for call in self._add(span.outputs, recorder, span.end, keeps_text=keeps_text):
            call.model_span = call.model_span or span

    def add_tool_span(self, span: ParsedSpan) -> None:
        """The spans must come in the order of their starts."""
        running = [other for other in self._running_tools[-MAX_RUNNING:] if other.end > span.start]
        recorder = self._tool_recorders[sum(_is_same_run(other, span) for other in running)]
        self._running_tools = [*running, span]
        recorder.unanswered = []
        for call in self._add(span.inputs, recorder, span.start, keeps_text=False):
            call.has_tool_span = True
            self._has_unrequested_call |= call.model_span is None
        results = [replace(m, error=span.error) if span.error and not m.error else m for m in span.outputs]
        self._add(results, recorder, span.end, keeps_text=False)

    def add_history(self, messages: list[ParsedMessage], time: int, *, keeps_text: bool) -> None:
        """Add messages that a span repeats. Only those that extend an earlier span's are read."""
        if not messages:
            return
        first = messages[0]
        similar = self._histories[first.digest, first.tool_calls[0]["id"] if first.tool_calls else None]
        for recorder in similar:
            shared = min(len(recorder.messages), len(messages))
            if recorder.messages[:shared] == messages[:shared]:
                break
        else:
            recorder, shared = _Recorder(), 0
            similar[:] = [recorder, *similar[: SIMILAR_HISTORIES - 1]]
        if shared < len(messages):
            recorder.messages = messages
            for call in self._add(messages[shared:], recorder, time, keeps_text=keeps_text):
                call.is_in_history = True

    def messages(self, *, only_new: bool = False) -> Iterator[tuple[ParsedMessage, int]]:
        """Each message with its time. `only_new` leaves out the calls that an earlier turn made."""
        for entry in self._entries:
            calls = entry.calls
            if only_new:
                calls = [call for call in calls if call.model_span or not call.is_in_history]
            if not entry.calls:
                yield entry.message, entry.time
            elif calls:
                yield _with_calls(entry.message, calls), entry.time
            for call in entry.calls:
                if (result := call.result) and (not only_new or call.has_tool_span or call in calls):
                    if call.call["id"] and call.call["id"] != result.tool_call_id:
                        result = replace(result, tool_call_id=call.call["id"])
                    yield result, call.result_time

    def waiting_spans(self) -> list[ParsedSpan]:
        """The model calls that asked for a tool whose result has not come."""
        calls = (call for entry in self._entries for call in entry.calls)
        return [call.model_span for call in calls if call.model_span and not call.result]

    def _add(
        self, messages: Iterable[ParsedMessage], recorder: _Recorder, time: int, *, keeps_text: bool
    ) -> list[_MergedCall]:
        added: list[_MergedCall] = []
        for message in messages:
            if message.tool_calls:
                entry = _Entry(message, time)
                calls = [
                    self._match(call, recorder) or self._new(call, entry, recorder)
                    for call in message.tool_calls
                ]
                if entry.calls:
                    self._entries.append(entry)
                if keeps_text and not calls[0].text:
                    calls[0].text = message.content
                recorder.unanswered += calls
                added += calls
            elif message.role == "tool":
                self._add_result(message, recorder, time)
        return added

    def _match(self, call: dict[str, Any], recorder: _Recorder) -> _MergedCall | None:
        """The same call, if another recorder has it and this one has not matched it yet."""
        name, call_id = call["function"]["name"], call["id"]
        match = self._first_unseen(("id", name, call_id), recorder) if call_id else None
        if match is None and self._first_unseen(("name", name), recorder):
            for unparsed in self._unparsed:
                self._index[_arguments_key(unparsed.call)].append(unparsed)
            self._unparsed.clear()
            match = self._first_unseen(_arguments_key(call), recorder)
            if match is None and recorder.is_tool_spans:
                # A tool's own span may have no id, and may spell the arguments its own way.
                match = self._first_unseen(("no id" if call_id else "name", name), recorder)
        if match:
            recorder.seen.add(match)
            if call_id and not match.call["id"]:
                match.call = match.call | {"id": call_id}
                self._index_by_id(match)
        return match

    def _new(self, call: dict[str, Any], entry: _Entry, recorder: _Recorder) -> _MergedCall:
        new, name = _MergedCall(call), call["function"]["name"]
        entry.calls.append(new)
        recorder.seen.add(new)
        self._index["name", name].append(new)
        self._unparsed.append(new)
        if call["id"]:
            self._index_by_id(new)
        else:
            self._index["no id", name].append(new)
        return new

    def _index_by_id(self, call: _MergedCall) -> None:
        self._index["id", call.call["function"]["name"], call.call["id"]].append(call)
        self._by_id[call.call["id"]] = call

    def _first_unseen(self, key: Hashable, recorder: _Recorder) -> _MergedCall | None:
        if not (calls := self._index.get(key)):
            return None
        position = recorder.cursors.get(key, 0)
        while position < len(calls) and calls[position] in recorder.seen:
            position += 1
        recorder.cursors[key] = position
        return calls[position] if position < len(calls) else None

    def _add_result(self, result: ParsedMessage, recorder: _Recorder, time: int) -> None:
        call = _answered_call(result, recorder.unanswered[-MAX_UNANSWERED:])
        if call:
            recorder.unanswered.remove(call)
        else:
            # When the provider keeps the state, a request holds the result but not its call.
            call = self._by_id.get(result.tool_call_id)
        key = (result.digest, result.tool_call_id)
        if call and call.result is None:
            call.result, call.result_time = result, time
        elif call and call.result and result.content and call.result.content in ("", "{}"):
            call.result = replace(result, error=result.error or call.result.error)  # its span had no content
        elif not call and key not in self._results:
            # An agent that writes code runs tools that no model named, and then repeats their output.
            if result.tool_call_id or not self._has_unrequested_call:
                self._entries.append(_Entry(result, time))
            self._has_unrequested_call = False
        self._results.add(key)


def _is_same_run(earlier: ParsedSpan, span: ParsedSpan) -> bool:
    """Whether two overlapping spans are two instrumentors' records of one run of a tool."""
    if span.parent_id != earlier.span_id and span.conventions == earlier.conventions:
        return False
    calls = [call for message in (*earlier.inputs, *span.inputs) for call in message.tool_calls]
    match calls:
        case [one, other] if one["id"] and other["id"]:
            return bool(one["id"] == other["id"])
        case [one, other]:
            return _arguments_key(one) == _arguments_key(other)
    return False


def _answered_call(result: ParsedMessage, calls: list[_MergedCall]) -> _MergedCall | None:
    for call in calls:
        if call.call["id"] == result.tool_call_id:
            return call
    same_name = (call for call in calls if call.call["function"]["name"] == result.name)
    return next(same_name, calls[0] if calls else None)


def _arguments_key(call: dict[str, Any]) -> Hashable:
    function = call["function"]
    arguments = jsontext.parse_if_json(function["arguments"])
    return "arguments", function["name"], jsontext.encode_sorted(arguments)


def _with_calls(message: ParsedMessage, merged: list[_MergedCall]) -> ParsedMessage:
    text, calls = merged[0].text, [call.call for call in merged]
    if text == message.content and len(calls) == len(message.tool_calls):
        # The digest does not cover the calls' ids, so it still holds.
        return message if calls == message.tool_calls else replace(message, tool_calls=calls)
    return replace(message, content=text, tool_calls=calls).seal()
