"""Rice's law, by the steps of `pmf._problem.rice`, with series in place of its Bessel functions.

Signals are in units of σ. `seen` is 1 for a value and 0 for a gap.
"""

import math
from typing import NamedTuple

from fastest._kernels.jit import inlined, lean
from fastest._kernels.lanes import LANES, Lanes, broadcast, load, maximum, sqrt, total
from fastest._types import TINY, Floats

# The rows of `series`: Chebyshev's coefficients in (x − MIDDLE) / (x + MIDDLE), for x from 0 to ∞.
VARIANCE = 0  # Of the magnitude, with x the squared signal
FLATNESS = 1  # x / slope² − x, for the slope of the mean magnitude
INFORMATION = 2  # 1 − z (1 − I₁(z) / I₀(z)), with x = STRETCH · z
MIDDLE, STRETCH, TERMS = 16.0, 4.0, 24  # These give eight digits.


class Rice(NamedTuple):
    series: Floats
    caution: float
    detectable: float
    steps: int
    first_steps: int


@inlined
def linearised(rice: Rice, signal: Lanes, faintest: float) -> tuple[Lanes, Lanes, Lanes]:
    """The magnitude's mean, its variance, and 1 / slope² at a square that is `faintest` greater."""
    square = signal * signal
    variance = _evaluate(rice.series, VARIANCE, square)
    flatness = _evaluate(rice.series, FLATNESS, square + faintest) / (square + faintest)
    return sqrt(square + 2.0 - variance), variance, 1.0 + flatness


@inlined
def signal_of(expected: Lanes) -> Lanes:
    found: Lanes = sqrt(maximum(expected * expected - math.pi / 2, 0.0))
    return found


@lean
def likely_sigma(rice: Rice, values: Floats, mean: Floats, offset: float, seen: Floats) -> float:
    count, squares = _squares(values, mean, -offset, seen)
    variance = squares / count
    for _ in range(rice.steps):
        information, factor = broadcast(0.0), STRETCH / variance
        for i in range(0, seen.size, LANES):
            product = (load(values, i) + offset) * maximum(load(mean, i) + offset, 0.0)
            each = _evaluate(rice.series, INFORMATION, product * factor)
            information = information + each * load(seen, i)
        variance = squares / (2 * total(information))
    return math.sqrt(variance) * (1 + rice.caution / math.sqrt(count))


@lean
def first_sigma(rice: Rice, values: Floats, fitted: Floats, offset: float, seen: Floats) -> float:
    count, squares = _squares(values, fitted, -math.inf, seen)
    squares *= 1 + 4 * rice.caution / math.sqrt(count)
    sigma = math.sqrt(squares / count / (2 - math.pi / 2))
    for _ in range(rice.first_steps):
        variances = broadcast(0.0)
        for i in range(0, seen.size, LANES):
            signal = signal_of((load(fitted, i) + offset) * (1 / sigma))
            each = _evaluate(rice.series, VARIANCE, signal * signal)
            variances = variances + each * load(seen, i)
        sigma = math.sqrt(squares / total(variances))
    return sigma


@lean
def _squares(values: Floats, mean: Floats, least: float, seen: Floats) -> tuple[float, float]:
    """The number of values, and their squares about a mean that counts as at least `least`."""
    count = squares = broadcast(0.0)
    for i in range(0, seen.size, LANES):
        residual = (load(values, i) - maximum(load(mean, i), least)) * load(seen, i)
        count, squares = count + load(seen, i), squares + residual * residual
    return total(count), total(squares) + TINY


@inlined
def _evaluate(series: Floats, row: int, x: Lanes) -> Lanes:
    """By Clenshaw's recurrence."""
    u = (x - MIDDLE) / (x + MIDDLE)
    now = before = broadcast(0.0)
    for k in range(TERMS - 1, 0, -1):
        now, before = (u + u) * now + (series[row, k] - before), now
    found: Lanes = u * now + (series[row, 0] - before)
    return found
