import dataclasses

from autopop.api.base import RESPONSES
from autopop.api.urls import api


def test_a_comparison_is_described_by_its_own_schema():
    schemas = api.get_openapi_schema()["components"]["schemas"]
    reference = schemas["ComparisonOut"]["properties"]["evaluators"]["additionalProperties"]["$ref"]
    assert {"before", "after", "outcome"} <= schemas[reference.rpartition("/")[2]]["properties"].keys()


def test_every_response_is_described_with_its_fields():
    document = api.get_openapi_schema()
    for operation in (each for methods in document["paths"].values() for each in methods.values()):
        for status, returned in RESPONSES[operation["operationId"]].items():
            if returned:
                reference = operation["responses"][status]["content"]["application/json"]["schema"]["$ref"]
                described = document["components"]["schemas"][reference.rpartition("/")[2]]["properties"]
                schema = getattr(returned, "__origin__", returned)
                fields = (
                    schema.__dataclass_fields__ if dataclasses.is_dataclass(schema) else schema.model_fields
                )
                assert list(described) == list(fields), operation["operationId"]
