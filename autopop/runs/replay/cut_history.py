"""Which rows a replay could send only the end of their history."""

from collections.abc import Collection

from autopop.datasets import histories
from autopop.models import EvaluationRun
from autopop.text import mapping


def versions_cut(run: EvaluationRun, version_ids: Collection[int]) -> set[int]:
    """Versions and a run's candidate never change, so this holds for replays of any age."""
    if not run.candidate:
        return set()
    paths = [run.candidate["column_mapping"].get(name, name) for name in ("history", "input")]
    read = {column for path in paths if path for column in (path, *mapping.fields_read(path))}
    return {pk for pk, columns in histories.cut_columns(version_ids).items() if read.intersection(columns)}
