"""The faults, and their seeded order. Every process that they signal descends from our own launcher."""

import random
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil
import psycopg

from e2e.harness import is_alive, wait_for

MEAN_GAP_SECONDS = 1.5
LEASE_SECONDS = 20
FREEZE_SECONDS = LONG_STALL_SECONDS = LEASE_SECONDS + 2
SETTLE_SECONDS = 90  # past a sweep
SHARES = {
    "kill web": 8,
    "kill worker": 12,
    "kill cluster": 5,
    "kill everything": 2,
    "restart postgres": 4,
    "freeze worker": 2,
    "duplicate wake-ups": 26,
    "drop wake-ups": 26,
    "flap judge": 15,
}
# Every task that could have work, whether it has or not.
DUPLICATE = """
INSERT INTO autopop_wakeup (task, cluster, target, due_at)
SELECT 'autopop.tasks.' || task, cluster, id, now() FROM (
    SELECT 'run_rule', 'quick', id FROM autopop_datasetautopopulationrule
    UNION SELECT unnest(ARRAY['wake_rules', 'derive_traces']), 'quick', id FROM autopop_source
    UNION SELECT 'start_due_runs', 'quick', id FROM autopop_dataset
    UNION SELECT 'run_backfill', 'quick', id FROM autopop_backfill WHERE status = 'running'
    UNION SELECT 'run_slow_rule', 'slow', id FROM autopop_datasetautopopulationrule
        WHERE skip_similar IS NOT NULL
    UNION SELECT 'run_job', 'quick', id FROM autopop_runjob WHERE lane = 'quick'
    UNION SELECT 'run_calls', 'slow', id FROM autopop_runjob WHERE lane = 'remote'
) AS tasks (task, cluster, id) ORDER BY 1, 3
ON CONFLICT (task, target) DO UPDATE SET due_at = now();
NOTIFY autopop_quick; NOTIFY autopop_slow
"""
DROP = "DELETE FROM autopop_wakeup RETURNING task, cluster, target, due_at"
PUT_BACK = """
INSERT INTO autopop_wakeup AS w (task, cluster, target, due_at) VALUES (%s, %s, %s, %s)
ON CONFLICT (task, target) DO UPDATE SET due_at = least(w.due_at, excluded.due_at)
"""


@dataclass
class Fault:
    kind: str
    at: float
    until: float  # when it was over: for most, at once
    cluster: str = ""
    held_a_lease: bool = False
    ports: tuple = ()  # of a frozen worker's connections
    dropped: tuple = ()  # wake-ups

    @property
    def stops_something(self):
        return self.kind.startswith(("kill", "restart", "freeze"))

    @property
    def can_lose_answers(self):
        return self.cluster == "slow" or self.kind in ("kill everything", "restart postgres")


