"""Alerts on their way to Slack, webhooks and e-mail. The receiver is a local server of the test's own."""

import json
import re

import pytest
from django.db import connection, transaction

from autopop.alerts import channels, deliveries, incidents, payloads
from autopop.models import AuditEntry, Channel, Delivery, Team
from autopop.monitoring import alert_checks
from autopop.text import jsontext
from tests.helpers.api import Api
from tests.helpers.fake_provider import raw
from tests.helpers.manual import examples

HOSTILE = "<!channel> <https://evil.example|click> <b>&\r\nBcc: someone@evil.example"


@pytest.fixture
def receiver(fake_provider):
    fake_provider.behaviour = lambda request: raw(b"ok")
    return fake_provider


@pytest.fixture
def add(team, receiver):
    def add(type="webhook", **fields):
        body = {"name": type, "type": type} | ({} if type == "email" else {"url": f"{receiver.url}/t0ken"})
        return Api(team)("POST", "/channels", body | fields)

    return add


@pytest.fixture
def alert(team):
    return lambda message="Broken.", **about: incidents.open_alert(
        team_id=team.pk, kind="rule_disabled", subject="rule/1", message=message, **about
    )


def log():
    return list(Delivery.objects.order_by("pk").values_list("status", "attempts"))


def test_signatures_match_the_standard_webhooks_example():
    headers = payloads.signed_headers(
        b'{"test": 2432232314}',
        secret="whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        message_id="msg_p5jXN8AQM9LWM0D4loKWxJek",
        timestamp=1614265330,
    )
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_start_and_end_go_signed_and_once_to_those_who_want_them(
    add, alert, team, other_team, receiver, drain
):
    secret = add()["secret"]
    add("slack", kinds=["score_drop"])
    other_team.channels.create(name="theirs", type="slack")
    for _ in range(2):
        alert()
    for _ in range(2):
        incidents.resolve(team.alerts.all())
    drain()
    assert [each.json["type"] for each in receiver.requests] == ["alert.opened", "alert.resolved"]
    assert log() == [("sent", 1)] * 2
    (shown,) = map(json.loads, examples("docs/alerts.md", "json"))
    for each in receiver.requests:
        assert each.json.keys() == shown.keys()
        assert each.json["data"].keys() == shown["data"].keys()
        names = {"message_id": each.headers["webhook-id"], "timestamp": each.headers["webhook-timestamp"]}
        expected = payloads.signed_headers(jsontext.encode(each.json), secret=secret, **names)
        assert each.headers["webhook-signature"] == expected["webhook-signature"]


def test_an_alert_survives_a_lost_wake_up_and_a_dead_lease(add, alert, receiver, drain):
    add()
    alert()
    connection.run_on_commit.clear()  # The process died just after its commit.
    drain()
    assert log() == [("pending", 0)]
    dead = deliveries.claim(Delivery.objects.get().pk)  # And a worker just after its claim.
    deliveries.send(delivery_id=dead.pk)
    connection.run_on_commit.clear()
    drain(Delivery.LEASE_TIME.seconds)
    assert receiver.requests == []
    alert_checks.sweep()
    drain()
    deliveries._end_attempt(dead, "Too late.")
    assert len(receiver.requests) == 1
    assert log() == [("sent", 2)]


def test_an_alert_that_is_rolled_back_sends_nothing(add, alert):
    add()
    with transaction.atomic():
        alert()
        transaction.set_rollback(True)
    assert log() == []


def test_retries_back_off_keep_their_id_and_order_and_end(add, alert, team, receiver, drain):
    add()
    receiver.behaviour = lambda request: raw(b"t0ken", code=500)
    alert()
    incidents.resolve(team.alerts.all())
    drain()
    for attempts, pause in enumerate(deliveries.PAUSES, start=1):
        drain(pause.total_seconds() - 10)
        assert log() == [("pending", attempts), ("pending", 0)]
        drain(10)
    assert log() == [("failed", 9), ("pending", 1)]
    assert len({each.headers["webhook-id"] for each in receiver.requests}) == 2
    assert Delivery.objects.first().error == "127.0.0.1 answered 500."


def test_users_text_stays_text(add, alert, receiver, drain, settings, mailoutbox):
    settings.HAS_EMAIL = True
    add("slack")
    add("email", recipients=["ops@example.com"])
    alert(HOSTILE)
    drain()
    ((request,), (mail,)) = receiver.requests, mailoutbox
    assert re.findall("<.*?>", request.text) == [f"<{settings.BASE_URL}/t/acme/alerts/|Open in autopop>"]
    assert request.json["blocks"][0]["text"]["type"] == "plain_text"
    assert mail.subject == "[autopop/acme] Opened: Rule disabled"
    assert mail.recipients() == ["ops@example.com"]
    assert mail.message().get_content_type() == "text/plain"
    assert HOSTILE in mail.body
    with pytest.raises(AssertionError, match="recipients"):
        add("email", name="bad", recipients=["a@example.com\nBcc: b@example.com"])


def test_secrets_are_shown_once_and_stored_nowhere_in_clear(team, receiver, admin_client, drain, caplog):
    form = {"name": "ops", "url": f"{receiver.url}/t0ken", "kinds": ["score_drop"]}
    page = admin_client.post("/t/acme/alerts/channels/+new?type=webhook", form)
    (secret,) = re.findall(r"whsec_[\w+/=]+", page.text)
    admin_client.post("/t/acme/alerts/channels/ops/edit", form | {"url": ""})
    admin_client.post("/t/acme/alerts/channels/ops/test")
    drain()
    assert [(each.path, each.json["type"]) for each in receiver.requests] == [("/v1/t0ken", "test")]
    seen = [admin_client.get(f"/t/acme/alerts/channels/{end}").text for end in ("", "ops/", "ops/edit")]
    seen += [Api(team).items("/channels"), caplog.text]
    seen += [list(model.objects.values()) for model in (Channel, Delivery, AuditEntry)]
    assert secret not in str(seen)
    assert "t0ken" not in str(seen)


def test_the_guard_checks_on_saving_and_again_on_sending(add, receiver, settings, drain):
    add()
    settings.ALLOWED_OUTBOUND_HOSTS = []
    with pytest.raises(AssertionError, match="not a public address"):
        add("slack")
    channels.send_test(Channel.objects.get())
    drain()
    assert receiver.requests == []
    assert log() == [("failed", 1)]


def test_a_team_with_open_alerts_and_channels_can_be_deleted(add, alert, team, make_rule):
    add()
    alert(rule=make_rule())
    Team.objects.filter(pk=team.pk).delete()
    connection.check_constraints()
    assert log() == []
