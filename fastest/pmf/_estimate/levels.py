"""The levels of several sets' noise, which weigh them against each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values
from fastest.pmf._estimate.conditions import LEAST_NOISE
from fastest.pmf._estimate.linear import LinearFit

# With fewer degrees of freedom, a set could earn any weight by drawing the fit through its points.
# It makes up the number with ones that have the sets' pooled ratio of noise to signal.
_LEAST_FREEDOM = 8.0


class Scatter(NamedTuple):
    """One set's weighted residuals: their squares, their freedom, and its data's mean square."""

    squares: float
    freedom: float
    power: float


def scatter(fit: LinearFit, k: int, mean: Values | None, leverage: float) -> Scatter:
    """Set k's, under the weights that this mean implies."""
    rows, values = fit.least_squares.blocks[k], fit.curves[k][0]
    data, whitener = rows.data, rows.whitener
    if mean is not None:
        is_complex = values.dtype.kind == "c"
        spread = data.noise.spread(values, mean)
        whitener = data.baseline.whitener(rows.weighting.observed, spread, is_complex)
    residuals = whitener.weigh(values - data.noise.bias(values, mean) - fit.means[k][0])
    freedom = whitener.freedom - leverage - data.noise.idle(values, fit.means[k][0])
    power = float(np.mean(whitener.weigh(values) ** 2))
    return Scatter(float(residuals @ residuals), freedom, power)


def noise_levels(scatters: Sequence[Scatter], known: Sequence[float | None]) -> Floats:
    """Each set's standard deviation, unless it is `known`."""
    squares, freedom, power = np.transpose(scatters)
    freedom = freedom.clip(0.0)
    pooled = np.sum(squares / (power + TINY)) / max(freedom.sum(), 1.0)
    missing = (_LEAST_FREEDOM - freedom).clip(0.0)
    variances = (squares + missing * pooled * power) / (freedom + missing)
    levels = np.sqrt(np.maximum(variances, LEAST_NOISE**2 * power))
    return np.array([given or level or 1.0 for given, level in zip(known, levels, strict=True)])
