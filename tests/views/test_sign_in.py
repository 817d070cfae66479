import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest
from django.contrib.auth.models import User
from django.test import Client

from autopop.teams import invitations, members
from autopop.teams.accounts import first_admin_path

OLD, NEW = "made-up old password", "made-up new password"
CHOSEN = {"new_password1": NEW, "new_password2": NEW}


@pytest.fixture
def ada(team, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    user = User.objects.create_user("ada", "ada@example.com", OLD)
    team.memberships.create(user=user, role="admin")
    return user


def signs_in(username="ada", password=OLD, **request):
    return (
        Client().post("/sign-in", {"username": username, "password": password}, **request).status_code == 302
    )


def test_wrong_passwords_lock_the_account_until_a_reset(ada, client, settings, mailoutbox):
    settings.HAS_EMAIL = True
    assert all(signs_in() for _ in range(6))
    for number in range(5):
        signs_in("ADA", "wrong", REMOTE_ADDR=f"10.0.0.{number}")
    assert "too many" in client.post("/sign-in", {"username": "ada", "password": OLD}).text
    assert client.post("/admin/login/", {"username": "ada", "password": OLD}).url.startswith("/sign-in")
    for _ in range(5):
        client.post("/reset/", {"email": ada.email}, headers={"Host": "localhost"})
    assert len(mailoutbox) == 3
    link = re.search(r"http://127.0.0.1:8000(\S+)", mailoutbox[0].body)[1]
    client.post(client.get(link).url, CHOSEN)
    assert signs_in(password=NEW)
    assert "is used" in Client().get(link).text


@pytest.mark.parametrize(
    ("proxies", "same", "other"), [(None, True, True), (0, False, False), (1, False, True)]
)
def test_an_address_is_limited_only_where_it_is_the_clients(proxies, same, other, ada, settings):
    settings.PROXY_COUNT = proxies
    for number in range(30):
        signs_in(f"guess{number}", HTTP_X_FORWARDED_FOR=f"10.1.1.{number}, 192.0.2.1")
    assert [signs_in(HTTP_X_FORWARDED_FOR=each) for each in ("192.0.2.1", "192.0.2.2")] == [same, other]


def test_changes_need_the_password_and_a_new_one_ends_other_sign_ins(ada):
    here, elsewhere = Client(), Client()
    here.force_login(ada)
    elsewhere.force_login(ada)
    assert "not your current" in here.post("/account/", {"email": "e@example.com", "password": "no"}).text
    assert "not your current" in here.post("/account/password", CHOSEN | {"old_password": "no"}).text
    here.post("/account/password", CHOSEN | {"old_password": OLD})
    assert [each.get("/t/acme/").status_code for each in (here, elsewhere)] == [200, 302]


def test_only_an_operator_makes_a_reset_link(ada, owner, admin_client, client):
    assert owner.post("/reset/+link", {"username": "ada"}).status_code == 403
    link = re.search(r"<pre>(.+)</pre>", admin_client.post("/reset/+link", {"username": "ada"}).text)[1]
    client.post(client.get(link).url, CHOSEN)
    assert signs_in(password=NEW)


def test_the_first_admin_link_stays_dead_without_a_superuser(client, db):
    link = first_admin_path()
    User.objects.create_superuser("root").delete()
    assert client.get(link).status_code == 403


@pytest.mark.parametrize("path", ["/sign-in", "/admin/", "/api/v1/docs", "/nowhere"])
def test_every_answer_has_the_security_headers(path, admin_client):
    headers = admin_client.get(path).headers
    assert "default-src 'self'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert headers["X-Frame-Options"] == "DENY"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert headers["Referrer-Policy"] == "same-origin"
    assert "Strict-Transport-Security" not in headers


class Issuer(BaseHTTPRequestHandler):
    """Vouches for a made-up person who has ada's address. One document answers every path."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = f"http://127.0.0.1:{self.server.server_port}/"
        answer = {f"{name}_endpoint": url + name for name in ("authorization", "token", "userinfo")}
        answer |= {"access_token": "t", "sub": "1", "email": "ada@example.com", "email_verified": True}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET


@pytest.fixture
def single_sign_on(settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def go(client, **fields):
        state = parse_qs(urlsplit(client.post("/oidc/login", fields).url).query)["state"]
        return client.get("/oidc/callback", {"code": "c", "state": state}, follow=True)

    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        issuer = {"server_url": f"http://127.0.0.1:{server.server_port}"}
        app = {"provider_id": "oidc", "client_id": "autopop", "secret": "s", "settings": issuer}
        settings.SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [app]}}
        yield go
        server.shutdown()


def test_single_sign_on_admits_the_invited_and_nobody_by_address(ada, team, single_sign_on):
    assert single_sign_on(Client()).status_code == 403
    assert single_sign_on(Client(), next="/invitation/wrong").status_code == 403
    assert Client().get("/oidc/callback", {"code": "c", "state": "wrong"}).status_code == 403
    assert User.objects.count() == 1
    link = urlsplit(invitations.invite(team, by=ada, role="viewer")).path
    joined = single_sign_on(Client(), next=link).context["user"]
    assert team.memberships.get(role="viewer").user == joined != ada
    assert single_sign_on(Client()).context["user"] == joined


def test_single_sign_on_admits_a_linked_account_while_it_is_active(ada, client, single_sign_on):
    client.force_login(ada)
    assert "is linked" in single_sign_on(client, process="connect").text
    assert single_sign_on(Client()).context["user"] == ada
    User.objects.update(is_active=False)
    assert single_sign_on(Client()).status_code == 403


def test_removal_revokes_an_invitation_to_the_address_that_single_sign_on_gave(ada, team, single_sign_on):
    single_sign_on(Client(), next=urlsplit(invitations.invite(team, by=ada, role="viewer")).path)
    invitations.invite(team, by=ada, role="admin", email="ada@example.com")
    members.remove(team.memberships.get(role="viewer"))
    assert not team.invitations.exists()
