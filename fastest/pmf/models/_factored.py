"""A separable model's columns, held as their two factors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf.models._forward import Forward, Reduction, Regressors, Whitening

_NEGLIGIBLE = 1e-13  # Of the largest singular value. Less is rounding error.
_QR_BLOCK = 64  # Columns that LAPACK reflects at a time.


class Factor(NamedTuple):
    """One factor, the `axes` of its parameters, and orthonormal rows that span its columns."""

    forward: Forward
    axes: slice
    basis: Floats
    strengths: Floats

    def distinct(self, nodes: Floats) -> tuple[Floats, Ints]:
        """The columns at this factor's distinct parameters, and which of them each node has."""
        own = nodes[:, self.axes]
        if own.shape[1] > 1:
            own, index = np.unique(own, axis=0, return_inverse=True)
        else:  # Many times faster than along an axis
            values, index = np.unique(own[:, 0], return_inverse=True)
            own = values[:, None]
        return _real(self.forward.columns(own)), index

    def values(self, nodes: Floats) -> Floats:
        columns, index = self.distinct(nodes)
        return columns[index]

    def coordinates(self, nodes: Floats) -> Floats:
        columns, index = self.distinct(nodes)
        return (columns @ self.basis.T)[index]


def factor(forward: Forward, axes: slice, sample: Values, free: Floats) -> Factor:
    """The factor whose columns lie in the span of `sample`, apart from the `free` terms."""
    sample = _real(sample)
    if len(free):
        sample = sample - sample @ np.linalg.pinv(free) @ free
    left, values, _ = np.linalg.svd(sample.T, full_matrices=False)
    strengths = values / (values[0] or 1.0)
    rank = max(np.count_nonzero(strengths > _NEGLIGIBLE), 1)
    return Factor(forward, axes, np.ascontiguousarray(left.T[:rank]), strengths[:rank])


class Products(NamedTuple):
    """Columns that are formed only when asked for: the `kept` products of two coordinates."""

    left: Floats
    right: Floats
    kept: Bools

    def take(self, index: Ints | slice) -> Floats:
        (i, j), left = np.nonzero(self.kept), self.left[index]
        _checks.fits_in_memory(
            "the model's coordinates", 24.0 * len(left) * len(i), "use fewer nodes"
        )
        return left.take(i, axis=1) * self.right[index].take(j, axis=1)

    def correlations(self, vector: Floats) -> Floats:
        core = np.zeros(self.kept.shape)
        core[self.kept] = vector
        return np.vecdot(self.left @ core, self.right)

    def squares(self) -> Floats:
        return np.vecdot(self.left, self.left) * np.vecdot(self.right, self.right)


@dataclass(frozen=True, eq=False)
class Factored(Forward):
    """Columns are coordinates in the products of the factors' bases that are not negligible.

    `other_terms` says that the baseline has free terms beside those that the bases leave out.
    """

    first: Factor
    second: Factor
    other_terms: bool

    reduced: ClassVar[bool] = True

    @property
    def width(self) -> int:
        return int(self._kept.sum())

    def columns(self, nodes: Floats) -> Floats:
        return self.unformed(nodes).take(slice(None))

    def unformed(self, nodes: Floats) -> Products:
        return Products(self.first.coordinates(nodes), self.second.coordinates(nodes), self._kept)

    def samples(self, nodes: Floats, columns: Callable[[], Values]) -> list[Values]:
        return [self.first.distinct(nodes)[0], self.second.distinct(nodes)[0]]

    def mixtures(self, nodes: Floats, weights: Floats, columns: Values, starts: Ints) -> Floats:
        left = np.split(self.first.values(nodes) * weights[:, None], starts[1:])
        right = np.split(self.second.values(nodes), starts[1:])
        return np.array([(one.T @ other).ravel() for one, other in zip(left, right, strict=True)])

    def predict(self, t: Regressors, nodes: Floats, weights: Floats) -> Values:
        if len(t) != 2:
            raise ValueError("t must be a pair (t1, t2) for a separable model")
        left, right = (
            part.forward.values(np.asarray(times), nodes[:, part.axes])
            for part, times in zip((self.first, self.second), t, strict=True)
        )
        return np.tensordot(left * weights, right, (-1, -1))

    def reduction(self, whitening: Whitening) -> Reduction:
        kept, first, second = self._kept, self.first.basis, self.second.basis
        if whitening.uniform and not self.other_terms:

            def coordinates(data: Values) -> Floats:
                return (first @ whitening(data).reshape(-1, *self.seen.shape) @ second.T)[:, kept]

            return Reduction(lambda columns: columns, coordinates)
        # Uneven weights, gaps and other terms mix the two axes.
        i, j = np.nonzero(kept)
        size = 40.0 * len(i) * self.seen.size
        _checks.fits_in_memory("the whitened basis", size, "use fewer data")
        basis = whitening((first[i, :, None] * second[j, None]).reshape(len(i), -1))
        return _triangular(basis, whitening)

    @cached_property
    def _kept(self) -> Bools:
        products = np.outer(self.first.strengths, self.second.strengths)
        return products >= _NEGLIGIBLE * products[0, 0]


def _triangular(basis: Floats, whitening: Whitening) -> Reduction:
    """By a QR factorisation of the rows. LAPACK's recursive one, with Q left implicit, is quick."""
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    rank = min(basis.shape)
    packed, blocks, _ = dgeqrt(min(rank, _QR_BLOCK), basis.T, overwrite_a=True)
    r, q = np.triu(packed[:rank]), (packed[:, :rank], blocks)
    return Reduction(
        lambda columns: columns @ r.T,
        lambda data: dgemqrt(*q, whitening(data).T, trans="T")[0][:rank].T,
    )


def _real(columns: Values) -> Floats:
    if columns.dtype.kind == "c":
        raise TypeError("model must have real factors; write a complex product as a plain function")
    return columns
