"""`Span.data` and `Trace.summary` are in users' databases, so changing a struct must not change them."""

from base64 import b64decode
from datetime import UTC, datetime

from autopop.traffic.messages import ParsedMessage, tool_call
from autopop.traffic.otlp.packing import Packer, Unpacker
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.turns import stored_turns
from autopop.traffic.otlp.turns.stored_turns import StoredSummary, StoredTurn, TurnKey

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
MESSAGE = ParsedMessage(
    role="assistant", content="Hi", tool_calls=[tool_call("c1", "find", {})], tool_call_id="c0", name="bot",
    error="late", id="m1", created_at=NOON, model="gpt", tokens=3, input_tokens=2, output_tokens=1, cost=0.5,
    latency_ms=9.0, tags=["vip"], metadata={"a": 1}, context=["doc"], digest=7, size=2,
)  # fmt: skip
SPAN = ParsedSpan(
    span_id="s1", start=1, end=2, parent_id="p1", name="chat", is_log=True, kind="model", inputs=[MESSAGE],
    outputs=[ParsedMessage("tool", "ok")], documents=["doc"], session_id="session", user="user", tags=["tag"],
    metadata={"k": 2**70}, model="gpt", tokens=30, input_tokens=20, output_tokens=10, cache_read_tokens=4,
    cache_write_tokens=5, cost=0.25, error="error", conventions=["GenAI"], problems=["problem"],
    response_id="r1", has_raw_output=True, is_resume=False, is_turn=True, fallback_session_id="room",
    sender="sdk", attribute_names=["name"],
)  # fmt: skip
SPAN_DATA = b64decode(
    "k9wAH6JzMQEConAxpGNoYXTDpW1vZGVskJCRo2RvY6dzZXNzaW9upHVzZXKRo3RhZ4Gha8cWADExODA1OTE2MjA3MTc0MTEzMDM0"
    "MjSjZ3B0HhQKBAXLP9AAAAAAAAClZXJyb3KRpUdlbkFJkadwcm9ibGVtonIxw8LDpHJvb22jc2RrkaRuYW1lkd4AE6Ryb2xlqWFz"
    "c2lzdGFudKdjb250ZW50okhpqnRvb2xfY2FsbHORg6JpZKJjMaR0eXBlqGZ1bmN0aW9uqGZ1bmN0aW9ugqRuYW1lpGZpbmSpYXJn"
    "dW1lbnRzont9rHRvb2xfY2FsbF9pZKJjMKRuYW1lo2JvdKVlcnJvcqRsYXRlomlkom0xqmNyZWF0ZWRfYXTW/2lWYcClbW9kZWyj"
    "Z3B0pnRva2VucwOsaW5wdXRfdG9rZW5zAq1vdXRwdXRfdG9rZW5zAaRjb3N0yz/gAAAAAAAAqmxhdGVuY3lfbXPLQCIAAAAAAACk"
    "dGFnc5GjdmlwqG1ldGFkYXRhgaFhAadjb250ZXh0kaNkb2OmZGlnZXN0B6RzaXplApGCpHJvbGWkdG9vbKdjb250ZW50om9r"
)
TURN = StoredTurn(
    messages=[MESSAGE], system=[ParsedMessage("system", "Be kind")], history_end=[TurnKey(5, None)],
    history_turns=4, is_resumed=True, is_open=False,
)  # fmt: skip
SUMMARY = StoredSummary(
    start=1, turns=[TURN], user="user", metadata={"k": 1}, problems=[("problem", "sdk")], waiting_since=NOON
)
SUMMARY_DATA = b64decode(
    "lgGRlpHeABOkcm9sZalhc3Npc3RhbnSnY29udGVudKJIaap0b29sX2NhbGxzkYOiaWSiYzGkdHlwZahmdW5jdGlvbqhmdW5jdGlv"
    "boKkbmFtZaRmaW5kqWFyZ3VtZW50c6J7fax0b29sX2NhbGxfaWSiYzCkbmFtZaNib3SlZXJyb3KkbGF0ZaJpZKJtMapjcmVhdGVk"
    "X2F01v9pVmHApW1vZGVso2dwdKZ0b2tlbnMDrGlucHV0X3Rva2VucwKtb3V0cHV0X3Rva2VucwGkY29zdMs/4AAAAAAAAKpsYXRl"
    "bmN5X21zy0AiAAAAAAAApHRhZ3ORo3ZpcKhtZXRhZGF0YYGhYQGnY29udGV4dJGjZG9jpmRpZ2VzdAekc2l6ZQKR3gACpHJvbGWm"
    "c3lzdGVtp2NvbnRlbnSnQmUga2luZJGSBcAEw8KkdXNlcoGhawGRkqdwcm9ibGVto3Nka9b/aVZhwA=="
)


def test_a_stored_span_is_still_read():
    assert Unpacker({}).unpack(SPAN_DATA) == SPAN


def test_a_span_is_stored_as_before():
    assert Packer().pack(1, SPAN).data == SPAN_DATA


def test_a_stored_summary_is_still_read():
    assert stored_turns.decode(SUMMARY_DATA) == SUMMARY


def test_a_summary_is_stored_as_before():
    assert stored_turns.encode(SUMMARY, in_spans=()) == SUMMARY_DATA
