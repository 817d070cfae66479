"""A provider's names for topics."""

import json

import pytest

from autopop import tasks
from autopop.db import queue
from autopop.maintenance import erasure
from autopop.models import Topic, TopicJob
from autopop.runs.remote.budget import spent_today
from autopop.topics import editing, provider_names
from tests.helpers import fake_provider as fake
from tests.helpers.pages import text
from tests.topics.test_topics import ASKS, found, talk, topic_of  # noqa: F401

pytestmark = pytest.mark.usefixtures("found")
CHOICE = {"naming_provider": "models", "naming_model": "small"}
PAGE = "/t/acme/sources/bot/topics/"


def namer(request):
    """Names each topic after the subject of its first example, in a code block."""
    names = [
        {"id": topic["id"], "name": f"On <{subject}> matters"}
        for topic in json.loads(request.text)
        for subject in ASKS
        if subject in topic["examples"][0].lower()
    ]
    return fake.content(f"```json\n{json.dumps({'names': names})}\n```")


@pytest.fixture
def choose(api, provider, fake_provider, drain):
    def choose(behaviour=namer):
        fake_provider.behaviour = behaviour
        api("PATCH", "/sources/bot", CHOICE)
        drain()

    return choose


def test_one_call_names_the_topics_that_have_no_such_name(choose, fake_provider, team, talk, api, drain):  # noqa: F811
    editing.rename(topic_of("refund-0"), "Money back")
    choose()
    assert (topic_of("refund-0").name, topic_of("weather-0").name) == ("Money back", "On <weather> matters")
    assert (len(fake_provider.requests), spent_today(team).calls) == (1, 1)
    talk("recipe")
    assert topic_of("recipe-0").name == topic_of("recipe-0").parent.name == "On <recipe> matters"
    [_, second] = fake_provider.requests
    assert "weather" not in second.text

    assert "topics of these sources: bot" in api.refusal(422, "DELETE", "/providers/models")["name"]
    assert api("PATCH", "/sources/bot", {"naming_provider": ""})["naming_model"] == ""
    drain()
    assert not Topic.objects.filter(name__contains="matters").exists()
    api("DELETE", "/providers/models")


def test_a_failure_is_shown_and_leaves_the_words(choose, fake_provider, api, owner, team, drain):
    before = topic_of("weather-0").name
    for answer, cause in ((fake.status(401), "401"), (fake.content('{"names": [7]}'), "holds no names")):
        choose(lambda request, answer=answer: answer)
        calls = len(fake_provider.requests)
        tasks.name_topics(team.sources.get().pk)
        assert len(fake_provider.requests) == calls
        listing = api("GET", "/sources/bot/topics")
        assert (listing["status"], topic_of("weather-0").name) == ("ready", before)
        assert cause in listing["naming_error"]
        assert cause in text(owner.get(PAGE))
    team.daily_call_budget = spent_today(team).calls
    team.save()
    choose()
    assert "daily budget" in api("GET", "/sources/bot/topics")["naming_error"]
    team.daily_call_budget = 100
    team.save()
    TopicJob.objects.update(naming_at="2020-01-01T00:00Z")
    tasks.sweep()
    drain()
    assert api("GET", "/sources/bot/topics")["naming_error"] == ""
    assert topic_of("weather-0").name == "On <weather> matters"


def test_an_erasure_resets_names_also_during_a_call(choose, source, drain, monkeypatch):
    choose()
    erasure.erase_session(source, "weather-1")
    assert not Topic.objects.filter(name="On <weather> matters").exists()
    assert topic_of("refund-0").name == "On <refund> matters"

    def ask_and_erase(source, asked, ask=provider_names._ask):
        names = ask(source, asked)
        erasure.erase_session(source, source.sessions.get(pk=asked[min(asked)][0].session_id).external_id)
        return names

    drain(only=[queue.FIND_TOPICS])
    with monkeypatch.context() as patch:
        patch.setattr(provider_names, "_ask", ask_and_erase)
        tasks.name_topics(source.pk)
    assert not Topic.objects.filter(name="On <weather> matters").exists()
    drain()
    assert Topic.objects.filter(name="On <weather> matters").exists()


def test_the_page_chooses_a_provider_and_no_two_topics_share_a_name(
    provider, fake_provider, owner, api, drain
):
    def same(request):
        names = [{"id": topic["id"], "name": "Help"} for topic in json.loads(request.text)]
        return fake.content(json.dumps({"names": names}))

    fake_provider.behaviour = same
    assert "naming_provider" in api.refusal(422, "PATCH", "/sources/bot", CHOICE | {"naming_provider": "no"})
    assert (
        "name at the provider"
        in owner.post(f"{PAGE}naming", {"naming_provider": "models"})
        .context["form"]
        .errors["naming_model"][0]
    )
    assert owner.post(f"{PAGE}naming", CHOICE).url == PAGE
    drain()
    assert "Names come from small at models" in text(owner.get(PAGE))
    names = set(Topic.objects.current().exclude(parent=None).values_list("name", flat=True))
    assert [name[:4] for name in names] == ["Help"] * 3
