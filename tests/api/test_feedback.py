import pytest

from autopop import limits
from tests.helpers.api import CHAT
from tests.helpers.chats import chat

SESSION = "/sources/bot/sessions/s1"
TWO_TURNS = [*CHAT, {"role": "user", "content": "And?"}, {"role": "assistant", "content": "No.", "id": "m4"}]


@pytest.fixture
def give(api, source):
    return lambda **feedback: api("POST", f"{SESSION}/feedback", feedback, status=200)


@pytest.mark.parametrize("about", [{"message_id": "m4"}, {"position": 3}])
@pytest.mark.parametrize("is_early", [True, False])
def test_feedback_on_a_message_brings_in_just_its_turn(give, make_rule, send, drain, about, is_early):
    rule = make_rule(filter="thumb__eq=down", mapping={"why": "feedback[].comment", "output": "output"})
    steps = [lambda: send("s1", TWO_TURNS), lambda: give(thumb="down", comment="Curt", **about)]
    give(comment="Fine", position=1)
    for step in reversed(steps) if is_early else steps:
        step()
        drain()
    assert rule.dataset.rows.get().version.cells == {"why": ["Curt"], "output": "No."}


def test_feedback_neither_restarts_the_wait_nor_makes_a_version(give, make_rule, send, drain):
    rule = make_rule(quiet_seconds=100, mapping={"feedback": "feedback"})
    send("s1", CHAT)
    drain(60)
    give(thumb="up")
    drain(41)
    give(rating=5)
    drain(200)
    assert rule.dataset.versions.get().cells == {"feedback": [{"thumb": "up"}]}


def test_a_retry_changes_nothing_and_a_change_of_mind_stands(api, give):
    first = {"thumb": "up", "rating": 4.0, "created_at": "2026-03-01T12:00:00Z"}
    give(**first)
    assert give(**first)["sessions_updated"] == 0
    give(thumb="down", comment="Wrong after all", created_at="2026-03-01T12:05:00Z")
    assert give(**first)["sessions_updated"] == 0
    give(thumb="up", user="colleague")
    own, other = api("GET", SESSION)["feedback"]
    assert own["thumb"] == "down"
    assert own["rating"] == 4
    assert own["comment"] == "Wrong after all"
    assert other == {"thumb": "up", "user": "colleague"}


def test_a_resent_transcript_does_not_undo_later_feedback(api, give, send):
    send("s1", chat("Hi", "Hello"), feedback=[{"thumb": "up"}])
    give(thumb="down")
    send("s1", chat("Hi", "Hello"), feedback=[{"thumb": "up"}])
    assert api("GET", SESSION)["feedback"] == [{"thumb": "down"}]


def test_bad_or_too_much_feedback_is_refused(api, give, monkeypatch):
    for bad in ({}, {"thumb": "meh"}, {"rating": True}, {"thumb": "up", "position": 1, "message_id": "m"}):
        api.refusal(422, "POST", f"{SESSION}/feedback", bad)
    assert "up or down" in api.refusal(422, "GET", "/sources/bot/sessions?thumb__ne=dwon")["filter"]
    monkeypatch.setattr(limits, "MAX_FEEDBACK_BYTES", 50)
    give(thumb="up")
    assert (
        "MAX_FEEDBACK_BYTES" in api.refusal(413, "POST", f"{SESSION}/feedback", {"comment": "x" * 50})["body"]
    )
    assert api("GET", SESSION)["feedback"] == [{"thumb": "up"}]


def test_sessions_can_be_listed_by_what_holds_of_one_turn(api, give, send):
    send("s1", TWO_TURNS)
    give(thumb="down", position=3)
    path = "/sources/bot/sessions?thumb__eq=down&output__contains=sorry&mode="
    assert [len(api.items(path + mode)) for mode in ("session", "message")] == [1, 0]
