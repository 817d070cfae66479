import fcntl
import itertools
import shutil
from dataclasses import dataclass

import httpx
import pytest
from django.conf import settings
from playwright.sync_api import expect, sync_playwright

from e2e.harness import Installation, api_client
from scripts.install import find_chromium

PASSWORD = "made-up test password"
MAKE_TEAM = """
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from autopop.models import Membership
from autopop.teams.accounts import create_team
from autopop.teams.keys import create_key

password_hash = globals().get("password_hash") or make_password({password!r})  # slow, so done once
team = create_team(name={name!r})
user = User.objects.create(username={username!r}, email={username!r}, password=password_hash)
Membership.objects.create(team=team, user=user, role="admin")
print(create_key(team=team, name="Tests"))
"""
SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client

client = Client()
client.force_login(User.objects.get(username={username!r}))
print(client.session.session_key)
"""
team_numbers = itertools.count(1)
expect.set_options(timeout=30_000)


class Server(Installation):
    """An installation with `autopop up` running on it."""

    def __enter__(self):
        self.launcher = self.up()
        self.url = self.launcher.url
        return self

    @property
    def output(self):
        return self.launcher.output


@dataclass
class Team:
    name: str
    username: str
    password: str
    key: str
    api: httpx.Client


@pytest.fixture(scope="session")
def migrated(request, tmp_path_factory):
    """Gives a new data folder a copy of one migrated database, which spares it the work of a first start."""
    base = tmp_path_factory.getbasetemp()
    original = (base.parent if hasattr(request.config, "workerinput") else base) / "migrated"
    with original.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not original.exists():
            draft = tmp_path_factory.mktemp("draft")
            result = Installation(draft).run("migrate", "--skip-checks")
            assert result.returncode == 0, result.stderr
            (draft / "postgres").rename(original)

    def copy_into(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.copytree(original, folder / "postgres")
        return folder

    return copy_into


@pytest.fixture(scope="session")
def server(tmp_path_factory, migrated):
    """One real `autopop up` for all tests: `url`, `output`, `python(code)` and `run(*arguments)`."""
    with Server(migrated(tmp_path_factory.mktemp("data")), AUTOPOP_CALL_SECONDS="15") as server:
        yield server


@pytest.fixture
def make_team(server):
    """Makes a fresh team, with an admin and a client on /api/v1 that carries its key."""
    teams = []

    def make():
        name = f"team-{next(team_numbers)}"
        username = f"admin@{name}.example"
        key = server.python(MAKE_TEAM.format(name=name, username=username, password=PASSWORD))
        teams.append(Team(name, username, PASSWORD, key, api_client(server.url, key)))
        return teams[-1]

    yield make
    for team in teams:
        team.api.close()


@pytest.fixture
def team(make_team):
    return make_team()


@pytest.fixture(scope="session")
def browser():
    chromium = find_chromium()
    assert chromium, "Chromium was not found. Run `make test`, or name its program in AUTOPOP_CHROMIUM."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def browser_errors():
    """The page's console errors and uncaught exceptions. A test that expects one takes it out."""
    return []


@pytest.fixture
def page(browser, server, browser_errors):
    """A page with no cookies, on which `goto("/path")` reaches the server. Any error on it fails the test."""

    def note_console_error(message):
        if message.type == "error":
            browser_errors.append(f"{message.text} ({message.location['url']})")

    with browser.new_context(base_url=server.url, viewport={"width": 1440, "height": 900}) as context:
        context.on("console", note_console_error)
        context.on("weberror", lambda failure: browser_errors.append(str(failure.error)))
        yield context.new_page()
    assert browser_errors == []


@pytest.fixture
def signed_in(page, server, team):
    """On the team's home page. It skips the sign-in form, whose password check is slow by design."""
    session = server.python(SIGN_IN.format(username=team.username))
    page.context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": session, "url": server.url}])
    page.goto(f"/t/{team.name}/")
    expect(page.get_by_role("heading", name=team.name)).to_be_visible()
    return page
