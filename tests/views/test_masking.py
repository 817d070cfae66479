from tests.helpers.chats import cells
from tests.helpers.pages import text


def test_switching_a_mask_on_offers_to_mask_what_is_there(owner, submit, dataset, add_outputs, drain):
    add_outputs(dataset, "ann@example.com", "clean")
    offer = submit(f"{dataset.get_absolute_url()}edit", {"masks": ["email"]}).url
    drain()
    assert cells(dataset) == ["ann@example.com", "clean"]
    assert "0 of 2 rows read" in text(owner.post(offer, follow=True))
    drain()
    assert "Of 2 rows, 1 held something to mask." in text(owner.get(offer))
    assert cells(dataset) == ["[email]", "clean"]


def test_there_is_no_offer_without_rows_or_a_new_mask(submit, dataset, add_outputs):
    rows = dataset.get_absolute_url()
    assert submit(f"{rows}edit", {"masks": ["email", "card"]}).url == rows
    add_outputs(dataset, "a")
    assert submit(f"{rows}edit", {"masks": ["email"]}).url == rows
