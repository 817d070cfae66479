"""Holds an answer of the API to the OpenAPI document. `Api` does this with every answer in every test."""

import json
import re
from datetime import datetime
from functools import cache

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import best_match

from autopop.api.urls import api

FORMATS = FormatChecker(["date", "uuid"])
# These come before any operation is chosen, or mean a fault.
UNDOCUMENTED_STATUSES = (405, 500)
# Checking is slow, so of a long list only the ends are checked.
LIST_ENDS = 10


@FORMATS.checks("date-time", raises=ValueError)
def _has_zone(value):
    return not isinstance(value, str) or datetime.fromisoformat(value).tzinfo is not None


@cache
def document():
    """As it is served, but an object with named properties may have no others."""

    def close(schema):
        is_object = schema.get("type") == "object" and "properties" in schema
        return {"additionalProperties": False} | schema if is_object else schema

    return json.loads(json.dumps(api.get_openapi_schema(path_prefix="")), object_hook=close)


def problem_with(value, schema):
    validator = Draft202012Validator(
        schema | {"components": document()["components"]}, format_checker=FORMATS
    )
    error = best_match(validator.iter_errors(value))
    return error and f"{error.json_path}: {error.message[:300]}"


def check(method, response):
    """Returns the id of the operation, if there is one."""
    path = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", response.resolver_match.route).removeprefix("api/v1")
    operation = document()["paths"].get(path, {}).get(method.lower())
    if operation is None or response.status_code in UNDOCUMENTED_STATUSES:
        return None
    name = f"{operation['operationId']} answered {response.status_code}"
    described = operation["responses"].get(str(response.status_code))
    assert described is not None, f"{name}, which is not in the document."
    if "content" not in described:
        assert not response.streaming, f"{name} with a file, which is not in the document."
        assert not response.content, f"{name} with a body, which is not in the document."
        return operation["operationId"]
    kind = response["Content-Type"]
    assert kind in described["content"], f"{name} with {kind}, which is not in the document."
    if kind == "application/json" and not response.streaming:
        problem = problem_with(_shortened(json.loads(response.content)), described["content"][kind]["schema"])
        assert not problem, f"{name}, and not as the document says. {problem}"
    return operation["operationId"]


def _shortened(answer):
    return {
        key: value[:LIST_ENDS] + value[LIST_ENDS:][-LIST_ENDS:] if isinstance(value, list) else value
        for key, value in answer.items()
    }
