"""Labels' shares, trends, breakdowns and searches, as the API and the pages give them."""

import re
from collections import Counter
from datetime import timedelta
from html import unescape
from importlib import import_module
from urllib.parse import urlencode

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from autopop.analysis import reports
from autopop.datasets.append import RowInput, append
from autopop.db import clock
from autopop.maintenance import erasure, masking
from autopop.models import ConfigLabelCount, HourlyLabelCount, HourlyRollup, RowOrigin, RunLabelCount
from tests.helpers import fake_provider as fake
from tests.helpers.erasing import columns_holding
from tests.helpers.judging import JUDGE
from tests.helpers.masking import set_masks
from tests.helpers.pages import CONFIG as PAGE
from tests.helpers.pages import text

CONFIG, ROWS = "/datasets/cases/configs/checks", "/datasets/cases/rows"
ECHO = "def evaluate(input):\n    return {'label': input}"
TALK = [("refund", "sorry"), ("refund", "no"), ("refund", "never"), ("billing", "sorry"), ("other", "no")]
ODD = ["<b>a&b=c</b>", " ", "two\nlines", "100% #1?", "(none)", "failed", "مرحبا", "Case", "case", "é" * 200]


@pytest.fixture
def add(dataset, drain):
    def add(*pairs, days_ago=0):
        at = clock.now() - timedelta(days=days_ago)
        rows = [RowInput({"input": said, "output": answer}, occurred_at=at) for said, answer in pairs]
        added = append(dataset_id=dataset.pk, rows=rows, origin=RowOrigin.API)
        drain()
        return added.row_ids

    return add


@pytest.fixture
def config(dataset, make_config, make_evaluator):
    """`topic` labels each row with its input, and `polite` passes an output that says sorry."""
    return make_config(dataset, make_evaluator("topic", "python", code=ECHO), make_evaluator())


@pytest.fixture
def rows(config, add):
    return add(*TALK)


@pytest.fixture
def counts(api):
    """The counts of `topic`, once the summary, the list, the trend and the search agree on them."""

    def counts(name="topic"):
        listed = api.items(f"{CONFIG}/labels?evaluator={name}&limit=7")
        assert api("GET", f"{CONFIG}/summary")["evaluators"][name]["labels"] == listed[:10]
        for each in listed[:12]:
            search = urlencode({"label": each["label"]})
            assert len(api.items(f"{ROWS}?config=checks&evaluator={name}&{search}")) == each["count"]
            periods = api("GET", f"{CONFIG}/trend?{search}")["evaluators"][name]
            assert sum(period["labels"][0]["count"] for period in periods) == each["count"]
        return {each["label"]: each["count"] for each in listed}

    return counts


def links(page, containing):
    return [unescape(url) for url in re.findall(r'href="([^"]*)"', page.text) if containing in url]


def outputs(api, search):
    return [row["cells"]["output"] for row in api.items(f"{ROWS}?{search}")]


def test_a_config_and_its_run_give_each_labels_share(api, config, rows):
    shares = [("refund", 3, 0.6), ("billing", 1, 0.2), ("other", 1, 0.2)]
    expected = [dict(zip(("label", "count", "share"), each, strict=True)) for each in shares]
    run = f"/runs/{config.runs.get().pk}"
    for totals in (api("GET", f"{CONFIG}/summary"), api("GET", run), api("GET", f"{run}/summary")):
        assert totals["evaluators"]["topic"]["labels"] == expected
        assert totals["evaluators"]["polite"]["labels"] == []
    assert api.items(f"{run}/labels?evaluator=topic") == expected
    assert len(api.items(f"{run}/results?label=refund")) == 3
    assert b"".join(api.send("GET", f"{run}/export?format=jsonl&label=billing")).count(b"\n") == 1


