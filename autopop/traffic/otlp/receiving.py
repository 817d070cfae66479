"""Hands the spans of one request to their sources."""

import logging
from collections import Counter, defaultdict

from autopop.errors import OverLimit
from autopop.models import Team
from autopop.traffic import sources
from autopop.traffic.otlp import conventions, intake
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan
from autopop.traffic.otlp.wire import Batch

logger = logging.getLogger(__name__)

UNNAMED = "unknown_service"  # OpenTelemetry's own default
UNREADABLE = "autopop could not read its attributes. The server's log has the details."


def receive(*, team: Team, batch: Batch, source_name: str = "") -> Counter[str]:
    """Store what can be stored. Returns how many spans were rejected, by reason."""
    rejected = +batch.rejected
    by_source: dict[str, dict[str, list[ParsedSpan]]] = defaultdict(lambda: defaultdict(list))
    for resource, spans in batch.groups:
        name = sources.valid_name(source_name or str(resource.get("service.name") or UNNAMED))
        for span in spans:
            if reading := _read(span, rejected):
                by_source[name][span.trace_id].append(reading)
    for name, traces in by_source.items():
        try:
            source_id = sources.find_or_create(team=team, name=name)
        except OverLimit as error:
            refused = dict.fromkeys(traces, str(error))
        else:
            refused = intake.ingest(source_id=source_id, spans=traces)
        for trace_id, reason in refused.items():
            rejected[reason] += len(traces[trace_id])
    return rejected


def _read(span: RawSpan, rejected: Counter[str]) -> ParsedSpan | None:
    try:
        return conventions.read(span)
    except Exception:
        if UNREADABLE not in rejected:  # one traceback a request is enough
            logger.exception("Could not read span %s of trace %s", span.span_id, span.trace_id)
        rejected[UNREADABLE] += 1
        return None
