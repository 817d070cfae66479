"""Users' data as something to read: text as text, a transcript as a chat, and JSON as nested lists."""

import re
from collections.abc import Iterator
from typing import Any

import pydantic
from django import template
from django.template.loader import render_to_string
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe

from autopop.text import jsontext
from autopop.traffic.chat import ChatMessage
from autopop.traffic.parts import text_of

register = template.Library()
register.filter(text_of)

PREVIEW_CHARACTERS = 240
# Past these, nested lists would be slow to make and no easier to read, so the value is shown as text.
MAX_DEPTH = 8
MAX_ITEMS = 500
# About two screenfuls. A list takes a line for each small item.
TALL_TEXT_CHARACTERS, TALL_TEXT_LINES, TALL_LIST_CHARACTERS = 5000, 80, 1000

NOTHING = mark_safe('<span class="muted">—</span>')
_TRANSCRIPT = pydantic.TypeAdapter(list[ChatMessage])


@register.filter
def cell(value: Any) -> str:
    """The whole value. Text is shown exactly, even where it holds JSON."""
    return _text(value) if isinstance(value, str) and value else _nested(value, 0)


@register.filter
def unpacked(value: Any) -> str:
    """The whole value, with JSON in text opened up, as tools' arguments and results need."""
    return _nested(value, 0)


@register.filter
def parsed(value: Any) -> Any:
    is_packed = isinstance(value, str) and value.startswith(("{", "["))
    return jsontext.parse_if_json(value) if is_packed else value


@register.filter
def preview(value: Any) -> str:
    """The start of the value, on one line."""
    line = ""
    for piece in _pieces(value):
        line += piece[: PREVIEW_CHARACTERS + 1]
        if len(line) > PREVIEW_CHARACTERS:
            return f"{line[:PREVIEW_CHARACTERS]}…"
    return line or NOTHING


@register.filter
def is_tall(value: Any) -> bool:
    """Whether a cell is long enough to start collapsed. A chat never is, as it collapses its own steps."""
    if isinstance(value, str):
        return len(value) > TALL_TEXT_CHARACTERS or value.count("\n") > TALL_TEXT_LINES
    return not _is_chat(value) and len(jsontext.as_text(value)) > TALL_LIST_CHARACTERS


def _nested(value: Any, depth: int) -> str:
    value = parsed(value)
    if value in (None, "", [], {}):
        return NOTHING
    if depth == 0 and (messages := _as_chat(value)):
        return render_to_string("components/chat.html", {"chat": messages})
    if not isinstance(value, dict | list) or depth >= MAX_DEPTH or len(value) > MAX_ITEMS:
        return _text(jsontext.as_text(value))
    if isinstance(value, list):
        items = format_html_join("", "<li>{}</li>", ([_nested(item, depth + 1)] for item in value))
        return format_html('<ul class="items">{}</ul>', items)
    entries = ((key, _nested(item, depth + 1)) for key, item in value.items())
    listed = format_html_join("", '<dt dir="auto">{}</dt><dd>{}</dd>', entries)
    return format_html('<dl class="entries">{}</dl>', listed)


def _text(text: str) -> str:
    return format_html('<div class="text" dir="auto">{}</div>', text)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and ("content" in value or "tool_calls" in value)


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_message, value))


def _as_chat(value: Any) -> list[ChatMessage]:
    if not _is_chat(value):
        return []
    try:
        return _TRANSCRIPT.validate_python(value)
    except pydantic.ValidationError:
        return []


def _pieces(value: Any, depth: int = 0) -> Iterator[str]:
    match value:
        case None:
            return
        case _ if depth >= MAX_DEPTH:
            yield jsontext.as_text(value)
        case {"role": str(role), "content": content}:
            yield f"{role.capitalize()}: {text_of(content)}"
        case {"name": str(tool), "arguments": _}:
            yield tool
        case dict():
            for position, (key, item) in enumerate(value.items()):
                yield f"{', ' if position else ''}{key}: "
                yield from _pieces(parsed(item), depth + 1)
        case list():
            for position, item in enumerate(value):
                yield ", " if position else ""
                yield from _pieces(parsed(item), depth + 1)
        case _:
            yield jsontext.as_text(value)


@register.filter
def metadata_entries(metadata: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each key with its value as text, and that again if it is a web address to link to."""
    # Lists have room for only the first two.
    keys = sorted(metadata, key=lambda key: key not in ("commit", "link"))
    texts = {key: jsontext.as_text(metadata[key]) for key in keys}
    return [(key, text, text if re.fullmatch(r"https?://\S+", text) else "") for key, text in texts.items()]
