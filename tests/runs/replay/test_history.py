"""Replays, exports and pages get a row's whole history, or say that it was cut."""

import json
import re

import pytest

from autopop.datasets import histories
from autopop.datasets.rows import edit_row
from autopop.evaluation.providers import save_provider
from autopop.maintenance import deletion, erasure
from autopop.models import Provider, RowVersion, Trigger
from autopop.runs import inputs, queueing
from autopop.runs.remote import remote_job, strategies
from autopop.runs.remote.remote_job import RemoteJob
from tests.helpers import fake_provider as fake
from tests.helpers.api import Api
from tests.helpers.chats import last_row, turns, whole
from tests.helpers.erasing import copies

LAST_TURN = "output__eq=message 29"
EXPORT = "/datasets/cases/export?format=openai"


@pytest.fixture
def api(team):
    return Api(team)


@pytest.fixture
def bot(team, fake_provider):
    save_provider(Provider(team=team, name="bot", kind="http", base_url=fake_provider.url), api_key="")
    fake_provider.behaviour = lambda request: fake.raw({"output": "Sorry"})
    return fake_provider


@pytest.fixture
def long_row(make_rule, dataset, talk):
    """The row of a conversation's fifteenth turn."""

    def make(**settings):
        make_rule(dataset=dataset, filter=LAST_TURN, **settings)
        talk(turns(15))
        dataset.refresh_from_db()
        return last_row(dataset)

    return make


@pytest.fixture
def start(dataset, bot, make_config):
    def start(**paths):
        candidate = {"provider": "bot", "column_mapping": paths}
        config = make_config(dataset, candidate=candidate, auto_run_on_append=False)
        return queueing.start_run(config=config, type="full", trigger=Trigger.MANUAL)

    return start


@pytest.fixture
def replay(start, drain):
    def replay(**paths):
        run = start(**paths)
        drain()
        return run

    return replay


def as_before_the_upgrade():
    RowVersion.objects.update(history=None, history_columns=None)


def sent(bot):
    (request,) = bot.requests
    return request.json.get("history")


def examples(api, path=EXPORT):
    return [json.loads(line)["messages"] for line in api.send("GET", path).getvalue().splitlines()]


def test_a_replay_sends_the_whole_history(long_row, replay, bot):
    long_row()
    replay()
    assert sent(bot) == turns(14)


def test_a_replay_sends_an_edited_history_as_it_stands(long_row, replay, bot):
    edit_row(long_row(), changes={"history": turns(2)})
    replay()
    assert sent(bot) == turns(2)


@pytest.mark.parametrize(
    ("path", "wanted"),
    [("past", turns(14)), ("past[?role=='user']", turns(14)[::2]), ("past[-2:]", turns(14)[-2:]), ("", [])],
)
def test_a_candidates_path_reads_the_whole_history_under_any_name(long_row, replay, bot, path, wanted):
    long_row(mapping={"input": "input", "past": "history"})
    replay(history=path)
    assert sent(bot) == wanted


def test_every_tau_bench_case_sends_the_customers_first_request(
    tau_bench, make_rule, dataset, send, drain, replay, bot
):
    make_rule(dataset=dataset, filter="tags__any=failed")
    for session in tau_bench[:20]:
        send(session["id"], session["messages"], tags=session["tags"], metadata={"id": session["id"]})
    drain()
    replay()
    first = {session["id"]: session["messages"][1]["content"] for session in tau_bench}
    bodies = [request.json for request in bot.requests]
    assert len(bodies) == dataset.rows.count()
    assert max(len(body["history"]) for body in bodies) > 20
    assert [body["messages"][1]["content"] for body in bodies] == [first[b["metadata"]["id"]] for b in bodies]


def test_long_histories_are_read_a_few_at_a_time(make_rule, dataset, talk, start, drain, bot, monkeypatch):
    make_rule(dataset=dataset)
    talk(turns(60))
    monkeypatch.setattr(inputs, "BATCH_BYTES", 50_000)
    monkeypatch.setattr(remote_job, "BACKLOG_BYTES", 10_000)
    held, read_rows = [], RemoteJob._read_rows

    def noting(self):
        read_rows(self)
        held.append(sum(len(question.values["history"]) > 40 for question in self.pending.values()))

    monkeypatch.setattr(RemoteJob, "_read_rows", noting)
    start()
    drain()
    assert len(bot.requests) == 60
    assert max(held) < 10


