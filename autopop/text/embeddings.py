"""Turns texts into vectors, with a model on this server or at a provider.

Only slow workers call `load`. The libraries are imported there, so no other process pays for them.
"""

import json
import os
import re
import socket
import threading
import time
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from autopop.text import personal_data

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

Progress = Callable[[str], object]


class HubModel(NamedTuple):
    repository: str
    weights: str


HUB_MODELS = {
    "english": HubModel("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "english-full": HubModel("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "multilingual": HubModel("Qdrant/paraphrase-multilingual-MiniLM-L12-v2-onnx-Q", "model_optimized.onnx"),
}
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
WEIGHT_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_optimized.onnx", "model.onnx")
RETRY_SECONDS = 30
PROVIDER_SECONDS = 30
# English models share BERT's vocabulary of 30,522 tokens, to which some add a few.
ENGLISH_VOCABULARY_SIZES = range(30_522, 30_600)
MAX_UNKNOWN_SHARE = 0.25
MIN_ENGLISH_LETTERS, MIN_ENGLISH_WORDS = 0.5, 0.66

_WORD = re.compile(r"[^\W\d_]+")
_loading = threading.Lock()
_loaded: dict[str, "Embedder"] = {}
_failures: dict[str, tuple[float, str]] = {}


class EmbeddingError(Exception):
    """The model cannot be loaded or did not answer. The message is for people, and quotes no text."""


def _of_length_one(rows: Any) -> "Vectors":
    import numpy as np

    vectors = np.asarray(rows, dtype=np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


class Embedder(ABC):
    @abstractmethod
    def _embed(self, texts: Sequence[str]) -> Any: ...

    def embed(self, texts: Sequence[str]) -> "Vectors":
        """Return a row of length 1 for each text. There must be at least one."""
        return _of_length_one(self._embed(texts))

    def embed_apart(self, texts: Sequence[str]) -> "Vectors":
        """Like `embed`, but a text's vector does not depend on the other texts."""
        return self.embed(texts)

    def knows_script(self, text: str) -> bool:
        """Whether the model has tokens for the text's characters. If not, unrelated texts look the same."""
        return True

    def can_read(self, text: str) -> bool:
        """Whether the text has words in a language that the model knows. No other text may be grouped."""
        return bool(_WORD.search(text)) and self.knows_script(text)


class LocalEmbedder(Embedder):
    def __init__(self, folder: Path, weights: str) -> None:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        name = str(folder / weights)
        if name not in (known["model"] for known in TextEmbedding.list_supported_models()):
            # fastembed asks for a source and a width, but uses neither for a model in a folder.
            TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, weights)
        self._model: Any = TextEmbedding(name, specific_model_path=str(folder), threads=1)
        vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
        if isinstance(vocabulary, list):  # Some kinds of tokenizer list each token with its score.
            vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
        self._unknown = vocabulary.get("[UNK]", vocabulary.get("<unk>"))
        is_english = len(vocabulary) in ENGLISH_VOCABULARY_SIZES
        self._english_words = {token for token in vocabulary if token.isascii()} if is_english else None

    def _embed(self, texts: Sequence[str]) -> Any:
        # A batch is padded to its longest text, so texts of like length go together.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        found = dict(zip(order, self._model.embed([texts[i] for i in order], batch_size=16), strict=True))
        return [found[index] for index in range(len(texts))]

    def embed_apart(self, texts: Sequence[str]) -> "Vectors":
        # A quantized model rounds by the range of its whole batch, which can move a cosine by 0.1. One text
        # at a time is half as fast, and a second thread makes up for that.
        def singly(part: Sequence[str]) -> list[Any]:
            return list(self._model.embed(part, batch_size=1))

        found: list[Any] = [None] * len(texts)
        with ThreadPoolExecutor(2) as threads:
            found[::2], found[1::2] = threads.map(singly, [texts[::2], texts[1::2]])
        return _of_length_one(found)

    def knows_script(self, text: str) -> bool:
        if text.isascii():
            return True
        ids = list(self._model.model.tokenize([text[:2000]])[0].ids)[1:-1]  # Two mark the start and end.
        return ids.count(self._unknown) <= MAX_UNKNOWN_SHARE * len(ids)

    def can_read(self, text: str) -> bool:
        if self._english_words is None:
            return super().can_read(text)
        # An English model spells other languages out in pieces, and would group them by their spelling.
        words = _WORD.findall(unicodedata.normalize("NFKC", text).lower())
        known = list(filter(self._is_english, words))
        has_most_letters = len("".join(known)) >= MIN_ENGLISH_LETTERS * len("".join(words))
        has_most_words = len(known) >= MIN_ENGLISH_WORDS * len(words) and "".join(words).isascii()
        return bool(known) and (has_most_letters or has_most_words)

    def _is_english(self, word: str) -> bool:
        """The vocabulary lacks many forms of the words that it has, such as "cancelling"."""
        known = self._english_words or ()
        return (
            word in known
            or (word.isascii() and len(word) > 5 and word[:-1] in known)
            or (word.endswith(("ed", "ing")) and any(word[:-cut] in known for cut in (2, 3, 4)))
        )


class ProviderEmbedder(Embedder):
    """Calls an OpenAI-compatible `/embeddings`. Whoever runs the server chose its address."""

    BATCH = 64

    def __init__(self, url: str, model: str, key: str) -> None:
        self._url, self._model = f"{url.rstrip('/')}/embeddings", model
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def _embed(self, texts: Sequence[str]) -> Any:
        import numpy as np
        import requests

        found, masked = [], personal_data.mask(list(texts), personal_data.KINDS)
        try:
            for start in range(0, len(texts), self.BATCH):
                body = {"model": self._model, "input": masked[start : start + self.BATCH]}
                reply = requests.post(
                    self._url,
                    json=body,
                    headers=self._headers,
                    proxies=_proxies(self._url),
                    timeout=PROVIDER_SECONDS,
                )
                if not reply.ok:
                    raise EmbeddingError(
                        f"The embedding provider answered with status {reply.status_code}. Check "
                        "AUTOPOP_EMBEDDING_URL, AUTOPOP_EMBEDDING_MODEL and AUTOPOP_EMBEDDING_KEY."
                    )
                items = sorted(reply.json()["data"], key=lambda item: item.get("index", 0))
                found += [item["embedding"] for item in items]
            vectors = np.asarray(found, dtype=np.float32)
            if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise EmbeddingError(
                "AUTOPOP_EMBEDDING_URL did not answer with an embedding for each text."
            ) from None
        except requests.RequestException as error:
            raise EmbeddingError(
                f"AUTOPOP_EMBEDDING_URL cannot be reached: {type(error).__name__}."
            ) from None
        return vectors


def _proxies(url: str) -> dict[str, str]:
    """As for other outside calls, AUTOPOP_OUTBOUND_PROXY is used unless the host has a private address."""
    if not (proxy := os.environ.get("AUTOPOP_OUTBOUND_PROXY", "").strip()):
        return {}
    host = urlsplit(url).hostname or ""
    return {"no_proxy": host} if _is_private(host) else {"http": proxy, "https": proxy}


@cache
def _is_private(host: str) -> bool:
    try:
        return not all(ip_address(found[4][0]).is_global for found in socket.getaddrinfo(host, None))
    except OSError:
        return False  # On some networks only the proxy can look up public names.


def _setting(name: str) -> str:
    return os.environ.get(f"AUTOPOP_EMBEDDING_{name}", "").strip()


def configured_model() -> str:
    """The name of the installation's model. Vectors of two models cannot be compared."""
    return _setting("MODEL") or "english"


def model_key() -> str:
    """Like `configured_model`, but two providers' models of the same name differ."""
    return f"{configured_model()} {_setting('URL')}".strip()


def load(model: str | None = None, *, progress: Progress = lambda message: None) -> Embedder:
    """Return the named local model, or else the installation's. Raises `EmbeddingError`.

    The first use downloads it, and calls `progress` with a sentence about once a second.
    """
    if model is None and _setting("URL"):
        if not _setting("MODEL"):
            raise EmbeddingError("Set AUTOPOP_EMBEDDING_MODEL to the model's name at AUTOPOP_EMBEDDING_URL.")
        return ProviderEmbedder(_setting("URL"), _setting("MODEL"), _setting("KEY"))
    name = model or configured_model()
    with _loading:
        if name not in _loaded:
            # A failed download is slow, so it is not tried again for every row.
            retry_at, cause = _failures.get(name, (0, ""))
            if time.monotonic() < retry_at:
                raise EmbeddingError(cause)
            try:
                _loaded[name] = _load_local(name, progress)
            except EmbeddingError as error:
                _failures[name] = (time.monotonic() + RETRY_SECONDS, str(error))
                raise
        return _loaded[name]


def _load_local(name: str, progress: Progress) -> Embedder:
    if hub_model := HUB_MODELS.get(name):
        folder, weights = _download(hub_model, progress), hub_model.weights
    else:
        folder = Path(name).expanduser()
        weights = next((each for each in WEIGHT_FILES if (folder / each).is_file()), "")
        if not weights:
            raise EmbeddingError(
                f"AUTOPOP_EMBEDDING_MODEL is “{name}”. It must be english, multilingual, or a folder that "
                "holds model.onnx, tokenizer.json and tokenizer_config.json."
            )
    try:
        return LocalEmbedder(folder, weights)
    except Exception as error:
        raise EmbeddingError(f"The embedding model in {folder} cannot be loaded: {error}") from error


def _download(model: HubModel, progress: Progress) -> Path:
    """Return the model's folder in Hugging Face's cache. Files that are there already need no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from tqdm import tqdm

    class Reporter(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), mininterval=1)

        def display(self, *args: Any, **options: Any) -> None:
            if self.total and self.total > 1e6:
                progress(f"Downloading the embedding model: {self.n / 1e6:.0f} of {self.total / 1e6:.0f} MB.")

        def close(self) -> None:
            self.disable = True

    files = (*TOKENIZER_FILES, model.weights)
    paths = [try_to_load_from_cache(model.repository, file) for file in files]
    if not all(isinstance(path, str) for path in paths):
        progress("Downloading the embedding model.")
        try:
            paths = [hf_hub_download(model.repository, file, tqdm_class=Reporter) for file in files]
        except Exception as error:
            raise EmbeddingError(
                f"The embedding model {model.repository} could not be downloaded from Hugging Face "
                f"({type(error).__name__}). Let the server reach huggingface.co, or copy the model to it: "
                "see AUTOPOP_EMBEDDING_MODEL in the settings."
            ) from error
    return Path(str(paths[0])).parent
