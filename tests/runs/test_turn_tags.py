"""A tag rule with the scope `turn` tags only the turn that was scored."""

import pytest

from autopop import filters
from autopop.db.queue import RUN_RULE, START_DUE_RUNS, WAKE_RULES
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.models import EvaluationConfig, Message, Session
from autopop.runs.queueing import start_run
from tests.helpers import spans
from tests.helpers.chats import cells, chat

ON_TURN = {"when": "failed", "tag": "look", "scope": "turn"}


@pytest.fixture
def config(make_rule, make_config, make_evaluator):
    return make_config(make_rule().dataset, (make_evaluator(), None, [ON_TURN]))


@pytest.fixture
def tagged(config, drain):
    """Gives the questions of the turns that have the tag."""

    def questions():
        drain()
        found = Message.objects.filter(retired=False, tags=["look"]).order_by("position")
        return [message.own_content for message in found]

    return questions


def test_a_rule_takes_just_the_turn_and_a_search_finds_its_session(tagged, make_rule, send):
    turns = make_rule(name="turns", filter="tags__any=look").dataset
    whole = make_rule("session", filter="tags__any=look").dataset
    send("s", chat("a", "Sorry.", "b", "No.", "c", "Sorry."))
    send("fine", chat("d", "Sorry."))
    assert tagged() == ["b"]
    assert cells(turns, "input") == ["b"]
    assert [row.session.external_id for row in whole.current_rows()] == ["s"]
    found = filters.matching("tags__any=look", mode="session", among=Session.objects.all())
    assert [(each.external_id, each.tags) for each in found] == [("s", [])]


def test_a_row_that_is_a_conversation_tags_its_session(make_rule, make_config, make_evaluator, talk):
    make_config(make_rule("session").dataset, (make_evaluator(), None, [ON_TURN]))
    talk(chat("a", "No."))
    assert Session.objects.get().tags == ["look"]


def test_the_tag_goes_with_a_pass_unless_the_client_sent_it(tagged, send):
    sent = {"role": "user", "content": "b", "tags": ["look"]}
    send("s", [*chat("a", "No."), sent, chat("b", "No.")[1]])
    assert tagged() == ["a", "b"]
    send("s", [*chat("a", "Sorry."), sent, chat("b", "Sorry.")[1]])
    assert tagged() == ["b"]


def test_the_tag_stays_with_a_turn_that_a_change_before_it_replaced(tagged, send):
    send("s", chat("a", "Sorry.", "yes", "Sorry.", "yes", "No."))
    tagged()
    send("s", chat("a", "So sorry.", "yes", "Sorry.", "yes", "No."))
    assert tagged() == ["yes"]
    assert Message.objects.get(retired=False, tags=["look"]).turn == 3


def test_the_tag_follows_a_turn_that_a_late_trace_moved(tagged, source):
    first, second = spans.call(["u:a"], "a:Sorry."), spans.call(["u:b"], "a:No.")
    spans.post(source, second)
    assert tagged() == ["b"]
    spans.post(source, first)
    assert tagged() == ["b"]
    assert Message.objects.get(retired=False, tags=["look"]).turn == 2


def test_a_late_result_does_not_tag_the_question_that_took_its_turns_place(tagged, send, drain):
    send("s", chat("a", "Sorry.", "b", "No."))
    drain(only=[WAKE_RULES, RUN_RULE, START_DUE_RUNS])
    send("s", chat("a", "Sorry.", "c", "Sorry."))
    assert tagged() == []


@pytest.mark.parametrize("rules", [[], [ON_TURN | {"scope": "session"}]])
def test_the_next_score_follows_an_edit_of_the_tag_rule(tagged, config, send, team, rules):
    send("s", chat("a", "No."))
    tagged()
    save_config(config, evaluators=[EvaluatorUse(team.evaluators.get(), None, rules)])
    start_run(config=config, type="full", trigger="manual")
    assert tagged() == []
    assert Session.objects.get().tags == [rule["tag"] for rule in rules]


def test_the_api_and_the_form_keep_a_scope_as_it_was_given(api, submit, config):
    rules = [ON_TURN | {"value": None}, {"when": "passed", "value": None, "tag": "fine"}]
    path = f"/datasets/{config.dataset}/configs/checks"
    api("PATCH", path, {"evaluators": [{"evaluator": "polite", "tag_rules": rules}]}, status=200)
    assert submit(f"{EvaluationConfig.objects.get().get_absolute_url()}edit").status_code == 302
    assert api("GET", path)["evaluators"][0]["tag_rules"] == rules
