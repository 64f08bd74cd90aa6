"""Whether the lowest samples lie on a floor of noise, whether or not σ is known.

Two accounts of the paths' last increments compete by likelihood. In one, all follow the model. In
the other, those that start or end below some cut end scattered about one level, which hides where
the model would have taken them. Both have errors from Student's t, so that outliers favour neither.
"""

import math
from typing import Any

import numpy as np

from fastest._kernels.jit import inlined, lean_kernel, piece
from fastest._kernels.spde.increments import CHANGE, COUNT, SPAN, SQUARES
from fastest._kernels.spde.modes import (
    HEAVY_FREEDOM,
    SPREAD_FACTOR,
    SUMS,
    THETA,
    VARIANCE,
    WEIGHT,
    fit_leading,
)
from fastest._types import Floats, Ints

LEAST_SCATTER = 0.1  # Of log|u| on a floor
MU, Q, WIDTH, Y, START, END, LOWER, _SCORE, _SCALE, _PLAIN, ROWS = range(11)
_CUTS = (0.05, 0.3, 1.0, 2.0, 3.0, 4.0, 5.5, 7.0, 9.0, 12.0, math.inf)  # Above the lowest log|u|
_EVIDENCE = 12.0  # A log likelihood ratio that chance gives a few times in a million
_PULL, _PULLING_CUT = 6.0, 3.0  # See `floor_top`. The second is the highest cut that it applies to.
# The factors on a variance that the test of spreads lets pass. Heavy tails have a narrower core.
_TOO_WIDE = SPREAD_FACTOR**2
_TOO_NARROW = _TOO_WIDE * HEAVY_FREEDOM / (HEAVY_FREEDOM - 2)
_FEWEST_SAMPLES, _REWEIGHTINGS = 3, 5


@lean_kernel
def last_increments(
    t: Floats, log_abs: Floats, mu: Floats, q: Floats, nu: Floats, modes: Ints, out: Floats
) -> int:
    """Share out's columns among the last increments of these modes, and count those used.

    Modes that were cut off when they got small, as by underflow, also end near one level. So their
    increments that end beside a gap are left out.
    """
    count = 0
    for k in modes:
        logs, later, full = log_abs[k], -1, count + out.shape[1] // modes.size
        whole = math.isfinite(logs[-1])
        for i in range(t.size - 1, -1, -1):
            if count == full:
                break
            if math.isfinite(logs[i]):
                if later >= 0 and (whole or math.isfinite(logs[later - 1] + logs[later + 1])):
                    width, start, end = t[later] - t[i], logs[i], logs[later]
                    y = end - start + nu[k] * width
                    values = mu[k], q[k], width, y, start, end, min(start, end)
                    for row in range(len(values)):
                        out[row, count] = values[row]
                    count += 1
                later = i
    return count


def floor_top(data: Floats, sigma: float | None, information: float) -> float:
    """The highest log|u| on a floor, or −inf, for `data` from `last_increments`.

    A sample or two show no level. Given the `information` about θ, and not inf, they count as a
    floor if they alone pull θ̂ by over _PULL standard errors towards slower decay.
    """
    data = data.take(data[LOWER].argsort(), axis=1)
    work = np.empty((data.shape[1], SQUARES + 1)), np.empty(1, np.int64), np.empty((1, SUMS))
    return _best_floor(data, sigma**2 if sigma else math.nan, information, work)


