import pytest

from autopop.evaluators.base import CannotScore
from tests.helpers.judging import judge

MADE = [{"name": "refund", "arguments": {"amount": 500}}]
EMPTY_MARKERS = ["None", "nan", "NaN", "null", "NULL", "N/A", "#N/A", "<NA>", "-", " ", "{}", '"None"']


def match(expected, made=MADE, **settings):
    return judge("tool_calls_match", settings, tool_calls=made, expected=expected)


@pytest.mark.parametrize("amount", [5, 500])
@pytest.mark.parametrize(
    "shape",
    [
        lambda given: {"name": "refund", "input_parameters": given},
        lambda given: {"name": "refund", "params": given},
        lambda given: {"name": "refund", "toolInput": given},
        lambda given: {"name": "refund", "arguments": None, "input": given},
        lambda given: {"name": "refund", "args": [], "kwargs": given},
        lambda given: {"function": {"name": "refund"}, "arguments": given},
    ],
)
def test_expected_arguments_are_compared_under_each_usual_key(shape, amount):
    assert match([shape({"amount": amount})]).passed is (amount == 500)


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize("unknown", [{"payload": {"amount": 5}}, {"amount": 5}, {"args": None, "with": "5"}])
def test_arguments_under_an_unknown_key_are_an_error_that_names_it(unknown, negate):
    with pytest.raises(CannotScore, match=f"“expected”, .* “{list(unknown)[-1]}”"):
        match([{"name": "refund", **unknown}], negate=negate)


def test_a_made_call_with_an_unknown_key_does_not_pass_for_one_without_arguments():
    with pytest.raises(CannotScore, match=r"“tool_calls”, .* “payload”"):
        match([{"name": "refund", "arguments": {}}], made=[{"name": "refund", "payload": {"amount": 5}}])


def test_an_unknown_key_does_no_harm_where_arguments_are_not_compared():
    unknown = [{"name": "refund", "payload": {"amount": 5}}]
    assert match(unknown, arguments="ignore").passed
    assert match(["refund"], made=unknown).passed
    assert judge("tool_used", tool_calls=unknown).passed


def test_a_name_with_only_an_id_and_a_result_matches_any_arguments():
    assert match([{"id": "c1", "type": "function", "name": "refund", "output": "ok", "note": None}]).passed


@pytest.mark.parametrize("cell", [*EMPTY_MARKERS, ["None"], [None], {"name": "nan"}, [{"name": ""}]])
def test_a_spreadsheets_empty_marker_is_no_tool(cell):
    assert judge("tool_used", tool_calls=cell).passed is False
    assert match(cell, made=[]).passed
    assert match([], made=cell).passed


def test_a_tool_with_arguments_is_real_whatever_its_name():
    assert judge("tool_used", tool_calls=[{"name": "none", "arguments": {}}]).passed


@pytest.mark.parametrize(
    "cell", ["refund(amount=5)", "refund,lookup", [{"role": "assistant", "name": "bot"}]]
)
def test_what_is_no_tools_name_is_an_error(cell):
    with pytest.raises(CannotScore, match="list of tool names"):
        judge("tool_used", {"tools": ["refund"], "negate": True}, tool_calls=cell)


@pytest.mark.parametrize(
    "message",
    [
        {"role": "function", "name": "refund", "content": "Error: no such order"},
        {"role": "user", "content": [{"type": "tool_result", "content": "down", "is_error": True}]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "Error: down"}]}]},
    ],
)
def test_a_tool_error_is_found_in_each_providers_form(message):
    assert judge("no_tool_errors", messages=[message]).passed is False
