"""Data whose signs are not the model's: ε″ > 0 for `debye`, and magnitudes for `recovery`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fastest
from fastest._cli.fit.curves import Curve

# Other signs are taken if they fit this many times better, in the sum of squares, and the file's
# own miss by more than this share of their range. Less may be chance, with few points.
_LEAST_GAIN, _LEAST_MISFIT = 4.0, 0.01

_NOTES = {
    "debye": "the imaginary part was negated: it has the other sign convention, as a loss ε'' has",
    "recovery": "the data are magnitudes, so those before the null were negated",
}


def with_right_signs(model: Callable[..., Any], name: str, curves: list[Curve]) -> list[Curve]:
    """The curves must share their t. `name` is the model's."""
    if name not in _NOTES or curves[0].t.ndim > 1:
        return curves
    others = [_conjugate(c) if name == "debye" else _polarities(c) for c in curves]
    trials = [v for c, found in zip(curves, others, strict=True) if found for v in (c.v, *found)]
    if not trials:
        return curves
    fits = fastest.pmf.fit_many(model, curves[0].t, trials, progress=False)
    squares, chosen = iter(np.nan_to_num(fits.rss, nan=np.inf)), []
    for curve, found in zip(curves, others, strict=True):
        if found:
            own, *theirs = (next(squares) for _ in range(len(found) + 1))
            span = np.nanmax(curve.v.real) - np.nanmin(curve.v.real)
            tolerated = len(curve.v) * (_LEAST_MISFIT * span) ** 2
            if own > max(_LEAST_GAIN * min(theirs), tolerated):
                notes = (*curve.notes, _NOTES[name])
                curve = replace(curve, v=found[np.argmin(theirs)], notes=notes)
        chosen.append(curve)
    return chosen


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
