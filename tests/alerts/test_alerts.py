"""Each kind of alert opens once for its incident, and is resolved when that ends."""

from datetime import timedelta
from itertools import count
from random import Random

import pytest
from django.db import connection
from django.http import QueryDict
from django.test.utils import CaptureQueriesContext

from autopop import tasks
from autopop.alerts import incidents, score_drops, silence
from autopop.datasets.rows import add_rows
from autopop.datasets.search import RowSearch
from autopop.db import clock, queue
from autopop.evaluation.evaluators import save_evaluator
from autopop.evaluation.providers import save_budget
from autopop.maintenance.deletion import delete_source
from autopop.models import Alert, Flag, Source, Wakeup
from autopop.monitoring import alert_checks
from autopop.runs import inputs, queueing
from autopop.runs.remote import budget
from tests.helpers.api import Api
from tests.helpers.chats import chat
from tests.helpers.fake_provider import status

HOUR, DAY = 3600, 24 * 3600


def states():
    return [(each.kind, "resolved" if each.resolved_at else "open") for each in Alert.objects.order_by("pk")]


@pytest.fixture
def config(dataset, make_config):
    return make_config(dataset)


@pytest.fixture
def judged(dataset, provider, make_config, make_evaluator):
    judge = make_evaluator("judge", "llm_judge", provider="models", model="small", prompt="{{ output }}")
    return make_config(dataset, judge)


class TestScoreDrop:
    @pytest.fixture
    def score(self, config, add_outputs, drain):
        """An hour later, add rows that pass and rows that fail, score them and sweep."""

        def score(passing, failing):
            drain(HOUR)
            outputs = [
                "no" if n * failing % (passing + failing) < failing else "sorry"
                for n in range(passing + failing)
            ]
            add_outputs(config.dataset, *outputs)
            drain()
            alert_checks.sweep()
            drain()
            return states()

        return score

    def test_a_fall_opens_one_alert_that_links_to_its_rows_until_it_ends(self, score, admin_client):
        assert score(540, 60) == []
        assert score(30, 30) == score(30, 30) == [("score_drop", "open")]
        alert = Alert.objects.get()
        assert "pass rate of polite in cases/checks fell from 90% to 50%" in alert.message
        rows = admin_client.get(alert.rows_url).context["page"].items
        assert {row.version.cells["output"] for row in rows} == {"no"}
        assert "See the failing rows" in admin_client.get(alert.config.get_absolute_url()).text
        assert score(180, 20) == score(9, 1) == [("score_drop", "resolved")]
        assert score(30, 30) == [("score_drop", "resolved"), ("score_drop", "open")]

    @pytest.mark.parametrize("mode", ["baseline", "threshold"])
    def test_the_link_lists_only_the_rows_counted_where_one_upload_holds_them_and_others(
        self, mode, config, add_outputs, drain, admin_client
    ):
        (watch,) = score_drops.monitors_of(config)
        watch.mode, watch.threshold = mode, 0.5
        score_drops.save_monitor(watch)
        add_outputs(config.dataset, *(["no"] + ["sorry"] * 9) * 30, *["no"] * 30)
        drain()
        alert_checks.sweep()
        drain()
        alert = Alert.objects.get()
        assert "0% in the newest 30 rows" in alert.message
        listed = admin_client.get(alert.rows_url).context["page"].items
        assert listed == list(config.dataset.rows.order_by("-pk")[:30])

    def test_the_link_keeps_a_fall_that_began_before_the_newest_rows(self, score, config):
        score(540, 60)
        assert score(0, 600) == [("score_drop", "open")]
        search = QueryDict(Alert.objects.get().rows_url.partition("?")[2])
        assert RowSearch(config.dataset, search).qs.count() == 600

    def test_a_stricter_version_starts_a_baseline_of_its_own(self, score, team):
        score(540, 60)
        save_evaluator(team.evaluators.get(), kind="contains", settings={"text": "no"})
        team.evaluators.get().versions.filter(number=2).update(created_at=clock.now())
        assert score(180, 20) == score(180, 20) == []
        assert score(300, 0) == [("score_drop", "open")]

    def test_old_conversations_that_arrive_late_are_no_fall(self, score, config, make_rule, send, drain):
        make_rule(dataset=config.dataset)
        score(180, 20)
        then = clock.now() - timedelta(days=3)
        for number in range(40):
            send(f"old-{number}", [each | {"created_at": then} for each in chat("Why?", "no")])
        assert score(9, 1) == []
        assert config.rollups.get(hour__lt=then + timedelta(days=1)).failed == 40

    def test_means_are_watched_where_nothing_passes_or_fails(self, score, config, monkeypatch):
        def as_rating(job, row, evaluator_id, outcome, *rest, real=inputs.result_of):
            rating = {"passed": None, "score": 5.0 if outcome["passed"] else 1.0}
            return real(job, row, evaluator_id, outcome | rating, *rest)

        monkeypatch.setattr(inputs, "result_of", as_rating)
        assert score(270, 30) == []
        assert score(30, 30) == [("score_drop", "open")]
        assert "mean score of polite in cases/checks fell from 4.6 to 3 " in Alert.objects.get().message

    def test_a_threshold_is_set_over_rest_and_off_resolves(self, score, team):
        api, path = Api(team), "/datasets/cases/configs/checks/score-alerts/polite"
        assert api("GET", path) == {
            "mode": "baseline",
            "threshold": None,
            "min_rows": 30,
            "lower_is_better": False,
        }
        assert "threshold" in api.refusal(422, "PATCH", path, {"mode": "threshold"})
        api("PATCH", path, {"mode": "threshold", "threshold": 0.8, "min_rows": 20})
        assert score(0, 19) == []
        assert score(0, 1) == [("score_drop", "open")]
        assert score(16, 4) == [("score_drop", "resolved")]
        assert score(15, 5)[1] == ("score_drop", "open")
        api("PATCH", path, {"mode": "off"})
        assert score(0, 50) == [("score_drop", "resolved")] * 2

    def test_a_config_with_no_new_results_is_not_read_again(self, score, drain):
        score(9, 1)
        score_drops.sweep()
        drain(only=[queue.SWEEP])
        assert not Wakeup.objects.filter(task=queue.CHECK_SCORES.path).exists()


