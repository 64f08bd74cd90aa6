"""The few directions in which a model's mixtures differ, and the model's coordinates in them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastest._kernels.confidence.lattice import interpolate
from fastest._run import one_blas_thread
from fastest._types import Floats, Values
from fastest.pmf._problem.box import Axes
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.scan import Scan
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.matrix import Matrix

_SAMPLE = 1500  # Columns that choose the directions.
_SMALL = 150  # With no more rows or columns, a whole SVD is the quickest.
_NEGLIGIBLE = 1e-11  # Of the strongest direction.
_SHORT = 1e-4  # If free terms leave less of a column than this share, the rest may be rounding.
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
    regular: dict[tuple[int, bool], Floats] = field(default_factory=dict)  # Kept by `Program`.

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


def span(least_squares: LeastSquares) -> Space:
    """The singular vectors of the scan."""
    some: Any = slice(None)
    if len(least_squares.columns) > _SAMPLE:
        some = np.random.default_rng(0).permutation(len(least_squares.columns))[:_SAMPLE]
    sample, squares = least_squares.columns[some], np.sort(least_squares.squares)
    steep = bool(squares[-1] > _STEEP**2 * squares[len(squares) // 2])
    if relative := steep or not least_squares.simplex:
        sample = _unit_columns(sample, least_squares.sample.raw[some])
    with one_blas_thread():  # On a busy machine, threads slow such small factorisations badly.
        directions, values = _singular(sample.T)
    strengths = values / len(sample) ** 0.5
    count = _usable(values, least_squares.freedom, least_squares.sigma is not None)
    return Space(
        least_squares,
        np.ascontiguousarray(directions.T[:count]),
        strengths[:count],
        relative,
        steep,
    )


def _singular(matrix: Floats) -> tuple[Floats, Floats]:
    """The left singular vectors, and their values. A large matrix is first cut to its rank."""
    if min(matrix.shape) <= _SMALL or not matrix.any():
        return np.linalg.svd(matrix, full_matrices=False)[:2]
    compression = compression_of(Matrix("the model's values", matrix))
    left, values, _ = np.linalg.svd(compression.basis.T @ matrix, full_matrices=False)
    return compression.basis @ left, values


def _unit_columns(columns: Floats, raw: Values) -> Floats:
    """Those that the free terms all but explain stay short."""
    heights = np.abs(raw).max(axis=1, keepdims=True)
    columns = columns / np.where(heights > 0, heights, 1.0)
    lengths = np.sqrt(np.vecdot(columns, columns))
    return columns / np.maximum(lengths, _SHORT * lengths.max() or 1.0)[:, None]


def _usable(values: Floats, freedom: int, sigma_known: bool) -> int:
    """How many directions may hold signal. The others must be enough to estimate σ."""
    rank, strong = (int(np.count_nonzero(values > cut * values[0])) for cut in (_NEGLIGIBLE, 1e-4))
    if sigma_known:
        return min(rank, freedom)
    return min(rank, max(freedom // 2, min(strong, freedom - max(freedom // 8, 8))))
