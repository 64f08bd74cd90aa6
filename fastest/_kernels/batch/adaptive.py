"""Adaptive nodes in one parameter: `fit.slide` on a scan that is whitened for each curve.

The design's nodes are the scan's. An atom between them is a combination of their columns, so the
solver ends with a weight of either sign on each node that the polynomials use.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.gram import Design, Solver, finish, restart
from fastest._kernels.fit.confirm import SPARE, confirm_each
from fastest._kernels.fit.patches import POSITION, WEIGHT, column, focus, new_patches
from fastest._kernels.fit.slide import slide
from fastest._kernels.jit import allocating, lean, piece
from fastest._kernels.products import dot, project, subtract
from fastest._types import Floats, Ints


class Polynomials(NamedTuple):
    """Through the scan's columns, as in `Interpolant`."""

    corner: Floats
    counts: Ints
    order: int
    error: float  # In any value, over the greatest of all
    peak: float  # That greatest value
    rounds: int


class Slider(NamedTuple):
    """The whitened rows hold the free terms, made orthonormal; the nodes; and the target.

    The last two lack their parts along the first.
    """

    polynomials: Polynomials
    whitened: Floats
    parts: Floats  # For each whitened row, the amounts of the free terms that were added
    atoms: Floats
    size: Ints  # One number: that of the atoms, or 0 to start from the solver's members


@piece
def new_slider(polynomials: Polynomials, terms: int, values: int) -> Slider:
    nodes = polynomials.counts[0]
    rows, atoms = terms + nodes + 1, np.zeros((2 * min(nodes, values) + SPARE, POSITION + 1))
    whitened, parts = np.zeros((rows, values)), np.zeros((rows, terms))
    return Slider(polynomials, whitened, parts, atoms, np.zeros(1, np.int64))


@allocating
def solve_between(slider: Slider, solver: Solver, design: Design) -> float:
    """As `solve`, but with atoms anywhere. It starts from the last ones."""
    (corner, counts, order, error, _, rounds), atoms = slider.polynomials, slider.atoms
    table, targets = slider.whitened[solver.terms : -1], slider.whitened[-1:]
    if not slider.size[0]:
        _start(slider, solver)
    _whiten(slider, solver, design)
    start, out = atoms[: slider.size[0]].copy(), atoms.reshape(1, *atoms.shape)
    results = out, slider.size, np.empty(targets.shape)
    slide(table, corner, counts, order, error, rounds, targets, solver.simplex, start, *results)
    patches, amounts = new_patches(corner, counts, order), np.zeros(solver.nodes)
    for k in range(slider.size[0]):
        focus(patches, atoms[k])
        for s in range(order):
            amounts[patches.stencil[s]] += atoms[k, WEIGHT] * patches.factors[0, 0, s]
    _set_weights(slider, amounts, solver)
    return finish(solver, design)


@allocating
def certify_between(slider: Slider, solver: Solver) -> tuple[float, bool]:
    """The gap of the last atoms, with what the polynomials' error can add, and the verdict."""
    (corner, counts, order, error, peak, _), count = slider.polynomials, slider.size[0]
    table, targets = slider.whitened[solver.terms : -1], slider.whitened[-1:]
    patches, squares = new_patches(corner, counts, order), np.empty(len(table))
    for j in range(len(table)):
        squares[j] = dot(table[j], table[j])
    columns, weights, mass = np.empty((count, table.shape[1])), np.empty(count), 0.0
    for k in range(count):
        focus(patches, slider.atoms[k])
        column(patches, table, 1, columns[k])
        weights[k], mass = slider.atoms[k, WEIGHT], mass + slider.atoms[k, WEIGHT]
    out = np.empty(targets.shape), np.empty(1), np.empty(1, np.bool_)
    scan, atoms = (table, squares, corner, counts, order), (slider.size, columns, weights)
    confirm_each(scan, 0.0, solver.simplex, targets, atoms, out)
    length = 0.0
    for precision in solver.precisions:
        length += precision
    inexact = 2 * error * peak * mass * math.sqrt(length * solver.squares[0])
    return out[1][0] + inexact, out[2][0]


@lean
def list_atoms(slider: Slider, positions: Floats, weights: Floats) -> int:
    """In the order of their positions. Returns their number."""
    atoms, count = slider.atoms, slider.size[0]
    for k in range(count):
        rank = 0
        for other in range(count):
            rank += (atoms[other, POSITION], other) < (atoms[k, POSITION], k)
        positions[rank], weights[rank] = atoms[k, POSITION], atoms[k, WEIGHT]
    return int(count)


@lean
def atoms_freedom(slider: Slider) -> int:
    """Each has its weight, and its position unless a bound holds that."""
    freedom, last = 0, slider.polynomials.counts[0] - 1
    for k in range(slider.size[0]):
        freedom += 1 + (0 < slider.atoms[k, POSITION] < last)
    return freedom


@lean
def _start(slider: Slider, solver: Solver) -> None:
    slider.size[0] = solver.size[0] - solver.terms
    for k in range(slider.size[0]):
        slider.atoms[k, POSITION] = solver.members[solver.terms + k]
        slider.atoms[k, WEIGHT] = solver.weights[solver.terms + k]


@piece
def _whiten(slider: Slider, solver: Solver, design: Design) -> None:
    """By Gram and Schmidt's method, twice over, as a node may be all but a baseline."""
    whitened, parts, terms = slider.whitened, slider.parts, solver.terms
    roots, products = np.empty(whitened.shape[1]), np.empty(terms)
    for i in range(roots.size):
        roots[i] = math.sqrt(solver.precisions[i])
    for j in range(len(whitened)):
        own = solver.nodes + j if j < terms else j - terms
        source = solver.target if j == len(whitened) - 1 else design.columns[own]
        row, before = whitened[j], min(j, terms)
        for i in range(roots.size):
            row[i] = roots[i] * source[i]
        for k in range(terms):
            parts[j, k] = k == j
        if before:
            for _ in range(2):
                project(whitened, before, row, products)
                subtract(whitened, before, products, row)
                subtract(parts, before, products, parts[j])
        if j < terms:
            inverse = 1 / math.sqrt(dot(row, row))
            for i in range(row.size):
                row[i] *= inverse
            for k in range(terms):
                parts[j, k] *= inverse


@lean
def _set_weights(slider: Slider, amounts: Floats, solver: Solver) -> None:
    """From the nodes' `amounts`. The free terms get what the target had of them beyond those."""
    parts, terms = slider.parts, solver.terms
    restart(solver)
    for k in range(terms):
        solver.weights[k] = -parts[-1, k]
    for j in range(solver.nodes):
        if amounts[j]:
            solver.members[solver.size[0]], solver.weights[solver.size[0]] = j, amounts[j]
            solver.size[0] += 1
            for k in range(terms):
                solver.weights[k] += amounts[j] * parts[terms + j, k]
