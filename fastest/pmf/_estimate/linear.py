"""The fit for given weights: the measure, the scale and the free terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Values
from fastest.pmf._estimate.atoms import Atoms
from fastest.pmf._estimate.density import Density
from fastest.pmf._estimate.estimator import Estimator, Mixtures
from fastest.pmf._estimate.grid import Grid
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.problem import Problem

POOR = 0.5  # A fit that leaves this share of the squares may have data of the wrong sign.


class NoMixtureError(ValueError):
    """The data lie on the wrong side of all the mixtures."""


class LinearFit(NamedTuple):
    """The lists have an array for each set, with a row for each curve."""

    least_squares: LeastSquares
    mixtures: Mixtures
    units: Floats  # Of each curve's weights.
    curves: Sequence[Values]
    coefficients: list[Floats]
    means: list[Values]
    residuals: list[Floats]  # Whitened, but not divided by the set's level.
    squares: Floats  # Of all the whitened residuals, for each curve.


def estimator_for(problem: Problem) -> type[Estimator]:
    if problem.smoothing is not None:
        return Density
    return Atoms if problem.domain.nodes is None else Grid


def linear_fit(
    estimator: Estimator, curves: Sequence[Values], earlier: Mixtures | None = None
) -> LinearFit:
    least_squares = estimator.least_squares
    if min(rows.whitener.freedom for rows in least_squares.blocks) < 1:
        raise ValueError("v must have more values than the baseline has free terms")
    targets, sample = least_squares.targets(curves), least_squares.sample
    found, totals = estimator.solve(targets, earlier), np.vecdot(targets.values, targets.values)
    for k in np.flatnonzero(found.sizes == 0):
        _require_right_sign(estimator, targets.values[k], totals[k])
        raise NoMixtureError(
            "v has no signal that a mixture with a positive scale could fit; "
            "check its sign, the bounds and the baseline"
        )
    amplitudes = found.weights * targets.units.repeat(found.sizes)
    fit = LinearFit(least_squares, found, targets.units, curves, [], [], [], np.zeros(len(totals)))
    for rows, forward, raw, values in zip(
        least_squares.blocks, sample.forwards, sample.split(found.raw), curves, strict=True
    ):
        mean = forward.mixtures(found.nodes, rows.weighting.ratio * amplitudes, raw, found.starts)
        baseline, coefficients = rows.data.baseline, np.empty((len(values), 0))
        working = values - rows.weighting.bias
        if baseline.count:
            coefficients = rows.whitener.coefficients(working - mean)
        if baseline.count or baseline.offset:
            mean += baseline.values(coefficients)
        residuals = rows.whitener.weigh(working - mean)
        fit.coefficients.append(coefficients)
        fit.means.append(mean)
        fit.residuals.append(residuals)
        fit.squares[:] += np.vecdot(residuals, residuals) / rows.weighting.level**2
    left = fit.squares / targets.units / targets.units - targets.outside
    for k in np.flatnonzero(left > POOR * totals):
        _require_right_sign(estimator, targets.values[k], left[k])
    return fit


def _require_right_sign(estimator: Estimator, target: Floats, left: float) -> None:
    """For a fit that has `left` much of the target's squares."""
    total = float(target @ target)
    if total and (flipped := estimator.rough_objective(-target)) < POOR * min(left, total):
        raise NoMixtureError(
            f"v has the wrong sign for this model: a mixture explains {1 - flipped / total:.0%} of "
            f"the squares of −v, and {max(1 - left / total, 0):.0%} of those of v; negate v, or "
            "give its imaginary part too if the signal is not phased"
        )
