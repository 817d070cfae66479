"""Deterministic GenAI chat spans. Each is the root of its own trace, and five make a conversation."""

import json
import random
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

BATCH_SIZE = 512
TURNS = 5
PROMPT_CHARS, REPLY_CHARS = 400, 800
MODELS = ("gpt-4o-mini", "gpt-4o", "gpt-4.1")
EPOCH_NS = 1_798_675_200 * 10**9  # 2026-12-31T00:00:00Z
RETRY_WAIT_S = 0.1
WORDS = """account address after again agent amount answer because before billing cancel card
change charge check confirm could customer damaged delivery discount email error explain export
failed follow help history invoice issue item label late limit login manager message missing month
number order package password payment plan please policy price problem product question receipt
refund replace report request reset return review security service settings shipping should status
store subscription support team thanks ticket today tracking transfer update upgrade verify
warranty week when where which with would your the a to of and is for my it we can not""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Result:
    seconds: float
    retries: int


def text(rng: random.Random, chars: int) -> str:
    length = rng.randint(chars // 2, chars * 3 // 2)
    return " ".join(rng.choices(WORDS, k=length // 3))[:length]


def _message(role: str, text: str) -> dict[str, object]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


@lru_cache(maxsize=1024)
def turn_text(index: int, seed: int) -> tuple[str, str]:
    """The prompt and reply of span `index`."""
    rng = random.Random(f"text/{seed}/{index}")
    return text(rng, PROMPT_CHARS), text(rng, REPLY_CHARS)


def _attribute(key: str, value: str | int) -> KeyValue:
    if isinstance(value, int):
        return KeyValue(key=key, value=AnyValue(int_value=value))
    return KeyValue(key=key, value=AnyValue(string_value=value))


def make_span(index: int, seed: int, history: bool, turns: int = TURNS) -> Span:
    rng = random.Random(f"{seed}/{index}")
    conversation = index // turns
    model = MODELS[conversation % len(MODELS)]
    prompt, reply = turn_text(index, seed)
    inputs = []
    for earlier in range(conversation * turns, index) if history else ():
        asked, answered = turn_text(earlier, seed)
        inputs += [_message("user", asked), _message("assistant", answered)]
    inputs.append(_message("user", prompt))
    outputs = [{**_message("assistant", reply), "finish_reason": "stop"}]
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": model,
        "gen_ai.conversation.id": f"conv-{seed}-{conversation}",
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps(outputs),
        "gen_ai.usage.input_tokens": len(prompt) // 4,
        "gen_ai.usage.output_tokens": len(reply) // 4,
    }
    start = EPOCH_NS + index * 10**8
    return Span(
        trace_id=rng.randbytes(16),
        span_id=rng.randbytes(8),
        name=f"chat {model}",
        kind=Span.SPAN_KIND_CLIENT,
        start_time_unix_nano=start,
        end_time_unix_nano=start + rng.randint(200, 3000) * 10**6,
        attributes=[_attribute(key, value) for key, value in attributes.items()],
        status=Status(code=Status.STATUS_CODE_OK),
    )


def make_batches(count: int, seed: int = 0, history: bool = False, size: int = BATCH_SIZE) -> list[bytes]:
    """Serialise `count` spans as export requests. The same seed gives the same bytes."""
    batches = []
    for first in range(0, count, size):
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add()
        resource_spans.resource.attributes.append(_attribute("service.name", "otlp-load"))
        resource_spans.scope_spans.add().spans.extend(
            make_span(index, seed, history) for index in range(first, min(first + size, count))
        )
        batches.append(request.SerializeToString())
    return batches


def post_batches(
    url: str,
    batches: Sequence[bytes],
    headers: Mapping[str, str],
    connections: int = 2,
    timeout_s: float = 300,
) -> Result:
    """Post every batch, retrying on 429 and 503. Any other failure raises."""
    all_headers = {"content-type": "application/x-protobuf", **headers}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()

    def post(body: bytes) -> int:
        retries = 0
        while time.perf_counter() - start < timeout_s:
            try:
                opener.open(urllib.request.Request(url, body, all_headers), timeout=timeout_s).close()
                return retries
            except urllib.error.HTTPError as error:
                if error.code not in (429, 503):
                    raise
            retries += 1
            time.sleep(RETRY_WAIT_S)
        raise TimeoutError(f"not all batches accepted within {timeout_s} s")

    with ThreadPoolExecutor(connections) as pool:
        retries = sum(pool.map(post, batches))
    return Result(time.perf_counter() - start, retries)
