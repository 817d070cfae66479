"""OTLP over gRPC, against a real `autopop up --grpc-port`."""

import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import httpx
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from e2e.examples import NEW_TEAM
from e2e.harness import Installation, api_client, free_port, is_alive, wait_for
from tests.helpers.fake_provider import FakeProvider, content
from tests.helpers.manual import ROOT
from tests.helpers.otlp import PROTOBUF, as_protobuf, chat_span, traces

Code = grpc.StatusCode
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
MAX_BYTES = 6_000_000  # This is above grpcio's own default of 4 MiB.
LIMITS = {
    "AUTOPOP_MAX_REQUEST_BYTES": str(MAX_BYTES),
    "AUTOPOP_MAX_OTLP_SPANS": "10",
    "AUTOPOP_MAX_TEAM_INGEST_BYTES": str(2 * MAX_BYTES),
}
OTHER_TEAM = """
from autopop.models import Team
print(create_key(team=Team.objects.create(name="{}"), name="Other"))
"""
READ_KEY = """
from autopop.models import Team
print(create_key(team=Team.objects.earliest("pk"), name="Reader", scope="read"))
"""
# Until its transaction ends, storing spans waits at its first query.
LOCK = """
from django.db import connection
cursor = connection.cursor()
cursor.execute("BEGIN; LOCK autopop_source")
"""
WAITING = "FROM pg_locks WHERE NOT granted"


def connect(launcher):
    address = launcher.wait_for_output(r"gRPC at (\S+)\n")[1]
    options = {"grpc.enable_http_proxy": 0, "grpc.max_reconnect_backoff_ms": 200}
    return address, grpc.insecure_channel(address, options=list(options.items()))


@pytest.fixture(scope="module")
def site(tmp_path_factory, migrated):
    with Installation(migrated(tmp_path_factory.mktemp("grpc")), **LIMITS) as installation:
        launcher = installation.up("--grpc-port", "0")
        key = installation.python(NEW_TEAM)
        address, channel = connect(launcher)
        with channel, api_client(launcher.url, key) as api:
            yield SimpleNamespace(
                python=installation.python,
                launcher=launcher,
                key=key,
                address=address,
                channel=channel,
                api=api,
            )


def metadata(key, source="bot"):
    return [("authorization", f"Bearer {key}"), ("x-autopop-source", source)]


def export(site, body, *, key=None, source="bot", **options):
    call = site.channel.unary_unary(EXPORT, response_deserializer=ExportTraceServiceResponse.FromString)
    return call(body, metadata=metadata(key or site.key, source), timeout=60, wait_for_ready=True, **options)


def refusal(site, body, **options):
    with pytest.raises(grpc.RpcError) as raised:
        export(site, body, **options)
    return raised.value


def chat(session, *more, **options):
    return as_protobuf(
        traces(chat_span(session=session, trace=int.from_bytes(session.encode()), **options), *more)
    )


def said(site, session, source="bot"):
    messages = site.api.get(f"/sources/{source}/sessions/{session}").raise_for_status().json()["messages"]
    return [(message["role"], message["content"], message["tokens"]) for message in messages]


def wait_until_blocked(site):
    wait_for(lambda: site.python(f"print(cursor.execute('SELECT count(*) {WAITING}').fetchone()[0])") != "0")


@pytest.mark.parametrize("compression", ["", "gzip"])
def test_the_real_exporter_gives_the_same_transcript_as_over_http(site, compression):
    with FakeProvider() as model:
        model.behaviour = lambda request: content(f"About {request.json['messages'][-1]['content']}")
        for protocol, endpoint in [("grpc", f"http://{site.address}"), ("http", site.launcher.url)]:
            variables = {
                "OPENAI_BASE_URL": model.url,
                "OPENAI_API_KEY": "made-up",
                "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
                "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
                "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{site.key}",
                "OTEL_SERVICE_NAME": protocol + compression,
            } | ({"OTEL_EXPORTER_OTLP_COMPRESSION": compression} if compression else {})
            app = [ROOT / "e2e/instrumented_app.py", "openinference.instrumentation.openai", "shoes", "hats"]
            subprocess.run([sys.executable, *app], env=variables, check=True, timeout=120)
    transcript = said(site, "chat-1", f"grpc{compression}")
    assert [text for _, text, _ in transcript[1:]] == ["shoes", "About shoes", "hats", "About hats"]
    assert transcript == said(site, "chat-1", f"http{compression}")


def test_a_bad_span_is_rejected_alone_with_the_same_answer_as_over_http(site):
    body = chat("partial", chat_span(trace=0))
    answer = export(site, body)
    assert answer.partial_success.rejected_spans == 1
    assert len(said(site, "partial")) == 2
    headers = dict(metadata(site.key)) | {"Content-Type": PROTOBUF}
    over_http = httpx.post(f"{site.launcher.url}/v1/traces", content=body, headers=headers, trust_env=False)
    assert answer.SerializeToString() == over_http.content


def test_logs_are_taken_and_metrics_discarded_with_a_warning(site):
    logs = LogsServiceStub(site.channel).Export(
        ExportLogsServiceRequest(), metadata=metadata(site.key, "logs")
    )
    assert not logs.HasField("partial_success")
    assert site.api.get("/sources/logs").is_success
    metrics = MetricsServiceStub(site.channel).Export(
        ExportMetricsServiceRequest(), metadata=metadata(site.key)
    )
    assert "keeps no metrics" in metrics.partial_success.error_message


