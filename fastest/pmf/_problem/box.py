"""The box of parameter values, and its map from the unit cube."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastest import _checks
from fastest._types import Floats, Ints
from fastest.pmf.models._model import Range

_AT_END = 1e-14  # A point this near the end of the unit interval is there but for rounding.
_ON_FACE = 1e-9  # Of a side, or of the bound itself on a log axis. Solvers stop about this short.
# A crowded axis is linear but for its first ninth, over which it is geometric through 16 e-folds.
_LINEAR_FOLDS, _GEOMETRIC_FOLDS = 128, 16
CROWDED_PART = 1 + _LINEAR_FOLDS // _GEOMETRIC_FOLDS  # One in so many of its values is there.


class Box(NamedTuple):
    """One (low, high) pair and one flag for each parameter."""

    bounds: tuple[Range, ...]
    log: tuple[bool, ...]

    def nodes(self, points: Floats) -> Floats:
        """The parameter values at points of the unit cube, both (M, d). The faces map exactly."""
        nodes = np.empty(points.shape)
        for axis, (low, high) in enumerate(self.bounds):
            share = points[:, axis]
            if self.log[axis]:
                values = low * np.exp(share * (math.log(high) - math.log(low)))
            else:
                values = low + share * (high - low)
            values[share > 1 - _AT_END] = high
            np.minimum(values, high, out=nodes[:, axis])
        return nodes

    def faces(self, nodes: Floats) -> Ints:
        """On how many faces each node lies, to rounding. A flat side is no face."""
        found = np.zeros(len(nodes), np.int64)
        for values, (low, high), log in zip(nodes.T, self.bounds, self.log, strict=True):
            if low < high:
                below, above = (low, high) if log else (high - low, high - low)
                found += (values <= low + _ON_FACE * below) | (values >= high - _ON_FACE * above)
        return found

    def part(self, axes: slice) -> "Box":
        return Box(self.bounds[axes], self.log[axes])


class Axes:
    """Moves nodes by shares of the box's sides, without rounding the coordinates that stay."""

    def __init__(self, box: Box) -> None:
        self.log = np.array(box.log)
        self.low, self.high = np.array(box.bounds).T
        self._origin = self._scaled(self.low)
        self._sides = self._scaled(self.high) - self._origin

    def points(self, nodes: Floats) -> Floats:
        """Where the nodes lie in the unit cube."""
        return (self._scaled(nodes) - self._origin) / np.where(self._sides > 0, self._sides, 1.0)

    def moved(self, nodes: Floats, shares: Floats) -> Floats:
        """The nodes after these steps in the unit cube, which end at its faces."""
        steps = shares * self._sides
        moved = np.where(self.log, nodes * np.exp(steps * self.log), nodes + steps)
        return np.minimum(np.maximum(moved, self.low), self.high)

    def _scaled(self, nodes: Floats) -> Floats:
        return np.log(nodes, out=nodes.copy(), where=self.log)


@lru_cache(maxsize=32)
def axis_values(box: Box, axis: int, count: int, crowded: bool = False) -> Floats:
    """Regular values of one parameter. A linear axis may be `crowded` towards its low end."""
    shares = lattice([count])
    if crowded and not box.log[axis]:
        folds = (_LINEAR_FOLDS + _GEOMETRIC_FOLDS) * shares[1:] - _GEOMETRIC_FOLDS
        shares[1:] = np.logaddexp(0, folds) / _LINEAR_FOLDS
    values = box.part(slice(axis, axis + 1)).nodes(shares)[:, 0]
    values.flags.writeable = False
    return values


def product(lines: Sequence[Floats]) -> Floats:
    """All combinations of the parameters' values, (M, d), the last axis running fastest."""
    nodes = np.empty((*map(len, lines), len(lines)))
    for axis, line in enumerate(lines):
        nodes[..., axis] = line.reshape(-1, *[1] * (len(lines) - 1 - axis))
    return nodes.reshape(-1, len(lines))


def lattice(counts: Sequence[int] | Ints) -> Floats:
    """Regular points of the unit cube, from face to face."""
    return product([np.arange(n) / (n - 1) if n > 1 else np.full(1, 0.5) for n in counts])


def checked_bounds(bounds: Any) -> tuple[Range, ...]:
    array = _checks.finite("bounds", bounds)
    if array.ndim not in (1, 2) or array.shape[-1] != 2 or not array.size:
        raise ValueError(
            "bounds must be one (low, high) pair, or one pair for each parameter; "
            f"it has shape {array.shape}"
        )
    pairs = tuple((low, high) for low, high in array.reshape(-1, 2).tolist())
    for low, high in pairs:
        if not 0 < high - low < math.inf:
            raise ValueError(f"bounds must have low < high, not ({low:g}, {high:g})")
    return pairs


def checked_box(bounds: tuple[Range, ...], log: Any) -> Box:
    flags = per_parameter("log", log, len(bounds))
    for (low, high), flag in zip(bounds, flags, strict=True):
        if not isinstance(flag, int | np.bool_):
            raise TypeError(f"log must be True or False, not {flag!r}")
        if flag and low <= 0:
            raise ValueError(
                f"bounds must be positive on a log axis, not ({low:g}, {high:g}); "
                "raise them, or pass `log=False`"
            )
    return Box(bounds, tuple(map(bool, flags)))


def per_parameter(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """An option that is given once, or once for each parameter."""
    if not isinstance(value, tuple | list) and not getattr(value, "ndim", 0):
        return (value,) * count
    if len(value) != count:
        raise ValueError(
            f"{name} must be one value, or one for each of the {count} parameters; "
            f"it has {len(value)}"
        )
    return tuple(value)
