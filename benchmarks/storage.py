"""Whether what traces cost, in room and in time, follows what is new in them."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import agents, spans
from benchmarks.figures import Figure
from benchmarks.product import Product, running

ROUNDS, TURNS, REPEATS = 100, 500, 3
_MESSAGE_ROWS = (
    "SELECT count(*) FROM autopop_message JOIN autopop_source s ON s.id = source_id WHERE s.name = 'agents'"
)
_ASK = """
from django.db import connection
with connection.cursor() as cursor:
    cursor.execute("{query}")
    print(cursor.fetchone()[0])
"""


def measure(folder: Path) -> Iterator[Figure]:
    with running(folder) as product:
        # Each connection starts a page of its own in each table, which is no part of what is measured.
        agents.warm_up(f"{product.url}/v1/traces", product.otlp_headers("warm-up"))
        for part in (_agents, _long_trace, _long_session):
            yield from part(product)


def _agents(product: Product) -> Iterator[Figure]:
    sent = [agents.make_agent(seed, ROUNDS) for seed in range(agents.AGENTS)]
    before = _database_size(product)
    agents.post_agents(f"{product.url}/v1/traces", sent, product.otlp_headers("agents"))
    growth = _database_size(product) - before
    messages = agents.AGENTS * agents.message_count(ROUNDS)
    assert product.get("/sources/agents")["message_count"] == messages
    rows = _ask(product, _MESSAGE_ROWS)
    yield Figure(
        f"Message rows written for each, agents of {ROUNDS} rounds", rows / messages, "", at_most=1.1
    )
    yield Figure("The database's growth for them", growth / 1e6, "MB", at_most=10)


def _long_trace(product: Product) -> Iterator[Figure]:
    def seconds(rounds: int, seed: int) -> float:
        requests = agents.make_agent(rounds + seed, rounds, resend=False)
        return agents.post_agents(f"{product.url}/v1/traces", [requests], product.otlp_headers("long-trace"))

    ratios = [seconds(1250, seed) / seconds(125, seed) for seed in range(REPEATS)]
    yield Figure(
        "Time for 2,500 spans in one trace, against 250", statistics.median(ratios), "times", at_most=12
    )


def _long_session(product: Product) -> Iterator[Figure]:
    for seed, root_apart in enumerate((False, True)):
        source, name = (
            f"session-{seed}",
            f"A {TURNS}-turn session" + (", roots sent apart" if root_apart else ""),
        )
        turns = [spans.make_span(number, seed, history=True, turns=TURNS) for number in range(TURNS)]
        text = sum(len(each) for number in range(TURNS) for each in spans.turn_text(number, seed))
        requests = [_with_root_apart(span) if root_apart else [_request(span)] for span in turns]
        before = _database_size(product)
        taken = [_post(product, source, bodies) for bodies in requests]
        growth = _database_size(product) - before
        assert product.get(f"/sources/{source}")["message_count"] == 2 * TURNS
        yield Figure(
            f"{name}: bytes for each of its text", growth / text, "", at_most=None if root_apart else 3
        )
        late, early = statistics.median(taken[-20:]), statistics.median(taken[40:60])
        yield Figure(f"{name}: its last turn against its 50th", late / early, "times")


def _with_root_apart(span: Span) -> list[bytes]:
    """The span as the child of a root that alone names the session, and comes in a request of its own."""
    root = Span(trace_id=span.trace_id, span_id=span.span_id[::-1], name="turn")
    root.start_time_unix_nano, root.end_time_unix_nano = span.start_time_unix_nano, span.end_time_unix_nano
    [session] = [each for each in span.attributes if each.key == "gen_ai.conversation.id"]
    root.attributes.append(session)
    span.attributes.remove(session)
    span.parent_span_id = root.span_id
    return [_request(span), _request(root)]


def _request(span: Span) -> bytes:
    request = ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.append(span)
    return request.SerializeToString()


def _post(product: Product, source: str, bodies: Sequence[bytes]) -> float:
    return spans.post_batches(
        f"{product.url}/v1/traces", bodies, product.otlp_headers(source), connections=1
    ).seconds


def _database_size(product: Product) -> int:
    return _ask(product, "SELECT pg_database_size(current_database())")


def _ask(product: Product, query: str) -> int:
    return int(product.installation.python(_ASK.format(query=query)))
