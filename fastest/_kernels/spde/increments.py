"""Sums over the increments of stored paths. A sample counts if its log is finite.

Each kernel's `scratch` has three rows, of at least t.size and BLOCK. `step` is from `even_step`,
and `table` from `summarise`.
"""

import math

import numpy as np

from fastest._kernels.elementary import SMALL_EXPONENT, expm1, expm1_small, log_of_normal
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import inlined, lean_kernel, piece, summing
from fastest._kernels.products import sum_of
from fastest._types import Floats, Ints

SHORTEST_TAIL, BLOCK = 8, 1024
COUNT, SPAN, CHANGE, LOG_STEPS, SQUARES = range(5)
_FEW_TIMES = 64


@lean_kernel
def even_step(t: Floats) -> float:
    """The step of a grid that is even to rounding, or else 0."""
    step, uneven = (t[-1] - t[0]) / (t.size - 1), False
    slack = min(1e-15 * max(abs(t[0]), abs(t[-1])), 1e-9 * step)
    for i in range(t.size - 1):
        uneven |= abs(_difference(t, i) - step) > slack
    return 0.0 if uneven else step


@lean_kernel
def summarise(
    t: Floats, step: float, scratch: Floats, log_abs: Floats, nu: Floats, out: Floats
) -> None:
    """Set out[k] to the COUNT, the SPAN ΣΔ, the CHANGE Σy and the LOG_STEPS Σ log Δ of mode k.

    Column SQUARES + j has Σ(y − slope·Δ)²/Δ over its last SHORTEST_TAIL·2ʲ increments y, about
    their own slope.
    """
    log_step = math.log(step) if step else 0.0
    for k in range(log_abs.shape[0]):
        first, last = _ends(log_abs[k])
        row, span = out[k], t[last] - t[first]
        change = log_abs[k, last] - log_abs[k, first] if first < last else 0.0
        row[COUNT], row[SPAN], row[CHANGE] = last - first, span, change + nu[k] * span
        if _tail_squares(t, step, log_abs[k], first, last, row):
            logs = (last - first) * log_step if step else _log_steps(t[first:], last - first)
            row[LOG_STEPS] = logs
        else:
            count = _drop_gaps(t, log_abs[k], scratch)
            row[COUNT], row[LOG_STEPS] = count - 1, _log_steps(scratch[0], count - 1)
            _tail_squares(scratch[0], 0.0, scratch[1], 0, count - 1, row)


@lean_kernel
def sum_growth(t: Floats, scratch: Floats, log_abs: Floats, out: Floats) -> None:
    """Set out[k] to mode k's Itô sum Σ Δu/u.

    The rows of `log_abs` lie end to end, so that short ones can share vectors.
    """
    n, terms = t.size, scratch[2]
    together = BLOCK // n if n <= _FEW_TIMES else 1
    for row in range(0, out.size, together):
        block = log_abs[row * n : (row + together) * n]
        if together > 1:  # In the general form, so that no row depends on its neighbours
            _set_growth(block, 1.0, True, terms)
        for k in range(row, min(row + together, out.size)):
            offset = (k - row) * n
            first, last = _ends(block[offset : offset + n])
            if together > 1:
                out[k] = sum_of(terms[offset + first : offset + last])
            else:
                out[k] = _total_growth(block[first : last + 1], 1.0, terms)
            if not math.isfinite(out[k]):
                count = _drop_gaps(t, block[offset : offset + n], scratch)
                out[k] = _total_growth(scratch[1, :count], 1.0, scratch[0])


@lean_kernel
def growth_bias(
    t: Floats,
    step: float,
    scratch: Floats,
    log_abs: Floats,
    table: Floats,
    rates: Floats,
    out: Floats,
) -> None:
    """Set out[k] to the bias of mode k's Itô sum, Σ expm1(−rate·Δ) + rate·Δ."""
    for k in range(out.size):
        out[k] = expm1(-rates[k] * step)
    widen_loops_above()
    for k in range(out.size):
        out[k] = out[k] * table[k, COUNT] if table[k, COUNT] else 0.0
        if table[k, SPAN] > (table[k, COUNT] + 0.5) * step:  # There are gaps, or uneven steps.
            count = _drop_gaps(t, log_abs[k], scratch)
            out[k] = _total_growth(scratch[0, :count], -rates[k], scratch[1])
        out[k] += rates[k] * table[k, SPAN]