def test_a_very_long_request_is_sent_whole_and_recorded_without_its_middle(
    long_row, replay, bot, monkeypatch
):
    monkeypatch.setattr(strategies.ReplayStrategy, "recorded_characters", 400)
    long_row()
    recorded = replay().replays.get().call.prompt
    assert sent(bot) == turns(14)
    assert "I want a refund" in recorded
    assert "characters left out" in recorded
    assert len(recorded) < 500


def test_a_fine_tuning_example_has_the_whole_history(long_row, replay, api):
    long_row()
    assert examples(api) == [turns(15)]
    assert examples(api, f"/runs/{replay().pk}/export?format=openai") == [turns(15)]


def test_examples_keep_their_order_across_batches_of_histories(make_rule, dataset, talk, api, monkeypatch):
    monkeypatch.setattr(histories, "BATCH_BYTES", 10_000)
    make_rule(dataset=dataset)
    talk(turns(20))
    assert examples(api) == [turns(count) for count in range(1, 21)]


def test_a_cut_history_is_exported_for_fine_tuning_only_on_request(long_row, api, owner):
    long_row()
    as_before_the_upgrade()
    assert "allow_cut_history=true" in api.refusal(422, "GET", EXPORT)["format"]
    assert examples(api, f"{EXPORT}&allow_cut_history=true") == [turns(15)[-22:]]
    assert 'allow_cut_history=true">' in owner.get(f"/t/acme{EXPORT}").text


def says_cut(run, api, client):
    """In the API's list and its single result, and on the run's page, its filtered list and the result's."""
    (listed,) = api.items(f"/runs/{run.pk}/results")
    page = run.get_absolute_url()
    pages = [page, f"{page}?outcome=scored", f"{page}results/{listed['id']}/"]
    return [
        listed["is_history_cut"],
        api("GET", f"/runs/{run.pk}/results/{listed['id']}")["is_history_cut"],
        *("History cut" in client.get(each).text for each in pages),
    ]


@pytest.mark.parametrize(
    ("is_older", "column", "path", "is_cut"),
    [
        (False, "history", "past", False),
        (False, "[history, messages][]", "past", True),
        (True, "history", "past", True),
        (True, "history", "", False),
    ],
)
def test_a_result_says_whether_its_history_was_cut(
    long_row, replay, api, owner, is_older, column, path, is_cut
):
    long_row(mapping={"input": "input", "past": column})
    if is_older:
        as_before_the_upgrade()
    assert says_cut(replay(history=path), api, owner) == [is_cut] * 5


def test_the_api_gives_a_rows_whole_history_or_names_the_columns_that_are_cut(long_row, api):
    path = f"/datasets/cases/rows/{long_row().pk}/history"
    whole = api("GET", path)
    as_before_the_upgrade()
    cut = api("GET", path)
    assert whole["cells"]["history"] == turns(14)
    assert whole["cut_columns"] == []
    assert cut["cells"]["history"] == turns(14)[-20:]
    assert cut["cut_columns"] == ["history"]


def test_a_rows_page_leads_to_its_whole_history_or_says_that_it_is_cut(long_row, owner):
    page = long_row().get_absolute_url()
    link = re.search(r'href="([^"]+)">Show the whole history', owner.get(page).text)[1]
    assert "I want a refund" not in owner.get(page).text
    assert "I want a refund" in owner.get(link).text
    as_before_the_upgrade()
    assert "History cut" in owner.get(page).text


@pytest.mark.parametrize("subject", ["session", "user", "user of a deleted source"])
def test_erasure_leaves_no_turn_of_the_history(make_rule, dataset, source, talk, drain, subject):
    make_rule(dataset=dataset)
    talk(turns(15, first="My secret"), "ann", user="ann")
    talk(turns(16, first="My other secret"), "ann", user="ann")
    talk(turns(15), "bob", user="bob")
    assert copies("secret")
    if subject == "user of a deleted source":
        deletion.delete_source(source)
        drain()
    if subject == "session":
        erasure.erase_session(source, "ann")
    else:
        erasure.erase_user(dataset.team, "ann")
    drain()
    assert copies("secret") == 0
    assert whole(last_row(dataset).version) == turns(14)
