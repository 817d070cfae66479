"""Marks a replay's calls to a bot, and recognises the traffic that the bot then sends to autopop.

A mark is a session id such as `autopop-replay-42-0123456789`, where 42 is the id of the replayed row. That
lets the erasure of a row find the bot's own record of its replays.
"""

import re
import secrets
from collections.abc import Mapping

from autopop import limits

HEADER = "X-Autopop-Replay"
SESSION_PREFIX = "autopop-replay-"
# The first 48 bits of a replay's trace id. The row's id and a random part fill the rest.
TRACE_PREFIX = "a07090be91a7"

_SESSION = re.compile(rf"{SESSION_PREFIX}(\d{{1,13}})-[0-9a-f]{{10}}")
_TRACE = re.compile(rf"{TRACE_PREFIX}([0-9a-f]{{10}})([0-9a-f]{{10}})")


def new_mark(row_id: int, conversation: str = "") -> tuple[str, dict[str, str]]:
    """Return a session id and headers. Each attempt gets its own, so a bot with a memory starts clean.

    The turns of a whole conversation share a session instead, by giving the same ten hexadecimal digits.
    """
    trace_id = f"{TRACE_PREFIX}{row_id:010x}{conversation or secrets.token_hex(5)}"
    session_id = session_of_trace(trace_id)
    return session_id, {
        "traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01",
        "baggage": f"autopop.replay=true,session.id={session_id}",
        HEADER: session_id,
    }


def is_marked(session_id: str) -> bool:
    return row_of(session_id) is not None


def row_of(session_id: str) -> int | None:
    return int(found[1]) if (found := _SESSION.match(session_id)) else None


def session_of_trace(trace_id: str) -> str:
    """Return the session id for a trace that a replay began, or else an empty string."""
    found = _TRACE.fullmatch(trace_id)
    return f"{SESSION_PREFIX}{int(found[1], 16)}-{found[2]}" if found else ""


def mark_in(headers: Mapping[str, str]) -> str:
    """Return the session id of the replay that caused a request, or else an empty string."""
    named = _SESSION.search(f"{headers.get(HEADER, '')} {headers.get('baggage', '')}")
    return named[0] if named else session_of_trace(headers.get("traceparent", "")[3:35])


def marked(session_id: str, mark: str) -> str:
    """Prefix the session id that the bot sent, so that a replay never adds to a real session."""
    return session_id if is_marked(session_id) else f"{mark}-{session_id}"[: limits.MAX_ID_LENGTH]
