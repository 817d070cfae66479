"""A rule's page, its backfills and its alerts."""

import re
from datetime import UTC, datetime

import pytest
from django.template.loader import render_to_string
from django.utils.html import strip_tags

from autopop.models import Rule
from autopop.rules import backfills
from autopop.rules.editing import save_rule
from tests.helpers.chats import chat
from tests.helpers.pages import text


def words(html):
    return " ".join(strip_tags(html).split())


def read(client, url, **query):
    return words(text(client.get(url, query)))


@pytest.fixture
def rule(make_rule, dataset, send):
    """A rule with two matches from before it."""
    for name in "ab":
        send(name, chat(name, name))
    return make_rule(dataset=dataset)


@pytest.fixture
def url(rule):
    return rule.get_absolute_url()


def test_a_filter_reads_as_words():
    query = 'tags__any=a,"b, c"&error__exists=no&or1.metadata.plan__eq=pro'
    context = {"filter": query, "request": {"team": None}}
    assert words(render_to_string("components/filter_words.html", context)) == (
        "Tags is any of a, b, c and Error is absent or Metadata plan is pro"
    )


def test_past_matches_are_offered_and_added_once(owner, url, dataset, drain):
    assert "past-matches" in owner.get(url, {"new": 1}).text
    assert "Also add the 2 past matches" in read(owner, f"{url}backfills/+count", period="all", offer=1)
    owner.post(f"{url}backfills/+new", {"period": "all"})
    drain()
    assert dataset.rows.count() == 2
    assert "All time Completed 2 2 2 0 0" in read(owner, url)
    assert read(owner, f"{url}backfills/+count", period="all", offer=1) == ""


class TestAddingOneSession:
    @pytest.fixture(autouse=True)
    def added(self, owner, rule, drain):
        backfills.start(rule, session_ids=[rule.source.sessions.first().pk])
        drain()

    def test_it_is_listed_as_one_session(self, owner, url):
        assert "1 chosen session Completed" in read(owner, url)

    def test_the_rule_still_offers_the_rest(self, owner, url):
        assert "past-matches" in owner.get(url).text

    def test_the_dataset_still_offers_the_rest(self, owner, dataset):
        assert "past-matches" in owner.get(dataset.get_absolute_url()).text


def test_sessions_that_an_edit_kept_are_counted_once(owner, url, rule, send):
    send("waits", chat("Hi", "Hello"))
    rule.filter = "tags__any=other"
    save_rule(rule)
    assert "Waiting 1 session that matched before an edit The next" in read(owner, url)


def test_an_estimate_says_so(owner, url, monkeypatch):
    monkeypatch.setattr(backfills, "count", lambda rule: backfills.RowCount(1200, is_exact=False))
    assert "Also add about 1,200 past" in read(owner, f"{url}backfills/+count", period="all", offer=1)
    assert "about 1,200 rows" in read(owner, f"{url}backfills/+count", period="all")


def test_dates_are_whole_days_in_the_readers_zone(owner, url, rule):
    period = {"period": "dates", "since": "2026-03-02", "until": "2026-03-02", "zone": "Asia/Calcutta"}
    owner.post(f"{url}backfills/+new", period)
    assert rule.backfills.values_list("since", "until").get() == (
        datetime(2026, 3, 1, 18, 30, tzinfo=UTC),
        datetime(2026, 3, 2, 18, 30, tzinfo=UTC),
    )


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({}, "Give a first day"),
        ({"since": "2026-03-05", "until": "2026-03-01"}, "must end after it begins"),
        ({"until": "9999-12-31"}, "Give a date from"),
        ({"since": "2026-03-05", "zone": "Nowhere/Land"}, "is not known here"),
    ],
)
def test_a_bad_period_is_explained_and_starts_nothing(owner, url, rule, given, problem):
    assert problem in read(owner, f"{url}backfills/+count", period="dates", **given)
    assert problem in text(owner.post(f"{url}backfills/+new", {"period": "dates", **given}))
    assert not rule.backfills.exists()


