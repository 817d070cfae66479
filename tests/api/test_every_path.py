"""Promises that hold for each operation in the OpenAPI document, so for each one that is added later."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.api.urls import api as ninja_api
from autopop.db import clock
from autopop.models import Alert, Flag, Source
from autopop.teams import flags
from autopop.traffic.chat import Feedback
from autopop.traffic.sources import save_source
from tests.helpers.api import CHAT
from tests.helpers.operations import BODIES, OPERATIONS, QUERIES, UPLOADS, requests, status_of

MAY_BE_EMPTY = {"rescore_run", "resume_rule", "start_backfill"}
NULLABLE = {
    "answers",
    "candidate",
    "lower_is_better",
    "retention_days",
    "threshold",
    "daily_cost_budget",
    "position",
    "quiet_seconds",
    "daily_cap",
    "skip_similar",
    "max_per_group",
    "turn",
    "since",
    "snapshot",
    "until",
    *Feedback.model_fields,
}
LISTS = [name for name in OPERATIONS if name.startswith("list_")]
LISTS.remove("list_compared_rows")  # it needs two runs that differ, which test_comparison.py has
LISTS.remove("list_topics")  # they come in one answer
LISTS.remove("list_repeats")  # test_weights.py pages through these
LISTS.remove("list_tasks")  # test_experiments.py pages through these
LISTS = [name for name in LISTS if not name.endswith("_labels")]  # test_labels.py pages through these


def test_each_operation_answers_with_its_documented_status(api, path_values):
    for name, *request in requests(path_values):
        assert status_of(api, *request) == min(OPERATIONS[name][2]["responses"]), name


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer ap_wrong", "Bearer \0é", "Basic eDp5"])
def test_each_operation_needs_a_valid_key(api, path_values, authorization):
    for _, *request in requests(path_values):
        assert "Authorization" in api.refusal(401, *request, headers={"Authorization": authorization})


def test_another_team_finds_nothing(outsider, path_values):
    for name, *request in requests(path_values):
        if "{" in OPERATIONS[name][1]:
            outsider.refusal(404, *request)
        elif name == "list_audit_entries":
            assert {entry["action"] for entry in outsider.items(request[1])} <= {
                "key.created",
                "team.created",
            }
        elif name in LISTS:
            assert outsider.items(request[1]) == []
    outsider.refusal(404, "GET", "/runs?dataset=cases")


def test_another_team_with_the_same_names_still_finds_nothing(outsider, path_values):
    outsider("POST", "/datasets", {"name": "cases"})
    assert "source" in outsider.refusal(422, "POST", "/datasets/cases/rules", BODIES["create_rule"])
    refusal = outsider.refusal(422, "POST", "/datasets/cases/configs", BODIES["create_config"])
    assert "evaluators.0.evaluator" in refusal
    outsider("POST", "/sources", {"name": "bot"})
    for name, *request in requests(path_values):
        if (
            re.search(
                "{(topic|row|note|failure_mode|snapshot|review|label_import|rule|config|evaluator|run|job|backfill|channel)}",
                OPERATIONS[name][1],
            )
            or name == "read_session"
        ):
            outsider.refusal(404, *request)
        elif name in LISTS and name not in ("list_sources", "list_datasets", "list_audit_entries"):
            assert outsider.items(request[1]) == []


@pytest.mark.parametrize(
    ("flag", "gated"),
    [
        (flags.EVALUATIONS, "^/(datasets|providers|budget|evaluators|runs|sources/bot/rows|backfills)"),
        (flags.AUTO_POPULATE, "/rules"),
    ],
)
def test_a_flag_that_is_off_closes_just_its_own_paths(api, path_values, flag, gated):
    Flag.objects.filter(name=flag).update(everyone=False)
    for name, *request in requests(path_values):
        if re.search(gated, request[1]):
            assert flag in api.refusal(403, *request)[None]
        else:
            assert status_of(api, *request) < 300, name


def test_a_body_must_be_an_object_with_known_keys(api, path_values):
    for name, method, path, body in requests(path_values):
        if name in BODIES:
            for bad in (b"", b"{", b"\xff", b"null", b"[]", b'"x"', b"7", b"[" * 100_000):
                if bad or name not in MAY_BE_EMPTY:
                    assert list(api.refusal(422, method, path, bad)) == ["body"]
            assert list(api.refusal(422, method, path, body | {"nmae": 1})) == ["nmae"]


def test_no_value_in_a_body_is_a_fault(api, path_values):
    schemas = ninja_api.get_openapi_schema(path_prefix="")["components"]["schemas"]
    values = [None, "", "\0\ud800", "nan", "x" * 5000, -1, 10**30, 1e308, True, [], [None], {}, {"": None}]
    for name, method, path, body in requests(path_values):
        if name in BODIES:
            schema = OPERATIONS[name][2]["requestBody"]["content"]["application/json"]["schema"]
            reference = schema.get("allOf", [schema])[0]["$ref"]
            for key in schemas[reference.split("/")[-1]]["properties"]:
                for value in values:
                    status = status_of(api, method, path, body | {key: value})
                    allowed = (422,) if value is None and key not in NULLABLE else (200, 201, 202, 422)
                    assert status in allowed, (name, key, value)


@pytest.mark.parametrize("odd", ["%00", "%ff", "9" * 30, "9" * 5000], ids=["NUL", "byte", "huge", "vast"])
def test_no_value_in_a_path_or_query_is_a_fault(api, path_values, odd):
    for name, (method, path, _) in OPERATIONS.items():
        for parameter in re.findall("{(.*?)}", path):
            address = path.format(**path_values | {parameter: odd}) + QUERIES.get(name, "")
            request = method, address, (BODIES | UPLOADS).get(name, b"")
            makes_it = name in ("append_messages", "send_feedback") and parameter == "session"
            makes_it |= (name, parameter) == ("set_baseline", "baseline_name")
            assert status_of(api, *request) in ((200, 422) if makes_it else (404,)), (name, parameter)
        if name in LISTS:
            for parameter in ("limit", "cursor"):
                assert parameter in api.refusal(422, "GET", f"{path.format(**path_values)}?{parameter}={odd}")
    api.refusal(404, "GET", f"/runs?dataset={odd}")


def test_lists_page_and_their_query_counts_do_not_grow(
    api, path_values, team, dataset, make_dataset, make_rule, make_evaluator, make_config, send, drain
):
    def count_queries():
        counts = {}
        for name in LISTS:
            with CaptureQueriesContext(connection) as queries:
                api("GET", OPERATIONS[name][1].format(**path_values))
            counts[name] = len(queries)
        return counts

    api("GET", "/sources")  # The first request also notes the key's use.
    before = count_queries()
    for name in "abc":
        team.providers.create(name=name, kind="http")
        team.channels.create(name=name, type="slack")
        make_dataset(name)
        make_rule(dataset=dataset, name=name, source=save_source(Source(team=team, name=name)))
        make_config(dataset, make_evaluator(name), make_evaluator(f"{name}2"), name=name)
        send(name, CHAT)
    for name in "abcd":
        api("POST", "/channels/ops/test", status=202)
        api("POST", "/datasets/cases/snapshots", {"name": name})
        api("PUT", f"/datasets/cases/baselines/{name}", {"run": path_values["run"]})
        Alert.objects.create(team=team, kind="rule_disabled", subject=name, opened_at=clock.now())
        api("PATCH", f"/datasets/cases/rows/{path_values['row']}", {"cells": {"note": name}})
        api(
            "POST",
            f"/datasets/cases/rows/{path_values['row']}/notes",
            {"text": name, "failure_modes": [name]},
        )
        labelled = {"evaluator": "polite", "path": f"note.{name}"}
        api("POST", "/datasets/cases/label-imports", labelled, status=202)
        api(
            "POST",
            f"/datasets/cases/rows/{path_values['row']}/reviews",
            BODIES["create_review"] | {"reviewer": name},
        )
        api("PATCH", "/evaluators/polite", {"settings": {"text": name}})
        api("POST", "/datasets/cases/picks", {"source": "bot", "sessions": ["s1"]}, status=202)
    drain()
    path_values["run"] = api("POST", "/datasets/cases/configs/a/runs", {"type": "full"})["id"]
    drain()
    assert count_queries() == before

    for name in LISTS:
        path = OPERATIONS[name][1].format(**path_values)
        (everything,) = api.pages(f"{path}?limit=1000")
        assert len(everything) >= 4
        assert api.pages(f"{path}?limit=3") == [everything[n : n + 3] for n in range(0, len(everything), 3)]
        for limit in (0, 1001):
            assert "limit" in api.refusal(422, "GET", f"{path}?limit={limit}")
