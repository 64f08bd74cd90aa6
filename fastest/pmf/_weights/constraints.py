"""Linear constraints on the weights, in the one form that the solvers use."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats, Ints
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import DenseOrSparse, Matrix, dense

FEW = 32  # Up to this many rows are kept dense.
_VIOLATION = 1e-11  # A margin may be negative by this share of the size of its terms,
_ROUNDING = 1e-14  # plus this share of its row's largest entry, which is rounding error.
_SHORTER_SIDE = 1e3  # A row's unit is at most this many times its shorter reach from the limit,
_LONGER_SIDE = 1e-12  # but no smaller than this share of the longer, near that one's rounding.
_TOTAL = 1e6  # Of the weights, for HiGHS, whose absolute error of 1e-7 is little beside this.
_UNMET = "constraints are impossible: no weights p ≥ 0 with Σp = 1 meet"
IMPOSSIBLE = f"{_UNMET} them all; widen their limits"


class Limits(NamedTuple):
    """low ≤ matrix @ p ≤ high, within each row's `least` and `most`. Many rows are in CSR form."""

    matrix: DenseOrSparse
    low: Floats
    high: Floats
    least: Floats
    most: Floats


@dataclass(frozen=True)
class Constraints:
    """(rows − limits 1ᵀ) w ≥ 0, or = 0 where `equal`: a cone, so it holds for p as for scale·p.

    In each row of that matrix, the entries that matter are at most about 1 in size. `feasible` is
    a p that meets them.
    """

    rows: Matrix
    limits: Floats
    equal: Bools
    feasible: Floats

    @property
    def many(self) -> bool:
        """Whether there are enough to hold a wide support."""
        return self.equal.size > FEW

    def margins(self, weights: Floats) -> Floats:
        return self.rows.values @ weights - self.limits * weights.sum()

    def sizes(self, weights: Floats) -> Floats:
        """The size of the terms that make up each margin."""
        return self.rows.magnitudes @ weights + abs(self.limits) * weights.sum()

    def hold(self, weights: Floats) -> bool:
        margins = self.margins(weights)
        violations = np.where(self.equal, abs(margins), -margins)
        allowed = _VIOLATION * self.sizes(weights) + _ROUNDING * weights.sum()
        return bool((violations <= allowed).all())

    def restricted(self, index: Ints) -> "Constraints":
        rows = Matrix(self.rows.name, self.rows.values[:, index])
        return replace(self, rows=rows, feasible=self.feasible[index])

    def on(self, mixtures: DenseOrSparse) -> "Constraints | None":
        """For the shares of these columns, which each sum to 1. None if no shares meet them."""
        rows = Matrix(self.rows.name, self.rows.values @ mixtures)
        feasible = _by_least_squares(replace(self, rows=rows))
        return None if feasible is None else replace(self, rows=rows, feasible=feasible)


def checked_constraints(constraints: Any, count: int) -> Constraints | None:
    """From SciPy's form, or None if they exclude nothing."""
    return cone_of(checked_limits(constraints, count))


def checked_limits(constraints: Any, count: int) -> Limits:
    from scipy import sparse

    parts = constraints if isinstance(constraints, list | tuple) else [constraints]
    matrices, lows, highs = [], [np.empty(0)], [np.empty(0)]
    for part in parts:
        if not all(hasattr(part, field) for field in ("A", "lb", "ub")):
            raise TypeError(
                "constraints must be a scipy.optimize.LinearConstraint or a list of them, "
                f"not {type(part).__name__}"
            )
        matrix = Matrix("constraints", part.A)
        matrix.check()
        if matrix.shape[1] != count:
            raise ValueError(f"constraints must have A's {count} columns, not {matrix.shape[1]}")
        matrices.append(matrix.values)
        for limits, given in ((lows, part.lb), (highs, part.ub)):
            values = np.full(matrix.shape[0], _checks.floats("constraints", given))
            _checks.require("constraints' limits", values, ~np.isnan(values), "numbers")
            limits.append(values)
    low, high = np.concatenate(lows), np.concatenate(highs)
    if low.size > FEW:
        stacked = sparse.vstack([sparse.csr_array(m, dtype=np.float64) for m in matrices], "csr")
    else:
        stacked = np.concatenate([np.empty((0, count)), *map(dense, matrices)])
    return limits_on(stacked, low, high)


