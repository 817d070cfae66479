"""A file's lines as rows of a dataset."""

from collections.abc import Iterable, Sequence
from typing import Any

from autopop import jsontext, limits
from autopop.datasets.append import Case, append, version_of
from autopop.datasets.rows import check_cell_sizes, check_column_names
from autopop.errors import OverLimit
from autopop.identities import identity_of
from autopop.imports.layout import BadLine, Options
from autopop.imports.targets import Prepared, Unit
from autopop.models import Origin

# What an export, or the API's list of rows, puts beside the cells.
_BESIDE_CELLS = {"id", "row_id", "key", "session_id", "rule", "turn", "origin", "occurred_at"}


def is_exported(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("cells"), dict)
        and ("scores" in value or value.keys() - {"cells"} <= _BESIDE_CELLS)
    )


class Rows:
    def __init__(self, dataset_id: int, options: Options) -> None:
        self.dataset_id, self.options = dataset_id, options

    def columns(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise BadLine('This is a list. Make each row a JSON object, such as {"input": "Hello"}.')
        return value["cells"] if is_exported(value) else value

    def mapping(self, names: Iterable[str]) -> dict[str, str | None]:
        return {name: self.options.mapping.get(name, name) for name in names}

    def key_column(self, names: Iterable[str]) -> str:
        if self.options.key is not None:
            return self.options.key
        found = {name.lower(): name for name in names}
        return found.get("key") or found.get("id") or ""

    def prepare(self, value: Any) -> Prepared:
        cells = given = self.columns(value)
        if self.options.mapping:
            kept = [(new, given[name]) for name, new in self.mapping(given).items() if new]
            if len(cells := dict(kept)) < len(kept):
                raise BadLine("Two of its columns would have the same name. Rename one.")
        if not cells:
            raise BadLine("It has no cells.")
        if len(cells) > limits.MAX_COLUMNS:
            raise OverLimit(f"It has {len(cells):,} columns.", limit="MAX_COLUMNS")
        check_column_names(cells, field="cells")
        check_cell_sizes(cells, row="this line")
        has_own_key = given is not value and not self.options.key
        found = value.get("key") if has_own_key else given.get(self.key_column(given))
        key = "" if found is None else jsontext.as_text(found)
        group = ("key", key) if key.strip() else ("cells", version_of(cells)["digest"].hex)
        return Prepared(group, jsontext.encode([group, cells]))

    def store(self, units: Sequence[Unit]) -> int:
        cases = []
        for unit in units:
            (kind, name), cells = jsontext.decode(unit.parts[0])
            # Counting repeats keeps every line of one file, and still knows each of them the next time.
            identity = identity_of(kind, name, unit.rank) if unit.rank else identity_of(kind, name)
            cases.append(Case(cells, identity, key=name if kind == "key" and not unit.rank else ""))
        return len(append(dataset_id=self.dataset_id, cases=cases, origin=Origin.FILE).added)
