"""Atoms with their best weights, and Newton's method for their positions."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.newton import Quadratic, hold_at_edges, new_quadratic, newton_step
from fastest._kernels.fit.patches import (
    WEIGHT,
    Patches,
    column,
    copy_atom,
    derivative,
    focus,
)
from fastest._kernels.jit import lean, piece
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
    target = problem.target
    columns, weights = np.empty((len(atoms), target.size)), np.empty(len(atoms))
    _unpack(problem, atoms, columns, weights)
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


@lean
def _unpack(problem: Problem, atoms: Floats, columns: Floats, weights: Floats) -> None:
    patches = problem.patches
    for k in range(len(atoms)):
        focus(patches, atoms[k])
        column(patches, problem.table, patches.counts.size, columns[k])
        weights[k] = atoms[k, WEIGHT]


@lean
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
        size, span = len(mixture.atoms) * problem.patches.counts.size, mixture.span
        model, moved = new_quadratic(size), mixture.atoms.copy()
        tangents, products = np.empty((size, span.shape[1])), np.empty(size + len(span))
        _linearise(problem, mixture, tangents, products, model)
        unit = hold_at_edges(model, problem.patches, mixture.atoms)
        noise = rounding(problem, mixture)
        while True:
            if not unit > 0 or damping > 1e3:
                return mixture, True
            if newton_step(model, problem.patches, mixture.atoms, damping * unit, moved) <= _REACH:
                trial = weigh(problem, moved)
                if trial.objective <= mixture.objective + noise:
                    break
            damping = max(4 * damping, 1e-5)
        mixture, damping = trial, damping / 3
        if dot(model.pull, model.step) <= 1e-12 * mixture.objective + noise:
            return mixture, True
    return mixture, False


@lean
def _linearise(
    problem: Problem, mixture: Mixture, tangents: Floats, products: Floats, model: Quadratic
) -> None:
    """Let `model` be half the objective near these positions, as the weights follow them.

    The Hessian lacks a term that vanishes with the gradient.
    """
    patches, atoms, span = problem.patches, mixture.atoms, mixture.span
    d, residual = patches.counts.size, mixture.residual
    for k in range(len(atoms)):
        weight = atoms[k, WEIGHT]
        focus(patches, atoms[k])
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
                model.hessian[i, j] = atoms[i // d, WEIGHT] * weight * products[i]
            for other in range(axis + 1):
                model.hessian[k * d + other, j] -= weight * derivative(patches, other, axis)
            model.pull[j], model.metric[j] = weight * dot(residual, tangent), weight