def test_a_judge_with_passing_labels_shows_its_rate_and_its_labels(
    owner, dataset, provider, fake_provider, make_config, make_evaluator, add, counts
):
    fake_provider.behaviour = lambda request: fake.verdict("calm" if "sorry" in request.text else "rude")
    settings = JUDGE | {"output": "label", "labels": ["calm", "rude"], "passing_labels": ["calm"]}
    make_config(dataset, make_evaluator("tone", "llm_judge", **settings))
    add(*TALK)
    assert counts("tone") == {"rude": 3, "calm": 2}
    assert re.search(r"(?s)40% <small>pass.*>rude</a>.*>60%<", text(owner.get(f"{PAGE}/")))
    assert "fail: rude" in text(owner.get(dataset.get_absolute_url()))


def test_trends_have_each_periods_shares(api, config, add):
    add(("refund", ""), ("billing", ""), days_ago=8)
    add(*TALK)
    periods = [each for each in api("GET", f"{CONFIG}/trend")["evaluators"]["topic"] if each["scored"]]
    assert [{each["label"]: each["share"] for each in period["labels"]} for period in periods] == [
        {"refund": 0.5, "billing": 0.5, "other": 0},
        {"refund": 0.6, "billing": 0.2, "other": 0.2},
    ]
    refund = api("GET", "/overview")["labels"][0]
    assert (refund["label"], refund["share"], refund["previous_share"]) == ("refund", 0.6, 0.5)
    assert refund["series"] == [None] * 6 + [0.6]


def test_every_page_with_a_figure_links_each_share_to_its_rows(owner, config, rows):
    run = config.runs.get().get_absolute_url()
    pages = [f"{PAGE}/", f"{PAGE}/label-shares/topic", "/t/acme/datasets/cases/configs/", "/t/acme/"]
    for url in [*pages, run, f"{run}label-shares/topic", "/t/acme/runs/"]:
        page = owner.get(url)
        assert "60%" in text(page), url
        assert "— <small>pass" not in text(page)
        found = [link for link in links(page, "label=refund") if "evaluator=" in link and "by=" not in link]
        assert {len(owner.get(link).context["page"].items) for link in found} == {3}, url


def test_odd_labels_stay_text_and_find_their_rows(owner, config, add, counts):
    add(*((label, "no") for label in ODD))
    assert counts() == dict.fromkeys(ODD, 1)
    page = owner.get(f"{PAGE}/label-shares/topic")
    assert "<b>a&b" not in page.text + owner.get(f"{PAGE}/?breakdown=label.topic").text
    assert "'two\\nlines'" in text(page)
    found = links(page, "evaluator=topic&amp;label=")
    assert [len(owner.get(link).context["page"].items) for link in found] == [1] * len(ODD)


def test_hundreds_of_labels_are_listed_and_cost_no_more_queries(api, owner, config, add, counts):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            for url in (f"{PAGE}/?breakdown=tags", f"{PAGE}/label-shares/topic", "/t/acme/", "/t/acme/runs/"):
                assert owner.get(url).status_code == 200
        return len(captured)

    add(*TALK)
    queries()
    few = queries()
    add(*((f"kind {n}", "no") for n in range(295)))
    assert queries() <= few
    assert len(counts()) == 298
    assert api("GET", f"{CONFIG}/summary")["evaluators"]["topic"]["has_more_labels"]
    assert re.search(r'(?s)label-shares/topic"><i>All others.*?>97.7%<', text(owner.get(f"{PAGE}/")))


def test_rows_with_no_label_are_a_share_of_their_own(api, owner, config, add, drain):
    code = "def evaluate(input):\n    return {'score': 1, 'label': input if input == 'refund' else None}"
    api("PATCH", "/evaluators/topic", {"settings": {"code": code}})
    add(*TALK)
    page = owner.get(f"{PAGE}/")
    assert re.search(r"(?s)No label.*?>40%<", text(page))
    assert len(owner.get(links(page, "without=label.topic")[0]).context["page"].items) == 2