@lean_kernel
def _best_floor(
    data: Floats, known: float, information: float, work: tuple[Floats, Ints, Floats]
) -> float:
    levels, scores, plain, n = data[LOWER], data[_SCORE], data[_PLAIN], data.shape[1]
    _fit(data, np.int64(0), known, work)  # A literal would be compiled apart.
    for i in range(n):
        plain[i] = _log_density(scores[i], data[_SCALE, i])
    best, top, low = _EVIDENCE, -math.inf, 0
    for cut in _CUTS:
        before = low
        while low < n and levels[low] < levels[0] + cut:
            low += 1
        if low == before:
            continue
        gain = _gain_of_level(data[END, :low], levels[low - 1], plain)
        may_pull = information < math.inf and cut <= _PULLING_CUT
        if (gain > 0 or may_pull) and n - low > 2:
            weight = _fit(data, low, known, work)
            for i in range(low):
                if data[START, i] > levels[low - 1]:  # It must have fallen as far as the floor.
                    gain += _log_chance_below(scores[i])
            for i in range(low, n):
                gain += _log_density(scores[i], data[_SCALE, i]) - plain[i]
            if may_pull and _pull(data, low, weight) > _PULL * known * math.sqrt(information):
                top = levels[low - 1]
        if gain > best:
            best, top = gain, levels[low - 1]
    return top


@piece
def _fit(data: Floats, first: Any, known: float, work: tuple[Floats, Ints, Floats]) -> float:
    """Standardise all increments by the θ and σ of those from `first` on, and return their A.

    This is the EM algorithm. A `known` σ² is trusted as far as the test of spreads trusts it.
    """
    (table, stops, sums), mu, q, width, y = work, data[MU], data[Q], data[WIDTH], data[Y]
    scores, scales = data[_SCORE], data[_SCALE]
    stops[0] = y.size - first
    for attempt in range(_REWEIGHTINGS):
        for i in range(y.size):
            weight = (HEAVY_FREEDOM + 1) / (HEAVY_FREEDOM + scores[i] ** 2) if attempt else 1.0
            table[i, COUNT], table[i, SQUARES] = weight, 0.0
            table[i, SPAN], table[i, CHANGE] = weight * width[i], weight * y[i]
        fit_leading(mu[first:], q[first:], table[first:], math.nan, stops, sums)
        variance = sums[0, VARIANCE]
        if variance < known / _TOO_NARROW or variance > known * _TOO_WIDE:
            variance = min(max(variance, known / _TOO_NARROW), known * _TOO_WIDE)
            fit_leading(mu[first:], q[first:], table[first:], variance, stops, sums)
        for i in range(y.size):
            spread = variance * q[i] * q[i] * width[i]
            scales[i] = math.sqrt(spread)
            scores[i] = (y[i] + sums[0, THETA] * mu[i] * width[i] + spread / 2) / scales[i]
    return sums[0, WEIGHT]


@piece
def _gain_of_level(levels: Floats, top: float, plain: Floats) -> float:
    """How much better one level below `top` explains these samples than `plain` densities do."""
    centre, scatter, gain, below, n = 0.0, 0.0, 0.0, 0, levels.size
    for level in levels:
        centre, below = centre + level / n, below + (level <= top)
    if below < _FEWEST_SAMPLES:
        return -math.inf
    for level in levels:
        scatter += abs(level - centre) / n
    scatter = max(scatter, LEAST_SCATTER)
    for i in range(n):
        gain += _log_density((levels[i] - centre) / scatter, scatter) - plain[i]
    return gain * (n - 1) / n  # One sample's share pays for the fitted level.


@piece
def _pull(data: Floats, low: int, others: float) -> float:
    """What the errors of the `low` increments add to A·θ̂, less so if the `others` have little A."""
    total = own = 0.0
    for i in range(low):
        if data[END, i] < data[LOWER, 0] + _PULLING_CUT:
            weight = abs(data[MU, i]) / data[Q, i] ** 2
            total += weight * data[_SCORE, i] * data[_SCALE, i]
            own += weight * abs(data[MU, i]) * data[WIDTH, i]
    return total / math.sqrt(1 + own / others)


@inlined
def _log_density(score: float, scale: float) -> float:
    """Of Student's t on 3 degrees of freedom, up to a constant."""
    return -math.log(scale * (1 + score * score / 3) ** 2)


@inlined
def _log_chance_below(score: float) -> float:
    x = score / math.sqrt(3)
    return math.log(0.5 + (math.atan(x) + x / (1 + x * x)) / math.pi)
