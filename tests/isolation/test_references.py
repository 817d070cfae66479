"""Naming another team's object is answered like naming none, and nothing of theirs is touched."""

import re
from html import unescape
from itertools import product

import pytest
from django.apps import apps
from django.db import transaction

from autopop.api.urls import api as ninja_api
from autopop.evaluators import KINDS
from tests.helpers.api import Api
from tests.helpers.isolation import LATER, OURS, THEIR_NAME, THEIR_TEXT, THEIRS, contents
from tests.helpers.operations import BODIES, OPERATIONS
from tests.helpers.sent_form import SentForm

# Each closure is called before its loop moves on.
# ruff: noqa: B023

SCHEMAS = ninja_api.get_openapi_schema(path_prefix="")["components"]["schemas"]
NOUNS = {str(model._meta.verbose_name).split()[-1] for model in apps.get_app_config("autopop").get_models()}
REFERRING = re.compile(rf"({'|'.join(NOUNS)}|user|id)(s|_ids?)?")
OUR_NAMES = re.compile(r"(?<![a-z])(bot|cases|polite|service|checks|s1)(?![a-z])")
OUR_IDS = re.compile(rf"(?<!\d){OURS}(?!\d)")
# Each pairs something of theirs with something that nobody has.
BY_NAME, BY_ID = (THEIR_NAME, "nobody"), (THEIRS, LATER - 1)


@pytest.fixture
def probe(globex):
    def their_records():
        return contents(linked_to=range(THEIRS, LATER))

    before = their_records()

    def probe(send, pair, where):
        statuses = []
        for value in pair:
            with transaction.atomic():
                response = send(value)
                assert THEIR_TEXT not in response.getvalue().decode(), where
                assert value != pair[0] or their_records() == before, where
                statuses.append(response.status_code)
                transaction.set_rollback(True)
        assert statuses[0] == statuses[1] < 500, where

    return probe


def attributes(tag):
    return {name: unescape(value) for name, value in re.findall(r'([\w-]+)="([^"]*)"', tag)}


def controls(html):
    """Each tag, name and value that could be sent, whether chosen or not."""
    select = None
    for tag, rest, text in re.findall(r"<(input|button|select|option)\b([^>]*)>([^<]*)", html):
        given = attributes(rest)
        select = given.get("name") if tag == "select" else select
        if (name := select if tag == "option" else given.get("name")) and name != "csrfmiddlewaretoken":
            yield tag, name, given.get("value", text if tag == "option" else "on")


def forms(html, page):
    """The method, address, usual data and controls of each form."""
    for tag, inside in re.findall(r"(<form[^>]*>)(.*?)</form>", html, re.DOTALL):
        given = attributes(tag)
        outside = re.findall(rf'<input[^>]* form="{given.get("id")}"[^>]*>', html)
        own = list(controls(inside + "".join(outside)))
        data = SentForm(html if "hx-include" in given else tag + inside).data
        data |= dict([(name, value) for kind, name, value in own if kind == "button" and value][:1])
        method = "post" if "hx-post" in given else given.get("method", "get")
        url = given.get("action") or given.get("hx-post") or page
        yield method, url, data | {"name": data.get("name") or "new"}, own


def test_no_form_can_refer_to_another_teams_object(loop, owner, probe):
    remote = [kind for kind, check in KINDS.items() if "provider" in check.model_fields]
    urls = [*loop.urls.values(), *(loop.urls["new_evaluator"].replace("regex", kind) for kind in remote)]
    tried = set()
    for page in urls:
        for method, url, data, own in forms(owner.get(page).getvalue().decode(), page):
            for (_, name, value), (ours, pair) in product(own, [(OUR_NAMES, BY_NAME), (OUR_IDS, BY_ID)]):
                if name == "name" or not ours.search(f"{name} {value}") or (url, name) in tried:
                    continue

                def send(other):
                    swapped = {ours.sub(str(other), key): each for key, each in data.items()}
                    chosen = {ours.sub(str(other), name): ours.sub(str(other), value)}
                    return getattr(owner, method)(url, swapped | chosen)

                probe(send, pair, (url, name))
                tried.add((url, name))
    found = {name for _, name in tried}
    assert {"source", "session", "selected", "pick", "try", "base", "use.polite.output"} <= found
    assert any("provider" in name for name in found)


def places(schema, path=()):
    """The path to each string or integer in a body. A 0 stands for a list's item."""
    if "$ref" in schema:
        yield from places(SCHEMAS[schema["$ref"].split("/")[-1]], path)
    for each in schema.get("anyOf", []) + schema.get("allOf", []):
        yield from places(each, path)
    for name, each in schema.get("properties", {}).items():
        yield from places(each, (*path, name))
    if "items" in schema:
        yield from places(schema["items"], (*path, 0))
    if schema.get("type") in ("string", "integer"):
        yield path, BY_NAME if schema["type"] == "string" else BY_ID


def put(body, path, value):
    if not path:
        return value
    if path[0] == 0:
        return [put((body or [None])[0], path[1:], value)]
    body = {key: each for key, each in (body or {}).items() if key != "all"}  # "all" excludes "ids"
    return body | {path[0]: put(body.get(path[0]), path[1:], value)}


def test_no_request_body_or_query_can_refer_to_another_teams_object(team, probe):
    api, tried = Api(team), set()
    named = {"source": "bot", "dataset": "cases", "rule": "rule", "config": "checks", "session": "s1"}
    named |= {"evaluator": "polite", "provider": "service"}
    for name, (method, path, details) in OPERATIONS.items():
        url = re.sub("{(.*?)}", lambda found: str(named.get(found[1], OURS)), path)
        schema = (
            details.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        )
        body = BODIES.get(name, b"")
        found = [(body or {}, *place) for place in places(schema)]
        if any(place == ("kind",) for _, place, _ in found) and "evaluator" in name:
            # An evaluator's settings have a schema for each kind.
            for kind, check in KINDS.items():
                settings = places({"properties": referring(check)}, ("settings",))
                found += [(body | {"kind": kind, "settings": {}}, *place) for place in settings]
        for base, place, pair in found:
            if REFERRING.fullmatch(field := [step for step in place if step != 0][-1]):
                probe(lambda value: api.send(method, url, put(base, place, value)), pair, (name, place))
                tried.add(field)
        for field in (each["name"] for each in details["parameters"] if each["in"] == "query"):
            if REFERRING.fullmatch(field):
                probe(lambda value: api.send(method, f"{url}?{field}={value}", body), BY_NAME, (name, field))
                tried.add(field)
    assert {
        "source",
        "sessions",
        "evaluator",
        "provider",
        "ids",
        "dataset",
        "rule",
        "config",
        "user",
    } <= tried


def referring(check):
    return {name: {"type": "string"} for name in check.model_fields if REFERRING.fullmatch(name)}
