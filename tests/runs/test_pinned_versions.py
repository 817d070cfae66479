"""A config can pin an evaluator's version, so that an edit to the evaluator changes nothing for it."""

import pytest
from django.urls import reverse

from autopop.alerts import score_drops
from autopop.models import ConfigEvaluator

CONFIG = "/datasets/cases/configs/checks"
JUDGE = {"provider": "models", "model": "small", "prompt": "Is this polite? {{ output }}"}


def pin(api, version, *, status=200, **more):
    return api(
        "PATCH", CONFIG, {"evaluators": [{"evaluator": "polite", "version": version, **more}]}, status=status
    )


def edit(api, kind="contains", **settings):
    api("PATCH", "/evaluators/polite", {"kind": kind, "settings": settings})


def totals(api):
    found = api("GET", f"{CONFIG}/summary")["evaluators"]["polite"]
    return found["passed"], found["failed"], found["outdated"]


@pytest.fixture
def pinned(api, dataset, make_config, add_outputs, drain):
    config = make_config(dataset)
    assert pin(api, 1)["evaluators"][0]["version"] == 1
    add_outputs(dataset, "So sorry.")
    drain()
    return config


def test_an_edit_changes_neither_scores_nor_stale_marks(api, pinned, dataset, add_outputs, drain):
    edit(api, text="thanks")
    add_outputs(dataset, "Again, sorry.")
    drain()
    assert totals(api) == (2, 0, 0)


def test_unpinning_marks_the_results_as_outdated_and_takes_up_the_edit(api, pinned, drain):
    edit(api, text="thanks")
    pin(api, None)
    assert totals(api) == (1, 0, 1)
    api.send("POST", f"{CONFIG}/runs", {"type": "full"})
    drain()
    assert totals(api) == (0, 1, 0)


def test_new_inputs_leave_a_pinned_mapping_alone(api, pinned):
    before = api("GET", CONFIG)
    edit(api, kind="python", code="def evaluate(question):\n    return True\n")
    assert api("GET", CONFIG) == before
    assert api("GET", "/evaluators/polite")["warnings"] == []


def test_a_mapping_is_checked_against_the_pinned_version(api, pinned):
    edit(api, kind="python", code="def evaluate(question):\n    return True\n")
    assert "no input “question”" in pin(api, 1, column_mapping={"question": "output"}, status=422)["detail"]


@pytest.mark.parametrize("number", [0, 2, -1, 10**30])
def test_an_unknown_version_is_refused(api, pinned, number):
    assert pin(api, number, status=422)["errors"][0]["field"].startswith("evaluators.0.version")


def test_other_changes_to_the_config_keep_the_pin(api, pinned, submit, team):
    edit(api, text="thanks")
    api("PATCH", CONFIG, {"debounce_seconds": 5})
    assert submit(reverse("edit_config", args=[team, "cases", "checks"])).status_code == 302
    assert api("GET", CONFIG)["evaluators"][0]["version"] == 1


def test_the_form_pins_and_unpins(api, dataset, make_config, submit, team):
    make_config(dataset)
    edit(api, kind="python", code="def evaluate(input):\n    return True\n")
    url = reverse("edit_config", args=[team, "cases", "checks"])
    submit(url, {"version.polite": "1"})
    (use,) = api("GET", CONFIG)["evaluators"]
    assert (use["version"], use["column_mapping"]["output"]) == (1, "output")
    submit(url, {"version.polite": ""})
    (use,) = api("GET", CONFIG)["evaluators"]
    assert (use["version"], use["column_mapping"]) == (None, {"input": "input"})


def test_the_page_says_that_a_newer_version_exists(api, pinned, owner):
    assert "newer version" not in owner.get(pinned.get_absolute_url()).text
    edit(api, text="thanks")
    assert "A newer version exists: 2." in owner.get(pinned.get_absolute_url()).text


def test_a_pinned_evaluator_cannot_be_deleted(api, pinned, owner, team):
    assert "cases/checks" in api("DELETE", "/evaluators/polite", status=422)["detail"]
    page = owner.post(reverse("delete_evaluator", args=[team, "polite"]), follow=True)
    assert "These configs pin a version of it" in page.text
    assert ConfigEvaluator.objects.count() == 1


def test_the_provider_of_a_pinned_version_stays(api, provider, pinned):
    edit(api, kind="llm_judge", **JUDGE)
    pin(api, 2)
    edit(api, text="sorry")
    assert "pin a version that uses it" in api("DELETE", "/providers/models", status=422)["detail"]
    api.refusal(422, "PATCH", "/providers/models", {"name": "other"})
    pin(api, None)
    api("DELETE", "/providers/models")
    assert "There is no" in pin(api, 2, status=422)["detail"]


def test_pinning_is_in_the_audit_log(pinned, team):
    assert team.audit_entries.filter(action="config.changed").get().after["evaluators.polite"]["version"] == 1


def test_an_alert_compares_only_scores_from_after_the_pin_moved(api, pinned, dataset, add_outputs, drain):
    edit(api, text="thanks")
    add_outputs(dataset, "Again, sorry.")
    drain(60)
    score_drops.check(config_id=pinned.pk)
    assert pinned.monitors.get().comparable_since is None
    pin(api, 2)
    score_drops.check(config_id=pinned.pk)
    assert pinned.monitors.get().comparable_since > pinned.runs.latest("pk").created_at
