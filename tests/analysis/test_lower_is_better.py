"""An evaluator's direction is followed wherever its scores are ranked, compared, coloured or watched."""

import re
from random import Random

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse
from django.utils.html import strip_tags

from autopop.datasets.rows import add_rows, edit_rows
from autopop.evaluation.evaluators import save_evaluator
from autopop.models import Alert, Evaluator, Membership
from autopop.monitoring import alert_checks
from autopop.reviews import agreement, scopes
from autopop.reviews.scales import Opinion
from autopop.runs import queueing
from autopop.teams import audit
from tests.helpers.api import Api
from tests.helpers.fake_provider import verdict
from tests.helpers.sent_form import SentForm

HOUR, DAY = 3600, 24 * 3600
CONFIG = "/datasets/cases/configs/checks"
WATCH = f"{CONFIG}/score-alerts/speed"
JUDGE = {"provider": "models", "model": "m", "prompt": "{{ output }}", "output": "score", "max_score": 5}


@pytest.fixture
def api(team):
    return Api(team)


@pytest.fixture
def owner(team):
    client, user = Client(), User.objects.create(username="owner")
    Membership.objects.create(team=team, user=user, role="admin")
    client.force_login(user)
    return client


@pytest.fixture
def config(dataset, make_config):
    """Nobody has said which way is better."""
    return make_config(
        dataset,
        (
            save_evaluator(Evaluator(team=dataset.team, name="speed"), kind="number", settings={}),
            {"value": "latency_ms"},
        ),
    )


@pytest.fixture
def add(config, drain):
    def add(latencies, **cells):
        drain(HOUR)
        rows = [({"latency_ms": each, **cells}, None) for each in latencies]
        add_rows(dataset=config.dataset, rows=rows, origin="api")
        drain()
        alert_checks.sweep()
        drain()

    return add


def words(response):
    return " ".join(strip_tags(response.text).split())


def latencies(count, *, times=1, seed=1):
    """Skewed, as real ones are, and with a timeout now and then."""
    random = Random(seed)
    return [
        60_000 if n % 150 == 149 else round(times * 800 * random.lognormvariate(0, 0.5)) for n in range(count)
    ]


class TestBreakdowns:
    @pytest.fixture(autouse=True)
    def models(self, add):
        for model, base in {"quick": 200, "slow": 3000, "middling": 900}.items():
            add(range(base, base + 6), model=model)

    def order(self, api):
        return [group["value"] for group in api("GET", f"{CONFIG}/breakdown")["groups"]]

    def test_the_slowest_group_is_the_worst(self, api, owner):
        assert self.order(api) == ["slow", "middling", "quick"]
        assert "Lower is better. Worst first" in words(owner.get(f"/t/acme{CONFIG}/"))

    def test_the_setting_turns_it_round_with_no_new_version(self, api):
        assert api("PATCH", "/evaluators/speed", {"lower_is_better": False})["version"] == 1
        assert self.order(api) == ["quick", "middling", "slow"]


class TestComparisons:
    @pytest.fixture
    def runs(self, config, add, drain):
        add(range(500, 510))
        edit_rows(dataset=config.dataset, rows=config.dataset.rows.all(), changes={"latency_ms": 1500})
        drain()
        queueing.start_run(config=config, type="full", trigger="manual")
        drain()
        return config.runs.earliest("pk").pk, config.runs.latest("pk").pk

    def test_a_rise_is_a_regression_and_still_goes_up(self, runs, api):
        answer = api("GET", f"/runs/{runs[1]}/comparisons/{runs[0]}")
        assert answer["regressions"] == ["speed"]
        assert answer["evaluators"]["speed"]["mean"]["direction"] == "up"

    def test_a_fall_is_none(self, runs, api):
        assert api("GET", f"/runs/{runs[0]}/comparisons/{runs[1]}")["regressions"] == []

    def test_the_page_says_worse_and_better(self, runs, owner):
        pages = [owner.get(reverse("comparison", args=["acme", *pair])) for pair in (runs[::-1], runs)]
        assert [re.search("speed (Worse|Better)", words(page))[1] for page in pages] == ["Worse", "Better"]


