"""What end users say of a session, or of one of its messages."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictInt, model_validator

from autopop import limits
from autopop.db.bulk import Record

_Name = Annotated[str, Field(min_length=1, max_length=limits.MAX_ID_LENGTH, coerce_numbers_to_str=True)]
_WHOSE = ("message_id", "position", "user")


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    thumb: Literal["up", "down"] | None = None
    rating: float | None = Field(None, ge=-1e9, le=1e9, strict=True, description="On your own scale.")
    comment: str | None = Field(None, max_length=10_000)
    message_id: _Name | None = Field(None, description="The `id` of the message that it is about.")
    position: StrictInt | None = Field(None, ge=0, lt=2**31, description="Or that message's place, from 0.")
    user: _Name | None = Field(None, description="Who gave it, where several people can.")
    created_at: AwareDatetime | None = Field(None, description="Keeps a late retry from undoing a change.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.thumb is None and self.rating is None and self.comment is None:
            raise ValueError("Give a `thumb`, a `rating` or a `comment`")
        if self.message_id is not None and self.position is not None:
            raise ValueError("Name the message by `message_id` or by `position`, not both")
        if self.created_at and not 1900 < self.created_at.year < 9000:
            raise ValueError("The year of `created_at` is out of range")
        return self

    def as_record(self) -> Record:
        record = self.model_dump(exclude_none=True)
        if self.rating is not None and self.rating.is_integer():
            record["rating"] = int(self.rating)
        if self.created_at:
            record["created_at"] = self.created_at.astimezone(UTC).isoformat()
        return record


def merged(stored: Sequence[Record], sent: Sequence[Feedback], *, is_late: bool) -> list[Record]:
    """One entry for each person and thing. What is sent replaces its parts or, if older, fills its gaps."""
    entries = {tuple(map(entry.get, _WHOSE)): entry for entry in stored}
    for feedback in sent:
        new = feedback.as_record()
        whose = tuple(map(new.get, _WHOSE))
        old = entries.get(whose, {})
        is_older = is_late
        if feedback.created_at and "created_at" in old:
            is_older = feedback.created_at < datetime.fromisoformat(old["created_at"])
        entries[whose] = new | old if is_older else old | new
    return list(entries.values())
