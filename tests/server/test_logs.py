"""Things fail on marked text, which must reach no log."""

import io
import json
import logging
import multiprocessing
import queue as queues

import pytest
from django.db import DataError, connection, transaction
from django.test import Client
from django_q.models import Failure
from django_q.monitor import monitor
from django_q.signing import SignedPackage
from django_q.worker import worker

from autopop.db import queue
from autopop.models import Wakeup
from autopop.rules import ingestion
from autopop.server.broker import WakeupBroker
from autopop.server.logs import Formatter
from autopop.teams import flags
from tests.helpers.api import Api

MARK = "marked-words"


def fail(*_, **__):
    """Postgres quotes the mark, and so does the error that follows from it."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT %s::text::int", [MARK])
    except DataError as error:
        raise ValueError(MARK) from error


@pytest.fixture(params=[True, False], ids=["json", "text"])
def log(request, postgres):
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(Formatter(as_json=request.param))
    logging.root.addHandler(handler)
    yield handler.stream.getvalue
    logging.root.removeHandler(handler)
    written = handler.stream.getvalue()
    assert MARK not in written + postgres.log.read_text()
    if request.param:
        assert all(json.loads(line)["level"] for line in written.splitlines())


def test_a_failed_rule_is_logged_by_id_type_and_place(log, make_rule, send, drain, monkeypatch):
    rule = make_rule()
    monkeypatch.setattr(ingestion, "ingest_batch", fail)
    send("a", [{"role": "user", "content": MARK}])
    drain()
    for expected in (f"Rule {rule.pk} failed", "ValueError", "22P02", "test_logs.py"):
        assert expected in log()


def test_a_failed_request_is_logged_by_its_route(log, team, admin_user, monkeypatch):
    api, browser = Api(team), Client(raise_request_exception=False)
    browser.force_login(admin_user)
    monkeypatch.setattr(flags, "active", fail)
    api.refusal(500, "GET", f"/datasets/{MARK}?q={MARK}")
    assert browser.get(f"/t/acme/sources/{MARK}/?filter={MARK}").status_code == 500
    assert Client(enforce_csrf_checks=True).post(f"/first-admin/{MARK}").status_code == 403
    for route in ("api/v1/datasets/<dataset>", "sources/<slug:source>/", "first-admin/<str:token>"):
        assert route in log()


def test_a_librarys_words_and_an_error_given_as_an_argument_are_left_out(log):
    logging.getLogger("uvicorn.error").error(f"Exception while serving /{MARK}")
    logging.getLogger("autopop.any").warning("Waiting: %s", OSError(MARK))
    assert "Waiting: OSError" in log()
    assert "test_logs.py" in log()


@pytest.mark.django_db(transaction=True)
def test_a_failed_task_leaves_no_text_in_its_record(log, monkeypatch):
    monkeypatch.setattr(ingestion, "run_rule", fail)
    broker, tasks, results = WakeupBroker("quick"), queues.Queue(), queues.Queue()
    broker.dequeue()
    Wakeup.objects.all().delete()
    queue.wake(queue.RUN_RULE, 7)
    tasks.put(SignedPackage.loads(broker.dequeue()[0][1]))
    tasks.put("STOP")
    worker(tasks, results, multiprocessing.Value("f", -1), 60)
    results.put("STOP")
    monitor(results, broker)
    connection.close()
    assert "run_rule(7) raised ValueError" in Failure.objects.get().result
    assert MARK not in Failure.objects.get().result
    assert "run_rule(7) failed" in log()
