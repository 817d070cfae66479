"""The pages that copy rows, and that collect a config's failures."""

from html import unescape

import pytest
from django.utils.html import strip_tags

from autopop.datasets import bulk_edits
from autopop.datasets.manage import save_dataset
from autopop.db.queue import RUN_RULE, START_DUE_RUNS, WAKE_RULES
from autopop.form_parts import copy_forms
from autopop.maintenance import retention
from autopop.models import Dataset, EvaluationRun, Rule, Session
from autopop.reviews import regression_sets
from autopop.rules import editing
from autopop.teams import flags
from tests.helpers.chats import cells, chat
from tests.helpers.masking import set_masks
from tests.helpers.pages import CONFIG, switch_off
from tests.helpers.sent_form import SentForm

COPY, COLLECT = "/t/acme/datasets/cases/rows/copy", f"{CONFIG}/collect"


def named(name):
    return Dataset.objects.get(name=name)


def words(page):
    return strip_tags(page.text)


@pytest.fixture
def finish(owner, submit, monkeypatch):
    """Send a form, and then each of its steps, which take one row each. Gives the last page."""
    monkeypatch.setattr(copy_forms, "STEP_SECONDS", 0)
    monkeypatch.setattr(bulk_edits, "BATCH_ROWS", 1)
    monkeypatch.setattr(regression_sets, "BATCH_RESULTS", 1)

    def finish(url, **changes):
        page = submit(url, changes, follow=True)
        while "data-continue" in page.text:
            page = owner.post(url, SentForm(page.text).data, follow=True)
        return page

    return finish


def test_a_search_is_copied_in_steps_to_a_new_dataset_with_the_same_masks(rows, dataset, finish):
    set_masks(dataset, "email")
    assert "Copied 2 rows to bad." in finish(f"{COPY}?all=true&outcome=failed", name="bad").text
    assert (cells(named("bad")), named("bad").masks) == (["no 2", "no 3"], ["email"])
    again = finish(f"{COPY}?pick={rows[0]}&pick={rows[1]}")
    assert "Copied 1 row to bad. Left out: 1 there already." in again.text


@pytest.mark.parametrize(("name", "problem"), [("", "name the new"), ("cases", "cases"), ("é", "letters")])
def test_a_new_dataset_needs_a_free_name(rows, finish, name, problem):
    assert problem in finish(f"{COPY}?all=true", name=name).context["form"].errors["name"][0].lower()
    assert Dataset.objects.count() == 1


def test_a_reviewer_copies_a_row_with_what_they_typed_and_returns(rows, open_row, post, finish):
    page = post(open_row(rows[1]), pick="passed:false", expected="So sorry", go="copy")
    back = finish(page.redirect_chain[-1][0], name="fixed")
    assert back.context["row"].pk == rows[1]
    assert cells(named("fixed"), "expected") == ["So sorry"]


def test_the_end_of_a_round_offers_the_rows_that_were_failed(rows, open_row, post, finish):
    page = post(open_row(f"{rows[0]}-{rows[1]}"), pick="passed:true", go="next")
    page = post(page, pick="passed:false", go="next")
    assert "Copy the 1 row that you failed" in page.text
    finish(page.context["copy_url"], name="fixed")
    assert cells(named("fixed")) == ["no 2"]


def test_it_returns_only_to_this_site(rows, submit):
    assert submit(f"{COPY}?all=true&back=//example.com/", {"name": "b"}).url == "/t/acme/datasets/b/"


@pytest.fixture
def config(dataset, make_rule, make_config, talk, fake_provider, monkeypatch):
    """It has failed two turns, which have unlike texts."""
    monkeypatch.setenv("AUTOPOP_EMBEDDING_URL", fake_provider.url)
    monkeypatch.setenv("AUTOPOP_EMBEDDING_MODEL", "letters")
    make_rule(dataset=dataset, mapping={"question": "input", "output": "output"})
    config = make_config(dataset)
    talk(chat("a", "Sorry.", "bbb", "ccc", "d", "Sorry.", "eee", "fff"))
    return config


def collected(name="cases-failures"):
    return cells(named(name), "question")


def test_failures_so_far_and_later_ones_are_collected_without_scoring_again(config, finish, talk, drain):
    finish(COLLECT)
    drain()
    assert collected() == ["bbb", "eee"]
    assert EvaluationRun.objects.count() == 1
    talk(chat("ggg", "hhh", "i", "Sorry."), session="later")
    assert collected() == ["bbb", "eee", "ggg"]
    assert named("cases-failures").rules.get().skip_similar["columns"] == ["question", "output"]


