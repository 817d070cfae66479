"""Reads the opening user turns of sessions, which say what their users came for."""

import re
from collections.abc import Iterable

from django.db import connection

from autopop.db import bulk
from autopop.models.traffic import MESSAGE_CONTENT
from autopop.text import personal_data
from autopop.topics import naming

MAX_TURNS = 3
ENOUGH_CHARACTERS = 80  # A further turn is read only while the text is shorter than this.
MAX_CHARACTERS = 600

# Addresses, keys and long numbers say who is asking, and not what about.
_IDENTIFIER = re.compile(rf"\w@\w|://|\d{{4}}|\[({'|'.join(personal_data.KINDS)})\]")
# A word ends at the first letter of a script such as Japanese, which has no spaces.
_WORD = re.compile(r"[\d!-~\u00c0-\u05ff]+")
_GREETING = re.compile(r"(hi|hello|hey|good (morning|afternoon|evening))\b", re.IGNORECASE)
_FIRST_TURNS = f"""
SELECT wanted.id, opening.text FROM unnest(%s::bigint[]) AS wanted (id), LATERAL (
    SELECT m.turn, m.position, left({MESSAGE_CONTENT}, {MAX_CHARACTERS}) AS text FROM autopop_message AS m
    WHERE m.session_id = wanted.id AND m.turn <= {MAX_TURNS} AND m.role = 'user' AND NOT m.retired
    ORDER BY m.position LIMIT {MAX_TURNS}
) AS opening ORDER BY wanted.id, opening.position
"""


def of_sessions(session_ids: Iterable[int], *, omission: str = "") -> dict[int, str]:
    """A session in which no user has written is left out. `omission` takes the place of each identifier."""
    texts: dict[int, str] = {}
    with connection.cursor() as cursor:
        cursor.execute(_FIRST_TURNS, [bulk.array(session_ids)])
        for pk, text in cursor.fetchall():
            so_far = "" if _is_greeting(texts.get(pk, "")) else texts.get(pk, "")
            if len(so_far) < ENOUGH_CHARACTERS:
                words = _without_identifiers(text or "", omission).split()
                texts[pk] = " ".join([so_far, *words]).strip()[:MAX_CHARACTERS]
    return texts


def _is_greeting(text: str) -> bool:
    """A greeting that says nothing else gives way to the next turn."""
    greeting = _GREETING.match(text)
    return greeting is not None and set(naming.words_of(text[greeting.end() :])) <= {"anyone", "question"}


def _without_identifiers(text: str, omission: str) -> str:
    masked = personal_data.mask(text, personal_data.KINDS)
    return _WORD.sub(lambda word: f" {omission} " if _IDENTIFIER.search(word[0]) else word[0], masked)
