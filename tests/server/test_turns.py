from queue import SimpleQueue

import pytest
from django.db import connection
from django.utils import timezone
from django_q.conf import Conf
from django_q.monitor import monitor
from django_q.signing import SignedPackage

from autopop.db import queue
from autopop.models import Wakeup
from autopop.rules import backfills
from autopop.server import broker, turns
from autopop.server.broker import WakeupBroker

LIVE, BACKGROUND = "autopop.tasks.live", "autopop.tasks.background"
TASKS = [each for each in vars(queue).values() if isinstance(each, queue.Task)]


class Cluster:
    """A real broker whose tasks only end when the test says so. Each is named by its team and a number."""

    def __init__(self):
        self.broker, self.running, self.now = WakeupBroker("test"), {}, 1000.0

    def wake(self, path, *names):
        for name in names:
            task = queue.Task(path, "test", team=str(name // 10), is_background=path == BACKGROUND)
            queue.wake(task, name)

    def start_all(self):
        started = []
        while found := self.broker.dequeue():
            [(task_id, package)] = found
            started.append(SignedPackage.loads(package)["args"][1])
            self.running[started[-1]] = task_id
        return started

    def end(self, name, *, after=0.5):
        """End the task, and return those that start in its place."""
        self.now += after
        self.broker.acknowledge(self.running.pop(name))
        return self.start_all()


@pytest.fixture
def make_cluster(transactional_db, monkeypatch):
    def make(workers):
        monkeypatch.setattr(Conf, "WORKERS", workers)
        monkeypatch.setattr(broker, "MAX_WAIT_SECONDS", 0)
        cluster = Cluster()
        monkeypatch.setattr(broker, "monotonic", lambda: cluster.now)
        return cluster

    yield make
    connection.close()  # It is listening.


def test_a_team_leaves_one_worker_for_the_others(make_cluster):
    cluster = make_cluster(3)
    cluster.wake(LIVE, 11, 12, 13, 14)
    assert cluster.start_all() == [11, 12]
    cluster.wake(LIVE, 21, 31)
    assert cluster.start_all() == [21]


def test_with_two_workers_a_team_may_use_both(make_cluster):
    cluster = make_cluster(2)
    cluster.wake(BACKGROUND, 11, 12, 13)
    assert cluster.start_all() == [11, 12]


def test_background_work_leaves_a_worker_for_live_work(make_cluster):
    cluster = make_cluster(4)
    cluster.wake(BACKGROUND, 11, 12, 13, 21, 22, 31)
    assert cluster.start_all() == [11, 21, 31]
    cluster.wake(LIVE, 14)
    assert cluster.start_all() == [14]


def test_a_teams_background_work_leaves_a_worker_for_its_own_live_work(make_cluster):
    cluster = make_cluster(4)
    cluster.wake(BACKGROUND, 11, 12, 13)
    assert cluster.start_all() == [11, 12]
    cluster.wake(LIVE, 14)
    assert cluster.start_all() == [14]


def test_live_work_goes_first_but_background_work_does_not_starve(make_cluster):
    cluster = make_cluster(1)
    cluster.wake(BACKGROUND, 11, 12)
    assert cluster.start_all() == [11]
    cluster.wake(LIVE, 13, 14, 15)
    assert cluster.end(11) == [13]
    assert cluster.end(13) == [14]
    assert cluster.end(14, after=turns.BACKGROUND_WAIT_SECONDS) == [12]
    assert cluster.end(12) == [15]


def test_the_team_that_has_had_the_least_time_goes_first(make_cluster):
    cluster = make_cluster(1)
    cluster.wake(LIVE, 11, 12, 21, 22, 23)
    assert cluster.start_all() == [11]
    assert cluster.end(11, after=0.5) == [21]
    assert cluster.end(21, after=0.01) == [22]
    assert cluster.end(22, after=1) == [12]


@pytest.mark.parametrize("success", [True, False])
def test_django_q_reports_each_tasks_end(make_cluster, success):
    cluster, results = make_cluster(1), SimpleQueue()
    cluster.wake(LIVE, 11, 12)
    [(task_id, package)] = cluster.broker.dequeue()
    outcome = {"ack_id": task_id, "success": success, "result": "", "stopped": timezone.now()}
    results.put(SignedPackage.loads(package) | outcome)
    results.put("STOP")
    monitor(results, cluster.broker)
    assert cluster.start_all() == [12]


def test_a_dead_workers_task_does_not_hold_its_place_for_good(make_cluster):
    cluster = make_cluster(1)
    cluster.wake(LIVE, 11, 12)
    assert cluster.start_all() == [11]
    cluster.broker.forget_running()
    assert cluster.start_all() == [12]


@pytest.mark.django_db(transaction=True)
def test_a_wakeup_for_a_record_that_is_gone_has_no_team():
    for task in TASKS:
        queue.wake(task, 2**40)
    assert list(Wakeup.objects.values_list("team", flat=True)) == [0] * len(TASKS)


def test_only_the_sweep_and_the_purge_belong_to_no_team():
    assert {task for task in TASKS if task.team == "NULL"} == {queue.SWEEP, queue.PURGE}


def test_each_wakeup_on_the_way_to_a_score_names_its_team(team, make_rule, make_config, send, drain):
    rule = make_rule()
    make_config(rule.dataset)
    send("s", [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}], ended=True)
    backfills.start(rule)
    for task in (queue.RUN_BACKFILL, queue.WAKE_RULES, queue.RUN_RULE, queue.START_DUE_RUNS, queue.RUN_JOB):
        drain(only=[queue.SWEEP])  # This only sends the wake-ups.
        assert {each.team for each in Wakeup.objects.filter(task=task.path)} == {team.pk}
        drain(only=[task])
