"""Polynomials in the MLE and the log of the information, on the leaves of a k-d tree."""

import math

from fastest._kernels.elementary import fma
from fastest._kernels.jit import lean_kernel
from fastest._kernels.posterior.panels import polynomial
from fastest._types import Floats

# Columns of a node. Its children are the nodes CHILD and CHILD + 1, the second for coordinates of
# CUT and above on AXIS. A leaf has a CHILD of 0, and a box from LEAST + axis to MOST + axis, whose
# extent in log information is LOG_RATIO. Its polynomials have TERMS terms in that variable, or
# none, and their coefficients are the panels from FIRST on.
CHILD, AXIS, CUT, FIRST, TERMS, LOG_RATIO = range(6)
LEAST, MOST, NODE_COLUMNS = 6, 8, 10


@lean_kernel
def look_up(nodes: Floats, table: Floats, mle: Floats, information: Floats, out: Floats) -> int:
    """Fill out[j] from the j-th polynomial of each leaf, or with NaN. Returns how many are NaN."""
    missed = 0
    for i in range(mle.size):
        x, y, n = mle[i], information[i], 0
        while nodes[n, CHILD]:
            n = int(nodes[n, CHILD]) + ((y if nodes[n, AXIS] else x) >= nodes[n, CUT])
        low, high, terms = nodes[n, LEAST], nodes[n, MOST], int(nodes[n, TERMS])
        if not (terms and low <= x <= high and nodes[n, LEAST + 1] <= y <= nodes[n, MOST + 1]):
            for j in range(out.shape[0]):
                out[j, i] = math.nan
            missed += 1
            continue
        t = 2.0 * (x - low) / (high - low) - 1.0 if low < high else 0.0
        s = (
            2.0 * math.log(y / nodes[n, LEAST + 1]) / nodes[n, LOG_RATIO] - 1.0
            if terms > 1
            else 0.0
        )
        for j in range(out.shape[0]):
            last, value = int(nodes[n, FIRST]) + (j + 1) * terms - 1, 0.0
            for k in range(terms):  # The max spares a test for negative indices in each term.
                value = fma(value, s, polynomial(table[max(last - k, 0)], t))
            out[j, i] = value
    return missed
