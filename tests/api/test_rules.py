import pytest

from autopop.api import sessions
from autopop.db import paging
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store
from tests.helpers.api import CHAT
from tests.helpers.chats import chat

RULE = "/datasets/cases/rules/rule"


@pytest.fixture
def past(send, make_rule, dataset):
    """Three sessions, and then a rule that matches two of them."""
    for day, answer in enumerate(["Sorry", "No", "So sorry"], 1):
        send(f"s{day}", chat("Hi", "Hello", "Refund?", answer), started_at=f"2024-01-0{day}T12:00:00Z")
    return make_rule(dataset=dataset, filter="output__contains=sorry")


def taken(api):
    return sorted((row["session_id"], row["turn"]) for row in api.items("/datasets/cases/rows"))


def test_a_cap_and_skipping_duplicates_can_be_set_and_the_cap_lifted(api, past):
    rule = api("PATCH", RULE, {"daily_cap": 5, "skip_duplicates": True})
    assert rule["daily_cap"] == 5
    assert rule["skip_duplicates"] is True
    assert api("PATCH", RULE, {"daily_cap": None})["daily_cap"] is None
    assert "daily_cap" in api.refusal(422, "PATCH", RULE, {"daily_cap": 0})


class TestAnEditWhileASessionWaits:
    EDIT = {"filter": "output__contains=thanks"}

    @pytest.fixture(autouse=True)
    def waiting(self, past, send):
        send("waits", chat("Refund?", "Sorry"))

    def test_the_preview_counts_it(self, api):
        draft = self.EDIT | {"source": "bot", "replaces": "rule"}
        found = api("POST", "/datasets/cases/rules/+preview", draft, status=200)
        assert found["waiting"] == {"sessions": 1, "is_exact": True}

    def test_the_answer_counts_it(self, api):
        assert api("PATCH", RULE, self.EDIT)["waiting"] == {"sessions": 1, "is_exact": True}

    @pytest.mark.parametrize(("choice", "rows"), [({}, [("waits", 1)]), ({"drop_waiting": True}, [])])
    def test_it_is_taken_unless_it_is_dropped(self, api, drain, choice, rows):
        api("PATCH", RULE, self.EDIT | choice)
        drain()
        assert taken(api) == rows

    def test_it_can_be_dropped_after_the_answer_has_counted_it(self, api, drain):
        api("POST", f"{RULE}/pause", {}, status=200)
        api("PATCH", RULE, self.EDIT)
        api("PATCH", RULE, {"drop_waiting": True, "is_enabled": True})
        drain()
        assert taken(api) == []

    def test_a_bad_filter_is_still_refused(self, api):
        assert "filter" in api.refusal(422, "PATCH", RULE, {"filter": "nothing__eq=1"})


@pytest.mark.parametrize(("body", "chosen"), [({"sessions": ["s1"]}, 1), ({}, None)])
def test_a_backfill_says_how_many_sessions_were_chosen_for_it(api, past, body, chosen):
    api("POST", f"{RULE}/backfill", body, status=202)
    assert [each["chosen_sessions"] for each in api.items("/datasets/cases/backfills")] == [chosen]


def test_a_backfill_adds_what_its_count_said_and_only_once(api, past, drain):
    assert api("GET", f"{RULE}/backfill") == {"rows": 2, "is_exact": True}
    assert api("GET", f"{RULE}/backfill?since=2024-01-02")["rows"] == 1
    for body in ({"since": "2024-01-02"}, b""):
        started = api("POST", f"{RULE}/backfill", body, status=202)
        drain()
        ended = api("GET", f"/backfills/{started['id']}")
        assert started["status"] == "running"
        assert ended["status"] == "completed"
        assert ended["added"] == 1
    assert taken(api) == [("s1", 2), ("s3", 2)]
    backwards = {"since": "2024-01-02", "until": "2024-01-01T00:00:00+02:00"}
    assert "until" in api.refusal(422, "POST", f"{RULE}/backfill", backwards)


def test_a_cancelled_backfill_adds_no_more(api, past, drain):
    started = api("POST", f"{RULE}/backfill", status=202)
    assert api("POST", f"/backfills/{started['id']}/cancel", status=200)["status"] == "cancelled"
    drain()
    assert taken(api) == []


