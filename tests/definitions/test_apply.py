"""What applying a document changes, keeps and refuses."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop import limits
from autopop.models import Flag, Rule, Wakeup
from autopop.models.rules import MAX_FAILURES
from autopop.teams import flags
from tests.definitions.sending import exported, put
from tests.helpers import improving
from tests.helpers.api import CHAT, SERVICE_URL, Api
from tests.helpers.threads import together

FILE = f"""\
sources:
  - name: bot
providers:
  - name: models
    kind: openai
    base_url: {SERVICE_URL}
evaluators:
  - name: polite
    kind: contains
    settings:
      text: sorry
datasets:
  - name: cases
    rules:
      - name: tagged
        source: bot
        sample_rate: 0.5
    configs:
      - name: checks
        evaluators:
          - evaluator: polite
"""
NOTHING = "sources: []\nproviders: []\nevaluators: []\ndatasets: []\n"
PINNED = FILE + "            pinned: {kind: contains, settings: {text: sorry}}\n"
CONFIG = "/datasets/cases/configs/checks"


@pytest.fixture
def applied(api):
    put(api, FILE)
    return exported(api)


def changes(answer):
    return [f"{each['action']} {each['kind']} {each['name']}" for each in answer["changes"]]


def problems(api, document, query=""):
    """The messages of a refusal, which must leave all as it was."""
    before = exported(api), api.items("/audit")
    errors = put(api, document, query, status=422)["errors"]
    assert (exported(api), api.items("/audit")) == before
    return "\n".join(f"{each['field']}: {each['message']}" for each in errors)


def test_a_handwritten_file_changes_nothing_the_second_time(api):
    assert changes(put(api, FILE)) == [
        "create provider models",
        "create source bot",
        "create evaluator polite",
        "create dataset cases",
        "create rule cases/tagged",
        "create config cases/checks",
    ]
    Wakeup.objects.all().delete()
    entries = api.items("/audit")
    assert changes(put(api, FILE)) == []
    assert api.items("/audit") == entries
    assert not Wakeup.objects.exists()


def test_what_it_makes_works(api, drain):
    put(api, FILE.replace("sample_rate: 0.5", "quiet_seconds: 0") + "        auto_run_on_append: true\n")
    api("POST", "/sources/bot/sessions", {"sessions": [{"id": "s", "messages": CHAT}]}, status=200)
    drain()
    drain(60)
    assert api("GET", f"{CONFIG}/summary")["evaluators"]["polite"]["passed"] == 1


def test_a_dry_run_shows_the_same_diff_and_changes_nothing(api, applied):
    edited, entries = FILE.replace("0.5", "0.75"), api.items("/audit")
    answer = put(api, edited, "dry_run=true")
    assert "-sample_rate: 0.5\n+sample_rate: 0.75\n" in answer["changes"][0]["diff"]
    assert (exported(api), api.items("/audit")) == (applied, entries)
    assert put(api, edited) == answer


def test_a_setting_that_is_left_out_goes_back_to_its_default(api, applied):
    api("PATCH", f"{CONFIG}/score-alerts/polite", {"mode": "off"})
    api("PATCH", "/sources/bot", {"retention_days": 5})
    api("PATCH", "/datasets/cases/rules/tagged", {"quiet_seconds": 1})
    api("PATCH", CONFIG, {"evaluators": [{"evaluator": "polite", "column_mapping": {"output": "input"}}]})
    assert [each["kind"] for each in put(api, FILE)["changes"]] == ["source", "rule", "config", "score_alert"]
    assert exported(api) == applied


@pytest.mark.parametrize("failures", [0, MAX_FAILURES])
def test_a_stopped_rule_is_resumed_only_if_the_file_says_so(api, applied, failures):
    Rule.objects.update(is_enabled=False, consecutive_failure_count=failures)
    assert changes(put(api, FILE)) == []
    assert changes(put(api, FILE.replace("0.5", "0.75"))) == ["update rule cases/tagged"]
    assert not Rule.objects.get().is_enabled
    (change,) = put(api, FILE.replace("0.5", "0.75\n        is_enabled: true"))["changes"]
    assert "It resumes" in change["note"]
    assert Rule.objects.get().is_enabled


def test_a_change_that_puts_data_at_risk_has_a_note(api, applied):
    def note(text):
        return put(api, text)["changes"][0]["note"]

    assert "older than 7 days will be deleted" in note(
        FILE.replace("name: bot", "{name: bot, retention_days: 7}")
    )
    put(api, FILE)
    assert "Rows that it already has" in note(FILE.replace("    rules:", "    masks: [email]\n    rules:"))
    assert "no longer masked for: email" in note(FILE)


def test_the_audit_log_has_each_change_and_the_whole(api, applied):
    put(api, FILE.replace("0.5", "0.75"))
    whole, rule, *_ = api.items("/audit")
    assert (whole["action"], whole["actor_kind"]) == ("definitions.applied", "key")
    assert whole["after"] == {"updated": ["rule cases/tagged"]}
    assert (rule["action"], rule["after"]) == ("rule.changed", {"sample_rate": 0.75})


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("sample_rate", "sampel_rate", "datasets.0.rules.0.sampel_rate: Line 17: "),
        ("0.5", "5", "datasets.0.rules.0.sample_rate: Line 17: "),
        ("source: bot", "source: bto", "datasets.0.rules.0.source: Line 16: There is no source “bto”"),
        ("        source: bot\n", "", "datasets.0.rules.0.source: Line 15: This is required"),
        ("sample_rate: 0.5", "filter: nope=1", "datasets.0.rules.0.filter: Line 17: "),
        ("evaluator: polite", "evaluator: rude", "configs.0.evaluators.0.evaluator: Line 21: There is no"),
        ("r: polite", "r: polite\n            column_mapping: {x: y}", "0.column_mapping: Line 22: "),
        ("r: polite", "r: polite\n            score_alert: {mode: threshold}", "threshold: Line 22: Give"),
        ("r: polite", "r: polite\n            pinned: {kind: length, settings: {max: x}}", "max: Line 22: "),
        ("r: polite", "r: polite\n          - evaluator: polite", "Line 22: “cases/checks/polite” is in"),
        ("text: sorry", "txet: sorry", "evaluators.0.settings.txet: Line 11: "),
        ("text: sorry", "text: 1.10", "evaluators.0.settings.text: Line 11: Give text. Put quotes"),
        ("text: sorry", "text: {{ output }}", "Line 11: A key must be text."),
        ("kind: contains", "kind: contians", "evaluators.0.kind: Line 9: "),
        ("name: cases", "name: a/b", "datasets.0.name: Line 13: "),
        ("name: tagged", "name: a/b", "datasets.0.rules.0.name: Line 15: "),
        ("name: checks", "name: ''", "datasets.0.configs.0.name: Line 19: "),
        (
            "  - name: bot\n",
            "  - name: bot\n  - name: bot\n",
            "sources.1: Line 3: “bot” is in this list twice",
        ),
        ("kind: openai", "kind: openai\n    api_key: sk-1", "api_key: Line 6: Definitions hold no secrets"),
        ("kind: openai", "kind: openai\n    headers: {a: b}", "headers: Line 6: Definitions hold no secrets"),
        (SERVICE_URL, "ftp://127.0.0.1", "providers.0.base_url: Line 6: "),
        ("    kind: openai", "   kind: openai", "body: Line 5: This is not valid YAML"),
        (FILE, "# Nothing.", "body: This holds no definitions"),
        (FILE, "hello", "body: This holds no definitions"),
        ("  - name: bot\n", "", "sources: Line 1: Give a list, with a dash before each entry. For none,"),
    ],
)
def test_an_error_names_its_place_and_nothing_is_saved(api, old, new, expected):
    assert expected in problems(api, FILE.replace(old, new))


def test_a_misspelt_dry_run_applies_nothing(api):
    assert "dryrun: There is no such parameter" in problems(api, FILE, "dryrun=true")


def test_a_datasets_mode_cannot_change(api, applied):
    assert "mode cannot change" in problems(api, FILE.replace("    rules:", "    mode: session\n    rules:"))


def test_a_providers_key_stays_and_never_follows_a_new_address(api, applied):
    api("PATCH", "/providers/models", {"api_key": "sk-made-up"})
    put(api, FILE.replace("kind: openai", "kind: openai\n    api: responses"))
    assert api("GET", "/providers/models")["has_key"]
    assert "never sent to a new address" in problems(api, FILE.replace("/score", "/other"))


def test_only_prune_deletes(api, applied):
    answer = put(api, NOTHING)
    assert (answer["changes"], len(answer["kept"]), exported(api)) == ([], 6, applied)
    assert len(changes(put(api, NOTHING, "prune=true&dry_run=true"))) == 6
    assert exported(api) == applied
    assert {each["action"] for each in put(api, NOTHING, "prune=true")["changes"]} == {"delete"}
    assert not any(api("GET", "/definitions").values())
    put(api, FILE)
    assert exported(api) == applied


def test_what_holds_data_is_not_pruned(api, applied):
    api("POST", "/sources/bot/sessions", {"sessions": [{"id": "s", "messages": CHAT}]}, status=200)
    (row,) = api("POST", "/datasets/cases/rows", {"rows": [{"cells": {"output": "Hi"}}]})["ids"]
    api("POST", f"/datasets/cases/rows/{row}/reviews", {"evaluator": "polite", "passed": True})
    api("PATCH", "/providers/models", {"api_key": "sk-made-up"})
    refusal = problems(api, NOTHING, "prune=true")
    for held in ("sessions", "rows", "reviews", "a key"):
        assert f"cannot be pruned. It holds {held}" in refusal


def test_a_dataset_whose_rows_are_only_in_a_snapshot_is_not_pruned(api, applied, drain):
    (row,) = api("POST", "/datasets/cases/rows", {"rows": [{"cells": {"output": "Hi"}}]})["ids"]
    api("POST", "/datasets/cases/snapshots", {"name": "v1"})
    api("DELETE", f"/datasets/cases/rows/{row}")
    drain()
    assert "It holds rows" in problems(api, NOTHING, "prune=true")


@pytest.mark.parametrize(("name", "user"), [("bot", "cases/tagged"), ("polite", "cases/checks")])
def test_what_the_file_still_uses_is_not_pruned(api, applied, name, user):
    assert user in problems(api, FILE.replace(f"- name: {name}", "- name: other"), "prune=true")


def test_a_file_that_was_cut_short_prunes_nothing(api, applied):
    assert "cut short" in problems(api, applied.partition("    configs:")[0], "prune=true")
    assert "datasets: To prune, give this list too" in problems(
        api, FILE.partition("datasets")[0], "prune=true"
    )


def test_a_new_name_is_a_new_thing_and_its_users_move_to_it(api, applied):
    answer = put(api, FILE.replace("polite", "sorry").replace("bot", "shop"), "prune=true")
    assert changes(answer) == [
        "delete source bot",
        "create source shop",
        "delete evaluator polite",
        "create evaluator sorry",
        "update rule cases/tagged",
        "update config cases/checks",
    ]


def test_a_pin_keeps_its_settings_while_the_evaluator_moves_on(api):
    put(api, PINNED)
    api("PATCH", "/evaluators/polite", {"settings": {"text": "thanks"}})
    assert changes(put(api, PINNED.replace("text: sorry\n", "text: thanks\n"))) == []
    assert api("GET", CONFIG)["evaluators"][0]["version"] == 1


def test_editing_a_pin_adds_a_version_and_leaves_the_evaluator(api):
    put(api, PINNED)
    edited = PINNED.replace("{text: sorry}", "{text: oops}")
    assert changes(put(api, edited)) == ["update config cases/checks"]
    assert api("GET", CONFIG)["evaluators"][0]["version"] == 2
    assert api("GET", "/evaluators/polite")["settings"]["text"] == "sorry"
    assert changes(put(api, edited)) == []
    put(api, PINNED)
    assert len(api.items("/evaluators/polite/versions")) == 2
    put(api, FILE)
    assert api("GET", CONFIG)["evaluators"][0]["version"] is None


def test_a_change_from_1_to_true_is_a_change(api):
    def with_constant(value):
        text = PINNED.replace("contains", "json_schema")
        return text.replace("text: sorry", f"json_schema: {{const: {value}}}")

    put(api, with_constant("1"))
    assert changes(put(api, with_constant("1.0"))) == []
    assert changes(put(api, with_constant("true"))) == [
        "update evaluator polite",
        "update config cases/checks",
    ]
    assert exported(api).count("const: true") == 2


def test_a_judge_keeps_its_examples_and_the_file_has_none(
    api, provider, fake_provider, dataset, make_evaluator, make_config, drain
):
    fake_provider.behaviour = improving.learns
    make_config(dataset, make_evaluator("kind", "llm_judge", **improving.JUDGE))
    improving.add_reviewed(api, improving.answers(16))
    drain()
    improving.improve(api)
    examples, text = api("GET", "/evaluators/kind")["settings"]["examples"], exported(api)
    assert examples
    assert "examples" not in text
    put(api, text.replace("model: small", "model: large"))
    assert api("GET", "/evaluators/kind")["settings"]["examples"] == examples
    (change,) = put(api, text.replace("model: small", "model: large\n      examples: []"))["changes"]
    assert change["note"] == "A judge's examples change."


def test_what_a_flag_hides_is_not_exported_pruned_or_applied(api, applied, team):
    Flag.objects.filter(name=flags.AUTO_POPULATE).update(everyone=False)
    assert "tagged" not in (text := exported(api))
    assert changes(put(api, text, "prune=true")) == []
    assert "These still use it" in problems(api, NOTHING, "prune=true")
    put(api, FILE, status=403)


def test_too_many_changes_are_refused_whole(api, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DEFINITION_CHANGES", 5)
    assert "AUTOPOP_MAX_DEFINITION_CHANGES" in put(api, FILE, status=413)["detail"]
    assert api.items("/sources") == []


def test_the_queries_of_an_export_and_an_unchanged_apply_do_not_grow(api, applied):
    def count():
        with CaptureQueriesContext(connection) as queries:
            put(api, exported(api))
        return len(queries)

    before = count()
    for name in "abc":
        put(api, PINNED.replace("cases", name).replace("polite", name).replace("bot", name))
    assert count() == before


def test_a_file_that_omits_or_spells_out_defaults_is_compared_without_being_saved(api, applied):
    def count(text):
        with CaptureQueriesContext(connection) as queries:
            put(api, text)
        return len(queries)

    spelt_out = FILE.replace("0.5", "0.5\n        skip_duplicates: false\n        mode: message")
    assert count(FILE) == count(spelt_out) == count(applied)


@pytest.mark.django_db(transaction=True)
def test_two_applies_at_once_make_each_change_once(team):
    answers = together(*[lambda api=api: put(api, FILE) for api in (Api(team), Api(team))])
    assert sorted(len(answer["changes"]) for answer in answers) == [0, 6]
