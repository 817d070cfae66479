"""These use the real English model, which the first run downloads."""

import shutil
import socket
from itertools import product

import pytest
from huggingface_hub import try_to_load_from_cache

from autopop import tasks
from autopop.db import queue
from autopop.maintenance import deletion, erasure
from autopop.models import Message, Session, SessionVector, Topic, TopicJob
from autopop.rules import backfills
from autopop.rules.explain import explain
from autopop.text import embeddings
from autopop.topics import openings
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store
from tests.helpers import fake_provider as fake

ASKS = {
    "refund": ["I want a refund for {}", "Please refund {}", "Can I get a refund on {}?"],
    "password": ["I forgot the password of {}", "Reset the password for {}", "Change the password of {}"],
    "weather": ["What is the weather in {}?", "Weather forecast for {}", "Is the weather rainy in {}?"],
    "recipe": ["A recipe for cooking {}", "Find me a recipe with {}", "What is a good recipe for {}?"],
}
THINGS = {
    "refund": ["my order", "this purchase", "my last order", "that item"],
    "password": ["my account", "my login", "our account", "my profile"],
    "weather": ["town today", "the city tomorrow", "the hills this week", "the north tonight"],
    "recipe": ["chicken", "chicken soup", "roast beef", "pasta"],
}


def chat(text):
    return [{"role": "user", "content": text}, {"role": "assistant", "content": "Certainly."}]


@pytest.fixture
def talk(source, drain):
    """Sends a dozen sessions on each subject, and lets the workers finish."""

    def talk(*subjects, **fields):
        updates = [
            SessionUpdate(id=f"{subject}-{number}", messages=chat(ask.format(thing)), **fields)
            for subject in subjects
            for number, (ask, thing) in enumerate(product(ASKS[subject], THINGS[subject]))
        ]
        store(source_id=source.pk, updates=updates)
        drain()

    return talk


@pytest.fixture
def found(api, source, talk):
    api("PATCH", "/sources/bot", {"topics": True})
    talk("refund", "password", "weather")
    source.refresh_from_db()


def topic_of(name):
    return Session.objects.get(external_id=name).topic


def topics_of(subject):
    return set(Session.objects.filter(external_id__startswith=subject).values_list("topic", flat=True))


def test_one_switch_groups_the_sessions_that_a_source_has(api, talk, drain):
    talk("refund", "password", "weather")
    assert api("GET", "/sources/bot/topics") == {
        "status": "off",
        "message": "",
        "naming_error": "",
        "items": [],
        "next": None,
    }
    assert api("PATCH", "/sources/bot", {"topics": True})["topics"] is True
    assert api("GET", "/sources/bot/topics")["status"] == "working"
    drain()
    answer = api("GET", "/sources/bot/topics")
    assert answer["status"] == "ready"
    topics = {each["id"]: each for each in answer["items"]}
    for session in api.items("/sources/bot/sessions"):
        topic = topics[session["topic"]]
        assert session["id"].split("-")[0] in topic["name"].lower()
        assert topic["session_count"] == 12
        assert topics[topic["parent"]]["parent"] is None
    assert sum(each["session_count"] for each in topics.values() if not each["parent"]) == 36
    assert api("GET", "/sources/bot/sessions/refund-0")["topic"] == topic_of("refund-0").pk


def test_a_new_session_gets_a_topic_unless_it_fits_none(found, send, drain):
    send("fits", chat("Refund my shoes please"))
    send("stray", chat("Who composed the ninth symphony?"))
    send("late", chat("Hello"))
    drain()
    assert (topic_of("fits"), topic_of("stray"), topic_of("late")) == (topic_of("refund-0"), None, None)
    send("late", chat("I need to reset my password"), append=True)
    drain()
    assert topic_of("late") == topic_of("password-0")


@pytest.mark.parametrize(
    "text", ["ขอบคุณมาก", "我的订单在哪里", "Где мой заказ", "Quiero cancelar mi pedido", "🙂", ""]
)
def test_text_that_the_model_cannot_read_is_never_grouped(found, send, drain, text):
    for number in range(8):
        send(f"other-{number}", chat(text + "!" * number))
    drain()
    assert topics_of("other") == {None}


