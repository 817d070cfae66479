"""Importing lines whose rows the dataset already knows."""

import pytest
from django.core.exceptions import ValidationError

from autopop import limits, tasks
from autopop.datasets.imports import manage
from autopop.datasets.rows import add_rows, delete_rows, edit_rows
from autopop.maintenance.columns import remove_column
from autopop.maintenance.erasure import erase_rows
from autopop.models import RowOrigin
from tests.helpers.erasing import columns_holding
from tests.helpers.uploading import cells, jsonl

KEYED = "id,q\n1,a\n2,b\n3,c\n"
ROWS = [{"id": "1", "q": "a"}, {"id": "2", "q": "b"}, {"id": "3", "q": "c"}]


@pytest.fixture
def accept(drain):
    def accept(job, offer):
        manage.accept(job, offer)
        drain()
        job.refresh_from_db()

    return accept


def delete_all(dataset):
    delete_rows(dataset=dataset, rows=dataset.rows.all())


@pytest.mark.parametrize("key", ["id", ""])
def test_deleted_rows_are_named_and_can_be_restored(load, accept, dataset, key, tiny_batches):
    load(dataset, KEYED, key=key)
    delete_all(dataset)
    job = load(dataset, KEYED, key=key)
    assert job.duplicates == 0
    assert job.deleted == 3
    assert cells(dataset) == []
    accept(job, "restore")
    assert job.status == "completed"
    assert job.deleted == 0
    assert job.restored == 3
    assert cells(dataset) == ROWS
    dataset.refresh_from_db()
    assert dataset.row_count == 3


def test_a_corrected_line_is_named_and_can_update_its_row(load, accept, dataset):
    load(dataset, KEYED)
    edit_rows(dataset=dataset, rows=dataset.rows.all(), changes={"expected": "x"})
    job = load(dataset, KEYED.replace("b", "mended"))
    assert job.duplicates == 2
    assert job.changed == 1
    assert cells(dataset)[1]["q"] == "b"
    accept(job, "update")
    assert job.changed == 0
    assert job.updated == 1
    assert cells(dataset)[1] == {"id": "2", "q": "mended", "expected": "x"}


def test_each_offer_does_only_its_own_part(load, accept, dataset):
    load(dataset, KEYED)
    delete_rows(dataset=dataset, rows=dataset.rows.filter(key="1"))
    job = load(dataset, "id,q\n1,A\n2,B\n3,C\n")
    delete_rows(dataset=dataset, rows=dataset.rows.filter(key="2"))
    accept(job, "update")
    assert job.deleted == 2
    assert job.updated == 1
    assert [row["q"] for row in cells(dataset)] == ["C"]
    accept(job, "restore")
    assert [row["q"] for row in cells(dataset)] == ["A", "B", "C"]


@pytest.mark.parametrize("offer", ["restore", "update"])
def test_an_offer_does_not_bring_back_a_column_that_was_removed_since(load, accept, dataset, offer):
    load(dataset, "id,q,note\n1,a,x\n")
    if offer == "restore":
        delete_all(dataset)
    job = load(dataset, "id,q,note\n1,A,X\n")
    dataset.refresh_from_db()
    remove_column(dataset, "note")
    accept(job, offer)
    assert cells(dataset) == [{"id": "1", "q": "A"}]


def test_a_restored_row_gets_every_cell_of_a_file_from_after_a_removal(load, accept, dataset):
    load(dataset, "id,q,note\n1,a,x\n")
    delete_all(dataset)
    dataset.refresh_from_db()
    remove_column(dataset, "note")
    accept(load(dataset, "id,q,note\n1,a,x\n"), "restore")
    assert cells(dataset) == [{"id": "1", "q": "a", "note": "x"}]


def test_restored_and_updated_rows_are_scored(load, dataset, make_config):
    config = make_config(dataset)
    load(dataset, "id,output\n1,No\n2,Sorry\n")
    delete_rows(dataset=dataset, rows=dataset.rows.filter(key="2"))
    load(dataset, "id,output\n1,So sorry\n2,Sorry\n", restore=True, update=True)
    assert list(config.runs.latest("pk").results.values_list("passed", flat=True)) == [True, True]


def test_a_row_that_is_erased_before_the_offer_is_taken_stays_erased(load, accept, dataset):
    load(dataset, KEYED)
    delete_all(dataset)
    job = load(dataset, KEYED)
    dataset.rows.filter(key="1").update(is_erased=True)
    accept(job, "restore")
    assert job.erased == 1
    assert cells(dataset) == ROWS[1:]


def test_a_tables_text_does_not_differ_from_the_value_that_it_spells(load, dataset):
    add_rows(dataset=dataset, rows=[({"id": 1, "n": 5, "tags": ["a"], "x": None}, "1")], origin=RowOrigin.API)
    assert load(dataset, 'id,n,tags,x,y\n1,5,"[""a""]",,\n').duplicates == 1
    assert load(dataset, jsonl([{"id": 1, "n": "5"}]), "a.jsonl").changed == 1


def test_masking_makes_no_line_differ_and_hides_no_new_one(load, dataset, tiny_batches):
    dataset.masks = ["email"]
    dataset.save()
    content = "id,q\n1,ann@example.com\n,bo@example.com\n,cy@example.com\n"
    assert load(dataset, content).imported == 3
    assert load(dataset, content).duplicates == 3


def test_a_line_with_no_key_is_known_by_its_cells_however_its_row_came(load, dataset, add_outputs):
    add_outputs(dataset, "a")
    assert load(dataset, "output\na\na\nb\n").imported == 2


def test_an_update_that_the_dataset_refuses_fails_alone(load, accept, dataset, monkeypatch):
    load(dataset, KEYED)
    job = load(dataset, jsonl([{"id": "1", "x": "a"}, {"id": "2", "q": "B"}]), "a.jsonl")
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    accept(job, "update")
    assert [each["line"] for each in job.errors] == [1]
    assert job.updated == 1


def test_the_offer_and_its_lines_go_after_a_day(load, dataset, drain):
    load(dataset, KEYED)
    job = load(dataset, "id,q\n1,A\n")
    tasks.sweep()
    drain(after=25 * 3600, only=[])
    tasks.sweep()
    drain()
    assert not job.conflicting_lines.exists()
    with pytest.raises(ValidationError, match="Import the file again"):
        manage.accept(job, "update")


def test_erasing_a_row_erases_the_line_that_waits_to_update_it(load, dataset):
    load(dataset, KEYED)
    load(dataset, "id,q\n1,Ann Example\n")
    erase_rows(dataset=dataset, rows=dataset.rows.filter(key="1"))
    assert columns_holding("Ann Example") == []
    assert load(dataset, KEYED, restore=True, update=True).erased == 1
