import ast
import json
from functools import cached_property
from typing import Any

from pydantic import Field, field_validator

from autopop import limits
from autopop.evaluators.base import CannotScore, Check, Input, Lane, Verdict
from autopop.evaluators.returned import verdict_from

EXAMPLE = """def evaluate(output):
    questions = output.count("?")
    return {
        "passed": questions <= 1,
        "reason": f"Asks {questions} questions",
    }
"""
# The answer leaves the sandbox as bounded text, so that no strange value costs this process anything.
_CALL = "\n\nimport json as _json; _json.dumps(evaluate(**_autopop_inputs))[:{size}]"


class Python(Check):
    """Runs your own Python function on each row, in a sandbox with no files or network."""

    kind = "python"
    title = "Python"
    group = "Your own"
    lane = Lane.HEAVY

    code: str = Field(
        max_length=100_000,
        description="Define evaluate(). Its parameters are the inputs. Those with a default are optional. "
        "Return True or False, a number, or a dict of passed, score, label and reason. "
        "You can import re, json and math.",
        examples=[EXAMPLE],
        json_schema_extra={"format": "code"},
    )

    @field_validator("code")
    @classmethod
    def _defines_evaluate(cls, code: str) -> str:
        _inputs_of(code)
        return code

    @cached_property
    def inputs(self) -> dict[str, Input]:
        return _inputs_of(self.code)

    def evaluate(self, /, **values: Any) -> Verdict:
        from autopop.evaluators import sandbox

        answer = sandbox.run(
            self.code + _CALL.format(size=limits.MAX_TEXT_BYTES), {"_autopop_inputs": values}
        )
        try:
            return verdict_from(json.loads(answer))
        except (ValueError, RecursionError):
            raise CannotScore("What the code returned is too large. Return a short verdict.") from None


def _inputs_of(code: str) -> dict[str, Input]:
    try:
        module = ast.parse(code)
        compile(module, "evaluator.py", "exec")  # finds more faults, and runs nothing
    except SyntaxError as error:
        raise ValueError(f"Line {error.lineno or 1} is not valid Python: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise ValueError("The code is nested too deeply.") from None
    functions = [
        node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "evaluate"
    ]
    if not functions:
        raise ValueError("Define a plain function named evaluate, such as “def evaluate(output):”.")
    given = functions[-1].args
    if given.vararg or given.kwarg or given.posonlyargs or not (given.args or given.kwonlyargs):
        raise ValueError("Name each input of evaluate as a plain parameter, such as “def evaluate(output):”.")
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    return {
        parameter.arg: Input(is_required=default is None, is_text=_is_text(parameter.annotation))
        for parameter, default in zip(given.args + given.kwonlyargs, defaults, strict=True)
    }


def _is_text(annotation: ast.expr | None) -> bool:
    match annotation:
        case ast.Name("str") | ast.BinOp(ast.Name("str"), ast.BitOr(), ast.Constant(None)):
            return True
    return False