def test_a_text_that_many_users_send_is_a_topic(found, send, drain):
    for number in range(20):
        send(f"agent-{number}", chat(f"Talk to a human agent about ticket {10000 + number}"))
    drain()
    assert topics_of("agent") == {topic_of("agent-0").pk}
    assert "agent" in topic_of("agent-0").name.lower()


def test_regrouping_keeps_ids_names_and_merges_and_finds_new_topics(found, talk):
    refund, password, weather = (topic_of(f"{each}-0") for each in ("refund", "password", "weather"))
    Topic.objects.filter(pk=refund.pk).update(name="Money back", is_named_by_person=True)
    Topic.objects.filter(pk=password.pk).update(merged_into=refund)
    password.sessions.update(topic=refund)
    talk("recipe")
    assert topics_of("refund") == topics_of("password") == {refund.pk}
    assert topic_of("refund-0").name == "Money back"
    now = topic_of("weather-0")
    assert (now.pk, now.name, now.parent_id) == (weather.pk, weather.name, weather.parent_id)
    assert topics_of("recipe").isdisjoint({None, refund.pk, password.pk, weather.pk})


def test_finding_topics_makes_no_rule_take_history(api, source, talk, make_rule, drain):
    talk("refund", "password")
    rule = make_rule()
    api("PATCH", "/sources/bot", {"topics": True})
    drain()
    assert topic_of("refund-0")
    assert not rule.dataset.rows.exists()


def taken(rule):
    return set(rule.dataset.current_rows().values_list("session__external_id", flat=True))


@pytest.mark.parametrize("mode", ["message", "session"])
def test_a_rule_takes_a_new_session_once_it_has_its_topic_and_no_history(
    found, make_rule, send, drain, talk, mode
):
    send("just-before", chat("Please refund my purchase of a hat"))
    rule = make_rule(mode, filter=f"topic__any={topic_of('refund-0').pk}")
    send("new", chat("Refund my shoes please"))
    send("other", chat("Will the weather be sunny?"))
    drain(only=[queue.WAKE_RULES, queue.RUN_RULE])
    assert taken(rule) == set()
    drain()
    assert topic_of("just-before") == topic_of("new")
    assert taken(rule) == {"new"}
    talk("recipe")
    assert taken(rule) == {"new"}


RULES_ONLY = [queue.WAKE_RULES, queue.RUN_RULE, queue.RUN_BACKFILL]


@pytest.mark.parametrize("mode", ["message", "session"])
@pytest.mark.parametrize(
    ("filter", "expected"), [("topic__none={}", {"weather", "stray"}), ("topic__exists=false", {"stray"})]
)
def test_a_rule_waits_for_a_sessions_topic(found, make_rule, send, drain, owner, mode, filter, expected):
    rule = make_rule(mode, filter=filter.format(topic_of("refund-0").pk))
    send("refund", chat("Refund my shoes please"))
    send("weather", chat("Will the weather be sunny?"))
    send("stray", chat("Who composed the ninth symphony?"))
    drain(only=RULES_ONLY)
    assert taken(rule) == set()
    assert "3 sessions held until topics are found" in owner.get(rule.get_absolute_url()).text
    assert "topic is known" in explain(rule, Session.objects.get(external_id="stray"))[0].status.reason
    drain()
    assert taken(rule) == expected
    assert not rule.pending.exists()


def test_a_rule_and_its_backfill_wait_for_the_first_grouping(api, talk, make_rule, send, drain, monkeypatch):
    for name, value in {"SLICE_SECONDS": 0, "EMBED_BATCH": 7, "ASSIGN_BATCH": 5}.items():
        monkeypatch.setattr(f"autopop.topics.worker.{name}", value)
    send("stray", chat("🙂"))
    talk("refund", "password")
    rule = make_rule(filter="topic__exists=false")
    api("PATCH", "/sources/bot", {"topics": True})
    backfills.start(rule)
    send("unreadable", chat("Где мой заказ"))
    talk("weather")
    drain(after=6)
    assert taken(rule) == {"unreadable", "stray"}


