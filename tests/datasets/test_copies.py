"""Rows are copied to another dataset once, with their corrected answers and links to their conversations."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.datasets import copies
from autopop.datasets.rows import add_rows, delete_rows, edit_row
from autopop.maintenance import deletion, erasure, retention
from autopop.models import HistoryTurn, Row, RowOrigin
from autopop.rules import backfills
from tests.helpers.chats import cells, chat, last_row, turns, whole
from tests.helpers.erasing import columns_holding
from tests.helpers.masking import set_masks


@pytest.fixture
def target(make_dataset):
    return make_dataset("regressions")


@pytest.fixture
def rule(make_rule, dataset):
    return make_rule(dataset=dataset)


@pytest.fixture
def copy(api, target):
    """Gives the counts that are not zero."""

    def copy(search="", *, of="cases", to="regressions", **chosen):
        body = {"to": to} | (chosen or {"all": True})
        counts = api("POST", f"/datasets/{of}/rows/copy?{search}", body, status=200)
        return {name: count for name, count in counts.items() if count}

    return copy


def test_the_rows_that_match_are_copied_once(copy, dataset, target, add_outputs):
    add_outputs(dataset, "bad one", "fine", "bad one")
    assert copy("q=bad") == {"added": 2}
    assert copy() == {"added": 1, "present": 2}
    assert cells(target) == ["bad one", "bad one", "fine"]


def test_ids_that_are_not_among_the_matches_are_counted(copy, dataset, make_dataset, add_outputs):
    ids = add_outputs(dataset, "bad", "fine") + add_outputs(make_dataset("other"), "bad")
    assert copy("q=bad", ids=[*ids, ids[0]]) == {"added": 1, "not_found": 2}


def test_a_row_does_not_come_round_again_by_way_of_other_datasets(copy, dataset, make_dataset, add_outputs):
    add_outputs(dataset, "a")
    make_dataset("third")
    copy()
    assert copy(of="regressions", to="third") == {"added": 1}
    assert copy(to="third") == {"present": 1}
    assert copy(of="third", to="cases") == {"present": 1}


def test_a_deleted_copy_does_not_come_back(copy, dataset, target, add_outputs):
    add_outputs(dataset, "a")
    copy()
    delete_rows(dataset=target, rows=target.rows.all())
    assert copy() == {"deleted": 1}


def test_another_row_with_the_same_key_is_left_alone(copy, dataset, target):
    same = ({"input": "same"}, "2")
    add_rows(dataset=dataset, rows=[({"input": "a", "expected": "x"}, "1"), same], origin=RowOrigin.API)
    add_rows(dataset=target, rows=[({"input": "b"}, "1"), same], origin=RowOrigin.API)
    assert copy() == {"key_taken": 1, "present": 1}
    assert target.current_rows().first().version.cells == {"input": "b"}


@pytest.mark.parametrize(
    ("to", "problem"), [("cases", "already"), ("none", "no dataset"), ("whole", "each conversation")]
)
def test_a_dataset_that_cannot_take_the_rows_is_refused(api, dataset, make_dataset, other_team, to, problem):
    make_dataset("whole", "session")
    make_dataset("none", team=other_team)
    response = api.send("POST", "/datasets/cases/rows/copy", {"to": to, "ids": []})
    assert response.status_code == 422
    assert problem in response.text


def test_a_copy_shows_its_conversation_and_corrected_answer(copy, api, rule, dataset, talk):
    talk(chat("q", "wrong"))
    edit_row(dataset.rows.get(), changes={"expected": "right"})
    copy()
    [original], [row] = api.items("/datasets/cases/rows"), api.items("/datasets/regressions/rows")
    assert row == original | {"id": row["id"], "origin": "copy", "rule": None}
    assert (row["session_id"], row["cells"]["expected"]) == ("s", "right")


def test_a_rule_neither_doubles_a_copy_nor_undoes_its_correction(
    copy, rule, dataset, target, make_rule, talk
):
    talk(chat("q", "wrong"))
    edit_row(dataset.rows.get(), changes={"expected": "right"})
    copy()
    make_rule(dataset=target)
    talk(chat("q", "regenerated"))
    assert cells(target, "expected") == ["right"]


def test_a_later_correction_reaches_a_row_that_a_rule_added(copy, rule, dataset, target, make_rule, talk):
    make_rule(dataset=target)
    talk(chat("q", "wrong"))
    for answer in ("right", "better"):
        edit_row(dataset.rows.get(), changes={"expected": answer})
        assert copy() == {"corrected": 1}
        assert cells(target, "expected") == [answer]
    edit_row(target.rows.get(), changes={"expected": "our own"})
    assert copy() == {"present": 1}
    assert cells(target, "expected") == ["our own"]


def test_whole_histories_are_copied_once_and_outlive_the_original(
    copy, rule, dataset, target, talk, drain, monkeypatch
):
    monkeypatch.setattr(copies, "BATCH_BYTES", 30_000)
    talk(turns(30))
    copy(ids=[last_row(dataset).pk])
    copy()
    deletion.delete_dataset(dataset)
    drain()
    found = [whole(row.version) for row in target.current_rows().order_by("turn")]
    assert found == [turns(30)[: 2 * earlier] for earlier in range(30)]
    assert HistoryTurn.objects.count() == 29


@pytest.mark.parametrize("masked", ["dataset", "target"])
def test_either_datasets_masks_apply(copy, rule, dataset, target, talk, masked, request):
    talk(turns(15, first="I am ann@example.com"))
    add_rows(dataset=dataset, rows=[({"input": "a"}, "ann@example.com")], origin=RowOrigin.API)
    set_masks(request.getfixturevalue(masked), "email")
    assert copy() == {"added": 16}
    assert copy() == {"present": 16}
    stored = [
        *target.history_turns.values_list("messages"),
        *target.rows.values_list("key", "version__cells"),
    ]
    assert "ann@" not in str(stored)


@pytest.mark.parametrize("expires", ["never", "before the copy", "after the copy"])
@pytest.mark.parametrize("erased", ["user", "session"])
def test_erasure_follows_copies(copy, rule, source, target, talk, expires, erased):
    talk(turns(15, first="zebra"), user="ann")
    if expires == "before the copy":
        retention.delete_sessions(source, source.sessions.all())
    assert copy() == {"added": 15}
    if expires == "after the copy":
        retention.delete_sessions(source, source.sessions.all())
    if erased == "user":
        erasure.erase_user(source.team, "ann")
    else:
        erasure.erase_session(source, "s")
    assert not target.current_rows()
    assert not columns_holding("zebra")


def test_erasing_a_row_erases_its_copies_but_not_its_original(
    copy, dataset, target, make_dataset, add_outputs
):
    third, fourth = make_dataset("third"), make_dataset("fourth")
    add_outputs(dataset, "zebra", "other")
    copy()
    copy(of="regressions", to="third")
    copy(of="third", to="fourth")
    assert erasure.erase_rows(dataset=target, rows=Row.objects.filter(pk=target.current_rows()[0].pk)) == 1
    left = [cells(each) for each in (dataset, target, third, fourth)]
    assert left == [["zebra", "other"], ["other"], ["other"], ["other"]]


def test_a_backfill_does_not_add_a_copied_turn_again(copy, rule, target, make_rule, talk, drain):
    talk(turns(3))
    copy()
    backfills.start(make_rule(dataset=target))
    drain()
    assert target.rows.count() == 3


def test_a_config_scores_copies_as_they_come(copy, dataset, target, add_outputs, make_config, drain):
    config = make_config(target)
    add_outputs(dataset, "sorry")
    copy()
    drain()
    assert config.runs.get().results.get().passed


def test_a_batch_takes_the_same_few_queries_however_many_rows_it_has(copy, dataset, add_outputs):
    add_outputs(dataset, *map(str, range(300)))
    for _ in range(2):
        with CaptureQueriesContext(connection) as queries:
            copy()
        assert len(queries) < 40
