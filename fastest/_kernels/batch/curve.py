"""One curve's values, and the loop over its phase and the weights that its noise implies."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.density import Smoother, smooth
from fastest._kernels.batch.gram import Design, Solver, forget, restart, solve
from fastest._kernels.batch.vectors import add, copy, extremes, inner, multiply, zeros
from fastest._kernels.jit import inlined, lean, piece, summing
from fastest._types import Bools, Floats, Ints

ABSOLUTE, POISSON, RELATIVE = 0, 1, 2
_ROUNDS = 100  # A curve that needs more goes the general route.
# Members are kept from this change of the weights on, until the next round may be the last.
_SLIGHT, _NEAR = 0.1, 10.0
_HALVINGS = 8  # Of a step in the mean


class Options(NamedTuple):
    """What all the curves share. `precisions` are 1 / sigma², and 0 where no value is seen."""

    precisions: Floats
    noise: int
    level: float  # The known sigma, or 0
    offset: float
    phased: bool
    floors: tuple[float, float]  # No variance comes from a mean below these shares of the extremes.
    settled: float  # A change of the weights, relative, or of the phase, at which they are final,
    nearly_settled: float  # and from which the smoothing weight is kept,
    tuning_rounds: int  # as it is from this round on.


class Curve(NamedTuple):
    """Each of the last four is one number."""

    options: Options
    real: Floats
    imaginary: Floats
    given: Floats  # Precisions that do not depend on the mean, and 0 in gaps
    mean: Floats  # Less the offset. It sets the weights.
    step: Floats
    observed: Ints  # How many values it has
    own: Bools  # Whether its precisions differ from the shared ones
    phase: Floats
    floor: Floats  # The least mean that sets a variance, or 0 until one does.


@piece
def new_curve(options: Options) -> Curve:
    rows = zeros(5, options.precisions.size)
    numbers = np.zeros(1, np.int64), np.zeros(1, np.bool_), np.zeros(1), np.zeros(1)
    return Curve(options, rows[0], rows[1], rows[2], rows[3], rows[4], *numbers)


@lean
def read(curve: Curve, solver: Solver, real: Floats, imaginary: Floats, sigma: Floats) -> bool:
    """Whether the curve is usable. `imaginary` and `sigma` may be empty."""
    options, given, usable = curve.options, curve.given, True
    copy(options.precisions, given)
    for i in range(sigma.size):
        given[i] = 1 / (sigma[i] * sigma[i]) if 0 < sigma[i] < math.inf else math.nan
    for i in range(imaginary.size):
        curve.imaginary[i] = imaginary[i]
    observed = shared = 0
    for i in range(real.size):
        missing = math.isnan(real[i]) | math.isnan(curve.imaginary[i])
        seen = (options.precisions[i] > 0) & ~missing
        curve.real[i], curve.imaginary[i] = (real[i], curve.imaginary[i]) if seen else (0.0, 0.0)
        given[i] = given[i] if seen else 0.0
        observed, shared = observed + seen, shared + (options.precisions[i] > 0)
        usable &= (options.noise != POISSON) | (curve.real[i] >= 0)
    curve.observed[0], curve.own[0] = observed, observed < shared or sigma.size > 0
    curve.floor[0] = 0.0
    copy(given, solver.precisions)
    _rotate(curve, solver, 0.0)
    restart(solver)
    return usable and observed > solver.terms


@lean
def orient(curve: Curve, solver: Solver, design: Design) -> None:
    """Take the direction in which the data are largest, or its opposite if that fits better."""
    real, imaginary, step = curve.real, curve.imaginary, curve.step
    multiply(curve.given, real, step)
    along, across = inner(step, real), inner(step, imaginary)
    multiply(curve.given, imaginary, step)
    phase = math.atan2(2 * across, along - inner(step, imaginary)) / 2
    _rotate(curve, solver, phase + math.pi)
    opposite = solve(solver, design, design.gram, 0.0, False)
    _rotate(curve, solver, phase)
    if opposite < solve(solver, design, design.gram, 0.0, False):
        _rotate(curve, solver, phase + math.pi)


@lean
def settle(
    curve: Curve, solver: Solver, shared: Design, own: Design, smoother: Smoother | None
) -> bool:
    """Alternate between the measure, and the weights and the phase that its mean implies.

    The designs have the same columns, and `own` holds the Gram matrix for the curve's precisions.
    """
    options, closed = curve.options, False
    for done in range(_ROUNDS):
        design = own if curve.own[0] else shared
        if smoother is None:
            squares = solve(solver, design, design.gram, 0.0, closed)
        else:
            values = curve.observed[0] - solver.terms
            squares = smooth(smoother, solver, design, values, options.level, curve.own[0])
        if not squares > 0 or solver.size[0] == solver.terms:
            return False
        turn = _turn(curve, solver) if options.phased else 0.0
        change = max(abs(turn), _drift(curve, solver) if options.noise != ABSOLUTE else 0.0)
        if change <= options.settled and not closed:
            return True
        if smoother is None:
            closed = options.noise != ABSOLUTE and _NEAR * options.settled < change < _SLIGHT
        elif change >= options.nearly_settled and done < options.tuning_rounds:
            smoother.tried[0] = 0
        if options.noise != ABSOLUTE:
            _reweigh(curve, solver)
            forget(own)
        if options.phased:
            _rotate(curve, solver, curve.phase[0] + turn)
    return False


@summing
def idle(curve: Curve, solver: Solver) -> float:
    """How many points' worth of variance the floor overstates, which σ̂ must not count."""
    found, options = 0.0, curve.options
    for i in range(curve.given.size if options.noise != ABSOLUTE else 0):
        mean = solver.fitted[i]
        share = _variance(options, mean, 0.0) / _variance(options, mean, curve.floor[0])
        found += (1 - share) * (curve.given[i] > 0)
    return found


