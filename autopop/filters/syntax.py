"""Parses and writes a filter as a query string, such as `tags__any=refund&or1.metadata.plan__eq=pro`.

Conditions with the same prefix (or none) form a group. The filter matches if all conditions of any one group
hold. The example matches what is tagged `refund`, and also what has the plan `pro`.

Erasure replaces a value with a placeholder, which never lets the filter match more than before:

    user__none=bob,[erased:HASH]    leaves out bob, and still the user whose id has that hash
    user__any=bob,[erased]          matches only bob
    input__not_contains=[erased]    never holds, as with any other operator
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from django.db import connection

from autopop.filters.vocabulary import fold

ERASED = "[erased]"
# These operators exclude a value, so they keep its hash and can go on excluding it.
EXCLUDING_OPERATORS = ("ne", "none")
ERASED_HASH = re.compile(r"\[erased:([0-9a-f]{16})\]")


@dataclass(frozen=True)
class Condition:
    """One condition as it was written. It has not been validated."""

    field: str
    operator: str
    value: str
    key: str = ""  # The metadata key, if the field is `metadata`.
    group: int = 0

    @property
    def name(self) -> str:
        prefix = f"or{self.group}." if self.group else ""
        path = f"{self.field}.{self.key}" if self.key else self.field
        return f"{prefix}{path}__{self.operator}" if self.operator else f"{prefix}{path}"


def parse(query: str) -> list[Condition]:
    conditions = []
    for name, value in parse_qsl(query.strip().removeprefix("?"), keep_blank_values=True):
        group = re.match(r"or([0-9]{1,3})\.", name)
        path, separator, operator = name[group.end() if group else 0 :].rpartition("__")
        field, _, key = (path if separator else operator).partition(".")
        number = int(group[1]) if group else 0
        conditions.append(Condition(field, operator if separator else "", value, key, number))
    return conditions


def unparse(conditions: Iterable[Condition]) -> str:
    return urlencode([(condition.name, condition.value) for condition in conditions], safe=",:")


def hash_sql(text: str) -> str:
    return f"left(encode(sha256(convert_to({fold(text)}, 'UTF8')), 'hex'), 16)"


def erased_hash(value: str) -> str:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {hash_sql('%s::text')}", [value])
        return f"[erased:{cursor.fetchone()[0]}]"
