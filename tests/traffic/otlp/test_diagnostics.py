"""A source's page says why spans gave no conversation, and raises no alarm over a healthy sender."""

import re
from html import unescape

import pytest
from django.contrib.auth.models import User
from django.utils.html import strip_tags

from autopop import limits
from autopop.models import Membership, Message, Session, SourceDiagnostic, Span
from autopop.traffic.otlp import problems
from tests.helpers.otlp import chat_span, logs, span, traces
from tests.helpers.senders import (
    assistant,
    call,
    failure,
    genai,
    genai_tool,
    langsmith,
    mlflow,
    openinference,
    openinference_llm,
    result,
    user,
)

QUESTION, ANSWER = user("Where is my parcel?"), assistant("In Oslo.")
CALL, RESULT = assistant("", call("track", "c1")), result("Oslo", "c1")
SESSION = {"session.id": "s1"}
HTTP = {"http.request.method": "GET", "url.path": "/health"}
NO_CONTENT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
UNKNOWN = {"acme.region": "eu", "acme.modelName": "small", "acme.prompt.0.text": "Where is my parcel?"}
TEXT_PART = {"parts": [{"type": "text"}]}


@pytest.fixture
def page(client, team, drain):
    """The source's page, once every trace has stopped waiting."""
    viewer = User.objects.create(username="ada@example.com")
    Membership.objects.create(team=team, user=viewer, role="viewer")
    client.force_login(viewer)

    def page(after=limits.OPEN_TURN_SECONDS + 1):
        drain(after=after)
        return client.get(team.sources.get(name="bot").get_absolute_url()).text

    return page


def items(html):
    found = re.findall(r'<li id="diagnostic-\d+" class="problem">(.*?)</li>', html, re.DOTALL)
    return [" ".join(unescape(strip_tags(each.replace("</p>", "|"))).split()) for each in found]


def causes(html):
    return [each.partition("|")[0].removeprefix("Problem: ") for each in items(html)]


def sent_by(scope, *spans):
    request = traces(*spans)
    request["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": scope}
    return request


FAULTS = {
    "unknown convention": (problems.UNKNOWN_CONVENTION, [span(UNKNOWN)]),
    "question only": (problems.NO_ANSWER, [span(openinference("AGENT", "Where is it?"))]),
    "ends at a tool call": (problems.ENDS_AT_TOOL_CALL, [span(genai([QUESTION], CALL))]),
    "no root and a tool call": (problems.ENDS_AT_TOOL_CALL, [span(genai([QUESTION], CALL), id=2, parent=1)]),
    "content off": (problems.NO_CONTENT, [span(HTTP), span(NO_CONTENT, id=2, parent=1)]),
    "content off in ADK": (problems.NO_CONTENT, [span(NO_CONTENT | {"gcp.vertex.agent.event_id": "e"})]),
    "output hidden": (problems.NO_OUTPUT, [span(genai([QUESTION], assistant("[REDACTED]")))]),
    "input hidden": (
        problems.NO_QUESTION,
        [span(langsmith("llm", {}, ANSWER)), span(genai_tool("track", "Oslo"), id=2, parent=1)],
    ),
    "unreadable output": (
        problems.UNREADABLE_OUTPUT,
        [span(openinference("AGENT", "Where is it?", "<StreamingResponse object at 0x7f3a>"))],
    ),
    "invalid": (problems.INVALID, [span(traceId="00")]),
}


