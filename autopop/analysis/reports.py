"""Figures that read all of a dataset's results or a source's messages, such as a comparison.

Where those are few, they are worked out at once. Otherwise a worker does it, and meanwhile a page
shows the last figures with their time. The page's polling makes up for a lost wake-up.
"""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar, cast, get_type_hints
from uuid import UUID

import msgspec
from django.db.models import F, Q
from django.utils.module_loading import import_string

from autopop.db import clock, leases, queue
from autopop.errors import OverLimit, TooSlow, Unavailable, is_outage
from autopop.models import Dataset, Report, Source, Team
from autopop.text import jsontext
from autopop.text.embeddings import EmbeddingError
from autopop.text.hashing import hash_of

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_INLINE_RESULTS = 5000
LONGEST_SECONDS = Report.LEASE_TIME.seconds
# While its data keeps changing, a report rests this many times as long as it took.
REST = 4
PAUSE_AFTER_CRASHES = timedelta(hours=1)
KEPT = timedelta(days=1)
WAIT_SECONDS, POLL_SECONDS = 25, 0.1


def embeds(function: Callable[..., T]) -> Callable[..., T]:
    """Marks a function that loads the embedding model. Only a slow worker calls it, outside a transaction."""
    vars(function)["embeds"] = True
    return function


@dataclass(frozen=True)
class ReportState(Generic[T]):
    figures: T | None  # None until they are first ready
    is_current: bool = True  # if not, newer ones are on their way
    made_at: datetime | None = None  # of figures that were kept
    error: str = ""


@dataclass(frozen=True)
class Query(Generic[T]):
    """What `function(**arguments)` gives. It only reads, and msgspec can encode its declared return type."""

    function: Callable[..., T]
    about: Dataset | Source | Team  # kept figures are deleted with it
    stamp: object  # any JSON value that changes whenever what it reads does
    results: int  # about how many it reads
    arguments: dict[str, Any]
    variant: object = None  # Figures made for another variant are never shown, even as the last ones.

    def read(self) -> ReportState[T]:
        """For a page, which does not wait."""
        if self.results <= MAX_INLINE_RESULTS and not _embeds(self.function):
            return ReportState(self.function(**self.arguments))
        report, wanted = self._report()
        is_current = report.stamp == wanted
        if not is_current:
            Report.objects.filter(pk=report.pk).exclude(wanted_stamp=wanted).update(wanted_stamp=wanted)
            queue.wake(queue.MAKE_REPORT, report.pk, at=report.not_before)
        return ReportState(self._figures(report), is_current, report.made_at, report.error)

    def answer(self) -> T:
        """Never stale or missing: unless the kept figures are current, they are worked out here and kept."""
        if _embeds(self.function):
            return self._wait_for_worker()
        if self.results <= MAX_INLINE_RESULTS:
            return self.function(**self.arguments)
        report, wanted = self._report()
        if report.stamp == wanted:
            return cast(T, self._figures(report))
        figures, now = self.function(**self.arguments), clock.now()
        Report.objects.filter(pk=report.pk).update(
            figures=figures, stamp=wanted, wanted_stamp=wanted, made_at=now, error=""
        )
        return figures

    def _wait_for_worker(self) -> T:
        Report.objects.filter(pk=self._report()[0].pk, error="").update(not_before=clock.now())
        deadline = time.monotonic() + WAIT_SECONDS
        while not (state := self.read()).is_current:
            if state.error or time.monotonic() > deadline:
                raise Unavailable(state.error or "A worker has not finished this yet. Send it again.")
            time.sleep(POLL_SECONDS)
        return cast(T, state.figures)

    def _report(self) -> tuple[Report, str]:
        """Also the stamp that current figures have."""
        path, wanted = f"{self.function.__module__}.{self.function.__name__}", _digest(self.stamp).hex
        details = {
            "function": path,
            "arguments": self.arguments,
            "wanted_stamp": wanted,
            "not_before": clock.now,
        }
        key = _digest([self.about.pk, path, self.arguments, self.variant])
        return self.about.reports.get_or_create(key=key, defaults=details)[0], wanted

    def _figures(self, report: Report) -> T | None:
        declared = get_type_hints(self.function)["return"]
        figures: T | None = msgspec.convert(report.figures, declared | None, str_keys=True)
        return figures


def make(*, report_id: int) -> None:
    started = clock.now()
    due = Report.objects.filter(pk=report_id, not_before__lte=started).exclude(stamp=F("wanted_stamp"))
    # No task is woken after a crash, because a page that still wants the report keeps asking for it.
    if (report := leases.claim(due.defer("figures"), task=None)) is None:
        return
    if report.keeps_crashing:
        cause = report.crash_message("working out these figures")
        leases.release(report, error=cause, not_before=started + PAUSE_AFTER_CRASHES)
        return
    try:
        function = import_string(report.function)
        with nullcontext() if _embeds(function) else clock.time_limit(LONGEST_SECONDS):
            made = {"figures": function(**report.arguments), "error": ""}
    except TooSlow:
        made = {"error": f"These figures took over {LONGEST_SECONDS} seconds to work out."}
    except (EmbeddingError, OverLimit) as error:
        made = {"error": str(error)}
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Could not make report %s", report_id)
        made = {"error": "These figures could not be worked out. The server's log has the details."}
    now = clock.now()
    # A failure is tried again, after a long rest.
    rest = timedelta(minutes=1) if made["error"] else timedelta()
    if not made["error"]:
        made |= {"stamp": report.wanted_stamp, "made_at": now}
    leases.release(report, **made, not_before=now + (now - started) * REST + rest)


def delete_all(team: Team) -> None:
    """For an erasure, because the name of a group can be an end user's text. An alert's cause has one."""
    Report.objects.filter(Q(dataset__team=team) | Q(source__team=team) | Q(team=team)).delete()
    team.alerts.exclude(cause="").update(cause="")


def prune() -> None:
    Report.objects.filter(not_before__lt=clock.now() - KEPT).delete()


def _embeds(function: Callable[..., object]) -> bool:
    return hasattr(function, "embeds")


def _digest(value: object) -> UUID:
    return hash_of(jsontext.encode_sorted(value))
