"""A row keeps its whole history, although its `history` cell holds only the last 20 messages."""

from random import Random

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.datasets import histories, redaction
from autopop.datasets.rows import edit_row
from autopop.maintenance import deletion, retention
from autopop.models import HistoryTurn, Row, RowVersion
from autopop.rules import backfills, documents
from tests.helpers import spans
from tests.helpers.chats import chat, last_row, turns, whole


def set_masks(dataset, *masks):
    dataset.masks = list(masks)
    dataset.save(update_fields=["masks"])


@pytest.fixture
def rule(make_rule, dataset):
    return make_rule(dataset=dataset)


@pytest.mark.parametrize("step", [1, 7, 30])
def test_every_row_has_all_that_came_before_it_however_the_turns_arrived(rule, dataset, talk, step):
    for count in [*range(step, 30, step), 30]:
        talk(turns(count))
    found = [whole(row.version) for row in dataset.current_rows()]
    assert found == [turns(30)[: 2 * earlier] for earlier in range(30)]
    assert last_row(dataset).version.cells["history"] == turns(29)[-20:]
    assert HistoryTurn.objects.count() == 29


def test_a_chat_whose_cells_hold_everything_stores_nothing_more(rule, talk):
    talk(turns(11))
    assert not HistoryTurn.objects.exists()


def test_a_greeting_is_kept_and_system_messages_are_not(rule, dataset, talk):
    greeting = {"role": "assistant", "content": "Hello"}
    talk([{"role": "system", "content": "Be brief."}, greeting, *turns(11)])
    assert whole(last_row(dataset).version) == [greeting, *turns(10)]


def test_a_backfill_of_earlier_turns_shares_the_stored_ones(make_rule, dataset, talk, drain):
    make_rule(dataset=dataset, filter="output__eq=message 59")
    talk(turns(30))
    backfills.start(make_rule(dataset=dataset, name="earlier", filter="output__eq=message 39"))
    drain()
    assert [whole(row.version) for row in dataset.current_rows()] == [turns(29), turns(19)]
    assert HistoryTurn.objects.count() == 29


def test_a_change_beyond_the_cell_makes_a_new_version_and_leaves_the_old_one(rule, dataset, talk):
    talk(turns(15))
    old, changed = last_row(dataset).version, turns(15)
    changed[3]["content"] = "Another answer"
    talk(changed)
    new = last_row(dataset).version
    assert new.cells == old.cells
    assert whole(new) == changed[:-2]
    assert whole(old) == turns(14)


def test_a_regenerated_answer_keeps_the_same_history(rule, dataset, talk):
    talk(turns(15))
    old = last_row(dataset).version
    talk([*turns(15)[:-1], {"role": "assistant", "content": "Better"}])
    assert last_row(dataset).version.cells["output"] == "Better"
    assert last_row(dataset).version.history_id == old.history_id


def test_a_turn_that_grew_after_the_next_was_taken_back_is_read_again(rule, dataset, talk):
    talk(turns(15))
    longer = [*turns(14), {"role": "assistant", "content": "One more thing"}]
    talk([*longer, *chat("Yes?", "Goodbye")])
    assert whole(last_row(dataset).version) == longer


def test_an_edit_to_another_cell_keeps_the_history(rule, dataset, talk):
    talk(turns(15))
    row = last_row(dataset)
    edit_row(row, changes=row.version.cells | {"expected": "Yes"})
    assert whole(last_row(dataset).version) == turns(14)


def test_an_edited_history_cell_is_the_whole_history(rule, dataset, talk):
    talk(turns(15))
    edit_row(last_row(dataset), changes={"history": turns(10, first="Mine")})
    version = last_row(dataset).version
    assert whole(version) == turns(10, first="Mine")
    assert histories.cut_columns([version.pk]) == {version.pk: []}


def test_a_renamed_or_transformed_column_is_made_from_the_whole_history(make_rule, dataset, talk):
    paths = {"past": "history", "asked": "history[?role=='user']", "few": "history[-2:]", "history": "input"}
    make_rule(dataset=dataset, mapping=paths)
    talk(turns(15))
    edit_row(last_row(dataset), changes={"history": "Not a history"})
    version = last_row(dataset).version
    assert [whole(version, name) for name in paths] == [
        turns(14),
        turns(14)[::2],
        turns(14)[-2:],
        "Not a history",
    ]


def test_a_mapping_that_leaves_the_history_out_stores_none(make_rule, talk):
    make_rule(mapping={"input": "input"})
    talk(turns(15))
    assert not HistoryTurn.objects.exists()


@pytest.mark.parametrize(("count", "cut"), [(11, []), (12, ["history"])])
def test_an_older_row_is_known_to_be_cut_even_after_an_edit(rule, dataset, talk, count, cut):
    talk(turns(count))
    RowVersion.objects.update(history=None, history_columns=None)
    old = last_row(dataset).version_id
    edit_row(last_row(dataset), changes={"expected": "Yes"})
    new = last_row(dataset).version_id
    assert histories.cut_columns([old, new]) == {old: cut, new: cut}


def stored_text():
    return str(list(HistoryTurn.objects.values_list("messages", flat=True)))


def test_the_history_is_masked_before_it_is_stored(rule, dataset, talk):
    set_masks(dataset, "email")
    talk(turns(15, first="I am ann@example.com"))
    assert whole(last_row(dataset).version)[0]["content"] == "I am [email]"
    assert "ann@" not in stored_text()


