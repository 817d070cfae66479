"""Definitions go from one team to an empty one, and come back identical."""

import pytest
import yaml

from autopop.api.definitions import export, schemas
from autopop.demo import traffic
from autopop.demo.team import prepare
from tests.definitions.sending import exported, put
from tests.helpers import definitions
from tests.helpers.api import SERVICE_URL, Api

CONFIG = "/datasets/cases/configs/checks"
PYTHON = {"kind": "python", "settings": {"code": "def evaluate(question):\n    return 7\n"}}
NEW_INPUTS = "PATCH", "/evaluators/polite", PYTHON


@pytest.fixture
def awkward(api):
    definitions.fill(api, SERVICE_URL)
    return api


def as_the_api_shows(api):
    """Read without the export, so that a setting which the export drops is noticed."""

    def settings_at(path, body):
        items = sorted(api.items(path), key=lambda item: item["name"])
        return [{name: item[name] for name in body.model_fields if name in item} for item in items]

    bodies = {kind: body for kind, (body, _) in export.KINDS_OF_DEFINITION.items()}
    found = {kind: settings_at(f"/{kind}s", bodies[kind]) for kind in ("source", "provider", "evaluator")}
    for dataset in settings_at("/datasets", bodies["dataset"]):
        path = f"/datasets/{dataset['name']}"
        configs = settings_at(f"{path}/configs", bodies["config"])
        for config in configs:
            for use in config["evaluators"]:
                versions = api.items(f"/evaluators/{use['evaluator']}/versions")
                use["version"] = [each["settings"] for each in versions if each["number"] == use["version"]]
                alert = api("GET", f"{path}/configs/{config['name']}/score-alerts/{use['evaluator']}")
                use["alert"] = {name: alert[name] for name in bodies["score_alert"].model_fields}
        found[path] = dataset, settings_at(f"{path}/rules", bodies["rule"]), configs
    return found


def check_round_trip(api, empty):
    text = exported(api)
    assert {change["action"] for change in put(empty, text)["changes"]} >= {"create"}
    assert exported(empty) == text
    assert as_the_api_shows(empty) == as_the_api_shows(api)
    for team in (api, empty):
        entries = team.items("/audit")
        assert put(team, text, "prune=true") == {"changes": [], "kept": []}
        assert team.items("/audit") == entries


def test_the_demo_team_comes_back_identical(outsider, monkeypatch):
    monkeypatch.setattr(traffic, "HISTORY_CONVERSATIONS", 20)
    check_round_trip(Api(prepare("http://127.0.0.1:8123").team), outsider)


def test_awkward_names_and_every_option_come_back_identical(awkward, outsider):
    check_round_trip(awkward, outsider)


def test_they_come_back_identical_as_json_too(awkward, outsider):
    put(outsider, document := awkward("GET", "/definitions"))
    assert outsider("GET", "/definitions") == document


def test_a_reader_of_yaml_1_1_sees_the_same_values(awkward):
    assert yaml.safe_load(exported(awkward)) == awkward("GET", "/definitions")


def test_every_field_of_the_apis_bodies_is_exported(awkward):
    """If this fails for a new field, set it in `definitions.fill`. The other tests then cover it."""
    document = awkward("GET", "/definitions")
    configs = [config for dataset in document["datasets"] for config in dataset["configs"]]
    uses = [use for config in configs for use in config["evaluators"]]
    found = {kind: document[f"{kind}s"] for kind in ("source", "provider", "evaluator", "dataset")}
    found |= {"rule": [rule for dataset in document["datasets"] for rule in dataset["rules"]]}
    found |= {"config": configs, "score_alert": [use.get("score_alert", {}) for use in uses]}
    left_out = {"provider": set(schemas.SECRETS), "rule": {"mode", "topics_from"}}
    for kind, (body, _) in export.KINDS_OF_DEFINITION.items():
        assert set(body.model_fields).difference(*found[kind]) == left_out.get(kind, set()), kind
    assert set(schemas.UseDefinition.model_fields).difference(*uses) == set()


def test_it_holds_no_secret_and_no_id(awkward, team):
    old = {"name": "old", "kind": "http", "base_url": f"{SERVICE_URL}?api_key=made-up-query"}
    team.providers.create(**old)  # An earlier release allowed this.
    text = exported(awkward)
    assert [
        word for word in [*definitions.SECRETS, "X-Token", "made-up", " id:", "version:"] if word in text
    ] == []
    assert put(awkward, text)["changes"] == []


def test_the_order_in_which_things_were_made_does_not_show(api, outsider):
    for team, names in ((api, "ab"), (outsider, "ba")):
        for name in names:
            team("POST", "/sources", {"name": name})
    assert exported(api) == exported(outsider)


def test_an_empty_team_comes_back_too(api, outsider):
    assert put(outsider, exported(api), "prune=true")["changes"] == []


def test_the_page_shows_and_downloads_the_same_file(awkward, owner):
    awkward("POST", "/evaluators", {"name": "html", "kind": "contains", "settings": {"text": "<script>"}})
    assert "text: &lt;script&gt;" in owner.get("/t/acme/settings/definitions").text
    assert owner.get("/t/acme/settings/definitions/autopop.yaml").text == exported(awkward)


def reading(path):
    return "PATCH", CONFIG, {"evaluators": [{"evaluator": "polite", "column_mapping": {"output": path}}]}


def adding(cells):
    return "POST", "/datasets/cases/rows", {"rows": [{"cells": cells}]}


def send_all(api, requests):
    for request in requests:
        assert api.send(*request).status_code < 300


@pytest.mark.parametrize(
    "requests",
    [
        [NEW_INPUTS],
        [("PATCH", "/evaluators/polite", {"name": "kind"}), ("PATCH", "/sources/bot", {"name": "shop"})],
        [("DELETE", "/sources/bot"), ("DELETE", "/datasets/cases/columns/context")],
        [adding({"a.b c": {"d": "e"}}), reading("a.b c.d")],
        [adding({"candidate": {"d": "e"}}), reading("candidate.d")],
    ],
)
def test_they_come_back_identical_after_what_they_depend_on_has_changed(api, outsider, names, requests):
    send_all(api, requests)
    check_round_trip(api, outsider)


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([("DELETE", "/evaluators/polite")], "Choose at least one evaluator"),
        (
            [
                ("PATCH", "/evaluators/polite", {"kind": "number", "settings": {}}),
                ("PATCH", f"{CONFIG}/score-alerts/polite", {"mode": "threshold", "threshold": 40}),
                ("PATCH", "/evaluators/polite", {"kind": "contains", "settings": {"text": "sorry"}}),
            ],
            "A pass rate goes from 0 to 1",
        ),
    ],
)
def test_what_an_edit_has_broken_may_stay_but_is_not_copied(api, outsider, names, requests, expected):
    send_all(api, requests)
    assert put(api, text := exported(api), "prune=true")["changes"] == []
    assert expected in put(outsider, text, status=422)["detail"]
