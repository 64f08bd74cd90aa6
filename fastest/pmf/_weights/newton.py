"""Linear systems that are sparse, mostly banded, plus low rank."""

from contextlib import suppress
from itertools import filterfalse

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack, qr
from scipy.sparse.linalg import SuperLU, splu

from fastest._kernels.weights.banded import rotate_in, solve_forward
from fastest._types import TINY, Bools, Floats, Ints
from fastest.pmf._weights.matrix import DenseOrSparse, Sparse, dense, spans

_NARROW = 8  # Up to this bandwidth, rotations cost little more than Cholesky's method.
_CALL_WORK = 2**28  # Operations in a call of a kernel, which Ctrl-C waits for
_GRAM_ROWS = 256  # Sparse rows that are made dense at a time
_FAINT = 1e-3  # A dense row that changes the answer by a smaller share is left to refinement.
_CANCELLING = 1e12  # A Schur complement this much above its softness keeps too few digits of it.
# Diagonals grow by these shares, lest rounding error or repeated equalities make a factor singular.
# In a fitting row, any more than rounding error would swamp the softness.
_FITTING_JITTER, _LIMITING_JITTER = 2e-16, 1e-14
_JITTERS = (1e-15, 1e-12, 1e-9)  # The same for a Gram matrix, tried in turn.
_SOFTENINGS = (1.0, 1e8, 1e16)  # Factors on the softness of rigid rows that repeat each other.


class Newton:
    """Solves  diagonal·x + Rᵀy = h,  R x − softness·y = k  for the stacked rows R.

    The `fitting` rows belong to the objective and have softness 1. The `limiting` rows are followed
    by a row of ones, and an equality among them has softness 0. Sparse rows are factorised, and
    dense ones enter through their Schur complement.
    """

    def __init__(self, fitting: list[DenseOrSparse], limiting: DenseOrSparse) -> None:
        self.count, is_thin = limiting.shape[1], _thin_rows(limiting)
        self.is_thin = np.append(is_thin, False)
        thin = list(filter(sparse.issparse, fitting))
        full = np.vstack([np.empty((0, self.count)), *filterfalse(sparse.issparse, fitting)])
        full_limits = np.vstack([dense(limiting[~is_thin]), np.ones(self.count)])
        rows = sparse.vstack([*thin, limiting[is_thin]] if is_thin.any() else thin, "csr")
        rows.sort_indices()
        self.thin_fitting = sum(block.shape[0] for block in thin)
        self.base = _base(rows, bool(is_thin.any()))
        turned = full.T @ np.linalg.eigh(full @ full.T)[1]
        # Small eigenvalues are mere rounding error, so the rows are measured afresh.
        self.squares = np.einsum("ij,ij->j", turned, turned)
        self.full = np.hstack([full_limits.T, turned[:, np.argsort(-self.squares)]])
        self.limits, self.probe = len(full_limits), np.full(self.count, self.count**-0.5)

    def factor(self, diagonal: Floats, softness: Floats) -> None:
        """`softness` is that of the limiting rows."""
        self.base.factor(diagonal, np.append(np.ones(self.thin_fitting), softness[self.is_thin]))
        softness = np.append(softness[~self.is_thin], np.ones(self._rank()))
        left, right = self.base.halves(self.full[:, : softness.size])
        schur = left.T @ right[: self.count]
        if left is right and schur.diagonal()[self.limits :].max(initial=0) > _CANCELLING:
            self.low_rank: _Schur | _Orthogonal = _Orthogonal(left, softness)
        else:
            self.low_rank = _Schur(left, right, schur, softness)

    def _rank(self) -> int:
        """How many dense fitting rows count, beside the least curvature of all the rest."""
        # A step of inverse iteration, which goes on from the last factorisation's.
        probe = self.base.finish(self.base.half(self.probe, self.probe[:0]), 0)[0]
        growth = np.linalg.norm(probe)
        self.probe = probe / growth + 0.1 / self.count**0.5
        return int(np.count_nonzero(self.squares * growth > _FAINT))

    def solve(self, h: Floats, k: Floats) -> tuple[Floats, Floats]:
        """x and y. Both k and y cover the limiting rows only; k is 0 in the others."""
        y, k_thin = np.empty_like(k), k[self.is_thin]
        half, y[~self.is_thin] = self.low_rank.solve(self.base.half(h, k_thin), k[~self.is_thin])
        x, y[self.is_thin] = self.base.finish(half, k_thin.size)
        return x, y


