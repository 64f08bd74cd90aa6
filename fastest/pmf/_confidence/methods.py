"""The methods that `Fit` and `Fits` inherit."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats
from fastest.pmf._confidence.axes import Axes
from fastest.pmf._confidence.balls import Balls, confidence_balls
from fastest.pmf._confidence.exchange import extremes
from fastest.pmf._confidence.integrands import Function, Steps
from fastest.pmf._confidence.space import Space, over_the_box, span
from fastest.pmf._fitting.estimate import estimate, in_phase
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.setup import Setup

if TYPE_CHECKING:
    from fastest.pmf._fitting.batch import Fits
    from fastest.pmf._fitting.result import Fit

_STEPS = 64  # Points of a band that share a lattice.
_MEANING = (
    "so the bounds are NaN. The model, the box, the noise or the moments may be wrong; if all are "
    "right, this happens by chance to fewer than {risk:.3g}% of curves, and a higher level helps"
)


class _Evidence(NamedTuple):
    """What the bounds on one curve share, whatever g and the level."""

    space: Space
    data: Values
    idle: float
    known: dict[float, Balls]

    def balls(self, level: float) -> Balls:
        if level not in self.known:
            self.known[level] = confidence_balls(self.space, self.data[None], level, self.idle)
        return self.known[level]


# Kept beside the fits, so that it does not travel in their pickles.
_EVIDENCE: "WeakKeyDictionary[FitBounds, _Evidence]" = WeakKeyDictionary()


class FitBounds:
    """Confidence bounds from one curve."""

    def interval(self, g: Callable[..., ArrayLike], level: float = 0.95) -> tuple[Any, Any]:
        """Strict confidence bounds on ∫ g dP.

        They are its least and greatest values over all measures on the box, with any free scale and
        baseline and within the known moments, that pass a χ² test against the data; an F test if
        sigma is estimated. For Gaussian noise they hold with at least this probability, for every
        true P in the box and for all g at once. A grid or smoothing does not change them.

        Parameters
        ----------
        g : callable
            Called as `g(*params)`, as by `Measure.expect`. It must be finite on the box, and may
            jump: `lambda x: (2 < x) & (x < 5)` gives the mass in a range.
        level : float

        Returns
        -------
        low, high : float, or ndarray if g has several values at each node

        Warns
        -----
        RuntimeWarning
            If no measure passes the test. The bounds are then NaN.
        """
        fit, level = cast("Fit", self), _checks.level(level)
        function, evidence = Function(g, Axes(fit._setup.box)), _evidence(fit)
        ends = extremes(evidence.space, evidence.balls(level), function)
        _warn_if_empty(ends, level)
        low, high = ends.reshape(2, *function.shape)
        return (low, high) if function.shape else (float(low), float(high))

    def cdf_band(self, x: ArrayLike, level: float = 0.95, axis: int = 0) -> tuple[Any, Any]:
        """Strict confidence bounds on P(θ ≤ x), which hold at all x at once.

        Each is the `interval` of a step, with the same guarantee and the same warning.

        Parameters
        ----------
        x : array_like
            Values of the parameter, in any order.
        level : float
        axis : int
            Which parameter θ is.

        Returns
        -------
        low, high : ndarray in the shape of x
        """
        fit, level, x = cast("Fit", self), _checks.level(level), _checks.floats("x", x)
        _checks.require("x", x, ~np.isnan(x), "a number")
        d = len(fit.log)
        if _checks.count("axis", axis, least=-d) >= d:
            raise ValueError(f"axis must be below {d}, the number of parameters, not {axis}")
        points, places = np.unique(x.ravel(), return_inverse=True)
        evidence = _evidence(fit)
        balls, ends = evidence.balls(level), np.empty((2, len(points)))
        for start in range(0, len(points), _STEPS):
            steps = Steps(points[start : start + _STEPS], int(axis) % d)
            ends[:, start : start + _STEPS] = extremes(evidence.space, balls, steps)[:, 0]
        _warn_if_empty(ends, level)
        # A CDF never falls, so each bound also serves the points on one side of it.
        low, high = np.maximum.accumulate(ends[0]), np.minimum.accumulate(ends[1, ::-1])[::-1]
        low, high = np.clip([low, high], 0.0, 1.0)[:, places].reshape(2, *x.shape)
        return low, high


class FitsBounds:
    """Confidence bounds from each of many curves."""

    def interval(self, g: Callable[..., ArrayLike], level: float = 0.95) -> tuple[Floats, Floats]:
        """`Fit.interval` for each curve, on the first axis.

        The bounds are NaN where a curve failed, and, with one warning, where no measure passes.
        """
        fits, level = cast("Fits", self), _checks.level(level)
        setup = fits._task.setup
        function, data = Function(g, Axes(setup.box)), setup.cut(fits._items[:, 0])
        if data.dtype.kind == "c" and not setup.is_complex:
            data = in_phase(data, cast(Any, fits.phase[:, None]))
        fitted = fits.errors == ""
        same_noise = fits._items.shape[1] == 1 and not setup.noise.follows_mean
        alike = fitted & ~np.isnan(data).any(axis=1) & same_noise
        ends = np.full((2, len(fits), len(function)), np.nan)
        if alike.any():
            space = span(over_the_box(setup).system(None, setup.noise.spread()))
            ends[:, alike] = extremes(space, confidence_balls(space, data[alike], level), function)
        for k in np.flatnonzero(fitted & ~alike):
            evidence = _evidence(fits[int(k)])
            ends[:, k] = extremes(evidence.space, evidence.balls(level), function)[:, 0]
        if len(empty := np.flatnonzero(fitted & np.isnan(ends).any(axis=(0, 2)))):
            which = f"{len(empty)} of {len(fits)} curves (the first is {empty[0]})"
            _warn(which, level, stacklevel=3)
        low, high = ends.reshape(2, len(fits), *function.shape)
        return low, high


def _evidence(fit: "Fit") -> _Evidence:
    if fit not in _EVIDENCE:
        setup = over_the_box(fit._setup)
        data = setup.cut(fit.v)
        mean = setup.cut(_best_curve(fit, setup)) if setup.noise.follows_mean else data
        observed = ~np.isnan(data)
        system = setup.system(None if observed.all() else observed, setup.noise.spread(data, mean))
        _EVIDENCE[fit] = _Evidence(span(system), data, setup.noise.idle(data, mean), {})
    return _EVIDENCE[fit]


def _best_curve(fit: "Fit", setup: Setup) -> Values:
    """That of adaptive nodes, so that the variances owe nothing to a grid or to smoothing."""
    from fastest.pmf._fitting.result import assemble  # It builds on this module.

    if setup is not fit._setup:
        fit = assemble(setup, fit.v, estimate(setup, setup.cut(fit.v)[None]))
    return fit._fitted


def _warn_if_empty(ends: Floats, level: float) -> None:
    if np.isnan(ends).any():
        ends[:] = np.nan
        _warn("these data", level, stacklevel=4)


def _warn(data: str, level: float, stacklevel: int) -> None:
    meaning = _MEANING.format(risk=100 * (1 - level))
    message = f"no measure on the box explains {data} at the level {level:g}, {meaning}"
    warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)
