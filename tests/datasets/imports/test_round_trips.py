"""Autopop's own exports, imported again."""

import csv
import json
from io import BytesIO, StringIO

import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopop.datasets.export_format import guarded, unguarded
from autopop.datasets.exports.contents import of_rows
from autopop.datasets.exports.download import ExportOptions, download
from autopop.datasets.rows import add_rows, delete_rows, edit_rows
from autopop.datasets.search import RowSearch
from autopop.maintenance.erasure import erase_session
from autopop.models import RowOrigin
from autopop.runs.export import of_results
from autopop.runs.result_search import ResultSearch
from tests.helpers.uploading import HELLO, cells, parquet, said

formats = pytest.mark.parametrize("format", ["csv", "xlsx", "jsonl", "parquet", "csv.gz"])
AWKWARD = [
    ({"output": "- unplug it\r\n- wait", "=sum": "'=1+1", " key": "a;=b\n'@c"}, "-k"),
    ({"output": "'tis", "key": "mine", "row_id": "7", "n": 0.1 + 0.2, "ok": True}, None),
    ({"output": '{"a":1}', "n": "007", "ok": None, "history": HELLO}, None),
    ({"output": "", "n": 10**20, "ok": "true", "history": {"_x0041_": "\x01"}}, "k2"),
    ({"output": "same", "n": 1.0}, None),
    ({"output": "same", "n": 1.0}, None),
    ({"output": "long " * 9000 + "one", "history": HELLO * 900}, None),
    ({"output": "long " * 9000 + "two"}, None),
]


def downloaded(export, format):
    options = ExportOptions(format=format.removesuffix(".gz"), gzip=".gz" in format)
    return b"".join(download(export, options, team_id=0))


def exported(dataset, format):
    return downloaded(of_rows(dataset, RowSearch(dataset, {})), format)


def contents(dataset):
    """As JSON, because to Python 1, 1.0 and true are equal."""
    return json.dumps(list(dataset.current_rows().values_list("key", "version__cells")), sort_keys=True)


@pytest.fixture
def filled(dataset, make_rule, make_config, send, drain):
    make_rule(dataset=dataset)
    make_config(dataset)
    add_rows(dataset=dataset, rows=AWKWARD, origin=RowOrigin.API)
    send("s1", HELLO * 2, metadata={"plan": "pro"})
    drain()
    dataset.refresh_from_db()
    return dataset


@formats
def test_an_export_adds_nothing_to_its_own_dataset(load, filled, format):
    before = contents(filled)
    job = load(filled, exported(filled, format), f"a.{format}")
    assert job.errors == []
    assert job.imported == 0
    assert job.duplicates == 10
    assert contents(filled) == before


@formats
def test_an_export_gives_a_new_dataset_the_same_rows_once(load, filled, make_dataset, format):
    copy, file = make_dataset("copy"), exported(filled, format)
    assert [load(copy, file, f"a.{format}").imported for _ in range(2)] == [10, 0]
    assert contents(copy) == contents(filled)
    assert load(filled, exported(copy, format), f"a.{format}").imported == 0


@formats
def test_a_runs_export_gives_each_row_once(
    load, dataset, make_dataset, make_config, make_evaluator, drain, format
):
    config = make_config(dataset, make_evaluator("a"), make_evaluator("b"))
    add_rows(dataset=dataset, rows=AWKWARD, origin=RowOrigin.API)
    drain()
    file = downloaded(of_results(config.runs.get(), ResultSearch()), format)
    assert load(dataset, file, f"a.{format}").imported == 0
    load(copy := make_dataset("copy"), file, f"a.{format}")
    assert cells(copy) == cells(dataset)


@formats
def test_an_erased_row_does_not_come_back_from_an_export(load, filled, source, make_dataset, format):
    file = exported(filled, format)
    erase_session(source, "s1")
    for dataset in (filled, make_dataset("copy")):
        assert load(dataset, file, f"a.{format}", restore=True, update=True).erased == 2
        assert dataset.current_rows().count() == 8


def test_an_export_that_was_edited_in_a_spreadsheet_updates_its_rows(load, dataset):
    add_rows(
        dataset=dataset, rows=[({"q": "-a", "n": 1}, None), ({"q": "b", "n": 2}, None)], origin=RowOrigin.API
    )
    header, first, second = csv.reader(StringIO(exported(dataset, "csv").decode("utf-8-sig")))
    second[1] = "mended"
    table = [[*header, "expected"], [*second, "x"], [*first, ""], ["", "new", *[""] * (len(header) - 1)]]
    csv.writer(file := StringIO(), delimiter=";").writerows(table)
    load(dataset, file.getvalue(), update=True)
    assert cells(dataset) == [
        {"q": "-a", "n": 1},
        {"q": "mended", "n": 2, "expected": "x"},
        {"q": "new", "n": "", "expected": ""},
    ]


