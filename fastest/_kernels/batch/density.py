"""A smooth density in one parameter, by the steps of `pmf._estimate.density`."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.gains import STRAIGHT, factorise, find_gains
from fastest._kernels.batch.gram import Design, Solver, solve
from fastest._kernels.batch.vectors import zeros
from fastest._kernels.fit.weight_search import (
    CRITERION,
    DONE,
    FREEDOM,
    MOST_PILOTS,
    WEIGHT,
    advance,
    begin,
    note,
)
from fastest._kernels.jit import lean, piece
from fastest._types import TINY, Floats, Ints


class Roughness(NamedTuple):
    """Bend k is `stencils[k]` times the masses at the nodes `places[k]`.

    `units` and `gains` are for the shared precisions, with a row for each place in the lattice.
    """

    places: Ints
    stencils: Floats
    cells: Floats
    even: Floats  # The matrix of the sum of the bends' squares
    unbend: Floats  # See `find_gains`.
    units: Floats
    gains: Floats
    weight: float  # NaN if it is to be chosen
    length: float  # The square root of the unit, for columns whose rms is 1
    shape: tuple[float, float, float, float]  # STIFFNESS, TAIL, SOFTENING and ON_BOUND


class Smoother(NamedTuple):
    roughness: Roughness
    penalty: Floats  # The last fit's
    unit: Floats  # One number
    gains: Floats
    record: Floats  # Of the search for the weight,
    tried: Ints  # how many rows it has, or 0 if the search is yet to come,
    chosen: Ints  # and which of them is the best.
    supports: Ints  # For each pilot, its number of members and then those.
    pilot: Floats
    work: Floats


@piece
def new_smoother(roughness: Roughness) -> Smoother:
    width = len(roughness.even)
    return Smoother(
        roughness,
        zeros(width, width),
        np.zeros(1),
        np.zeros(roughness.gains.shape[1]),
        np.zeros((MOST_PILOTS, CRITERION + 1)),
        np.zeros(1, np.int64),
        np.zeros(1, np.int64),
        np.zeros((MOST_PILOTS, 1 + width), np.int64),
        np.zeros(width),
        zeros(2 * (width + 1), width).reshape(2, width + 1, width),
    )


@lean
def move_smoother(smoother: Smoother, place: float) -> None:
    """To this place in the lattice."""
    units, gains = smoother.roughness.units, smoother.roughness.gains
    low, high, share = int(place), math.ceil(place), place - int(place)
    smoother.unit[0] = (1 - share) * units[low] + share * units[high]
    for i in range(smoother.gains.size):
        smoother.gains[i] = gains[high if share > 0.5 else low, i]


@lean
def smooth(
    smoother: Smoother, solver: Solver, design: Design, values: int, sigma: float, own: bool
) -> float:
    """Fit the density to data with this freedom, and return its squares or NaN.

    `own` says that the precisions are not the shared ones.
    """
    roughness, record = smoother.roughness, smoother.record
    if own:
        _measure(smoother, solver, design, values)
    searched = not smoother.tried[0] and math.isnan(roughness.weight)
    if searched and not _search(smoother, solver, design, values, sigma):
        return math.nan
    weight = record[smoother.chosen[0], WEIGHT] if smoother.tried[0] else roughness.weight
    if smoother.tried[0]:
        _recall(smoother.supports[smoother.chosen[0]], solver)
    factor = (weight * smoother.unit[0]) ** 2
    squares = solve(solver, design, roughness.even, factor, False)
    if not smoother.tried[0]:
        note(record[0], weight, squares, smoother.gains, values)
        smoother.tried[0], smoother.chosen[0] = 1, 0
    _keep(solver, smoother.supports[smoother.chosen[0]])
    _stiffen(smoother, solver, factor)
    return solve(solver, design, smoother.penalty, 1.0, False) if squares >= 0 else math.nan


@lean
def pack(smoother: Smoother, row: Floats) -> float:
    """As `pmf._estimate.smoothing.packed`, into a row of NaN. Returns the freedom."""
    record, tried = smoother.record, smoother.tried[0]
    row[0], row[1] = record[smoother.chosen[0], WEIGHT], record[smoother.chosen[0], FREEDOM]
    for k in range(tried):
        rank = 1
        for other in range(tried):
            rank += (record[other, WEIGHT], other) < (record[k, WEIGHT], k)
        row[2 * rank], row[2 * rank + 1] = record[k, WEIGHT], record[k, CRITERION]
    return float(row[1])


@lean
def _measure(smoother: Smoother, solver: Solver, design: Design, values: int) -> None:
    """Set the unit, and the gains if they are still needed."""
    roughness, work, gains = smoother.roughness, smoother.work, smoother.gains
    rank, squares = factorise(solver, design, work), 0.0
    for j in range(solver.nodes):
        squares += roughness.cells[j] * work[1, 0, j]
    smoother.unit[0] = unit = math.sqrt(squares / values) * roughness.length**2
    if not smoother.tried[0]:
        find_gains(solver, rank, roughness.unbend, work, gains)
        for k in range(gains.size):
            gains[k] = max(gains[k] / unit / unit, TINY)


@lean
def _search(smoother: Smoother, solver: Solver, design: Design, values: int, sigma: float) -> bool:
    even, record, unit = smoother.roughness.even, smoother.record, smoother.unit[0]
    least, mass = solve(solver, design, even, 0.0, False), 0.0
    for k in range(solver.terms, solver.size[0]):
        mass += solver.weights[k]
    if not (least > 0 and mass > 0):
        return False
    rule, step = begin(least, solver.size[0] - solver.terms, unit * mass, sigma, values, STRAIGHT)
    tried = 0
    while step.stage != DONE:
        if tried:
            _recall(smoother.supports[step.nearest], solver)
        squares = solve(solver, design, even, (step.weight * unit) ** 2, False)
        if not squares > 0:
            return False
        note(record[tried], step.weight, squares, smoother.gains, values)
        _keep(solver, smoother.supports[tried])
        tried += 1
        step = advance(rule, step, record[:tried])
    smoother.tried[0], smoother.chosen[0] = tried, step.nearest
    return True


@lean
def _keep(solver: Solver, support: Ints) -> None:
    """The heaviest first: the factor is made anew from the first member that leaves."""
    support[0] = size = solver.size[0]
    for k in range(size):
        rank = k
        if k >= solver.terms:
            rank, weight = solver.terms, solver.weights[k]
            for other in range(solver.terms, k):
                rank += solver.weights[other] >= weight
            for other in range(k + 1, size):
                rank += solver.weights[other] > weight
        support[1 + rank] = solver.members[k]


@lean
def _recall(support: Ints, solver: Solver) -> None:
    solver.size[0] = support[0]
    for k in range(support[0]):
        solver.members[k] = support[1 + k]


@lean
def _stiffen(smoother: Smoother, solver: Solver, factor: float) -> None:
    """The penalty that is low under the peaks of the solver's pilot, and high in its tails."""
    roughness, pilot, penalty = smoother.roughness, smoother.pilot, smoother.penalty
    places, stencils, cells, peak = roughness.places, roughness.stencils, roughness.cells, 0.0
    for j in range(pilot.size):
        pilot[j] = 0.0
    for k in range(solver.terms, solver.size[0]):
        pilot[solver.members[k]] = solver.weights[k]
        peak = max(peak, solver.weights[k] / cells[solver.members[k]])
    first, last, peak = places[0, 0], places[-1, 2], peak or 1.0
    stiffness, tail, softening, on_bound = roughness.shape
    ends = max(pilot[first] / cells[first], pilot[last] / cells[last]) / peak
    softer = 1 + softening * min(ends / on_bound, 1.0)
    for bend in range(len(places)):
        for a in range(3):
            for b in range(3):
                penalty[places[bend, a], places[bend, b]] = 0.0
    for bend in range(len(places)):
        mass = volume = 0.0
        for a in range(3):
            mass += abs(stencils[bend, a]) * pilot[places[bend, a]]
            volume += abs(stencils[bend, a]) * cells[places[bend, a]]
        own = factor * stiffness / (tail + softer * mass / volume / peak)
        for a in range(3):
            for b in range(3):
                entry = own * stencils[bend, a] * stencils[bend, b]
                penalty[places[bend, a], places[bend, b]] += entry
