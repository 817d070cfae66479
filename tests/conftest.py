"""Fixtures that drive the real write path and the real tasks, inside the test's own process."""

import json
import pydoc
from datetime import timedelta
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection
from hypothesis import HealthCheck, settings

from autopop import outbound
from autopop.datasets.manage import save_dataset
from autopop.datasets.rows import add_rows
from autopop.db import clock
from autopop.evaluation.configs import save_config
from autopop.evaluation.evaluators import save_evaluator
from autopop.evaluation.providers import save_provider
from autopop.models import (
    Dataset,
    EvaluationConfig,
    Evaluator,
    Flag,
    Provider,
    RowOrigin,
    Rule,
    Source,
    Wakeup,
)
from autopop.rules.manage import save_rule
from autopop.runs.remote import asking, calling
from autopop.teams import flags
from autopop.teams.accounts import create_team
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.sources import save_source
from autopop.traffic.store import store
from tests.fake_mail_server import MailServer
from tests.fake_provider import FakeProvider

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("The public data sets are not in ../shared/data.")
    return SHARED_DATA


@pytest.fixture
def tau_bench(shared_data):
    """Sierra's 200 airline conversations, as sessions. Those with no reward are tagged `failed`."""
    runs = json.loads((shared_data / "conversations/tau_bench_gpt-4o-airline.json").read_text())
    return [
        {
            "id": f"{r['task_id']}-{r['trial']}",
            "messages": r["traj"],
            "tags": [] if r["reward"] else ["failed"],
        }
        for r in runs
    ]


@pytest.fixture
def team(db):
    # Tests with real commits end by emptying every table, the flags' too. Saving one would wake a sweep.
    Flag.objects.bulk_create([Flag(name=name, everyone=True) for name in flags.NEEDS], ignore_conflicts=True)
    return create_team(name="acme")


@pytest.fixture
def other_team(team):
    return create_team(name="globex")


@pytest.fixture
def source(team):
    return save_source(Source(team=team, name="bot"))


@pytest.fixture
def make_dataset(team):
    return lambda name="cases", mode="message", team=team: save_dataset(
        Dataset(team=team, name=name, mode=mode)
    )


@pytest.fixture
def dataset(make_dataset):
    return make_dataset()


@pytest.fixture
def make_rule(source, make_dataset):
    """A rule that does not wait for quiet, on a new dataset unless one is given."""

    def make(mode="message", *, dataset=None, name="rule", source=source, quiet_seconds=0, **settings):
        dataset = dataset or make_dataset(f"{mode}-{name}", mode, team=source.team)
        return save_rule(
            Rule(dataset=dataset, source=source, name=name, quiet_seconds=quiet_seconds, **settings)
        )

    return make


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """The only names that resolve, so that no test can reach another machine by name."""
    names = {"localhost": ["127.0.0.1"]}

    def look_up(host):
        if host not in names:
            raise OSError("Name or service not known")
        return names[host]

    monkeypatch.setattr(outbound, "look_up", look_up)
    return names


@pytest.fixture
def fake_provider(settings):
    settings.ALLOWED_OUTBOUND_HOSTS = ["127.0.0.1"]
    with FakeProvider() as server:
        yield server


@pytest.fixture
def provider(team, fake_provider):
    provider = Provider(team=team, name="models", kind="openai", base_url=fake_provider.url)
    return save_provider(provider, api_key="sk-made-up-key")


@pytest.fixture
def make_evaluator(team):
    def make(name="polite", kind="contains", *, team=team, **settings):
        settings = settings or {"text": "sorry"}
        return save_evaluator(Evaluator(team=team, name=name), kind=kind, settings=settings)

    return make


@pytest.fixture
def make_config(make_evaluator):
    """A config that scores new rows at once. By default it passes an output that contains "sorry"."""

    def make(dataset, *evaluators, name="checks", **settings):
        evaluators = evaluators or [
            dataset.team.evaluators.filter(name="polite").first() or make_evaluator(team=dataset.team)
        ]
        settings = {"auto_run_on_append": True, "debounce_seconds": 0} | settings
        uses = [each if isinstance(each, tuple) else (each, None) for each in evaluators]
        return save_config(EvaluationConfig(dataset=dataset, name=name, **settings), evaluators=uses)

    return make


@pytest.fixture
def send(source):
    def send(session_id, messages=None, *, source=source, append=False, **fields):
        update = SessionUpdate(id=session_id, messages=messages, **fields)
        return store(source_id=source.pk, updates=[update], append=append)

    return send


@pytest.fixture
def add_outputs():
    """Append a row for each text, and return the rows' ids."""

    def add(dataset, *outputs):
        rows = [({"output": output}, None) for output in outputs]
        return add_rows(dataset=dataset, rows=rows, origin=RowOrigin.API).row_ids

    return add


@pytest.fixture
def pass_time(monkeypatch):
    """Move the clock on by some seconds."""
    real_now, passed = clock.now, []
    monkeypatch.setattr(clock, "now", lambda: real_now() + timedelta(seconds=sum(passed)))
    return passed.append


@pytest.fixture
def drain(db, pass_time, monkeypatch):
    """Do what the workers would until nothing is due, optionally after some seconds have passed."""
    monkeypatch.setattr(calling, "hand_over", async_to_sync(calling.work))
    # On the test's own thread, and so in its transaction.
    monkeypatch.setattr(calling, "in_database", lambda call: sync_to_async(call)())
    monkeypatch.setattr(asking, "FIRST_PAUSE_SECONDS", 0.001)

    def drain(after=0, *, only=None):
        pass_time(after)
        for _ in range(10_000):
            # Most tests run in one transaction, which never commits.
            while connection.run_on_commit:
                connection.run_on_commit.pop(0)[1]()
            due = Wakeup.objects.filter(due_at__lte=clock.now()).order_by("due_at", "pk")
            wakeup = (due.filter(task__in=[task.path for task in only]) if only else due).first()
            if wakeup is None:
                return
            Wakeup.objects.filter(pk=wakeup.pk).delete()
            pydoc.locate(wakeup.task)(*([wakeup.target] if wakeup.target else []))
        pytest.fail("The tasks keep waking each other.")

    return drain


@pytest.fixture
def mail_server(settings):
    server = MailServer()
    settings.HAS_EMAIL = True
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = server.server_address
    yield server
    server.stop()
