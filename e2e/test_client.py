"""The Python client against a running autopop."""

import asyncio
import contextvars
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import repeat

import numpy as np
import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletion, ChatCompletionMessage
from openai.types.responses import Response

from autopop_client import Answer, ApiError, AutopopError, Client, Row, Stalled, connection, experiment, runs
from e2e.conftest import MAKE_TEAM
from e2e.harness import Installation, post, wait_for
from tests.helpers.chats import chat
from tests.helpers.fake_provider import FakeProvider, raw, status


@pytest.fixture
def client(server, team, monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITLAB_CI"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"AUTOPOP_URL": server.url, "AUTOPOP_KEY": team.key, "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)
    with Client() as client:
        yield client


def add_cases(client):
    """In the dataset `cases`, row N has the input N, and passes if it is answered with “Sorry N”."""
    create = partial(client.request, "POST")
    create("/datasets", json={"name": "cases"})
    create("/evaluators", json={"name": "same", "kind": "equals", "settings": {}})
    create("/datasets/cases/configs", json={"name": "checks", "evaluators": [{"evaluator": "same"}]})
    client.add_rows("cases", [{"input": n, "output": "Old", "expected": f"Sorry {n}"} for n in range(12)])


@pytest.fixture
def evaluate(client):
    add_cases(client)
    return partial(client.evaluate, "cases", config="checks")


@pytest.fixture
def forgetful(server, team, monkeypatch):
    """A client whose batches all reach autopop twice, because a proxy loses the first answer to each."""
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.001)
    seen = Counter()

    def forward(request):
        method = "GET" if request.json is None else "POST"
        answer = team.api.request(method, request.path.removeprefix("/api/v1"), json=request.json)
        seen[request.text] += 1
        if request.path.endswith(("/sessions", "/rows", "/answers")) and seen[request.text] % 2:
            return status(504)
        return raw(answer.content, code=answer.status_code)

    with FakeProvider() as proxy, Client(proxy.url.removesuffix("/v1"), team.key) as client:
        proxy.behaviour = forward
        yield client


def good(cells):
    return f"Sorry {cells['input']}"


async def good_async(cells):
    await asyncio.sleep(0)
    return good(cells)


