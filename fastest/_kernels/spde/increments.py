"""Sums over the increments of stored paths. A sample counts if its log is finite."""

import math

from fastest._kernels.elementary import SMALL, expm1, expm1_small
from fastest._kernels.jit import inlined, lean_kernel, piece, summing
from fastest._types import Floats, Ints

SHORTEST_TAIL = 8


@lean_kernel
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


@lean_kernel
def sum_squares(
    t: Floats, scratch: Floats, log_abs: Floats, ends: Ints, counts: Ints, squares: Floats
) -> None:
    """Count each mode's increments y, and sum (y − slope·Δ)²/Δ over ever longer tails.

    squares[k, j] covers the last SHORTEST_TAIL·2ʲ increments, about the tail's own slope.
    `scratch` has shape (2, t.size).
    """
    for k in range(log_abs.shape[0]):
        first, stop = ends[k, 0], ends[k, 1] + 1
        times, logs = t[first:stop], log_abs[k, first:stop]
        count = times.size
        if not _tail_squares(times, logs, squares[k]):
            count = _drop_gaps(times, logs, scratch)
            _tail_squares(scratch[0, :count], scratch[1, :count], squares[k])
        counts[k] = count - 1


@lean_kernel
def sum_growth(
    t: Floats, scratch: Floats, log_abs: Floats, ends: Ints, rates: Floats, out: Floats
) -> None:
    """Set out[k] to mode k's Itô sum Σ Δu/u, and its mean Σ expm1(−rate·Δ)."""
    even = _is_even(t)
    for k in range(log_abs.shape[0]):
        first, stop = ends[k, 0], ends[k, 1] + 1
        times, logs = t[first:stop], log_abs[k, first:stop]
        steps = times.size - 1
        out[k, 0] = _sum_expm1(logs, 1.0)
        if not math.isfinite(out[k, 0]):
            count = _drop_gaps(times, logs, scratch)
            out[k, 0] = _sum_expm1(scratch[1, :count], 1.0)
            out[k, 1] = _sum_expm1(scratch[0, :count], -rates[k])
        elif even and steps:
            out[k, 1] = steps * expm1(-rates[k] * (times[-1] - times[0]) / steps)
        else:
            out[k, 1] = _sum_expm1(times, -rates[k])


@piece
def _drop_gaps(times: Floats, logs: Floats, out: Floats) -> int:
    count = 0
    for i in range(times.size):
        out[0, count], out[1, count] = times[i], logs[i]
        count += abs(logs[i]) < math.inf
    return count


@inlined
def _tail_squares(times: Floats, logs: Floats, out: Floats) -> bool:
    """False if a gap spoilt the sums."""
    last = times.size - 1
    if last < 1:
        for level in range(out.size):
            out[level] = 0.0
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
def _sum_any_expm1(values: Floats, factor: float) -> float:
    total = 0.0
    for i in range(values.size - 1):
        total += expm1(factor * _difference(values, i))
    return total


@summing
def _sum_expm1(values: Floats, factor: float) -> float:
    """Σ expm1(factor·increment), by the quicker polynomial if that holds throughout."""
    if values.size < 2 or abs(factor * _difference(values, 0)) > SMALL:
        return _sum_any_expm1(values, factor)
    total, large = 0.0, 0
    for i in range(values.size - 1):
        exponent = factor * _difference(values, i)
        total += expm1_small(exponent)
        large += abs(exponent) > SMALL
    return total if not large else _sum_any_expm1(values, factor)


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