def test_a_row_added_after_masking_was_switched_on_refers_to_no_unmasked_turn(rule, dataset, talk):
    talk(turns(15, first="I am ann@example.com"))
    set_masks(dataset, "email")
    talk(turns(16, first="I am ann@example.com"))
    set_masks(dataset)
    assert whole(last_row(dataset).version)[0]["content"] == "I am [email]"


def test_an_edit_that_masks_the_history_cell_keeps_the_history_and_masks_it(rule, dataset, talk):
    talk(chat(*(f"Write to ann{number}@example.com" for number in range(30))))
    set_masks(dataset, "email")
    edit_row(last_row(dataset), changes={"expected": "Yes"})
    assert whole(last_row(dataset).version) == chat(*["Write to [email]"] * 28)


def test_stored_turns_can_be_masked_afterwards(rule, dataset, talk, monkeypatch):
    monkeypatch.setattr(histories, "MASK_BATCH_TURNS", 4)
    talk(chat(*(f"Write to ann{number}@example.com" for number in range(30))))
    set_masks(dataset, "email")
    last = 0
    while last := histories.mask_stored(dataset, after=last):
        pass
    assert "@" not in stored_text()


def test_the_history_survives_retention(rule, dataset, source, talk, pass_time):
    talk(turns(15))
    source.retention_days = 1
    source.save(update_fields=["retention_days"])
    pass_time(2 * 86_400)
    retention.apply(source_id=source.pk)
    assert not source.sessions.exists()
    assert whole(last_row(dataset).version) == turns(14)


def test_the_history_outlives_its_source_and_goes_with_its_dataset(rule, dataset, source, talk, drain):
    talk(turns(15))
    deletion.delete_source(source)
    drain()
    assert whole(last_row(dataset).version) == turns(14)
    deletion.delete_dataset(dataset)
    drain()
    assert not HistoryTurn.objects.exists()


def test_erasing_a_row_deletes_only_the_turns_that_no_other_row_needs(rule, dataset, talk):
    talk(turns(15))
    histories.erase(list(Row.objects.filter(turn__in=[12, 14, 15]).values_list("pk", flat=True)))
    assert whole(Row.objects.get(turn=13).version) == turns(12)
    assert HistoryTurn.objects.count() == 12


def test_a_new_turn_costs_the_same_in_a_session_of_5000_messages(make_rule, dataset, talk, monkeypatch):
    make_rule(dataset=dataset, filter="output__eq=Taken")
    read, load = [], documents.load_messages

    def counting(ranges):
        found = load(ranges)
        read.extend(map(len, found.values()))
        return found

    monkeypatch.setattr(documents, "load_messages", counting)

    def cost(session, count):
        talk([*turns(count), *chat("First", "Taken")], session)
        read.clear()
        before = HistoryTurn.objects.count()
        with CaptureQueriesContext(connection) as queries:
            talk(chat("Second", "Taken"), session, append=True)
        on_rows = [query for query in queries if "autopop_historyturn" in query["sql"]]
        return len(on_rows), sum(read), HistoryTurn.objects.count() - before

    assert cost("long", 2500) == cost("short", 15)


def assert_every_row_has_its_transcript(dataset, source):
    said = list(source.sessions.get().transcript().exclude(role="system"))
    for row in dataset.current_rows():
        earlier = [message.content for message in said if message.turn < row.turn]
        assert [message["content"] for message in whole(row.version)] == earlier


@pytest.mark.parametrize("seed", range(4))
def test_rows_have_their_transcript_through_any_regenerations(make_rule, dataset, source, talk, seed):
    dice, texts = Random(seed), ["Hello", "Hi", "Help"]
    make_rule(dataset=dataset, sample_rate=dice.choice([0.1, 0.5, 1]))
    for step in range(15):
        kept = dice.choice([len(texts), len(texts), len(texts) - 1, dice.randint(3, len(texts))])
        texts = texts[: max(kept, 3)] + [f"{step}.{number}" for number in range(dice.randint(1, 40))]
        texts += [f"{step} ends"] * (len(texts) % 2)
        talk(chat(*texts))
        assert_every_row_has_its_transcript(dataset, source)
    assert HistoryTurn.objects.exists()


def test_a_trace_that_comes_late_enters_the_history_of_the_turns_after_it(rule, dataset, source, drain):
    traces = [spans.call([f"u:question {number}"], f"a:answer {number}") for number in range(15)]
    for trace in [*traces[:1], *traces[2:], traces[1]]:
        spans.post(source, trace)
        drain()
    assert whole(last_row(dataset).version)[2]["content"] == "question 1"
    assert_every_row_has_its_transcript(dataset, source)


def test_a_picked_row_has_its_whole_history(dataset, source, talk, drain):
    talk(turns(15))
    backfills.pick(dataset=dataset, source=source, session_ids=[source.sessions.get().pk])
    drain()
    assert whole(last_row(dataset).version) == turns(14)


def test_a_cell_that_erasure_rewrites_keeps_its_whole_history(rule, dataset, talk):
    talk(turns(15))
    row = last_row(dataset)
    redacted = row.version.cells | {"history": turns(10, first="[erased]")}
    redaction.rewrite_cells(dataset.pk, [row.pk], lambda *_: redacted)
    assert len(whole(last_row(dataset).version)) == 28
