import json
import re

import pytest

from autopop.datasets import bulk_edits
from autopop.datasets.rows import add_rows, delete_rows, edit_row
from autopop.db import paging
from autopop.form_parts import row_forms
from autopop.models import RowOrigin
from tests.helpers.pages import text

TABLE = "/t/acme/datasets/cases/"


def cells(dataset):
    return list(dataset.current_rows().values_list("version__cells", flat=True))


def as_sent(response):
    """What a browser would post from an untouched row form."""
    form = response.context["form"]
    values = {field.name: field.value() for field in form if field.value() is not False}
    sent = {name: re.sub(r"\r\n?|\n", "\r\n", str(value or "")) for name, value in values.items()}
    return sent | {"base": form.base.pk, "seen": form.seen.pk}


@pytest.fixture
def row(dataset):
    given = {"id": "1", "tools": [{"b": 1.0, "a": None}], "lines": "\n a\r\nb\r", "empty": "", "n": 1}
    add_rows(dataset=dataset, rows=[(given, None)], origin=RowOrigin.API)
    return dataset.rows.get()


def test_a_row_is_added_by_hand_with_new_columns(owner, dataset):
    typed = {"new-0-name": "id", "new-0": "007", "new-1-name": "n", "new-1": "[1", "new-1-json": "on"}
    assert "not valid JSON" in owner.post(f"{TABLE}rows/+new", typed).text
    assert "Name the column" in owner.post(f"{TABLE}rows/+new", {"new-0-name": "", "new-0": "x"}).text
    owner.post(f"{TABLE}rows/+new", typed | {"new-1": "[1]"})
    assert cells(dataset) == [{"id": "007", "n": [1]}]


def test_pasted_lines_become_rows_of_text_or_none_do(owner, dataset):
    for bad in ("a\tb", "a\ta\n1\t2", "a\n1\n2\t3", "a\t\n1\t2"):
        assert owner.post(f"{TABLE}rows/+paste", {"lines": bad}).context["form"].errors
    owner.post(
        f"{TABLE}rows/+paste", {"lines": 'a\tb\r\n007\t"x\r\n""y"""\r\n"Hi" I said\t"Bye"\r\n\r\n\t5" nail'}
    )
    expected = [("007", 'x\n"y"'), ('"Hi" I said', '"Bye"'), ("", '5" nail')]
    assert cells(dataset) == [{"a": a, "b": b} for a, b in expected]


def test_an_edit_leaves_untouched_cells_exactly_as_they_are(owner, dataset, row):
    url, before = f"{TABLE}rows/{row.pk}/edit", row.version.cells
    sent = as_sent(owner.get(url))
    assert owner.post(url, sent).status_code == 302
    assert row.versions.count() == 1
    owner.post(url, sent | {"cell-0": "007"})
    assert repr(cells(dataset)) == repr([before | {"id": "007"}])


def test_a_change_made_meanwhile_is_kept_or_shown_before_it_is_replaced(owner, dataset, row):
    url = f"{TABLE}rows/{row.pk}/edit"
    sent = as_sent(owner.get(url)) | {"cell-0": "mine"}
    edit_row(row, changes={"id": "theirs", "n": 2, "added": "too"})
    refused = owner.post(url, sent)
    assert "“id” was changed to “theirs”" in text(refused)
    assert cells(dataset)[0]["id"] == "theirs"
    owner.post(url, as_sent(refused))
    assert cells(dataset) == [row.version.cells | {"id": "mine", "n": 2, "added": "too"}]
    delete_rows(dataset=dataset, rows=dataset.rows.all())
    assert "has been deleted" in owner.post(url, sent).text


def test_a_bulk_change_goes_in_steps_and_spares_rows_that_came_after_it_asked(
    owner, dataset, add_outputs, monkeypatch
):
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", 2)
    monkeypatch.setattr(row_forms, "STEP_SECONDS", 0)
    add_outputs(dataset, "bad", "good", "bad", "bad")
    url = f"{TABLE}rows/delete?q=bad&all=true"
    page = owner.get(url)
    assert "Delete 3 rows?" in page.text
    add_outputs(dataset, "bad, but later")
    for _ in range(3):
        page = owner.post(
            url, dict(re.findall(r'"hidden" name="(\w+)" value="(.*?)"', page.text)), follow=True
        )
    assert "Deleted 3 rows." in page.text
    assert cells(dataset) == [{"output": "good"}, {"output": "bad, but later"}]


