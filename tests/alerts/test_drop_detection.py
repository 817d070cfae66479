"""The score-drop decision on seeded, made-up traffic."""

import pytest

from autopop.alerts import drop_detection
from tests.helpers.score_simulation import MIN_ROWS, Traffic, rows_to_catch, weeks_that_fire


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.98])
def test_under_one_percent_of_steady_weeks_fire(rate):
    weeks = {200: 150, 2000: 10, 20_000: 1}
    fired = sum(weeks_that_fire(volume, rate, weeks=count) for volume, count in weeks.items())
    assert fired < 0.01 * sum(weeks.values())


def test_turns_that_fail_together_count_as_one():
    assert weeks_that_fire(1000, 0.9, weeks=25, turns=8) == 0


def test_rare_zeros_among_high_scores_are_no_fall():
    assert weeks_that_fire(500, 0, weeks=25, scores=lambda random: 0.95 * (random.random() > 0.02)) == 0


@pytest.mark.parametrize("volume", [200, 2000, 100_000])
def test_a_fall_from_90_to_70_percent_is_caught_within_200_rows(volume):
    assert sum(rows <= 200 for rows in rows_to_catch(volume, trials=40)) >= 38


@pytest.mark.parametrize("seed", range(5))
def test_a_fall_lasts_through_lucky_streaks_and_ends_with_its_cause(seed):
    traffic = Traffic(seed, 5000)

    def recoveries(rate, minutes):
        for _ in range(minutes):
            traffic.minute(traffic.passing(rate))
            since = traffic.series.times[fall.start]
            yield drop_detection.has_recovered(
                traffic.series, since, fall.baseline, now=traffic.now, min_rows=MIN_ROWS
            )

    for _ in range(1500):
        traffic.minute(traffic.passing(0.9))
    while not (fall := traffic.fall()):
        traffic.minute(traffic.passing(0.7))
    assert not any(recoveries(0.7, 1500))
    assert any(recoveries(0.9, 400))
