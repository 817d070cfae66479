"""What is on the screen is what is saved, however late the server's answers come."""

from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from e2e.harness import wait_for
from e2e.steps import save, send

RULE = "/datasets/cases/rules/rule"
CONFIG = "/datasets/cases/configs/checks"


class HeldRequests:
    """Keeps the page's requests for previews, or else its saves, from the server until they are released."""

    def __init__(self, page, saves=False):
        self.page, self.saves, self.routes, self.is_holding = page, saves, [], True
        page.route("**/t/**", self._hold)

    def _hold(self, route):
        headers = route.request.headers
        is_save = "hx-boosted" in headers
        if self.is_holding and "hx-request" in headers and is_save == self.saves:
            self.routes.append(route)
        else:
            route.continue_()

    def wait_for_one(self, ending=""):
        for _ in range(600):
            if any(route.request.url.endswith(ending) for route in self.routes):
                return
            self.page.wait_for_timeout(50)
        pytest.fail("The page sent no request.")

    def release(self):
        self.is_holding = False
        for route in self.routes:
            route.continue_()


@pytest.fixture
def api(team):
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases", "mode": "message"}).raise_for_status()
    send(team, "first", "A refund, please", "Sorry", tags=["a"], user="kim")
    send(team, "second", "Hello", "Hi", tags=["b"])
    send(team, "third", "Hello", "Hi", tags=["c, d"])
    rule = {
        "name": "rule",
        "source": "bot",
        "filter": "tags__any=a,b&user__eq=kim",
        "mapping": {"input": "input", "who": "user"},
    }
    team.api.post("/datasets/cases/rules", json=rule).raise_for_status()
    return team.api


@pytest.fixture
def rule_form(signed_in, team, api):
    signed_in.goto(f"/t/{team.name}{RULE}/edit")
    expect(signed_in.get_by_label("Preview")).to_contain_text("1 of 3 sessions")
    return signed_in


@pytest.fixture
def config_form(signed_in, team, api):
    provider = {"name": "models", "kind": "openai", "base_url": "https://models.example/v1"}
    evaluator = {"name": "polite", "kind": "contains", "settings": {"text": "sorry"}}
    config = {"name": "checks", "evaluators": [{"evaluator": "polite"}], "auto_run_on_append": False}
    api.post("/providers", json=provider).raise_for_status()
    api.post("/evaluators", json=evaluator).raise_for_status()
    api.post("/datasets/cases/configs", json=config).raise_for_status()
    api.post("/datasets/cases/rows", json={"rows": [{"cells": {"input": "Hi", "output": "Sorry"}}]})
    signed_in.goto(f"/t/{team.name}{CONFIG}/edit")
    return signed_in


def stored_filter(api):
    return unquote(api.get(RULE).json()["filter"].replace("+", " "))


def test_a_removed_condition_is_not_saved(rule_form, api):
    HeldRequests(rule_form)
    rule_form.get_by_label("Remove condition").last.click()
    save(rule_form, "rule")
    assert stored_filter(api) == "tags__any=a,b"


def test_a_removed_column_is_not_saved(rule_form, api):
    HeldRequests(rule_form)
    rule_form.get_by_label("Remove column").last.click()
    save(rule_form, "rule")
    assert api.get(RULE).json()["mapping"] == {"input": "input"}


def test_the_default_columns_are_saved_as_soon_as_they_are_chosen(rule_form, api):
    HeldRequests(rule_form)
    rule_form.get_by_role("button", name="Use the default columns").click()
    save(rule_form, "rule")
    assert api.get(RULE).json()["mapping"] == {}


def test_a_late_answer_neither_wipes_what_was_typed_nor_brings_back_a_line(rule_form, api):
    page, held = rule_form, HeldRequests(rule_form)
    first = page.locator(".condition").first
    first.get_by_label("Field").select_option(label="Number of messages")
    held.wait_for_one()
    first.get_by_label("Operator").select_option(index=1)
    first.get_by_label("Value", exact=True).fill("2")
    page.get_by_label("Remove condition").last.click()
    page.get_by_label("Remove column").last.click()
    held.release()
    expect(page.get_by_label("Preview")).to_contain_text("3 of 3 sessions")
    save(page, "rule")
    assert stored_filter(api) == "message_count__gte=2"
    assert api.get(RULE).json()["mapping"] == {"input": "input"}


