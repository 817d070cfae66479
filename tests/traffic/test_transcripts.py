"""How a transcript that a client sends changes the stored one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop import limits
from autopop.errors import OverLimit
from autopop.models import Message
from autopop.text import jsontext
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store

ROLES = {"u": "user", "a": "assistant", "s": "system", "t": "tool"}


def messages(text):
    """ "s1 u1 a1" is a system, a user and an assistant message."""
    return [{"role": ROLES[word[0]], "content": word} for word in text.split()]


def standing(source, session_id="s"):
    return " ".join(message.content for message in source.sessions.get(external_id=session_id).transcript())


CASES = {
    "the stored transcript and more": (["u1 a1", "u1 a1 u2 a2"], "u1 a1 u2 a2"),
    "a window over the stored end": (["u1 a1 u2 a2", "u2 a2 u3 a3"], "u1 a1 u2 a2 u3 a3"),
    "a window of one message": (["u1 a1 u2", "u2 a2"], "u1 a1 u2 a2"),
    "a late retry": (["u1 a1", "u1 a1 u2 a2", "u1 a1"], "u1 a1 u2 a2"),
    "a late first try": (["u1 a1 u2 a2", "u1 a1"], "u1 a1 u2 a2"),
    "a late window": (["u1 a1 u2 a2 u3 a3", "u2 a2"], "u1 a1 u2 a2 u3 a3"),
    "a regenerated answer": (["u1 a1 u2 a2", "u1 a1 u2 a2b"], "u1 a1 u2 a2b"),
    "a regenerated first answer": (["u1 a1 u2 a2", "u1 a1b"], "u1 a1b"),
    "an edited question": (["u1 a1 u2 a2", "u1 a1 u2b a2b"], "u1 a1 u2b a2b"),
    "a late retry of a retired answer": (["u1 a1", "u1 a1b", "u1 a1"], "u1 a1b"),
    "going on from a retired answer": (["u1 a1", "u1 a1b", "u1 a1 u2 a2"], "u1 a1 u2 a2"),
    "a regenerated answer in a window": (["u1 a1 u2 a2 u3 a3", "u2 a2 u3 a3b"], "u1 a1 u2 a2 u3 a3b"),
    "nothing in common": (["u1 a1", "u2 a2"], "u1 a1 u2 a2"),
    "the same question again, sent alone": (["u1 a1 uyes a2", "uyes a3"], "u1 a1 uyes a2 uyes a3"),
    "the first question again, from a client that sends no history": (
        ["u1 a1", "u2 a2", "u3 a3", "u1 a4"],
        "u1 a1 u2 a2 u3 a3 u1 a4",
    ),
    "the first question again, among several new turns": (
        ["u1 a1 u2 a2", "u3 a3 u4 a4", "u1 a5", "u1 a6 u7 a7"],
        "u1 a1 u2 a2 u3 a3 u4 a4 u1 a5 u1 a6 u7 a7",
    ),
    "a question and then its answer, from such a client": (
        ["u1", "u1 a1", "u2", "u2 a2", "u1", "u1 a3"],
        "u1 a1 u2 a2 u1 a3",
    ),
    "a changed system prompt, from such a client": (
        ["s1 u1 a1", "s1 u2 a2", "s1 u3 a3", "s2 u1 a4"],
        "s1 u1 a1 u2 a2 u3 a3 s2 u1 a4",
    ),
    "a regenerated first answer, once the client has resent history": (
        ["u1 a1", "u2 a2", "u1 a1 u2 a2 u3 a3", "u1 a1b"],
        "u1 a1b",
    ),
    "the same turn twice in a transcript": (["uyes aok", "uyes aok uyes aok"], "uyes aok uyes aok"),
    "a kept start and a trimmed middle": (
        ["u1 a1 u2 a2 u3 a3", "u1 a1 u3 a3 u4 a4"],
        "u1 a1 u2 a2 u3 a3 u4 a4",
    ),
    "a trimmed middle, then a new start": (
        ["u1 a1 u2 a2 u3 a3", "u1 a1 u3 a3", "u1 a1 u3 a3 u4 a4", "u1 a1b"],
        "u1 a1b",
    ),
    "a kept task and its last steps": (["u1 a1 t1 a2 t2", "u1 a2 t2 a3 t3"], "u1 a1 t1 a2 t2 a3 t3"),
    "a trimmed middle and nothing new": (
        ["u1 a1 u2 a2 u3 a3", "u1 a1 u3 a3", "u3 a3 u4 a4"],
        "u1 a1 u2 a2 u3 a3 u4 a4",
    ),
    "a trimmed middle and a regenerated answer": (
        ["u1 a1 u2 a2 u3 a3 u4 a4", "u1 a1 u3 a3 u4 a4b"],
        "u1 a1 u2 a2 u3 a3 u4 a4b",
    ),
    "the whole history after a window": (["u2 a2", "u1 a1 u2 a2 u3 a3"], "u1 a1 u2 a2 u3 a3"),
    "the same system prompt": (["s1 u1 a1", "s1 u1 a1 u2 a2"], "s1 u1 a1 u2 a2"),
    "a changed system prompt": (["s1 u1 a1", "s2 u1 a1 u2 a2"], "s1 u1 a1 s2 u2 a2"),
    "a changed system prompt and no more": (["s1 u1 a1", "s2 u1 a1"], "s1 u1 a1"),
    "a window behind the system prompt": (["s1 u1 a1 u2 a2", "s1 u2 a2 u3 a3"], "s1 u1 a1 u2 a2 u3 a3"),
    "a system prompt alone, at first": (["s1", "s1", "s1 u1 a1"], "s1 u1 a1"),
    "a system message along the way": (["s1 u1 a1 s2", "s1 u1 a1 s2 u2 a2"], "s1 u1 a1 s2 u2 a2"),
    "a regenerated answer to a new prompt": (["s1 u1 a1", "s2 u1 a1b"], "s1 u1 s2 a1b"),
}


@pytest.mark.parametrize(("sent", "expected"), CASES.values(), ids=CASES)
def test_each_kind_of_transcript_has_its_effect_once(source, send, sent, expected):
    for transcript in sent:
        send("s", messages(transcript))
    assert standing(source) == expected

    for transcript in [*sent, *reversed(sent)]:
        assert send("s", messages(transcript)) == (0, 0, 0)
    source.refresh_from_db()
    assert source.message_count == len(expected.split())


@pytest.mark.parametrize(("sent", "expected"), CASES.values(), ids=CASES)
def test_transcripts_in_one_request_act_as_they_would_one_by_one(source, sent, expected):
    store(source_id=source.pk, updates=[SessionUpdate(id="s", messages=messages(text)) for text in sent])
    assert standing(source) == expected


WORDS = st.sampled_from(["u1", "u2", "a1", "a2", "t1", "s1", "s2"])
TRANSCRIPTS = st.lists(WORDS, min_size=1, max_size=7).map(" ".join)


@settings(max_examples=100)
@given(sent=st.lists(TRANSCRIPTS, min_size=2, max_size=5))
def test_no_sequence_of_transcripts_destroys_a_message_or_makes_a_retry_count(source, send, sent):
    source.sessions.all().delete()
    ever_stored = set()
    for transcript in sent:
        send("s", messages(transcript))
        now_stored = set(Message.objects.values_list("pk", "own_content"))
        assert now_stored >= ever_stored
        ever_stored = now_stored
    for transcript in sent:
        assert send("s", messages(transcript)) == (0, 0, 0)
    positions = list(source.sessions.get().transcript().values_list("position", flat=True))
    assert positions == list(range(len(positions)))


def stamped(text, name, number):
    values = {
        "id": lambda role: f"{role}-{number}",
        "created_at": lambda role: f"2026-05-0{number}T12:00:00Z",
    }
    return [message | {name: values[name](message["role"])} for message in messages(text)]


@pytest.mark.parametrize("name", ["id", "created_at"])
@pytest.mark.parametrize(
    "turns",
    [["u1 a1", "u1 a2"], ["u1 a1", "u1 a1"], ["u1 a1", "u2 a2", "u1 a1"], ["u1 a1", "u2 a2", "u2 a2"]],
)
def test_an_identical_turn_is_new_if_its_ids_or_times_differ(source, send, name, turns):
    for _ in range(2):
        for number, text in enumerate(turns, 1):
            send("s", stamped(text, name, number))
    assert standing(source) == " ".join(turns)


def test_a_retry_may_add_the_times_that_it_lacked(source, send):
    send("s", messages("u1 a1"), started_at="2026-04-01T12:00:00Z")
    send("s", stamped("u1 a1", "created_at", 1))
    assert standing(source) == "u1 a1"


def test_a_client_that_resends_history_may_stamp_it_anew(source, send):
    for number, text in enumerate(["u1 a1", "u1 a1 u2 a2", "u1 a1"], 1):
        send("s", stamped(text, "created_at", number))
    assert standing(source) == "u1 a1 u2 a2"


def test_tool_calls_are_compared_by_name_and_arguments(source, send):
    def calling(call_id, arguments):
        call = {"id": call_id, "function": {"name": "look_up", "arguments": arguments}}
        return [*messages("u1"), {"role": "assistant", "tool_calls": [call]}]

    send("s", calling("c1", '{"a": 1, "b": 2}'))
    assert send("s", calling("c2", {"b": 2, "a": 1})).messages_added == 0
    assert send("s", calling("c1", '{"a": 2}')).messages_added == 1
    assert Message.objects.filter(retired=True).count() == 1


def test_appended_messages_repeat_unless_they_have_ids(source, send):
    for _ in range(2):
        send("s", [{"role": "user", "content": "u0", "id": "first"}], append=True)
        send("s", messages("a1 uyes"), append=True)
    assert standing(source) == "u0 a1 uyes a1 uyes"
    assert [message.turn for message in source.sessions.get().transcript()] == [1, 1, 2, 2, 3]


def test_tags_are_added_and_metadata_is_merged(source, send):
    send("s", tags=["a"], metadata={"plan": "free", "region": "eu"}, user="u-1")
    send("s", tags=["b", "a"], metadata={"plan": "pro"})
    session = source.sessions.get()
    assert session.user == "u-1"
    assert session.tags == ["a", "b"]
    assert session.metadata == {"plan": "pro", "region": "eu"}


def test_a_late_retry_undoes_neither_metadata_nor_a_resumed_conversation(source, send):
    first = {"messages": messages("u1 a1"), "metadata": {"plan": "free"}, "ended": True}
    send("s", **first)
    send("s", messages("u1 a1 u2"), metadata={"plan": "pro"})
    assert send("s", **first) == (0, 0, 0)
    session = source.sessions.get()
    assert session.metadata == {"plan": "pro"}
    assert session.ended is False


def test_a_retry_does_not_undo_properties_that_came_alone(source, send):
    send("s", messages("u1 a1"), metadata={"plan": "free"})
    send("s", metadata={"plan": "pro"})
    assert send("s", messages("u1 a1"), metadata={"plan": "free"}) == (0, 0, 0)
    assert send("s", metadata={"plan": "free"}) == (0, 1, 0)


def test_metadata_is_compared_as_json(send):
    send("s", metadata={"big": [1e23], "flag": 1})
    assert send("s", metadata={"big": [1e23]}).sessions_updated == 0
    assert send("s", metadata={"flag": True}).sessions_updated == 1


def test_content_parts_become_text_and_attachments_a_note(source, send):
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:…"}}]
    send("s", [{"role": "user", "content": parts}])
    assert standing(source).startswith("Look\n[image attachment, ")


def test_text_that_postgres_refuses_is_stored_with_a_replacement(source, send):
    body = rb'[{"role": "user", "content": "a\u0000b \ud83d \ud83d\ude00 \\u0000"}]'
    send("s", jsontext.parse(body))
    assert standing(source) == "a\ufffdb \ufffd 😀 \\u0000"


@pytest.mark.parametrize("limit", ["MAX_SESSION_MESSAGES", "MAX_SESSION_BYTES", "MAX_SESSION_REPEATS"])
def test_a_request_past_a_limit_stores_nothing(source, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    updates = [SessionUpdate(id="s", messages=messages("u1 a1") * n) for n in range(4)]
    with pytest.raises(OverLimit, match=f"AUTOPOP_{limit}"):
        store(source_id=source.pk, updates=updates)
    assert not source.sessions.exists()


def test_a_write_takes_as_many_queries_for_many_sessions_as_for_one(source, django_assert_max_num_queries):
    for transcript in ("u1 a1", "u1 a1b u2"):
        updates = [SessionUpdate(id=str(n), messages=messages(transcript)) for n in range(50)]
        with django_assert_max_num_queries(12):
            store(source_id=source.pk, updates=updates)
