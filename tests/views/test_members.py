from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from threading import Barrier, BrokenBarrierError

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test import Client

from autopop.db import clock
from autopop.models import Invitation
from autopop.teams import audit, invitations, members
from tests.helpers.accounts import NEW, PAGE, invite


def race(monkeypatch, change, arguments):
    """How many get through, when each waits for the other between its check and its commit."""
    both, record = Barrier(2, timeout=0.5), audit.record

    def record_late(*args, **kwargs):
        with suppress(BrokenBarrierError):
            both.wait()
        record(*args, **kwargs)

    def attempt(argument):
        with closing(connection), suppress(ValidationError, PermissionDenied):
            change(argument)
            return True
        return False

    monkeypatch.setattr(audit, "record", record_late)
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(attempt, arguments))


def test_a_link_signs_up_one_person_and_is_not_stored(owner, team, client):
    link = invite(owner)
    assert link.split("/")[-1] not in str([*Invitation.objects.values(), *team.audit_entries.values()])
    assert client.post(link, NEW, follow=True).redirect_chain == [("/t/acme/", 302)]
    assert team.memberships.get(user__username="ada").role == "viewer"
    assert team.audit_entries.get(action="member.joined").actor == "ada"
    assert Client().post(link, NEW | {"username": "eve"}).status_code == 403


def test_an_existing_user_joins_and_can_switch_teams(owner, member, other_team):
    link, guest = invite(owner), member("admin", other_team)
    assert guest.get(link).status_code == 200
    assert guest.get("/t/acme/").status_code == 404
    assert 'href="/t/globex/"' in guest.post(link, follow=True).text
    assert guest.get(PAGE).status_code == 403


def test_a_link_neither_takes_over_an_account_nor_changes_a_role(owner, team, client):
    link = invite(owner)
    assert "is taken" in client.post(link, NEW | {"username": "ADMIN@acme.example"}).text
    owner.post(link)
    assert team.memberships.get().role == "admin"
    assert client.get(link).status_code == 200


@pytest.mark.parametrize("end", ["revoked", "expired", "maker demoted", "maker switched off"])
def test_a_link_dies(end, owner, team, client):
    link = invite(owner)
    if end == "revoked":
        owner.post(f"/t/acme/settings/invitations/{team.invitations.get().pk}/revoke")
    elif end == "expired":
        team.invitations.update(expires_at=clock.now() - timedelta(seconds=1))
    elif end == "maker demoted":
        team.memberships.update(role="editor")
    else:
        User.objects.update(is_active=False)
    assert client.post(link, NEW).status_code == 403


def test_an_invitation_is_mailed_as_text(owner, settings, mailoutbox):
    settings.HAS_EMAIL = True
    link = invite(owner, email="ada@example.com")
    [mail] = mailoutbox
    assert mail.to == ["ada@example.com"]
    assert mail.content_subtype == "plain"
    assert settings.BASE_URL + link in mail.body


def test_the_last_admin_stays_and_a_removed_member_is_out_at_once(owner, member, team):
    editor = member("editor")
    mine, theirs = (f"{PAGE}{each.pk}/" for each in team.memberships.order_by("pk"))
    for action in "role", "remove":
        assert "needs an admin" in owner.post(mine + action, {"role": "viewer"}, follow=True).text
    assert "Choose a role" in owner.post(theirs + "role", {"role": "king"}, follow=True).text
    owner.post(theirs + "role", {"role": "admin"})
    entry = team.audit_entries.get(action="member.changed")
    assert entry.before == {"role": "editor"}
    assert entry.after == {"role": "admin"}
    editor.post(mine + "remove")
    assert owner.get("/t/acme/").status_code == 404


def test_of_two_admins_who_leave_at_once_one_stays(transactional_db, team, monkeypatch):
    admins = [team.memberships.create(user=User.objects.create(username=n), role="admin") for n in "ab"]
    assert race(monkeypatch, members.remove, admins) == 1


def test_of_two_who_use_a_link_at_once_one_joins(transactional_db, owner, monkeypatch):
    token = invite(owner).split("/")[-1]
    assert race(monkeypatch, lambda name: invitations.accept(token, User(username=name)), "ab") == 1
    assert User.objects.count() == 2