def test_shares_follow_edits_and_deletions_and_a_run_keeps_its_own(api, config, rows, counts, drain):
    first = config.runs.get()
    api("PATCH", f"{ROWS}/{rows[0]}", {"cells": {"output": "unread by topic"}})
    api("PATCH", f"{ROWS}/{rows[1]}", {"cells": {"input": "billing"}})
    api("DELETE", f"{ROWS}/{rows[4]}")
    assert counts() == {"refund": 2, "billing": 1}
    drain()
    assert counts() == {"refund": 2, "billing": 2}
    assert [each["count"] for each in api.items(f"/runs/{first.pk}/labels?evaluator=topic")] == [3, 1, 1]


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("/evaluators/topic", {"settings": {"code": ECHO.replace(": input", ": 'new'")}}),
        (CONFIG, {"evaluators": [{"evaluator": "topic", "column_mapping": {"input": "output"}}]}),
    ],
)
def test_labels_from_earlier_settings_are_marked_until_replaced(
    api, owner, rows, add, counts, drain, path, change
):
    api("PATCH", path, change)
    add(("refund", "new"))
    assert counts() == {"refund": 3, "billing": 1, "other": 1, "new": 1}
    page = text(owner.get(f"{PAGE}/?breakdown=label.topic"))
    assert "the commonest labels of 1 are <bdi>new</bdi> 100%." in page
    assert "5 of the 6 results of topic that make these groups are from an earlier" in page
    api("POST", f"{CONFIG}/runs", {"type": "full"})
    drain()
    assert "refund" not in counts()


def test_a_retry_adds_only_the_labels_that_were_missing(api, config, add, counts, drain):
    api("PATCH", "/evaluators/topic", {"settings": {"code": ECHO.replace(": input", ": input[5] and input")}})
    add(*TALK)
    assert counts() == {"refund": 3, "billing": 1}
    api("PATCH", "/evaluators/topic", {"settings": {"code": ECHO}})
    api("POST", f"/runs/{config.runs.get().pk}/retry")
    drain()
    for _ in ("retried", "run again"):
        assert counts() == {"refund": 3, "billing": 1, "other": 1}
        assert [each["share"] for each in api.items(f"{CONFIG}/labels?evaluator=topic")] == [0.6, 0.2, 0.2]
        api("POST", f"{CONFIG}/runs", {"type": "full"})
        drain()


def test_an_evaluator_with_only_labels_promises_no_alert(owner, rows):
    page = text(owner.get(f"{PAGE}/"))
    assert page.count("Nothing, since it gives only labels") == page.count("that chance cannot explain") == 1


@pytest.mark.parametrize(
    "second",
    [
        "and_evaluator=polit&and_outcome=failed",
        "and_evaluator=polite&and_outcome=fail",
        "and_evaluator=polite&and_outcom=failed",
        "and_evaluator=polite&and_config=check",
        "and_evaluator=polite&and_score_max=low",
        "and_evaluator=polite&and_score_max=nan",
        "and_evaluator=polite&and_label=",
        "and_evaluator=&and_outcome=failed",
        "and_evaluator=polite&and_evaluator=topic",
        "and_outcome=failed",
    ],
)
def test_a_mistake_about_the_second_evaluator_deletes_nothing(api, owner, dataset, rows, second):
    search = f"evaluator=topic&label=refund&{second}"
    api.refusal(422, "POST", f"{ROWS}/delete?{search}", {"all": True})
    for name in ("delete_rows", "erase_rows"):
        assert owner.post(f"{reverse(name, args=['acme', 'cases'])}?all=true&{search}").status_code == 400
    assert len(api.items(ROWS)) == len(TALK)


def test_a_preview_counts_only_in_its_run(api, rows, counts, drain):
    before, run = counts(), api("POST", f"{CONFIG}/runs", {"type": "preview"})
    drain()
    assert counts() == before
    assert api.items(f"/runs/{run['id']}/labels?evaluator=topic")[0]["count"] == 3


