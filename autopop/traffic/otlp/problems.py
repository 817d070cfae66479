"""What can be wrong with a source's spans, in the words of its page, and the advice for each problem.

The sentences are stored in spans and in `SourceDiagnostic`, so a reworded one counts as a new problem.
"""

from typing import NamedTuple

NO_CONTENT = "No message content was captured."
DROPPED = "Attributes were dropped by the sender. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the app."
CUT_OFF = (
    "Messages were cut off or are not valid JSON, so their raw text was kept. "
    "Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT in the app."
)
UNKNOWN_SHAPE = "Messages came in an unknown shape, so their raw text was kept."
TOO_LONG = "A message was over the limit AUTOPOP_MAX_TEXT_BYTES, so only its start was kept."
UNREADABLE_OUTPUT = (
    "An output had no text or tool call that could be read. It may be a printed object or a stream. "
    "Record the final text as the span's output."
)
UNKNOWN_CONVENTION = "Spans look like a model's calls, but follow no convention that autopop reads."
NO_ANSWER = "A turn ended with no answer."
ENDS_AT_TOOL_CALL = "A turn ended at a tool call, with no answer."
NO_OUTPUT = "A turn has no answer, because the model's output was not captured."
NO_QUESTION = "An answer came with no question, so it cannot become a row."
INVALID = "Spans were rejected, because they are not valid OTLP. The exporter's log says why."
FAILED = "Spans were rejected, because of a fault in autopop. The server's log has the details."
OVER_LIMIT = "Spans were rejected, because they would pass the limit AUTOPOP_{limit}. Raise it, or send less."

NO_CONVERSATION = "Spans were accepted, but held no conversation, so nothing was stored."
NO_SPANS = "Requests were accepted, but held no spans."
ONLY_LOGS = "Log records were accepted, but held no conversation, so nothing was stored."
ONLY_METRICS = "Metrics were accepted and discarded."
# Healthy apps cause these too. They are shown as problems only if the source gets no conversation at all.
HARMLESS = (NO_CONVERSATION, NO_SPANS, ONLY_LOGS, ONLY_METRICS)


class Advice(NamedTuple):
    text: str
    recipe: str | None = None  # the recipe to link to on the Connect page, or "" for the whole list


_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPENINFERENCE = (
    "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and any other OPENINFERENCE_HIDE_*."
)
_OPENLLMETRY = "Unset TRACELOOP_TRACE_CONTENT."
_VERCEL = "Remove recordInputs: false and recordOutputs: false from the telemetry settings."

# How to switch content on, by the start of the instrumentation scope's name. The first that fits wins.
_CAPTURE_ADVICE = {
    "ai": Advice(_VERCEL, "vercel-ai"),
    "com.anthropic": Advice("Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content.", "anthropic"),
    "gcp.vertex.agent": Advice(
        f"Set {_CAPTURE}=SPAN_ONLY and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental.",
        "google-adk",
    ),
    "gen_ai": Advice(_VERCEL, "vercel-ai"),
    "langfuse-sdk": Advice(
        "Check the Langfuse client's mask, and leave capture_input and capture_output on.",
        "langgraph-langfuse",
    ),
    "langsmith": Advice("Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS.", "langgraph-langsmith"),
    "litellm": Advice(f"Set litellm.turn_off_message_logging to False, and unset {_CAPTURE}.", "litellm"),
    "livekit-agents": Advice(
        "Unset LIVEKIT_TELEMETRY_ALLOW_PII, and do not pass allow_pii=False to set_tracer_provider().",
        "livekit",
    ),
    "mlflow": Advice("Check the span_processors that you give to mlflow.tracing.configure().", "mlflow"),
    "openinference.instrumentation.crewai": Advice(_OPENINFERENCE, "crewai"),
    "openinference.instrumentation.langchain": Advice(_OPENINFERENCE, "langgraph-openinference"),
    "openinference.instrumentation.llama_index": Advice(_OPENINFERENCE, "llamaindex"),
    "openinference.instrumentation.openai_agents": Advice(
        "Unset OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA, and leave RunConfig's "
        f"trace_include_sensitive_data on. {_OPENINFERENCE}",
        "openai-agents",
    ),
    "openinference": Advice(_OPENINFERENCE, ""),
    "opentelemetry.instrumentation.genai": Advice(f"Set {_CAPTURE}=span_only.", "openai"),
    "opentelemetry.instrumentation.openai": Advice(_OPENLLMETRY, "openllmetry"),
    "opentelemetry.instrumentation.openai_v2": Advice(f"Set {_CAPTURE}=true, and export logs too.", ""),
    # OpenTelemetry's own instrumentations and OpenLLMetry's share this prefix.
    "opentelemetry.instrumentation": Advice(
        f"Set {_CAPTURE}=span_only, or with OpenLLMetry unset TRACELOOP_TRACE_CONTENT.", ""
    ),
    "pydantic-ai": Advice("Remove include_content=False from InstrumentationSettings.", "pydantic-ai"),
    "strands": Advice("Remove gen_ai_unredacted_attributes from OTEL_SEMCONV_STABILITY_OPT_IN.", "strands"),
}
_GENERAL_CAPTURE_ADVICE = Advice("Switch on the capture of message content in the app's instrumentation.", "")

# A problem that is not listed here has the advice in its own sentence.
_ADVICE = {
    NO_ANSWER: Advice(
        "Record the answer as the output of the span around the turn, or trace the model's calls.", ""
    ),
    ENDS_AT_TOOL_CALL: Advice(
        "If the agent went on to answer, check that its last model call is traced and exported too."
    ),
    UNKNOWN_CONVENTION: Advice("Use a recipe, or give the spans OpenTelemetry's GenAI attributes.", ""),
    UNKNOWN_SHAPE: Advice("Give each message a role and content."),
    NO_CONVERSATION: Advice("Instrument the app's model calls as well.", ""),
    NO_SPANS: Advice("Check that the app makes spans, and that no sampler or filter drops them.", ""),
    ONLY_LOGS: Advice("Export traces as well.", ""),
    ONLY_METRICS: Advice("Export traces as well.", ""),
}


def advice_for(problem: str, scope: str) -> Advice | None:
    if problem not in (NO_CONTENT, NO_QUESTION, NO_OUTPUT):
        return _ADVICE.get(problem)
    fitting = (each for start, each in _CAPTURE_ADVICE.items() if f"{scope}.".startswith(f"{start}."))
    return next(fitting, _GENERAL_CAPTURE_ADVICE)
