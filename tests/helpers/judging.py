from autopop.db import queue
from autopop.evaluators import KINDS
from autopop.models import EvaluationResult

JUDGE = {"provider": "models", "model": "small", "prompt": "Is {{ output }} kind?", "output": "boolean"}
QUICK = [queue.START_DUE_RUNS, queue.RUN_JOB]


def judge(kind, settings=None, /, **values):
    return KINDS[kind].model_validate(settings or {}).run(values)


def statuses(config):
    results = EvaluationResult.objects.filter(config=config, is_latest=True)
    return list(results.order_by("row", "evaluator").values_list("status", flat=True))