def test_a_running_backfill_shows_progress_and_can_be_cancelled(owner, url, dataset, drain):
    page = owner.post(f"{url}backfills/+new", {"period": "7", "since": "left over"}, follow=True).text
    assert "Running 0 of 2" in words(page)
    owner.post(re.search(r'action="([^"]*/cancel)"', page)[1])
    drain()
    assert "Cancelled" in read(owner, f"{url}backfills/")
    assert not dataset.rows.exists()


@pytest.mark.parametrize(("choice", "rows"), [({}, 1), ({"skip_ahead": 1}, 0)])
def test_resuming_says_what_waits_and_catches_up_or_skips(owner, url, dataset, send, drain, choice, rows):
    owner.post(f"{url}pause")
    send("meanwhile", chat("q", "a"))
    drain()
    assert "Resume it first" in text(owner.post(f"{url}run", follow=True))
    assert "1 session new or changed" in read(owner, f"{url}resume")
    owner.post(f"{url}resume", choice)
    drain()
    assert dataset.rows.count() == rows


def test_the_page_says_why_sessions_wait(owner, make_rule, send, drain, monkeypatch):
    url = make_rule(quiet_seconds=60, daily_cap=1).get_absolute_url()
    for name in "abc":
        send(name, chat(name, name), ended=True)
    send("going", chat("q", "a"))
    drain()
    assert "1 session held for the quiet period" in read(owner, url)
    assert "2 sessions held back by the daily cap" in read(owner, url)
    monkeypatch.setattr("autopop.views.rules.MAX_COUNTED", 1)
    assert "Over 1 session held back" in read(owner, url)


def test_run_now_shows_in_the_history_and_its_chart(owner, url, send):
    send("new", chat("q", "a"))
    response = owner.post(f"{url}run", follow=True)
    assert "Rows added: 1." in response.text
    assert "Success 1 1 1 0 0 0" in words(response.text)
    assert [point.values for point in response.context["chart"].listed] == [[1, 0, 0]]


def test_a_rule_disabled_by_errors_is_flagged_until_it_works(owner, url, rule, dataset, send, drain):
    def fail():
        Rule.objects.update(filter="gone__eq=1")
        send(f"s{rule.alerts.count()}", chat("q", "a"))
        for _ in range(3):
            drain(60)

    fail()
    for page in (url, dataset.get_absolute_url(), "/t/acme/alerts/"):
        assert "was disabled after 3 errors" in read(owner, page)
        assert "Alerts 1 open" in read(owner, page)
    assert "Disabled by errors" in read(owner, "/t/acme/datasets/cases/rules/")
    assert "Edit the rule before resuming" in text(owner.post(f"{url}resume", follow=True))

    Rule.objects.update(filter="")
    owner.post(f"{url}resume")
    drain()
    assert "was disabled" not in read(owner, url)
    assert "1 open" not in read(owner, url)


def test_open_alerts_come_first_on_every_page_and_only_to_their_team(owner, team, other_team):
    now = datetime.now(UTC)
    made = [
        team.alerts.create(subject=number, opened_at=now, resolved_at=now if number else None)
        for number in range(52)
    ]
    other_team.alerts.create(subject="theirs", opened_at=now)
    first = owner.get("/t/acme/alerts/").context["page"]
    second = owner.get("/t/acme/alerts/", {"cursor": first.next}).context["page"]
    assert first.items + second.items == [made[0], *reversed(made[1:])]


def test_after_a_backfill_the_rule_does_not_say_that_nothing_was_new(owner, rule, drain):
    def last_runs():
        pages = [rule.get_absolute_url(), "/t/acme/datasets/cases/rules/"]
        return [re.search("Backfilled|Nothing new", read(owner, page))[0] for page in pages]

    owner.post(f"{rule.get_absolute_url()}run")
    assert last_runs() == ["Nothing new"] * 2
    backfills.start(rule)
    drain()
    assert last_runs() == ["Backfilled"] * 2
