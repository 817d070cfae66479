import re

import pytest

from autopop.datasets.rows import add_rows, delete_rows, edit_row
from autopop.evaluation.evaluators import save_evaluator
from autopop.maintenance import deletion
from autopop.maintenance.erasure import erase_rows
from autopop.models import Baseline, RowOrigin
from tests.helpers.pages import text

ECHO = "def evaluate(output):\n    return output"
ERROR, SKIP = [1], None  # The echo cannot make a verdict of a list, and a missing input is skipped.
LENIENT = "allow_noise=true&allow_broken=1000&min_pass_rate=0"


@pytest.fixture
def echo(make_evaluator):
    return make_evaluator("echo", "python", code=ECHO)


@pytest.fixture
def config(dataset, make_config, echo):
    return make_config(dataset, echo, auto_run_on_append=False)


@pytest.fixture
def run(api, dataset, config, drain):
    """Gives the first rows these outputs, which are also their verdicts, and scores the dataset."""

    def run(*outputs, finish=True, config="checks", type="full"):
        rows = list(dataset.current_rows())
        for row, output in zip(rows, outputs, strict=False):
            edit_row(row, changes={"output": output})
        new = [({"input": "My secret", "output": output}, None) for output in outputs[len(rows) :]]
        if new:
            add_rows(dataset=dataset, rows=new, origin=RowOrigin.API)
        started = api("POST", f"/datasets/cases/configs/{config}/runs", {"type": type})["id"]
        if finish:
            drain()
        return started

    return run


@pytest.fixture
def gate(api):
    def gate(run, baseline=None, options=""):
        answer = api("GET", f"/runs/{run}/gate?{options}" + (f"&baseline={baseline}" if baseline else ""))
        assert answer["passed"] == (not answer["reasons"])
        return answer

    return gate


@pytest.fixture
def why(gate):
    """The reasons as one text, which is empty if the gate passes."""
    return lambda *request: " ".join(gate(*request)["reasons"])


def test_a_baseline_is_made_moved_listed_and_deleted(api, team, run, why):
    first, second, path = run(True, True), run(True, False), "/datasets/cases/baselines/main"
    assert api("PUT", path, {"run": first})["run"] == first
    assert "1 broken row" in why(second, "main")
    api("PUT", path, {"run": second})
    assert api.items("/datasets/cases/baselines") == [api("GET", path)]
    assert why(run(), "main") == ""
    api("DELETE", path)
    api.refusal(404, "GET", path)
    entries = team.audit_entries.filter(kind="baseline").order_by("pk")
    assert [(each.action, each.after.get("run")) for each in entries] == [
        ("baseline.created", first),
        ("baseline.changed", second),
        ("baseline.deleted", None),
    ]


def test_only_a_usable_run_of_the_dataset_can_be_its_baseline(api, make_dataset, run):
    make_dataset("more")
    good, bad, unfinished = run(True), run(ERROR), run(True, finish=False)

    def refusal(run, dataset="cases", name="main"):
        return api.refusal(422, "PUT", f"/datasets/{dataset}/baselines/{name}", {"run": run})

    assert "no verdict on most rows" in refusal(bad)["run"]
    assert "has no run with that id" in refusal(10**30)["run"]
    assert "is unfinished" in refusal(unfinished)["run"]
    assert "is on the dataset “cases”" in refusal(good, dataset="more")["run"]
    for name in ("123", "a%20b", "x" * 101, "a%00"):
        assert "name" in refusal(good, name=name)
    assert not Baseline.objects.exists()


def test_a_baseline_outlives_its_config_and_goes_with_its_dataset(api, dataset, echo, make_config, run, why):
    api("PUT", "/datasets/cases/baselines/main", {"run": run(True)})
    api("DELETE", "/datasets/cases/configs/checks")
    make_config(dataset, echo, name="other", auto_run_on_append=False)
    api("PATCH", "/evaluators/echo", {"name": "renamed"})
    assert why(run(config="other"), "main") == ""
    deletion.delete_dataset(dataset)
    assert not Baseline.objects.exists()


