from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autopop.analysis.cause_ranking import Observation, rank
from benchmarks import causes as simulation


def ranked(*blocks):
    """A block is whether it is recent, its rows, its failures, and its facets' values."""
    rows, groups = [], defaultdict(list)
    for is_recent, count, failures, values in blocks:
        for number in range(count):
            for group in values.items():
                groups[group].append(len(rows))
            rows.append(Observation(len(rows), is_recent, number < failures))
    return rank(rows, groups)


def kinds(*blocks):
    return [(each.group[1], each.kind) for each in ranked(*blocks)]


A, B, C = ({"model": name} for name in "abc")


def test_among_50_groups_a_planted_cause_comes_first():
    assert simulation.found_first(simulation.Traffic(planted=(0.9, 0.5)), 40) >= 95


@pytest.mark.parametrize("turns", [1, 3])
def test_among_50_groups_an_even_fall_has_no_cause(turns):
    assert simulation.found_any(simulation.Traffic(even_fall=0.15, turns=turns, sessions=20), 40) <= 5


def test_a_few_failures_just_before_a_new_version_do_not_hide_it():
    assert kinds((False, 466, 18, A), (True, 12, 3, A), (True, 136, 46, B)) == [("b", "new")]
    assert kinds((False, 466, 18, A), (True, 60, 20, A), (True, 136, 46, B)) == []


def test_a_group_that_got_worse_is_told_from_a_bad_one_that_grew():
    steady = (False, 400, 20, A), (True, 400, 20, A)
    assert kinds(*steady, (False, 100, 5, B), (True, 100, 50, B)) == [("b", "worse")]
    assert kinds(*steady, (False, 40, 20, B), (True, 200, 100, B)) == [("b", "grew")]


def test_a_group_that_was_always_bad_explains_no_change_but_is_where_failures_gather():
    recent = (True, 400, 60, A), (True, 100, 60, B)
    assert kinds((False, 400, 20, A), (False, 100, 50, B), *recent) == []
    assert kinds(*recent) == [("b", "gathers")]


def test_a_version_that_replaced_another_is_compared_with_it():
    [found] = ranked((False, 400, 20, A), (True, 100, 35, B))
    assert (found.group, found.kind, found.share) == (("model", "b"), "new", pytest.approx(1))


def test_a_new_version_is_no_cause_if_the_old_one_fell_too():
    assert kinds((False, 400, 20, A), (True, 60, 21, A), (True, 200, 70, B)) == []


@pytest.mark.parametrize("others", [0, 2])
def test_a_group_that_has_nearly_all_rows_is_not_blamed_for_an_even_fall(others):
    assert kinds((False, 2000, 100, A), (False, 300, 15, B), (True, 100, 35, A), (True, others, 0, B)) == []


def test_mending_one_group_blames_no_other():
    assert kinds((False, 400, 20, A), (True, 400, 20, A), (False, 400, 200, B), (True, 400, 20, B)) == []


def test_facets_that_say_the_same_are_folded_and_an_overlap_is_no_second_cause():
    bad = B | {"build": "7"}
    [found] = ranked((True, 400, 20, A), (True, 50, 30, bad), (True, 50, 30, bad | {"plan": "pro"}))
    assert (found.group, found.same) == (("model", "b"), (("build", "7"),))


def test_two_separate_causes_are_both_found():
    assert kinds((True, 800, 40, A), (True, 100, 40, B), (True, 100, 70, C)) == [
        ("c", "gathers"),
        ("b", "gathers"),
    ]


def test_one_long_bad_session_is_no_cause():
    rows = [Observation(number // 2, True, number % 40 < 2) for number in range(400)]
    rows += [Observation("long", True, 1)] * 30
    assert rank(rows, {("model", "a"): range(380, 430)}) == []


def test_one_long_bad_session_does_not_make_a_cause_of_a_large_group():
    rows = [Observation(number, True, number < 8 or 100 <= number < 103) for number in range(200)]
    rows += [Observation("long", True, 1)] * 60
    assert rank(rows, {("model", "a"): [*range(100), *range(200, 260)]}) == []


@pytest.mark.parametrize("long_fails", [False, True])
def test_one_long_session_hides_no_cause(long_fails):
    rows = [Observation(number, True, number < 20 or number % 20 == 0) for number in range(400)]
    rows += [Observation("long", True, long_fails)] * 100
    assert [each.group for each in rank(rows, {("model", "a"): range(40)})] == [("model", "a")]


def test_one_timeout_is_no_cause():
    rows = [Observation(number, True, 1e9 if number == 0 else 100 + number % 7) for number in range(500)]
    assert rank(rows, {("model", "a"): range(20)}) == []


BLOCKS = st.tuples(
    st.booleans(),
    st.sampled_from([0, 1, 6, 40]),
    st.sampled_from([0, 1, 20, 40]),
    st.fixed_dictionaries({"model": st.sampled_from("abc"), "plan": st.sampled_from("xy")}),
)


@given(st.lists(BLOCKS, max_size=8))
def test_a_cause_always_has_recent_failures(blocks):
    for found in ranked(*blocks):
        assert any(
            recent and rows and failed and found.group in of.items() for recent, rows, failed, of in blocks
        )
