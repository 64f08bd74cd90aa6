"""One curve's values, and the loop over its phase and the weights that its noise implies."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.adaptive import Slider, solve_between
from fastest._kernels.batch.density import Smoother, smooth
from fastest._kernels.batch.gram import Design, Solver, certify, forget, restart, solve
from fastest._kernels.batch.noise import (
    ABSOLUTE,
    POISSON,
    RICIAN,
    Law,
    Noise,
    Weighting,
    drift,
    follow,
    new_noise,
)
from fastest._kernels.batch.vectors import copy, inner, multiply, zeros
from fastest._kernels.jit import inlined, lean, piece, summing
from fastest._types import Bools, Floats, Ints

_ROUNDS = 100  # A curve that needs more goes the general route.
_SLIGHT = 0.1  # From this change of the weights on, the members are kept until the weights settle.


class Options(NamedTuple):
    """What all the curves share. `precisions` are 1 / sigma², and 0 where no value is seen."""

    precisions: Floats
    law: Law
    phased: bool
    settled: float  # A change of the weights, relative, or of the phase, at which they are final,
    nearly_settled: float  # and from which the smoothing weight is kept,
    tuning_rounds: int  # as it is from this round on.


class Curve(NamedTuple):
    """Each of the last three is one number."""

    options: Options
    real: Floats
    imaginary: Floats
    noise: Noise
    observed: Ints  # How many values it has
    own: Bools  # Whether its precisions differ from the shared ones
    phase: Floats


@piece
def new_curve(options: Options) -> Curve:
    rows = zeros(2, options.precisions.size)
    noise = new_noise(options.law, options.precisions.size)
    numbers = np.zeros(1, np.int64), np.zeros(1, np.bool_), np.zeros(1)
    return Curve(options, rows[0], rows[1], noise, *numbers)


@lean
def read(curve: Curve, solver: Solver, real: Floats, imaginary: Floats, sigma: Floats) -> bool:
    """Whether the curve is usable. `imaginary` and `sigma` may be empty."""
    options, given, usable = curve.options, curve.noise.given, True
    copy(options.precisions, given)
    for i in range(sigma.size):
        given[i] = 1 / (sigma[i] * sigma[i]) if 0 < sigma[i] < math.inf else math.nan
    for i in range(imaginary.size):
        curve.imaginary[i] = imaginary[i]
    observed, shared, signed = 0, 0, options.law.kind not in (POISSON, RICIAN)
    for i in range(real.size):
        missing = math.isnan(real[i]) | math.isnan(curve.imaginary[i])
        seen = (options.precisions[i] > 0) & ~missing
        curve.real[i], curve.imaginary[i] = (real[i], curve.imaginary[i]) if seen else (0.0, 0.0)
        given[i] = given[i] if seen else 0.0
        observed, shared = observed + seen, shared + (options.precisions[i] > 0)
        usable &= signed | (curve.real[i] >= 0)
    curve.observed[0], curve.own[0] = observed, observed < shared or sigma.size > 0
    curve.noise.floor[0] = 0.0
    copy(given, solver.precisions)
    _rotate(curve, solver, 0.0)
    restart(solver)
    return usable and observed > solver.terms


@lean
def orient(curve: Curve, solver: Solver, design: Design) -> None:
    """Take the direction in which the data are largest, or its opposite if that fits better."""
    real, imaginary, step = curve.real, curve.imaginary, curve.noise.step
    multiply(curve.noise.given, real, step)
    along, across = inner(step, real), inner(step, imaginary)
    multiply(curve.noise.given, imaginary, step)
    phase = math.atan2(2 * across, along - inner(step, imaginary)) / 2
    _rotate(curve, solver, phase + math.pi)
    opposite = solve(solver, design, design.gram, 0.0, False)
    _rotate(curve, solver, phase)
    if opposite < solve(solver, design, design.gram, 0.0, False):
        _rotate(curve, solver, phase + math.pi)


@lean
def settle(
    curve: Curve,
    solver: Solver,
    shared: Design,
    own: Design,
    smoother: Smoother | None,
    slider: Slider | None,
) -> bool:
    """Alternate between the measure, and the weights and the phase that its mean implies.

    The designs have the same columns, and `own` holds the Gram matrix for the curve's precisions.
    The measure has atoms on the nodes, unless there is a `smoother` or a `slider`.
    """
    options, closed, may_close = curve.options, False, False
    reweighed, weighting = options.law.kind != ABSOLUTE, Weighting(solver.precisions, solver.target)
    for done in range(_ROUNDS):
        design = own if curve.own[0] else shared
        if smoother is not None:
            values = curve.observed[0] - solver.terms
            squares = smooth(smoother, solver, design, values, options.law.level, curve.own[0])
        elif slider is not None:
            squares = solve_between(slider, solver, design)
        else:
            squares, may_close = solve(solver, design, design.gram, 0.0, closed), reweighed
        if not squares > 0 or solver.size[0] == solver.terms:
            return False
        turn = _turn(curve, solver) if options.phased else 0.0
        change = max(abs(turn), drift(curve.noise, solver.fitted, options.phased, weighting))
        if closed:
            forget(own)
        if change <= options.settled and (not closed or certify(solver, own, own.gram, 0.0)[2]):
            return True
        closed = may_close and options.settled < change < _SLIGHT
        if smoother is not None:  # noqa: SIM102, as Numba drops only a bare test for None
            if change >= options.nearly_settled and done < options.tuning_rounds:
                smoother.tried[0] = 0
        if reweighed:
            follow(curve.noise, solver.fitted, weighting)
            curve.own[0] = True
            forget(own)
        if options.phased:
            _rotate(curve, solver, curve.phase[0] + turn)
    return False


@inlined
def _rotate(curve: Curve, solver: Solver, phase: float) -> None:
    cosine, sine = (math.cos(phase), math.sin(phase)) if phase else (1.0, 0.0)
    curve.phase[0], offset = phase, curve.options.law.offset
    for i in range(curve.real.size):
        curve.noise.values[i] = cosine * curve.real[i] + sine * curve.imaginary[i] - offset
    copy(curve.noise.values, solver.target)


@summing
def _turn(curve: Curve, solver: Solver) -> float:
    """The change of phase that brings the data nearest to the fit."""
    along = across = 0.0
    for i in range(curve.real.size):
        mean = solver.precisions[i] * (solver.fitted[i] + curve.options.law.offset)
        along, across = along + mean * curve.real[i], across + mean * curve.imaginary[i]
    return (math.atan2(across, along) - curve.phase[0] + math.pi) % (2 * math.pi) - math.pi
