"""Large batches, by interpolation: any result is a function of two numbers, mostly a smooth one.

The plane of MLE and information is cut into tiles. A tile that holds many more posteriors than it
takes to fit it gets a polynomial, if one passes its checks; other posteriors are done directly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from fastest._kernels.posterior import tiles
from fastest._kernels.posterior.panels import DEGREE
from fastest._run import in_threads
from fastest._types import EPS, TINY, Floats, Ints
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.prior import Prior

# A quantity has a row for each posterior; a tolerance is given one column, and the variances.
Quantity = Callable[[Batch], Floats]
Tolerance = Callable[[Floats, Floats], Floats]

FROM_SIZE = 2_000  # The size of batch from which interpolating a quantile pays
_CHUNK = 2**15
_WIDEST_LOG_RATIO = 5.0  # No polynomial follows a variance over a wider range of information.
_UNIT = piecewise.sample_points(np.ones(1), np.full(1, 2.0))[0] - 1
_AIM = 2e-10  # The error of an interpolation, well within the 1e-8 that is promised
_NEGLIGIBLE = 1 / 8  # A term below this share of the allowed error is not worth evaluating.


def in_sds(values: Floats, var: Floats) -> Floats:
    """The tolerance of a value of θ."""
    return _AIM * np.sqrt(var) + 0.5 * np.spacing(np.abs(values))


def relative(values: Floats, var: Floats) -> Floats:
    return _AIM * np.abs(values)


def mean_and_var(prior: Prior, mle: Floats, information: Floats) -> Floats:
    return compute(prior, mle, information, Batch.mean_and_var, [in_sds, relative], from_size=5_000)


def compute(
    prior: Prior,
    mle: Floats,
    information: Floats,
    quantity: Quantity,
    tolerances: Sequence[Tolerance],
    *,
    from_size: int = FROM_SIZE,
) -> Floats:
    """Each column of the quantity, in the shape that `mle` and `information` share.

    `from_size` is the size of batch from which interpolating the quantity pays.
    """

    def take(rows: slice | Ints) -> Batch:
        return Batch(prior, _take(mle, rows), _take(information, rows))

    out = np.empty((len(tolerances), mle.size))
    if mle.size < from_size:
        out[:] = quantity(take(slice(None))).T
        return out.reshape(len(out), *mle.shape)

    size = min(max(mle.size // 16, 1024), 2**15)
    sample = take(np.random.default_rng(0).integers(mle.size, size=size))
    bounds = np.array([_extremes(mle), _extremes(information)]).T
    nodes, table = _Tree(prior, quantity, tolerances, mle.size / size).grow(sample, bounds)
    missed = {}

    def look_up(start: int, stop: int) -> None:
        batch, ranges = take(slice(start, stop)), np.empty((len(nodes), 2), np.int64)
        room = np.empty(tiles.BLOCK, np.int64), ranges, np.zeros((3, tiles.BLOCK))
        if tiles.look_up(nodes, table, batch.mle, batch.information, *room, out, start):
            missed[start] = start + np.flatnonzero(np.isnan(out[0, start:stop]))

    in_threads(look_up, mle.size, _CHUNK)
    if missed:
        rows = np.concatenate([missed.pop(start) for start in sorted(missed)])
        for part in np.split(rows, range(_CHUNK, rows.size, _CHUNK)):
            out[:, part] = quantity(take(part)).T
    return out.reshape(len(out), *mle.shape)


def _extremes(array: Floats) -> tuple[float, float]:
    distinct = array[tuple(slice(None) if stride else 0 for stride in array.strides)]
    return distinct.min(), distinct.max()


def _take(array: Floats, rows: slice | Ints) -> Floats:
    """A copy of some entries of the flattened array, which may be a broadcast one."""
    viewable = array.flags.c_contiguous or not any(array.strides)
    return np.array(array.reshape(-1)[rows]) if viewable else array.flat[rows]


@dataclass
class _Tile:
    """Sampled posteriors, shape (2, n), and the bounds of their cell, shape (2, 2)."""

    points: Floats
    bounds: Floats
    node: Floats = field(default_factory=lambda: np.zeros(tiles.NODE_COLUMNS))

    def __post_init__(self) -> None:
        # The box is the sample's, with a margin for the posteriors that were not sampled.
        self.box = self.bounds
        if self.points.size:
            low, high = self.points.min(axis=1), self.points.max(axis=1)
            margin = (high - low) * max(0.5, 8 / self.points.shape[1])
            self.box = np.clip([low - margin, high + margin], *self.bounds)
        self.log_ratio = math.log(self.box[1, 1] / self.box[0, 1])
        self.node[tiles.LEAST :], self.node[tiles.LOG_RATIO] = self.box.ravel(), self.log_ratio

    @cached_property
    def grid(self) -> Floats:
        """The MLEs and informations at which to fit, shape (2, informations, MLEs)."""
        mle = piecewise.sample_points(self.box[:1, 0], self.box[1:, 0])
        information = self.box[0, 1] * np.exp(
            self.log_ratio * (_UNIT if self.log_ratio else _UNIT[:1])
        )
        return np.array(np.broadcast_arrays(mle, information[:, None]))

    def has_few_informations(self) -> bool:
        """Whether a fit for each of them is cheaper than one across them."""
        return self.log_ratio > 0 and np.unique(self.points[1, :256]).size <= _UNIT.size

    def halves(self, axis: int) -> list["_Tile"]:
        low, high = self.box[:, axis]
        cut = max(math.sqrt(low * high) if axis else (low + high) / 2, np.nextafter(low, high))
        self.node[[tiles.AXIS, tiles.CUT]] = axis, cut
        above, bounds = self.points[axis] >= cut, np.array([self.box, self.box])
        bounds[0, 1, axis] = bounds[1, 0, axis] = cut
        return [
            _Tile(self.points.compress(side, axis=1), bounds[k])
            for k, side in enumerate([~above, above])
        ]


class _Samples:
    """Quantities on a tile's grid. Along each axis, `excess` is the error over what is allowed."""

    @np.errstate(all="ignore")
    def __init__(
        self, tile: _Tile, values: Floats, var: Floats, tolerances: Sequence[Tolerance]
    ) -> None:
        rules = zip(tolerances, values, strict=True)
        self._allowed = np.array([max(rule(column, var).min(), TINY) for rule, column in rules])
        self._centre = values[:, len(var) // 2, _UNIT.size // 2]
        self._changes = values - self._centre[:, None, None]
        errors, (low, high) = np.zeros((2, len(values))), tile.box[:, :1]
        if tile.log_ratio:
            errors[1] = _error(self._changes.swapaxes(1, 2))
        if low < high:
            middle, rest = piecewise.align(low, high, tile.grid[0], self._changes)
            errors[0], self._changes = _error(rest), middle[..., None] + rest
        self.excess = np.fmin((errors / self._allowed).max(axis=1), np.inf)

    def polynomials(self) -> Floats:
        rows = piecewise.surfaces(self._changes, _NEGLIGIBLE * self._allowed)
        rows[:, 0, 0] += self._centre
        return rows


class _Tree:
    def __init__(
        self, prior: Prior, quantity: Quantity, tolerances: Sequence[Tolerance], weight: float
    ) -> None:
        self.prior, self.weight = prior, weight
        self.quantity, self.tolerances = quantity, tolerances
        self.nodes: list[Floats] = []
        self.rows = [np.zeros((1, DEGREE + 1))]

    def grow(self, sample: Batch, bounds: Floats) -> tuple[Floats, Floats]:
        """The nodes and the table that `tiles.look_up` reads."""
        pending, failures = [_Tile(np.array([sample.mle, sample.information]), bounds)], 0
        self.nodes.append(pending[0].node)
        while failures < 4 and (level := self._worth_fitting(pending)):
            try:
                failed = self._fit(level)
            except ValueError:  # The trouble may lie between the posteriors, or be met again.
                failed, failures = [(tile, 0) for tile in level], failures + 1
            pending = [
                half
                for tile, axis in failed
                if tile.box[0, axis] < tile.box[1, axis]
                for half in self._split(tile, axis)
            ]
        return np.array(self.nodes), np.concatenate(self.rows)

    def _worth_fitting(self, pending: list[_Tile]) -> list[_Tile]:
        level = []
        while pending:
            tile = pending.pop()
            population = tile.points.shape[1] * self.weight
            if tile.points.shape[1] < 4 or population < 4 * _UNIT.size:
                continue
            if tile.log_ratio > _WIDEST_LOG_RATIO or tile.has_few_informations():
                pending += self._split(tile, 1)
            elif not tile.log_ratio or population >= 3 * _UNIT.size**2:
                level.append(tile)
        return level

    def _split(self, tile: _Tile, axis: int) -> list[_Tile]:
        halves = tile.halves(axis)
        tile.node[tiles.CHILD] = len(self.nodes)
        self.nodes += [half.node for half in halves]
        return halves

    def _fit(self, level: list[_Tile]) -> list[tuple[_Tile, int]]:
        """Store the tiles' polynomials. Returns those that have none, each with its worse axis.

        The mean and the variance come first: they are cheap, and show where the posterior changes.
        """
        smooth, failed = [], []
        for tile, (mean, var) in zip(level, self._evaluate(Batch.mean_and_var, level), strict=True):
            moments = _Samples(tile, np.array([mean, var]), var, [in_sds, relative])
            excess = moments.excess if moments.excess.max() > 1 else self._strides(mean, var)
            if excess.max() > 1:
                failed.append((tile, int(excess.argmax())))
            elif self.quantity is Batch.mean_and_var:
                self._store(tile, moments)
            else:
                smooth.append((tile, var))
        found = self._evaluate(self.quantity, [tile for tile, _ in smooth]) if smooth else []
        for (tile, var), values in zip(smooth, found, strict=True):
            samples = _Samples(tile, values, var, self.tolerances)
            if samples.excess.max() > 1:
                failed.append((tile, int(samples.excess.argmax())))
            else:
                self._store(tile, samples)
        return failed

    def _evaluate(self, quantity: Quantity, level: list[_Tile]) -> list[Floats]:
        grids = [tile.grid for tile in level]
        values = quantity(Batch(self.prior, *np.hstack([grid.reshape(2, -1) for grid in grids]))).T
        ends = pairwise(accumulate((grid[0].size for grid in grids), initial=0))
        return [values[:, a:b].reshape(len(values), -1, _UNIT.size) for a, b in ends]

    def _store(self, tile: _Tile, samples: _Samples) -> None:
        rows = samples.polynomials()
        tile.node[tiles.FIRST], tile.node[tiles.TERMS] = sum(map(len, self.rows)), rows.shape[1]
        self.rows.append(rows.reshape(-1, DEGREE + 1))

    def _strides(self, mean: Floats, var: Floats) -> Floats:
        """Along each axis, the longest step between sampled posteriors, in units of a safe one.

        A spike or a jump in the prior disturbs only the posteriors that touch it, so it could hide
        between samples that do not overlap.
        """
        sd = np.sqrt(var)
        detail = self.prior.finest_detail((mean - 10 * sd).min(), (mean + 10 * sd).max())
        strides = []
        for means, sds in ((mean, sd), (mean.T, sd.T)):
            safe = np.maximum(2.5 * np.minimum(sds[:, 1:], sds[:, :-1]), detail / 4)
            strides.append((np.abs(np.diff(means)) / (safe + TINY)).max(initial=0.0))
        return np.array(strides)


def _error(changes: Floats) -> Floats:
    """For each quantity, the error of polynomials along the last axis: misfit, or else rounding."""
    misfit = piecewise.misfit(changes).max(axis=1)
    return np.maximum(misfit, EPS * np.ptp(changes, axis=2).max(axis=1))
