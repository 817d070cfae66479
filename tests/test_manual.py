"""The manual's links, and those of its examples that need no running autopop."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from types import ModuleType

import pytest
import yaml

from autopop import filters, outbound
from autopop.evaluators import KINDS
from autopop.filters import vocabulary
from autopop.teams import secrets
from autopop.traffic.otlp import conventions
from autopop.traffic.otlp.spans import RawSpan
from benchmarks import __main__ as benchmarks
from tests.helpers.manual import DOCKER, PAGES, ROOT, SECRETS, commands, examples

EVALUATOR, FIELD, CONVENTION = examples("CONTRIBUTING.md", "python")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def as_module(code):
    module = ModuleType("example")
    exec(code, vars(module))
    return module


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(\w+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def would_run(script):
    """The lines that the script's `make` commands would run."""
    plans = [["make", "--dry-run", *arguments] for _, arguments in commands(script, "make")]
    environment = {"PATH": os.environ["PATH"]}  # without the flags of a make that runs this test
    return "".join(subprocess.check_output(plan, cwd=ROOT, env=environment, text=True) for plan in plans)


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_the_test_command_lints_and_runs_both_folders(page):
    """A dry run, since the tests cannot run themselves."""
    plan = would_run(*examples(page, "sh"))
    assert [part for part in ("ruff check", "mypy", "pytest tests", "pytest e2e") if part not in plan] == []


def test_the_example_of_running_some_tests_finds_them():
    ((_, arguments),) = commands(*examples("CONTRIBUTING.md", "sh"), ".venv/bin/pytest")
    subprocess.run([sys.executable, "-m", "pytest", "--collect-only", *arguments], cwd=ROOT, check=True)


def test_the_benchmark_example_is_understood_and_every_suite_loads():
    """Nothing is timed here."""
    arguments = re.search(r"-m benchmarks (.*)", would_run(*examples("docs/performance.md", "sh")))[1]
    assert benchmarks.parse(shlex.split(arguments)) == (["throughput"], ["mlflow", "phoenix"])
    assert all(import_module(f"benchmarks.{suite}").measure for suite in benchmarks.SUITES)


def test_the_docker_secrets_are_those_of_the_compose_file_and_are_never_replaced(tmp_path):
    subprocess.run(["sh", "-c", SECRETS], cwd=tmp_path, check=True)
    written = (tmp_path / ".env").read_text()
    made = dict(line.split("=", 1) for line in written.splitlines())
    assert made.keys() == set(re.findall(r"\$\{(\w+):\?", (ROOT / "compose.yaml").read_text()))
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    secrets.cipher(made["AUTOPOP_ENCRYPTION_KEY"])
    assert subprocess.run(["sh", "-c", SECRETS], cwd=tmp_path).returncode
    assert (tmp_path / ".env").read_text() == written


def test_the_docker_examples_name_services_of_the_compose_file():
    """For machines with no Docker engine. e2e/test_docker.py runs them."""
    named = {
        re.match(r"\w+(?: -\S+)* (\w+)", line)[1] for line in "".join(DOCKER).split("docker compose ")[1:]
    }
    assert named == yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].keys() - {"database"}


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="Docker Compose is not installed.")
def test_compose_accepts_its_file_only_with_the_docker_examples_secrets(tmp_path):
    def problems():
        checked = subprocess.run(["docker-compose", "config", "--quiet"], cwd=tmp_path, capture_output=True)
        return checked.stderr.decode() if checked.returncode else None

    shutil.copy(ROOT / "compose.yaml", tmp_path)
    (tmp_path / ".env").touch()
    assert "Set it in .env" in problems()
    (tmp_path / ".env").unlink()
    subprocess.run(["sh", "-c", SECRETS], cwd=tmp_path, check=True)
    assert problems() is None


def test_a_key_as_openssl_writes_it_encrypts(settings):
    settings.ENCRYPTION_KEY = "+/" * 21 + "A="
    assert secrets.decrypt(secrets.encrypt("made up")) == "made up"


def test_the_llama_example_allows_its_servers_address_and_no_other(settings):
    (script,) = examples("docs/judges.md", "sh")
    ((_, server),), ((variables, _),) = commands(script, "llama-server"), commands(script, "autopop")
    port = int(server[server.index("--port") + 1])
    settings.ALLOWED_OUTBOUND_HOSTS = [variables["AUTOPOP_ALLOWED_OUTBOUND_HOSTS"]]
    outbound.check_url(f"http://127.0.0.1:{port}/v1")
    with pytest.raises(outbound.NotAllowed):
        outbound.check_url(f"http://127.0.0.1:{port + 1}/v1")


def test_adding_an_evaluator(monkeypatch, dataset, make_evaluator, make_config, add_outputs, drain):
    monkeypatch.setitem(KINDS, "few_questions", as_module(EVALUATOR).FewQuestions)
    config = make_config(dataset, make_evaluator(kind="few_questions", most=1))
    add_outputs(dataset, "Why?", "Why? How?")
    drain()
    assert [result.passed for result in config.runs.get().results.order_by("row")] == [True, False]


def test_adding_a_filter_field(monkeypatch, send):
    monkeypatch.setitem(filters.FIELDS, "speaker", eval(FIELD, vars(vocabulary)))
    for name in ("agent", "guest"):
        send(name, [{"role": "user", "content": "Hi", "name": name}])
    found = filters.matching("speaker__any=GUEST", mode="session", among=filters.candidates("session"))
    assert [session.external_id for session in found] == ["guest"]


def test_adding_a_tracing_convention(monkeypatch):
    added = as_module(CONVENTION)
    monkeypatch.setattr(conventions, "_CONVENTIONS", (*conventions._CONVENTIONS, added))
    monkeypatch.setattr(conventions, "_MARKER_KEYS", conventions._MARKER_KEYS | added.MARKER_KEYS)
    sent = {"example.messages": '[{"role": "user", "content": "Hi"}]', "example.reply": "Hello"}
    reading = conventions.read(RawSpan("t", "s", "", "chat", 1, 2, sent | {"example.chat_id": "c"}, {}))
    assert [(said.role, said.content) for said in reading.inputs + reading.outputs] == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]
    assert reading.session_id == "c"
    assert reading.conventions == ["Example SDK"]
