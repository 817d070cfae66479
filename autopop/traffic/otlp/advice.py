"""What to do about a problem with a source's spans. It often depends on the library that sent them."""

from typing import NamedTuple

from autopop.traffic.otlp.conventions import problems


class Sender(NamedTuple):
    recipe: str  # its name on the Connect page, if it has just one
    content_switch: str


_OTEL_SWITCH = "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
_OPENINFERENCE_SWITCH = "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and their kin."
_VERCEL = Sender(
    "vercel-ai", "Remove recordInputs: false and recordOutputs: false from the telemetry settings."
)

# By the start of an instrumentation scope's name. The first that fits wins.
_SENDERS = {
    "com.anthropic.": Sender("anthropic", "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content."),
    "opentelemetry.instrumentation.genai.": Sender("openai", _OTEL_SWITCH),
    "opentelemetry.instrumentation.openai_v2": Sender(
        "", "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true, and export logs as well as traces."
    ),
    "opentelemetry.instrumentation.": Sender(
        "openllmetry", "Unset TRACELOOP_TRACE_CONTENT, or set it to true."
    ),
    "openinference.instrumentation.langchain.": Sender("langgraph-openinference", _OPENINFERENCE_SWITCH),
    "openinference.": Sender("", _OPENINFERENCE_SWITCH),
    "langsmith.": Sender("langgraph-langsmith", "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS."),
    "langfuse-sdk.": Sender(
        "langgraph-langfuse", "Leave capture_input and capture_output on, and check your mask."
    ),
    "pydantic-ai.": Sender("pydantic-ai", "Remove include_content=False from InstrumentationSettings."),
    "gen_ai.": _VERCEL,
    "ai.": _VERCEL,
    "gcp.vertex.agent.": Sender("google-adk", "Unset ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS. " + _OTEL_SWITCH),
    "litellm.": Sender("litellm", "Set litellm.turn_off_message_logging to False."),
}
_UNKNOWN = Sender("", "Switch on the capture of message content in the app's instrumentation.")

_CURES = {
    problems.NO_ANSWER: "Record it as the output of the span around the turn, or trace the model's calls.",
    problems.ENDS_AT_TOOL_CALL: (
        "If the agent went on to answer, that call's span has not come. Put one span around each turn."
    ),
    problems.UNKNOWN_CONVENTION: "Use a recipe, or give the spans OpenTelemetry's GenAI attributes.",
    problems.NO_CONVERSATION: "If they should have one, instrument the app's model calls as well.",
    problems.ONLY_LOGS: "Export traces as well.",
    problems.ONLY_METRICS: "Export traces as well, or set OTEL_METRICS_EXPORTER=none.",
}


class Advice(NamedTuple):
    text: str
    recipe: str


def advice_for(problem: str, scope: str) -> Advice:
    sender = next((each for start, each in _SENDERS.items() if f"{scope}.".startswith(start)), _UNKNOWN)
    if problem in (problems.NO_CONTENT, problems.NO_QUESTION):
        return Advice(sender.content_switch, sender.recipe)
    return Advice(_CURES.get(problem, ""), sender.recipe)
