"""Agents' traces as exporters really send them: a few spans a request, with the root span last.

Each round is a model call, which resends a 30 KB system prompt and the history, and then a tool call.
An agent's transcript is `2 * rounds + 3` messages.
"""

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.spans import EPOCH_NS, WORDS, post_batches

AGENTS, REPEATS = 20, 3
ROUNDS = (15, 100)


def title(rounds: int) -> str:
    return f"Agents' spans stored, {AGENTS} agents of {rounds} rounds"


def warm_up(url: str, headers: Mapping[str, str]) -> int:
    """Reaches each of a server's processes and threads. Gives the number of spans that it sent."""
    post_agents(url, [make_agent(-1 - seed, 8) for seed in range(AGENTS)], headers)
    return AGENTS * span_count(8)


def rate(
    url: str, headers: Mapping[str, str], rounds: int, *, wait: Callable[[], None] = lambda: None
) -> float:
    """The best of a few runs, in spans a second. `wait` is for a server that answers before it stores."""
    rates = []
    for run in range(REPEATS):
        sent = [make_agent(1000 * rounds + AGENTS * run + seed, rounds) for seed in range(AGENTS)]
        started = time.perf_counter()
        post_agents(url, sent, headers)
        wait()
        rates.append(AGENTS * span_count(rounds) / (time.perf_counter() - started))
    return max(rates)


def span_count(rounds: int) -> int:
    return 2 * rounds + 1


def message_count(rounds: int) -> int:
    return 2 * rounds + 3


def make_agent(seed: int, rounds: int, *, spans_a_request: int = 4, resend: bool = True) -> list[bytes]:
    """One trace's requests, in the order of sending."""
    rng = random.Random(f"agent/{seed}")
    spans = _attributes(rng, f"agent-{seed}", rounds, resend=resend)
    trace_id, root_id, bodies = rng.randbytes(16), rng.randbytes(8), []
    for first in range(0, len(spans), spans_a_request):
        request = ExportTraceServiceRequest()
        scope = request.resource_spans.add().scope_spans.add()
        for number, attributes in enumerate(spans[first : first + spans_a_request], first + 1):
            is_root = number == len(spans)
            span = scope.spans.add(
                trace_id=trace_id,
                span_id=root_id if is_root else rng.randbytes(8),
                parent_span_id=b"" if is_root else root_id,
                name=attributes["gen_ai.operation.name"],
                start_time_unix_nano=EPOCH_NS + (0 if is_root else number * 10**9),
                end_time_unix_nano=EPOCH_NS + number * 10**9 + 5 * 10**8,
            )
            for key, value in attributes.items():
                span.attributes.add(key=key).value.string_value = value
        bodies.append(request.SerializeToString())
    return bodies


def post_agents(url: str, agents: Sequence[Sequence[bytes]], headers: Mapping[str, str]) -> float:
    """The agents run at once, and each sends its requests in turn. Gives the seconds taken."""
    start = time.perf_counter()
    with ThreadPoolExecutor(len(agents)) as pool:
        list(
            pool.map(lambda bodies: post_batches(url, bodies, headers, connections=1, timeout_s=900), agents)
        )
    return time.perf_counter() - start


def _attributes(rng: random.Random, session: str, rounds: int, *, resend: bool) -> list[dict[str, str]]:
    question = _message("user", type="text", content=_text(rng, 300))
    answer = _message("assistant", type="text", content=_text(rng, 500))
    history = [_message("system", type="text", content=_text(random.Random("system"), 30_000)), question]

    def chat(operation: str, sent: Sequence[object], reply: object) -> dict[str, str]:
        return {
            "gen_ai.operation.name": operation,
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.input.messages": json.dumps(sent),
            "gen_ai.output.messages": json.dumps([reply]),
            "gen_ai.conversation.id": session,
        }

    spans = []
    for number in range(rounds):
        call_id, arguments, result = f"call-{number}", {"query": _text(rng, 60)}, _text(rng, 500)
        call = _message("assistant", type="tool_call", id=call_id, name="search", arguments=arguments)
        spans.append(chat("chat", history if resend else history[:2], call))
        tool = {
            "name": "search",
            "call.id": call_id,
            "call.arguments": json.dumps(arguments),
            "call.result": result,
        }
        spans.append(
            {"gen_ai.operation.name": "execute_tool"} | {f"gen_ai.tool.{k}": v for k, v in tool.items()}
        )
        history += [call, _message("tool", type="tool_call_response", id=call_id, response=result)]
    return [*spans, chat("invoke_agent", [question], answer)]


def _text(rng: random.Random, chars: int) -> str:
    return " ".join(rng.choices(WORDS, k=chars // 3))[:chars]


def _message(role: str, **part: object) -> dict[str, object]:
    return {"role": role, "parts": [part]}
