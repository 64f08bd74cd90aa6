"""Linear systems that are sparse, mostly banded, plus low rank."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from fastest._kernels.weights.banded import rotate_in, solve_forward
from fastest._types import Floats
from fastest.pmf._weights.matrix import spans

_NARROW = 8  # Up to this bandwidth, rotations cost little more than Cholesky's method.


class Newton:
    """Solves  diagonal·x + Rᵀy = h,  R x − softness·y = k  for the stacked rows R.

    The `fitting` rows belong to the objective and have softness 1; an equality among the
    `limiting` rows has softness 0. Sparse rows are factorised, and dense ones enter through their
    Schur complement.
    """

    def __init__(self, fitting: list[Any], limiting: list[Any]) -> None:
        blocks, count = fitting + limiting, fitting[0].shape[1]
        self.fitting = sum(block.shape[0] for block in fitting)
        self.is_thin = np.concatenate([np.full(b.shape[0], sparse.issparse(b)) for b in blocks])
        thin = [block for block in blocks if sparse.issparse(block)]
        rows = sparse.vstack(thin, "csr") if len(thin) > 1 else thin[0].tocsr()
        rows.sort_indices()
        full = np.vstack([np.empty((0, count)), *(b for b in blocks if not sparse.issparse(b))])
        self.full = np.ascontiguousarray(full.T)
        self.base = _base(rows, any(map(sparse.issparse, limiting)))

    def factor(self, diagonal: Floats, softness: Floats) -> None:
        """`softness` is that of the limiting rows."""
        softness = np.concatenate([np.ones(self.fitting), softness])
        self.base.factor(diagonal, softness[self.is_thin])
        self.left, self.right = self.base.halves(self.full)
        schur = self.left.T @ self.right[: diagonal.size]
        # The little extra keeps repeated equalities, and rounding error, from making it singular.
        np.fill_diagonal(schur, schur.diagonal() * (1 + 1e-14) + softness[~self.is_thin])
        self.schur = lapack.dgetrf(schur)[:2]

    def solve(self, h: Floats, k: Floats) -> tuple[Floats, Floats]:
        """x and y. Both k and y cover the limiting rows only; k is 0 in the others."""
        thin = self.is_thin[self.fitting :]
        y, half = np.empty_like(k), self.base.half(h, k[thin])
        side = half[: h.size] @ self.left
        first = side.size - int(np.count_nonzero(~thin))
        side[first:] -= k[~thin]
        y_full = lapack.dgetrs(*self.schur, side)[0]
        x, y[thin] = self.base.finish(half - self.right @ y_full, k.size + first - side.size)
        y[~thin] = y_full[first:]
        return x, y


class _Banded:
    """Fitting rows within a band, for which N = diagonal + rowsᵀ rows is factorised as RᵀR."""

    def __init__(self, rows: Any, width: int) -> None:
        self.width, self.count = width, rows.shape[1]
        if width <= _NARROW:
            entries = rows.tocoo()
            firsts = rows.indices[rows.indptr[entries.row]]
            self.firsts = np.full(rows.shape[0], self.count)
            self.entries = np.zeros((rows.shape[0], width))
            self.firsts[entries.row] = firsts
            self.entries[entries.row, entries.col - firsts] = entries.data
            order = np.argsort(self.firsts, kind="stable")
            self.firsts, self.entries = self.firsts[order], self.entries[order]
        else:
            rows = rows.toarray() if 8 * rows.nnz > rows.shape[0] * self.count else rows
            upper, self.gram = sparse.triu(rows.T @ rows), np.zeros((self.count, width))
            self.gram[upper.col, width - 1 + upper.row - upper.col] = upper.data

    def factor(self, diagonal: Floats, _: Floats) -> None:
        if self.width <= _NARROW:
            self.band = np.zeros((self.count, self.width))
            self.band[:, -1] = np.sqrt(diagonal)
            rotate_in(self.band, self.firsts, self.entries.copy())
            return
        for jitter in (1e-15, 1e-12, 1e-9):
            self.band = self.gram.copy()
            self.band[:, -1] += diagonal + jitter * self.band[:, -1]
            if not lapack.dpbtrf(self.band.T, overwrite_ab=True)[1]:
                return

    def halves(self, sides: Floats) -> tuple[Floats, Floats]:
        """Two factors of sidesᵀ N⁻¹ sides, of which the second is `half` of each side."""
        sides, step = sides.copy(), 1 + 2**28 // (self.width * sides.shape[1])
        for start in range(0, self.count, step):
            solve_forward(self.band, sides, start, min(start + step, self.count))
        return sides, sides

    def half(self, h: Floats, _: Floats) -> Floats:
        """The first half of a solve, which `finish` completes."""
        return blas.dtbsv(self.width - 1, self.band.T, h, trans=1)

    def finish(self, half: Floats, _: int) -> tuple[Floats, Floats]:
        return blas.dtbsv(self.width - 1, self.band.T, half), half[:0]


class _Scattered:
    """The same for any sparse rows. A long one keeps its own unknown, and so fills nothing."""

    def __init__(self, rows: Any, limiting: bool) -> None:
        self.count, self.limiting, gram = rows.shape[1], limiting, None
        if not limiting:  # Short rows go into the diagonal block, which then needs no pivoting.
            short = np.diff(rows.indptr) ** 2 <= self.count
            gram, rows = rows[short].T @ rows[short], rows[~short]
        self.frame = sparse.block_array([[gram, rows.T], [rows, None]], format="csc")
        self.jitter = 1e-15 * self.frame.diagonal()[: self.count]

    def factor(self, diagonal: Floats, softness: Floats) -> None:
        from scipy.sparse.linalg import splu

        # Rows that are nearly rigid need pivoting. The others do better with a symmetric order.
        order, pivoting = ("COLAMD", 1.0) if self.limiting else ("MMD_AT_PLUS_A", 0.0)
        softness = softness[: self.frame.shape[0] - self.count]
        for give in (1.0, 1e8, 1e16):  # Rigid rows that repeat each other may need softening.
            system = self.frame + sparse.diags_array(
                np.r_[diagonal + self.jitter, -softness * give]
            )
            with suppress(RuntimeError):
                self.lu = splu(system, order, pivoting, options={"SymmetricMode": not pivoting})
                return

    def halves(self, sides: Floats) -> tuple[Floats, Floats]:
        return sides, self.half(sides, sides[:0])

    def half(self, h: Floats, k: Floats) -> Floats:
        between = np.zeros((self.frame.shape[0] - len(h) - len(k), *h.shape[1:]))
        return self.lu.solve(np.concatenate([h, between, k]))

    def finish(self, half: Floats, limiting: int) -> tuple[Floats, Floats]:
        return half[: self.count], half[half.size - limiting :]


def _base(rows: Any, limiting: bool) -> _Banded | _Scattered:
    width, count = int(spans(rows).max(initial=1)), rows.shape[1]
    # Second differences on a grid of two parameters span about 2√M columns.
    if not limiting and (width <= 5 * count**0.5 or width * count <= 8 * rows.nnz):
        return _Banded(rows, width)
    return _Scattered(rows, limiting)