@pytest.mark.parametrize(("now", "outcome"), [(False, "failed"), (ERROR, "error"), (SKIP, "skipped")])
def test_one_row_that_no_longer_passes_fails_it_however_many_are_fixed(dataset, run, gate, now, outcome):
    before, after = run(True, True, *[False] * 8), run(now, *[True] * 9)
    answer = gate(after, before)
    assert "1 broken row" in answer["reasons"][0]
    assert answer["broken_count"] == 1
    assert [(row["row_id"], row["evaluator"], row["outcome"]) for row in answer["broken"]] == [
        (dataset.current_rows()[0].pk, "echo", outcome)
    ]
    assert gate(after, before, "allow_broken=1")["passed"]
    assert gate(after, before, "allow_noise=true")["passed"] == (outcome == "failed")


def test_a_row_that_breaks_two_evaluators_counts_once(dataset, echo, make_evaluator, make_config, run, gate):
    twin = make_evaluator("twin", "python", code=ECHO)
    make_config(dataset, echo, twin, name="both", auto_run_on_append=False)
    before, after = run(True, True, True, config="both"), run(False, config="both")
    assert gate(after, before)["broken_count"] == 1
    assert gate(after, before, "allow_broken=1")["passed"]
    assert len(gate(run(*[False] * 11, config="both"))["broken"]) == 10


@pytest.mark.parametrize("nothing", [ERROR, SKIP])
def test_no_answer_on_36_of_37_rows_fails_under_every_option(run, why, nothing):
    baselines = run(*[True] * 37), run(True, *[False] * 36), run(True, *[nothing] * 36), None
    after = run()
    for baseline in baselines:
        for options in ("", "allow_noise=true", "allow_broken=37", "min_pass_rate=0", LENIENT):
            assert f"Run {after} has no verdict on most rows" in why(after, baseline, options)


def test_a_run_that_is_not_whole_fails_on_either_side(api, dataset, run, why):
    empty, good, failed = run(), run(True, True), run(True, True)
    dataset.runs.filter(pk=failed).update(status="failed")
    cancelled = api("POST", f"/runs/{run(finish=False)}/cancel", status=200)["id"]
    unfinished = run(finish=False)
    causes = {empty: "has no rows", failed: "failed", cancelled: "was cancelled", unfinished: "is unfinished"}
    for bad, cause in causes.items():
        assert f"Run {bad} {cause}" in why(bad, good, LENIENT)
        assert f"Run {bad} {cause}" in why(bad, None, LENIENT)
        assert f"The baseline cannot be used. Run {bad} {cause}" in why(good, bad, LENIENT)
    assert "is itself the baseline" in why(good, good, LENIENT)


def test_other_evaluators_are_not_comparable(dataset, echo, make_evaluator, make_config, run, gate, why):
    def scored_by(name, *evaluators):
        make_config(dataset, *evaluators, name=name, auto_run_on_append=False)
        return run(config=name)

    before = run(True)
    more = scored_by("more", echo, make_evaluator("twin", "python", code=ECHO))
    assert "lacks the evaluator “twin”" in gate(more, before)["notes"][0]
    assert why(more, before) == ""
    assert "has the evaluator “twin”, and this run does not" in why(before, more, LENIENT)
    remapped = scored_by("remapped", (echo, {"output": "not_null(output)"}))
    assert "reads “output” from another path" in why(remapped, before, LENIENT)
    save_evaluator(echo, kind="python", settings={"code": "def evaluate(output):\n    return True"})
    assert "from v1 in the baseline to v2" in why(run(), before, LENIENT)
    save_evaluator(echo, kind="python", settings={"code": ECHO})
    assert why(run(), before) == ""


def test_other_rows_are_not_comparable(api, dataset, make_dataset, make_config, add_outputs, run, drain, why):
    before = run(True, True)
    edit_row(dataset.current_rows()[0], changes={"input": "An easier question"})
    assert "The cells of 1 row have changed" in why(run(), before, LENIENT)
    delete_rows(dataset=dataset, rows=dataset.rows.all())
    after = run(True)
    assert "has none of this run's rows" in why(after, before, LENIENT)

    elsewhere = make_config(make_dataset("more"))
    add_outputs(elsewhere.dataset, "sorry")
    drain()
    assert "is on the dataset “more”" in why(after, elsewhere.runs.get().pk, LENIENT)


