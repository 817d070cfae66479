import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from autopop_client import Client, batches
from e2e.harness import wait_for
from tests.helpers.api import CHAT
from tests.helpers.fake_provider import hang, raw, status


def sent(mock):
    return [session["id"] for request in mock.requests for session in request.json["sessions"]]


def program(code):
    start = "import multiprocessing, os, sys, autopop_client\nclient = autopop_client.Client()\n"
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=60)


@pytest.fixture
def held(mock):
    """The server answers nothing until this is set."""
    released = threading.Event()
    mock.behaviour = lambda _: released.wait(60) and raw({})
    yield released
    released.set()


def test_conversations_go_in_order_and_in_batches_of_bounded_size(mock, client, held):
    for number in range(1000):
        client.send("bot", number, [{"role": "user", "content": "x" * (30_000 if number > 900 else 1)}])
    assert not client.flush(0)
    held.set()
    assert client.flush()
    assert sent(mock) == list(range(1000))
    assert len(mock.requests) < 20
    assert max(int(each.headers["Content-Length"]) for each in mock.requests) < batches.MAX_BYTES + 100


def test_they_go_without_a_flush_and_leave_no_thread(mock, client):
    for name in "ab":
        client.send("bot", name, CHAT)
        wait_for(lambda: "autopop-sender" not in [each.name for each in threading.enumerate()])
    assert sent(mock) == ["a", "b"]


def test_each_threads_flush_waits_for_its_own_conversation(mock, client):
    def send(number):
        client.send(f"bot{number % 3}", number, CHAT)
        return client.flush() and number in sent(mock)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(send, range(200)))
    assert sorted(sent(mock)) == list(range(200))


def test_what_is_sent_is_the_transcript_as_it_was_at_the_call(mock, client):
    messages = list(CHAT)
    client.send("bot", "a", messages)
    messages.clear()
    client.flush()
    assert mock.requests[0].json == {"sessions": [{"id": "a", "messages": CHAT}]}


def test_an_outage_is_outlasted_and_logged_once(mock, caplog):
    mock.behaviour = lambda _: status(502) if len(mock.requests) < 6 else raw({})
    with Client(retry_seconds=0) as client:
        client.send("bot", "a", CHAT)
        assert client.flush()
    assert caplog.text.count("will be sent again") == 1


def test_a_full_queue_drops_the_newest_and_says_so(mock, held, caplog):
    client = Client(max_queue_bytes=10_000)
    for number in range(50):
        client.send("bot", number, [{"role": "user", "content": "x" * 900}])
    held.set()
    assert not client.flush()
    assert sent(mock) == list(range(10))
    assert client.dropped == 40
    assert caplog.text.count("The queue is full") == 1
    wait_for(lambda: "40 conversations were dropped" in caplog.text)
    client.send("bot", "later", CHAT)
    assert client.close()


@pytest.mark.parametrize("code", [413, 422, 500])
def test_a_conversation_that_is_refused_takes_no_other_with_it(mock, client, caplog, code):
    stored = []

    def behaviour(request):
        ids = [each["id"] for each in request.json["sessions"]]
        if 13 in ids:
            return status(code)
        stored.extend(ids)
        return raw({})

    mock.behaviour = behaviour
    for number in range(30):
        client.send("bot", number, CHAT)
    assert not client.flush()
    assert stored == [number for number in range(30) if number != 13]
    assert client.dropped == 1
    assert "Session 13 was refused" in caplog.text


def test_nothing_that_is_given_raises_into_the_caller(mock, client, caplog):
    (circle := []).append(circle)
    for messages in (object(), [float("nan")], circle, [b"bytes"]):
        client.send("bot", "bad", messages)
    client.send(["not", "a", "name"], "bad", CHAT)
    client.send("bot", "good", [{"role": "user", "content": "\ud800"}])
    assert not client.close()
    client.send("bot", "late", CHAT)
    assert sent(mock) == ["good"]
    assert client.dropped == caplog.text.count("was dropped") == 6


def test_a_wrong_key_is_logged_with_the_count(mock, client, caplog):
    mock.behaviour = lambda _: status(401)
    client.send("bot", "a", CHAT)
    assert not client.flush()
    assert client.dropped == 1
    assert "401" in caplog.text


def test_closing_gives_up_on_a_server_that_hangs_and_says_so(mock, client, caplog):
    mock.behaviour = lambda _: hang()
    client.send("bot", "a", CHAT)
    assert not client.close(0.1)
    assert "Gave up on 1 unsent" in caplog.text


@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "raise KeyboardInterrupt"])
def test_a_program_that_ends_sends_what_is_waiting(mock, ending):
    program(f"client.send('bot', 'a')\n{ending}")
    assert sent(mock) == ["a"]


def test_a_program_ends_though_the_server_hangs(mock):
    mock.behaviour = lambda _: hang()
    done = program("autopop_client.sender.EXIT_SECONDS = 0.2\nclient.send('bot', 'a')")
    assert done.returncode == 0
    assert "Gave up on 1 unsent" in done.stderr


def test_a_forked_child_sends_its_own_and_none_of_its_parents(mock):
    done = program("""
client.send("bot", "before")
client.flush()
client.send("bot", "waiting")
if not os.fork():
    client.send("bot", "forked")
    sys.exit()
os.wait()
child = multiprocessing.get_context("fork").Process(target=client.send, args=["bot", "child"])
child.start()
child.join()
client.send("bot", "after")
""")
    assert "Traceback" not in done.stderr
    assert sorted(sent(mock)) == ["after", "before", "child", "forked", "waiting"]
