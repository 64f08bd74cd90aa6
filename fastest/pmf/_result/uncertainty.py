"""Strict confidence bounds, as methods of the results."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats, Ints
from fastest.pmf._confidence.evidence import Evidence, warn_of_rejection
from fastest.pmf._confidence.integrands import Function
from fastest.pmf._confidence.space import span
from fastest.pmf._estimate.chunks import collected, fit_batch
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimate import estimate
from fastest.pmf._problem.least_squares import LeastSquares, weighting
from fastest.pmf._result.outcome import Outcome


class BoundsOfOne:
    _outcome: Outcome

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
            If the data reject the model. The bounds are then NaN, unless the fit is adequate and
            sigma is estimated: its misfit then counts as noise.
        """
        level, function = _checks.level(level), Function(g, self._outcome.problem.domain.box)
        low, high = (evidence := self._checked_evidence()).interval(function, level)[:, 0]
        warn_of_rejection(low[None], evidence.balls(level).strained, level)
        return (low, high) if function.shape else (float(low), float(high))

    def cdf_band(self, x: ArrayLike, level: float = 0.95, axis: int | str = 0) -> tuple[Any, Any]:
        """Strict confidence bounds on P(θ ≤ x), which hold at all x at once.

        Each is the `interval` of a step, with the same guarantee and the same warning.

        Parameters
        ----------
        x : array_like
            Values of the parameter, in any order.
        level : float
        axis : int or str
            Which parameter θ is: its index or its name.

        Returns
        -------
        low, high : ndarray in the shape of x
        """
        level, x = _checks.level(level), _checks.floats("x", x)
        _checks.require("x", x, ~np.isnan(x), "a number")
        names = self._outcome.problem.domain.names
        axis = _checks.axis(axis, len(names), names)
        low, high = (evidence := self._checked_evidence()).band(x, axis, level)
        warn_of_rejection(low[None], evidence.balls(level).strained, level)
        return low, high

    def _checked_evidence(self) -> Evidence:
        self._outcome.require_same_functions(sampled="_evidence" in vars(self))
        return self._evidence

    @cached_property
    def _evidence(self) -> Evidence:
        return evidence_of(self._outcome)


class BoundsOfMany:
    _outcome: Outcome
    _shaped: Callable[[Any], Any]

    def interval(self, g: Callable[..., ArrayLike], level: float = 0.95) -> tuple[Floats, Floats]:
        """`Fit.interval` for each curve, on the first axis, with its warnings once for all.

        The bounds are also NaN where a curve failed.
        """
        outcome, level = self._outcome, _checks.level(level)
        function = Function(g, outcome.shared.domain.box)
        outcome.require_same_functions()
        ends, strained = np.zeros((2, len(outcome), *function.shape)), np.zeros(len(outcome), bool)
        for group in _groups(outcome):
            evidence = evidence_of(outcome.take(group))
            ends[:, group] = evidence.interval(function, level)
            strained[group] = evidence.balls(level).strained
        warn_of_rejection(ends[0], strained, level)
        ends[:, outcome.estimates.sizes == 0] = np.nan
        return self._shaped(ends[0]), self._shaped(ends[1])


def _groups(outcome: Outcome) -> Iterator[Ints]:
    """The fitted curves, in groups that have the same gaps and the same noise."""
    problem, fitted = outcome.shared, outcome.estimates.sizes > 0
    alike = fitted & ~outcome.curves.have_own_gaps(problem)
    if outcome.curves.sigma is not None or problem.has_own_weights:
        alike[:] = False
    if alike.any():
        yield np.flatnonzero(alike)
    yield from np.flatnonzero(fitted & ~alike)[:, None]


def evidence_of(outcome: Outcome) -> Evidence:
    """That of the adaptive fits of one group, so that bounds owe nothing to a grid or smoothing."""
    if (problem := outcome.problem.over_the_box()) is not outcome.problem:
        curves = Curves(outcome.curves.values)
        if len(outcome) == 1:
            found = estimate(problem, curves.values)
        else:
            found = collected(fit_batch(problem, curves, workers=1, progress=False))
        outcome = Outcome(problem, curves, found)
    found, values = outcome.estimates, outcome.values
    means = outcome.means() if problem.has_own_weights else [own[0] for own in values]
    sets = [
        (data, v[0], mean.ravel())
        for data, v, mean in zip(problem.sets, values, means, strict=True)
    ]
    space = span(LeastSquares(problem, problem.sample, [weighting(*one) for one in sets]))
    mixtures = found.integrals(space.evaluated(found.nodes))
    scales = np.where(found.adequate.all(axis=1), found.scale[:, 0], np.nan)
    idle = sum(data.noise.idle(v, mean) for data, v, mean in sets)
    return Evidence(space, values, mixtures, scales, idle)
