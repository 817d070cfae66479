"""Fills a row's values into a judge's prompt, between tags that mark them as data.

"Is {{ output }} kind?" becomes 'Is <data-3f9c… name="output">Sorry!</data-3f9c…> kind?', on three lines.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from autopop import limits
from autopop.evaluators.base import CannotScore, Input
from autopop.text import jsontext

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)(\??)\s*\}\}")
# A placeholder such as {{ metadata.plan }}, which would reach the judge unfilled.
PATH = re.compile(r"\{\{ ?\w+[ .|\[-][\w .|\[\]-]{1,100}\}\}")


def inputs_of(prompt: str) -> dict[str, Input]:
    """Each `{{ name }}` is required, and each `{{ name? }}` optional."""
    found = PLACEHOLDER.findall(prompt)
    required = {name for name, mark in found if not mark}
    return {name: Input(is_required=name in required) for name, _ in found}


def fill(prompt: str, values: Mapping[str, Any]) -> tuple[str, str]:
    """Return the filled prompt, and the name of the tag that surrounds each value."""
    texts = {name: readable(value) for name, value in values.items()}
    if sum(len(texts.get(name, "")) for name, _ in PLACEHOLDER.findall(prompt)) > limits.MAX_REQUEST_BYTES:
        raise CannotScore("The prompt is too long to send (AUTOPOP_MAX_REQUEST_BYTES). Map a shorter value.")
    # A text cannot contain its own hash, so it cannot close the tag around it.
    tag = f"data-{hashlib.sha256(jsontext.encode_sorted(texts)).hexdigest()[:16]}"

    def fenced(match: re.Match[str]) -> str:
        name = match[1]
        return f'<{tag} name="{name}">\n{texts[name]}\n</{tag}>' if name in texts else "(not given)"

    return PLACEHOLDER.sub(fenced, prompt), tag


def readable(value: Any) -> str:
    """Write a transcript as a chat, a list of texts as a numbered list, and anything else as JSON."""
    if isinstance(value, list) and value:
        if all(isinstance(each, dict) and isinstance(each.get("role"), str) for each in value):
            return "\n\n".join(map(_message, value))
        if all(isinstance(each, str) for each in value):
            return "\n\n".join(f"[{number}] {_indented(text)}" for number, text in enumerate(value, 1))
    return jsontext.as_text(value)


def _message(message: dict[str, Any]) -> str:
    speaker = f"{message['role']} ({message['name']})" if message.get("name") else message["role"]
    lines = [jsontext.as_text(message["content"])] if message.get("content") else []
    calls = message.get("tool_calls") or []
    lines += map(_tool_call, calls if isinstance(calls, list) else [calls])
    if message.get("error"):
        lines.append(f"(error: {message['error']})")
    return _indented(f"{speaker}: " + "\n".join(lines))


def _tool_call(call: Any) -> str:
    match call:
        case {"function": {"name": name, "arguments": arguments}} | {"name": name, "arguments": arguments}:
            return f"(calls {name} with {jsontext.as_text(arguments)})"
    return f"(calls {jsontext.as_text(call)})"


def _indented(text: str) -> str:
    """Indent the later lines, so that none of them can look like the start of another message."""
    return "\n  ".join(text.splitlines())
