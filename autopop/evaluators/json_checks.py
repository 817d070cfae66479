"""Checks that an answer is JSON, or fits a schema. The schema library is imported only when it is needed."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import msgspec
from pydantic import Field, field_validator

from autopop.evaluators.base import CannotScore, Lane, Negatable, Verdict
from autopop.text import jsontext

_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)


class ValidJson(Negatable):
    """Passes when the whole output is valid JSON."""

    kind = "valid_json"
    title = "Valid JSON"

    allow_code_fence: bool = Field(
        False, title="Allow a code fence", description="Accept JSON that is wrapped in ``` marks."
    )

    def evaluate(self, output: str) -> Verdict:
        if self.allow_code_fence and (fenced := _FENCED.fullmatch(output.strip())):
            output = fenced[1]
        try:
            return self._of_value(jsontext.decode(output))
        except msgspec.DecodeError as error:
            return Verdict(passed=False, reason=f"Not valid JSON: {error}")
        except RecursionError:
            raise CannotScore("The JSON is nested too deeply, or a schema refers to itself.") from None

    def _of_value(self, value: Any) -> Verdict:
        return Verdict(passed=True, reason="Valid JSON")


class JsonSchema(ValidJson):
    """Passes when the output is JSON that fits a JSON Schema."""

    kind = "json_schema"
    title = "JSON schema"
    lane = Lane.HEAVY

    json_schema: dict[str, Any] = Field(
        title="Schema",
        description="Draft 2020-12, or the one that $schema names. Patterns are in RE2 syntax, "
        "and $ref must point within the schema.",
    )

    @field_validator("json_schema")
    @classmethod
    def _is_usable(cls, schema: dict[str, Any]) -> dict[str, Any]:
        from autopop.evaluators import schema_validation

        schema_validation.check(schema)
        return schema

    @cached_property
    def _first_problem(self) -> Callable[[Any], str]:
        from autopop.evaluators import schema_validation

        return partial(schema_validation.first_problem, schema_validation.validator(self.json_schema))

    def _of_value(self, value: Any) -> Verdict:
        problem = self._first_problem(value)
        return Verdict(passed=not problem, reason=problem or "Fits the schema")
