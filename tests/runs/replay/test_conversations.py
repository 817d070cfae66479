"""Whole conversations, replayed against a bot or a model on a real local server."""

import json
from collections import Counter

import pytest

from autopop import limits
from autopop.datasets.exports.tables import header
from autopop.datasets.rows import add_rows
from autopop.evaluation.providers import save_provider
from autopop.evaluators.base import CannotScore
from autopop.maintenance import erasure
from autopop.models import Call, Outage, Provider, Replay, RowOrigin
from autopop.runs import queueing
from autopop.runs.export import of_results
from autopop.runs.jobs import waits_of
from autopop.runs.remote.remote_job import RemoteJob
from autopop.runs.replay import formats, users
from autopop.runs.replay.candidate import Candidate
from autopop.runs.result_search import ResultSearch
from tests.helpers import fake_provider as fake
from tests.helpers.chats import chat
from tests.runs.replay.test_replay import BOT, LOOKUP, MODEL, finished, outcomes, start

USER = {"kind": "simulated", "provider": "claude", "model": "actor"}
SIMULATED = BOT | {"user": USER}
THREE_TURNS = chat("Hi", "Old one", "Where is it?", "Old two", "sorry", "Old three")
CONFIGS = "/datasets/cases/configs"


def usual(request):
    """A candidate says the input back. The simulated user says "more" twice, and is then done."""
    if request.json.get("model") == "actor":
        turns = len(request.json["messages"]) // 2
        return fake.content(f"more {turns}" if turns < 3 else users.DONE)
    if request.is_chat:
        return fake.content(f"Re: {request.text}")
    return fake.raw({"output": f"Re: {request.json['input']}"})


def unless(is_special, answer):
    return lambda request: answer if is_special(request.json) else usual(request)


def is_user(body):
    return body.get("model") == "actor"


@pytest.fixture(autouse=True)
def server(team, provider, fake_provider):
    for name, kind in (("bot", "http"), ("claude", "anthropic")):
        save_provider(Provider(team=team, name=name, kind=kind, base_url=fake_provider.url), api_key="")
    fake_provider.behaviour = usual
    return fake_provider


@pytest.fixture
def dataset(make_dataset):
    return make_dataset(mode="session")


@pytest.fixture
def add(dataset):
    def add(*conversations):
        rows = [({"messages": each}, None) for each in conversations]
        add_rows(dataset=dataset, rows=rows, origin=RowOrigin.API)
        dataset.refresh_from_db()

    return add


@pytest.fixture
def replay(dataset, make_config, drain):
    def replay(candidate, *evaluators):
        config = make_config(dataset, *evaluators, candidate=candidate, auto_run_on_append=False)
        return finished(start(config), drain)

    return replay


def said(messages):
    return [each["content"] for each in messages]


def to_bot(server):
    return [each.json for each in server.requests if not each.is_chat]


def stored_text():
    return f"{[*Replay.objects.values(), *Call.objects.values()]}"


