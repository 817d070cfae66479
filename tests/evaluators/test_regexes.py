"""A regex means the same in every script, wherever a user writes one."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopop import filters
from autopop.evaluators.user_regex import UserRegex
from tests.helpers.chats import chat
from tests.helpers.judging import judge

CASES = [
    (r"\bcafé\b", "Un café, merci", True),
    (r"\bcaf\b", "Un café", False),
    (r"caf\B", "Un café", True),
    (r"\bпривет\b", "ну, привет!", True),
    (r"\bпривет\b", "приветствие", False),
    (r"(?i)\bпривет\b", "ПРИВЕТ", True),
    (r"(?i)\bΟΔΟΣ\b", "η οδος", True),
    (r"(?i)^οδοσ$", "οδος", True),
    (r"^\w+$", "Müller", True),
    (r"^\w+$", "Mu\u0308ller", True),
    (r"^\w+$", "Müller!", False),
    (r"^[\w -]+$", "สวัสดี Jean-Noël", True),
    (r"^[^\W\d_]+$", "नमस्ते", True),
    (r"[\W_]", "नमस्ते", False),
    (r"\W", "नमस्ते", False),
    (r"[^\w\s]", "Größe\xa0żółć", False),
    (r"\bनमस्ते\b", "नमस्ते जी", True),
    (r"\bकम\b", "कमी", False),
    (r"^\d+$", "١٢٣", True),
    (r"^[0-9]+$", "١٢٣", False),
    (r"^a\sb\sc$", "a\xa0b\u3000c", True),
    (r"^\S+$", "é\xa0é", False),
    (r"\brefund\b", "我要refund了", True),
    (r"\b\d{6}\b", "订单123456号", True),
    (r"\b日本\b", "日本語", False),
    (r"\bWarning\b", "⚠️Warning", True),
    (r"é\\b", "é\\b", True),
    (r"[]\w]é", "]é", True),
]
each_case = pytest.mark.parametrize(("pattern", "text", "matches"), CASES)


@each_case
def test_an_evaluator_knows_words_digits_and_spaces_of_any_script(pattern, text, matches):
    assert judge("regex", {"pattern": pattern}, output=text).passed is matches


@each_case
def test_so_does_a_schema(pattern, text, matches):
    schema = {"items": {"pattern": pattern}}
    assert judge("json_schema", {"json_schema": schema}, output=[text]).passed is matches


@each_case
def test_so_does_a_filter(send, pattern, text, matches):
    send("s", chat("Hi", text))
    query = f"output__regex={pattern.replace('+', '%2B')}"
    assert filters.matching(query, mode="session", among=filters.candidates("session")).exists() is matches


@pytest.mark.parametrize(("pattern", "text"), [(r"\bcafé\b", "un café"), (r"^\w+\s\d$", "Müller\xa0٣")])
def test_so_does_python(pattern, text):
    code = f"import re\ndef evaluate(output):\n    return bool(re.search({pattern!r}, output))"
    assert judge("python", {"code": code}, output=text).passed


def test_a_banned_word_is_found_when_its_accent_is_a_character_of_its_own():
    assert not judge("regex", {"pattern": r"\bcafé\b", "negate": True}, output="un cafe\u0301").passed


def test_the_reason_quotes_the_match():
    assert judge("regex", {"pattern": r"(n)(?P<rest>\w+)"}, output="ça, né à").reason == "Matched “né”"


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\b\Qé.(\E\w", "é.(é"),
        (r"\b\x{e9}\xe9\351\pL\p{Greek}\b", "éééжα"),
        (r"\w{,2}{01}", "é{,2}{01}"),
        (r"^[[:digit:]\w]+\z", "1é"),
        (r"^[a\w-z]+$", "é-"),
        (r"^[\w^]+$", "é^"),
        (r"(?m)^\w+$", "!\né\n!"),
        (r"(?i:É)(?s)\w.\C", "éé\né"),
    ],
)
def test_all_of_re2s_syntax_works_beside_the_word_classes(pattern, text):
    assert UserRegex(pattern).search(text) is not None


ATOMS = [*"aéж.-0 ", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", "[^é]", r"(a|\w\b)", r"(?:é\s|\d)"]
ATOMS += [r"[\w-]", r"[^\w\n]", r"[^\W\d]", r"[\sé]"]
PIECES = st.tuples(st.sampled_from(ATOMS), st.sampled_from(["", "", "+", "*", "?", "+?", "{2}"])).map("".join)


@given(
    st.lists(PIECES | st.sampled_from([r"\b", r"\B", "^", "$", "|"]), max_size=6).map("".join),
    st.text("aéÉж0٣_-— \xa0\n😀", min_size=1, max_size=8),
)
def test_a_match_is_the_one_that_python_finds(pattern, text):
    pattern = rf"(?im)(?:{pattern})\s?"
    expected = re.search(pattern, text)
    assert UserRegex(pattern).search(text) == (expected and expected[0])


@pytest.mark.parametrize("pattern", [r"^(\w+\s?)+$", r"\b(é|éé)+\b$", r".*\w.*\d"])
def test_a_pattern_that_would_backtrack_for_ever_still_gives_a_verdict_at_once(pattern):
    started = time.thread_time()
    assert not judge("regex", {"pattern": pattern}, output="é" * 200_000 + "!").passed
    assert time.thread_time() - started < 2
