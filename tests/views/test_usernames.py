import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client

from autopop.models import AuditEntry
from autopop.teams.accounts import first_admin_path
from tests.helpers.accounts import NEW, invite

PASSWORD = NEW["password1"]
IRISH = "siobhan.o'brien@example.com"

pytestmark = pytest.mark.django_db


def signed_in_as(username, password=PASSWORD):
    page = Client().post("/sign-in", {"username": username, "password": password}, follow=True)
    return page.wsgi_request.user.username


@pytest.mark.parametrize(("stored", "typed"), [("Ada@Example.com", "ada@example.COM"), ("Özil", "öZIL")])
def test_a_username_is_found_in_any_case(stored, typed):
    User.objects.create_user(stored, password=PASSWORD)
    assert signed_in_as(typed) == stored


def test_older_accounts_that_differ_only_in_case_each_sign_in_by_their_own_spelling():
    for name in "ada", "Ada":
        User.objects.create_user(name, password=PASSWORD)
    assert [signed_in_as(name) for name in ("ada", "Ada", "ADA")] == ["ada", "Ada", ""]


def test_an_operator_makes_a_reset_link_for_a_name_in_any_case(admin_client):
    User.objects.create_user("Ada@example.com")
    assert "<pre>" in admin_client.post("/reset/+link", {"username": "ada@EXAMPLE.com"}).text


@pytest.mark.parametrize("name", [IRISH, "r&d=ops/eu@example.com", "o'brien"])
def test_any_address_can_be_the_username_of_someone_who_joins(name, owner, client):
    client.post(invite(owner), NEW | {"username": name})
    assert signed_in_as(name) == name


def test_the_first_admins_username_can_have_an_apostrophe(client):
    client.post(first_admin_path(), NEW | {"username": IRISH, "name": "first"})
    assert signed_in_as(IRISH) == IRISH


@pytest.mark.parametrize("name", ["two words", "<b>", "a\nb@example.com", "a" * 140 + "@example.com"])
def test_other_usernames_are_refused(name, owner, client):
    assert list(client.post(invite(owner), NEW | {"username": name}).context["form"].errors) == ["username"]


def create_operator(name):
    call_command("createsuperuser", username=name, email="", interactive=False, verbosity=0)


def test_an_operator_made_in_the_shell_is_audited():
    create_operator(IRISH)
    entry = AuditEntry.objects.get(action="account.created")
    assert entry.subject == IRISH
    assert entry.after["is_superuser"] is True


def test_the_shell_refuses_a_username_that_differs_only_in_case():
    create_operator("ada")
    with pytest.raises(CommandError, match="taken"):
        create_operator("ADA")
