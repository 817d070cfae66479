"""Hands the spans of one request to their sources."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress

from autopop.errors import OverLimit
from autopop.models import Team
from autopop.traffic import sources
from autopop.traffic.otlp import conventions, diagnosis, intake, notes
from autopop.traffic.otlp.conventions import problems
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan
from autopop.traffic.otlp.wire import Batch, Signal

logger = logging.getLogger(__name__)

UNNAMED = "unknown_service"  # OpenTelemetry's own default
UNREADABLE = "autopop could not read its attributes. The server's log has the details."


def receive(*, team: Team, batch: Batch, signal: Signal, source_name: str = "") -> Counter[str]:
    """Store what can be stored. Returns how many spans were rejected, by reason."""
    rejected = +batch.rejected
    by_source: dict[str, dict[str, list[ParsedSpan]]] = {}
    # An empty request with no header names no source, so there is no page to say so on.
    groups = batch.groups or ([({}, [])] if source_name or rejected else [])
    for resource, spans in groups:
        name = sources.valid_name(source_name or str(resource.get("service.name") or UNNAMED))
        traces = by_source.setdefault(name, defaultdict(list))
        for raw in spans:
            if span := _read(raw, rejected):
                traces[raw.trace_id].append(span)
    invalid = [problems.FAILED if reason == UNREADABLE else problems.INVALID for reason in rejected]
    for name, traces in by_source.items():
        refused = _ingest(team, name, traces) if traces else {}
        for trace_id, reason in refused.items():
            rejected[reason] += len(traces[trace_id])
        # Nearly every request is for one source, so invalid spans are not traced back to their own.
        for problem in set(invalid):
            note(team, name, problem)
        # A collector may forward the logs of many services, which must not each take up a source.
        if not traces and not invalid and (source_name or sources.find_id(team, name)):
            note(team, name, problems.ONLY_LOGS if signal == "logs" else problems.NO_SPANS)
    return rejected


def note(team: Team, source_name: str, problem: str) -> None:
    """Say on the source's page why nothing was stored. A new name makes a source, if the team has room."""
    with suppress(OverLimit):
        notes.note_problem(sources.find_or_create(team=team, name=sources.valid_name(source_name)), problem)


def _ingest(team: Team, name: str, traces: dict[str, list[ParsedSpan]]) -> dict[str, str]:
    try:
        source_id = sources.find_or_create(team=team, name=name)
    except OverLimit as error:
        return dict.fromkeys(traces, str(error))
    return intake.ingest(source_id=source_id, spans=traces)


def _read(raw: RawSpan, rejected: Counter[str]) -> ParsedSpan | None:
    try:
        if span := conventions.read(raw):
            diagnosis.describe(span, raw)
    except Exception:
        if UNREADABLE not in rejected:  # one traceback a request is enough
            logger.exception("Could not read span %s of trace %s", raw.span_id, raw.trace_id)
        rejected[UNREADABLE] += 1
        return None
    return span