def test_a_run_of_some_rows_is_no_baseline_for_all_of_them(api, dataset, add_outputs, run, drain, why):
    run(*[True] * 7)
    add_outputs(dataset, True, True, True)
    delta = run(type="delta")
    rescored = api("POST", f"/runs/{delta}/rescore", {})["id"]
    after = run()
    for baseline in (delta, rescored):
        assert "has 3 of this run's 10 rows" in why(after, baseline, LENIENT)
    assert "No option allows that for most rows" in why(delta, after, LENIENT)


def test_a_deleted_row_is_missing_and_an_erased_one_is_left_out(dataset, run, gate):
    before = run(True, True, True)
    first = dataset.rows.filter(pk=dataset.current_rows()[0].pk)
    delete_rows(dataset=dataset, rows=first)
    after = run()
    answer = gate(after, before, "allow_noise=true")
    assert [row["outcome"] for row in answer["broken"]] == ["missing"]
    assert "lacks 1 of the baseline's rows" in answer["reasons"][1]
    erase_rows(dataset=dataset, rows=first)
    assert gate(after, before)["passed"]


def test_new_rows_are_noted_and_judged_only_by_the_pass_rate(run, gate, why):
    before, after = run(True, True), run(True, True, False)
    assert why(after, before) == ""
    assert "lacks 1 new row" in gate(after, before)["markdown"]
    assert "passes 2 of 3 rows (66.7%), and needs 70%" in why(after, before, "min_pass_rate=0.7")


def test_errors_on_new_rows_count_as_broken_rows_do(run, why):
    before, after = run(*[True] * 5), run(False, *[True] * 4, ERROR, ERROR)
    assert "2 new rows got an error" in why(after, before, "allow_noise=true")
    assert "2 new rows got an error" in why(after, before, "allow_broken=2")
    assert why(after, before, "allow_broken=3") == ""
    assert why(after, before, "allow_broken=2&allow_noise=true") == ""


def test_a_run_that_left_out_an_evaluator_neither_passes_nor_is_a_baseline(api, make_evaluator, run, why):
    run(True, True)
    make_evaluator("lenient", "python", code="def evaluate(output):\n    return True")
    uses = [{"evaluator": "echo"}, {"evaluator": "lenient"}]
    api("PATCH", "/datasets/cases/configs/checks", {"evaluators": uses})
    delta = run(type="delta")
    assert "left out results that other runs have" in why(run(False, False), delta)
    assert "left out results that other runs have" in why(delta)
    api.refusal(422, "PUT", "/datasets/cases/baselines/main", {"run": delta})


def test_a_pass_says_when_the_run_had_only_some_rows(run, gate):
    answer = gate(run(False, *[True] * 10, type="preview"))
    assert answer["passed"]
    assert "may lack some of the dataset's rows" in answer["notes"][0]


def test_a_changed_label_is_noted_and_a_missing_one_is_broken(
    dataset, echo, make_evaluator, make_config, run, gate
):
    lenient = make_evaluator("lenient", "python", code="def evaluate(output):\n    return True")
    make_config(dataset, echo, lenient, name="both", auto_run_on_append=False)
    before, after = (run({"label": each}, {"label": "safe"}, config="both") for each in ("safe", "toxic"))
    assert gate(after, before)["notes"] == ["“echo” gives 1 row another label. Labels do not fail the gate."]
    assert gate(run(ERROR, config="both"), before)["broken_count"] == 1


def test_too_few_scores_for_the_statistical_test_do_not_pass(run, why):
    before, after = run(*[{"score": 5}] * 5), run(*[{"score": 1}] * 5)
    assert "no row could break" in why(after, before, "allow_noise=true")


def test_errors_and_skips_count_against_the_least_pass_rate(run, why):
    after = run(*[True] * 7, ERROR, ERROR, SKIP)
    assert why(after, None, "min_pass_rate=0.7") == ""
    assert "counts 2 errors and 1 skip as not passing" in why(after, None, "min_pass_rate=0.71")


def test_with_no_baseline_every_row_must_pass(run, gate):
    assert gate(run(True, True))["passed"]
    answer = gate(run(True, False), None, "allow_noise=true&allow_broken=5")
    assert "every row must pass" in answer["reasons"][1]
    assert [row["outcome"] for row in answer["broken"]] == ["failed"]


def test_an_unknown_name_fails_and_says_how_to_start(api, run, why):
    first = run(True)
    assert f'PUT /api/v1/datasets/cases/baselines/main {{"run": {first}}}' in why(first, "main", LENIENT)
    api("PUT", "/datasets/cases/baselines/main", {"run": first})
    assert "no baseline “mian”. It has “main”." in why(run(), "mian")


