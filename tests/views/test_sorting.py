"""A click on a header sorts a list, and the sort lasts through paging and filters."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.db import paging
from autopop.models import Source
from tests.helpers.chats import chat
from tests.helpers.pages import Controls

SOURCES = "/t/acme/sources/"


def headers(page):
    """The sortable headers, as {label: (aria-sort, link)}."""
    found = re.findall(
        r'aria-sort="(\w+)">(?:<input[^>]*>)?<a class="sort" href="(.*?)">(.*?)</a>', page.text
    )
    return {label: (state, unescape(link)) for state, link, label in found}


def click(client, page, label):
    return client.get(page.request["PATH_INFO"] + headers(page)[label][1])


def walk(client, page, rel):
    """This page, and those that its Next or Previous links lead to."""
    pages = [page]
    while link := re.search(rf'rel="{rel}" href="(.*?)"', pages[-1].text):
        pages.append(client.get(page.request["PATH_INFO"] + unescape(link[1])))
    return pages


def records(*pages):
    return [record for page in pages for record in page.context["page"].items]


@pytest.fixture
def sources(team):
    """Three pages of them, with many ties, and some that have never received anything."""
    start = datetime(2026, 1, 1, tzinfo=UTC)
    return Source.objects.bulk_create(
        Source(
            team=team,
            name=f"s{n * 37 % 110:03}",
            session_count=n % 4,
            last_received_at=start + timedelta(hours=n % 7) if n % 3 else None,
        )
        for n in range(110)
    )


@pytest.mark.parametrize("is_descending", [False, True])
@pytest.mark.parametrize("field", ["name", "session_count", "last_received_at"])
def test_a_sorted_list_pages_forward_and_back_without_gaps(field, is_descending, sources, owner):
    def key(source):
        value = getattr(source, field)
        return value is not None, value, source.pk

    expected = sorted(sources, key=key, reverse=is_descending)
    forward = walk(owner, owner.get(SOURCES, {"sort": f"-{field}" if is_descending else field}), "next")
    assert len(forward) == 3
    assert records(*forward) == expected
    assert records(*reversed(walk(owner, forward[-1], "prev"))) == expected


def test_a_header_says_how_it_is_sorted_and_a_second_click_reverses_it(sources, owner):
    page = owner.get(SOURCES)
    assert headers(page)["Name"][0] == "ascending"
    page = click(owner, page, "Sessions")
    assert headers(page)["Name"][0] == "none"
    assert headers(page)["Sessions"][0] == "descending"
    assert headers(click(owner, page, "Sessions"))["Sessions"][0] == "ascending"


def test_a_new_sort_starts_from_the_first_page(sources, owner):
    last = walk(owner, owner.get(SOURCES), "next")[-1]
    assert click(owner, last, "Name").context["page"].items[0].name == "s109"


@pytest.mark.parametrize(
    "sort", ["nonsense", "-", "--name", "name,id", "a.b", "team__name", "\0", "revision"]
)
def test_an_unknown_sort_and_a_page_size_are_ignored(sort, sources, owner):
    assert records(owner.get(SOURCES, {"sort": sort, "per_page": 1000})) == records(owner.get(SOURCES))


def test_a_cursor_from_another_sort_is_refused(sources, owner):
    cursor = owner.get(SOURCES).context["page"].next
    assert owner.get(SOURCES, {"sort": "last_received_at", "cursor": cursor}).status_code == 400


def test_every_header_sorts_both_ways_with_no_offset(loop, owner, team):
    now = datetime.now(UTC)
    team.alerts.create(subject="one", opened_at=now)
    team.channels.get().deliveries.create(event="test", created_at=now, due_at=now)
    team.invitations.update(expires_at=now + timedelta(days=1))
    clicked = set()
    with CaptureQueriesContext(connection) as queries:
        for name, url in loop.urls.items():
            page = owner.get(url)
            for label in {} if page.streaming else headers(page):
                once = click(owner, page, label)
                states = {headers(each)[label][0] for each in (once, click(owner, once, label))}
                assert states == {"ascending", "descending"}, (name, label)
                clicked.add(name)
    assert clicked >= {"sources", "source", "datasets", "dataset", "rules", "rule", "runs", "members", "keys"}
    assert [query["sql"] for query in queries if re.search("OFFSET [1-9]", query["sql"])] == []


def test_a_list_pages_by_a_count_of_related_records(team, make_rule, owner):
    busiest = make_rule().dataset
    for number in range(51):
        team.datasets.create(name=f"d{number}", mode="session")
    listed = records(*walk(owner, owner.get("/t/acme/datasets/", {"sort": "rule_count"}), "next"))
    assert len(set(listed)) == 52
    assert listed[-1] == busiest


def test_sessions_stay_oldest_first_through_a_search_and_its_pages(owner, source, send):
    for number in range(60):
        send(f"s{number}", chat("Hi", "Yes"), tags=["a"] if number else [])
    page = click(owner, owner.get(source.get_absolute_url()), "Started")
    form = Controls(re.search(r'(?s)id="as-text">.*?</form>', page.text)[0]).data.dict()
    found = owner.get(source.get_absolute_url(), form | {"filter": "tags__any=a"}, follow=True)
    forward = walk(owner, found, "next")
    assert [each.external_id for each in records(*forward)] == [f"s{number}" for number in range(1, 60)]
    assert records(walk(owner, forward[-1], "prev")[-1]) == records(found)


def test_rows_stay_oldest_first_through_a_search_and_its_pages(owner, dataset, add_outputs):
    ids = add_outputs(dataset, "other", *(f"wanted {number}" for number in range(55)))
    page = click(owner, owner.get(dataset.get_absolute_url(), {"q": "wanted"}), "Row")
    assert [row.pk for row in records(*walk(owner, page, "next"))] == ids[1:]
    assert 'name="sort" value="id"' in re.search(r'(?s)id="row-search".*?</form>', page.text)[0]


@pytest.mark.parametrize(("sort", "words"), [("id", "Searched forward to"), ("-id", "Searched back to")])
def test_a_search_that_runs_out_of_time_says_which_way_it_went(
    sort, words, owner, dataset, add_outputs, monkeypatch
):
    add_outputs(dataset, *map(str, range(150)))
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    page = owner.get(dataset.get_absolute_url(), {"q": "absent", "sort": sort})
    assert words in page.text
    assert page.context["page"].next in re.search(r'href="([^"]*)">keep searching', page.text)[1]


def test_results_sort_by_score_from_their_header(owner, dataset, make_config, add_outputs, drain):
    config = make_config(dataset)
    add_outputs(dataset, "sorry", "no", "sorry again")
    drain()
    page = click(owner, owner.get(config.runs.get().get_absolute_url(), {"outcome": "scored"}), "Score")
    assert [result.score for result in records(page)] == [0, 1, 1]
    assert [result.score for result in records(click(owner, page, "Score"))] == [1, 1, 0]
