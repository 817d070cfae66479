"""Decides whose task a cluster's next free worker takes. Each cluster keeps its own count, in memory.

Live work goes before background work, and then the team that has lately had the least time goes first. A task
cannot be interrupted, so a cluster also holds workers back. With four workers:

    team A's imports and reports     take 2 at most, so A's live work finds a worker
    all of team A's work             takes 3 at most, so team B finds one
    all teams' background work       takes 3 at most, so live work finds one

No limit is below two, because that would halve the speed of a team that is alone.
"""

from collections import Counter
from typing import NamedTuple

# Once a team has had no background work done for this long, its next such task ranks as live work.
BACKGROUND_WAIT_SECONDS = 5.0
HALF_LIFE_SECONDS = 5.0  # The time that a team has had counts half as much after this long.
_NEGLIGIBLE_SECONDS = 0.001


class Running(NamedTuple):
    team: int
    is_background: bool


class Choice(NamedTuple):
    """Which tasks may start, and in what order."""

    full_teams: list[int]
    full_background_teams: list[int]
    has_background_room: bool
    recent_background_teams: list[int]  # Their background work goes after all live work.
    teams_by_use: list[int]  # The least comes first. A team that is not listed has had no time.


class Turns:
    def __init__(self, *, workers: int) -> None:
        self._workers = workers
        self._running: dict[str, Running] = {}
        self._seconds_used: dict[int, float] = {}
        self._background_ran_at: dict[int, float] = {}
        self._counted_at = 0.0

    @property
    def has_free_worker(self) -> bool:
        return len(self._running) < self._workers

    def start(self, task_id: str, *, team: int, is_background: bool, now: float) -> None:
        self._count_time(now)
        self._running[task_id] = Running(team, is_background)

    def end(self, task_id: str | None, *, now: float) -> None:
        """With no id, all tasks count as ended."""
        self._count_time(now)
        self._running = {key: task for key, task in self._running.items() if task_id not in (key, None)}

    def choice(self, *, now: float) -> Choice:
        self._count_time(now)
        tasks = Counter(task.team for task in self._running.values())
        background = Counter(task.team for task in self._running.values() if task.is_background)
        all_but_one, all_but_two = max(2, self._workers - 1), max(2, self._workers - 2)
        return Choice(
            full_teams=[team for team, count in tasks.items() if count >= all_but_one],
            full_background_teams=[team for team, count in background.items() if count >= all_but_two],
            has_background_room=background.total() < all_but_one,
            recent_background_teams=list(self._background_ran_at),
            teams_by_use=sorted(self._seconds_used, key=self._seconds_used.__getitem__),
        )

    def _count_time(self, now: float) -> None:
        passed, self._counted_at = now - self._counted_at, now
        weight = 0.5 ** (passed / HALF_LIFE_SECONDS)
        used = {team: seconds * weight for team, seconds in self._seconds_used.items()}
        self._seconds_used = {team: each for team, each in used.items() if each > _NEGLIGIBLE_SECONDS}
        since = now - BACKGROUND_WAIT_SECONDS
        self._background_ran_at = {team: at for team, at in self._background_ran_at.items() if at > since}
        for task in self._running.values():
            self._seconds_used[task.team] = self._seconds_used.get(task.team, 0) + passed
            if task.is_background:
                self._background_ran_at[task.team] = now
