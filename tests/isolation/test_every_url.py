"""Every address in the root table, by every method, as each kind of caller."""

import json
import re
from collections import defaultdict

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve

from autopop.models import KeyScope
from autopop.teams.keys import create_key, find_key, revoke_key
from tests.helpers.isolation import OURS, THEIR_TEXT, contents
from tests.helpers.operations import BODIES, OPERATIONS, QUERIES
from tests.helpers.sent_form import SentForm

METHODS = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]
OUR_TEXT = ["Where is my refund?", "it is on its way", "admin@acme.example"]
OTLP = ["/v1/traces", "/v1/logs", "/v1/metrics"]
UNKNOWN = ["/v1/unknown", "/api/unknown"]

# By route name. Any other address must refuse whoever is neither a member nor an operator.
PUBLIC = {"healthz", "sign_in", "sign_out", "first_admin", "favicon.ico", "openapi-json", "openapi-view"}
PUBLIC |= {"invitation", "forgotten_password", "set_password"}
OWN_ACCOUNT = {"home", "account", "change_password"}


def routes(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, route)
        else:
            yield route, pattern


@pytest.fixture
def api_addresses(globex):
    """For each address that takes a key, the bodies that would be accepted there, by method."""
    named = {"source": "bot", "dataset": "cases", "rule": "rule", "config": "checks", "session": "s1"}
    named = defaultdict(lambda: OURS, named, evaluator="polite", provider="service")
    found = defaultdict(dict)
    for name, (method, path, _) in OPERATIONS.items():
        found[f"/api/v1{path.format_map(named)}{QUERIES.get(name, '')}"][method] = BODIES.get(name, {})
    return found | {url: {} for url in OTLP + UNKNOWN}


@pytest.fixture
def addresses(api_addresses, loop, owner):
    """The same for every address in Acme or outside any team."""
    found = dict(api_addresses)
    for url in loop.urls.values():
        found[url] = {"POST": SentForm(owner.get(url).getvalue().decode()).data | {"name": "new"}}
    reached = {resolve(url.partition("?")[0]).route for url in found}
    for route, _ in routes(get_resolver().url_patterns):
        if route not in reached:
            # One that this cannot make an address of fails here, and needs its own above.
            url = "/" + re.sub(r"\(\?P<app_label>.*?\)", "autopop", route).removesuffix("$")
            url = re.sub(r"\(\?P<.*?\)|<.*?>", str(OURS), url)
            assert url.startswith("/admin/") or resolve(url).route == route
            found[url] = {}
    return found


def walk(client, addresses, *, methods, hidden, may_write=lambda url, method: False):
    """The requests that were let in. No answer has hidden text, and only those that may write change data."""
    before, admitted = contents(), set()
    for url, bodies in addresses.items():
        match, is_api = resolve(url.partition("?")[0]), url.startswith(("/api/", "/v1/"))
        is_open = (match.url_name or match.route) in PUBLIC | OWN_ACCOUNT
        # Django's admin has one guard for all its hundreds of addresses and all methods.
        for method in ["POST"] if url.startswith("/admin/") else methods(is_api):
            if may_write(url, method) or (match.url_name, method) == ("sign_out", "POST"):
                continue
            body = bodies.get(method, {})
            if is_api or method != "POST":
                response = client.generic(method, url, json.dumps(body), "application/json")
            else:
                response = client.post(url, body)
            answer = f"{response.getvalue().decode()} {response.headers}"
            assert response.status_code < 500, (method, url)
            assert [text for text in hidden if text in answer] == [], (method, url)
            is_sent_away = re.match("/(sign-in|admin/(login|$))", response.get("Location", ""))
            if response.status_code < 400 and not is_sent_away and not is_open:
                admitted.add((method, url))
    assert contents() == before
    return admitted


def as_person(is_api):
    return ["GET", "POST"] if is_api else METHODS


def as_key(is_api):
    return METHODS if is_api else ["POST"]


def holding(secret):
    return Client(headers={"Authorization": f"Bearer {secret}"})


def scope_needed(url, method):
    if url in OTLP:
        return "ingest" if method == "POST" else None
    for verb, path, details in OPERATIONS.values():
        if verb == method and re.fullmatch(
            re.sub(r"\\{.*?}", "[^/+]+", re.escape(f"/api/v1{path}")), url.partition("?")[0]
        ):
            return details["x-key-scope"]
    return None


def test_a_stranger_and_an_outsider_get_nothing_and_a_key_opens_no_page(
    addresses, api_addresses, team, globex, member
):
    assert walk(Client(), addresses, methods=as_person, hidden=[*OUR_TEXT, THEIR_TEXT]) == set()
    assert walk(member("admin", globex), addresses, methods=as_person, hidden=OUR_TEXT) == set()
    pages = {url: bodies for url, bodies in addresses.items() if url not in api_addresses}
    ours = holding(create_key(team=team, name="Ours"))
    assert walk(ours, pages, methods=as_key, hidden=[*OUR_TEXT, THEIR_TEXT]) == set()


def test_a_revoked_key_gets_nothing(api_addresses, team):
    revoke_key(find_key(secret := create_key(team=team, name="Revoked")))
    assert walk(holding(secret), api_addresses, methods=as_key, hidden=[*OUR_TEXT, THEIR_TEXT]) == set()


def test_a_viewer_reads_just_their_teams_pages_and_changes_nothing(addresses, loop, member):
    viewer = member("viewer")
    admitted = walk(viewer, addresses, methods=as_person, hidden=[THEIR_TEXT, "globex"])
    assert {url for _, url in admitted} < set(loop.urls.values())
    assert {method for method, _ in admitted} == {"GET", "HEAD", "POST"}
    assert OUR_TEXT[0] in viewer.get(loop.urls["row"]).text


@pytest.mark.parametrize("scope", KeyScope.values)
def test_a_key_reaches_just_its_scope_in_its_own_team(api_addresses, team, globex, scope):
    def is_allowed(url, method):
        needed = scope_needed(url, method)
        return needed is not None and scope in (needed, "full")

    def may_write(url, method):
        return method != "GET" and scope != "read" and is_allowed(url, method)

    ours = holding(create_key(team=team, name="Ours", scope=scope))
    admitted = walk(ours, api_addresses, methods=as_key, hidden=[THEIR_TEXT, "globex"], may_write=may_write)
    assert {request for request in admitted if not is_allowed(*request[::-1])} == set()
    assert (("GET", "/api/v1/datasets/cases/rows") in admitted) == (scope != "ingest")

    def is_of_ours(url):
        return re.search(rf"/(bot|cases|polite|service|{OURS})\b", url)

    theirs = holding(create_key(team=globex, name="Theirs", scope=scope))
    admitted = walk(
        theirs,
        api_addresses,
        methods=as_key,
        hidden=OUR_TEXT,
        may_write=lambda url, method: may_write(url, method) and not is_of_ours(url),
    )
    assert {url for _, url in admitted if is_of_ours(url)} == set()
