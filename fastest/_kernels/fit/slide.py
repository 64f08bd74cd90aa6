"""The best measure on a set of patches: add atoms at peaks, merge neighbours, polish, repeat."""

import math

import numpy as np

from fastest._kernels.fit.mixture import Interpolated, Mixture, polish, rounding, weigh
from fastest._kernels.fit.patches import (
    POSITION,
    WEIGHT,
    Patches,
    clipped,
    copy_atom,
    distance,
    new_patches,
    put_on_lattice,
)
from fastest._kernels.fit.peaks import find_peaks
from fastest._kernels.jit import kernel, piece
from fastest._kernels.products import dot, project
from fastest._kernels.weights.active_set import advance, begin, new_search
from fastest._types import EPS, Floats, Ints

_NEAR = 1.5  # Atoms within this many cells are merged, if that costs nothing.
# A fit is pursued to the table's own error, within these shares of the target's length: rounding
# allows no less, and with more a coarse table would not show where the atoms are.
_FINEST, _COARSEST = 1e-13, 1e-7
# Shares of the objective, all well within the gap's tolerance: what a merge may cost, what a round
# must gain, and the excess correlation for which a peak gets an atom.
_COST_OF_MERGE, _GAIN_OF_ROUND, _EXCESS = 1e-12, 1e-14, 1e-9
_SLOW = 0.6  # Once a fit is good to eight digits, a round that leaves this share is the last.
_ROUNDING_MARGIN = 8  # A peak must pass the threshold by this many rounding errors.
_SPARE_PEAKS = 8  # A round may add this many atoms more than there are.


@kernel
def slide(
    table: Floats,
    corners: Floats,
    counts: Ints,
    order: int,
    error: float,
    rounds: int,
    targets: Floats,
    simplex: bool,
    start: Floats,
    out: Floats,
    sizes: Ints,
    residuals: Floats,
) -> None:
    """For each target, improve the atoms `start`, if any, and put the best `sizes[k]` in `out[k]`.

    `error` is the relative error of interpolation in `table`, below which no fit is pursued.
    """
    patches, search = new_patches(corners, counts, order), new_search(len(table), table.shape[1])
    for k in range(len(targets)):
        target, atoms = targets[k], start
        size = math.sqrt(dot(target, target))
        exact = (min(max(error, _FINEST), _COARSEST) * size) ** 2
        problem = Interpolated(patches, table, target, simplex, size, exact)
        if len(start) == 0:
            weights = np.zeros(len(table))
            begin(search, table, target, simplex, weights)
            advance(search, table, weights, residuals[k])
            atoms = _on_lattice(patches, weights, out[k])
        best = _improved(problem, weigh(problem, atoms), rounds, out.shape[1])
        sizes[k] = len(best.atoms)
        for j in range(sizes[k]):
            copy_atom(best.atoms[j], out[k, j])
        copy_atom(best.residual, residuals[k])


@piece
def _improved(problem: Interpolated, mixture: Mixture, rounds: int, room: int) -> Mixture:
    """Merge neighbours, polish, and add atoms at the peaks, until nothing changes."""
    exact, size, finished, last = problem.exact, problem.size, False, math.inf
    for turn in range(rounds):
        count, near = len(mixture.atoms), _NEAR / problem.patches.counts.size if turn else _NEAR
        for k in range(count - 1, -1, -1):
            fewer = _simpler(problem, mixture, k, near)
            if len(fewer) < len(mixture.atoms):
                allowed = mixture.objective * (1 + _COST_OF_MERGE) + rounding(problem, mixture)
                goal = max(allowed, exact)
                trial = polish(problem, weigh(problem, fewer), goal)[0]
                mixture = trial if trial.objective <= goal else mixture
        if (finished and count == len(mixture.atoms)) or turn == rounds - 1:
            break
        mixture, resting = polish(problem, mixture, 0.0)
        before, more = mixture.objective, _with_peaks(problem, mixture, room)
        if len(more) > len(mixture.atoms):
            mixture = weigh(problem, more)
        gained = before - mixture.objective > _GAIN_OF_ROUND * before
        finished = before <= exact or (resting and not gained)
        finished |= _SLOW * last < mixture.objective < EPS * size * size
        last = mixture.objective
    return mixture


@piece
def _on_lattice(patches: Patches, weights: Floats, out: Floats) -> Floats:
    """The atoms of a measure on the table's rows."""
    count = 0
    for row in range(weights.size):
        if weights[row] > 0:
            put_on_lattice(patches, row, out[count])
            out[count, WEIGHT] = weights[row]
            count += 1
    return out[:count]


@piece
def _with_peaks(problem: Interpolated, mixture: Mixture, room: int) -> Floats:
    """The atoms, and new ones of no weight wherever mass would lower the objective."""
    patches, old, residual = problem.patches, mixture.atoms, mixture.residual
    count, total = len(old), 0.0
    if count == room or count == 0 or mixture.objective <= problem.exact:
        return old
    correlations, atoms = np.empty(len(problem.table)), np.empty((room, old.shape[1]))
    project(problem.table, correlations.size, residual, correlations)
    for k in range(count):
        total += old[k, WEIGHT]
        copy_atom(old[k], atoms[k])
    threshold = dot(residual, problem.target) - mixture.objective if problem.simplex else 0.0
    threshold += _EXCESS * mixture.objective + _ROUNDING_MARGIN * rounding(problem, mixture)
    threshold /= total
    peaks = atoms[count : min(room, 2 * count + _SPARE_PEAKS)]
    order = patches.factors.shape[2]
    found = find_peaks(correlations, patches.corners, patches.counts, order, threshold, peaks)
    for k in range(found):
        if peaks[k, WEIGHT] > threshold:
            copy_atom(peaks[k], atoms[count])
            atoms[count, WEIGHT] = 0.0
            count += 1
    return atoms[:count]


@piece
def _simpler(problem: Interpolated, mixture: Mixture, k: int, near: float) -> Floats:
    """The atoms with the k-th merged into the nearest heavier one, if that is worth a try.

    It is if they are `near`, or if the fit is all but exact and no atom is lighter.
    """
    atoms, twin, nearest, lightest = mixture.atoms, k, math.inf, True
    if k >= len(atoms):
        return atoms
    for j in range(len(atoms)):
        lightest &= atoms[j, WEIGHT] >= atoms[k, WEIGHT]
        apart = distance(atoms[k], atoms[j])
        if j != k and atoms[j, WEIGHT] >= atoms[k, WEIGHT] and apart < nearest:
            twin, nearest = j, apart
    spare = lightest and mixture.objective <= max(problem.exact, EPS * problem.size**2)
    if twin == k or not (nearest < near or spare):
        return atoms
    fewer = np.empty((len(atoms) - 1, atoms.shape[1]))
    for j in range(len(fewer)):
        copy_atom(atoms[j + (j >= k)], fewer[j])
    atom = fewer[twin - (twin > k)]
    atom[WEIGHT] += atoms[k, WEIGHT]
    for axis in range(problem.patches.counts.size):
        apart = atoms[k, POSITION + axis] - atom[POSITION + axis]
        shift = apart * atoms[k, WEIGHT] / atom[WEIGHT]
        atom[POSITION + axis] = clipped(problem.patches, atom, axis, shift)
    return fewer
