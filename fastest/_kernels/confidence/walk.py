"""The weight solver's active-set steps, for a linear cost within a ball.

The problem is to minimise Σ cost[j] w[j] / Σ w[j] over w ≥ 0 with ‖Σ w[j] a[j] − z‖ ≤ radius. On a
set of independent columns, the minimum of Σ (cost[j] − level) w[j] has a closed form. The weights
walk towards it, and the level then falls to their ratio, which is Dinkelbach's method. While the
ball is out of reach the level is NaN, and they walk towards the least squares.
"""

import math
from typing import NamedTuple

from fastest._kernels.jit import piece, summing
from fastest._kernels.products import dot, subtract
from fastest._kernels.weights.basis import Basis, append, remove, strip
from fastest._types import EPS, Floats

RADIUS, LEVEL, MASS, ROUNDING = 0, 1, 2, 3

# A level just below the ratio keeps the huge weights of faint columns out of the final multipliers.
_MARGIN = 1e-12
_FAINT = 1e-7  # A column is unseen if all the mass there would move the fit by so many radii.
_COST_ROUNDING = 1e-13  # A cost less the level may be wrong by this share of the cost.
_PRODUCT_ROUNDING = 32 * EPS  # Of ‖λ‖‖a‖, in λ·a, for vectors of some tens of entries.
_MOST_LEVELS = 30  # Dinkelbach's method converges superlinearly, so only rounding reaches this.


class Walk(NamedTuple):
    """Column a[j] is rows[:, j] + shift, with one more entry than `rows` has.

    The first `slacks` columns belong to inequalities. They have no mass, cost or shift.
    """

    basis: Basis
    rows: Floats
    slacks: int
    shift: Floats
    lengths: Floats  # Of the columns of `rows`, without the entries of the inequalities.
    costs: Floats
    weights: Floats
    reduced: Floats  # The reduced costs, cost[j] + λ·a[j] − level.
    multipliers: Floats  # λ, for which cost[j] + λ·a[j] is the level at every member.
    slopes: Floats  # The cost's gradient in the coordinates of the basis.
    direction: Floats
    state: Floats  # The radius, the level, Σ w, and the rounding error of λ·a for each unit of a.


@piece
def admit(walk: Walk, j: int) -> bool:
    """Let column j in if it would help. The weights must then `settle`."""
    basis, state = walk.basis, walk.state
    column, level = basis.q[basis.size[0]], state[LEVEL]
    length = load(walk, j)
    cost = 0.0 if math.isnan(level) else _cost(walk, j)
    rounding = state[ROUNDING] * length + (_COST_ROUNDING * abs(walk.costs[j]) if cost else 0.0)
    if walk.weights[j] > 0 or not cost + dot(column, walk.multipliers) < -rounding:
        return False
    if cost < 0 and length * state[MASS] < _FAINT * state[RADIUS]:
        state[LEVEL] = walk.costs[j]
        return True
    for _ in range(2):
        if append(basis, j, length, math.isnan(level)):
            return True
        if math.isnan(level) or not _exchange(walk, j):
            break
        load(walk, j)
    walk.weights[j] = 0.0
    return state[LEVEL] < level


@summing
def load(walk: Walk, j: int) -> float:
    """Put column j where `append` expects it, and return its length."""
    q, k, rows, shift = walk.basis.q, walk.basis.size[0], walk.rows, walk.shift
    mass, total = 1.0 if j >= walk.slacks else 0.0, 0.0
    for i in range(shift.size):
        q[k, i] = entry = mass * shift[i] + (rows[i, j] if i < len(rows) else 0.0)
        total += entry * entry
    return math.sqrt(total)


