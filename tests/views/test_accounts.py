import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Barrier, BrokenBarrierError

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

from autopop.models import Team
from autopop.teams import accounts
from autopop.teams.accounts import DEMO_USER, create_team, first_admin_path
from autopop.teams.keys import find_key
from tests.helpers.accounts import FIRST, PASSWORD
from tests.helpers.pages import text
from tests.helpers.sent_form import SentForm


def test_the_link_makes_and_signs_in_the_first_admin_once(client, owner):
    link = first_admin_path()
    assert client.post(link, FIRST, follow=True).redirect_chain == [("/t/first/", 302)]
    assert User.objects.get(is_superuser=True, is_staff=True).memberships.get().team.name == "first"
    again = Client().post(link, FIRST | {"username": "eve", "name": "second"})
    assert again.status_code == 403
    assert "has been used" in again.text


@pytest.mark.parametrize("token", ["0" * 32, "é"])
def test_a_wrong_link_makes_nobody(token, client, db):
    assert client.post(f"/first-admin/{token}", FIRST).status_code == 403
    assert not User.objects.exists()


@pytest.mark.parametrize(
    ("typed", "field"),
    [
        ({"password1": "password", "password2": "password"}, "password2"),
        ({"name": "acme"}, "name"),
        ({"name": "a/b"}, "name"),
        ({"username": "admin@acme.example"}, "username"),
    ],
)
def test_a_refused_first_admin_leaves_the_link_working(typed, field, client, owner):
    link = first_admin_path()
    assert list(client.post(link, FIRST | typed).context["form"].errors) == [field]
    assert first_admin_path() == link


def test_of_two_racing_first_admins_one_wins(transactional_db, monkeypatch):
    link, both_checked = first_admin_path(), Barrier(2, timeout=1)
    check_token = accounts.check_token

    def check_and_wait(token):
        # Unless a lock keeps the other out, both pass the check before either saves.
        check_token(token)
        with suppress(BrokenBarrierError):
            both_checked.wait()

    def submit(name):
        with closing(connection):
            return Client().post(link, FIRST | {"username": name, "name": name}).status_code

    monkeypatch.setattr(accounts, "check_token", check_and_wait)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(submit, ["ada", "eve"])) == [302, 403]
    assert User.objects.count() == 1
    assert Team.objects.count() == 1


def test_signing_in_leads_to_ones_team_and_signing_out_ends_it(client, db):
    create_team(name="mine", admin=User.objects.create_user("ada", password=PASSWORD))
    assert (
        "correct username and password" in client.post("/sign-in", {"username": "ada", "password": "no"}).text
    )
    signed_in = client.post("/sign-in", {"username": "ada", "password": PASSWORD}, follow=True)
    assert signed_in.request["PATH_INFO"] == "/t/mine/"
    client.post("/sign-out")
    assert client.get("/t/mine/").status_code == 302


def test_only_a_superuser_makes_a_team(owner, admin_client):
    assert owner.post("/t/+new", {"name": "new"}).status_code == 403
    assert admin_client.post("/t/+new", {"name": "new"}, follow=True).redirect_chain == [("/t/new/", 302)]


def test_a_team_is_deleted_only_once_its_name_is_typed(loop, owner):
    assert "not this team's name" in text(owner.post(loop.urls["delete_team"], {"name": "acne"}))
    assert Team.objects.exists()
    assert "You are in no team" in owner.post(loop.urls["delete_team"], {"name": "acme"}, follow=True).text
    assert not Team.objects.exists()


def test_a_key_is_shown_once_and_works_until_revoked(owner, team):
    created = owner.post("/t/acme/settings/", {"name": "nightly", "scope": "full"})
    secret = re.search(r"<pre>(ap_.+)</pre>", created.text)[1]
    assert "no-store" in created["Cache-Control"]
    key = find_key(secret)
    assert key.team == team
    listed = owner.get("/t/acme/settings/").text
    assert key.prefix in listed
    assert secret not in listed
    owner.post(f"/t/acme/settings/keys/{key.pk}/revoke")
    assert find_key(secret).revoked_at


def test_the_demos_own_admin_can_delete_it(client, team):
    user = User.objects.create(**DEMO_USER)
    create_team(name="demo", admin=user, is_demo=True)
    client.force_login(user)
    assert "Delete the demo" in client.get("/t/demo/").text
    page = client.post("/t/demo/settings/delete", {"name": "demo"}, follow=True)
    assert page.request["PATH_INFO"] == "/sign-in"
    assert list(Team.objects.all()) == [team]
    assert "Deleted the team demo." in page.text


def test_reloading_a_new_key_makes_no_second_one(owner, team):
    sent = SentForm(owner.get("/t/acme/settings/").text).data | {"name": "bot", "scope": "read"}
    assert "Your new key" in owner.post("/t/acme/settings/", sent).text
    assert "already made its key" in owner.post("/t/acme/settings/", sent).text
    assert team.api_keys.get().scope == "read"