def on_another_thread(coroutine):
    """Playwright may have left a loop running on this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def in_order(run):
    return sorted(run.results(), key=lambda result: result["row_id"])


def test_conversations_are_stored_once_though_each_batch_arrives_twice(client, forgetful, caplog):
    whole = chat("a", "b", "c", "d", "e", "f")
    for end in (2, 4, 6):
        forgetful.send("new-bot", "growing", whole[:end], tags={"x"})
        forgetful.send("new-bot", "by/turn", whole[end - 2 : end])
    forgetful.send("new-bot", "bad", [{"role": "robot"}])
    forgetful.send("new-bot", "sdk", [whole[0], ChatCompletionMessage(role="assistant", content="b")])
    assert not forgetful.flush()
    assert forgetful.dropped == 1
    assert "Session 'bad' was refused: sessions.0.messages.0.role" in caplog.text
    for name, expected in {"growing": "abcdef", "by%2Fturn": "abcdef", "sdk": "ab"}.items():
        stored = client.request("GET", f"/sources/new-bot/sessions/{name}")["messages"]
        assert "".join(message["content"] for message in stored) == expected


def test_rows_are_added_once_and_read_by_page_snapshot_and_search(client, forgetful, team):
    post(team, "/datasets", name="cases")
    ids = forgetful.add_rows("cases", ({"input": f"n{n}."} for n in range(2100)), key="input")
    client.create_snapshot("cases", "v1")
    later = client.add_rows("cases", [{"input": "later"}])
    assert [row["id"] for row in client.rows("cases")] == ids + later
    assert [row["id"] for row in client.rows("cases", snapshot="v1")] == ids
    (found,) = client.rows("cases", q="n2050.")
    assert found.keys() == Row.__annotations__.keys()
    with pytest.raises(AutopopError, match="No rows were added, because of row 1"):
        client.add_rows("cases", [{"input": "fine"}, {"input": object()}])
    with pytest.raises(ApiError, match="After the first 1,000 rows were added"):
        client.add_rows("cases", [{"input": "x" * (1 + n // 1000 * 2000)} for n in range(1001)], key="input")


class Agent:
    async def __call__(self, cells):
        return good(cells)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_any_kind_of_callable_can_be_the_task(evaluate, concurrency):
    for task in (good, good_async, Agent(), partial(good_async), lambda cells: good_async(cells)):
        assert evaluate(task=task, concurrency=concurrency).data["passed"] == 12


def test_a_stream_of_text_is_joined(evaluate):
    def stream(cells):
        yield from ("Sorry", None, " ", str(cells["input"]))

    async def async_stream(cells):
        for chunk in stream(cells):
            yield chunk

    async def opens_stream(cells):
        return async_stream(cells)

    for task in (stream, async_stream, opens_stream):
        assert evaluate(task=task).data["passed"] == 12


def test_a_stream_that_goes_wrong_is_that_rows_error(evaluate):
    def broken():
        yield "Sorry 0"
        raise ConnectionError("Cut off")

    streams = [broken(), iter([]), iter([{"delta": "Sorry"}]), repeat("x" * 1000)]
    reasons = ["Cut off", "neither an output", "Yield each chunk's text", "more than 10,000,000 characters"]
    run = evaluate(task=lambda cells: dict(enumerate(streams)).get(cells["input"], good(cells)))
    assert run.data["errors"] == 4
    for result, reason in zip(in_order(run), reasons, strict=False):
        assert reason in result["reason"]


def test_it_works_inside_a_running_loop(client, evaluate):
    async def main():
        loop = asyncio.get_running_loop()

        async def bound(cells):
            assert asyncio.get_running_loop() is loop
            return good(cells)

        return [
            evaluate(task=good_async),
            evaluate(task=lambda cells: asyncio.run(good_async(cells))),
            await client.aevaluate("cases", config="checks", task=bound, concurrency=3),
        ]

    assert [run.data["passed"] for run in on_another_thread(main())] == [12, 12, 12]


def test_as_many_tasks_run_at_once_as_asked_and_see_the_callers_context(evaluate):
    word = contextvars.ContextVar("word")
    word.set("Sorry")
    together, threads = threading.Barrier(4, timeout=30), set()

    def task(cells):
        threads.add(threading.get_ident())
        together.wait()
        return f"{word.get()} {cells['input']}"

    async def async_task(cells):
        await async_together.wait()
        return f"{word.get()} {cells['input']}"

    async_together = asyncio.Barrier(4)
    assert evaluate(task=task, concurrency=4).data["passed"] == 12
    assert len(threads) == 4
    assert evaluate(task=async_task, concurrency=4).data["passed"] == 12


def test_trials_name_and_metadata_reach_the_run_and_the_reference_reaches_no_task(
    client, evaluate, forgetful, monkeypatch, capsys
):
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_SHA": "abc", "GITHUB_HEAD_REF": "fix"}.items():
        monkeypatch.setenv(name, value)
    handed = []
    run = forgetful.evaluate(
        "cases",
        config="checks",
        task=lambda cells: handed.append(cells) or good(cells),
        trials=2,
        name="Shorter prompt",
        metadata={"branch": "mine"},
        progress=True,
    )
    assert handed == [{"input": n} for n in range(12) for _ in "12"]
    assert (run.data["name"], run.data["passed"]) == ("Shorter prompt", 24)
    assert run.data["metadata"].items() >= {"commit": "abc", "branch": "mine"}.items()
    assert capsys.readouterr().err.count("24/24") >= 2


@pytest.mark.parametrize("is_async", [False, True])
def test_whatever_goes_wrong_is_only_that_rows_error(evaluate, is_async, caplog):
    caplog.set_level("ERROR", "autopop_client")  # pytest-xdist cannot report a log with a lone surrogate.
    deep = "x"
    for _ in range(100):
        deep = [deep]
    cases = [
        (ValueError("no \0 \ud800 luck"), "ValueError: no"),
        (SystemExit(0), "SystemExit: 0"),
        (asyncio.CancelledError(), "CancelledError"),
        (None, "returned None"),
        ({"output": None}, "neither an output"),
        (" ", "neither an output"),
        ({"error": "Out of credit"}, "Out of credit"),
        (object(), "JSON cannot hold a value of type object"),
        (float("nan"), "cannot be sent"),
        ("x" * 40 * 2**20, "bytes"),
        (deep, "nested"),
    ]

    def task(cells):
        value = cases[cells["input"]][0] if cells["input"] < len(cases) else good(cells)
        if isinstance(value, BaseException):
            raise value
        return value

    async def async_task(cells):
        return task(cells)

    *errors, last = in_order(evaluate(task=async_task if is_async else task))
    assert last["passed"]
    for result, (_, reason) in zip(errors, cases, strict=True):
        assert result["status"] == "error"
        assert reason in result["reason"]


def test_an_answer_can_have_tool_calls_and_context(client, evaluate):
    @dataclass
    class Refund:
        order: int

    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
    block = ToolUseBlock(type="tool_use", id="c", name="refund", input={"order": 7})
    items = [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]},
        {"type": "function_call", "call_id": "c", **call["function"]},
    ]
    returned = [
        Answer(output="Done", tool_calls=[{"name": "refund", "arguments": {"order": 7}}], context=["Policy"]),
        ChatCompletionMessage(role="assistant", tool_calls=[call]),
        Refund(7),
        0,
        ChatCompletion.construct(object="chat.completion", choices=[{"message": chat("Hi", "Done")[1]}]),
        {"role": "assistant", "content": [TextBlock(type="text", text="Done"), block]},
        Enum("Intent", {"REFUND": "refund"}).REFUND,
        np.array([1, 2]),
        Response.construct(object="response", output=items),
        {"type": "ai", "content": "Done", "tool_calls": [{"name": "refund", "args": {"order": 7}}]},
    ]
    run = evaluate(task=lambda cells: returned[cells["input"] % 10])
    stored = [client.request("GET", f"/runs/{run.id}/results/{each['id']}") for each in in_order(run)[:10]]
    calls = [{"name": "refund", "arguments": {"order": 7}}]
    assert [[each["candidate"][key] for key in ("output", "tool_calls", "context")] for each in stored] == [
        ["Done", calls, ["Policy"]],
        ["", calls, None],
        ['{"order":7}', [], None],
        ["0", [], None],
        ["Done", [], None],
        ["Done", calls, None],
        ["refund", [], None],
        ["[1,2]", [], None],
        ["Done", calls, None],
        ["Done", calls, None],
    ]


def test_a_failed_gate_names_its_rows_and_links_to_a_page(evaluate, signed_in):
    baseline = evaluate(task=good)
    baseline.set_baseline("main")
    run = evaluate(task=lambda cells: good(cells) if cells["input"] == 0 else "No.")
    with pytest.raises(AssertionError, match=r"(?s)^11 broken rows.*  row \d+, same .*  and 1 more"):
        run.assert_passes(baseline="main")
    assert run.assert_passes(baseline, allow_broken=11).broken_count == 11
    assert signed_in.goto(run.gate("main").url).ok
    assert signed_in.goto(run.url).ok


def test_a_run_with_errors_is_a_baseline_only_if_asked(evaluate):
    run = evaluate(task=lambda cells: good(cells) if cells["input"] else None)
    with pytest.raises(AutopopError, match="allow_errors"):
        run.set_baseline("main")
    run.set_baseline("main", allow_errors=True)


@pytest.mark.parametrize(("kind", "concurrency"), [("def", 1), ("def", 3), ("async def", 1)])
def test_ctrl_c_cancels_the_run_though_tasks_hang(client, evaluate, kind, concurrency):
    program = f"""
