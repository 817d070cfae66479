"""What you preview is what runs."""

from collections import Counter
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop import filters
from autopop.analysis import rule_previews
from autopop.models import Session, Source
from autopop.notes.store import add_session_note
from autopop.rules import backfills
from autopop.rules.explain import explain
from autopop.rules.preview import preview
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.sources import save_source
from autopop.traffic.store import store
from tests.helpers import oracle
from tests.helpers.chats import chat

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


# Texts on one line mean the same, and the first two of them have the same words.
MEANINGS = [
    ["I want a refund for my order", "i want a REFUND for my order!", "I would like a refund for my order"],
    ["I do not want a refund for my order"],
    ["How do I reset my password?", "how do I reset my password", "How can I reset my password?"],
    ["返金してください"],
]
questions = st.sampled_from(
    [(meaning, place) for meaning, texts in enumerate(MEANINGS) for place in range(len(texts))]
)
tagged_chats = st.tuples(
    st.lists(questions, min_size=1, max_size=3), st.sets(st.sampled_from("abc"), max_size=2)
)


def expected_places(chats, mode, *, threshold, group_rows):
    """What the manual says becomes of each session or turn."""
    seen, sizes, found = set(), Counter(), {}
    for number, (asked, tags) in enumerate(chats):
        for turn, (meaning, place) in enumerate(asked, 1) if mode == "message" else [(None, asked[0])]:
            sense, groups = (meaning, threshold == 1 and place == 2), tags or {None}
            if threshold and sense in seen:
                found[f"s{number}", turn] = "similar"
            elif group_rows and any(sizes[group] >= group_rows for group in groups):
                found[f"s{number}", turn] = "group_full"
            else:
                found[f"s{number}", turn] = "in_row"
                seen.add(sense)
                sizes.update(groups)
    return found


@both_modes
@settings(max_examples=10)
@given(
    chats=st.lists(tagged_chats, min_size=4, max_size=7),
    options=st.sampled_from([(0.9, 2), (0.9, None), (1, 1), (None, 2)]),
    batch=st.integers(1, 7),
)
def test_they_agree_on_what_is_similar_and_which_groups_are_full(
    team, make_rule, drain, mode, chats, options, batch
):
    source, (threshold, group_rows) = fresh_source(team), options
    rule = {
        "source": source,
        "skip_similar": threshold and {"columns": ["input"], "threshold": threshold},
        "max_per_group": group_rows and {"by": "tags", "rows": group_rows},
    }
    live = make_rule(mode, name=f"live-{source.pk}", **rule)
    for number, (asked, tags) in enumerate(chats):
        texts = [text for meaning, place in asked for text in (MEANINGS[meaning][place], "Sorry.")]
        store(
            source_id=source.pk,
            updates=[SessionUpdate(id=f"s{number}", messages=chat(*texts), tags=sorted(tags))],
        )
        if number % batch == 0:
            drain()
    late = make_rule(mode, name=f"late-{source.pk}", **rule)
    rule_previews.query(late).read()
    drain()
    previewed = rule_previews.query(late).answer()
    backfills.start(late)
    drain()

    expected = expected_places(chats, mode, threshold=threshold, group_rows=group_rows)
    names, rows = dict(source.sessions.values_list("pk", "external_id")), rows_of(live)
    assert set(rows) == {key for key, place in expected.items() if place == "in_row"}
    assert rows_of(late) == rows
    assert ({(names[pk], turn) for pk, turn in previewed.kept}, previewed.rows) == (set(rows), len(rows))
    for each in (live, late):
        each.refresh_from_db()
        explained = {
            (session.external_id, found.turn): found.status
            for session in source.sessions.all()
            for found in explain(each, session)
        }
        assert {key: status.state for key, status in explained.items()} == expected
        for pair in previewed.comparisons:
            assert explained[names[pair.item[0]], pair.item[1]].similarity == (
                pair.similarity if pair.is_skipped else None
            )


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
