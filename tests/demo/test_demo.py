import re
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta
from io import StringIO
from random import Random

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command

from autopop.demo import traffic
from autopop.demo.conversations import NEW_BOT, OLD_BOT, Bot, ScriptedConversation, shop
from autopop.demo.team import prepare
from autopop.maintenance.deletion import delete_team
from autopop.management.commands.demo import Command
from autopop.models import EvaluationResult, Flag, Message, Session, Team
from autopop.teams import flags
from autopop.teams.accounts import create_team

NOW = datetime(2026, 6, 8, 12, tzinfo=UTC)


@pytest.fixture
def run_demo(team, monkeypatch, web_url):
    """Runs a small demo, calling `meanwhile` in place of each pause, and returns whom it lets sign in."""
    monkeypatch.setattr(traffic, "HISTORY_CONVERSATIONS", 20)
    monkeypatch.setattr(traffic, "TRICKLE_CONVERSATIONS", 3)

    def run(meanwhile=lambda: None):
        monkeypatch.setattr(traffic, "sleep", lambda seconds: meanwhile())
        call_command("demo", url="http://localhost:8123", web_url=web_url, stdout=(output := StringIO()))
        found = re.search(r"http://localhost:8123\s+Username +(\S+)\s+Password +(\S+)", output.getvalue())
        return authenticate(username=found[1], password=found[2])

    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_real_runs_score_the_history_and_show_the_bad_version(team, drain, monkeypatch, web_url):
    history = traffic.history(NOW)  # the hour decides which conversations meet which version
    monkeypatch.setattr(traffic, "history", lambda now: history)
    demo = prepare(web_url)
    assert not EvaluationResult.objects.exists()
    drain()
    drain(after=5)

    answers, cases, *_ = demo.team.datasets.order_by("pk")
    assert answers.row_count == Message.objects.filter(starts_turn=True).count()
    assert cases.row_count == Session.objects.filter(tags__overlap=["refund", "escalated"]).count() > 50
    of_traffic = EvaluationResult.objects.filter(row__dataset__in=[answers, cases])
    assert of_traffic.count() == 3 * answers.row_count + 3 * cases.row_count
    subjects = of_traffic.filter(evaluator__name="subject").values_list("label", flat=True)
    assert set(subjects) == {"refund", "delivery", "billing", "account", "product", "other"}
    for evaluator in demo.team.evaluators.filter(pk__in=of_traffic.exclude(passed=None).values("evaluator")):
        results = of_traffic.filter(evaluator=evaluator)
        seen = Counter(results.values_list("row__session__metadata__bot_version", "passed"))
        old, new = (
            seen[bot.version, True] / (seen[bot.version, True] + seen[bot.version, False])
            for bot in (OLD_BOT, NEW_BOT)
        )
        assert new < old - 0.05, evaluator
        assert 0.75 < old < 1, evaluator


def test_the_history_is_seeded_past_labelled_and_busier_by_day():
    history = traffic.history(NOW)
    assert history == traffic.history(NOW)
    assert len({each.id for each in history}) == len(history)
    assert all(NOW - timedelta(days=7) < m.created_at < NOW for each in history for m in each.messages)
    assert all(each.ended and each.metadata["made_up"] for each in history)
    assert {each.metadata["language"] for each in history} == {"en", "es", "de", "ja", "ar"}
    assert any(message.error for each in history for message in each.messages)
    quarters = Counter(each.started_at.hour // 6 for each in history)
    assert quarters[2] > 4 * quarters[0]


def test_every_line_of_every_scenario_can_be_played():
    for scenario in shop().scenarios:
        for seed in range(12):
            bot = Bot("test", poor=seed / 11, cut_off=0, error=0)
            played = ScriptedConversation(
                scenario, bot=bot, start=NOW, typing_seconds=1, random=Random(seed)
            ).play()
            assert "$" not in played.model_dump_json()
            hosts = re.findall(r"(?:@|https://)([\w.]*\w)", played.model_dump_json())
            assert all(host.endswith("example.com") for host in hosts)


def test_the_trickle_arrives_a_message_at_a_time_and_ends(run_demo):
    counts, unfinished = [], []

    def look():
        counts.append(Message.objects.count())
        unfinished.append(Session.objects.filter(ended=False).count())

    run_demo(look)
    assert counts == list(range(counts[0], Message.objects.count()))
    assert max(unfinished) >= 1
    assert Session.objects.filter(ended=True).count() == 23


def test_without_the_model_it_says_what_it_left_out_and_still_collects_failures(
    team, drain, monkeypatch, web_url
):
    monkeypatch.setattr(traffic, "HISTORY_CONVERSATIONS", 60)
    demo, command = prepare(web_url), Command(stdout=(output := StringIO()))
    drain()
    for _ in range(2):
        command.check_model(demo.source)
        drain(after=60)
    assert output.getvalue().count("left out topics and coverage") == 1
    assert "AUTOPOP_EMBEDDING_MODEL" in output.getvalue()
    failing = EvaluationResult.objects.filter(config__name="answer-quality", passed=False)
    collected = set(demo.team.datasets.get(name="regression-set").rows.values_list("session", "turn"))
    assert set() < collected <= set(failing.values_list("row__session", "row__turn"))


def test_a_later_start_signs_in_again_and_adds_no_history(run_demo):
    first, second = run_demo(), run_demo()
    assert first == second
    assert not second.is_superuser
    assert not second.is_staff
    assert [each.team for each in second.memberships.all()] == list(Team.objects.filter(is_demo=True))
    assert Session.objects.count() == 20 + 3 + 3


def test_a_user_and_a_team_already_called_demo_are_left_alone(run_demo):
    person = User.objects.create_user("Demo", password="their own")
    theirs = create_team(name="demo", admin=person)
    user = run_demo()
    assert user.username == "demo-2"
    assert user.memberships.get().team.name == "demo-2"
    assert authenticate(username="Demo", password="their own") == person
    assert not theirs.sources.exists()


@pytest.mark.parametrize("gain", ["is_superuser", "is_staff", "team"])
def test_no_password_is_printed_for_a_demo_user_who_gained_real_access(run_demo, team, gain):
    user = run_demo()
    if gain == "team":
        team.memberships.create(user=user)
    else:
        User.objects.update(**{gain: True})
    assert run_demo().pk != user.pk
    assert User.objects.get(pk=user.pk).password == user.password


def test_it_stops_when_its_team_is_deleted_and_can_start_afresh(run_demo, drain):
    run_demo(lambda: delete_team(Team.objects.get(is_demo=True)))
    drain()
    assert not Session.objects.exists()
    assert run_demo().memberships.get().team.name == "demo"


def test_it_stops_quietly_on_sigterm(run_demo):
    assert run_demo(lambda: signal.raise_signal(signal.SIGTERM))
    assert Session.objects.count() == 20


def test_it_joins_a_rollout_but_does_not_override_a_flag_that_is_off(run_demo, team):
    Flag.objects.update(everyone=False)
    with pytest.raises(CommandError, match="flag_evaluations is off"):
        run_demo()
    assert list(Team.objects.all()) == [team]

    Flag.objects.update(everyone=None)
    assert flags.is_on(flags.AUTO_POPULATE, run_demo().memberships.get().team_id)
    assert not flags.active(team.pk)
