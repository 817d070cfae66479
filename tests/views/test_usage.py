import re
from datetime import timedelta

import pytest

from autopop.analysis import reports
from autopop.db import clock
from tests.helpers.chats import turn
from tests.helpers.pages import text


@pytest.fixture
def page(owner, source):
    return lambda query="": owner.get(f"{source.get_absolute_url()}usage?{query}")


def days_ago(days):
    return clock.now() - timedelta(days=days)


def values(response, name):
    [chart] = [each for each in response.context["charts"] if each.id == f"usage-{name}"]
    return [point.values for point in chart.points]


def test_the_charts_have_a_point_for_each_day_of_the_period(send, page):
    send("s", turn("a", at=days_ago(9)) + turn("b", at=days_ago(2), cost=0.004) + turn("c", at=days_ago(2)))
    response = page("days=7")
    assert values(response, "turns") == [[0], [0], [0], [0], [2], [0], [0]]
    assert values(response, "cost") == [[None]] * 4 + [[0.004]] + [[None]] * 2


def test_turns_dated_far_from_the_rest_do_not_stretch_the_charts(send, page):
    for number, at in enumerate(["1970-01-01T00:00", days_ago(14), days_ago(0), "8000-01-01T00:00"]):
        send(f"s{number}", turn(at=at))
    assert values(page("by=week&days=all"), "turns") == [[1], [0], [1]]


@pytest.mark.parametrize("at", ["1901-01-01T00:00", "8999-12-31T00:00"])
def test_a_source_with_only_odd_dates_still_has_a_chart(send, page, at):
    send("s", turn(at=at))
    assert values(page("days=all"), "turns") == [[1]]


def test_days_are_in_the_readers_zone(send, page, owner):
    send("s", turn(at="2026-03-01T23:30"))
    owner.cookies["zone"] = "Asia/Tokyo"
    assert [group.key for group, _ in page("days=all").context["lines"]] == ["2026-03-02"]


def test_a_cost_names_its_currency_and_the_turns_that_it_leaves_out(send, page, settings):
    settings.CURRENCY = "EUR"
    send("s", turn("a", cost=1.5) + turn("b"))
    assert re.search(r"1\.50 EUR.*No cost for 1 turn\b", text(page("days=all")), re.DOTALL)


@pytest.mark.parametrize("by", ["day", "week", "model", "metadata.plan"])
def test_each_group_links_to_just_its_sessions(send, page, owner, by):
    send("s1", turn(at="2026-03-02T12:00", model="a&b", cost=1), metadata={"plan": "50% + more"})
    send("s2", turn(at="2026-02-02T12:00"))
    found = [owner.get(url).context["page"].items for _, url in page(f"by={by}&days=all").context["lines"]]
    assert [[session.external_id for session in sessions] for sessions in found] == [["s1"], ["s2"]]


def test_users_text_stays_text(send, page):
    send("s", turn(), metadata={"<b>key": "<b>value"})
    shown = page("by=metadata.<b>key&days=all").text
    assert "&lt;b&gt;value" in shown
    assert not re.search("<b>(key|value)", shown)


def test_an_empty_source_says_to_connect_an_app(page):
    assert "Connect your app" in text(page())


def test_an_empty_period_offers_all_time(send, page):
    send("s", turn(at=days_ago(40)))
    assert 'href="?days=all"' in text(page())


def test_traffic_with_no_costs_says_what_to_send(send, page):
    send("s", turn())
    assert "No turn has a cost. Send" in text(page("days=all"))


@pytest.mark.parametrize("query", ["by=user", "days=0"])
def test_a_bad_address_is_refused(page, query):
    assert page(query).status_code == 400


def test_a_large_source_is_summed_by_a_worker(send, page, drain, monkeypatch):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    send("s", turn(at=days_ago(1), cost=1.5))
    assert "Working out the figures" in text(page())
    drain()
    assert "1.50 USD" in text(page())


def test_a_message_shows_its_tokens_and_cost(send, owner, source):
    send("s", turn(input_tokens=1000, output_tokens=100, model="gpt-4o"))
    shown = text(owner.get(source.sessions.get().get_absolute_url()))
    assert re.search(r"1,100 tokens \(1,000 in, 100 out\)</span>\s*<span>0\.0035 USD", shown)
