"""What happens to a person's invitations and keys when their role changes or they leave a team."""

from urllib.parse import urlsplit

import pytest
from django.contrib.auth.models import User
from django.test import Client

from autopop.teams import account_changes, invitations
from autopop.teams.keys import create_key
from tests.helpers.accounts import NEW, PAGE, invite
from tests.helpers.pages import text

EDITOR = "editor@acme.example"


@pytest.fixture
def editor(owner, member):
    return member("editor")


def page_of(team, action, username=EDITOR):
    return f"{PAGE}{team.memberships.get(user__username=username).pk}/{action}"


def role_of(team, username=EDITOR):
    return team.memberships.filter(user__username=username).values_list("role", flat=True).first()


def make_key(client, team, name):
    client.post("/t/acme/settings/", {"name": name, "scope": "full"})
    return team.api_keys.get(name=name)


def working_keys(team):
    return set(team.api_keys.filter(revoked_at=None).values_list("name", flat=True))


@pytest.mark.parametrize("address", [EDITOR, EDITOR.upper(), "Private@example.com"])
@pytest.mark.parametrize("action", ["remove", "role"])
def test_removal_and_demotion_revoke_invitations_addressed_to_them(address, action, owner, editor, team):
    User.objects.filter(username=EDITOR).update(email="private@example.com")
    link = invite(owner, role="admin", email=address)
    owner.post(page_of(team, action), {"role": "viewer"})
    assert Client().post(link, NEW).status_code == 403
    assert team.audit_entries.get(action="invitation.revoked").subject == address


def test_removal_revokes_an_invitation_to_the_address_that_they_joined_by(owner, team, client):
    first, second = (invite(owner, role=role, email="ada@example.com") for role in ("viewer", "admin"))
    client.post(first, NEW)
    owner.post(page_of(team, "remove", "ada"))
    assert Client().get(second).status_code == 403


@pytest.mark.parametrize(("action", "left"), [("remove", None), ("role", "viewer")])
def test_no_older_link_undoes_a_removal_or_demotion(action, left, owner, editor, team):
    link = invite(owner, role="admin")
    owner.post(page_of(team, action), {"role": "viewer"})
    assert "older than" in editor.post(link).text
    assert role_of(team) == left


def test_a_removed_member_can_be_invited_again(owner, editor, team):
    owner.post(page_of(team, "remove"))
    editor.post(invite(owner, email=EDITOR))
    assert role_of(team) == "viewer"


def test_a_promotion_leaves_a_higher_invitation_working(owner, member, team):
    viewer, link = member("viewer"), invite(owner, role="admin", email="viewer@acme.example")
    owner.post(page_of(team, "role", "viewer@acme.example"), {"role": "editor"})
    viewer.post(link)
    assert role_of(team, "viewer@acme.example") == "admin"


def test_removal_keeps_invitations_to_other_people_and_other_teams(
    owner, editor, team, other_team, admin_user
):
    links = [invite(owner, email="ada@example.com"), invite(owner)]
    links.append(urlsplit(invitations.invite(other_team, by=admin_user, role="viewer", email=EDITOR)).path)
    owner.post(page_of(team, "remove"))
    assert [Client().get(link).status_code for link in links] == [200] * 3


def test_removal_offers_to_revoke_links_with_no_address(owner, editor, team):
    link = invite(owner)
    chosen = team.invitations.get().pk
    assert f'name="invitations" value="{chosen}"' in owner.get(page_of(team, "remove")).text
    owner.post(page_of(team, "remove"), {"invitations": [chosen]})
    assert Client().get(link).status_code == 403


def test_removing_an_operator_revokes_their_links_and_says_that_they_keep_access(owner, editor, team):
    User.objects.filter(username=EDITOR).update(is_superuser=True)
    link = invite(editor)
    assert "is an operator" in text(owner.get(page_of(team, "remove")))
    owner.post(page_of(team, "remove"))
    assert Client().get(link).status_code == 403


def test_a_member_who_accepts_a_higher_role_gets_it(owner, editor, team):
    link = invite(owner, role="admin")
    assert "from editor to admin" in editor.get(link).text
    assert "Your role in acme is admin" in editor.post(link, follow=True).text
    assert team.audit_entries.get(action="member.changed").before == {"role": "editor"}
    assert Client().get(link).status_code == 403


@pytest.mark.parametrize("role", ["viewer", "editor"])
def test_a_member_is_told_when_an_invitation_changes_nothing(role, owner, editor, team):
    link = invite(owner, role=role)
    assert "changes nothing" in editor.get(link).text
    assert "Your role in acme is editor" in editor.post(link, follow=True).text


@pytest.fixture
def keys(owner, editor, team):
    """The editor is now an admin, and has made two keys."""
    team.memberships.update(role="admin")
    make_key(owner, team, "owners-key")
    return make_key(editor, team, "laptop-key"), make_key(editor, team, "bot-key")


def test_removal_lists_the_working_keys_that_they_made(keys, owner, team):
    owner.post(f"/t/acme/settings/keys/{keys[1].pk}/revoke", follow=True)
    page = owner.get(page_of(team, "remove")).text
    assert [name for name in ("owners-key", "laptop-key", "bot-key") if name in page] == ["laptop-key"]


def test_removal_revokes_the_chosen_keys_and_names_the_rest(keys, owner, team):
    page = owner.post(page_of(team, "remove"), {"keys": [keys[0].pk]}, follow=True)
    assert working_keys(team) == {"owners-key", "bot-key"}
    assert f"/t/acme/settings/keys/{keys[1].pk}/revoke" in page.text
    assert team.audit_entries.get(action="key.revoked").actor == "admin@acme.example"


def test_demoting_an_admin_offers_to_revoke_their_keys(keys, owner, team):
    page = owner.post(page_of(team, "role"), {"role": "viewer"}, follow=True)
    assert f"/t/acme/settings/keys/{keys[0].pk}/revoke" in page.text


def test_a_refused_removal_revokes_nothing(owner, team):
    key, link = make_key(owner, team, "bot-key"), invite(owner)
    owner.post(page_of(team, "remove", "admin@acme.example"), {"keys": [key.pk]})
    assert working_keys(team) == {"bot-key"}
    assert Client().get(link).status_code == 200


def test_removal_cannot_revoke_another_teams_key(owner, editor, team, other_team):
    create_key(team=other_team, name="theirs")
    other_team.api_keys.update(created_by=EDITOR)
    owner.post(page_of(team, "remove"), {"keys": [other_team.api_keys.get().pk, "x"]})
    assert working_keys(other_team) == {"theirs"}


def test_the_list_marks_a_deactivated_member(owner, editor):
    User.objects.filter(username=EDITOR).update(is_active=False)
    assert "Deactivated" in owner.get(PAGE).text


def rename(username, *new_names):
    user = User.objects.get(username=username)
    for name in new_names:
        before, user.username = account_changes.describe(user), name
        user.save()
        account_changes.changed(user, before)


def test_a_new_username_does_not_undo_a_removal(owner, editor, team):
    link = invite(owner, role="admin")
    owner.post(page_of(team, "remove"))
    rename(EDITOR, "ed", "eddie")
    assert "older than" in editor.post(link).text


def test_a_renamed_member_is_still_known_by_the_address_that_they_joined_by(owner, team, client):
    first, second = (invite(owner, role=role, email="ada@example.com") for role in ("viewer", "admin"))
    client.post(first, NEW)
    rename("ada", "lovelace")
    owner.post(page_of(team, "remove", "lovelace"))
    assert Client().get(second).status_code == 403
