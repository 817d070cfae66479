"""Retention has deleted a session, and its id comes again."""

import pytest

from autopop.datasets.rows import delete_rows, edit_row
from autopop.maintenance import erasure, retention
from autopop.models import Row, RowVersion, Session
from autopop.rules.explain import ItemState, explain
from tests.helpers.chats import cells, chat
from tests.helpers.spans import call, post, trace

OLD = chat("hi", "Old answer")


@pytest.fixture
def expire(source, drain):
    def expire():
        drain()
        retention.delete_sessions(source, source.sessions.all())

    return expire


@pytest.fixture(params=["session", "message"])
def rule(request, make_rule):
    """Its cells differ at each sending, so only the messages can tell a resend."""
    return make_rule(request.param, mapping={"output": "output", "at": "started_at"})


@pytest.fixture
def resend(rule, send, expire, drain):
    """The session `s` has come and gone. This sends it again, and gives the outputs of the current rows."""
    send("s", OLD, user="ann")
    expire()

    def resend(messages, **options):
        send("s", messages, **options)
        drain()
        return cells(rule.dataset)

    return resend


@pytest.mark.parametrize("answer", ["Short", "An answer that is far longer than the old one"])
def test_other_messages_get_a_row_of_their_own(resend, answer):
    assert resend(chat("hi", answer), append=True) == ["Old answer", answer]
    assert resend(chat("hi", "No")) == ["Old answer", "No"]


def test_the_same_messages_keep_their_row_which_then_follows_them(resend, rule, expire):
    for _ in range(2):
        expire()
        assert resend(OLD) == ["Old answer"]
    assert RowVersion.objects.count() == 1
    assert [each.status.state for each in explain(rule, Session.objects.get())] == [ItemState.IN_ROW]
    assert resend(chat("hi", "New")) == ["New"]


def test_the_whole_transcript_and_a_new_turn_double_nothing(resend, rule):
    assert resend(OLD + chat("and", "More")) == ["Old answer"] * (rule.mode == "message") + ["More"]


@pytest.mark.parametrize("ending", ["Second", "Another"])
def test_the_start_of_a_resend_does_not_cut_its_row_short(make_rule, send, expire, drain, ending):
    dataset = make_rule("session").dataset
    send("s", OLD + chat("and", "Second"))
    expire()
    send("s", OLD)
    drain()
    assert cells(dataset) == ["Second"]
    send("s", OLD + chat("and", ending))
    drain()
    assert cells(dataset) == list(dict.fromkeys(["Second", ending]))


@pytest.mark.parametrize("messages", [OLD, chat("hi", "Other")])
def test_a_deleted_row_does_not_come_back(resend, rule, messages):
    delete_rows(dataset=rule.dataset, rows=Row.objects.all())
    assert resend(messages) == []


def test_an_edited_row_is_neither_doubled_nor_overwritten(resend):
    edit_row(Row.objects.get(), changes={"output": "Mine"})
    assert resend(OLD) == ["Mine"]


def test_a_row_whose_trace_names_the_session_late_moves_past_the_old_row(rule, source, expire, drain):
    post(source, call(["u:hi"], "a:old"))
    expire()
    root, model = trace((None, "other", [], []), (0, "model", ["u:hi"], ["a:new"]))
    for span in (model, root):
        post(source, [span])
        drain()
        drain(after=120)
    assert cells(rule.dataset) == ["old", "new"]
    assert Row.objects.count() == 2


@pytest.mark.parametrize(("user", "left"), [(None, []), ("bob", ["Tail"])])
def test_erasing_a_user_reaches_a_tail_that_names_nobody_else(resend, rule, team, user, left):
    resend(chat("so", "Tail"), append=True, user=user)
    erasure.erase_user(team, "ann")
    assert cells(rule.dataset) == left
    assert Session.objects.count() == len(left)
    assert not Row.objects.filter(orphan_digests__isnull=False).exists()
