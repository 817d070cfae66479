"""Several machines on one database, and backups."""

import json
import os
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from zipfile import ZipFile

import psycopg
import pytest

from autopop.server import keys
from autopop.server.postgres import TUNING, PrivatePostgres
from e2e.examples import NEW_TEAM, client, send
from e2e.harness import Installation, free_port, post, wait_for
from e2e.steps import add, set_up, summary
from scripts.install import find_pgbouncer
from tests.helpers import fake_provider as fake
from tests.helpers import manual
from tests.helpers.otlp import chat_span, traces

# What docs/deployment.md tells operators to allow.
WEB_CONNECTIONS, WORKER_CONNECTIONS = 16, 29


@pytest.fixture
def models():
    with fake.FakeProvider() as server:
        yield server


@pytest.fixture(scope="module")
def postgres(tmp_path_factory, migrated):
    with PrivatePostgres(migrated(tmp_path_factory.mktemp("shared")), durable=False) as server:
        copy_database(server, "autopop", "migrated")
        yield server


def copy_database(server, original, copy):
    with psycopg.connect(server.url, dbname="postgres", autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {copy} WITH (FORCE)")
        connection.execute(f"CREATE DATABASE {copy} TEMPLATE {original}")


@pytest.fixture
def db(postgres):
    """Runs SQL on a newly migrated database, and keeps no connection open."""

    def run(statement):
        with psycopg.connect(postgres.url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    copy_database(postgres, "migrated", "autopop")
    return run


@pytest.fixture
def shared(postgres, db):
    as_openssl_writes = {name: f"+/{keys.generate()[2:]}" for name in keys.FILES}
    return {"DATABASE_URL": postgres.url} | as_openssl_writes


def refusal(result):
    assert result.returncode == 1, result.stdout
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def answer(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_two_webs_and_two_workers_share_the_work_within_the_limits(tmp_path, shared, db, models):
    def writers(table):
        return {name for (name,) in db(f"SELECT DISTINCT writer FROM autopop_{table}")}

    (exported, web_command), (_, worker_command) = manual.commands(manual.MACHINES, "autopop")
    assert exported.keys() == {*shared, "AUTOPOP_BASE_URL"}
    models.behaviour = lambda request: fake.verdict(True, delay=0.03)
    with ExitStack() as stack:
        machines = {
            name: stack.enter_context(Installation(tmp_path / name, PGAPPNAME=name, **exported | shared))
            for name in ("web1", "web2", "worker1", "worker2")
        }
        key = answer(machines["web1"].run("shell", "--no-imports", "--command", NEW_TEAM)).strip()
        for table in ("message", "row", "call"):
            db(f"ALTER TABLE autopop_{table} ADD writer text DEFAULT current_setting('application_name')")
        ports = {name: str(free_port()) for name in ("web1", "web2")}
        webs = [
            machines[name].start(*web_command, "--host", "127.0.0.1", "--port", port)
            for name, port in ports.items()
        ]
        workers = [machines[name].start(*worker_command) for name in ("worker1", "worker2")]
        assert [web.wait_until_running().url for web in webs] == [exported["AUTOPOP_BASE_URL"]] * 2
        one, two = [stack.enter_context(client(f"http://127.0.0.1:{port}", key)) for port in ports.values()]
        set_up(one, models, judges=3, max_concurrent=4)
        post(two, "/sources", name="bot")
        post(one, "/datasets/cases/rules", name="all", source="bot", quiet_seconds=0)
        sent = []

        def both_workers_have_worked():
            for web in (one, two):
                sent.append(f"s{len(sent)}")
                send(web, "bot", sent[-1])
            return writers("row") == writers("call") == {"worker1", "worker2"} and len(sent) >= 12

        wait_for(both_workers_have_worked, explain=lambda: workers[0].output + workers[1].output)
        wait_for(lambda: db("SELECT count(*) FROM autopop_evaluationresult")[0][0] >= 4 * len(sent))
        connections = Counter(name for (name,) in db("SELECT application_name FROM pg_stat_activity"))

    assert writers("message") == {"web1", "web2"}
    assert db("SELECT count(*) FROM autopop_row") == [(len(sent),)]
    assert db("SELECT count(*), count(DISTINCT (row_id, evaluator_id)) FROM autopop_evaluationresult") == [
        (4 * len(sent), 4 * len(sent))
    ]
    assert len({(each.json["model"], each.text) for each in models.requests}) == 3 * len(sent)
    assert len(models.requests) == 3 * len(sent)
    assert 2 <= models.most_at_once <= 4
    assert 0 < connections["web1"] <= WEB_CONNECTIONS
    assert 0 < connections["worker1"] <= WORKER_CONNECTIONS
    assert int(TUNING["max_connections"]) > WEB_CONNECTIONS + WORKER_CONNECTIONS


def test_a_process_with_another_encryption_key_is_refused_until_that_key_is_accepted(tmp_path, shared, db):
    db("DROP SCHEMA public CASCADE; CREATE SCHEMA public")  # for the first command to migrate
    other = {keys.ENCRYPTION_KEY: keys.generate()}
    with Installation(tmp_path, **shared) as machine:
        answer(machine.run("create_team", "acme"))
        for command in (["web", "--port", "0"], ["worker"]):
            assert "not the database's" in refusal(machine.run(*command, **other))
        assert "--without-key" in refusal(machine.run("backup", str(tmp_path / "backup"), **other))
        answer(machine.run("accept_new_key", **other))
        answer(machine.run("create_team", "beta", **other))


def test_a_restored_backup_carries_on_with_nothing_missed_or_repeated(tmp_path, models, migrated):
    backup, restore = (arguments for _, arguments in manual.commands(manual.BACKUPS, "autopop"))
    models.behaviour = lambda request: fake.hang() if "slow" in request.text else fake.verdict(True)
    with Installation(migrated(tmp_path / "old"), working_folder=tmp_path) as old:
        launcher, key = old.up(), old.python(NEW_TEAM)
        with client(launcher.url, key) as team:
            set_up(team, models, max_concurrent=2)
            team.api.patch("/providers/models", json={"headers": {"X-Team": "blue"}}).raise_for_status()
            post(team, "/sources", name="bot")
            post(team, "/datasets/cases/rules", name="all", source="bot", quiet_seconds=3600)
            add(team, "fast 1", "fast 2", "fast 3", "slow 1", "slow 2", "slow 3")
            wait_for(lambda: summary(team)["evaluators"]["judge0"]["scored"] == 3)
            config = "/datasets/cases/configs/checks0"
            team.api.patch(config, json={"debounce_seconds": 300}).raise_for_status()
            post(team, "/datasets/cases/snapshots", name="v1")
            snapshot = "/datasets/cases/export?snapshot=v1"
            exported = team.api.get(snapshot).raise_for_status().text
            add(team, "waiting")
            send(team, "bot", "talking")
            assert "also holds the encryption key" in answer(old.run(*backup))
            assert "in use" in refusal(old.run(*restore, "--replace"))
    assert (tmp_path / backup[-1]).stat().st_mode & 0o777 == 0o600

    models.behaviour, models.requests = lambda request: fake.verdict(True), []
    with Installation(tmp_path / "new", working_folder=tmp_path) as new:
        answer(new.run(*restore))
        with client(new.up().url, key) as team:
            # Far less than a lease, which would otherwise have to run out.
            wait_for(lambda: summary(team)["evaluators"]["judge0"]["scored"] == 6, seconds=10)
            assert len(team.api.get("/datasets/cases/rows").json()["items"]) == 7
            team.api.patch(config, json={"debounce_seconds": 0}).raise_for_status()
            team.api.patch("/datasets/cases/rules/all", json={"quiet_seconds": 0}).raise_for_status()
            send(team, "bot", "later")
            wait_for(lambda: summary(team)["evaluators"]["judge0"]["scored"] == 9)
            wait_for(lambda: not summary(team)["unscored"])
            runs = [f"/runs/{run['id']}/results" for run in team.api.get("/runs").json()["items"]]
            assert sum(len(team.api.get(run).json()["items"]) for run in runs) == 18
            assert team.api.get(snapshot).text == exported
    owed = ["slow 1", "slow 2", "slow 3", "waiting", "Answer talking.", "Answer later."]
    assert [sum(text in each.text for each in models.requests) for text in owed] == [1] * 6
    assert [each.headers["Authorization"] for each in models.requests] == ["Bearer made-up"] * 6
    assert [each.headers["X-Team"] for each in models.requests] == ["blue"] * 6


@pytest.fixture
def backed_up(tmp_path, shared, db):
    """A machine whose backup, made without its key, has the team `acme`. It is now called `renamed`."""
    with Installation(tmp_path / "data", **shared) as machine:
        machine.file = tmp_path / "backup"
        answer(machine.run("create_team", "acme"))
        answer(machine.run("backup", str(machine.file), "--without-key"))
        db("UPDATE autopop_team SET name = 'renamed'")
        yield machine


def altered(file, *, migration=None, dump_bytes=None):
    copy = file.with_name("altered")
    with ZipFile(file) as source, ZipFile(copy, "w") as target:
        manifest = json.loads(source.read("manifest.json"))
        manifest["migrations"] += [migration] if migration else []
        target.writestr("manifest.json", json.dumps(manifest))
        target.writestr("database.dump", source.read("database.dump")[:dump_bytes])
    return str(copy)


def test_a_refused_or_failed_restore_changes_nothing(backed_up, db):
    def restore(path):
        return refusal(backed_up.run("restore", str(path), "--replace"))

    file = backed_up.file
    assert "--overwrite" in refusal(backed_up.run("backup", str(file)))
    assert "holds data" in refusal(backed_up.run("restore", str(file)))
    assert "newer autopop" in restore(altered(file, migration=["autopop", "9999_later"]))
    assert "pg_restore failed" in restore(altered(file, dump_bytes=-200))
    file.write_bytes(file.read_bytes().replace(b"autopop_team", b"autopop_teem", 1))
    assert "damaged" in restore(file)
    assert db("SELECT name FROM autopop_team") == [("renamed",)]


def test_a_backup_without_its_key_is_never_paired_with_another(backed_up, shared, db, tmp_path):
    key, other = shared[keys.ENCRYPTION_KEY], {keys.ENCRYPTION_KEY: keys.generate()}
    assert key.encode() not in backed_up.file.read_bytes()
    restore = ["restore", str(backed_up.file), "--replace"]
    assert "made without its key" in refusal(backed_up.run(*restore, **other))
    (tmp_path / "key").write_text(f"{key}\n")
    answer(backed_up.run(*restore, "--key-file", str(tmp_path / "key"), **other))
    assert db("SELECT name FROM autopop_team") == [("acme",)]
    assert "typed again" in answer(backed_up.run(*restore, "--lost-key", **other))


def test_an_older_backup_is_migrated(backed_up, db):
    answer(backed_up.run("migrate", "sessions", "zero"))
    answer(backed_up.run("backup", str(backed_up.file), "--overwrite"))
    answer(backed_up.run("restore", str(backed_up.file), "--replace"))
    assert db("SELECT count(*) FROM django_session") == [(0,)]


@contextmanager
def pgbouncer(postgres, mode):
    """Runs the manual's configuration, with each transaction on another session. Yields its address."""
    if not (program := find_pgbouncer()):
        pytest.skip("PgBouncer is not installed: `python scripts/install.py pgbouncer` installs it.")
    folder, port = postgres.socket_folder, free_port()
    (example,) = manual.examples("docs/deployment.md", "ini")
    (folder / "users").write_text('"autopop" ""\n')
    (folder / "pgbouncer.ini").write_text(
        example.replace("db.example.com", str(folder)).replace("= transaction", f"= {mode}")
        + f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nserver_round_robin = 1\n"
        + f"auth_type = trust\nauth_file = {folder}/users\n"
        + ("default_pool_size = 60\n" if mode == "session" else "")
    )
    url = f"postgres://autopop@127.0.0.1:{port}/autopop"

    def is_open():
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    user = folder.stat().st_uid if os.geteuid() == 0 else None  # PgBouncer refuses to run as root.
    with subprocess.Popen([program, "--quiet", folder / "pgbouncer.ini"], user=user) as process:
        try:
            wait_for(is_open)
            yield url
        finally:
            process.kill()


THROUGH_THE_POOLER = """
from django.db import connection
from autopop.models import Message
from autopop.server.database import try_lock
with try_lock("name") as is_taken, connection.cursor() as cursor:
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1"
    held = cursor.execute(locks).fetchone()[0]
    streamed = sum(1 for _ in Message.objects.iterator(chunk_size=1))
    plans = {cursor.execute("SHOW plan_cache_mode").fetchone()[0] for _ in range(30)}
with try_lock("name") as is_taken_again:
    print(connection.is_pooled, is_taken, held > 0, is_taken_again, streamed, *plans)
"""


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_traffic_is_scored_erased_and_backed_up_behind_pgbouncer(
    tmp_path, postgres, shared, db, models, mode
):
    models.behaviour = lambda request: fake.verdict(True)
    direct = {"AUTOPOP_DIRECT_DATABASE_URL": postgres.url} if mode == "transaction" else {}
    with (
        pgbouncer(postgres, mode) as url,
        Installation(tmp_path / "data", **shared | direct | {"DATABASE_URL": url}) as installation,
    ):
        launcher = installation.up()
        with client(launcher.url, installation.python(NEW_TEAM)) as team:
            set_up(team, models, judges=1, max_concurrent=4)
            post(team, "/sources", name="bot")
            post(team, "/datasets/cases/rules", name="all", source="bot", quiet_seconds=0)
            for number in range(1, 6):
                send(team, "bot", f"rest-{number}")
                spans = traces(chat_span(session=f"otlp-{number}", trace=number))
                team.api.post(f"{launcher.url}/v1/traces", json=spans).raise_for_status()
            wait_for(
                lambda: db("SELECT count(*) FROM autopop_evaluationresult WHERE is_latest") == [(20,)],
                explain=lambda: launcher.output,
            )
            assert installation.python(THROUGH_THE_POOLER) == "True True True True 20 force_generic_plan"
            answer(installation.run("backup", str(tmp_path / "backup")))
            post(team, "/sources/bot/erasures", session="rest-1")
            assert len(team.api.get("/datasets/cases/export?format=jsonl").text.splitlines()) == 9
        assert "ERROR" not in launcher.output
        if mode == "transaction":
            with psycopg.connect(url, autocommit=True, prepare_threshold=None) as pooled:
                asked = "SELECT current_setting('synchronous_commit'), count(*) FROM pg_listening_channels()"
                assert {pooled.execute(asked).fetchone() for _ in range(40)} == {("on", 0)}


def test_in_transaction_mode_only_a_web_server_runs_without_a_direct_address(tmp_path, postgres, shared, db):
    with (
        pgbouncer(postgres, "transaction") as url,
        Installation(tmp_path / "data", **shared | {"DATABASE_URL": url}) as installation,
    ):
        for command in (["worker"], ["backup", str(tmp_path / "backup")]):
            assert "Set AUTOPOP_DIRECT_DATABASE_URL" in refusal(installation.run(*command))
        installation.start("web", "--port", "0").wait_until_running().stop()
        db("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        assert "Migrating the database needs" in refusal(installation.run("web", "--port", "0"))
        installation.start(
            "web", "--port", "0", AUTOPOP_DIRECT_DATABASE_URL=postgres.url
        ).wait_until_running()
