"""Runs in Phoenix's environment. Reads rounds of rows, and prints the seconds that each took."""

import json
import sys
import time

import httpx
from phoenix.client import Client


def refund(output: str) -> bool:
    return "refund" in output


def upload(name: str, rows: list[dict[str, str]]) -> float:
    """In one request, and not through its client, which would also download the dataset."""
    inputs, outputs = ([{column: row[column]} for row in rows] for column in ("input", "output"))
    body = json.dumps({"action": "create", "name": name, "inputs": inputs, "outputs": outputs})
    with httpx.Client(base_url=sys.argv[1], headers={"content-type": "application/json"}, timeout=600) as api:
        started = time.perf_counter()
        api.post("/v1/datasets/upload?sync=true", content=body).raise_for_status()
        return time.perf_counter() - started


def time_round(name: str, rows: list[dict[str, str]], scored: list[dict[str, str]]) -> dict[str, float]:
    append = upload(name, rows)

    upload(f"{name}-scored", scored)
    client = Client(base_url=sys.argv[1])
    dataset = client.datasets.get_dataset(dataset=f"{name}-scored")
    # Phoenix scores only an experiment's outputs. Making them is not timed.
    experiment = client.experiments.run_experiment(dataset=dataset, task=lambda expected: expected["output"])
    started = time.perf_counter()
    client.experiments.evaluate_experiment(
        experiment=experiment, evaluators={name: refund}, print_summary=False
    )
    return {"append": append, "score": time.perf_counter() - started}


if __name__ == "__main__":
    taken = {name: time_round(name, **job) for name, job in json.load(sys.stdin).items()}
    print(f"\n{json.dumps(taken)}")
