"""Turns traces that other tools saved into the requests that their apps sent."""

import base64
import gzip
import json

from tests.helpers.otlp import any_value, pairs

_STATUS = {"UNSET": 0, "OK": 1, "ERROR": 2}
_KINDS = ["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]


def requests_in(path):
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    if ".jsonl" in path.suffixes:
        return [json.loads(line)["data"] for line in text.split("\n") if line]
    match json.loads(text, object_hook=_to_the_letter):
        case {"batches": batches}:
            return [{"resourceSpans": batches}]
        case [{"raw_otel_json": _}, *_] as lines:
            return [
                {
                    "resourceLogs": [
                        _log(line["raw_otel_json"]) for line in lines if "body" in line["raw_otel_json"]
                    ]
                }
            ]
        case [{"span_id": _}, *_] as spans:
            return [{"resourceSpans": [{"scopeSpans": [{"spans": [_span(span) for span in spans]}]}]}]
        case list(requests):
            return requests
        case request:
            return [request]


def _to_the_letter(thing):
    if "instrumentationLibrarySpans" in thing:
        thing["scopeSpans"] = thing.pop("instrumentationLibrarySpans")
    for key in ("traceId", "spanId", "parentSpanId"):
        if str(thing.get(key)).endswith("="):
            thing[key] = base64.b64decode(thing[key]).hex()
    if str(thing.get("kind")).startswith("SPAN_KIND_"):
        thing["kind"] = _KINDS.index(thing["kind"].removeprefix("SPAN_KIND_"))
    if str(thing.get("code")).startswith("STATUS_CODE_"):
        thing["code"] = _STATUS[thing["code"].removeprefix("STATUS_CODE_")]
    return thing


def _span(span):
    return {
        "traceId": span["trace_id"],
        "spanId": span["span_id"],
        "parentSpanId": span["parent_span_id"] or "",
        "name": span["name"],
        "startTimeUnixNano": str(span["start_time"]),
        "endTimeUnixNano": str(span["end_time"]),
        "status": {"code": _STATUS[span["status"]["code"]]},
        "attributes": pairs(span["attributes"]),
    }


def _log(line):
    record = {key: line[key] for key in ("traceId", "spanId", "timeUnixNano")}
    record |= {"attributes": pairs(line.get("attributes", {})), "body": any_value(line["body"])}
    resource = {"attributes": pairs(line["resource"]["attributes"])}
    return {"resource": resource, "scopeLogs": [{"logRecords": [record]}]}
