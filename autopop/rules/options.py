"""The two options that keep a rule's dataset small and varied, and the checks on them."""

from typing import Any, TypeVar

import pydantic
from django.core.exceptions import ValidationError
from pydantic import BaseModel, ConfigDict, Field

from autopop.datasets import facets
from autopop.errors import from_pydantic
from autopop.models import Rule
from autopop.rules import documents

DEFAULT_THRESHOLD = 0.9
MAX_COMPARED_COLUMNS = 10
GROUPINGS = ", ".join([*facets.FIXED, f"{facets.METADATA}.KEY", f"{facets.COLUMN}.NAME"])


class Option(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class SkipSimilar(Option):
    """Leaves out what means nearly the same as a current row."""

    columns: list[str] = Field(min_length=1, max_length=MAX_COMPARED_COLUMNS, examples=[["input"]])
    threshold: float = Field(
        DEFAULT_THRESHOLD, gt=0, le=1, description="The least similarity to skip. 1 means the same words."
    )


class MaxPerGroup(Option):
    """Adds no row to a group that has this many."""

    by: str = Field(description=f"One of: {GROUPINGS}.", examples=["tags"])
    rows: int = Field(ge=1, le=10**9)


AnyOption = TypeVar("AnyOption", bound=Option)


def clean(rule: Rule) -> None:
    """Check both options against the rule's mapping, and fill in their defaults."""
    if rule.skip_similar is not None:
        similar = _parse(SkipSimilar, rule.skip_similar, field="skip_similar")
        similar.columns = list(dict.fromkeys(similar.columns))
        for column in similar.columns:
            _check_column(rule, column, field="skip_similar.columns")
        rule.skip_similar = similar.model_dump()
    if rule.max_per_group is not None:
        limit = _parse(MaxPerGroup, rule.max_per_group, field="max_per_group")
        _check_grouping(rule, limit.by)
        rule.max_per_group = limit.model_dump()


def columns_read(rule: Rule) -> set[str]:
    columns = set(rule.skip_similar["columns"]) if rule.skip_similar else set()
    grouping = _grouping_column(rule, rule.max_per_group["by"]) if rule.max_per_group else None
    return columns | {grouping} if grouping else columns


def _parse(option: type[AnyOption], given: Any, *, field: str) -> AnyOption:
    try:
        return option.model_validate(given)
    except pydantic.ValidationError as error:
        raise from_pydantic(error, prefix=field) from None


def _check_column(rule: Rule, column: str, *, field: str) -> None:
    columns = rule.mapping or documents.DEFAULT_MAPPING[rule.mode]
    if column not in columns:
        raise ValidationError(
            {field: f"The rule has no column “{column[:200]}”. It has: {', '.join(columns)}."}
        )


def _check_grouping(rule: Rule, by: str) -> None:
    field = "max_per_group.by"
    if facets.is_of_result(by):
        raise ValidationError({field: f"A row has no scores until it is added. Use one of: {GROUPINGS}."})
    try:
        facets.check(by)
    except ValidationError:
        raise ValidationError({field: f"Use one of: {GROUPINGS}."}) from None
    if column := _grouping_column(rule, by):
        _check_column(rule, column, field=field)


def _grouping_column(rule: Rule, by: str) -> str | None:
    """`column.a.b` reads the column `a.b` if there is one, and otherwise a key in the column `a`."""
    kind, _, key = by.partition(".")
    if kind != facets.COLUMN:
        return None
    return key if key in rule.mapping else key.partition(".")[0] or key
