"""What each row stands for, and summaries that are weighted by it."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from autopop.analysis import reports
from autopop.datasets import rows
from autopop.maintenance import retention
from autopop.models import EvaluationResult, Rule, SkippedItem
from tests.helpers.chats import chat
from tests.helpers.pages import text

ROWS, WEIGHTED = "/datasets/cases/rows", "/datasets/cases/configs/checks/weighted-summary"
PAGE = "/t/acme/datasets/cases/"
CONFIG = f"{PAGE}configs/checks/"
SKIPPING = {"skip_duplicates": True, "mapping": {"input": "input", "output": "output"}}


@pytest.fixture(params=["message", "session"])
def dataset(request, make_dataset):
    return make_dataset(mode=request.param)


@pytest.fixture
def add_rule(dataset, make_rule):
    mapping = (
        SKIPPING["mapping"]
        if dataset.mode == "message"
        else {"input": "messages.0.content", "output": "messages.1.content"}
    )
    return lambda name="rule", **settings: make_rule(
        dataset.mode, dataset=dataset, name=name, **SKIPPING | {"mapping": mapping} | settings
    )


@pytest.fixture
def greeting(dataset, add_rule, make_config, send, drain):
    """Two rules both read nine greetings that pass and a complaint that fails. Gives the first row."""
    add_rule()
    add_rule("second")
    make_config(dataset)
    for number in range(9):
        send(f"hi-{number}", chat("Hi", "So sorry."))
    send("complaint", chat("It is broken.", "No."))
    drain()
    return dataset.current_rows().first()


def weights(api, query=""):
    return [row["stands_for"] for row in api.items(ROWS + query)]


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "by a worker"])
def test_a_row_stands_for_its_repeats_once_each(
    greeting, dataset, api, owner, drain, monkeypatch, most_inline
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    assert SkippedItem.objects.count() == 16
    assert ("Counting…" in owner.get(PAGE).text) == (not most_inline)
    owner.get(greeting.get_absolute_url())
    drain()
    assert f'{greeting.get_absolute_url()}skipped">9</a>' in owner.get(PAGE).text
    assert f">9 {dataset.item_noun}s</a>" in owner.get(greeting.get_absolute_url()).text
    assert weights(api) == [9, 1]
    assert api("GET", f"{ROWS}/{greeting.pk}")["stands_for"] == 9
    pages = api.pages(f"{ROWS}/{greeting.pk}/skipped?limit=5")
    assert [item["session_id"] for page in pages for item in page] == [f"hi-{n}" for n in range(1, 9)]
    assert text(owner.get(f"{greeting.get_absolute_url()}skipped")).count(">Hi</span>") == 8


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "by a worker"])
def test_the_page_says_which_rate_it_shows(greeting, api, owner, send, drain, monkeypatch, most_inline):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    plain = text(owner.get(CONFIG))
    assert "Each row counts once" in plain
    assert "50% <small>pass" in plain
    owner.get(f"{CONFIG}?weighted=true")
    drain()
    weighted = text(owner.get(f"{CONFIG}?weighted=true"))
    assert "90% <small>pass, weighted" in weighted
    assert "Even these rates" not in weighted
    send("again", chat("It is broken.", "No."))
    drain()
    found = api("GET", WEIGHTED)
    assert (found["rows"], found["stands_for"], found["caveats"]) == (2, 11, [])
    assert found["evaluators"]["polite"]["pass_rate"] == found["evaluators"]["polite"]["mean"] == 9 / 11


def test_labels_are_weighted_and_what_has_no_score_is_counted_apart(
    greeting, dataset, api, owner, add_outputs
):
    EvaluationResult.objects.filter(row=greeting).update(passed=None, score=None, label="greeting")
    EvaluationResult.objects.exclude(row=greeting).update(passed=None, score=None, status="error")
    add_outputs(dataset, "Not scored yet")
    totals = api("GET", WEIGHTED)["evaluators"]["polite"]
    assert (totals["scored"], totals["errors"], totals["unscored"], totals["pass_rate"]) == (9, 1, 1, None)
    assert totals["labels"] == [{"label": "greeting", "count": 9, "share": 1}]
    page = text(owner.get(f"{CONFIG}?weighted=true"))
    assert f"Left out: 2 {dataset.item_noun}s" in page
    assert f'title="9 {dataset.item_noun}s"' in page


def test_sampling_and_caps_are_named(greeting, api, owner):
    Rule.objects.filter(name="rule").update(sample_rate=0.25)
    Rule.objects.filter(name="second").update(max_per_group={"by": "topic", "rows": 5})
    caveats = api("GET", WEIGHTED)["caveats"]
    assert ("sample of 25%" in caveats[0], "at most 5 rows for each group" in caveats[1]) == (True, True)
    assert f"not production's.</b> {' '.join(caveats)}" in text(owner.get(f"{CONFIG}?weighted=true"))


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "kept"])
def test_a_repeat_that_is_added_or_erased_no_longer_counts(greeting, api, drain, monkeypatch, most_inline):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    assert weights(api) == [9, 1]
    api("POST", "/datasets/cases/picks", {"source": "bot", "sessions": ["hi-1"]}, status=202)
    drain()
    assert weights(api) == [8, 1, 1]
    assert api("GET", WEIGHTED)["stands_for"] == 10
    api("POST", "/sources/bot/erasures", {"session": "hi-2"}, status=200)
    api("DELETE", "/datasets/cases/rules/rule")
    assert weights(api) == [7, 1, 1]
    assert api("GET", WEIGHTED)["stands_for"] == 9


@pytest.mark.parametrize("most_inline", [5000, 0], ids=["at once", "kept"])
@pytest.mark.parametrize(
    "edit",
    [{"skip_duplicates": False}, {"filter": "input__contains=broken"}, {"sample_rate": 0.5}, None],
    ids=str,
)
def test_editing_or_deleting_a_rule_changes_no_weight(
    greeting, api, owner, drain, monkeypatch, edit, most_inline
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", most_inline)
    for name in ("rule", "second"):
        api("PATCH" if edit else "DELETE", f"/datasets/cases/rules/{name}", edit)
    rows.edit_row(greeting, changes={"expected": "Hello"})
    drain()
    assert weights(api) == [9, 1]
    found = api("GET", WEIGHTED)
    assert found["evaluators"]["polite"]["pass_rate"] == 0.9
    assert "before a rule was edited" in found["caveats"][-1]
    assert "Each row counts once" in owner.get(CONFIG).text
    assert [each["rule"] for each in api.items(f"{ROWS}/{greeting.pk}/skipped")] == [None] * 8
    assert owner.get(f"{greeting.get_absolute_url()}skipped").status_code == 200
    api("DELETE", f"{ROWS}/{greeting.pk}")
    drain()
    assert (weights(api), SkippedItem.objects.count()) == ([1], 0)


def test_a_backfill_replaces_earlier_decisions_and_loses_none_meanwhile(greeting, api, drain):
    api("DELETE", "/datasets/cases/rules/second")
    api("POST", "/datasets/cases/rules/rule/backfill", status=202)
    assert weights(api) == [9, 1]
    drain()
    assert (weights(api), SkippedItem.objects.count()) == ([9, 1], 8)
    assert api("GET", WEIGHTED)["caveats"] == []


def test_retention_takes_repeats_away_and_the_summary_says_so(greeting, dataset, api, drain):
    api("PATCH", "/sources/bot", {"retention_days": 1})
    assert "keeps conversations for 1 day" in api("GET", WEIGHTED)["caveats"][0]
    api("DELETE", "/datasets/cases/rules/second")
    drain(2 * 24 * 3600)
    retention.sweep()
    drain()
    assert (weights(api), SkippedItem.objects.count()) == ([1, 1], 0)


def test_the_plain_summary_reads_no_skipped_item(greeting, owner):
    with CaptureQueriesContext(connection) as queries:
        assert "Each row counts once" in owner.get(CONFIG).text
    assert not [query for query in queries if "autopop_skippeditem" in query["sql"]]


def test_the_repeats_of_a_deleted_row_pass_to_the_next(greeting, api, drain):
    api("POST", "/datasets/cases/snapshots", {"name": "v1"})
    api("DELETE", f"{ROWS}/{greeting.pk}")
    assert api("GET", WEIGHTED)["stands_for"] == 1
    drain()
    assert weights(api) == [1, 8]
    assert weights(api, "?snapshot=v1") == [None, None]


def test_a_dataset_that_skips_nothing_shows_and_reads_no_weights(
    dataset, add_rule, make_config, send, drain, api, owner
):
    add_rule(skip_duplicates=False)
    make_config(dataset)
    send("hi", chat("Hi", "So sorry."))
    drain()
    row = dataset.rows.get()
    with CaptureQueriesContext(connection) as queries:
        pages = [owner.get(url).text for url in (PAGE, row.get_absolute_url(), f"{CONFIG}?weighted=true")]
        assert weights(api) == [api("GET", f"{ROWS}/{row.pk}")["stands_for"]] == [1]
    assert not [page for page in pages if "Stands for" in page or 'id="weighting"' in page]
    assert not [query for query in queries if "autopop_skippeditem" in query["sql"]]


def test_a_similar_conversation_counts_and_one_of_a_full_group_does_not(
    dataset, add_rule, make_config, send, drain, api, owner
):
    similar, cap = {"columns": ["input"], "threshold": 1}, {"by": "tags", "rows": 1}
    add_rule(skip_duplicates=False, skip_similar=similar, max_per_group=cap)
    make_config(dataset)
    send("first", chat("Hi", "So sorry."), tags=["a"])
    send("capped", chat("Where is it?", "No."), tags=["a"])
    drain()
    page = text(owner.get(f"{CONFIG}?weighted=true"))
    assert "1 row stands for 1 " in page
    assert "keeps at most 1 row for each group" in page
    send("similar", chat("hi!", "No."), tags=["a"])
    drain()
    assert weights(api) == [2]
    row = dataset.rows.get()
    assert [(each["session_id"], each["similarity"]) for each in api.items(f"{ROWS}/{row.pk}/skipped")] == [
        ("similar", 1)
    ]
    assert "Similar, 1.000" in owner.get(f"{row.get_absolute_url()}skipped").text
