"""An alert is resolved only when its cause has ended. Any other end is a closing, with its reason."""

import pytest

from autopop.alerts import drop_detection, incidents, silence
from autopop.datasets.rows import delete_rows
from autopop.db import clock
from autopop.evaluation.configs import EvaluatorUse, delete_config, save_config
from autopop.evaluation.evaluators import delete_evaluator, save_evaluator
from autopop.evaluation.providers import save_budget
from autopop.maintenance.deletion import delete_dataset, delete_rule, delete_source
from autopop.models import Alert, Flag, ScoreMonitor, Source
from autopop.monitoring import alert_checks
from autopop.rules import editing
from autopop.runs import queueing
from tests.helpers.api import Api
from tests.helpers.chats import chat
from tests.helpers.fake_provider import raw

HOUR, DAY = 3600, 24 * 3600
WATCH = "/datasets/cases/configs/checks/score-alerts/polite"


@pytest.fixture
def api(team):
    return Api(team)


@pytest.fixture
def config(dataset, make_config):
    return make_config(dataset)


@pytest.fixture
def notices(api, fake_provider, drain):
    """Sweeps, and gives the type and the message of each webhook that has come so far."""
    fake_provider.behaviour = lambda request: raw(b"ok")
    api("POST", "/channels", {"name": "ops", "type": "webhook", "url": f"{fake_provider.url}/hook"})

    def notices():
        alert_checks.sweep()
        drain()
        sent = [each.json for each in fake_provider.requests]
        return [(each["type"].removeprefix("alert."), each["data"]["message"]) for each in sent]

    return notices


def events(notices):
    return [event for event, _ in notices()]


def closing(notices):
    """The message of the second notice, which must be the alert's closing."""
    event, message = notices()[1]
    assert event == "closed"
    return message


@pytest.fixture
def score(config, add_outputs, drain, notices):
    def score(passing, failing):
        drain(HOUR)
        total = passing + failing
        add_outputs(
            config.dataset, *["no" if n * failing % total < failing else "sorry" for n in range(total)]
        )
        drain()
        notices()

    return score


@pytest.fixture
def fallen(score, notices):
    score(180, 20)
    score(30, 30)
    assert events(notices) == ["opened"]


@pytest.fixture
def below_threshold(api, score, notices):
    api("PATCH", WATCH, {"mode": "threshold", "threshold": 0.8})
    score(20, 20)
    assert events(notices) == ["opened"]


@pytest.mark.usefixtures("fallen")
class TestAFall:
    def test_resolved_gives_the_current_rate(self, score, notices):
        score(200, 0)
        event, message = notices()[-1]
        assert event == "resolved"
        assert message.startswith("The pass rate of polite in cases/checks is 100% in the newest 30 rows")

    @pytest.mark.parametrize("min_rows", [10, 50, 10_000])
    def test_another_sample_size_ends_nothing(self, min_rows, api, score, notices):
        api("PATCH", WATCH, {"min_rows": min_rows})
        score(30, 30)
        assert events(notices) == ["opened"]

    def test_it_outlasts_the_flag_being_off_and_keeps_its_baseline(self, score, notices):
        Flag.objects.update(everyone=False)
        notices()
        Flag.objects.update(everyone=True)
        score(30, 30)
        assert events(notices) == ["opened"]
        score(180, 20)
        assert events(notices) == ["opened", "resolved"]

    def test_switching_it_off_says_so_and_on_finds_the_same_fall(self, api, notices):
        api("PATCH", WATCH, {"mode": "off"})
        assert "was switched off" in closing(notices)
        api("PATCH", WATCH, {"mode": "baseline"})
        assert "fell from 90% to 50%" in notices()[2][1]

    def test_a_new_version_closes_it(self, team, notices):
        save_evaluator(team.evaluators.get(), kind="contains", settings={"text": "no"})
        assert "has a new version" in closing(notices)

    def test_a_new_mapping_closes_it(self, team, config, notices):
        save_config(config, evaluators=[EvaluatorUse(team.evaluators.get(), {"output": "answer"})])
        assert "column mapping" in closing(notices)

    def test_a_new_name_does_not(self, api, notices, admin_client):
        api("PATCH", "/evaluators/polite", {"name": "kind"})
        api("PATCH", "/datasets/cases/configs/checks", {"name": "others"})
        assert events(notices) == ["opened"]
        assert admin_client.get(Alert.objects.get().rows_url).context["page"].items

    def test_a_deleted_evaluator_closes_it_and_its_link_goes_to_the_config(self, team, api, config, notices):
        delete_evaluator(team.evaluators.get())
        assert "polite is no longer in cases/checks" in closing(notices)
        assert api.items("/alerts")[0]["url"].endswith(config.get_absolute_url())

    def test_a_deleted_config_closes_it(self, config, notices):
        delete_config(config)
        assert "deleted" in closing(notices)

    def test_a_deleted_dataset_closes_it(self, dataset, notices):
        delete_dataset(dataset)
        assert "deleted" in closing(notices)

    def test_deleting_its_rows_is_no_recovery(self, dataset, notices):
        delete_rows(dataset=dataset, rows=dataset.rows.filter(pk__gte=dataset.rows.order_by("-pk")[89].pk))
        assert "no longer have scores" in closing(notices)

    def test_four_weeks_of_it_are_no_recovery(self, score, drain, notices):
        drain(28 * DAY)
        score(15, 15)
        message = closing(notices)
        assert "28 days" in message
        assert "is 50% in the newest 30 rows" in message

    def test_the_inbox_and_rest_tell_closed_from_resolved(self, api, admin_client):
        api("PATCH", WATCH, {"mode": "off"})
        (alert,) = api.items("/alerts")
        assert alert["state"] == "closed"
        assert alert["resolution"] in admin_client.get("/t/acme/alerts/").text


