"""Where an evaluator's inputs are read from in a config, and keeping that right as its inputs change."""

import re
from collections.abc import Mapping
from typing import Any

import pydantic
from django.core.exceptions import ValidationError

from autopop import errors
from autopop.evaluators import Check
from autopop.models import ConfigEvaluator, Dataset, Mode, Provider, ProviderKind
from autopop.runs.inputs import ANSWER_FIELDS, CANDIDATE, name_in_replay, with_answer
from autopop.runs.replay.candidate import Candidate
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
    defaults = REPLAY_DEFAULTS if use.config.candidate else {}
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


# The inputs that read the fresh answer unless they are mapped otherwise. Few candidates give a context.
REPLAY_DEFAULTS = {name: f"{CANDIDATE}.{name}" for name in ANSWER_FIELDS if name != "context"}


def checked_candidate(settings: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    if dataset.mode != Mode.MESSAGE:
        problem = "A replay answers one turn at a time, so it needs a dataset in message mode."
        raise ValidationError({"candidate": problem})
    try:
        candidate = Candidate.model_validate(settings)
    except pydantic.ValidationError as error:
        raise errors.from_pydantic(error, prefix="candidate") from None
    # Locked, so that it cannot be renamed or deleted before the config is seen to use it.
    named = Provider.objects.filter(team=dataset.team_id, name=candidate.provider)
    if (provider := named.select_for_update(no_key=True).first()) is None:
        raise ValidationError({"candidate.provider": f"There is no provider “{candidate.provider}”. Add it."})
    if provider.kind != ProviderKind.HTTP and not candidate.model.strip():
        raise ValidationError({"candidate.model": f"Give the model's name at {provider}."})
    if dataset.columns and "input" not in {*dataset.columns, *candidate.column_mapping}:
        problem = "The dataset has no column “input”. Map `input` to the one that holds the user's message."
        raise ValidationError({"candidate.column_mapping": problem})
    return candidate.model_dump(mode="json")


def reads_answer(path: str) -> bool:
    return CANDIDATE in mapping.fields_read(path)


def check_paths(paths: Mapping[str, str], dataset: Dataset, *, is_replay: bool) -> None:
    """Refuse a path that would find nothing, or not what its writer meant."""
    own = [column for column in dataset.columns if name_in_replay(column, dataset.columns) != column]
    for name, path in paths.items():
        key = re.match(rf"{CANDIDATE}\.(\w+)", path)
        is_of_answer = bool(key and key[1] in ANSWER_FIELDS)
        if not is_replay:
            if is_of_answer and not own:
                raise ValidationError(f"Its {name} reads “{path}”, but the config has no candidate.")
        elif path in own and not is_of_answer:
            other = name_in_replay(path, dataset.columns)
            raise ValidationError(f"In a replay, the dataset's own column “{path}” is named “{other}”.")
        elif key and not is_of_answer:
            raise ValidationError(f"A fresh answer has no “{key[1]}”. It has: {', '.join(ANSWER_FIELDS)}.")
