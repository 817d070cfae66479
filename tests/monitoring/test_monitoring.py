from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from prometheus_client.parser import text_string_to_metric_families

from autopop import tasks
from autopop.db import clock, counters, queue
from autopop.maintenance.deletion import delete_team
from autopop.models import Flag, Heartbeat, HourlyCount, MetricIncrement, RunJob
from autopop.rules import ingestion
from autopop.runs import jobs, queueing
from autopop.server import heartbeats
from autopop.teams import flags
from tests.helpers.judging import JUDGE

CHAT = [{"role": "user", "content": "Late again"}, {"role": "assistant", "content": "I am sorry."}]


@pytest.fixture
def scrape(client, settings, db):
    settings.METRICS_TOKEN = "made-up-token"

    def scrape():
        page = client.get("/metrics", headers={"Authorization": "Bearer made-up-token"}).text
        samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
        return {" ".join([s.name.removeprefix("autopop_"), *s.labels.values()]): s.value for s in samples}

    return scrape


def counted(figures):
    return {name: value for name, value in figures.items() if "_total" in name and value}


def test_metrics_are_closed_without_the_token(client, settings):
    settings.METRICS_TOKEN = ""
    assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    settings.METRICS_TOKEN = "made-up-token"
    for header in ("", "Bearer", "Bearer made-up", "Bearer é", "Basic made-up-token"):
        assert client.get("/metrics", headers={"Authorization": header}).status_code == 401


def test_counters_count_once_and_outlive_their_data(scrape, team, make_rule, make_config, send, drain):
    make_config(make_rule().dataset)
    for session in ("a", "b", "a"):
        send(session, CHAT)
    with transaction.atomic():
        send("undone", CHAT)
        transaction.set_rollback(True)
    drain()
    expected = {
        "sessions_received_total": 2,
        "messages_received_total": 4,
        "rows_ingested_total": 2,
        "triggers_fired_total": 1,
        "rows_evaluated_total": 2,
    }
    assert counted(scrape()) == expected
    tasks.sweep()
    assert not MetricIncrement.objects.exists()
    assert counted(scrape()) == expected
    delete_team(team)
    drain()
    counters.fold()
    assert not HourlyCount.objects.exists()
    assert counted(scrape()) == expected


def test_failed_attempts_are_counted(scrape, make_rule, make_config, send, drain, pass_time, monkeypatch):
    rule = make_rule()
    config = make_config(rule.dataset, auto_run_on_append=False)
    send("a", CHAT)
    drain()
    job = queueing.start_run(config=config, type="full", trigger="manual").jobs.get()
    jobs.claim(job.pk)
    drain(after=RunJob.LEASE_TIME.seconds + 1)
    monkeypatch.setattr(ingestion, "ingest_batch", lambda *_, **__: 1 / 0)
    send("b", CHAT)
    drain()
    figures = scrape()
    assert figures["attempts_failed_total worker"] == figures["attempts_failed_total rule"] == 1


def test_a_judges_tokens_are_counted(
    scrape, team, provider, dataset, make_config, make_evaluator, add_outputs, drain
):
    make_config(dataset, make_evaluator("judge", "llm_judge", **JUDGE))
    add_outputs(dataset, "One", "Two")
    drain()
    figures, usage = scrape(), team.usage.get()
    assert figures["judge_calls_total"] == usage.calls == 2
    assert figures["judge_tokens_total input"] + figures["judge_tokens_total output"] == usage.tokens > 0


def test_lag_grows_until_the_work_is_done_unless_a_flag_holds_it(scrape, make_rule, send, drain, pass_time):
    make_rule()
    send("a", CHAT)
    drain(only=[queue.SWEEP])
    pass_time(100)
    assert 100 <= scrape()["rule_lag_seconds"] < 160
    assert 100 <= scrape()["oldest_waiting_work_seconds quick"] < 160
    Flag.objects.filter(name=flags.AUTO_POPULATE).update(everyone=False)
    assert scrape()["rule_lag_seconds"] == 0
    Flag.objects.update(everyone=True)
    drain()
    assert scrape()["rule_lag_seconds"] == 0
    pass_time(10_000)
    send("a", tags=["late"])
    assert scrape()["rule_lag_seconds"] < 60


def test_a_cluster_that_stops_beating_is_missed(scrape):
    heartbeats.beat("quick", workers=2, busy=1)
    assert heartbeats.missing_clusters() == ["slow"]
    assert scrape()["workers quick"] == 2
    assert scrape()["workers_busy quick"] == 1
    assert scrape()["workers slow"] == 0
    Heartbeat.objects.update(seen_at=F("seen_at") - heartbeats.DEAD_AFTER)
    assert heartbeats.missing_clusters() == ["quick", "slow"]
    Heartbeat.objects.update(seen_at=clock.now() - timedelta(days=1))
    heartbeats.prune()
    assert not Heartbeat.objects.exists()
