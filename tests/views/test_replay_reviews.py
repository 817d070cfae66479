"""Where reviews, comparisons and replays meet."""

import re

import pytest

from autopop import replay_marks
from autopop.analysis import reports
from autopop.datasets.rows import add_rows, edit_row
from autopop.maintenance.erasure import erase_session
from autopop.models import Review
from autopop.reviews import agreement, queues, scopes
from autopop.runs import queueing
from tests.helpers.chats import chat
from tests.helpers.fake_provider import content, status
from tests.helpers.pages import CONFIG, text

CANDIDATE = {"provider": "models", "model": "next"}
REVIEWS = "/datasets/cases/reviews"


@pytest.fixture
def config(dataset, make_config, provider):
    return make_config(dataset, candidate=CANDIDATE, auto_run_on_append=False)


@pytest.fixture
def row(dataset):
    return add_rows(dataset=dataset, rows=[({"input": "Hi", "output": "Old"}, None)], origin="api").row_ids[0]


@pytest.fixture
def run(fake_provider, drain):
    def run(config, answer="Fresh"):
        fake_provider.behaviour = answer if callable(answer) else lambda request: content(answer)
        started = queueing.start_run(config=config, type="full", trigger="manual")
        drain()
        return started

    return run


def figures(config):
    found = agreement.of_config(config.pk)["polite"]
    return found.versions[0].reviewed, found.outdated


def test_a_verdict_on_an_old_runs_row_leaves_the_one_on_the_present_row(
    rows, dataset, owner, open_row, post, drain
):
    config = dataset.configs.get()
    old = config.runs.get()
    edit_row(dataset.rows.get(pk=rows[1]), changes={"output": "sorry now"})
    drain()
    post(open_row(rows[1]), pick="passed:true")
    page = owner.get(f"{CONFIG}/review/polite?rows={rows[1]}&run={old.pk}")
    post(post(page, pick="passed:true"), pick="passed:false")
    assert list(Review.objects.order_by("row_version").values_list("passed", flat=True)) == [False, True]
    assert figures(config) == (1, 0)


def test_a_replay_that_ends_while_its_row_is_open_loses_no_verdict(config, row, run, open_row, post):
    first = run(config, "First")
    page = post(open_row(row), pick="passed:true")
    run(config, "Second")
    page = post(page, note="Kind")
    assert list(Review.objects.values_list("replay", "passed", "note")) == [(first.pk, True, "Kind")]
    assert "changed while you read it" in page.text
    assert "changed while you read it" not in post(page, pick="passed:false").text


def test_writing_an_expected_answer_that_a_replay_reads_is_no_error(
    dataset, make_config, make_evaluator, provider, row, run, open_row, post
):
    same = make_evaluator(
        "polite", "python", code="def evaluate(output, expected):\n    return output == expected"
    )
    use = same, {"output": "candidate.output", "expected": "expected"}
    run(make_config(dataset, use, candidate=CANDIDATE, auto_run_on_append=False))
    page = post(open_row(row), pick="passed:false", expected="Better").text
    assert "needs a new replay" in page
    assert ("changed while you read it" in page) is False
    assert dataset.rows.get().version.cells["expected"] == "Better"
    assert Review.objects.get().passed is False


def test_only_a_replays_own_reviews_can_be_outdated(config, row, run, dataset, make_config, api):
    evaluator = config.evaluators.get().evaluator
    other = make_config(dataset, evaluator, name="other", candidate=CANDIDATE, auto_run_on_append=False)
    run(config, "Ours")
    run(other, "Theirs")
    review = {"row": row, "evaluator": "polite", "passed": True}
    api("POST", REVIEWS, {"reviews": [review, review | {"config": "other"}]})
    assert figures(config) == (0, 0)
    assert figures(other) == (1, 0)
    run(other, "Changed")
    assert figures(config) == (0, 0)
    assert figures(other) == (0, 1)


