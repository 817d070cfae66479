"""Checks on an agent's use of tools."""

from typing import Any, Literal

from pydantic import Field

from autopop import limits
from autopop.evaluators import cells
from autopop.evaluators.base import CannotScore, Lane, Negatable, Verdict
from autopop.evaluators.cells import CalledTool
from autopop.evaluators.words import Phrase, counted, quoted
from autopop.text import jsontext


class ToolUsed(Negatable):
    """Passes when the agent called a tool: any at all, or the ones that you name."""

    kind = "tool_used"
    title = "Tool used"
    group = "Agents"

    tools: list[Phrase] = Field([], max_length=200, description="Their exact names. Empty means any tool.")
    match: Literal["any", "all"] = Field(
        "any", title="How many must be called", description="With several tools: any one, or all of them."
    )

    def evaluate(self, tool_calls: Any) -> Verdict:
        called = dict.fromkeys(call.name for call in cells.tool_calls_of(tool_calls, "tool_calls"))
        found = [name for name in self.tools or called if name in called]
        missing = [name for name in self.tools if name not in called]
        if found and (self.match == "any" or not missing):
            return Verdict(passed=True, reason=f"Called {', '.join(found)}")
        return Verdict(passed=False, reason=f"Did not call {', '.join(missing) or 'any tool'}")


class ToolCallsMatch(Negatable):
    """Passes when the agent's tool calls are the expected ones, by name, arguments and order."""

    kind = "tool_calls_match"
    title = "Tool calls match"
    group = "Agents"
    lane = Lane.HEAVY

    arguments: Literal["exact", "at_least", "ignore"] = Field(
        "exact", description="“At least” allows more arguments than the expected ones."
    )
    in_order: bool = Field(True, title="In order", description="The calls must come in the expected order.")
    allow_extra: bool = Field(
        False, title="Allow other calls", description="Calls that were not expected do no harm."
    )

    def evaluate(self, tool_calls: Any, expected: Any) -> Verdict:
        made = cells.tool_calls_of(tool_calls, "tool_calls")
        wanted = cells.tool_calls_of(expected, "expected")
        if max(len(made), len(wanted)) > limits.MAX_COMPARED_CALLS:
            raise CannotScore(
                f"There are over {limits.MAX_COMPARED_CALLS:,} calls to compare (AUTOPOP_MAX_COMPARED_CALLS)."
            )
        if self.arguments != "ignore":
            compared = {call.name for call in wanted if call.arguments is not None}
            _check_arguments(wanted, "expected")
            _check_arguments([call for call in made if call.name in compared], "tool_calls")
        if mismatch := self._mismatch(made, wanted):
            return Verdict(passed=False, reason=mismatch)
        return Verdict(passed=True, reason=f"Made {counted(len(wanted), 'expected call')}")

    def _mismatch(self, made: list[CalledTool], wanted: list[CalledTool]) -> str:
        given = [(call.name, _argument_set(call)) for call in made]
        candidates = [self._candidates(call, given) for call in wanted]
        taken: dict[int, int] = {}
        for index, call in enumerate(wanted):
            if not _assign(index, candidates, taken, set()):
                near = [each for n, each in enumerate(made) if each.name == call.name and n not in taken]
                problem = f"got {_shown(near[0])}" if near else "it is missing"
                return f"Expected {_shown(call)}, but {problem}"
        if not self.allow_extra and (extra := [call for n, call in enumerate(made) if n not in taken]):
            return f"Did not expect {_shown(extra[0])}"
        position = -1
        for call, places in zip(wanted, candidates, strict=True) if self.in_order else ():
            if (position := next((place for place in places if place > position), -1)) < 0:
                return f"{_shown(call)} came too early"
        return ""

    def _candidates(self, call: CalledTool, given: list[tuple[str, set[bytes]]]) -> list[int]:
        wanted = _argument_set(call)
        is_any = self.arguments == "ignore" or call.arguments is None
        fits = wanted.__eq__ if self.arguments == "exact" else wanted.issubset
        return [n for n, (name, pairs) in enumerate(given) if name == call.name and (is_any or fits(pairs))]


class NoToolErrors(Negatable):
    """Passes when no tool reported an error. It reads the tools' results in messages, or else in context."""

    kind = "no_tool_errors"
    title = "No tool errors"
    group = "Agents"

    prefixes: list[Phrase] = Field(
        ["Error:", "Exception:", "Traceback"],
        max_length=200,
        title="How errors start",
        description="A result is an error if it starts with one of these, or has an “error” field.",
    )

    def evaluate(self, messages: Any = None, context: Any = None) -> Verdict:
        if messages is not None:
            tools = cells.tool_results_of(cells.messages_of(messages, "messages"))
            results = [each if _has_error_field(each) else cells.text_of(each) for each in tools]
        elif context is not None:
            results = found if isinstance(found := cells.parsed(context), list) else [context]
        else:
            raise CannotScore("There are no tool results to read. Map “messages” or “context”.")
        total = counted(len(results), "tool result")
        if errors := [result for result in results if self._is_error(result)]:
            first = quoted(jsontext.as_text(errors[0]))
            return Verdict(passed=False, reason=f"Errors in {len(errors)} of {total}. The first: {first}")
        return Verdict(passed=True, reason=f"No error in {total}")

    def _is_error(self, result: Any) -> bool:
        if not isinstance(result, str):
            return _has_error_field(result)
        text = result.lstrip().casefold()
        if text.startswith(tuple(prefix.casefold() for prefix in self.prefixes)):
            return True
        return "error" in text and _has_error_field(cells.parsed(result))


def _has_error_field(result: Any) -> bool:
    if not isinstance(result, dict):
        return False
    return any(map(result.get, ("error", "is_error", "isError"))) or result.get("status") == "error"


def _check_arguments(calls: list[CalledTool], name: str) -> None:
    for call in calls:
        if call.unknown_key:
            raise CannotScore(
                f"In “{name}”, {quoted(call.name)} has the unknown key {quoted(call.unknown_key)}. "
                'Put its arguments under "arguments", or set the evaluator to ignore arguments.'
            )


def _argument_set(call: CalledTool) -> set[bytes]:
    if isinstance(call.arguments, dict):
        return {cells.canonical_json([name, value]) for name, value in call.arguments.items()}
    return set() if call.arguments in (None, "") else {cells.canonical_json(call.arguments)}


def _assign(index: int, candidates: list[list[int]], taken: dict[int, int], seen: set[int]) -> bool:
    """Pair an expected call with a call that was made, by bipartite matching. Earlier pairs may change."""
    for place in sorted(candidates[index], key=taken.__contains__):
        if place not in seen:
            seen.add(place)
            if place not in taken or _assign(taken[place], candidates, taken, seen):
                taken[place] = index
                return True
    return False


def _shown(call: CalledTool) -> str:
    return call.name if call.arguments is None else f"{call.name}({jsontext.as_text(call.arguments)[:300]})"
