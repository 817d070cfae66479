"""The client's page of the manual, as it is written, in an environment with only the client and pytest."""

import os
import re
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution

import pytest
import yaml
from packaging.requirements import Requirement

from e2e.examples import example
from e2e.harness import post
from tests.helpers.manual import ROOT, examples

SNAPSHOT, RECORD, TEST, SEND, ROWS = examples("docs/client.md", "python")
WORKFLOW = yaml.safe_load(example("client", "yaml"))
QUESTIONS = ["kettle", "toaster", "lamp", "chair"]


def needed_by(*names):
    found = set(names)
    for name in names:
        for each in map(Requirement, distribution(name).requires or []):
            if not each.marker or each.marker.evaluate({"extra": ""}):
                found |= needed_by(each.name)
    return found


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """It has the client's wheel. The libraries are copied from this environment, to need no network."""
    folder = tmp_path_factory.mktemp("client")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT / "client", check=True)
    venv.create(folder, symlinks=True)
    [site], [wheel] = folder.glob("lib/*/site-packages"), folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "installer", "--prefix", folder, wheel], check=True)
    for name in needed_by("autopop-client", "pytest") - {"autopop-client"}:
        for file in distribution(name).files:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), site / file)
    return folder


@pytest.fixture
def shell(environment, server, team, tmp_path):
    """Runs a command in a project that has the manual's files."""
    post(team, "/datasets", name="refunds")
    post(team, "/evaluators", name="apologises", kind="contains", settings={"text": "sorry"})
    post(team, "/datasets/refunds/configs", name="checks", evaluators=[{"evaluator": "apologises"}])
    post(
        team, "/datasets/refunds/rows", rows=[{"cells": {"input": q, "output": "Sorry."}} for q in QUESTIONS]
    )
    files = {"snapshot": SNAPSHOT, "record_baseline": RECORD, "test_my_bot": TEST, "send": SEND, "rows": ROWS}
    for name, code in files.items():
        (tmp_path / f"{name}.py").write_text(code)
    variables = dict(zip(WORKFLOW["env"], (server.url, team.key), strict=True)) | {
        "PATH": f"{environment / 'bin'}:{os.defpath}",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }

    def shell(command):
        options = {"cwd": tmp_path, "env": variables, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, shell=True, **options)

    return shell


def test_the_environment_has_the_typed_client_and_no_server(shell, environment):
    assert list(environment.glob("lib/*/site-packages/autopop_client/py.typed"))
    assert shell("python -c 'import autopop_client.cli'").returncode == 0
    for name in ("django", "autopop", "pydantic"):
        assert "ModuleNotFoundError" in shell(f"python -c 'import {name}'").stderr


def test_the_workflow_passes_an_unchanged_bot_and_fails_a_broken_one(shell, tmp_path, team):
    def workflow(event, bot):
        (tmp_path / "my_bot.py").write_text(f"def answer(cells):\n    {bot}\n")
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        steps = WORKFLOW["jobs"]["evaluate"]["steps"]
        (command,) = [step["run"] for step in steps if step.get("if") == f"github.event_name == '{event}'"]
        return shell(command)

    def failure(bot):
        done = workflow("pull_request", bot)
        assert done.returncode == 1, done
        assert not re.search(r"autopop_client/\w+\.py:\d+: ", done.stdout)
        return "".join(re.findall(r"^E .*\n", done.stdout, re.MULTILINE))

    def shape(text):
        return re.sub(r"\d+|(?<=/t/)[\w-]+", "N", text)

    assert len(TEST.splitlines()) < 10
    assert "There is no snapshot “v3”" in failure("return 'Sorry.'")
    assert shell("python snapshot.py").returncode == 0
    assert "no baseline" in failure("return 'Sorry.'")
    assert workflow("push", "return 'Sorry.'").returncode == 0
    post(team, "/datasets/refunds/rows", rows=[{"cells": {"note": "A later row, which has no input."}}])
    assert workflow("pull_request", "return 'Sorry about the ' + cells['input']").returncode == 0

    one_broken = failure("return 'No.' if cells['input'] == 'toaster' else 'Sorry.'")
    assert shape(one_broken) == shape(example("client", "text"))
    assert "RuntimeError: Out of credit" in failure("raise RuntimeError('Out of credit')")
    assert "The task returned None" in failure("return None")
    assert "The task returned None" in failure("return None if cells['input'] == 'lamp' else 'Sorry.'")
    verdicts = re.findall(r"gate: (\w+)", (tmp_path / "summary.md").read_text())
    assert verdicts == ["failed", "passed", *["failed"] * 4]


def test_the_examples_of_sending_and_of_rows_run(shell, team):
    assert shell("python send.py").stderr == ""
    session = team.api.get("/sources/bot/sessions/chat-1").json()
    assert (session["message_count"], session["ended"], session["feedback"][0]["thumb"]) == (2, True, "up")
    found, count = shell("python rows.py").stdout.splitlines()
    assert "Where is my refund?" in found
    assert count == "5"
