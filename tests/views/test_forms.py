import pytest

from autopop.evaluation.evaluators import delete_evaluator
from autopop.models import Source
from autopop.teams import flags
from autopop.traffic.sources import save_source
from tests.helpers.pages import switch_off, text

RULE = {"name": "refunds", "source": "bot", "sample_rate": "100"}
CONFIG = {"name": "more", "debounce_seconds": "30", "max_concurrent": "5"}
POLITE = {"use.polite": "on", "use.polite.output": "output"}


def test_things_named_new_have_their_own_pages(owner, team):
    for path, typed in [
        ("sources/+new", {}),
        ("datasets/+new", {"mode": "session"}),
        ("datasets/new/rules/+new", RULE | {"source": "new"}),
        ("evaluators/+new/length", {"settings.min": "0"}),
        ("datasets/new/configs/+new", CONFIG | {"use.new": "on", "use.new.output": "output"}),
    ]:
        response = owner.post(f"/t/acme/{path}", typed | {"name": "new"}, follow=True)
        assert response.request["PATH_INFO"] == f"/t/acme/{path.split('+')[0]}new/"
        assert ">new</h1>" in response.text


@pytest.mark.parametrize(
    ("page", "typed", "field", "problem"),
    [
        ("new_source", {"name": "bot"}, "name", "is taken"),
        ("edit_source", {"name": "a/b c"}, "name", "Use letters"),
        ("edit_dataset", {"name": "a/b c"}, "name", "Use letters"),
        ("edit_rule", RULE | {"name": "a/b c"}, "name", "Use letters"),
        ("new_rule", RULE | {"sample_rate": "700"}, "sample_rate", "less than or equal to 100"),
        ("new_evaluator", {"name": "x", "settings.pattern": "(oops"}, "settings.pattern", "not valid"),
        ("new_config", CONFIG, "evaluators", "at least one"),
        ("new_config", CONFIG | {"use.polite": "on", "use.polite.output": ""}, "use.polite", "Map its input"),
    ],
)
def test_a_refusal_is_beside_its_field_and_keeps_what_was_typed(page, typed, field, problem, loop, owner):
    response = owner.post(loop.urls[page], typed)
    assert list(response.context["form"].errors) == [field]
    assert problem in text(response)
    assert [value for value in typed.values() if value not in text(response)] == []


def test_a_rule_cannot_read_another_teams_source(loop, owner, other_team):
    save_source(Source(team=other_team, name="theirs"))
    response = owner.post(loop.urls["new_rule"], RULE | {"source": "theirs"})
    assert list(response.context["form"].errors) == ["source"]


def test_an_evaluators_text_is_saved_exactly_as_a_new_version(loop, owner, team):
    owner.post(loop.urls["edit_evaluator"], {"name": "polite", "settings.text": " so\r\nsorry "})
    version = team.evaluators.get().version
    assert version.number == 2
    assert version.settings["text"] == " so\nsorry "


def test_a_refusal_of_settings_as_a_whole_is_shown(owner):
    typed = {"name": "short", "settings.min": "9", "settings.max": "1"}
    assert "minimum is above" in owner.post("/t/acme/evaluators/+new/length", typed).text


def test_with_its_flag_off_a_configs_automation_is_left_as_it_was(loop, owner):
    switch_off(flags.AUTO_POPULATE)
    owner.post(loop.urls["edit_config"], CONFIG | POLITE)
    loop.config.refresh_from_db()
    assert loop.config.name == "more"
    assert loop.config.auto_run_on_append is True
    assert loop.config.debounce_seconds == 0


@pytest.mark.parametrize(
    ("back", "expected"), [("/t/acme/", "/t/acme/"), ("//a.example", "/t/acme/sources/a/")]
)
def test_a_form_returns_only_to_our_own_pages(back, expected, owner):
    assert owner.post(f"/t/acme/sources/+new?next={back}", {"name": "a"}).url == expected


@pytest.mark.parametrize("thing", ["source", "dataset", "rule", "config", "evaluator"])
def test_deleting_asks_first_and_breaks_no_other_page(thing, loop, owner):
    assert "cannot be undone" in owner.get(loop.urls[f"delete_{thing}"]).text
    assert owner.get(loop.urls[thing]).status_code == 200
    typed = {"name": "bot" if thing == "source" else "cases"}
    assert "Deleted" in owner.post(loop.urls[f"delete_{thing}"], typed, follow=True).text
    assert owner.get(loop.urls[thing]).status_code == 404
    assert {owner.get(url, follow=True).status_code for url in loop.urls.values()} <= {200, 404, 405}


def test_a_run_started_by_hand_can_be_cancelled(loop, owner, team):
    page = owner.post(loop.urls["start_run"], {"type": "full"}, follow=True)
    run = team.runs.latest("pk")
    assert run.type == "full"
    assert run.status == "queued"
    assert run.started_by.username == "admin@acme.example"
    assert "0 of 1 result" in page.text
    assert "Cancelled" in owner.post(f"{run.get_absolute_url()}cancel", follow=True).text


def test_a_run_that_cannot_start_says_why(loop, owner, team):
    assert owner.post(loop.urls["start_run"], {"type": "other"}).status_code == 400
    delete_evaluator(team.evaluators.get())
    assert (
        "This config has no evaluators"
        in owner.post(loop.urls["start_run"], {"type": "full"}, follow=True).text
    )
    assert team.runs.count() == 1
