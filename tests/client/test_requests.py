import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from autopop_client import ApiError, AutopopError, Client, Unreachable, ci, connection
from e2e.harness import free_port
from tests.helpers.fake_provider import hang, raw, status


def answer_in_turn(mock, *answers):
    mock.behaviour = lambda _: answers[len(mock.requests) - 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AUTOPOP_URL", ""),
        ("AUTOPOP_URL", "localhost:8000"),
        ("AUTOPOP_URL", "http://127.0.0.1:port"),
        ("AUTOPOP_KEY", ""),
        ("AUTOPOP_KEY", "a\nb"),
    ],
)
def test_a_bad_setting_is_named(mock, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(AutopopError, match=f"Set {name}"):
        Client()


@pytest.mark.parametrize("ending", ["", "/", "/api/v1/"])
def test_the_address_may_end_in_the_apis_path(mock, ending):
    with Client(mock.url.removesuffix("/v1") + ending, " key\n") as client:
        client.request("get", "/sources")
    assert mock.requests[0].path == "/api/v1/sources"
    assert mock.requests[0].headers["Authorization"] == "Bearer key"


def test_a_name_cannot_lead_to_another_path(mock, client):
    client.create_snapshot("../x?y", "v1")
    assert mock.requests[0].path == "/api/v1/datasets/%2E%2E%2Fx%3Fy/snapshots"


@pytest.mark.parametrize(
    ("method", "code", "attempts"),
    [("GET", 502, 5), ("GET", 429, 5), ("GET", 500, 3), ("GET", 404, 1), ("POST", 503, 5), ("POST", 504, 1)],
)
def test_a_request_is_repeated_only_if_that_is_safe_and_may_help(mock, client, method, code, attempts):
    answer_in_turn(mock, *[status(code)] * 4, status(403))
    with pytest.raises(ApiError):
        client.request(method, "/sources", json={})
    assert len(mock.requests) == attempts


@pytest.mark.parametrize(("failures", "warnings"), [(1, 0), (6, 1)])
def test_a_long_wait_is_explained_once(mock, client, caplog, failures, warnings):
    answer_in_turn(mock, *[status(503)] * failures, raw({}))
    client.request("GET", "/sources")
    assert caplog.text.count("Trying again for up to 60 s") == warnings


@pytest.mark.parametrize("header", [lambda: "20", lambda: formatdate(time.time() + 20, usegmt=True)])
def test_retry_after_is_followed(mock, client, monkeypatch, header):
    pauses = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(**vars(time) | {"sleep": pauses.append}))
    answer_in_turn(mock, status(503, retry_after=header()), raw({"ok": True}))
    assert client.request("GET", "/sources") == {"ok": True}
    assert pauses == [pytest.approx(20, rel=0.5)]


def test_a_wait_that_is_longer_than_the_retries_allow_is_not_begun(mock, client):
    answer_in_turn(mock, status(429, retry_after=3600))
    with pytest.raises(ApiError, match="429"):
        client.request("GET", "/sources")


def test_rows_whose_answer_is_lost_are_sent_again_only_with_keys(mock):
    answer_in_turn(mock, hang(), hang(), raw({"ids": [7]}))
    with Client(timeout=1) as client:
        with pytest.raises(Unreachable):
            client.add_rows("cases", [{"input": "Hi"}])
        assert client.add_rows("cases", [{"input": "Hi"}], key="input") == [7]


def test_an_address_where_nothing_listens_is_named(mock):
    url = f"http://127.0.0.1:{free_port()}"
    with Client(url, retry_seconds=0) as client, pytest.raises(Unreachable, match=url):
        client.request("GET", "/sources")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (raw(b"<html>"), "Is it autopop's address"),
        (raw(b"<html>", code=404), "not autopop's"),
        (raw(b"", code=301, headers={"Location": "/elsewhere"}), "redirects to /elsewhere"),
    ],
)
def test_an_answer_from_something_else_says_so(mock, client, answer, said):
    answer_in_turn(mock, answer)
    with pytest.raises(AutopopError, match=said):
        client.request("GET", "/sources")


def test_a_list_is_followed_past_an_empty_page(mock, client):
    answer_in_turn(mock, raw({"items": [], "next": "c"}), raw({"items": [{"id": 1}], "next": None}))
    assert list(client.rows("cases", q="a&b")) == [{"id": 1}]
    assert mock.requests[1].path.endswith("?limit=1000&q=a%26b&cursor=c")


def test_the_change_is_read_from_ci(monkeypatch, tmp_path):
    def metadata(**variables):
        monkeypatch.setattr("os.environ", variables)
        return ci.metadata()

    assert metadata() == {}
    github = {"GITHUB_ACTIONS": "true", "GITHUB_SHA": "abc", "GITHUB_REF_NAME": "main", "GITHUB_HEAD_REF": ""}
    github |= {"GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": "a/b", "GITHUB_RUN_ID": "7"}
    pushed = {"commit": "abc", "branch": "main", "link": "https://git.example/a/b/actions/runs/7"}
    assert metadata(**github) == pushed
    event = tmp_path / "event.json"
    assert metadata(**github, GITHUB_EVENT_PATH=str(event)) == pushed
    event.write_text(
        json.dumps({"pull_request": {"head": {"sha": "def"}, "html_url": "https://git.example/3"}})
    )
    assert metadata(**github | {"GITHUB_HEAD_REF": "fix", "GITHUB_EVENT_PATH": str(event)}) == {
        "commit": "def",
        "branch": "fix",
        "link": "https://git.example/3",
    }
    gitlab = {"CI_MERGE_REQUEST_PROJECT_URL": "https://git.example/a", "CI_MERGE_REQUEST_IID": "3"}
    assert metadata(GITLAB_CI="true", CI_COMMIT_SHA="abc", **gitlab) == {
        "commit": "abc",
        "link": "https://git.example/a/-/merge_requests/3",
    }