def test_a_replay_has_the_labels_of_its_own_answers(api, rows, provider, fake_provider, counts, drain):
    fake_provider.behaviour = lambda request: fake.content("fresh")
    uses = [{"evaluator": "topic", "column_mapping": {"input": "candidate.output"}}]
    api("PATCH", CONFIG, {"candidate": {"provider": "models", "model": "small"}, "evaluators": uses})
    assert counts() == {}
    assert not HourlyLabelCount.objects.exists()
    api("POST", f"{CONFIG}/runs", {"type": "full"})
    drain()
    assert counts() == {"fresh": 5}


def test_a_renamed_or_removed_evaluator_is_named_and_never_ignored(api, owner, rows, counts):
    api("PATCH", "/evaluators/topic", {"name": "subject"})
    assert counts("subject")["refund"] == 3
    assert "uses an evaluator “topic”" in text(owner.get(f"{PAGE}/?breakdown=label.topic"))
    api("PATCH", CONFIG, {"evaluators": [{"evaluator": "polite"}]})
    assert api("GET", "/overview")["labels"] == []
    assert owner.get(f"{PAGE}/label-shares/subject").status_code == 404
    assert "by" in api.refusal(422, "GET", f"{CONFIG}/breakdown?by=label.subject")
    for search in ("without=label.subject", "and_evaluator=subject&and_outcome=unscored"):
        api.refusal(422, "POST", f"{ROWS}/delete?{search}", {"all": True})


def test_erasure_reaches_every_count(api, owner, dataset, config, rows, add, counts, monkeypatch):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    ids = add(("zebra", "no"), ("zebra crossing", "no"))
    api("DELETE", f"{ROWS}/{ids[1]}")
    api("GET", f"{CONFIG}/breakdown?evaluator=topic&by=label.topic")
    assert {"RunLabelCount.label", "ConfigLabelCount.label", "Report.figures"} < set(columns_holding("zebra"))
    erasure.erase_rows(dataset=dataset, rows=dataset.rows.filter(pk__in=[*ids, rows[0]]))
    assert columns_holding("zebra") == []
    assert counts() == {"refund": 2, "billing": 1, "other": 1}


def test_masking_moves_the_counts_of_a_label_that_it_changes(api, dataset, config, add, counts, drain):
    api(
        "PATCH",
        "/evaluators/topic",
        {"settings": {"code": ECHO.replace("input}", "input + '@example.com'}")}},
    )
    add(("ann", ""), ("bob", ""))
    masking.start(set_masks(dataset, "email"))
    drain()
    assert list(counts().values()) == [2]
    assert [each.count for each in RunLabelCount.objects.all()] == [2]
    assert columns_holding("ann@") == []


def test_an_upgrade_counts_the_labels_that_were_stored(api, rows, add, drain):
    def stored():
        tables = (RunLabelCount, ConfigLabelCount, HourlyLabelCount)
        return [Counter(each[1:] for each in table.objects.values_list()) for table in tables]

    api("PATCH", "/evaluators/topic", {"settings": {"code": ECHO.replace(": input", ": input[0]")}})
    api("PATCH", f"{ROWS}/{rows[0]}", {"cells": {"input": "billing"}})
    add(("refund", ""), days_ago=3)
    kept = stored()
    for table in (HourlyRollup, RunLabelCount, ConfigLabelCount, HourlyLabelCount):
        table.objects.all().delete()
    with connection.schema_editor() as editor:
        import_module("autopop.migrations.0006_corrections").recount_rollups(apps, editor)
    assert stored() == kept


def test_one_evaluator_is_broken_down_by_anothers_label(api, rows):
    groups = api("GET", f"{CONFIG}/breakdown?evaluator=polite&by=label.topic")["groups"]
    assert {each["value"]: (each["passed"], each["failed"]) for each in groups} == {
        "refund": (1, 2),
        "billing": (1, 0),
        "other": (0, 1),
    }
    search = next(each["search"] for each in groups if each["value"] == "refund")
    assert outputs(api, f"{search}&outcome=failed") == ["no", "never"]
    offered = api("GET", "/datasets/cases/facets")["facets"]
    assert offered[-3:] == ["label.topic", "outcome.topic", "outcome.polite"]