@pytest.mark.parametrize("mode", ["message", "session"])
def test_no_other_rule_takes_history_for_it(make_rule, make_config, talk, finish, drain, mode, config):
    scored = make_rule(mode, name="scored").dataset
    make_config(scored)
    talk(chat("xxx", "yyy"), session="other")
    newer = make_rule(name="newer").dataset
    finish(f"/t/acme/datasets/{scored}/configs/checks/collect", name="bad")
    drain()
    assert cells(named("bad"), "input") == ["xxx"]
    assert not newer.rows.exists()


def test_a_run_that_was_queued_before_adds_its_failures_too(config, finish, send, drain):
    send("later", chat("ggg", "hhh"))
    drain(only=[WAKE_RULES, RUN_RULE, START_DUE_RUNS])
    finish(COLLECT)
    drain()
    assert sorted(collected()) == ["bbb", "eee", "ggg"]


def test_doing_it_again_adds_nothing_even_after_a_rename_and_a_pause(config, finish, drain):
    finish(COLLECT)
    drain()
    target = named("cases-failures")
    target.name = "renamed"
    save_dataset(target)
    editing.pause(target.rules.get())
    finish(COLLECT)
    drain()
    assert (Dataset.objects.count(), Rule.objects.filter(is_enabled=True).count()) == (2, 2)
    assert len(config.evaluators.get().tag_rules) == 1
    assert collected("renamed") == ["bbb", "eee"]
    finish(COLLECT, to="", name="cases-failures")
    assert named("cases-failures").rules.get().filter != target.rules.get().filter


def test_the_page_says_which_sources_failures_do_not_arrive(config, finish, owner, api):
    finish(COLLECT)
    assert "already go to cases-failures" in words(owner.get(COLLECT))
    editing.pause(named("cases-failures").rules.get())
    api("POST", "/sources", {"name": "second"})
    api("POST", "/datasets/cases/rules", {"name": "second", "source": "second"})
    assert "Failures from bot, second do not reach cases-failures" in words(owner.get(COLLECT))
    finish(COLLECT)
    assert "already go to cases-failures" in words(owner.get(COLLECT))


def test_doing_it_again_ticks_only_the_evaluators_that_were_chosen(config, finish, api, make_evaluator):
    make_evaluator(name="other")
    uses = [{"evaluator": "polite"}, {"evaluator": "other"}]
    api("PATCH", "/datasets/cases/configs/checks", {"evaluators": uses})
    finish(COLLECT, evaluators="polite")
    finish(COLLECT)
    assert not config.evaluators.get(evaluator__name="other").tag_rules


@pytest.mark.parametrize("gone", ["/evaluators/polite", "/datasets/cases/configs/checks", "/datasets/cases"])
def test_the_rules_page_names_what_feeds_it_until_nothing_does(config, finish, owner, api, gone):
    finish(COLLECT)
    url = named("cases-failures").rules.get().get_absolute_url()
    assert "It collects the failures of cases/checks" in words(owner.get(url))
    assert "feeding-configs" not in owner.get(config.dataset.rules.get().get_absolute_url()).text
    api("DELETE", gone)
    assert "No config sets this rule's tag" in words(owner.get(url))


def test_failures_are_not_collected_where_masked_data_would_be_stored(config, finish, dataset, make_dataset):
    set_masks(dataset, "email")
    target = make_dataset("plain")
    assert "E-mail addresses" in finish(COLLECT, to="plain").context["form"].errors["to"][0]
    assert not target.rules.exists()
    set_masks(target, "email", "card")
    finish(COLLECT, to="plain")
    assert target.rules.exists()


def test_two_datasets_that_collect_each_others_failures_settle(config, finish, make_config, talk, dataset):
    assert "to" in finish(COLLECT, to="cases").context["form"].errors
    finish(COLLECT)
    make_config(named("cases-failures"))
    finish("/t/acme/datasets/cases-failures/configs/checks/collect", to="cases")
    talk(chat("ggg", "hhh"), session="later")
    assert (dataset.versions.count(), named("cases-failures").versions.count()) == (5, 3)


def test_rows_from_no_conversation_cannot_be_collected_but_can_be_copied(rows, owner):
    page = owner.get(COLLECT)
    assert "come from no stored conversation" in page.text
    assert "copy the 2 failing rows" in page.text
    assert f"{COPY}?all=true&config=checks&outcome=failed" in unescape(page.text)
    owner.post(COLLECT, {"name": "bad", "evaluators": "polite"})
    assert Dataset.objects.count() == 1


def test_failures_whose_conversations_are_gone_are_counted(config, owner, source):
    retention.delete_sessions(source, Session.objects.all())
    assert "leaves out 2 rows" in owner.get(COLLECT).text


def test_it_names_a_flag_that_is_off(config, owner):
    switch_off(flags.AUTO_POPULATE)
    assert f"{flags.AUTO_POPULATE} is off" in owner.get(COLLECT).text
    owner.post(COLLECT, {"name": "bad", "evaluators": "polite"})
    assert Dataset.objects.count() == 1
