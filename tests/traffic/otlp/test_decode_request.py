import json
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopop import limits
from autopop.errors import OverLimit
from autopop.traffic.otlp import decode_request
from autopop.traffic.otlp.spans import SpanEvent
from tests.helpers.otlp import EPOCH, any_value, as_protobuf, chat_span, logs, pairs, span, traces


def read_json(request):
    signal = "logs" if "resourceLogs" in request else "traces"
    return decode_request.decode(json.dumps(request).encode(), signal, is_json=True)


def read_protobuf(request):
    return decode_request.decode(
        as_protobuf(request), "logs" if "resourceLogs" in request else "traces", is_json=False
    )


def only(batch):
    assert not batch.rejected
    ((_, (found,)),) = batch.groups
    return found


def nested(levels):
    return [nested(levels - 1)] if levels else "core"


@pytest.fixture(params=[read_json, read_protobuf])
def read(request):
    return request.param


def test_a_span_keeps_all_that_it_says(read):
    attributes = {"text": "é", "zero": 0, "big": -(2**63), "no": False, "half": 0.5, "map": {"a": [1, None]}}
    event = {"name": "exception", "attributes": pairs({"exception.message": "Boom"})}
    sent = span(attributes, id=0xAB, parent=2, events=[event], status={"code": 2}, droppedAttributesCount=3)
    found = only(read(traces(sent | {"spanId": sent["spanId"].upper(), "news": {"a": 1}})))
    assert found.trace_id == f"{1:032}"
    assert found.span_id == f"{0xAB:016x}"
    assert found.parent_id == f"{2:016}"
    assert found.start == EPOCH
    assert found.end == EPOCH + 10**9
    assert found.attributes == attributes
    assert found.error == "Boom"
    assert found.dropped_attributes == 3
    assert found.resource == {"service.name": "bot"}
    assert found.events == [SpanEvent("exception", EPOCH, {"exception.message": "Boom"})]


def test_values_that_postgres_would_refuse_are_made_safe(read):
    sent = span({"a\0": "b\0", "bytes": b"\xff\0", "deep": nested(40)}, name="\0")
    sent["attributes"] += [{"key": word, "value": {"doubleValue": word}} for word in ("NaN", "-Infinity")]
    found = only(read(traces(sent)))
    assert decode_request.TOO_DEEP in str(found.attributes.pop("deep"))
    assert found.attributes == {"a�": "b�", "bytes": "/wA=", "NaN": "NaN", "-Infinity": "-Infinity"}
    assert found.name == "�"


def test_json_may_hold_plain_numbers_nulls_and_half_a_character():
    sent = span({"cut": "\ud83d"}, startTimeUnixNano=EPOCH + 1, parentSpanId=None, status=None, events=None)
    sent["attributes"] += [{"key": "n", "value": {"intValue": 7}}, {"key": "x", "value": None}]
    found = only(read_json(traces(sent)))
    assert found.start == EPOCH + 1
    assert found.attributes == {"cut": "�", "n": 7, "x": None}


@pytest.mark.parametrize(
    ("start", "end"), [(0, EPOCH), (EPOCH, 0), (EPOCH, EPOCH - 5), (2**64 - 1, EPOCH), (EPOCH // 10**6, 0)]
)
def test_a_missing_or_absurd_time_is_made_sane(read, start, end):
    found = only(read(traces(span(startTimeUnixNano=start, endTimeUnixNano=end))))
    assert found.start == found.end == EPOCH


def test_a_span_with_no_times_is_dated_on_arrival(read):
    before = time.time_ns()
    assert only(read(traces(span(startTimeUnixNano=0, endTimeUnixNano=0)))).start >= before


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"traceId": "0" * 32}, "no trace id"),
        ({"spanId": "AAAAAAAAAAE="}, "not base64"),
        ({"events": {"a": 1}}, "$.events"),
    ],
)
def test_a_bad_span_fails_alone_in_json(fault, reason):
    batch = read_json(traces(span(**fault), span(id=2)))
    assert len(batch.groups[0][1]) == batch.rejected.total() == 1
    assert reason in next(iter(batch.rejected))


def test_a_span_that_is_not_utf_8_fails_alone_in_protobuf():
    body = as_protobuf(traces(span(name="XX"), span(id=2))).replace(b"XX", b"\xff\xff")
    batch = decode_request.decode(body, "traces", is_json=False)
    assert len(batch.groups[0][1]) == batch.rejected.total() == 1


@pytest.mark.parametrize(
    "naming", [{"eventName": "gen_ai.choice"}, {"attributes": pairs({"event.name": "gen_ai.choice"})}]
)
def test_a_log_record_is_a_span_with_one_event(read, naming):
    ids = {"traceId": "a" * 32, "spanId": "b" * 16}
    record = {"observedTimeUnixNano": EPOCH, "body": any_value({"index": 0})} | naming
    found = only(read(logs(record | ids, {"body": any_value("An ordinary line")})))
    assert found.is_log is True
    assert found.span_id == "b" * 16
    assert found.start == EPOCH
    assert [(each.name, each.body) for each in found.events] == [("gen_ai.choice", {"index": 0})]
    assert read(logs(record)).rejected == {"It has no trace id.": 1}


def test_too_many_spans_or_values_are_refused_by_name(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OTLP_SPANS", 10)
    monkeypatch.setattr(limits, "MAX_OTLP_VALUES", 100)
    assert only(read(traces(span({"text": ",[" * 500}))))
    with pytest.raises(OverLimit, match="AUTOPOP_MAX_OTLP_SPANS"):
        read(traces(*[{}] * 11))
    for count in (101, 1000):
        with pytest.raises(OverLimit, match="AUTOPOP_MAX_OTLP_VALUES"):
            read(traces(span({"list": [None] * count})))


@given(is_json=st.booleans(), at=st.integers(0, 400), cut=st.integers(0, 9), patch=st.binary(max_size=4))
def test_a_damaged_request_is_read_or_refused_and_never_crashes(is_json, at, cut, patch):
    request = traces(chat_span())
    body = json.dumps(request).encode() if is_json else as_protobuf(request)
    with suppress(decode_request.InvalidOtlp):
        batch = decode_request.decode(body[:at] + patch + body[at + cut :], "traces", is_json=is_json)
        assert all(len(each.trace_id) == 32 for _, spans in batch.groups for each in spans)
