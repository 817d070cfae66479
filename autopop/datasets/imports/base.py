"""What the readers of all formats share."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
from django.core.exceptions import ValidationError
from pydantic import BaseModel, ConfigDict, Field

NOT_UTF8 = "This is not UTF-8 text. Save the file as UTF-8, or upload it again with its encoding."


class ImportOptions(BaseModel):
    """What a person may say about a file. The rest is guessed."""

    model_config = ConfigDict(extra="forbid")

    mapping: dict[str, str | None] = Field(
        default_factory=dict,
        description="For each column: its new name or, in a source, its meaning. Null leaves it out.",
    )
    key: str | None = Field(None, description="The column that identifies a row. Empty means none.")
    dates: Literal["day_first", "month_first"] | None = Field(None, description="How to read 01/02/2026.")
    separator: Literal[",", ";", "\t", "|"] | None = None
    header_line: int | None = Field(None, ge=1, le=100)
    sheet: str | None = None
    restore: bool = Field(False, description="Bring back the rows of this file that were deleted.")
    update: bool = Field(False, description="Where a line differs from its row, give the row its cells.")
    keep_apart: bool = Field(False, description="Take a known session id with other messages as a clash.")


class FileLayout(msgspec.Struct):
    format: Literal["csv", "xlsx", "json", "jsonl"]
    start: int = 0  # the byte at which the data begin
    first_line: int = 1
    names: list[str] = []
    separator: str = ","
    is_spaced: bool = False  # a space follows each separator
    sheet: str = ""
    sheets: list[str] = []
    added: dict[str, str] = {}  # in autopop's own export, the usual name of each column that is no cell
    is_wrapped: bool = False  # the JSON list is inside an object
    is_list: bool = False
    notes: list[str] = []  # each guess that leaves something out


class FilePosition(NamedTuple):
    byte: int
    line: int


class BadLine(ValueError):
    """It is reported, and the other lines go in."""


class FileLine(NamedTuple):
    number: int
    value: Any  # a BadLine if it could not be read, and None if it is empty
    end: FilePosition


def unreadable(problem: str) -> ValidationError:
    return ValidationError({"file": problem})


class PreparedLine(NamedTuple):
    group: tuple[str, str]  # its id, or else its content
    data: bytes
    is_part: bool = False  # the lines of its group make up one thing


class LineGroup(NamedTuple):
    """The lines of one row or session."""

    number: int
    rank: int
    parts: list[bytes]


class Importer(Protocol):
    def columns(self, value: Any) -> dict[str, Any]:
        """A line's values by the names that a mapping uses."""

    def mapping(self, names: Sequence[str]) -> dict[str, str | None]:
        """What becomes of each column: as the options say, or else as guessed."""

    def prepare(self, value: Any) -> PreparedLine:
        """Check and map one line."""

    def store(self, units: Sequence[LineGroup]) -> Counter[str]:
        """Store all or none, and say what to add to the import's counts, by their names."""
