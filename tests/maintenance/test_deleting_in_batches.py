"""What others can do between the batches in which a source's rows are unlinked."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from autopop.maintenance import deletion
from autopop.maintenance.erasure import erase_session, erase_user
from autopop.models import Row, Source
from autopop.rules import backfills, cursor
from tests.helpers.chats import cells, chat

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def filled(make_rule, send, drain, monkeypatch):
    """A dataset with a row from each of three sessions. Each batch of a deletion takes one."""
    dataset = make_rule().dataset
    for number in range(3):
        send(f"s{number}", chat(f"q{number}", f"a{number}"), user=f"u{number}", ended=True)
    drain()
    monkeypatch.setattr(cursor, "BATCH_SESSIONS", 1)
    monkeypatch.setattr(deletion, "BATCH_ROWS", 1)
    return dataset


@pytest.fixture
def after_first_batch(monkeypatch):
    def call(action):
        load_batch, calls = cursor.load_batch, []

        def load_and_act(*args, **options):
            calls.append(None)
            if len(calls) == 2:
                action()
            return load_batch(*args, **options)

        monkeypatch.setattr(cursor, "load_batch", load_and_act)

    return call


def links(dataset):
    return {(row.session_id, row.rule_id, bool(row.session_key)) for row in dataset.current_rows()}


def test_writers_go_on_while_a_source_is_deleted(filled, source, send, add_outputs, after_first_batch):
    def write():
        try:
            connection.cursor().execute("SET lock_timeout = '5s'")
            send("s2", tags=["late"])
            add_outputs(filled, "added")
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as other:
        after_first_batch(lambda: other.submit(write).result())
        deletion.delete_source(source)
    assert not Source.objects.exists()
    assert sorted(cells(filled)) == ["a0", "a1", "a2", "added"]
    assert links(filled) == {(None, None, True), (None, None, False)}


def test_rows_that_are_added_meanwhile_are_unlinked_too(filled, source, make_rule, drain, after_first_batch):
    def backfill():
        backfills.start(make_rule(name="late", dataset=other))
        drain()

    other = source.team.datasets.create(name="other", mode=filled.mode)
    after_first_batch(backfill)
    deletion.delete_source(source)
    assert len(cells(other)) == 3
    assert links(other) == {(None, None, True)}


@pytest.fixture
def interrupted(filled, source, after_first_batch):
    after_first_batch(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        deletion.delete_source(source)
    assert Row.objects.filter(session=None).count() == 1
    return filled


def test_an_interrupted_deletion_can_be_repeated(interrupted, source):
    deletion.delete_source(source)
    assert links(interrupted) == {(None, None, True)}


def test_no_row_comes_twice_after_an_interrupted_deletion(interrupted, make_rule, drain):
    backfill = backfills.start(make_rule(dataset=interrupted))
    drain()
    backfill.refresh_from_db()
    assert backfill.status == "completed"
    assert sorted(cells(interrupted)) == ["a0", "a1", "a2"]


@pytest.mark.parametrize("by_user", [True, False])
def test_erasure_finds_a_row_that_an_interrupted_deletion_unlinked(interrupted, source, by_user):
    erase_user(source.team, "u0") if by_user else erase_session(source, "s0")
    assert sorted(cells(interrupted)) == ["a1", "a2"]
