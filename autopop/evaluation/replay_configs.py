"""What a config must meet to replay its dataset against a candidate."""

import re
from collections.abc import Mapping
from typing import Any

import pydantic
from django.core.exceptions import ValidationError

from autopop import errors
from autopop.models import Dataset, Mode, Provider, ProviderKind
from autopop.runs.inputs import ANSWER_FIELDS, CANDIDATE, name_in_replay
from autopop.runs.replay.candidate import Candidate
from autopop.text import mapping

# The inputs that read the fresh answer unless they are mapped otherwise. Few candidates give a context.
FRESH_PATHS = {name: f"{CANDIDATE}.{name}" for name in ANSWER_FIELDS if name != "context"}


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
