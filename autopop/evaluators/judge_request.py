"""Asks a model for JSON through OpenAI's or Anthropic's API, dropping the options that the provider rejects.

For example, a server answers 400 "response_format json_schema is not supported". The request is sent again
with `json_object`, and if that works, later requests of the same judge start from there.
"""

import re
from dataclasses import dataclass
from typing import Any

from autopop.evaluators import remote
from autopop.evaluators.base import CannotScore
from autopop.evaluators.remote import CallLog, ProviderConnection
from autopop.text import jsontext

# The ways to ask for JSON, best first. After the last, only the prompt asks for it.
_FORMATS = {"openai": ("json_schema", "json_object"), "anthropic": ("output_config", "tools")}
_OPTIONS = {
    "temperature": re.compile(r"temperature"),
    "max_completion_tokens": re.compile(r"max_completion_tokens"),
    "system": re.compile(r"\bsystem\W{1,2}(role|message|prompt)|role.*\bsystem\b|developer instruction"),
}
_ABOUT_FORMAT = re.compile(r"format|schema|json.(object|mode)|structured|output_config|grammar|tool")
_OUT_OF_RANGE = re.compile(r"too large|range|less than|at most|maximum|between")


@dataclass(frozen=True)
class JudgeRequest:
    model: str
    system: str
    prompt: str
    schema: dict[str, Any]
    temperature: float | None
    max_tokens: int | None


async def complete(request: JudgeRequest, connection: ProviderConnection, log: CallLog) -> str:
    """Send the request, and return the text of the model's reply."""
    log.prompt = f"{request.system}\n\n{request.prompt}"
    is_anthropic = connection.kind == "anthropic"
    build, read = (_anthropic_body, _anthropic_text) if is_anthropic else (_openai_body, _openai_text)
    # A provider may reject one judge's schema or settings and accept another's, so each has its own entry.
    key = (request.model, jsontext.encode(request.schema), request.temperature, request.max_tokens)
    dropped: frozenset[str] = connection.quirks.get(key, frozenset())
    path = remote.chat_path(connection)
    while True:
        try:
            reply = await remote.post_json(connection, path, build(request, dropped), log)
            break
        except remote.InvalidRequest as rejection:
            # Until a request has worked, a rejection that names no cause may be about the format.
            has_worked = connection.quirks.get(key) == dropped
            option = _option_to_drop(str(rejection).lower(), connection.kind, dropped, has_worked=has_worked)
            if option is None or build(request, dropped | {option}) == build(request, dropped):
                raise
            dropped |= {option}
    # Only a success shows that the dropped options were at fault, and not the row.
    connection.quirks[key] = dropped
    remote.count_tokens(reply, log)
    text = read(reply)
    if not text.strip():
        raise CannotScore("The model's reply is empty.")
    log.reply = text[: remote.MAX_KEPT_REPLY_LENGTH]
    return text


def _option_to_drop(message: str, kind: str, dropped: frozenset[str], *, has_worked: bool) -> str | None:
    for option, pattern in _OPTIONS.items():
        if option not in dropped and pattern.search(message):
            return None if _OUT_OF_RANGE.search(message) else option
    if has_worked and not _ABOUT_FORMAT.search(message):
        return None
    return next((each for each in _FORMATS[kind] if each not in dropped), None)


def _common_body(request: JudgeRequest, dropped: frozenset[str]) -> dict[str, Any]:
    prompt = f"{request.system}\n\n{request.prompt}" if "system" in dropped else request.prompt
    body: dict[str, Any] = {"model": request.model, "messages": [{"role": "user", "content": prompt}]}
    if request.temperature is not None and "temperature" not in dropped:
        body["temperature"] = request.temperature
    return body


def _openai_body(request: JudgeRequest, dropped: frozenset[str]) -> dict[str, Any]:
    body = _common_body(request, dropped)
    if "system" not in dropped:
        body["messages"].insert(0, {"role": "system", "content": request.system})
    if request.max_tokens:
        name = "max_tokens" if "max_completion_tokens" in dropped else "max_completion_tokens"
        body[name] = request.max_tokens
    if "json_schema" not in dropped:
        schema = {"name": "verdict", "strict": True, "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif "json_object" not in dropped:
        body["response_format"] = {"type": "json_object"}
    return body


def _anthropic_body(request: JudgeRequest, dropped: frozenset[str]) -> dict[str, Any]:
    body = _common_body(request, dropped) | {"max_tokens": request.max_tokens or remote.ANTHROPIC_MAX_TOKENS}
    if "system" not in dropped:
        body["system"] = request.system
    if "output_config" not in dropped:
        body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
    elif "tools" not in dropped:
        body["tools"] = [{"name": "verdict", "description": "Records it.", "input_schema": request.schema}]
        body["tool_choice"] = {"type": "tool", "name": "verdict"}
    return body


def _openai_text(reply: Any) -> str:
    match reply:
        case {"choices": [{"message": {"refusal": str(refusal)}}, *_]} if refusal:
            raise CannotScore(f"The model refused to judge this row: {remote.excerpt(refusal)}")
        case {"choices": [dict(choice), *_]}:
            _check_finished(choice.get("finish_reason"))
            message = choice.get("message")
            return _text_of(message.get("content")) if isinstance(message, dict) else ""
    raise CannotScore(f"The reply is not a chat completion: {remote.excerpt(reply)}")


def _anthropic_text(reply: Any) -> str:
    match reply:
        case {"content": content}:
            _check_finished(reply.get("stop_reason"))
            return _text_of(content)
    raise CannotScore(f"The reply is not an Anthropic message: {remote.excerpt(reply)}")


def _text_of(content: Any) -> str:
    """The text of a reply's content, without its thinking blocks."""
    match content:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "tool_use", "input": arguments}:
            return jsontext.as_text(arguments)
        case list():
            return "".join(map(_text_of, content))
    return ""


def _check_finished(cause: Any) -> None:
    if cause in remote.CUT_OFF_REASONS:
        raise CannotScore("The reply was cut off at the token limit. Raise max tokens, or send less text.")
    if cause in ("content_filter", "refusal"):
        raise CannotScore(f"The model refused to judge this row ({cause}).")
