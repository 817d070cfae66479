"""Whole conversations, replayed against a local bot by real workers."""

import itertools
import threading
from collections import Counter, defaultdict

import pytest
from playwright.sync_api import expect

from autopop.runs.replay.users import DONE
from e2e.harness import is_alive, post, wait_for
from tests.conftest import shared_data, tau_bench  # noqa: F401
from tests.helpers import fake_provider as fake
from tests.helpers.chats import chat

SIMULATED_TURNS = 4
USERS = {
    "recorded": {"kind": "recorded"},
    "simulated": {"kind": "simulated", "provider": "models", "model": "actor", "max_turns": 8},
}


@pytest.fixture
def bot(team):
    """It never gives the same answer twice, so a transcript shows which call each answer came from."""
    numbers = itertools.count()
    with fake.FakeProvider() as bot:
        bot.behaviour = lambda request: fake.raw({"output": f"Thank you. This is answer {next(numbers)}."})
        post(team, "/providers", name="staging", kind="http", base_url=bot.url, api_key="")
        yield bot


@pytest.fixture
def actor(team):
    def speak(request):
        turns = sum(each["role"] == "assistant" for each in request.json["messages"])
        return fake.content(f"You said: {request.text}" if turns < SIMULATED_TURNS else DONE)

    with fake.FakeProvider() as model:
        model.behaviour = speak
        post(team, "/providers", name="models", kind="openai", base_url=model.url, api_key="made-up")
        yield model


def get(team, path):
    return team.api.get(path).raise_for_status().json()


def fill_dataset(team, sessions):
    post(team, "/sources", name="airline")
    post(team, "/datasets", name="chats", mode="session")
    post(team, "/datasets/chats/rules", name="all", source="airline", quiet_seconds=0)
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "this is answer"})
    post(team, "/sources/airline/sessions", sessions=sessions)
    wait_for(lambda: get(team, "/datasets/chats")["row_count"] == len(sessions))


def said_by(role, messages):
    return [each["content"] for each in messages if each["role"] == role]


def test_ten_airline_conversations_replay_whole_in_both_ways_through_a_kill(
    server,
    team,
    bot,
    actor,
    tau_bench,  # noqa: F811
):
    fill_dataset(team, tau_bench[:10])
    rows = get(team, "/datasets/chats/rows")["items"]
    recorded = {row["id"]: said_by("user", row["cells"]["messages"]) for row in rows}

    # Until the kill, the bot answers two turns of each conversation and hangs on the third.
    answer, is_killed, hanging = bot.behaviour, threading.Event(), []

    def answer_or_hang(request):
        if is_killed.is_set() or len(request.json["history"]) < 4:
            return answer(request)
        hanging.append(request.json["session_id"])
        return fake.hang()

    bot.behaviour = answer_or_hang
    runs = {}
    for name, user in USERS.items():
        settings = {"candidate": {"provider": "staging", "user": user}, "max_concurrent": 10}
        post(team, "/datasets/chats/configs", name=name, evaluators=[{"evaluator": "polite"}], **settings)
        runs[name] = post(team, f"/datasets/chats/configs/{name}/runs", type="full")["id"]
    wait_for(lambda: len(hanging) == 20, explain=lambda: f"{len(hanging)} hang.\n{server.output}")
    workers = server.launcher.family("slow cluster")
    assert workers
    for worker in workers:
        worker.kill()
    wait_for(lambda: not any(map(is_alive, workers)))
    is_killed.set()
    for run in runs.values():
        wait_for(lambda run=run: get(team, f"/runs/{run}")["status"] == "completed", seconds=120)

    sessions = defaultdict(list)
    for request in bot.requests:
        sessions[request.json["session_id"]].append(request.json["messages"])
    assert len(sessions) == 20
    by_last_request = {str(said_by("assistant", sent[-1])): sent for sent in sessions.values()}
    for name, run in runs.items():
        results = get(team, f"/runs/{run}/results")["items"]
        assert sorted(each["row_id"] for each in results) == sorted(recorded)
        for result in results:
            assert result["passed"] is True
            new = get(team, f"/runs/{run}/results/{result['id']}")["candidate"]
            asked, answers = said_by("user", new["messages"]), said_by("assistant", new["messages"])
            turns = recorded[result["row_id"]]
            if name == "simulated":
                turns = [turns[0], *(f"You said: {each}" for each in answers[: SIMULATED_TURNS - 1])]
            assert asked == turns
            assert len(answers) == len(asked)
            assert new["output"] == answers[-1]
            assert new["ending"] == {"recorded": "recording_ended", "simulated": "user_done"}[name]
            # Each request held the new transcript so far, and only the one in flight was sent again.
            sent = by_last_request[str(answers[:-1])]
            assert all(each == new["messages"][: len(each)] for each in sent)
            times_sent = Counter(len(said_by("user", each)) for each in sent)
            assert times_sent == Counter([*range(1, len(turns) + 1), 3])
    assert len(actor.requests) == 10 * SIMULATED_TURNS


def test_a_simulated_user_is_set_up_on_the_form_and_its_chat_is_shown_beside_the_old(
    signed_in, team, bot, actor
):
    fill_dataset(team, [{"id": "s1", "messages": chat("Can I move my flight?", "No.", "Why?", "Rules.")}])
    page = signed_in
    page.goto(f"/t/{team.name}/datasets/chats/configs/")
    page.get_by_role("link", name="New config").click()
    page.get_by_role("checkbox", name="polite").check()
    page.get_by_label("Answers to score").select_option("staging")
    expect(page.get_by_label("Column or path for its output")).to_have_value("candidate.output")
    expect(page.get_by_label("Most turns")).to_be_hidden()
    page.get_by_label("The user", exact=True).select_option("models")
    page.get_by_label("User's model").fill("actor")
    page.get_by_label("Most turns").fill("2")
    expect(page.get_by_text("3 for each of 1 new row")).to_be_visible()
    page.get_by_role("button", name="Save only").click()
    page.get_by_role("button", name="Score all rows").click()
    expect(page.get_by_text("Completed", exact=True)).to_be_visible()
    page.goto(page.locator("#results a[href*='/results/']").first.get_attribute("href"))
    expect(page.locator("#recorded")).to_contain_text("Rules.")
    expect(page.locator("#fresh")).to_contain_text("You said: Thank you. This is answer 0.")
    expect(page.locator("#ending")).to_contain_text("most turns")
