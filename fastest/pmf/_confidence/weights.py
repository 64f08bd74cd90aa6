"""The weights of a set's rows in the bounds, which need not be those of its fit."""

from dataclasses import replace

import numpy as np

from fastest._types import TINY, Bools, Floats, Values
from fastest.pmf._problem.least_squares import LeastSquares, Weighting
from fastest.pmf._problem.variance import FEW, UNEVEN, unevenness, variance_function

_UNEVEN_AMONG_FEW = 1.7  # A lower score, since bounds miss mostly where the test has missed.
# Among so many values, a slight misfit of the strongest passes for uneven noise. But they also show
# its power of the signal, which is then lower than this. That of real noise is at least ½.
_MANY, _LEAST_POWER = 500, 0.3
# Rows with next to no noise would take up all the directions. So a mean counts as at least the
# first share of its greatest value, or the second if it falls below the third anywhere.
_LEAST_MEAN, _LEAST_IF_VANISHED, _VANISHED = 1e-5, 1e-2, 1e-9
# Leverages are those of a typical fit with so many parameters, from so many of the columns.
# As they are rough, no residual is taken to have lost more than this share of its variance.
_PARAMETERS, _COLUMNS, _MOST_LEVERAGE = 3, 16, 0.6


def is_uneven(least_squares: LeastSquares, k: int, values: Values, means: Values) -> Bools:
    """For each curve, whether set k's noise, of which the user said nothing, follows the signal."""
    rows = least_squares.blocks[k]
    if not rows.data.noise.is_unstated:
        return np.zeros(len(values), bool)
    discounts = rows.weighting.spread  # Of outliers, in a robust fit
    residuals = values - means if discounts is None else (values - means) / discounts
    scores = unevenness(residuals / np.sqrt(1 - _leverages(least_squares, k)), means)
    uneven = scores > (_UNEVEN_AMONG_FEW if rows.whitener.freedom < FEW else UNEVEN)
    if rows.whitener.freedom >= _MANY:
        for j in np.flatnonzero(uneven):
            uneven[j] = variance_function(residuals[j], means[j]).gamma >= _LEAST_POWER
    return uneven


def weights_for_bounds(
    least_squares: LeastSquares, k: int, values: Values, mean: Values, uneven: bool
) -> tuple[Weighting, Floats]:
    """For set k of one curve. Also the variance of each whitened row over σ², which is at most 1.

    A weight that overstates the noise keeps the guarantee, if the estimate of σ allows for it.
    """
    rows = least_squares.blocks[k]
    noise, weighting, variances = rows.data.noise, rows.weighting, np.ones(len(values))
    if uneven or noise.follows_mean:
        law, unit = noise.law(values, mean), 1.0
        if uneven:
            residuals = (values - mean) / law.inflation
            function = variance_function(residuals, mean, _leverages(least_squares, k))
            law = replace(law, kind="power", gamma=function.gamma, floor=function.floor)
            # The set keeps its level of noise, which matters among several sets.
            squares = np.abs(residuals / function.spread(mean)) ** 2
            unit = np.nanmean(squares) ** 0.5 / weighting.level
        spread = law.spread(_raised(values, mean) if law.gamma else mean)
        true = replace(law, floor=law.floor * (law.kind == "power")).spread(mean) / law.inflation
        silent = (values == 0) & (mean == 0) & (law.gamma > 0)
        variances = np.minimum(true / spread, 1.0) ** 2 * ~silent
        weighting = weighting._replace(spread=unit * spread)
    return weighting, variances[~np.isnan(values)].repeat(2 if values.dtype.kind == "c" else 1)


def _leverages(least_squares: LeastSquares, k: int) -> Floats:
    """About how much of each value's noise a fit absorbs. That is most where the signal is."""
    rows, sample = least_squares.blocks[k], least_squares.sample
    leverages, observed = np.zeros(rows.data.seen.size), rows.weighting.observed
    if rows.whitener.freedom < _MANY and not sample.forwards[k].reduced:
        columns = rows.whitener.weigh(
            sample.split(sample.raw[:: 1 + len(sample.raw) // _COLUMNS])[k]
        )
        columns = columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), TINY)
        parts = 2 if sample.is_complex[k] else 1
        directions = np.linalg.eigh(columns @ columns.T)[1][:, -_PARAMETERS:].T @ columns
        squares = np.linalg.qr(directions.T)[0] ** 2
        own = squares.sum(axis=1).reshape(-1, parts).mean(axis=1)
        leverages[slice(None) if observed is None else observed] = own
    return np.minimum(leverages, _MOST_LEVERAGE)


def _raised(values: Values, mean: Values) -> Values:
    sizes = np.abs(mean)
    vanishes = sizes[~np.isnan(values)].min() <= _VANISHED * sizes.max()
    return np.maximum(sizes, (_LEAST_IF_VANISHED if vanishes else _LEAST_MEAN) * sizes.max())
