"""The manual's examples, as they are written, against a running autopop."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from e2e.examples import example, json_examples
from e2e.harness import Installation, answers, post, wait_for
from tests.helpers.fake_provider import FakeProvider, content, raw, usual
from tests.helpers.manual import ROOT, commands, examples

# Only so that an error answer fails the script.
STRICT = 'set -e; curl() { command curl --fail --silent --show-error "$@"; }\n'
TRACED_APP = """
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
OpenAIInstrumentor().instrument()
tracer, client, model, chat_id = trace.get_tracer("app"), OpenAI(), "any", "traced"
messages = [{"role": "user", "content": "Hi"}]
"""


@pytest.fixture
def shell(server, team, tmp_path):
    def shell(script, **variables):
        variables |= {"AUTOPOP_URL": server.url, "AUTOPOP_KEY": team.key, "no_proxy": "*"}
        done = subprocess.run(
            ["sh", "-c", STRICT + script], env=os.environ | variables, cwd=tmp_path, capture_output=True
        )
        assert done.returncode == 0, done
        return done.stdout.decode()

    return shell


@pytest.fixture
def models():
    with FakeProvider() as server:
        yield server


def test_the_readmes_first_command_starts_the_demo(tmp_path, migrated):
    (_, run), _ = commands(*examples("README.md", "sh"), "make")
    make = ["make", "--old-file", "setup"]  # `make test` has done that, and other tests are using .venv.
    with Installation(migrated(tmp_path), working_folder=ROOT, program=make) as clone:
        launcher = clone.start(*run, "ARGS=--port 0").wait_until_running()
        launcher.wait_for_output(r"Password +\S+\n")
        assert answers(f"{launcher.url}/sign-in")


def test_the_rest_examples_run_and_answer_as_shown(shell, team, models, tmp_path):
    def get(path):
        return team.api.get(path).raise_for_status().json()

    explanation, scores, error = json_examples("api")
    assert "My kettle arrived broken." in shell(example("api") + "api /sources/bot/sessions/chat-1")
    (row,) = wait_for(lambda: [row for row in get("/datasets/refunds/rows")["items"] if row["scores"]])
    assert {"apologises": row["scores"]["apologises"] | {"run_id": 1}} == scores
    assert get("/datasets/refunds/rules/tagged/explain?session=chat-1").keys() == explanation.keys()
    assert team.api.post("/sources/bot/sessions", json={"sessions": [{}]}).json() == error
    assert get("/audit")["items"][0].keys() == json_examples("audit")[0].keys()
    post(team, "/sources/bot/sessions/chat-1/feedback", **json_examples("traffic")[0])
    assert get("/sources/bot/sessions?thumb__eq=down")["items"]

    shell(example("review"), ROW=str(row["id"]))
    assert get("/datasets/refunds/configs/checks/agreement")["evaluators"]["apologises"]["accuracy"] == 0

    post(team, "/providers", name="models", kind="openai", base_url=models.url)
    post(team, "/evaluators", **json_examples("judges")[0])
    models.behaviour = lambda request: usual(request) if request.is_structured else content("So sorry.")
    shell(example("replay"))
    run = post(team, "/datasets/refunds/configs/new-prompt/runs", type="full")["id"]
    wait_for(lambda: get(f"/runs/{run}")["status"] == "completed")
    assert get(f"/runs/{run}")["passed"] == 1

    (tmp_path / "cases.csv").write_text("Question,output,Notes\nWhere is it?,No idea.,Private\n")
    shell(example("files"))
    (row,) = wait_for(lambda: get("/datasets/refunds/rows?outcome=failed")["items"])
    assert row["cells"] == {"input": "Where is it?", "output": "No idea."}
    post(team, "/datasets/refunds/rows", rows=[{"cells": {"output": "No."}, "key": "case-1"}])
    wait_for(lambda: len(get("/datasets/refunds/rows?outcome=failed")["items"]) == 2)
    shell(example("export"))
    imported, with_key = map(json.loads, (tmp_path / "refunds.jsonl").read_text().splitlines())
    (shown,) = json_examples("export")
    assert imported["cells"] == row["cells"]
    assert imported.keys() | {"key"} == with_key.keys() == shown.keys()
    assert with_key["scores"]["apologises"].keys() == shown["scores"]["polite"].keys()


def test_an_endpoint_that_follows_the_replay_page_is_understood(team, models):
    request, reply, _ = json_examples("replay")
    models.behaviour = lambda _: raw(reply)
    post(team, "/providers", name="bot", kind="http", base_url=models.url)
    post(team, "/evaluators", name="found", kind="contains", settings={"text": "Leeds"})
    post(team, "/datasets", name="cases")
    post(team, "/datasets/cases/rows", rows=[{"cells": request}])
    post(
        team,
        "/datasets/cases/configs",
        name="new",
        candidate={"provider": "bot"},
        evaluators=[{"evaluator": "found"}],
    )
    run = post(team, "/datasets/cases/configs/new/runs", type="full")["id"]
    wait_for(lambda: team.api.get(f"/runs/{run}").json()["passed"])
    sent = models.requests[0].json
    assert sent == request | {name: sent[name] for name in ("session_id", "messages")}


def test_the_opentelemetry_examples_give_a_session(shell, team, models, tmp_path):
    (tmp_path / "app.py").write_text(TRACED_APP + example("opentelemetry", "python"))
    app = {"OPENAI_BASE_URL": models.url, "OPENAI_API_KEY": "none", "OTEL_SERVICE_NAME": "app"}
    shell(example("opentelemetry") + '"$PYTHON" app.py', PYTHON=sys.executable, **app)
    assert team.api.get("/sources/app/sessions/traced").json()["messages"][0]["content"] == "Hi"


@pytest.mark.skipif(not shutil.which("jq"), reason="The example needs jq.")
def test_the_experiments_page_answers_a_run_from_the_shell(shell, team):
    post(team, "/datasets", name="refunds")
    post(team, "/datasets/refunds/rows", rows=[{"cells": {"input": "It broke.", "output": "No."}}])
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    post(team, "/datasets/refunds/configs", name="checks", evaluators=[{"evaluator": "polite"}])
    assert json.loads(shell(example("experiments"))) == {"stored": 1, "repeated": 0, "remaining": 0}
    wait_for(lambda: team.api.get("/runs?q=4f2a9c1").json()["items"][0]["passed"] == 1)
