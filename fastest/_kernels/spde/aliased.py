"""The Kalman filter for a sum of independent modes with additive noise, seen with error."""

import math

import numpy as np

from fastest._kernels.jit import kernel
from fastest._kernels.spde.additive import transition
from fastest._types import Floats


@kernel
def innovations(
    stationary: bool,
    widths: Floats,
    values: Floats,
    rates: Floats,
    variances: Floats,
    errors: Floats,
    out: Floats,
) -> None:
    """Set out[:, i, s] to the innovation of values[i, s] and its variance; (0, 1) if there is none.

    Series s sums the states with rates[:, s] and variances[:, s]. The first state starts as in
    `kalman.filter_terms`, and the others are stationary.
    """
    states, series = rates.shape
    mean, spread = np.zeros((states, series)), np.zeros((states, states, series))
    decay, noise = np.empty((states, series)), np.empty((states, series))
    gain, covariance = np.empty((states, series)), np.empty((states, series))
    started, width = np.full(series, stationary), math.nan
    for c in range(0 if stationary else 1, states):
        for s in range(series):
            spread[c, c, s] = variances[c, s] / (2 * rates[c, s]) if rates[c, s] > 0 else math.nan
    for i in range(values.shape[0]):
        if widths[i] != width:
            width = widths[i]
            for c in range(states):
                for s in range(series):
                    g, unit, _ = transition(rates[c, s], width)
                    decay[c, s], noise[c, s] = 1 + g, unit * variances[c, s]
        error, total = out[0, i], out[1, i]
        for s in range(series):
            error[s], total[s] = values[i, s], errors[s]
        for c in range(states):
            for s in range(series):
                mean[c, s] *= decay[c, s]
                covariance[c, s] = noise[c, s]
            for d in range(states):
                for s in range(series):
                    spread[c, d, s] *= decay[c, s] * decay[d, s]
                    covariance[c, s] += spread[c, d, s]
            for s in range(series):
                spread[c, c, s] += noise[c, s]
                error[s] -= mean[c, s]
                total[s] += covariance[c, s]
        for c in range(states):
            for s in range(series):
                share = covariance[c, s] / total[s] if started[s] else 1.0 * (c == 0)
                seen = values[i, s] == values[i, s]
                gain[c, s] = share if seen else 0.0
                mean[c, s] += share * error[s] if seen else 0.0
        for c in range(states):  # Joseph's form, which holds for any gain
            for d in range(states):
                for s in range(series):
                    rest = gain[d, s] * total[s] - covariance[d, s]
                    spread[c, d, s] += gain[c, s] * rest - covariance[c, s] * gain[d, s]
        for s in range(series):
            seen = values[i, s] == values[i, s]
            if not (seen and started[s]):
                error[s], total[s], started[s] = 0.0, 1.0, started[s] or seen
