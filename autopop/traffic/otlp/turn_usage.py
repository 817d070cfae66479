"""Adds up a turn's tokens and cost, with each model call counted once.

    agent          90 tokens, $0.03
      model call   30 tokens, $0.01
      model call   60 tokens, no cost

gives 90 tokens, because outer spans repeat the counts of inner ones. The cost is the agent's $0.03, because
one call has none. If the agent had none either, the turn would have no cost, since $0.01 is only a part of
it.
"""

from collections.abc import Iterable, Sequence

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.model_calls import ModelCall
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.tree import Tree

MAX_TOKENS = 2**53


class TurnUsage:
    def __init__(self, tree: Tree, spans: Sequence[ParsedSpan], calls: dict[str, ModelCall]) -> None:
        self._tree, self._spans = tree, spans
        # The spans of one call share a key. Any other span is its own key.
        self._keys = {s.span_id: call[0].span_id for s in spans if len(call := calls.get(s.span_id, [])) > 1}
        if self._keys:
            # The last span of a call speaks for it. That is the fullest, as another may have missed tokens.
            self._spans = sorted(spans, key=lambda span: (span.tokens or 0, span.input_tokens is not None))

    def write_to(self, reply: ParsedMessage) -> None:
        if counted := self._innermost([span for span in self._spans if span.tokens is not None]):
            reply.tokens = _total([span.tokens for span in counted])
            reply.input_tokens = _total([span.input_tokens for span in counted])
            reply.output_tokens = _total([span.output_tokens for span in counted])
        reply.cost = self._cost()

    def _cost(self) -> float | None:
        costs = {self._key(span): span.cost for span in self._spans if span.cost is not None}
        if not costs:
            return None
        # A call that failed before it used any tokens costs nothing.
        billed = [
            span
            for span in self._spans
            if span.tokens or span.cost is not None or (span.kind == "model" and not span.error)
        ]
        payers: dict[str, ParsedSpan] = {}
        for span in self._innermost(billed):
            payer = next((s for s in (span, *self._tree.ancestors(span)) if self._key(s) in costs), None)
            if payer is None:
                return None
            payers[self._key(payer)] = payer
        # A wrapper's cost includes that of every call inside it.
        return sum(costs[key] for key, span in payers.items() if payers.keys().isdisjoint(self._above(span)))

    def _innermost(self, spans: Sequence[ParsedSpan]) -> list[ParsedSpan]:
        """One span for each call, leaving out those that have another of these spans inside them."""
        outer: set[str] = set()
        # Spans with the same parent have the same ancestors, unless one is the same call as an ancestor.
        for span in {(s.parent_id, self._keys.get(s.span_id)): s for s in spans}.values():
            outer.update(self._above(span))
        by_key = {self._key(span): span for span in spans}
        return [span for key, span in by_key.items() if key not in outer]

    def _key(self, span: ParsedSpan) -> str:
        return self._keys.get(span.span_id, span.span_id)

    def _above(self, span: ParsedSpan) -> Iterable[str]:
        return {self._key(ancestor) for ancestor in self._tree.ancestors(span)} - {self._key(span)}


def _total(counts: list[int | None]) -> int | None:
    """None if any count is unknown, because a partial sum would pass for the whole."""
    return None if None in counts else min(sum(filter(None, counts)), MAX_TOKENS)
