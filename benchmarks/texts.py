"""Conversations and rows to send: generated ones, and real ones where the public data is at hand."""

import json
import random
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import spans

TAU_BENCH = Path(__file__).resolve().parents[2] / "shared/data/conversations/tau_bench_gpt-4o-airline.json"
POOL = 5000


@cache
def _turn(number: int) -> tuple[str, str]:
    return spans.turn_text(number, seed=0)


def turn(number: int) -> tuple[str, str]:
    """A question and an answer of about 1.2 KB together. No two are the same."""
    question, answer = _turn(number % POOL)
    return f"{question} {number}", f"{answer} {number}"


def session(number: int, *, turns: int = 5, spread: timedelta = timedelta()) -> dict[str, Any]:
    messages: list[dict[str, Any]] = []
    for question, answer in map(turn, range(number * turns, (number + 1) * turns)):
        model = spans.MODELS[number % 3]
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": answer, "model": model},
        ]
    started_at = datetime.now(UTC) - spread * random.Random(number).random()
    labels = {"tags": ["refund" if number % 5 < 2 else "other"], "metadata": {"plan": f"plan-{number % 7}"}}
    return {
        "id": f"s{number}",
        "messages": messages,
        "started_at": started_at.isoformat(),
        "ended": True,
        **labels,
    }


def row(number: int) -> dict[str, Any]:
    question, answer = turn(number)
    return {"cells": {"input": question, "output": answer}}


def real_sessions(copies: int) -> list[dict[str, Any]]:
    """Sierra's airline conversations, or none if they are absent."""
    runs = json.loads(TAU_BENCH.read_text()) if TAU_BENCH.exists() else []
    return [
        {"id": f"{copy}-{index}", "messages": run["traj"], "ended": True}
        for copy in range(copies)
        for index, run in enumerate(runs)
    ]