def test_a_spent_budget_has_one_alert_until_it_is_raised_or_renewed(judged, team, add_outputs, drain):
    team.daily_call_budget = 2
    save_budget(team)
    add_outputs(judged.dataset, *"abcdef")
    drain()
    drain(60)
    assert states() == [("budget_spent", "open")]
    team.daily_call_budget = 4
    save_budget(team)
    assert states() == [("budget_spent", "resolved")]
    drain()
    drain(DAY, only=[queue.SWEEP])
    alert_checks.sweep()
    assert states() == [("budget_spent", "resolved")] * 2


def test_a_budget_that_is_only_reserved_raises_nothing(judged, team, add_outputs, drain):
    team.reservations.create(reserved=team.daily_call_budget, until=clock.now() + timedelta(hours=1))
    add_outputs(judged.dataset, "a")
    drain()
    assert judged.runs.get().jobs.get().waits_for == "budget"
    assert states() == []


@pytest.mark.parametrize("code", [400, 503])
def test_no_alert_quotes_what_a_provider_echoes(code, judged, fake_provider, add_outputs, drain):
    fake_provider.behaviour = lambda request: status(code, message="private words")
    for number in range(4):
        add_outputs(judged.dataset, f"private words {number}")
        drain(130)
    assert "private" not in str(Alert.objects.values().get())


