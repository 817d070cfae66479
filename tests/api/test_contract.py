"""The API is as its OpenAPI document says. The operations come from the document, so none can be missed."""

import json
import re

import pytest
from django.db import transaction
from django.test import Client
from jsonschema import Draft202012Validator

from autopop.api.urls import patterns
from tests.helpers import contract
from tests.helpers.operations import BODIES, OPERATIONS, requests


def answer_to(api, *request, **options):
    with transaction.atomic():
        response = api.send(*request, **options)
        transaction.set_rollback(True)
    return response


def test_each_operation_answers_as_described_when_it_accepts_and_when_it_refuses(api, outsider, path_values):
    for name, method, path, body in requests(path_values):
        accepted = answer_to(api, method, path, body)
        assert accepted.status_code < 300, name
        refused = answer_to(api, method, path, body, headers={"Authorization": ""})
        assert refused.status_code == 401, name
        for response in (accepted, refused, answer_to(outsider, method, path, body)):
            assert contract.check(method, response) == name


def test_the_document_allows_each_body_that_the_api_accepts():
    for name, body in BODIES.items():
        schema = OPERATIONS[name][2]["requestBody"]["content"]["application/json"]["schema"]
        assert contract.problem_with(body, schema) is None, name


def test_every_path_is_in_the_document():
    routes = {re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", f"/{each.pattern}") for each in patterns}
    assert routes - contract.document()["paths"].keys() == {"/", "/docs", "/openapi.json"}


def test_the_served_document_has_valid_schemas_and_whole_references():
    served = Client().get("/api/v1/openapi.json").json()
    schemas = served["components"]["schemas"]
    assert schemas.keys() == contract.document()["components"]["schemas"].keys()
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    references = set(re.findall(r'"\$ref": "(.*?)"', json.dumps(served)))
    assert references <= {f"#/components/schemas/{name}" for name in schemas}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda row: row.pop("cells"),
        lambda row: row.update(extra=1),
        lambda row: row.update(id="1"),
        lambda row: row.update(origin="elsewhere"),
        lambda row: row.update(occurred_at="2027-01-01T10:00:00"),
        lambda row: row["scores"]["polite"].update(reason=None),
    ],
)
def test_an_answer_that_strays_from_the_document_is_noticed(api, names, spoil):
    response = api.send("GET", "/datasets/cases/rows")
    page = response.json()
    spoil(page["items"][0])
    response.content = json.dumps(page)
    with pytest.raises(AssertionError, match="list_rows answered 200, and not as the document says"):
        contract.check("GET", response)
