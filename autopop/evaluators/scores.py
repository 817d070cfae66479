"""Works out from an evaluator's settings the range of its scores, and whether lower scores are better.

Most kinds settle the direction themselves. For the others a person can choose, or else it follows from what
is measured. `return latency_ms / 1000` grows with a cost, so lower is better. `return 1 - latency_ms / 5000`
shrinks with one, so higher is better. Where the code does not tell, a name such as `edit-distance` does.
"""

import ast
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from autopop.evaluators.base import Check
from autopop.evaluators.custom import Http, Python, find_evaluate
from autopop.evaluators.embeddings import LocalEmbedding
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.numeric import Number
from autopop.evaluators.similarity import Similarity

# For these kinds, depending on their settings, a person may choose the direction.
KINDS_WITH_CHOICE = (Number, Python, Http, LlmJudge, Similarity)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COST = re.compile(
    r"latenc(y|ies)|(duration|delay|time|runtime|second|millisecond|sec|minute|cost|price|dollar|cent|token"
    r"|distance|error|mistake|typo|violation|failure)s?|ms|millis|elapsed|lag|ttft|ttfb|spend|usd|eur|retries"
    r"|levenshtein|dist|deviation|wer|cer|mae|mse|rmse|mape|loss|perplexity|penalty|slowness"
)
# These can follow the name of a measure without changing what it measures.
_FILLER = re.compile(
    r"[psv]|count|rate|total|sum|avg|average|mean|median|max|used|usage|spent|taken|out|value|metric|check"
    r"|eval|evaluator|service|api|py|python"
)
_NOT_A_COST = re.compile(r"^(no|not|low|on|in|within|under|inverse|negative) | per (s|sec|second|minute)$")
_QUALIFIER = re.compile(r" (per|to|of|in|from|for|by)\b.*")


@dataclass(frozen=True)
class ScoreRange:
    has_verdicts: bool | None  # Whether it gives passes and fails, or None if only results can tell.
    has_numbers: bool = True
    # The bounds of its pass rate or, if it gives no verdicts, of its mean.
    low: float = 0
    high: float = 1


def score_range_of(check: Check) -> ScoreRange:
    match check:
        case Python() if any(map(_is_verdict, _returned_by(find_evaluate(check.code)))):
            return ScoreRange(has_verdicts=True)
        case Python() | Http():
            return ScoreRange(has_verdicts=None, low=-math.inf, high=math.inf)
        case Number():
            return ScoreRange(has_verdicts=False, low=-math.inf, high=math.inf)
        case LlmJudge(output="score", threshold=None):
            return ScoreRange(has_verdicts=False, low=check.min_score, high=check.max_score)
        case LlmJudge(output="label", passing_labels=[]):
            return ScoreRange(has_verdicts=False, has_numbers=False)
        case Similarity(threshold=None):
            return ScoreRange(has_verdicts=False, low=-1 if isinstance(check, LocalEmbedding) else 0)
    return ScoreRange(has_verdicts=True)


def _returned_by(function: ast.FunctionDef) -> list[ast.expr]:
    """The expressions that the function returns, leaving out those of the functions nested in it."""
    found, waiting = [], list[ast.AST](function.body)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Return) and node.value:
            found.append(node.value)
        elif not isinstance(node, ast.FunctionDef):
            waiting.extend(ast.iter_child_nodes(node))
    return found


def _is_verdict(value: ast.expr) -> bool:
    match value:
        case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Constant(bool()):
            return True
        case ast.Call(ast.Name("bool" | "all" | "any" | "isinstance")):
            return True
        case ast.Call(ast.Attribute(attr="startswith" | "endswith")):
            return True
        case ast.BoolOp(values=values):
            return _is_verdict(values[-1])
        case ast.Dict(keys, values):
            return any(
                isinstance(key, ast.Constant) and key.value == "passed" and ast.unparse(each) != "None"
                for key, each in zip(keys, values, strict=True)
            )
    return False


def known_direction(check: Check) -> bool | None:
    """Whether lower is better, if the settings say. A pass is always better than a fail."""
    match check:
        case LlmJudge(output="score"):
            return None if check.threshold is None else check.lower_is_better
        case LlmJudge():
            return False
        case Similarity():
            return None if check.threshold is None else check.negate
    return None if isinstance(check, KINDS_WITH_CHOICE) else False


def lower_is_better(check: Check, *, chosen: bool | None, name: str, columns: Mapping[str, str]) -> bool:
    """`chosen` is the evaluator's own setting, and `columns` its mapping in a config."""
    if (known := known_direction(check)) is not None:
        return known
    if chosen is not None:
        return chosen
    costs = {each for each in check.inputs if names_a_cost(each) or names_a_cost(columns.get(each, ""))}
    if isinstance(check, Python):
        with suppress(RecursionError):
            if slope := _slope_of(find_evaluate(check.code), costs):
                return slope > 0
    if isinstance(check, Number) and costs:
        return True
    return isinstance(check, Number | Python | Http) and names_a_cost(name)


def names_a_cost(name: str) -> bool:
    """The last noun decides: `response_time_p95` is a time, but `error-handling` is not an error."""
    phrase = " ".join(_WORD.findall(name)).lower()
    words = [word for word in _QUALIFIER.sub("", phrase).split() if not _FILLER.fullmatch(word)]
    return bool(words and _COST.fullmatch(words[-1]) and not _NOT_A_COST.search(phrase))


def _slope_of(function: ast.FunctionDef, costs: set[str]) -> int:
    """1 if what it returns grows with a cost, -1 if it shrinks, and 0 if the code does not tell."""
    slopes = dict.fromkeys(costs, 1)
    assignments = [node for node in ast.walk(function) if isinstance(node, ast.Assign | ast.AnnAssign)]
    for node in sorted(assignments, key=lambda node: node.lineno):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Name) and node.value and (slope := _slope(node.value, slopes)):
                slopes[target.id] = slope
    returned = list(map(_score_in, _returned_by(function)))
    if costs and all(isinstance(value, ast.Constant) for value in returned):
        return -1  # It returns fixed marks for ranges of a cost, and not the cost itself.
    is_named = any(isinstance(value, ast.Name) and names_a_cost(value.id) for value in returned)
    return next(filter(None, (_slope(value, slopes) for value in returned)), int(is_named))


def _score_in(value: ast.expr) -> ast.expr:
    if not isinstance(value, ast.Dict):
        return value
    fields = zip(value.keys, value.values, strict=True)
    return next((each for key, each in fields if getattr(key, "value", "") == "score"), ast.Constant(None))


def _slope(node: ast.AST, slopes: Mapping[str, int]) -> int:
    match node:
        case ast.Name(name):
            return slopes.get(name, 0)
        case ast.Subscript(_, ast.Constant(str(key))) | ast.Call(
            ast.Attribute(attr="get"), [ast.Constant(str(key)), *_]
        ):
            return int(names_a_cost(key))
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.FloorDiv(), right):
            return max(-1, min(1, _slope(left, slopes) - _slope(right, slopes)))
        case ast.UnaryOp(ast.USub(), operand):
            return -_slope(operand, slopes)
        case ast.IfExp(test, body, otherwise):
            return _slope(body, slopes) or _slope(otherwise, slopes) or _slope(test, slopes)
        case ast.Call(ast.Name(name)) if name not in ("float", "int", "round", "abs", "sum", "min", "max"):
            return int(names_a_cost(name))
    slope = next(filter(None, (_slope(child, slopes) for child in ast.iter_child_nodes(node))), 0)
    return -abs(slope) if isinstance(node, ast.Compare) else slope
