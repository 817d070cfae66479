import re

import pytest
from django.contrib.auth.models import User
from django.test import Client

from autopop.teams.accounts import first_admin_path
from tests.helpers.accounts import FIRST, PASSWORD

ADA = "ada@example.com"

pytestmark = pytest.mark.django_db


def ask(address):
    """The notices that the page answers with."""
    page = Client().post("/reset/", {"email": address}, follow=True)
    return re.findall(r'class="notice[^>]+>(.*?)</div>', page.text)


def test_the_first_admin_is_asked_for_an_address_and_gets_resets_there(client, mail_server):
    assert 'name="email"' in client.get(first_admin_path()).text
    client.post(first_admin_path(), FIRST | {"email": ADA})
    ask(ADA.upper())
    assert mail_server.recipients() == [ADA]


def test_an_account_with_no_address_gets_resets_at_a_username_that_is_one(client, mail_server):
    User.objects.create_superuser(ADA, password=PASSWORD)
    ask(ADA.upper())
    [(_, mail)] = mail_server.received
    link = re.search(r"http://127.0.0.1:8000(\S+)", mail.get_payload())[1]
    assert "Save password" in client.get(link, follow=True).text


def test_resets_do_not_go_to_the_username_of_an_account_that_has_an_address(mail_server):
    User.objects.create_user(ADA, "private@example.com", PASSWORD)
    ask(ADA)
    assert mail_server.recipients() == []


@pytest.mark.parametrize(
    ("username", "email", "is_asked"), [("ada", "", True), ("ada", ADA, False), (ADA, "", False)]
)
def test_signing_in_asks_for_an_address_if_resets_have_nowhere_to_go(username, email, is_asked, mail_server):
    User.objects.create_superuser(username, email, PASSWORD)
    page = Client().post("/sign-in", {"username": username, "password": PASSWORD}, follow=True)
    assert ("has no e-mail address" in page.text) == is_asked


def test_the_answer_is_the_same_for_every_address_and_promises_no_mail(mail_server):
    User.objects.create_user("ada", ADA, PASSWORD)
    User.objects.create_user("off", "off@example.com", PASSWORD, is_active=False)
    User.objects.create_user("sso", "sso@example.com")
    User.objects.create_user("refused", "refused@example.com", PASSWORD)
    mail_server.refused = {"refused@example.com": 550}
    [answer] = {tuple(ask(f"{name}@example.com")) for name in ("ada", "off", "sso", "refused", "nobody")}
    assert "If none arrives" in answer[0]
    assert mail_server.recipients() == [ADA]


def test_a_mail_server_that_is_down_is_reported_for_every_address(mail_server):
    User.objects.create_user("ada", ADA, PASSWORD)
    mail_server.stop()
    [answer] = {tuple(ask(address)) for address in [ADA] * 4 + ["nobody@example.com"]}
    assert "No link was sent" in answer[0]


def test_a_reset_link_dies_when_its_account_is_deactivated(admin_client, client):
    User.objects.create_user("ada", ADA, PASSWORD)
    link = re.search(r"<pre>(.+)</pre>", admin_client.post("/reset/+link", {"username": "ada"}).text)[1]
    User.objects.filter(username="ada").update(is_active=False)
    assert "is used, expired" in client.get(link, follow=True).text
