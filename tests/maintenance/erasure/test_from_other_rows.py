"""Erased text that a rule had copied into other people's rows."""

import pytest
from django.db import transaction

from autopop.analysis.summaries import summary
from autopop.datasets.manage import save_dataset
from autopop.db import clock
from autopop.maintenance import retention
from autopop.maintenance.erasure import erase_session, erase_user
from autopop.models import EvaluationResult, Row, Session, Source
from autopop.rules import backfills
from autopop.rules.editing import save_rule
from autopop.runs import commits
from autopop.traffic.sources import save_source
from tests.helpers import fake_provider as fake
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding
from tests.helpers.spans import call, post, trace

ANN = "zebra@example.com"
FEEDBACK = [{"comment": "Zebra says no", "user": ANN}, {"comment": "Fine by me", "user": "bob"}]
MAPPING = {"output": "output", "all": "feedback", "first": "feedback.0.comment", "said": "feedback[].comment"}


@pytest.fixture
def judge(provider, fake_provider, make_evaluator):
    fake_provider.behaviour = lambda request: fake.verdict(True, reason=request.text)
    return make_evaluator("judge", "llm_judge", provider="models", model="small", prompt="{{ output }}?")


@pytest.mark.parametrize("masks", [[], ["email"]])
def test_their_feedback_leaves_other_rows_and_the_rest_stays(team, make_rule, send, drain, masks):
    dataset = make_rule(mapping=MAPPING).dataset
    dataset.masks = masks
    save_dataset(dataset)
    send("s", chat("q", "a"), user="bob", feedback=FEEDBACK)
    drain()
    erase_user(team, ANN)
    left = {"output": "a", "all": FEEDBACK[1:], "first": None, "said": ["Fine by me"]}
    assert dataset.current_rows().get().version.cells == left


@pytest.mark.parametrize("then", ["nothing", "a new comment", "a new mapping", "retention"])
@pytest.mark.parametrize("path", ["feedback", "feedback.0.comment", "to_string(feedback)"])
def test_nothing_keeps_their_feedback(team, source, make_rule, make_config, judge, send, drain, path, then):
    rule = make_rule(mapping={"output": path})
    make_config(rule.dataset, judge)
    send("s", chat("q", "a"), user="bob", feedback=FEEDBACK)
    drain()
    if then == "a new comment":
        send("s", feedback=[{"comment": "Now yes", "user": ANN}])
    elif then == "a new mapping":
        rule.mapping = {}
        send("s", chat("q", "again"), source=save_rule(rule).source)
    elif then == "retention":
        with transaction.atomic():
            retention.delete_sessions(source, source.sessions.all())
    drain()
    assert "Call.prompt" in columns_holding("zebra")
    erase_user(team, ANN)
    drain()
    assert columns_holding("zebra") == []


def test_a_label_that_rewords_their_feedback_goes(team, make_rule, make_config, make_evaluator, send, drain):
    dataset = make_rule(mapping={"output": "feedback.0.comment"}).dataset
    code = "def evaluate(output):\n    return {'label': 'about ' + output[:5]}"
    make_config(dataset, make_evaluator("topic", "python", code=code))
    send("s", chat("q", "a"), user="bob", feedback=FEEDBACK)
    drain()
    assert "HourlyLabelCount.label" in columns_holding("zebra")
    erase_user(team, ANN)
    assert columns_holding("zebra") == []


def test_a_row_that_lost_feedback_is_scored_again_and_still_refreshed(
    team, make_rule, make_config, make_evaluator, send, drain
):
    rule = make_rule(mapping={"output": "feedback[].comment", "answer": "output"})
    config = make_config(rule.dataset, make_evaluator(text="says no"))
    send("s", chat("q", "a"), feedback=FEEDBACK)
    drain()
    erase_user(team, ANN)
    drain()
    assert [rollup.pass_rate for rollup in summary(config).evaluators.values()] == [0]
    send("s", chat("q", "again"))
    drain()
    assert cells(rule.dataset, "answer") == ["again"]