def test_a_runs_column_sorts_the_worst_first(config, add, owner):
    add([5, 900, 20])
    url = config.runs.get().get_absolute_url()
    link = re.search(r'href="(\?evaluator=speed&amp;sort=[^"]+)"', owner.get(url).text)[1]
    matches = owner.get(url + link.replace("&amp;", "&")).context["page"].items
    assert [result.score for result in matches] == [900, 20, 5]


def test_a_run_over_rest_has_each_evaluators_figures(config, add, api):
    add([100, 300])
    (run,) = api.items("/runs")
    assert run["evaluators"]["speed"]["mean"] == 200
    assert run["evaluators"]["speed"]["lower_is_better"] is True


class TestAlerts:
    def test_a_tripled_latency_raises_one_that_links_to_the_slow_rows(self, add, owner):
        add(latencies(600))
        add(latencies(60, times=3, seed=2))
        alert = Alert.objects.get()
        assert "The mean score of speed in cases/checks rose from" in alert.message
        slow = [row.version.cells["latency_ms"] for row in owner.get(alert.rows_url).context["page"].items]
        assert min(slow) > 800
        assert owner.get(alert.review_url).status_code == 200
        add(latencies(900, seed=3))
        assert Alert.objects.get().state == "resolved"

    def test_twice_the_baseline_is_no_recovery_from_a_hundred_times_it(self, add):
        add([500] * 200)
        add([50_000] * 60)
        add([1000] * 100)
        assert Alert.objects.get().state == "open"

    def test_a_steady_or_falling_latency_raises_none(self, add):
        for seed in range(4):
            add(latencies(200, seed=seed))
        add(latencies(200, times=0.2))
        assert not Alert.objects.exists()

    def test_a_threshold_is_a_ceiling(self, add, api, owner):
        assert api("PATCH", WATCH, {"mode": "threshold", "threshold": 2000})["lower_is_better"]
        assert "above 2,000" in words(owner.get(f"/t/acme{CONFIG}/"))
        add([500] * 30)
        assert not Alert.objects.exists()
        add([12_345] * 30)
        assert "is 12,345 in the newest 30 rows, above the threshold of 2,000" in Alert.objects.get().message

    def test_turning_the_direction_round_closes_an_alert_and_does_not_resolve_it(self, add, api):
        add([500] * 200)
        add([1500] * 60)
        api("PATCH", "/evaluators/speed", {"lower_is_better": False})
        add([])
        assert Alert.objects.get().state == "closed"

    def test_a_rise_that_came_before_the_setting_raises_one_with_no_new_run(self, add, api):
        api("PATCH", "/evaluators/speed", {"lower_is_better": False})
        add([500] * 200)
        add([1500] * 60)
        assert not Alert.objects.exists()
        api("PATCH", "/evaluators/speed", {"lower_is_better": True})
        add([])
        assert "rose from 500 to 1,500" in Alert.objects.get().message

    def test_a_pass_rate_still_goes_by_passes(self, add, api):
        code = "def evaluate(value):\n  return {'passed': value < 1000, 'score': value}"
        api("PATCH", "/evaluators/speed", {"kind": "python", "settings": {"code": code}})
        add([500] * 110)
        add([1500] * 30)
        assert "pass rate of speed in cases/checks fell from 100% to 0%" in Alert.objects.get().message


@pytest.mark.parametrize(("now", "is_worse"), [(1500, True), (100, False)])
def test_the_home_page_colours_a_rise_in_latency_as_bad(now, is_worse, add, drain, owner, api):
    add([500])
    drain(7 * DAY)
    add([now])
    line = re.search(r'<tr id="mean-\d+">.*?</tr>', owner.get("/t/acme/").text, re.DOTALL)[0]
    assert ("text-bad" in line) is is_worse
    (mean,) = api("GET", "/overview")["means"]
    assert mean["mean"] == now
    assert mean["previous_mean"] == 500
    assert mean["lower_is_better"] is True


