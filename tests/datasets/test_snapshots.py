import csv
import gzip
import io
import json

import openpyxl
import pyarrow.parquet as pq
import pytest

from autopop.evaluation.evaluators import save_evaluator
from autopop.maintenance import retention
from autopop.models import Alert, HourlyRollup, Session, Snapshot
from tests.helpers.chats import chat, last_row, turns
from tests.helpers.erasing import columns_holding

D = "/datasets/cases"


@pytest.fixture
def changed(api, dataset, add_outputs):
    """The snapshot v1, and the ids of a row that has since been edited, one deleted, and one added."""
    edited, deleted, gone = add_outputs(dataset, "sorry", "so sorry", "gone before")
    api("DELETE", f"{D}/rows/{gone}")
    api("POST", f"{D}/snapshots", {"name": "v1"})
    api("PATCH", f"{D}/rows/{edited}", {"cells": {"output": "no", "later": 1}})
    api("DELETE", f"{D}/rows/{deleted}")
    return edited, deleted, *add_outputs(dataset, "new")


def outputs(api, query="snapshot=v1"):
    return [row["cells"]["output"] for row in api.items(f"{D}/rows?{query}")]


def run_v1(api, **body):
    return api("POST", f"{D}/configs/checks/runs", {"type": "full", "snapshot": "v1", **body})


def verdicts(api, run):
    return [(each["row_id"], each["passed"]) for each in api.items(f"/runs/{run['id']}/results")]


def test_a_name_is_used_once_until_its_snapshot_is_deleted(api, changed):
    api.refusal(409, "POST", f"{D}/snapshots", {"name": "v1"})
    api("DELETE", f"{D}/snapshots/v1")
    api.refusal(404, "GET", f"{D}/snapshots/v1")
    api("POST", f"{D}/snapshots", {"name": "v1"})
    assert outputs(api) == ["no", "new"]
    assert [each["name"] for each in api.items(f"{D}/snapshots")] == ["v1"]


def test_making_one_writes_only_itself_and_its_audit_entry(
    api, dataset, add_outputs, django_assert_max_num_queries
):
    add_outputs(dataset, *"abc")
    with django_assert_max_num_queries(20) as queries:
        api("POST", f"{D}/snapshots", {"name": "v1"})
    inserted = [each["sql"].split()[2] for each in queries if each["sql"].startswith("INSERT")]
    assert inserted == ['"autopop_snapshot"', '"autopop_auditentry"']


def test_making_and_deleting_one_are_in_the_audit_log(api, changed):
    api("DELETE", f"{D}/snapshots/v1")
    entries = [(each["action"], each["subject"]) for each in api.items("/audit?kind=snapshot")]
    assert entries == [("snapshot.deleted", "cases/v1"), ("snapshot.created", "cases/v1")]


@pytest.mark.parametrize("name", ["", "v2", "%00"])
@pytest.mark.parametrize("path", ["rows", "export", "rows/1"])
def test_an_unknown_or_empty_name_never_falls_back_to_the_current_rows(api, changed, path, name):
    assert "snapshot" in api.refusal(422, "GET", f"{D}/{path}?snapshot={name}")


def test_another_datasets_snapshot_is_unknown(api, changed, make_dataset):
    make_dataset("other")
    assert "snapshot" in api.refusal(422, "GET", "/datasets/other/rows?snapshot=v1")


def test_one_row_reads_as_the_snapshot_holds_it(api, changed):
    edited, deleted, added = changed
    assert api("GET", f"{D}/rows/{deleted}?snapshot=v1")["cells"] == {"output": "so sorry"}
    assert api("GET", f"{D}/rows/{edited}/history?snapshot=v1")["cells"] == {"output": "sorry"}
    assert len(api.items(f"{D}/rows/{edited}/versions?snapshot=v1")) == 1
    api.refusal(404, "GET", f"{D}/rows/{added}?snapshot=v1")


def test_a_change_that_names_a_snapshot_is_refused(api, changed):
    cells = {"cells": {"output": "changed"}}
    for method, path, body in [
        ("POST", "rows", {"rows": [cells]}),
        ("PATCH", f"rows/{changed[0]}", cells),
        ("DELETE", f"rows/{changed[0]}", b""),
        ("POST", "rows/update", {"all": True, **cells}),
        ("POST", "rows/delete", {"all": True}),
        ("POST", "rows/erase", {"all": True}),
        ("DELETE", "columns/output", b""),
        ("GET", "columns", b""),
    ]:
        assert "cannot change" in api.refusal(422, method, f"{D}/{path}?snapshot=v1", body)["snapshot"]
    api.refusal(422, "DELETE", f"{D}?snapshot=v1")
    assert outputs(api, "") == ["no", "new"]


def test_a_search_reads_the_snapshots_cells_and_columns(api, changed):
    assert outputs(api, "snapshot=v1&q=sorry") == ["sorry", "so sorry"]
    assert outputs(api, "snapshot=v1&q=new") == []
    assert outputs(api, "snapshot=v1&by=column.output&group=sorry") == ["sorry"]
    assert "column" in api.refusal(422, "GET", f"{D}/rows?snapshot=v1&q=1&column=later")