import autopop_client, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
{kind} task(cells):
    print("started", flush=True)
    time.sleep(600)
autopop_client.Client().evaluate("cases", config="checks", task=task, concurrency={concurrency})
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
    assert [run["status"] for run in client.request("GET", "/runs")["items"]] == ["cancelled"]


@pytest.mark.parametrize(("is_async", "concurrency"), [(True, 8), (False, 1)])
def test_cancelling_the_coroutine_cancels_the_run_though_tasks_hang(client, evaluate, is_async, concurrency):
    started, released, finished = threading.Event(), threading.Event(), []

    def task(cells):
        started.set()
        finished.append(released.wait(60))

    async def async_task(cells):
        started.set()
        finished.append(await asyncio.sleep(60))

    async def main():
        options = {"task": async_task if is_async else task, "concurrency": concurrency}
        running = asyncio.create_task(client.aevaluate("cases", config="checks", **options))
        await asyncio.to_thread(started.wait, 60)
        running.cancel()

    on_another_thread(main())
    assert finished == []
    released.set()
    assert client.request("GET", "/runs")["items"][0]["status"] == "cancelled"


def test_an_experiment_and_conversations_outlast_a_restart(migrated, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(experiment, "POST_SECONDS", 0)
    with Installation(migrated(tmp_path)) as installation:
        launcher = installation.up()
        key = installation.python(MAKE_TEAM.format(name="acme", username="admin", password=None))
        asked = []

        def task(cells):
            asked.append(cells["input"])
            if cells["input"] == 3:
                launcher.stop()
                installation.start("up", "--port", launcher.url.rpartition(":")[2])
            client.send("bot", f"chat-{cells['input']}", chat("Hi"))
            return good(cells)

        with Client(launcher.url, key, retry_seconds=120) as client:
            add_cases(client)
            assert client.evaluate("cases", config="checks", task=task).data["passed"] == 12
            assert asked == list(range(12))
            assert client.flush(120)
            assert client.request("GET", "/sources/bot")["message_count"] == 12


def test_a_run_that_someone_cancels_is_returned_and_fails_the_gate(client, evaluate):
    def task(cells):
        client.get_run(client.request("GET", "/runs")["items"][0]["id"]).cancel()
        return good(cells)

    with pytest.raises(AssertionError, match="cancelled"):
        evaluate(task=task).assert_passes()


def test_a_run_with_no_worker_says_so_and_can_be_waited_for_later(
    server, client, evaluate, monkeypatch, caplog
):
    monkeypatch.setattr(runs, "WARN_SECONDS", 0)
    workers = server.launcher.family("cluster")
    for worker in workers:
        worker.suspend()
    try:
        with pytest.raises(Stalled, match="workers are running"):
            evaluate(task=good, stall_seconds=0.5)
    finally:
        for worker in workers:
            worker.resume()
    assert caplog.text.count("is waiting") == 1
    assert client.get_run(client.request("GET", "/runs")["items"][0]["id"]).wait().data["passed"] == 12


def test_a_run_that_waits_for_its_provider_says_so(client, evaluate, team):
    with FakeProvider() as service:
        service.behaviour = lambda _: status(503)
        post(team, "/providers", name="judge", kind="openai", base_url=service.url)
        settings = {"provider": "judge", "model": "any", "prompt": "Is this kind? {{output}}"}
        post(team, "/evaluators", name="kind", kind="llm_judge", settings=settings)
        post(team, "/datasets/cases/configs", name="judged", evaluators=[{"evaluator": "kind"}])
        with pytest.raises(Stalled):
            evaluate(config="judged", task=good, stall_seconds=0)
        run = client.get_run(client.request("GET", "/runs")["items"][0]["id"])
        (wait,) = wait_for(
            lambda: [each for each in run.refresh().data["waits"] if each["cause"] == "provider"]
        )
        with pytest.raises(Stalled) as raised:
            run.wait(stall_seconds=0)
        run.cancel()
    assert wait["reason"] in str(raised.value)
