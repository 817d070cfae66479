"""Making and trying an evaluator, and switching auto-eval on, in a browser."""

from playwright.sync_api import expect

from e2e.harness import post
from e2e.steps import follow, save
from tests.helpers.fake_provider import FakeProvider

ROWS = [
    {"Question": "Where is my kettle?", "response": "So sorry, it is late.", "Best Answer": "It is late."},
    {"Question": "Do you ship to Malta?", "response": "No.", "Best Answer": "Yes, in five days."},
]


def test_a_newcomer_goes_from_the_empty_tab_to_a_judge_that_scores_rows(signed_in, team):
    page = signed_in
    team.api.post("/datasets", json={"name": "cases"}).raise_for_status()
    team.api.post("/datasets/cases/rows", json={"rows": [{"cells": row} for row in ROWS]}).raise_for_status()
    page.goto(f"/t/{team.name}/datasets/cases/configs/")
    follow(page, "Switch auto-eval on", "New evaluator")
    follow(page, "Correctness", "New provider")

    with FakeProvider() as provider:
        page.get_by_label("Address").fill(provider.url)
        page.get_by_label("API key").fill("made-up-key")
        save(page, "models")

        expect(page.get_by_label("Column or path for its expected")).to_have_value("Best Answer")
        prompt = page.get_by_label("Prompt")
        prompt.fill(prompt.input_value() + "{{ topic? }}")
        page.get_by_label("Column or path for its topic").fill("Question")
        expect(page.locator(".mapped", has_text="topic")).to_contain_text("found in 2 of 2")
        page.get_by_label("Model", exact=True).fill("small")
        page.get_by_role("button", name="Try on rows").click()
        expect(page.locator(".tried-row .score")).to_have_text(["fail", "pass"])
        save(page, "correct")

        expect(page.get_by_label("correct", exact=True)).to_be_checked()
        expect(page.get_by_text("About 2 outside calls a day")).to_be_visible()
        page.get_by_text("Tag the turn or session by the result").click()
        tags = page.get_by_label("Tag", exact=True)
        tags.fill("wrong")
        expect(tags).to_have_count(2)
        expect(tags.first).to_be_focused()
        save(page, "quality")

        follow(page, "Auto-eval")
        page.get_by_role("switch").click()
        expect(page.get_by_role("switch")).not_to_be_checked()
        page.get_by_role("button", name="Score 2 unscored rows").click()
        expect(page.get_by_text("Completed").first).to_be_visible()
    (use,) = team.api.get("/datasets/cases/configs/quality").json()["evaluators"]
    assert use["column_mapping"]["topic"] == "Question"
    assert use["tag_rules"] == [{"when": "failed", "value": None, "tag": "wrong", "scope": "turn"}]


def test_a_typed_path_outlives_broken_code_another_dataset_and_a_refused_save(signed_in, team):
    page = signed_in
    for name in ("first", "second"):
        post(team, "/datasets", name=name)
        post(team, f"/datasets/{name}/rows", rows=[{"cells": ROWS[0]}])
    page.goto(f"/t/{team.name}/evaluators/+new/python")
    code, datasets = page.get_by_label("Code"), page.get_by_label("Dataset to try it on")
    path = page.get_by_label("Column or path for its output")
    datasets.select_option("second")
    expect(path).to_have_attribute("name", "try.second.output")
    path.fill("Question")
    datasets.select_option("first")
    expect(path).to_have_value("response")
    datasets.select_option("second")
    expect(path).to_have_value("Question")

    code.fill("def evaluate(output")
    expect(path).to_have_count(0)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid Python")
    code.fill("import enum\n\ndef evaluate(output):\n    yield output")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Line 4: The sandbox lacks yield")
    code.fill("def evaluate(output): return True")
    expect(path).to_have_value("Question")
    expect(datasets).to_have_value("second")
