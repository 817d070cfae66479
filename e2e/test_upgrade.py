"""What each earlier release stored must open, and must take more traffic. `upgrade/record.py` records one."""

import gzip
import json
from types import SimpleNamespace
from unittest.mock import ANY

import psycopg
import pytest

from autopop.server.postgres import PrivatePostgres
from e2e.harness import Installation, wait_for
from e2e.upgrade.record import RELEASES, SETTINGS, Client
from e2e.upgrade.traffic import chat, export, long, root, step, trace_number, turns

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


@pytest.fixture(scope="module", params=sorted(RELEASES.glob("*.zip")), ids=lambda backup: backup.stem)
def upgraded(request, tmp_path_factory):
    """The tests share it, so each changes only sessions of its own."""
    recorded = json.loads(gzip.decompress(request.param.with_suffix(".json.gz").read_bytes()))
    with Installation(tmp_path_factory.mktemp("upgraded"), **SETTINGS) as installation:
        restored = installation.run("restore", "--lost-key", str(request.param))
        assert restored.returncode == 0, restored.stderr
        url = installation.up().url
        client = Client(url, installation.run("create_key", "upgrade").stdout.strip())
        database_url = PrivatePostgres(installation.data_folder).url
        with client.http, psycopg.connect(database_url, autocommit=True) as database:
            yield SimpleNamespace(client=client, sql=database.execute, opened=client.everything(), **recorded)


@pytest.fixture
def client(upgraded):
    return upgraded.client


