"""A rule, a backfill and a run that kill every worker that takes them. Each must end as a visible failure."""

import time

SECONDS = 90
MODULES = {"rule": "rules.ingestion", "backfill": "rules.backfill", "run": "runs.execution"}
# Spares the wait for leases to end, and the pauses between a rule's errors.
HURRY = """
UPDATE autopop_runjob SET leased_until = now() WHERE leased_until > now();
UPDATE autopop_datasetautopopulationrule SET retry_at = now() WHERE retry_at > now();
UPDATE autopop_wakeup SET due_at = now() WHERE task ~ 'run_(job|rule)$'
"""


def release(product):
    """For each of the three: how many workers it killed, and the cause that the API shows, if it failed."""
    post, get, dataset = product.post, product.get, "/datasets/poisoned"
    post("/datasets", name="poisoned")
    post(f"{dataset}/rows", rows=[{"cells": {"output": "Made up."}}])
    post(f"{dataset}/configs", name="checks", evaluators=[{"evaluator": "quick"}])
    run = post(f"{dataset}/configs/checks/runs", type="full")["id"]
    post(f"{dataset}/rules", name="deadly", source="bot", quiet_seconds=0)
    backfill = post(f"{dataset}/rules/deadly/backfill")["id"]
    post("/sources/bot/sessions", sessions=[{"id": "last", "messages": [{"role": "user", "content": "Hi"}]}])

    deadline, causes = time.monotonic() + SECONDS, {}
    while len(causes) < len(MODULES) and time.monotonic() < deadline:
        time.sleep(0.5)
        product.sql(HURRY)
        if not (rule := get(f"{dataset}/rules/deadly"))["is_enabled"]:
            causes["rule"] = rule["last_error"]
        for name, path in {"backfill": f"/backfills/{backfill}", "run": f"/runs/{run}"}.items():
            if (found := get(path))["status"] == "failed":
                causes[name] = found["error"]
    return {
        name: (product.output.count(f"Poisoned in autopop.{module}"), causes.get(name))
        for name, module in MODULES.items()
    }
