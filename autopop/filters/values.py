"""Form fields that validate a condition's value, and convert it to what its SQL takes."""

import csv
from datetime import UTC, datetime, time
from functools import cache
from typing import Any

from django import forms
from django.db import DataError, connection, transaction
from django.utils import timezone
from django.utils.dateparse import parse_date

from autopop.evaluators import words
from autopop.evaluators.user_regex import UNSPACED_CHARACTER, WORD_MARK, Token, UserRegex, tokens
from autopop.filters.vocabulary import Operator

MAX_LENGTH = 4000
_REQUIRED = {"required": "Give a value."}
# PostgreSQL knows only one other case for a letter, but these letters have more.
_CASES = {letter: f"[{letters}]" for letters in ("σςΣ", "iIİı", "ßẞ") for letter in letters}


class TextField(forms.CharField):
    def __init__(self) -> None:
        super().__init__(strip=False, max_length=MAX_LENGTH, error_messages=_REQUIRED)


class ListField(TextField):
    """Values with commas between them. One that holds a comma goes in double quotes."""

    def clean(self, value: Any) -> list[str]:
        line = super().clean(value).replace("\r", " ").replace("\n", " ")
        items = [item.strip() for item in next(csv.reader([line], skipinitialspace=True))]
        if not any(items):
            raise forms.ValidationError("Give one or more values, with commas between them.")
        return [item for item in items if item]


class RegexField(TextField):
    def clean(self, value: Any) -> str:
        given = super().clean(value)
        try:
            # RE2 refuses back-references, which can take Postgres exponential time.
            UserRegex(given)
            pattern = "".join(map(_to_postgres, tokens(given)))
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("""SELECT '' COLLATE "und-x-icu" ~* %s""", [pattern])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        except DataError as error:
            raise forms.ValidationError(f"{str(error).capitalize()}.") from None
        return pattern


class TimeField(forms.DateTimeField):
    """ISO 8601, in UTC unless it says otherwise, so that a page and a worker read it alike."""

    default_error_messages = {"invalid": "Give a date or time such as 2026-03-31 or 2026-03-31T14:00."}

    def __init__(self, *, day_means_its_end: bool) -> None:
        super().__init__(input_formats=[], error_messages=_REQUIRED)
        self.day_means_its_end = day_means_its_end

    def to_python(self, value: Any) -> datetime | None:
        with timezone.override(UTC):
            parsed = super().to_python(value)
        if parsed and self.day_means_its_end and parse_date(value.strip()):
            return datetime.combine(parsed, time.max, UTC)
        return parsed


class YesOrNoField(forms.Field):
    def clean(self, value: Any) -> bool:
        answer = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
        if (spelling := str(value).strip().lower()) not in answer:
            raise forms.ValidationError("Give true or false.")
        return answer[spelling]


class AlwaysInvalidField(forms.Field):
    """The field of a condition that no value can make valid, such as one with an unknown operator."""

    def __init__(self, problem: str) -> None:
        super().__init__()
        self.problem = problem

    def clean(self, value: Any) -> None:
        raise forms.ValidationError(self.problem)


def field_for(operator: Operator) -> forms.Field:
    match operator.takes:
        case "text":
            return TextField()
        case "list":
            return ListField()
        case "regex":
            return RegexField()
        case "number":
            return forms.DecimalField(max_digits=40, error_messages=_REQUIRED)
        case "time":
            return TimeField(day_means_its_end=operator.name in ("gt", "lte"))
        case "boolean":
            return YesOrNoField()


def _to_postgres(token: Token) -> str:
    r"""Translate a regex's token for PostgreSQL, so that a filter finds the same words as an evaluator.

    PostgreSQL reads \b as a backspace. Its own word boundary and its \w leave out combining marks, and so
    would cut a Hindi or Thai word at each vowel sign.
    """
    if token.text in (r"\b", r"\B"):
        edges = _boundary(rf"[\w{_ranges(WORD_MARK)}]") + "|" + _boundary(f"[{_ranges(UNSPACED_CHARACTER)}]")
        return f"(?:{edges})" if token.text == r"\b" else f"(?!{edges})"
    if not {r"\w", r"\W"}.intersection(token.members):
        return r"\Z" if token.text == r"\z" else _CASES.get(token.text, token.text)
    marks = f"[{_ranges(WORD_MARK)}]"
    takes_marks = (r"\w" in token.members) != token.is_negated
    return f"(?:{token.text}|{marks})" if takes_marks else f"(?:(?!{marks}){token.text})"


def _boundary(characters: str) -> str:
    return f"(?<={characters})(?!{characters})|(?<!{characters})(?={characters})"


@cache
def _ranges(characters: str) -> str:
    """List a character class as ranges, within the Basic Multilingual Plane to keep patterns short."""
    plane = "".join(map(chr, range(0x10000)))
    return "".join(f"{run[0]}-{run[-1]}" for run in words.unicode_regex(f"{characters}+").findall(plane))
