import json
import random
import re
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from scipy import stats as scipy

from autopop.analysis import reports
from autopop.datasets.rows import add_rows, delete_rows, edit_row
from autopop.evaluation.evaluators import save_evaluator
from autopop.maintenance.erasure import erase_session
from autopop.models import Report, RowOrigin, Trigger
from autopop.runs import queueing
from autopop.views import comparisons
from tests.helpers.chats import chat
from tests.helpers.pages import text
from tests.helpers.uploading import started

ECHO = "def evaluate(output):\n    return output"


@pytest.fixture
def run(drain):
    def run(config, *, finish=True):
        queued = queueing.start_run(config=config, type="full", trigger=Trigger.API)
        if finish:
            drain()
        return queued

    return run


@pytest.fixture
def compare(api, owner):
    def compare(before, after):
        path = f"/runs/{after.pk}/comparisons/{before.pk}"
        url = after.get_absolute_url() + f"compare/{before.pk}/"
        return SimpleNamespace(
            path=path,
            url=url,
            figures=api("GET", path),
            rows=lambda query: api.items(f"{path}/rows?{query}"),
            ids=lambda query: [row["row_id"] for row in api.items(f"{path}/rows?{query}")],
            page=lambda query="": text(owner.get(f"{url}?{query}")),
        )

    return compare


@pytest.fixture
def old_and_new(dataset, make_config, run, compare):
    """Compares a run on each pair's first value with one on its second."""

    def make(evaluator, pairs):
        rows = [({"old": old, "new": new}, None) for old, new in pairs]
        ids = add_rows(dataset=dataset, rows=rows, origin=RowOrigin.API).row_ids
        configs = [
            make_config(dataset, (evaluator, {"output": name}), name=name, auto_run_on_append=False)
            for name in ("old", "new")
        ]
        return ids, compare(*map(run, configs))

    return make


def test_gsm8k_shows_71_against_170_and_the_rows_that_its_labels_imply(
    shared_data, dataset, make_evaluator, make_config, drain, run, compare
):
    path = shared_data / "tables/gsm8k_model_solutions.jsonl"
    started(dataset, path.read_bytes(), path.name)
    drain()
    answer, models = (
        make_evaluator("answer", "numeric_match", tolerance=0),
        ["6b_finetuning", "175b_verification"],
    )
    mappings = {model: {"output": f"{model}.solution", "expected": "ground_truth"} for model in models}
    compared = compare(*(run(make_config(dataset, (answer, mappings[name]), name=name)) for name in models))

    found = compared.figures["evaluators"]["answer"]
    assert found["passed_before"] == 71
    assert found["passed_after"] == 170
    assert found["pass_rate"]["count"] == 300
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    labels = [tuple(case[model]["is_correct"] for model in models) for case in cases]
    for change, implied in {"fixed": (False, True), "broken": (True, False)}.items():
        wanted = [
            [case[m]["solution"] for m in models]
            for case, its in zip(cases, labels, strict=True)
            if its == implied
        ]
        rows = compared.rows(f"change={change}&limit=40")
        assert [[row[side]["inputs"]["output"] for side in ("before", "after")] for row in rows] == wanted
        assert found[change] == len(wanted) > 0
    assert "71 against 170 of 300" in compared.page()


def test_the_changes_and_their_intervals_equal_scipys_paired_ones(make_evaluator, old_and_new):
    chance = random.Random(1)
    scores = [(round(chance.random(), 1), round(chance.random() ** 3, 1)) for _ in range(60)]
    verdicts = [[{"score": score, "passed": score > 0.4} for score in pair] for pair in scores]
    ids, compared = old_and_new(make_evaluator("echo", "python", code=ECHO), verdicts)

    found = compared.figures["evaluators"]["echo"]
    for figure, key in {"pass_rate": "passed", "mean": "score"}.items():
        before, after = ([float(pair[side][key]) for pair in verdicts] for side in (0, 1))
        assert found[figure]["interval"] == pytest.approx(
            scipy.ttest_rel(after, before).confidence_interval()
        )
        assert [found[figure]["before"], found[figure]["after"]] == pytest.approx(
            [sum(before) / 60, sum(after) / 60]
        )
    lower = [pk for pk, (old, new) in zip(ids, scores, strict=True) if new < old]
    assert compared.ids("change=lower") == lower
    assert found["lower"] == len(lower)
    assert compared.figures["regressions"] == ["echo"]
    assert re.search(
        r"The mean score fell by 0\.\d+ \(95% interval −0\.\d+ to −0\.\d+\)\. That is unlikely",
        compared.page(),
    )


