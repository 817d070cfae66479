import re

import pytest

from autopop.db import paging
from autopop.models import Backfill, Rule
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store
from autopop.views import sessions
from tests.helpers.chats import chat
from tests.helpers.pages import text

LIST = "/t/acme/sources/bot/"
BOTH = "input__contains=refund&output__contains=sorry"


@pytest.fixture
def chats(send):
    start = {"started_at": "2024-01-01T00:00:00Z"}
    send("together", chat("Hi", "Hello", "Well", "Yes?", "Refund?", "Sorry"), **start)
    send("apart", chat("Refund?", "No", "Why?", "Sorry"), **start)


def listed(response):
    return [session.external_id for session in response.context["page"].items]


def rows(dataset):
    return sorted(dataset.rows.values_list("session__external_id", "turn"))


def test_the_builder_leads_to_the_filters_own_address(owner, chats):
    controls = {"built": 1, "mode": "message", "f.0.field": "user", "f.0.operator": "eq", "f.0.value": "a&b"}
    assert owner.get(LIST, controls).url == f"{LIST}?user__eq=a%26b&mode=message"


def test_within_one_turn_narrows_the_list_and_names_the_turns(owner, chats):
    assert listed(owner.get(f"{LIST}?{BOTH}")) == ["apart", "together"]
    by_turn = owner.get(f"{LIST}?{BOTH}&mode=message")
    assert listed(by_turn) == ["together"]
    assert 'data-label="Turns">3<' in by_turn.text


def test_a_search_that_stops_early_says_so_and_goes_on(owner, source, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    updates = [SessionUpdate(id=str(n), user="rare" if n in (0, 249) else "x") for n in range(250)]
    store(source_id=source.pk, updates=updates)
    pages = [owner.get(f"{LIST}?user__eq=rare")]
    while onward := re.search(r'Searched back to .*href="(.+?)">keep searching', text(pages[-1])):
        pages.append(owner.get(LIST + onward[1]))
    assert len(pages) == 3
    assert sorted(name for page in pages for name in listed(page)) == ["0", "249"]


def test_picking_adds_matching_turns_and_says_what_was_there(owner, chats, source, dataset, drain):
    owner.post(f"{LIST}picks/+new?{BOTH}&mode=message", {"matching": "cases"})
    drain()
    assert rows(dataset) == [("together", 3)]
    together = source.sessions.get(external_id="together")
    owner.post(f"{LIST}picks/+new", {"selected": "cases", "session": together.pk})
    drain()
    assert "Added 2 rows; 1 was already there" in owner.get(LIST).text


@pytest.mark.parametrize("session", [[], ["x"], ["\0"], [10**30]])
def test_an_empty_or_unknown_selection_adds_nothing(owner, chats, dataset, session):
    page = owner.post(f"{LIST}picks/+new", {"selected": "cases", "session": session}, follow=True)
    assert "notice tone-bad" in page.text
    assert not Backfill.objects.exists()


def test_a_pick_can_be_cancelled(owner, chats, dataset, drain):
    assert "0 of 2 sessions read" in owner.post(f"{LIST}picks/+new", {"matching": "cases"}, follow=True).text
    assert (
        "Cancelled"
        in owner.post(f"{LIST}picks/cancel", {"pick": Backfill.objects.get().pk}, follow=True).text
    )
    drain()
    assert rows(dataset) == []


def test_a_rule_from_a_filter_can_start_with_a_new_dataset(owner, chats):
    sent = owner.post(f"{LIST}rules/+new?tags__any=a", {"name": "new", "mode": "session"})
    assert sent.url == "/t/acme/datasets/new/rules/+new?source=bot&filter=tags__any%3Da"


def test_turns_that_fare_alike_are_folded_and_one_click_adds_just_that_session(
    owner, member, chats, source, make_rule, dataset, drain
):
    make_rule(dataset=dataset, filter="output__contains=sorry&or1.tags__any=x")
    url = source.sessions.get(external_id="together").get_absolute_url() + "rules"
    page = text(owner.get(url))
    assert re.findall("<b>(Turn.*?)</b>", page) == ["Turns 1\N{EN DASH}2", "Turn 3"]
    assert re.findall(">(Yes|No)<", page) == ["No", "No", "Yes", "No"]
    assert "<form" not in member("viewer").get(url).text
    owner.post(re.search('action="(.+?)"', page)[1])
    drain()
    assert rows(dataset) == [("together", 3)]
    assert dataset.rows.get().get_absolute_url() in owner.get(url).text


def test_every_rule_is_explained_however_many_there_are(owner, chats, source, make_rule, dataset):
    for number in range(12):
        make_rule(dataset=dataset, name=f"r{number}")
    first = owner.get(source.sessions.first().get_absolute_url() + "rules").text
    second = owner.get(re.search('hx-get="(.+?)"', first)[1]).text
    assert first.count('id="explained-') == 10
    assert len(set(re.findall('id="explained-[0-9]+', first + second))) == Rule.objects.count()


def test_a_search_says_how_many_sessions_match(owner, send, monkeypatch):
    for number in range(5):
        send(f"s{number}", chat("Hi", "Hello"), tags=["odd"] * (number % 2) + ["last"] * (number == 4))
    assert "<b>2 sessions</b> match\n" in owner.get(f"{LIST}?tags__any=odd").text
    assert "<b>1 session</b> matches\n" in owner.get(f"{LIST}?tags__any=last").text

    monkeypatch.setattr(sessions, "PAGE_ITEMS", 1)
    counter = re.search(r'hx-get="([^"]+count[^"]+)"', text(owner.get(f"{LIST}?tags__any=odd")))[1]
    assert "<b>2 sessions</b> match" in owner.get(counter).text
    assert owner.get(f"{counter}&nope=1").status_code == 400
    monkeypatch.setattr(sessions, "MAX_COUNTED", 3)
    assert "<b>1</b> of the newest 3 sessions matches" in owner.get(counter).text
    monkeypatch.setattr(
        sessions.SessionSearch, "narrow", lambda self, among: among.extra(where=["pg_sleep(1) IS NULL"])
    )
    monkeypatch.setattr(sessions, "COUNT_SECONDS", 0.01)
    assert "too slow to count" in owner.get(counter).text


def test_plain_words_are_looked_for_in_what_either_side_said(owner, send):
    for name, said in {"asked": ("R&D 100%", "No"), "told": ("Hi", "r&d 100%"), "other": ("R", "D")}.items():
        send(name, chat(*said))
    assert sorted(listed(owner.get(LIST, {"filter": " r&d 100% "}, follow=True))) == ["asked", "told"]


@pytest.mark.parametrize("typed", [" <b>7 ", "session__eq=<b>7"])
def test_a_session_is_found_by_its_id_but_only_in_its_own_source(typed, owner, source, other_team, send):
    theirs = other_team.sources.create(name=source.name)
    send("other", chat("q", "a"))
    send("<b>7", chat("q", "a"), source=theirs)
    assert "has this id" not in owner.get(LIST, {"filter": typed}, follow=True).text
    send("<b>7", chat("q", "a"))
    address = source.sessions.get(external_id="<b>7").get_absolute_url()
    page = owner.get(LIST, {"filter": typed}, follow=True)
    assert f'has this id: <a href="{address}">&lt;b&gt;7</a>' in page.text
