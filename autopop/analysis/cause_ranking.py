"""Finds the groups of rows that explain a worsening, or in which bad results gather.

Say that a pass rate fell from 90% to 85%. If the model `small` has a fifth of the rows and fell from 90% to
65%, it got *worse*. If it always passed 50%, and went from a few rows to many, it *grew*. If every group
fell by about five points, there is no cause.

Each group is tested against all other rows. The best is taken, its rows are set aside, and the other
findings are tested again. So a group that only overlaps with a cause is not reported as a second one.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

FALSE_ALARMS = 0.03  # The chance of any finding where there is no cause, shared among all the tests.
MAX_CAUSES = 3
MIN_SESSIONS = 5
MIN_INDEPENDENT_ROWS = 4
MIN_SHARE = 0.1  # of the worsening
MIN_GAP = 0.03  # of the range of scores
SAME_ROWS = 0.8  # Two groups say the same if both have this share of the rows that either has.
RARE = 0.05  # of the rows
MANY_GROUPS = 10
FEW_ROWS = 30
CLEAR = 2  # The z-score that a supporting test needs.

Kind = Literal["worse", "grew", "new", "gathers"]
Group = tuple[str, str | None]  # a facet and its value


class Observation(NamedTuple):
    session: Hashable
    is_recent: bool  # With no change to explain, every row is recent.
    badness: float  # 1 for a failure and 0 for a pass, or any score of which higher is worse


class Finding(NamedTuple):
    group: Group
    kind: Kind
    z: float
    share: float | None  # of the worsening, if all the rows together got worse
    has_recent_rest: bool = True  # If not, it was compared with the other rows of both periods.
    same: tuple[Group, ...] = ()


class _Tally(NamedTuple):
    """Some rows. If the rows of a session score alike, a long one weighs little more than a short one."""

    rows: int = 0
    plain_total: float = 0  # without weights
    weight: float = 0  # the number of independent rows that would say as much
    total: float = 0
    squares: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.weight if self.rows else 0

    def plus(self, other: "_Tally") -> "_Tally":
        return _Tally(*map(operator.add, self, other))

    def minus(self, other: "_Tally") -> "_Tally":
        return _Tally(*map(operator.sub, self, other))


class _Sums(NamedTuple):
    """Of rows from one session."""

    rows: int
    total: float
    squares: float


class _Period:
    """The rows from before the change, or those since."""

    def __init__(self, rows: Mapping[int, Observation], correlation: float) -> None:
        self.rows, self.correlation = rows, correlation
        self.sessions = _by_session(rows.values())
        self.all = self._tally(self.sessions.values())
        # This is the number of sessions if they are equally long, and less if a few have most of the rows.
        self.effective_sessions = len(rows) ** 2 / (sum(each.rows**2 for each in self.sessions.values()) or 1)

    def sides(self, members: Iterable[int]) -> tuple[_Tally, _Tally]:
        """The tallies of these rows and of all others."""
        own = _by_session(self.rows[each] for each in members if each in self.rows)
        whole = [self.sessions[key] for key in own]
        # A session can have rows on both sides, such as one turn that used a tool and one that did not.
        left = [
            _Sums(*map(operator.sub, one, part))
            for one, part in zip(whole, own.values(), strict=True)
            if one.rows > part.rows
        ]
        return self._tally(own.values()), self.all.minus(self._tally(whole)).plus(self._tally(left))

    def _tally(self, sessions: Iterable[_Sums]) -> _Tally:
        count, plain_total, weight, total, squares = 0, 0.0, 0.0, 0.0, 0.0
        for rows, its_total, its_squares in sessions:
            design_effect = 1 + self.correlation * (rows - 1)
            count += rows
            plain_total += its_total
            weight += rows / design_effect
            total += its_total / design_effect
            squares += its_squares / design_effect
        return _Tally(count, plain_total, weight, total, squares)


class _Search:
    def __init__(
        self, rows: Mapping[int, Observation], groups: Mapping[Group, Collection[int]], *, has_change: bool
    ) -> None:
        self.has_change = has_change
        before = {key: row for key, row in rows.items() if not row.is_recent}
        recent = {key: row for key, row in rows.items() if row.is_recent}
        correlation = max(_correlation(before.values()), _correlation(recent.values()))
        self.before, self.recent = _Period(before, correlation), _Period(recent, correlation)
        self.dispersion = _dispersion(self.before.all.plus(self.recent.all))
        self.sides = {
            group: (*self.before.sides(members), *self.recent.sides(members))
            for group, members in groups.items()
        }
        squares = defaultdict(list)
        for (facet, _), (own, rest, _, _) in self.sides.items():
            if own.rows:
                squares[facet].append(self.z(own, rest) ** 2)
        # This is about 1 for a facet whose groups differed only by chance before the change.
        self.spreads = {facet: fmean(each) for facet, each in squares.items() if len(each) >= MANY_GROUPS}

    def size(self, tally: _Tally) -> float:
        """The number of independent passes and failures that would say as much as these rows."""
        return tally.weight / max(self.dispersion, _dispersion(tally))

    def test(self, group: Group) -> Finding | None:
        if self.sides[group][2].weight < MIN_INDEPENDENT_ROWS:
            return None
        return self.worsening(group) if self.has_change else self.gathering(group)

    def z(self, one: _Tally, other: _Tally, *, allowed: float = 0) -> float:
        """The evidence that `one` is worse than `other` by more than is `allowed`."""
        means = one.mean - min(allowed, 0), other.mean + max(allowed, 0)
        return _z(means[0], self.size(one), means[1], self.size(other))

    def gathering(self, group: Group) -> Finding | None:
        _, _, own, rest = self.sides[group]
        return Finding(group, "gathers", self.z(own, rest), None) if own.mean - rest.mean >= MIN_GAP else None

    def worsening(self, group: Group) -> Finding | None:
        own_before, rest_before, own, rest = self.sides[group]
        if not rest_before.rows:
            return None
        share_before, share_now = own_before.rows / self.before.all.rows, own.rows / self.recent.all.rows
        growth = _z(share_now, self.recent.effective_sessions, share_before, self.before.effective_sessions)
        got_worse = self.z(own, own_before) >= CLEAR
        # A new version that takes over leaves few recent rows to compare with. Earlier ones serve too,
        # unless either side has itself got worse.
        took_over = own.rows >= 2 * rest.rows and growth >= CLEAR and (share_before < RARE or not got_worse)
        # An alert dates a fall from where failures begin, so the last few rows before a new version look bad.
        needed = CLEAR if rest.weight >= FEW_ROWS else 2 * CLEAR
        has_recent_rest = not took_over or self.z(rest, rest_before) >= needed
        if not has_recent_rest:
            rest = rest_before = rest.plus(rest_before)
        if not rest.rows:
            return None
        gap, gap_before = own.mean - rest.mean, own_before.mean - rest_before.mean

        # Each part is how much the mean of all rows moved for that reason, with its evidence and kind.
        parts: list[tuple[float, float, Kind]] = []
        # The gap also widens when the others get better, which is not this group's fault.
        own_change = own.mean - own_before.mean if own_before.rows >= MIN_INDEPENDENT_ROWS else 0
        if MIN_GAP <= gap - gap_before <= 2 * own_change:
            z = self._widening(group[0], own_before, rest_before, own, rest)
            parts.append((share_now * (gap - gap_before), z, "worse"))
        if gap >= MIN_GAP and growth > 0:
            kind: Kind = "grew" if own_before.rows else "new"
            # A new group needs no evidence of growth. A group that was always bad needs it in full.
            was_bad = self.z(own_before, rest_before) > 0 or growth < CLEAR
            z = min(self.z(own, rest), growth) if was_bad else self.z(own, rest)
            parts.append(((share_now - share_before) * (gap_before if parts else gap), z, kind))
        if not parts:
            return None
        share = self._share(own_before, rest_before, own, rest)
        if share is not None and share < MIN_SHARE:
            return None
        z = max(z for _, z, _ in parts)
        return Finding(group, max(parts)[2], z, share and min(share, 1), has_recent_rest)

    def _share(self, own_before: _Tally, rest_before: _Tally, own: _Tally, rest: _Tally) -> float | None:
        """The part of the worsening that would be gone if the group had always scored like the rest.

        It has no weights, since the worsening that people see has none.
        """

        def mean(tally: _Tally) -> float:
            return tally.plain_total / tally.rows if tally.rows else 0

        now = own.rows / self.recent.all.rows * (mean(own) - mean(rest))
        earlier = own_before.rows / self.before.all.rows * (mean(own_before) - mean(rest_before))
        change = mean(self.recent.all) - mean(self.before.all)
        return (now - earlier) / change if change > 0 else None

    def _widening(
        self, facet: str, own_before: _Tally, rest_before: _Tally, own: _Tally, rest: _Tally
    ) -> float:
        """The evidence that the gap between a group and the rest has widened: a difference in differences.

        Where a facet's many groups were alike before, a group's earlier gap is mostly noise. It is then
        shrunk towards zero, which finds a cause from fewer rows.
        """
        spread = max(1, self.spreads.get(facet, math.inf), max(0, self.z(own_before, rest_before)) ** 2)
        weight = 1 - 1 / spread
        allowed = weight * (own_before.mean - rest_before.mean)

        def variance(tally: _Tally, *means: float) -> float:
            return max(1e-9, *(mean * (1 - mean) for mean in means)) / self.size(tally)

        now = variance(own, own.mean, rest.mean + allowed) + variance(rest, rest.mean)
        earlier = variance(own_before, own_before.mean, rest_before.mean)
        earlier += variance(rest_before, rest_before.mean)
        return self.z(own, rest, allowed=allowed) * math.sqrt(now / (now + weight * earlier))


def rank(observations: Sequence[Observation], groups: Mapping[Group, Collection[int]]) -> list[Finding]:
    """The likeliest first. A group lists its rows' places in `observations`. Ties go to the earlier group."""
    rows = dict(enumerate(_scaled(observations)))
    has_change = not all(row.is_recent for row in observations)
    recent = {
        group: frozenset(each for each in members if rows[each].is_recent)
        for group, members in groups.items()
    }
    tried = {
        group: groups[group]
        for group, members in recent.items()
        if len({rows[each].session for each in members}) >= MIN_SESSIONS
    }
    if not tried:
        return []
    # This is Bonferroni's correction. Groups with the very same rows are one test.
    needed = -NormalDist().inv_cdf(FALSE_ALARMS / len({recent[group] for group in tried}))
    causes: list[Finding] = []
    first: dict[Group, Finding] = {}
    while tried and len(causes) < MAX_CAUSES:
        search = _Search(rows, tried, has_change=has_change)
        if not (found := {each.group: each for each in map(search.test, tried) if each and each.z >= needed}):
            break
        first = first or found
        best = max(found, key=lambda group: round(found[group].z, 6))
        same = tuple(each for each in found if each != best and _are_same(recent[each], recent[best]))
        causes.append(first[best]._replace(same=same))
        taken = set(groups[best])
        rows = {key: row for key, row in rows.items() if key not in taken}
        tried = {group: groups[group] for group in found if group != best and group not in same}
    return causes


