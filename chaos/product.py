"""A real `autopop up`, and the ways in to it: its API, its database and its own processes."""

import os
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from autopop.server.postgres import PrivatePostgres
from e2e.harness import Installation, is_alive

WORKERS = {"quick": 2, "slow": 2}
POISON = Path(__file__).parent / "poison"
MAKE_TEAM = """
from autopop.teams.accounts import create_team
from autopop.teams.keys import create_key
print(create_key(team=create_team(name="chaos"), name="Chaos"))
"""


class Product(Installation):
    def __init__(self, data_folder):
        super().__init__(
            data_folder,
            PYTHONPATH=os.pathsep.join([str(POISON), str(POISON.parents[1])]),
            AUTOPOP_TRACE_WAIT_SECONDS="1",
            **{f"AUTOPOP_{name.upper()}_WORKERS": str(count) for name, count in WORKERS.items()},
        )
        self.postgres = PrivatePostgres(data_folder)
        self.url = self.launcher = self.http = None
        self._helpers = {}

    def __enter__(self):
        try:
            self.launch()
            key = self.run("shell", "--no-imports", "--command", MAKE_TEAM).stdout.strip()
            self.http = httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=10, trust_env=False)
            assert self.sql("SHOW fsync") == self.sql("SHOW synchronous_commit") == [("on",)]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.http:
            self.http.close()
        super().__exit__(*exception)

    def launch(self):
        self.launcher = self.up()
        self.url = self.launcher.url

    @property
    def output(self):
        return "".join(launcher.output for launcher in self._started)

    def get(self, path):
        return self.http.get(f"{self.url}/api/v1{path}").raise_for_status().json()

    def post(self, path, **body):
        answer = self.http.post(f"{self.url}/api/v1{path}", json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def connect(self):
        return psycopg.connect(self.postgres.url, autocommit=True, options="-c statement_timeout=5s")

    def sql(self, query, *values):
        with self.connect() as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    def webs(self):
        return self.launcher.web_workers()

    def postmaster(self):
        with suppress(OSError):
            pid = (self.postgres.folder / "postmaster.pid").read_text().partition("\n")[0]
            return next((each for each in self.launcher.descendants() if str(each.pid) == pid), None)
        return None

    def cluster(self, name):
        return self.launcher.child(f"{name} cluster")

    def workers(self, name):
        """None of them until the cluster is whole. It forks its workers first, and then two helpers."""
        with suppress(psutil.Error):
            if cluster := self.cluster(name):
                forks = sorted(filter(is_alive, cluster.children()), key=lambda p: (p.create_time(), p.pid))
                if len(forks) == WORKERS[name] + 2:
                    helpers = self._helpers.setdefault(cluster, forks[-2:])
                    return [each for each in forks if each not in helpers]
        return []
