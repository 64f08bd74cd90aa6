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
from fastest._kernels.products import dot, project, subtract
from fastest._kernels.weights.active_set import advance, begin, new_search
from fastest._types import EPS, Floats

_STEPS = 10
_REACH = 4.0  # The longest step, in cells.
_RESIDUAL_ERROR = 8 * EPS  # Of the target's length: the rounding error of a residual.
_PROGRESS = 0.5  # A goal is out of reach if a step leaves more than this share of the way to it.
# Levenberg–Marquardt damping, in units of that which alone gives a step of one cell: the first
# that is tried, and that at which no step is left. It rises after a failure and falls otherwise.
_LEAST_DAMPING, _MOST_DAMPING, _RISE, _FALL = 1e-5, 1e3, 4, 3
_AT_REST = 1e-12  # Of the objective. A step that promises less is well within the gap's tolerance.


class Interpolated(NamedTuple):
    """Least squares on interpolated columns: minimise ‖Σ weight · column(position) − target‖².

    The weights sum to 1 if `simplex`.
    """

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
def weigh(problem: Interpolated, atoms: Floats) -> Mixture:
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
def _unpack(problem: Interpolated, atoms: Floats, columns: Floats, weights: Floats) -> None:
    patches = problem.patches
    for k in range(len(atoms)):
        focus(patches, atoms[k])
        column(patches, problem.table, patches.counts.size, columns[k])
        weights[k] = atoms[k, WEIGHT]


@lean
def rounding(problem: Interpolated, mixture: Mixture) -> float:
    """The rounding error of the objective."""
    error = _RESIDUAL_ERROR * problem.size
    return error * (math.sqrt(mixture.objective) + error)


@piece
def polish(problem: Interpolated, mixture: Mixture, goal: float) -> tuple[Mixture, bool]:
    """Take damped Newton steps in the positions, and say whether they have come to rest.

    With a positive `goal` for the objective, stop as soon as it is reached or seems out of reach.
    """
    damping, excess = 0.0, math.inf
    for _ in range(_STEPS):
        if goal > 0 and not 0 < mixture.objective - goal < _PROGRESS * excess:
            break
        excess = mixture.objective - goal
        size, span = len(mixture.atoms) * problem.patches.counts.size, mixture.span
        model, moved = new_quadratic(size), mixture.atoms.copy()
        tangents, products = np.empty((size, span.shape[1])), np.empty(size + len(span))
        _linearise(problem, mixture, tangents, products, model)
        unit = hold_at_edges(model, problem.patches, mixture.atoms)
        noise = rounding(problem, mixture)
        while True:
            if not unit > 0 or damping > _MOST_DAMPING:
                return mixture, True
            if newton_step(model, problem.patches, mixture.atoms, damping * unit, moved) <= _REACH:
                trial = weigh(problem, moved)
                if trial.objective <= mixture.objective + noise:
                    break
            damping = max(_RISE * damping, _LEAST_DAMPING)
        mixture, damping = trial, damping / _FALL
        if dot(model.descent, model.step) <= _AT_REST * mixture.objective + noise:
            return mixture, True
    return mixture, False


@lean
def _linearise(
    problem: Interpolated, mixture: Mixture, tangents: Floats, products: Floats, model: Quadratic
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
            model.descent[j], model.metric[j] = weight * dot(residual, tangent), weight
