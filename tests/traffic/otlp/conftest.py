"""Builds OTLP requests, and posts them as an exporter would."""

import json

import pytest
from django.test import Client

from autopop.models import Session
from autopop.teams.keys import create_key
from tests.helpers.otlp import JSON, PROTOBUF, as_protobuf, traces


@pytest.fixture
def post(team):
    """Post a request (OTLP's JSON as a dict, or bytes), check the status, and return the response."""
    key, client = create_key(team=team, name="Tests"), Client(enforce_csrf_checks=True)

    def post(request, *, path=None, content_type=JSON, status=200, headers=None, method="POST"):
        body = request
        if isinstance(request, dict):
            path = path or ("/v1/logs" if "resourceLogs" in request else None)
            body = as_protobuf(request) if content_type == PROTOBUF else json.dumps(request)
        headers = {"Authorization": f"Bearer {key}"} | (headers or {})
        response = client.generic(method, path or "/v1/traces", body, content_type, headers=headers)
        assert response.status_code == status, response.content
        return response

    return post


@pytest.fixture
def store(post, drain):
    """Post the spans, and return their one session."""

    def store(*spans):
        post(traces(*spans))
        drain(after=3600)
        return Session.objects.get()

    return store
