"""What the conventions find in one span. The first to find a thing wins, so each counts once."""

import re
from typing import Any

from autopop import jsontext
from autopop.traffic.formats import UnreadableMessage, read_messages
from autopop.traffic.messages import ParsedMessage, Role, tool_call
from autopop.traffic.otlp.conventions import free_form, problems
from autopop.traffic.otlp.conventions.values import MAX_TAGS, count, identifier, parsed
from autopop.traffic.otlp.spans import Attributes, Kind, ParsedSpan, RawSpan
from autopop.traffic.parts import first, label, result_text, text_of

_OPENS_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


class SpanBuilder:
    def __init__(self, span: RawSpan, attributes: Attributes) -> None:
        self.span, self.attributes = span, attributes
        self.reading = ParsedSpan(span.span_id, span.start, span.end, span.parent_id, label(span.name))
        self.reading.is_log, self.reading.error = span.is_log, span.error
        self.kind: Kind | None = None
        self.system: Any = None
        self.call: dict[str, Any] = {}

    def get(self, *keys: str) -> Any:
        return first(self.attributes, *keys)

    def follows(self, title: str) -> None:
        if title not in self.reading.conventions:
            self.reading.conventions.append(title)

    def flag(self, problem: str) -> None:
        if problem not in self.reading.problems:
            self.reading.problems.append(problem)

    def set_kind(self, kind: Kind | None) -> None:
        if self.kind is None or kind == "guardrail":
            self.kind = kind

    def set_ids(self, session: Any, user: Any) -> None:
        self.reading.session_id = self.reading.session_id or identifier(session)
        self.reading.user = self.reading.user or label(user)

    def set_model(self, name: Any) -> None:
        self.reading.model = self.reading.model or label(name)

    def set_tokens(self, given: Any, made: Any, total: Any = None) -> None:
        if self.reading.tokens is None:
            given, made = count(given), count(made)
            self.reading.tokens = (
                count(total) if given is None and made is None else (given or 0) + (made or 0)
            )

    def add_tags(self, tags: Any) -> None:
        if tags := parsed(tags):
            given = map(identifier, tags if isinstance(tags, list) else [tags])
            self.reading.tags = list(dict.fromkeys(filter(None, [*self.reading.tags, *given])))[:MAX_TAGS]

    def add_metadata(self, metadata: dict[str, Any]) -> None:
        self.reading.metadata = metadata | self.reading.metadata

    def set_call(self, **fields: Any) -> None:
        """Of a tool span: `name`, `id`, `arguments` and `result`."""
        self.call = {key: value for key, value in fields.items() if value is not None} | self.call

    def set_inputs(self, messages: Any) -> None:
        if messages and not self.reading.inputs:
            self.reading.inputs = self.messages(messages, "user")

    def set_outputs(self, messages: Any) -> None:
        if not messages or self.reading.outputs:
            return
        messages = parsed(messages)
        outputs = self.messages(messages, "assistant")
        if len(outputs) > 1 and self.kind == "model" and _are_choices(messages):
            del outputs[1:]
        self.reading.outputs = outputs

    def set_free_form(self, given: Any, made: Any) -> None:
        """Input and output whose shape is up to the app."""
        reading, is_model = self.reading, self.kind == "model"
        if self.kind == "tool":
            self.set_call(arguments=given, result=made)
        elif self.kind == "retriever":
            if not reading.documents and made:
                documents = parsed(made)
                reading.documents = documents if isinstance(documents, list) else [documents]
        elif self.kind != "other":
            if given and not reading.inputs:
                value = self._checked(given)
                self.system = self.system or free_form.system(value)
                self.set_inputs(free_form.asked(value) or (is_model and _whole("user", given)))
            if made and not reading.outputs:
                value = self._checked(made)
                self.set_outputs(free_form.answered(value) or (is_model and _whole("assistant", made)))
                reading.outputs = after_last_question(reading.outputs)

    def messages(self, given: Any, role: Role) -> list[ParsedMessage]:
        """What cannot be read is kept as raw text, said by `role`."""
        value = parsed(given)
        if isinstance(value, str):
            return [ParsedMessage(role, self._checked(given))]
        messages: list[ParsedMessage]
        try:
            messages = read_messages(value, details=False)
        except UnreadableMessage:
            if isinstance(value, list) and len(value) > 1:
                return [said for each in value for said in self.messages([each], role)]
            self.flag(problems.UNKNOWN_SHAPE)
            return [ParsedMessage(role, jsontext.as_text(given))]
        return join_calls(messages) if len(messages) > 1 else messages

    def finish(self) -> ParsedSpan:
        reading, span = self.reading, self.span
        reading.kind = self.kind or ("agent" if reading.inputs or reading.outputs else "other")
        self.set_ids(
            self.get("session.id", "gen_ai.conversation.id") or span.resource.get("session.id"),
            self.get("user.id", "enduser.id"),
        )
        if not reading.error and "error.type" in self.attributes:
            reading.error = label(self.attributes["error.type"])
        if reading.kind == "tool":
            self._finish_call()
        elif self.kind == "other":
            reading.inputs, reading.outputs, reading.tokens = [], [], None
        elif self.system and reading.inputs and reading.inputs[0].role != "system":
            reading.inputs.insert(0, ParsedMessage("system", _system_text(self.system)))
        if reading.kind == "model" and not (reading.inputs or reading.outputs):
            self.flag(problems.NO_CONTENT)
        if span.dropped_attributes and reading.conventions:
            self.flag(problems.DROPPED)
        return reading

    def _checked(self, given: Any) -> Any:
        value = parsed(given)
        if value is given and isinstance(value, str) and _OPENS_JSON.match(value):
            self.flag(problems.CUT_OFF)
        return value

    def _finish_call(self) -> None:
        reading, call = self.reading, self.call
        name, call_id = label(call.get("name")) or reading.name, label(call.get("id"))
        result = parsed(raw := call.get("result"))
        text = result_text(result)
        if isinstance(raw, str) and not isinstance(result, str) and text == jsontext.as_text(result):
            text = raw  # in the tool's own spelling
        made = tool_call(call_id or None, name, call.get("arguments", {}))
        reading.inputs = [ParsedMessage("assistant", tool_calls=[made])]
        reading.outputs = [ParsedMessage("tool", text, tool_call_id=call_id, name=name, error=reading.error)]


def join_calls(messages: list[ParsedMessage]) -> list[ParsedMessage]:
    """Some senders give each tool call of one reply a message of its own."""
    joined: list[ParsedMessage] = []
    for said in messages:
        if said.tool_calls and not said.content and joined and joined[-1].role == "assistant":
            joined[-1].tool_calls = [*joined[-1].tool_calls, *said.tool_calls]
        else:
            joined.append(said)
    return joined


def after_last_question(messages: list[ParsedMessage]) -> list[ParsedMessage]:
    last = max((index for index, said in enumerate(messages) if said.role == "user"), default=-1)
    return messages[last + 1 :]


def _are_choices(messages: Any) -> bool:
    return isinstance(messages, list) and all(
        isinstance(each, dict) and each.get("finish_reason") for each in messages
    )


def _whole(role: Role, value: Any) -> list[dict[str, Any]]:
    return [{"role": role, "content": jsontext.as_text(value)}]


def _system_text(given: Any) -> str:
    match parsed(given):
        case {"parts": parts} | {"role": _, "content": parts} | ([dict(), *_] as parts):
            return text_of(parts)
        case list(lines):
            return "\n".join(map(text_of, lines))
        case str(text):
            return text
    return text_of(given)
