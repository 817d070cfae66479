"""A mapping as form controls, each path beside what it finds in real data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict

from autopop import limits
from autopop.form_parts.fields import as_shown, line_numbers
from autopop.text import mapping, path_suggestions

ACTION = "m.action"
_TEMPLATE_PREFIX = "m.__line__"  # builder.js puts a number in each copy of the template.


@dataclass
class MappedPath:
    """One line of `components/mapped_path.html`: a rule's column, or an evaluator's input."""

    prefix: str  # The start of its controls' names.
    name: str
    path: str
    problem: str = ""
    trial: path_suggestions.PathCoverage | None = None
    is_required: bool = False
    nearest: str = ""  # If the path finds nothing, a known path with the same ending.
    is_fresh: bool = False  # Whether it reads a candidate's answer, which no row has yet.
    other_path: str | None = None  # What the path becomes when the config gains or loses a candidate.

    def check(self, *, fields: Collection[str] | None = None) -> None:
        try:
            mapping.check(self.path, fields=fields)
        except mapping.PathError as error:
            self.problem = str(error)

    def try_on(self, documents: Sequence[Mapping[str, Any]]) -> None:
        if documents and self.path and not self.problem:
            self.trial = path_suggestions.coverage(self.path, documents)


class ColumnEditor:
    """The columns of a rule, which can be added, named and removed."""

    def __init__(
        self,
        data: QueryDict | None,
        stored: dict[str, str],
        *,
        default: dict[str, str],
        fields: Collection[str],
    ) -> None:
        self.default = default
        self.blank_line = MappedPath(_TEMPLATE_PREFIX, "", "")
        self.default_lines = [MappedPath(_TEMPLATE_PREFIX, name, path) for name, path in default.items()]
        self._next_number = 0
        self.lines: list[MappedPath] = []
        self.has_acted = data is not None and ACTION in data
        if data is None:
            self._add(stored or default)
        else:
            self._read(data, stored)
            self._apply_action(*data.get(ACTION, "").partition(":")[::2])
        self._check(fields)

    def _add(self, columns: dict[str, str]) -> None:
        for name, path in columns.items():
            self.lines.append(MappedPath(f"m.{self._next_number}", name, path))
            self._next_number += 1

    def _read(self, data: QueryDict, stored: dict[str, str]) -> None:
        # An untouched name or path keeps its exact text, such as a line break that an input drops.
        exact = {as_shown(text): text for pair in stored.items() for text in pair}
        for number in line_numbers(data, "m", "path"):
            typed = (data.get(f"m.{number}.{control}", "") for control in ("name", "path"))
            name, path = (exact.get(text, as_shown(text).strip()) for text in typed)
            self.lines.append(MappedPath(f"m.{number}", name, path))
            self._next_number = number + 1

    def _apply_action(self, action: str, target: str) -> None:
        if action == "remove":
            self.lines = [line for line in self.lines if line.prefix != target]
        elif action == "reset":
            self.lines = []
            self._add(self.default)
        elif action == "add" and len(self.lines) < limits.MAX_COLUMNS:
            self._add({"": ""})

    def _check(self, fields: Collection[str]) -> None:
        names = set()
        for line in self._filled:
            name = line.name or line.path
            if not line.path:
                line.problem = "Choose what goes in this column, or remove it."
            elif name in names:
                line.problem = f"The column “{name}” is there twice. Keep one."
            else:
                line.check(fields=fields)
            names.add(name)

    @property
    def _filled(self) -> list[MappedPath]:
        return [line for line in self.lines if line.name or line.path]

    @property
    def is_valid(self) -> bool:
        return not any(line.problem for line in self.lines)

    @property
    def mapping(self) -> dict[str, str]:
        """Leaves out invalid lines. An unnamed column is named after its path. Empty means the default."""
        columns = {line.name or line.path: line.path for line in self._filled if not line.problem}
        return {} if list(columns.items()) == list(self.default.items()) else columns
