"""A very long curve's columns, as a few hundred coordinates.

Over a short stretch of t, all of a model's columns are combinations of a few shapes. So the curve
is cut into stretches, each with its own orthonormal shapes, which together take the memory of about
ten columns. They are found from random mixtures of the columns (Halko, Martinsson and Tropp 2011).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastest._types import TINY, Bools, Floats, Ints, Values
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.scan import SPANNED, scan_box
from fastest.pmf._problem.whitening import Whitener
from fastest.pmf.models._forward import Forward, Reduction

_LONG = 1 << 16  # Values in a curve. The whole columns of a shorter one are small and quick enough.
_VALUES_AT_ONCE = 1 << 22  # In one call of the model
_LONGEST_STRETCH = 1 << 15  # This bounds the memory of a factorisation.
# A stretch is halved if so many mixtures show more shapes than this, since they may miss some.
_MIXTURES, _MOST_SHAPES = 16, 12
_NEGLIGIBLE = 1e-13  # Of a stretch's strongest shape. Less is rounding error.
_WORTHWHILE = 16  # There must be this many values for each coordinate.
_MOST_POINTS = 513  # A model that a scan of so many does not resolve keeps its whole columns.


class Stretch(NamedTuple):
    """Which values it has, in the order of t; which `coordinates`; and a row for each shape."""

    values: slice
    coordinates: slice
    shapes: Floats


@dataclass(frozen=True, eq=False)
class Condensed(Forward):
    """The `stretches` span the model's columns and the baseline's free `terms`."""

    order: Ints | slice
    stretches: list[Stretch]
    terms: Floats

    reduced: ClassVar[bool] = True

    @property
    def width(self) -> int:
        return self.stretches[-1].coordinates.stop

    def columns(self, nodes: Floats) -> Floats:
        whole = super().columns
        return np.concatenate([self.coordinates(whole(some)) for some in _calls(nodes, self.seen)])

    def coordinates(self, values: Values) -> Floats:
        """Of rows of flat values."""
        ordered = values[:, self.order]
        return np.hstack([ordered[:, one.values] @ one.shapes.T for one in self.stretches])

    def mixtures(self, nodes: Floats, weights: Floats, columns: Values, starts: Ints) -> Floats:
        return self._expanded(super().mixtures(nodes, weights, columns, starts))

    def peaks(self, columns: Values, whitener: Whitener) -> Floats:
        """The greatest whitened value of each."""
        return np.array([np.abs(whitener(self._expanded(one[None]))).max() for one in columns])

    def reduction(self, whitening: Any) -> Reduction:
        weighted = _Weighted(self, whitening)
        return Reduction(weighted.columns, weighted.targets)

    def _expanded(self, coordinates: Values) -> Floats:
        values = np.empty((len(coordinates), self.seen.size))
        values[:, self.order] = np.hstack(
            [coordinates[:, one.coordinates] @ one.shapes for one in self.stretches]
        )
        return values


class _Weighted:
    """By a QR factorisation of each stretch's weighted shapes. Q is too large to be kept."""

    def __init__(self, forward: Condensed, whitener: Whitener) -> None:
        self._forward, self._whitener = forward, whitener
        self._observed = slice(None) if whitener.observed is None else whitener.observed

    def columns(self, coordinates: Values) -> Floats:
        return self._without_terms(self._times_r(coordinates))

    def targets(self, data: Values) -> Floats:
        white = self._ordered(self._whitener(data))
        if self._whitener.uniform:
            return np.hstack(
                [white[:, one.values] @ one.shapes.T for one in self._forward.stretches]
            )
        return np.hstack(
            [white[:, one.values] @ np.linalg.qr(shapes)[0] for one, shapes in self._shapes()]
        )

    def _times_r(self, coordinates: Values) -> Floats:
        if self._whitener.uniform:
            return coordinates
        return np.hstack([coordinates[:, own] @ r.T for own, r in self._triangles])

    @cached_property
    def _triangles(self) -> list[tuple[slice, Any]]:
        return [(one.coordinates, np.linalg.qr(shapes, "r")) for one, shapes in self._shapes()]

    @cached_property
    def _without_terms(self) -> Whitener:
        terms = self._forward.coordinates(self._forward.terms)
        return Whitener(None, None, self._times_r(terms))

    def _shapes(self) -> Iterator[tuple[Stretch, Floats]]:
        (weights,) = self._ordered(self._whitener.weigh(np.ones((1, self._forward.seen.size))))
        return ((one, (one.shapes * weights[one.values]).T) for one in self._forward.stretches)

    def _ordered(self, observed: Floats) -> Floats:
        """With 0 for the other values."""
        values = np.zeros((len(observed), self._forward.seen.size))
        values[:, self._observed] = observed
        return values[:, self._forward.order]