@pytest.mark.parametrize(("button", "place"), [("Take it first", "in_row"), ("Drop it", "no_match")])
def test_a_save_before_the_count_of_waiting_sessions_asks_about_them(rule_form, team, api, button, place):
    page = rule_form
    api.post(f"{RULE}/pause").raise_for_status()
    send(team, "waits", "A refund, please", "Sorry", tags=["a"], user="kim")
    page.reload()
    held = HeldRequests(page)
    page.get_by_label("Value", exact=True).first.fill("other")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("would drop 1 waiting session")
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status")).to_have_text("Saved rule.")
    held.is_holding = False
    api.post(f"{RULE}/resume").raise_for_status()
    wait_for(lambda: api.get(f"{RULE}/explain?session=waits").json()["place"] == place)


def test_a_value_outlasts_every_change_of_operator_and_field(rule_form, api):
    first = rule_form.locator(".condition").first
    for operator in ("contains", "exists", "none"):
        first.get_by_label("Operator").select_option(operator)
        rule_form.wait_for_timeout(500)
    first.get_by_label("Field").select_option("model")
    rule_form.wait_for_timeout(500)
    save(rule_form, "rule")
    assert stored_filter(api) == "model__none=a,b&user__eq=kim"


@pytest.mark.parametrize(("typed", "found"), [("a, b", 2), ('"c, d"', 1)])
def test_the_sessions_list_searches_for_what_is_on_the_screen(signed_in, team, api, typed, found):
    page = signed_in
    page.goto(f"/t/{team.name}/sources/bot/?tags__any=x&user__eq=nobody")
    held = HeldRequests(page)
    page.get_by_label("Value", exact=True).first.fill(typed)
    page.get_by_label("Remove condition").last.click()
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#sessions tbody tr")).to_have_count(found)
    held.is_holding = False


def test_a_config_saves_the_paths_that_it_shows_for_a_new_candidate(config_form, api):
    page = config_form
    HeldRequests(page)
    page.get_by_label("Answers to score").select_option("models")
    page.get_by_label("Model", exact=True).fill("small")
    expect(page.get_by_label("path for its output")).to_have_value("candidate.output")
    page.get_by_label("path for its output").fill("candidate.tool_calls")
    save(page, "checks")
    assert api.get(CONFIG).json()["evaluators"][0]["column_mapping"] == {"output": "candidate.tool_calls"}


def test_a_config_keeps_what_was_typed_for_either_kind_of_answer(config_form):
    page = config_form
    answers, path = page.get_by_label("Answers to score"), page.get_by_label("path for its output")
    answers.select_option("models")
    page.get_by_label("Model", exact=True).fill("small")
    held = HeldRequests(page)
    answers.select_option("")
    held.wait_for_one()
    path.fill("input")
    held.release()
    expect(page.locator(".choice .found:not(.muted)")).to_contain_text("Hi")
    expect(path).to_have_value("input")
    answers.select_option("models")
    expect(page.get_by_label("Model", exact=True)).to_have_value("small")


def test_a_config_takes_several_tag_rules_without_an_answer(config_form, api):
    page = config_form
    HeldRequests(page)
    page.get_by_text("Tag the turn or session by the result").click()
    for place, tag in enumerate(["rude", "check"]):
        page.get_by_label("Tag", exact=True).nth(place).fill(tag)
    save(page, "checks")
    assert [rule["tag"] for rule in api.get(CONFIG).json()["evaluators"][0]["tag_rules"]] == ["rude", "check"]


def test_an_evaluator_keeps_what_was_typed_before_a_late_answer(config_form, team, api):
    page = config_form
    page.goto(f"/t/{team.name}/evaluators/polite/edit")
    held, text = HeldRequests(page), page.locator("[name='settings.text']")
    text.fill("pardon")
    held.wait_for_one()
    text.fill("excuse")
    page.get_by_label("path for its output").fill("input")
    held.release()
    expect(page.locator("#input-paths .found")).to_contain_text("Hi")
    save(page, "polite")
    assert api.get("/evaluators/polite").json()["settings"]["text"] == "excuse"


def test_a_backfill_shows_no_count_of_another_period(signed_in, team, api):
    page = signed_in
    page.goto(f"/t/{team.name}{RULE}/backfills/+new")
    count = page.get_by_text("This adds 1 row")
    expect(count).to_be_visible()
    held = HeldRequests(page)
    page.get_by_label("All time").check()
    expect(count).to_be_hidden(timeout=2000)
    held.release()
    expect(count).to_be_visible()


def test_a_form_takes_no_typing_that_its_answer_would_wipe(rule_form):
    page, held = rule_form, HeldRequests(rule_form, saves=True)
    page.get_by_label("Name").press("Enter")
    held.wait_for_one()
    page.wait_for_timeout(200)
    page.keyboard.type("late")
    assert page.locator("#id_name").input_value() == "rule"
    held.release()
    expect(page.get_by_role("status")).to_have_text("Saved rule.")
