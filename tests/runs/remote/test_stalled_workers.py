"""A job of outside calls whose worker is held up: by a freeze, by a lock, or by other jobs."""

import asyncio
import threading
import time
from types import SimpleNamespace

import psycopg
import pytest
from django.db import connection, connections

from autopop.db import queue
from autopop.models import Call, RunJob
from autopop.runs.remote import remote_job, retrying_client, runner
from autopop.runs.remote.runner import in_database
from e2e.harness import wait_for
from tests.helpers import fake_provider as fake
from tests.helpers.judging import JUDGE, QUICK, statuses


@pytest.fixture
def config(dataset, provider, make_evaluator, make_config):
    return make_config(dataset, make_evaluator("judge", "llm_judge", **JUDGE), max_concurrent=1)


@pytest.mark.parametrize("backlog", [1, 2])
@pytest.mark.parametrize("reply", [fake.status(500), fake.verdict(True)])
def test_a_worker_that_outlasts_its_lease_neither_retries_nor_asks_on(
    config, fake_provider, add_outputs, drain, monkeypatch, reply, backlog
):
    monkeypatch.setattr(remote_job, "BACKLOG_ROWS", backlog)
    skipped = []
    skipping_time = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped))

    def outlast_the_lease(request):
        skipped.append(RunJob.LEASE_TIME.total_seconds())
        return reply

    add_outputs(config.dataset, "a", "b")
    drain(only=QUICK)
    fake_provider.behaviour = outlast_the_lease
    with monkeypatch.context() as patch:
        patch.setattr(runner, "time", skipping_time)
        patch.setattr(retrying_client, "time", skipping_time)
        runner.start(job_id=RunJob.objects.get().pk)
    assert len(fake_provider.requests) == 1
    assert RunJob.objects.get().lease is None

    fake_provider.behaviour = fake.usual
    drain(only=[queue.RUN_CALLS])
    assert statuses(config) == ["scored"] * 2
    assert Call.objects.count() == 2


def test_a_job_that_has_stopped_asking_does_not_wait_for_its_next_renewal(monkeypatch):
    monkeypatch.setattr(runner, "RENEW_SECONDS", 3600)

    async def ends():
        waiting = asyncio.create_task(
            runner.JobRunner(None, [SimpleNamespace(has_stopped=True)]).wait_for_answers()
        )
        await asyncio.wait([waiting], timeout=30)
        return waiting.done()

    assert asyncio.run(ends())


@pytest.fixture
def working(transactional_db, drain, monkeypatch):
    """Runs jobs as a slow worker does, with a connection for each thread."""

    async def closing(function):
        def call():
            try:
                return function()
            finally:
                connections.close_all()

        return await in_database(call)

    def hand_over(*job):
        working.append(asyncio.run_coroutine_threadsafe(runner.work(*job), runner._loop()))

    working = []
    monkeypatch.setattr(runner, "in_database", closing)
    monkeypatch.setattr(runner, "hand_over", hand_over)
    return working


def test_answers_are_committed_while_the_team_is_locked_and_other_jobs_wait_for_it(
    working, config, make_dataset, make_config, fake_provider, add_outputs, drain
):
    may_answer = threading.Event()
    fake_provider.behaviour = lambda request: may_answer.wait(30) and fake.verdict(True)
    other = make_config(make_dataset("other"), config.evaluators.get().evaluator)
    add_outputs(config.dataset, *"abcdef")
    add_outputs(other.dataset, "g")
    drain(only=QUICK)
    runner.start(job_id=RunJob.objects.get(run__config=config).pk)
    wait_for(lambda: fake_provider.requests)
    with psycopg.connect(**connection.get_connection_params()) as frozen:
        frozen.execute("SELECT FROM autopop_team FOR NO KEY UPDATE")
        runner.start(job_id=RunJob.objects.get(run__config=other).pk)
        wait_for(lambda: frozen.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        may_answer.set()
        wait_for(lambda: Call.objects.count() == 4)  # all that it was granted
    for each in working:
        each.result(30)
    assert len(statuses(config)) == 6
    assert len(fake_provider.requests) == 7


def test_no_job_starts_to_ask_while_its_answers_could_not_be_stored(
    working, config, fake_provider, add_outputs, drain
):
    add_outputs(config.dataset, "a")
    drain(only=QUICK)
    with psycopg.connect(**connection.get_connection_params()) as frozen:
        frozen.execute("SELECT FROM autopop_evaluationconfig FOR NO KEY UPDATE")
        runner.start(job_id=RunJob.objects.get().pk)
        wait_for(lambda: frozen.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        assert fake_provider.requests == []
    working[0].result(30)
    assert statuses(config) == ["scored"]