class _Schur:
    """Solves  u + right y = half,  leftᵀu − softness·y = k,  with k given for the first rows."""

    def __init__(self, left: Floats, right: Floats, schur: Floats, softness: Floats) -> None:
        extra = np.where(softness < 1, _LIMITING_JITTER, _FITTING_JITTER)
        np.fill_diagonal(schur, schur.diagonal() * (1 + extra) + softness)
        self.left, self.right, self.lu = left, right, lapack.dgetrf(schur)[:2]

    def solve(self, half: Floats, k: Floats) -> tuple[Floats, Floats]:
        side = half[: len(self.left)] @ self.left
        side[: k.size] -= k
        y = lapack.dgetrs(*self.lu, side)[0]
        return half - self.right @ y, y[: k.size]


class _Orthogonal:
    """The same by QR, for when the dense rows so outweigh the rest that `_Schur` would cancel."""

    def __init__(self, sides: Floats, softness: Floats) -> None:
        self.q, r = qr(sides, mode="economic", check_finite=False)
        self.lu = lapack.dgetrf(np.block([[np.eye(len(r)), r], [r.T, -np.diag(softness)]]))[:2]

    def solve(self, half: Floats, k: Floats) -> tuple[Floats, Floats]:
        rank, side = self.q.shape[1], np.zeros(len(self.lu[0]))
        side[:rank], side[rank : rank + k.size] = half @ self.q, k
        outside, found = half - self.q @ side[:rank], lapack.dgetrs(*self.lu, side)[0]
        return outside + self.q @ (found[:rank] - outside @ self.q), found[rank : rank + k.size]


class _Banded:
    """Fitting rows within a band, for which N = diagonal + rowsᵀ rows is factorised as RᵀR."""

    # The least diagonal entry, relative to the dense rows' curvature: at first, and at the end.
    floors = (1e-24, 1e-24)

    def __init__(self, rows: Sparse, width: int) -> None:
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
            upper = sparse.triu(sparse.coo_array(_gram(rows)))
            self.gram = np.zeros((self.count, width))
            self.gram[upper.col, width - 1 + upper.row - upper.col] = upper.data

    def factor(self, diagonal: Floats, _: Floats) -> None:
        if self.width <= _NARROW:
            self.band = np.zeros((self.count, self.width))
            self.band[:, -1] = np.sqrt(diagonal)
            rotate_in(self.band, self.firsts, self.entries.copy())
            return
        for jitter in _JITTERS:
            self.band = self.gram.copy()
            self.band[:, -1] += diagonal + jitter * self.band[:, -1]
            if not lapack.dpbtrf(self.band.T, overwrite_ab=True)[1]:
                return

    def halves(self, sides: Floats) -> tuple[Floats, Floats]:
        """Two factors of sidesᵀ N⁻¹ sides, of which the second is `half` of each side."""
        sides, step = sides.copy(), 1 + _CALL_WORK // (self.width * sides.shape[1])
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

    floors = (1e-16, 2e-14)  # Higher than a band's, since these factors square the condition.

    def __init__(self, rows: Sparse, limiting: bool) -> None:
        self.count, self.limiting, gram = rows.shape[1], limiting, None
        if not limiting:  # Short rows go into the diagonal block, which then needs no pivoting.
            short = np.diff(rows.indptr) ** 2 <= self.count
            gram, rows = rows[short].T @ rows[short], rows[~short]
        self.frame = sparse.block_array([[gram, rows.T], [rows, None]], format="csc")
        self.jitter = _JITTERS[0] * self.frame.diagonal()[: self.count]
        self.order = np.arange(self.frame.shape[0])
        if gram is not None:
            self.order[: self.count] = _sparing_order(gram)
            self.frame = self.frame[self.order][:, self.order]

    def factor(self, diagonal: Floats, softness: Floats) -> None:
        softness = softness[: self.frame.shape[0] - self.count]
        for softening in _SOFTENINGS:
            ridge = np.r_[diagonal + self.jitter, -softness * softening]
            system = self.frame + sparse.diags_array(ridge[self.order])
            with suppress(RuntimeError):
                # Rows that are nearly rigid need pivoting, and so an order that allows for it.
                self.lu = splu(system) if self.limiting else _unpivoted(system, "NATURAL")
                return

    def halves(self, sides: Floats) -> tuple[Floats, Floats]:
        return sides, self.half(sides, sides[:0])

    def half(self, h: Floats, k: Floats) -> Floats:
        between = np.zeros((self.frame.shape[0] - len(h) - len(k), *h.shape[1:]))
        side = np.concatenate([h, between, k])
        side[self.order] = self.lu.solve(side[self.order])
        return side

    def finish(self, half: Floats, limiting: int) -> tuple[Floats, Floats]:
        return half[: self.count], half[half.size - limiting :]