def test_a_parquet_column_has_the_type_that_its_cells_share_and_gives_them_back(load, dataset, make_dataset):
    columns = {
        "count": ("int64", [0, 2**63 - 1, None]),
        "share": ("double", [0, 0.5, 1.0]),
        "ok": ("bool", [False, None, True]),
        "wide": ("string", [2**53 + 1, 0.5, 1]),
        "mixed": ("string", [True, 1, ""]),
        "empty": ("string", [None, None, None]),
    }
    rows = [({name: values[n] for name, (_, values) in columns.items()}, None) for n in range(3)]
    add_rows(dataset=dataset, rows=[*rows, ({"ok": True}, "k")], origin=RowOrigin.API)
    file = exported(dataset, "parquet")
    types = {field.name: str(field.type) for field in pq.read_schema(BytesIO(file))}
    assert {name: types[name] for name in columns} == {name: kind for name, (kind, _) in columns.items()}
    assert types["occurred_at"] == "timestamp[us, tz=UTC]"
    load(copy := make_dataset("copy"), file, "a.parquet")
    assert contents(copy) == contents(dataset)


def test_a_parquet_export_that_was_edited_as_a_data_frame_updates_its_rows(load, dataset):
    add_rows(dataset=dataset, rows=[({"q": "a", "n": 1}, None), ({"q": "b"}, None)], origin=RowOrigin.API)
    first, second = pq.read_table(BytesIO(exported(dataset, "parquet"))).to_pylist()
    load(dataset, parquet([first | {"n": 0}, second | {"n": 0}, {"q": "new"}]), update=True)
    assert cells(dataset) == [{"q": "a", "n": 0}, {"q": "b", "n": 0}, {"q": "new", "n": None}]


def test_long_cells_follow_their_rows_when_a_row_above_is_removed(load, dataset, make_dataset):
    add_rows(dataset=dataset, rows=AWKWARD[-2:], origin=RowOrigin.API)
    book = openpyxl.load_workbook(BytesIO(exported(dataset, "xlsx")))
    book["Rows"].delete_rows(2)
    book.save(file := BytesIO())
    load(copy := make_dataset("copy"), file.getvalue(), "a.xlsx")
    assert cells(copy) == [AWKWARD[-1][0]]
    del book["Long cells"]
    book.save(file := BytesIO())
    assert "sheet “Long cells”" in load(make_dataset("cut"), file.getvalue(), "a.xlsx").error


def test_another_installations_row_ids_match_nothing(load, dataset, add_outputs):
    [row_id] = add_outputs(dataset, "ours")
    line = {"cells": {"output": "theirs"}, "row_id": row_id, "occurred_at": "2026-01-01T00:00:00+00:00"}
    assert load(dataset, json.dumps(line), "a.jsonl").imported == 1


def test_a_deleted_row_of_an_export_can_be_restored(load, filled):
    before, file = contents(filled), exported(filled, "csv")
    delete_rows(dataset=filled, rows=filled.rows.all())
    assert load(filled, file, restore=True).restored == 10
    assert contents(filled) == before


def test_the_first_releases_csv_loses_its_guards(load, dataset):
    load(
        dataset,
        '\ufeff"row_id","input","output","key","session_id","turn","occurred_at"\r\n'
        '265,"List the steps.","\'- unplug it\n- wait","","","","2027-01-02T15:13:42.570769+00:00"\r\n',
    )
    assert cells(dataset) == [{"input": "List the steps.", "output": "- unplug it\n- wait"}]


def test_an_export_loses_its_guards_as_conversations_too(load, dataset, source):
    add_rows(dataset=dataset, rows=[({"input": "How?", "output": "- so"}, None)], origin=RowOrigin.API)
    load(source, exported(dataset, "csv"))
    assert list(said(source).values()) == [["How?", "- so"]]


def test_a_foreign_files_apostrophes_stay(load, dataset):
    load(dataset, '\ufeff"row_id","output","key"\n1,"\'- quoted\'","\'=k"\n')
    assert cells(dataset) == [{"row_id": "1", "output": "'- quoted'", "key": "'=k"}]


@given(st.text("'\"=+-@;(|\t\r\n a\ufeff＝", max_size=8))
def test_the_guard_against_formulas_can_always_be_undone(text):
    assert unguarded(guarded(text)) == text


@formats
def test_a_masked_key_finds_its_row_to_update_or_restore(load, dataset, format):
    dataset.masks = ["email"]
    dataset.save()
    load(dataset, "key,q\nann@example.com,a\nbo@example.com,b\n")
    before, file = contents(dataset), exported(dataset, format)
    edit_rows(dataset=dataset, rows=dataset.rows.all(), changes={"q": "c"})
    delete_rows(dataset=dataset, rows=dataset.rows.filter(pk=dataset.rows.first().pk))
    job = load(dataset, file, f"a.{format}", restore=True, update=True)
    assert job.restored == 1
    assert job.updated == 1
    assert contents(dataset) == before