class TestTheRecordedUser:
    def test_says_each_turn_in_one_session_with_the_new_answers_as_history(self, add, replay, server, api):
        add([{"role": "system", "content": "Be brief."}, *THREE_TURNS])
        run = replay(BOT)
        new = ["Hi", "Re: Hi", "Where is it?", "Re: Where is it?", "sorry", "Re: sorry"]
        sent = to_bot(server)
        assert [[*said(each["history"]), each["input"]] for each in sent] == [new[:1], new[:3], new[:5]]
        assert {each["system"] for each in sent} == {"Be brief."}
        (session,) = {each["session_id"] for each in sent}
        assert {each.headers["X-Autopop-Replay"] for each in server.requests} == {session}
        assert outcomes(run) == [True]
        assert run.calls == 3
        answer = api("GET", f"/runs/{run.pk}/results/{run.results.get().pk}")["candidate"]
        assert said(answer["messages"]) == ["Be brief.", *new]
        assert answer["output"] == "Re: sorry"
        assert answer["ending"] == "recording_ended"
        assert "candidate.messages" in header(of_results(run, ResultSearch()))

    def test_each_conversation_and_each_run_has_a_session_of_its_own(self, add, replay, server, drain):
        add(THREE_TURNS, chat("Hello", "Old", "Bye"))
        finished(start(replay(BOT).config), drain)
        assert sorted(Counter(each["session_id"] for each in to_bot(server)).values()) == [2, 2, 3, 3]

    def test_a_greeting_is_kept_and_messages_in_a_row_are_one_turn(self, add, replay):
        add([{"role": "assistant", "content": "Welcome"}, *chat("Hi"), *chat("Help", "Old")])
        assert said(replay(BOT).replays.get().messages) == ["Welcome", "Hi\n\nHelp", "Re: Hi\n\nHelp"]

    def test_a_candidate_that_falls_silent_is_not_scored_on_an_earlier_answer(self, add, replay, server):
        answers = {"Silence": {"output": ""}, "Call": {"tool_calls": [{"name": "hang_up"}]}}
        server.behaviour = lambda request: fake.raw(answers.get(request.json["input"], {"output": "sorry"}))
        add(chat("Hi", "Old", "Silence"), chat("Hi", "Old", "Call"), chat("Silence", "Old", "Hi"))
        assert outcomes(replay(BOT)) == [False, True, True]

    def test_an_unreadable_message_is_named(self, add, replay):
        add([*chat("Hi", "Old"), {"content": "Who said this?"}])
        assert "Message 3 has no role" in replay(BOT).results.get().reason

    def test_a_row_with_nothing_to_say_or_too_much_costs_no_call(self, add, replay, server, monkeypatch):
        monkeypatch.setattr(limits, "MAX_REPLAY_TURNS", 2)
        add([{"role": "assistant", "content": "Anyone?"}], 7, THREE_TURNS)
        run = replay(BOT)
        assert outcomes(run) == ["skipped", "error", "error"]
        assert "AUTOPOP_MAX_REPLAY_TURNS is 2" in run.results.latest("row").reason
        assert server.requests == []

    def test_a_conversation_that_grows_too_large_is_stopped(self, add, replay, server, monkeypatch):
        monkeypatch.setattr(limits, "MAX_REPLAY_BYTES", 1500)
        server.behaviour = lambda request: fake.raw({"output": "x" * 1000})
        add(THREE_TURNS)
        assert "Turn 2: It grew past AUTOPOP_MAX_REPLAY_BYTES" in replay(BOT).results.get().reason


