"""An experiment's pages."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop import tasks
from autopop.analysis import stats
from autopop.reviews import matching, scopes
from tests.helpers.pages import CONFIG, text

RUNS = "/datasets/cases/configs/checks/runs"
STEADY, FLAKY, BROKEN = ["sorry"] * 3, ["sorry 1", "no 2", "sorry 3"], ["no"] * 3


@pytest.fixture
def config(dataset, make_config):
    return make_config(dataset, auto_run_on_append=False)


@pytest.fixture
def experiment(config, dataset, add_outputs, api, drain):
    """Takes each row's answers, one for each trial."""

    ids = []

    def experiment(*outputs, **body):
        ids.extend(add_outputs(dataset, *(f"Recorded {n}" for n in range(len(ids), len(outputs)))))
        run = api("POST", RUNS, {"answers": "client", "trials": len(outputs[0]), **body})["id"]
        answers = [
            {"row_id": row_id, "trial": trial, "output": output}
            for row_id, said in zip(ids, outputs, strict=True)
            for trial, output in enumerate(said, 1)
        ]
        api("POST", f"/runs/{run}/answers", {"answers": answers}, status=200)
        drain()
        return config.runs.get(pk=run)

    return experiment


def test_a_flaky_row_is_marked_counted_and_listed_with_each_trials_answer(experiment, owner, api):
    run = experiment(STEADY, FLAKY, BROKEN, ["sorry", None, "sorry"])
    lines = re.findall(r'(?s)<tr[^>]* id="version-.*?</tr>', text(owner.get(run.get_absolute_url())))
    assert ["Flaky" in line for line in lines] == [False, True, False, False]
    assert [re.search(r"(\d) of 3 passed", line)[1] for line in lines] == ["3", "2", "0", "2"]
    assert "no 2" in lines[1]
    assert "1 flaky row<" in text(owner.get(f"{run.get_absolute_url()}distributions/polite"))
    page = owner.get(f"{run.get_absolute_url()}?outcome=flaky")
    assert all(output in page.text for output in FLAKY)
    listed = api.items(f"/runs/{run.pk}/results?outcome=flaky&limit=2")
    assert [each["id"] for each in listed] == [each.pk for each in page.context["page"].items]
    assert [each["passed"] for each in listed] == [True, False, True]
    detail = text(owner.get(f"{run.get_absolute_url()}results/{listed[1]['id']}/"))
    assert "trial 2" in detail
    assert "no 2" in detail


@pytest.mark.parametrize("trials", [1, 10])
def test_more_trials_do_not_narrow_the_interval(experiment, api, trials):
    run = experiment(*[["sorry"] * trials] * 3, ["no"] * trials)
    rows = api("GET", f"/runs/{run.pk}/summary")["evaluators"]["polite"]["distribution"]["rows"]
    assert (rows["count"], rows["flaky"]) == (4, 0)
    assert rows["interval"] == pytest.approx(stats.rate_interval(3, 4))
    assert rows["mean_interval"] == pytest.approx(stats.mean_interval(mean=0.75, deviation=0.5, count=4))


def test_the_page_takes_no_more_queries_for_more_trials(experiment, owner):
    counts = []
    for run in (experiment(["sorry"] * 2), experiment(*[["sorry", "no"] * 10] * 5)):
        with CaptureQueriesContext(connection) as queries:
            owner.get(run.get_absolute_url())
        counts.append(len(queries))
    assert counts[1] <= counts[0]


def test_names_and_metadata_are_shown_as_text_and_searched(experiment, owner):
    metadata = {"link": "https://example.com/pull/7", "<i>": "javascript:alert(1)", "commit": "4f2a9c1"}
    run, other = experiment(["sorry"], name="<b>Shorter", metadata=metadata), experiment(["no"])
    for path in (run.get_absolute_url(), "/t/acme/runs/?q=4F2A", "/t/acme/datasets/cases/runs/?q=shorter"):
        page = owner.get(path).text
        assert "&lt;b&gt;Shorter" in page
        assert 'href="https://example.com/pull/7"' in page
        assert 'href="javascript' not in page
        assert "<i>" not in page
        assert f"{other}<" not in page


def test_the_history_tells_experiments_from_full_runs(experiment, owner, api):
    ids = {"experiment": experiment(["sorry"]).pk, "full": api("POST", RUNS, {"type": "full"})["id"]}
    for type, pk in ids.items():
        assert [run.pk for run in owner.get(f"/t/acme/runs/?type={type}").context["page"].items] == [pk]


def test_the_page_says_what_it_waits_for_and_then_why_it_stopped(experiment, owner, api, pass_time):
    experiment(["sorry"])
    path = f"/t/acme/runs/{api('POST', RUNS, {'answers': 'client', 'trials': 2})['id']}/"
    assert "After an hour with none, the run is cancelled" in text(owner.get(path))
    assert "0 of 2 answers" in text(owner.get(path))
    pass_time(3601)
    tasks.sweep()
    assert "The client sent no answer for an hour." in text(owner.get(path))
    assert "Never sent" in text(owner.get(path))


def test_a_review_is_of_the_first_trial_and_matches_its_result(experiment, owner, post):
    run = experiment(["no 1", "sorry 2", "sorry 3"], ["sorry 1", "no 2", "no 3"])
    first = run.results.get(trial=1, passed=False)
    page = owner.get(f"{CONFIG}/review/polite?run={run.pk}&rows={first.row_id}")
    assert "no 1" in page.text
    assert "sorry 2" not in page.text
    post(page, pick="passed:false")
    [row] = matching.reviewed_rows(scopes.of_run(run)["polite"])
    [(result, reviews)] = row.results.values()
    assert (result.id, len(reviews)) == (first.pk, 1)
