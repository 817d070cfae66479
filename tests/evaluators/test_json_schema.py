import socket

import pytest

from autopop import limits
from autopop.evaluators import KINDS
from autopop.evaluators.base import CannotScore
from tests.helpers.judging import judge

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
EVIL, BAIT = "^(a+)+$", "a" * 100 + "!"


def against(schema, output):
    return judge("json_schema", {"json_schema": schema}, output=output)


@pytest.mark.parametrize(
    ("schema", "good", "bad", "reason"),
    [
        ({"items": {"required": ["id"]}}, [{"id": 1}], [{}], "At $[0]: 'id' is a required property"),
        ({}, "1", "{", "Not valid JSON"),
        ({"items": {"pattern": EVIL}}, ["a"], [BAIT], "does not match"),
        ({"patternProperties": {EVIL: {"type": "null"}}}, {BAIT: 1}, {"a": 1}, "At $.a"),
        (
            {"patternProperties": {EVIL: {}}, "additionalProperties": False},
            {"a": 1},
            {BAIT: 1},
            "not allowed",
        ),
        ({"$schema": DRAFT_7, "pattern": EVIL, "items": {"$ref": "#"}}, ["a"], [BAIT], "does not match"),
        ({"uniqueItems": True}, [1, True, *({"n": n} for n in range(20_000))], [[1], [1.0]], "twice"),
    ],
)
def test_a_schema_passes_what_fits_and_says_what_does_not(schema, good, bad, reason):
    assert against(schema, good).passed
    verdict = against(schema, bad)
    assert not verdict.passed
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "not a valid JSON Schema"),
        ({"$schema": "mine"}, "must be the address"),
        ({"items": {"pattern": "(?=a)"}}, "regex is not valid"),
        ({"items": {"$ref": "#/$defs/gone"}}, "not within the schema"),
        ({"patternProperties": {}, "unevaluatedProperties": False}, "use additionalProperties"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(schema, cause):
    with pytest.raises(ValueError, match=cause):
        KINDS["json_schema"](json_schema=schema)


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/"}
        with pytest.raises(ValueError, match="Nothing is fetched"):
            against(remote, "1")
        with pytest.raises(CannotScore, match="Nothing is fetched"):
            against({"$ref": "#/hidden", "hidden": remote}, "1")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_exponential_or_circular_schema_is_an_error(monkeypatch):
    parts = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    check = KINDS["json_schema"](json_schema={"$defs": parts | {"d40": {}}, "$ref": "#/$defs/d0"})
    with pytest.raises(CannotScore, match="refers to itself"):
        against({"$ref": "#"}, "1")
    monkeypatch.setattr(limits, "MAX_SCHEMA_MILLISECONDS", 20)
    with pytest.raises(CannotScore, match="MAX_SCHEMA_MILLISECONDS"):
        check.run({"output": "1"})
