"""Conversations whose ids the source already knows."""

import pytest

from autopop.maintenance.erasure import erase_session, erase_user
from tests.helpers.uploading import jsonl, said

USERS, TURNS = "id,user_id,input,output\n", "id,turn,input,output\n"


def transcripts(source):
    return sorted("".join(texts) for texts in said(source).values())


def chat(user, *texts):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return {"id": 1, "user": user, "messages": messages}


CLASHES = {
    "another user": (USERS, "1,ann,a,b\n1,ann,c,d\n", "1,bo,w,x\n1,bo,y,z\n", "wxyz"),
    "another user, alike": (USERS, "1,ann,a,b\n1,ann,c,d\n", "1,bo,a,b\n", "ab"),
    "turns from 1": (TURNS, "1,1,a,b\n1,2,c,d\n", "1,1,w,x\n1,2,y,z\n", "wxyz"),
    "turns from 0": (TURNS, "1,0,a,b\n1,1,c,d\n", "1,0,w,x\n", "wx"),
    "the same greeting": (TURNS, "1,1,a,b\n1,2,c,d\n", "1,1,a,b\n1,2,y,z\n", "abyz"),
    "messages": (
        "id,turn,role,content\n",
        "1,1,user,a\n1,1,assistant,b\n1,2,user,c\n1,2,assistant,d\n",
        "1,1,user,w\n1,1,assistant,x\n",
        "wx",
    ),
    "whole conversations": ("", jsonl([chat("ann", *"abcd")]), jsonl([chat("bo", *"wx")]), "wx"),
}


@pytest.mark.parametrize("clash", CLASHES)
def test_strangers_with_one_id_are_kept_apart(load, source, clash):
    header, first, second, apart = CLASHES[clash]
    load(source, header + first, "a.txt")
    job = load(source, header + second, "a.txt")
    assert transcripts(source) == sorted(["abcd", apart])
    assert job.imported == 1
    assert job.kept_apart == 1
    assert job.joined == 0
    assert [load(source, header + lines, "a.txt").imported for lines in (second, first)] == [0, 0]


@pytest.mark.parametrize("clash", CLASHES)
def test_strangers_with_one_id_are_kept_apart_within_a_file(load, source, clash):
    header, first, second, apart = CLASHES[clash]
    assert [load(source, header + first + second, "a.txt").imported for _ in range(2)] == [2, 0]
    assert transcripts(source) == sorted(["abcd", apart])


def test_erasing_one_stranger_leaves_the_other(load, source):
    files = [f"{USERS}1,ann,a,b\n", f"{USERS}1,bo,w,x\n", f"{USERS}1,cy,y,z\n"]
    for content in files:
        load(source, content)
    erase_user(source.team, "bo")
    assert transcripts(source) == ["ab", "yz"]
    assert load(source, files[1]).erased == 1
    erase_session(source, "1")
    assert [load(source, content).erased for content in files] == [1, 1, 0]
    assert transcripts(source) == ["yz"]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        (TURNS, "1,1,a,b\n1,2,c,d\n", "1,3,e,f\n"),
        (TURNS, "1,0,a,b\n1,1,c,d\n", "1,2,e,f\n"),
        (TURNS, "1,1,a,b\n1,2,c,d\n", "1,1,a,b\n1,2,c,d\n1,3,e,f\n"),
        (TURNS, "1,0,a,b\n1,1,c,d\n", "1,1,c,d\n1,2,e,f\n"),
        (TURNS, "1,1,a,b\n1,3,e,f\n", "1,1,a,b\n1,2,c,d\n1,3,e,f\n"),
        (USERS, "1,ann,a,b\n", "1,ann,c,d\n1,,e,f\n"),
        (USERS, "1,,a,b\n", "1,ann,c,d\n1,ann,e,f\n"),
        (
            "id,user_id,turn,input,output\n",
            "1,ann,1,a,b\n1,ann,2,c,x\n",
            "1,ann,1,a,b\n1,ann,2,c,d\n1,ann,3,e,f\n",
        ),
    ],
)
def test_a_conversation_that_goes_on_is_joined_and_counted(load, source, header, first, second):
    load(source, header + first)
    job = load(source, header + second)
    assert transcripts(source) == ["abcdef"]
    assert job.joined == 1
    assert job.kept_apart == 0
    assert [load(source, header + lines).imported for lines in (first, second)] == [0, 0]


def test_a_session_that_was_kept_apart_can_go_on(load, source):
    for lines in ("1,ann,1,a,b\n", "1,bo,1,w,x\n", "1,bo,2,y,z\n"):
        load(source, f"id,user_id,turn,input,output\n{lines}")
    assert transcripts(source) == ["ab", "wxyz"]


def test_the_bots_own_name_is_not_another_user(load, source):
    load(
        source, "id,username,role,content\n1,bot,assistant,a\n1,ann,user,b\n1,bot,assistant,c\n1,ann,user,d\n"
    )
    assert transcripts(source) == ["abcd"]
    assert source.sessions.get().user == "ann"


def test_a_session_that_the_first_release_gave_the_bots_name_is_not_doubled(load, source):
    content = "id,username,role,content\n1,bot,assistant,a\n1,ann,user,b\n"
    load(source, content)
    source.sessions.update(user="bot")
    load(source, content)
    load(source, content.replace("ann,user,b", "bo,user,c"))
    assert transcripts(source) == ["ab", "ac"]


def test_files_with_neither_users_nor_turns_can_be_kept_apart(load, source):
    load(source, "id,input,output\n1,a,b\n")
    assert [load(source, "id,input,output\n1,w,x\n", keep_apart=True).imported for _ in range(2)] == [1, 0]
    assert transcripts(source) == ["ab", "wx"]
