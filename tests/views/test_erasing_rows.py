from autopop.datasets.rows import delete_rows
from autopop.models import Row
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding
from tests.helpers.pages import text


def test_a_deleted_row_is_erased_from_the_page_that_an_old_run_links_to(
    owner, submit, dataset, make_config, add_outputs, drain
):
    config = make_config(dataset)
    add_outputs(dataset, "zebra")
    drain()
    delete_rows(dataset=dataset, rows=Row.objects.all())
    row, run = Row.objects.get(), config.runs.get().get_absolute_url()
    erase = f"{row.get_absolute_url()}erase"
    assert erase in text(owner.get(f"{row.get_absolute_url()}versions/{row.version_id}/"))
    assert "Erased 1 row." in text(submit(erase, follow=True))
    assert columns_holding("zebra") == []
    assert "This row was erased" in text(owner.get(row.get_absolute_url()))
    assert owner.get(run).status_code == 200


def test_ticked_rows_are_erased(owner, submit, dataset, add_outputs):
    first, _, last = add_outputs(dataset, "zebra 1", "public", "zebra 2")
    table, ticks = dataset.get_absolute_url(), f"?pick={first}&pick={last}"
    assert f"{table}rows/erase" in text(owner.get(table + ticks))
    assert "Erase 2 rows?" in text(owner.get(f"{table}rows/erase{ticks}"))
    assert "Erased 2 rows." in text(submit(f"{table}rows/erase{ticks}", follow=True))
    assert columns_holding("zebra") == []
    assert cells(dataset) == ["public"]


def test_an_editor_is_not_offered_erasure(member, dataset, add_outputs):
    [row] = add_outputs(dataset, "a")
    assert "/erase" not in text(member("editor").get(f"{dataset.get_absolute_url()}?pick={row}&open={row}"))


def test_a_search_that_only_deleted_rows_match_still_offers_erasure(owner, submit, dataset, add_outputs):
    add_outputs(dataset, "zebra")
    delete_rows(dataset=dataset, rows=Row.objects.all())
    table = dataset.get_absolute_url()
    assert 'id="row-search"' in text(owner.get(table))
    assert f"{table}rows/erase?q=zebra" in text(owner.get(f"{table}?q=zebra"))
    assert "Erased 1 row." in text(submit(f"{table}rows/erase?q=zebra&all=true", follow=True))


def test_erasing_someone_who_only_gave_feedback_says_that_it_went(owner, send):
    send("s", chat("q", "a"), user="bob", feedback=[{"thumb": "down", "user": "ann"}])
    page = text(owner.post("/t/acme/settings/erasure", {"user": "ann"}, follow=True))
    assert "Their feedback was taken off 1 other session." in page
    assert "Check its spelling" not in page
