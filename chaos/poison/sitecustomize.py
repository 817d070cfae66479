"""Only the chaos installation loads this: a worker kills itself at any work on the dataset `poisoned`."""

import os
import signal
import sys


def _poison(module_name, function_name, dataset_of):
    module = sys.modules[module_name]
    real = getattr(module, function_name)

    def deadly(subject, *args, **kwargs):
        if dataset_of(subject).name == "poisoned":
            os.write(1, f"Poisoned in {module_name}\n".encode())
            os.kill(os.getpid(), signal.SIGKILL)
        return real(subject, *args, **kwargs)

    setattr(module, function_name, deadly)


def _die_with_the_timers_lock(task, **_):
    if task["args"] == ("autopop.tasks.run_rule", -1):
        os.kill(os.getpid(), signal.SIGKILL)


def _poison_worker():
    if "Q_CLUSTER_NAME" in os.environ:
        _poison("autopop.rules.ingestion", "ingest_batch", lambda rule: rule.dataset)
        _poison("autopop.rules.backfills", "ingest_batch", lambda rule: rule.dataset)
        _poison("autopop.runs.execution", "_score", lambda job: job.run.dataset)
        sys.modules["django_q.signals"].post_execute_in_worker.connect(_die_with_the_timers_lock)


os.register_at_fork(after_in_child=_poison_worker)