def _scaled(rows: Sequence[Observation]) -> list[Observation]:
    """Puts scores between 0 and 1. The outer hundredths are capped, so that one timeout decides nothing."""
    if not rows:
        return []
    ordered, tail = sorted(row.badness for row in rows), len(rows) // 100
    low, high = ordered[tail], ordered[-1 - tail]
    if low == high:
        low, high = ordered[0], ordered[-1]
    return [
        row._replace(badness=(min(max(row.badness, low), high) - low) / (high - low or 1)) for row in rows
    ]


def _are_same(one: frozenset[int], other: frozenset[int]) -> bool:
    return len(one & other) >= SAME_ROWS * len(one | other)


def _by_session(rows: Iterable[Observation]) -> dict[Hashable, _Sums]:
    sums: dict[Hashable, _Sums] = {}
    for session, _, badness in rows:
        count, total, squares = sums.get(session, (0, 0, 0))
        sums[session] = _Sums(count + 1, total + badness, squares + badness**2)
    return sums


def _correlation(rows: Collection[Observation]) -> float:
    """The intraclass correlation, which is 1 if a session's rows always score alike."""
    mean = fmean(row.badness for row in rows) if rows else 0
    sessions = _by_session(
        Observation(row.session, row.is_recent, row.badness - mean) for row in rows
    ).values()
    squares, longer = sum(each.squares for each in sessions), [each for each in sessions if each.rows > 1]
    if not longer or squares < 1e-9:
        return 0
    # A session counts by its rows and not by its pairs of rows, so that the longest does not decide alone.
    products = sum((each.total**2 - each.squares) / (each.rows - 1) for each in longer)
    covariance = products / sum(each.rows for each in longer)
    return min(1, max(0, covariance / (squares / len(rows))))


def _dispersion(tally: _Tally) -> float:
    """The scores' variance, as a share of what passes and failures with the same mean would have."""
    most = tally.mean * (1 - tally.mean)
    return max(1e-3, (tally.squares / tally.weight - tally.mean**2) / most) if most > 1e-9 else 1


def _z(rate: float, size: float, other_rate: float, other_size: float) -> float:
    """The signed root of the G-test of two rates. Unlike a plain z-test, it holds up for rare failures."""
    if not size or not other_size:
        return 0
    rate, other_rate = (min(max(each, 0), 1) for each in (rate, other_rate))
    pooled = (rate * size + other_rate * other_size) / (size + other_size)
    g = 2 * (size * _divergence(rate, pooled) + other_size * _divergence(other_rate, pooled))
    return math.copysign(math.sqrt(max(g, 0)), rate - other_rate)


def _divergence(rate: float, expected: float) -> float:
    pairs = (rate, expected), (1 - rate, 1 - expected)
    return sum(one * math.log(one / other) for one, other in pairs if one > 0 and other > 0)
