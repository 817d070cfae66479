"""Causes over REST, on a config's page, and in alerts."""

import json
from datetime import timedelta
from itertools import count

import pytest

from autopop.analysis import causes, reports
from autopop.datasets.rows import add_rows
from autopop.db import clock, queue
from autopop.evaluation.evaluators import save_evaluator
from autopop.maintenance import erasure, masking, retention
from autopop.maintenance.deletion import delete_dataset
from autopop.models import Alert, Dataset, Report, RowOrigin, Session, Source, Topic
from autopop.monitoring import alert_checks
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store
from tests.helpers.chats import chat
from tests.helpers.fake_provider import raw

PATH = "/datasets/cases/configs/checks/causes"
FALL = "Most of the fall is version 2.4.0: 25%, against 100% elsewhere."


@pytest.fixture
def config(dataset, make_rule, make_config):
    make_rule(dataset=dataset)
    return make_config(dataset)


@pytest.fixture
def talk(config, source, drain):
    numbers = count()

    def talk(passing, failing=0, *, hours_ago, user=None, **metadata):
        at = clock.now() - timedelta(hours=hours_ago)
        updates = [
            SessionUpdate(
                id=f"s{(number := next(numbers))}",
                messages=[each | {"created_at": at} for each in chat(f"Why {number}?", answer)],
                user=user,
                metadata=metadata,
            )
            for answer in ["no"] * failing + ["sorry"] * passing
        ]
        store(source_id=source.pk, updates=updates)
        drain()

    return talk


@pytest.fixture
def fall(talk):
    def fall(version="2.4.0", **more):
        talk(150, hours_ago=30, version="2.3.0")
        talk(10, 30, hours_ago=2, version=version, **more)
        talk(20, hours_ago=2, version="2.3.0")
        return f"{clock.now() - timedelta(hours=3):%Y-%m-%dT%H:%M}"

    return fall


@pytest.fixture
def delivered(api, fake_provider, drain):
    """Opens the alert, and returns what a webhook is told."""
    fake_provider.behaviour = lambda request: raw(b"ok")
    api("POST", "/channels", {"name": "hook", "type": "webhook", "url": fake_provider.url})

    def delivered():
        api(
            "PATCH",
            "/datasets/cases/configs/checks/score-alerts/polite",
            {"mode": "threshold", "threshold": 0.8, "min_rows": 60},
        )
        alert_checks.sweep()
        drain()
        [request] = fake_provider.requests
        return request.json["data"]

    return delivered


@pytest.fixture
def page(config, admin_client, drain):
    """Opens the config's page, and returns it once a worker has searched."""

    def page(url=None, **query):
        admin_client.get(url or config.get_absolute_url(), query)
        drain()
        return admin_client.get(url or config.get_absolute_url(), query)

    return page


def test_a_causes_search_finds_its_rows(api, fall):
    [cause] = api("GET", f"{PATH}?evaluator=polite&since={fall(build='b7')}")["causes"]
    assert (cause["by"], cause["group"], cause["kind"]) == ("metadata.build", "b7", "new")
    assert cause["same"] == [{"by": "metadata.version", "group": "2.4.0"}]
    assert len(api.items(f"/datasets/cases/rows?{cause['search']}")) == cause["rows"] == 40


@pytest.mark.parametrize("value", ["a&b=c+d %20#?", " 日本語\r\n", "x" * 500, None])
def test_a_causes_search_finds_its_rows_whatever_its_value(api, talk, value):
    talk(30, hours_ago=1, **{"a&b": "usual"})
    talk(0, 10, hours_ago=1, **{"a&b": value})
    [cause] = api("GET", PATH)["causes"]
    assert len(api.items(f"/datasets/cases/rows?{cause['search']}")) == cause["rows"] == 10


def test_a_causes_search_leaves_out_the_rows_of_an_earlier_version(api, talk, team):
    talk(5, hours_ago=9, plan="free")
    save_evaluator(team.evaluators.get(), kind="contains", settings={"text": "sorr"})
    talk(30, hours_ago=1, plan="pro")
    talk(0, 10, hours_ago=1, plan="free")
    [cause] = api("GET", PATH)["causes"]
    assert len(api.items(f"/datasets/cases/rows?{cause['search']}")) == cause["rows"] == 10


