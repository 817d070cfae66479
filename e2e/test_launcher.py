import os
import re
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import psycopg
import pytest

from autopop.server import keys
from autopop.server.postgres import PrivatePostgres
from e2e.harness import Installation, is_alive, wait_for


@pytest.fixture
def installation(tmp_path):
    # Too long for a socket's path, and as root out of the postgres user's reach.
    with Installation(tmp_path / "my data's folder" / ("long " * 30).strip()) as installation:
        yield installation


@pytest.fixture
def up(installation, migrated):
    migrated(installation.data_folder)
    return installation.up(AUTOPOP_WEB_PROCESSES="2")


@pytest.fixture
def database_url(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute("CREATE DATABASE shared")
        yield postgres.url.rpartition("/")[0] + "/shared"
        db.execute("DROP DATABASE shared WITH (FORCE)")


def is_healthy(launcher):
    return httpx.get(f"{launcher.url}/healthz", timeout=30, trust_env=False).status_code == 200


def wait_until_gone(processes):
    wait_for(lambda: not any(map(is_alive, processes)), explain=lambda: [*filter(is_alive, processes)])


def wait_for_workers(launcher, name):
    """The processes of a cluster, once it has forked its workers, its monitor and its pusher."""
    wait_for(lambda: (cluster := launcher.child(f"{name} cluster")) and len(cluster.children()) >= 4)
    return launcher.child(f"{name} cluster").children()


def assert_refused(result, reason):
    assert result.returncode == 1
    assert reason in result.stderr
    assert "Traceback" not in result.stderr


def test_stopping_leaves_no_process_and_a_restart_keeps_the_keys_and_the_data(installation, tmp_path):
    assert installation.run("create_team", "acme").returncode == 0
    key_files = [installation.data_folder / name for name in keys.FILES.values()]
    first_keys = [file.read_text() for file in key_files]

    for number in (signal.SIGINT, signal.SIGTERM):
        up = installation.up()
        up.wait_for_output(f"one-time link: {up.url}/")
        if number == signal.SIGINT:  # The other stop may come while the clusters are still loading.
            wait_for_workers(up, "slow")
        processes = up.descendants()
        os.killpg(up.process.pid, number)  # as a terminal does
        assert up.process.wait(30) == 0
        wait_until_gone(processes)
        assert len(up.output.splitlines()) == 2, up.output

    assert re.fullmatch(r"\S+\n", installation.run("create_key", "acme").stdout)
    assert [file.read_text() for file in key_files] == first_keys
    assert {stat.S_IMODE(file.stat().st_mode) for file in key_files} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (tmp_path, installation.data_folder)} == {0o700}


def test_a_crashed_child_is_replaced_and_leaves_no_orphan(up):
    wait_for_workers(up, "quick")
    for label in ("web server", "quick cluster", "database"):
        child = up.child(label)
        family = [child, *child.children(recursive=True)]
        child.kill()
        wait_until_gone(family)
        wait_for(lambda label=label: up.child(label))
        wait_for(lambda: is_healthy(up))

    # An idle worker dies holding its cluster's queue, which only a new cluster cures.
    workers = wait_for_workers(up, "slow")
    min(workers, key=lambda worker: worker.pid).kill()
    wait_until_gone(workers)
    wait_for_workers(up, "slow")


def test_a_start_after_kill_9_just_works(installation, up):
    port = up.url.rpartition(":")[2]

    for victims in ("the launcher", "everything", "all but PostgreSQL and some workers"):
        workers = wait_for_workers(up, "slow")
        processes = up.descendants()
        postgres = up.child("database")
        spared = {"the launcher": processes, "everything": []}.get(victims, [postgres, *workers])
        up.process.send_signal(signal.SIGSTOP)  # so that it tidies nothing up
        for process in set(processes) - set(spared):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        up.process.kill()

        up = installation.up("--port", port)
        assert not any(map(is_alive, processes)), victims


def test_a_second_up_on_the_same_data_is_refused(server):
    assert_refused(server.run("up", "--port", "0"), f"(process {server.launcher.process.pid}) is already")
    assert is_healthy(server)


def test_a_refused_host_name_is_logged_with_its_cure(server):
    answer = httpx.get(f"{server.url}/healthz", headers={"Host": "other.example"}, trust_env=False)
    assert answer.status_code == 400
    server.launcher.wait_for_output(r"'other\.example'.*AUTOPOP_BASE_URL")


def test_a_taken_port_is_named(installation, migrated):
    migrated(installation.data_folder)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_refused(installation.run("up", "--port", str(port)), f"Port {port} is already in use")
    assert not (installation.data_folder / "postgres" / "postmaster.pid").exists()


