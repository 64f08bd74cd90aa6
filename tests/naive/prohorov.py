"""The Prohorov metric from its definition, and from a linear programme."""

from bisect import bisect_left
from itertools import product

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist


def distances(P, Q):
    return cdist(*(m.nodes.reshape(len(m.weights), -1) for m in (P, Q)))


def by_subsets(P, Q):
    """The least ε with P(A) ≤ Q(A^ε) + ε and Q(A) ≤ P(A^ε) + ε for every set A of atoms."""
    return max(_one_way(P, Q), _one_way(Q, P))


def _one_way(P, Q):
    table, worst = distances(P, Q), 0.0
    for chosen in map(np.array, product([False, True], repeat=len(table))):
        away = table[chosen].min(axis=0, initial=np.inf)
        mass = P.weights[chosen].sum()
        least = min(max(eps, mass - Q.weights[away <= eps].sum()) for eps in (0, *away))
        worst = max(worst, least)
    return worst


def by_transport(P, Q):
    """Strassen's form, with a linear programme for the mass matched within each distance."""
    table = distances(P, Q)

    def unmatched(eps):
        i, j = np.nonzero(table <= eps)
        if not len(i):
            return 1.0
        rows, columns = np.append(i, len(table) + j), np.tile(np.arange(len(i)), 2)
        ends = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (sum(table.shape), len(i)))
        return 1 + linprog(-np.ones(len(i)), ends, np.append(P.weights, Q.weights)).fun

    steps = np.unique(np.append(table[table < 1], [0, 1]))
    first = bisect_left(steps, True, key=lambda eps: unmatched(eps) <= eps)
    return min(steps[first], unmatched(steps[first - 1])) if first else 0.0
