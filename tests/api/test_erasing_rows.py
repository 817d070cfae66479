import pytest

from autopop.models import AuditEntry
from tests.helpers import fake_provider as fake
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding

ERASE = "/datasets/cases/rows/erase"
ROWS = [{"cells": {"output": "zebra"}, "key": "zebra-key"}, {"cells": {"output": "public"}}]


@pytest.fixture
def row(api, dataset, provider, fake_provider, make_config, make_evaluator, drain):
    """A row with two versions, which a judge has quoted, beside one that is to stay."""
    fake_provider.behaviour = lambda request: fake.verdict(True, reason=request.text)
    judge = make_evaluator("judge", "llm_judge", provider="models", model="small", prompt="{{ output }}?")
    make_config(dataset, judge)
    row = api("POST", "/datasets/cases/rows", {"rows": ROWS})["ids"][0]
    drain()
    api("PATCH", f"/datasets/cases/rows/{row}", {"cells": {"output": "zebra again"}})
    drain()
    return row


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("by_search", [False, True])
def test_an_erased_row_leaves_no_text(api, dataset, row, is_deleted, by_search):
    if is_deleted:
        api("DELETE", f"/datasets/cases/rows/{row}")
    path, body = (f"{ERASE}?q=zebra", {"all": True}) if by_search else (ERASE, {"ids": [row]})
    assert api("POST", path, body, status=200) == {"changed": 1}
    assert columns_holding("zebra") == []
    assert cells(dataset) == ["public"]


def test_its_key_does_not_bring_it_back(api, row):
    api("POST", ERASE, {"ids": [row]}, status=200)
    api("POST", "/datasets/cases/rows", {"rows": ROWS[:1]})
    assert columns_holding("zebra") == []


def test_erasing_it_again_changes_nothing(api, row):
    assert [api("POST", ERASE, {"ids": [row]}, status=200)["changed"] for _ in range(2)] == [1, 0]
    assert AuditEntry.objects.get(action="rows.erased").after == {"rows": 1}


def test_an_id_of_another_dataset_is_refused_and_nothing_is_erased(api, row, make_dataset, add_outputs):
    [other] = add_outputs(make_dataset("other"), "kept")
    assert f"no row {other}" in api.refusal(422, "POST", ERASE, {"ids": [row, other]})["ids"]
    assert columns_holding("zebra")


def test_its_conversation_stays_but_does_not_bring_it_back(api, source, dataset, make_rule, send, drain):
    make_rule(dataset=dataset)
    send("s", chat("q", "zebra"))
    drain()
    api("POST", ERASE, {"all": True}, status=200)
    send("s", chat("q", "zebra again"))
    drain()
    assert columns_holding("zebra") == ["Message.own_content"]


def test_a_search_to_erase_finds_text_that_only_an_earlier_version_holds(api, dataset, row):
    api("PATCH", f"/datasets/cases/rows/{row}", {"cells": {"output": "nothing to see"}})
    assert api("POST", f"{ERASE}?q=zebra&column=output", {"all": True}, status=200) == {"changed": 1}
    assert columns_holding("zebra") == []
    assert cells(dataset) == ["public"]


@pytest.mark.parametrize(("masks", "text"), [([], "ZEBRA"), (["email"], "zebra@example.com")])
def test_a_search_to_erase_finds_a_row_by_its_key(api, dataset, masks, text):
    api("PATCH", "/datasets/cases", {"masks": masks})
    rows = [{"cells": {"output": name[0]}, "key": f"{name}@example.com"} for name in ("zebra", "bob")]
    api("POST", "/datasets/cases/rows", {"rows": rows})
    api("POST", f"{ERASE}?q={text}", {"all": True}, status=200)
    assert cells(dataset) == ["b"]


def test_a_search_to_erase_does_not_match_the_letters_of_a_hashed_key(api, dataset):
    api("PATCH", "/datasets/cases", {"masks": ["email"]})
    api("POST", "/datasets/cases/rows", {"rows": [{"cells": {"output": "b"}, "key": "bob@example.com"}]})
    letters = dataset.rows.get().key[-6:]
    assert api("POST", f"{ERASE}?q={letters}", {"all": True}, status=200) == {"changed": 0}