@pytest.mark.parametrize("has_sessions", [False, True], ids=["new source", "source with sessions"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_shown_with_its_cause(post, page, fault, has_sessions):
    cause, spans = FAULTS[fault]
    if has_sessions:
        post(traces(chat_span(trace=9)))
    post(traces(*spans))
    assert causes(page()) == [cause]


BESIDE_CONVERSATIONS = [
    pytest.param(traces(span(HTTP)), "/v1/traces", problems.NO_CONVERSATION, id="HTTP spans"),
    pytest.param(logs({"body": {"stringValue": "Started"}}), "/v1/logs", problems.ONLY_LOGS, id="log lines"),
    pytest.param({}, "/v1/metrics", problems.ONLY_METRICS, id="metrics"),
    pytest.param({}, "/v1/traces", problems.NO_SPANS, id="empty request"),
]


@pytest.mark.parametrize(("sent", "path", "cause"), BESIDE_CONVERSATIONS)
def test_a_request_that_stored_nothing_is_a_problem_until_a_conversation_comes(post, page, sent, path, cause):
    post(sent, path=path, headers={"X-Autopop-Source": "bot"})
    assert causes(page()) == [cause]
    post(traces(chat_span(trace=9)))
    assert causes(page()) == []


def test_an_empty_request_that_names_no_source_makes_none(post, team):
    post({})
    assert not team.sources.exists()


def test_a_team_with_no_room_for_a_source_still_has_its_log_lines_accepted(post, team, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEAM_SOURCES", 0)
    post(logs({"body": {"stringValue": "Started"}}))
    assert not team.sources.exists()


def test_a_trace_over_a_limit_names_the_limit(post, page, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACE_SPANS", 1)
    post(traces(chat_span(), span(id=2, parent=1)))
    assert causes(page()) == [problems.OVER_LIMIT.format(limit="MAX_TRACE_SPANS")]


def test_health_checks_are_not_blamed_beside_the_real_cause(post, page):
    post(traces(span(NO_CONTENT), span(HTTP, trace=2)))
    assert causes(page()) == [problems.NO_CONTENT]


def test_a_problem_is_in_plain_view_beside_sessions(post, page):
    post(traces(chat_span(trace=9)))
    assert 'id="intake" open' not in page()
    post(traces(span(NO_CONTENT)))
    assert 'id="intake" open' in page()


def test_a_problem_that_has_not_come_for_a_day_is_no_longer_an_alarm(post, page):
    post(traces(span(NO_CONTENT), chat_span(trace=9)))
    html = page(after=25 * 3600)
    assert causes(html) == []
    assert "Earlier problem" in html


def test_attribute_names_are_sampled_with_those_of_a_model_first(post, page):
    post(traces(span(UNKNOWN)))
    assert "Attributes: acme.modelName acme.prompt.N.text acme.region |" in items(page())[0]


def test_diagnostics_hold_nothing_that_was_said(post):
    post(traces(span(UNKNOWN | {"cache.Where is my parcel?": True}, name="Where is my parcel?")))
    assert "parcel" not in str(SourceDiagnostic.objects.values().get())


@pytest.mark.parametrize(
    ("scope", "switch"),
    [
        ("com.anthropic.sdk.python", "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE"),
        ("livekit-agents", "LIVEKIT_TELEMETRY_ALLOW_PII"),
        ("mlflow.tracing.provider", "span_processors"),
        ("openinference.instrumentation.openai", "OPENINFERENCE_HIDE_INPUTS"),
        ("openinference.instrumentation.openai_agents", "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"),
        ("opentelemetry.instrumentation.genai.openai", "CAPTURE_MESSAGE_CONTENT=span_only."),
        ("opentelemetry.instrumentation.openai.v1", "Unset TRACELOOP_TRACE_CONTENT"),
        ("opentelemetry.instrumentation.openai_v2", "CAPTURE_MESSAGE_CONTENT=true"),
        ("strands.telemetry.tracer", "gen_ai_unredacted_attributes"),
        ("airline", "Switch on the capture of message content"),
    ],
)
def test_the_advice_names_the_switch_of_the_library_that_traced_the_model(post, page, scope, switch):
    post(sent_by(scope, span(NO_CONTENT, id=2, parent=1)))
    post(sent_by("opentelemetry.instrumentation.fastapi", span(HTTP, seconds=2)))
    (item,) = items(page())
    assert switch in item


def test_a_missing_question_is_put_down_to_the_models_tracer_and_not_the_web_servers(post, page):
    post(sent_by("langsmith", span(langsmith("llm", {}, ANSWER), id=2, parent=1)))
    post(sent_by("opentelemetry.instrumentation.fastapi", span(HTTP, seconds=2)))
    (item,) = items(page())
    assert "LANGSMITH_HIDE_INPUTS" in item


@pytest.mark.parametrize(
    "attributes",
    [
        pytest.param(
            openinference_llm([user("__REDACTED__")], assistant("__REDACTED__")), id="OpenInference"
        ),
        pytest.param(genai([user("redacted-by-litellm")], assistant("redacted-by-litellm")), id="LiteLLM"),
        pytest.param(genai("[REDACTED]") | {"gen_ai.output.messages": "[REDACTED]"}, id="Strands"),
        pytest.param(genai([{"role": "user"} | TEXT_PART], CALL), id="Pydantic AI"),
        pytest.param(langsmith("llm", {}, {}), id="LangSmith"),
        pytest.param(mlflow("AGENT", "[REDACTED]", "[REDACTED]"), id="MLflow"),
        pytest.param(genai([QUESTION, ANSWER, user("<elided>")], assistant("<elided>")), id="last turn only"),
    ],
)
def test_a_placeholder_is_reported_and_not_stored_as_someones_words(post, page, attributes):
    post(traces(span(attributes)))
    assert causes(page()) == [problems.NO_CONTENT]
    assert not Message.objects.exists()


def test_a_message_with_only_a_part_redacted_is_kept(post):
    post(traces(chat_span("[REDACTED] is my name.")))
    assert Session.objects.get().transcript()[0].content == "[REDACTED] is my name."


FIRST_CALL, SECOND_CALL = genai([QUESTION], CALL) | SESSION, genai([QUESTION, CALL, RESULT], ANSWER) | SESSION
TOOL = genai_tool("track", "Oslo", "c1")
WRAPPER = openinference("AGENT", QUESTION["content"]) | SESSION
HEALTHY = {
    "a trace for each call": [
        span(FIRST_CALL),
        span(TOOL, trace=2, start=1),
        span(SECOND_CALL, trace=3, start=2),
    ],
    "a web request for each call": [
        span(FIRST_CALL, id=2, parent=1),
        span(HTTP, seconds=2),
        span(SECOND_CALL, trace=2, id=2, parent=1, start=3),
        span(HTTP, trace=2, start=3, seconds=2),
    ],
    "a run that stops at the tool's result, and one that goes on": [
        span(FIRST_CALL, id=2, parent=1, start=0.1),
        span(TOOL, id=3, parent=1, start=1.2),
        span(WRAPPER, seconds=3),
        span(SECOND_CALL, trace=2, id=2, parent=1, start=4.1),
        span(WRAPPER, trace=2, start=4, seconds=2),
    ],
    "health checks and queues": [
        span(HTTP, trace=2),
        span({"queue.messages": 3}, trace=3),
        span({"rate_limit.tokens": 9}, trace=4),
        chat_span(),
    ],
    "a root with the question and a model with the answer": [
        span(WRAPPER, seconds=3),
        span(genai([QUESTION], ANSWER), id=2, parent=1, start=1),
    ],
    "content on the wrapper only": [
        span(NO_CONTENT, id=2, parent=1, start=1),
        span(openinference("AGENT", "Where is it?", "In Oslo."), seconds=3),
    ],
    "an unknown wrapper around a known call": [span(UNKNOWN, seconds=3), chat_span(id=2, parent=1, start=1)],
    "a call that failed": [span(genai([QUESTION]), **failure("Timed out"))],
}


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("sender", HEALTHY)
def test_a_healthy_sender_shows_no_problem_once_its_spans_have_come_one_by_one(
    post, page, drain, sender, order
):
    for each in order(HEALTHY[sender]):
        post(traces(each))
        drain(after=5)
    assert causes(page()) == []


def test_a_turn_that_is_still_at_work_is_no_problem(post, page):
    post(traces(span(FIRST_CALL, id=2, parent=1)))
    assert causes(page(after=60)) == []


def test_a_late_answer_takes_the_problem_away(post, page):
    post(traces(span(FIRST_CALL, id=2, parent=1)))
    assert causes(page()) == [problems.ENDS_AT_TOOL_CALL]
    post(traces(span(SECOND_CALL, id=3, parent=1, start=2)))
    assert causes(page()) == []


def test_logs_of_other_services_take_up_no_source(post, team):
    post(logs({"body": {"stringValue": "Started."}}, service="database"))
    assert not team.sources.exists()


def test_an_answered_span_keeps_no_attribute_names(post):
    post(traces(chat_span()))
    assert b"gen_ai.operation.name" not in Span.objects.get().data
