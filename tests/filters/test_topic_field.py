"""The field `topic`, in searches, rules and breakdowns."""

import pytest

from autopop.models import Source
from autopop.topics import editing
from tests.helpers.pages import text
from tests.helpers.topics_by_hand import add_topics


@pytest.fixture
def topics(source, send):
    return add_topics(source, send)


@pytest.fixture
def found(api):
    return lambda query: sorted(each["id"] for each in api.items(f"/sources/bot/sessions?{query}"))


def test_a_broad_topic_matches_the_sessions_of_its_narrow_ones(topics, found):
    assert found(f"topic__eq={topics.refunds.pk}") == ["refunds-0", "refunds-1"]
    assert found(f"topic__any={topics.billing.pk}") == ["invoices-0", "refunds-0", "refunds-1"]
    assert found(f"topic__none={topics.billing.pk}") == ["other", "parcels-0"]
    assert found("topic__exists=false") == ["other"]


def test_the_id_of_a_merged_topic_keeps_working_through_further_merges(topics, found):
    editing.merge(topics.invoices, into=topics.refunds.pk)
    editing.merge(topics.refunds, into=topics.parcels.pk)
    editing.merge(topics.delivery, into=topics.billing.pk)
    for topic in vars(topics).values():
        assert found(f"topic__eq={topic.pk}") == ["invoices-0", "parcels-0", "refunds-0", "refunds-1"]


def test_a_name_in_place_of_an_id_is_refused(topics, api):
    assert "id" in api.refusal(422, "GET", "/sources/bot/sessions?topic__any=refunds")["filter"]


def test_a_rule_names_only_topics_of_its_source(topics, team, dataset, api):
    elsewhere = team.sources.create(name="other").topic_set.create(name="refunds")
    rule = {"name": "others", "source": "bot"}
    for unknown in (elsewhere.pk, elsewhere.pk + 1):
        body = rule | {"filter": f"topic__none={topics.refunds.pk},{unknown}"}
        assert f"no topic {unknown}." in api.refusal(422, "POST", "/datasets/cases/rules", body)["filter"]
    api("POST", "/datasets/cases/rules", rule | {"filter": f"topic__any={topics.refunds.pk}&topic__exists=1"})
    assert (
        "no topic" in api.refusal(422, "PATCH", "/datasets/cases/rules/others", {"source": "other"})["filter"]
    )


def test_definitions_do_not_carry_a_topics_id_to_another_source(topics, source, dataset, make_rule, api):
    make_rule(dataset=dataset, filter=f"topic__any={topics.refunds.pk}")
    document = api("GET", "/definitions")
    assert api("PUT", "/definitions", document)["changes"] == []
    # Another installation can have a source and a topic with the same ids.
    Source.objects.update(created_at="2020-01-01T00:00Z")
    assert (
        "Topics tab of bot"
        in api.refusal(422, "PUT", "/definitions", document)["datasets.0.rules.0.topics_from"]
    )
    del document["datasets"][0]["rules"][0]["topics_from"]
    assert api("PUT", "/definitions", document)["changes"] == []


def test_a_rule_takes_a_topic_and_shows_its_present_name(topics, dataset, make_rule, api, drain, owner):
    rule = make_rule(dataset=dataset, filter=f"topic__any={topics.refunds.pk}")
    api("POST", "/datasets/cases/rules/rule/backfill", {}, status=202)
    drain()
    assert dataset.rows.count() == 2
    editing.rename(topics.refunds, "Money back")
    assert ">Money back</code>" in text(owner.get(rule.get_absolute_url()))


def test_the_builder_offers_topics_by_name_and_names_none_of_another_team(topics, source, owner, other_team):
    foreign = other_team.sources.create(name="bot").topic_set.create(name="secret")
    page = owner.get(f"{source.get_absolute_url()}?topic__any={foreign.pk},{topics.parcels.pk}")
    assert f'{topics.refunds.pk}">billing › refunds</option>' in page.text
    assert f">{foreign.pk} (no such topic)</code>" in text(page)
    assert ">parcels</code>" in text(page)


def test_a_breakdown_by_topic_leads_to_its_rows(source, send, dataset, make_rule, make_config, api, drain):
    make_rule(dataset=dataset)
    make_config(dataset)
    add_topics(source, send)
    drain()
    groups = api("GET", "/datasets/cases/configs/checks/breakdown?by=topic")["groups"]
    rates = {each["value"]: each["pass_rate"] for each in groups}
    assert rates == {"refunds": 0.5, "invoices": 1, "parcels": 1, None: 1}
    for group in groups:
        assert len(api.items(f"/datasets/cases/rows?{group['search']}")) == group["scored"]


def test_erasing_a_user_who_wrote_a_topics_id_leaves_the_rule_alone(topics, dataset, make_rule, send, api):
    rule = make_rule(dataset=dataset, filter=f"topic__any={topics.refunds.pk}")
    send("gone", [{"role": "user", "content": f"Order {topics.refunds.pk}"}], user="ann")
    api("POST", "/erasures", {"user": "ann"}, status=200)
    assert dataset.rules.get().filter == rule.filter
