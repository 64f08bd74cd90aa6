"""Poisson, relative and Rician noise for one curve, as `pmf._problem.noise` defines them.

Means and values lack the known offset.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.rice import Rice, first_sigma, likely_sigma, linearised, signal_of
from fastest._kernels.batch.vectors import add, copy, extremes, inner, zeros
from fastest._kernels.jit import inlined, lean, piece
from fastest._kernels.lanes import (
    LANES,
    Lanes,
    broadcast,
    greatest,
    load,
    maximum,
    sqrt,
    store,
    total,
)
from fastest._types import TINY, Floats

ABSOLUTE, POISSON, RELATIVE, RICIAN = range(4)
_HALVINGS = 8  # Of a step in the mean


class Law(NamedTuple):
    """What is known of the noise of all the curves."""

    kind: int
    level: float  # The known sigma, or 0
    offset: float
    floors: tuple[float, float]  # No variance comes from a mean below these shares of the extremes.
    rice: Rice


class Weighting(NamedTuple):
    """The least squares that a mean implies. Only magnitudes have a target other than the data."""

    precisions: Floats
    target: Floats


class Noise(NamedTuple):
    """Each of the last two is one number."""

    law: Law
    values: Floats
    given: Floats  # Precisions that do not depend on the mean, and 0 in gaps
    seen: Floats  # 1 or 0
    mean: Floats  # It sets the present weighting.
    step: Floats
    between: Floats  # A mean along the step
    trial: Weighting
    floor: Floats  # The least mean that sets a variance, or 0 until one does.
    sigma: Floats  # Of magnitudes, as the mean suggests it


@piece
def new_noise(law: Law, length: int) -> Noise:
    rows = zeros(8, length)
    vectors = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    return Noise(law, *vectors, Weighting(rows[6], rows[7]), np.zeros(1), np.zeros(1))


@lean
def drift(noise: Noise, fitted: Floats, turned: bool, now: Weighting) -> float:
    """The greatest relative change that this mean would make to a standard deviation, roughly.

    It leaves that mean's weighting in `trial`. `turned` says that the values may have changed.
    """
    if not noise.floor[0]:
        return 0.0 if noise.law.kind == ABSOLUTE else math.inf
    if turned:
        _set_floor(noise)
    _weigh(noise, fitted, _sigma_at(noise, fitted), noise.trial)
    most = broadcast(0.0)
    for i in range(0, fitted.size, LANES):
        change = load(now.precisions, i) / load(noise.trial.precisions, i) - 1.0  # NaN in a gap
        most = maximum(maximum(most, change), 0.0 - change)
    return float(greatest(most) / 2)


@lean
def follow(noise: Noise, fitted: Floats, now: Weighting) -> None:
    """After `drift`, move the mean towards the fit, as far as the quasi-likelihood rises.

    To go further can cycle.
    """
    if not noise.floor[0]:
        _set_floor(noise)
        _set_first_mean(noise, fitted)
    else:
        add(fitted, -1.0, noise.mean, noise.step)
        share = _best_share(noise, fitted, now)
        add(noise.mean, share, noise.step, noise.mean)
        if share == 1 and noise.law.kind != RICIAN:
            copy(noise.trial.precisions, now.precisions)
            return
    noise.sigma[0] = _sigma_at(noise, noise.mean)
    _weigh(noise, noise.mean, noise.sigma[0], now)


@inlined
def idle(noise: Noise, fitted: Floats) -> float:
    """How many values' worth of variance the floor overstates, which σ̂ must not count."""
    law, found = noise.law, broadcast(0.0)
    if law.kind in (POISSON, RELATIVE):
        for i in range(0, fitted.size, LANES):
            mean = load(fitted, i)
            share = _variance(law, mean, 0.0) / _variance(law, mean, noise.floor[0])
            found = found + (1.0 - share) * load(noise.seen, i)
    return float(total(found))


@lean
def _weigh(noise: Noise, mean: Floats, sigma: float, out: Weighting) -> None:
    law = noise.law
    if law.kind != RICIAN:
        copy(noise.values, out.target)
        for i in range(0, mean.size, LANES):
            variance = _variance(law, load(mean, i), noise.floor[0])
            store(out.precisions, i, load(noise.given, i) / variance)
        return
    faintest = law.rice.detectable**2 / math.sqrt(inner(noise.seen, noise.seen))
    for i in range(0, mean.size, LANES):
        scale, signal = _per_sigma(noise, i, sigma), maximum(load(mean, i) + law.offset, 0.0)
        expected, variance, flatness = linearised(law.rice, signal * scale, faintest)
        excess = load(noise.values, i) + law.offset - expected * load(noise.seen, i) / scale
        store(out.target, i, signal + excess * sqrt(flatness) - law.offset)
        store(out.precisions, i, load(noise.given, i) / (variance * flatness))


@inlined
def _per_sigma(noise: Noise, i: int, sigma: float) -> Lanes:
    scale: Lanes = maximum(sqrt(load(noise.given, i)) * (1 / sigma), TINY)
    return scale


@inlined
def _variance(law: Law, mean: Lanes, floor: float) -> Lanes:
    whole = mean + law.offset
    variance: Lanes = (
        maximum(whole, floor) if law.kind == POISSON else maximum(whole * whole, floor * floor)
    )
    return variance


@inlined
def _sigma_at(noise: Noise, mean: Floats) -> float:
    law = noise.law
    if law.level or law.kind != RICIAN:
        return law.level
    return likely_sigma(law.rice, noise.values, mean, law.offset, noise.seen)


@lean
def _set_first_mean(noise: Noise, fitted: Floats) -> None:
    """From a fit by plain least squares, which takes the floor of magnitudes for signal."""
    law = noise.law
    copy(fitted, noise.mean)
    if law.kind == RICIAN:
        sigma = law.level or first_sigma(law.rice, noise.values, fitted, law.offset, noise.seen)
        for i in range(0, fitted.size, LANES):
            scale = _per_sigma(noise, i, sigma)
            signal = signal_of((load(fitted, i) + law.offset) * scale) / scale
            store(noise.mean, i, signal - law.offset)


@lean
def _best_share(noise: Noise, fitted: Floats, now: Weighting) -> float:
    resistance = _pull(noise, now, fitted)  # At the fit, any penalty balances the data's pull.
    if not _pull(noise, noise.trial, fitted) < resistance < _pull(noise, now, noise.mean):
        return 1.0
    share = width = 0.5
    for _ in range(_HALVINGS):
        add(noise.mean, share, noise.step, noise.between)
        _weigh(noise, noise.between, noise.sigma[0], noise.trial)
        width /= 2
        share += math.copysign(width, _pull(noise, noise.trial, noise.between) - resistance)
    return share


@inlined
def _pull(noise: Noise, weighting: Weighting, mean: Floats) -> float:
    """Of the data along the step, at this mean."""
    found = broadcast(0.0)
    for i in range(0, mean.size, LANES):
        residual = load(weighting.target, i) - load(mean, i)
        found = found + load(weighting.precisions, i) * load(noise.step, i) * residual
    return float(total(found))


@lean
def _set_floor(noise: Noise) -> None:
    sizes, (of_least, of_most) = noise.step, noise.law.floors
    for i in range(sizes.size):
        noise.seen[i] = noise.given[i] > 0
        sizes[i] = abs(noise.values[i] + noise.law.offset) * noise.seen[i]
    most = extremes(sizes)[1]
    for i in range(sizes.size):
        sizes[i] = sizes[i] or most
    noise.floor[0] = max(of_least * extremes(sizes)[0], of_most * most) if most else 1.0
