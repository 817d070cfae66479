import pytest

from autopop.datasets import snapshots
from autopop.datasets.rows import delete_rows, edit_row
from autopop.views import snapshots as views
from tests.helpers.pages import text

D = "/t/acme/datasets/cases/"


@pytest.fixture
def rows(dataset, add_outputs):
    """The snapshot v1, and by their names the rows that have changed since."""
    _, edited, deleted = add_outputs(dataset, "untouched", "<b>then</b>", "removed since")
    snapshots.create(dataset, "v1")
    edit_row(dataset.rows.get(pk=edited), changes={"output": "rewritten"})
    delete_rows(dataset=dataset, rows=dataset.rows.filter(pk=deleted))
    return {"edited": edited, "deleted": deleted, "added": add_outputs(dataset, "came later")[0]}


def test_a_new_snapshot_opens_with_nothing_changed(dataset, add_outputs, submit):
    add_outputs(dataset, "a")
    page = submit(f"{D}snapshots/+new", {"name": "before launch"}, follow=True)
    assert page.request["PATH_INFO"] == f"{D}snapshots/before-launch/"
    assert "Nothing has changed" in page.text


def test_a_name_in_use_is_refused_on_the_form(rows, submit):
    assert "name" in submit(f"{D}snapshots/+new", {"name": "v1"}).context["form"].errors


@pytest.mark.parametrize(
    ("kind", "shown"),
    [("added", ["came later"]), ("edited", ["&lt;b&gt;then", "rewritten"]), ("deleted", ["removed since"])],
)
def test_its_page_lists_each_kind_of_change(owner, rows, kind, shown):
    page = owner.get(f"{D}snapshots/v1/?change={kind}")
    assert page.context["counts"] == {"added": 1, "edited": 1, "deleted": 1, "restored": 0}
    assert [row["id"] for row in page.context["page"].items] == [rows[kind]]
    assert [each for each in shown if each not in page.text] == []


def test_changes_past_the_most_counted_are_still_listed(owner, dataset, rows, add_outputs, monkeypatch):
    monkeypatch.setattr(views, "MOST_COUNTED", 1)
    add_outputs(dataset, "second", "third")
    page = owner.get(f"{D}snapshots/v1/")
    assert "Over 1 added" in page.text
    assert len(page.context["page"].items) == 3


def test_an_unknown_kind_of_change_or_snapshot_is_refused(owner, rows):
    assert owner.get(f"{D}snapshots/v1/?change=all").status_code == 400
    assert owner.get(f"{D}?snapshot=v2").status_code == 404
    assert owner.get(f"{D}export?snapshot=").status_code == 404


def test_its_rows_show_the_old_cells_and_offer_no_edit(owner, rows):
    page = text(owner.get(f"{D}?snapshot=v1&open={rows['edited']}"))
    assert [each in page for each in ("<b>then</b>", "removed since")] == [True, True]
    assert [each for each in ("rewritten", "came later", ">Edit<", "Set a column") if each in page] == []


def test_a_search_and_its_export_keep_to_the_snapshot(owner, rows):
    page = owner.get(f"{D}?snapshot=v1&q=since")
    assert [row.pk for row in page.context["page"].items] == [rows["deleted"]]
    assert f"{D}export?snapshot=v1&q=since&format=csv" in text(page)
    assert b"removed since" in owner.get(f"{D}export?snapshot=v1&q=since&format=csv").getvalue()


def test_a_run_names_its_snapshot_even_once_that_is_deleted(owner, dataset, rows, make_config, submit):
    make_config(dataset, auto_run_on_append=False)
    run = owner.post(f"{D}snapshots/v1/run", {"config": "checks"}).url
    assert f'snapshot <a href="{D}snapshots/v1/">v1</a>' in owner.get(run).text
    assert run in owner.get(f"{D}snapshots/v1/runs/").text
    assert "snapshot: v1" in owner.get(f"{D}runs/").text
    submit(f"{D}snapshots/v1/delete")
    assert "snapshot v1 (deleted)" in owner.get(run).text


def test_a_viewer_is_offered_no_change(member, dataset, rows, make_config):
    make_config(dataset)
    viewer = member("viewer")
    pages = viewer.get(f"{D}snapshots/").text + viewer.get(f"{D}snapshots/v1/").text
    assert [each for each in ("New snapshot", "Delete…", "Run a config") if each in pages] == []
