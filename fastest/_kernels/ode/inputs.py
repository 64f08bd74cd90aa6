"""When an ODE's input jumps or peaks, from its slopes at a fixed state."""

import numpy as np

from fastest._kernels.jit import kernel, piece
from fastest._kernels.lanes import LANES, broadcast, store
from fastest._kernels.ode.rhs import call_rhs
from fastest._types import Floats

_ROUNDING = 1e-13  # A change below this share of a state's largest slope is no change.
_BRIEF = 20  # A pulse, rise or fall over fewer samples might not show among ten times fewer.
_SECTIONS = 17  # Rounds of cutting an interval into LANES parts: more than a float can resolve


@kernel
def find_inputs(
    rhs: int, t0: float, end: float, y: Floats, theta: Floats, slopes: Floats, found: Floats
) -> tuple[int, int, bool, bool]:
    """Fill `found`, as far as it reaches, with the times at which each slope jumps or peaks.

    Returns their number, how many are jumps, whether any input is brief, and whether any slope both
    rises and falls. `slopes` is room for the samples, with a row for each state and a multiple of
    LANES columns.
    """
    lanes = np.empty((1 + 2 * len(y) + len(theta), LANES))
    t, f = lanes[0], lanes[1 : 1 + len(y)]
    point, node = lanes[1 + len(y) :], lanes[1 + 2 * len(y) :]  # The point's rows go on into these.
    for i in range(len(point)):
        store(point, i, broadcast(y[i] if i < len(y) else theta[i - len(y)]))
    spacing, largest = (end - t0) / (slopes.shape[1] - 1), np.zeros((len(y), LANES))
    for first in range(0, slopes.shape[1], LANES):
        for lane in range(LANES):
            t[lane] = min(t0 + (first + lane) * spacing, end)
        call_rhs(rhs, LANES, t, point, node, f)
        for i in range(len(y)):
            for lane in range(LANES):
                size = abs(f[i, lane])
                slopes[i, np.uint64(first + lane)] = f[i, lane]
                largest[i, lane] = size if largest[i, lane] < size < np.inf else largest[i, lane]
    count, jumps, is_brief, turns = 0, 0, False, False
    for i in range(len(y)):
        row, rounding = slopes[i], 0.0
        for lane in range(LANES):
            rounding = max(rounding, _ROUNDING * largest[i, lane])
        began, last, direction = 0, 0, 0.0  # of the present rise or fall
        jumped, has_risen, has_fallen = -_BRIEF, False, False
        j = _next_change(row, 0, rounding)
        while j < len(row) - 1 and count < len(found):
            change, jump = row[j + 1] - row[j], np.nan
            has_risen, has_fallen = has_risen or change > 0, has_fallen or change < 0
            if _stands_out(row, j):
                low, high = t0 + j * spacing, min(t0 + (j + 1) * spacing, end)
                jump = _locate_jump(rhs, t, point, node, f, i, low, high, row[j], row[j + 1])
            if not np.isnan(jump):
                found[count], count, direction = jump, count + 1, 0.0
                is_brief |= j - jumped < _BRIEF
                jumps, jumped = jumps + 1, j
            elif direction != np.sign(change):
                if direction:
                    found[count], count = t0 + (last + 1 + j) // 2 * spacing, count + 1
                    is_brief |= began > 0 and last - began < _BRIEF
                began, direction = j, np.sign(change)
            last, j = j, _next_change(row, j + 1, rounding)
        turns |= has_risen and has_fallen
    return count, jumps, is_brief, turns


@piece
def _next_change(row: Floats, j: int, rounding: float) -> int:
    while j < len(row) - 1 and not abs(row[np.uint64(j + 1)] - row[np.uint64(j)]) > rounding:
        j += 1
    return j


@piece
def _stands_out(row: Floats, j: int) -> bool:
    """Whether the change after sample j is over twice the one before it, or the one after it."""
    before = abs(row[j] - row[max(j - 1, 0)])
    after = abs(row[min(j + 2, len(row) - 1)] - row[j + 1])
    return abs(row[j + 1] - row[j]) > 2 * min(before, after)


@piece
def _locate_jump(
    rhs: int,
    t: Floats,
    y: Floats,
    theta: Floats,
    f: Floats,
    state: int,
    low: float,
    high: float,
    before: float,
    after: float,
) -> float:
    """The first time after the jump from `before` to `after`, or NaN if the change is gradual."""
    whole = abs(after - before)
    for _ in range(_SECTIONS):
        for lane in range(LANES):
            t[lane] = high - (high - low) * (1 - (lane + 1) / LANES)
        call_rhs(rhs, LANES, t, y, theta, f)
        steepest, greatest = 0, abs(f[state, 0] - before)
        for lane in range(1, LANES):
            if abs(f[state, lane] - f[state, lane - 1]) > greatest:
                steepest, greatest = lane, abs(f[state, lane] - f[state, lane - 1])
        if not greatest > whole / 2:
            return np.nan
        if steepest:
            low, before = t[steepest - 1], f[state, steepest - 1]
        high = t[steepest]
        if not low < (low + high) / 2 < high:
            break
    return high
