import csv
from io import StringIO

import pytest

from autopop.datasets import bulk_edits
from autopop.datasets.rows import add_rows, delete_rows, edit_rows
from autopop.maintenance.columns import remove_column
from autopop.models import RowOrigin
from tests.helpers.api import CHAT
from tests.helpers.uploading import started

COLUMNS = "/datasets/cases/columns"


def add(dataset, *rows):
    add_rows(dataset=dataset, rows=[(cells, None) for cells in rows], origin=RowOrigin.API)
    dataset.refresh_from_db()


def cells(api):
    return [row["cells"] for row in api.items("/datasets/cases/rows")]


def test_a_column_leaves_every_row_and_the_list_of_columns(api, dataset, monkeypatch):
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", 2)
    add(dataset, *[{"output": "a", "a/b c": "x"}] * 5, {"output": "b"})
    assert api("DELETE", f"{COLUMNS}/a%2Fb%20c", status=200)["changed"] == 5
    assert cells(api) == [{"output": "a"}] * 5 + [{"output": "b"}]
    assert api("GET", "/datasets/cases")["columns"] == ["output"]
    assert dataset.team.audit_entries.latest("pk").after == {"removed_column": "a/b c"}
    assert "column" in api.refusal(404, "DELETE", f"{COLUMNS}/a%2Fb%20c")


def test_rows_that_get_the_column_during_its_removal_lose_it_too(api, dataset, monkeypatch):
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", 2)
    add(dataset, *[{"output": "a", "note": "x"}] * 3)
    cursor = remove_column(dataset, "note", seconds=0).cursor
    edit_rows(dataset=dataset, rows=dataset.rows.all(), changes={"note": "again"})
    add(dataset, {"output": "a", "note": "late"})
    remove_column(dataset, "note", cursor=cursor)
    assert cells(api) == [{"output": "a"}] * 4


def test_only_older_runs_export_the_column_and_their_scores_stand(api, dataset, make_config, drain):
    config = make_config(dataset, auto_run_on_append=False)
    add(dataset, {"note": "x", "output": "Sorry"})

    def run():
        made = api("POST", "/datasets/cases/configs/checks/runs", {"type": "full"})
        drain(after=1)
        return made["id"]

    def exported(run_id):
        text = api.send("GET", f"/runs/{run_id}/export").getvalue().decode("utf-8-sig")
        return [line[1:3] for line in csv.reader(StringIO(text))]

    before = run()
    api("DELETE", f"{COLUMNS}/note", status=200)
    assert api("GET", f"/datasets/cases/configs/{config}/summary")["evaluators"]["polite"]["passed"] == 1
    drain(after=1)
    assert exported(run()) == [["output", "evaluator"], ["Sorry", "polite"]]
    assert exported(before) == [["note", "output"], ["x", "Sorry"]]


def test_a_rule_stops_filling_the_column_and_goes_on_refreshing_its_rows(
    api, dataset, make_rule, send, drain
):
    make_rule(dataset=dataset)
    send("s1", CHAT)
    drain()
    assert api("DELETE", f"{COLUMNS}/metadata", status=200)["column"]["rules"] == ["rule"]
    send("s1", [CHAT[0], {"role": "assistant", "content": "Regenerated"}])
    send("s2", CHAT)
    drain()
    assert [row["output"] for row in cells(api)] == ["Regenerated", CHAT[1]["content"]]
    assert "metadata" not in api("GET", "/datasets/cases")["columns"]


def test_an_edited_row_stays_edited(api, dataset):
    add(dataset, {"output": "a"})
    edit_rows(dataset=dataset, rows=dataset.rows.all(), changes={"note": "x"})
    api("DELETE", f"{COLUMNS}/note", status=200)
    assert dataset.rows.get().edited


def test_a_restored_row_does_not_bring_the_column_back(api, dataset, drain):
    started(dataset, "id,note\n1,x\n2,y\n")
    drain()
    delete_rows(dataset=dataset, rows=dataset.rows.filter(key="1"))
    api("DELETE", f"{COLUMNS}/note", status=200)
    started(dataset, "id\n1\n", restore=True)
    drain()
    assert cells(api) == [{"id": "1"}, {"id": "2"}]


def test_each_column_names_what_fills_and_reads_it(
    api, dataset, make_rule, make_config, make_evaluator, provider
):
    add(dataset, {"input": "a", "reply": {"text": "b"}, "note": "c"})
    make_rule(dataset=dataset, mapping={"input": "input", "reply": "output"})
    make_config(dataset, (make_evaluator(), {"output": "reply.text"}))
    replay = {"name": "replay", "evaluators": [{"evaluator": "polite"}]}
    api("POST", "/datasets/cases/configs", replay | {"candidate": {"provider": "models", "model": "m"}})
    found = {
        each["name"]: (each["rules"], [tuple(use.values()) for use in each["inputs"]])
        for each in api("GET", COLUMNS)["columns"]
    }
    assert found == {
        "input": (["rule"], [("replay", None, "input", "input")]),
        "reply": (["rule"], [("checks", "polite", "output", "reply.text")]),
        "note": ([], []),
    }


@pytest.mark.parametrize(("row", "cause"), [({"a": 1}, "only column"), ({"a": 1, "b": 2}, "The rule rule")])
def test_the_only_column_of_a_dataset_or_of_a_rule_stays(api, dataset, make_rule, row, cause):
    make_rule(dataset=dataset, mapping={"a": "input"})
    add(dataset, row)
    assert cause in api.refusal(422, "DELETE", f"{COLUMNS}/a")["column"]
    assert cells(api) == [row]
