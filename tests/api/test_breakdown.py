import re
from html import unescape
from urllib.parse import quote

import pytest
from scipy import stats as scipy

from autopop.analysis import breakdown, reports
from autopop.datasets.rows import add_rows
from autopop.models import RowOrigin, Source
from autopop.traffic.sources import save_source
from tests.helpers.pages import text

PATH = "/datasets/cases/configs/checks/breakdown"


def turn(answer, **details):
    return [
        {"role": "user", "content": f"Why {answer}?"},
        {"role": "assistant", "content": answer, **details},
    ]


def call(name):
    return [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}]


@pytest.fixture
def add(dataset, make_config, drain):
    def add(cells, *evaluators):
        make_config(dataset, *evaluators)
        add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=RowOrigin.API)
        drain()

    return add


@pytest.fixture
def outputs(api):
    """For each group, the outputs of the rows that it opens. Their counts must be the group's."""

    def outputs(by):
        found = {}
        for group in api("GET", f"{PATH}?by={by}")["groups"]:
            rows = api.items(f"/datasets/cases/rows?{group['search']}")
            assert len(rows) == group["scored"] + group["errors"] + group["skipped"]
            assert len(api.items(f"/datasets/cases/rows?{group['search']}&outcome=failed")) == group["failed"]
            found[group["value"]] = [row["cells"].get("output") for row in rows]
        return found

    return outputs


def test_turns_are_grouped_by_their_own_messages_and_their_session(
    api, dataset, make_rule, make_config, send, drain, outputs
):
    make_rule(dataset=dataset)
    make_config(dataset)
    first = turn("a", model="small", tool_calls=call("look") + call("pay"), metadata={"step": 1})
    send(
        "s1", first + turn("b", model="large", tags=["slow"]), tags=["vip"], metadata={"org": {"plan": "pro"}}
    )
    drain()
    send("s2", turn("sorry", model="small"))
    drain()
    assert outputs("model") == {"small": ["a", "sorry"], "large": ["b"]}
    assert outputs("tool") == {"look": ["a"], "pay": ["a"], None: ["b", "sorry"]}
    assert outputs("metadata.org.plan") == {"pro": ["a", "b"], None: ["sorry"]}
    assert outputs("metadata.step") == {"1": ["a"], None: ["b", "sorry"]}
    send("s2", tags=["late"])
    assert outputs("tags") == {"vip": ["a", "b"], "slow": ["b"], "late": ["sorry"]}
    assert {"metadata.org.plan", "metadata.step", "column.input"} < set(
        api("GET", "/datasets/cases/facets")["facets"]
    )


def test_a_whole_session_counts_once_in_each_of_its_groups(
    make_dataset, make_rule, make_config, send, drain, outputs
):
    make_config(make_rule(dataset=make_dataset(mode="session")).dataset)
    send("s1", turn("a", model="small") + turn("b", model="small") + turn("c", model="large"))
    drain()
    assert outputs("model") == {"small": ["c"], "large": ["c"]}


def test_rows_with_no_conversation_are_grouped_by_their_cells(api, owner, add, outputs):
    odd, long = "<b>100%s & {id}'\n", "x" * 300
    add(
        [
            {
                "output": "a",
                "model": "(none)",
                "tags": ["x", "x", odd],
                "metadata": {odd: True},
                "Topic": long,
            },
            {
                "output": "b",
                "tool_calls": call("pay"),
                "tags": "x",
                "metadata": "no object",
                "Topic": f"{long}y",
            },
            {"tool_calls": [{"name": "pay"}, 7], "model": None, "metadata": []},
        ]
    )
    assert outputs("model") == {"(none)": ["a"], None: ["b", None]}
    assert outputs("tags") == {"x": ["a", "b"], odd: ["a"], None: [None]}
    assert outputs("tool") == {"pay": ["b", None], None: ["a"]}
    by_topic = outputs("column.Topic")
    assert by_topic.pop(None) == [None]
    assert sorted((len(topic), rows) for topic, rows in by_topic.items()) == [(200, ["a"]), (200, ["b"])]
    assert outputs(quote(f"metadata.{odd}")) == {"true": ["a"], None: ["b", None]}
    assert f"metadata.{odd}" in api("GET", "/datasets/cases/facets")["facets"]
    page = owner.get("/t/acme/datasets/cases/configs/checks/?breakdown=tags").text
    assert "<b>100%" not in page
    search = unescape(re.search(r'href="/t/acme/datasets/cases/\?([^"]*group=x)"', page)[1])
    assert owner.get(f"/t/acme/datasets/cases/?{search}").text.count('<tr id="row-') == 2
    export = api.send("GET", f"/datasets/cases/export?format=jsonl&{search}")
    assert len(export.getvalue().splitlines()) == 2


