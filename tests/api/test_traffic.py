from urllib.parse import quote

import pytest

from autopop import limits
from tests.helpers.api import CHAT

SESSIONS = "/sources/bot/sessions"


def post(api, *sessions):
    return tuple(api("POST", SESSIONS, {"sessions": sessions}, status=200).values())


def test_a_source_is_made_counted_renamed_and_deleted(api):
    made = api("POST", "/sources", {"name": "bot"})
    assert api.items("/sources") == [made]
    post(api, {"id": "a", "messages": CHAT})
    renamed = api("PATCH", "/sources/bot", {"name": "helper"})
    assert renamed["id"] == made["id"]
    assert renamed["session_count"] == 1
    assert renamed["message_count"] == 2
    assert api("GET", "/sources/helper") == renamed
    api("DELETE", "/sources/helper")
    assert api.items("/sources") == []


def test_an_unknown_source_says_how_to_make_it(api):
    assert "POST /api/v1/sources" in api.refusal(404, "POST", SESSIONS, {"sessions": []})["source"]


def test_a_session_reads_back_as_it_was_sent_and_a_resend_changes_nothing(api, source):
    call = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"parcel": 7}'}}
    messages = [CHAT[0] | {"unknown": "ignored"}, {"role": "assistant", "tool_calls": [call], "tokens": 9}]
    labels = {"id": "a", "user": "ann", "tags": ["late"], "metadata": {"plan": "pro"}, "ended": True}
    assert post(api, labels | {"messages": messages}) == (1, 0, 2)

    read = api("GET", f"{SESSIONS}/a")
    assert labels.items() <= read.items()
    assert [(m["role"], m["content"], m["tool_calls"], m["tokens"]) for m in read["messages"]] == [
        ("user", "Where is my parcel?", [], None),
        ("assistant", "", [call], 9),
    ]
    assert post(api, labels | {"messages": read.pop("messages")}) == (0, 0, 0)
    assert read.pop("feedback") == []
    assert read.pop("notes") == []
    assert api.items(SESSIONS) == [read]


@pytest.mark.parametrize("id", ["a/b", "/a//", "a/messages", "messages", "会话 🙂?#%2F", "a\nb\n", "a\0b"])
def test_a_session_id_may_be_any_text(api, source, id):
    path = f"{SESSIONS}/{quote(id, safe='')}"
    post(api, {"id": id, "messages": CHAT[:1]})
    assert api("POST", f"{path}/messages", {"messages": CHAT[1:]}, status=200)["sessions_updated"] == 1
    read = api("GET", path)
    assert read["id"] == id.replace("\0", "\ufffd")
    assert len(read["messages"]) == 2


def test_an_append_makes_the_session_and_its_retry_is_harmless(api, source):
    body = {"messages": [message | {"id": n} for n, message in enumerate(CHAT)]}
    first, retry = (api("POST", f"{SESSIONS}/new/messages", body, status=200) for _ in range(2))
    assert first == {"sessions_created": 1, "sessions_updated": 0, "messages_added": 2}
    assert retry == {"sessions_created": 0, "sessions_updated": 0, "messages_added": 0}


def test_a_bad_message_is_named_by_its_place(api, source):
    body = {"sessions": [{"id": "a"}, {"id": "b", "messages": [CHAT[0], {"role": "robot"}]}]}
    assert "'assistant'" in api.refusal(422, "POST", SESSIONS, body)["sessions.1.messages.1.role"]


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("", "cba"),
        ("tags__any=x", "ba"),
        ("tags__any=x&tags__any=y", "b"),
        ("output__contains=SORRY&limit=1", "a"),
        ("tags__all=x,y&or1.metadata.plan__eq=a%26b&limit=1", "cb"),
    ],
)
def test_the_rest_of_the_query_filters_sessions(api, source, query, ids):
    post(
        api,
        {"id": "a", "tags": ["x"], "messages": CHAT},
        {"id": "b", "tags": ["x", "y"]},
        {"id": "c", "tags": ["y"], "metadata": {"plan": "a&b"}},
    )
    assert [session["id"] for session in api.items(f"{SESSIONS}?{query}")] == list(ids)


@pytest.mark.parametrize("query", ["page=2", "tags__like=x", "tokens__gt=many", "user__eq=%00", "user__eq="])
def test_a_bad_condition_never_widens_the_list(api, source, query):
    assert query.split("=")[0] in api.refusal(422, "GET", f"{SESSIONS}?{query}")["filter"]


def test_large_metadata_ends_a_page_early(api, source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGE_BYTES", 2500)
    post(api, *({"id": id, "metadata": {"note": "x" * 1000}} for id in "abcde"))
    assert [len(page) for page in api.pages(SESSIONS)] == [2, 2, 1]