def test_a_label_evaluators_groups_have_their_own_shares(api, owner, rows):
    groups = api("GET", f"{CONFIG}/breakdown?evaluator=topic&by=outcome.polite")["groups"]
    assert {
        group["value"]: [(each["label"], each["share"]) for each in group["labels"]] for group in groups
    } == {
        "failed": [("refund", 2 / 3), ("other", 1 / 3)],
        "passed": [("billing", 0.5), ("refund", 0.5)],
    }
    page = owner.get(f"{PAGE}/?of=topic&breakdown=outcome.polite")
    assert "The largest first" in text(page)
    assert len(owner.get(links(page, "group=failed&amp;label=refund")[0]).context["page"].items) == 2


def test_a_kept_breakdown_follows_the_other_configs_results(
    api, dataset, make_config, make_evaluator, add, drain, monkeypatch
):
    def groups():
        found = api("GET", f"{CONFIG}/breakdown?by=label.topic")["groups"]
        return {each["value"]: len(outputs(api, each["search"])) for each in found if each["scored"]}

    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    topic = make_evaluator("topic", "python", code=ECHO)
    make_config(dataset)
    make_config(dataset, topic, name="topics", auto_run_on_append=False)
    add(*TALK)
    assert groups() == {None: 5}
    api("POST", "/datasets/cases/configs/topics/runs", {"type": "full"})
    drain()
    assert groups() == {"refund": 3, "billing": 1, "other": 1}
    make_config(dataset, topic, name="again")
    assert "label.topics/topic" in api.refusal(422, "GET", f"{CONFIG}/breakdown?by=label.topic")["by"]
    assert len(api("GET", f"{CONFIG}/breakdown?by=label.topics/topic")["groups"]) == 3


def test_rows_are_searched_exported_and_changed_by_two_evaluators(api, owner, dataset, rows):
    search = "evaluator=topic&label=refund&and_evaluator=polite&and_outcome=failed"
    assert outputs(api, search) == ["no", "never"]
    assert outputs(api, "evaluator=polite&score_min=1&and_evaluator=topic&and_label=billing") == ["sorry"]
    assert len(owner.get(f"{dataset.get_absolute_url()}?{search}").context["page"].items) == 2
    assert b"".join(api.send("GET", f"/datasets/cases/export?format=jsonl&{search}")).count(b"\n") == 2
    assert api("POST", f"{ROWS}/delete?{search}", {"all": True}, status=200) == {"changed": 2}
    assert outputs(api, "label=refund") == ["sorry"]


def test_the_second_evaluator_is_read_in_the_searchs_config(api, team, dataset, config, make_config, add):
    make_config(dataset, (team.evaluators.get(name="polite"), {"output": "input"}), name="of-input")
    add(*TALK)
    search = "config=checks&label=refund&and_evaluator=polite&and_outcome=failed"
    assert outputs(api, search) == ["no", "never"]
    assert outputs(api, f"{search}&and_config=of-input") == ["sorry", "no", "never"]


@pytest.mark.parametrize(
    ("path", "field"),
    [
        (f"{ROWS}?and_outcome=failed", "and_evaluator"),
        (f"{ROWS}?and_evaluator=absent", "and_evaluator"),
        (f"{ROWS}?and_evaluator=topic&and_outcome=unscored&and_label=a", "and_outcome"),
        (f"{ROWS}?and_evaluator=topic&and_score_min=2&and_score_max=1", "and_score_max"),
        (f"{ROWS}?by=label.absent&group=a", "by"),
        (f"{CONFIG}/labels", "evaluator"),
        (f"{CONFIG}/trend?label=%00", "label"),
    ],
)
def test_a_bad_request_names_its_cause(api, config, path, field):
    assert list(api.refusal(422, "GET", path)) == [field]
