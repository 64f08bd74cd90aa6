"""The most mass that can be matched between atoms at most ε apart.

On a line a greedy sweep finds it. Elsewhere it is a maximum flow from the atoms p of one measure
to the atoms q of the other, by Dinic's method. The pairs within ε are never listed: a k-d tree
finds them as needed, so memory stays linear in the atoms.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.jit import inlined, kernel
from fastest._types import Floats, Ints

UNREACHED = 2**62
_DEAD = -1


class Tree(NamedTuple):
    """A complete k-d tree over the atoms q. Node 1 is the root; node i has children 2i, 2i + 1."""

    points: Floats  # (m, d), leaf by leaf
    starts: Ints  # each leaf's first point, and m
    leaf: Ints  # each point's node
    low: Floats  # (nodes, d): the corners of each node's box
    high: Floats
    level: Ints  # each point's distance, in the flow's graph, from unmatched mass
    top: Ints  # the highest level under each node


class Flow(NamedTuple):
    """A matching. Its edges are sorted by q up to `starts[-1]`; after that is room for new ones."""

    supply: Floats  # the unmatched mass of each p
    demand: Floats  # and of each q
    starts: Ints  # each q's first edge
    source: Ints
    target: Ints
    amount: Floats


@kernel
def sweep(x: Floats, p: Floats, y: Floats, q: Floats, reach: float) -> tuple[float, float, float]:
    """For sorted atoms: the unmatched mass, the longest match, and the shortest one refused."""
    total, unmatched, longest, refused = 0.0, 0.0, 0.0, math.inf
    j, demand = 0, q[0]
    for i in range(len(x)):
        supply = p[i]
        while supply > 0 and j < len(y):
            distance = abs(x[i] - y[j])
            if distance <= reach:
                moved = min(supply, demand)
                supply, demand, longest = supply - moved, demand - moved, max(longest, distance)
            else:
                refused = min(refused, distance)
                if y[j] > x[i]:
                    break
                demand = 0.0
            if demand == 0:
                j += 1
                demand = q[min(j, len(q) - 1)]
        total, unmatched = total + p[i], unmatched + supply
    return unmatched / total, longest, refused  # Exactly 1 if nothing matches, despite rounding.


@kernel
def set_levels(x: Floats, tree: Tree, flow: Flow, reach: float, level: Ints) -> bool:
    """Search breadth first from the unmatched p. True if that meets an unmatched q."""
    for q in range(len(tree.level)):
        tree.level[q] = UNREACHED
    for node in range(len(tree.top)):
        tree.top[node] = UNREACHED
    queue, queued, met = np.empty(len(x), np.int64), 0, False
    for p in range(len(x)):
        level[p] = UNREACHED
        if flow.supply[p] > 0:
            level[p], queue[queued] = 0, p
            queued += 1
    done = 0
    while done < queued:
        p, q = queue[done], -1
        while True:
            q = _next_near(tree, x, p, reach, UNREACHED, q)
            if q < 0:
                break
            _set_level(tree, q, level[p])
            met |= flow.demand[q] > 0
            for edge in range(flow.starts[q], flow.starts[q + 1]):
                partner = flow.source[edge]
                if level[partner] == UNREACHED:
                    level[partner], queue[queued] = level[p] + 1, partner
                    queued += 1
        done += 1
    return met


@kernel
def push_along_levels(x: Floats, tree: Tree, flow: Flow, reach: float, level: Ints) -> None:
    """Match more mass, depth first along rising levels, until no path or no room is left."""
    # Each p tries one q at a time, over a new edge; each q tries one of its old edges at a time.
    trying, new_edge, path = np.full(len(x), -1), np.full(len(x), -1), np.full(len(x), -1)
    old_edge, used = flow.starts.copy(), flow.starts[-1]
    for root in range(len(x)):
        depth, path[0] = 0, root
        while depth >= 0 and flow.supply[root] > 0:
            p = path[depth]
            q = trying[p]
            if q < 0 or tree.level[q] == _DEAD:
                q = _next_near(tree, x, p, reach, level[p], q)
                trying[p], new_edge[p] = q, -1
            if q < 0:
                level[p] = _DEAD
                depth -= 1
            elif flow.demand[q] > 0:
                if used + depth >= len(flow.amount):
                    return
                used = _augment(flow, path, depth, trying, new_edge, old_edge, used)
                depth = 0
            elif _next_edge(flow, old_edge, q, level, level[p] + 1):
                depth += 1
                path[depth] = flow.source[old_edge[q]]
            else:
                _set_level(tree, q, _DEAD)


@inlined
def _next_edge(flow: Flow, old_edge: Ints, q: int, level: Ints, wanted: int) -> bool:
    """Move `old_edge[q]` on to mass that a p of the wanted level could take back, if any."""
    while old_edge[q] < flow.starts[q + 1]:
        if flow.amount[old_edge[q]] > 0 and level[flow.source[old_edge[q]]] == wanted:
            return True
        old_edge[q] += 1
    return False


@inlined
def _augment(
    flow: Flow, path: Ints, depth: int, trying: Ints, new_edge: Ints, old_edge: Ints, used: int
) -> int:
    """Send all that fits along the path. Returns the number of edges now in use."""
    first, last = path[0], trying[path[depth]]
    moved = min(flow.supply[first], flow.demand[last])
    for step in range(depth):
        moved = min(moved, flow.amount[old_edge[trying[path[step]]]])
    flow.supply[first] -= moved
    flow.demand[last] -= moved
    for step in range(depth + 1):
        p = path[step]
        if new_edge[p] < 0:
            new_edge[p], flow.source[used], flow.target[used] = used, p, trying[p]
            used += 1
        flow.amount[new_edge[p]] += moved
        if step < depth:
            flow.amount[old_edge[trying[p]]] -= moved
    return used


@inlined
def _next_near(tree: Tree, x: Floats, p: int, reach: float, least: int, after: int) -> int:
    """The first q after `after` that is within reach of p, with a level of at least `least`."""
    leaves = len(tree.starts) - 1
    node = 1 if after < 0 else tree.leaf[after]
    while node:
        if tree.top[node] >= least and _distance(x, p, tree.low, tree.high, node) <= reach:
            if node < leaves:
                node *= 2
                continue
            first = max(after + 1, tree.starts[node - leaves])
            for q in range(first, tree.starts[node - leaves + 1]):
                if tree.level[q] >= least and _distance(x, p, tree.points, tree.points, q) <= reach:
                    return q
        while node & 1:
            node >>= 1
        node += node > 0
    return -1


@inlined
def _distance(x: Floats, p: int, low: Floats, high: Floats, box: int) -> float:
    total = 0.0
    for axis in range(x.shape[1]):
        gap = max(low[box, axis] - x[p, axis], x[p, axis] - high[box, axis], 0.0)
        total += gap * gap
    return math.sqrt(total)


@inlined
def _set_level(tree: Tree, q: int, level: int) -> None:
    tree.level[q] = level
    node, leaves = tree.leaf[q], len(tree.starts) - 1
    for other in range(tree.starts[node - leaves], tree.starts[node - leaves + 1]):
        level = max(level, tree.level[other])
    while node and tree.top[node] != level:
        tree.top[node] = level
        level = max(level, tree.top[node ^ 1])
        node >>= 1
