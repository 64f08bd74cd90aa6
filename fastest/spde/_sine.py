"""The heat model's basis √(2/π) sin kx on [0, π]: functions and fields to modes, and back."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks
from fastest._types import Floats

_NORM = math.sqrt(2 / math.pi)
_GAUSS_POINTS, _FEWEST_PANELS = 12, 1024
_NOISE_MARGIN = 300  # A mode is used while it is this many times the field's noise.
_FEWEST_FLIPS = 2
_BASIS_BLOCK, _FEWEST_POINTS = 2**22, 8


def project(function: Callable[[Any], ArrayLike], count: int) -> Floats:
    """The first coefficients of a function, by Gauss–Legendre rules on equal panels.

    Each Gauss point repeats from panel to panel, so its sum over the panels is one FFT.
    """
    panels = max(_FEWEST_PANELS, 1 << count.bit_length())
    width, k = math.pi / panels, np.arange(1, count + 1)
    coefficients, size = np.zeros(count), 0.0
    for point, weight in _gauss_rule():
        offset = width * (point + 1) / 2
        values = _evaluate(function, np.arange(panels) * width + offset) * (weight * width / 2)
        coefficients -= (np.fft.rfft(values, 2 * panels)[k] * np.exp(-1j * k * offset)).imag
        size += np.abs(values).sum()
    coefficients[np.abs(coefficients) < 16 * np.finfo(float).eps * size] = 0.0
    return _NORM * coefficients


def synthesise(modes: Floats, x: Floats) -> Floats:
    """The field (n, x.size) of modes (N, n)."""
    field, k = np.empty((modes.shape[1], x.size)), np.arange(1.0, len(modes) + 1)
    block = max(_FEWEST_POINTS, _BASIS_BLOCK // k.size)
    for first in range(0, x.size, block):
        points = slice(first, first + block)
        np.matmul(modes.T, _NORM * np.sin(np.outer(k, x[points])), out=field[:, points])
    return field


def analyse(x: Floats, field: NDArray[Any]) -> Floats:
    """The modes (N, n) of a field (n, x.size), each zero from the time it meets the floor."""
    from scipy.fft import dst

    inner, kind, spacing = _sine_grid(x)
    values = field[:, inner].astype(np.float64, copy=False).T
    modes = dst(values, type=kind, axis=0)
    modes *= _NORM * spacing / 2
    if kind == 2:
        modes[-1] /= 2  # On cell centres the last sine is ±1, with twice the usual norm.
    precision, size = _precision(field), np.maximum(values.max(axis=0), -values.min(axis=0))
    rounding = size * float(precision.eps) + float(precision.tiny)
    modes[:, np.isnan(rounding)] = np.nan
    # At ε^(2/3) of the field's size, a mode still has a third of its digits.
    floor = np.maximum(rounding / float(precision.eps) ** (1 / 3), _NOISE_MARGIN * _noise(modes))
    modes[np.logical_or.accumulate((-floor < modes) & (modes < floor), axis=1)] = 0.0
    return modes


@cache
def _gauss_rule() -> Floats:
    """A row of (point, weight) for each point."""
    return np.transpose(np.polynomial.legendre.leggauss(_GAUSS_POINTS))


def _precision(field: NDArray[Any]) -> "np.finfo[Any]":
    """Of the field's dtype, or float32's if its values were converted from that."""
    with np.errstate(over="ignore", under="ignore"):
        # The first row usually settles it.
        single = not any(
            (abs(part.astype(np.float32) - part) > 0).any() for part in (field[0], field)
        )
    return np.finfo(np.float16 if field.dtype == np.float16 else np.float32 if single else float)


def _noise(modes: Floats) -> Floats:
    """The size of the field's own errors at each time, as from a file with few digits.

    No true mode changes sign, so those that just have, if there are several, are made of errors.
    Their median is taken, since errors may cancel. Other times take it from their neighbours.
    """
    seen = np.flatnonzero(~np.isnan(modes[0]))
    positive, negative = (modes > 0).take(seen, axis=1), (modes < 0).take(seen, axis=1)
    flipped = positive[:, 1:] & negative[:, :-1] | negative[:, 1:] & positive[:, :-1]
    counts = flipped.sum(axis=0)
    known = np.flatnonzero(counts >= _FEWEST_FLIPS)
    if not known.size:
        return np.zeros(modes.shape[1])
    sizes = np.sort(np.abs(modes.T[seen[known + 1]]) * flipped.T[known], axis=1)
    medians = sizes[np.arange(known.size), -((counts[known] + 1) // 2)]
    return np.exp(np.interp(np.arange(modes.shape[1]), seen[known + 1], np.log(medians)))


def _sine_grid(x: Floats) -> tuple[slice, int, float]:
    """The points of x inside (0, π), the type of their sine transform, and their spacing."""
    spacing = (x[-1] - x[0]) / max(x.size - 1, 1)
    slack = spacing / 100
    inner = slice(int(abs(x[0]) < slack), x.size - int(abs(x[-1] - math.pi) < slack))
    count = x[inner].size
    for kind, first, cells in ((1, 1.0, count + 1), (2, 0.5, count)):
        if count and np.allclose(x[inner], (np.arange(count) + first) * math.pi / cells, 0, slack):
            return inner, kind, math.pi / cells
    raise ValueError(
        "x must be an even grid over [0, π], with or without its ends, or the centres of equal "
        f"cells; this one has {x.size} points from {x[0]:g} to {x[-1]:g}. Rescale another "
        "interval to [0, π], and interpolate an uneven grid"
    )


def _evaluate(function: Callable[[Any], ArrayLike], x: Floats) -> Floats:
    try:
        values = function(x)
    except (TypeError, ValueError):  # Written for one number, with `math` or an `if`
        values = np.array([function(point) for point in x.tolist()])
    values = _checks.floats("u0(x)", values)
    if values.shape not in ((), x.shape):
        raise ValueError(f"u0(x) must have the shape of x, {x.shape}, not {values.shape}")
    values = np.broadcast_to(values, x.shape)
    if not (finite := np.isfinite(values)).all():
        raise ValueError(
            f"u0(x) must be finite on (0, π), but is not at x = {x[finite.argmin()]:g}"
        )
    return values
