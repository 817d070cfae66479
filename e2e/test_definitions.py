"""The `autopop-client` command and the manual's page, against a running autopop."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from e2e.examples import example
from tests.helpers import definitions
from tests.helpers.fake_provider import FakeProvider
from tests.helpers.manual import examples


@pytest.fixture
def shell(server, tmp_path):
    def shell(team, script, *, status=0, **variables):
        variables |= {"AUTOPOP_URL": server.url, "AUTOPOP_KEY": team.key, "no_proxy": "*"}
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["sh", "-ec", script], env=os.environ | variables, cwd=tmp_path, capture_output=True, timeout=120
        )
        assert done.returncode == status, done
        return (done.stderr if status else done.stdout).decode()

    return shell


def test_definitions_go_to_an_empty_team_and_come_back_identical(team, make_team, shell, signed_in, tmp_path):
    def api(method, path, body):
        team.api.request(method, path, json=body).raise_for_status()

    with FakeProvider() as models:
        definitions.fill(api, models.url)
    empty, ascii_only = make_team(), {"PYTHONIOENCODING": "ascii"}
    shell(team, "autopop-client export > autopop.yaml", **ascii_only)
    assert "This was a dry run." in shell(empty, "autopop-client apply autopop.yaml --dry-run", **ascii_only)
    assert "It has no key or headers." in shell(empty, "autopop-client apply - < autopop.yaml")
    original = (tmp_path / "autopop.yaml").read_bytes()
    assert shell(empty, "autopop-client export").encode() == original
    assert shell(empty, "autopop-client apply autopop.yaml --prune") == "No changes.\n"

    signed_in.get_by_role("link", name="Settings").click()
    signed_in.get_by_role("link", name="Definitions").click()
    expect(signed_in.get_by_text("retention_days: 30")).to_be_visible()
    with signed_in.expect_download() as download:
        signed_in.get_by_role("link", name="Download autopop.yaml").click()
    assert download.value.path().read_bytes() == original


def test_the_manuals_file_applies_with_the_diff_and_the_error_that_it_shows(team, shell, tmp_path):
    def apply(text, options="", **expected):
        (tmp_path / "autopop.yaml").write_text(text)
        return shell(team, f"autopop-client apply autopop.yaml {options}", **expected)

    text, (diff, error) = example("definitions", "yaml"), examples("docs/definitions.md", "text")
    assert apply(text).endswith("Made 6 changes.\n")
    assert shell(team, example("definitions")) == "No changes.\n" * 2
    assert apply(text.replace("any=refund", "any=billing")) == diff
    assert apply(text.replace("source: bot", "source: bto"), status=1) == error

    nothing = "{sources: [], evaluators: [], datasets: []}"
    assert "kept without --prune: source bot, evaluator apologises" in apply(nothing)
    team.api.post("/datasets/refunds/rows", json={"rows": [{"cells": {"output": "Hi"}}]}).raise_for_status()
    refusal = apply(nothing, "--prune", status=1)
    assert refusal.startswith("autopop.yaml: The dataset “refunds” cannot be pruned. It holds rows")
    assert "This holds no definitions" in apply("", "--prune", status=1)
    evaluator = {"name": "smiles", "kind": "contains", "settings": {"text": "😀"}}
    (tmp_path / "more.json").write_text(json.dumps({"evaluators": [evaluator]}))
    assert "Made 1 change." in shell(team, "autopop-client apply more.json")
    assert "Cannot read gone.yaml" in shell(team, "autopop-client apply gone.yaml", status=1)
