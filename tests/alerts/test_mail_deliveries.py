"""Alerts by e-mail, when the mail server refuses some of the recipients."""

import pytest

from autopop.alerts import deliveries, incidents
from tests.helpers.api import Api

ADA, BOB, CY = EVERYONE = ["ada@example.com", "bob@example.com", "cy@example.com"]


@pytest.fixture
def api(team, mail_server):
    api = Api(team)
    api("POST", "/channels", {"name": "ops", "type": "email", "recipients": EVERYONE})
    return api


@pytest.fixture
def alert(api, team):
    incidents.open_alert(team_id=team.pk, kind="rule_disabled", subject="rule/1", message="Broken.")


def newest(api):
    return api.items("/channels/ops/deliveries")[0]


def wait_out_retries(drain):
    drain()
    for pause in deliveries.PAUSES:
        drain(pause.total_seconds())


def test_a_delivery_names_the_recipient_who_was_refused(api, mail_server, drain):
    mail_server.refused = {BOB: 550}
    api("POST", "/channels/ops/test", status=202)
    drain()
    delivery = newest(api)
    assert delivery["status"] == "failed"
    assert delivery["sent_to"] == [ADA, CY]
    assert delivery["error"] == "The mail server refused bob@example.com (550)."


@pytest.mark.parametrize("page", ["", "ops/"])
@pytest.mark.parametrize(("refused", "state"), [([], "Sent"), ([BOB], "Partly sent"), (EVERYONE, "Failed")])
def test_the_pages_say_whether_everyone_got_it(page, refused, state, api, mail_server, drain, admin_client):
    mail_server.refused = dict.fromkeys(refused, 550)
    api("POST", "/channels/ops/test", status=202)
    drain()
    assert f">{state}</span>" in admin_client.get(f"/t/acme/alerts/channels/{page}").text


def test_a_retry_goes_only_to_those_who_were_refused(api, alert, mail_server, drain):
    mail_server.refused = {ADA: 451}
    drain()
    mail_server.refused = {}
    wait_out_retries(drain)
    assert mail_server.recipients() == [BOB, CY, ADA]
    assert newest(api)["status"] == "sent"
    assert newest(api)["error"] == ""


def test_a_recipient_who_is_always_refused_causes_no_duplicates(api, alert, mail_server, drain):
    mail_server.refused = {BOB: 550}
    wait_out_retries(drain)
    assert mail_server.recipients() == [ADA, CY]
    assert newest(api)["status"] == "failed"


def test_a_corrected_address_gets_the_waiting_alert(api, alert, mail_server, drain):
    mail_server.refused = {BOB: 550}
    drain()
    api("PATCH", "/channels/ops", {"recipients": [ADA, "rob@example.com", CY]})
    wait_out_retries(drain)
    assert mail_server.recipients() == [ADA, CY, "rob@example.com"]


def test_an_address_that_is_listed_twice_gets_one_mail(api, alert, mail_server, drain):
    api("PATCH", "/channels/ops", {"recipients": [ADA, ADA]})
    drain()
    assert mail_server.recipients() == [ADA]


def test_a_refused_recipient_does_not_delay_the_others_resolved_notice(alert, team, mail_server, drain):
    mail_server.refused = {BOB: 550}
    incidents.resolve(team.alerts.all())
    drain()
    assert [to for to, mail in mail_server.received if "Resolved" in mail["Subject"]] == [ADA, CY]


def test_a_late_recipient_gets_the_start_before_the_end(alert, team, mail_server, drain):
    mail_server.refused = {BOB: 451}
    drain()
    mail_server.refused = {}
    incidents.resolve(team.alerts.all())
    wait_out_retries(drain)
    events = [mail["Subject"].split()[1] for to, mail in mail_server.received if to == BOB]
    assert events == ["Opened:", "Resolved:"]