class TestAJudge:
    @pytest.fixture
    def judge(self, provider, fake_provider, api, dataset, make_config):
        def judge(*, lower_is_better=None, **settings):
            fake_provider.behaviour = lambda request: verdict(1)
            body = {"name": "toxicity", "kind": "llm_judge", "settings": JUDGE | settings}
            api("POST", "/evaluators", body | {"lower_is_better": lower_is_better})
            return make_config(dataset, Evaluator.objects.get())

        return judge

    def test_the_setting_makes_no_version_and_no_call(self, judge, api, add_outputs, drain, fake_provider):
        config = judge()
        add_outputs(config.dataset, "a")
        drain()
        assert api("PATCH", "/evaluators/toxicity", {"lower_is_better": True})["version"] == 1
        queueing.start_run(config=config, type="full", trigger="manual")
        drain()
        assert len(fake_provider.requests) == 1

    def test_saving_one_from_before_the_setting_makes_no_version(self, judge, owner):
        judge(threshold=4)
        evaluator, url = Evaluator.objects.get(), "/t/acme/evaluators/toxicity/edit"
        assert "lower_is_better" not in evaluator.version.settings
        assert owner.post(url, SentForm(owner.get(url).text).data).status_code == 302
        assert evaluator.versions.count() == 1

    @pytest.mark.parametrize(("lower_is_better", "passed"), [(True, True), (None, False)])
    def test_its_threshold_is_the_worst_score_that_passes(
        self, lower_is_better, passed, judge, add_outputs, drain
    ):
        config = judge(lower_is_better=lower_is_better, threshold=2)
        add_outputs(config.dataset, "a")
        drain()
        assert config.runs.get().results.get().passed is passed

    def test_a_persons_score_passes_where_the_judges_would(self, judge, api, add_outputs, drain):
        add_outputs(judge(lower_is_better=True, threshold=2).dataset, "a")
        drain()
        scale = scopes.of_config(Evaluator.objects.get().uses.get().config)["toxicity"].scale
        assert [scale.passes(Opinion(score=each)) for each in (1, 2, 3)] == [True, True, False]

    def test_the_form_sets_it(self, judge, owner):
        judge(threshold=2)
        url = "/t/acme/evaluators/toxicity/edit"
        for _ in range(2):
            owner.post(url, SentForm(owner.get(url).text).data | {"lower_is_better": "true"})
        evaluator = Evaluator.objects.get()
        assert evaluator.version.number == 2
        assert evaluator.version.settings["lower_is_better"] is True


def test_peoples_passes_agree_with_low_scores(config, add, api):
    add([100, 200, 3000, 4000])
    rows = config.dataset.rows.order_by("pk")
    reviews = [{"row": row.pk, "evaluator": "speed", "passed": n < 2} for n, row in enumerate(rows)]
    api("POST", "/datasets/cases/reviews", {"reviews": reviews})
    assert agreement.of_config(config.pk)["speed"].versions[0].pearson > 0.9


def test_a_pass_or_fail_check_refuses_the_setting(api):
    body = {"name": "polite", "kind": "contains", "settings": {"text": "sorry"}, "lower_is_better": True}
    assert "pass" in api.refusal(422, "POST", "/evaluators", body)["lower_is_better"]


def test_a_new_name_keeps_a_direction_that_came_from_the_old_one(api):
    code = "def evaluate(output):\n  return len(output.split())"
    api("POST", "/evaluators", {"name": "tokens", "kind": "python", "settings": {"code": code}})
    assert api("PATCH", "/evaluators/tokens", {"name": "size"})["lower_is_better"] is True


def test_the_audit_log_has_the_change(config, api, team):
    api("PATCH", "/evaluators/speed", {"lower_is_better": False})
    assert audit.entries(team, kind="evaluator").latest("pk").after == {"lower_is_better": False}
