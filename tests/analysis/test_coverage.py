"""A dataset's coverage of its sources' topics, and filling its gaps."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.analysis import reports
from autopop.db import clock, queue
from autopop.maintenance import retention
from autopop.models import Session, Source, TopicJob
from autopop.topics import editing
from autopop.traffic.sources import save_source
from tests.helpers.chats import cells, chat, turns
from tests.helpers.pages import text
from tests.helpers.topics_by_hand import add_topics, add_vector

PATH, TAB = "/datasets/cases/coverage", "/t/acme/datasets/cases/coverage/"
HEADLINE = "of last week's conversations are about things with no row here"


def give_topics(source, send):
    """Two conversations about refunds, one each about invoices and parcels, and one with no topic."""
    made = add_topics(source, lambda *args, **fields: send(*args, source=source, **fields))
    Source.objects.filter(pk=source.pk).update(topics=True)
    for session in source.sessions.exclude(topic=None):
        add_vector(session)
    return made


@pytest.fixture
def work(drain):
    """Runs every task but the one that would replace the stored topics."""
    tasks = [task for task in vars(queue).values() if isinstance(task, queue.Task)]
    return lambda: drain(only=[task for task in tasks if task != queue.FIND_TOPICS])


@pytest.fixture
def rule(dataset, make_rule):
    return make_rule(dataset=dataset, filter="input__contains=invoice", mapping={"asked": "input"})


@pytest.fixture
def topics(rule, source, send, work):
    made = give_topics(source, send)
    work()
    return made


def gap_sizes(api):
    return {gap["name"]: gap["conversations"] for gap in api("GET", PATH)["gaps"]}


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "by a worker"])
def test_the_share_in_gaps_is_given_with_what_has_no_topic(
    topics, dataset, add_outputs, api, owner, work, monkeypatch, most_inline
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    add_outputs(dataset, "By hand", "Imported")
    api("POST", "/datasets/cases/picks", {"source": "bot", "sessions": ["other"]}, status=202)
    work()
    assert (HEADLINE in owner.get(f"{TAB}line").text) == bool(most_inline)
    work()
    line, page = text(owner.get(f"{TAB}line")), text(owner.get(TAB))
    assert f"60% {HEADLINE}" in line
    assert "(1 conversation and 3 rows with no topic)" in line
    assert "3 of 5 conversations" in page
    assert "2 rows have no stored conversation" in page
    assert "I want my money back." in page
    found = api("GET", PATH)
    assert (found["uncovered_share"], found["unassigned"], found["covered_topics"]) == (0.6, 1, 1)
    assert (found["rows_without_conversation"], found["rows_without_topic"]) == (2, 1)
    assert [(gap["name"], gap["share"]) for gap in found["gaps"]] == [("refunds", 0.4), ("parcels", 0.2)]


def test_one_click_fills_a_gap_with_the_rules_mapping(topics, dataset, owner, api, work):
    owner.post(f"{TAB}gaps/{topics.refunds.pk}/fill")
    owner.post(f"{TAB}gaps/{topics.refunds.pk}/fill")
    work()
    assert cells(dataset, "asked") == ["Send me the invoice.", "Where is my refund?", "I want my money back."]
    assert "Added 2 rows" in text(owner.get(TAB))
    assert gap_sizes(api) == {"parcels": 1}


@pytest.mark.parametrize(("mode", "rows"), [("message", 3), ("session", 1)])
def test_a_long_conversation_gives_its_opening_turns_or_one_row(
    source, send, make_rule, api, work, mode, rows
):
    dataset = make_rule(mode, filter="tags__any=never").dataset
    parcels = give_topics(source, send).parcels
    send("parcels-0", turns(10), append=True)
    api("POST", f"/datasets/{dataset}/coverage/fill", {"topic": parcels.pk}, status=202)
    work()
    assert dataset.current_rows().count() == rows


def test_examples_are_typical_varied_and_answered(topics, source, send, api):
    added = {
        "unanswered": ([1, 0, 0], 0.99),
        "centre": ([1, 0, 0], 0.98),
        "same-words": ([0, -1, 0], 0.975),
        "nearly-the-same": ([1, 0.01, 0], 0.97),
        "one-way": ([1, 1, 0], 0.96),
        "other-way": ([1, 0, 0.9], 0.95),
        **{f"outlier-{number}": ([-1, 0, 0], 0.5) for number in range(4)},
    }
    topic = source.topic_set.create(name="returns", parent=topics.billing)
    for name, (vector, similarity) in added.items():
        send(name, chat(name) if name == "unanswered" else chat(name, "Yes."))
        source.sessions.filter(external_id=name).update(topic=topic)
        digest = -1 if name in ("centre", "same-words") else None
        add_vector(source.sessions.get(external_id=name), vector, similarity=similarity, digest=digest)
    examples = api("GET", PATH)["gaps"][0]["examples"]
    assert [each["session_id"] for each in examples] == ["centre", "one-way", "other-way"]


def test_the_api_lists_every_gap_and_gives_the_largest_examples(topics, api):
    largest, other = api("GET", f"{PATH}?with_examples=1")["gaps"]
    assert (len(largest["examples"]), other["examples"]) == (2, None)
    assert "with_examples" in api.refusal(422, "GET", f"{PATH}?with_examples=-1")


def test_an_example_shows_where_an_identifier_was(topics, send, api):
    send("parcels-0", chat("Has TW-48213 shipped to ann@example.com yet?", "No."), append=True)
    [example] = api("GET", PATH)["gaps"][1]["examples"]
    assert example["text"] == "My parcel is late. Has … shipped to … yet?"


def test_a_deleted_row_opens_its_gap_and_is_not_offered_again(topics, dataset, api, owner):
    api("DELETE", f"/datasets/cases/rows/{dataset.rows.get().pk}")
    assert gap_sizes(api) == {"refunds": 2, "invoices": 1, "parcels": 1}
    assert f'id="fill-{topics.invoices.pk}"' not in owner.get(TAB).text
    assert "topic" in api.refusal(422, "POST", f"{PATH}/fill", {"topic": topics.invoices.pk})


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "by a worker"])
def test_merged_renamed_and_regrouped_topics_are_followed(
    topics, source, api, owner, monkeypatch, most_inline
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    assert gap_sizes(api) == {"refunds": 2, "parcels": 1}
    editing.merge(topics.parcels, into=topics.refunds.pk)
    editing.rename(topics.refunds, "money")
    assert "parcels" not in owner.get(TAB).text
    assert gap_sizes(api) == {"money": 3}
    assert len(api("GET", PATH)["gaps"][0]["examples"]) == 3
    assert api("POST", f"{PATH}/fill", {"topic": topics.parcels.pk}, status=202)["total"] == 3
    topics.refunds.sessions.update(topic=topics.invoices)
    gone = topics.refunds.pk
    topics.refunds.delete()
    assert gap_sizes(api) == {}
    assert "no longer found" in owner.post(f"{TAB}gaps/{gone}/fill", follow=True).text


def test_only_a_narrow_topic_of_the_team_can_be_filled(topics, api, other_team):
    theirs = save_source(Source(team=other_team, name="bot")).topic_set.create(name="theirs")
    assert "narrow" in api.refusal(422, "POST", f"{PATH}/fill", {"topic": topics.billing.pk})["topic"]
    assert "no such" in api.refusal(422, "POST", f"{PATH}/fill", {"topic": theirs.pk})["topic"]


def test_the_week_ends_with_the_newest_conversation_but_an_old_row_covers(topics, source, api, owner):
    now = clock.now()
    source.sessions.update(started_at=now - timedelta(days=100))
    source.sessions.filter(external_id="invoices-0").update(started_at=now - timedelta(days=200))
    source.sessions.filter(external_id="refunds-0").update(topic=topics.invoices)
    source.sessions.filter(external_id="parcels-0").update(started_at=now - timedelta(days=107))
    source.sessions.filter(external_id="other").update(started_at=now + timedelta(days=400))
    assert gap_sizes(api) == {"refunds": 1}
    assert "50% of the conversations in the week to" in text(owner.get(TAB))


def test_several_sources_are_summed_and_one_without_topics_is_named(
    topics, team, dataset, make_rule, send, api, owner, member, work
):
    second = save_source(Source(team=team, name="second"))
    make_rule(
        dataset=dataset, name="second", source=second, filter="tags__any=never", mapping={"a": "output"}
    )
    assert "in 1 of 2 sources" in text(owner.get(f"{TAB}line"))
    assert "An editor can switch them on" in member("viewer").get(TAB).text
    assert "Finding the topics of" in owner.post(f"{TAB}sources/second/switch", follow=True).text
    TopicJob.objects.update_or_create(source=second, defaults={"error": "No model."})
    assert "No model. Until it works, its conversations are not compared" in text(owner.get(TAB))
    assert [(each["status"], each["is_compared"]) for each in api("GET", PATH)["sources"]][1] == (
        "failed",
        False,
    )

    theirs = give_topics(second, send)
    found = api("GET", PATH)
    assert (found["uncovered"], found["conversations"]) == (7, 10)
    api("POST", f"{PATH}/fill", {"topic": theirs.parcels.pk}, status=202)
    work()
    assert dataset.current_rows().last().version.cells == {"a": "So sorry."}


def test_rows_give_a_dataset_its_sources_when_it_has_no_rule(topics, api, owner):
    api("DELETE", "/datasets/cases/rules/rule")
    assert gap_sizes(api) == {"refunds": 2, "parcels": 1}
    api("PATCH", "/sources/bot", {"topics": False})
    found = api("GET", PATH)
    assert (found["uncovered_share"], found["gaps"], found["rows_without_topic"]) == (None, [], 1)
    assert not owner.get(f"{TAB}line").text.strip()
    api("DELETE", "/sources/bot")
    assert "no source yet" in owner.get(TAB).text


def test_after_retention_a_row_covers_only_what_it_stands_for(source, dataset, make_rule, send, api, work):
    make_rule(dataset=dataset, skip_duplicates=True, mapping={"input": "input"}, filter="tags__any=kept")
    send("old", chat("Send me the invoice.", "Yes.", "Thanks", "Bye."), tags=["kept"])
    work()
    topics = give_topics(source, send)
    send("parcels-0", chat("Thanks", "Bye."), append=True)
    Session.objects.filter(external_id="old").update(messages_changed_at=clock.now() - timedelta(days=9))
    api("PATCH", "/sources/bot", {"retention_days": 5})
    retention.sweep()
    work()
    assert api("GET", PATH)["rows_without_conversation"] == 2
    assert gap_sizes(api) == {"refunds": 2, "invoices": 1, "parcels": 1}
    send("invoices-0", tags=["kept"])
    send("parcels-0", tags=["kept"])
    work()
    api("DELETE", f"/datasets/cases/rows/{topics.parcels.sessions.get().rows.get().pk}")
    assert gap_sizes(api) == {"refunds": 2, "parcels": 1}


def test_the_datasets_page_reads_no_topic_itself(topics, owner):
    with CaptureQueriesContext(connection) as queries:
        assert f"{TAB}line" in owner.get("/t/acme/datasets/cases/").text
    assert not [query for query in queries if "autopop_topic" in query["sql"]]


def test_a_copied_row_covers_its_conversations_topic(topics, make_dataset, api):
    make_dataset("copies")
    api("POST", "/datasets/cases/rows/copy", {"to": "copies", "all": True}, status=200)
    assert api("GET", "/datasets/copies/coverage") == api("GET", PATH)