def test_a_rule_stops_waiting_when_topics_are_switched_off(found, api, make_rule, send, drain):
    rule = make_rule(filter="topic__exists=false")
    send("new", chat("Refund my shoes please"))
    drain(only=RULES_ONLY)
    api("PATCH", "/sources/bot", {"topics": False})
    drain(after=61)
    assert taken(rule) == {"new"}


def test_retention_reaches_vectors_centres_and_names(found, api, source, drain):
    api("PATCH", "/sources/bot", {"retention_days": 1, "topics": False})
    Session.objects.update(messages_changed_at="2020-01-01T00:00Z")
    tasks.apply_retention(source.pk)
    drain()
    assert not SessionVector.objects.exists()
    assert not Topic.objects.current().exists()
    assert {(each.name == f"Topic {each.pk}", each.centre) for each in Topic.objects.all()} == {(True, None)}
    assert TopicJob.objects.get().mean is None


def test_an_erasure_takes_words_out_of_names_at_once(found, team, source, talk, drain):
    talk("recipe", user="cook-17")
    refund = topic_of("refund-0")
    Topic.objects.filter(pk=topic_of("weather-0").pk).update(name="Like cook-17", is_named_by_person=True)
    assert Topic.objects.filter(name__icontains="recipe").exists()
    erasure.erase_user(team, "cook-17")
    erasure.erase_session(source, "refund-1")
    assert not Topic.objects.filter(name__iregex="recipe|chicken|cook").exists()
    assert topic_of("refund-0").name == refund.name
    drain()
    assert SessionVector.objects.count() == 35
    assert Topic.objects.filter(centre__isnull=False).count() == 3
    assert "weather" in topic_of("weather-0").name.lower()


def test_deleting_the_source_deletes_its_topics_and_vectors(found, source, drain):
    deletion.delete_source(source)
    drain()
    tasks.find_topics(1)
    assert [model.objects.count() for model in (Topic, TopicJob, SessionVector, Message)] == [0, 0, 0, 0]


def test_switching_off_keeps_topics_and_switching_on_catches_up(found, api, send, drain):
    api("PATCH", "/sources/bot", {"topics": False})
    send("meanwhile", chat("Refund my shoes please"))
    drain()
    assert topic_of("meanwhile") is None
    api("PATCH", "/sources/bot", {"topics": True})
    drain()
    assert topic_of("meanwhile") == topic_of("refund-0") is not None


def test_a_missing_folder_fails_clearly_and_a_real_one_keeps_the_topics(
    found, api, drain, monkeypatch, tmp_path
):
    before = dict(Session.objects.values_list("pk", "topic"))
    monkeypatch.setattr(embeddings, "RETRY_SECONDS", 0)
    monkeypatch.setenv("AUTOPOP_EMBEDDING_MODEL", str(tmp_path))
    tasks.sweep()
    drain()
    answer = api("GET", "/sources/bot/topics")
    assert answer["status"] == "failed"
    assert "a folder that holds model.onnx" in answer["message"]

    model = embeddings.HUB_MODELS["english"]
    for name in embeddings.TOKENIZER_FILES:
        shutil.copy(try_to_load_from_cache(model.repository, name), tmp_path)
    shutil.copy(try_to_load_from_cache(model.repository, model.weights), tmp_path / "model.onnx")
    TopicJob.objects.update(retry_at=None)
    drain(after=61)
    assert api("GET", "/sources/bot/topics")["status"] == "ready"
    assert dict(Session.objects.values_list("pk", "topic")) == before