@piece
def settle(walk: Walk) -> None:
    """Walk to the members' best weights, dropping each that reaches 0. Renew the multipliers."""
    basis, state, multipliers = walk.basis, walk.state, walk.multipliers
    while True:
        room = state[RADIUS] * state[RADIUS] - dot(basis.residual, basis.residual)
        if not room > 0:
            state[LEVEL] = math.nan
        steepness = 0.0 if math.isnan(state[LEVEL]) else _slopes(walk) / math.sqrt(room)
        for k in range(basis.size[0]):
            walk.direction[k] = basis.z[k] - (walk.slopes[k] / steepness if steepness else 0.0)
        _back_substitute(walk)
        for k in range(basis.size[0]):
            walk.direction[k] -= walk.weights[basis.members[k]]
        if _move(walk, 1.0) == 1.0:
            break
    for i in range(multipliers.size):
        multipliers[i] = -basis.residual[i] * (1.0 if math.isnan(state[LEVEL]) else steepness)
    if steepness:
        subtract(basis.q, basis.size[0], walk.slopes, multipliers)
    state[ROUNDING] = _PRODUCT_ROUNDING * math.sqrt(dot(multipliers, multipliers))


@piece
def relevel(walk: Walk) -> float:
    """Settle, and lower the level to the members' least ratio. Return it."""
    basis, state = walk.basis, walk.state
    strip(basis, basis.residual, basis.z)  # Its rounding error would swamp the multipliers.
    for _ in range(_MOST_LEVELS):
        settle(walk)
        total = mass = 0.0
        least, greatest = math.inf, -math.inf
        for k in range(basis.size[0]):
            j = basis.members[k]
            if j >= walk.slacks:
                total += walk.weights[j] * walk.costs[j]
                mass += walk.weights[j]
                least, greatest = min(least, walk.costs[j]), max(greatest, walk.costs[j])
        mean, state[MASS] = total / mass if least < greatest else least, mass
        inside = dot(basis.residual, basis.residual) < state[RADIUS] * state[RADIUS]
        if mean >= state[LEVEL] or not inside:
            break
        state[LEVEL] = mean - _MARGIN * abs(mean) if least < greatest else mean
    return state[LEVEL]


@piece
def _cost(walk: Walk, j: int) -> float:
    return walk.costs[j] - walk.state[LEVEL] if j >= walk.slacks else 0.0


@summing
def _slopes(walk: Walk) -> float:
    """Fill `slopes`, and return their length."""
    r, slopes, total = walk.basis.r, walk.slopes, 0.0
    for k in range(walk.basis.size[0]):
        rest = _cost(walk, walk.basis.members[k])
        for i in range(k):
            rest -= r[k, i] * slopes[i]
        slopes[k] = rest / r[k, k]
        total += slopes[k] * slopes[k]
    return math.sqrt(total)


@summing
def _back_substitute(walk: Walk) -> None:
    """Turn `direction` from coordinates in the basis into weights of the members."""
    r, direction = walk.basis.r, walk.direction
    for k in range(walk.basis.size[0] - 1, -1, -1):
        direction[k] = weight = direction[k] / r[k, k]
        for i in range(k):
            direction[i] -= weight * r[k, i]


@piece
def _move(walk: Walk, step: float) -> float:
    """Go this far along `direction`, or until a weight is 0. Return how far that was."""
    members, weights, direction = walk.basis.members, walk.weights, walk.direction
    size = blocking = walk.basis.size[0]
    for k in range(size):
        if weights[members[k]] < -step * direction[k]:
            step, blocking = weights[members[k]] / -direction[k], k
    if step < math.inf:
        for k in range(size):
            weights[members[k]] = max(weights[members[k]] + step * direction[k], 0.0)
    if blocking < size:
        weights[members[blocking]] = 0.0
        remove(walk.basis, blocking)
    return step


@piece
def _exchange(walk: Walk, j: int) -> bool:
    """Give weight to a column that the members span, at the same fit, until one of them leaves."""
    basis = walk.basis
    size = basis.size[0]
    for k in range(size):
        walk.direction[k] = -basis.r[size, k]
    _back_substitute(walk)
    step = _move(walk, math.inf)
    if step < math.inf:
        walk.weights[j] += step
        return True
    # None ever leaves, so this mixture can grow until it outweighs the rest.
    total, mass = _cost(walk, j), 1.0 if j >= walk.slacks else 0.0
    for k in range(size):
        total += walk.direction[k] * _cost(walk, basis.members[k])
        mass += walk.direction[k] if basis.members[k] >= walk.slacks else 0.0
    if total < 0 < mass:
        walk.state[LEVEL] += total / mass
    return False
