"""Reads times as people and spreadsheets spell them, and never guesses between day and month."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dateutil import parser

from autopop.datasets.imports.layout import BadLine
from autopop.db import clock

_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_NO_DATE = datetime(4, 1, 1, tzinfo=UTC).replace(tzinfo=None)  # so that a time with no year is refused
_YEAR_LAST = re.compile(r"(?<![\d/.:-])(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")


def read_time(value: object, *, dates: str | None) -> datetime:
    text = str(value).strip()[:100]
    found = _YEAR_LAST.search(text)
    is_day_first = bool(found and (dates == "day_first" or (not dates and found[2] == ".")))
    parts = {int(found[1]), int(found[3])} if found else set()
    if len(parts) == 2 and max(parts) <= 12 and not (dates or is_day_first):
        problem = f"“{text}” could have the day or the month first."
        raise BadLine(f"{problem} Set the order of dates, or write it as 2026-01-31.")
    with suppress(ValueError, ArithmeticError, OSError):
        moment = _parse(text, is_day_first=is_day_first)
        if 1900 < moment.year < 9000:
            return clock.in_utc(moment)
    raise BadLine(f"“{text}” is not a time. Write it as 2026-01-31 14:05 +01:00, or leave the column out.")


def _parse(text: str, *, is_day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if since_1970 := re.fullmatch(r"(\d{10}|\d{13}|\d{16}|\d{19})(\.\d+)?", text):
        return datetime.fromtimestamp(float(text) / 10 ** (len(since_1970[1]) - 10), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # dateutil would read GMT+2 as two hours behind.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text)
    return parser.parse(text, default=_NO_DATE, dayfirst=is_day_first, tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} stands for more than one time zone.")
    return offset
