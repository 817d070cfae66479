"""Which way is better, where nobody has said."""

import pytest

from autopop.evaluators import KINDS
from autopop.evaluators.base import CannotScore
from autopop.evaluators.scores import lower_is_better, names_a_cost
from tests.helpers.judging import judge

JUDGE = {"provider": "models", "model": "m", "prompt": "{{ output }}", "output": "score", "max_score": 5}


def is_lower(kind, settings, *, name="mine", chosen=None, **columns):
    return lower_is_better(KINDS[kind].model_validate(settings), chosen=chosen, name=name, columns=columns)


COSTS = """latency p95-latency responseTimeMs cost_usd cost-per-token total_tokens token-count edit-distance
    WER time-to-first-token word-error-rate metadata.duration_s candidate.latency_ms latency-v2"""
OTHERS = """helpfulness token-f1 token-overlap tokens-per-second on-time no-errors error-handling
    cost-efficiency latency-score latency-ok low-latency price-accuracy costume timestamp 7"""


@pytest.mark.parametrize("name", COSTS.split())
def test_these_name_a_cost(name):
    assert names_a_cost(name)


@pytest.mark.parametrize("name", OTHERS.split())
def test_these_do_not(name):
    assert not names_a_cost(name)


@pytest.mark.parametrize(
    ("inputs", "body", "name", "expected"),
    [
        ("latency_ms", "return latency_ms", "mine", True),
        ("latency_ms", "s = float(latency_ms) / 1000\n  return {'score': round(s, 2)}", "speed", True),
        ("latency_ms", "if latency_ms is None:\n    return 0\n  return latency_ms", "mine", True),
        ("metadata", "return metadata.get('cost', 0)", "mine", True),
        ("messages", "return sum(m['tokens'] for m in messages)", "mine", True),
        ("output", "return len(output.split())", "tokens", True),
        ("output, expected", "distance = abs(len(output) - len(expected))\n  return distance", "mine", True),
        ("latency_ms", "return max(0, 1 - latency_ms / 5000)", "latency", False),
        ("latency_ms", "return 1000 / latency_ms", "latency", False),
        ("latency_ms", "return 1.0 if latency_ms < 2000 else 0.0", "latency", False),
        ("latency_ms", "if latency_ms < 2000:\n    return 1\n  return 0", "latency", False),
        ("latency_ms", "return latency_ms < 2000", "latency", False),
        ("tokens, latency_ms", "return tokens / latency_ms", "throughput", False),
        ("output", "tokens = output.split()\n  return len(set(tokens)) / len(tokens)", "variety", False),
        ("output, latency_ms", "return {'score': len(output), 'reason': str(latency_ms)}", "mine", False),
    ],
)
def test_python_goes_by_what_it_returns_and_then_by_its_name(inputs, body, name, expected):
    assert is_lower("python", {"code": f"def evaluate({inputs}):\n  {body}"}, name=name) is expected


def test_an_input_is_a_cost_if_its_column_is():
    code = {"code": "def evaluate(value):\n  return value"}
    assert [is_lower("python", code, value=column) for column in ("latency_ms", "stars")] == [True, False]
    assert [is_lower("number", {}, value=column) for column in ("usage.tokens", "stars")] == [True, False]


def test_a_service_goes_by_its_name_but_a_judges_scale_is_never_guessed():
    assert is_lower("http", {"provider": "mine"}, name="edit-distance")
    assert not is_lower("llm_judge", JUDGE, name="errors")


def test_a_choice_beats_a_guess_but_not_a_pass_mark():
    assert not is_lower("number", {}, chosen=False, value="latency_ms")
    assert is_lower("llm_judge", JUDGE, chosen=True)
    assert not is_lower("llm_judge", JUDGE | {"threshold": 4}, chosen=True)
    assert is_lower("token_f1", {"threshold": 0.5, "negate": True})


def test_a_pass_or_fail_check_on_latency_is_better_when_it_passes():
    assert not is_lower("number_in_range", {"max": 2000}, name="latency", value="latency_ms")


def test_a_number_from_a_cell_is_the_score():
    verdict = judge("number", {}, value=1250)
    assert verdict.score == 1250
    assert verdict.passed is None


@pytest.mark.parametrize("value", ["slow", "nan", 1e300])
def test_a_cell_that_cannot_be_averaged_is_an_error(value):
    with pytest.raises(CannotScore):
        judge("number", {}, value=value)
