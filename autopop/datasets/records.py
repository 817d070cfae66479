"""Types for the plain dicts in which rows and their versions are read and written in bulk."""

from datetime import datetime
from typing import Any, NotRequired, TypedDict
from uuid import UUID

Cells = dict[str, Any]  # A row's JSON values, by column name.
ChatMessage = dict[str, Any]  # A message in OpenAI's shape, as a cell holds it.
# For each column that holds only the end of a history, the rule's path that fills it from the whole history.
# The path is None if the whole history is not available.
HistoryColumns = dict[str, str | None]

EXPECTED = "expected"  # The column for the right answer, in which a reviewer writes a corrected one.


class RowRecord(TypedDict):
    """The fields of a `Row` that say where it came from, and whether a rule may refresh it."""

    id: int
    identity: UUID | None
    state: str
    edited: bool
    rule_id: int | None
    session_id: int | None
    turn: int | None
    source_revision: int


class AppendedRow(RowRecord):
    """A row as `append` writes it. Only a new row has the optional fields."""

    key: str
    version_id: int
    dataset_id: NotRequired[int]
    origin: NotRequired[str]
    occurred_at: NotRequired[datetime]


class ChainEnd(TypedDict):
    """What a new `HistoryTurn` needs to know of the turn before it."""

    id: int
    total_size: int


class HistoryTurnRecord(ChainEnd):
    """All the fields of a `HistoryTurn`."""

    dataset_id: int
    previous_id: int | None
    messages: list[ChatMessage]
    masks: list[str]
    session_pk: int
    next_message_pk: int