def condensed(forward: Forward, data: DataSet, domain: Domain) -> Forward:
    """The same `forward` if the curve is short, or the model complex or not smooth enough."""
    if data.seen.size < _LONG or forward.reduced or data.noise.covariance is not None:
        return forward
    if (mixtures := _mixtures(forward, data, domain)) is None:
        return forward
    order = _order(data)
    if (stretches := _stretches(mixtures, order)) is None:
        return forward
    return Condensed(**vars(forward), order=order, stretches=stretches, terms=_terms(data))


def _mixtures(forward: Forward, data: DataSet, domain: Domain) -> Floats | None:
    """Random ones of the free terms, and of scaled columns that span all those of the domain."""
    nodes, size = domain.nodes, data.seen.size
    if nodes is not None and len(nodes) <= 2 * _MIXTURES:
        return None
    if nodes is None and (len(domain.log) > 1 or data.model.accuracy):
        return None  # No scan of these is accurate enough.
    any_node = domain.box.nodes(np.zeros((1, 1))) if nodes is None else nodes[:1]
    if "c" in (data.baseline.terms.dtype.kind, forward.columns(any_node).dtype.kind):
        return None
    rng = np.random.default_rng(0)
    mixtures, probe = np.zeros((_MIXTURES, size)), rng.standard_normal((size, 1))

    def add(columns: Floats) -> Floats:
        peaks = np.maximum(columns.max(axis=1), -columns.min(axis=1))
        shares = rng.standard_normal((_MIXTURES, len(columns))) / (peaks + TINY)
        for part in _pieces(size):
            mixtures[:, part] += shares @ columns[:, part]
        return columns @ probe

    def probed(nodes: Floats) -> Floats:
        return np.concatenate([add(forward.columns(some)) for some in _calls(nodes, data.seen)])

    add(_terms(data))
    if nodes is not None:
        probed(nodes)
    elif scan_box(probed, domain.box, most=_MOST_POINTS).error >= SPANNED:
        return None
    return mixtures


def _stretches(mixtures: Floats, order: Ints | slice) -> list[Stretch] | None:
    for row in mixtures:
        row[:] = row[order]
    size, width, found = mixtures.shape[1], 0, []
    waiting = _pieces(size)[::-1]
    while waiting:
        part = waiting.pop()
        shapes, strengths, _ = np.linalg.svd(mixtures[:, part].T, full_matrices=False)
        rank = int(np.count_nonzero(strengths > _NEGLIGIBLE * strengths[0] + TINY))
        if rank > _MOST_SHAPES:
            middle = (part.start + part.stop) // 2
            waiting += [slice(middle, part.stop), slice(part.start, middle)]
            continue
        found.append(Stretch(part, slice(width, width + rank), shapes[:, :rank].T.copy()))
        width += rank
        if _WORTHWHILE * width > size:
            return None
    return found if width else None


def _terms(data: DataSet) -> Floats:
    """With 0 where no value was seen, as in the columns."""
    return data.baseline.terms * data.seen.ravel()


def _order(data: DataSet) -> Ints | slice:
    t = data.times
    if isinstance(t, tuple) or t.shape != data.seen.shape or (np.diff(t) >= 0).all():
        return slice(None)
    return np.argsort(t, axis=None, kind="stable")


def _pieces(size: int) -> list[slice]:
    starts = range(0, size, _LONGEST_STRETCH)
    return [slice(start, min(start + _LONGEST_STRETCH, size)) for start in starts]


def _calls(nodes: Floats, seen: Bools) -> list[Floats]:
    count = max(_VALUES_AT_ONCE // seen.size, 1)
    return np.split(nodes, range(count, len(nodes), count))
