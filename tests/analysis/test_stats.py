"""The figures equal SciPy's and scikit-learn's, whose NaN is our None."""

import math
import statistics
from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats as scipy
from sklearn import metrics

from autopop.analysis import stats

pytestmark = pytest.mark.filterwarnings("ignore")  # they warn of what is not defined

verdicts = st.sampled_from(["pass", "fail", "unsure"])
scores = st.integers(-3, 3).map(float) | st.integers(-(10**6), 10**6).map(lambda n: n / 1000)


def theirs(value):
    return None if math.isnan(value) else pytest.approx(value, abs=1e-9)


@given(st.lists(st.tuples(verdicts, verdicts), min_size=1, max_size=40))
@example([("pass", "pass")] * 5)
@example([("pass", "fail")] * 5)
@example([("pass", "pass"), ("pass", "fail")])
def test_accuracy_and_kappa(pairs):
    people, machine = zip(*pairs, strict=True)
    assert stats.accuracy(Counter(pairs)) == theirs(metrics.accuracy_score(people, machine))
    assert stats.kappa(Counter(pairs)) == theirs(metrics.cohen_kappa_score(people, machine))


@given(st.integers(0, 40), st.integers(1, 40))
@example(100_000, 99_000)
@example(0, 200_000)
def test_the_sign_test(ups, downs):
    assert stats.sign_test(ups, downs) == pytest.approx(scipy.binomtest(ups, ups + downs).pvalue)


def test_it_takes_six_changes_to_rule_out_chance():
    assert [stats.is_beyond_chance(0, count) for count in (0, 5, 6)] == [False, False, True]


@given(st.lists(st.tuples(scores, scores), min_size=2, max_size=40))
@example([(1.0, 0.2), (1.0, 0.7), (1.0, 0.9)])
@example([(1e300, 1.0), (-1e300, 2.0), (5e299, 2.0)])
def test_correlations(pairs):
    people, machine = zip(*pairs, strict=True)
    assert stats.pearson(Counter(pairs)) == theirs(scipy.pearsonr(people, machine).statistic)
    assert stats.spearman(Counter(pairs)) == theirs(scipy.spearmanr(people, machine).statistic)


@pytest.mark.parametrize(("passed", "count"), [(0, 1), (1, 1), (0, 9), (9, 9), (71, 300), (1, 200_000)])
def test_a_rates_interval(passed, count):
    wanted = scipy.binomtest(passed, count).proportion_ci(method="wilson")
    assert stats.rate_interval(passed, count) == pytest.approx(tuple(wanted), abs=1e-12)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 30, 201, 202, 300, 20_000])
def test_a_paired_interval(count):
    before, after = [n * 7 % 11 / 10 for n in range(count)], [n * 5 % 13 / 10 for n in range(count)]
    changes = [new - old for old, new in zip(before, after, strict=True)]
    ours = stats.mean_interval(
        mean=statistics.mean(changes), deviation=statistics.stdev(changes), count=count
    )
    assert ours == pytest.approx(tuple(scipy.ttest_rel(after, before).confidence_interval()), abs=1e-9)


def test_no_rows_give_no_figures():
    assert math.isnan(scipy.spearmanr([], []).statistic)
    for measure in (stats.accuracy, stats.kappa, stats.pearson, stats.spearman):
        assert measure({}) is measure({(1.0, 0.0): 0}) is None
    assert stats.rate_interval(0, 0) is None
    assert stats.mean_interval(mean=1, deviation=0, count=1) is None
