"""Whether data lean on a side of a default box, and how far beyond it their measure may lie.

Mass just beyond a side looks much like less mass just inside it, so where a fit puts its atoms
says little. What counts is how much the least squares grow when the measure is kept away from the
side. Such a growth, over σ², is reported here by its root, which is about a normal score. All these
fits use one lattice, so they owe nothing to the user's grid or smoothing. Distances are in octaves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Bools, Floats, Ints, Values
from fastest.pmf._problem.box import Box, product
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._solve import Solution, solve_from
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.matrix import Matrix

_NEAR, _WIDE, _FAR = 1.0, 1.5, 3.0  # Two zones inside a side, and where "far beyond it" begins.
# A side moves out by an octave while the data clearly need its near zone, but only so often.
_CLEAR, _MOST_MOVES = 2.0, 4
# It is open if they need both zones this much, and mass far beyond it serves about as well. At a
# signal of 8 σ in the first point, these find 98% of the curves that have a hidden component, and
# take 2 to 3% of those that have none for one.
_NEEDS_NEAR, _NEEDS_WIDE, _AS_WELL = 0.7, 1.55, 2.6
_CERTAIN = 2.6  # Chance makes a wide zone this needed in one curve of 200.
# Of the mass, in a near zone. Less is within the systematic errors of good instruments. Errors that
# show, as a misfit whose mean square is so many times the noise's, can move more than that.
MATERIAL, _MATERIAL_IF_MISFIT, _MISFIT = 0.01, 0.05, 3.0
# An open side is moved out by this factor. The models with default bounds have then all but
# reached their limits, so that the side can stand for all that is beyond it.
_OPENED = 1e4
_SPACINGS = {1: 1 / 6, 2: 0.5}  # Of the lattice, by the number of parameters.
_ROUNDING = 1e-9  # In octaves, and as a share of the longest column.


class Reach(NamedTuple):
    """How far curves' measures may lie beyond the box, and the share that is then `unplaced`.

    `octaves` has the shape (curves, d, 2), for the low and the high sides, and may be infinite. The
    leaning is `certain` if chance can hardly explain it.
    """

    octaves: Floats
    unplaced: Floats
    certain: Bools


def mass_near_sides(box: Box, nodes: Floats, weights: Floats, starts: Ints) -> Floats:
    """For measures that are laid end to end. Only data whose fit has some there can lean."""
    near = (_depths(box, nodes) < _NEAR).any(axis=(1, 2))
    return np.add.reduceat(weights * near, starts)


def widened(box: Box, octaves: Floats) -> Box:
    """An axis whose high side moves becomes logarithmic, or its lattice would miss the old box."""
    log = tuple((box.log | (octaves[:, 1] > 0)).tolist())
    factors = np.where(np.isinf(octaves), _OPENED, 2.0**octaves) ** [-1, 1]
    return Box(tuple((low, high) for low, high in (factors * box.bounds).tolist()), log)


def trial_nodes(box: Box) -> Floats:
    """A lattice in and around the box, which has the ends of all the zones."""
    spacing, lines = _SPACINGS[len(box.log)], []
    outward = np.arange(-_WIDE, _FAR + _MOST_MOVES - 1 + spacing / 2, spacing)
    outward = np.append(outward, np.log2(_OPENED))
    for low, high in np.log2(box.bounds):
        inner = np.arange(low + _WIDE + spacing, high - _WIDE, spacing)
        lines.append(2.0 ** np.unique(np.hstack([low - outward, inner, high + outward])))
    return product(lines)


def reach(least_squares: LeastSquares, box: Box, data: Sequence[Values], constant: bool) -> Reach:
    """For least squares on the `trial_nodes` of this box, and rows of data.

    If the user expects a `constant`, data that need one are taken to hold that, and do not lean.
    """
    trials, depths = _Trials(least_squares, data), _depths(box, least_squares.nodes)
    shares = trials.shares(depths.min(axis=(1, 2)) > -_ROUNDING)
    if constant:
        moving = depths.min(axis=(1, 2)) > -_FAR - _ROUNDING
        shares[trials.scores(moving, np.arange(len(shares))) >= _AS_WELL] = 0.0
    octaves, unplaced = np.zeros((len(shares), *depths.shape[1:])), np.zeros(shares.shape, bool)
    certain = np.zeros(len(shares), bool)
    for axis, side in np.ndindex(depths.shape[1:]):
        depth = depths[:, axis, side] + _ROUNDING
        live = np.flatnonzero(shares @ (depth < _NEAR) >= trials.material)
        own = octaves[:, axis, side]
        for moves in range(_MOST_MOVES):
            near, wide = depth + moves < _NEAR, depth + moves < _WIDE
            need = trials.scores(~near, live)
            live, need = live[need > _NEEDS_NEAR], need[need > _NEEDS_NEAR]
            far = depth + moves < 2 * _ROUNDING - _FAR
            wide_need = trials.scores(~wide, live)
            is_open = wide_need > _NEEDS_WIDE
            is_open[is_open] = trials.scores(~wide | far, live[is_open]) < _AS_WELL
            own[live[is_open]] = np.inf
            certain[live[(is_open | (need > _CLEAR)) & (wide_need > _CERTAIN)]] = True
            live = live[~is_open & (need > _CLEAR)]
            own[live] += 1
        own[live] = np.inf
        unplaced |= np.isinf(own)[:, None] & (depth < _NEAR)
        unplaced |= (own > 0)[:, None] & (depth < 2 * _ROUNDING)
    return Reach(octaves, np.vecdot(shares, unplaced), certain)


class _Trials:
    """The best fits of curves on parts of one lattice."""

    def __init__(self, least_squares: LeastSquares, data: Sequence[Values]) -> None:
        columns, (targets, units, outside) = least_squares.columns, least_squares.targets(data)
        self._lengths, self._usable = np.ones(len(columns)), np.ones(len(columns), bool)
        self._scale: float | str = 1.0 if least_squares.simplex else "fit"
        if not least_squares.simplex:  # A faint column counts as much as any other.
            lengths = np.sqrt(least_squares.squares)
            self._usable = lengths > _ROUNDING * least_squares.longest
            self._lengths = np.where(self._usable, lengths, np.inf)
            columns = columns / self._lengths[:, None]
        if columns.shape[1] > len(columns):
            compression = compression_of(Matrix("the model's values", columns.T))
            basis = np.linalg.qr(np.column_stack([compression.basis, compression.origin]))[0]
            rest = targets - targets @ basis @ basis.T
            columns, targets = columns @ basis, targets @ basis
            outside = outside + np.vecdot(rest, rest)
        self._columns, self._targets = columns, targets
        best = self._solve(self._usable, slice(None))
        self._least = best.objective
        freedom = np.maximum(least_squares.freedom - np.count_nonzero(best.weights, axis=1), 1)
        # A misfit counts as noise, as it does in the bounds, so it never passes for leaning. That
        # of a long curve lies in the model's few directions, and hardly shows among all the others.
        known = ((least_squares.sigma or 0.0) / units) ** 2
        noise = np.maximum((self._least + outside) / freedom, known) + TINY
        self._variances = np.maximum(noise, self._least / columns.shape[1])
        self.material = np.where(self._variances > _MISFIT * noise, _MATERIAL_IF_MISFIT, MATERIAL)

    def shares(self, allowed: Bools) -> Floats:
        """Each curve's best measure on these nodes."""
        masses, allowed = np.zeros((len(self._targets), len(allowed))), allowed & self._usable
        masses[:, allowed] = self._solve(allowed, slice(None)).weights / self._lengths[allowed]
        return masses / masses.sum(axis=1, keepdims=True)

    def scores(self, allowed: Bools, curves: Ints) -> Floats:
        """How much worse these curves are fitted on these nodes alone."""
        if not len(curves) or not (allowed := allowed & self._usable).any():
            return np.full(len(curves), np.inf)
        growth = self._solve(allowed, curves).objective - self._least[curves]
        return np.asarray(np.sqrt(np.maximum(growth, 0.0) / self._variances[curves]))

    def _solve(self, allowed: Bools, curves: Ints | slice) -> Solution:
        matrix = Matrix("the model's values", self._columns[allowed].T)
        return solve_from(matrix, self._targets[curves], scale=self._scale, workers=1)


def _depths(box: Box, nodes: Floats) -> Floats:
    """How far inside each side the nodes lie, (M, d, 2)."""
    return np.log2(nodes[..., None] / box.bounds) * [1, -1]