@pytest.mark.parametrize("pair", [(True, False), ({"score": 4}, {"score": 3})])
@pytest.mark.parametrize(("changed", "steady"), [(2, 0), (5, 95), (6, 0)])
def test_a_few_changed_rows_are_not_called_worse(make_evaluator, old_and_new, pair, changed, steady):
    pairs = [pair] * changed + [(pair[0], pair[0])] * steady
    _, compared = old_and_new(make_evaluator("echo", "python", code=ECHO), pairs)
    page, is_clear = compared.page(), changed == 6
    assert (compared.figures["regressions"] == ["echo"]) == is_clear
    assert (">Worse<" in page) == is_clear
    assert ("too few rows changed to rule out chance" in page) != is_clear


def test_an_error_or_a_skip_is_neither_broken_nor_fixed(make_evaluator, old_and_new):
    pairs = [(True, False), (False, True), (True, True), (True, [1]), (None, True)]
    ids, compared = old_and_new(make_evaluator("echo", "python", code=ECHO), pairs)
    found = compared.figures["evaluators"]["echo"]
    assert found["compared"] == 3
    assert found["uncompared"] == 2
    assert found["mean"] is None
    assert found["after"]["errors"] == 1
    assert found["before"]["skipped"] == 1
    assert found["pass_rate"]["direction"] == "unclear"
    assert compared.figures["regressions"] == []
    listed = [compared.ids(f"change={change}") for change in ("broken", "fixed", "uncompared")]
    assert listed == [ids[:1], ids[1:2], ids[3:]]
    assert "Errors: 0 before, 1 after" in compared.page()


def test_labels_alone_give_the_rows_whose_label_changed(make_evaluator, old_and_new):
    pairs = [({"label": "calm"}, {"label": label}) for label in ("calm", "rude")]
    ids, compared = old_and_new(make_evaluator("echo", "python", code=ECHO), pairs)
    assert compared.figures["evaluators"]["echo"]["pass_rate"] is None
    assert compared.ids("change=relabelled") == ids[1:]
    assert "Rows with another label" in compared.page()


def test_what_only_one_run_has_is_apart_and_what_differs_is_said(
    dataset, make_evaluator, make_config, add_outputs, run, compare
):
    polite, short = make_evaluator(), make_evaluator("short", "length", max=9)
    gone, edited, _ = add_outputs(dataset, "sorry, gone", "so sorry", "sorry")
    before = run(make_config(dataset, polite, short, auto_run_on_append=False))
    delete_rows(dataset=dataset, rows=dataset.rows.filter(pk=gone))
    edit_row(dataset.rows.get(pk=edited), changes={"output": "so what"})
    added = add_outputs(dataset, "no", "never")
    save_evaluator(polite, kind="contains", settings={"text": "sorr"})
    compared = compare(before, run(make_config(dataset, polite, name="other", auto_run_on_append=False)))

    assert compared.figures["rows"] == {"shared": 2, "edited": 1, "only_before": 1, "only_after": 2}
    assert compared.figures["before"]["own_evaluators"] == ["short"]
    assert compared.figures["evaluators"]["polite"]["pass_rate"]["after"] == 0.5
    listed = [
        compared.ids(f"change={change}") for change in ("only_before", "edited", "only_after", "broken")
    ]
    assert listed == [[gone], [edited], added, [edited]]
    page = compared.page()
    for words in (
        "v1 before, v2 after",
        "Cells differ",
        "short v1</a> only in",
        "so <del>sorry</del>",
        "so <ins>what</ins>",
    ):
        assert words in page
    assert "sorry, gone" in compared.page("change=only_before")


def test_an_unfinished_run_is_said_to_be(dataset, make_config, add_outputs, run, compare):
    add_outputs(dataset, "sorry")
    config = make_config(dataset)
    compared = compare(run(config), run(config, finish=False))
    assert compared.figures["evaluators"]["polite"]["uncompared"] == 1
    assert "is unfinished, with 0 of 1 result" in compared.page()


