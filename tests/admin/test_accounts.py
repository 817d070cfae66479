"""Changes to accounts in Django's admin: their audit entries, and what ends with an account's access."""

from urllib.parse import urlsplit

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.test import Client

from autopop.models import AuditEntry
from autopop.teams import audit, invitations
from autopop.teams.keys import create_key
from tests.helpers.sent_form import SentForm

USERS = "/admin/auth/user/"
PASSWORDS = {"password1": "made-up password", "password2": "made-up password", "usable_password": "true"}


@pytest.fixture
def ada(team):
    user = User.objects.create(username="ada", email="ada@example.com")
    team.memberships.create(user=user, role="admin")
    return user


@pytest.fixture
def key(ada, team):
    with audit.acting_as(ada):
        create_key(team=team, name="laptop")
    return team.api_keys.get()


@pytest.fixture
def edit(admin_client):
    def edit(user, **changes):
        address = f"{USERS}{user.pk}/change/"
        data = SentForm(admin_client.get(address).text).data | {"groups": [], "user_permissions": []}
        return admin_client.post(address, data | changes, follow=True)

    return edit


@pytest.fixture
def delete(admin_client):
    return lambda user, **data: admin_client.post(
        f"{USERS}{user.pk}/delete/", {"post": "yes"} | data, follow=True
    )


@pytest.fixture(params=["deleted", "deactivated"])
def end_access(request, edit, delete):
    return delete if request.param == "deleted" else lambda user: edit(user, is_active="")


def link(team, by, **fields):
    return urlsplit(invitations.invite(team, by=by, role="admin", **fields)).path


def test_deleting_a_user_is_audited_for_the_installation_and_each_team(ada, team, other_team, delete):
    other_team.memberships.create(user=ada, role="viewer")
    delete(ada)
    assert set(AuditEntry.objects.filter(subject="ada").values_list("team", "action", "actor")) == {
        (None, "account.deleted", "admin"),
        (team.pk, "member.removed", "admin"),
        (other_team.pk, "member.removed", "admin"),
    }


def test_deleting_several_users_is_audited(admin_client):
    chosen = [User.objects.create(username=name).pk for name in ("ada", "bob")]
    admin_client.post(USERS, {"action": "delete_selected", "_selected_action": chosen, "post": "yes"})
    assert {entry.subject for entry in AuditEntry.objects.filter(action="account.deleted")} == {"ada", "bob"}


def test_adding_a_user_is_audited(admin_client):
    admin_client.post(
        f"{USERS}add/", PASSWORDS | {"username": "o'brien@example.com", "email": "o@example.com"}
    )
    assert AuditEntry.objects.get(action="account.created").after["email"] == "o@example.com"


@pytest.mark.parametrize(
    ("typed", "after"),
    [
        ({"is_superuser": "on"}, {"is_superuser": True}),
        ({"is_staff": "on"}, {"is_staff": True}),
        ({"is_active": ""}, {"is_active": False}),
        ({"email": "eve@example.com"}, {"email": "eve@example.com"}),
        ({"username": "o'ada@example.com"}, {"username": "o'ada@example.com"}),
    ],
)
def test_a_change_to_an_account_is_audited(typed, after, ada, edit):
    edit(ada, **typed)
    assert AuditEntry.objects.get(action="account.changed").after == after


def test_a_save_that_changes_nothing_leaves_no_entry(ada, edit):
    assert "was changed successfully" in edit(ada).text
    assert not AuditEntry.objects.filter(subject="ada").exists()


def test_groups_and_permissions_are_audited(ada, edit, admin_client):
    permission = Permission.objects.get(codename="delete_team")
    admin_client.post("/admin/auth/group/add/", {"name": "support"})
    group = Group.objects.get()
    admin_client.post(
        f"/admin/auth/group/{group.pk}/change/", {"name": "support", "permissions": [permission.pk]}
    )
    edit(ada, groups=[group.pk], user_permissions=[permission.pk])
    admin_client.post(f"/admin/auth/group/{group.pk}/delete/", {"post": "yes"})
    assert list(AuditEntry.objects.filter(actor="admin").order_by("pk").values_list("action", "after")) == [
        ("group.created", {"name": "support", "permissions": []}),
        ("group.changed", {"permissions": ["delete_team"]}),
        ("account.changed", {"groups": ["support"], "permissions": ["delete_team"]}),
        ("group.deleted", {}),
    ]


def test_setting_someones_password_is_audited_without_it(ada, admin_client):
    admin_client.post(f"{USERS}{ada.pk}/password/", PASSWORDS)
    entry = AuditEntry.objects.get(action="account.password_set")
    assert entry.subject == "ada"
    assert entry.after == {"has_password": True}


def test_a_team_sees_that_its_member_was_deactivated_and_reactivated(ada, team, edit):
    edit(ada, is_active="")
    edit(ada, is_active="on")
    entries = team.audit_entries.filter(subject="ada").order_by("pk")
    assert [entry.after for entry in entries] == [{"is_active": False}, {"is_active": True}]


def test_invitations_to_a_person_end_with_their_account(end_access, ada, other_team, admin_user):
    address = link(other_team, admin_user, email="ADA@example.com")
    end_access(ada)
    assert Client().get(address).status_code == 403


def test_invitations_by_a_person_are_revoked_with_their_account(end_access, ada, team):
    link(team, ada)
    end_access(ada)
    assert not team.invitations.exists()


def test_a_former_operator_keeps_only_the_invitations_of_their_own_teams(ada, team, other_team, edit):
    edit(ada, is_superuser="on")
    links = link(team, ada), link(other_team, ada)
    edit(ada, is_superuser="")
    edit(ada, is_superuser="on")
    assert [Client().get(each).status_code for each in links] == [200, 403]


def test_reactivating_an_account_does_not_revive_its_sign_ins(ada, edit):
    browser = Client()
    browser.force_login(ada)
    edit(ada, is_active="")
    edit(ada, is_active="on")
    assert browser.get("/t/acme/").status_code == 302


def test_the_operator_is_offered_to_revoke_the_persons_keys(end_access, ada, key):
    assert f"/t/acme/settings/keys/{key.pk}/revoke" in end_access(ada).text


def test_the_operator_is_told_of_a_team_that_is_left_with_no_admin(end_access, ada):
    assert "acme has no active admin" in end_access(ada).text


def test_deleting_a_user_revokes_the_chosen_keys(ada, key, delete, admin_client):
    assert f'name="keys" value="{key.pk}"' in admin_client.get(f"{USERS}{ada.pk}/delete/").text
    delete(ada, keys=[key.pk])
    key.refresh_from_db()
    assert key.revoked_at


def test_keys_follow_their_makers_new_name(ada, key, edit):
    edit(ada, username="lovelace")
    key.refresh_from_db()
    assert key.created_by == "lovelace"


def test_a_new_name_cannot_differ_from_another_only_in_case(ada, edit):
    assert "is taken" in edit(ada, username="ADMIN").text


def test_older_accounts_that_differ_only_in_case_can_still_be_edited(ada, edit):
    assert "was changed successfully" in edit(User.objects.create(username="Ada"), is_active="").text
