"""What the demo shows comes out of the real pipeline."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError

from autopop import outbound
from autopop.datasets.rows import add_rows
from autopop.db import clock
from autopop.demo import traffic
from autopop.demo.endpoints import JUDGE_SETTINGS, point_providers_at
from autopop.demo.team import prepare
from autopop.evaluation.providers import save_provider
from autopop.models import (
    Alert,
    AlertKind,
    Call,
    EvaluationResult,
    EvaluationRun,
    Provider,
    Review,
    Row,
    RunJob,
)
from autopop.teams.keys import create_key
from tests.helpers.sent_form import SentForm


def stored():
    return [model.objects.count() for model in (Row, EvaluationRun, EvaluationResult, Review, Alert)]


@pytest.fixture
def release_check(team, monkeypatch, web_url):
    """The demo without its week of traffic, on a machine that can reach nobody."""
    monkeypatch.setattr(traffic, "HISTORY_CONVERSATIONS", 0)
    monkeypatch.setattr(outbound.guard, "look_up", lambda host: pytest.fail(f"It looked up {host}."))
    return prepare(web_url)


@pytest.fixture
def headers(release_check):
    return {"Authorization": f"Bearer {create_key(team=release_check.team, name='test')}"}


@pytest.mark.parametrize(("hour", "minute"), [(4, 0), (14, 46)])
def test_the_worse_bot_raises_an_alert_without_waiting_for_a_sweep(
    team, drain, pass_time, monkeypatch, web_url, hour, minute
):
    now = clock.now()  # The hour decides which conversations meet which version.
    pass_time((now.replace(hour=hour, minute=minute) + timedelta(days=1) - now).total_seconds())
    demo = prepare(web_url)
    drain()
    drain(after=5)
    assert not Alert.objects.exists()

    monkeypatch.setattr(traffic, "TRICKLE_CONVERSATIONS", 1)
    monkeypatch.setattr(traffic, "sleep", lambda seconds: None)
    traffic.trickle(demo.source)
    drain()
    alert = Alert.objects.get(evaluator__name="finishes-its-sentence")
    assert alert.kind == AlertKind.SCORE_DROP
    assert alert.resolved_at is None
    assert alert.cause.startswith("Most of the fall is bot_version 2.4.0: ")


def test_the_release_check_has_a_regression_and_script_made_labels(headers, drain, client, web_url):
    assert not EvaluationResult.objects.exists()
    drain()
    old, new, _ = EvaluationRun.objects.order_by("pk")

    comparison = client.get(f"/api/v1/runs/{new.pk}/comparisons/{old.pk}", headers=headers).json()
    assert sorted(comparison["regressions"]) == ["close-to-expected", "judged-correct", "looks-helpful"]
    report = client.get(f"/api/v1/datasets/{new.dataset}/configs/new-bot/agreement", headers=headers).json()
    agreement = report["evaluators"]["looks-helpful"]
    assert agreement["reviewed"] == new.row_count
    assert 0.7 < agreement["accuracy"] < 1
    assert all(each["accuracy"] > 0.7 for each in report["evaluators"].values())
    passed = Review.objects.filter(
        evaluator__name="looks-helpful", reviewer="new_script_made_label", passed=True
    )
    assert agreement["corrected"]["pass_rate"] == pytest.approx(passed.count() / new.row_count)
    assert agreement["corrected"]["pass_rate"] < agreement["corrected"]["judged_rate"]
    assert all("script_made" in review.reviewer for review in Review.objects.all())

    before = stored()
    prepare(web_url)
    drain()
    assert stored() == before


def test_the_judge_finds_that_a_replay_against_the_fixed_bot_mends_the_regression(headers, drain):
    drain()
    _, new, fixed = EvaluationRun.objects.order_by("pk")
    verdicts = EvaluationResult.objects.filter(evaluator__name="judged-correct")
    pairs = {
        (each.passed, each.row.version.cells["new_script_made_label"]) for each in verdicts.filter(run=new)
    }
    assert pairs == {(True, "pass"), (False, "fail")}
    assert all(each.reason.startswith("Scripted verdict") for each in verdicts)
    assert verdicts.filter(run=fixed, passed=True).count() > verdicts.filter(run=new, passed=True).count()
    assert Call.objects.filter(run=fixed, version=None).count() == fixed.row_count
    assert all(call.cost > 0 for call in Call.objects.exclude(version=None))


def test_the_scripts_make_up_no_score_for_what_they_do_not_know(headers, drain, client):
    def send(method, path, **body):
        response = method(f"/api/v1{path}", body, content_type="application/json", headers=headers)
        assert response.status_code < 300, response.json()
        return response.json()

    dataset, question = (
        "/datasets/script-labelled-cases",
        f"Fail it unless it is French. {JUDGE_SETTINGS['prompt']}",
    )
    settings = {"provider": "scripted-judge", "model": "any", "prompt": question}
    send(client.post, "/evaluators", name="rude", kind="llm_judge", settings=settings)
    send(client.post, f"{dataset}/rows", rows=[{"cells": {"input": "Who are you?", "expected": "A bot."}}])
    candidate, uses = {"provider": "made-up-fixed-bot"}, [{"evaluator": "rude"}]
    send(client.post, f"{dataset}/configs", name="own", candidate=candidate, evaluators=uses)
    run = send(client.post, f"{dataset}/configs/own/runs", type="full")
    drain()
    results = EvaluationResult.objects.filter(run=run["id"]).order_by("row")
    assert {each.status for each in results} == {"error"}
    assert "knows only the Correctness prompt" in results.first().reason
    assert "knows only the questions of its own dataset" in results.last().reason


def test_a_providers_page_names_the_evaluator_or_replay_that_uses_it(release_check, admin_client):
    for provider, user in {"scripted-judge": "judged-correct", "made-up-fixed-bot": "/ fixed-bot"}.items():
        assert f"{user}</a>" in admin_client.get(f"/t/{release_check.team}/providers/{provider}/").text


def test_a_runs_table_shows_the_answer_that_it_scored(release_check, drain, admin_client):
    drain()
    pages = [admin_client.get(run.get_absolute_url()) for run in EvaluationRun.objects.order_by("pk")]
    shown = [page.context["columns"] for page in pages]
    assert shown == [["input", "old_output"], ["input", "new_output"], ["input"]]


def test_an_evaluator_is_tried_on_the_dataset_and_columns_that_it_scores(release_check, admin_client):
    add_rows(
        dataset=release_check.team.datasets.get(name="refunds-and-escalations"),
        rows=[({"a": 1}, None)],
        origin="api",
    )
    url = f"/t/{release_check.team}/evaluators/judged-correct/edit"
    form = admin_client.get(url)
    tried = admin_client.post(url, SentForm(form.text).data | {"try": form.context["datasets"][0]})
    assert tried.text.count('class="text reason" dir="auto">Scripted verdict') == 5


def test_the_providers_follow_the_web_server_to_another_port(release_check, serve, drain):
    new_url = serve()
    point_providers_at(new_url)
    drain()
    assert all(provider.base_url.startswith(new_url) for provider in Provider.objects.all())
    assert set(EvaluationRun.objects.values_list("status", flat=True)) == {"completed"}


@pytest.mark.parametrize("path", ["/demo/judge/chat/completions", "/demo/bot"])
def test_the_endpoints_answer_nobody_without_the_key(client, path):
    response = client.post(path, {}, content_type="application/json", headers={"Authorization": "Bearer x"})
    assert response.status_code == 401


def test_no_other_provider_may_have_the_demos_address(release_check):
    address = Provider.objects.get(name="scripted-judge").base_url
    with pytest.raises(ValidationError, match="not a public address"):
        save_provider(Provider(team=release_check.team, name="own", kind="openai", base_url=address))


def test_a_demo_provider_can_be_edited_but_not_moved_to_another_private_address(release_check, web_url):
    judge = Provider.objects.get(name="scripted-judge")
    judge.prices = {}
    assert save_provider(judge).is_builtin
    judge.base_url = f"{web_url}/api"
    with pytest.raises(ValidationError, match="not a public address"):
        save_provider(judge, api_key="")


def test_a_demo_provider_with_a_new_address_is_guarded_at_each_call(release_check, web_url, settings, drain):
    judge = Provider.objects.get(name="scripted-judge")
    judge.base_url = f"{web_url}/api"
    settings.ALLOWED_OUTBOUND_HOSTS = ["127.0.0.1"]
    save_provider(judge, api_key="")
    settings.ALLOWED_OUTBOUND_HOSTS = []
    drain()
    assert "not a public address" in RunJob.objects.filter(waits_for="provider").first().wait_reason
