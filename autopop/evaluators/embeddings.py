"""Evaluators that compare meaning by embeddings, made by a provider or on this server."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from autopop.evaluators import remote
from autopop.evaluators.base import CannotScore, Input, Verdict
from autopop.evaluators.remote import CallLog, ProviderConnection, RemoteCheck
from autopop.evaluators.similarity import Similarity
from autopop.evaluators.words import normalized
from autopop.text import embeddings, jsontext

# Scores are compared over time, so English keeps the full weights, which no other text in a batch affects.
MODELS = {"multilingual": "multilingual", "english": "english-full"}


class LocalEmbedding(Similarity):
    """Scores how near the output is in meaning to the expected answer, with a model on this server."""

    kind = "local_embedding"
    title = "Embedding similarity (local)"

    model: Literal["multilingual", "english"] = Field(
        "multilingual", description="It is downloaded on first use, and reads the first paragraph or so."
    )

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        if not output.strip():
            return 0, "The output is empty"
        try:
            embedder = embeddings.load(MODELS[self.model])
        except embeddings.EmbeddingError as error:
            raise CannotScore(str(error)) from None
        texts = [normalized(output), normalized(expected)]
        if not any(map(embedder.knows_script, texts)):
            raise CannotScore(f"The {self.model} model cannot read the script of these texts.")
        score = cosine(*embedder.embed(texts).tolist())
        return score, f"Cosine similarity {score:.3f}"


def cosine(a: Sequence[float], b: Sequence[float]) -> float:
    """The cosine is rounded, so that equal texts reach a threshold of 1."""
    size_a, size_b = math.hypot(*a), math.hypot(*b)
    if len(a) != len(b) or not (0 < size_a < math.inf and 0 < size_b < math.inf):
        raise CannotScore("The embeddings cannot be compared: one is empty or zero, or their lengths differ.")
    return round(math.fsum(x / size_a * (y / size_b) for x, y in zip(a, b, strict=True)), 6)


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

    async def ask(self, values: Mapping[str, Any], connection: ProviderConnection, log: CallLog) -> Verdict:
        output, expected = texts = [jsontext.as_text(values[name]) for name in self.inputs]
        # Providers reject empty text, and an empty answer must count against the mean.
        if not expected.strip():
            raise CannotScore("The expected text is empty, so there is nothing to compare with.")
        if not output.strip():
            return Verdict(passed=False, reason="The output is empty")
        log.prompt = jsontext.as_text(texts)
        reply = await remote.post_json(connection, "/embeddings", {"model": self.model, "input": texts}, log)
        remote.check_shape(reply, "data", "a list of embeddings")
        try:
            first, second = _Embeddings.model_validate(reply).data
        except ValidationError:
            raise CannotScore(f"The reply does not hold two embeddings: {remote.excerpt(reply)}") from None
        log.reply = f"Two vectors of {len(first.embedding)} numbers"
        score = cosine(first.embedding, second.embedding)
        return Verdict(passed=score >= self.threshold, score=score, reason=f"Cosine similarity {score:.3f}")
