"""Calls the function under test, and turns whatever comes of it into an answer."""

import asyncio
import inspect
import io
import json
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from itertools import count
from typing import Any, TypedDict

from autopop_client.connection import encode

logger = logging.getLogger("autopop_client")

Task = Callable[[dict[str, Any]], Any]

MAX_ERROR_CHARACTERS = 2000
MAX_STREAM_CHARACTERS = 10_000_000  # A stream that never ends would otherwise fill the memory.
LOGGED_TRACEBACKS = 3
# Anything else, such as Ctrl-C or a test runner's timeout, ends the whole run.
ROW_ERRORS = (Exception, SystemExit, asyncio.CancelledError)

_loops: dict[int, asyncio.AbstractEventLoop] = {}


class Answer(TypedDict, total=False):
    """What a task returns if it has more than text to show."""

    output: Any
    tool_calls: list[Any]
    context: Any
    error: str


class TaskCaller:
    """Any number of threads can call `answer`. Whatever must be awaited runs on one event loop."""

    def __init__(self, task: Task, loop: asyncio.AbstractEventLoop | None) -> None:
        self._task = task
        self.loop = loop
        self._awaited: set[Future[Any]] = set()
        self._failures = count(1)
        self._is_cancelled = False

    def answer(self, item: Mapping[str, Any]) -> tuple[bytes, bool]:
        """Returns the answer as JSON, and whether it is an error."""
        started = time.perf_counter()
        try:
            returned = self._task(item["cells"])
            while inspect.isawaitable(returned):
                returned = self._await(returned)
            if isinstance(returned, AsyncIterator):
                returned = self._await(_join_async(returned))
            elif isinstance(returned, Iterator):
                returned = _join(returned)
        except ROW_ERRORS as error:
            if not self._is_cancelled and next(self._failures) <= LOGGED_TRACEBACKS:
                logger.warning("The task raised an exception on row %s.", item["row_id"], exc_info=error)
            return error_answer(item, f"{type(error).__name__}: {error}".removesuffix(": ")), True
        latency_ms = round((time.perf_counter() - started) * 1000, 3)
        try:
            answer = {"row_id": item["row_id"], "trial": item["trial"], **_as_answer(returned)}
            return encode(answer | {"latency_ms": latency_ms}), "error" in answer
        except Exception as error:
            return error_answer(item, f"The task's answer cannot be sent: {error}"), True

    def cancel(self) -> None:
        self._is_cancelled = True
        for future in self._awaited.copy():
            future.cancel()

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except BaseException as error:  # SystemExit would otherwise stop the loop.
                return None, error

        future = asyncio.run_coroutine_threadsafe(outcome(), self.loop or _shared_loop())
        self._awaited.add(future)
        if self._is_cancelled:  # `cancel` may have run just before the future was added.
            future.cancel()
        try:
            returned, error = future.result()
        finally:
            future.cancel()
            self._awaited.discard(future)
        if error is not None:
            raise error
        return returned


def error_answer(item: Mapping[str, Any], message: str) -> bytes:
    return encode({"row_id": item["row_id"], "trial": item["trial"], "error": message[:MAX_ERROR_CHARACTERS]})


def _join(chunks: Iterator[Any]) -> str:
    text = io.StringIO()
    for chunk in chunks:
        _append(text, chunk)
    return text.getvalue()


async def _join_async(chunks: AsyncIterator[Any]) -> str:
    text = io.StringIO()
    async for chunk in chunks:
        _append(text, chunk)
    return text.getvalue()


def _append(text: io.StringIO, chunk: Any) -> None:
    if not isinstance(chunk, str | None):  # An SDK gives None as the text of a chunk that has none.
        raise TypeError(f"The stream gave a value of type {type(chunk).__name__}. Yield each chunk's text.")
    text.write(chunk or "")
    if text.tell() > MAX_STREAM_CHARACTERS:
        raise ValueError(f"The stream gave more than {MAX_STREAM_CHARACTERS:,} characters.")


def _as_answer(returned: Any) -> Mapping[str, Any]:
    if returned is None:
        return {"error": "The task returned None."}
    if hasattr(returned, "model_dump"):
        returned = returned.model_dump(mode="json")
    if not isinstance(returned, Mapping):
        return {"output": returned}
    if returned.get("object") == "chat.completion":
        returned = returned["choices"][0]["message"]
    elif returned.get("object") == "response":
        returned = _from_response(returned)
    is_message = returned.get("role") == "assistant" or returned.get("type") == "ai"  # as in LangChain
    if is_message and "output" not in returned:
        returned = _from_message(returned)
    if not ("output" in returned or "tool_calls" in returned or returned.keys() == {"error"}):
        return {"output": returned}
    if returned.get("error"):
        return {"error": str(returned["error"])[:MAX_ERROR_CHARACTERS]}
    if returned.get("output") is None and not returned.get("tool_calls"):
        return {"error": "The task returned neither an output nor tool calls."}
    return {
        key: returned[key] for key in ("output", "tool_calls", "context") if returned.get(key) is not None
    }


def _from_response(response: Mapping[str, Any]) -> Mapping[str, Any]:
    """In OpenAI's Responses API, `output` is a list of messages, tool calls and reasoning."""
    items = response["output"]
    blocks = [block for item in items if item["type"] == "message" for block in item["content"]]
    calls = [item for item in items if item["type"] == "function_call"]
    return _from_message({"content": blocks, "tool_calls": calls, "error": response.get("error")})


def _from_message(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """A message's content is text, or a list of blocks. Anthropic's tool calls are among those blocks."""
    content = message.get("content")
    if not isinstance(content, list):
        return {**message, "output": content}
    blocks = json.loads(encode(content))
    text = "".join(block if isinstance(block, str) else block.get("text") or "" for block in blocks)
    calls = [block for block in blocks if isinstance(block, dict) and block.get("type") == "tool_use"]
    return {**message, "output": text, "tool_calls": message.get("tool_calls") or calls}


def _shared_loop() -> asyncio.AbstractEventLoop:
    """One loop serves the process, since an SDK's async client stays bound to the first that uses it."""
    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=loop.run_forever, name="autopop-tasks", daemon=True).start()
        else:
            loop.close()
    return _loops[os.getpid()]