@pytest.mark.parametrize("search", ["outcome=failed", "by=outcome.polite&group=failed"])
def test_a_search_by_score_says_that_a_snapshot_has_none(api, dataset, changed, make_config, search):
    make_config(dataset)
    assert "holds no scores" in api("GET", f"{D}/rows?snapshot=v1&{search}", status=422)["detail"]


READERS = {
    "csv": lambda file: list(csv.DictReader(io.StringIO(file.decode("utf-8-sig")))),
    "jsonl&gzip=true": lambda file: [
        json.loads(line)["cells"] for line in gzip.decompress(file).splitlines()
    ],
    "parquet": lambda file: pq.read_table(io.BytesIO(file)).to_pylist(),
    "xlsx": lambda file: [
        dict(zip(rows[0], row, strict=False))
        for rows in [list(openpyxl.load_workbook(io.BytesIO(file)).active.values)]
        for row in rows[1:]
    ],
}


@pytest.mark.parametrize("format", READERS)
def test_an_export_holds_the_snapshots_rows_and_columns(api, changed, format):
    rows = READERS[format](api.send("GET", f"{D}/export?snapshot=v1&format={format}").getvalue())
    assert [row["output"] for row in rows] == ["sorry", "so sorry"]
    assert "later" not in rows[0]


def test_a_whole_history_stays_when_its_conversation_is_rewritten_and_expires(
    api, dataset, source, make_rule, send, drain
):
    make_rule(dataset=dataset)
    send("s", turns(15))
    drain()
    paths = [f"rows/{last_row(dataset).pk}/history?", "export?format=openai&"]
    before = [api.send("GET", f"{D}/{path}").getvalue() for path in paths]
    api("POST", f"{D}/snapshots", {"name": "v1"})
    send("s", turns(15)[:2] + turns(14, first="Something else"))
    api("PATCH", "/sources/bot", {"retention_days": 1})
    drain()
    drain(2 * 24 * 3600)
    retention.apply(source_id=source.pk)
    assert not Session.objects.exists()
    assert [api.send("GET", f"{D}/{path}snapshot=v1").getvalue() for path in paths] == before
    assert b"I want a refund" in before[0]


@pytest.mark.parametrize("cause", ["retention", "deletion"])
def test_rows_and_exports_keep_the_id_of_a_session_that_is_gone(
    api, dataset, source, make_rule, send, drain, cause
):
    def read():
        ids = [row["session_id"] for row in api.items(f"{D}/rows?snapshot=v1")]
        return ids, api.send("GET", f"{D}/export?snapshot=v1").getvalue()

    make_rule(dataset=dataset)
    send("held-chat", chat("Hi", "Hello"))
    drain()
    api("POST", f"{D}/snapshots", {"name": "v1"})
    before = read()
    send("later-chat", chat("Hi", "Bye"))
    if cause == "retention":
        api("PATCH", "/sources/bot", {"retention_days": 1})
        drain()
        drain(2 * 24 * 3600)
        retention.apply(source_id=source.pk)
    else:
        drain()
        api("DELETE", "/sources/bot")
    assert read() == before
    assert [row["session_id"] for row in api.items(f"{D}/rows")] == [None, None]
    assert [row.former_session for row in dataset.current_rows()] == ["held-chat", ""]


@pytest.mark.parametrize(
    "request_", [("POST", "/erasures", {"user": "u1"}), ("DELETE", f"{D}/snapshots/v1")], ids=lambda r: r[0]
)
def test_a_kept_session_id_goes_with_its_user_or_its_snapshot(api, dataset, make_rule, send, drain, request_):
    make_rule(dataset=dataset)
    send("held-chat", chat("Hi", "Hello"), user="u1")
    drain()
    api("POST", f"{D}/snapshots", {"name": "v1"})
    api("DELETE", "/sources/bot")
    drain()
    assert columns_holding("held-chat")
    api.send(*request_)
    assert columns_holding("held-chat") == []


def test_masking_what_is_there_reaches_rows_that_only_a_snapshot_holds(api, dataset, add_outputs, drain):
    edited, deleted, _ = add_outputs(dataset, *["Write to ada@example.com"] * 3)
    api("POST", f"{D}/snapshots", {"name": "v1"})
    api("PATCH", f"{D}/rows/{edited}", {"cells": {"output": "no"}})
    api("DELETE", f"{D}/rows/{deleted}")
    api("PATCH", D, {"masks": ["email"], "mask_existing": True})
    drain()
    assert outputs(api) == ["Write to [email]"] * 3
    assert columns_holding("ada@example.com") == []


