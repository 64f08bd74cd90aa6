"""The few directions in which a model's mixtures differ, and the model's coordinates in them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastest._kernels.confidence.lattice import interpolate
from fastest._run import one_blas_thread
from fastest._types import Floats, Values
from fastest.pmf._problem.box import CROWDED_PART, Axes, axis_values
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.scan import Scan
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.matrix import Matrix

_SAMPLE = 1500  # Columns that choose the directions.
_SMALL = 150  # With no more rows or columns, a whole SVD is the quickest.
_NEGLIGIBLE = 1e-11  # Of the strongest direction.
_SHORT = 1e-4  # If free terms leave less of a column than this share, the rest may be rounding.
_STRONG = 1e-4  # Of the strongest direction. Signal in one that is stronger would inflate σ̂.
_LEAST_FOR_NOISE = 8  # At least so many directions, and one in so many, are left to estimate σ.
# A linear axis that the scan refines beyond this many points may hold detail in its first cells, as
# for a lifetime near 0. So many more values are then taken there, in geometric steps.
_MUCH_REFINED, _CROWDED = 513, 128
_STEEP = 1e3  # The longest column over the median one.
_BLOCK = 1 << 22  # Values of the model in memory at once.


@dataclass(frozen=True)
class Space:
    """Orthonormal `directions` of the whitened data, chosen from the model alone.

    `strengths` are the columns' rms coordinates; if `relative`, those of unit columns. That is so
    with a fitted scale, and for a `steep` model, whose longest columns would hide all the others.
    """

    least_squares: LeastSquares
    directions: Floats
    strengths: Floats
    relative: bool
    steep: bool
    noise_freedom: float  # Of the other directions, from which σ is estimated
    crowded: list[Floats]  # For each axis, values that the scan is too coarse for
    regular: dict[Hashable, Floats] = field(default_factory=dict)  # Kept by `Program`.

    @cached_property
    def axes(self) -> Axes:
        return Axes(self.least_squares.box)

    @property
    def scan(self) -> Scan:
        assert self.least_squares.sample.scan is not None
        return self.least_squares.sample.scan

    @cached_property
    def scanned(self) -> Floats:
        return self.least_squares.columns @ self.directions.T

    @cached_property
    def sags(self) -> Floats:
        """How far the model strays from a chord across one cell of the scan, along each axis."""
        scanned = self.scanned.reshape(*self.scan.counts, -1)
        bends = (np.diff(scanned, 2, axis) for axis in range(scanned.ndim - 1))
        return np.array([np.sqrt(np.vecdot(bend, bend).max()) / 8 for bend in bends])

    def evaluated(self, nodes: Floats, rank: int | None = None) -> Floats:
        """The first coordinates of the model at (M, d) nodes."""
        block, directions = max(_BLOCK // self.directions.shape[1], 64), self.directions[:rank].T
        parts = np.split(nodes, range(block, len(nodes), block))
        return np.concatenate([self.least_squares.evaluate(part)[1] @ directions for part in parts])

    def interpolated(self, nodes: Floats, table: Floats) -> Floats:
        """The same, with the scan's error, from a `table` of the first columns of `scanned`."""
        out = np.empty((len(nodes), table.shape[1]))
        interpolate(table, self.scan.counts, self.scan.order, self.axes.points(nodes), out)
        return out


def span(
    least_squares: LeastSquares,
    variances: Floats | None = None,
    columns: tuple[Values, Floats] | None = None,
) -> Space:
    """The singular vectors of the scan, or of other raw and whitened `columns`.

    `variances` has those of the whitened rows over σ², if the weights overstate the noise of some.
    """
    crowded = [_crowded(least_squares, axis) for axis in range(len(least_squares.box.log))]
    raw, sample = columns or _sample(least_squares, crowded)
    squares = np.sort(least_squares.squares)
    steep = bool(squares[-1] > _STEEP**2 * squares[len(squares) // 2])
    if relative := steep or not least_squares.simplex:
        sample = _unit_columns(sample, raw)
    with one_blas_thread():  # On a busy machine, threads slow such small factorisations badly.
        vectors, values = _singular(sample.T)
    idle = np.zeros(0) if variances is None else 1 - variances
    freedom = least_squares.freedom - float(idle.sum())
    count = _usable(values, freedom, least_squares.freedom if least_squares.sigma else None)
    directions = np.ascontiguousarray(vectors.T[:count])
    freedom -= count
    if len(idle) and not any(forward.reduced for forward in least_squares.sample.forwards):
        freedom += float(np.sum(directions**2 @ idle))  # Or these would be subtracted twice.
    strengths = values[:count] / len(sample) ** 0.5
    return Space(least_squares, directions, strengths, relative, steep, max(freedom, 1), crowded)


def _crowded(least_squares: LeastSquares, axis: int) -> Floats:
    box, scan = least_squares.box, least_squares.sample.scan
    if box.log[axis] or scan is None or scan.counts[axis] < _MUCH_REFINED:
        return np.empty(0)
    return axis_values(box, axis, CROWDED_PART * _CROWDED, crowded=True)[1:_CROWDED]


def _sample(least_squares: LeastSquares, crowded: list[Floats]) -> tuple[Values, Floats]:
    """The raw and the whitened columns that choose the directions."""
    raw, columns = least_squares.sample.raw, least_squares.columns
    if len(columns) > _SAMPLE or any(map(len, crowded)):
        some = np.random.default_rng(0).permutation(len(columns))[:_SAMPLE]
        parts = [(raw[some], columns[some])]
        for axis, values in enumerate(crowded):
            if len(values):
                nodes = least_squares.nodes[some[: len(values)]]
                nodes[:, axis] = values
                parts.append(least_squares.evaluate(nodes))
        raw, columns = map(np.concatenate, zip(*parts, strict=True))
    return raw, columns


def _singular(matrix: Floats) -> tuple[Floats, Floats]:
    """The left singular vectors, and their values. A large matrix is first cut to its rank."""
    if min(matrix.shape) <= _SMALL or not matrix.any():
        return np.linalg.svd(matrix, full_matrices=False)[:2]
    compression = compression_of(Matrix("the model's values", matrix))
    left, values, _ = np.linalg.svd(compression.basis.T @ matrix, full_matrices=False)
    return compression.basis @ left, values


def _unit_columns(columns: Floats, raw: Values) -> Floats:
    """Those that the free terms all but explain stay short."""
    peaks = np.abs(raw).max(axis=1, keepdims=True)
    columns = columns / np.where(peaks > 0, peaks, 1.0)
    lengths = np.sqrt(np.vecdot(columns, columns))
    return columns / np.maximum(lengths, _SHORT * lengths.max() or 1.0)[:, None]


def _usable(values: Floats, freedom: float, most: int | None) -> int:
    """How many directions may hold signal: at `most` so many, or else few enough to estimate σ."""
    rank, strong = (int(np.sum(values > cut * values[0])) for cut in (_NEGLIGIBLE, _STRONG))
    if most is None:
        whole = max(int(freedom), 1)
        most = max(
            whole // 2, min(strong, whole - max(whole // _LEAST_FOR_NOISE, _LEAST_FOR_NOISE))
        )
    return min(rank, most)
