"""Lists a trace's spans for a turn's Steps page and the REST API, which show how an answer came about."""

from dataclasses import dataclass

from django.db import transaction
from django.db.models import QuerySet

from autopop.models import Trace
from autopop.models.base import prefer_indexes
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp import trace_storage
from autopop.traffic.otlp.problems import NO_CONTENT
from autopop.traffic.otlp.turns.span_tree import SpanTree


@dataclass
class TraceStep:
    name: str
    kind: str
    depth: int
    latency_ms: float
    model: str
    tokens: int | None
    error: str
    problems: list[str]
    inputs: list[ParsedMessage]
    outputs: list[ParsedMessage]


@transaction.atomic
def steps_of(traces: QuerySet[Trace]) -> list[TraceStep]:
    """The first trace's spans that hold messages or a problem, in the order of their starts."""
    prefer_indexes()  # The tables' statistics may be behind.
    found = traces.values_list("source", "pk", "trace_id").first()
    tree = SpanTree(trace_storage.spans_of(*found) if found else [])
    return [
        TraceStep(
            name=span.name,
            kind=span.kind,
            depth=tree.depth(span),
            latency_ms=max(0, span.end - span.start) / 1e6,
            model=span.model,
            tokens=span.tokens,
            error=span.error,
            problems=[each for each in span.problems if each != NO_CONTENT],
            inputs=span.inputs,
            outputs=span.outputs,
        )
        for span in tree.spans
        if span.inputs or span.outputs or span.problems or span.error
    ]
