"""A turn's tool calls and results, each once, though model, tool and agent spans all repeat them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from autopop import jsontext
from autopop.traffic.messages import ParsedMessage


@dataclass(eq=False)
class _Call:
    call: dict[str, Any]
    arguments: bytes
    witnesses: set[str] = field(default_factory=set)
    result: ParsedMessage | None = None


class ToolWork:
    def __init__(self) -> None:
        self._steps: list[tuple[ParsedMessage, list[_Call]]] = []
        self._by_name: dict[str, list[_Call]] = defaultdict(list)
        self._by_id: dict[tuple[str, str], _Call] = {}

    def add(self, messages: Iterable[ParsedMessage], *, witness: str, keeps_text: bool = True) -> None:
        """A witness tells of each call once, so two equal calls from one witness are two calls."""
        unanswered: list[_Call] = []
        for said in messages:
            if said.tool_calls:
                new: list[_Call] = []
                unanswered += [self._find(call, witness, new) for call in said.tool_calls]
                if new:
                    calls, text = [each.call for each in new], said.content if keeps_text else ""
                    self._steps.append((replace(said, tool_calls=calls, content=text).seal(), new))
            elif said.role == "tool":
                by_id = (each for each in unanswered if each.call["id"] == said.tool_call_id)
                if answered := next(by_id, unanswered[0] if unanswered else None):
                    unanswered.remove(answered)
                    answered.result = answered.result or said
                else:
                    self._add_lone_result(said)

    def messages(self) -> list[ParsedMessage]:
        found = []
        for said, calls in self._steps:
            found.append(said)
            for each in calls:
                if each.result:
                    found.append(
                        replace(each.result, tool_call_id=each.call["id"] or each.result.tool_call_id)
                    )
        return found

    def _find(self, call: dict[str, Any], witness: str, new: list[_Call]) -> _Call:
        function = call["function"]
        told = self._by_id.get((function["name"], call["id"]))
        if told and witness not in told.witnesses:
            told.witnesses.add(witness)
            return told
        arguments = jsontext.encode_sorted(jsontext.parse_if_json(function["arguments"]))
        namesakes = self._by_name[function["name"]]
        untold = [each for each in namesakes if witness not in each.witnesses]
        same = [each for each in untold if call["id"] and each.call["id"] == call["id"]]
        same = same or [each for each in untold if each.arguments == arguments]
        # A tool's own span may have no id, and may spell the arguments its own way.
        same = same or [each for each in untold if witness == "tool" and not (call["id"] and each.call["id"])]
        if not same:
            same = [_Call(call, arguments)]
            namesakes += same
            if call["id"]:
                self._by_id.setdefault((function["name"], call["id"]), same[0])
            new += same
        same[0].witnesses.add(witness)
        return same[0]

    def _add_lone_result(self, result: ParsedMessage) -> None:
        """With state kept by the provider, a request holds the result but not its call."""
        for said, calls in self._steps:
            if said.digest == result.digest and said.tool_call_id == result.tool_call_id:
                return
            for each in calls:
                if result.tool_call_id and each.call["id"] == result.tool_call_id:
                    each.result = each.result or result
                    return
        self._steps.append((result, []))
