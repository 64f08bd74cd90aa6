"""A matrix at its numerical rank."""

from dataclasses import dataclass

import numpy as np

from fastest._types import Floats
from fastest.pmf._weights.matrix import TALL_TILE, Matrix, evenly_spaced
from fastest.pmf._weights.threads import serial_blas

_ROUNDING = 2e-15  # A smaller share of a column is no direction of its own.
_SAMPLE = 48  # Columns that usually span a smooth kernel.
_FULL_RANK = 0.9  # If this share of a sample is independent, there is little to gain.
_MISSED = 10  # A column with this many times the least share outside the basis is sampled again.
# Noise lies between float64's rounding and float32's, and makes this many directions alike in size.
_LEAST_NOISE, _MOST_NOISE, _PLATEAU = 1e-14, 1e-6, 8


@dataclass(frozen=True)
class Compression:
    """A matrix as `origin` + `basis` @ `rows`, where `basis` is orthonormal.

    `origin` is the shortest column. Taking it out keeps a large common offset from using up the
    precision, and costs no column any of its own. `noise` is the share of a column that may be
    left out, or 0 if that is mere rounding error.
    """

    origin: Floats
    basis: Floats
    rows: Floats
    noise: float

    def reduced(self, targets: Floats, simplex: bool) -> tuple[Floats, Floats]:
        """A shorter matrix and targets with the same best weights."""
        if simplex:
            return self.rows, (targets - self.origin) @ self.basis
        return self.rows + (self.origin @ self.basis)[:, None], targets @ self.basis


def compression_of(A: Matrix, denoise: bool = False, tolerance: float = 0.0) -> Compression:
    """A at its numerical rank, or whole if that is most of its height. A keeps it.

    `denoise` leaves out any noise in the entries, as from float32, that gives them full rank.
    `tolerance` is a share of each column that the caller can do without.
    """
    if (key := (denoise, tolerance)) not in A.compressions:
        with serial_blas():
            A.compressions[key] = _compressed(A, *key)
    return A.compressions[key]


def _compressed(A: Matrix, denoise: bool, tolerance: float) -> Compression:
    n, count = A.shape
    zeros = np.zeros(n)
    origin = A.gather(np.argmin(A.price(zeros, zeros)[1], keepdims=True))[0]
    rng, basis = np.random.default_rng(0), np.empty((n, 0))
    missed, noise = np.arange(count), 0.0
    while missed.size and basis.shape[1] < n:
        sample = missed[evenly_spaced(missed.size, max(_SAMPLE, basis.shape[1]))]
        fresh, sizes = _directions(basis, A.gather(sample) - origin)
        if denoise and not basis.size:
            noise = _noise(sizes)
        least = max(noise, tolerance, _ROUNDING)
        rank, new = basis.shape[1], sizes > least
        if new.mean() > _FULL_RANK and 2 * (rank + new.sum()) > n:
            return Compression(origin, np.eye(n), (A.gather(slice(None)) - origin).T, 0.0)
        basis = _extended(basis, fresh[:, new])
        # A random direction outside the basis sees whatever a column has outside it.
        slopes, squares = A.price(origin, _outside(basis, rng.standard_normal(n)))
        missed = np.flatnonzero(abs(slopes) > _MISSED * least * np.sqrt(squares))
        if rank == basis.shape[1]:
            break
    fresh, sizes = _directions(basis, origin[None])
    basis = _extended(basis, fresh[:, sizes > _ROUNDING])
    return Compression(origin, basis, _projected(A, basis, origin), noise)


def _projected(A: Matrix, basis: Floats, origin: Floats) -> Floats:
    if A.sparse:
        return np.ascontiguousarray(basis.T @ A.values - (origin @ basis)[:, None])
    out = np.zeros((basis.shape[1], A.shape[1]))
    for rows, columns, tile in A.tiles(origin, TALL_TILE):
        out[:, columns] += basis[rows].T @ tile
    return out


def _outside(basis: Floats, vectors: Floats) -> Floats:
    for _ in range(2):
        vectors = vectors - basis @ (basis.T @ vectors)
    return vectors


def _directions(basis: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """What these columns have outside the basis, and how much, relative to their own lengths."""
    from scipy.linalg import qr

    lengths = np.linalg.norm(columns, axis=1)
    fresh = _outside(basis, columns.T / np.where(lengths > 0, lengths, 1))
    q, r, _ = qr(fresh, mode="economic", pivoting=True, check_finite=False)
    room = len(basis) - basis.shape[1]
    return q[:, :room], abs(r.diagonal())[:room]


def _noise(sizes: Floats) -> float:
    """A bound on the level where a steep fall in the sizes of directions stops, or 0."""
    first, later = sizes[:-_PLATEAU], sizes[_PLATEAU:]
    level = (first < _MOST_NOISE) & (later > np.maximum(first / 2, _LEAST_NOISE))
    return 4 * sizes[level.argmax()] if level.any() else 0.0


def _extended(basis: Floats, directions: Floats) -> Floats:
    if basis.size and directions.size:
        directions = np.linalg.qr(_outside(basis, directions))[0]
    return np.hstack([basis, directions])
