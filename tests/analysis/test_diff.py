import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopop.analysis import diff as module
from autopop.analysis.diff import diff

MIB = 1024 * 1024
texts = st.lists(st.sampled_from(["a", "bc", " ", "\n", "猫", "\u0301", "שלום", "1.5", "x" * 999])).map(
    "".join
)


def changes(before, after):
    return [
        (piece.before.strip(), piece.after.strip())
        for piece in diff(before, after)
        if piece.kind == "changed"
    ]


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("She pays $1,250.50 today.", "She pays $1,350.50 today.", [("1,250.50", "1,350.50")]),
        ("今日は晴れです", "今日は雨です", [("晴れ", "雨")]),
        ("أريد استرداد المال", "أريد تحويل المال", [("استرداد", "تحويل")]),
        ("ok 👩‍💻", "ok 👩‍🚀", [("👩‍💻", "👩‍🚀")]),
        ("Well yes", "yes", [("Well", "")]),
        ("", "new", [("", "new")]),
        ("same", "same", []),
    ],
)
def test_whole_words_are_marked_in_any_script(before, after, changed):
    assert changes(before, after) == changed


@given(texts, texts)
def test_the_pieces_add_up_to_each_text(before, after):
    pieces = diff(before, after)
    assert "".join(p.before for p in pieces) == before
    assert "".join(p.after for p in pieces) == after
    assert all(piece.before == piece.after for piece in pieces if piece.kind in ("same", "folded"))


def test_changes_far_apart_in_a_huge_text_are_all_found():
    filler = " ".join(f"word{n}" for n in range(MIB // 5))
    before, after = f"one {filler} two {filler} three", f"uno dos {filler} {filler} tres"
    assert changes(before, after) == [("one", "uno dos"), ("two", ""), ("three", "tres")]


def test_the_work_on_huge_unlike_texts_is_bounded(monkeypatch):
    aligned, real = [], module._in_window
    monkeypatch.setattr(module, "_in_window", lambda *texts: aligned.extend(map(len, texts)) or real(*texts))
    before, after = (random.Random(seed).randbytes(2 * MIB).hex(" ", 2) for seed in (1, 2))
    *shown, rest = diff(before, after)
    assert rest.kind == "unread"
    assert sum(len(piece.before) + len(piece.after) for piece in shown) <= sum(aligned) <= 50_000