def test_sessions_are_picked_by_id_or_filter_and_never_all_by_oversight(api, past, drain):
    picks, bot = "/datasets/cases/picks", {"source": "bot"}
    api.refusal(422, "POST", picks, bot)
    assert "s9" in api.refusal(422, "POST", picks, bot | {"sessions": ["s1", "s9"]})["sessions"]
    for which in ({"sessions": []}, {"sessions": ["s2"]}, {"filter": "output__contains=so+"}):
        api("POST", picks, bot | which | {"filter_mode": "message"}, status=202)
    drain()
    assert taken(api) == [("s2", 1), ("s2", 2), ("s3", 2)]


def test_an_explanation_follows_a_turn_into_its_row(api, past, make_config, drain):
    make_config(past.dataset)
    before = api("GET", f"{RULE}/explain?session=s1")
    assert [turn["place"] for turn in before["turns"]] == ["no_match", "before_rule"]
    assert before["turn"] == 2
    assert before["place"] == "before_rule"
    assert before["conditions"] == [{"condition": "output__contains=sorry", "group": 0, "holds": True}]
    api("POST", f"{RULE}/backfill", status=202)
    drain()
    after = api("GET", f"{RULE}/explain?session=s1")
    assert after["place"] == "in_row"
    assert after["scores"]["polite"]["passed"] is True
    assert api("GET", f"{RULE}/explain?session=s2")["matches"] is False
    assert "session" in api.refusal(404, "GET", f"{RULE}/explain?session=%00")


def test_a_preview_saves_nothing_and_refuses_what_saving_would(api, past):
    path, draft = "/datasets/cases/rules/+preview", {"source": "bot", "filter": "output__contains=so+"}
    shown = api("POST", path, draft | {"mapping": {"answer": "output"}}, status=200)
    assert shown["samples"] == [{"session_id": "s3", "turn": 2, "cells": {"answer": "So sorry"}}]
    assert shown["looked_at"] == 3
    assert shown["rows"] == 1
    assert shown["overlaps"] == {"rule": 1}
    assert len(api.items("/datasets/cases/rules")) == 1
    for key, bad in {"filter": "tag=x", "mapping": {"a": "[["}, "sample_rate": 2}.items():
        assert key in api.refusal(422, "POST", path, draft | {key: bad})


@pytest.mark.parametrize(("body", "added"), [(b"", 1), ({"skip_ahead": True}, 0)])
def test_a_resumed_rule_catches_up_or_skips_ahead(api, past, send, body, added):
    assert api("POST", f"{RULE}/pause", status=200)["is_enabled"] is False
    send("meanwhile", chat("Refund?", "Sorry"))
    api.refusal(422, "POST", f"{RULE}/run")
    api("POST", f"{RULE}/resume", body, status=200)
    assert api("POST", f"{RULE}/run", status=200)["rows_added"] == added
    assert sum(line["added"] for line in api.items(f"{RULE}/history")) == added


def test_a_search_that_stops_early_loses_nothing(api, source, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    updates = [SessionUpdate(id=str(n), tags=["rare"] if n in (0, 1, 349) else []) for n in range(350)]
    store(source_id=source.pk, updates=updates)
    path = "/sources/bot/sessions?tags__any=rare&limit=2"
    patient = api.pages(path)
    monkeypatch.setattr(sessions, "SEARCH_SECONDS", 0)
    hurried = api.pages(path)
    assert [] in hurried
    assert [] not in patient
    for pages in (patient, hurried):
        assert sorted(session["id"] for page in pages for session in page) == ["0", "1", "349"]


def test_one_past_session_can_be_added_by_a_rule_and_its_rows_found(api, dataset, make_rule, send, drain):
    send("s1", CHAT)
    send("s2", CHAT)
    make_rule(dataset=dataset)
    api("POST", "/datasets/cases/rules/rule/backfill", {"sessions": ["s2"]}, status=202)
    drain()
    made = {"id": dataset.rows.get().pk, "dataset": "cases", "turn": 1}
    assert [api.items(f"/sources/bot/rows?session={name}") for name in ("s1", "s2")] == [[], [made]]
