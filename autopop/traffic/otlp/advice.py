"""What to do about a problem with a source's spans. It often depends on the library that sent them."""

from typing import NamedTuple

from autopop.traffic.otlp.conventions import problems


class Advice(NamedTuple):
    text: str
    recipe: str | None = None  # the name of one to link to on the Connect page, or "" for all of them


_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPENINFERENCE = (
    "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and any other OPENINFERENCE_HIDE_*."
)
_OPENLLMETRY = "Unset TRACELOOP_TRACE_CONTENT."
_VERCEL = "Remove recordInputs: false and recordOutputs: false from the telemetry settings."

# How to switch content on, by the start of the instrumentation scope's name. The first that fits wins.
_CONTENT_SWITCHES = {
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
_ANY_SWITCH = Advice("Switch on the capture of message content in the app's instrumentation.", "")

# The problems that are not listed say their own cure.
_CURES = {
    problems.NO_ANSWER: Advice(
        "Record the answer as the output of the span around the turn, or trace the model's calls.", ""
    ),
    problems.ENDS_AT_TOOL_CALL: Advice(
        "If the agent went on to answer, check that its last model call is traced and exported too."
    ),
    problems.UNKNOWN_CONVENTION: Advice(
        "Use a recipe, or give the spans OpenTelemetry's GenAI attributes.", ""
    ),
    problems.UNKNOWN_SHAPE: Advice("Give each message a role and content."),
    problems.NO_CONVERSATION: Advice("Instrument the app's model calls as well.", ""),
    problems.NO_SPANS: Advice(
        "Check that the app makes spans, and that no sampler or filter drops them.", ""
    ),
    problems.ONLY_LOGS: Advice("Export traces as well.", ""),
    problems.ONLY_METRICS: Advice("Export traces as well.", ""),
}


def advice_for(problem: str, scope: str) -> Advice | None:
    if problem not in (problems.NO_CONTENT, problems.NO_QUESTION, problems.NO_OUTPUT):
        return _CURES.get(problem)
    fitting = (each for start, each in _CONTENT_SWITCHES.items() if f"{scope}.".startswith(f"{start}."))
    return next(fitting, _ANY_SWITCH)
