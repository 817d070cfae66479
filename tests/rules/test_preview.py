"""Previews of a rule, and explanations of what it did with a session."""

from autopop.datasets.rows import delete_rows
from autopop.models import Row, Rule
from autopop.rules import cursor, editing
from autopop.rules.preview import preview
from tests.helpers.chats import chat
from tests.helpers.rules import both_modes, places


@both_modes
def test_the_explanation_follows_a_session_through_each_place(mode, make_rule, send, drain):
    send("old", chat("q", "a"), tags=["x"])
    rule = make_rule(mode, filter="tags__any=x", quiet_seconds=60)
    seen = places(rule, "old")
    for update in ({}, {"messages": chat("q", "a")}, {"tags": ["x"]}):
        send("s", **update)
        drain()
        seen += places(rule, "s")
    editing.pause(rule)
    seen += places(rule, "s")
    editing.resume(rule)
    drain(after=60)
    seen += places(rule, "s")
    delete_rows(dataset=rule.dataset, rows=Row.objects.all())
    seen += places(rule, "s")
    assert seen == ["before_rule", "not_ready", "no_match", "waiting", "held", "in_row", "deleted"]


def test_a_preview_gives_a_daily_rate_and_overlaps(make_rule, send):
    for day, answer in enumerate("aabba", start=1):
        send(f"s{day}", chat("q", answer), started_at=f"2026-03-0{day}T00:00:00Z")
    other = make_rule(filter="output__eq=a")
    found = preview(Rule(dataset=other.dataset, source=other.source, mode="message"))
    assert found.looked_at == 5
    assert found.rows == 5
    assert found.rows_per_day == 1.25
    assert found.overlaps == [(other, 3)]


def test_a_preview_reads_a_sample_and_not_a_whole_batch(make_rule, send, monkeypatch):
    monkeypatch.setattr(cursor, "SAMPLE_SESSIONS", 2)
    for name in "abc":
        send(name, chat("q", name))
    found = preview(make_rule())
    assert found.looked_at == 2
    assert found.is_everything is False
