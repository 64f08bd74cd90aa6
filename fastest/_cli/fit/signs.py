"""Data whose signs are not the model's: ε″ > 0 for `debye`, and magnitudes for `recovery`."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fastest
from fastest._cli.fit.curve import Curve
from fastest._types import Floats

# Other signs are taken if they fit this many times better, in the sum of squares, and the file's
# own miss by more than this share of their range. Less may be chance, with few points.
_LEAST_GAIN, _LEAST_MISFIT = 4.0, 0.01
_NEAR_NULL = 0.1  # Share of the range, below which a value's sign is not worth a warning

_CHANGED = {
    "debye": "the imaginary part was negated: it has the other sign convention, as a loss ε'' has",
    "recovery": "the data are magnitudes, so those before the null were negated",
}
_UNDECIDED = (
    "no value is negative, and the data fit as well with the first negated. If they are magnitudes "
    "and that one lies before the null, negate it in the file"
)


def with_right_signs(model: Callable[..., Any], name: str, curves: list[Curve]) -> list[Curve]:
    """The curves must share their t and t0. `name` is the model's."""
    if name not in _CHANGED or curves[0].t.ndim > 1:
        return curves
    others = [_conjugate(c) if name == "debye" else _polarities(c) for c in curves]
    trials = [[c.v, *found] if found else [] for c, found in zip(curves, others, strict=True)]
    if not any(trials):
        return curves
    t0 = curves[0].t0 or 0.0  # Whether to ask for it is left to the fit itself.
    fits = fastest.pmf.fit_many(model, curves[0].t, [*chain(*trials)], t0=t0, progress=False)
    squares = np.split(np.nan_to_num(fits.rss, nan=np.inf), np.cumsum([*map(len, trials)]))
    return [_best(name, *each) for each in zip(curves, trials, squares[:-1], strict=True)]


def _best(name: str, curve: Curve, trials: list[NDArray[Any]], squares: Floats) -> Curve:
    """The first trial has the file's own signs."""
    if not trials:
        return curve
    span, other = np.nanmax(curve.v.real) - np.nanmin(curve.v.real), 1 + squares[1:].argmin()
    tolerated = len(curve.v) * (_LEAST_MISFIT * span) ** 2
    if squares[0] > max(_LEAST_GAIN * squares[other], tolerated):
        return replace(curve, v=trials[other], notes=(*curve.notes, _CHANGED[name]))
    fits_as_well = squares[other] < max(squares[0], tolerated)
    if name == "recovery" and fits_as_well and np.nanmin(trials[other]) < -_NEAR_NULL * span:
        return replace(curve, notes=(*curve.notes, _UNDECIDED))
    return curve


def _conjugate(curve: Curve) -> list[NDArray[Any]]:
    """At high frequencies, inductance makes the imaginary part positive in either convention."""
    slow = curve.v.imag[curve.t <= np.median(curve.t)]
    return [curve.v.conj()] if np.nansum(slow) > 0 else []


def _polarities(curve: Curve) -> list[NDArray[Any]]:
    """The least magnitude may lie on either side of the null."""
    if np.iscomplexobj(curve.v) or (curve.v < 0).any() or np.isnan(curve.v).all():
        return []
    t, null = curve.t, curve.t[np.nanargmin(curve.v)]
    return [np.where(early, -curve.v, curve.v) for early in (t < null, t <= null) if early.any()]
