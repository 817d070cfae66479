"""Searches a dataset's rows, by plain query parameters that pages, links and the API share."""

from collections.abc import Collection, Iterable
from functools import reduce
from operator import or_
from typing import Any, TypeVar

import django_filters
from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Value
from django.http import QueryDict

from autopop.datasets import facets, keys, snapshots
from autopop.filters.sql import TemplateSql
from autopop.filters.values import MAX_LENGTH, TimeField
from autopop.filters.vocabulary import NOTE_MODES, NOTE_TEXTS, OPERATORS, fold
from autopop.models import Dataset, EvaluationResult, ResultStatus, RowOrigin, Snapshot
from autopop.models.notes import NOTE_OF_ROW
from autopop.text.hashing import identity_of

RowsT = TypeVar("RowsT", bound=QuerySet[Any])

OUTCOMES = {
    "passed": Q(status=ResultStatus.SCORED, passed=True),
    "failed": Q(status=ResultStatus.SCORED, passed=False),
    "scored": Q(status=ResultStatus.SCORED),
    "error": Q(status=ResultStatus.ERROR),
    "skipped": Q(status=ResultStatus.SKIPPED),
}
UNSCORED = "unscored"
_ROW_LOOKUPS = {
    "origin": "origin",
    "since": "occurred_at__gte",
    "until": "occurred_at__lt",
    "from_row": "pk__gte",
}
_RESULT_LOOKUPS = {"score_min": "score__gte", "score_max": "score__lte", "label": "label"}
_ON_RESULT = ("config", "evaluator", "outcome", *_RESULT_LOOKUPS)
# The parameters with this prefix are about a second result of the same row.
SECOND = "and_"
NO_SCORES = "A snapshot holds no scores. Run a config on it, and filter that run's results."

# Only the JSON's leaves are read, so neither keys nor escapes match.
# OFFSET 0 makes PostgreSQL run the subquery for each row. It might otherwise search every version there is.
_HAS_TEXT = f"""EXISTS (
    SELECT FROM autopop_rowversion v, jsonb_path_query((CELLS)::jsonb, 'strict $.**') leaf
    WHERE WHICH AND jsonb_typeof(leaf) IN ('string', 'number', 'boolean')
        AND strpos({fold("leaf #>> '{}'")}, {fold("{text}::text")}) > 0
    OFFSET 0)"""
_ON_NOTES = {
    name: f"EXISTS (SELECT FROM ({values} {NOTE_OF_ROW}) AS found WHERE {OPERATORS[test].test} OFFSET 0)"
    for name, values, test in [("note", NOTE_TEXTS, "contains"), ("failure_mode", NOTE_MODES, "eq")]
}


def _text_condition(text: str, column: str | None, *, snapshot: Snapshot | None, to_erase: bool) -> Q:
    sql = _HAS_TEXT.replace("CELLS", "v.cells" if column is None else "v.cells -> {column}::text")
    sql = sql.replace("WHICH", "v.row_id = {row}" if to_erase else "v.id = {version}")
    version = snapshots.of_version(snapshot)
    parts = {"row": F("pk"), "version": version, "text": Value(text), "column": Value(column)}
    condition = Q(TemplateSql(sql, parts))
    if to_erase and column is None:
        # A masked key is stored as a hash, so only the whole key finds it.
        is_in_key = Q(key__icontains=text) & ~Q(key__startswith=keys.PREFIX)
        condition |= is_in_key | Q(key=text) | Q(identity=identity_of("key", text))
    return condition


def _note_condition(name: str, given: str) -> Q:
    return Q(TemplateSql(_ON_NOTES[name], facets.NOTE_PARTS | {"given": Value(given)}))


class _TimeFilter(django_filters.Filter):  # type: ignore[misc]
    @property
    def field(self) -> forms.Field:
        field = TimeField(day_means_its_end=False)
        field.required, field.label, field.help_text = False, self.label, self.extra["help_text"]
        field.widget = forms.TextInput({"placeholder": "2026-03-31T14:00"})
        return field


def _choice(
    label: str, help_text: str, choices: Iterable[tuple[str, str]] = (), *, blank: str = "Any"
) -> Any:
    problem = f"This dataset has no {label.split()[-1].lower()} “%(value)s”."
    if choices := list(choices):
        problem = f"Use one of: {', '.join(value for value, _ in choices)}."
    options = {"choices": choices, "empty_label": blank, "error_messages": {"invalid_choice": problem}}
    return django_filters.ChoiceFilter(label=label, help_text=help_text, **options)


def _outcome(label: str, help_text: str) -> Any:
    choices = [(name, name.capitalize()) for name in [*OUTCOMES, UNSCORED]]
    return _choice(label, help_text, choices, blank="Any outcome")


