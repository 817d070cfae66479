from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.alerts import incidents
from autopop.db import clock, counters
from autopop.server import heartbeats
from autopop.teams import flags
from tests.helpers.api import Api
from tests.helpers.pages import switch_off, text


def chat(answer, *, days_ago=0):
    at = clock.now() - timedelta(days=days_ago)
    return [{"role": role, "content": answer, "created_at": at} for role in ("user", "assistant")]


def test_figures_go_by_each_conversations_time(owner, team, other_team, make_rule, make_config, send, drain):
    make_config(make_rule().dataset)
    send("last-week", chat("sorry", days_ago=9))
    send("earlier", chat("No", days_ago=2))
    drain()
    counters.fold()
    send("today", chat("sorry"))
    drain()
    answer, page = Api(team)("GET", "/overview"), owner.get("/t/acme/")
    once = [0, 0, 0, 0, 1, 0, 1]
    series = {"sessions": once, "messages": [2 * n for n in once], "rows_added": once, "rows_scored": once}
    assert answer["series"] == page.context["recent"].series == series
    assert [(rate["pass_rate"], rate["previous_pass_rate"]) for rate in answer["pass_rates"]] == [(0.5, 1)]
    assert "-50.0 points" in text(page)
    assert "Getting started" not in text(page)
    assert not any(Api(other_team)("GET", "/overview")["totals"].values())


def test_the_checklist_and_charts_follow_the_flags(owner, team, send):
    send("a", chat("Hi"))
    done = {"source": True, "traffic": True}
    assert "Add a rule" in text(owner.get("/t/acme/"))
    switch_off(flags.AUTO_POPULATE)
    assert Api(team)("GET", "/overview")["checklist"] == done | {"dataset": False, "scores": False}
    switch_off(flags.EVALUATIONS)
    page = text(owner.get("/t/acme/"))
    assert "Messages" in page
    assert "Rows" not in page
    assert "Getting started" not in page


def test_queries_do_not_grow_with_the_team(owner, team, make_rule, make_config, send, drain):
    counts = []
    for name in ("a", "b", "c"):
        rule = make_rule(name=name)
        make_config(rule.dataset)
        incidents.open_alert(
            team_id=team.pk, kind="rule_disabled", subject=name, message=f"Oh {name}", rule=rule
        )
        send(name, chat("sorry"))
        drain()
        with CaptureQueriesContext(connection) as queries:
            assert f"Oh {name}" in text(owner.get("/t/acme/"))
        counts.append(len(queries))
    assert counts[0] == counts[2]


def test_pages_say_which_workers_are_missing(owner):
    assert "No worker is running" in text(owner.get("/t/acme/sources/"))
    heartbeats.beat("quick", workers=1, busy=0)
    assert "The slow workers are not running" in text(owner.get("/t/acme/sources/"))
    heartbeats.beat("slow", workers=1, busy=0)
    assert "running" not in text(owner.get("/t/acme/sources/"))


def test_only_operators_see_the_status(owner, admin_client):
    assert owner.get("/status").status_code == 403
    assert "autopop_triggers_fired_total" in text(admin_client.get("/status"))
