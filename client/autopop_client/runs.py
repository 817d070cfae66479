"""A run, and the gate's verdict on it."""

import logging
import threading
import time
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from tqdm import tqdm

from autopop_client import ci
from autopop_client.connection import Connection, encode, path_of
from autopop_client.errors import AutopopError, Stalled, is_explained

__tracebackhide__ = is_explained

logger = logging.getLogger("autopop_client")

STALL_SECONDS = 300
WARN_SECONDS = 10
CANCEL_SECONDS = 5


class BrokenRow(TypedDict):
    row_id: int
    evaluator: str
    outcome: str
    reason: str
    url: str


@dataclass(frozen=True)
class Gate:
    passed: bool
    reasons: list[str]
    notes: list[str]  # worth knowing, but no reason to fail
    broken: list[BrokenRow]  # the first few
    broken_count: int
    markdown: str  # a summary for the pull request
    url: str

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        rows = [
            f"  row {row['row_id']}, {row['evaluator']} ({row['outcome']}): {' '.join(row['reason'].split())}"
            for row in self.broken
        ]
        if rows and self.broken_count > len(rows):
            rows.append(f"  and {self.broken_count - len(rows):,} more")
        return "\n".join([*(self.reasons or ["The gate passed."]), *rows, *self.notes, f"See {self.url}"])


class Run:
    """`data` is the run as the API last showed it, with its counts and each evaluator's totals."""

    def __init__(self, connection: Connection, data: dict[str, Any]) -> None:
        self._connection = connection
        self.data = data
        self.id: int = data["id"]

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={self.data[name]}" for name in ("passed", "failed", "errors", "skipped"))
        return f"<Run {self.id} {self.status}: {counts}>"

    @property
    def status(self) -> str:
        return str(self.data["status"])

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")

    @property
    def url(self) -> str:
        """The address of its page."""
        return str(self.data["url"])

    def refresh(self) -> "Run":
        self.data = self._connection.request("GET", path_of("runs", self.id))
        return self

    def cancel(self) -> None:
        """Asks once, with a short timeout, since someone may have pressed Ctrl-C."""
        path = path_of("runs", self.id, "cancel")
        self.data = self._connection.request(
            "POST", path, keep_trying=lambda _: False, timeout=CANCEL_SECONDS
        )

    def results(self, **search: Any) -> list[dict[str, Any]]:
        """One for each row, trial and evaluator. `outcome="failed"` or `evaluator=` narrows them."""
        return list(self._connection.items(path_of("runs", self.id, "results"), search))

    def wait(
        self,
        *,
        stall_seconds: float = STALL_SECONDS,
        progress: bool | None = None,
        stop: threading.Event | None = None,
    ) -> "Run":
        """Returns when the run has ended. Raises Stalled if nothing is scored for `stall_seconds`."""
        stop = stop or threading.Event()
        started = moved_at = time.monotonic()
        warned = set()
        disable = None if progress is None else not progress
        with tqdm(total=self.data["total"], desc="Scoring", unit=" results", disable=disable) as bar:
            done = 0
            while True:
                self.refresh()
                now = time.monotonic()
                if self.data["done"] != done:
                    bar.update(self.data["done"] - done)
                    done, moved_at = self.data["done"], now
                if not self.is_active:
                    return self
                if now - moved_at >= stall_seconds:
                    raise Stalled(
                        f"Run {self.id} has scored nothing for {now - moved_at:.0f} s. {self._why_waiting()} "
                        f"It will go on when it can: {self.url}"
                    )
                if now - moved_at >= WARN_SECONDS and (reason := self._why_waiting()) not in warned:
                    warned.add(reason)
                    logger.warning("Run %s is waiting. %s %s", self.id, reason, self.url)
                if stop.wait(min(0.05 + (now - started) / 20, 2)):
                    return self

    def gate(
        self,
        baseline: "str | int | Run | None" = None,
        *,
        min_pass_rate: float | None = None,
        allow_broken: int | None = None,
        allow_noise: bool | None = None,
    ) -> Gate:
        """Judges the run against a baseline: its name, or a run or its id."""
        params = {
            "baseline": baseline.id if isinstance(baseline, Run) else baseline,
            "min_pass_rate": min_pass_rate,
            "allow_broken": allow_broken,
            "allow_noise": allow_noise,
        }
        answer = self._connection.request("GET", path_of("runs", self.id, "gate"), params=params)
        return Gate(**{field.name: answer[field.name] for field in fields(Gate)})

    def assert_passes(
        self,
        baseline: "str | int | Run | None" = None,
        *,
        min_pass_rate: float | None = None,
        allow_broken: int | None = None,
        allow_noise: bool | None = None,
    ) -> Gate:
        """Raises AssertionError unless the gate passes. In GitHub Actions, the job's summary shows why."""
        __tracebackhide__ = True  # pytest then shows the test's own line.
        gate = self.gate(
            baseline, min_pass_rate=min_pass_rate, allow_broken=allow_broken, allow_noise=allow_noise
        )
        ci.add_to_summary(gate.markdown)
        if not gate.passed:
            raise AssertionError(str(gate))
        return gate

    def set_baseline(self, name: str, *, allow_errors: bool = False) -> None:
        """Makes this run the dataset's baseline of that name."""
        if self.data["errors"] and not allow_errors:
            raise AutopopError(
                f"{self.data['errors']:,} of the results of run {self.id} are errors, and a gate could not "
                f"tell if those rows broke. Fix them, or give allow_errors=True. {self.url}"
            )
        path = path_of("datasets", self.data["dataset"], "baselines", name)
        self._connection.request("PUT", path, content=encode({"run": self.id}))

    def _why_waiting(self) -> str:
        reasons = dict.fromkeys(wait["reason"] for wait in self.data["waits"])
        return " ".join(reasons) or "Check that autopop's workers are running."
