import threading
from functools import partial

import pytest
from django.db import transaction
from django.urls import reverse

from autopop.models import AlertKind, Rule
from autopop.rules import editing
from autopop.teams import edits
from tests.helpers.api import Api
from tests.helpers.chats import chat
from tests.helpers.pages import text
from tests.helpers.sent_form import SentForm
from tests.helpers.threads import is_someone_blocked, together

OVERTAKEN = "someone changed this while you were editing"
RULE = "/datasets/cases/rules/rule"
# Each one's address in the API, a change sent there, how the form then shows it, and what is typed.
EDITS = {
    "rule": (RULE, {"filter": "tags__any=theirs"}, "tags__any=theirs", {"daily_cap": "77"}),
    "config": ("/datasets/cases/configs/checks", {"max_concurrent": 13}, "13", {"debounce_seconds": "77"}),
    "evaluator": ("/evaluators/polite", {"settings": {"text": "theirs"}}, "theirs", {"settings.text": "77"}),
    "dataset": ("/datasets/cases", {"masks": ["email"]}, "email", {"name": "77"}),
    "source": ("/sources/bot", {"retention_days": 13}, "13", {"name": "77"}),
    "provider": ("/providers/judge", {"api_key": "made-up-secret"}, "(hidden", {"name": "77"}),
    "channel": ("/channels/chat", {"url": "https://example.com/made-up-secret"}, "(hidden", {"name": "77"}),
    "budget": ("/budget", {"daily_cost_budget": 13}, "13", {"daily_call_budget": "77"}),
    "watch": (
        "/datasets/cases/configs/checks/score-alerts/polite",
        {"threshold": 0.13},
        "0.13",
        {"min_rows": "77"},
    ),
}


@pytest.fixture
def api(team):
    return Api(team)


@pytest.fixture
def things(api, team, source, make_rule, make_config):
    api("POST", "/datasets", {"name": "cases", "mode": "message"})
    api("POST", "/providers", {"name": "judge", "kind": "openai", "api_key": "first"})
    api("POST", "/channels", {"name": "chat", "type": "slack", "url": "https://example.com/first"})
    dataset = team.datasets.get()
    make_config(dataset)
    return {"rule": make_rule(dataset=dataset), "dataset": dataset, "source": source} | {
        "provider": team.providers.get(),
        "channel": team.channels.get(),
    }


def form_address(kind):
    if kind == "channel":
        return reverse("edit_channel", args=["acme", "chat"])
    if kind == "watch":
        return reverse("edit_score_alert", args=["acme", "cases", "checks", "polite"])
    return reverse("edit_budget", args=["acme"]) if kind == "budget" else f"/t/acme{EDITS[kind][0]}/edit"


@pytest.mark.parametrize("kind", EDITS)
def test_the_second_editor_sees_the_first_one_s_change_and_can_then_save(kind, things, api, owner):
    path, theirs, shown, typed = EDITS[kind]
    url = form_address(kind)
    opened = SentForm(owner.get(url).text).data
    api("PATCH", path, theirs)
    stored = api("GET", path)

    refused = owner.post(url, opened | typed)

    assert shown in text(refused).partition(OVERTAKEN)[2].partition("</table>")[0]
    assert "made-up-secret" not in refused.text
    assert api("GET", path) == stored
    kept = SentForm(refused.text).data
    assert typed.items() <= kept.items()
    assert owner.post(url, kept).status_code == 302


def test_a_further_change_is_shown_too(things, api, owner):
    url = form_address("rule")
    form = SentForm(owner.get(url).text).data
    for cap in (5, 6):
        api("PATCH", RULE, {"daily_cap": cap})
        response = owner.post(url, form)
        assert response.context["form"].changes_by_others[0][::2] == ("Most rows a day", str(cap))
        form = SentForm(response.text).data


def test_a_worker_s_progress_and_a_pause_are_no_edits_and_both_stay(things, owner, send, drain):
    rule, url = things["rule"], form_address("rule")
    opened = SentForm(owner.get(url).text).data
    send("s1", chat("Hello", "Hi"))
    drain()
    editing.pause(rule)

    assert owner.post(url, opened | {"daily_cap": "77"}).status_code == 302
    rule.refresh_from_db()
    assert rule.daily_cap == 77
    assert rule.is_enabled is False
    assert rule.caught_up_revision == 1


def racing(thing, changes, request):
    """Send the request while a change is uncommitted, and commit once the request has to wait."""
    written, ended = threading.Event(), threading.Event()

    def change():
        with transaction.atomic():
            edits.locked(thing)
            type(thing).objects.filter(pk=thing.pk).update(**changes)
            written.set()
            while not (ended.wait(0.01) or is_someone_blocked()):
                pass

    def send():
        written.wait(30)
        try:
            return request()
        finally:
            ended.set()

    return together(change, send)[1]


@pytest.mark.django_db(transaction=True)
def test_racing_saves_undo_nothing(things, api, owner):
    url = form_address("rule")
    opened = SentForm(owner.get(url).text).data
    assert racing(things["rule"], {"is_enabled": False}, lambda: owner.post(url, opened)).status_code == 302
    assert not Rule.objects.get().is_enabled
    assert OVERTAKEN in racing(things["rule"], {"daily_cap": 5}, lambda: owner.post(url, opened)).text

    for kind, changes in {
        "rule": {"daily_cap": 6},
        "dataset": {"masks": ["email"]},
        "source": {"retention_days": 13},
        "provider": {"prices": {"small": {"input": 1, "output": 2}}},
        "channel": {"kinds": [AlertKind.values[0]]},
    }.items():
        thing = things[kind]
        racing(thing, changes, partial(api, "PATCH", EDITS[kind][0], {"name": thing.name}))
        assert type(thing).objects.values(*changes).get() == changes