def test_a_wrong_key_and_a_key_that_can_only_read_are_refused(site):
    assert refusal(site, chat("refused"), key="wrong").code() == Code.UNAUTHENTICATED
    assert refusal(site, chat("refused"), key=site.python(READ_KEY)).code() == Code.PERMISSION_DENIED
    assert site.api.get("/sources/bot/sessions/refused").status_code == 404


def test_a_caller_with_no_key_is_refused_before_it_sends_its_body(site):
    answered = threading.Event()

    def body():
        answered.wait(60)
        yield b""

    with pytest.raises(grpc.RpcError) as raised:
        site.channel.stream_unary(EXPORT)(body(), timeout=30)
    answered.set()
    assert raised.value.code() == Code.UNAUTHENTICATED
    assert "Send a valid API key" in raised.value.details()


def test_one_teams_stalled_calls_hold_up_no_other_team(site):
    finished = threading.Event()

    def body():
        finished.wait(60)
        yield b""

    slow = metadata(site.python(OTHER_TEAM.format("slow")))
    calls = [site.channel.stream_unary(EXPORT).future(body(), metadata=slow, timeout=60) for _ in range(40)]
    export(site, chat("beside"))
    assert not any(call.done() for call in calls)
    finished.set()
    assert {call.code() for call in calls} == {Code.OK}


def test_a_team_past_its_rate_is_asked_to_retry(site):
    key, body = site.python(OTHER_TEAM.format("eager")), chat("eager", name="x" * (MAX_BYTES - 10_000))
    with pytest.raises(grpc.RpcError) as raised:  # noqa: PT012
        for _ in range(20):
            export(site, body, key=key)
    assert raised.value.code() == Code.RESOURCE_EXHAUSTED
    (detail,) = Status.FromString(dict(raised.value.trailing_metadata())["grpc-status-details-bin"]).details
    assert RetryInfo.FromString(detail.value).retry_delay.seconds > 0


def test_a_body_that_is_not_otlp_is_refused(site):
    error = refusal(site, b"\xff" * 20)
    assert error.code() == Code.INVALID_ARGUMENT
    assert "not valid OTLP" in error.details()


def test_a_request_just_under_the_limit_is_stored(site):
    export(site, chat("large", name="x" * (MAX_BYTES - 10_000)))
    assert len(said(site, "large")) == 2


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_request_over_the_limit_is_refused_for_good(site, compression):
    error = refusal(site, chat("too-large", name="x" * MAX_BYTES), compression=compression)
    assert error.code() == Code.RESOURCE_EXHAUSTED
    assert not error.trailing_metadata()


def test_too_many_spans_are_refused_with_the_name_of_the_limit(site):
    error = refusal(site, chat("many", *[chat_span()] * 10))
    assert error.code() == Code.RESOURCE_EXHAUSTED
    assert "AUTOPOP_MAX_OTLP_SPANS" in error.details()
    assert not error.trailing_metadata()


def test_a_lost_database_connection_asks_for_a_retry_which_succeeds(site):
    site.python(LOCK)
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(refusal, site, chat("retried"))
        wait_until_blocked(site)
        while not refused.done():
            site.python(f"cursor.execute('SELECT pg_terminate_backend(pid) {WAITING}')")
    site.python("cursor.execute('ROLLBACK')")
    assert refused.result().code() == Code.UNAVAILABLE
    (detail,) = Status.FromString(
        dict(refused.result().trailing_metadata())["grpc-status-details-bin"]
    ).details
    assert RetryInfo.FromString(detail.value).retry_delay.seconds == 5
    export(site, chat("retried"))
    assert len(said(site, "retried")) == 2


def test_a_killed_server_starts_again(site):
    killed = site.launcher.child("gRPC server")
    killed.kill()
    wait_for(lambda: site.launcher.child("gRPC server") not in (None, killed))
    export(site, chat("restarted"))
    assert len(said(site, "restarted")) == 2


def test_a_server_that_is_asked_to_stop_finishes_its_calls(site):
    def is_closed():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", int(site.address.split(":")[1]))) != 0

    site.python(LOCK)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(export, site, chat("last"))
        wait_until_blocked(site)
        site.launcher.child("gRPC server").terminate()
        wait_for(is_closed)
        site.python("cursor.execute('ROLLBACK')")
    assert not sent.result().HasField("partial_success")
    assert len(said(site, "last")) == 2


def test_no_other_server_can_share_the_port(site):
    export(site, b"")
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", int(site.address.split(":")[1])), reuse_port=True)


def test_a_port_that_is_taken_is_refused_even_if_its_owner_would_share_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        result = Installation(tmp_path).run("up", "--port", "0", "--grpc-port", str(port))
    assert result.returncode == 1
    assert f"Port {port} is already in use. Choose another with --grpc-port." in result.stderr


def test_it_stops_with_the_launcher_and_is_off_unless_asked_for(tmp_path, migrated):
    with Installation(migrated(tmp_path)) as installation:
        port = str(free_port())
        for _ in range(2):
            launcher = installation.up("--grpc-port", port)
            server = launcher.child("gRPC server")
            with connect(launcher)[1] as channel:
                stranger = SimpleNamespace(channel=channel, key="wrong")
                assert refusal(stranger, b"").code() == Code.UNAUTHENTICATED
                assert launcher.stop() == 0
            assert not is_alive(server)
            assert "ERROR" not in launcher.output
        assert not installation.up().children("gRPC server")
