"""u_t = D u_xx + ρ u (1 − u) with zero flux, for LANES nodes side by side.

A substep is exact logistic growth and then backward Euler diffusion, both of which keep u positive
for any step. A step extrapolates 1, 2, 3 and 4 substeps to fourth order, and still damps the
shortest waves. Step lengths vary continuously with the parameters, and so does the result.
"""

import math

import numpy as np

from fastest._kernels.jit import kernel, piece
from fastest._kernels.lanes import LANES, Lanes, broadcast, load, maximum, minimum, store
from fastest._types import Floats, Ints

_EXTRAPOLATION = (-1 / 6, 4.0, -27 / 2, 32 / 3)

_GROWTH_PER_STEP = 0.3  # the most ρh
_LONGEST, _SHORTEST = 0.167, 1e-3  # as shares of the next output's time
_LARGEST_EXPONENT = 700.0  # exp(−x) stays above zero.

# Rows of the workspace: the solution, a trial, the extrapolated change, the tridiagonal factors.
_U, _TRIAL, _CHANGE, _DIAGONAL, _LOWER, _UPPER = range(6)


@kernel
def evolve(
    x: Floats,
    u0: Floats,
    diffusivity: Floats,
    rate: Floats,
    times: Floats,
    cell: Ints,
    share: Floats,
    order: Ints,
    out: Floats,
) -> None:
    """out[k, j] = u at times[j], `share[j]` of the way along `cell[j]` of the mesh x, for node k.

    `order` sorts the times.
    """
    work, stencil = np.empty((6, len(x), LANES)), _stencil(x)
    numbers = np.zeros((4, LANES))
    left, diffusion, growth, shrink = numbers[0], numbers[1], numbers[2], numbers[3]
    peak = 1.0
    for value in u0:
        peak = max(peak, value)
    for first in range(0, len(rate), LANES):
        width = min(LANES, len(rate) - first)
        for i in range(len(x)):
            store(work, (_U, i), broadcast(u0[i]))
        now = 0.0
        for j in order:
            target, moving = times[j], times[j] > now
            store(left, (), broadcast(target - now))
            while moving:
                moving = False
                for lane in range(width):
                    k = first + lane
                    h = min(left[lane], _step_length(rate[k], peak, target - left[lane], target))
                    diffusion[lane], growth[lane] = diffusivity[k] * h, rate[k] * h
                    left[lane] -= h
                    moving |= left[lane] > 0
                _step(work, stencil, diffusion, growth, shrink, peak)
            now = target
            for lane in range(width):
                low, high = work[_U, cell[j], lane], work[_U, cell[j] + 1, lane]
                out[first + lane, j] = low + share[j] * (high - low)


@piece
def _stencil(x: Floats) -> Floats:
    """The weights of each point's two neighbours in u_xx, by finite volumes."""
    last = len(x) - 1
    weights = np.zeros((len(x), 2))
    for i in range(last):
        gap = x[i + 1] - x[i]
        weights[i, 1] = 2 / (gap * (x[i + 1] - x[max(i - 1, 0)]))
        weights[i + 1, 0] = 2 / (gap * (x[min(i + 2, last)] - x[i]))
    return weights


@piece
def _step_length(rate: float, peak: float, now: float, target: float) -> float:
    # A density above capacity falls faster than at the rate ρ, and stays below this.
    highest = 1 / (1 + (1 / peak - 1) * math.exp(-rate * now))
    return max(min(_GROWTH_PER_STEP / (rate * highest), _LONGEST * target), _SHORTEST * target)


@piece
def _step(
    work: Floats, stencil: Floats, diffusion: Floats, growth: Floats, shrink: Floats, peak: float
) -> None:
    """Advance each lane by its own Dh and ρh. Where they are zero, not a bit changes."""
    for i in range(len(stencil)):
        store(work, (_CHANGE, i), broadcast(0.0))
    for level, weight in enumerate(_EXTRAPOLATION):
        substeps = level + 1
        for lane in range(LANES):
            shrink[lane] = math.exp(-min(growth[lane] / substeps, _LARGEST_EXPONENT))
        _factor(work, stencil, load(diffusion, ()) / float(substeps))
        for substep in range(substeps):
            _substep(work, _TRIAL if substep else _U, load(shrink, ()))
        for i in range(len(stencil)):
            change = load(work, (_TRIAL, i)) - load(work, (_U, i))
            store(work, (_CHANGE, i), load(work, (_CHANGE, i)) + weight * change)
    for i in range(len(stencil)):
        value = load(work, (_U, i)) + load(work, (_CHANGE, i))
        store(work, (_U, i), minimum(maximum(value, 0.0), peak))


@piece
def _factor(work: Floats, stencil: Floats, diffusion: Lanes) -> None:
    """Factor 1 − Dh ∂xx with no subtraction, so that no Dh is too large."""
    kept = broadcast(0.0)
    for i in range(len(stencil)):
        lower, upper = diffusion * stencil[i, 0], diffusion * stencil[i, 1]
        excess = 1.0 + lower * kept
        inverse = 1.0 / (excess + upper)
        kept = excess * inverse
        store(work, (_DIAGONAL, i), inverse)
        store(work, (_LOWER, i), lower * inverse)
        store(work, (_UPPER, i), upper * inverse)


@piece
def _substep(work: Floats, source: int, shrink: Lanes) -> None:
    """Grow the row `source`, where `shrink` is exp(−ρh), and diffuse it into the trial row."""
    value = broadcast(0.0)
    for i in range(work.shape[1]):
        u = load(work, (source, i))
        grown = u / (shrink + (1.0 - shrink) * u)
        value = load(work, (_LOWER, i)) * value + load(work, (_DIAGONAL, i)) * grown
        store(work, (_TRIAL, i), value)
    for i in range(work.shape[1] - 2, -1, -1):
        value = load(work, (_TRIAL, i)) + load(work, (_UPPER, i)) * value
        store(work, (_TRIAL, i), value)