def test_a_fall_in_a_busy_hour_is_not_hidden_by_the_hours_earlier_rows():
    series = drop_detection.Series()
    series.add(0, 50_000, 45_000)
    for row in range(500):
        series.add(HOUR + row, 1, 0)
    assert not drop_detection.has_recovered(series, HOUR - 5, 0.9, now=2 * HOUR, min_rows=30)


class TestAThreshold:
    @pytest.mark.parametrize("change", [{"min_rows": 10}, {"min_rows": 1000}, {"threshold": 0.7}])
    def test_a_change_that_leaves_scores_below_it_ends_nothing(
        self, change, below_threshold, api, drain, notices
    ):
        api("PATCH", WATCH, change)
        drain(2 * HOUR)
        assert events(notices) == ["opened"]

    def test_lowering_it_is_no_recovery(self, below_threshold, api, notices):
        api("PATCH", WATCH, {"threshold": 0.3})
        message = closing(notices)
        assert "settings were changed" in message
        assert "is 50% in the newest 30 rows" in message

    def test_resolved_gives_the_current_rate(self, below_threshold, score, notices):
        score(27, 3)
        assert "is 90% in the newest 30 rows" in dict(notices())["resolved"]

    @pytest.mark.parametrize(
        ("kind", "given", "threshold", "cure"),
        [
            ("contains", {"text": "sorry"}, 80, "For 80%, give 0.8"),
            ("contains", {"text": "sorry"}, -1, "from 0 to 1"),
            ("token_f1", {"threshold": None}, 80, "from 0 to 1"),
            ("python", {"code": "def evaluate(output):\n  return len(output) < 9"}, 80, "give 0.8"),
            ("python", {"code": "def evaluate(output):\n  return {'passed': output}"}, 80, "give 0.8"),
            ("llm_judge", {"output": "score", "min_score": 1, "max_score": 5}, 0.8, "from 1 to 5"),
            ("llm_judge", {"output": "score", "max_score": 5, "threshold": 4}, 4, "from 0 to 1"),
            ("llm_judge", {"output": "label"}, 0.8, "only labels"),
        ],
    )
    def test_one_that_no_score_can_fit_is_refused_before_the_first_score(
        self, kind, given, threshold, cure, dataset, provider, make_evaluator, make_config, api
    ):
        judge = {"provider": "models", "model": "m", "prompt": "{{ output }}"} if kind == "llm_judge" else {}
        make_config(dataset, make_evaluator("polite", kind, **judge, **given))
        assert (
            cure
            in api.refusal(422, "PATCH", WATCH, {"mode": "threshold", "threshold": threshold})["threshold"]
        )

    def test_a_stored_one_that_does_not_fit_gives_way_to_the_baseline(
        self, config, team, score, notices, admin_client
    ):
        ScoreMonitor.objects.create(
            config=config, evaluator=team.evaluators.get(), mode="threshold", threshold=80
        )
        score(180, 20)
        assert notices() == []
        assert "The threshold of 80 is not used" in admin_client.get(config.get_absolute_url()).text
        score(30, 30)
        assert "fell from 90% to 50%" in notices()[0][1]


