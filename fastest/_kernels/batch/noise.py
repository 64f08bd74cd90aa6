"""Poisson and relative noise for one curve, as `pmf._problem.noise` defines them.

Means and targets lack the known offset.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.vectors import add, copy, extremes, zeros
from fastest._kernels.jit import inlined, lean, piece
from fastest._kernels.ode.lanes import LANES, Lanes, greatest, load, maximum, spread, store, total
from fastest._types import Floats

ABSOLUTE, POISSON, RELATIVE = 0, 1, 2
_HALVINGS = 8  # Of a step in the mean


class Noise(NamedTuple):
    kind: int
    offset: float
    floors: tuple[float, float]  # No variance comes from a mean below these shares of the extremes.
    given: Floats  # Precisions that do not depend on the mean, and 0 in gaps
    seen: Floats  # 1 or 0
    mean: Floats  # It sets the precisions.
    step: Floats
    floor: Floats  # One number: the least mean that sets a variance, or 0 until one does.


@piece
def new_noise(kind: int, offset: float, floors: tuple[float, float], length: int) -> Noise:
    rows = zeros(4, length)
    return Noise(kind, offset, floors, rows[0], rows[1], rows[2], rows[3], np.zeros(1))


@inlined
def drift(noise: Noise, fitted: Floats) -> float:
    """The greatest relative change that this mean would make to a standard deviation, roughly."""
    if not noise.floor[0]:
        return 0.0 if noise.kind == ABSOLUTE else math.inf
    most, floor = spread(0.0), noise.floor[0]
    for i in range(0, fitted.size, LANES):
        old = _variance(noise, load(noise.mean, i), floor)
        change = (_variance(noise, load(fitted, i), floor) / old - 1.0) * load(noise.seen, i)
        most = maximum(most, maximum(change, 0.0 - change))
    return float(greatest(most) / 2)


@lean
def follow(noise: Noise, target: Floats, fitted: Floats, turned: bool, precisions: Floats) -> None:
    """Move the mean towards the fit, as far as the quasi-likelihood rises; further can cycle.

    `turned` says that the target may have changed since the last call.
    """
    first = not noise.floor[0]
    if first or turned:
        _set_floor(noise, target)
    if first:
        copy(fitted, noise.mean)
    else:
        add(fitted, -1.0, noise.mean, noise.step)
        add(noise.mean, _best_share(noise, target), noise.step, noise.mean)
    for i in range(0, precisions.size, LANES):
        variance = _variance(noise, load(noise.mean, i), noise.floor[0])
        store(precisions, i, load(noise.given, i) / variance)


@inlined
def idle(noise: Noise, fitted: Floats) -> float:
    """How many values' worth of variance the floor overstates, which σ̂ must not count."""
    found = spread(0.0)
    for i in range(0, fitted.size if noise.floor[0] else 0, LANES):
        mean = load(fitted, i)
        share = _variance(noise, mean, 0.0) / _variance(noise, mean, noise.floor[0])
        found = found + (1.0 - share) * load(noise.seen, i)
    return float(total(found))


@inlined
def _variance(noise: Noise, mean: Lanes, floor: float) -> Lanes:
    whole = mean + noise.offset
    variance: Lanes = (
        maximum(whole, floor) if noise.kind == POISSON else maximum(whole * whole, floor * floor)
    )
    return variance


@inlined
def _best_share(noise: Noise, target: Floats) -> float:
    resistance = _pull(noise, target, 0.0, 1.0)  # At the fit, any penalty balances the data's pull.
    if not _pull(noise, target, 1.0, 1.0) < resistance < _pull(noise, target, 0.0, 0.0):
        return 1.0
    share = width = 0.5
    for _ in range(_HALVINGS):
        width /= 2
        share += math.copysign(width, _pull(noise, target, share, share) - resistance)
    return share


@inlined
def _pull(noise: Noise, target: Floats, weighed_at: float, share: float) -> float:
    """Of the data along the step, at this share of it, under the weights of another share."""
    found = spread(0.0)
    for i in range(0, target.size, LANES):
        mean, step = load(noise.mean, i), load(noise.step, i)
        pull = load(noise.given, i) * step * (load(target, i) - mean - share * step)
        found = found + pull / _variance(noise, mean + weighed_at * step, noise.floor[0])
    return float(total(found))


@inlined
def _set_floor(noise: Noise, target: Floats) -> None:
    sizes, (of_least, of_most) = noise.step, noise.floors
    for i in range(sizes.size):
        noise.seen[i] = noise.given[i] > 0
        sizes[i] = abs(target[i] + noise.offset) * noise.seen[i]
    most = extremes(sizes)[1]
    for i in range(sizes.size):
        sizes[i] = sizes[i] or most
    noise.floor[0] = max(of_least * extremes(sizes)[0], of_most * most) if most else 1.0
