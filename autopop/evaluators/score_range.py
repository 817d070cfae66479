"""Works out from an evaluator's settings what kind of results it gives, and in what range."""

import ast
import math
from dataclasses import dataclass

from autopop.evaluators.base import Check
from autopop.evaluators.custom import Http, Python
from autopop.evaluators.embeddings import LocalEmbedding
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.ranges import Number
from autopop.evaluators.similarity import Similarity


@dataclass(frozen=True)
class ScoreRange:
    has_verdicts: bool | None  # Whether it gives passes and fails, or None if only results can tell.
    has_numbers: bool = True
    # The bounds of its pass rate or, if it gives no verdicts, of its mean.
    low: float = 0
    high: float = 1


def score_range_of(check: Check) -> ScoreRange:
    match check:
        case Python() if any(map(_is_verdict, returned_by(evaluate_function(check)))):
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


def evaluate_function(check: Python) -> ast.FunctionDef:
    functions = (node for node in reversed(ast.parse(check.code).body) if isinstance(node, ast.FunctionDef))
    return next(node for node in functions if node.name == "evaluate")


def returned_by(function: ast.FunctionDef) -> list[ast.expr]:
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
