"""A default `autopop up`, reached as its users reach it."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any

import httpx
import psutil

from e2e.harness import Installation

CONNECTIONS = 2
TEAM = "bench"
_SET_UP = """
from django.contrib.auth.models import User
from django.test import Client
from autopop.models import Team
from autopop.teams.accounts import create_team
from autopop.teams.keys import create_key
user, _ = User.objects.get_or_create(username="bench")
team = Team.objects.filter(name="{team}").first() or create_team(name="{team}", admin=user)
(browser := Client()).force_login(user)
print(create_key(team=team, name="bench"), browser.cookies["sessionid"].value)
"""


class Product:
    def __init__(self, installation: Installation, *options: str) -> None:
        self.installation = installation
        self.launcher = installation.up(*options)
        self.url: str = self.launcher.url
        self._join(TEAM)

    def as_team(self, team: str) -> "Product":
        """The same server, as another team reaches it."""
        other = copy(self)
        other._join(team)
        return other

    def _join(self, team: str) -> None:
        key, cookie = self.installation.python(_SET_UP.format(team=team)).split()
        self.headers = {"Authorization": f"Bearer {key}"}
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1", headers=self.headers, timeout=600, trust_env=False
        )
        self.browser = httpx.Client(
            base_url=f"{self.url}/t/{team}", cookies={"sessionid": cookie}, timeout=600, trust_env=False
        )

    def otlp_headers(self, source: str) -> dict[str, str]:
        return self.headers | {"X-Autopop-Source": source}

    def get(self, path: str, **query: Any) -> Any:
        return self.api.get(path, params=query or None).raise_for_status().json()

    def post(self, path: str, **body: Any) -> Any:
        return self.api.post(path, json=body).raise_for_status().json()

    def post_all(self, path: str, bodies: Sequence[bytes]) -> None:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(lambda body: self.api.post(path, content=body).raise_for_status(), bodies))

    def wait(self, condition: Callable[[], object], *, every: float = 0.05, seconds: float = 900) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self.launcher.output)
            time.sleep(every)

    def wait_for_rows(self, dataset: str, count: int) -> None:
        self.wait(lambda: self.get(f"/datasets/{dataset}")["row_count"] >= count)

    def add_config(self, dataset: str, name: str, evaluators: Sequence[str], **settings: Any) -> None:
        uses = [{"evaluator": evaluator} for evaluator in evaluators]
        self.post(f"/datasets/{dataset}/configs", name=name, evaluators=uses, **settings)

    def run_all(self, dataset: str, config: str, *, meanwhile: Callable[[Any], object] = id) -> int:
        """Score every row, and give the number of scores."""
        run = self.post(f"/datasets/{dataset}/configs/{config}/runs", type="full")

        def has_ended() -> bool:
            run.update(self.get(f"/runs/{run['id']}"))
            meanwhile(run)
            return run["status"] not in ("queued", "running")

        self.wait(has_ended, every=0.1)
        assert run["status"] == "completed", run
        return int(run["scored"])

    def processes(self, label: str = "") -> list[psutil.Process]:
        """Its own, without PostgreSQL's: all, or those of the services whose label holds these words."""
        if label:
            return list(self.launcher.family(label))
        found = []
        for process in [psutil.Process(self.launcher.process.pid), *self.launcher.descendants()]:
            with suppress(psutil.Error):
                if "postgres" not in process.name():
                    found.append(process)
        return found

    @contextmanager
    def workers_stopped(self) -> Iterator[None]:
        workers = self.processes("cluster")
        for worker in workers:
            worker.suspend()
        try:
            yield
        finally:
            for worker in workers:
                worker.resume()


@contextmanager
def running(folder: Path, *options: str) -> Iterator[Product]:
    with Installation(folder, AUTOPOP_ALLOWED_OUTBOUND_HOSTS="127.0.0.1") as installation:
        yield Product(installation, *options)


def bodies(key: str, items: Sequence[Any], size: int) -> list[bytes]:
    return [json.dumps({key: items[start : start + size]}).encode() for start in range(0, len(items), size)]


def add_checks(product: Product) -> list[str]:
    checks = {
        "refund": ("contains", {"text": "refund"}),
        "order": ("regex", {"pattern": r"order \w+"}),
        "short": ("length", {"max": 1000}),
        "opens": ("contains", {"text": "please", "case_sensitive": True}),
        "long": ("length", {"min": 500}),
    }
    for name, (kind, settings) in checks.items():
        product.post("/evaluators", name=name, kind=kind, settings=settings)
    return list(checks)
