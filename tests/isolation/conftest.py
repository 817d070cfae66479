"""Two teams with one of everything. Acme's ids start at OURS, and Globex's at THEIRS."""

import pytest
from django.db import connection

from autopop.db import clock
from autopop.models import Source
from autopop.rules import backfills
from autopop.teams.accounts import create_team
from autopop.teams.keys import create_key
from autopop.traffic.sources import save_source
from tests.helpers.api import SERVICE_URL
from tests.helpers.chats import chat
from tests.helpers.isolation import LATER, OURS, THEIR_NAME, THEIR_TEXT, THEIRS
from tests.helpers.uploading import draft


def restart_ids(start):
    """Until the test's transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT sequencename FROM pg_sequences WHERE sequencename LIKE 'autopop%'")
        cursor.execute(";".join(f"ALTER SEQUENCE {name} RESTART {start}" for (name,) in cursor.fetchall()))


@pytest.fixture(autouse=True)
def known_ids(db):
    restart_ids(OURS)


@pytest.fixture
def globex(loop, settings, make_dataset, make_rule, make_evaluator, make_config, send, drain):
    settings.ALLOWED_OUTBOUND_HOSTS = ["127.0.0.1"]
    restart_ids(THEIRS)
    team = create_team(name="globex")
    source = save_source(Source(team=team, name=THEIR_NAME))
    dataset = make_dataset(THEIR_NAME, team=team)
    rule = make_rule(dataset=dataset, source=source, name=THEIR_NAME)
    make_config(dataset, make_evaluator(THEIR_NAME, team=team, text=THEIR_TEXT), name=THEIR_NAME)
    send(THEIR_NAME, chat(THEIR_TEXT, THEIR_TEXT), source=source, user=THEIR_NAME, tags=[THEIR_TEXT])
    backfills.start(rule)
    drain()
    team.providers.create(name=THEIR_NAME, kind="http", base_url=f"{SERVICE_URL}/{THEIR_TEXT}")
    team.alerts.create(kind="rule_disabled", subject="made-up", message=THEIR_TEXT, opened_at=clock.now())
    draft(source, f"input,output\n{THEIR_TEXT},Hi\n")
    create_key(team=team, name=THEIR_TEXT)
    restart_ids(LATER)
    return team
