"""A candidate: the model, or the team's own endpoint, that a replay asks for fresh answers."""

import time
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, field_validator

from autopop import replay_marks
from autopop.datasets import histories
from autopop.evaluators import remote
from autopop.evaluators.base import CannotScore, Input, Verdict
from autopop.evaluators.cells import parsed
from autopop.evaluators.llm import chat_completions, client
from autopop.evaluators.llm.base import ChatRequest, Json
from autopop.evaluators.llm.extra_body import ExtraBody, merged
from autopop.evaluators.remote import CallLog, HttpReply, ProviderConnection, RemoteCheck
from autopop.models import EvaluationRun, Mode
from autopop.runs import scoring
from autopop.runs.replay import formats
from autopop.runs.replay.users import RecordedUser, SimulatedUser
from autopop.text import jsontext, mapping
from autopop.traffic.messages import ParsedMessage

# What a candidate is sent from a row, by the dataset's mode. Only the first of each is required.
INPUTS: dict[str, tuple[str, ...]] = {
    Mode.MESSAGE: ("input", "history", "system", "metadata"),
    Mode.SESSION: ("messages", "system", "metadata"),
}


@dataclass(slots=True)
class FreshAnswer(Verdict):
    """A candidate is called like a remote evaluator, so its answer travels as a verdict."""

    cells: Json = field(default_factory=dict)


class Candidate(RemoteCheck):
    """Whom to send each row's turn or conversation. Mappings reach the answer as `candidate.output`."""

    provider_kinds = ("openai", "anthropic", "http")

    model: str = Field(default="", max_length=200, description="Your own endpoint needs none.")
    system: str = Field(
        default="", max_length=200_000, description="The system prompt. If empty, each row's recorded one."
    )
    column_mapping: dict[str, str] = Field(
        default_factory=dict,
        description="Paths for input, history, system and metadata or, in session mode, for messages, system "
        "and metadata. By default, the columns of those names. An empty path sends nothing.",
        examples=[{"input": "input"}],
    )
    tools: list[Json] = Field(
        default_factory=list, max_length=512, description="In OpenAI's form. Calls are recorded, never run."
    )
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: int | None = Field(default=None, gt=0, le=1_000_000)
    extra_body: ExtraBody = Field(default_factory=dict)
    user: Annotated[RecordedUser | SimulatedUser, Field(discriminator="kind")] | None = Field(
        default=None,
        description="Who speaks for the user, in session mode only. By default, the recording.",
        exclude_if=lambda user: user is None,
        examples=[None],
    )

    @field_validator("column_mapping")
    @classmethod
    def _are_paths(cls, paths: dict[str, str]) -> dict[str, str]:
        for name, path in paths.items():
            if path or name in ("input", "messages"):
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
        required, *optional = INPUTS[Mode.SESSION if self.user else Mode.MESSAGE]
        return {required: Input()} | dict.fromkeys(optional, Input(is_required=False))

    @cached_property
    def paths(self) -> dict[str, str]:
        """The path in a row of each input that is sent."""
        return {name: path for name in self.inputs if (path := self.column_mapping.get(name, name))}

    def speakers(self) -> list["Candidate"]:
        """Those who are asked for one message at a time: the candidate, and then its simulated user."""
        own = Candidate(**self.model_dump(exclude={"user", "column_mapping"}))
        if not isinstance(user := self.user, SimulatedUser):
            return [own]
        return [own, Candidate(provider=user.provider, model=user.model, extra_body=user.extra_body)]

    def values_for(self, row_id: int, cells: Mapping[str, Any]) -> Json:
        """Build the values for `ask`. Raises MissingInput or CannotScore if the row is not worth a call."""
        found = scoring.inputs_of(self, self.paths, cells)
        match parsed(found["input"]):
            case [{"role": _}, *_] as conversation:
                asked = formats.read_messages(conversation, "input")
            case _:
                asked = [ParsedMessage("user", content=jsontext.as_text(found["input"]))]
        if not asked or asked[-1].role != "user":
            raise CannotScore("“input” is a conversation that does not end with the user's message.")
        if not asked[-1].content.strip():
            raise scoring.MissingInput("The input “input” is empty.")
        history = formats.read_messages(found.get("history"), "history") + asked[:-1]
        return {
            "row_id": row_id,
            "input": asked[-1].content,
            "history": formats.for_openai(history),
            "system": self.system_prompt(found, history),
            "metadata": parsed(found.get("metadata")),
        }

    def system_prompt(self, found: Mapping[str, Any], recorded: list[ParsedMessage]) -> str:
        """Its own prompt, or else the row's input `system`, or else the recorded system messages."""
        in_messages = "\n\n".join(each.content for each in recorded if each.role == "system")
        return self.system or jsontext.as_text(found.get("system") or in_messages)

    async def ask(self, values: Mapping[str, Any], connection: ProviderConnection, log: CallLog) -> Verdict:
        session_id, marks = replay_marks.new_mark(values.get("row_id", 0), values.get("conversation", ""))
        sent_at = 0.0

        def post(url: str, headers: Mapping[str, str], body: bytes) -> Awaitable[HttpReply]:
            """After a refused option, the record and the latency are those of the last request."""
            nonlocal sent_at
            log.prompt, sent_at = body.decode(), time.monotonic()
            return connection.post(url, {**headers, **marks}, body)

        marked = replace(connection, post=post)
        # In a whole conversation, the history already ends with what is to be answered.
        asked = [{"role": "user", "content": values["input"]}] if "input" in values else []
        request = ChatRequest(
            model=self.model,
            system=values.get("system", ""),
            messages=[*values.get("history", []), *asked],
            tools=self.tools,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            extra_body=self.extra_body,
        )
        if connection.kind == "http":
            body = _endpoint_body(request, session_id, values.get("metadata"))
            answer, context = formats.endpoint_answer(await remote.post_json(marked, "", body, log))
        else:
            answer, context = await client.complete(request, marked, log), None
        cells = {
            "output": jsontext.storable(answer.text),
            "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in answer.tool_calls],
            "context": context,
            "latency_ms": round((time.monotonic() - sent_at) * 1000, 1),
            "tokens": log.usage.input_tokens + log.usage.output_tokens or None,
        }
        return FreshAnswer(cells=cells)


def _endpoint_body(request: ChatRequest, session_id: str, metadata: Any) -> Json:
    """A request of Chat Completions, with its parts beside it for an endpoint that wants them plain."""
    *history, asked = request.messages
    parts = {
        "model": request.model or None,
        "session_id": session_id,
        "input": asked["content"],
        "history": history,
        "system": request.system or None,
        "metadata": metadata,
    }
    body = chat_completions.body_of(replace(request, extra_body={}), frozenset())
    return merged(body | parts, request.extra_body)


def models_of(settings: Json | None) -> list[tuple[str, str]]:
    """The provider's name and the model of a stored candidate, and of its simulated user if it has one."""
    parts = (settings, settings.get("user", {})) if settings else ()
    return [(each["provider"], each.get("model", "")) for each in parts if "provider" in each]


def versions_with_cut_history(run: EvaluationRun, version_ids: Collection[int]) -> set[int]:
    """The row versions that store only the end of their history, so that the replay sent no more."""
    if not run.candidate or run.is_experiment or "user" in run.candidate:
        return set()
    paths = [run.candidate["column_mapping"].get(name, name) for name in ("history", "input")]
    read = {column for path in paths if path for column in (path, *mapping.fields_read(path))}
    return {pk for pk, columns in histories.cut_columns(version_ids).items() if read.intersection(columns)}