def test_the_surely_worst_come_first_and_what_is_left_out_is_said(monkeypatch, api, owner, add):
    counts = {"one": (0, 1), "good": (38, 2), "bad": (10, 30), "thin": (1, 4), None: (9, 0)}
    add({"output": o, "model": m} for m, (p, f) in counts.items() for o in ["sorry"] * p + ["no"] * f)
    groups = api("GET", PATH)["groups"]
    assert [group["value"] for group in groups] == ["bad", "thin", "good", None, "one"]
    assert groups[0]["interval"] == pytest.approx(scipy.binomtest(10, 40).proportion_ci(method="wilson"))

    monkeypatch.setattr(breakdown, "MAX_GROUPS", 1)
    capped = api("GET", PATH)
    assert [group["value"] for group in capped["groups"]] == ["bad", None]
    assert capped["groups_left_out"] == 3
    assert "Left out: 3 groups" in text(owner.get("/t/acme/datasets/cases/configs/checks/"))


def test_scores_without_verdicts_go_by_their_mean_and_errors_stay_out(api, add, make_evaluator):
    echo = make_evaluator("echo", "python", code="def evaluate(output):\n    return output")
    scores = {"high": [8, 9, 8, 9, 8], "low": [1, 2, 3, 2, 2, [0]]}
    add([{"output": score, "model": model} for model, each in scores.items() for score in each], echo)
    groups = api("GET", PATH)["groups"]
    assert [(g["value"], g["mean"], g["pass_rate"], g["errors"]) for g in groups] == [
        ("low", 2, None, 1),
        ("high", 8.4, None, 0),
    ]


def test_a_large_breakdown_follows_late_tags(
    monkeypatch, owner, dataset, make_rule, make_config, send, drain, outputs
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    make_rule(dataset=dataset)
    url = f"{make_config(dataset).get_absolute_url()}?breakdown=tags"
    send("s1", turn("a"), metadata={"plan": "pro"})
    drain()
    assert "Working out" in owner.get(url).text
    drain()
    page = owner.get(url).text
    assert all(part in page for part in ("(none)", "0% to 79.3%", 'value="metadata.plan"'))
    send("s2", turn("b"), source=save_source(Source(team=dataset.team, name="unrelated")))
    assert "updating…" not in owner.get(url).text
    send("s1", tags=["late"])
    assert "updating…" in owner.get(url).text
    assert outputs("tags") == {"late": ["a"]}


def test_a_large_breakdown_follows_a_new_runs_results(monkeypatch, api, add, drain):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    add([{"output": "thanks"}])
    api("PATCH", "/evaluators/polite", {"settings": {"text": "thanks"}})
    api("POST", "/datasets/cases/configs/checks/runs", {"type": "full"})
    assert api("GET", PATH)["groups"][0]["passed"] == 0
    drain()
    assert api("GET", PATH)["groups"][0]["passed"] == 1


def test_a_few_huge_rows_are_left_to_a_worker_too(owner, add):
    add([{"output": "x" * 3_000_000}] * 2)
    assert "Working out" in owner.get("/t/acme/datasets/cases/configs/checks/").text


def test_bad_requests_name_their_cause(api, owner, add):
    add([{"output": "a"}])
    for by in ("colour", "metadata", "metadata.", "model.x", "metadata.%00"):
        assert "metadata.KEY" in api.refusal(422, "GET", f"{PATH}?by={by}")["by"]
        assert "without" in api.refusal(422, "GET", f"/datasets/cases/rows?without={by}")
        assert owner.get(f"/t/acme/datasets/cases/configs/checks/?breakdown={by}").status_code == 400
    assert "polite" in api.refusal(422, "GET", f"{PATH}?evaluator=rude")["evaluator"]
    assert "group" in api.refusal(422, "GET", "/datasets/cases/rows?by=model")
    assert "by" in api.refusal(422, "GET", "/datasets/cases/rows?group=small")
