"""Runs that ask a candidate, on a real local server, for fresh answers."""

import json

import pytest
from django.core.exceptions import ValidationError

from autopop.analysis.summaries import scores_by_row
from autopop.datasets.exports.tables import body, header
from autopop.datasets.rows import add_rows
from autopop.db import queue
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.evaluation.providers import delete_provider, save_provider
from autopop.maintenance import erasure
from autopop.models import Call, DailyUsage, Outage, Provider, Replay, Reservation, Row, RowOrigin, Trigger
from autopop.runs import execution, jobs, queueing
from autopop.runs.export import of_results
from autopop.runs.inputs import cells_seen
from autopop.runs.jobs import waits_of
from autopop.runs.remote import runner
from autopop.runs.remote.remote_job import RemoteJob
from autopop.runs.result_search import ResultSearch
from tests.helpers import fake_provider as fake
from tests.helpers.chats import chat

MODEL = {"provider": "models", "model": "next"}
BOT = {"provider": "bot"}
JUDGE = {"provider": "models", "model": "judge", "prompt": "Is {{ output }} kind?", "output": "boolean"}
LOOKUP = {
    "id": "functions.find:0",
    "type": "function",
    "function": {"name": "find", "arguments": '{"id": 7}'},
}
HISTORY = [
    {"role": "tool", "tool_call_id": "cut-off", "content": "Its call is outside the window"},
    {"role": "assistant", "content": "Hello!"},
    {"role": "user", "content": "Order 7?"},
    {"role": "assistant", "content": "", "tool_calls": [LOOKUP, LOOKUP | {"id": "second"}]},
    {"role": "tool", "tool_call_id": "second", "content": "Sent"},
]


def echo(request):
    """As a bot or model it says the input back, and as a judge it looks for "sorry"."""
    if request.json.get("model") == "judge":
        return fake.usual(request)
    return (
        fake.content(f"Re: {request.text}")
        if request.is_chat
        else fake.raw({"output": request.json["input"]})
    )


@pytest.fixture(autouse=True)
def server(team, provider, fake_provider):
    for name, kind in (("bot", "http"), ("claude", "anthropic")):
        save_provider(Provider(team=team, name=name, kind=kind, base_url=fake_provider.url), api_key="")
    fake_provider.behaviour = echo
    return fake_provider


@pytest.fixture
def judge(make_evaluator):
    return make_evaluator("judge", "llm_judge", **JUDGE)


@pytest.fixture
def add(dataset):
    def add(*rows):
        cells = [{"input": row, "output": "Recorded"} if isinstance(row, str) else row for row in rows]
        add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=RowOrigin.API)
        dataset.refresh_from_db()

    return add


@pytest.fixture
def replay(dataset, make_config, drain):
    def replay(candidate, *evaluators, **settings):
        config = make_config(dataset, *evaluators, candidate=candidate, auto_run_on_append=False, **settings)
        return finished(start(config), drain)

    return replay


def start(config, type="full"):
    return queueing.start_run(config=config, type=type, trigger=Trigger.MANUAL)


def finished(run, drain, after=0):
    drain(after)
    run.refresh_from_db()
    return run


def outcomes(run):
    results = run.results.order_by("row", "evaluator")
    return [each.passed if each.status == "scored" else each.status for each in results]


def asked(server):
    return sorted(each.json["input"] for each in server.requests if "input" in each.json)


def test_each_row_is_asked_once_and_every_evaluator_scores_the_fresh_answer(
    add, replay, judge, make_evaluator, provider, server
):
    provider.prices = {"next": {"input": 1000, "output": 5000}}
    save_provider(provider)
    add({"input": "sorry", "output": "No", "system": "Be brief."}, {"input": "No", "output": "sorry"})
    run = replay(MODEL, make_evaluator(), judge, (make_evaluator("before"), {"output": "output"}))
    assert run.status == "completed"
    by_name = {(r.row_version.cells["input"], r.evaluator.name): r.passed for r in run.results.all()}
    assert {key for key, passed in by_name.items() if passed} == {
        ("sorry", "polite"),
        ("sorry", "judge"),
        ("No", "before"),
    }
    sent = sorted(
        (each.json["messages"] for each in server.requests if each.json["model"] == "next"), key=len
    )
    assert sent == [
        [{"role": "user", "content": "No"}],
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "sorry"}],
    ]
    assert run.done == 6
    assert run.replayed == 2
    assert run.calls == 4
    assert run.tokens == 480
    assert run.cost == 0.4
    assert DailyUsage.objects.get().calls == 4
    assert not Reservation.objects.exists()
    scores = [
        each for row in scores_by_row(Row.objects.values_list("pk", flat=True)).values() for each in row
    ]
    assert [each.is_replay for each in scores] == [True] * 6


