"""Polynomials in the MLE and the log of the information, on the leaves of a k-d tree."""

import math

from fastest._kernels.elementary import fma, log
from fastest._kernels.jit import lean_kernel, piece
from fastest._kernels.posterior.panels import polynomial
from fastest._types import Floats, Ints

# Columns of a node. Its children are the nodes CHILD and CHILD + 1, the second for coordinates of
# CUT and above on AXIS. A leaf has a CHILD of 0, and a box from LEAST + axis to MOST + axis, whose
# extent in log information is LOG_RATIO. Its polynomials have TERMS terms in that variable, or
# none, and their coefficients are the panels from FIRST on.
CHILD, AXIS, CUT, FIRST, TERMS, LOG_RATIO = range(6)
LEAST, MOST, NODE_COLUMNS = 6, 8, 10
# Points wait at their leaf until there are this many, so that its polynomials vectorise.
BLOCK = 64


@lean_kernel
def look_up(
    nodes: Floats,
    table: Floats,
    mle: Floats,
    information: Floats,
    queues: Ints,
    work: Floats,
    out: Floats,
) -> int:
    """Fill out[j] from the j-th polynomial of each leaf, or with NaN. Returns how many are NaN.

    `queues` is zeros of shape (nodes, BLOCK + 1), each row ending in its count. `work` has shape
    (3, BLOCK).
    """
    missed = 0
    for i in range(mle.size):
        x, y, n = mle[i], information[i], 0
        while nodes[n, CHILD]:
            n = int(nodes[n, CHILD]) + ((y if nodes[n, AXIS] else x) >= nodes[n, CUT])
        node, queue = nodes[n], queues[n]
        inside = node[LEAST] <= x <= node[MOST] and node[LEAST + 1] <= y <= node[MOST + 1]
        if inside and node[TERMS]:
            queue[queue[BLOCK]] = i
            queue[BLOCK] += 1
            if queue[BLOCK] == BLOCK:
                _serve(node, table, mle, information, queue, work, out)
        else:
            for j in range(len(out)):
                out[j, i] = math.nan
            missed += 1
    for n in range(len(nodes)):
        if queues[n, BLOCK]:
            _serve(nodes[n], table, mle, information, queues[n], work, out)
    return missed


@piece
def _serve(
    node: Floats,
    table: Floats,
    mle: Floats,
    information: Floats,
    queue: Ints,
    work: Floats,
    out: Floats,
) -> None:
    count, terms, t, s, values = queue[BLOCK], int(node[TERMS]), work[0], work[1], work[2]
    low, width, least = node[LEAST], node[MOST] - node[LEAST], node[LEAST + 1]
    for b in range(count):
        t[b], s[b] = mle[queue[b]], information[queue[b]]
    log_ratio, queue[BLOCK] = node[LOG_RATIO], 0
    for b in range(count):
        t[b] = 2.0 * (t[b] - low) / width - 1.0 if width else 0.0
        s[b] = 2.0 * log(s[b] / least) / log_ratio - 1.0 if terms > 1 else 0.0
    for j in range(len(out)):
        for b in range(count):
            values[b] = 0.0
        for k in range(terms):
            panel = table[int(node[FIRST]) + (j + 1) * terms - 1 - k]
            for b in range(count):
                values[b] = fma(values[b], s[b], polynomial(panel, t[b]))
        for b in range(count):
            out[j, queue[b]] = values[b]
