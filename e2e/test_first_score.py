"""A newcomer's first job, done only with what each page offers next."""

import csv
import json

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def conversation(question, tool, reward):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Done"},
        {"role": "assistant", "content": "Is there anything else?"},
    ]
    return {"reward": reward, "traj": messages}


CONVERSATIONS = [
    conversation("Where is my bag?", "transfer_to_human_agents", 0),
    conversation("I want a manager.", "transfer_to_human_agents", 1),
    conversation("Is my flight late?", "look_up_flight", 0),
]


def click(page, *names):
    for name in names:
        page.get_by_role("link", name=name).or_(page.get_by_role("button", name=name)).first.click()


def test_a_file_is_imported_collected_scored_watched_and_exported(signed_in, tmp_path):
    page, file = signed_in, tmp_path / "chats.json"
    file.write_text(json.dumps(CONVERSATIONS))
    click(page, "New source")
    page.get_by_label("Name").fill("airline")
    click(page, "Save", "Upload a file")
    page.get_by_label("File", exact=True).set_input_files(file)
    click(page, "Upload and preview")
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text("3 sessions imported")).to_be_visible()

    click(page, "See the sessions", "Add condition")
    page.get_by_label("Field", exact=True).select_option(label="Tool called")
    expect(page.get_by_text("such as transfer_to_human_agents")).to_be_visible()
    page.get_by_label("Value", exact=True).fill("transfer_to_human_agents")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#sessions tbody tr")).to_have_count(2)
    page.get_by_text("Make a rule from this filter").click()
    page.get_by_role("link", name="New dataset").click()
    page.get_by_label("Name").fill("handed-over")
    click(page, "Save and continue")
    expect(page.get_by_text("That makes 2 rows")).to_be_visible()
    click(page, "Save")

    # Whoever passes the offer by meets it again in the empty dataset.
    expect(page.get_by_role("button", name="Also add the 2 past matches")).to_be_visible()
    click(page, "handed-over")
    expect(page.get_by_text("No rows yet")).to_be_visible()
    click(page, "Also add the 2 past matches", "Choose how to score it", "Number in range")
    page.get_by_label("Min", exact=True).fill("1")
    page.get_by_placeholder("Pick or type a path").fill("metadata.reward")
    click(page, "Save")
    expect(page.get_by_role("heading", name="New config")).to_be_visible()
    expect(page.get_by_placeholder("Pick or type a path").filter(visible=True)).to_have_value(
        "metadata.reward"
    )
    click(page, "Create and score 2 rows")
    expect(page.locator(".tile-figure")).to_contain_text("50%")

    click(page, "See where it fails")
    page.get_by_label("Break down by").select_option("tool")
    page.get_by_role("button", name="Break down").click()
    expect(page.locator("#breakdown tbody")).to_contain_text("transfer_to_human_agents")

    expect(page.locator("#monitors")).to_contain_text("takes 130 rows")
    click(page, "Change")
    expect(page.get_by_label("Threshold", exact=True)).to_be_hidden()
    page.get_by_label("Worse than a fixed threshold").check()
    page.get_by_label("Threshold", exact=True).fill("80")
    click(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("from 0 to 1")
    page.get_by_label("Threshold", exact=True).fill("0.8")
    click(page, "Save")
    expect(page.get_by_text("below 0.8, in the newest 30 rows")).to_be_visible()

    click(page, "1 failed")
    page.get_by_text("Export matches").click()
    with page.expect_download() as download:
        click(page, "CSV")
    lines = download.value.path().read_text("utf-8-sig").splitlines()
    assert [row["input"] for row in csv.DictReader(lines)] == ["Where is my bag?"]


def test_a_judge_shows_only_the_settings_of_its_kind_of_verdict(signed_in, team, server):
    page, provider = signed_in, {"name": "models", "kind": "openai", "base_url": server.url, "api_key": "x"}
    team.api.post("/providers", json=provider).raise_for_status()
    page.goto(f"/t/{team.name}/evaluators/+new/llm_judge")
    settings = ["Labels", "Passing labels", "Min score", "Max score", "Threshold"]
    for output, shown in {"boolean": [], "label": settings[:2], "score": settings[2:]}.items():
        page.get_by_label("Output", exact=True).select_option(output)
        assert [each for each in settings if page.get_by_label(each, exact=True).is_visible()] == shown
