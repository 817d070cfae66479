"""A run's page, run history and a config's charts, with their twins in the API."""

import pytest

from autopop.teams import flags
from tests.helpers.api import Api
from tests.helpers.fake_provider import content, status, usual
from tests.helpers.pages import switch_off, text


@pytest.fixture
def config(dataset, make_config, make_evaluator, provider):
    settings = {
        "provider": provider.name,
        "model": "small",
        "prompt": "Rate {{ output }}",
        "output": "boolean",
    }
    return make_config(dataset, make_evaluator("judge", "llm_judge", **settings), make_evaluator())


@pytest.fixture
def run(config, dataset, fake_provider, add_outputs, drain):
    fake_provider.behaviour = lambda request: content("<b>Eh") if "zzz" in request.text else usual(request)
    add_outputs(dataset, "sorry", "no", "zzz")
    drain()
    return config.runs.get()


@pytest.mark.parametrize(
    ("query", "count"), [("outcome=failed", 3), ("outcome=error", 1), ("evaluator=judge&sort=-score", 3)]
)
def test_the_page_and_the_api_filter_results_alike(run, owner, team, query, count):
    shown = [result.pk for result in owner.get(f"{run.get_absolute_url()}?{query}").context["page"].items]
    assert len(shown) == count
    assert [result["id"] for result in Api(team).items(f"/runs/{run.pk}/results?{query}")] == shown


def test_a_bad_filter_shows_nothing_and_says_why(run, owner, team):
    api = Api(team)
    for query, field in [("outcome=x", "outcome"), ("evaluator=x", "evaluator"), ("sort=score", "evaluator")]:
        page = owner.get(f"{run.get_absolute_url()}?{query}").text
        assert f"id_{field}_error" in page
        assert 'id="results"' not in page
        assert field in api.refusal(422, "GET", f"/runs/{run.pk}/results?{query}")


def test_a_result_opens_to_its_prompt_and_raw_reply(run, owner, team):
    error = run.results.get(status="error")
    page = owner.get(f"{run.get_absolute_url()}results/{error.pk}/").text
    assert "&lt;b&gt;Eh" in page
    assert "zzz" in page
    assert Api(team)("GET", f"/runs/{run.pk}/results/{error.pk}")["call"]["reply"] == "<b>Eh"


def test_a_rescore_reuses_verdicts_unless_it_is_fresh(run, owner, team, fake_provider, drain):
    api, fake_provider.behaviour = Api(team), usual
    again = api("POST", f"/runs/{run.pk}/rescore")["id"]
    drain()
    assert api("GET", f"/runs/{again}")["calls"] == 1
    reused = team.runs.get(pk=again).results.filter(call__run=run).first()
    assert "This run paid nothing" in owner.get(f"/t/acme/runs/{again}/results/{reused.pk}/").text
    assert "nothing to retry" in owner.post(f"{run.get_absolute_url()}retry", follow=True).text
    owner.post(f"{run.get_absolute_url()}rescore", {"fresh": "on"})
    drain()
    assert team.runs.latest("pk").calls == 3


@pytest.mark.parametrize(
    ("cause", "words"),
    [("provider", "Next try: <time"), ("budget", "It renews: <time"), ("flag", flags.AUTO_POPULATE)],
)
def test_a_waiting_run_says_what_holds_it(
    cause, words, config, team, owner, fake_provider, add_outputs, drain
):
    fake_provider.behaviour = lambda request: status(401)
    team.daily_call_budget = 0 if cause == "budget" else 10
    team.save()
    add_outputs(config.dataset, "sorry")
    drain()
    if cause == "flag":
        switch_off(flags.AUTO_POPULATE)
    run = config.runs.get()
    for url in (run.get_absolute_url(), config.get_absolute_url(), "/t/acme/runs/"):
        assert words in text(owner.get(url))
    assert [wait["cause"] for wait in Api(team)("GET", f"/runs/{run.pk}")["waits"]] == [cause]


def test_a_provider_that_stays_down_has_a_banner_in_history(config, owner, fake_provider, add_outputs, drain):
    fake_provider.behaviour = lambda request: status(401)
    add_outputs(config.dataset, "sorry")
    for _ in range(3):
        drain(after=60)
    for url in (config.get_absolute_url(), "/t/acme/datasets/cases/runs/", "/t/acme/runs/"):
        assert owner.get(url).text.count("Open the provider") == 1


@pytest.mark.parametrize("by", ["hour", "day"])
def test_a_charts_point_opens_the_rows_that_it_counts(run, config, owner, team, by):
    owner.cookies["zone"] = "Asia/Kolkata"
    charts = owner.get(f"{config.get_absolute_url()}?by={by}").context["charts"]
    points = {chart.title: chart.points[-1] for chart in charts}
    opened = {name: (p.values[0], len(owner.get(p.url).context["page"].items)) for name, p in points.items()}
    assert opened == {"judge: pass rate": (0.5, 2), "judge: errors": (1, 1), "polite: pass rate": (1 / 3, 3)}
    last = Api(team)("GET", f"/datasets/cases/configs/checks/trend?by={by}")["evaluators"]["judge"][-1]
    assert last["pass_rate"] == 0.5
    assert last["errors"] == 1
