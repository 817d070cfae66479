import re
from html import unescape
from uuid import uuid4

import pytest

from autopop.db import clock
from autopop.teams.keys import find_key
from autopop.traffic.recipes import exports, recipes
from tests.helpers.chats import chat
from tests.helpers.pages import text

URL = "/t/acme/sources/bot/connect"


def snippets(response):
    return {
        id: unescape(code) for id, code in re.findall(r'<pre id="(.+?)">(.*?)</pre>', response.text, re.S)
    }


def chosen_ways(response):
    return re.findall(r'name="way" value="([^"]+)"[^>]* checked', response.text)


def test_a_new_source_leads_to_connect_which_waits_and_then_links(owner, source, send):
    assert URL in owner.get(source.get_absolute_url()).text
    assert "Waiting for the first conversation…" in text(owner.get(URL))
    send("s1", chat("Hello", "Hi"))
    page = text(owner.get(URL))
    assert source.sessions.get().get_absolute_url() in page
    assert "Waiting for the first" not in page


def test_one_click_makes_one_ingest_key_that_is_shown_once(owner, source, team):
    form = {"form_token": owner.get(URL).context["form"]["form_token"].value()}
    response = owner.post(URL, form)
    secret = response.context["secret"]
    assert find_key(secret).scope == "ingest"
    assert snippets(response)["key"] == secret
    assert "no-store" in response["Cache-Control"]
    assert secret not in owner.post(URL, form).text + owner.get(URL).text
    assert team.api_keys.count() == 1


def test_a_new_key_is_filled_into_every_snippet_that_needs_one(owner, source):
    without_key = snippets(owner.get(URL))
    response = owner.post(URL, {"form_token": uuid4()})
    filled = {id for id, code in snippets(response).items() if response.context["secret"] in code}
    assert filled == {"key"} | {id for id, code in without_key.items() if "AUTOPOP_KEY" in code}


def test_the_page_shows_the_text_that_the_conformance_run_executes(owner, source):
    shown = snippets(owner.get(URL))
    for name, recipe in recipes().items():
        variables = exports(recipe, address="http://testserver", key="$AUTOPOP_KEY", source="bot")
        parts = [shown[f"{name}-{part}"] for part in ("install", "exports", "setup", "turn")]
        assert parts == [recipe.install_command, variables, recipe.setup, recipe.turn]


@pytest.mark.parametrize(
    ("query", "way"),
    [("", "opentelemetry"), ("?way=crewai", "crewai"), ("?way=curl", "curl"), ("?way=x", "opentelemetry")],
)
def test_a_link_can_choose_the_way_to_send(owner, source, query, way):
    assert chosen_ways(owner.get(URL + query)) == [way]


def test_only_an_admin_can_make_a_key(member, source, team):
    editor = member("editor")
    assert "Ask an admin" in text(editor.get(URL))
    assert editor.post(URL, {"form_token": uuid4()}).status_code == 403
    editor.post(URL)
    assert not team.api_keys.exists()


def test_a_source_says_what_it_has_seen_in_spans_and_what_waits(owner, source):
    now = clock.now()
    assert 'id="intake"' not in owner.get(source.get_absolute_url()).text
    source.diagnostics.create(kind="convention", text="OpenInference", count=1200, last_seen_at=now)
    source.diagnostics.create(kind="problem", text="No content was captured.", count=3, last_seen_at=now)
    for due_at in (now, None):
        source.traces.create(trace_id=uuid4(), has_root=False, span_count=1, received_at=now, due_at=due_at)
    for url in (source.get_absolute_url(), URL):
        page = text(owner.get(url))
        for words in ("OpenInference", "1,200", "1 problem", "No content was captured.", "1 trace waiting"):
            assert words in page
