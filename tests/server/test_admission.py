"""The line for memory, a team's rate of ingest, and the limits on downloads."""

import asyncio
from types import SimpleNamespace

import pytest

from autopop import limits
from autopop.errors import Throttled, Unavailable
from autopop.limits import MIB
from autopop.server import admission
from tests.helpers.api import CHAT
from tests.helpers.otlp import chat_span, traces


def rounds(*requests, threads=8):
    """All arrive at once, each as a sender and its MiB. Gives those that ran together, and the refused."""

    async def run():
        budget, running, refused, seen = admission.MemoryBudget(threads=threads), {}, [], []

        async def work(request):
            try:
                async with budget.reserve(int(request[1:]) * MIB, sender=request[0]):
                    running[finish := asyncio.Event()] = request
                    await finish.wait()
            except Unavailable:
                refused.append(request)

        tasks = [asyncio.ensure_future(work(request)) for request in requests]
        while not all(task.done() for task in tasks):
            for _ in range(10):
                await asyncio.sleep(0)
            seen.append(" ".join(sorted(running.values())))
            while running:
                running.popitem()[0].set()
        return [each for each in seen if each], refused

    return asyncio.run(run())


def test_what_does_not_fit_waits_and_another_sender_goes_first():
    assert rounds("a30", "a30", "a30", "b10", "c31") == (["a30 b10", "c31", "a30", "a30"], [])


def test_small_requests_never_wait():
    assert rounds("a48", "a48", "a1", "a1") == (["a1 a1 a48", "a48"], [])


def test_a_request_over_the_whole_budget_runs_alone():
    assert rounds("a2", "b99", "a2") == (["a2", "b99", "a2"], [])


def test_a_stream_of_smaller_requests_does_not_keep_a_large_one_waiting():
    assert rounds("a2", "a2", "a2", "a2", "b20", threads=4) == (["a2 a2", "a2 b20", "a2"], [])


def test_large_requests_take_at_most_half_of_the_threads():
    assert rounds("a2", "b2", "c2", threads=4) == (["a2 b2", "c2"], [])


def test_a_full_line_turns_away_the_sender_with_most_in_it(monkeypatch):
    monkeypatch.setattr(admission, "MAX_WAITING", 2)
    assert rounds("a30", "a30", "a30", "b30") == (["a30", "b30", "a30"], ["a30"])


def test_a_request_that_fails_or_is_cancelled_gives_its_room_back():
    async def run():
        budget = admission.MemoryBudget(threads=2)

        async def work():
            async with budget.reserve(40 * MIB, sender="a"):
                await asyncio.Event().wait()

        tasks = [asyncio.ensure_future(work()) for _ in range(3)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        async with budget.reserve(40 * MIB, sender="a"):
            return "ran"

    assert asyncio.run(run()) == "ran"


@pytest.fixture
def clock(monkeypatch):
    """Each team may send 600 bytes a minute, and time stands still until a test moves it."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(admission, "time", clock)
    monkeypatch.setattr(admission, "_paid_until", {})
    monkeypatch.setattr(limits, "MAX_TEAM_INGEST_BYTES", 600)
    return clock


def test_a_team_past_its_rate_may_send_again_after_the_stated_time(clock):
    admission.count_ingest(1, 700)
    with pytest.raises(Throttled) as refusal:
        admission.count_ingest(1, 1)
    assert refusal.value.retry_seconds == 10
    admission.count_ingest(2, 1)
    clock.now += 10
    admission.count_ingest(1, 1)


def test_a_long_silence_saves_up_no_more_than_a_minute(clock):
    admission.count_ingest(1, 1)
    clock.now += 3600
    admission.count_ingest(1, 601)
    with pytest.raises(Throttled):
        admission.count_ingest(1, 1)


def test_otlp_and_rest_share_a_teams_rate_which_stops_nothing_else(clock, api, outsider, source):
    def export(team):
        request = traces(chat_span(name="x" * 600))
        return team.client.post("/v1/traces", request, "application/json", headers=team.headers)

    assert export(api).status_code == 200
    sessions = {"sessions": [{"id": "refused", "messages": CHAT}]}
    for response in (export(api), api.send("POST", f"/sources/{source}/sessions", sessions)):
        assert response.status_code == 429
        assert int(response["Retry-After"]) > 0
        assert "AUTOPOP_MAX_TEAM_INGEST_BYTES" in response.text
    api("GET", f"/sources/{source}/sessions/refused", status=404)
    api("POST", "/datasets", {"name": "still-works"}, status=201)
    assert export(outsider).status_code == 200
    clock.now += int(response["Retry-After"])
    api("POST", f"/sources/{source}/sessions", sessions, status=200)
    assert export(api).status_code == 429


def test_a_team_with_all_its_downloads_open_is_told_so_until_one_ends(
    api, outsider, owner, dataset, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_TEAM_DOWNLOADS", 1)
    outsider("POST", "/datasets", {"name": dataset.name}, status=201)
    path = f"/datasets/{dataset}/export"
    first = api.send("GET", path)
    for response in (api.send("GET", path), owner.get(f"{dataset.get_absolute_url().rstrip('/')}/export")):
        assert (response.status_code, response["Retry-After"]) == (429, "5")
        assert "AUTOPOP_MAX_TEAM_DOWNLOADS" in response.text
    assert outsider.send("GET", path).getvalue()
    first.getvalue()
    assert b"row_id" in api.send("GET", path).getvalue()


def test_a_process_with_all_its_downloads_open_asks_for_a_retry(api, dataset, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOWNLOADS", 0)
    response = api.send("GET", f"/datasets/{dataset}/export")
    assert (response.status_code, response["Retry-After"]) == (503, "5")
