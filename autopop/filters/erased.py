"""The placeholders that replace an erased value in a filter. Neither lets the filter match more than before.

user__none=bob,[erased:HASH]    leaves out bob, and still the user whose id has that hash
user__any=bob,[erased]          matches only bob
input__not_contains=[erased]    never holds, as with any other operator
"""

import re

from django.db import connection

from autopop.filters.vocabulary import fold

ERASED = "[erased]"
# These operators exclude a value, so they keep its hash and can go on excluding it.
KEEPS_HASH = ("ne", "none")
_HASHED = re.compile(r"\[erased:([0-9a-f]{16})\]")


def hash_sql(text: str) -> str:
    return f"left(encode(sha256(convert_to({fold(text)}, 'UTF8')), 'hex'), 16)"


def hashed(value: str) -> str:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {hash_sql('%s::text')}", [value])
        return f"[erased:{cursor.fetchone()[0]}]"


def hashes_in(text: str) -> list[str]:
    return _HASHED.findall(text)