def test_a_row_that_the_candidate_did_not_answer_is_in_no_queue(config, row, run, dataset):
    add_rows(dataset=dataset, rows=[({"input": "Bad"}, None), ({"output": "No input"}, None)], origin="api")
    done = run(config, lambda request: status(400) if "Bad" in request.text else content("Fresh"))
    assert done.results.count() == 3
    for found in (scopes.of_config(config), scopes.of_run(done)):
        assert queues.pick_round(found["polite"], "random", size=10)[0] == [row]


def test_a_drafts_new_input_reads_the_fresh_answer(
    dataset, make_evaluator, make_config, provider, run, api, submit
):
    cells = {"input": "Hi", "output": "Old", "tool_calls": [{"name": "find"}]}
    (row,) = add_rows(dataset=dataset, rows=[(cells, None)], origin="api").row_ids
    evaluator = make_evaluator("polite", "python", code="def evaluate(output):\n    return False")
    config = make_config(dataset, evaluator, candidate=CANDIDATE, auto_run_on_append=False)
    run(config)
    api(
        "POST",
        REVIEWS,
        {"reviews": [{"row": row, "evaluator": "polite", "config": "checks", "passed": True}]},
    )
    code = "def evaluate(output, tool_calls):\n    return not tool_calls"
    body = {"evaluator": "polite", "settings": {"code": code}}
    assert api("POST", "/datasets/cases/configs/checks/agreement/trials", body, status=200)["fixed"] == 1
    page = submit("/t/acme/evaluators/polite/edit", {"settings.code": code, "test": config.pk})
    assert "nearer to the reviews on 1 row" in page.text


def test_two_replays_are_compared_and_reviewed_until_their_row_is_erased(
    config, dataset, source, make_rule, send, drain, run, owner, post, api
):
    make_rule(dataset=dataset)
    send("s1", chat("Hi", "Recorded"))
    drain()
    before, after = run(config, "A secret, sorry"), run(config, "A secret, friend")
    review = f"{CONFIG}/review/polite?run={before.pk}&rows={dataset.rows.get().pk}"
    assert "You agree" in post(owner.get(review), pick="passed:true", note="No secret").text

    def shown():
        pages = [f"{after.get_absolute_url()}compare/{before.pk}/", review, f"{CONFIG}/agreement/polite"]
        listed = api.items(f"/runs/{after.pk}/comparisons/{before.pk}/rows") + api.items(REVIEWS)
        return "".join(text(owner.get(page)) for page in pages) + str(listed)

    assert re.findall("<(?:del|ins)>(sorry|friend)", shown()) == ["sorry", "friend"]
    erase_session(source, "s1")
    assert "secret" not in shown()


def test_the_api_reuses_kept_agreement_until_it_is_out_of_date(rows, api, monkeypatch):
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 1)
    worked_out, work_out = [], agreement.reviewed_rows
    monkeypatch.setattr(agreement, "reviewed_rows", lambda scope: worked_out.append(1) or work_out(scope))

    def accuracy():
        return api("GET", "/datasets/cases/configs/checks/agreement")["evaluators"]["polite"]["accuracy"]

    for times, passed in enumerate([True, False], 1):
        api("POST", REVIEWS, {"reviews": [{"row": rows[0], "evaluator": "polite", "passed": passed}]})
        assert accuracy() == passed
        assert accuracy() == passed
        assert len(worked_out) == times


def test_only_a_whole_mark_keeps_a_session_from_rules_and_its_page_says_so(
    dataset, source, make_rule, send, drain, owner
):
    make_rule(dataset=dataset)
    alike, marked = "autopop-replay-demo", replay_marks.new_mark(7)[0]
    for name in (alike, marked):
        send(name, chat("Hi", name))
    drain()
    assert dataset.rows.get().session.external_id == alike
    pages = {each.external_id: owner.get(each.get_absolute_url()).text for each in source.sessions.all()}
    assert [name for name, page in pages.items() if "record of a replay" in page] == [marked]
