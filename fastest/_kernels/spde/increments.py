"""Sums over the increments of stored paths. A sample counts if its log is finite."""

import math

import numpy as np

from fastest._kernels.elementary import SMALL, expm1, expm1_small
from fastest._kernels.jit import inlined, kernel, piece, summing
from fastest._types import Floats, Ints

SHORTEST_TAIL = 8


@kernel
def find_ends(t: Floats, log_abs: Floats, ends: Ints, span: Floats, change: Floats) -> None:
    """Each mode's first and last sample, and the time and the change in log between them."""
    for k in range(log_abs.shape[0]):
        first, last = 0, t.size - 1
        while first < last and not math.isfinite(log_abs[k, last]):
            last -= 1
        while first < last and not math.isfinite(log_abs[k, first]):
            first += 1
        ends[k, 0], ends[k, 1] = first, last
        span[k] = t[last] - t[first]
        change[k] = log_abs[k, last] - log_abs[k, first] if first < last else 0.0


@kernel
def sum_squares(t: Floats, log_abs: Floats, ends: Ints, counts: Ints, squares: Floats) -> None:
    """Count each mode's increments y, and sum (y − slope·Δ)²/Δ over ever longer tails.

    squares[k, j] covers the last SHORTEST_TAIL·2ʲ increments, about the tail's own slope.
    """
    for k in range(log_abs.shape[0]):
        first, stop = ends[k, 0], ends[k, 1] + 1
        times, logs = t[first:stop], log_abs[k, first:stop]
        if not _tail_squares(times, logs, squares[k]):
            times, logs = _without_gaps(times, logs)
            _tail_squares(times, logs, squares[k])
        counts[k] = times.size - 1


@kernel
def sum_growth(
    t: Floats, log_abs: Floats, ends: Ints, rates: Floats, seen: Floats, expected: Floats
) -> None:
    """Each mode's Itô sum Σ Δu/u, and its mean Σ expm1(−rate·Δ)."""
    even = _is_even(t)
    for k in range(log_abs.shape[0]):
        first, stop = ends[k, 0], ends[k, 1] + 1
        times, logs = t[first:stop], log_abs[k, first:stop]
        steps = times.size - 1
        seen[k] = _sum_expm1(logs, 1.0)
        if not math.isfinite(seen[k]):
            times, logs = _without_gaps(times, logs)
            seen[k] = _sum_expm1(logs, 1.0)
        if even and 0 < steps == times.size - 1:
            expected[k] = steps * math.expm1(-rates[k] * (times[-1] - times[0]) / steps)
        else:
            expected[k] = _sum_expm1(times, -rates[k])


@piece
def _without_gaps(times: Floats, logs: Floats) -> tuple[Floats, Floats]:
    kept_times, kept_logs, count = np.empty(times.size), np.empty(times.size), 0
    for i in range(times.size):
        kept_times[count], kept_logs[count] = times[i], logs[i]
        count += abs(logs[i]) < math.inf
    return kept_times[:count], kept_logs[:count]


@piece
def _tail_squares(times: Floats, logs: Floats, out: Floats) -> bool:
    """False if a gap spoilt the sums."""
    last = times.size - 1
    if last < 1:
        out.fill(0.0)
        return True
    slope = (logs[last] - logs[0]) / (times[last] - times[0])
    total, covered = 0.0, last
    for level in range(out.size):
        start = max(last - (SHORTEST_TAIL << level), 0)
        total += _squares(times[start : covered + 1], logs[start : covered + 1], slope)
        covered, span = start, times[last] - times[start]
        excess = logs[last] - logs[start] - slope * span
        out[level] = max(total - excess * excess / span, 0.0)
    return math.isfinite(total)


@summing
def _squares(times: Floats, logs: Floats, slope: float) -> float:
    total = 0.0
    for i in range(times.size - 1):
        width = _difference(times, i)
        residual = _difference(logs, i) - slope * width
        total += residual * residual / width
    return total


@summing
def _sum_expm1(values: Floats, factor: float) -> float:
    """Σ expm1(factor·increment)."""
    total, large = 0.0, 0
    for i in range(values.size - 1):
        exponent = factor * _difference(values, i)
        total += expm1_small(exponent)
        large += abs(exponent) > SMALL
    if large:
        total = 0.0
        for i in range(values.size - 1):
            total += expm1(factor * _difference(values, i))
    return total


@inlined
def _difference(values: Floats, i: int) -> float:
    """Compiled apart from the sums, whose reordering must not reach this subtraction."""
    return values[i + 1] - values[i]


@piece
def _is_even(t: Floats) -> bool:
    """Even enough that one step stands for all: the error is of second order."""
    step, uneven = (t[-1] - t[0]) / (t.size - 1), 0
    for i in range(t.size - 1):
        uneven += abs(_difference(t, i) - step) > 1e-6 * step
    return uneven == 0
