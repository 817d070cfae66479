"""Erasure holds when sources are made, renamed and deleted."""

from datetime import timedelta

import pytest

from autopop.db import clock
from autopop.maintenance.deletion import delete_source
from autopop.maintenance.erasure import erase_session, erase_user
from autopop.models import Session, Source
from autopop.traffic.sources import save_source
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding
from tests.helpers.spans import call, post, skewed

YEARS = 5 * 365 * 24 * 3600


@pytest.fixture
def make_source(team):
    return lambda name, team=team: save_source(Source(team=team, name=name))


@pytest.mark.parametrize("way", ["with its time", "with no time", "as a trace"])
def test_a_source_made_later_leaves_out_an_erased_users_conversations(team, make_source, send, drain, way):
    def send_to(source):
        if way == "as a trace":
            post(source, skewed(call(["u:zebra"], "a:1", user="ann"), -YEARS))
        else:
            started_at = clock.now() - timedelta(hours=1) if way == "with its time" else None
            send("s", chat("zebra", "a"), source=source, user="ann", started_at=started_at)

    send_to(make_source("first"))
    erase_user(team, "ann")
    send_to(make_source("later"))
    drain()
    assert columns_holding("zebra") == []


def test_a_source_made_later_takes_other_conversations(team, other_team, make_source, send):
    send("1", chat("q", "a"), user="ann")
    erase_user(team, "ann")
    later, yesterday = make_source("later"), clock.now() - timedelta(days=1)
    send("1", chat("q", "a"), source=later, user="bob")
    send("2", chat("q", "a"), source=later, user="ann")
    send("1", chat("q", "a"), source=make_source("bot", other_team), user="ann", started_at=yesterday)
    assert Session.objects.count() == 3


@pytest.mark.parametrize("names", [["bot"], ["bot", "renamed"], ["new", "bot"]])
def test_a_session_is_erased_after_its_source_was_made_again(
    source, make_source, make_rule, send, drain, names
):
    make_rule()
    send("s", chat("q", "zebra"))
    drain()
    delete_source(source)
    again = make_source(names[0])
    again.name = names[-1]
    assert erase_session(save_source(again), "s").rows == 1
    drain()
    assert columns_holding("zebra") == []


def test_a_session_with_the_same_id_in_another_deleted_source_stays(
    source, make_source, make_rule, send, drain
):
    rule = make_rule()
    send("1", chat("q", "a"))
    drain()
    delete_source(source)
    erase_session(make_source("other"), "1")
    assert cells(rule.dataset) == ["a"]


def test_an_erased_session_stays_out_of_a_source_that_is_made_again(source, make_source, send):
    erase_session(source, "s")
    delete_source(source)
    send("s", chat("q", "a"), source=make_source("bot"))
    assert not Session.objects.exists()


def test_a_source_that_takes_a_renamed_ones_name_is_another_source(source, make_source, send):
    erase_session(source, "1")
    source.name = "old"
    save_source(source)
    send("1", chat("q", "a"), source=make_source("bot"))
    assert Session.objects.exists()
