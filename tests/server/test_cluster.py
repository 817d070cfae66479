import multiprocessing
import threading
from types import SimpleNamespace

import pytest

from autopop.server import cluster


def test_the_watchdog_finds_a_dead_worker_beside_one_that_has_not_started(monkeypatch, caplog):
    not_started, dead = (multiprocessing.get_context("fork").Process() for _ in range(2))
    dead.start()
    dead.join()

    def exit_process(code):
        raise SystemExit(code)

    monkeypatch.setattr(cluster, "WATCHDOG_SECONDS", 0)
    monkeypatch.setattr("os._exit", exit_process)
    with pytest.raises(SystemExit):
        cluster._exit_if_stuck(SimpleNamespace(pool=[not_started, dead]), threading.Event())
    assert "could not replace a dead worker" in caplog.text