def test_erasing_a_user_reaches_rows_that_only_a_snapshot_holds(api, dataset, make_rule, send, drain):
    make_rule(dataset=dataset)
    send("s1", chat("Hi", "A private matter"), user="u1")
    send("s2", chat("Hi", "Hello"), user="u2")
    drain()
    api("POST", f"{D}/snapshots", {"name": "v1"})
    api("POST", f"{D}/rows/delete", {"all": True}, status=200)
    api("POST", "/erasures", {"user": "u1"}, status=200)
    assert outputs(api) == ["Hello"]
    assert api("GET", f"{D}/snapshots/v1")["erased_count"] == 1
    assert columns_holding("A private matter") == []


def test_a_run_scores_the_versions_that_the_snapshot_holds(api, dataset, changed, make_config, drain):
    make_config(dataset, auto_run_on_append=False)
    run = run_v1(api)
    drain()
    assert run["snapshot"] == "v1"
    assert verdicts(api, run) == [(changed[0], True), (changed[1], True)]


def test_a_run_takes_its_snapshot_from_the_query_too(api, dataset, changed, make_config):
    make_config(dataset)
    path = f"{D}/configs/checks/runs?snapshot="
    assert api("POST", f"{path}v1", {"type": "full"})["snapshot"] == "v1"
    assert "snapshot" in api.refusal(422, "POST", path, {"type": "full"})
    assert "different" in api.refusal(422, "POST", f"{path}v1", {"snapshot": "v2"})["snapshot"]


def test_a_delta_run_of_a_snapshot_is_refused(api, dataset, changed, make_config):
    make_config(dataset)
    body = {"type": "delta", "snapshot": "v1"}
    assert "full" in api.refusal(422, "POST", f"{D}/configs/checks/runs", body)["type"]


def test_a_run_leaves_scores_summaries_tags_and_alerts_alone(
    api, make_rule, dataset, make_config, make_evaluator, send, drain
):
    make_rule(dataset=dataset)
    evaluator = make_evaluator()
    make_config(dataset, (evaluator, None, [{"when": "failed", "tag": "look"}]))
    send("s1", chat("Hi", "sorry"))
    drain()
    api("POST", f"{D}/snapshots", {"name": "v1"})
    save_evaluator(evaluator, kind="contains", settings={"text": "absent"})

    def state():
        pages = ["rows", "configs/checks/summary", "configs/checks/trend", "configs/checks/outlook"]
        stored = [Session.objects.values("tags"), Alert.objects.values(), HourlyRollup.objects.values()]
        return [api("GET", f"{D}/{page}") for page in pages], [list(each) for each in stored]

    before, run = state(), run_v1(api)
    drain()
    assert [passed for _, passed in verdicts(api, run)] == [False]
    assert state() == before


def test_a_waiting_run_of_a_snapshot_does_not_stand_in_for_the_current_rows(
    api, dataset, make_config, add_outputs, drain
):
    make_config(dataset, auto_run_on_append=False)
    add_outputs(dataset, "sorry")
    api("POST", f"{D}/snapshots", {"name": "v1"})
    run_v1(api)
    api("POST", f"{D}/configs/checks/runs", {"type": "delta"})
    drain()
    assert api("GET", f"{D}/configs/checks/summary")["unscored"] == 0


def test_a_rescore_keeps_to_the_snapshot_even_once_that_is_deleted(api, dataset, changed, make_config, drain):
    make_config(dataset, auto_run_on_append=False)
    run = run_v1(api)
    api("DELETE", f"{D}/snapshots/v1")
    drain()
    again = api("POST", f"/runs/{run['id']}/rescore", {})
    drain()
    assert verdicts(api, again) == verdicts(api, run) != []
    assert api("GET", f"{D}/configs/checks/summary")["unscored"] == 2


def test_a_retry_keeps_to_the_snapshot(api, dataset, changed, make_config, make_evaluator, drain):
    make_config(dataset, (make_evaluator(), {"output": "later"}), auto_run_on_append=False)
    run = run_v1(api)
    drain()
    api(
        "PATCH",
        f"{D}/configs/checks",
        {"evaluators": [{"evaluator": "polite", "column_mapping": {"output": "output"}}]},
    )
    again = api("POST", f"/runs/{run['id']}/retry")
    drain()
    assert verdicts(api, again) == [(changed[0], True), (changed[1], True)]


def test_a_runs_export_has_a_column_that_was_removed_before_the_run(
    api, dataset, changed, make_config, drain
):
    make_config(dataset, auto_run_on_append=False)
    api("DELETE", f"{D}/columns/output", status=200)
    run = run_v1(api)
    drain()
    rows = READERS["csv"](api.send("GET", f"/runs/{run['id']}/export").getvalue())
    assert [row["output"] for row in rows] == ["sorry", "so sorry"]


def test_deleting_a_dataset_deletes_its_snapshots(api, dataset, changed, make_config):
    make_config(dataset)
    run_v1(api)
    api("DELETE", f"{D}/snapshots/v1")
    api("POST", f"{D}/snapshots", {"name": "v2"})
    api("DELETE", D)
    assert not Snapshot._base_manager.exists()
