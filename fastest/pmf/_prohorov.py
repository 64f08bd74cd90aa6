"""The Prohorov metric between discrete measures."""

import math
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np

from fastest._kernels.prohorov import UNREACHED, Flow, Tree, push_along_levels, set_levels, sweep
from fastest._types import Floats, Ints
from fastest.pmf._measure import Measure

_LEAF = 16

# Given ε: the mass 1 − F(ε) left unmatched, and two distances between which F stays the same.
Matcher = Callable[[float], tuple[float, float, float]]


def prohorov(P: Measure, Q: Measure) -> float:
    """The Prohorov distance, exact up to rounding.

    ρ(P, Q) = inf {ε > 0 : P(A) ≤ Q(A^ε) + ε for every set A}, where A^ε holds the points within
    a Euclidean distance ε of A. By Strassen's theorem it is the least of max(ε, 1 − F(ε)), where
    F(ε) is the most mass that can be matched between atoms at most ε apart.

    Parameters
    ----------
    P, Q : Measure
        With the same number of parameters. ρ compares distances with probabilities, so it depends
        on their units: `P.map(np.log)` makes distances relative.

    Returns
    -------
    float
        Between 0 and 1.

    Examples
    --------
    >>> round(prohorov(Measure([0.0]), Measure([0.0, 5.0], [0.9, 0.1])), 6)
    0.1
    """
    (x, p), (y, q) = _atoms("P", P), _atoms("Q", Q)
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"P and Q must have the same number of parameters, not {x.shape[1]} and {y.shape[1]}"
        )
    if x.shape[1] > 1:
        return _least_reach(_SpaceMatcher(x, p, y, q))
    i, j = x[:, 0].argsort(), y[:, 0].argsort()
    return _least_reach(partial(sweep, x[i, 0], p[i], y[j, 0], q[j]))


def _atoms(name: str, measure: Measure) -> tuple[Floats, Floats]:
    if not isinstance(measure, Measure):
        raise TypeError(
            f"{name} must be a Measure, such as fit.measure or Measure(nodes, weights), "
            f"not {type(measure).__name__}"
        )
    columns, weights = measure._atoms
    return columns.T.copy(), weights


def _least_reach(match: Matcher) -> float:
    """Bisect, moving each end of the bracket on to a value that ρ could take."""
    low, high, turns = 0.0, 1.0, count()
    while low < high:
        middle = (low + high) / 2
        # The low end is often the answer, which halving would only approach.
        reach = middle if next(turns) % 3 and middle < high else low
        unmatched, shortest, longest = match(reach)
        high = min(high, max(unmatched, shortest))
        low = max(low, min(unmatched, longest))
    return high


class _SpaceMatcher:
    """A `Matcher` for several parameters, which starts from its previous matching."""

    def __init__(self, x: Floats, p: Floats, y: Floats, q: Floats) -> None:
        # The p are ordered too, so that one search finds the tree as the last left the cache.
        (x_tree, i), (self.tree, j) = _build_tree(x), _build_tree(y)
        self.x, self.level = x_tree.points, np.empty(len(x), np.int64)
        none = np.empty(0, np.int64)
        self.flow = _tidy(Flow(p[i], q[j], none, none, none, np.empty(0)))
        self.total = self.flow.supply.sum()  # 1, but for rounding

    def __call__(self, reach: float) -> tuple[float, float, float]:
        self._unmatch_beyond(reach)
        while set_levels(self.x, self.tree, self.flow, reach, self.level):
            push_along_levels(self.x, self.tree, self.flow, reach, self.level)
            self.flow = _tidy(self.flow)
        unmatched = float(self.flow.supply.sum() / self.total)
        if unmatched <= reach:
            return unmatched, min(float(self._lengths().max(initial=0)), reach), math.inf
        return unmatched, reach, max(self._gap_of_cut(unmatched), math.nextafter(reach, 1))

    def _lengths(self) -> Floats:
        edges = slice(self.flow.starts[-1])
        ends = self.x[self.flow.source[edges]], self.tree.points[self.flow.target[edges]]
        return np.linalg.norm(ends[0] - ends[1], axis=1)

    def _unmatch_beyond(self, reach: float) -> None:
        flow, edges = self.flow, np.flatnonzero(self._lengths() > reach)
        np.add.at(flow.supply, flow.source[edges], flow.amount[edges])
        np.add.at(flow.demand, flow.target[edges], flow.amount[edges])
        flow.amount[edges] = 0
        self.flow = _tidy(flow)

    def _gap_of_cut(self, limit: float) -> float:
        """The shortest pair across the minimum cut: no less a reach can match more."""
        from scipy.spatial import KDTree

        beyond = KDTree(self.tree.points[self.tree.level == UNREACHED])
        distances, _ = beyond.query(self.x[self.level < UNREACHED], distance_upper_bound=limit)
        return float(distances.min())


def _tidy(flow: Flow) -> Flow:
    """The same matching, with one edge for each pair that carries mass, and room for more."""
    n, m, held = len(flow.supply), len(flow.demand), flow.amount > 0
    pairs, groups = np.unique(flow.target[held] * n + flow.source[held], return_inverse=True)
    size = len(pairs) + 2 * (n + m)
    source, target, amount = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size)
    target[: len(pairs)], source[: len(pairs)] = np.divmod(pairs, n)
    amount[: len(pairs)] = np.bincount(groups, flow.amount[held])
    starts = pairs.searchsorted(n * np.arange(m + 1))
    return Flow(flow.supply, flow.demand, starts, source, target, amount)


def _build_tree(points: Floats) -> tuple[Tree, Ints]:
    """Halve each box across its widest side, a level at a time. Also gives the points' order."""
    m, order = len(points), np.arange(len(points))
    lows, highs = [points[:1]], [points[:1]]  # There is no node 0.
    while True:
        boxes = 2 ** (len(lows) - 1)
        starts = np.arange(boxes + 1) * m // boxes
        box, placed = np.repeat(np.arange(boxes), np.diff(starts)), points[order]
        lows.append(np.minimum.reduceat(placed, starts[:-1]))
        highs.append(np.maximum.reduceat(placed, starts[:-1]))
        if m <= _LEAF * boxes:
            levels = np.empty(m, np.int64), np.empty(2 * boxes, np.int64)
            corners = np.vstack(lows), np.vstack(highs)
            return Tree(placed, starts, box + boxes, *corners, *levels), order
        widest = (highs[-1] / 2 - lows[-1] / 2).argmax(axis=1)
        order = order[np.lexsort((placed[np.arange(m), widest[box]], box))]