def limits_on(matrix: DenseOrSparse, low: Floats, high: Floats) -> Limits:
    """The rows that exclude something."""
    matrix = matrix if low.size > FEW else dense(matrix)
    least, most = (dense(ends).ravel() for ends in (matrix.min(axis=1), matrix.max(axis=1)))
    rounding = _ROUNDING * np.maximum(abs(least), abs(most))
    if (bad := (low > high) | (low > most + rounding) | (high < least - rounding)).any():
        i = bad.argmax()
        raise ValueError(
            f"{_UNMET} row {i}, which asks for {low[i]:g} to {high[i]:g} where the values "
            f"run from {least[i]:g} to {most[i]:g}"
        )
    low, high = low.clip(least, most), high.clip(least, most)
    binds = (most - least > rounding) & ((low > least) | (high < most))
    return Limits(*(part[binds] for part in (matrix, low, high, least, most)))


def cone_of(given: Limits) -> Constraints | None:
    matrix, low, high, least, most = given
    count = matrix.shape[1]
    equal = low == high
    upper, index = np.nonzero([(low > least) | equal, (high < most) & ~equal])
    if not index.size:
        return None
    limits = np.where(upper, high[index], low[index])
    rows = matrix[index]
    factors = (1 - 2 * upper) / _units(most[index] - limits, limits - least[index], _finest(rows))
    if index.size <= FEW:
        rows, limits = dense(rows) - limits[:, None], np.zeros(index.size)
    rows = Matrix("constraints", rows * factors[:, None])
    uniform = np.full(count, 1 / count)
    result = Constraints(rows, limits * factors, equal[index], uniform)
    if result.many and result.hold(uniform):
        return result
    feasible = _by_programming(result) if result.many else _by_least_squares(result)
    if feasible is None:
        raise ValueError(IMPOSSIBLE)
    return replace(result, feasible=feasible)


def _units(above: Floats, below: Floats, finest: Floats) -> Floats:
    """Each row's longer reach from its limit, or less if that would hide the shorter one.

    A moment over many decades has huge entries at nodes that can carry almost no mass. A row
    with no small entries, such as a CDF's, hides nothing, however near its limit is to 0 or 1.
    """
    longer, shorter = np.maximum(above, below), np.minimum(above, below)
    units = np.maximum(_SHORTER_SIDE * shorter, finest).clip(_LONGER_SIDE * longer, longer)
    return np.where(shorter > 0, units, longer)


def _finest(rows: DenseOrSparse) -> Floats:
    """The size of each row's smallest entry but 0."""
    if isinstance(rows, np.ndarray):
        return np.asarray(abs(rows).min(axis=1, where=rows != 0, initial=np.inf), np.float64)
    return np.minimum.reduceat(abs(rows.data), rows.indptr[:-1])


def slack_columns(equal: Bools, length: int) -> Floats:
    """A column for each inequality, which takes up its margin. The constraints' rows come last."""
    return -np.eye(equal.size, length, length - equal.size)[~equal]


def _by_least_squares(constraints: Constraints) -> Floats | None:
    count, length = constraints.rows.shape[1], 1 + constraints.equal.size
    columns = np.concatenate([np.ones((count, length)), slack_columns(constraints.equal, length)])
    columns[:count, 1:] = constraints.rows.columns - constraints.limits
    weights = np.zeros(len(columns))
    nearest_weights(columns, np.eye(1, length)[0], False, weights)
    weights = weights[:count] / weights[:count].sum()
    return weights if constraints.hold(weights) else None


def _by_programming(constraints: Constraints) -> Floats | None:
    from scipy import optimize

    count, limits = constraints.rows.shape[1], constraints.limits
    highs = np.where(constraints.equal, limits, np.inf)
    scaled = [
        optimize.LinearConstraint(constraints.rows.values, _TOTAL * limits, _TOTAL * highs),
        optimize.LinearConstraint(np.ones((1, count)), _TOTAL, _TOTAL),
    ]
    found = optimize.milp(np.zeros(count), constraints=scaled).x
    return None if found is None else np.maximum(found, 0) / np.maximum(found, 0).sum()
