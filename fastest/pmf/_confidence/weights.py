"""The weights of a set's rows in the bounds, which need not be those of its fit."""

from dataclasses import replace

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.least_squares import Rows, Weighting
from fastest.pmf._problem.variance import UNEVEN, unevenness, variance_function

# Among so many values, a slight misfit of the strongest passes for uneven noise. But they also show
# its power of the signal, which is then lower than this. That of real noise is at least ½.
_MANY, _LEAST_POWER = 500, 0.3
# If a mean falls below this share of its greatest, it has vanished. All rows then count as if it
# were at least the second share, or those with next to no noise would take up all the directions.
_VANISHED, _LEAST_MEAN = 1e-9, 1e-2


def is_uneven(rows: Rows, values: Values, means: Values) -> Bools:
    """For each curve, whether noise of which the user said nothing follows the signal."""
    noise, discounts = rows.data.noise, rows.weighting.spread
    if noise.kind != "absolute" or noise.level or noise.covariance is not None:
        return np.zeros(len(values), bool)
    residuals = values - means if discounts is None else (values - means) / discounts
    uneven = unevenness(residuals, means) > UNEVEN
    if rows.whitener.freedom >= _MANY:
        for k in np.flatnonzero(uneven):
            uneven[k] = variance_function(residuals[k], means[k]).gamma >= _LEAST_POWER
    return uneven


def weights_for_bounds(
    rows: Rows, values: Values, mean: Values, uneven: bool
) -> tuple[Weighting, Floats]:
    """For one curve. Also the variance of each whitened row over σ², which is at most 1.

    A weight that overstates the noise keeps the guarantee, if the estimate of σ allows for it.
    """
    noise, weighting, variances = rows.data.noise, rows.weighting, np.ones(len(values))
    if uneven or noise.follows_mean:
        law, unit = noise.law(values, mean), 1.0
        if uneven:
            residuals = (values - mean) / law.inflation
            gamma, floor = function = variance_function(residuals, mean)
            law = replace(law, kind="power", gamma=gamma, floor=floor)
            # The set keeps its level of noise, which matters among several sets.
            unit = (
                np.nanmean(np.abs(residuals / function.spread(mean)) ** 2) ** 0.5 / weighting.level
            )
        spread = law.spread(_raised(values, mean) if law.gamma else mean)
        true = replace(law, floor=law.floor * (law.kind == "power")).spread(mean) / law.inflation
        silent = (values == 0) & (mean == 0) & (law.gamma > 0)
        variances = np.minimum(true / spread, 1.0) ** 2 * ~silent
        weighting = weighting._replace(spread=unit * spread)
    return weighting, variances[~np.isnan(values)].repeat(2 if values.dtype.kind == "c" else 1)


def _raised(values: Values, mean: Values) -> Values:
    sizes = np.abs(mean)
    if sizes[~np.isnan(values)].min() > _VANISHED * sizes.max():
        return mean
    return np.maximum(sizes, _LEAST_MEAN * sizes.max())
