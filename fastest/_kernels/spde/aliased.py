"""The Kalman filter for a sum of independent modes with additive noise, seen with error."""

import math

import numpy as np

from fastest._kernels.elementary import log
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


@kernel
def difference_terms(filtered: Floats, steps: Floats, terms: Floats, trace: Floats) -> None:
    """Add each mode's terms, but for log 2π, to a column of `terms`; and fill in any `trace`.

    `filtered` is from `innovations`. Its series are the modes at their quantities, and then with
    each quantity c moved by steps[c]. `trace` is as for `kalman.filter_terms`.
    """
    quantities, modes = steps.shape
    z, precision, per_step = np.empty(modes), np.empty(modes), 1 / steps
    # The derivatives of the prediction, in standard deviations, and of the log of its variance
    shifts, stretches = np.empty(steps.shape), np.empty(steps.shape)
    scores = np.empty(steps.shape)
    for i in range(filtered.shape[1]):
        errors, variances = filtered[0, i], filtered[1, i]
        for k in range(modes):
            precision[k] = 1 / math.sqrt(variances[k])
            z[k] = errors[k] * precision[k]
            terms[0, k] -= (z[k] ** 2 + log(variances[k])) / 2
        for c in range(quantities):
            moved_errors, moved_variances = errors[(1 + c) * modes :], variances[(1 + c) * modes :]
            for k in range(modes):
                scale = per_step[c, k] * precision[k]
                shifts[c, k] = (errors[k] - moved_errors[k]) * scale
                stretches[c, k] = (moved_variances[k] - variances[k]) * scale * precision[k]
            for k in range(modes):
                scores[c, k] = z[k] * shifts[c, k] + (z[k] ** 2 - 1) / 2 * stretches[c, k]
                terms[1 + c, k] += scores[c, k]
            for d in range(c + 1):
                row = terms[1 + quantities * (1 + c) + d]
                for k in range(modes):
                    row[k] += shifts[c, k] * shifts[d, k] + stretches[c, k] * stretches[d, k] / 2
        for c in range(trace.shape[0]):
            for k in range(modes):
                trace[c, k, i] = scores[c - 1, k] if c else z[k]
    for c in range(quantities):
        for d in range(c):
            for k in range(modes):
                terms[1 + quantities * (1 + d) + c, k] = terms[1 + quantities * (1 + c) + d, k]
