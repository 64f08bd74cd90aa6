"""A separable model, held as its two factors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf._fitting.box import Box
from fastest.pmf._fitting.forward import Forward, Reduction, Regressors, Values
from fastest.pmf._fitting.scan import scan_box

_NEGLIGIBLE = 1e-13  # Of the largest singular value.


@dataclass(frozen=True)
class Factor:
    """One factor, the `axes` of its parameters, and orthonormal rows that span its columns."""

    forward: Forward
    axes: slice
    basis: Floats
    strengths: Floats

    def values(self, nodes: Floats) -> Floats:
        distinct, index = _distinct(nodes[:, self.axes])
        return _real(self.forward.columns(distinct))[index]

    def coordinates(self, nodes: Floats) -> Floats:
        distinct, index = _distinct(nodes[:, self.axes])
        return (_real(self.forward.columns(distinct)) @ self.basis.T)[index]


def factor(forward: Forward, axes: slice, box: Box, nodes: Floats | None, free: Floats) -> Factor:
    """The factor at these nodes, or else over its part of the box, apart from `free` terms."""
    if nodes is None:
        scan = scan_box(forward, box.part(axes))
        # Between the points of a rough scan, columns could point anywhere.
        sample = _real(scan.columns) if scan.error < 1e-9 else np.eye(forward.size)
    else:
        sample = _real(forward.columns(_distinct(nodes[:, axes])[0]))
    if len(free):
        sample = sample - sample @ np.linalg.pinv(free) @ free
    left, values, _ = np.linalg.svd(sample.T, full_matrices=False)
    strengths = values / (values[0] or 1.0)
    rank = max(np.count_nonzero(strengths > _NEGLIGIBLE), 1)
    return Factor(forward, axes, np.ascontiguousarray(left.T[:rank]), strengths[:rank])


@dataclass(frozen=True)
class Factored(Forward):
    """Columns are coordinates in the products of the factors' bases that are `kept`.

    `only_own_terms` says that the baseline has no free terms but those that the bases leave out.
    """

    first: Factor
    second: Factor
    only_own_terms: bool

    @property
    def kept(self) -> Bools:
        products = np.outer(self.first.strengths, self.second.strengths)
        return products >= _NEGLIGIBLE * products[0, 0]

    def columns(self, nodes: Floats) -> Floats:
        return self.products(self.first.coordinates(nodes), self.second.coordinates(nodes))

    def products(self, left: Floats, right: Floats) -> Floats:
        """The columns of nodes at which the factors have these coordinates."""
        i, j = np.nonzero(self.kept)
        _checks.fits_in_memory(
            "the model's coordinates", 24.0 * len(left) * len(i), "use fewer nodes"
        )
        return left.take(i, axis=1) * right.take(j, axis=1)

    def mixture(self, nodes: Floats, weights: Floats, columns: Values) -> Floats:
        return ((self.first.values(nodes).T * weights) @ self.second.values(nodes)).ravel()

    def predict(self, t: Regressors, nodes: Floats, weights: Floats) -> Values:
        if len(t) != 2:
            raise ValueError("t must be a pair (t1, t2) for a separable model")
        left, right = (
            part.forward.values(np.asarray(times), nodes[:, part.axes])
            for part, times in zip((self.first, self.second), t, strict=True)
        )
        return np.tensordot(left * weights, right, (-1, -1))

    def names(self, count: int) -> tuple[str, ...]:
        split = self.first.axes.stop
        first, second = self.first.forward.names(split), self.second.forward.names(count - split)
        if set(first) & set(second):
            return (*(f"{name}1" for name in first), *(f"{name}2" for name in second))
        return first + second

    def reduction(self, whitener: Any) -> Reduction:
        kept, first, second = self.kept, self.first.basis, self.second.basis
        if whitener.uniform and self.only_own_terms:
            return Reduction(
                lambda columns: columns,
                lambda data: (first @ whitener(data).reshape(-1, *self.shape) @ second.T)[:, kept],
            )
        # Uneven weights, gaps and other terms mix the two axes.
        i, j = np.nonzero(kept)
        _checks.fits_in_memory("the whitened basis", 40.0 * len(i) * self.size, "use fewer data")
        basis = whitener((first[i, :, None] * second[j, None]).reshape(len(i), -1))
        return _triangular(basis, whitener)


def _triangular(basis: Floats, whitener: Any) -> Reduction:
    """By a QR factorisation of the rows. LAPACK's recursive one, with Q left implicit, is quick."""
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    rank = min(basis.shape)
    packed, blocks, _ = dgeqrt(min(rank, 64), basis.T, overwrite_a=True)
    r, q = np.triu(packed[:rank]), (packed[:, :rank], blocks)
    return Reduction(
        lambda columns: columns @ r.T,
        lambda data: dgemqrt(*q, whitener(data).T, trans="T")[0][:rank].T,
    )


def _distinct(nodes: Floats) -> tuple[Floats, Any]:
    if nodes.shape[1] > 1:
        return np.unique(nodes, axis=0, return_inverse=True)
    values, index = np.unique(nodes[:, 0], return_inverse=True)
    return values[:, None], index


def _real(columns: Values) -> Floats:
    if columns.dtype.kind == "c":
        raise TypeError("model must have real factors; write a complex product as a plain function")
    return columns