def test_two_runs_in_which_nothing_passes_do_not_pass(run, why):
    before = run(False, False)
    assert "No row passes" in why(run(), before)
    assert why(run(True), before) == ""


def test_scores_without_verdicts_need_the_statistical_test(run, why):
    before, same = run(*[{"score": 4}] * 8), run()
    assert "no pass or fail verdicts" in why(same, before)
    assert "no pass or fail verdicts" in why(same, None, "min_pass_rate=0")
    assert why(same, before, "allow_noise=true") == ""
    assert "1 broken row" in why(run(ERROR), before, "allow_noise=true")
    assert "went from 4.00 to 3.00" in why(run(*[{"score": 3}] * 8), before, "allow_noise=true")


@pytest.mark.parametrize(("broken", "rows", "passes"), [(5, 30, True), (6, 30, False), (3, 5, False)])
def test_noise_is_allowed_until_a_fall_is_clear_or_over_half(run, why, broken, rows, passes):
    before, after = run(*[True] * rows), run(*[False] * broken)
    assert ("too far to put down to chance" not in why(after, before, "allow_noise=true")) == passes
    assert why(after, before, f"allow_broken={broken}") == ""


def test_a_bad_or_misspelt_option_is_refused(api, run):
    path = f"/runs/{run(True)}/gate"
    for query in ("min_passrate=1", "min_pass_rate=90", "min_pass_rate=nan", "allow_broken=-1", "baseline="):
        assert list(api.refusal(422, "GET", f"{path}?{query}")) == [query.partition("=")[0]]
    for name in ("a%00", "9" * 30, "%C2%B2", "@everyone"):
        assert "baseline" in api.refusal(422, "GET", f"{path}?baseline={name}")
    api.refusal(404, "GET", f"{path}?baseline={'9' * 19}")


def test_a_runs_page_makes_and_moves_a_baseline_and_run_history_deletes_it(owner, dataset, run, why):
    first, second, bad = run(True), run(True), run(ERROR)
    for each in (first, second):
        page = owner.post(f"/t/acme/runs/{each}/baseline", {"name": "main"}, follow=True)
        assert "Baseline: main" in page.text
    assert "Baseline: main" not in owner.get(f"/t/acme/runs/{first}/").text
    assert "Digits alone" in owner.post(f"/t/acme/runs/{first}/baseline", {"name": "7"}).text
    assert "no verdict on most rows" in owner.post(f"/t/acme/runs/{bad}/baseline", {"name": "main"}).text
    assert dataset.baselines.get().run_id == second
    delete = "/t/acme/datasets/cases/baselines/main/delete"
    assert delete in owner.get("/t/acme/datasets/cases/runs/").text
    owner.post(delete)
    assert "has no baseline “main”" in why(first, "main")


def test_the_page_says_what_broke_first_and_gives_the_gates_verdict(owner, run, gate):
    before, after = run(*[True] * 30), run(*[False] * 5)
    page = text(owner.get(gate(after, before)["url"]))
    assert page.index("The gate fails") < page.index("5 broken") < page.index("No clear change")
    lenient = gate(after, before, "allow_broken=5&min_pass_rate=0.5&allow_noise=true")["url"]
    assert "The gate passes" in owner.get(lenient).text
    assert owner.get(lenient.replace("=5", "=five")).status_code == 400
    page = text(owner.get(gate(run(ERROR, *[True] * 4), before)["url"]))
    assert "1 now without a verdict" in page
    assert ">No change<" not in page


def test_the_page_offers_the_baseline_and_a_run_of_the_same_rows(api, owner, dataset, add_outputs, run):
    def offered(run):
        page = owner.get(f"/t/acme/runs/{run}/compare/").text
        return [int(pk) for pk in re.findall(r'id="compare-\w+" href="[^"]*/(\d+)/"', page)]

    oldest = run(*[True] * 7)
    add_outputs(dataset, True, True, True)
    delta, whole = run(type="delta"), run()
    api("POST", f"/runs/{delta}/rescore", {})
    latest = run()
    assert offered(latest) == [whole]
    api("PUT", "/datasets/cases/baselines/main", {"run": oldest})
    assert offered(latest) == [oldest, whole]
    assert offered(oldest) == []
