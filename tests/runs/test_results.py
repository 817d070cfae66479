"""Sorting a run's results, their distributions, and a config's trend."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest

from autopop.analysis.distributions import distribution
from autopop.analysis.trends import trend
from autopop.models import HourlyRollup
from autopop.runs.result_search import ResultSearch


@pytest.fixture
def run_with(dataset, make_config, add_outputs, drain):
    """A run whose results have these values of one field, and no verdict."""

    def make(field, values):
        config = make_config(dataset)
        add_outputs(dataset, *map(str, range(len(values))))
        drain()
        run = config.runs.get()
        for pk, value in zip(run.results.order_by("row").values_list("pk", flat=True), values, strict=True):
            run.results.filter(pk=pk).update(passed=None, **{field: value})
        return run

    return make


@pytest.mark.parametrize("sort", ["score", "-score"])
@pytest.mark.parametrize("limit", [1, 2, 3, 20])
def test_sorted_pages_hold_each_result_once_both_ways_with_the_unscored_last(run_with, sort, limit):
    run, search = run_with("score", [0.5, None, -2, 0.5, None, 7, 0.5, None]), ResultSearch(sort=sort)
    pages = [search.page(run, cursor=None, limit=limit)]
    while pages[-1].next:
        pages.append(search.page(run, cursor=pages[-1].next, limit=limit))
    results = [result for page in pages for result in page.items]
    scores = sorted([-2, 0.5, 0.5, 0.5, 7], reverse=sort == "-score")
    assert [result.score for result in results] == [*scores, None, None, None]
    assert len(set(results)) == 8
    back = [search.page(run, cursor=page.previous, limit=limit).items for page in pages[1:]]
    assert back == [page.items for page in pages[:-1]]


@pytest.mark.parametrize(
    ("field", "values", "bars"),
    [
        ("score", [0, 0.3, 0.39, 1, None], {"0 to 0.1": 1, "0.3 to 0.4": 2, "0.9 to 1": 1}),
        ("score", [-10, 10], {"-10 to -8": 1, "8 to 10": 1}),
        ("score", [4, 4], {"4": 2}),
        ("label", ["calm", "rude", "calm"], {"calm": 2, "rude": 1}),
        ("label", list("abcdefghijkl"), {**dict.fromkeys("abcdefghij", 1), "(others)": 2}),
    ],
)
def test_a_distribution_counts_each_score_or_label_once(run_with, field, values, bars):
    found = distribution(run_with(field, values).evaluators.get()).answer()
    assert {bar.name: bar.count for bar in found.bars if bar.count} == bars


@pytest.mark.parametrize(
    ("zone", "start", "hours"),
    [("UTC", "08T00", 24), ("America/New_York", "08T05", 23), ("Asia/Kolkata", "07T19", 24)],
)
def test_a_day_is_the_readers_and_holds_just_its_own_hours(dataset, make_config, zone, start, hours):
    config = make_config(dataset)
    evaluator, first = config.evaluators.get().evaluator, datetime(2020, 3, 6, tzinfo=UTC)
    for n in range(100):
        hour = first + timedelta(hours=n)
        HourlyRollup.objects.create(
            config=config,
            evaluator=evaluator,
            hour=hour,
            settings_digest=uuid4(),
            scored=1,
            passed=1,
            errors=3,
        )
    found = trend(config, zone=ZoneInfo(zone))
    days = {f"{p[0]:%dT%H}": t for p, t in zip(found.periods, found.evaluators[evaluator], strict=True)}
    assert days[start].scored == hours
    assert days[start].pass_rate == 1
    assert sum(day.scored for day in days.values()) == 100

    latest = trend(config, by="hour")
    assert trend(config, by="hour", until=latest.earlier).periods[-1][1] == latest.periods[0][0]
