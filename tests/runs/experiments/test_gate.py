"""The gate and the comparison page, on experiments, their trials and snapshots."""

import random
import re

import pytest
from markdown_it import MarkdownIt
from scipy import stats as scipy

from autopop.analysis import gate as gates
from autopop.analysis import gate_summary
from autopop.datasets.rows import delete_rows, edit_row
from benchmarks import gate as simulation
from tests.helpers.pages import text

ANSWERS = {"P": {"output": "So sorry"}, "F": {"output": "No way"}, "E": {"error": "It raised"}, "N": {}}


@pytest.fixture
def config(dataset, make_config):
    return make_config(dataset, auto_run_on_append=False)


@pytest.fixture
def run(api, start, drain):
    """Takes a text for each row, with a letter of ANSWERS for each trial."""

    def run(*rows, **body):
        experiment = start(trials=len(rows[0]), **body)
        letters = dict(zip(sorted({task["row_id"] for task in experiment.tasks()}), rows, strict=True))
        experiment.post(
            *(
                {"row_id": row_id, "trial": trial, **ANSWERS[letter]}
                for row_id, each in letters.items()
                for trial, letter in enumerate(each, 1)
            )
        )
        drain()
        return experiment.id

    return run


@pytest.fixture
def gate(api):
    return lambda run, baseline, options="": api("GET", f"/runs/{run}/gate?baseline={baseline}&{options}")


@pytest.fixture
def recorded(api, drain):
    def recorded():
        started = api("POST", "/datasets/cases/configs/checks/runs", {"type": "full"})["id"]
        drain()
        return started

    return recorded


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("PPP", "FFF", "broken"),
        ("P", "FFF", "broken"),
        ("PPP", "F", "broken"),
        ("PPP", "PEP", "broken"),
        ("PFP", "NNN", "broken"),
        ("PPP", "PFP", "flaky"),
        ("PFP", "FFF", "flaky"),
        ("PFP", "F", "flaky"),
        ("FFF", "PPP", "neither"),
    ],
)
def test_trials_tell_a_flaky_row_from_a_broken_one(config, add, run, gate, before, after, verdict):
    add(*"1234")
    baseline, later = (run(each, *["P" * len(each)] * 3) for each in (before, after))
    answer = gate(later, baseline)
    assert (answer["broken_count"], answer["flaky_count"]) == (verdict == "broken", verdict == "flaky")
    assert answer["passed"] == (verdict != "broken")
    assert ("1 flaky row" in answer["markdown"]) == (verdict == "flaky")


def test_many_rows_that_turn_flaky_fail_it(config, add, run, gate):
    add(*"12345678")
    baseline, later = run(*["PPP"] * 8), run(*["PFP"] * 6, "PPP", "PPP")
    assert "fell from 100% to 75%" in gate(later, baseline)["reasons"][0]


def test_small_rises_do_not_hide_rows_that_break(config, add, run, gate):
    add(*map(str, range(20)))
    baseline, later = run(*["PPP"] * 9, *["PFP"] * 5, *["PPP"] * 6), run(*["FFF"] * 9, *["PPP"] * 11)
    assert "too far to put down to chance" in gate(later, baseline, "allow_noise=true")["reasons"][0]


def test_an_interval_counts_rows_and_the_simulation_agrees_with_the_gate(api, config, add, run, gate):
    add(*map(str, range(12)))
    chance, verdicts = random.Random(1), set()
    before = ["".join(chance.choices("PF", (9, 1), k=3)) for _ in range(12)]
    baseline = run(*before)
    for odds in (20, 9, 3, 2, 1, 0.5):
        after = ["".join(chance.choices("PF", (odds, 1), k=3)) for _ in range(12)]
        later = run(*after)
        old, new = ([row.count("P") / 3 for row in side] for side in (before, after))
        rate = api("GET", f"/runs/{later}/comparisons/{baseline}")["evaluators"]["polite"]["pass_rate"]
        assert rate["interval"] == pytest.approx(scipy.ttest_rel(new, old).confidence_interval())
        failed = tuple(not gate(later, baseline, each)["passed"] for each in ("", "allow_noise=true"))
        assert failed == simulation.fails(list(zip(old, new, strict=True)))
        verdicts.add(failed)
    assert {(False, False), (True, True)} <= verdicts


