"""How a replay's calls are marked, and how the traffic that they cause is known when it comes back.

A mark holds the row's id, so that erasing a row also finds the bot's own record of its replays.
"""

import re
import secrets
from collections.abc import Mapping

from autopop import limits

HEADER = "X-Autopop-Replay"
SESSION_PREFIX = "autopop-replay-"
# 48 bits of a trace id. The row's id and a random part fill the rest.
TRACE_PREFIX = "a07090be91a7"

_SESSION = re.compile(rf"{SESSION_PREFIX}(\d{{1,13}})-[0-9a-f]{{10}}")
_TRACE = re.compile(rf"{TRACE_PREFIX}([0-9a-f]{{10}})([0-9a-f]{{10}})")


def new_mark(row_id: int) -> tuple[str, dict[str, str]]:
    """A session id and headers. Each attempt has its own, so a bot that remembers sessions starts clean."""
    trace_id = f"{TRACE_PREFIX}{row_id:010x}{secrets.token_hex(5)}"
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
    """Empty for a trace that no replay began."""
    found = _TRACE.fullmatch(trace_id)
    return f"{SESSION_PREFIX}{int(found[1], 16)}-{found[2]}" if found else ""


def mark_in(headers: Mapping[str, str]) -> str:
    """The session id of the replay during which a request was made. Empty for any other request."""
    named = _SESSION.search(f"{headers.get(HEADER, '')} {headers.get('baggage', '')}")
    return named[0] if named else session_of_trace(headers.get("traceparent", "")[3:35])


def marked(session_id: str, mark: str) -> str:
    """A replay must never add to a real session, whichever one the bot names."""
    return session_id if is_marked(session_id) else f"{mark}-{session_id}"[: limits.MAX_ID_LENGTH]
