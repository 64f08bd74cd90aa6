"""Rice's law: the magnitude of a signal whose real and imaginary parts have normal noise σ."""

import math

import numpy as np

from fastest._types import TINY, Floats

_NORMAL = 1e4  # From this signal on, in σ, the law is normal, and the exact variance would cancel.
STEPS = 8  # Towards the most likely σ. Each gains about a digit.
FIRST_STEPS = 30  # Towards a first σ, along the ridge on which it trades against a weak signal.
# A weak, lasting signal can hardly be told from a slightly greater σ. So σ is raised by this much
# over √n, and such a signal is fitted only if the data call for it.
CAUTION = 0.5
DETECTABLE = 1.5  # n values tell a signal from none once it is about this many σ over n^¼.


def moments(signal: Floats) -> tuple[Floats, Floats, Floats]:
    """For signals in units of σ: the magnitude's mean, that mean's slope, and its sd."""
    from scipy.special import i0e, i1e

    weak = np.minimum(signal, _NORMAL)
    x = weak**2 / 4
    even, odd = math.sqrt(math.pi / 2) * i0e(x), math.sqrt(math.pi / 2) * i1e(x)
    mean = even + 2 * x * (even + odd)
    return mean + (signal - weak), weak / 2 * (even + odd), np.sqrt(weak**2 + 2 - mean**2)


def linearised(signal: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """`moments`, but with the slope where `count` values could show a signal. At 0 it vanishes."""
    mean, _, deviation = moments(signal)
    return mean, moments(np.hypot(signal, DETECTABLE / count**0.25))[1], deviation


def likely_sigma(values: Floats, signal: Floats, weights: Floats) -> float:
    """The maximum of the likelihood for a known signal, with each value counted by its weight."""
    squares = weights @ (values - signal) ** 2 + TINY
    variance = squares / weights.sum()
    for _ in range(STEPS):
        z = np.minimum(values * signal, _NORMAL**2 * variance) / variance
        variance = squares / (2 * weights @ information(z))
    return math.sqrt(variance) * (1 + CAUTION / math.sqrt(len(values)))


def information(z: Floats) -> Floats:
    """A value's expected squared residual over 2σ², for z = value · signal / σ²: from 1 to ½."""
    from scipy.special import i0e, i1e

    return np.asarray(1 - z * (1 - i1e(z) / i0e(z)))


def first_sigma(values: Floats, expected: Floats) -> float:
    """From the scatter about a fit that took the magnitudes for the signal. It errs high."""
    scatter = np.mean((values - expected) ** 2) * (1 + 4 * CAUTION / math.sqrt(len(values))) + TINY
    sigma = math.sqrt(scatter / (2 - math.pi / 2))
    for _ in range(FIRST_STEPS):
        sigma = math.sqrt(scatter / np.mean(moments(signal_of(expected / sigma))[2] ** 2))
    return sigma


def signal_of(expected: Floats) -> Floats:
    """Roughly the inverse of the mean magnitude, in units of σ."""
    return np.sqrt(np.maximum(expected**2 - math.pi / 2, 0.0))


def log_density(values: Floats, signal: Floats, sigma: Floats | float) -> Floats:
    from scipy.special import i0e

    x, y = values / sigma, signal / sigma
    return np.log(np.maximum(x * i0e(x * y) / sigma, TINY)) - (x - y) ** 2 / 2
