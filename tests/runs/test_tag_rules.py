import pytest

from autopop import limits
from autopop.db import clock
from autopop.db.queue import RUN_JOB, START_DUE_RUNS
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.evaluation.evaluators import save_evaluator
from autopop.models import EvaluationConfig, Session
from autopop.monitoring.metrics import rule_lag
from autopop.runs import execution
from autopop.runs.queueing import start_run
from tests.helpers.chats import chat


@pytest.fixture
def tag_failures(make_rule, make_config, make_evaluator, drain):
    """Scores what a rule has collected, days later, and stops before the rule reads the new tags."""
    dataset = make_rule("session").dataset

    def run():
        drain()
        drain(after=3 * 24 * 3600)
        config = make_config(dataset, (make_evaluator(), None, [{"when": "failed", "tag": "look"}]))
        start_run(config=config, type="full", trigger="manual")
        drain(only=[START_DUE_RUNS, RUN_JOB])
        return dict(Session.objects.values_list("external_id", "tags"))

    return run


def test_a_session_with_no_room_for_a_tag_keeps_none_from_the_others(tag_failures, send, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100)
    send("full", chat("q", "No."), metadata={"x": "a" * 90})
    send("other", chat("q", "No."))
    assert tag_failures() == {"full": [], "other": ["look"]}


def test_a_tag_is_not_traffic_and_does_not_make_a_rule_late(tag_failures, send, source):
    send("s", chat("q", "No."))
    source.refresh_from_db()
    received_at = source.last_received_at
    assert tag_failures() == {"s": ["look"]}
    source.refresh_from_db()
    assert source.last_received_at == received_at
    assert 0 < rule_lag(clock.now()) < 3600


@pytest.fixture
def tagged(make_rule, make_config, make_evaluator, drain):
    """Gives the tags of the one session, whose turns are scored as they come."""
    rules = [{"when": "failed", "tag": "look"}, {"when": "passed", "tag": "fine"}]
    make_config(make_rule().dataset, (make_evaluator(), None, rules))

    def tags():
        drain()
        return set(Session.objects.get().tags)

    return tags


def test_a_tag_goes_when_its_result_has_become_a_pass(tagged, send):
    send("s", chat("q", "No."))
    assert tagged() == {"look"}
    send("s", chat("q", "So sorry."))
    assert tagged() == {"fine"}


def test_a_tag_stays_while_another_turn_still_fails(tagged, send):
    send("s", chat("q", "No.", "r", "Never."))
    assert tagged() == {"look"}
    send("s", chat("q", "No.", "r", "So sorry."))
    assert tagged() == {"look", "fine"}


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_tag_that_the_client_sent_too_stays(when, tagged, send):
    send("s", chat("q", "No."), tags=["look"] if when == "before" else [])
    tagged()
    send("s", chat("q", "So sorry."), tags=["look"] if when == "after" else [])
    assert tagged() == {"look", "fine"}


def test_a_slower_run_of_an_earlier_version_changes_no_tag(tagged, send, team, drain):
    send("s", chat("q", "No."))
    tagged()
    config = EvaluationConfig.objects.get()
    start_run(config=config, type="full", trigger="manual")
    save_evaluator(team.evaluators.get(), kind="contains", settings={"text": "No"})
    later = start_run(config=config, type="full", trigger="manual")
    execution.run_job(job_id=later.jobs.get().pk)
    assert tagged() == {"fine"}


def test_a_tag_goes_with_a_pass_after_its_tag_rule_was_removed(tagged, send, team):
    send("s", chat("q", "No."))
    assert tagged() == {"look"}
    save_config(EvaluationConfig.objects.get(), evaluators=[EvaluatorUse(team.evaluators.get())])
    send("s", chat("q", "So sorry."))
    assert tagged() == set()


@pytest.mark.parametrize(("answer", "tags"), [("So sorry.", {"fine"}), ("Never.", {"look"})])
def test_a_turn_that_was_replaced_leaves_no_tag_of_its_own(answer, tags, tagged, send):
    send("s", chat("q", "So sorry.", "r", "No."))
    assert tagged() == {"fine", "look"}
    send("s", chat("q", "So sorry.", "r, in other words", answer))
    assert tagged() == {"fine"} | tags
