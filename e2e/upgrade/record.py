"""Has a release of autopop store made-up traffic, and keeps its backup, the requests and its answers.

python -m e2e.upgrade.record PATH/TO/THE/RELEASE/bin/autopop NAME
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import httpx

from autopop.server import keys
from autopop.server.postgres import PrivatePostgres
from e2e.harness import Installation, wait_for
from e2e.upgrade import traffic

RELEASES = Path(__file__).parent / "releases"
# A trace that waits for its root must still be waiting whenever the backup is opened.
SETTINGS = {
    "AUTOPOP_TRACE_WAIT_SECONDS": str(50 * 365 * 86_400),
    "AUTOPOP_WEB_PROCESSES": "1",
    "AUTOPOP_SECRET_KEY": keys.generate(),
    "AUTOPOP_ENCRYPTION_KEY": keys.generate(),
}
DATASETS = {"turns": "message", "chats": "session"}


class Client:
    def __init__(self, url, key):
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False
        )

    def send(self, path, body, source="bot"):
        answer = self.http.post(path, json=body, headers={"X-Autopop-Source": source})
        assert answer.is_success, answer.text
        assert "partialSuccess" not in answer.text, answer.text

    def post(self, path, **body):
        self.send(f"/api/v1{path}", body)

    def get(self, path):
        return self.http.get(f"/api/v1{path}").raise_for_status().json()

    def items(self, path):
        path += "&limit=1000" if "?" in path else "?limit=1000"
        page = self.get(path)
        items = page["items"]
        while page["next"]:
            page = self.get(f"{path}&cursor={page['next']}")
            items += page["items"]
        return items

    def session(self, name, source="bot"):
        return self.get(f"/sources/{source}/sessions/{quote(name, safe='')}")

    def steps(self, trace_id, source="bot"):
        return self.get(f"/sources/{source}/steps?trace_id={trace_id}")

    def everything(self):
        """All that the API shows of sessions, steps, rows and results."""
        shown = {"sessions": {}, "steps": {}, "rows": {}, "results": {}}
        for source in (each["name"] for each in self.items("/sources")):
            for name in (each["id"] for each in self.items(f"/sources/{source}/sessions")):
                shown["sessions"][f"{source}/{name}"] = session = self.session(name, source)
                for trace_id in {message["trace_id"] for message in session["messages"]} - {None}:
                    shown["steps"][f"{source}/{trace_id}"] = self.steps(trace_id, source)
        for dataset in (each["name"] for each in self.items("/datasets")):
            shown["rows"] |= {
                f"{dataset}/{row['id']}": row for row in self.items(f"/datasets/{dataset}/rows")
            }
            for run in self.items(f"/runs?dataset={dataset}"):
                shown["results"] |= {
                    str(each["id"]): each for each in self.items(f"/runs/{run['id']}/results")
                }
        return shown

    def catch_up(self, marker, *, rows):
        """Rules read sessions in order, so all else has its rows once a new session has."""
        self.send(*traffic.post(marker, traffic.turns(marker, 1)))
        wait_for(lambda: len(self.get(f"/sources/bot/rows?session={marker}")["items"]) >= rows)
        summaries = [f"/datasets/{name}/configs/checks/summary" for name in DATASETS]
        wait_for(lambda: not any(self.get(path)["unscored"] for path in summaries))


def fill(client, requests):
    client.post("/evaluators", name="long", kind="contains", settings={"text": "long enough"})
    checks = {"evaluators": [{"evaluator": "long"}], "auto_run_on_append": True, "debounce_seconds": 0}
    for source in ("bot", "deleted"):
        client.post("/sources", name=source)
    for name, mode in DATASETS.items():
        client.post("/datasets", name=name, mode=mode)
        client.post(f"/datasets/{name}/configs", name="checks", **checks)
        client.post(f"/datasets/{name}/rules", name="all", source="bot", quiet_seconds=0)
    for request in requests:
        client.send(*request)
    client.send(*traffic.with_inner_call("deleted"), source="deleted")
    client.catch_up("before-erasure", rows=2)
    client.post("/sources/bot/erasures", session="erased")
    wait_for(lambda: "erased question" not in json.dumps(client.everything()))
    client.post("/datasets", name="late", mode="message")
    client.post("/datasets/late/rules", name="all", source="bot", quiet_seconds=0)
    client.catch_up("after-erasure", rows=3)


def record(release, name, folder=RELEASES, *, more=lambda client: None):
    requests = list(traffic.requests())
    release.run("create_team", "upgrade")
    key = release.run("create_key", "upgrade").stdout.strip()
    server = release.up()
    more(client := Client(server.url, key))
    fill(client, requests)
    server.stop()
    # With no worker running, the deleted source's data is left for the next release to purge.
    with PrivatePostgres(release.data_folder) as postgres:
        server = release.start("web", "--port", "0", DATABASE_URL=postgres.url).wait_until_running()
        client = Client(server.url, key)
        client.http.delete("/api/v1/sources/deleted").raise_for_status()
        recorded = json.dumps({"requests": requests, "shown": client.everything()}, sort_keys=True)
        server.stop()
    (folder / f"{name}.json.gz").write_bytes(gzip.compress(recorded.encode()))
    backup = release.run("backup", "--without-key", "--overwrite", str(folder.resolve() / f"{name}.zip"))
    assert backup.returncode == 0, backup.stderr


if __name__ == "__main__":
    program, name = sys.argv[1:]
    with (
        tempfile.TemporaryDirectory() as data,
        Installation(Path(data), program=[program], **SETTINGS) as old,
    ):
        record(old, name)
