"""Where an evaluator's inputs are read from in a config, and keeping that right as its inputs change."""

from django.core.exceptions import ValidationError

from autopop.evaluation.replay_configs import FRESH_PATHS
from autopop.evaluators import Check
from autopop.models import ConfigEvaluator
from autopop.runs.inputs import CANDIDATE, with_answer
from autopop.text import mapping


def checked_mapping(
    check: Check, columns: dict[str, str] | None, *, defaults: dict[str, str] | None = None
) -> dict[str, str]:
    def refuse(problem: str) -> ValidationError:
        return ValidationError({"column_mapping": problem})

    inputs = check.inputs
    defaults = {name: path for name, path in (defaults or {}).items() if name in inputs}
    if columns is None:
        # Optional inputs too, since their columns may come later.
        return {name: name for name in inputs} | defaults
    columns = {name: path for name, path in defaults.items() if inputs[name].is_required} | columns
    for name, path in columns.items():
        if name not in inputs:
            raise refuse(f"It has no input “{name}”. Its inputs are: {', '.join(inputs)}.")
        try:
            mapping.check(path)
        except mapping.PathError as error:
            raise refuse(f"{name}: {error}") from None
    for name, each in inputs.items():
        if each.is_required and name not in columns:
            raise refuse(f"Map its input “{name}” to a column.")
    return columns


def follow_inputs(use: ConfigEvaluator, *, before: Check, after: Check) -> None:
    """Fit the mapping to a new version of the evaluator.

    A new input reads the column of its name, or the path that it had in an earlier version. An optional
    input that was left unmapped on purpose stays so.
    """
    defaults = FRESH_PATHS if use.config.candidate else {}
    known = use.unused_mapping | use.column_mapping
    use.column_mapping = {
        name: known.get(name) or defaults.get(name, name)
        for name, each in after.inputs.items()
        if name in use.column_mapping or name not in before.inputs or each.is_required
    }
    use.unused_mapping = {name: path for name, path in known.items() if name not in after.inputs}
    use.save(update_fields=["column_mapping", "unused_mapping"])


def inputs_without_column(use: ConfigEvaluator) -> list[str]:
    """The mapped inputs that no row can supply. A dataset with no rows yet may get any column."""
    columns = dict.fromkeys(use.config.dataset.columns)
    if not columns:
        return []
    if use.config.candidate:
        columns = with_answer(columns, None) | {CANDIDATE: None}
    return [
        name
        for name, path in use.column_mapping.items()
        if path not in columns and (read := mapping.fields_read(path)) and read.isdisjoint(columns)
    ]