def test_commands_reach_the_database_of_a_running_up(server, team):
    assert team.name in server.run("dbshell", input="SELECT name FROM autopop_team;").stdout
    assert_refused(server.run("create_team", team.name), "CommandError")
    assert_refused(server.run("create_key", "nobody"), "There is no team 'nobody'")


def test_the_database_is_durable_and_listens_on_no_port(server):
    show = "from django.db import connection; print(*connection.cursor().execute('SHOW {}').fetchone())"
    assert server.python(show.format("fsync")) == "on"
    assert server.python(show.format("listen_addresses")) == ""
    assert server.python(show.format("idle_in_transaction_session_timeout")) == "15s"


@pytest.mark.parametrize("arguments", [["--help"], ["migrate", "--help"], ["makemigrations", "--dry-run"]])
def test_help_and_checks_make_no_data_folder(installation, arguments):
    result = installation.run(*arguments)
    assert result.returncode == 0
    assert result.stderr == ""
    assert not installation.data_folder.exists()


def test_webs_and_workers_may_all_start_at_once_on_a_blank_database(database_url, installation):
    installation.environment["DATABASE_URL"] = database_url
    assert_refused(installation.run("web", "--port", "0"), "Set AUTOPOP_SECRET_KEY and AUTOPOP_ENCRYPTION")

    installation.environment |= {name: keys.generate() for name in keys.FILES}
    webs = [installation.start("web", "--port", "0") for _ in range(2)]
    worker = installation.start("worker")

    for web in webs:
        web.wait_until_running().wait_for_output("one-time link")
    wait_for_workers(worker, "quick")
    assert not any("Traceback" in launcher.output for launcher in [*webs, worker])
    assert not installation.data_folder.exists()


def test_up_on_a_database_url_starts_no_server_of_its_own(database_url, installation):
    assert is_healthy(installation.up(DATABASE_URL=database_url))
    assert not (installation.data_folder / "postgres").exists()
    assert_refused(installation.run("create_team", "acme"), "runs on a DATABASE_URL")


@pytest.mark.parametrize(
    ("options", "afterwards", "reason"),
    [
        ("ENCODING 'SQL_ASCII' TEMPLATE template0", "SELECT", "needs UTF8"),
        ("", 'ALTER COLLATION "und-x-icu" RENAME TO hidden', "built with ICU"),
    ],
)
def test_a_database_that_cannot_match_text_is_refused(
    installation, postgres, database_url, options, afterwards, reason
):
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute("DROP DATABASE shared")
        db.execute(f"CREATE DATABASE shared {options}")
    with psycopg.connect(database_url) as db:
        db.execute(afterwards)
    assert_refused(installation.run("up", "--port", "0", DATABASE_URL=database_url), reason)


def test_a_killed_web_process_is_logged_and_replaced(up):
    wait_for(lambda: len(up.web_workers()) == 2)
    victim = up.web_workers()[0]
    victim.kill()
    up.wait_for_output(rf"{victim.pid}.*SIGKILL")
    wait_for(lambda: len(set(up.web_workers()) - {victim}) == 2)
    assert is_healthy(up)


def test_requests_pass_a_frozen_web_process(up):
    wait_for(lambda: len(up.web_workers()) == 2)
    for worker in up.web_workers():
        worker.suspend()
        try:
            assert is_healthy(up)
        finally:
            worker.resume()


def test_a_request_in_progress_is_answered_after_sigterm(installation, up):
    installation.run("create_team", "acme")
    key = installation.run("create_key", "acme").stdout.strip()
    url = PrivatePostgres(installation.data_folder).url
    with psycopg.connect(url) as db, ThreadPoolExecutor() as pool:
        db.execute("LOCK autopop_dataset")
        headers = {"Authorization": f"Bearer {key}"}
        answer = pool.submit(httpx.get, f"{up.url}/api/v1/datasets", headers=headers, trust_env=False)
        wait_for(lambda: len(up.web_workers()) == 2)
        webs = up.web_workers()
        wait_for(lambda: db.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        up.process.terminate()
        wait_for(lambda: not all(map(is_alive, webs)))  # The idle one has obeyed.
        db.rollback()
        assert answer.result().status_code == 200
    assert up.process.wait(30) == 0


@pytest.mark.parametrize("setting", ["WEB_PROCESSES=0", "MAX_REQUEST_BYTES=64MB", "LOG_LEVEL=verbose"])
def test_a_bad_setting_is_named(installation, setting):
    name, value = f"AUTOPOP_{setting}".split("=")
    assert_refused(installation.run("up", AUTOPOP_MAX_COLUMNS="", **{name: value}), f"{name} must be")


def test_each_cluster_has_its_own_number_of_workers(server):
    server.python("from autopop.server import heartbeats")
    count = "print(*sorted(heartbeats.alive().values_list('cluster', 'workers')))"
    wait_for(lambda: server.python(count) == "('quick', 3) ('slow', 4)", explain=lambda: server.python(count))