def test_an_unanswered_task_keeps_it_from_passing(api, config, add, run, start, drain, gate):
    add("One", "Two")
    baseline, later = run("P", "P"), start()
    later.answer(later.tasks()[:1], output="So sorry")
    drain()
    assert "is unfinished, with 1 of 2" in gate(later.id, baseline)["reasons"][0]
    api("POST", f"{later.path}/cancel", status=200)
    assert "was cancelled" in gate(later.id, baseline)["reasons"][0]


@pytest.mark.parametrize("mapped", [{"reply": "output"}, {"output": "output", "context": "input"}])
def test_a_run_on_recorded_answers_is_a_baseline_for_an_experiment(
    dataset, make_config, make_evaluator, add, run, recorded, gate, mapped
):
    code = f"def evaluate({', '.join(mapped)}):\n    return 'sorry' in {next(iter(mapped))}"
    make_config(dataset, (make_evaluator("own", "python", code=code), mapped), auto_run_on_append=False)
    add("One", "Two")
    baseline = recorded()
    assert gate(run("P", "P"), baseline)["reasons"] == []
    assert gate(run("P", "F"), baseline)["broken_count"] == 1


def test_verdicts_on_recorded_cells_alone_pass_no_experiment(
    api, dataset, make_config, make_evaluator, add, run, gate
):
    size = make_evaluator("size", "python", code="def evaluate(output):\n    return {'score': len(output)}")
    stars = make_evaluator("stars", "number_in_range", min=1), {"value": "stars"}
    add({"input": "Q", "output": "Recorded", "stars": 3})
    make_config(dataset, size, stars, auto_run_on_append=False)
    baseline, later = run("P"), run("F")
    assert "no row could break" in gate(later, baseline)["reasons"][0]
    assert "no pass or fail verdicts on its answers" in api("GET", f"/runs/{later}/gate")["reasons"][0]


def test_a_pass_says_when_the_run_scored_no_fresh_answer(config, add, run, recorded, gate):
    add("One")
    baseline = run("PPP")
    assert gate(recorded(), baseline)["notes"] == [
        "The baseline scored fresh answers, and this run scored recorded answers.",
        "The baseline has 3 trials of each row, and this run has 1.",
    ]


def test_a_snapshot_keeps_a_baseline_comparable_while_the_dataset_changes(
    api, dataset, config, add, run, gate
):
    first, second = add("One", "Two")
    api("POST", "/datasets/cases/snapshots", {"name": "v1"})
    api("PUT", "/datasets/cases/baselines/main", {"run": run("P", "P", snapshot="v1")})
    edit_row(dataset.rows.get(pk=first), changes={"input": "Easier"})
    assert "The cells of 1 row have changed" in gate(run("P", "P"), "main")["reasons"][0]
    add("Three", "Four", "Five")
    assert "has only 2 of this run's 5 rows" in gate(run(*"PPPPP"), "main")["reasons"][0]
    delete_rows(dataset=dataset, rows=dataset.rows.filter(pk=second))
    assert gate(run("P", "P", snapshot="v1"), "main")["passed"]
    api("DELETE", "/datasets/cases/snapshots/v1")
    assert "The cells of 1 row have changed" in " ".join(gate(run(*"PPPP"), "main")["reasons"])


def test_the_page_shows_a_flaky_rows_failing_trial(owner, config, add, run, gate):
    add("One", "Two")
    baseline, later = run("PPP", "PPP"), run("PFP", "PPP")
    page = text(owner.get(gate(later, baseline)["url"]))
    for words in ("The gate passes", "Flaky rows", "Trial 2 (2 of 3 pass)", "<ins>No way</ins>"):
        assert words in page


def test_the_markdown_holds_no_conversation_and_a_name_stays_text(config, add, run, gate):
    add("My secret", "Two")
    answer = gate(run("F", "E", name="@all <b>"), run("P", "P"))
    assert not re.search("secret|No way|It raised|@all", answer["markdown"])
    html = MarkdownIt().enable("table").render(answer["markdown"])
    assert "<td><code>polite</code></td>" in html
    assert re.findall(r'href="(.*?)"', html) == [answer["url"], *(row["url"] for row in answer["broken"])]
    for name in ("__a__", "a` <img src=x> `", "a” [b](c) “", "a|b\n# c", "\\"):
        sentence = gate_summary._code(f"Of {gates.quoted(name)} here")
        (line,) = (token for token in MarkdownIt().parse(sentence) if token.children)
        assert [each.type for each in line.children] == ["text", "code_inline", "text"]
