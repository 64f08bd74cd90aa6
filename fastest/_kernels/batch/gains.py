"""What `Basis.gains` finds by a singular value decomposition, for a curve's own precisions."""

import math

from fastest._kernels.batch.gram import Design, Solver, gram_row
from fastest._kernels.batch.vectors import combine, copy, inner, rotate
from fastest._kernels.jit import lean
from fastest._types import TINY, Floats

STRAIGHT = 2  # The dimension of the densities that are not rough at all
_RESOLVED = 1e-13  # Of a column's square. The Gram matrix holds no smaller part of it.
_ORTHOGONAL = 1e-4  # A cosine between two rows. Their squares are then off by its square.
_SWEEPS = 10


@lean
def factorise(solver: Solver, design: Design, work: Floats) -> int:
    """Cholesky's pivoted factor, into the rows of `work[0]`, the free terms first.

    Returns its rank. `work[1, 0]` gets the nodes' squared lengths without the free terms.
    """
    factor, left, amounts, count = work[0], work[1, 1], work[1, 2], solver.nodes + solver.terms
    for j in range(count):
        gram_row(solver, design, j)
        left[j] = design.gram[j, j]
    for rank in range(count):
        if rank == solver.terms:
            copy(left, work[1, 0])
        pivot, most = solver.nodes + rank, 0.0
        if rank >= solver.terms:
            for j in range(solver.nodes):
                if left[j] > max(most, _RESOLVED * design.gram[j, j]):
                    pivot, most = j, left[j]
            if not most:
                return rank
        for k in range(rank):
            amounts[k] = -factor[k, pivot]
        combine(factor, solver.every, amounts, rank, design.gram[pivot], factor[rank])
        inverse = 1 / math.sqrt(left[pivot])
        for j in range(left.size):
            factor[rank, j] *= inverse
            left[j] -= factor[rank, j] ** 2
    return count


@lean
def find_gains(solver: Solver, rank: int, unbend: Floats, work: Floats, gains: Floats) -> None:
    """The squared singular values of the factor as a map of bends, by Jacobi's rotations.

    The columns of `unbend` are the straight densities, and then those with one bend each.
    """
    rows, zeros = work[1, : rank - solver.terms], work[0, len(unbend)]
    for k in range(len(rows)):
        combine(unbend, solver.every, work[0, solver.terms + k], solver.nodes, zeros, rows[k])
    for j in range(min(STRAIGHT, len(rows))):
        for k in range(j + 1, len(rows)):
            length = math.sqrt(rows[j, j] ** 2 + rows[k, j] ** 2)
            if length:
                rotate(rows[j], rows[k], rows[j, j] / length, rows[k, j] / length)
    for k in range(gains.size):
        gains[k] = TINY if k >= len(rows) else math.inf if k < STRAIGHT else inner(rows[k], rows[k])
    for _ in range(_SWEEPS):
        turned = False
        for j in range(STRAIGHT, len(rows)):
            for k in range(j + 1, len(rows)):
                product = inner(rows[j], rows[k])
                if product * product > _ORTHOGONAL**2 * gains[j] * gains[k]:
                    ratio, turned = (gains[j] - gains[k]) / (2 * product), True
                    tangent = math.copysign(1 / (abs(ratio) + math.sqrt(1 + ratio * ratio)), ratio)
                    cosine = 1 / math.sqrt(1 + tangent * tangent)
                    rotate(rows[j], rows[k], cosine, cosine * tangent)
                    gains[j] += tangent * product
                    gains[k] = max(gains[k] - tangent * product, TINY)
        if not turned:
            return
