"""Evaluators that call a service which is no chat model."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError, field_validator

from autopop.evaluators import service
from autopop.evaluators.base import CannotScore, Input, Verdict
from autopop.evaluators.remote import Connection, Exchange, RemoteCheck
from autopop.evaluators.returned import verdict_from
from autopop.evaluators.vectors import cosine
from autopop.text import jsontext


class Http(RemoteCheck):
    """Posts each row's inputs to your own service as JSON, and takes its answer as the verdict."""

    kind = "http"
    title = "HTTP service"
    group = "Your own"
    provider_kinds = ("http",)

    input_names: list[Annotated[str, Field(max_length=100)]] = Field(
        default=["input?", "output"],
        min_length=1,
        max_length=50,
        description="The keys of the JSON that is sent. End one with ? if a row may lack it.",
    )

    @field_validator("input_names")
    @classmethod
    def _are_names(cls, names: list[str]) -> list[str]:
        for name in names:
            if not name.removesuffix("?").isidentifier():
                raise ValueError(f"“{name}” is not a name. Use letters, digits and underscores.")
        return names

    @cached_property
    def inputs(self) -> dict[str, Input]:
        names = (name.removesuffix("?") for name in self.input_names)
        return {name: Input(is_required=name in self.input_names) for name in names}

    async def ask(self, values: Mapping[str, Any], connection: Connection, exchange: Exchange) -> Verdict:
        exchange.prompt = jsontext.as_text(dict(values))
        return verdict_from(await service.call(connection, "", dict(values), exchange))


class _Embedding(BaseModel):
    embedding: list[FiniteFloat]


class _Embeddings(BaseModel):
    data: tuple[_Embedding, _Embedding]


class EmbeddingSimilarity(RemoteCheck):
    """Scores how near the output is in meaning to the expected answer, by a provider's embeddings."""

    kind = "embedding_similarity"
    title = "Embedding similarity"
    group = "Against a reference"
    provider_kinds = ("openai",)

    model: str = Field(
        min_length=1, max_length=200, description="The embedding model's name at the provider."
    )
    threshold: float = Field(default=0.8, ge=-1, le=1, description="The lowest cosine that is a pass.")

    @cached_property
    def inputs(self) -> dict[str, Input]:
        return {"output": Input(is_text=True), "expected": Input(is_text=True)}

    async def ask(self, values: Mapping[str, Any], connection: Connection, exchange: Exchange) -> Verdict:
        output, expected = texts = [jsontext.as_text(values[name]) for name in self.inputs]
        # Providers reject empty text, and an empty answer must count against the mean.
        if not expected.strip():
            raise CannotScore("The expected text is empty, so there is nothing to compare with.")
        if not output.strip():
            return Verdict(passed=False, reason="The output is empty")
        exchange.prompt = jsontext.as_text(texts)
        reply = await service.call(connection, "/embeddings", {"model": self.model, "input": texts}, exchange)
        service.count_tokens(reply, exchange)
        try:
            first, second = _Embeddings.model_validate(reply).data
        except ValidationError:
            raise CannotScore(f"The reply does not hold two embeddings: {service.quoted(reply)}") from None
        exchange.reply = f"Two vectors of {len(first.embedding)} numbers"
        score = cosine(first.embedding, second.embedding)
        return Verdict(passed=score >= self.threshold, score=score, reason=f"Cosine similarity {score:.3f}")
