"""What the demo shows comes out of the real pipeline."""

from datetime import timedelta

from autopop import clock
from autopop.demo import traffic
from autopop.demo.team import prepare
from autopop.models import Alert, AlertKind, EvaluationResult, EvaluationRun, Review, Row
from autopop.teams.keys import create_key


def stored():
    return [model.objects.count() for model in (Row, EvaluationRun, EvaluationResult, Review, Alert)]


def test_the_worse_bot_raises_an_alert_without_waiting_for_a_sweep(team, drain, pass_time, monkeypatch):
    now = clock.now()  # The hour decides which conversations meet which version.
    pass_time((now.replace(hour=4, minute=0) + timedelta(days=1) - now).total_seconds())
    demo = prepare()
    drain()
    drain(after=5)
    assert not Alert.objects.exists()

    monkeypatch.setattr(traffic, "TRICKLE_CONVERSATIONS", 1)
    monkeypatch.setattr(traffic, "sleep", lambda seconds: None)
    traffic.trickle(demo.source)
    drain()
    alert = Alert.objects.get(evaluator__name="finishes-its-sentence")
    assert (alert.kind, alert.resolved_at) == (AlertKind.SCORE_DROP, None)


def test_the_release_check_has_a_regression_and_script_made_labels(team, drain, client, monkeypatch):
    monkeypatch.setattr(traffic, "HISTORY_CONVERSATIONS", 0)
    demo = prepare()
    assert not EvaluationResult.objects.exists()
    drain()
    headers = {"Authorization": f"Bearer {create_key(team=demo.team, name='test')}"}
    old, new = EvaluationRun.objects.order_by("pk")

    comparison = client.get(f"/api/v1/runs/{new.pk}/comparisons/{old.pk}", headers=headers).json()
    assert sorted(comparison["regressions"]) == ["close-to-expected", "looks-helpful"]
    report = client.get(f"/api/v1/datasets/{new.dataset}/configs/new-bot/agreement", headers=headers).json()
    agreement = report["evaluators"]["looks-helpful"]
    assert agreement["reviewed"] == new.row_count
    assert 0.7 < agreement["accuracy"] < 1
    assert all("script_made" in review.reviewer for review in Review.objects.all())

    before = stored()
    prepare()
    drain()
    assert stored() == before
