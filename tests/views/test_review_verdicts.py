"""A review says one thing, and can be withdrawn."""

import pytest

from autopop.datasets.rows import add_rows, edit_row
from autopop.evaluation.evaluators import save_evaluator
from autopop.models import Review, Row
from autopop.reviews import labels
from autopop.reviews.agreement import of_config
from autopop.reviews.store import ReviewTarget
from tests.helpers.fake_provider import verdict
from tests.helpers.pages import text

JUDGE = {"provider": "models", "model": "m", "prompt": "Kind? {{ output }}"}
ONE_TO_FIVE = JUDGE | {"output": "score", "min_score": 1, "max_score": 5, "threshold": 4}
LABELS = JUDGE | {"output": "label", "labels": ["safe", "toxic"], "passing_labels": ["safe"]}


@pytest.fixture
def scored(dataset, provider, fake_provider, make_evaluator, make_config, drain):
    """The id of a row that an evaluator has passed."""

    def scored(scale=ONE_TO_FIVE, kind="llm_judge"):
        best = {"score": 5, "label": "safe"}.get(scale.get("output"), True)
        fake_provider.behaviour = lambda request: verdict(best)
        make_config(dataset, make_evaluator("polite", kind, **scale))
        cells = {"output": "Sorry", "expected": "Sorry", "good": True, "stars": 1}
        (row,) = add_rows(dataset=dataset, rows=[(cells, None)], origin="api").row_ids
        drain()
        return row

    return scored


@pytest.fixture
def press(open_row, post):
    def press(row, *steps):
        page = open_row(row)
        for step in steps:
            page = post(page, **({"pick": step} if isinstance(step, str) else step))
        return page

    return press


@pytest.fixture
def figures(dataset):
    return lambda: of_config(dataset.configs.get().pk)["polite"].versions[0]


def stored():
    return list(Review.objects.values_list("passed", "score", "label"))


@pytest.mark.parametrize(
    ("scale", "steps", "kept", "accuracy"),
    [
        (ONE_TO_FIVE, ["passed:true", "score:1"], (None, 1, ""), 0),
        (ONE_TO_FIVE, ["passed:true", {"score": "3.5"}], (None, 3.5, ""), 0),
        (ONE_TO_FIVE, ["score:1", "passed:true"], (True, None, ""), 1),
        (ONE_TO_FIVE, ["score:5", "passed:true", "passed:false"], (False, None, ""), 0),
        (ONE_TO_FIVE, ["passed:true", "score:4"], (True, 4, ""), 1),
        (LABELS, ["passed:true", "label:toxic"], (None, None, "toxic"), 0),
        (LABELS, ["label:safe", "passed:false"], (False, None, ""), 0),
    ],
)
def test_the_last_key_replaces_what_it_contradicts(scored, press, figures, scale, steps, kept, accuracy):
    press(scored(scale), *steps)
    assert stored() == [kept]
    assert figures().accuracy == accuracy


def test_a_score_and_a_verdict_that_come_together_and_contradict_are_refused(scored, press):
    page = press(scored(), {"score": "1", "pick": "passed:true"})
    assert "A score of 1 is a fail" in text(page)
    assert stored() == []


@pytest.mark.parametrize(
    ("kind", "scale", "given"),
    [
        ("llm_judge", ONE_TO_FIVE, {"passed": True, "score": 1}),
        ("llm_judge", ONE_TO_FIVE, {"passed": False, "score": 4}),
        ("llm_judge", LABELS, {"passed": True, "label": "Toxic"}),
        ("llm_judge", JUDGE, {"passed": True, "score": 0}),
        ("contains", {"text": "sorry"}, {"passed": False, "score": 1}),
        ("fuzzy_match", {"threshold": 0.8}, {"passed": True, "score": 0.2}),
        ("fuzzy_match", {"threshold": 0.8, "negate": True}, {"passed": True, "score": 0.9}),
    ],
)
def test_the_api_refuses_a_contradiction_on_every_scale(scored, api, kind, scale, given):
    path, body = f"/datasets/cases/rows/{scored(scale, kind)}/reviews", {"evaluator": "polite", **given}
    assert "Give one of them" in api.refusal(422, "POST", path, body)["passed"]
    assert api("POST", path, body | {"passed": not given["passed"]})["passed"] is not given["passed"]


def test_label_columns_that_contradict_each_other_do_not_count_as_agreement(scored, dataset, figures):
    scored()
    labels.start(ReviewTarget(dataset, "polite"), path="good", reads_as="passed")
    labels.start(ReviewTarget(dataset, "polite"), path="stars", reads_as="score")
    assert figures().accuracy is None


def test_a_contradiction_that_was_stored_earlier_is_left_out_until_it_is_settled(scored, press, figures):
    row = scored()
    press(row, "passed:true")
    Review.objects.update(score=1)
    assert figures().reviewed == 0
    assert figures().left_out["split"] == 1
    assert "contradicts itself" in press(row).text
    assert "You agree" not in press(row).text
    assert press(row, {"go": "next"}).status_code == 200
    press(row, "score:1")
    assert stored() == [(None, 1, "")]
    assert figures().accuracy == 0


def test_a_new_threshold_leaves_an_earlier_review_as_it_was(
    scored, press, figures, team, dataset, drain, owner
):
    row = scored()
    press(row, "passed:true", "score:4")
    save_evaluator(team.evaluators.get(), kind="llm_judge", settings=ONE_TO_FIVE | {"threshold": 5})
    owner.post("/t/acme/datasets/cases/configs/checks/run", {"type": "full"})
    drain()
    press(row, {"note": "Still fine"})
    assert list(Review.objects.values_list("passed", "score", "note")) == [(True, 4, "Still fine")]
    assert figures().version == 2
    assert figures().accuracy == 1


def test_a_withdrawn_review_leaves_the_figures_and_its_row_returns_to_the_queue(
    scored, press, figures, owner
):
    row = scored()
    page = press(row, {"pick": "score:5", "note": "Kind"}, {"withdraw": "true"})
    assert stored() == []
    assert figures().reviewed == 0
    assert "Because." not in page.text
    assert "Row 1 of 1" in owner.get("/t/acme/datasets/cases/configs/checks/review/polite").text


def test_withdrawing_leaves_other_peoples_reviews_and_keeps_a_typed_answer(scored, press, api):
    row = scored()
    api("POST", f"/datasets/cases/rows/{row}/reviews", {"evaluator": "polite", "score": 2})
    press(row, "score:5", {"withdraw": "true", "expected": "So sorry"})
    assert stored() == [(None, 2, "")]
    assert Row.objects.get().version.cells["expected"] == "So sorry"


def test_withdrawing_does_not_bring_back_an_earlier_verdict_on_the_same_inputs(scored, press, open_row, post):
    row = scored()
    stale = open_row(row)
    edit_row(Row.objects.get(), changes={"stars": 2})
    press(row, "score:5")
    post(stale, pick="score:1")
    assert len(stored()) == 2
    press(row, {"withdraw": "true"})
    assert stored() == []