def triangular(rows: Sparse) -> Sparse:
    """A square R with RᵀR = rowsᵀ rows, for a tall matrix whose rows span a few columns each."""
    rows.sort_indices()
    banded = _Banded(rows, int(spans(rows).max(initial=1)))
    banded.factor(np.full(banded.count, TINY), np.empty(0))
    offsets = np.arange(banded.width)[::-1]
    return sparse.dia_array((banded.band.T, offsets), shape=(banded.count, banded.count))


def _thin_rows(rows: DenseOrSparse) -> Bools:
    """Which rows to factorise. A few long ones would fill the factor, and are better dense."""
    height, count = rows.shape
    if not sparse.issparse(rows) or (4 * rows.nnz > height * count and count > 4 * height):
        return np.zeros(height, bool)
    long = np.bincount(rows.tocoo().row, minlength=height) ** 2 > count
    return ~long | (4 * long.sum() > count)


def _gram(rows: Sparse) -> DenseOrSparse:
    """rowsᵀ rows. BLAS is faster when they are well filled, and gets a few at a time."""
    if 8 * rows.nnz < rows.shape[0] * rows.shape[1]:
        return rows.T @ rows
    starts = range(0, rows.shape[0], _GRAM_ROWS)
    blocks = (rows[start : start + _GRAM_ROWS].toarray() for start in starts)
    return sum(block.T @ block for block in blocks)


def _unpivoted(system: Sparse, order: str) -> SuperLU:
    return splu(sparse.csc_array(system), order, 0.0, options={"SymmetricMode": True})


def _sparing_order(gram: Sparse) -> Ints:
    """An order of elimination with little fill. Long rows, which slow the search, come after."""
    pattern = sparse.csc_array(gram != 0, dtype=np.float64)
    dominant = pattern + sparse.diags_array(pattern.sum(axis=0) + 1)
    return np.argsort(_unpivoted(dominant, "MMD_AT_PLUS_A").perm_c)


def _base(rows: Sparse, limiting: bool) -> _Banded | _Scattered:
    width, count = int(spans(rows).max(initial=1)), rows.shape[1]
    # Second differences on a grid of two parameters span about 2√M columns.
    if not limiting and (width <= 5 * count**0.5 or width * count <= 8 * rows.nnz):
        return _Banded(rows, width)
    return _Scattered(rows, limiting)
