import base64
import gzip
import json
import re

import pytest
from django.db import OperationalError, connection

from autopop import limits
from autopop.api.urls import api as ninja_api
from autopop.models import Dataset
from tests.helpers.api import CHAT

GZIP = {"Content-Encoding": "gzip"}


@pytest.mark.parametrize("path", ["", "/", "/nothing", "/sources/", "/runs/latest", "/a%0Ab"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_unknown_path_is_a_404_in_json(api, method, path):
    assert "/api/v1/docs" in api.refusal(404, method, path)["path"]


def test_a_wrong_method_is_told_the_right_ones(api):
    assert api.refusal(405, "PUT", "/sources") == {"method": "Use one of: GET, POST."}
    assert api.send("PUT", "/sources")["Allow"] == "GET, POST"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/sources", {"name": "bot"}),
        ("/datasets", {"name": "cases"}),
        ("/evaluators", {"name": "polite", "kind": "length"}),
        ("/datasets/cases/rules", {"name": "rule", "source": "bot"}),
        ("/datasets/cases/configs", {"name": "checks", "evaluators": [{"evaluator": "polite"}]}),
    ],
)
def test_a_name_must_be_a_free_slug(api, names, path, body):
    assert "taken" in api.refusal(409, "POST", path, body)["name"]
    assert "hyphens" in api.refusal(422, "POST", path, body | {"name": "two words"})["name"]
    api("POST", path, body | {"name": "other"})
    assert "taken" in api.refusal(409, "PATCH", f"{path}/other", {"name": body["name"]})["name"]


def test_a_body_past_the_limit_is_refused_by_its_stated_length(api):
    length = str(limits.MAX_REQUEST_BYTES + 1)
    refusal = api.refusal(413, "POST", "/sources", {"name": "bot"}, CONTENT_LENGTH=length)
    assert "AUTOPOP_MAX_REQUEST_BYTES" in refusal["body"]


def test_gzip_is_read_and_its_limit_applies_after_decompression(api, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUEST_BYTES", 1000)
    body = b'{"name": "bot"}'
    refusal = api.refusal(413, "POST", "/sources", gzip.compress(body.ljust(1001)), headers=GZIP)
    assert "AUTOPOP_MAX_REQUEST_BYTES" in refusal["body"]
    assert api("POST", "/sources", gzip.compress(body.ljust(1000)), headers=GZIP)["name"] == "bot"


def test_a_body_that_cannot_be_decompressed_is_refused(api):
    whole = gzip.compress(b'{"name": "bot"}')
    for body in (b"{}", whole[:-4], whole[:10] + b"\xff" * 20):
        assert "gzip" in api.refusal(422, "POST", "/sources", body, headers=GZIP)["body"]
    assert "Content-Encoding" in api.refusal(422, "POST", "/sources", {}, headers={"Content-Encoding": "br"})


def test_a_message_or_cell_past_the_limit_is_refused_and_nothing_is_stored(api, source, dataset, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100)
    long = {"role": "user", "content": "x" * 101}
    sessions = {"sessions": [{"id": "a", "messages": CHAT}, {"id": "b", "messages": [long]}]}
    rows = {"rows": [{"cells": CHAT[0]}, {"cells": long}]}
    for path, body in (("/sources/bot/sessions", sessions), ("/datasets/cases/rows", rows)):
        assert "AUTOPOP_MAX_TEXT_BYTES" in api.refusal(413, "POST", path, body)["body"]
        assert api.items(path) == []


@pytest.mark.parametrize(("count", "listed"), [(3, 3), (500, 20), (20_000, 1)])
def test_only_so_many_problems_are_listed(api, count, listed):
    answer = api("POST", "/sources", {"name": "bot"} | {f"key{n}": 1 for n in range(count)}, status=422)
    assert len(answer["errors"]) == listed
    assert f"{count:,} problems" in answer["detail"]


def test_odd_queries_and_headers_are_no_fault(api, names):
    assert "query" in api.refusal(422, "GET", "/sources?" + "a=1&" * 2000)
    assert "limit" in api.refusal(
        422, "GET", "/sources?limit=00", {}, content_type="text/plain; charset=utf-16"
    )
    for values in (["0001-01-01T00:00:00+23:59", 1], ["2025-01-01T00:00:00+23:59", 10**40]):
        cursor = base64.urlsafe_b64encode(json.dumps([">", *values]).encode()).decode()
        assert api.send("GET", f"/sources/bot/sessions?cursor={cursor}").status_code in (200, 422)


def test_an_outage_of_the_database_asks_for_a_retry(api):
    def outage(*_):
        raise OperationalError("connection refused")

    with connection.execute_wrapper(outage):
        response = api.send("GET", "/sources")
    assert response.status_code == 503
    assert response["Retry-After"] == "5"
    assert "again" in response.json()["detail"]


@pytest.mark.parametrize(
    "request_",
    [("POST", "/datasets/cases/rows", {"rows": [{"cells": {"a": 1}}]}), ("PATCH", "/datasets/cases", {})],
)
def test_a_dataset_that_is_deleted_during_a_write_is_a_404(api, dataset, request_):
    def delete_before_the_lock(execute, sql, *rest):
        if "FOR NO KEY UPDATE" in sql and "autopop_apikey" not in sql:
            Dataset.objects.all().delete()
        return execute(sql, *rest)

    with connection.execute_wrapper(delete_before_the_lock):
        assert "deleted" in api.refusal(404, *request_)[None]


def test_the_docs_need_no_key_and_no_other_host(client):
    page = client.get("/api/v1/docs").content.decode()
    assert "//" not in page
    addresses = re.findall('(?:src|href)="(.*?)"', page)
    assert any("swagger" in address for address in addresses)
    assert "/api/v1/sources" in client.get("/api/v1/openapi.json").json()["paths"]


def test_the_schema_is_built_only_once():
    assert ninja_api.get_openapi_schema() is ninja_api.get_openapi_schema(path_params={})