class TestOverdueWork:
    @pytest.fixture
    def late(self, notices, pass_time):
        def late():
            for _ in range(2):
                alert_checks.sweep()
                pass_time(16 * 60)
            assert Alert.objects.get().kind == "work_overdue"

        return late

    def ending(self):
        alert_checks.sweep()
        alert = Alert.objects.get()
        return alert.state, alert.resolution

    @pytest.mark.parametrize(
        ("act", "reason"),
        [
            (editing.pause, "Rule message-rule/rule was paused."),
            (delete_rule, "A late rule was deleted."),
            (lambda rule: Flag.objects.update(everyone=False), "A flag that the late work needs is off."),
        ],
    )
    def test_stopping_a_late_rule_is_no_recovery(self, act, reason, make_rule, send, late):
        rule = make_rule()
        send("s1", chat("q", "a"))
        late()
        act(rule)
        assert self.ending() == ("closed", reason)

    def test_nor_is_cancelling_a_late_run(self, dataset, make_config, add_outputs, late):
        add_outputs(dataset, "a")
        run = queueing.start_run(config=make_config(dataset), type="full", trigger="manual")
        late()
        queueing.cancel(run)
        assert self.ending() == ("closed", f"Run {run.pk} was cancelled.")

    def test_nor_is_switching_auto_eval_off(self, config, add_outputs, late):
        add_outputs(config.dataset, "a")
        late()
        config.auto_run_on_append = False
        save_config(config)
        assert self.ending() == ("closed", "Auto-eval was switched off for cases/checks.")

    def test_doing_the_work_is(self, config, add_outputs, late, drain):
        add_outputs(config.dataset, "a")
        late()
        drain()
        assert self.ending() == ("resolved", "The late work is moving again.")


class TestASilentSource:
    @pytest.fixture(autouse=True)
    def silent(self, source, notices, pass_time):
        for _ in range(8 * 24):
            Source.objects.update(last_received_at=clock.now())
            silence._record_busy_hours()
            pass_time(HOUR)
        pass_time(2 * HOUR)
        assert events(notices) == ["opened"]

    def test_two_weeks_of_silence_are_no_recovery(self, pass_time, notices):
        pass_time(14 * DAY)
        assert "still silent after 14 days" in closing(notices)

    def test_nor_is_deleting_it(self, source, notices):
        delete_source(source)
        assert closing(notices).startswith("Source bot was deleted.")


def test_deleting_a_disabled_rule_is_no_recovery(team, make_rule, notices):
    rule = make_rule()
    incidents.open_alert(team_id=team.pk, kind="rule_disabled", subject="rule", message="Broken.", rule=rule)
    delete_rule(rule)
    assert closing(notices).startswith("Rule rule was deleted.")


def test_a_failing_config_that_loses_its_last_evaluator_is_closed(team, config, notices):
    incidents.open_alert(
        team_id=team.pk, kind="config_failing", subject="it", message="Broken.", config=config
    )
    delete_evaluator(team.evaluators.get())
    assert "no evaluators" in closing(notices)


def test_a_spent_budget_stays_spent_while_the_flag_is_off(
    team, dataset, provider, make_evaluator, make_config, add_outputs, drain
):
    make_config(
        dataset, make_evaluator("j", "llm_judge", provider="models", model="m", prompt="{{ output }}")
    )
    team.daily_call_budget = 0
    save_budget(team)
    add_outputs(dataset, "a")
    drain()
    Flag.objects.update(everyone=False)
    alert_checks.sweep()
    assert Alert.objects.get().resolved_at is None


def test_an_email_names_the_ending_in_its_subject(team, api, settings, drain, mailoutbox):
    settings.HAS_EMAIL = True
    api("POST", "/channels", {"name": "ops", "type": "email", "recipients": ["ops@example.com"]})
    incidents.open_alert(team_id=team.pk, kind="score_drop", subject="it", message="It fell.")
    incidents.close(team.alerts.all(), "It was switched off.")
    drain()
    assert mailoutbox[1].subject == "[autopop/acme] Closed: Score drop"
    assert mailoutbox[1].body.startswith("It was switched off.\nThe alert was: It fell.")
