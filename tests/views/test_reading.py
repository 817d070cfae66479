import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.html import escape

from autopop.datasets.rows import add_rows, edit_row
from autopop.models import RowOrigin, Rule, Source, Trigger
from autopop.runs.queueing import start_run
from autopop.teams.keys import create_key
from autopop.templatetags.cells import cell, preview
from autopop.templatetags.ui import percent
from autopop.traffic.sources import save_source
from tests.helpers.chats import chat
from tests.helpers.pages import text

MARKUP = "\"'><xmp>{{ 7 }}"

# Counting is fine where it stops at a limit. OFFSET 0 skips nothing, and only guides the planner.
UNBOUNDED = re.compile(r"OFFSET (?!0\b)|COUNT\(\*\)(?! FROM \(.* LIMIT \d+\) subquery$)")


def listed(response):
    return [session.external_id for session in response.context["page"].items]


def test_users_text_stays_text_on_every_page(
    loop, owner, team, dataset, send, drain, make_evaluator, make_config
):
    make_config(dataset, make_evaluator("odd", text=MARKUP), name="odd")
    packed = json.dumps({MARKUP: [MARKUP]})
    extras = {"name": MARKUP, "model": MARKUP, "error": MARKUP, "tags": [MARKUP], "context": [MARKUP]}
    messages = [
        {"role": "system", "content": MARKUP},
        {"role": "user", "content": MARKUP},
        {"role": "assistant", "tool_calls": [{"name": MARKUP, "arguments": packed}]},
        {"role": "tool", "content": packed, **extras},
        {"role": "assistant", "content": MARKUP, **extras},
    ]
    send(MARKUP, messages, user=MARKUP, tags=[MARKUP], metadata={MARKUP: MARKUP})
    add_rows(dataset=dataset, rows=[({MARKUP: MARKUP, "items": 1}, MARKUP)], origin=RowOrigin.API)
    drain()
    Rule.objects.update(filter=MARKUP, mapping={MARKUP: MARKUP}, last_error=MARKUP)
    create_key(team=team, name=MARKUP)

    things = [*dataset.rows.all(), *team.runs.all(), *loop.session.source.sessions.all()]
    urls = [
        *loop.urls.values(),
        *(thing.get_absolute_url() for thing in things),
        f"{loop.urls['source']}?{MARKUP}",
    ]
    pages = {url: page.text for url in urls if "text/html" in (page := owner.get(url))["Content-Type"]}
    assert [url for url, page in pages.items() if "<xmp" in page] == []
    assert sum(escape(MARKUP) in page for page in pages.values()) > 12


def test_no_pages_queries_grow_with_its_data(
    loop, owner, team, dataset, send, drain, make_rule, make_config, make_evaluator
):
    def count(url):
        with CaptureQueriesContext(connection) as queries:
            owner.get(url)
        assert [query["sql"] for query in queries if UNBOUNDED.search(query["sql"])] == [], url
        return len(queries)

    del loop.urls["session_rules"]  # it asks about each rule, but only about ten at once
    send("s2", chat("a", "b"))  # so that the row has a neighbour, and the snapshot a change
    drain()
    start_run(config=loop.config, type="full", trigger=Trigger.MANUAL)  # so that no list of runs is empty
    drain()
    before = {name: count(url) for name, url in loop.urls.items()}
    for name in "abc":
        make_rule(dataset=dataset, name=name, source=save_source(Source(team=team, name=name)))
        make_config(make_rule("session", name=name).dataset)
        make_config(dataset, make_evaluator(name), team.evaluators.get(name="polite"), name=name)
        create_key(team=team, name=name)
        send(name, chat("a", "b", "c", "d"))
        send("s1", chat(name, name), append=True)
        drain()
        start_run(config=loop.config, type="full", trigger=Trigger.MANUAL)
        drain()
    urls = loop.urls | {"run": team.runs.latest("pk").get_absolute_url()}
    assert {name: count(url) for name, url in urls.items()} == before


