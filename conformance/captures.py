"""Records a sender's OTLP requests as OTLP/JSON, for the quick tests to replay."""

import base64
import gzip
import json
import re
import socket
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

FOLDER = Path(__file__).resolve().parents[1] / "tests/traffic/otlp/senders"
REQUESTS = {"/v1/traces": ExportTraceServiceRequest, "/v1/logs": ExportLogsServiceRequest}
# Attributes that describe the machine or the checkout that made the recording.
PRIVATE_KEY = re.compile(r"^(host|os|process|code)\.|stacktrace|mlflow\.(user|source)")


def as_json(path, body):
    """A protobuf request in OTLP's JSON, which has ids in hex where protobuf's own JSON has base64."""

    def with_hex_ids(thing):
        for key in {"traceId", "spanId", "parentSpanId"} & set(thing):
            thing[key] = base64.b64decode(thing[key]).hex()
        return thing

    request = MessageToDict(REQUESTS[path].FromString(body), use_integers_for_enums=True)
    return json.loads(json.dumps(request), object_hook=with_hex_ids)


def scrubbed(requests, *, folders):
    """Without private attributes, and with the folders and the host's name replaced wherever they appear."""

    def without_private_attributes(thing):
        if "attributes" in thing:
            thing["attributes"] = [
                pair for pair in thing["attributes"] if not PRIVATE_KEY.search(pair["key"])
            ]
        return thing

    text = json.dumps(requests)
    for folder in folders:
        text = text.replace(str(folder), "/app")
    text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "host", text)
    return json.loads(text, object_hook=without_private_attributes)


def save(name, *, versions, requests):
    text = json.dumps({"versions": versions, "requests": requests}, separators=(",", ":"))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def load(name):
    """The `versions` that were recorded, and their `requests`."""
    return json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))
