"""Finds the spans that record one and the same call of a model.

With both LangChain and the OpenAI client instrumented, one call makes two spans, nested or side by side:

    ChatOpenAI      1.0 s to 4.0 s   "Yes, on a lead."   60 tokens
    ChatCompletion  1.1 s to 3.9 s   "Yes, on a lead."   60 tokens

They are one call if they have the same response id. Without ids, they are one call if they overlap in time,
come from different instrumentors, and agree on all that both record. Two calls by one instrumentor are always
two.
"""

from collections.abc import Iterable

from autopop.traffic.otlp.spans import ParsedSpan

# How many calls that are running at once are compared with a new span.
MAX_RUNNING = 50

ModelCall = list[ParsedSpan]  # its spans, in the order of their starts


def group_model_calls(spans: Iterable[ParsedSpan]) -> dict[str, ModelCall]:
    """The call of each model span, by the span's id. The spans must be in the order of their starts."""
    calls: dict[str, ModelCall] = {}
    by_response_id: dict[str, ModelCall] = {}
    running: list[ModelCall] = []
    for span in spans:
        if span.kind != "model":
            continue
        call = by_response_id.get(span.response_id)
        if call and _is_reused_id(call[-1], span):
            call = None
        if running:
            running = [other for other in running[-MAX_RUNNING:] if other[0].end > span.start]
            call = call or next((other for other in running if _is_same_call(other, span)), None)
        if call is None:
            running.append(call := [])
        call.append(span)
        calls[span.span_id] = call
        if span.response_id:
            by_response_id[span.response_id] = call
    return calls


def _is_reused_id(earlier: ParsedSpan, span: ParsedSpan) -> bool:
    """Some gateways and local servers give every response the same id."""
    if earlier.end > span.start and not _is_same_instrumentor(earlier, span):
        return False
    is_longer = _is_same_instrumentor(earlier, span) and _differ(len(earlier.inputs), len(span.inputs))
    return is_longer or _differ(_output(earlier), _output(span)) or _differ(earlier.tokens, span.tokens)


def _is_same_call(call: ModelCall, span: ParsedSpan) -> bool:
    for other in call:
        if _is_same_instrumentor(other, span) or _differ(other.response_id, span.response_id):
            return False
    first = call[0]
    # One instrumentor may put a provider's name before the model's, and the other a version after it.
    one, another = first.model.rpartition("/")[2], span.model.rpartition("/")[2]
    if one not in another and another not in one:
        return False
    if _differ(_question(first), _question(span)) or _differ(_system(first), _system(span)):
        return False
    if first.outputs and span.outputs:
        return _output(first) == _output(span) and not _differ(first.input_tokens, span.input_tokens)
    return bool(span.tokens) and (first.tokens, first.input_tokens) == (span.tokens, span.input_tokens)


def _is_same_instrumentor(one: ParsedSpan, other: ParsedSpan) -> bool:
    return one.name == other.name and one.conventions == other.conventions


def _differ(one: object, other: object) -> bool:
    """Whether both are known, and are not equal."""
    return bool(one and other and one != other)


def _output(span: ParsedSpan) -> list[int]:
    return [message.digest for message in span.outputs]


def _question(span: ParsedSpan) -> int:
    return next((message.digest for message in reversed(span.inputs) if message.role == "user"), 0)


def _system(span: ParsedSpan) -> int:
    return span.inputs[0].digest if span.inputs and span.inputs[0].role == "system" else 0
