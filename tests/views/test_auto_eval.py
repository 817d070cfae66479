import pytest

from autopop.evaluators import Check
from autopop.form_parts.input_paths import suggest
from autopop.teams import flags
from tests.helpers.pages import switch_off, text

TAB = "/t/acme/datasets/cases/configs/"
LIVE = {"HX-Request": "true"}


class Reads(Check):
    def evaluate(self, input, output, expected, history=None): ...


@pytest.mark.parametrize(
    ("columns", "suggested"),
    [
        (["Question", "Best Answer", "response"], ["Question", "response", "Best Answer", ""]),
        (["query", "answer", "ground_truth", "messages"], ["query", "answer", "ground_truth", "messages"]),
        (["question", "answer", "prediction"], ["question", "prediction", "answer", ""]),
        (["answer", "Output", "output", "reference"], ["", "output", "reference", ""]),
    ],
)
def test_paths_are_suggested_by_name(columns, suggested):
    assert list(suggest(Reads().inputs, columns).values()) == suggested


def test_ticking_an_evaluator_is_all_that_auto_eval_takes(
    dataset, make_evaluator, submit, add_outputs, drain
):
    make_evaluator()
    submit(f"{TAB}+new", {"use.polite": "on"})
    add_outputs(dataset, "Sorry")
    drain(after=31)
    assert dataset.configs.get(name="checks").runs.get().status == "completed"


def test_an_evaluator_made_for_a_config_comes_back_ticked(dataset, make_evaluator, submit):
    make_evaluator("older"), make_evaluator("newer")
    submit(f"{TAB}+new?newest")
    assert dataset.configs.get().evaluators.get().evaluator.name == "newer"


def test_a_config_that_is_opened_and_saved_is_unchanged(dataset, make_config, make_evaluator, submit):
    rules = [
        {"when": "score_below", "value": 0.5, "tag": "weak"},
        {"when": "label", "value": "1", "tag": "one"},
    ]
    config = make_config(
        dataset, (make_evaluator("z"), {"output": " Best\nanswer"}, rules), make_evaluator("a")
    )
    uses = config.evaluators.values_list("evaluator", "column_mapping", "tag_rules")
    before = list(uses.all())
    assert submit(f"{TAB}checks/edit").status_code == 302
    assert list(uses.all()) == before


def test_tag_rules_are_added_refused_and_cleared(dataset, make_config, submit):
    uses, edit = make_config(dataset).evaluators, f"{TAB}checks/edit"
    rule = {"tags.polite.0.when": "score_below", "tags.polite.0.tag": "weak"}
    assert "tags.polite.1.tag" in submit(edit, rule, headers=LIVE).text
    assert "as a number" in submit(edit, rule | {"tags.polite.0.value": "low"}).text
    submit(edit, rule | {"tags.polite.0.value": "1"})
    assert uses.get().tag_rules == [{"when": "score_below", "value": 1, "tag": "weak", "scope": "turn"}]
    submit(edit, {"tags.polite.0.tag": ""})
    assert uses.get().tag_rules == []


def test_the_form_estimates_calls_beside_the_budget(team, dataset, make_evaluator, add_outputs, submit):
    team.providers.create(name="ours", kind="openai")
    make_evaluator("judge", "llm_judge", provider="ours", model="small", prompt="Is {{ output }} kind?")
    add_outputs(dataset, "a", "b", "c")
    assert "a day" not in submit(f"{TAB}+new", headers=LIVE).text
    page = submit(f"{TAB}+new", {"use.judge": "on"}, headers=LIVE).text
    assert "About 3 outside calls a day" in page
    assert "10,000 a day" in page


def test_the_tab_says_what_waits_and_what_is_unscored(dataset, make_config, add_outputs, owner, drain):
    add_outputs(dataset, "before")
    make_config(dataset, debounce_seconds=60)
    add_outputs(dataset, "a", "b")
    page = text(owner.get(TAB))
    assert [
        part for part in ("2 rows waiting", "Next run", "Score 3 unscored rows") if part not in page
    ] == []
    drain(after=61)
    page = text(owner.get(TAB))
    assert "No rows are waiting" in page
    assert "Score 1 unscored row<" in page


def test_the_switch_sets_auto_run_and_needs_the_flag_to_go_on(dataset, make_config, owner):
    make_config(dataset)
    for state in ("off", "off", "on", "off"):
        assert (
            f"Auto-eval is {state}"
            in owner.post(f"{TAB}checks/switch", {"auto_run": state}, follow=True).text
        )
    switch_off(flags.AUTO_POPULATE)
    assert owner.post(f"{TAB}checks/switch", {"auto_run": "on"}).status_code == 403
