"""What the residuals of one finished fit show: its outliers, and how its noise varies."""

import math

import numpy as np

from fastest._kernels.fit.residuals import OUTLIERS
from fastest._types import Bools, Values
from fastest.pmf._diagnostics import diagnosis, walks
from fastest.pmf._estimate.bootstrap import shown_spread
from fastest.pmf._problem.least_squares import weighting
from fastest.pmf._problem.noise import Noise
from fastest.pmf._problem.variance import VarianceFunction, variance_function
from fastest.pmf._problem.whitening import Whitener
from fastest.pmf._result.outcome import Outcome

_WASTE = 1.5  # Weights are worth a note if even ones make the variance of a mean this much greater.
# In the log-likelihood: a gain that even noise shows about once in 10,000 curves, and a loss that
# does not speak against a simpler law.
_CONVINCING, _IMMATERIAL = 8.0, 6.0


def outliers_of(outcome: Outcome, k: int, mean: Values) -> Bools:
    """For set k, in the shape of its values."""
    data, values, mean = outcome.problem.sets[k], outcome.values[k][0], mean.ravel()
    seen, marks = ~np.isnan(values), np.zeros(len(values), bool)
    # Releases recorded no symptom, but they too gave an outlier an infinite misfit.
    if outcome.estimates.symptom[0, k] == OUTLIERS or outcome.estimates.misfit[0, k] == math.inf:
        weights = weighting(data, values, mean)
        whitener = Whitener(weights.observed, weights.spread, np.empty((0, len(values))))
        rows = np.array([values - weights.bias - mean, values])
        residuals, whitened = whitener.weigh(rows)[:, None]
        coordinates = data.model.coordinates(data.times, data.seen.shape)
        ways = walks(coordinates, seen.reshape(data.seen.shape), values.dtype.kind == "c")
        found = diagnosis(residuals, whitened, ways, data.noise.level, np.array([math.inf]))
        marks[seen] = found.outliers.reshape(np.count_nonzero(seen), -1).any(axis=1)
    if data.noise.robust:
        marks |= data.noise.law(values, mean).outliers
    return marks.reshape(data.seen.shape)


def standardized(outcome: Outcome, k: int, mean: Values) -> Values:
    """Set k's residuals over their noise's standard deviation, in the shape of its values."""
    noise, values, shape = outcome.problem.sets[k].noise, outcome.values[k][0], mean.shape
    level, mean = noise.level or outcome.estimates.sigma[0, k], mean.ravel()
    spread = shown_spread(noise, values, mean)
    if spread is not None and spread.ndim == 2:
        spread = np.sqrt(spread.diagonal())
    deviations = level * (1.0 if spread is None else spread)
    residuals = values - noise.bias(values, mean) - mean
    return (residuals / np.where(deviations > 0, deviations, np.inf)).reshape(shape)


def sharper_noise(values: Values, mean: Values) -> str:
    """The option `noise` that flat residuals call for, if even weights clearly waste the data."""
    residuals = values - mean
    function = variance_function(residuals, mean)
    variances = function.spread(mean[~np.isnan(values)]) ** 2
    variances /= variances.max()
    waste = variances.mean() * (1 / variances).mean()
    if waste < _WASTE or function.gain(residuals, mean) < _CONVINCING:
        return ""
    # Even weights leave a smooth error at the faint values, which would pass for a floor of noise.
    order = np.argsort(np.where(np.isnan(values), np.inf, np.abs(mean)))
    residuals[order[1:]] = np.diff(residuals[order])
    residuals[order[0]] = np.nan
    function = variance_function(residuals, mean)
    laws = {kind: Noise(kind, None).law(values, mean) for kind in ("poisson", "relative")}
    if values.dtype.kind == "c" or (values < 0).any():
        del laws["poisson"]
    pure = {kind: VarianceFunction(law.gamma, law.floor) for kind, law in laws.items()}
    gains = {kind: one.gain(residuals, mean) for kind, one in pure.items()}
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > function.gain(residuals, mean) - _IMMATERIAL else "power"
