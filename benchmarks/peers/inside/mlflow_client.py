"""Runs in MLflow's environment. Reads rounds of rows, and prints the seconds that each took."""

import json
import sys
import time

import mlflow
from mlflow.genai.datasets import create_dataset
from mlflow.genai.scorers import scorer


def refund(outputs: str) -> bool:
    return "refund" in outputs


def records(rows: list[dict[str, str]]) -> list[dict[str, object]]:
    return [{"inputs": {"input": row["input"]}, "outputs": row["output"]} for row in rows]


def time_round(name: str, rows: list[dict[str, str]], scored: list[dict[str, str]]) -> dict[str, float]:
    mlflow.set_experiment(name)
    dataset, sent = create_dataset(name=name), records(rows)
    started = time.perf_counter()
    dataset.merge_records(sent)  # in requests of 1,000, which is its most
    append = time.perf_counter() - started

    create_dataset(name=f"{name}-scored").merge_records(data := records(scored))
    started = time.perf_counter()
    mlflow.genai.evaluate(data=data, scorers=[scorer(refund, name=name)])
    return {"append": append, "score": time.perf_counter() - started}


if __name__ == "__main__":
    mlflow.set_tracking_uri(sys.argv[1])
    taken = {name: time_round(name, **job) for name, job in json.load(sys.stdin).items()}
    print(f"\n{json.dumps(taken)}")
