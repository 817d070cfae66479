import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, connection
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from autopop import limits
from autopop.models import Session
from autopop.teams.keys import create_key
from autopop.traffic import sources
from autopop.traffic.otlp import conventions, ingest_spans
from tests.helpers.otlp import JSON, PROTOBUF, as_protobuf, chat_span, logs, traces

both_types = pytest.mark.parametrize("content_type", [JSON, PROTOBUF])


def stored():
    return sorted(Session.objects.values_list("source__name", "external_id", "message_count"))


def problem(response):
    is_json = response["Content-Type"] == JSON
    return response.json()["message"] if is_json else Status.FromString(response.content).message


@pytest.mark.parametrize(("content_type", "answer"), [(JSON, b"{}"), (PROTOBUF, b"")])
def test_success_is_an_empty_answer_in_the_requests_type(post, content_type, answer):
    for request in (traces(chat_span()), {}, logs()):
        response = post(request, content_type=content_type, headers={"Content-Type": content_type})
        assert response["Content-Type"] == content_type
        assert response.content == answer
    assert stored() == [("bot", "s1", 2)]


def test_a_body_may_be_gzipped(post):
    body = gzip.compress(as_protobuf(traces(chat_span())))
    post(body, content_type=PROTOBUF, headers={"Content-Encoding": "gzip"})
    assert stored() == [("bot", "s1", 2)]


def test_partial_success_counts_and_explains_what_was_rejected(post):
    request = traces(chat_span(), chat_span(trace=0))
    said = "1 rejected: It has no trace id."
    assert post(request).json() == {"partialSuccess": {"rejectedSpans": "1", "errorMessage": said}}
    partial = ExportTraceServiceResponse.FromString(post(request, content_type=PROTOBUF).content)
    assert partial.partial_success.rejected_spans == 1
    assert partial.partial_success.error_message == said
    assert post(logs({"eventName": "gen_ai.choice"})).json()["partialSuccess"]["rejectedLogRecords"] == "1"
    assert stored() == [("bot", "s1", 2)]


def test_a_span_that_breaks_its_convention_fails_alone(post, monkeypatch):
    read = conventions.read
    monkeypatch.setattr(conventions, "read", lambda span: 1 / 0 if span.name == "bad" else read(span))
    answer = post(traces(chat_span(trace=2, name="bad"), chat_span())).json()
    assert answer["partialSuccess"]["rejectedSpans"] == "1"
    assert stored() == [("bot", "s1", 2)]


@both_types
@pytest.mark.parametrize(
    ("status", "options", "says"),
    [
        (400, {}, "not valid OTLP"),
        (400, {"headers": {"Content-Encoding": "gzip"}}, "valid gzip"),
        (401, {"headers": {"Authorization": "Bearer wrong"}}, "API key"),
        (404, {"path": "/v1/traces/v1/traces"}, "no path"),
        (405, {"method": "PUT"}, "POST"),
        (415, {"headers": {"Content-Encoding": "zstd"}}, "Use gzip"),
    ],
)
def test_a_refusal_is_a_status_in_the_requests_type(post, content_type, status, options, says):
    response = post(b"nonsense", content_type=content_type, status=status, **options)
    assert response["Content-Type"] == content_type
    assert says in problem(response)


def test_another_content_type_is_refused(post):
    assert PROTOBUF in problem(post(b"{}", content_type="text/plain", status=415))


def test_a_body_is_capped_before_and_after_decompression(post, settings, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUEST_BYTES", 1000)
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    body = b" " * 1001
    assert "AUTOPOP_MAX_REQUEST_BYTES" in problem(post(body, status=413))
    post(gzip.compress(body), headers={"Content-Encoding": "gzip"}, status=413)


@both_types
def test_a_transient_error_asks_for_a_retry(post, content_type, monkeypatch):
    def fail(**_):
        raise OperationalError("The connection is lost.")

    monkeypatch.setattr(ingest_spans, "ingest", fail)
    assert post(traces(chat_span()), content_type=content_type, status=503)["Retry-After"] == "5"


def test_metrics_are_discarded_with_a_warning(post):
    (warning,) = post(b"{}", path="/v1/metrics").json()["partialSuccess"].values()
    assert "discarded" in warning


@pytest.mark.parametrize(("scope", "status"), [("ingest", 200), ("full", 200), ("read", 403)])
def test_only_keys_that_may_write_can_post(post, team, scope, status):
    headers = {"Authorization": f"Bearer {create_key(team=team, name='App', scope=scope)}"}
    for path in ("/v1/traces", "/v1/logs", "/v1/metrics"):
        post(b"{}", path=path, headers=headers, status=status)


def test_each_service_gets_a_source_unless_the_header_names_one(post):
    services = ["My Bot (prod)", "unknown_service:python", None]
    request = {"resourceSpans": [traces(chat_span(), service=each)["resourceSpans"][0] for each in services]}
    post(request)
    post(json.dumps(traces(chat_span())).encode(), headers={"X-Autopop-Source": "named"})
    names = ["My-Bot-prod", "named", "unknown_service", "unknown_service-python"]
    assert stored() == [(name, "s1", 2) for name in names]


def test_names_that_lose_much_stay_apart(team):
    services = ["客服", "销售", "bot-客服", "bot-销售", "x" * 200, "x" * 201, "!", "?", "_a", "Café", "b-"]
    made = {sources.find_or_create(team=team, name=sources.valid_name(each)) for each in services}
    assert len(made) == len(services)
    assert {"Cafe", "b-"} < {source.name for source in team.sources.all()}


def test_a_team_at_its_limit_gets_no_new_source_and_keeps_receiving(post, source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEAM_SOURCES", 1)
    both = traces(chat_span(), service="new")["resourceSpans"] + traces(chat_span())["resourceSpans"]
    partial = post({"resourceSpans": both}).json()["partialSuccess"]
    assert "AUTOPOP_MAX_TEAM_SOURCES" in partial["errorMessage"]
    assert stored() == [("bot", "s1", 2)]


@pytest.mark.django_db(transaction=True)
def test_racing_requests_make_one_source(team):
    barrier = threading.Barrier(4)

    def make(_):
        try:
            connection.ensure_connection()
            barrier.wait()
            return sources.find_or_create(team=team, name="new")
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(make, range(4))) == {team.sources.get().pk}
