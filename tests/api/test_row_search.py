from urllib.parse import urlencode

import pytest

from autopop.datasets import bulk_edits
from autopop.db import paging
from autopop.models import EvaluationResult, Row

ROWS = "/datasets/cases/rows"


def add(api, *cells):
    return api("POST", ROWS, {"rows": [{"cells": each} for each in cells]})["ids"]


def found(api, **query):
    return [row["id"] for row in api.items(f"{ROWS}?{urlencode(query)}")]


def test_text_is_found_in_any_case_and_script_but_not_in_keys_or_escapes(api, dataset):
    street, nested, lines = add(
        api,
        {"a": "Straße ΟΔΟΣ İzmir"},
        {"b": [{"key": 'Say "hi" 100%', "size": 42}]},
        {"null": "x\ny", "b": None},
    )
    for text in ("STRASSE", "οδος", "izmir"):
        assert found(api, q=text) == found(api, q=text, column="a") == [street]
    for text in ('"HI"', "%", "42"):
        assert found(api, q=text) == [nested]
    assert found(api, q="x\ny", column="null") == [lines]
    for text in ("key", "\\n", "\\", "null", "{", "_"):
        assert found(api, q=text) == []
    assert found(api, q="izmir", column="b") == []


def test_rows_are_found_by_score_origin_and_time(api, names, dataset, make_config, make_evaluator, drain):
    passed = names["row"]
    failed, skipped, broken = add(api, {"output": "No"}, {"other": "x"}, {"output": "Hm"})
    drain()
    EvaluationResult.objects.filter(row=broken).update(status="error", passed=None, score=None)
    EvaluationResult.objects.filter(row=failed).update(label="curt")
    (unscored,) = add(api, {"output": "Later"})
    expected = {"passed": passed, "failed": failed, "skipped": skipped, "error": broken, "unscored": unscored}
    for outcome, row in expected.items():
        assert found(api, outcome=outcome) == found(api, outcome=outcome, config="checks") == [row]
    assert found(api, score_max=0) == found(api, label="curt") == [failed]
    assert found(api, score_min=0.5, evaluator="polite") == found(api, rule="rule") == [passed]
    assert found(api, origin="api") == [failed, skipped, broken, unscored]
    moment = Row.objects.get(pk=unscored).occurred_at.isoformat()
    assert found(api, since=moment) == [unscored]
    assert found(api, until=moment) == [passed, failed, skipped, broken]

    make_config(dataset, make_evaluator("other"), name="second")
    assert len(found(api, outcome="unscored", config="second")) == 5
    assert found(api, outcome="failed", evaluator="other") == []
    assert "evaluator" in api.refusal(422, "GET", f"{ROWS}?config=second&evaluator=polite")


def test_a_bad_search_is_refused_and_changes_nothing(api, names):
    bad = (
        "qq=x q= q=a&q=b q=%00 column=output q=a&column=no origin=x rule=no config=no evaluator=no outcome=x"
    )
    bad += " score_min=nan score_min=1&score_max=0 since=soon since=%20 outcome=unscored&label=a rule=null"
    for query in bad.split():
        api.refusal(422, "GET", f"{ROWS}?{query}")
        api.refusal(422, "POST", f"{ROWS}/delete?{query}", {"all": True})
        api.refusal(422, "POST", f"{ROWS}/update?{query}", {"all": True, "cells": {"a": 1}})
    for body in ({}, {"all": False}, {"all": True, "ids": []}):
        api.refusal(422, "POST", f"{ROWS}/delete", body)
    assert api("POST", f"{ROWS}/delete", {"ids": []}, status=200) == {"changed": 0}
    assert [row["edited"] for row in api.items(ROWS)] == [False]


def test_a_search_that_runs_out_of_time_goes_on_from_its_cursor(api, dataset, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    ids = add(api, *[{"a": "hay"}] * 450, {"a": "needle"})
    assert len(api.pages(f"{ROWS}?q=needle")) > 1
    assert found(api, q="needle") == ids[-1:]


@pytest.mark.parametrize("batch", [2, 1000])
def test_bulk_changes_reach_just_the_chosen_rows(api, dataset, make_dataset, add_outputs, monkeypatch, batch):
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", batch)
    (elsewhere,) = add_outputs(make_dataset("other"), "odd")
    ids = add_outputs(dataset, *["odd", "even"] * 3)
    change = {"all": True, "cells": {"n": 1}}
    assert api("POST", f"{ROWS}/update?q=odd", change, status=200) == {"changed": 3}
    assert api("POST", f"{ROWS}/update?q=odd", change, status=200) == {"changed": 0}
    versions = api.items(f"{ROWS}/{ids[0]}/versions")
    assert [each["cells"] for each in versions] == [{"output": "odd", "n": 1}, {"output": "odd"}]
    assert api("POST", f"{ROWS}/delete?q=odd", {"ids": [*ids[:4], elsewhere]}, status=200) == {"changed": 2}
    assert found(api) == [ids[1], *ids[3:]]
    assert Row.objects.get(pk=elsewhere).state == "current"


def test_masks_apply_to_rows_from_then_on(api, dataset):
    add(api, {"a": "ann@example.com"})
    assert api("PATCH", "/datasets/cases", {"masks": ["email"]})["masks"] == ["email"]
    add(api, {"a": "ann@example.com"})
    assert [row["cells"]["a"] for row in api.items(ROWS)] == ["ann@example.com", "[email]"]
    assert "masks.0" in api.refusal(422, "PATCH", "/datasets/cases", {"masks": ["names"]})
