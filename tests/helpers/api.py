"""A client for the REST API, and the values that its tests share."""

import json

from django.core.files.base import ContentFile
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from autopop.teams.keys import create_key
from tests.helpers import contract

CHAT = [{"role": "user", "content": "Where is my parcel?"}, {"role": "assistant", "content": "Sorry, lost."}]
SERVICE_URL = "http://127.0.0.1/score"  # saved, but never called
USUAL_STATUS = {"GET": 200, "POST": 201, "PUT": 200, "PATCH": 200, "DELETE": 204}


def multipart(content=b"input,output\nHello,Hi\n", name="cases.csv", **fields):
    return encode_multipart(BOUNDARY, {"file": ContentFile(content, name), **fields})


class Api:
    """A client that checks each answer's status, holds it to the OpenAPI document, and returns its JSON."""

    def __init__(self, team):
        self.headers = {"Authorization": f"Bearer {create_key(team=team, name='Tests')}"}
        self.client = Client(enforce_csrf_checks=True)

    def send(self, method, path, body=b"", *, headers=None, **extra):
        data = body if isinstance(body, bytes) else json.dumps(body)
        kind = (
            MULTIPART_CONTENT if data[: len(BOUNDARY) + 2] == f"--{BOUNDARY}".encode() else "application/json"
        )
        extra = {"content_type": kind, "headers": self.headers | (headers or {})} | extra
        response = self.client.generic(method, f"/api/v1{path}", data, **extra)
        contract.check(method, response)
        return response

    def __call__(self, method, path, body=b"", *, status=None, **options):
        response = self.send(method, path, body, **options)
        assert response.status_code == (status or USUAL_STATUS[method]), response.content
        return response.json() if response.content else None

    def refusal(self, status, method, path, body=b"", **options):
        """The messages of a refusal, by field."""
        answer = self(method, path, body, status=status, **options)
        assert set(answer) == {"detail", "errors"}
        assert answer["errors"][0]["message"] in answer["detail"]
        return {problem["field"]: problem["message"] for problem in answer["errors"]}

    def pages(self, path):
        pages = [self("GET", path)]
        while cursor := pages[-1]["next"]:
            pages.append(self("GET", f"{path}{'&' if '?' in path else '?'}cursor={cursor}"))
        return [page["items"] for page in pages]

    def items(self, path):
        return [item for page in self.pages(path) for item in page]