class TestAModelsToolCalls:
    RECORDED = [
        *chat("Order 7?"),
        {"role": "assistant", "content": "", "tool_calls": [LOOKUP]},
        {"role": "tool", "tool_call_id": LOOKUP["id"], "content": "In Leeds"},
        {"role": "assistant", "content": "Old"},
    ]

    ANTHROPIC = [
        *chat("Order 7?"),
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": "find", "input": {"id": 7}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "In Leeds"}]},
        {"role": "assistant", "content": "Old"},
    ]

    def calling(self, arguments):
        call = LOOKUP | {"function": {"name": "find", "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return fake.raw({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    @pytest.mark.parametrize("recorded", [RECORDED, ANTHROPIC])
    def test_the_same_call_gets_its_recorded_result(self, add, replay, server, recorded):
        server.behaviour = unless(lambda body: len(body["messages"]) == 1, self.calling({"id": 7}))
        add(recorded)
        answer = replay(MODEL).replays.get()
        assert said(answer.messages) == ["Order 7?", "", "In Leeds", "Re: In Leeds"]
        assert answer.tool_calls == [{"name": "find", "arguments": {"id": 7}}]
        assert answer.context == ["In Leeds"]

    def test_another_call_gets_no_result_and_cannot_go_on_for_ever(self, add, replay, server):
        server.behaviour = lambda request: self.calling({"id": 8})
        add(self.RECORDED)
        assert said(replay(MODEL).replays.get().messages) == ["Order 7?", *["", formats.NO_RESULT] * 2]


class TestTheSimulatedUser:
    def test_opens_as_recorded_and_then_answers_until_it_is_done(self, add, replay, server):
        add([{"role": "system", "content": "Secret policy"}, *THREE_TURNS])
        run = replay(SIMULATED)
        answer = run.replays.get()
        assert said(answer.messages[1:]) == ["Hi", "Re: Hi", "more 1", "Re: more 1", "more 2", "Re: more 2"]
        assert answer.ending == "user_done"
        assert run.calls == 6
        last = server.requests[-1].json
        assert "user: Where is it?" in json.dumps(last["system"])
        assert "Secret policy" not in json.dumps(last)
        assert "Old one" not in json.dumps(to_bot(server))

    @pytest.mark.parametrize(("max_turns", "calls"), [(1, 1), (2, 3)])
    def test_stops_at_max_turns(self, add, replay, max_turns, calls):
        add(THREE_TURNS)
        run = replay(BOT | {"user": USER | {"max_turns": max_turns}})
        assert len(run.replays.get().messages) == 2 * max_turns
        assert run.replays.get().ending == "max_turns"
        assert run.calls == calls

    def test_last_words_are_answered_and_the_mark_is_not_passed_on(self, add, replay, server):
        server.behaviour = unless(is_user, fake.content(f"Thanks! {users.DONE}"))
        add(THREE_TURNS)
        assert said(replay(SIMULATED).replays.get().messages) == ["Hi", "Re: Hi", "Thanks!", "Re: Thanks!"]

    def test_its_failure_is_not_put_down_to_the_candidate(self, add, replay, server):
        server.behaviour = unless(is_user, fake.content(" "))
        add(THREE_TURNS)
        assert "The simulated user, after turn 1" in replay(SIMULATED).results.get().reason

    def test_its_outage_holds_the_run_and_repeats_no_turn(self, add, replay, server, drain):
        server.behaviour = unless(is_user, fake.status(503))
        add(THREE_TURNS)
        run = replay(SIMULATED)
        assert Outage.objects.get().provider.name == "claude"
        server.behaviour = usual
        assert finished(run, drain, 200).status == "completed"
        assert [each["input"] for each in to_bot(server)] == ["Hi", "more 1", "more 2"]
        assert Outage.objects.count() == 0

    def test_its_calls_are_priced_and_forecast(self, add, replay, api):
        api("PATCH", "/providers/claude", {"prices": {"actor": {"input": 1000, "output": 5000}}})
        add(THREE_TURNS)
        assert replay(SIMULATED).cost == pytest.approx(0.6)
        outlook = api("GET", f"{CONFIGS}/checks/outlook")
        assert outlook["replay_calls"] == 6
        assert outlook["replay_cost"] > 0

    def test_its_provider_cannot_be_renamed_or_deleted(self, dataset, make_config, api):
        make_config(dataset, candidate=SIMULATED)
        assert "cases/checks" in api.send("DELETE", "/providers/claude").text
        assert "cases/checks" in api.send("PATCH", "/providers/claude", {"name": "other"}).text
        assert Provider.objects.filter(name="claude").exists()


class TestInterruptions:
    @pytest.mark.parametrize("candidate", [BOT, SIMULATED])
    def test_a_crash_resumes_from_the_last_stored_turn(
        self, add, replay, server, drain, monkeypatch, candidate
    ):
        step = RemoteJob.step
        add(THREE_TURNS)
        with monkeypatch.context() as crashing:
            crashing.setattr(
                RemoteJob, "step", lambda *a, **k: 1 / 0 if Call.objects.count() == 2 else step(*a, **k)
            )
            run = replay(candidate)
        assert Replay.objects.count() == 0
        assert finished(run, drain, 21).status == "completed"
        assert [len(each["history"]) for each in to_bot(server)] == [0, 2, 4]
        assert len({each["session_id"] for each in to_bot(server)}) == 1

    def test_the_budget_holds_a_conversation_between_turns(self, team, add, replay, server, drain):
        team.daily_call_budget = 2
        team.save()
        add(THREE_TURNS)
        run = replay(MODEL)
        assert len(server.requests) == 2
        assert [wait.cause for wait in waits_of([run])[run.pk]] == ["budget"]
        assert outcomes(finished(run, drain, 24 * 3600)) == [True]
        assert len(server.requests) == 3

    def test_only_the_simulated_users_calls_count_against_the_budget(self, team, add, replay, server):
        team.daily_call_budget = 2
        team.save()
        add(THREE_TURNS)
        assert replay(SIMULATED).status == "running"
        assert sum(is_user(each.json) for each in server.requests) == 2

    def test_a_retry_starts_a_failed_conversation_again_in_a_new_session(self, add, replay, server, drain):
        server.behaviour = unless(lambda body: body["input"] == "Where is it?", fake.content("Unreadable"))
        add(THREE_TURNS, chat("Hello"))
        run = replay(BOT)
        assert outcomes(run) == ["error", False]
        assert "Turn 2:" in run.results.earliest("row").reason
        assert said(run.replays.earliest("row").messages) == ["Hi", "Re: Hi", "Where is it?"]
        sessions = {each["session_id"] for each in to_bot(server)}
        server.behaviour, server.requests = usual, []
        assert outcomes(finished(queueing.retry(run), drain)) == [True]
        assert [each["input"] for each in to_bot(server)] == ["Hi", "Where is it?", "sorry"]
        assert to_bot(server)[0]["session_id"] not in sessions

    def test_a_retry_after_a_judges_error_keeps_the_transcript(
        self, add, replay, make_evaluator, server, drain
    ):
        settings = {"provider": "models", "model": "judge", "output": "boolean"}
        judge = make_evaluator("judge", "llm_judge", prompt="Kind? {{ messages }}", **settings)
        add(THREE_TURNS)
        run = replay(BOT, judge)
        assert outcomes(run) == ["error"]
        server.behaviour = fake.usual
        assert outcomes(finished(queueing.retry(run), drain)) == [True]
        assert "Re: Where is it?" in server.requests[-1].text
        assert len(to_bot(server)) == 3


class TestPrivacy:
    def test_both_sides_are_masked_before_they_are_stored_or_passed_on(self, dataset, add, replay, server):
        dataset.masks = ["email"]
        dataset.save()
        server.behaviour = lambda request: (
            fake.content("I am bob@shop.example")
            if request.is_chat
            else fake.raw({"output": "Write to ann@shop.example"})
        )
        add(THREE_TURNS)
        replay(BOT | {"user": USER | {"max_turns": 2}})
        assert "Write to" in stored_text()
        assert "@shop" not in stored_text()
        assert "@shop" not in json.dumps([each.json for each in server.requests])

    def test_erasure_reaches_every_turn_and_the_bots_own_record(
        self, source, dataset, make_rule, make_config, send, server, drain
    ):
        make_rule(dataset=dataset)
        make_config(dataset, candidate=SIMULATED)
        send("s1", chat("My secret", "Noted"))
        send("s2", chat("Hello", "Hi"))
        drain()
        for body in to_bot(server):
            send(body["session_id"], [*body["messages"], {"role": "assistant", "content": "Fresh"}])
        drain()
        assert source.sessions.count() == 4
        assert dataset.current_rows().count() == 2
        erasure.erase_session(source, "s1")
        assert "My secret" not in f"{stored_text()}{[*source.messages.values()]}"
        assert "Hello" in stored_text()

    def test_a_row_that_is_erased_halfway_is_sent_no_further(self, team, dataset, add, replay, server, drain):
        team.daily_call_budget = 1
        team.save()
        add(chat("My secret", "Old", "Another secret"))
        run = replay(MODEL)
        erasure.erase_rows(dataset=dataset, rows=dataset.rows.all())
        assert outcomes(finished(run, drain, 24 * 3600)) == ["skipped"]
        assert len(server.requests) == 1
        assert "secret" not in stored_text()


@pytest.mark.parametrize(
    ("candidate", "paths", "problem"),
    [
        (BOT | {"user": {"kind": "other"}}, {}, "recorded"),
        (BOT | {"user": USER | {"provider": "gone"}}, {}, "There is no provider “gone”"),
        (BOT | {"user": USER | {"provider": "bot"}}, {}, "A model plays the user"),
        (BOT | {"user": USER | {"model": " "}}, {}, "Give the model's name"),
        (BOT | {"user": USER | {"max_turns": 0}}, {}, "max_turns"),
        (BOT | {"user": USER | {"max_turns": 201}}, {}, "AUTOPOP_MAX_REPLAY_TURNS"),
        (BOT | {"column_mapping": {"input": "messages"}}, {}, "There is no input “input” in session mode"),
        (BOT, {"output": "messages[-1].content"}, "would score the recorded conversation"),
    ],
)
def test_a_config_that_cannot_work_is_refused(dataset, make_evaluator, api, candidate, paths, problem):
    use = {"evaluator": make_evaluator().name} | ({"column_mapping": paths} if paths else {})
    body = {"name": "new", "candidate": candidate, "evaluators": [use]}
    assert problem in str(api.refusal(422, "POST", CONFIGS, body))


def test_an_input_that_holds_only_reasoning_is_refused():
    with pytest.raises(CannotScore, match="does not end with the user's message"):
        Candidate(provider="bot").values_for(1, {"input": [{"role": "reasoning", "content": "Hmm"}]})


def test_only_a_dataset_in_session_mode_has_a_user(dataset, make_dataset, make_evaluator, api):
    body = {"name": "new", "candidate": BOT, "evaluators": [{"evaluator": make_evaluator().name}]}
    assert api("POST", CONFIGS, body)["candidate"]["user"] == {"kind": "recorded"}
    path = f"/datasets/{make_dataset('turns').name}/configs"
    assert "candidate.user" in api.refusal(422, "POST", path, body | {"candidate": SIMULATED})


def test_the_form_saves_either_user_and_keeps_it(dataset, add, make_config, submit, owner):
    add(THREE_TURNS)
    config = make_config(dataset, candidate=BOT)
    url = f"{config.get_absolute_url()}edit"

    def user_after(changes):
        assert (
            submit(url, {f"candidate.user.{name}": each for name, each in changes.items()}).status_code == 302
        )
        config.refresh_from_db()
        return config.candidate["user"]

    assert "Give the model" in submit(url, {"candidate.user.provider": "claude"}).text
    simulated = USER | {"max_turns": 4}
    assert user_after({"provider": "claude", "model": "actor", "max_turns": "4"}) == simulated
    assert user_after({}) == simulated
    assert "takes about 6 calls" in owner.get(config.get_absolute_url()).text
    assert user_after({"provider": ""}) == {"kind": "recorded"}


def test_a_reviewer_is_shown_the_new_conversation(dataset, add, replay, owner):
    add(THREE_TURNS)
    page = owner.get(f"{replay(BOT).config.get_absolute_url()}review/polite", follow=True).text
    assert page.index("Re: Where is it?") < page.index("Old two")


def test_a_snapshot_is_replayed_as_it_stood(dataset, add, make_config, server, api, drain):
    add(chat("Hi"))
    api("POST", "/datasets/cases/snapshots", {"name": "v1"})
    add(THREE_TURNS)
    make_config(dataset, candidate=BOT, auto_run_on_append=False)
    api.send("POST", f"{CONFIGS}/checks/runs", {"type": "full", "snapshot": "v1"})
    drain()
    assert [each["input"] for each in to_bot(server)] == ["Hi"]


@pytest.mark.parametrize("candidate", [BOT, SIMULATED])
def test_exported_definitions_keep_the_user(dataset, make_config, api, candidate):
    config = make_config(dataset, candidate=candidate)
    user, exported = config.candidate["user"], api("GET", "/definitions")
    assert api("PUT", "/definitions", exported, status=200)["changes"] == []
    api("DELETE", f"{CONFIGS}/checks")
    api("PUT", "/definitions", exported, status=200)
    assert api("GET", f"{CONFIGS}/checks")["candidate"]["user"] == user


def test_an_experiment_asks_neither_the_candidate_nor_its_user(dataset, add, make_config, server, api, drain):
    add(THREE_TURNS)
    make_config(dataset, candidate=SIMULATED, auto_run_on_append=False)
    run = api.send("POST", f"{CONFIGS}/checks/runs", {"type": "full", "answers": "client"}).json()["id"]
    drain()
    (task,) = api.items(f"/runs/{run}/tasks")
    api.send("POST", f"/runs/{run}/answers", {"answers": [{"row_id": task["row_id"], "output": "sorry"}]})
    drain()
    assert api("GET", f"/runs/{run}")["passed"] == 1
    assert server.requests == []
