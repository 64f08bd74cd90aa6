"""A fit's least squares as one of its unknowns moves. The others are free to first order."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values
from fastest.pmf._estimate.atoms import Atoms
from fastest.pmf._estimate.conditions import Unknowns
from fastest.pmf._estimate.linear import linear_fit
from fastest.pmf._estimate.projection import derivatives, quadratic
from fastest.pmf._problem.least_squares import LeastSquares, Targets, Weighting
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.sample import side_by_side, slices

# The range of a ratio of scales reaches so many e-folds beyond both its estimate and the value that
# the size of the data suggests. Where the data leave it open, the estimate can be anywhere.
_FOLDS = 6.0
_MOST_FOLDS = 30.0  # Between those two. Beyond it, rounding would hide one set behind another.
_DEPENDENT = 1e-8  # Unit vectors with a smaller singular value add no direction.
# The directions in which bounds look come from so many values of the unknown, at random nodes: so
# many columns in all, but fewer if they would hold more values than this.
_VALUES, _COLUMNS, _MOST_ENTRIES = 33, 1500, 1 << 24
_LEAST_NODES = 8  # For each value, however long the columns.


class Unknown(NamedTuple):
    """A nuisance parameter, or else a set's ratio of scales, by its number."""

    is_nuisance: bool
    number: int


