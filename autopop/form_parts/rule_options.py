"""The rule form's controls for `skip_similar` and `max_per_group`."""

from typing import Any

from django import forms

from autopop.datasets import facets
from autopop.models import Rule

LEVELS: dict[float | None, str] = {
    None: "Skip nothing",
    1.0: "The same words",
    0.95: "Nearly the same words",
    0.9: "The same meaning",
    0.8: "A similar meaning",
}
GROUPINGS = {name: facets.FIXED[name] for name in ("topic", "tool", "tags", "model")}
DEFAULT_COLUMN, DEFAULT_ROWS = "input", 20
# The control that shows each of the API's errors.
ERROR_FIELDS = {
    "skip_similar.columns": "similar_columns",
    "skip_similar.threshold": "similar_level",
    "max_per_group.by": "group_by",
    "max_per_group.rows": "group_rows",
}


def fields(rule: Rule) -> dict[str, forms.Field]:
    """A threshold or grouping that was set through the API becomes one more choice."""
    similar, limit = rule.skip_similar or {}, rule.max_per_group or {}
    threshold, by = similar.get("threshold"), limit.get("by", "")
    kind, _, key = by.partition(".")
    by, key = (kind, key) if kind == facets.METADATA else (by, "")
    levels = dict(LEVELS)
    levels.setdefault(threshold, f"A similarity of {threshold} or more")
    groupings = {"": "No limit", **GROUPINGS, facets.METADATA: "Metadata value"}
    groupings.setdefault(by, facets.FIXED.get(by, by))
    return {
        "similar_level": forms.TypedChoiceField(
            label="Skip what is similar to a row",
            choices=[(str(value or ""), label) for value, label in levels.items()],
            coerce=float,
            initial=str(threshold or ""),
            required=False,
            help_text="“The same meaning” suits most datasets.",
        ),
        "similar_columns": forms.CharField(
            label="Columns to compare",
            initial=", ".join(_columns(rule)),
            required=False,
            help_text="Separate them with commas. All must be similar.",
        ),
        "group_by": forms.ChoiceField(
            label="Limit the rows for each", choices=groupings.items(), initial=by, required=False
        ),
        "group_rows": forms.IntegerField(
            label="Most rows for each", initial=limit.get("rows", DEFAULT_ROWS), required=False
        ),
        "group_key": forms.CharField(label="Metadata key", initial=key, required=False),
    }


def apply(form: forms.BaseForm, rule: Rule) -> None:
    """Set both options from the form's cleaned data."""
    given: dict[str, Any] = form.cleaned_data
    typed = given.get("similar_columns", "")
    # A column's name can have a comma, so the text is split only if it has been changed.
    is_unchanged = typed == ", ".join(_columns(rule))
    columns = _columns(rule) if is_unchanged else [name.strip() for name in typed.split(",") if name.strip()]
    rule.skip_similar = rule.max_per_group = None
    if threshold := given.get("similar_level"):
        if columns:
            rule.skip_similar = {"columns": columns, "threshold": threshold}
        else:
            form.add_error("similar_columns", "Name at least one column.")
    if by := given.get("group_by"):
        if by == facets.METADATA and not given.get("group_key"):
            form.add_error("group_key", "Give the key whose values are the groups.")
        elif given.get("group_rows") is not None:
            by = f"{by}.{given['group_key']}" if by == facets.METADATA else by
            rule.max_per_group = {"by": by, "rows": given["group_rows"]}
        elif "group_rows" in given:
            form.add_error("group_rows", "Give a number.")


def _columns(rule: Rule) -> list[str]:
    if rule.skip_similar:
        return list(rule.skip_similar["columns"])
    return [
        DEFAULT_COLUMN if not rule.mapping or DEFAULT_COLUMN in rule.mapping else next(iter(rule.mapping))
    ]
