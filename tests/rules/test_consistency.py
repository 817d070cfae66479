"""What you preview is what runs."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop import filters
from autopop.models import Session, Source
from autopop.notes.store import add_session_note
from autopop.rules import backfills
from autopop.rules.explain import explain
from autopop.rules.preview import preview
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.sources import save_source
from autopop.traffic.store import store
from tests.helpers import oracle

both_modes = pytest.mark.parametrize("mode", ["message", "session"])
some_sessions = st.lists(oracle.sessions, min_size=5, max_size=8).map(
    lambda sessions: [{"id": f"s{n}", **session} for n, session in enumerate(sessions)]
)
serial = count()


def fresh_source(team):
    return save_source(Source(team=team, name=f"source-{next(serial)}"))


def store_with_notes(source, sessions):
    sent = [{key: value for key, value in session.items() if key != "notes"} for session in sessions]
    store(source_id=source.pk, updates=[SessionUpdate(**session) for session in sent])
    for session in sessions:
        for note in session["notes"]:
            add_session_note(source.sessions.get(external_id=session["id"]), **note)


def rows_of(rule):
    return {(row.session.external_id, row.turn): row.version.cells for row in rule.dataset.current_rows()}


def listed(client, source, query, mode):
    response = client.get(f"{source.get_absolute_url()}?{query}&mode={mode}")
    return {session.external_id for session in response.context["page"].items}


@both_modes
@settings(max_examples=15)
@given(
    sessions=some_sessions,
    filter=st.lists(oracle.conditions(), min_size=1, max_size=3),
    sample_rate=st.sampled_from([1, 1, 0.5]),
)
def test_list_preview_explanation_backfill_and_ingestion_agree_with_an_oracle(
    admin_client, team, make_rule, drain, mode, sessions, filter, sample_rate
):
    source, query = fresh_source(team), filters.unparse(filter)
    rule = {"source": source, "filter": query, "sample_rate": sample_rate}
    live = make_rule(mode, name=f"live-{source.pk}", **rule)
    store_with_notes(source, sessions)
    late = make_rule(mode, name=f"late-{source.pk}", **rule)
    expected = oracle.matches(filter, sessions, mode)
    previewed, counted = preview(late), backfills.count(late)
    backfills.start(late)
    drain()

    rows = rows_of(live)
    assert set(rows) == expected if sample_rate == 1 else set(rows) <= expected
    assert listed(admin_client, source, query, mode) == {session_id for session_id, _ in expected}
    assert {(item.session["external_id"], item.turn) for item in previewed.wanted} == set(rows)
    assert all(rows[each.session["external_id"], each.turn] == each.cells for each in previewed.samples)
    assert rows_of(late) == rows
    assert counted == (len(rows), True)
    for session in sessions:
        explained = {
            each.turn: each for each in explain(live, source.sessions.get(external_id=session["id"]))
        }
        for turn, messages in oracle.units(session, mode).items():
            key, found = (session["id"], turn), explained[turn]
            place = "in_row" if key in rows else "sampled_out" if key in expected else "no_match"
            assert found.matches == (key in expected)
            assert found.status.state == place
            assert found.verdicts == [(each, oracle.holds(each, session, messages)) for each in filter]


@both_modes
@settings(max_examples=6)
@given(sessions=some_sessions, data=st.data())
def test_every_field_and_operator_agrees_with_an_oracle(team, mode, sessions, data):
    source = fresh_source(team)
    store_with_notes(source, sessions)
    if mode == "session":
        among, columns = Session.objects.filter(source=source), ["external_id"]
    else:
        among, columns = (
            filters.candidates(mode).filter(session__source=source),
            ["session__external_id", "turn"],
        )
    for kind in oracle.EVERY_CONDITION:
        condition = data.draw(oracle.conditions(st.just(kind)))
        found = filters.matching(filters.unparse([condition]), mode=mode, among=among).values_list(*columns)
        assert {(*each, None)[:2] for each in found} == oracle.matches([condition], sessions, mode), condition
