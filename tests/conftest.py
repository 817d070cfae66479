"""Fixtures that drive the real write path and the real tasks, inside the test's own process."""

import json
import pydoc
import ssl
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import aiohttp
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.urls import URLResolver, reverse
from hypothesis import HealthCheck, settings

from autopop import outbound
from autopop.analysis import baselines
from autopop.datasets import snapshots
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
    Membership,
    Provider,
    RowOrigin,
    Rule,
    Source,
    Wakeup,
)
from autopop.notes.store import add_row_note, add_session_note
from autopop.reviews import labels
from autopop.reviews.store import ReviewTarget
from autopop.rules import backfills
from autopop.rules.editing import save_rule
from autopop.runs.remote import retrying_client, runner
from autopop.teams import flags
from autopop.teams.accounts import create_team
from autopop.teams.keys import create_key
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.sources import save_source
from autopop.traffic.store import store
from autopop.views.urls import of_team
from tests.helpers.api import CHAT, SERVICE_URL, Api
from tests.helpers.certificates import authority_file
from tests.helpers.chats import chat
from tests.helpers.fake_mail_server import MailServer
from tests.helpers.fake_provider import FakeProvider
from tests.helpers.real_proxy import RealProxy
from tests.helpers.sent_form import SentForm
from tests.helpers.uploading import draft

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

    monkeypatch.setattr(outbound.guard, "look_up", look_up)
    return names


@pytest.fixture(scope="session")
def running_proxy(tmp_path_factory):
    with RealProxy(tmp_path_factory.mktemp("proxy")) as server:
        yield server


@pytest.fixture
def proxy(running_proxy, settings):
    """AUTOPOP_OUTBOUND_PROXY is a real proxy, which so far allows nothing."""
    running_proxy.reset()
    settings.OUTBOUND_PROXY = running_proxy.url
    return running_proxy


@pytest.fixture
def trusted(monkeypatch, tmp_path):
    """SSL_CERT_FILE names the tests' own certificate authority."""
    monkeypatch.setenv("SSL_CERT_FILE", authority_file(tmp_path))
    # aiohttp reads the variable once, when it is imported.
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context())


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
    monkeypatch.setattr(runner, "hand_over", async_to_sync(runner.work))
    # On the test's own thread, and so in its transaction.
    monkeypatch.setattr(runner, "in_database", lambda call: sync_to_async(call)())
    monkeypatch.setattr(retrying_client, "FIRST_PAUSE_SECONDS", 0.001)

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


@pytest.fixture
def api(team):
    return Api(team)


@pytest.fixture
def outsider(other_team):
    return Api(other_team)


@pytest.fixture
def names(settings, dataset, make_rule, make_config, send, drain):
    """One of everything, from a session to its result. Gives the values for the paths' parameters."""
    rule = make_rule(dataset=dataset)
    config = make_config(dataset)
    send("s1", CHAT)
    drain()
    named = {"source": "bot", "dataset": "cases", "rule": "rule", "evaluator": "polite", "config": "checks"}
    settings.ALLOWED_OUTBOUND_HOSTS = ["127.0.0.1"]
    named["provider"] = dataset.team.providers.create(name="service", kind="http", base_url=SERVICE_URL).name
    named["channel"] = dataset.team.channels.create(name="ops", type="slack").name
    named["label_import"] = labels.start(ReviewTarget(dataset, "polite"), path="output", reads_as="label").pk
    named["snapshot"] = snapshots.create(dataset, "v1").name
    named["topic"], named["other_topic"] = (rule.source.topic_set.create(name=name).pk for name in "ab")
    named["column"] = "context"
    named["review"] = dataset.reviews.get().pk
    named["note"] = add_row_note(dataset.rows.get(), text="Curt", failure_modes=["tone"]).pk
    named["failure_mode"] = "tone"
    named["job"] = draft(rule.source).pk
    named["baseline"] = config.runs.get().pk
    named["baseline_name"] = baselines.save(dataset, "main", run=config.runs.get()).name
    named["backfill"] = backfills.start(rule).pk
    return named | {"session": "s1", "row": dataset.rows.get().pk, "run": config.runs.get().pk}


def _routes(patterns, parameters=()):
    for pattern in patterns:
        names = (*parameters, *pattern.pattern.converters)
        if isinstance(pattern, URLResolver):
            yield from _routes(pattern.url_patterns, names)
        else:
            yield pattern.name, names


@pytest.fixture
def member(team):
    """A signed-in client with this role."""

    def sign_in(role, team=team):
        user = User.objects.create(username=f"{role}@{team}.example")
        Membership.objects.create(team=team, user=user, role=role)
        client = Client()
        client.force_login(user)
        return client

    return sign_in


@pytest.fixture
def owner(member):
    return member("admin")


@pytest.fixture
def submit(owner):
    """Open a form, change some controls, and send it."""

    def submit(url, changes=(), **options):
        return owner.post(url, SentForm(owner.get(url).text).data | dict(changes), **options)

    return submit


@pytest.fixture
def loop(team, source, dataset, make_rule, make_config, send, drain):
    """One conversation that has become a scored row, and the address of each of the team's pages."""
    rule, config = make_rule(dataset=dataset), make_config(dataset)
    send("s1", chat("Where is my refund?", "So sorry, it is on its way."), tags=["refund"])
    drain()
    create_key(team=team, name="bot")
    row, run, session = dataset.rows.get(), team.runs.get(), source.sessions.get()
    values = {
        "source": source,
        "dataset": dataset,
        "rule": rule,
        "config": config,
        "evaluator": "polite",
        "session": session.pk,
        "message": session.messages.first().pk,
        "row": row.pk,
        "snapshot": snapshots.create(dataset, "v1"),
        "version": row.version_id,
        "run": run.pk,
        "baseline": run.pk,
        "baseline_name": baselines.save(dataset, "main", run=run),
        "result": run.results.get().pk,
        "backfill": rule.backfills.create(
            dataset=dataset, source=source, status="completed", created_at=run.created_at
        ).pk,
        "provider": team.providers.create(name="service", kind="http"),
        "channel": team.channels.create(name="service", type="slack"),
        "member": team.memberships.create(user=User.objects.create(username="colleague")).pk,
        "invitation": team.invitations.create(digest="made up", expires_at=run.created_at).pk,
        "labels_id": dataset.label_imports.create(
            evaluator=team.evaluators.get(), slot=uuid4(), column_mapping={}, finished_at=run.created_at
        ).pk,
        "mode": team.failure_modes.create(name="Vague answer").pk,
        "note": add_session_note(session, text="No date given", failure_modes=["Vague"]).pk,
        "topic": source.topic_set.create(name="made up").pk,
        "kind": "regex",
        "job": draft(source).pk,
        "key": team.api_keys.get().pk,
    }
    urls = {name: reverse(name, args=[team, *map(values.get, names)]) for name, names in _routes(of_team)}
    return SimpleNamespace(urls=urls, rule=rule, config=config, row=row, run=run, session=session)


@pytest.fixture
def talk(send, drain):
    def talk(messages, session="s", **fields):
        send(session, messages, **fields)
        drain()

    return talk