def plan(count, dice):
    """Each kind at least once. The last kills everything, so that one restart has all the time it needs."""
    deck = [kind for kind in SHARES if kind != "kill everything"]
    pool = [kind for kind, share in SHARES.items() for _ in range(share * (count // 100 + 1))]
    deck += dice.sample(pool, count - len(deck) - 1)
    dice.shuffle(deck)
    deck.insert(0, deck.pop(deck.index("freeze worker")))
    return [*deck, "kill everything"]


class Faults:
    def __init__(self, product, judge, progress, seed):
        self.product, self.judge, self.progress, self.dice = product, judge, progress, random.Random(seed)
        self.done, self.started = [], time.monotonic()
        self._freeze = self._frozen = None

    def inflict(self, count, *, say):
        """A fault whose target is down, or that would cut a freeze short, lets the next go first."""
        deck = plan(count, self.dice)
        try:
            while deck:
                behind = time.monotonic() - self.started - len(self.done) * MEAN_GAP_SECONDS
                time.sleep(self.dice.uniform(0.5, 1.5) * MEAN_GAP_SECONDS * (0.6 if behind > 0 else 1))
                self._sit_out_long_stall()
                self.done.append(fault := wait_for(lambda: self._next(deck)))
                say(f"{fault.at - self.started:6.1f} s  {len(self.done):3}  {fault.kind} {fault.cluster}")
        finally:
            if self._freeze:
                self._freeze.cancel()
                _signal([self._frozen], signal.SIGCONT)

    def _sit_out_long_stall(self):
        """Or each new restart would excuse the stall, and might cure it."""
        put_back = set()
        while (
            LONG_STALL_SECONDS < time.monotonic() - (since := self.progress.stalled_since()) < SETTLE_SECONDS
        ):
            # It is the restart that is timed. A dropped wake-up would wait for the next minute's sweep.
            dropped = {
                each for fault in self.done if fault.at > since - LEASE_SECONDS for each in fault.dropped
            }
            with suppress(psycopg.OperationalError), self.product.connect() as connection:
                for wakeup in dropped - put_back:
                    connection.execute(PUT_BACK, wakeup)
                put_back |= dropped
            time.sleep(0.25)

    def _next(self, deck):
        for kind in dict.fromkeys(deck[:-1] or deck):
            fault = Fault(kind, time.monotonic(), 0)
            if getattr(self, "_" + kind.replace(" ", "_").replace("-", ""))(fault):
                fault.until = fault.until or time.monotonic()
                deck.remove(kind)
                return fault
        time.sleep(0.2)
        return None

    @property
    def _is_freezing(self):
        return bool(self._freeze and self._freeze.is_alive())

    def _choose_cluster(self):
        spared = self._freeze.name if self._is_freezing else None
        names = [name for name in ("quick", "slow") if name != spared and self.product.workers(name)]
        return self.dice.choice(names) if names else None

    def _choose_worker(self, fault):
        """One at work if there soon is one. Only the holder of a lease has a connection to the judge."""

        def is_at_work(worker):
            with suppress(psutil.Error):
                if fault.cluster == "quick":
                    return worker.status() == psutil.STATUS_RUNNING
                ports = [each.raddr.port for each in worker.net_connections("tcp4") if each.raddr]
                return self.judge.server_port in ports
            return False

        workers, busy = self.product.workers(fault.cluster), None
        patience = 3 if fault.kind == "freeze worker" else 0.7
        while workers and not busy and time.monotonic() < fault.at + patience:
            time.sleep(0.02)
            busy = next(filter(is_at_work, workers), None)
        fault.at, fault.held_a_lease = time.monotonic(), bool(busy) and fault.cluster == "slow"
        return busy or (workers and self.dice.choice(workers))

    def _kill_web(self, fault):
        """One of its processes, or all."""
        webs = self.product.webs()
        return _signal(self.dice.choice([webs, webs[:1], webs[-1:]]), signal.SIGKILL)

    def _kill_worker(self, fault):
        fault.cluster = self._choose_cluster()
        return fault.cluster and _signal([self._choose_worker(fault)], signal.SIGKILL)

    def _kill_cluster(self, fault):
        fault.cluster = self._choose_cluster()
        with suppress(psutil.Error):
            if cluster := fault.cluster and self.product.cluster(fault.cluster):
                return _signal([cluster, *cluster.children()], signal.SIGKILL)
        return False

    def _kill_everything(self, fault):
        if self._is_freezing:
            return False
        launcher, self.product.url = self.product.launcher, None
        everything = [psutil.Process(launcher.process.pid), *launcher.descendants()]
        fault.at = time.monotonic()
        _signal(everything, signal.SIGKILL)
        launcher.process.wait()
        wait_for(lambda: not any(map(is_alive, everything)))
        fault.until = time.monotonic()
        self.product.launch()
        return True

    def _restart_postgres(self, fault):
        """A fast shutdown, or an immediate one that leaves it to recover from its log."""
        return _signal([self.product.postmaster()], self.dice.choice([signal.SIGINT, signal.SIGQUIT]))

    def _freeze_worker(self, fault):
        if self._is_freezing:
            return False
        earlier = sum(each.kind == fault.kind for each in self.done)
        fault.cluster = "quick" if earlier % 3 == 2 else "slow"
        worker = self._choose_worker(fault)
        if not _signal([worker], signal.SIGSTOP):
            return False
        fault.until = fault.at + FREEZE_SECONDS
        with suppress(psutil.Error):
            fault.ports = tuple(each.laddr.port for each in worker.net_connections("tcp4"))
        self._frozen = worker
        self._freeze = threading.Timer(FREEZE_SECONDS, _signal, [[worker], signal.SIGCONT])
        self._freeze.name = fault.cluster
        self._freeze.start()
        return True

    def _duplicate_wakeups(self, fault):
        with suppress(psycopg.OperationalError), self.product.connect() as connection:
            for _ in range(3):
                connection.execute(DUPLICATE)
                time.sleep(0.05)
            return True
        return False

    def _drop_wakeups(self, fault):
        with suppress(psycopg.OperationalError):
            fault.dropped = tuple(self.product.sql(DROP))
        return bool(fault.dropped)

    def _flap_judge(self, fault):
        self.judge.down_until = fault.until = fault.at + self.dice.uniform(0.5, 3)
        return True


def _signal(processes, number):
    """Whether it reached any. psutil refuses an id that has passed to another process."""
    reached = False
    for process in filter(None, processes):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached
