"""Polynomials in the MLE and the log of the information, on the leaves of a k-d tree."""

import math

from numpy import uint64  # Numba checks a signed index for wrapping around.

from fastest._kernels.elementary import log
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import lean_kernel, piece
from fastest._kernels.lanes import LANES, broadcast, load, store
from fastest._types import Floats, Ints

# Columns of a node. Its children are the nodes CHILD and CHILD + 1, the second for coordinates of
# CUT and above on AXIS. A leaf has a CHILD of 0, and a box from LEAST + axis to MOST + axis, whose
# extent in log information is LOG_RATIO. Its polynomials have TERMS terms in that variable, or
# none. Each is a polynomial in the MLE, with its coefficients in a row of the table from FIRST on.
CHILD, AXIS, CUT, FIRST, TERMS, LOG_RATIO = range(6)
LEAST, MOST, NODE_COLUMNS = 6, 8, 10
# So many points are sorted into their leaves at a time, and stay in the cache meanwhile.
BLOCK = 2048


@lean_kernel
def look_up(
    nodes: Floats,
    table: Floats,
    mle: Floats,
    information: Floats,
    order: Ints,
    ranges: Ints,
    work: Floats,
    out: Floats,
    start: int,
) -> int:
    """Fill out[j, start:] from the j-th polynomial of each leaf, or with NaN, and count the NaN.

    `order` has shape (BLOCK,), `ranges` (nodes, 2), and `work` (3, BLOCK).
    """
    missed = 0
    for first in range(0, mle.size, BLOCK):
        ranges[0, 0], ranges[0, 1] = 0, min(BLOCK, mle.size - first)
        for k in range(ranges[0, 1]):
            order[k] = first + k
        for n, node in enumerate(nodes):  # A parent comes before its children.
            low, high, child = ranges[n, 0], ranges[n, 1], int(node[CHILD])
            points = order[low:high]
            if child:
                middle = low + _partition(points, information if node[AXIS] else mle, node[CUT])
                ranges[child, 0], ranges[child, 1] = low, middle
                ranges[child + 1, 0], ranges[child + 1, 1] = middle, high
            elif points.size:
                missed += _serve(node, table, mle, information, points, work, out, start)
    return missed


@piece
def _partition(points: Ints, coordinates: Floats, cut: float) -> int:
    """Move the points below `cut` to the front, with no branch to mispredict, and count them."""
    below = 0
    for k in range(points.size):
        point = points[k]
        points[k], points[uint64(below)] = points[uint64(below)], point
        below += coordinates[uint64(point)] < cut
    return below


@piece
def _serve(
    node: Floats,
    table: Floats,
    mle: Floats,
    information: Floats,
    points: Ints,
    work: Floats,
    out: Floats,
    start: int,
) -> int:
    """The values at a leaf's points. Returns how many of them it has none for."""
    count, terms, t, s, values = points.size, int(node[TERMS]), work[0], work[1], work[2]
    for b in range(count):
        t[b], s[b] = mle[uint64(points[b])], information[uint64(points[b])]
    missed = _to_unit_square(node, t[:count], s)
    for j in range(len(out)):
        first, row = int(node[FIRST]) + j * terms, out[j, start:]
        _evaluate(table[first : first + terms], t, s, values[:count])
        for b in range(count):
            row[uint64(points[b])] = values[b]
    return missed


@piece
def _to_unit_square(node: Floats, t: Floats, s: Floats) -> int:
    """Map MLEs and informations to [−1, 1]. A t outside the box becomes NaN, and is counted."""
    low, high, least, most = node[LEAST], node[MOST], node[LEAST + 1], node[MOST + 1]
    terms, log_ratio, missed = node[TERMS], node[LOG_RATIO], 0
    for b in range(t.size):
        inside = (terms > 0) & (low <= t[b]) & (t[b] <= high) & (least <= s[b]) & (s[b] <= most)
        place = 2.0 * (t[b] - low) / (high - low) - 1.0 if low < high else 0.0
        t[b] = place if inside else math.nan
        missed += not inside
    if terms > 1:
        for b in range(t.size):
            s[b] = log(s[b] / least) * (2.0 / log_ratio) - 1.0
    widen_loops_above()
    return missed


@piece
def _evaluate(rows: Floats, t: Floats, s: Floats, values: Floats) -> None:
    """The sum of rows[k, j] sᵏ tʲ, which is NaN wherever t is. The arrays end in spare lanes."""
    for b in range(0, values.size, LANES):
        store(values, b, 0.0 * load(t, b))
    for k in range(len(rows) - 1, -1, -1):
        degree = rows.shape[1] - 1
        while degree and rows[k, degree] == 0:
            degree -= 1
        for b in range(0, values.size, LANES):
            x, term = load(t, b), broadcast(rows[k, degree])
            for j in range(degree - 1, -1, -1):
                term = term * x + rows[k, uint64(j)]
            store(values, b, load(values, b) * load(s, b) + term)