def test_history_is_mended_and_converted_for_each_kind_of_provider(add, replay, server):
    add({"question": "When?", "before": json.dumps(HISTORY), "system": "Old"})
    settings = {
        "model": "next",
        "system": "New",
        "column_mapping": {"input": "question", "history": "before"},
    }
    for name in ("models", "claude", "bot"):
        assert replay(settings | {"provider": name}, name=name).scored == 1
    openai, anthropic, own = (each.json for each in server.requests)
    calls = [LOOKUP | {"id": "call00001"}, LOOKUP | {"id": "call00002"}]
    assert (
        openai["messages"]
        == own["messages"]
        == [
            {"role": "system", "content": "New"},
            *HISTORY[1:3],
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": "call00001", "content": "(No result was recorded.)"},
            {"role": "tool", "tool_call_id": "call00002", "content": "Sent"},
            {"role": "user", "content": "When?"},
        ]
    )
    assert own["input"] == "When?"
    assert own["system"] == "New"
    assert own["history"] == own["messages"][1:-1]
    assert [
        (each["role"], [block["type"] for block in each["content"]]) for each in anthropic["messages"]
    ] == [
        ("user", ["text"]),
        ("assistant", ["text"]),
        ("user", ["text"]),
        ("assistant", ["tool_use", "tool_use"]),
        ("user", ["tool_result", "tool_result", "text"]),
    ]
    use, result = anthropic["messages"][3]["content"][1], anthropic["messages"][4]["content"][1]
    assert use["input"] == {"id": 7}
    assert result["tool_use_id"] == use["id"]
    assert result["content"] == "Sent"
    assert anthropic["system"] == "New"
    assert [tool["name"] for tool in anthropic["tools"]] == ["find"]


@pytest.mark.parametrize(
    "reply",
    [
        {"output": "One\u0000moment", "tool_calls": [{"name": "find", "arguments": {"id": 7}}]},
        {"choices": [{"message": {"content": "One\u0000moment", "tool_calls": [LOOKUP]}}]},
        {
            "content": [
                {"type": "text", "text": "One\u0000moment"},
                {"type": "tool_use", "name": "find", "input": {"id": 7}},
            ]
        },
    ],
)
def test_an_answer_is_read_in_any_of_three_forms(add, replay, server, reply):
    server.behaviour = lambda request: fake.raw(reply)
    add("Hi")
    run = replay(BOT)
    [seen] = cells_seen(run, [run.replays.get().row_version_id]).values()
    assert seen["output"] == "Recorded"
    assert seen["candidate"]["output"] == "One\ufffdmoment"
    assert seen["candidate"]["tool_calls"] == [{"name": "find", "arguments": {"id": 7}}]
    assert seen["candidate"]["latency_ms"] > 0


def test_a_failed_replay_is_an_error_and_a_row_with_no_input_is_skipped(
    add, replay, judge, make_evaluator, server
):
    replies = {"crash": fake.status(500), "odd": fake.raw({"text": "sorry"})}
    server.behaviour = lambda request: replies.get(request.json.get("input")) or echo(request)
    add("sorry", "crash", "odd", {"input": "Hi", "history": "Not a chat"}, {"output": "sorry"}, " ")
    run = replay(BOT, judge, make_evaluator(), max_concurrent=1)
    assert run.status == "partial"
    assert outcomes(run) == [True] * 2 + ["error"] * 6 + ["skipped"] * 4
    assert [asked(server).count(text) for text in ("sorry", "odd", "Hi", " ")] == [1, 1, 0, 0]
    assert all(each.reason.startswith("The replay failed.") for each in run.results.filter(status="error"))


