from autopop.datasets import bulk_edits
from autopop.datasets.rows import add_rows
from autopop.form_parts import row_forms
from autopop.models import RowOrigin
from tests.helpers.pages import text
from tests.helpers.sent_form import SentForm

DATASET = "/t/acme/datasets/cases/"
REMOVE = f"{DATASET}columns/delete?column="


def add(dataset, *rows):
    return add_rows(dataset=dataset, rows=[(cells, None) for cells in rows], origin=RowOrigin.API).row_ids


def test_the_page_names_the_rules_and_mappings_that_use_a_column(owner, dataset, make_rule, make_config):
    add(dataset, {"input": "a", "output": "b"})
    make_rule(dataset=dataset, name="tagged")
    make_config(dataset)
    assert f"{DATASET}columns/delete" in owner.get(DATASET).text
    page = text(owner.get(f"{REMOVE}output"))
    assert "<li>tagged</li>" in page
    assert "polite reads <code>output</code>" in page


def test_a_big_dataset_loses_a_column_in_steps(owner, dataset, monkeypatch):
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", 2)
    monkeypatch.setattr(row_forms, "STEP_SECONDS", 0)
    add(dataset, *[{"output": "a", "note": "x"}] * 3)
    page = owner.post(f"{REMOVE}note")
    assert "2 rows so far" in text(page)
    while progress := page.context.get("progress"):
        page = owner.post(f"{REMOVE}note", {"cursor": progress.cursor, "done": progress.changed}, follow=True)
    assert "Removed the column “note” from 3 rows" in text(page)
    assert "has no column “note”" in text(owner.post(f"{REMOVE}note", follow=True))


def test_an_old_run_still_shows_the_column_that_it_scored(owner, dataset, make_config, drain):
    config = make_config(dataset)
    add(dataset, {"input": "Where is it?", "output": "Sorry, it is lost"})
    drain()
    owner.post(f"{REMOVE}output")
    assert "Sorry, it is lost" in text(owner.get(config.runs.get().get_absolute_url()))


def test_a_form_from_before_the_removal_saves_each_cell_to_its_own_column(owner, dataset):
    [row] = add(dataset, {"note": "x", "input": "a", "output": "b"})
    path = f"{DATASET}rows/{row}/edit"
    form = SentForm(owner.get(path).text).data | {"cell-1": "typed"}
    owner.post(f"{REMOVE}note")
    owner.post(path, form)
    assert dataset.rows.get().version.cells == {"input": "typed", "output": "b"}
