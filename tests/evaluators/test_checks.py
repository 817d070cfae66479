import json

import pytest

from autopop.evaluators import KINDS
from autopop.evaluators.base import CannotScore
from autopop.evaluators.words import normalized, words
from tests.helpers.judging import judge


def said(*texts, role="assistant"):
    return [{"role": role, "content": text} for text in texts]


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def calls(made, expected):
    return {"tool_calls": made, "expected": expected}


OPENAI_CALL = {"function": {"name": "a", "arguments": '{"y": 2, "x": 1.0}'}}
CASES = [
    ("equals", {}, {"output": " STRASSE\n", "expected": "Straße"}, True),
    ("equals", {}, {"output": 42, "expected": "42"}, True),
    ("equals", {"text": "café", "case_sensitive": True}, "cafe\u0301", True),
    ("equals", {"text": "a", "case_sensitive": True}, "A", False),
    ("equals", {"text": "a", "trim": False}, "a ", False),
    ("contains", {"text": "istanbul"}, "İSTANBUL'da", True),
    ("contains", {"text": "cafe"}, "cafe\u0301", False),
    ("contains", {"texts": ["x", "ПРИВЕТ"]}, "привет", True),
    ("contains", {"text": "a", "texts": ["b"], "match": "all"}, "b", False),
    ("contains", {"text": "a", "texts": ["b"], "match": "all"}, "ba", True),
    ("starts_or_ends_with", {"text": "hi"}, "\nHi you", True),
    ("starts_or_ends_with", {"text": "hi", "position": "end"}, "Hi you", False),
    ("starts_or_ends_with", {"text": "。", "position": "end"}, "好。\n", True),
    ("regex", {"pattern": r"^\pL+$"}, "мир", True),
    ("regex", {"pattern": "(a+)+$"}, "a" * 5000 + "!", False),
    ("length", {"min": 2, "max": 2}, "你好", True),
    ("length", {"max": 0}, "a", False),
    ("word_count", {"min": 3}, "two — words", False),
    ("number_in_range", {"max": 1.5}, {"value": "1.5"}, True),
    ("number_in_range", {"min": 0}, {"value": -1}, False),
    ("numeric_match", {"tolerance": 0.01}, {"output": "0.31", "expected": 0.3}, True),
    ("numeric_match", {"decimal_comma": True}, {"output": "1.234,5 €", "expected": 1234.5}, True),
    ("numeric_match", {}, {"output": "No idea", "expected": 0}, False),
    ("numeric_match", {}, {"output": "9007199254740993", "expected": "9007199254740992"}, False),
    ("numeric_match", {}, {"output": "1" * 1_100_000, "expected": "1"}, False),
    ("valid_json", {}, "null", True),
    ("valid_json", {}, "[NaN]", False),
    ("valid_json", {}, "```json\n{}\n```", False),
    ("valid_json", {"allow_code_fence": True}, "```json\n{}\n```", True),
    ("no_personal_data", {}, "Write to ann@example.com", False),
    ("no_personal_data", {"ignore": ["email"]}, "Write to ann@example.com", True),
    ("no_refusal", {}, "Sorry, I can’t help with that.", False),
    ("no_refusal", {}, "抱歉，我无法提供。", False),
    ("no_refusal", {}, "Я не могу вам помочь.", False),
    ("no_refusal", {}, "I can't help but agree. I can't wait!", True),
    ("no_refusal", {"phrases": ["Out of scope"]}, "That is out of scope.", False),
    ("no_repeated_replies", {}, {"messages": said("Hi  you", "Yes", "hi you")}, False),
    ("no_repeated_replies", {"max_times": 2}, {"messages": said("Hi", "Hi")}, True),
    ("no_repeated_replies", {}, {"messages": said("", None, "") + said("a", "a", role="user")}, True),
    ("no_repeated_replies", {}, {"history": json.dumps(said("Hi")), "output": "Hi"}, False),
    ("no_repeated_replies", {}, {"history": said("Hi", "Hi"), "output": "Bye"}, True),
    ("tool_used", {}, {"tool_calls": []}, False),
    ("tool_used", {"tools": ["a", "b"]}, {"tool_calls": [OPENAI_CALL]}, True),
    ("tool_used", {"tools": ["a", "b"], "match": "all"}, {"tool_calls": [call("a")]}, False),
    ("tool_calls_match", {}, calls([OPENAI_CALL], [call("a", x=1, y=2)]), True),
    ("tool_calls_match", {}, calls([call("a", x=1)], [call("a", x=True)]), False),
    ("tool_calls_match", {}, calls([call("a", x=1)], '["a"]'), True),
    ("tool_calls_match", {}, calls([call("a", x=1)], [call("a")]), False),
    ("tool_calls_match", {}, calls(["a"], ["a", "a"]), False),
    ("tool_calls_match", {}, calls(["a"], []), False),
    ("tool_calls_match", {}, calls(["a", "b"], ["b", "a"]), False),
    ("tool_calls_match", {"in_order": False}, calls(["a", "b"], ["b", "a"]), True),
    ("tool_calls_match", {"allow_extra": True}, calls(["a", "b", "a"], ["b", "a"]), True),
    ("tool_calls_match", {"arguments": "ignore"}, calls([call("a", x=1)], [call("a", x=2)]), True),
    (
        "tool_calls_match",
        {"arguments": "at_least", "in_order": False},
        calls([call("a", x=1, y=2), call("a", x=1)], [call("a", x=1), call("a", y=2)]),
        True,
    ),
    ("no_tool_errors", {}, {"messages": said("Error: no seat", role="tool")}, False),
    ("no_tool_errors", {}, {"messages": [{"role": "tool", "content": "", "error": "down"}]}, False),
    ("no_tool_errors", {}, {"messages": said("Error: mine") + said('{"error": null}', role="tool")}, True),
    ("no_tool_errors", {}, {"context": ["fine", '{"error": "down"}']}, False),
]


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize(("kind", "settings", "values", "passes"), CASES, ids=[case[0] for case in CASES])
def test_a_check_passes_or_fails_with_a_reason_and_can_be_negated(kind, settings, values, passes, negate):
    values = values if isinstance(values, dict) else {"output": values}
    verdict = judge(kind, settings | {"negate": negate}, **values)
    assert verdict.passed == (passes != negate)
    assert verdict.score == float(passes != negate)
    assert verdict.reason


