"""What a trace adds to a conversation: as a rule one turn, however many spans it took."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.prompts import Prompt, final, users_turns
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.toolwork import ToolWork
from autopop.traffic.otlp.tree import Tree


class TraceTurn(msgspec.Struct, omit_defaults=True, gc=False):
    messages: list[ParsedMessage]  # the user's, and all that came of them
    history: list[ParsedMessage] = []  # as the app resent it
    system: list[ParsedMessage] = []
    is_resumed: bool = False  # its turn began before it: its prompt already held tool results


class TraceSummary(msgspec.Struct, omit_defaults=True, gc=False):
    start: int
    exchanges: list[TraceTurn] = []
    has_root: bool = False
    session_id: str = ""
    user: str = ""
    tags: list[str] = []
    metadata: dict[str, Any] = {}


def summarise(readings: Iterable[ParsedSpan]) -> TraceSummary:
    """The same readings give the same summary, in whatever order. Their messages must be sealed."""
    tree = Tree(readings)
    summary = TraceSummary(start=tree.spans[0].start, has_root=tree.has_root)
    # Outer spans come last, and have the last word.
    for span in sorted(tree.spans, key=tree.depth, reverse=True) if len(tree.spans) > 1 else tree.spans:
        summary.session_id = span.session_id or summary.session_id
        summary.user = span.user or summary.user
        summary.tags += span.tags
        summary.metadata.update(span.metadata)
    summary.tags = sorted(set(summary.tags))

    prompts = [Prompt(span) for span in tree.spans]
    turns = users_turns(tree, prompts)
    starts = [0, *(min(each.span.start for each in turn) for turn in turns[1:]), 2**64]
    for index, asked in enumerate(turns or [[]]):
        part = [each for each in prompts if starts[index] <= each.span.start < starts[index + 1]]
        if exchange := _exchange(tree, asked, part or asked, is_whole_trace=len(turns) <= 1):
            exchange.messages[0].metadata = summary.metadata or None
            summary.exchanges.append(exchange)
    return summary


def moment(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 1000 / 1e6, UTC)


def _exchange(
    tree: Tree, asked: list[Prompt], part: list[Prompt], *, is_whole_trace: bool
) -> TraceTurn | None:
    working = [each for each in part if not tree.is_inside(each.span, "guardrail")]
    calls = [each for each in working if each.span.kind == "model" and not tree.is_inside(each.span, "tool")]
    if not asked and not any(each.span.outputs for each in calls):
        return None
    lead = asked[0] if asked else calls[0]
    # The calls that were given the user's very words hold the history and prompt that a wrapper lacks.
    own = [each for each in calls if each is lead or each.repeats(lead)]
    last_call = final(calls) if calls else None
    answerer = final(sorted(asked, key=lambda each: each.span.start)) if asked else calls[-1]
    speaker = last_call if last_call in own or not own else own[-1]

    messages = [replace(said, created_at=moment(lead.span.start)) for said in lead.question]
    if len(working) > 1 or lead.tail or lead.span.outputs != [lead.answer]:
        messages += map(replace, _tool_messages(tree, working, own={*own, *asked}))
    answer = answerer.answer
    if answer is None and answerer.span.kind != "model":
        answer = _last_answer(answerer, last_call)
    if answer and not (
        messages and messages[-1].role == "assistant" and messages[-1].content == answer.content
    ):
        messages.append(replace(answer))

    # The turn's time and failure are the whole request's, where a span covers that.
    root = part[0].span if is_whole_trace else answerer.span
    error = answerer.span.error or root.error or (last_call.span.error if last_call and not answer else "")
    reply = next((said for said in reversed(messages) if said.role == "assistant"), None)
    if error and (reply is None or reply is not messages[-1]):
        messages.append(reply := ParsedMessage("assistant").seal())
    start, end = min(root.start, lead.span.start), max(root.end, answerer.span.end)
    if reply:
        reply.error = error or reply.error
        reply.model = (last_call.span.model if last_call else "") or answerer.span.model
        reply.tokens = _tokens(tree, [each.span for each in part])
        reply.latency_ms = max(0, end - start) / 1e6
        reply.context = [document for each in part for document in each.span.documents] or None
    for said in messages:
        said.created_at = said.created_at or moment(end)
    if not messages:
        return None
    first = min([lead, *own], key=lambda each: each.span.start)
    return TraceTurn(
        messages,
        history=lead.history or (own[0].history if own else []),
        system=(speaker.system if speaker else []) or lead.system,
        is_resumed=first.span.kind == "model" and bool(first.tail),
    )


def _last_answer(wrapper: Prompt, last_call: Prompt | None) -> ParsedMessage | None:
    """Of a wrapping span that gives no output: the end of its transcript, or its last call's answer."""
    if wrapper.tail and wrapper.tail[-1].role == "assistant" and not wrapper.tail[-1].tool_calls:
        return wrapper.tail[-1]
    return last_call.answer if last_call else None


def _tool_messages(tree: Tree, working: list[Prompt], *, own: set[Prompt]) -> list[ParsedMessage]:
    work = ToolWork()
    # Wrappers come last, so they add only what no inner span has told.
    for each in sorted(working, key=lambda each: each.span.kind not in ("model", "tool")):
        span = each.span
        if span.kind == "tool":
            told = [
                replace(s, error=s.error or span.error) if s.role == "tool" else s
                for s in span.inputs + span.outputs
            ]
            work.add(told, witness="tool")
        else:
            # One call may be traced by several libraries, each inside the last one's span.
            layer = sum(above.kind == "model" for above in tree.ancestors(span))
            witness = f"model {layer}" if span.kind == "model" else f"{span.span_id} outputs"
            work.add(each.tail, witness=span.span_id, keeps_text=each in own)
            work.add(span.outputs, witness=witness, keeps_text=each in own)
    return work.messages()


def _tokens(tree: Tree, spans: Sequence[ParsedSpan]) -> int | None:
    """Outer spans repeat the counts of those inside them, so only the innermost are added."""
    counted = [span for span in spans if span.tokens is not None]
    outer = {above.span_id for span in counted for above in tree.ancestors(span)}
    total = sum(span.tokens or 0 for span in counted if span.span_id not in outer)
    return min(total, 2**53) if counted else None
