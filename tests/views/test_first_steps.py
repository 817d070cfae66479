import re

from autopop.datasets.rows import add_rows
from autopop.models import RowOrigin
from tests.helpers.pages import text
from tests.helpers.sent_form import SentForm

PATHS = {"try": "cases", "paths": "true"}  # as the form asks while someone types


def test_spaces_in_a_typed_name_become_hyphens(owner, team):
    owner.post("/t/acme/sources/+new", {"name": " Support  bot "})
    assert team.sources.get().name == "Support-bot"


def test_a_breakdown_opens_on_something_that_tells_rows_apart(owner, dataset, make_config, drain):
    config = make_config(dataset)
    cells = [{"output": "Sorry", "model": "same", "tool_calls": [{"name": tool}]} for tool in ("a", "b")]
    add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=RowOrigin.API)
    drain()
    assert owner.get(config.get_absolute_url()).context["breakdown"]["by"] == "tool"


def test_a_path_tried_on_rows_is_not_asked_for_again(owner, dataset):
    add_rows(dataset=dataset, rows=[({"reward": 1}, None)], origin=RowOrigin.API)
    url = "/t/acme/evaluators/+new/regex?next=/t/acme/datasets/cases/configs/%2Bnew%3Fnewest"
    typed = {"name": "won", "settings.pattern": "1"}
    tried = owner.post(url, typed | PATHS | {"try.cases.output": "reward"})
    kept = dict(re.findall(r'form="evaluator-form" id="\S+" name="(.+?)" value="(.*?)"', tried.text))
    config_form = owner.post(url, typed | kept, follow=True)
    assert SentForm(config_form.text).data["use.won.output"] == "reward"


def test_a_path_that_nobody_has_touched_is_asked_for_and_not_an_error(owner, dataset, make_evaluator):
    add_rows(dataset=dataset, rows=[({"reward": 1}, None)], origin=RowOrigin.API)
    make_evaluator()
    form = owner.get("/t/acme/datasets/cases/configs/+new?newest")
    tried = owner.post("/t/acme/evaluators/+new/regex", PATHS)
    for page in (text(form), text(tried)):
        assert "Choose the column that holds this." in page
        assert not re.search(r'class="(problems|notice tone-bad)" role="alert">\w', page)


def test_each_page_of_a_team_marks_one_section_of_the_sidebar(loop, owner):
    pages = {name: page.text for name, url in loop.urls.items() if not (page := owner.get(url)).streaming}
    sidebars = {name: re.search("<aside.*?</aside>", page, re.DOTALL) for name, page in pages.items()}
    marked = {name: found[0].count('aria-current="page"') for name, found in sidebars.items() if found}
    assert len(marked) > 60
    assert {name: count for name, count in marked.items() if count != 1} == {}


def test_a_path_tried_on_recorded_rows_does_not_keep_a_replay_from_its_fresh_answers(
    loop, provider, owner, submit, make_evaluator
):
    submit(loop.urls["edit_config"], {"candidate.provider": "models", "candidate.model": "next"})
    make_evaluator("new")
    form = owner.get(f"{loop.urls['edit_config']}?newest&tried.cases.output=output")
    assert SentForm(form.text).data["use.new.output"] == "candidate.output"


def test_a_path_that_finds_nothing_is_offered_one_that_ends_like_it(owner, dataset):
    add_rows(dataset=dataset, rows=[({"metadata": {"reward": 1}}, None)], origin=RowOrigin.API)
    typed = PATHS | {"try.cases.output": "reward"}
    assert (
        "Did you mean <code>metadata.reward</code>" in owner.post("/t/acme/evaluators/+new/regex", typed).text
    )


def test_a_breakdown_falls_back_on_a_metadata_key_that_is_no_id(owner, dataset, make_config, drain):
    config = make_config(dataset)
    cells = [
        {"output": "Sorry", "metadata": {"id": number, "topic": topic}} for number, topic in enumerate("aab")
    ]
    add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=RowOrigin.API)
    drain()
    assert owner.get(config.get_absolute_url()).context["breakdown"]["by"] == "metadata.topic"