@inlined
def _rotate(curve: Curve, solver: Solver, phase: float) -> None:
    cosine, sine = (math.cos(phase), math.sin(phase)) if phase else (1.0, 0.0)
    curve.phase[0], offset = phase, curve.options.offset
    for i in range(curve.real.size):
        solver.target[i] = cosine * curve.real[i] + sine * curve.imaginary[i] - offset


@summing
def _turn(curve: Curve, solver: Solver) -> float:
    """The change of phase that brings the data nearest to the fit."""
    along = across = 0.0
    for i in range(curve.real.size):
        mean = solver.precisions[i] * (solver.fitted[i] + curve.options.offset)
        along, across = along + mean * curve.real[i], across + mean * curve.imaginary[i]
    return (math.atan2(across, along) - curve.phase[0] + math.pi) % (2 * math.pi) - math.pi


@inlined
def _variance(options: Options, mean: float, floor: float) -> float:
    if options.noise == POISSON:
        return max(mean + options.offset, floor)
    return max(abs(mean + options.offset), floor) ** 2


@lean
def _drift(curve: Curve, solver: Solver) -> float:
    """The greatest relative change that the fit would make to a standard deviation."""
    floor, ratios = curve.floor[0], curve.step
    if not floor:
        return math.inf
    for i in range(ratios.size):
        ratio = _variance(curve.options, solver.fitted[i], floor) * solver.precisions[i]
        ratios[i] = ratio / curve.given[i] if curve.given[i] > 0 else 1.0
    least, most = extremes(ratios)
    return max(math.sqrt(most) - 1, 1 - math.sqrt(least))


@lean
def _reweigh(curve: Curve, solver: Solver) -> None:
    """Move the mean towards the fit, as far as the quasi-likelihood rises; further can cycle."""
    add(solver.fitted, -1.0, curve.mean, curve.step)
    share, first = 1.0, not curve.floor[0]
    if first or curve.options.phased:
        curve.floor[0] = _floor(curve, solver)
    # At the fit, any penalty balances the pull of the data.
    resistance = 0.0 if first else _pull(curve, solver, 0.0, 1.0)
    if not first and _pull(curve, solver, 1.0, 1.0) < resistance < _pull(curve, solver, 0.0, 0.0):
        share = width = 0.5
        for _ in range(_HALVINGS):
            width /= 2
            share += math.copysign(width, _pull(curve, solver, share, share) - resistance)
    add(curve.mean, share, curve.step, curve.mean)
    if first:
        copy(solver.fitted, curve.mean)
    floor, curve.own[0] = curve.floor[0], True
    for i in range(curve.given.size):
        solver.precisions[i] = curve.given[i] / _variance(curve.options, curve.mean[i], floor)


@summing
def _pull(curve: Curve, solver: Solver, weighed_at: float, share: float) -> float:
    """Of the data along the step, at this share of it, under the weights of another share."""
    found, floor = 0.0, curve.floor[0]
    for i in range(curve.given.size):
        mean = curve.mean[i] + share * curve.step[i]
        pull = curve.given[i] * curve.step[i] * (solver.target[i] - mean)
        found += pull / _variance(curve.options, curve.mean[i] + weighed_at * curve.step[i], floor)
    return found


@lean
def _floor(curve: Curve, solver: Solver) -> float:
    sizes, (of_least, of_most) = solver.precisions, curve.options.floors  # They are set anew.
    for i in range(sizes.size):
        sizes[i] = abs(solver.target[i] + curve.options.offset) if curve.given[i] > 0 else 0.0
    most = extremes(sizes)[1]
    for i in range(sizes.size):
        sizes[i] = sizes[i] or most
    return max(of_least * extremes(sizes)[0], of_most * most) if most else 1.0
