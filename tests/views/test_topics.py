"""The Topics tab, a topic's page, renaming and merging, and similar conversations."""

from datetime import timedelta

import numpy as np
import pytest

from autopop.analysis import reports, topic_figures
from autopop.db import clock
from autopop.models import SessionVector, Source, TopicJob
from autopop.teams import flags
from autopop.topics import clustering
from tests.helpers.chats import chat
from tests.helpers.pages import switch_off, text
from tests.helpers.topics_by_hand import add_topics

TAB = "/t/acme/sources/bot/topics/"


@pytest.fixture
def topics(source, send):
    return add_topics(source, send)


def lines(response):
    return {each.topic.name: each for each in response.context["table"].data}


def add_vectors(source, **vectors):
    for digest, (name, vector) in enumerate(vectors.items()):
        session = source.sessions.get(external_id=name.replace("_", "-"))
        packed = clustering.pack(clustering.normalised(np.array(vector)))
        fields = {"vector": packed, "found_topic": session.topic, "similarity": vector[0]}
        SessionVector.objects.create(session=session, source=source, digest=digest, **fields)


def test_one_click_switches_topics_on_and_the_tab_shows_progress_and_failure(source, owner):
    assert "Find topics" in owner.get(TAB).text
    assert "Waiting for a worker" in owner.post(f"{TAB}switch", {"topics": "on"}, follow=True).text
    TopicJob.objects.create(source=source, error="The model could not be downloaded.")
    assert "The model could not be downloaded." in owner.get(TAB).text
    assert "Find topics" in owner.post(f"{TAB}switch", {"topics": "off"}, follow=True).text


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "by a worker"])
def test_a_broad_topic_sums_its_narrow_ones(
    source, send, dataset, make_rule, make_config, drain, owner, api, monkeypatch, most_inline
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    make_rule(dataset=dataset)
    make_config(dataset)
    topics = add_topics(source, send)
    send("invoices-0", [{"role": "assistant", "content": "Sorry again.", "cost": 0.25}], append=True)
    api("POST", "/sources/bot/sessions/refunds-1/feedback", {"thumb": "down", "rating": 2}, status=200)
    drain()
    owner.get(TAB)
    drain()
    page = owner.get(TAB)
    billing = lines(page)["billing"]
    figures = billing.figures
    assert (figures.sessions, figures.thumbs_down, figures.rating, figures.cost) == (3, 1, 2, 0.25)
    assert figures.trend == [0] * 13 + [3]
    assert [(name, each.passed, each.judged) for name, each in billing.rates] == [("polite", 2, 3)]
    assert ">1 session</a> is unassigned" in text(page)
    narrow = lines(owner.get(topics.billing.get_absolute_url()))
    assert {name: each.figures.sessions for name, each in narrow.items()} == {"refunds": 2, "invoices": 1}
    switch_off(flags.EVALUATIONS)
    assert "polite" not in owner.get(TAB).text


def test_new_and_growing_topics_stand_out_even_in_old_traffic(source, topics, send, owner):
    source.sessions.all().delete()
    end = clock.now() - timedelta(days=300)
    for name, counts in {"refunds": (5, 25), "invoices": (0, 15), "parcels": (75, 20)}.items():
        for days_before, count in zip((20, 0), counts, strict=True):
            for number in range(count):
                send(f"{name}-{days_before}-{number}", chat("Hi"), started_at=end - timedelta(days_before))
        source.sessions.filter(external_id__startswith=name).update(topic=vars(topics)[name])
    rising = owner.get(TAB).context["overview"].rising
    assert {each.topic.name: each.is_new for each in rising} == {"refunds": False, "invoices": True}


def test_a_few_more_sessions_are_not_growth():
    total = topic_figures.TopicFigures(recent=40, earlier=160)
    assert not topic_figures.TopicFigures(recent=6, earlier=12).is_growing(total)


def test_examples_come_most_typical_first_and_similar_ones_nearest_first(source, topics, owner):
    add_vectors(source, refunds_0=[0.8, 0.1], refunds_1=[0.9, 0], invoices_0=[0.5, 0.5], other=[0, 1.0])
    shown = owner.get(topics.refunds.get_absolute_url()).context["examples"]
    assert [each.text for each in shown] == ["I want my money back.", "Where is my refund?"]
    assert lines(owner.get(topics.billing.get_absolute_url()))["refunds"].example == shown[0]
    Source.objects.update(topics=True)
    url = source.sessions.get(external_id="invoices-0").get_absolute_url()
    assert topics.invoices.get_absolute_url() in owner.get(url).text
    assert owner.get(f"{url}similar").context["examples"][0].text == "Where is my refund?"
    unread = source.sessions.get(external_id="parcels-0").get_absolute_url()
    assert "None found" in owner.get(f"{unread}similar").text


def test_a_rename_and_a_merge_are_logged_without_names(team, source, topics, owner, submit):
    refunds, invoices = topics.refunds.get_absolute_url(), topics.invoices.get_absolute_url()
    assert "Another topic has this name" in submit(f"{refunds}edit", {"name": "Invoices"}).text
    assert "&lt;b&gt;Money" in submit(f"{refunds}edit", {"name": "<b>Money"}, follow=True).text
    revisions = list(source.sessions.order_by("pk").values_list("revision"))
    assert submit(f"{invoices}merge", {"into": topics.refunds.pk}).url == refunds
    assert owner.get(invoices).url == refunds
    assert topics.refunds.sessions.count() == 3
    assert list(source.sessions.order_by("pk").values_list("revision")) == revisions
    entries = team.audit_entries.filter(kind="topic").order_by("pk")
    assert list(entries.values_list("action", "subject", "before", "after")) == [
        ("topic.renamed", f"bot/{topics.refunds.pk}", {}, {}),
        ("topic.merged", f"bot/{topics.invoices.pk}", {}, {"into": topics.refunds.pk}),
    ]


def test_the_api_renames_and_merges_only_within_a_level_and_a_source(topics, api, other_team):
    path = f"/sources/bot/topics/{topics.billing.pk}"
    assert api("PATCH", path, {"name": " Money  matters "})["name"] == "Money matters"
    foreign = other_team.sources.create(name="bot").topic_set.create(name="secret")
    for into in (topics.billing, topics.parcels, foreign):
        assert "broad" in api.refusal(422, "POST", f"{path}/merge", {"into": into.pk})["into"]
    kept = api("POST", f"{path}/merge", {"into": topics.delivery.pk}, status=200)
    assert kept == {"id": topics.delivery.pk, "name": "delivery", "parent": None, "session_count": 4}
    assert "merged" in api.refusal(422, "PATCH", path, {"name": "Late"})["topic"]


def test_a_kept_breakdown_follows_a_rename(
    source, send, dataset, make_rule, make_config, api, drain, monkeypatch
):
    def groups():
        return {
            each["value"]
            for each in api("GET", "/datasets/cases/configs/checks/breakdown?by=topic")["groups"]
        }

    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    make_rule(dataset=dataset)
    make_config(dataset)
    topics = add_topics(source, send)
    drain()
    assert "refunds" in groups()
    api("PATCH", f"/sources/bot/topics/{topics.refunds.pk}", {"name": "Money back"})
    assert "Money back" in groups()
