"""Checks a config's column mappings, and keeps them right when an evaluator's inputs change.

A mapping gives the path in a row from which each input is read, as in `{"output": "reply.text"}`.
"""

import re
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError

from autopop.evaluators import Check
from autopop.models import ConfigEvaluator, Dataset, Mode
from autopop.runs.inputs import (
    ANSWER_FIELDS,
    CANDIDATE,
    answer_fields,
    name_in_replay,
    reads_answer,
    with_answer,
)
from autopop.text import mapping

# In a replay these inputs read the fresh answer by default. `context` does not, as few candidates give one.
REPLAY_DEFAULTS = {name: f"{CANDIDATE}.{name}" for name in ANSWER_FIELDS if name != "context"}
# A recorded conversation's context is of turns that the new one does not have, so there it does too.
_CONVERSATION_DEFAULTS = {name: f"{CANDIDATE}.{name}" for name in (*ANSWER_FIELDS, "messages")}


def replay_defaults(dataset: Dataset) -> dict[str, str]:
    return _CONVERSATION_DEFAULTS if dataset.mode == Mode.SESSION else REPLAY_DEFAULTS


def checked_mapping(
    check: Check, columns: dict[str, str] | None, *, defaults: dict[str, str] | None = None
) -> dict[str, str]:
    """The mapping to store. If `columns` is None, each input reads its default or the column of its name."""
    inputs = check.inputs
    defaults = {name: path for name, path in (defaults or {}).items() if name in inputs}
    if columns is None:
        # Optional inputs are mapped too, since their columns may come later.
        return {name: name for name in inputs} | defaults
    columns = {name: path for name, path in defaults.items() if inputs[name].is_required} | columns
    for name, path in columns.items():
        if name not in inputs:
            problem = f"It has no input “{name}”. Its inputs are: {', '.join(inputs)}."
            raise ValidationError({"column_mapping": problem})
        try:
            mapping.check(path)
        except mapping.PathError as error:
            raise ValidationError({"column_mapping": f"{name}: {error}"}) from None
    for name, each in inputs.items():
        if each.is_required and name not in columns:
            raise ValidationError({"column_mapping": f"Map its input “{name}” to a column."})
    return columns


def fit_to_new_version(use: ConfigEvaluator, *, before: Check, after: Check) -> None:
    """Fit the mapping to a new version of the evaluator.

    A new input reads the column of its name, or the path that it had in an earlier version. An optional
    input that was left unmapped on purpose stays so.
    """
    defaults = replay_defaults(use.config.dataset) if use.config.candidate else {}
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


def check_paths(paths: Mapping[str, str], dataset: Dataset, *, is_replay: bool) -> None:
    """Refuse a path under `candidate` that would find nothing, or not what its writer meant."""
    own = [column for column in dataset.columns if name_in_replay(column, dataset.columns) != column]
    fields = answer_fields(dataset)
    for name, path in paths.items():
        key = re.match(rf"{CANDIDATE}\.(\w+)", path)
        is_of_answer = bool(key and key[1] in fields)
        if not is_replay:
            if is_of_answer and not own:
                raise ValidationError(f"Its {name} reads “{path}”, but the config has no candidate.")
        elif path in own and not is_of_answer:
            other = name_in_replay(path, dataset.columns)
            raise ValidationError(f"In a replay, the dataset's own column “{path}” is named “{other}”.")
        elif key and not is_of_answer:
            raise ValidationError(f"A fresh answer has no “{key[1]}”. It has: {', '.join(fields)}.")


def check_reads_new_transcript(paths: Mapping[str, str], candidate: Mapping[str, Any]) -> None:
    """Refuse a mapping under which a whole conversation's replay would get the recorded one's score."""
    transcript = candidate["column_mapping"].get("messages", "messages")
    recorded = {transcript, *mapping.fields_read(transcript), *_CONVERSATION_DEFAULTS}
    for name, path in paths.items():
        if reads_answer(path) or recorded.isdisjoint({path, *mapping.fields_read(path)}):
            continue
        # Beside the new conversation, the recorded one may serve as the reference.
        new = f"{CANDIDATE}.{name}" if name in ("messages", "output", "tool_calls") else CANDIDATE
        if not any(reads_answer(other) and new in other for other in paths.values()):
            instead = _CONVERSATION_DEFAULTS.get(name) or _CONVERSATION_DEFAULTS.get(path)
            raise ValidationError(
                f"Its {name} reads “{path}”, so it would score the recorded conversation, not the new one. "
                f"Map it to {instead or f'{CANDIDATE}.messages'}."
            )