@pytest.mark.parametrize("scope", ["turn", "session"])
def test_a_tag_that_the_failures_were_given_is_not_their_cause(api, talk, scope):
    use = {"evaluator": "polite", "tag_rules": [{"when": "failed", "tag": "bad", "scope": scope}]}
    api("PATCH", "/datasets/cases/configs/checks", {"evaluators": [use]})
    talk(60, hours_ago=1, plan="pro")
    talk(15, 15, hours_ago=1, plan="free")
    assert len(api.items("/datasets/cases/rows?by=tags&group=bad")) == 15
    assert [(each["by"], each["group"]) for each in api("GET", PATH)["causes"]] == [("metadata.plan", "free")]


def test_only_one_of_two_overlapping_causes_is_most_of_the_fall(api, talk):
    for plan, region, size in [("a", "a", 15), ("a", "b", 20), ("b", "a", 20), ("b", "b", 100)]:
        talk(size, hours_ago=30, plan=plan, region=region)
        talk(*((0, size) if "a" in (plan, region) else (size,)), hours_ago=2, plan=plan, region=region)
    found = api("GET", f"{PATH}?since={clock.now() - timedelta(hours=3):%Y-%m-%dT%H:%M}")["causes"]
    assert [each["summary"][:4] for each in found] == ["Most", "Part"]


def test_without_since_it_says_where_failures_gather(api, fall):
    fall()
    [cause] = api("GET", PATH)["causes"]
    assert cause["summary"].startswith("Failures gather in version 2.4.0: 25% pass, against 100% elsewhere.")


def test_choosing_facets_from_a_sample_misses_no_small_cause(api, talk, monkeypatch):
    monkeypatch.setattr(causes, "SAMPLE_ROWS", 8)
    talk(45, hours_ago=1)
    talk(0, 6, hours_ago=1, rare="yes")
    assert [(each["by"], each["rows"]) for each in api("GET", PATH)["causes"]] == [("metadata.rare", 6)]


def test_an_even_fall_has_no_cause(api, talk, page):
    for plan in ("free", "pro"):
        talk(60, hours_ago=30, plan=plan)
        talk(15, 15, hours_ago=2, plan=plan)
    since = f"{clock.now() - timedelta(hours=3):%Y-%m-%dT%H:%M}"
    assert api("GET", f"{PATH}?since={since}")["causes"] == []
    assert "Nothing stands out." in page(since=since).text


def test_a_bad_time_is_explained(api, talk, config, admin_client):
    talk(1, hours_ago=1)
    assert "since" in api.refusal(422, "GET", f"{PATH}?since=soon")
    assert "Give a date or time" in admin_client.get(config.get_absolute_url(), {"since": "soon"}).text


def test_scores_of_an_earlier_version_are_left_out(api, fall, team):
    fall()
    save_evaluator(team.evaluators.get(), kind="contains", settings={"text": "no"})
    answer = api("GET", PATH)
    assert (answer["causes"], answer["rows"]) == ([], 0)


@pytest.mark.parametrize(("is_lower_better", "worst"), [(True, "slow"), (False, "fast")])
def test_an_evaluator_with_only_scores_has_causes_in_its_own_direction(
    api, dataset, drain, is_lower_better, worst
):
    code = "def evaluate(seconds):\n    return {'score': seconds}"
    body = {"name": "wait", "kind": "python", "settings": {"code": code}, "lower_is_better": is_lower_better}
    api("POST", "/evaluators", body)
    api("POST", "/datasets/cases/configs", {"name": "checks", "evaluators": [{"evaluator": "wait"}]})
    cells = [
        {"seconds": usual + n % 3, "region": region}
        for region, usual in (("fast", 1), ("slow", 9))
        for n in range(20)
    ]
    add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=RowOrigin.API)
    api("POST", "/datasets/cases/configs/checks/runs", {"type": "full"})
    drain()
    assert [(each["by"], each["group"]) for each in api("GET", PATH)["causes"]] == [("column.region", worst)]


