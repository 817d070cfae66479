"""The manual's links lead somewhere, and CONTRIBUTING's recipes work. e2e/ runs the other examples."""

import re
import shutil
import subprocess
from types import ModuleType

import pytest
import yaml

from autopop import filters, outbound
from autopop.evaluators import KINDS
from autopop.filters import vocabulary
from autopop.teams import secrets
from autopop.traffic.otlp import conventions
from autopop.traffic.otlp.spans import Span
from tests.manual import DOCKER, PAGES, ROOT, commands, examples

EVALUATOR, FIELD, CONVENTION = examples("CONTRIBUTING.md", "python")
MAKE_SECRETS, *WITH_DOCKER = "".join(DOCKER).split("\ndocker compose ")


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


def test_the_docker_example_makes_the_secrets_and_names_the_services_of_the_compose_file(tmp_path):
    """The part that needs no Docker engine. e2e/test_docker.py runs it all."""
    subprocess.run(["sh", "-ec", MAKE_SECRETS], cwd=tmp_path, check=True)
    made = dict(line.split("=", 1) for line in (tmp_path / ".env").read_text().splitlines())
    compose = (ROOT / "compose.yaml").read_text()
    assert made.keys() == set(re.findall(r"\$\{(\w+):\?", compose))
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    secrets.cipher(made["AUTOPOP_ENCRYPTION_KEY"])
    named = {re.match(r"\w+(?: -\S+)* (\w+)", line)[1] for line in WITH_DOCKER}
    assert named <= yaml.safe_load(compose)["services"].keys()


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="Docker Compose is not installed.")
def test_compose_accepts_its_file_only_with_the_docker_examples_secrets(tmp_path):
    def problems():
        checked = subprocess.run(["docker-compose", "config", "--quiet"], cwd=tmp_path, capture_output=True)
        return checked.stderr.decode() if checked.returncode else None

    shutil.copy(ROOT / "compose.yaml", tmp_path)
    (tmp_path / ".env").touch()
    assert "Set it in .env" in problems()
    subprocess.run(["sh", "-ec", MAKE_SECRETS], cwd=tmp_path, check=True)
    assert problems() is None


def test_a_key_as_openssl_writes_it_encrypts(settings):
    settings.ENCRYPTION_KEY = "+/" * 21 + "A="
    assert secrets.decrypt(secrets.encrypt("made up")) == "made up"


def test_the_llama_example_allows_its_servers_address_and_no_other(settings):
    (_, server), (variables, _) = commands(*examples("docs/judges.md", "sh"))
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
    monkeypatch.setattr(conventions, "_MARKS", conventions._MARKS | added.MARKS)
    sent = {"example.messages": '[{"role": "user", "content": "Hi"}]', "example.reply": "Hello"}
    reading = conventions.read(Span("t", "s", "", "chat", 1, 2, sent | {"example.chat_id": "c"}, {}))
    assert [(said.role, said.content) for said in reading.inputs + reading.outputs] == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]
    assert (reading.session_id, reading.conventions) == ("c", ["Example SDK"])
