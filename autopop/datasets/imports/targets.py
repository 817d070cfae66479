"""What an import asks of the place that its lines go to."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol


class Prepared(NamedTuple):
    group: tuple[str, str]  # its id, or else its content
    data: bytes
    is_part: bool = False  # the lines of its group make up one thing


class Unit(NamedTuple):
    """The lines of one row or session."""

    number: int
    rank: int
    parts: list[bytes]


class Target(Protocol):
    def columns(self, value: Any) -> dict[str, Any]:
        """A line's values by the names that a mapping uses."""

    def mapping(self, names: Sequence[str]) -> dict[str, str | None]:
        """What becomes of each column: as the options say, or else as guessed."""

    def prepare(self, value: Any) -> Prepared:
        """Check and map one line."""

    def store(self, units: Sequence[Unit]) -> Counter[str]:
        """Store all or none, and say what to add to the import's counts, by their names."""