def test_a_retry_reuses_good_answers_but_a_new_run_asks_again(add, replay, judge, server, drain):
    def troubled(request):
        return (
            fake.content("Unreadable") if request.is_chat or request.json["input"] == "b" else echo(request)
        )

    server.behaviour = troubled
    add("a", "b")
    run = finished(queueing.retry(replay(BOT, judge)), drain)
    assert outcomes(run) == ["error", "error"]
    assert asked(server) == ["a", "b", "b"]
    server.behaviour = echo
    run = finished(queueing.retry(run), drain)
    assert outcomes(run) == [False, False]
    assert asked(server) == ["a", "b", "b", "b"]
    server.requests.clear()
    finished(start(run.config), drain)
    assert asked(server) == ["a", "b"]


def test_answers_that_were_stored_before_a_crash_are_not_asked_for_again(
    add, replay, server, drain, monkeypatch
):
    add("sorry", "b")
    with monkeypatch.context() as crashing:
        crashing.setattr(RemoteJob, "step", lambda *_, **__: 1 / 0)
        crashing.setattr(runner, "COMMIT_SECONDS", 30)
        run = replay(BOT)
    assert Call.objects.count() == 2
    assert Replay.objects.count() == 0
    assert outcomes(finished(run, drain, 21)) == [True, False]
    assert asked(server) == ["b", "sorry"]


def test_the_budget_holds_a_replay_while_its_answers_so_far_are_scored(team, add, replay, drain):
    team.daily_call_budget = 2
    team.save()
    add("sorry", "b", "c")
    run = replay(MODEL)
    assert outcomes(run) == [True, False]
    assert [wait.cause for wait in waits_of([run])[run.pk]] == ["budget"]
    assert finished(run, drain, 24 * 3600).status == "completed"


def test_a_candidate_that_is_down_defers_its_rows_and_stays_frozen(add, replay, judge, server, drain):
    server.behaviour = lambda request: fake.status(503)
    add("sorry")
    run = replay(BOT, judge)
    for _ in range(8):  # more leases than a job that makes no progress is allowed
        finished(run, drain, 200)
    assert run.status == "running"
    assert run.done == 0
    assert Outage.objects.get().run == run
    run.config.candidate = MODEL
    save_config(run.config)
    with pytest.raises(ValidationError, match="is replaying against it"):
        delete_provider(Provider.objects.get(name="bot"))
    server.behaviour = echo
    assert outcomes(finished(run, drain, 200)) == [True]
    assert Outage.objects.count() == 0
    assert run.candidate["provider"] == "bot"
    assert run.replays.get().output == "sorry"


def test_the_outbound_guard_applies_at_each_call(add, replay, server, settings):
    add("a")
    settings.ALLOWED_OUTBOUND_HOSTS = []
    run = replay(BOT)
    assert server.requests == []
    assert [wait.cause for wait in waits_of([run])[run.pk]] == ["provider"]


def test_automatic_preview_delta_and_cancelled_runs(dataset, add, make_config, server, drain):
    add("old")
    config = make_config(dataset, candidate=BOT)
    add("new")
    drain()
    assert asked(server) == ["new"]
    cancelled = queueing.cancel(start(config))
    assert finished(cancelled, drain).status == "cancelled"
    assert asked(server) == ["new"]
    assert finished(start(config, "delta"), drain).scored == 1
    assert asked(server) == ["new", "old"]
    preview = finished(start(config, "preview"), drain)
    assert preview.scored == 2
    assert preview.results.filter(is_latest=True).count() == 0


def test_an_answer_that_comes_while_an_evaluator_is_letting_go_is_not_missed(
    dataset, add, make_config, drain, monkeypatch
):
    add("sorry")
    run = start(make_config(dataset, candidate=BOT, auto_run_on_append=False))
    pause = jobs.pause

    def answered_first(*arguments, **options):
        drain(only=[queue.RUN_CALLS])
        drain(only=[queue.RUN_JOB])  # finds the job taken
        pause(*arguments, **options)

    monkeypatch.setattr(jobs, "pause", answered_first)
    execution.run_job(job_id=run.jobs.get(is_replay=False).pk)
    assert outcomes(finished(run, drain)) == [True]