class TestSilence:
    OFFICE = [hour for hour in range(14 * 24) if hour // 24 % 7 < 5 and 9 <= hour % 24 < 17]

    def test_nights_weekends_and_a_change_of_the_clocks_are_no_silence(self):
        third_week = [hour + 14 * 24 + 1 for hour in self.OFFICE if hour < 7 * 24]
        hours = self.OFFICE + third_week
        assert not any(
            silence.is_unusual([h for h in hours if h < now], now=now) for now in range(10, 21 * 24)
        )

    def test_a_quiet_monday_morning_is(self):
        assert next(now for now in count(14 * 24) if silence.is_unusual(self.OFFICE, now=now)) == 14 * 24 + 13

    def test_an_import_or_a_trickle_is_not(self):
        random = Random(1)
        trickle = [0, *(hour for hour in range(1, 700) if random.random() < 0.4)]
        assert not any(silence.is_unusual([0, 1, 2], now=now) for now in range(3, 700))
        assert not any(silence.is_unusual([h for h in trickle if h < now], now=now) for now in range(1, 700))

    @pytest.mark.parametrize("end", ["traffic", "deletion"])
    def test_it_lasts_until(self, end, source, send, pass_time):
        for _ in range(8 * 24):
            Source.objects.update(last_received_at=clock.now())
            silence._record_busy_hours()
            pass_time(HOUR)
        for expected in ([], [], [("source_silent", "open")], [("source_silent", "open")]):
            alert_checks.sweep()
            assert states() == expected
            pass_time(HOUR)
        send("back", chat("q", "a")) if end == "traffic" else delete_source(source)
        alert_checks.sweep()
        assert states() == [("source_silent", "resolved")]


class TestOverdue:
    @pytest.fixture
    def wait(self, pass_time):
        def wait():
            for _ in range(2):
                alert_checks.sweep()
                pass_time(16 * 60)
            return states()

        return wait

    def test_rules_rows_and_jobs_share_one_alert(self, config, make_rule, send, add_outputs, wait, drain):
        make_rule()
        send("s1", chat("q", "a"))
        add_outputs(config.dataset, "a")
        run = queueing.start_run(config=config, type="full", trigger="manual")
        assert wait() == wait() == [("work_overdue", "open")]
        assert (
            f"rule message-rule/rule, new rows of cases/checks, run {run.pk}." in Alert.objects.get().message
        )
        drain()
        assert wait() == [("work_overdue", "resolved")]

    def test_evaluators_that_wait_for_a_held_replay_are_not_late(
        self, dataset, make_config, provider, wait, drain
    ):
        dataset.team.daily_call_budget = 0
        dataset.team.save()
        make_config(dataset, candidate={"provider": "models", "model": "next"})
        add_rows(dataset=dataset, rows=[({"input": "Hi"}, None)], origin="api")
        drain()
        assert dataset.runs.get().jobs.count() == 2
        assert "work_overdue" not in dict(wait() + wait())

    def test_work_held_by_a_flag_is_not_late_even_as_it_is_let_go(self, make_rule, send, wait):
        make_rule()
        send("s1", chat("q", "a"))
        Flag.objects.update(everyone=False)
        assert wait() == []
        Flag.objects.update(everyone=True)
        alert_checks.sweep()
        assert states() == []

    def test_a_cap_and_a_long_debounce_explain_the_wait(self, make_rule, make_config, send, drain, wait):
        drain((clock.start_of_day(clock.now()) + timedelta(days=1) - clock.now()).total_seconds())
        make_config(make_rule(daily_cap=1).dataset, debounce_seconds=DAY)
        send("s1", chat("q", "a"))
        send("s2", chat("q", "b"))
        drain()
        assert wait() == []


def test_one_failing_check_stops_no_other_and_old_alerts_go(team, monkeypatch, pass_time, caplog):
    for subject in ("ended", "open"):
        incidents.open_alert(team_id=team.pk, kind="rule_disabled", subject=subject, message="")
    incidents.resolve(team.alerts.filter(subject="ended"))
    monkeypatch.setattr(budget, "Team", None)
    pass_time(181 * DAY)
    tasks.sweep()
    assert "budget.sweep failed" in caplog.text
    assert states() == [("rule_disabled", "open")]


def test_idle_rules_and_configs_add_no_queries(make_rule, make_config):
    counts = []
    for names in ("a", "bcdef"):
        for name in names:
            make_config(make_rule(name=name).dataset)
        with CaptureQueriesContext(connection) as queries:
            alert_checks.sweep()
        counts.append(len(queries))
    assert counts[0] == counts[1]