def test_a_provider_can_replace_the_model(found, api, fake_provider, drain, monkeypatch):
    def embed(request):
        assert (request.json["model"], request.headers["Authorization"]) == ("small", "Bearer made-up")
        data = [
            {"embedding": [float(word in text.lower()) for word in ASKS]} for text in request.json["input"]
        ]
        return fake.raw({"data": data})

    before = dict(Session.objects.values_list("pk", "topic"))
    for name, value in {"URL": fake_provider.url, "MODEL": "small", "KEY": "made-up"}.items():
        monkeypatch.setenv(f"AUTOPOP_EMBEDDING_{name}", value)
    for answer, cause in ((fake.raw({}, code=401), "status 401"), (fake.raw({"data": []}), "for each text")):
        fake_provider.behaviour = lambda request, answer=answer: answer
        tasks.sweep()
        drain()
        assert cause in api("GET", "/sources/bot/topics")["message"]
        TopicJob.objects.update(retry_at=None)
    fake_provider.behaviour = embed
    drain(after=61)
    assert api("GET", "/sources/bot/topics")["status"] == "ready"
    assert {len(each.vector) for each in SessionVector.objects.all()} == {2 * len(ASKS)}
    assert dict(Session.objects.values_list("pk", "topic")) == before


def test_a_provider_of_embeddings_gets_masked_text_through_the_proxy(fake_provider, monkeypatch):
    def look_up(host, *args, real=socket.getaddrinfo, **options):
        if host != "127.0.0.1":
            raise socket.gaierror
        return real(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setenv("AUTOPOP_OUTBOUND_PROXY", fake_provider.url.removesuffix("/v1"))
    fake_provider.behaviour = lambda request: fake.raw({"data": [{"embedding": [1, 0]}]})
    for url in ("http://embeddings.example/v1", fake_provider.url):
        embeddings.ProviderEmbedder(url, "small", "").embed(["Write to ann@example.com"])
    # A proxy is asked for the whole address, and a private host directly for its path.
    paths = [each.path for each in fake_provider.requests]
    assert paths == ["http://embeddings.example/v1/embeddings", "/v1/embeddings"]
    assert fake_provider.requests[0].json["input"] == ["Write to [email]"]


@pytest.mark.parametrize(
    ("text", "opening"),
    [
        ("Call 555 123 4567 or józef@example.com about #12345 now", "Call or about now"),
        ("My key sk-abcdefghijklmnopQrstuv fails", "My key fails"),
        ("注文12345はどこですか", "注文 はどこですか"),
    ],
)
def test_an_opening_leaves_out_what_identifies_its_user(source, send, text, opening):
    send("one", chat(text))
    assert list(openings.of_sessions([source.sessions.get().pk]).values()) == [opening]


@pytest.mark.parametrize(
    ("first", "is_kept"),
    [
        ("Hi!", False),
        ("Good morning, I need some help please.", False),
        ("Hi, refund?", True),
        ("Who are you?", True),
    ],
)
def test_an_opening_passes_over_a_greeting(source, send, first, is_kept):
    send("one", chat(first) + chat("My card is lost."))
    [opening] = openings.of_sessions([source.sessions.get().pk]).values()
    assert opening == (f"{first} My card is lost." if is_kept else "My card is lost.")


def test_a_failed_download_says_what_to_do(monkeypatch):
    def refuse(*args, **options):
        raise ConnectionError

    monkeypatch.setitem(embeddings.HUB_MODELS, "absent", embeddings.HubModel("example/absent", "model.onnx"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    said = []
    with pytest.raises(embeddings.EmbeddingError, match=r"could not be downloaded.*AUTOPOP_EMBEDDING_MODEL"):
        embeddings.load("absent", progress=said.append)
    assert said == ["Downloading the embedding model."]


def test_work_goes_on_in_small_batches(api, talk, monkeypatch):
    for name, value in {"SLICE_SECONDS": 0, "EMBED_BATCH": 7, "ASSIGN_BATCH": 5}.items():
        monkeypatch.setattr(f"autopop.topics.worker.{name}", value)
    monkeypatch.setattr("autopop.topics.grouping.SAMPLE_TEXTS", 30)
    api("PATCH", "/sources/bot", {"topics": True})
    talk("refund", "password", "weather")
    assert api("GET", "/sources/bot/topics")["status"] == "ready"
    assert len(topics_of("") - {None}) == 3
    assert not Session.objects.filter(topic=None).exists()
