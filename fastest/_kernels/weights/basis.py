"""A QR factorisation of the columns in use, updated as columns come and go."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.jit import piece, summing
from fastest._kernels.products import dot, project, subtract
from fastest._types import EPS, Floats, Ints

_INDEPENDENT = 8 * EPS  # A smaller share of a column outside the basis is rounding error.


class Basis(NamedTuple):
    """Column `members[k]` is Σ r[k, i] q[i], and the target is Σ z[i] q[i] + residual."""

    q: Floats
    r: Floats
    z: Floats
    residual: Floats
    members: Ints
    size: Ints  # One number: how many members there are.
    spare: Floats


@piece
def new_basis(count: int, length: int) -> Basis:
    """Room for the independent ones among `count` columns of this length, and a newcomer."""
    room = min(count, length) + 1
    return Basis(
        np.empty((room, length)),
        np.empty((room, room)),
        np.empty(room),
        np.empty(length),
        np.empty(room, np.int64),
        np.zeros(1, np.int64),
        np.empty(room),
    )


@piece
def append(basis: Basis, j: int, length: float, only_if_useful: bool) -> bool:
    """Take in column j, which the caller has put in the first free row of q, if independent.

    A useful column is one that would get a positive weight.
    """
    k = basis.size[0]
    column, coordinates = basis.q[k], basis.r[k]
    for i in range(k):
        coordinates[i] = 0.0
    left = length
    for _ in range(2):  # Gram–Schmidt needs a second round when the first cancels.
        before = left
        strip(basis, column, coordinates)
        left = math.sqrt(dot(column, column))
        if left > 0.5 * before:
            break
    along = dot(column, basis.residual) / left
    if k + 1 == basis.z.size or not left > _INDEPENDENT * length or (only_if_useful and along <= 0):
        return False
    residual, inverse = basis.residual, 1 / left
    for i in range(column.size):
        column[i] *= inverse
        residual[i] -= along * column[i]
    coordinates[k], basis.z[k], basis.members[k] = left, along, j
    basis.size[0] = k + 1
    return True


@piece
def strip(basis: Basis, vector: Floats, coordinates: Floats) -> None:
    """Move the part of `vector` that the members span into its `coordinates`."""
    k = basis.size[0]
    project(basis.q, k, vector, basis.spare)
    subtract(basis.q, k, basis.spare, vector)
    for i in range(k):
        coordinates[i] += basis.spare[i]


@summing
def remove(basis: Basis, place: int) -> None:
    """Drop the member at this place; Givens rotations restore the triangle."""
    q, r, z, residual = basis.q, basis.r, basis.z, basis.residual
    last = basis.size[0] - 1
    for k in range(place, last):
        a, b = r[k + 1, k], r[k + 1, k + 1]
        length = math.sqrt(a * a + b * b)
        c, s = a / length, b / length
        for m in range(k + 1, last + 1):
            r[m, k], r[m, k + 1] = c * r[m, k] + s * r[m, k + 1], c * r[m, k + 1] - s * r[m, k]
        for i in range(k + 1):
            r[k, i] = r[k + 1, i]
        upper, lower = q[k], q[k + 1]
        for i in range(upper.size):
            upper[i], lower[i] = c * upper[i] + s * lower[i], c * lower[i] - s * upper[i]
        z[k], z[k + 1] = c * z[k] + s * z[k + 1], c * z[k + 1] - s * z[k]
        basis.members[k] = basis.members[k + 1]
    along = z[last]
    for i in range(residual.size):
        residual[i] += along * q[last, i]
    basis.size[0] = last


@summing
def _least_squares(basis: Basis, out: Floats) -> None:
    """The members' best weights, of either sign."""
    size, r = basis.size[0], basis.r
    for k in range(size):
        out[k] = basis.z[k]
    for k in range(size - 1, -1, -1):
        out[k] = weight = out[k] / r[k, k]
        for i in range(k):
            out[i] -= weight * r[k, i]


@piece
def settle(basis: Basis, weights: Floats) -> int:
    """Walk towards the members' least-squares weights, dropping each member that reaches 0.

    Returns how many entries that visited.
    """
    goal, members, work = basis.spare, basis.members, 0
    while True:
        _least_squares(basis, goal)
        size = basis.size[0]
        step, blocking = 1.0, size
        for k in range(size):
            if not goal[k] > 0:
                weight = weights[members[k]]
                reach = weight / (weight - goal[k]) if weight > 0 else 0.0
                if blocking == size or reach < step:
                    step, blocking = reach, k
        for k in range(size):
            moved = weights[members[k]] + step * (goal[k] - weights[members[k]])
            weights[members[k]] = goal[k] if blocking == size else max(moved, 0.0)
        work += size * size // 2 + 4 * (size - blocking) * basis.residual.size
        if blocking == size:
            return work
        weights[members[blocking]] = 0.0
        remove(basis, blocking)