def test_sessions_page_newest_first_and_keep_their_filter(owner, source, send):
    for number in range(60):
        send(f"s{number}", chat(f"Question {number}", "Yes"), tags=["a&b"] if number else [])
    first = owner.get(source.get_absolute_url(), {"filter": "tags__any=a%26b"}, follow=True)
    assert first.redirect_chain == [("/t/acme/sources/bot/?tags__any=a%26b", 302)]
    assert "Question 59" in first.text
    second = owner.get(source.get_absolute_url() + re.search(r'rel="next" href="(.+?)"', text(first))[1])
    assert listed(first) + listed(second) == [f"s{number}" for number in range(59, 0, -1)]
    assert 'value="tags__any=a%26b"' in second.text


@pytest.mark.parametrize("query", ["tag__any=refund", "output__regex=(", "tokens__gt=many", "user__eq=%00"])
def test_a_bad_filter_says_so_and_lists_nothing(query, loop, owner):
    page = owner.get(f"{loop.urls['source']}?{query}")
    assert page.context["builder"].problems[0] in text(page)
    assert "Where is my refund?" not in page.text


def test_a_bad_cursor_offers_the_first_page(loop, owner):
    page = owner.get(loop.urls["dataset"], {"cursor": "nonsense"})
    assert page.status_code == 400
    assert "does not belong to this list" in page.text


def test_run_history_filters_and_never_ignores_a_bad_value(loop, owner):
    for query, found in [("type=delta&dataset=cases", [loop.run]), ("type=full", []), ("status=odd", [])]:
        assert owner.get(f"{loop.urls['runs']}?{query}").context["page"].items == found


def test_the_badge_counts_the_evaluators_that_run_by_themselves(owner, dataset, make_config, make_evaluator):
    a, b, c = map(make_evaluator, "abc")
    make_config(dataset, c, name="by-hand", auto_run_on_append=False)
    assert "Auto-eval: off" in owner.get("/t/acme/datasets/").text
    make_config(dataset, a, b)
    assert "Auto-eval: on (2 evals)" in owner.get("/t/acme/datasets/").text


def test_scores_show_beside_their_row_and_its_session(loop, owner):
    for name in ("dataset", "row", "session"):
        assert re.search(r"polite</span> <b[^>]*>pass<", owner.get(loop.urls[name]).text)


def test_a_run_shows_the_row_as_it_saw_it(loop, owner):
    edit_row(loop.row, changes={"output": "Rewritten"})
    assert "Rewritten" in owner.get(loop.urls["row"]).text
    for name in ("run", "row_version"):
        page = owner.get(loop.urls[name]).text
        assert "So sorry" in page
        assert "Rewritten" not in page


def test_a_refresh_does_not_use_up_another_tabs_message(owner):
    owner.post("/t/acme/sources/+new", {"name": "a"})
    owner.get("/t/acme/", headers={"HX-Request": "true"})
    assert "Saved a." in owner.get("/t/acme/").text


def test_cells_read_as_text_and_chats_and_not_as_json():
    assert cell(chat("Hi", "Hello")).count('class="bubble"') == 2
    assert preview(chat("Hi", "Hello")) == "User: Hi, Assistant: Hello"
    assert "{" not in cell({"results": ['{"seat": "4A"}']})
    assert escape('{"exactly":  1}') in cell('{"exactly":  1}')
    assert "pilot" in cell([{"role": "pilot", "content": 3}])
    assert preview(0) == "0"
    assert preview(False) == "false"
    assert len(preview("x" * 10_000)) == 241


def test_a_rate_is_never_rounded_to_all_or_none():
    assert [percent(share) for share in (0, 0.0001, 0.5, 0.9999, 1)] == [
        "0%",
        "<0.1%",
        "50%",
        ">99.9%",
        "100%",
    ]
