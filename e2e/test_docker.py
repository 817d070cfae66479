"""The manual's Docker examples, on the machine's own engine."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest

from e2e.examples import client, example, send
from e2e.harness import answers, free_port, post, wait_for
from e2e.steps import summary
from tests.helpers.manual import DOCKER, ROOT, SECRETS

pytestmark = pytest.mark.skipif(not os.environ.get("WITH_DOCKER"), reason="Run `make test-docker`.")

START, BACK_UP, PIPE_IN, RESTORE = DOCKER
BUILT_FROM = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)


@contextmanager
def machine(folder):
    """Its own secrets, port and project name, and no local override, keep it from a real installation."""

    def shell(script):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=folder,
            env=environment,
            input="",
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    address = f"127.0.0.1:{free_port()}"
    inherited = ("AUTOPOP_", "COMPOSE_", "POSTGRES_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    environment["COMPOSE_PROJECT_NAME"] = f"autopop-test-{uuid4().hex}"
    folder.mkdir()
    subprocess.run(["cp", "-R", "Dockerfile", ".dockerignore", *BUILT_FROM, folder], cwd=ROOT, check=True)
    (folder / "compose.yaml").write_text(
        (ROOT / "compose.yaml").read_text().replace("127.0.0.1:8000", address)
    )
    shell(SECRETS)
    try:
        yield SimpleNamespace(shell=shell, folder=folder, url=f"http://{address}")
    finally:
        shell("docker compose down --volumes --rmi local")


def get(url):
    return httpx.get(url, timeout=60, trust_env=False)


def wait_for_scores(team, count):
    wait_for(lambda: summary(team)["evaluators"]["links"]["scored"] == count, seconds=300)


def test_compose_scores_conversations_and_its_backup_carries_on_elsewhere(tmp_path):
    with machine(tmp_path / "old") as old:
        link = re.search(r"one-time link: (\S+)", old.shell(START))[1]
        stylesheet = re.search(r'href="(/static/\S+\.css)', get(link).raise_for_status().text)[1]
        get(old.url + stylesheet).raise_for_status()

        old.shell("docker compose exec web autopop create_team acme")
        key = old.shell("docker compose exec web autopop create_key acme").strip()
        with client(old.url, key) as team:
            code = example("evaluators", "python")
            post(team, "/evaluators", name="links", kind="python", settings={"code": code})
            post(team, "/sources", name="bot")
            post(team, "/datasets", name="cases")
            post(team, "/datasets/cases/rules", name="all", source="bot", quiet_seconds=0)
            config = {"evaluators": [{"evaluator": "links"}], "auto_run_on_append": True}
            post(team, "/datasets/cases/configs", name="checks0", debounce_seconds=0, **config)
            send(team, "bot", "first", "second")
            wait_for_scores(team, 2)
        old.shell(BACK_UP)

    with machine(tmp_path / "new") as new:
        shutil.copy(old.folder / "monday.backup", new.folder)
        new.shell(START)
        new.shell(PIPE_IN)
        new.shell(RESTORE)
        wait_for(lambda: answers(f"{new.url}/healthz"), seconds=300)
        with client(new.url, key) as team:
            send(team, "bot", "third")
            wait_for_scores(team, 3)
            assert len(team.api.get("/datasets/cases/rows").json()["items"]) == 3
        running = new.shell("docker compose ps --status running --format '{{.Service}}'").split()
        assert sorted(running) == ["database", "web", "worker", "worker"]
