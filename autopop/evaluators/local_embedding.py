"""Embeddings made in the worker itself, by the optional fastembed."""

import threading
import time
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import Field

from autopop.evaluators.base import CannotScore
from autopop.evaluators.similarity import Similarity
from autopop.evaluators.vectors import cosine
from autopop.evaluators.words import normal

RETRY_SECONDS = 60
MODELS = {
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "english": "Xenova/all-MiniLM-L6-v2",
}

_loading = threading.Lock()
_failures: dict[str, tuple[float, str]] = {}


class LocalEmbedding(Similarity):
    """Scores how near the output is in meaning to the expected answer, with a model on this server."""

    kind = "local_embedding"
    title = "Embedding similarity (local)"

    model: Literal["multilingual", "english"] = Field(
        "multilingual", description="It is downloaded on first use, and reads the first paragraph or so."
    )

    def check_usable(self) -> None:
        if not find_spec("fastembed"):
            raise ValueError(
                "Local embeddings are not installed. Ask whoever runs autopop to install its “embeddings” "
                "extra, or use a provider's embeddings."
            )

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        if not output.strip():
            return 0, "The output is empty"
        vectors = _model(MODELS[self.model]).embed([normal(output), normal(expected)])
        score = cosine(*(vector.tolist() for vector in vectors))
        return score, f"Cosine similarity {score:.3f}"


def _model(name: str) -> Any:
    with _loading:
        # A failed download is slow, so not every row waits for one.
        retry_at, cause = _failures.get(name, (0, ""))
        if time.monotonic() >= retry_at:
            try:
                return _load(name)
            except Exception as error:
                cause = f"The model {name} could not be loaded from Hugging Face: {error}"
                _failures[name] = (time.monotonic() + RETRY_SECONDS, cause)
        raise CannotScore(cause)


@lru_cache(maxsize=len(MODELS))
def _load(name: str) -> Any:
    embedding = import_module("fastembed").TextEmbedding
    if name not in (known["model"] for known in embedding.list_supported_models()):
        described = import_module("fastembed.common.model_description")
        embedding.add_custom_model(
            name,
            described.PoolingType.MEAN,
            normalization=True,
            sources=described.ModelSource(hf=name),
            dim=384,
        )
    return embedding(name, threads=1)
