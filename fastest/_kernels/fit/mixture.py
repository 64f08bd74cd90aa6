"""Atoms with their best weights, and Newton's method for their positions."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.newton import newton_step, steepest
from fastest._kernels.fit.patches import (
    POSITION,
    WEIGHT,
    Patches,
    clipped,
    column,
    copy_atom,
    derivative,
    focus,
)
from fastest._kernels.jit import piece
from fastest._kernels.weights.active_set import advance, begin, new_search
from fastest._kernels.weights.basis import EPS
from fastest._kernels.weights.products import dot, project, subtract
from fastest._types import Floats

_STEPS = 10
_REACH = 4.0  # The longest step, in cells.


class Problem(NamedTuple):
    """Minimise ‖Σ weight · column(position) − target‖², with weights summing to 1 if `simplex`."""

    patches: Patches
    table: Floats
    target: Floats
    simplex: bool
    size: float  # The target's length.
    exact: float  # An objective as small as the table's own error.


class Mixture(NamedTuple):
    atoms: Floats
    span: Floats  # Orthonormal rows: the changes that the weights alone could make to the fit.
    residual: Floats
    objective: float


@piece
def weigh(problem: Problem, atoms: Floats) -> Mixture:
    """The best mixture at these positions, without the atoms that get no weight."""
    patches, target = problem.patches, problem.target
    columns, weights = np.empty((len(atoms), target.size)), np.empty(len(atoms))
    for k in range(len(atoms)):
        focus(patches, atoms[k])
        column(patches, problem.table, patches.counts.size, columns[k])
        weights[k] = atoms[k, WEIGHT]
    search = new_search(len(atoms), target.size)
    begin(search, columns, target, problem.simplex, weights)
    residual, count = np.empty(target.size), 0
    advance(search, columns, weights, residual)
    for i in range(residual.size):
        residual[i] = -residual[i]
    kept = np.empty((len(atoms), atoms.shape[1]))
    for k in range(len(atoms)):
        copy_atom(atoms[k], kept[count])
        kept[count, WEIGHT] = weights[k]
        count += weights[k] > 0
    span = search.basis.q[: search.basis.size[0]]
    return Mixture(kept[:count], span, residual, dot(residual, residual))


@piece
def rounding(problem: Problem, mixture: Mixture) -> float:
    """The rounding error of the objective."""
    return 8 * EPS * problem.size * (math.sqrt(mixture.objective) + 8 * EPS * problem.size)


@piece
def polish(problem: Problem, mixture: Mixture, goal: float) -> tuple[Mixture, bool]:
    """Take damped Newton steps in the positions, and say whether they have come to rest.

    With a positive `goal` for the objective, stop as soon as it is reached or seems out of reach.
    """
    damping, excess = 0.0, math.inf
    for _ in range(_STEPS):
        if goal > 0 and not 0 < mixture.objective - goal < 0.5 * excess:
            break
        excess = mixture.objective - goal
        hessian, pull, metric = _linearise(problem, mixture)
        step, unit = np.empty(pull.size), steepest(pull, metric)
        noise = rounding(problem, mixture)
        while True:
            if not unit > 0 or damping > 1e3:
                return mixture, True
            if newton_step(hessian, pull, metric, damping * unit, step) <= _REACH:
                trial = weigh(problem, _moved(problem.patches, mixture.atoms, step))
                if trial.objective <= mixture.objective + noise:
                    break
            damping = max(4 * damping, 1e-3)
        mixture, damping = trial, damping / 8
        if dot(pull, step) <= 1e-12 * mixture.objective + noise:
            return mixture, True
    return mixture, False


@piece
def _linearise(problem: Problem, mixture: Mixture) -> tuple[Floats, Floats, Floats]:
    """Half the objective's Hessian and minus half its gradient, as the weights follow the atoms.

    The Hessian lacks a term that vanishes with the gradient. The metric of a coordinate is its
    atom's weight, or 0 where it presses against an edge.
    """
    patches, atoms, span = problem.patches, mixture.atoms, mixture.span
    d, residual = patches.counts.size, mixture.residual
    size = len(atoms) * d
    hessian, pull, metric = np.empty((size + 1, size)), np.empty(size), np.empty(size)
    tangents, products = np.empty((size, span.shape[1])), np.empty(size + len(span))
    for k in range(len(atoms)):
        atom = atoms[k]
        focus(patches, atom)
        for s in range(patches.stencil.size):
            patches.samples[s] = dot(residual, problem.table[patches.stencil[s]])
        for axis in range(d):
            j = k * d + axis
            tangent = tangents[j]
            column(patches, problem.table, axis, tangent)
            project(span, len(span), tangent, products)
            subtract(span, len(span), products, tangent)
            project(tangents, j + 1, tangent, products)
            for i in range(j + 1):
                hessian[i, j] = atoms[i // d, WEIGHT] * atom[WEIGHT] * products[i]
            for other in range(axis + 1):
                hessian[k * d + other, j] -= atom[WEIGHT] * derivative(patches, other, axis)
            pull[j] = atom[WEIGHT] * dot(residual, tangent)
            inward = clipped(patches, atom, axis, math.copysign(1.0, pull[j]))
            metric[j] = atom[WEIGHT] * (inward != atom[POSITION + axis])
    return hessian, pull, metric


@piece
def _moved(patches: Patches, atoms: Floats, step: Floats) -> Floats:
    moved, d = atoms.copy(), patches.counts.size
    for j in range(step.size):
        moved[j // d, POSITION + j % d] = clipped(patches, atoms[j // d], j % d, step[j])
    return moved