class Family:
    """The `unknown` has a place from 0 to 1. By default it is the one that is least determined.

    The scale of a `pinned` set is not freed, so that it stays in proportion to the measure's mass.
    """

    def __init__(
        self,
        least_squares: LeastSquares,
        values: Sequence[Values],
        unknown: Unknown | None = None,
        pinned: int | None = None,
    ) -> None:
        self._problem, self._free = least_squares.problem, np.empty((0, 0))
        self._weightings = [rows.weighting for rows in least_squares.blocks]
        self.unknown, self.pinned, self.fitted = unknown, pinned, 0.5
        if not len(Unknowns(self._problem)):
            return
        self._problem = problem = _unreduced(self._problem)
        if problem is not least_squares.problem:
            least_squares = LeastSquares(problem, problem.sample, self._weightings)
        fit, unknowns = linear_fit(Atoms(least_squares), values), Unknowns(problem)
        every = [Unknown(True, j) for j in unknowns.nuisance]
        every += [Unknown(False, k) for k in unknowns.ratios]
        variances = np.linalg.inv(quadratic(fit, unknowns).hessian).diagonal()
        if unknown is None:
            self.unknown = unknown = every[variances.argmax()]
        blocks = list(derivatives(fit, unknowns))
        parts = slices(slopes.shape[1] for _, slopes in blocks)
        if unknown.is_nuisance:
            self.fitted = problem.nuisance[unknown.number].share(problem.values[unknown.number])
        else:
            offset = _suggested_folds(least_squares, values, parts[unknown.number])
            self._folds = abs(offset) + 2 * _FOLDS
            self.fitted = (_FOLDS - min(offset, 0.0)) / self._folds
        slopes = np.zeros((len(every), parts[-1].stop))
        for part, (which, own) in zip(parts, blocks, strict=True):
            slopes[which, part] = own
        free = [one.is_nuisance and one != unknown for one in every]
        mixture = fit.mixtures.weights @ least_squares.whitened(fit.mixtures.raw)
        self._free = _orthonormal(
            np.vstack([_unit(slopes[free]), self._rescalings(mixture, parts)])
        )

    def value(self, place: float) -> float:
        assert self.unknown is not None
        if self.unknown.is_nuisance:
            return self._problem.nuisance[self.unknown.number].value(place)
        factor = float(np.exp(self._folds * (place - self.fitted)))
        return self._weightings[self.unknown.number].ratio * factor

    def range(self, low: float, high: float) -> Floats:
        """The values between two places. A ratio that reaches the end of its range has no limit."""
        ends = np.array([self.value(low), self.value(high)])
        if self.unknown and self.unknown.is_nuisance:
            return ends
        return np.where([low == 0, high == 1], [0.0, np.copysign(np.inf, ends[1])], ends)

    def at(self, place: float) -> LeastSquares:
        problem, weightings = self._problem, list(self._weightings)
        if self.unknown and place != self.fitted:
            is_nuisance, number = self.unknown
            if is_nuisance:
                values = np.array(problem.values)
                values[number] = self.value(place)
                problem = problem.at(values)
            else:
                weightings[number] = weightings[number]._replace(ratio=self.value(place))
        return _Projected(problem, weightings, self._free)

    def columns(self, place: float, nodes: Floats) -> tuple[Values, Floats]:
        """The raw and the whitened ones, without a scan of the box."""
        if not (self.unknown and self.unknown.is_nuisance):
            return self.at(place).evaluate(nodes)
        changes, sets = {self.unknown.number: self.value(place)}, range(len(self._weightings))
        raw = side_by_side([self._problem.forward(k, changes).columns(nodes) for k in sets])
        return raw, self._fitted_least_squares.whitened(raw)

    def sample(self) -> tuple[Values, Floats]:
        """Columns from all over the box and the unknown's range, chosen without regard to data."""
        rng, least_squares = np.random.default_rng(0), self._fitted_least_squares
        count = min(_COLUMNS, _MOST_ENTRIES // least_squares.columns.shape[1]) // _VALUES
        places = np.linspace(0, 1, _VALUES)
        if self.unknown and not self.unknown.is_nuisance:
            # Two e-folds of a ratio span all its directions, and more would drown the other sets.
            places = self.fitted + (2 * places - 1) / self._folds
        parts = [
            self.columns(place, rng.permutation(least_squares.nodes)[: max(count, _LEAST_NODES)])
            for place in places.tolist()
        ]
        raw, columns = map(np.concatenate, zip(*parts, strict=True))
        return raw, columns

    @cached_property
    def _fitted_least_squares(self) -> LeastSquares:
        return self.at(self.fitted)

    def _rescalings(self, mixture: Floats, parts: Sequence[slice]) -> Floats:
        """How the curve changes with the free scales. A common factor is the measure's own."""
        sets, held = self._problem.sets, {self.pinned} - {None}
        if self.unknown and not self.unknown.is_nuisance:
            held.add(self.unknown.number)
        free = [k for k, data in enumerate(sets) if not data.scale and k not in held]
        changes = np.zeros((len(free), len(mixture)))
        for row, k in zip(changes, free, strict=True):
            row[parts[k]] = mixture[parts[k]]
        is_anchored = self.pinned is not None and self.unknown != (False, self.pinned)
        if is_anchored or any(data.scale for data in sets):
            return _unit(changes)
        common, changes = _unit(changes.sum(axis=0, keepdims=True)), _unit(changes)
        return changes - changes @ common.T @ common


class _Projected(LeastSquares):
    """With orthonormal `free` rows projected out, as a baseline's terms are."""

    def __init__(self, problem: Problem, weightings: Sequence[Weighting], free: Floats) -> None:
        super().__init__(problem, problem.sample, weightings)
        self._free, self.freedom = free, self.freedom - len(free)

    def targets(self, curves: Sequence[Values]) -> Targets:
        found = super().targets(curves)
        return found._replace(values=self._rest(found.values))

    def whitened(self, raw: Values) -> Floats:
        return self._rest(super().whitened(raw))

    def _rest(self, rows: Floats) -> Floats:
        return rows - rows @ self._free.T @ self._free if len(self._free) else rows


def _suggested_folds(least_squares: LeastSquares, values: Sequence[Values], part: slice) -> float:
    """The log of the factor on these rows that suits them to the others, for an even measure."""
    (target,), even = least_squares.targets(values).values, least_squares.columns.mean(axis=0)
    own = np.log([np.linalg.norm(row[part]) + TINY for row in (target, even)])
    rest = np.log([np.linalg.norm(np.delete(row, part)) + TINY for row in (target, even)])
    return float(np.clip(np.subtract(*(own - rest)), -_MOST_FOLDS, _MOST_FOLDS))


def _unreduced(problem: Problem) -> Problem:
    """A separable model's coordinates change with its nuisance parameters. A plain one has none."""
    if not any(forward.reduced for forward in problem.forwards):
        return problem
    return problem.with_models([partial(data.function) for data in problem.sets])


def _unit(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + TINY)


def _orthonormal(rows: Floats) -> Floats:
    if not len(rows):
        return rows
    _, values, directions = np.linalg.svd(rows, full_matrices=False)
    return directions[values > _DEPENDENT]
