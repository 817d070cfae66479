"""A candidate: the model, or the team's own endpoint, that a replay asks for fresh answers."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import Field, field_validator

from autopop import replay_marks
from autopop.datasets import histories
from autopop.evaluators import remote
from autopop.evaluators.base import CannotScore, Input, Verdict
from autopop.evaluators.cells import parsed
from autopop.evaluators.remote import CallLog, ProviderConnection, RemoteCheck
from autopop.models import EvaluationRun
from autopop.runs import scoring
from autopop.runs.replay import formats
from autopop.runs.replay.formats import Json
from autopop.text import jsontext, mapping
from autopop.traffic.messages import ParsedMessage

_OPTIONAL_INPUTS = ("history", "system", "metadata")


@dataclass(slots=True)
class FreshAnswer(Verdict):
    """A candidate is called like a remote evaluator, so its answer travels as a verdict."""

    cells: Json = field(default_factory=dict)


class Candidate(RemoteCheck):
    """Whom to send each row's input and history. Mappings reach the answer as `candidate.output`."""

    provider_kinds = ("openai", "anthropic", "http")

    model: str = Field(default="", max_length=200, description="Your own endpoint needs none.")
    system: str = Field(
        default="", max_length=200_000, description="The system prompt. If empty, each row's recorded one."
    )
    column_mapping: dict[str, str] = Field(
        default_factory=dict,
        description="Paths for input, history, system and metadata. By default, the columns of those names. "
        "An empty path sends nothing.",
        examples=[{"input": "input"}],
    )
    tools: list[Json] = Field(
        default_factory=list, max_length=512, description="In OpenAI's form. Calls are recorded, never run."
    )
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: int | None = Field(default=None, gt=0, le=1_000_000)

    @field_validator("column_mapping")
    @classmethod
    def _are_paths(cls, paths: dict[str, str]) -> dict[str, str]:
        for name, path in paths.items():
            if name not in ("input", *_OPTIONAL_INPUTS):
                raise ValueError(f"There is no input “{name}”. Use input, {', '.join(_OPTIONAL_INPUTS)}.")
            if path or name == "input":
                mapping.check(path)
        return paths

    @field_validator("tools")
    @classmethod
    def _are_functions(cls, tools: list[Json]) -> list[Json]:
        for tool in tools:
            function = tool.get("function")
            if not isinstance(function, dict) or type(function.get("name")) is not str:
                raise ValueError('Give each as {"type": "function", "function": {"name": …}}.')
        return [{"type": "function"} | tool for tool in tools]

    @cached_property
    def inputs(self) -> dict[str, Input]:
        return {"input": Input()} | dict.fromkeys(_OPTIONAL_INPUTS, Input(is_required=False))

    @cached_property
    def paths(self) -> dict[str, str]:
        """The path in a row of each input that is sent."""
        return {name: path for name in self.inputs if (path := self.column_mapping.get(name, name))}

    def values_for(self, row_id: int, cells: Mapping[str, Any]) -> Json:
        """Build the values for `ask`. Raises MissingInput or CannotScore if the row is not worth a call."""
        found = scoring.inputs_of(self, self.paths, cells)
        match parsed(found["input"]):
            case [{"role": _}, *_] as conversation:
                asked = formats.read_messages(conversation, "input")
            case _:
                asked = [ParsedMessage("user", content=jsontext.as_text(found["input"]))]
        if asked[-1].role != "user":
            raise CannotScore("“input” is a conversation that does not end with the user's message.")
        if not asked[-1].content.strip():
            raise scoring.MissingInput("The input “input” is empty.")
        history = formats.read_messages(found.get("history"), "history") + asked[:-1]
        recorded = found.get("system") or "\n\n".join(
            each.content for each in history if each.role == "system"
        )
        return {
            "row_id": row_id,
            "input": asked[-1].content,
            "history": formats.for_openai(history),
            "system": self.system or jsontext.as_text(recorded),
            "metadata": parsed(found.get("metadata")),
        }

    async def ask(self, values: Mapping[str, Any], connection: ProviderConnection, log: CallLog) -> Verdict:
        session_id, marks = replay_marks.new_mark(values.get("row_id", 0))
        post = connection.post
        marked = replace(connection, post=lambda url, headers, body: post(url, {**headers, **marks}, body))
        path = "" if connection.kind == "http" else remote.chat_path(connection)
        body = self._body(values, connection, session_id)
        log.prompt, started = jsontext.as_text(body), time.monotonic()
        try:
            reply = await remote.post_json(marked, path, body, log)
        except remote.InvalidRequest as rejection:
            if "max_completion_tokens" not in body or "max_completion_tokens" not in str(rejection):
                raise
            connection.quirks[self.model] = frozenset({"max_completion_tokens"})
            return await self.ask(values, connection, log)
        latency_ms = round((time.monotonic() - started) * 1000, 1)
        remote.count_tokens(reply, log)
        tokens = log.input_tokens + log.output_tokens or None
        return FreshAnswer(cells=formats.answer_in(reply) | {"latency_ms": latency_ms, "tokens": tokens})

    def _body(self, values: Mapping[str, Any], connection: ProviderConnection, session_id: str) -> Json:
        system, history = values.get("system", ""), values.get("history", [])
        messages = [*history, {"role": "user", "content": values["input"]}]
        body: Json = {"model": self.model or None, "temperature": self.temperature}
        if connection.kind == "anthropic":
            body |= {"system": system or None, "messages": formats.for_anthropic(messages)}
            body |= formats.anthropic_tools(self.tools, messages)
            body["max_tokens"] = self.max_tokens or remote.ANTHROPIC_MAX_TOKENS
        else:
            prompt = [{"role": "system", "content": system}] if system else []
            body |= {"messages": prompt + messages, "tools": self.tools or None}
        if connection.kind == "openai":
            uses_old_name = "max_completion_tokens" in connection.quirks.get(self.model, ())
            body["max_tokens" if uses_old_name else "max_completion_tokens"] = self.max_tokens
        elif connection.kind == "http":
            body |= {"session_id": session_id, "input": values["input"], "history": history}
            body |= {"system": system or None, "metadata": values.get("metadata")}
            body["max_tokens"] = self.max_tokens
        return {name: value for name, value in body.items() if value is not None}


def versions_with_cut_history(run: EvaluationRun, version_ids: Collection[int]) -> set[int]:
    """The row versions that store only the end of their history, so that the replay sent no more."""
    if not run.candidate:
        return set()
    paths = [run.candidate["column_mapping"].get(name, name) for name in ("history", "input")]
    read = {column for path in paths if path for column in (path, *mapping.fields_read(path))}
    return {pk for pk, columns in histories.cut_columns(version_ids).items() if read.intersection(columns)}