def as_known_to(old, new):
    """A later release may add keys to an answer."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_known_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_known_to, old, new))
    return new


def texts(client, session):
    messages = client.session(session)["messages"]
    return [f"{m['role'][0]}:{m['content']}" for m in messages if m["role"] != "system"]


def steps(client, session, number):
    return client.steps(f"{trace_number(session, number):032x}")["steps"]


def tables_holding(upgraded, text):
    """Bytes read as hexadecimal digits."""
    query = "SELECT FROM {} AS record WHERE strpos(record::text, %s) + strpos(record::text, %s) > 0"
    tables = [table for (table,) in upgraded.sql(TABLES)]
    return [each for each in tables if upgraded.sql(query.format(each), [text, text.encode().hex()]).rowcount]


@pytest.mark.parametrize("kind", ["sessions", "steps", "rows", "results"])
def test_everything_reads_as_it_did(upgraded, kind):
    old, new = upgraded.shown[kind], upgraded.opened[kind]
    assert {key: as_known_to(old.get(key), value) for key, value in new.items()} == old != {}


def test_a_resend_changes_nothing(upgraded, client):
    def stored():
        # A trace with no conversation is deleted after some hours, so its resend may be stored anew.
        tables = (
            "message",
            "trace t JOIN autopop_span s ON s.trace_id = t.id WHERE session_id > 0",
            "rowversion",
        )
        return [upgraded.sql(f"SELECT count(*) FROM autopop_{table}").fetchone()[0] for table in tables]

    wait_for(lambda: not upgraded.sql("SELECT FROM autopop_purge").rowcount)
    client.catch_up("before-resend", rows=3)
    messages, spans, versions = stored()
    for request in upgraded.requests:
        client.send(*request)
    client.catch_up("after-resend", rows=3)
    # Catching up adds two messages, and a row in each dataset.
    assert stored() == [messages + 2, spans, versions + 3]


def test_a_rule_still_leaves_out_the_traffic_from_before_it(client):
    client.catch_up("after-upgrade", rows=3)
    rows = client.items("/sources/bot/rows?session=untouched")
    assert {row["dataset"] for row in rows} == {"turns", "chats"}


def test_a_source_that_was_deleted_is_purged(upgraded):
    wait_for(lambda: not upgraded.sql("SELECT FROM autopop_purge").rowcount)
    assert tables_holding(upgraded, "deleted inner") == []


def test_a_late_span_joins_its_trace(client):
    before = steps(client, "split", 1)
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "log",
        "gen_ai.tool.call.result": "ok",
    }
    client.send(*export(step("split", 1, tool, id=4, parent=1)))
    assert steps(client, "split", 1) == [*before, ANY]


def test_a_late_span_in_the_middle_of_a_session_adds_no_message(upgraded, client):
    ids = """SELECT m.id FROM autopop_message m JOIN autopop_session s ON s.id = session_id
        WHERE s.external_id = 'late' AND NOT retired ORDER BY 1"""
    before = upgraded.sql(ids).fetchall()
    client.send(*export(root("late", 2, id=2, parent=1)))
    assert upgraded.sql(ids).fetchall() == before != []


def test_a_late_root_gives_a_waiting_trace_its_session(client):
    client.send(*export(root("waiting", 1)))
    assert texts(client, "waiting") == turns("waiting", 1)


def test_a_trace_that_a_late_root_moves_keeps_its_steps(client):
    [before] = steps(client, "moving", 1)
    client.send(*export(root("moving", 1)))
    assert texts(client, "moving") == turns("moving", 1)
    assert steps(client, "moving", 1) == [before | {"depth": 1}]


def test_a_late_turn_takes_the_place_of_one_that_was_filled_in(client):
    client.send(*chat("filled", [1, 2])[0])
    assert texts(client, "filled") == turns("filled", 1, 2, 3, 4)


@pytest.mark.parametrize(
    ("session", "numbers"),
    [
        ("resent", [1, 2, 3, 4, 5, 6]),
        ("trimmed", [4, 5]),
        ("unlinked", [4]),
        ("regenerated", [4]),
        ("templated", [1, 2, 3]),
        ("loop", [3]),
        ("logged", [1, 2]),
        ("numbers", [1, 2]),
        ("posted", [1, 2, 3]),
        ("posted-first", [1, 2, 3, 4]),
        ("posted-between", [1, 2, 3, 4]),
        ("posted-last", [3, 4]),
    ],
)
def test_a_new_turn_follows_the_old_ones(client, session, numbers):
    before = texts(client, session)
    client.send(*chat(session, numbers)[0])
    assert texts(client, session) == before + turns(session, numbers[-1])


@pytest.mark.parametrize("session", ["quiet", "quiet-loop", "quiet-mixed"])
def test_a_new_turn_does_not_hand_old_ones_to_a_rule_made_after_them(client, session):
    client.send(*chat(session, [9])[0])
    client.catch_up(f"after-{session}", rows=3)
    rows = client.items(f"/sources/bot/rows?session={session}")
    assert [row["turn"] for row in rows if row["dataset"] == "late"] == [
        client.session(session)["turn_count"]
    ]


def test_erasure_leaves_no_text_of_an_old_session(upgraded, client):
    assert tables_holding(upgraded, "secret inner")
    client.post("/sources/bot/erasures", session="secret")
    assert tables_holding(upgraded, "secret inner") + tables_holding(upgraded, "secret question") == []


def test_erasure_leaves_the_texts_that_another_old_session_shares(client):
    client.post("/sources/bot/erasures", session="twin")
    assert long("A shared instruction") in json.dumps(steps(client, "inner", 1))


@pytest.mark.parametrize("dataset", ["turns", "chats"])
def test_a_snapshot_holds_the_old_rows_that_were_current(client, dataset):
    def read(query):
        return {row["id"]: row["cells"] for row in client.items(f"/datasets/{dataset}/rows{query}")}

    client.catch_up(f"before-snapshot-of-{dataset}", rows=3)
    client.post(f"/datasets/{dataset}/snapshots", name="v1")
    before = read("")
    edited, deleted, *_ = before
    client.post(f"/datasets/{dataset}/rows/update", ids=[edited], cells={"output": "Edited"})
    client.post(f"/datasets/{dataset}/rows/delete", ids=[deleted])
    assert read("?snapshot=v1") == before != read("")