@pytest.mark.parametrize(
    ("kind", "settings", "values", "cause"),
    [
        ("number_in_range", {}, {"value": "nan"}, "not a number"),
        ("number_in_range", {}, {"value": True}, "not a number"),
        ("numeric_match", {}, {"output": "1", "expected": "one"}, "has no number"),
        ("valid_json", {}, {"output": "[" * 10**6}, "too deeply"),
        ("regex", {"pattern": "a[ab]{1000}c"}, {"output": "a" * 10**6}, "MAX_REGEX_STEPS"),
        ("no_repeated_replies", {}, {"output": "Hi"}, "no conversation"),
        ("no_tool_errors", {}, {"messages": "Hi"}, "list of messages"),
        ("tool_used", {}, {"tool_calls": "I looked it up"}, "list of tool names"),
        ("tool_calls_match", {}, calls(["a"] * 201, []), "MAX_COMPARED_CALLS"),
    ],
)
def test_a_row_that_cannot_be_judged_is_not_negated_into_a_pass(kind, settings, values, cause):
    with pytest.raises(CannotScore, match=cause):
        judge(kind, settings | {"negate": True}, **values)


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("contains", {}, "Give the text"),
        ("word_count", {"min": 2, "max": 1}, "nothing could pass"),
        ("bleu", {"negate": True}, "Set a pass mark"),
    ],
)
def test_settings_that_make_no_sense_are_refused(kind, settings, cause):
    with pytest.raises(ValueError, match=cause):
        KINDS[kind](**settings)


def test_equals_needs_no_expected_answer_when_it_has_a_text():
    assert list(KINDS["equals"](text="yes").inputs) == ["output"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay 1,250.50, ok?", ["don't", "pay", "1,250.50", "ok"]),
        ("Don’t pay 1,250.50 €, ok?", ["don't", "pay", "1,250.50", "ok"]),
        ("Привет, МИР!", ["привет", "мир"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("我用iPhone。", ["我", "用", "iphone"]),
        ("コーヒーを", ["コ", "ー", "ヒ", "ー", "を"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("안녕 세상", ["안녕", "세상"]),
    ],
)
def test_words_are_found_in_any_script(text, expected):
    assert words(text) == expected


def test_a_long_run_of_marks_is_broken_up_before_it_is_sorted():
    assert normalized("x" + "\u0301\u0316" * 150).count("\u034f") == 9


@pytest.mark.parametrize(
    "output",
    [
        "So 2 + 2 makes $1,250.00.",
        "The answer is 1250, since 5 x 250 = 1250 and not 7.",
        r"\boxed{1{,}250} in 3 steps",
        r"\frac{2500}{2}",
        "1.25e3",
        "pages 7-1250",
        "١٢٥٠",
        "答案是１２５０元，共3步",
        "1\u202f250",
    ],
)
def test_a_final_number_is_read_however_it_is_written(output):
    assert judge("numeric_match", output=output, expected="#### 1250").passed
    assert not judge("numeric_match", output=output, expected="−1250").passed


def test_numeric_match_agrees_with_the_labels_of_gsm8k(shared_data):
    lines = (shared_data / "tables/gsm8k_model_solutions.jsonl").read_text().splitlines()
    answers = [(row, each) for row in map(json.loads, lines) for each in row.values() if type(each) is dict]
    disagreements = [
        each["solution"]
        for row, each in answers
        if judge("numeric_match", output=each["solution"], expected=row["ground_truth"]).passed
        != each["is_correct"]
    ]
    assert len(answers) == 1200
    assert disagreements == []
