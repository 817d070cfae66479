"""An evaluator's inputs as form controls: a path suggested for each, beside what it finds in real rows."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from django.http import QueryDict

from autopop import paths
from autopop.controls import as_shown
from autopop.evaluators import Check
from autopop.mapping_editor import MappedPath
from autopop.models import Dataset, RowVersion
from autopop.rules.cells import DEFAULT_MAPPING

SAMPLE_ROWS = 50
SAMPLE_ROW_BYTES = 500_000  # larger rows would slow the form, so paths are not tried on them

# Names for the same thing, the likeliest first.
SYNONYMS = [
    "input question query prompt user_input user_message instruction problem",
    "output response completion prediction generated_answer model_output reply actual answer",
    "expected expected_output expected_answer best_answer ground_truth reference reference_answer "
    "correct_answer gold ideal target",
    "messages history conversation transcript chat_history dialogue",
    "context contexts retrieved_context retrieved_contexts documents passages knowledge",
    "tool_calls tools_called function_calls",
    "expected_tool_calls expected_calls expected_tools reference_tool_calls",
]


def suggest(check: Check, columns: list[str]) -> dict[str, str]:
    """A column for each input that has one of its own name, or else of a like name that is still free."""
    known = {_plain(column): column for column in reversed(columns)}
    found = {name: name if name in columns else known.get(_plain(name), "") for name in check.inputs}
    for name in [name for name, column in found.items() if not column]:
        alike = [word for words in map(str.split, SYNONYMS) if name in words for word in words]
        # Beside a model's response, a column of answers holds the right ones.
        if name == "expected" and "output" in found:
            alike.append("answer")
        matches = (known[key] for key in map(_plain, alike) if key in known)
        found[name] = next((column for column in matches if column not in found.values()), "")
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


class InputPaths:
    def __init__(self, dataset: Dataset, data: QueryDict | None) -> None:
        self.dataset, self.data = dataset, data
        # An empty dataset is taken to have the columns that a rule would give it.
        self.columns = list(dataset.columns or DEFAULT_MAPPING[dataset.mode])
        self._trials: dict[str, paths.Trial | None] = {}

    def lines(self, check: Check, prefix: str, stored: Mapping[str, str] | None = None) -> list[MappedPath]:
        offered = suggest(check, self.columns) if stored is None else stored
        return [self._line(f"{prefix}.{name}", name, offered.get(name, "")) for name in check.inputs]

    def _line(self, control: str, name: str, offered: str) -> MappedPath:
        typed = self.data.get(control, offered) if self.data else offered
        line = MappedPath(
            control, name, offered if typed in (offered, as_shown(offered)) else as_shown(typed)
        )
        if line.path:
            line.check()
        if line.path not in self._trials:
            line.try_on(self._documents)
        line.trial = self._trials.setdefault(line.path, line.trial)
        return line

    @cached_property
    def _documents(self) -> list[dict[str, Any]]:
        newest = self.dataset.current_rows().reverse().values("version")[:SAMPLE_ROWS]
        versions = RowVersion.objects.filter(pk__in=newest, size__lte=SAMPLE_ROW_BYTES)
        return list(versions.order_by("-row_id").values_list("cells", flat=True))

    @property
    def known_paths(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *paths.suggest(self._documents)]))


def mapping_of(lines: list[MappedPath]) -> dict[str, str]:
    return {line.name: line.path for line in lines if line.path}