@lean_kernel
def count_large(
    t: Floats,
    scratch: Floats,
    log_abs: Floats,
    modes: Ints,
    rates: Floats,
    tails: Ints,
    limits: Floats,
    out: Ints,
) -> None:
    """Set out[m, j] to how many of the last tails[m, j] errors of modes[m] exceed limits[m, j].

    An error is |increment + rate·Δ|/√Δ, for whichever of rates[m] makes their sum least.
    """
    times, logs, errors = scratch[0], scratch[1], scratch[2]
    for m in range(modes.size):
        count = _drop_gaps(t, log_abs[modes[m]], scratch) - 1
        for i in range(count):  # From here on the rows hold √Δ and increment/√Δ.
            times[i] = math.sqrt(_difference(times, i))
            logs[i] = _difference(logs, i) / times[i]
        least = math.inf
        for rate in rates[m]:
            for i in range(count):
                errors[i] = abs(logs[i] + rate * times[i])
            total = sum_of(errors[:count])
            if total < least:
                least = total
                for j in range(tails.shape[1]):
                    tail, limit, large = errors[count - tails[m, j] : count], limits[m, j], 0
                    for i in range(tail.size):
                        large += tail[i] > limit
                    out[m, j] = large


@inlined
def _ends(logs: Floats) -> tuple[int, int]:
    first, last = 0, logs.size - 1
    while first < last and not abs(logs[last]) < math.inf:
        last -= 1
    while first < last and not abs(logs[first]) < math.inf:
        first += 1
    return first, last


@piece
def _drop_gaps(times: Floats, logs: Floats, out: Floats) -> int:
    count = 0
    for i in range(times.size):
        out[0, np.uint64(count)], out[1, np.uint64(count)] = times[i], logs[i]
        count += abs(logs[i]) < math.inf
    return count


@inlined
def _tail_squares(
    times: Floats, step: float, logs: Floats, first: int, last: int, row: Floats
) -> bool:
    """False if a gap spoilt the sums."""
    slope, start = (logs[last] - logs[first]) / (times[last] - times[first]), first
    for level in range(row.size - SQUARES - 1, -1, -1):  # Forwards in memory, which is quicker
        stop = max(last - (SHORTEST_TAIL << level - 1), first) if level else last
        row[SQUARES + level], start = _squares(times, step, logs, start, stop, slope), stop
    total = 0.0
    for level in range(row.size - SQUARES):
        total, start = total + row[SQUARES + level], max(last - (SHORTEST_TAIL << level), first)
        span = times[last] - times[start]
        excess = logs[last] - logs[start] - slope * span
        row[SQUARES + level] = max(total - excess * excess / span, 0.0) if first < last else 0.0
    return math.isfinite(total)


@summing
def _squares(
    times: Floats, step: float, logs: Floats, start: int, stop: int, slope: float
) -> float:
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        width = step or _difference(times, i)
        residual = _difference(logs, i) - slope * width
        total += residual * residual if step else residual * residual / width
    return total * (1 / (step or 1.0))


@piece
def _total_growth(values: Floats, factor: float, room: Floats) -> float:
    """Σ expm1(factor·increment), in blocks that stay in the first cache."""
    total = 0.0
    for start in range(0, values.size - 1, BLOCK):
        block = values[start : start + BLOCK + 1]
        _set_growth(block, factor, False, room)
        total += sum_of(room[: block.size - 1])
    return total


@piece
def _set_growth(values: Floats, factor: float, large: bool, out: Floats) -> None:
    """Set out[i] to expm1(factor·increment i), by the quicker polynomial if none is `large`."""
    large = large or values.size < 2 or abs(factor * _difference(values, 0)) > SMALL_EXPONENT
    if not large:
        for i in range(values.size - 1):
            exponent = factor * _difference(values, i)
            out[i] = expm1_small(exponent)
            large |= SMALL_EXPONENT < abs(exponent) < math.inf
    if large:
        for i in range(values.size - 1):
            out[i] = expm1(factor * _difference(values, i))
    widen_loops_above()


@summing
def _log_steps(times: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += log_of_normal(_difference(times, i))
    return total


@inlined
def _difference(values: Floats, i: int) -> float:
    """Compiled apart from the sums, whose reordering must not reach this subtraction."""
    return values[np.uint64(i) + np.uint64(1)] - values[np.uint64(i)]
