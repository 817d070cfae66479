"""What can be wrong with a span, as its source's page says it."""

NO_CONTENT = (
    "No message content was captured. Switch it on in the app's instrumentation: for OpenTelemetry's own, "
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and export logs as well as traces."
)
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
UNKNOWN_CONVENTION = (
    "Spans look like a model's calls, but their attributes are in no convention that autopop reads."
)
NO_ANSWER = "A turn ended with no answer."
NO_CONVERSATION = "Spans were accepted, but held no conversation, so nothing was stored."
