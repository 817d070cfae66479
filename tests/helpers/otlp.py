"""OTLP requests, as a sender writes them."""

import base64
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

JSON, PROTOBUF = "application/json", "application/x-protobuf"
EPOCH = 1_750_000_000 * 10**9


def any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case list():
            return {"arrayValue": {"values": [any_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": pairs(value)}}
    return {} if value is None else {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes=None, *, trace=1, id=1, parent=0, start=0, seconds=1, **fields):
    """A span in OTLP's JSON. Ids are numbers, and times are seconds."""
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "chat",
        "startTimeUnixNano": str(EPOCH + int(start * 10**9)),
        "endTimeUnixNano": str(EPOCH + int((start + seconds) * 10**9)),
        "attributes": pairs(attributes or {}),
    } | fields


def chat_span(asked="Where is my parcel?", answered="Sorry, lost.", *, session="s1", **options):
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": session,
        "gen_ai.input.messages": said("user", asked),
        "gen_ai.output.messages": said("assistant", answered),
    }
    return span(attributes, **options)


def traces(*spans, service="bot"):
    resource = {"attributes": pairs({"service.name": service} if service else {})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def logs(*records, service="bot"):
    resource = {"attributes": pairs({"service.name": service})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": list(records)}]}]}


def as_protobuf(request):
    def with_base64_ids(thing):
        for key in {"traceId", "spanId", "parentSpanId"} & set(thing):
            thing[key] = base64.b64encode(bytes.fromhex(thing[key])).decode()
        return thing

    message = ExportLogsServiceRequest() if "resourceLogs" in request else ExportTraceServiceRequest()
    converted = json.loads(json.dumps(request), object_hook=with_base64_ids)
    json_format.ParseDict(converted, message, ignore_unknown_fields=True, max_recursion_depth=1000)
    return message.SerializeToString()
