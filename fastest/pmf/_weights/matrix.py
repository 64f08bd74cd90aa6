"""A user's matrix, in any layout, behind the few operations that the solvers need."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest import _checks
from fastest._kernels.products import price_columns, price_rows
from fastest._types import Floats, Ints

# SciPy ships no types, so these two say in words what a checker cannot.
Sparse: TypeAlias = Any  # A scipy.sparse array
DenseOrSparse: TypeAlias = Any  # That, or a real NumPy array of two dimensions

LARGEST = 1e140  # Sums of squares must neither overflow nor underflow.
_BLOCK = 2**17  # Entries converted at a time.
_LONG_BLOCK = 2**26  # Entries read at a time, when nothing is converted.
_TILE = 2**15  # Entries that stay in cache.
TALL_TILE, _BAND = 256, 128  # Rows of a tile that runs down the columns, and of a transposition.
_VECTOR = 16  # Entries that fill whole vector registers on any processor.


class Matrix:
    """An (n, M) array of any real dtype, or a sparse one. It caches what is derived from it."""

    def __init__(self, name: str, values: DenseOrSparse) -> None:
        sparse = hasattr(values, "tocsc")
        self.values: DenseOrSparse = values if sparse else _checks.numeric(name, values)
        if len(shape := self.values.shape) != 2:
            raise ValueError(f"{name} must have two dimensions, not the shape {shape}")
        if self.values.dtype.kind == "c":
            raise TypeError(f"{name} must be real; stack its real and imaginary parts as rows")
        self._describe(name, shape, sparse)
        if sparse:
            from scipy.sparse import csc_array

            self.values = values.tocsc(copy=True).astype(np.float64, copy=False)
            if not isinstance(self.values, csc_array):
                self.values = csc_array(self.values)
            self.values.sum_duplicates()
            self.values.eliminate_zeros()

    def _describe(self, name: str, shape: tuple[int, int], sparse: bool) -> None:
        self.name, self.shape, self.size, self.sparse = name, shape, shape[0] * shape[1], sparse
        self.compressions: dict[tuple[bool, float], Any] = {}  # Filled by `compression_of`.

    def check(self) -> None:
        """Raise if an entry is unusable. It costs a pass, so solvers call it on suspicion only."""
        entries = self.values.data if self.sparse else self.values
        if self.sparse and not np.isfinite(entries).all():
            raise ValueError(f"{self.name} must be finite, but it holds NaN or inf")
        peak = max(float(entries.max(initial=0)), -float(entries.min(initial=0)))
        if not np.isfinite(peak):
            _checks.require(self.name, entries, np.isfinite(entries), "finite")
        check_size(self.name, peak)

    def as_sparse(self) -> "Matrix":
        from scipy.sparse import csc_array

        return self if self.sparse else Matrix(self.name, csc_array(self.values.astype(float)))

    @property
    def mostly_zero(self) -> bool:
        """Whether sparse factors are likely to cost less than compressing it."""
        return self.sparse and 4 * self.values.nnz < self.size

    def is_banded(self) -> bool:
        """Whether a sparse one has each column's entries close together, as in a narrow blur."""
        entries = self.values.nnz
        return bool(16 * entries <= self.size and spans(self.values).sum() <= 4 * entries)

    @cached_property
    def columns(self) -> Floats:
        """The whole transpose, as the kernels want it."""
        if self.size <= _BLOCK and not self.sparse:
            return np.array(self.values.T, np.float64, order="C")
        return self.gather(slice(None))

    def gather(self, index: Ints | slice) -> Floats:
        """These columns, as the rows of a new dense array."""
        if self.sparse:
            return self.values[:, index].T.toarray(order="C")
        if self._by_columns:
            return np.array(self.values.T[index], np.float64, order="C")
        out = np.empty((self.values[0, index].size, self.shape[0]))
        for start in range(0, self.shape[0], _BAND):  # So that transposing stays in cache
            out[:, start : start + _BAND] = self.values[start : start + _BAND, index].T
        return out

    def gather_touched(self, index: Ints) -> tuple[Floats, Ints]:
        """A sparse one's `gather`, less the rows that are then all 0; and the rows that remain."""
        part = self.values[:, index]
        touched = np.unique(part.indices)
        return part[touched].T.toarray(order="C"), touched

    @cached_property
    def parts(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64], Floats]:
        """A sparse one's compressed columns, as the kernels want them."""
        values = self.values
        return values.indptr.astype(np.uint64), values.indices.astype(np.uint64), values.data

    def misfit(self, weights: Floats, shift: Floats) -> Floats:
        """(A − shift 1ᵀ) @ weights."""
        if self.sparse:
            return self.values @ weights - shift * weights.sum()
        support, out = weights.nonzero()[0], np.zeros(self.shape[0])
        if 8 * support.size < weights.size or self.size < _TILE // 2:
            return weights[support] @ (self.gather(support) - shift)
        height = TALL_TILE if self._by_columns else max(4, _TILE // self.shape[1])  # Along memory
        for rows, columns, tile in self.tiles(shift, height):
            out[rows] += tile @ weights[columns]
        return out

    def price(self, shift: Floats, vector: Floats) -> tuple[Floats, Floats]:
        """For each column of A − shift 1ᵀ, its product with `vector` and its squared length."""
        if self.sparse:  # Nothing cancels in these lengths, and they are at most a little long.
            return vector @ self.values - shift @ vector, self._squares + shift @ shift
        slopes, squares = np.zeros(self.shape[1]), np.zeros(self.shape[1])
        if self._by_columns:
            for part, block in _blocks(self.values.T):
                price_columns(block, shift, vector, slopes[part], squares[part])
        else:
            for part, block in _blocks(self.values):
                price_rows(block, shift[part], vector[part], slopes, squares)
        if not squares.max() < LARGEST**2:
            self.check()
        return slopes, squares

    @cached_property
    def magnitudes(self) -> DenseOrSparse:
        return abs(self.values if self.sparse else self.values.astype(np.float64, copy=False))

    def tiles(self, shift: Floats, height: int) -> Iterator[tuple[slice, slice, Floats]]:
        """A − shift 1ᵀ in pieces that stay in cache. Each overwrites the last."""
        height = min(self.shape[0], height)
        width = _TILE // height
        room = np.empty((height, width), order="F" if self._by_columns else "C")
        for top, left in product(range(0, self.shape[0], height), range(0, self.shape[1], width)):
            rows, columns = slice(top, top + height), slice(left, left + width)
            part = self.values[rows, columns]
            tile = room[: part.shape[0], : part.shape[1]]
            yield rows, columns, np.subtract(part, shift[rows, None], out=tile)

    @cached_property
    def _squares(self) -> Floats:
        return self.values.power(2).sum(axis=0)

    @property
    def _by_columns(self) -> bool:
        return abs(self.values.strides[0]) < abs(self.values.strides[1])


class UnformedMatrix(Matrix):
    """One that is given by two functions, which is all that the working sets ask of it.

    `take` gathers columns, and `correlations` gives vector @ A. `squares` bounds the columns'
    squared lengths. The whole matrix is formed only if an engine asks for its `values`.
    """

    def __init__(
        self,
        name: str,
        take: Callable[[Ints | slice], Floats],
        correlations: Callable[[Floats], Floats],
        squares: Floats,
    ) -> None:
        self._take, self._correlations, self._squares = take, correlations, squares
        self._describe(name, (take(slice(1)).size, squares.size), sparse=False)

    @cached_property
    def values(self) -> Floats:
        return self.columns.T

    @cached_property
    def columns(self) -> Floats:
        return self._take(slice(None))

    def gather(self, index: Ints | slice) -> Floats:
        return self._take(index)

    def price(self, shift: Floats, vector: Floats) -> tuple[Floats, Floats]:
        return self._correlations(vector) - shift @ vector, self._squares + shift @ shift


def check_size(name: str, peak: float) -> None:
    if peak and not 1 / LARGEST < peak < LARGEST:
        raise ValueError(
            f"the largest entry of {name}, {peak:g}, must lie between {1 / LARGEST:g} and "
            f"{LARGEST:g} in size; change the units"
        )


def spans(matrix: Sparse) -> Ints:
    """The reach of each non-empty row of a sorted CSR matrix, or column of a CSC one."""
    used = np.flatnonzero(np.diff(matrix.indptr))
    return 1 + matrix.indices[matrix.indptr[used + 1] - 1] - matrix.indices[matrix.indptr[used]]


def evenly_spaced(total: int, count: int) -> Ints:
    """Up to `count` indices, evenly from the first of `total` to the last."""
    count = min(count, total)
    return np.arange(count) * (total - 1) // max(count - 1, 1)


def dense(values: DenseOrSparse) -> Floats:
    return values.toarray() if hasattr(values, "toarray") else values


def padded(array: Floats) -> Floats:
    """Rows lengthened with zeros to whole vector registers, which is faster than a ragged end."""
    out = np.zeros((len(array), max(-(-array.shape[1] // _VECTOR), 1) * _VECTOR))
    out[:, : array.shape[1]] = array
    return out


def _blocks(array: NDArray[np.number]) -> Iterator[tuple[slice, Floats]]:
    """Consecutive rows as read-only, contiguous float64, which is a kernel's one signature."""
    ready = array.flags.c_contiguous and array.dtype == np.float64
    step = 4 * max(1, (_LONG_BLOCK if ready else _BLOCK) // (4 * array.shape[1]))
    for start in range(0, len(array), step):
        block = np.require(array[start : start + step], np.float64, ["C", "A"])
        block.flags.writeable = False
        yield slice(start, start + step), block
