"""One whole trial: traffic, faults, the wait for work to end, and the checks."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

from chaos import checks, killers
from chaos.faults import SETTLE_SECONDS, Faults
from chaos.progress import RESUME_SECONDS, Progress
from chaos.traffic import DATASETS, EVALUATORS, PAUSE_SECONDS, Traffic, set_up
from e2e.harness import wait_for

OLDEST_LOST_SECONDS = 2  # about a second, with room for a busy machine


@dataclass
class Report:
    figures: dict = field(default_factory=dict)
    problems: list = field(default_factory=list)
    too_slow: list = field(default_factory=list)  # bounds on time, which only hold on a quiet machine


def withstand_faults(product, judge, *, count, seed, pause=PAUSE_SECONDS, say=print):
    set_up(product, judge)
    with Progress(product) as progress, Traffic(product, seed, pause=pause) as traffic:
        # Two sources, the dataset `varied`, and the rows and scores of each other dataset.
        stages = 3 + sum(1 + len(EVALUATORS[dataset]) for dataset in DATASETS)
        wait_for(lambda: len(progress.moves) == stages, explain=lambda: f"{traffic.problems}{product.output}")
        faults = Faults(product, judge, progress, seed)
        faults.inflict(count, say=say)
        last = faults.done[-1].until
        _until(lambda: math.inf not in progress.resumed(last).values(), seconds=SETTLE_SECONDS)
        delays = list(progress.delays(faults.done, until=time.monotonic()))
    _until(lambda: not checks.wrong_in_database(product, traffic), seconds=SETTLE_SECONDS)

    problems = [*dict.fromkeys(traffic.problems), *checks.wrong_in_database(product, traffic)]
    ages, bound = checks.repeated_calls(judge, faults.done)
    began, repeats, (oldest, asked_at) = faults.started, len(ages), max(ages, default=(0, 0))
    too_slow = []
    if oldest == math.inf:
        problems.append("The judge was asked again for an answer that no fault could have lost.")
    if repeats > bound:
        too_slow.append(f"{repeats} judge calls were repeated, but the faults could lose only {bound}.")
    if oldest > OLDEST_LOST_SECONDS:
        too_slow.append(
            f"The judge was asked again for an answer that it gave {oldest:.1f} s before a fault. "
            f"It was first asked at {asked_at - began:.1f} s."
        )
    too_slow += [
        f"The {stage} stood still for {seconds:.0f} s from {since - began:.0f} s, with nothing being stopped."
        for seconds, stage, since in delays
        if seconds > RESUME_SECONDS
    ]
    results = dict(product.sql("SELECT status, count(*) FROM autopop_evaluationresult GROUP BY 1"))
    figures = {
        "Faults": f"{len(faults.done)} in {last - began:.0f} s",
        "By kind": dict(Counter(fault.kind for fault in faults.done)),
        "On a judge's lease": dict(Counter(fault.kind for fault in faults.done if fault.held_a_lease)),
        "Requests": dict(traffic.answers),
        "Messages": len(list(checks.sent_messages(traffic))),
        "Rows": len(list(checks.wanted_rows(traffic))),
        "Results": results,
        "Judge calls": f"{sum(map(len, judge.calls.values()))}, of which {repeats} repeats (bound: {bound})",
        "Oldest answer lost": f"{oldest:.1f} s ({sum(age > 1 for age, _ in ages)} were over a second)",
        "Slowest resumption": f"{max(each[0] for each in delays):.1f} s",
        "Longest stalls, in s": {stage: round(s) for stage, s in sorted(progress.longest_stalls().items())},
    }
    return Report(figures, problems, too_slow)


def withstand_killers(product):
    report = Report()
    for name, (deaths, cause) in killers.release(product).items():
        report.figures[f"A deadly {name}"] = f"killed {deaths} workers, then showed: {cause}"
        if not (deaths and cause):
            report.problems.append(f"A deadly {name} did not end as a visible failure.")
    if "rule_disabled" not in [alert["kind"] for alert in product.get("/alerts")["items"]]:
        report.problems.append("A deadly rule raised no alert.")
    return report


def _until(condition, *, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(1)
