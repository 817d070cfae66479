"""The short form of `make chaos`: each kind of fault once."""

import pytest

from chaos import trial
from chaos.faults import SHARES
from chaos.judge import Judge
from chaos.product import Product
from e2e.harness import is_alive, wait_for


@pytest.fixture(scope="module")
def tried(tmp_path_factory, migrated):
    with Judge() as judge, Product(migrated(tmp_path_factory.mktemp("chaos"))) as product:
        yield product, trial.withstand_faults(product, judge, count=len(SHARES), seed=1, pause=1)


def test_every_guarantee_holds_through_each_kind_of_fault(tried):
    _, report = tried
    assert report.problems == []
    assert report.figures["By kind"].keys() == SHARES.keys()


def test_work_that_always_kills_its_worker_ends_as_a_visible_failure(tried):
    product, _ = tried
    assert trial.withstand_killers(product).problems == []


def test_a_worker_killed_with_its_timers_lock_does_not_leave_its_cluster_stuck(tmp_path, migrated):
    with Product(migrated(tmp_path)) as product:
        wait_for(lambda: product.workers("quick"))
        cluster = product.cluster("quick")
        product.sql(
            "INSERT INTO autopop_wakeup (task, target, cluster, due_at) "
            "VALUES ('autopop.tasks.run_rule', -1, 'quick', now())"
        )
        product.launcher.wait_for_output("could not replace a dead worker")
        wait_for(lambda: not is_alive(cluster) and product.workers("quick"))