def test_a_datasets_own_candidate_column_cannot_pass_for_the_answer(dataset, add, replay, make_evaluator):
    add({"input": "No", "candidate": "sorry", "candidate.output": "sorry"})
    own = make_evaluator("own")
    with pytest.raises(ValidationError, match="recorded_candidate"):
        replay(BOT, (own, {"output": "candidate"}))
    run = replay(BOT, (own, {"output": "recorded_candidate"}), make_evaluator())
    assert outcomes(run) == [True, False]
    lines = of_results(run, ResultSearch())
    line = dict(zip(header(lines), next(body(lines))[0], strict=True))
    assert line["candidate.output"] == "No"
    assert line["recorded_candidate.output"] == "sorry"


@pytest.mark.parametrize(
    ("candidate", "use", "problem"),
    [
        (BOT, [{"output": "output"}], "No evaluator reads the candidate"),
        (BOT, [{"output": "metadata.candidate.output"}], "No evaluator reads the candidate"),
        (BOT, [{"output": "candidate.answer"}], "has no “answer”"),
        (BOT, [None, [{"when": "failed", "tag": "bad"}]], "cannot tag it"),
        (None, [{"output": "candidate.output"}], "has no candidate"),
        ({"provider": "models"}, [], "model's name"),
        ({"provider": "theirs"}, [], "no provider “theirs”"),
        (BOT | {"column_mapping": {"prompt": "x"}}, [], "no input “prompt”"),
        (BOT | {"tools": [{"name": "find"}]}, [], "Give each as"),
    ],
)
def test_a_config_that_cannot_work_is_refused(
    dataset, other_team, make_config, make_evaluator, candidate, use, problem
):
    other_team.providers.create(name="theirs", kind="http")
    with pytest.raises(ValidationError, match=problem):
        make_config(dataset, EvaluatorUse(make_evaluator(), *use), candidate=candidate)


def test_a_candidate_needs_an_input_and_keeps_its_provider(dataset, add, make_config, make_evaluator):
    make_config(
        dataset,
        (make_evaluator("tools"), {"output": "join(',', candidate.tool_calls[].name)"}),
        candidate=BOT,
    )
    add({"question": "Hi"})
    with pytest.raises(ValidationError, match="no column “input”"):
        make_config(dataset, candidate=BOT, name="second")
    bot = Provider.objects.get(name="bot")
    with pytest.raises(ValidationError, match="replay with it: cases/checks"):
        delete_provider(bot)
    bot.name = "renamed"
    with pytest.raises(ValidationError, match="replay with it: cases/checks"):
        save_provider(bot)


def test_a_fresh_answer_is_masked_as_the_datasets_cells_are(dataset, add, replay, server):
    dataset.masks = ["email"]
    dataset.save()
    server.behaviour = lambda request: fake.raw({"output": "Write to ann@shop.example"})
    add("Hi")
    replay(BOT)
    assert "Write to" in Replay.objects.get().output
    assert "ann@" not in f"{[*Replay.objects.values(), *Call.objects.values()]}"


def test_erasure_deletes_fresh_answers_and_the_bots_own_record_of_them(
    source, make_rule, make_config, send, server, drain
):
    rule = make_rule()
    make_config(rule.dataset, candidate=BOT)
    send("s1", chat("My secret", "Noted"))
    send("s2", chat("Hello", "Hi"))
    drain()
    for request in server.requests:
        send(request.json["session_id"], chat(request.json["input"], "Fresh"))
    drain()
    assert source.sessions.count() == 4
    assert rule.dataset.current_rows().count() == 2
    erasure.erase_session(source, "s1")
    left = f"{[*Replay.objects.values(), *Call.objects.values(), *source.messages.values()]}"
    assert ("My secret" in left) is False
    assert "Hello" in left
    assert source.sessions.count() == 2
