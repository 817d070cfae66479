"""Erasure takes an end user's id and words out of stored filters, which then match no more than before."""

from urllib.parse import quote_plus

import pytest
from django.db import transaction

from autopop import filters
from autopop.maintenance import retention
from autopop.maintenance.deletion import delete_rule
from autopop.maintenance.erasure import erase_session, erase_user
from autopop.models import AuditEntry, Backfill
from autopop.rules import backfills
from autopop.rules.editing import save_rule
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding

ANN = "ann.lee@example.com"
ADDRESS = "14 Zebra Lane"
THEIRS = [
    f"user__eq={ANN}",
    f"user__any=bob,{ANN.upper()}",
    f"user__ne={ANN}",
    f"user__none=bob,{ANN}",
    "user__starts_with=ann.lee",
    "user__not_contains=ann.lee",
    r"user__regex=^(bob|ann\.lee@example\.com)$",
    "session__eq=zebra-chat",
    "session__none=zebra-chat",
    f"input__contains={quote_plus(ADDRESS)}",
    f"input__not_contains={quote_plus(ADDRESS)}",
    f"tags__any=refund&or1.metadata.email__eq={ANN}",
    f"metadata.email__all={ANN},other",
    "comment__contains=zebra+stripes+annoy+me",
]


@pytest.fixture
def traffic(send):
    def traffic():
        said = chat(f"Send the refund to {ADDRESS}.", "ann")
        send("zebra-chat", said, user=ANN, tags=["refund"], metadata={"email": ANN, "plan": "enterprise"})
        given = [{"comment": "Zebra stripes annoy me", "user": ANN}]
        send("bobs", chat("Where is my parcel?", "bob"), user="bob", feedback=given)

    return traffic


def matched(source, query):
    found = filters.matching(query, mode="session", among=source.sessions.all())
    return set(found.values_list("external_id", flat=True))


@pytest.mark.parametrize("query", THEIRS)
def test_no_filter_keeps_their_id_or_words(team, source, dataset, make_rule, traffic, drain, query):
    make_rule(filter=query)
    traffic()
    delete_rule(make_rule(name="gone", filter=query))
    backfills.pick(dataset=dataset, source=source, filter=query)
    drain()
    backfills.pick(dataset=dataset, source=source, filter=query)
    erase_user(team, ANN)
    assert columns_holding("ann.lee", r"ann\.lee", "zebra") == []


@pytest.mark.parametrize("query", THEIRS)
def test_a_redacted_filter_matches_nothing_new(team, source, dataset, make_rule, traffic, send, query):
    traffic()
    rule, pick = make_rule(filter=query), backfills.pick(dataset=dataset, source=source, filter=query)
    erase_user(team, ANN)
    send("later", chat(f"I still live at {ADDRESS}", "a"), user=ANN)
    odd = "[erased]"
    send(odd, chat(odd, odd), user=odd, metadata={"email": [odd, "other"]}, feedback=[{"comment": odd}])
    for stored in (rule, pick):
        stored.refresh_from_db()
        assert matched(source, stored.filter) <= matched(source, query)


def test_a_rule_that_leaves_them_out_goes_on_as_before(team, make_rule, send, drain):
    rule = make_rule(filter=f"user__none=tester,{ANN}")
    assert erase_user(team, ANN).rules == ["message-rule/rule"]
    for user in ("tester", ANN, "bob"):
        send(user, chat("q", user), user=user)
    drain()
    assert cells(rule.dataset) == ["bob"]


def test_a_list_keeps_its_other_values(team, make_rule, send, drain):
    rule = make_rule(filter=f'user__any="Lee, Bob",{ANN}')
    erase_user(team, ANN)
    send("s", chat("q", "a"), user="Lee, Bob")
    drain()
    assert cells(rule.dataset) == ["a"]


def test_a_rule_that_can_no_longer_leave_their_words_out_is_paused(team, make_rule, traffic):
    rule = make_rule(filter=f"input__not_contains={quote_plus(ADDRESS)}")
    traffic()
    erase_user(team, ANN)
    rule.refresh_from_db()
    assert not rule.is_enabled


@pytest.mark.parametrize(
    "query", ["input__contains=refund", "tags__any=refund", "metadata.plan__eq=enterprise", "user__eq=bob"]
)
def test_a_rule_keeps_an_ordinary_word_that_only_they_have_used_so_far(team, make_rule, traffic, query):
    rule = make_rule(filter=query)
    traffic()
    erase_user(team, ANN)
    rule.refresh_from_db()
    assert rule.filter == query


def test_words_that_others_have_said_too_stay(team, make_rule, traffic, send):
    traffic()
    send("other", chat("Send the refund to me", "a"))
    rule = make_rule(filter="input__contains=send+the+refund")
    assert erase_user(team, ANN).rules == []
    assert rule.dataset.rules.get().filter == rule.filter


def test_a_name_that_was_copied_from_their_words_goes(team, make_rule, send):
    send("s", chat("I am Zebra Lee", "a"), user="u1")
    make_rule(filter="input__contains=Zebra")
    erase_user(team, "u1")
    assert columns_holding("zebra") == []


def test_a_short_id_is_not_mistaken_for_other_values(team, make_rule, send):
    send("1", chat("q", "a"), user="1", metadata={"tier": 1})
    rule = make_rule(filter="metadata.tier__eq=1&input__contains=1+day&user__ne=12")
    assert erase_user(team, "1").rules == []
    assert rule.dataset.rules.get().filter == rule.filter


def test_the_audit_log_keeps_its_entries(team, make_rule):
    rule = make_rule(filter=f"tags__any=refund&user__eq={ANN}")
    rule.filter = ""
    save_rule(rule)
    erase_user(team, ANN)
    [condition, redacted] = filters.parse(AuditEntry.objects.get(action="rule.changed").before["filter"])
    assert condition.value == "refund"
    assert redacted.name == "user__eq"
    assert redacted.value == "[erased]"


def test_words_are_known_from_rows_after_retention(team, source, dataset, make_rule, traffic, drain):
    make_rule()
    traffic()
    backfills.pick(dataset=dataset, source=source, filter="input__contains=zebra+lane&session__eq=zebra-chat")
    drain()
    with transaction.atomic():
        retention.delete_sessions(source, source.sessions.all())
    erase_user(team, ANN)
    assert columns_holding("zebra") == []


def test_erasing_a_session_leaves_its_users_id(source, dataset, traffic):
    traffic()
    backfills.pick(dataset=dataset, source=source, filter=f"user__eq={ANN}&session__eq=zebra-chat")
    erase_session(source, "zebra-chat")
    assert [each.value for each in filters.parse(Backfill.objects.get().filter)] == [ANN, "[erased]"]


def test_another_teams_filters_stay(other_team, make_rule):
    rule = make_rule(filter=f"user__eq={ANN}")
    erase_user(other_team, ANN)
    assert rule.dataset.rules.get().filter == rule.filter


def test_a_filter_from_before_an_edit_is_redacted_too(team, make_rule, traffic):
    rule = make_rule(filter=f"user__any=bob,{ANN}")
    traffic()
    rule.filter = "tags__any=other"
    save_rule(rule)
    erase_user(team, ANN)
    assert rule.former_filters.get().filter == "user__any=bob,%5Berased%5D"
