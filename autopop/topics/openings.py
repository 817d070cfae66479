"""Reads the opening user turns of sessions, which say what their users came for."""

import re
from collections.abc import Iterable

from django.db import connection

from autopop.db import bulk
from autopop.models.traffic import MESSAGE_CONTENT

MAX_TURNS = 3
ENOUGH_CHARACTERS = 80  # A further turn is read only while the text is shorter than this.
MAX_CHARACTERS = 600

# Addresses and long numbers say who is asking, and not what about.
_IDENTIFIER = re.compile(r"\w@\w|://|\d{4}")
_FIRST_TURNS = f"""
SELECT wanted.id, opening.text FROM unnest(%s::bigint[]) AS wanted (id), LATERAL (
    SELECT m.turn, m.position, left({MESSAGE_CONTENT}, {MAX_CHARACTERS}) AS text FROM autopop_message AS m
    WHERE m.session_id = wanted.id AND m.turn <= {MAX_TURNS} AND m.role = 'user' AND NOT m.retired
    ORDER BY m.position LIMIT {MAX_TURNS}
) AS opening ORDER BY wanted.id, opening.position
"""


def of_sessions(session_ids: Iterable[int]) -> dict[int, str]:
    """A session in which no user has written is left out."""
    texts: dict[int, str] = {}
    with connection.cursor() as cursor:
        cursor.execute(_FIRST_TURNS, [bulk.array(session_ids)])
        for pk, text in cursor.fetchall():
            if len(so_far := texts.get(pk, "")) < ENOUGH_CHARACTERS:
                words = [word for word in (text or "").split() if not _IDENTIFIER.search(word)]
                texts[pk] = " ".join([so_far, *words]).strip()[:MAX_CHARACTERS]
    return texts
