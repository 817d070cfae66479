"""An evaluator's inputs as form controls: a path suggested for each, beside what it finds in real rows."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from django.http import QueryDict

from autopop.evaluation.mappings import replay_defaults
from autopop.evaluators import Check
from autopop.form_parts.fields import as_shown
from autopop.form_parts.mapping_editor import MappedPath
from autopop.models import Dataset, Mode, RowVersion
from autopop.rules.documents import DEFAULT_MAPPING
from autopop.runs.inputs import CANDIDATE, answer_fields, reads_answer, with_answer
from autopop.text import path_suggestions
from autopop.text.column_names import SYNONYMS, meaning_of, normalized

# Paths that were typed to try a new evaluator are passed on to the config's form as `tried.DATASET.INPUT`.
TRIED = "tried."
SAMPLE_ROWS = 50
SAMPLE_ROW_BYTES = 500_000  # Larger rows would slow the form, so paths are not tried on them.


def suggest(inputs: Iterable[str], columns: list[str]) -> dict[str, str]:
    """Guesses a column for each input: one of the same name, or else a synonym that is still free.

    The inputs `output` and `expected`, with the columns `Response` and `answer`, get those two in that order.
    """
    known = {normalized(column): column for column in reversed(columns)}
    found = {name: name if name in columns else known.get(normalized(name), "") for name in inputs}
    for name in [name for name, column in found.items() if not column]:
        alike = [word for words in map(str.split, SYNONYMS) if name in words for word in words]
        # Beside a model's response, a column of answers holds the right ones.
        if name == "expected" and "output" in found:
            alike.append("answer")
        matches = (known[key] for key in map(normalized, alike) if key in known)
        found[name] = next((column for column in matches if column not in found.values()), "")
    return found


class InputPaths:
    def __init__(self, dataset: Dataset, data: QueryDict | None, *, has_switched: bool = False) -> None:
        """`has_switched` says that a candidate has been chosen or dropped since the paths were shown."""
        self.dataset, self.data, self.has_switched = dataset, data, has_switched
        # An empty dataset is taken to have the columns that a rule would give it.
        self.columns = list(dataset.columns or DEFAULT_MAPPING[dataset.mode])
        self._trials: dict[str, path_suggestions.PathCoverage | None] = {}

    def lines(
        self,
        check: Check,
        prefix: str,
        stored: Mapping[str, str] | None = None,
        known: Mapping[str, str] = {},
    ) -> list[MappedPath]:
        """One line for each input. Its path is the typed one, or else the stored, known or guessed one."""
        suggested = self._suggest(check)
        fitting = {name: path for name, path in known.items() if not self._is_outdated(name, path)}
        offered = suggested | fitting if stored is None else stored
        lines = [self._line(f"{prefix}.{name}", name, offered.get(name, "")) for name in check.inputs]
        for line in lines:
            line.is_required = check.inputs[line.name].is_required
            if self.has_switched and self._is_outdated(line.name, line.path):
                line.path = suggested[line.name]
            line.other_path = self._other_path(line, check)
            if line.path:
                line.check()
            self._try(line)
        return lines

    def _suggest(self, check: Check) -> dict[str, str]:
        return suggest(check.inputs, self.columns)

    def _is_outdated(self, name: str, path: str) -> bool:
        """Whether the path suits the other kind of config, with or without a candidate."""
        return reads_answer(path)

    def _other_path(self, line: MappedPath, check: Check) -> str | None:
        return self._fresh_path(line.name, line.path)

    def _fresh_path(self, name: str, recorded_path: str) -> str | None:
        """The path of an input that reads the candidate's answer by default."""
        is_transcript = self.dataset.mode == Mode.SESSION and recorded_path and meaning_of(name) == "messages"
        return replay_defaults(self.dataset).get("messages" if is_transcript else name)

    def _line(self, control: str, name: str, offered: str) -> MappedPath:
        typed = self.data.get(control, offered) if self.data else offered
        return MappedPath(
            control, name, offered if typed in (offered, as_shown(offered)) else as_shown(typed)
        )

    def _try(self, line: MappedPath) -> None:
        if line.path not in self._trials:
            line.try_on(self._documents)
        line.trial = self._trials.setdefault(line.path, line.trial)
        if line.trial and not line.trial.resolved:
            line.nearest = next((path for path in self.known_paths if path.endswith(f".{line.path}")), "")

    @cached_property
    def _documents(self) -> list[dict[str, Any]]:
        newest = self.dataset.current_rows().reverse().values("version")[:SAMPLE_ROWS]
        versions = RowVersion.objects.filter(pk__in=newest, size__lte=SAMPLE_ROW_BYTES)
        return list(versions.order_by("-row_id").values_list("cells", flat=True))

    @cached_property
    def known_paths(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *path_suggestions.suggest(self._documents)]))


class ReplayPaths(InputPaths):
    """The input paths of a config with a candidate, whose inputs read its answer by default."""

    def __init__(self, dataset: Dataset, data: QueryDict | None, *, has_switched: bool) -> None:
        super().__init__(dataset, data, has_switched=has_switched)
        self._recorded_columns = self.columns
        self.columns = list(with_answer(dict.fromkeys(self.columns), None))

    def _suggest(self, check: Check) -> dict[str, str]:
        return {name: self._fresh_path(name, path) or path for name, path in super()._suggest(check).items()}

    def _is_outdated(self, name: str, path: str) -> bool:
        return bool(self._fresh_path(name, path)) and not reads_answer(path)

    def _other_path(self, line: MappedPath, check: Check) -> str | None:
        return suggest(check.inputs, self._recorded_columns)[line.name] if reads_answer(line.path) else None

    def _try(self, line: MappedPath) -> None:
        line.is_fresh = reads_answer(line.path)
        if not line.is_fresh:
            super()._try(line)

    @cached_property
    def _documents(self) -> list[dict[str, Any]]:
        return [with_answer(cells, None) for cells in super()._documents]

    @cached_property
    def known_paths(self) -> list[str]:
        return [*(f"{CANDIDATE}.{name}" for name in answer_fields(self.dataset)), *super().known_paths]


def mapping_of(lines: list[MappedPath]) -> dict[str, str]:
    return {line.name: line.path for line in lines if line.path}


def all_tried(given: Mapping[str, Any]) -> dict[str, str]:
    return {name: path for name, path in given.items() if name.startswith(TRIED)}


def tried_on(dataset: Dataset, given: Mapping[str, str]) -> dict[str, str]:
    prefix = f"{TRIED}{dataset.name}."
    return {name.removeprefix(prefix): path for name, path in given.items() if name.startswith(prefix)}
