from html import unescape
from types import SimpleNamespace
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver, reverse

from autopop.models import Flag, Membership
from autopop.teams.keys import create_key
from autopop.views.urls import of_team
from tests.chats import chat
from tests.pages.sent_form import SentForm
from tests.uploading import draft


def text(response):
    return unescape(response.text)


def switch_off(flag):
    Flag.objects.filter(name=flag).update(everyone=False)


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
        "version": row.version_id,
        "run": run.pk,
        "baseline": run.pk,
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
        "kind": "regex",
        "job": draft(source).pk,
        "key": team.api_keys.get().pk,
    }
    urls = {name: reverse(name, args=[team, *map(values.get, names)]) for name, names in _routes(of_team)}
    return SimpleNamespace(urls=urls, rule=rule, config=config, row=row, run=run, session=session)