@pytest.mark.parametrize("question", ["u:zebra", "u:zebra" + " and more" * 300])
@pytest.mark.parametrize("mode", ["message", "session"])
def test_what_a_trace_left_in_its_former_sessions_rows_goes(
    source, make_rule, make_dataset, make_config, judge, drain, mode, question
):
    rule, picked = make_rule(mode), make_dataset("picked", mode)
    make_config(rule.dataset, judge)
    post(source, call(["u:0"], "a:0", session_id="a"))
    named = {"session_id": "a"}
    root, child = trace(
        (None, "agent", [question], ["a:Hello zebra"]), (0, "model", [question], ["a:Hello zebra"], named)
    )
    post(source, [child])
    post(source, call(["u:2"], "a:2", session_id="a"))
    backfills.pick(dataset=picked, source=source)
    drain(after=60)
    assert "RowVersion.cells" in columns_holding("zebra")
    post(source, [root])
    drain(after=60)
    erase_session(source, "s")
    assert columns_holding("zebra") == []
    assert cells(rule.dataset)[-1] == "2"
    assert Row.objects.filter(dataset=picked, is_erased=False).exists()


def test_a_verdict_that_never_saw_their_feedback_keeps_its_reason(
    team, make_rule, make_config, judge, send, drain
):
    make_config(make_rule(mapping=MAPPING).dataset, judge)
    send("s", chat("q", "a"), feedback=FEEDBACK)
    drain()
    before = list(EvaluationResult.objects.values("reason", "call__prompt", "is_latest"))
    erase_user(team, ANN)
    drain()
    assert list(EvaluationResult.objects.values("reason", "call__prompt", "is_latest")) == before


@pytest.mark.parametrize("way", ["again", "to a later source", "with its time", "with its session's time"])
def test_their_feedback_on_another_session_stays_out_when_it_is_resent(team, source, send, way):
    send("s", chat("q", "a"), user="bob", feedback=FEEDBACK)
    before = clock.now()
    erase_user(team, ANN)
    resent = {
        "again": {"session_id": "s"},
        "to a later source": {"session_id": "s", "source": save_source(Source(team=team, name="later"))},
        "with its time": {
            "session_id": "t",
            "feedback": [each | {"created_at": before} for each in FEEDBACK],
        },
        "with its session's time": {"session_id": "t", "started_at": before},
    }[way]
    send(**{"messages": chat("q", "a"), "user": "bob", "feedback": FEEDBACK} | resent)
    assert columns_holding("zebra") == []
    assert {entry["user"] for each in Session.objects.all() for entry in each.feedback} == {"bob"}


def test_feedback_that_they_give_after_the_erasure_is_stored(team, send, pass_time):
    send("old", chat("q", "a"), user="bob", feedback=FEEDBACK)
    erase_user(team, ANN)
    pass_time(60)
    send("old", feedback=[{"comment": "Later", "user": ANN, "created_at": clock.now()}])
    send("new", chat("q", "a"), feedback=[{"comment": "Later", "user": ANN}])
    assert [each.feedback[-1]["comment"] for each in Session.objects.all()] == ["Later", "Later"]


def test_a_call_in_flight_keeps_no_erased_feedback(
    team, make_rule, make_config, judge, send, drain, monkeypatch
):
    make_config(make_rule(mapping={"output": "feedback"}).dataset, judge)
    save_calls, after_erasure = commits.save_calls, []

    def erase_first(job, calls):
        if calls and not after_erasure:
            erase_user(team, ANN)
            after_erasure.append(columns_holding("zebra"))
        return save_calls(job, calls)

    monkeypatch.setattr(commits, "save_calls", erase_first)
    send("s", chat("q", "a"), user="bob", feedback=FEEDBACK)
    drain()
    assert after_erasure == [[]]
    assert columns_holding("zebra") == []