def _number(field: type[forms.Field], label: str, help_text: str) -> Any:
    number = django_filters.Filter(label=label, help_text=help_text)
    number.field_class = field
    return number


def _text(label: str, help_text: str, *, placeholder: str = "", **more: Any) -> Any:
    options = {"strip": False, "max_length": MAX_LENGTH, **more}
    widget = forms.TextInput({"placeholder": placeholder})
    return django_filters.CharFilter(label=label, help_text=help_text, widget=widget, **options)


class RowSearch(django_filters.FilterSet):  # type: ignore[misc]
    """Unlike a plain FilterSet, it never ignores a parameter: an unknown, empty or bad one is an error.

    The conditions on scores all apply to the same result, and those that start with `and_` to a second one.
    """

    q = _text("Search", "Text in a cell or a note, in any case.", placeholder="Search cells and notes")
    column = _choice("Column", "Look for `q` in this column only.", blank="Any column")
    outcome = _outcome("Outcome", "passed, failed, scored, error, skipped or unscored.")
    evaluator = _choice("Evaluator", "Only this evaluator's results count.")
    config = _choice("Config", "Only this config's results count.")
    label = _text("Label", "A result's exact label.")
    score_min = _number(forms.FloatField, "Score at least", "The lowest score.")
    score_max = _number(forms.FloatField, "Score at most", "The highest score.")
    and_evaluator = _choice(
        "And evaluator", "A second evaluator, which the row must also have a result from."
    )
    and_config = _choice("Its config", "Its config. By default, `config` if that uses it, or else any.")
    and_outcome = _outcome("Its outcome", "Like `outcome`, for `and_evaluator`.")
    and_label = _text("Its label", "Like `label`, for `and_evaluator`.")
    and_score_min = _number(forms.FloatField, "Its score at least", "Like `score_min`, for `and_evaluator`.")
    and_score_max = _number(forms.FloatField, "Its score at most", "Like `score_max`, for `and_evaluator`.")
    note = _text("Note", "Text in one of the notes on the row or its conversation, in any case.")
    failure_mode = _text("Failure mode", "The name of a failure mode that one of those notes has.")
    origin = _choice(
        "Origin", "rule, api, picked, file, copy or manual.", [(o.value, str(o.label)) for o in RowOrigin]
    )
    rule = _choice("Rule", "The rule that the row came from.")
    since = _TimeFilter(label="From (UTC)", help_text="`occurred_at` is this time or later.")
    until = _TimeFilter(label="Before (UTC)", help_text="`occurred_at` is before this time.")
    from_row = _number(forms.IntegerField, "From row", "The row's id is this or higher.")
    by = _text(
        "Group by",
        f"One of: {facets.NAMES}.",
        placeholder="metadata.plan",
        validators=[facets.check],
    )
    group = _text("Group", "One of the row's values for `by`, exactly.")
    without = _text(
        "With no",
        "The row has no value for this, which is named as in `by`.",
        placeholder="model",
        validators=[facets.check],
    )

    def __init__(
        self,
        dataset: Dataset,
        query: QueryDict,
        *,
        besides: Collection[str] = (),
        snapshot: Snapshot | None = None,
        cells_only: bool = False,
    ) -> None:
        """`besides` names the parameters in the query that the caller handles itself.

        With `cells_only`, `q` is not looked for in notes.
        """
        self.cells_only = cells_only
        data = query.copy()
        for name in besides:
            data.pop(name, None)
        super().__init__(data, snapshots.rows_of(dataset, snapshot))
        self.snapshot, self.columns = snapshot, (snapshot or dataset).columns
        self.rules = dict(dataset.rules.order_by("name").values_list("name", "pk"))
        self.uses = facets.uses_in(dataset)
        configs = sorted({use.config for use in self.uses})
        evaluators = sorted({use.evaluator for use in self.uses})
        for name, values in {
            "column": self.columns,
            "rule": list(self.rules),
            "config": configs,
            "evaluator": evaluators,
            "and_config": configs,
            "and_evaluator": evaluators,
        }.items():
            self.filters[name].extra["choices"] = [(value, value) for value in values]
        self.form.is_valid()
        for field, problem in list(self._problems()):
            self.form.add_error(field, problem)

    @property
    def is_set(self) -> bool:
        return bool(self.data)

    def check(self) -> None:
        if self.errors:
            raise ValidationError(self.errors.as_data())

    def filter_queryset(self, queryset: RowsT, *, to_erase: bool = False) -> RowsT:
        """For an erasure, `q` is also looked for in earlier versions and keys, which old runs export."""
        self.check()
        given = self._given()
        condition = Q(**{lookup: given[name] for name, lookup in _ROW_LOOKUPS.items() if name in given})
        if "rule" in given:
            condition &= Q(rule=self.rules[given["rule"]])
        for on_result in self._on_results(given).values():
            condition &= self._score_condition(on_result)
        if "q" in given:
            column = given.get("column")
            has_text = _text_condition(given["q"], column, snapshot=self.snapshot, to_erase=to_erase)
            if not (self.cells_only or self.snapshot or column):
                has_text |= _note_condition("note", given["q"])
            condition &= has_text
        for name in given.keys() & _ON_NOTES:
            condition &= _note_condition(name, given[name])
        if "by" in given:
            parts = {"group": Value(given["group"]), "values": self._values_of(given["by"])}
            condition &= Q(TemplateSql("ARRAY[{group}::text] <@ {values}", parts))
        if "without" in given:
            values = self._values_of(given["without"])
            condition &= Q(TemplateSql("cardinality({values}) = 0", {"values": values}))
        return queryset.filter(condition)

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in self.form.cleaned_data.items() if value not in (None, "")}

    def _values_of(self, facet: str) -> TemplateSql:
        if self.snapshot and facets.is_of_result(facet):
            raise ValidationError(NO_SCORES)
        use = facets.use_of(facet, self.uses, config=self.data.get("config"))
        return facets.values_of(facet, use, snapshot=self.snapshot)

    def _on_results(self, given: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """The conditions on each result, by their prefix and then by their names without it."""
        first, second = (
            {name: given[prefix + name] for name in _ON_RESULT if prefix + name in given}
            for prefix in ("", SECOND)
        )
        if second and "config" in first and self._chosen_uses(within := {"config": first["config"]} | second):
            second = within
        return {prefix: each for prefix, each in (("", first), (SECOND, second)) if each}

    def _chosen_uses(self, given: dict[str, Any]) -> list[Q]:
        names = given.keys() & {"config", "evaluator"}
        chosen = (use for use in self.uses if all(getattr(use, name) == given[name] for name in names))
        return [Q(config=use.config_id, evaluator=use.evaluator_id) for use in chosen]

    def _score_condition(self, given: dict[str, Any]) -> Q:
        uses = self._chosen_uses(given)
        latest = EvaluationResult.objects.filter(row=OuterRef("pk"), is_latest=True)
        if given.get("outcome") == UNSCORED:
            # As in a config's summary, a row is unscored while any of the evaluators has no result for it.
            return reduce(or_, (Q(~Exists(latest.filter(use))) for use in uses), Q())
        lookups = {lookup: given[name] for name, lookup in _RESULT_LOOKUPS.items() if name in given}
        outcome = OUTCOMES.get(given.get("outcome", ""), Q())
        return Q(Exists(latest.filter(reduce(or_, uses, Q(pk__in=[])), outcome, **lookups)))

    def _problems(self) -> Iterable[tuple[str | None, str]]:
        given = self._given()
        for name, values in self.data.lists():
            if name not in self.filters:
                yield None, f"There is no parameter “{name[:40]}”. Use: {', '.join(self.filters)}."
            elif len(values) > 1:
                yield name, "Give this once."
            elif self.snapshot and name.removeprefix(SECOND) in _ON_RESULT:
                yield None, NO_SCORES
            elif name not in given and name not in self.errors:
                yield name, "Give a value, or leave this out."
        if "column" in given and "q" not in self.data:
            yield "q", "Give the text to look for in this column."
        for name, other in [("by", "group"), ("group", "by")]:
            if name in given and other not in self.data:
                yield other, "Give both what to group by and the group, or neither."
        for name in given.keys() & {"by", "without"}:
            try:
                self._values_of(given[name])
            except ValidationError as error:
                yield name, error.messages[0]
        for prefix, each in self._on_results(given).items():
            if prefix and "and_evaluator" not in self.data:
                yield "and_evaluator", "Choose the second evaluator, or leave out the conditions on it."
            if each.keys() >= {"config", "evaluator"} and not self._chosen_uses(each):
                yield f"{prefix}evaluator", f"The config “{each['config']}” does not use this evaluator."
            if each.get("outcome") == UNSCORED and each.keys() & _RESULT_LOOKUPS:
                yield f"{prefix}outcome", "An unscored row has no score or label. Leave one or the other out."
        for low, high in [("score_min", "score_max"), ("and_score_min", "and_score_max"), ("since", "until")]:
            if low in given and high in given and given[low] > given[high]:
                yield high, "The range ends before it starts. Swap its ends."
