"""Lagrange interpolation, with derivatives, in tables of a model's columns.

A patch is a regular lattice with unit spacing, and all patches have the same shape. An atom is a
row of numbers: its weight, the number of its patch, and its position.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.jit import lean, piece, summing
from fastest._types import Floats, Ints

WEIGHT, PATCH, POSITION = 0, 1, 2

_INVERSE_FACTORIALS = np.array([1 / math.factorial(k) for k in range(16)])  # Beyond any order.


class Patches(NamedTuple):
    """Where the patches lie, and the stencil of the atom last given to `focus`."""

    corners: Floats  # (patches, d)
    counts: Ints  # (d,)
    stencil: Ints  # (orderᵈ,): the lattice points that the polynomial passes through.
    factors: Floats  # (d, 3, order): each axis's Lagrange polynomials and two derivatives.
    shares: Floats  # (orderᵈ,): what each point of the stencil contributes.
    samples: Floats  # (orderᵈ,): a function's values on the stencil.


@piece
def new_patches(corners: Floats, counts: Ints, order: int) -> Patches:
    size = 1
    for _ in range(counts.size):
        size *= order
    stencil, factors = np.empty(size, np.int64), np.empty((counts.size, 3, order))
    return Patches(corners, counts, stencil, factors, np.empty(size), np.empty(size))


@lean
def put_on_lattice(patches: Patches, row: int, atom: Floats) -> None:
    """Move the atom to the point of this row of the table."""
    for axis in range(patches.counts.size - 1, -1, -1):
        atom[POSITION + axis] = row % patches.counts[axis]
        row //= patches.counts[axis]
    atom[PATCH] = row
    for axis in range(patches.counts.size):
        atom[POSITION + axis] += patches.corners[row, axis]


@lean
def focus(patches: Patches, atom: Floats) -> None:
    """Choose the stencil around an atom."""
    stencil, counts, order = patches.stencil, patches.counts, patches.factors.shape[2]
    patch, size = int(atom[PATCH]), 1
    stencil[0] = patch
    for axis in range(counts.size):
        x = atom[POSITION + axis] - patches.corners[patch, axis]
        first = min(max(int(x) + 1 - order // 2, 0), counts[axis] - order)
        _lagrange(x - first, patches.factors[axis])
        for s in range(size - 1, -1, -1):
            start = stencil[s] * counts[axis] + first
            for j in range(order):
                stencil[s * order + j] = start + j
        size *= order


@piece
def _lagrange(x: float, out: Floats) -> None:
    """The polynomials of the points 0, 1, ... at x, as products from the left and the right."""
    order = out.shape[1]
    value, slope, second = 1.0, 0.0, 0.0
    for j in range(order):
        out[0, j], out[1, j], out[2, j] = value, slope, second
        second = second * (x - j) + 2 * slope
        value, slope = value * (x - j), slope * (x - j) + value
    value, slope, second = 1.0, 0.0, 0.0
    for j in range(order - 1, -1, -1):
        factor = _INVERSE_FACTORIALS[j] * _INVERSE_FACTORIALS[order - 1 - j]
        out[2, j] = (out[2, j] * value + 2 * out[1, j] * slope + out[0, j] * second) * factor
        out[1, j] = (out[1, j] * value + out[0, j] * slope) * factor
        out[0, j] *= value * factor
        second = second * (j - x) - 2 * slope
        value, slope = value * (j - x), slope * (j - x) - value


@lean
def _share(patches: Patches, first: int, second: int) -> None:
    """Fill `shares` for the derivative along two axes; an axis that does not exist means none."""
    shares, factors, size = patches.shares, patches.factors, 1
    order = factors.shape[2]
    shares[0] = 1.0
    for axis in range(factors.shape[0]):
        derivative = (axis == first) + (axis == second)
        for s in range(size - 1, -1, -1):
            share = shares[s]
            for j in range(order):
                shares[s * order + j] = share * factors[axis, derivative, j]
        size *= order


@summing
def column(patches: Patches, table: Floats, axis: int, out: Floats) -> None:
    """The column at the focus, or its derivative if `axis` is below d."""
    _share(patches, axis, patches.counts.size)
    stencil, shares, size = patches.stencil, patches.shares, table.shape[1]
    for i in range(out.size):
        out[i] = 0.0
    whole = stencil.size - stencil.size % 4
    for s in range(0, whole, 4):
        a, b, c, d = shares[s], shares[s + 1], shares[s + 2], shares[s + 3]
        j, k, m, n = stencil[s], stencil[s + 1], stencil[s + 2], stencil[s + 3]
        for i in range(size):
            out[i] += a * table[j, i] + b * table[k, i] + c * table[m, i] + d * table[n, i]
    for s in range(whole, stencil.size):
        a, j = shares[s], stencil[s]
        for i in range(size):
            out[i] += a * table[j, i]


@summing
def derivative(patches: Patches, first: int, second: int) -> float:
    """That of the polynomial through `samples`, along those of the two axes that are below d."""
    _share(patches, first, second)
    total = 0.0
    for s in range(patches.shares.size):
        total += patches.shares[s] * patches.samples[s]
    return total


@lean
def clipped(patches: Patches, atom: Floats, axis: int, shift: float) -> float:
    """The atom's coordinate after a shift that stops at the edge of its patch."""
    low = patches.corners[int(atom[PATCH]), axis]
    return min(max(atom[POSITION + axis] + shift, low), low + (patches.counts[axis] - 1))


@piece
def distance(atom: Floats, other: Floats) -> float:
    """In cells, along the axis on which it is greatest."""
    greatest = 0.0
    for k in range(POSITION, atom.size):
        greatest = max(greatest, math.fabs(atom[k] - other[k]))
    return greatest


@piece
def copy_atom(atom: Floats, out: Floats) -> None:
    for k in range(atom.size):
        out[k] = atom[k]
