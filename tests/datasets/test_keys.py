"""A key that holds what its dataset masks is stored as a keyed hash."""

import pytest

from autopop.datasets.rows import edit_row
from autopop.text import personal_data
from tests.helpers.erasing import columns_holding
from tests.helpers.masking import add, keys, set_masks

ANN, BOB = "ann@example.com", "bob@example.com"


@pytest.fixture
def masked(dataset):
    return set_masks(dataset, "email")


def test_keys_are_masked_and_their_rows_stay_apart(masked):
    add(masked, ANN, BOB, "order-7")
    assert columns_holding("@example.com") == []
    assert len(set(keys(masked))) == 3
    assert keys(masked)[2] == "order-7"


@pytest.mark.parametrize("masks", [["email"], [], list(personal_data.KINDS)])
def test_both_forms_of_a_key_find_its_row_whatever_is_masked_later(masked, masks):
    [row] = add(masked, ANN)
    set_masks(masked, *masks)
    assert add(masked, ANN, *keys(masked)) == [row, row]


def test_a_hashed_key_means_the_same_in_the_teams_other_datasets(masked, make_dataset):
    add(masked, ANN)
    first, second = add(make_dataset("copy"), *keys(masked), ANN)
    assert first == second


def test_another_team_cannot_test_a_guess(masked, make_dataset, other_team):
    theirs = set_masks(make_dataset(team=other_team), "email")
    add(masked, ANN), add(theirs, ANN)
    assert keys(masked) != keys(theirs)


def test_the_hash_does_not_depend_on_the_installations_keys(masked, make_dataset, settings):
    add(masked, ANN)
    settings.SECRET_KEY = settings.ENCRYPTION_KEY = "another"
    add(other := set_masks(make_dataset("other"), "email"), ANN)
    assert keys(other) == keys(masked)


def test_an_edit_masks_the_key_with_the_cells(dataset):
    add(dataset, ANN)
    edit_row(set_masks(dataset, "email").rows.get(), changes={"note": "seen"})
    assert "Row.key" not in columns_holding(ANN)
