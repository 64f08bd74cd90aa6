"""What the residuals of one finished fit show: its outliers, and how its noise varies."""

import math

import numpy as np

from fastest._kernels.fit.residuals import OUTLIERS
from fastest._types import Bools, Values
from fastest.pmf._diagnostics import diagnosis, walks
from fastest.pmf._problem.least_squares import weighting
from fastest.pmf._problem.whitening import Whitener
from fastest.pmf._result.outcome import Outcome


def has_outliers(outcome: Outcome, k: int) -> bool:
    """Releases recorded no symptom, but they too gave an outlier an infinite misfit."""
    found = outcome.estimates
    return bool(found.symptom[0, k] == OUTLIERS or found.misfit[0, k] == math.inf)


def outliers_of(outcome: Outcome, k: int, mean: Values) -> Bools:
    """For set k, in the shape of its values."""
    data, values, mean = outcome.problem.sets[k], outcome.values[k][0], mean.ravel()
    seen, marks = ~np.isnan(values), np.zeros(len(values), bool)
    if has_outliers(outcome, k):
        weights = weighting(data, values, mean)
        whitener = Whitener(weights.observed, weights.spread, np.empty((0, len(values))))
        residuals, whitened = whitener.weigh(np.array([values - mean, values]))[:, None]
        coordinates = data.model.coordinates(data.times, data.seen.shape)
        ways = walks(coordinates, seen.reshape(data.seen.shape), values.dtype.kind == "c")
        found = diagnosis(residuals, whitened, ways, data.noise.level, np.array([math.inf]))
        marks[seen] = found.outliers.reshape(np.count_nonzero(seen), -1).any(axis=1)
    return marks.reshape(data.seen.shape)
