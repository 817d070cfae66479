"""What can be wrong with a span, as its source's page says it."""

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
# An app sends these beside its conversations. They are a problem only if nothing else comes.
HARMLESS = (NO_CONVERSATION, NO_SPANS, ONLY_LOGS, ONLY_METRICS)