def test_a_worker_finds_the_causes_of_a_few_hundred_rows(fall, config, admin_client, drain):
    since = fall()
    assert "Looking for causes…" in admin_client.get(config.get_absolute_url(), {"since": since}).text
    drain()
    assert FALL in admin_client.get(config.get_absolute_url(), {"since": since}).text


def test_an_alert_names_its_cause_and_its_config_opens_on_it(api, fall, delivered, config, admin_client):
    fall()
    sent = delivered()
    assert sent["message"].endswith(FALL)
    assert api.items("/alerts")[0]["message"] == sent["message"]
    for url in (sent["url"], config.get_absolute_url()):
        page = admin_client.get(url)
        assert [line.sentence for line in page.context["lead"].lines] == [FALL]
        assert page.context["breakdown"]["by"] == "metadata.version"


@pytest.mark.parametrize("private", [{"version": "my secret plan"}, {"version": "secret", "user": "u1"}])
def test_no_text_or_value_of_few_users_is_delivered(fall, delivered, private):
    fall(**private)
    sent = delivered()
    assert "Most of the fall is one " in sent["message"]
    assert "secret" not in json.dumps(sent)


def test_a_topic_is_named_on_the_page_but_never_delivered(fall, delivered, source, admin_client):
    fall("2.3.0")
    topic = Topic.objects.create(source=source, name="secrets")
    Session.objects.filter(external_id__in=[f"s{n}" for n in range(150, 190)]).update(topic=topic)
    sent = delivered()
    assert "Most of the fall is one topic: " in sent["message"]
    assert "secrets" not in json.dumps(sent)
    assert "Most of the fall is topic secrets: " in admin_client.get(sent["url"]).text


def test_stored_causes_follow_a_topics_new_name(api, fall, source):
    fall("2.3.0")
    topic = Topic.objects.create(source=source, name="refunds")
    Session.objects.filter(external_id__in=[f"s{n}" for n in range(150, 190)]).update(topic=topic)
    assert api("GET", PATH)["causes"][0]["group"] == "refunds"
    Topic.objects.update(name="returns")  # Regrouping does this, even if no session moves.
    assert api("GET", PATH)["causes"][0]["group"] == "returns"


def test_the_sessions_of_one_user_are_still_one_users_after_retention(talk, source, config):
    talk(0, 12, hours_ago=1, user="u1")
    talk(0, 3, hours_ago=1)
    retention.delete_sessions(source, source.sessions.all())
    assert len({row.user for row in causes._scored(config.evaluators.get(), None)}) == 4


def test_a_failure_mode_that_people_put_on_the_failures_is_no_cause(api, fall):
    since = fall()
    for number in range(150, 180):
        api("POST", f"/sources/bot/sessions/s{number}/notes", {"text": "Curt.", "failure_modes": ["Rude"]})
    found = api("GET", f"{PATH}?evaluator=polite&since={since}")["causes"]
    assert [each["by"] for each in found] == ["metadata.version"]
    assert "Rude" not in json.dumps(found)


def test_erasure_reaches_stored_causes(api, fall, delivered, source, monkeypatch):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    api("GET", f"{PATH}?since={fall()}")
    delivered()
    erasure.erase_session(source, "s150")
    assert Alert.objects.get().cause == ""
    assert not Report.objects.exists()


@pytest.mark.parametrize(("days_old", "kept"), [(6, FALL), (8, "")])
def test_the_cause_of_an_ended_alert_is_kept_no_longer_than_sessions(fall, delivered, days_old, kept):
    fall()
    delivered()
    Source.objects.update(retention_days=7)
    Alert.objects.update(opened_at=clock.now() - timedelta(days=days_old), resolved_at=clock.now())
    retention.sweep()
    assert Alert.objects.get().cause == kept


def test_masking_reaches_stored_causes(fall, delivered, dataset, drain):
    fall()
    delivered()
    Dataset.objects.update(masks=["email"])
    masking.start(dataset)
    drain(only=[queue.MASK_DATASET])
    assert Alert.objects.get().cause == ""
    assert not Report.objects.exists()


def test_a_cause_goes_with_its_dataset(fall, delivered, dataset, drain):
    fall()
    delivered()
    delete_dataset(dataset)
    drain()
    alert_checks.sweep()
    assert Alert.objects.get().cause == ""