def test_a_large_comparison_is_kept_and_the_api_never_answers_with_an_old_one(
    monkeypatch, api, dataset, make_config, make_evaluator, add_outputs, run, compare, drain
):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    ids, polite = add_outputs(dataset, *["sorry"] * 6), make_evaluator()
    config = make_config(dataset, polite)
    before = run(config)
    save_evaluator(polite, kind="contains", settings={"text": "thanks"})
    compared = compare(before, run(config, finish=False))
    assert compared.figures["evaluators"]["polite"]["broken"] == 0
    drain()
    assert "updating…" in compared.page()
    assert api("GET", compared.path)["evaluators"]["polite"]["broken"] == 6

    Report.objects.all().delete()
    for waiting in ("Working out", "Finding the rows"):
        assert waiting in compared.page()
        drain()
    assert re.findall(r'id="row-(\d+)"', compared.page()) == list(map(str, ids))
    assert "report-state" not in compared.page()
    assert api("GET", compared.path)["regressions"] == ["polite"]


def test_rows_page_both_ways_and_their_text_stays_text(monkeypatch, owner, make_evaluator, old_and_new):
    monkeypatch.setattr(comparisons, "PAGE_ROWS", 2)
    ids, compared = old_and_new(make_evaluator(), [("sorry <b>", "<script>{0}</script>")] * 5)
    assert "<script>{" not in owner.get(compared.url).text

    def follow(page, rel):
        return compared.page(re.search(f'rel="{rel}" href="\\?(.*?)#', page)[1])

    pages = [compared.page()]
    for rel in ("next", "next", "prev", "prev"):
        pages.append(follow(pages[-1], rel))
    shown = [list(map(int, re.findall(r'id="row-(\d+)"', page))) for page in pages]
    assert shown == [ids[:2], ids[2:4], ids[4:], ids[2:4], ids[:2]]
    assert 'rel="next"' not in pages[2]
    assert 'rel="prev"' not in pages[4]


def test_more_rows_take_no_more_queries(api, make_evaluator, old_and_new):
    _, compared = old_and_new(make_evaluator(), [("sorry", "no")] * 6)
    counts = set()
    for limit in (1, 6):
        with CaptureQueriesContext(connection) as queries:
            assert len(api("GET", f"{compared.path}/rows?limit={limit}")["items"]) == limit
        counts.add(len(queries))
    assert len(counts) == 1


def test_an_erased_conversation_is_gone_from_comparisons(
    source, make_rule, make_config, send, drain, run, compare
):
    config = make_config(make_rule().dataset)
    send("s1", chat("My secret", "sorry, secret"))
    drain()
    before = config.runs.get()
    edit_row(config.dataset.rows.get(), changes={"output": "a secret"})
    compared = compare(before, run(config))
    assert "secret" in compared.page()
    erase_session(source, "s1")
    assert "secret" not in compared.page() + str(compared.rows("change=broken"))


def test_bad_requests_name_their_cause(
    api,
    owner,
    other_team,
    dataset,
    make_dataset,
    make_config,
    run,
    compare,
):
    ours = run(make_config(dataset))
    elsewhere, theirs = (
        run(make_config(make_dataset("more", team=team))) for team in (dataset.team, other_team)
    )
    assert "“more”" in api.refusal(422, "GET", f"/runs/{ours.pk}/comparisons/{elsewhere.pk}")["baseline"]
    api.refusal(404, "GET", f"/runs/{ours.pk}/comparisons/{theirs.pk}")
    pages = [owner.get(f"{ours.get_absolute_url()}compare/{other.pk}/") for other in (elsewhere, theirs)]
    assert [page.status_code for page in pages] == [400, 404]
    compared = compare(ours, ours)
    for field in ("change", "evaluator", "cursor"):
        assert field in api.refusal(422, "GET", f"{compared.path}/rows?{field}=x%00")
        assert owner.get(f"{compared.url}?change=broken&evaluator=polite&{field}=x%00").status_code == 400


def test_history_and_a_runs_page_lead_to_a_comparison(owner, dataset, make_config, run, compare):
    config = make_config(dataset)
    earlier, later = run(config), run(config)
    chooser = f"{earlier.get_absolute_url()}compare/"
    for url in (earlier.get_absolute_url(), config.get_absolute_url()):
        assert f'href="{chooser}"' in owner.get(url).text
    assert f'href="{compare(earlier, later).url}"' in owner.get(chooser).text
