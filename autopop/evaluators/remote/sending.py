"""Sends one request to a provider with its key and headers, and keeps both out of what comes back."""

import re
from typing import Any
from urllib.parse import urlsplit

from autopop.evaluators.remote import failures
from autopop.evaluators.remote.base import CallLog, ProviderConnection
from autopop.evaluators.remote.usage import usage_in
from autopop.text import jsontext

ANTHROPIC_VERSION = "2023-06-01"  # The next version refuses a temperature even for models that can use one.
MAX_KEPT_REPLY_LENGTH = 100_000
SHORTEST_SECRET = 8

_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|pass|cookie|credential|access", re.IGNORECASE)
_WITH_SCHEME = re.compile(r"(?:bearer|basic) +(\S+)", re.IGNORECASE)


async def post_json(connection: ProviderConnection, path: str, body: Any, log: CallLog) -> Any:
    """Post the body, and return the JSON of a successful reply. Secrets are removed from the reply."""
    base = urlsplit(connection.base_url)
    url = base._replace(path=base.path + path).geturl()
    status, headers, data = await connection.post(url, _headers(connection), jsontext.encode(body))
    # The JSON is decoded and encoded again, so that no escape sequence can disguise a secret.
    text = jsontext.as_text(jsontext.parse_if_json(data.decode(errors="replace")))
    log.reply = _without_secrets(text, connection, is_answer=False)[:MAX_KEPT_REPLY_LENGTH]
    reply = jsontext.parse_if_json(_without_secrets(text, connection, is_answer=200 <= status < 300))
    log.usage = log.usage.plus(usage_in(reply))
    failures.check_reply(status, reply, headers, is_own_service=connection.kind == "http")
    return reply


def _headers(connection: ProviderConnection) -> dict[str, str]:
    key = connection.api_key
    if connection.kind == "anthropic":
        usual = {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": key} if key else {})
    else:
        usual = {"Authorization": f"Bearer {key}"} if key else {}
    replaced = {name.lower() for name in connection.headers}
    kept = {name: value for name, value in usual.items() if name.lower() not in replaced}
    return {**kept, **connection.headers}


def _without_secrets(text: str, connection: ProviderConnection, *, is_answer: bool) -> str:
    """Put `[key]` in place of the key, and `[header]` in place of each extra header's value.

    An answer keeps what is plainly no secret, because hiding that could spoil it. That is a placeholder such
    as "none" or "1", or a plain word in a header such as `X-Environment: production`.
    """
    marks = {}
    for name, value in connection.headers.items():
        if not (is_answer and value.isalpha()) or _CREDENTIAL_NAME.search(name):
            token = _WITH_SCHEME.fullmatch(value)
            marks[token[1] if token else value] = "[header]"
    marks[connection.api_key] = "[key]"
    for secret in sorted(filter(None, marks), key=len, reverse=True):  # One may hold another.
        mark = marks[secret]
        if len(secret) >= SHORTEST_SECRET and not secret.isdecimal():
            for _ in range(3):  # As it is, in JSON, and in JSON inside JSON.
                text = text.replace(secret, mark)
                secret = jsontext.encode(secret).decode()[1:-1]
        elif not is_answer:
            text = re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w)", mark, text)
    return text
