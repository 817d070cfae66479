"""Made-up traffic, judged by the product's decision at every minute's sweep that has new rows.

`python -m tests.helpers.score_simulation` prints the table in docs/alerts.md.
"""

from collections import deque
from itertools import count
from random import Random

from autopop.alerts import drop_detection

WEEK = 7 * drop_detection.DAY
MIN_ROWS = 30


class Traffic:
    """Keeps a series as `readings.read` gives it: the newest rows one by one, and the rest by the hour."""

    def __init__(self, seed, rows_a_week, turns=1):
        self.random, self.turns, self.gap = Random(seed), turns, WEEK * turns / rows_a_week
        self.series = drop_detection.Series(newest=deque(maxlen=drop_detection.NEWEST_ROWS))
        self.next_at = self.now = self.last_fall = 0
        self.conversations = count()

    def passing(self, rate):
        return lambda: float(self.random.random() < rate)

    def minute(self, score):
        """Go on to the next sweep that has new rows. A conversation's turns all get the same score."""
        series = self.series
        self.now = self.next_at // 60 * 60 + 60
        while self.next_at < self.now:
            result = next(self.conversations), score()
            for _ in range(self.turns):
                series.add(self.next_at, 1, result[1])
                series.newest.append(result)
                if (leaving := len(series.times) - drop_detection.NEWEST_ROWS - 1) >= 0:
                    series.times[leaving] -= series.times[leaving] % 3600
                    if leaving and series.times[leaving] == series.times[leaving - 1]:
                        del series.times[leaving], series.rows[leaving], series.sums[leaving]
            self.next_at += self.random.expovariate(1 / self.gap)
        while series.times[0] < self.now - drop_detection.HORIZON:
            del series.times[0], series.rows[0], series.sums[0]

    def fall(self):
        return drop_detection.find_drop(self.series, now=self.now, min_rows=MIN_ROWS)


def weeks_that_fire(rows_a_week, rate, *, weeks, turns=1, scores=None):
    """Of steady weeks, in installations that start empty and run for up to 25 weeks each."""
    fired = set()
    for first in range(0, weeks, 25):
        traffic = Traffic(f"steady {rows_a_week} {rate} {first}", rows_a_week, turns)
        score = (lambda random=traffic.random: scores(random)) if scores else traffic.passing(rate)
        while traffic.next_at < min(25, weeks - first) * WEEK - 60:
            traffic.minute(score)
            if traffic.fall():
                fired.add(first + traffic.now // WEEK)
    return len(fired)


def rows_to_catch(rows_a_week, *, trials, baseline_rows=2000):
    """For each trial, the rows at 70% until the alert opens, after steady ones at 90%. It gives up at 400."""
    needed = []
    for trial in range(trials):
        traffic = Traffic(f"fall {rows_a_week} {trial}", rows_a_week)
        good, bad = traffic.passing(0.9), traffic.passing(0.7)
        while (before := traffic.series.rows[-1]) < baseline_rows:
            traffic.minute(good)
        while (rows := traffic.series.rows[-1] - before) < 400 and not (rows and traffic.fall()):
            traffic.minute(bad)
        needed.append(rows)
    return sorted(needed)


if __name__ == "__main__":
    for volume, weeks in [(200, 1000), (2000, 200), (20_000, 50), (100_000, 15)]:
        fired = [weeks_that_fire(volume, rate, weeks=weeks) for rate in (0.5, 0.9, 0.98)]
        needed = rows_to_catch(volume, trials=300)
        caught = sum(rows <= 200 for rows in needed)
        print(f"{volume} rows a week: {fired} of {weeks} weeks; caught {caught}/300, median {needed[150]}")
