"""Running the manual's examples."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from e2e.harness import api_client, post
from tests.helpers.chats import chat
from tests.helpers.manual import examples


def example(page, language="sh"):
    (only,) = examples(f"docs/{page}.md", language)
    return only


def json_examples(page):
    return [json.loads(each) for each in examples(f"docs/{page}.md", "json")]


NEW_TEAM = """
from autopop.teams.accounts import create_team
from autopop.teams.keys import create_key
print(create_key(team=create_team(name="acme"), name="Tests"))
"""


@contextmanager
def client(url, key):
    with api_client(url, key) as api:
        yield SimpleNamespace(api=api)


def send(team, source, *names):
    sessions = [{"id": name, "messages": chat("q", f"Answer {name}.")} for name in names]
    post(team, f"/sources/{source}/sessions", sessions=sessions)
