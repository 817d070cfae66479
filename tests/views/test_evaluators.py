import re

import pytest

from autopop.datasets.rows import add_rows
from autopop.evaluation.evaluators import save_evaluator
from autopop.evaluators import KINDS
from autopop.evaluators.judge_presets import PRESETS
from autopop.evaluators.remote import RemoteCheck
from autopop.models import EvaluationResult, Evaluator, RowOrigin
from tests.helpers.pages import text

NEW = "/t/acme/evaluators/+new"
AWKWARD = '\n <b>"é"</b>\r\nend '
SETTINGS = {
    "contains": {"texts": [" a ", "é,b"], "match": "all"},
    "starts_or_ends_with": {"text": AWKWARD, "position": "end"},
    "regex": {"pattern": AWKWARD},
    "length": {"min": 0},
    "json_schema": {"json_schema": {"type": "object", "title": AWKWARD}},
    "python": {"code": "\ndef evaluate(output):\n\treturn True \n"},
    "embedding_similarity": {"model": "small", "threshold": 0.123456789},
    "llm_judge": {
        "model": "m",
        "prompt": AWKWARD + "{{ output }}",
        "labels": ["a\nb", "c"],
        "temperature": 0,
    },
}


@pytest.fixture
def providers(team):
    return [team.providers.create(name=kind, kind=kind) for kind in ("openai", "anthropic", "http")]


def test_the_gallery_leads_to_every_kind_and_ready_made_prompt(owner, providers):
    links = re.findall(r'class="panel tile quiet" href="([^"]+)"', text(owner.get(NEW)))
    assert len(set(links)) == len(KINDS) + len(PRESETS)
    assert [link for link in links if "evaluator-form" not in owner.get(link).text] == []


@pytest.mark.parametrize("kind", KINDS)
def test_saving_without_a_change_makes_no_version(kind, team, providers, submit):
    settings = SETTINGS.get(kind, {})
    if issubclass(KINDS[kind], RemoteCheck):
        settings = settings | {"provider": KINDS[kind].provider_kinds[0]}
    if kind == "local_embedding":
        pytest.importorskip("fastembed", reason="The local model is an optional extra.")
    evaluator = save_evaluator(Evaluator(team=team, name="kept"), kind=kind, settings=settings)
    assert submit("/t/acme/evaluators/kept/edit").url == evaluator.get_absolute_url()
    assert evaluator.versions.count() == 1


@pytest.mark.parametrize("name", PRESETS)
def test_a_ready_made_judge_needs_only_a_model(name, team, providers, submit):
    submit(f"{NEW}/llm_judge?prompt={name}", {"settings.model": "small"})
    saved = team.evaluators.get(name=name).version.settings
    expected = KINDS["llm_judge"](**PRESETS[name].settings, provider="anthropic", model="small")
    assert saved == expected.model_dump(mode="json")


def test_a_judge_offers_only_the_teams_fitting_providers(owner, other_team, team):
    other_team.providers.create(name="theirs", kind="openai")
    team.providers.create(name="service", kind="http")
    assert "First, a provider" in owner.get(f"{NEW}/llm_judge").text
    team.providers.create(name="ours", kind="openai")
    assert owner.get(f"{NEW}/llm_judge").context["form"].providers == ["ours"]


def test_a_version_says_what_it_changed(make_evaluator, submit):
    make_evaluator()
    page = submit("/t/acme/evaluators/polite/edit", {"settings.case_sensitive": "on"}, follow=True)
    assert "changed case_sensitive<" in page.text


def test_going_back_to_a_version_makes_a_new_one_with_its_kind_and_settings(make_evaluator, owner, submit):
    evaluator = make_evaluator()
    first = evaluator.version
    save_evaluator(evaluator, kind="length", settings={"max": 5})
    (link,) = re.findall(r'href="([^"]+)">Go back to version', owner.get(evaluator.get_absolute_url()).text)
    submit(link)
    third = evaluator.versions.get(number=3)
    assert third.kind == first.kind
    assert third.settings == first.settings


@pytest.mark.parametrize("number", ["2", "", "one", "9" * 30])
def test_a_version_that_does_not_exist_is_not_found(number, make_evaluator, owner):
    make_evaluator()
    assert owner.get(f"/t/acme/evaluators/polite/edit?version={number}").status_code == 404


def test_a_python_evaluator_starts_from_an_example_that_works(dataset, add_outputs, submit):
    add_outputs(dataset, "Why? How?")
    ((_, result, _),) = submit(f"{NEW}/python", {"try": "cases"}).context["trial"].rows
    assert result.reason == "Asks 2 questions"


def offered(page):
    return {line.name: line.path for line in page.context["trial"]["lines"]}


@pytest.mark.parametrize("kind", KINDS)
def test_paths_are_offered_before_any_trial(kind, dataset, add_outputs, providers, owner):
    add_outputs(dataset, "Hi")
    assert offered(owner.get(f"{NEW}/{kind}?prompt={next(iter(PRESETS))}"))


@pytest.mark.parametrize("model", ["", "small"])
def test_paths_follow_the_prompt_and_call_no_model(
    model, dataset, add_outputs, provider, fake_provider, submit
):
    add_outputs(dataset, "Hi")
    typed = {"settings.prompt": "{{ response }} {{ tone? }}", "settings.model": model}
    page = submit(f"{NEW}/llm_judge", typed | {"try": "cases", "paths": "true"})
    assert offered(page) == {"response": "output", "tone": ""}
    assert "found in 1 of 1" in page.text
    assert not fake_provider.requests


def test_going_back_to_a_version_whose_provider_is_gone_asks_for_another(
    team, provider, make_evaluator, submit
):
    evaluator = make_evaluator("judge", "llm_judge", provider="models", model="small", prompt="{{ output }}")
    team.providers.create(name="other", kind="openai")
    save_evaluator(evaluator, kind="llm_judge", settings=evaluator.version.settings | {"provider": "other"})
    provider.delete()
    assert "Choose one in place of models" in submit("/t/acme/evaluators/judge/edit?version=1").text
    assert evaluator.versions.count() == 2


def test_trying_needs_no_name_maps_by_name_and_stores_nothing(team, dataset, submit):
    add_rows(
        dataset=dataset, rows=[({"Response": "<i>Sorry</i>"}, None), ({"x": "y"}, None)], origin=RowOrigin.API
    )
    page = submit(f"{NEW}/regex", {"settings.pattern": "Sorry", "try": "cases"})
    assert [result.status for _, result, _ in page.context["trial"].rows] == ["skipped", "scored"]
    paths = submit(f"{NEW}/regex", {"try": "cases", "paths": "true"})
    assert "found in 1 of 2" in paths.text
    assert "<i>" not in page.text + paths.text
    assert not team.evaluators.exists()
    assert not EvaluationResult.objects.exists()


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ({"settings.pattern": "(oops"}, "Pattern: "),
        ({"settings.pattern": ""}, "Pattern: This field is required"),
        ({"settings.pattern": "a", "try.cases.output": ""}, "Fill in the paths, and try again."),
    ],
)
def test_a_trial_that_cannot_run_says_why(typed, problem, dataset, add_outputs, submit):
    add_outputs(dataset, "Hi")
    assert problem in text(submit(f"{NEW}/regex", typed | {"try": "cases"}))


def test_another_teams_rows_cannot_be_tried(make_dataset, other_team, submit):
    make_dataset("theirs", team=other_team)
    assert submit(f"{NEW}/regex", {"settings.pattern": "a", "try": "theirs"}).status_code == 404