@pytest.mark.parametrize("query", ["", "all=no", "all=true&q=", "all=true&qq=1", "all=true&pick=", "pick=x"])
def test_a_bad_or_missing_choice_deletes_nothing(owner, dataset, row, query):
    owner.post(f"{TABLE}rows/delete?{query}", {"last_number": 99})
    assert len(cells(dataset)) == 1


def test_a_bad_search_says_so_and_offers_no_bulk_change(owner, row):
    page = owner.get(f"{TABLE}?rule=gone")
    assert "no rule “gone”" in text(page)
    assert "rows/delete" not in page.text


def test_a_rare_match_is_reached_by_keeping_on(owner, dataset, add_outputs, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    add_outputs(dataset, "A needle", *["hay"] * 120)
    first = text(owner.get(f"{TABLE}?q=NEEDLE"))
    assert "Searched back to row" in first
    assert "A needle" in owner.get(TABLE + re.search(r'href="([^"]+)">keep searching', first)[1]).text


def test_the_panel_links_to_session_and_rule_and_shows_earlier_versions(loop, owner):
    edit_row(loop.row, changes={"output": "Rewritten"})
    panel = owner.get(f"{TABLE}?open={loop.row.pk}&version={loop.row.version_id}").text.split("row-panel")[1]
    assert loop.urls["session"] in panel
    assert loop.urls["rule"] in panel
    assert "So sorry" in panel
    assert "Rewritten" not in panel


def test_tall_cells_start_folded_but_a_long_chat_does_not(owner, dataset):
    cells = {
        "output": "word " * 500,
        "essay": "word " * 5000,
        "log": "a\n" * 500,
        "context": ['{"seat": "4A"}'] * 200,
        "messages": [{"role": "user", "content": "word " * 5000}],
    }
    add_rows(dataset=dataset, rows=[(cells, None)], origin=RowOrigin.API)
    page = text(owner.get(dataset.rows.get().get_absolute_url()))
    assert re.findall(r"<details open>\s*<summary><bdi>(\w+)", page) == ["output", "messages"]
    assert "seat: 4A, seat: 4A" in page


def test_json_that_is_packed_in_text_many_times_over_still_shows(owner, dataset):
    packed = "x"
    for _ in range(18):
        packed = "[" * 60 + json.dumps(packed) + "]" * 60
    add_rows(dataset=dataset, rows=[({"context": [packed]}, None)], origin=RowOrigin.API)
    assert owner.get(dataset.rows.get().get_absolute_url()).status_code == 200


def test_masks_are_set_and_cleared_on_the_form(owner, dataset):
    for masks in (["email", "phone"], []):
        owner.post(f"{TABLE}edit", {"name": "cases", "masks": masks})
        dataset.refresh_from_db()
        assert dataset.masks == masks


def test_a_new_config_offers_to_score_the_rows_already_there(owner, dataset, add_outputs, make_config, drain):
    offer = "Score the rows already here"
    early = make_config(dataset, name="early").get_absolute_url()
    add_outputs(dataset, "Sorry")
    late = make_config(dataset, name="late").get_absolute_url()
    assert offer not in owner.get(early).text
    assert offer in owner.get(late).text
    owner.post(f"{late}run", {"type": "delta"})
    assert offer not in owner.get(late).text


def test_a_column_is_set_in_the_selected_rows_step_by_step(owner, dataset, add_outputs, monkeypatch):
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", 1)
    monkeypatch.setattr(row_forms, "STEP_SECONDS", 0)
    first, _, last = add_outputs(dataset, "a", "b", "c")
    url = f"{TABLE}rows/edit?pick={first}&pick={last}"
    assert "Set a column in 2 rows?" in owner.get(url).text
    typed = {"last_number": 3, "cell-name": "code", "cell": "007"}
    assert "not valid JSON" in owner.post(url, typed | {"cell-json": "on"}).text
    step = owner.post(url, typed)
    assert "007</textarea>" in step.text
    owner.post(url, typed | {"cursor": step.context["progress"].cursor})
    assert [each.get("code") for each in cells(dataset)] == ["007", None, "007"]
