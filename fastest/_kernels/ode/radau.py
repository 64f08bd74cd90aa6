"""One step of the implicit Radau IIA method of order 11.

The right-hand side's lanes hold the step's stages. Newton's equations fall into one complex system
for each pair of eigenvalues (Hairer and Wanner, IV.8).
"""

from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._kernels.jit import inlined, piece
from fastest._kernels.lanes import LANES, broadcast, store
from fastest._kernels.ode.rhs import call_rhs
from fastest._kernels.ode.steps import record_size
from fastest._types import Floats

Complexes: TypeAlias = NDArray[np.complex128]

STAGES = 6
_PAIRS = STAGES // 2
# The polynomial's defect at these shares of a step gives its error. The usual first one alone
# would miss that of a stiff state, which is right at the step's ends however wrong between them.
_PROBES = (0.0, 0.5)
_NUDGED = STAGES + len(_PROBES)  # The last stage once more, with every state nudged
_POINTS = _NUDGED + 1
_COLUMNS = (LANES - 1) // 2  # Of the Jacobian, in one call

_MOST_ITERATIONS = 12
_SETTLED = 0.01  # Newton's remaining error, in tolerances
_NUDGE, _NUDGE_AT_ZERO = 1e-8, 1e-3  # For differences: about √ε of a state, and a share of atol
_STALE = 0.1  # A Jacobian that takes back a smaller share of a nudge is out of date.


class Method(NamedTuple):
    """A step's polynomial is y + Σ z_i L_i(x) for 0 ≤ x ≤ 1, so that z_i is stage i's change."""

    points: Floats  # The x of the stages, the probes and the nudged stage
    basis: Floats  # [k, i]: L_i(x) = x Σ_k basis[k, i] (x − ½)^(STAGES − 1 − k)
    values: Floats  # [j, i]: L_i at point j
    slopes: Floats  # [j, i]: L_i′ at point j
    shifts: Complexes  # One of each conjugate pair of the eigenvalues of the stages' `slopes`
    inward: Complexes  # To their eigenvectors
    outward: Complexes  # And back


class Work(NamedTuple):
    t: Floats  # These four are the right-hand side's arguments, in lanes.
    y: Floats
    theta: Floats
    f: Floats
    state: Floats
    inflow: Floats
    tolerance: Floats
    nudge: Floats  # For differences
    z: Floats  # (states, stages)
    terms: Floats  # The last accepted step's polynomial
    jacobian: Floats
    factors: Complexes  # (pairs, states, states)
    w: Complexes  # (pairs, states)


@cache
def radau() -> Method:
    # From NumPy 2.5 on, even real roots come as complex numbers.
    roots = np.polynomial.legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real
    points = np.append((roots + 1) / 2, [*_PROBES, (roots[-1] + 1) / 2])
    basis = np.linalg.inv(np.vander(roots / 2) * points[:STAGES, None])
    polynomial, its_slope = (
        np.array([np.polyval(np.polyder(column, m), points - 0.5) for column in basis.T]).T
        for m in (0, 1)
    )
    values, slopes = points[:, None] * polynomial, polynomial + points[:, None] * its_slope
    shifts, vectors = np.linalg.eig(slopes[:STAGES])
    pairs = shifts[::2], np.linalg.inv(vectors)[::2], 2 * vectors.T[::2]
    return Method(*map(np.ascontiguousarray, (points, basis, values, slopes, *pairs)))


@piece
def workspace(states: int, parameters: int) -> Work:
    vectors = np.empty((4, states))
    return Work(
        t=np.empty((1, LANES))[0],
        y=np.empty((states, LANES)),
        theta=np.empty((parameters, LANES)),
        f=np.empty((states, LANES)),
        state=vectors[0],
        inflow=vectors[1],
        tolerance=vectors[2],
        nudge=vectors[3],
        z=np.empty((states, STAGES)),
        terms=np.empty((states, STAGES)),
        jacobian=np.empty((states, states)),
        factors=np.empty((_PAIRS, states, states), np.complex128),
        w=np.empty((_PAIRS, states), np.complex128),
    )


@piece
def fit_polynomial(method: Method, work: Work) -> None:
    for i in range(len(work.state)):
        for k in range(STAGES):
            work.terms[i, k] = _weighted(method.basis, k, work.z, i)


@piece
def advance(method: Method, work: Work, peaks: Floats, seeds: Floats, node: int) -> None:
    for i in range(len(work.state)):
        before, after = work.state[i], work.state[i] + work.z[i, STAGES - 1]
        first = _weighted(method.slopes, STAGES, work.z, i)
        last = _weighted(method.slopes, STAGES - 1, work.z, i)
        record_size(peaks, seeds, node, i, before, after, first, last)
        work.state[i] = after


@piece
def guess_stages(method: Method, work: Work, rtol: float, atol: Floats, reach: float) -> bool:
    """Guess `z`, `reach` lengths beyond the last step. True if that changes no state by much."""
    is_small = True
    for i in range(len(atol)):
        work.tolerance[i] = atol[i] + rtol * abs(work.state[i])
        for stage in range(STAGES):
            x = 1 + method.points[stage] * reach
            work.z[i, stage] = _change(work, i, x) - _change(work, i, 1.0) if reach else 0.0
        change = work.z[i, STAGES - 1]
        # Backward, or it would cross a switch long before the state does.
        nudge = _NUDGE * abs(work.state[i]) + _NUDGE_AT_ZERO * atol[i]
        work.nudge[i] = -nudge if change > 0 else nudge
        is_small &= abs(change) < work.tolerance[i]
    return is_small


@piece
def differentiate(rhs: int, work: Work, t: float) -> None:
    """Fill `jacobian` with the lesser of the differences up and down from lane 0.

    One of them may cross a switch. A Jacobian that is far too large would hold its state still.
    """
    states, y, f = len(work.state), work.y, work.f
    for first in range(0, states, _COLUMNS):
        count = min(_COLUMNS, states - first)
        store(work.t, (), broadcast(t))
        for i in range(states):
            store(y, i, broadcast(work.state[i]))
        for k in range(count):
            y[first + k, 2 * k + 1] += abs(work.nudge[first + k])
            y[first + k, 2 * k + 2] -= abs(work.nudge[first + k])
        call_rhs(rhs, 2 * count + 1, work.t, y, work.theta, f)
        for k in range(count):
            inverse = 1 / (y[first + k, 2 * k + 1] - y[first + k, 0])
            for i in range(states):
                up, down = f[i, 2 * k + 1] - f[i, 0], f[i, 0] - f[i, 2 * k + 2]
                work.jacobian[i, first + k] = inverse * (down if abs(down) < abs(up) else up)


@piece
def factor(method: Method, work: Work, h: float) -> None:
    """LU of shift/h − J, with the pivots inverted. If a poor pivot spoils it, the step shrinks."""
    lu, states = work.factors, len(work.state)
    for pair in range(_PAIRS):
        for i in range(states):
            for j in range(states):
                lu[pair, i, j] = -work.jacobian[i, j]
            lu[pair, i, i] += method.shifts[pair] * (1 / h)
            for k in range(i):
                if lu[pair, i, k] != 0:  # Large systems tend to be sparse.
                    lu[pair, i, k] = ratio = lu[pair, i, k] * lu[pair, k, k]
                    for j in range(np.uint64(k + 1), np.uint64(states)):
                        lu[pair, i, j] -= ratio * lu[pair, k, j]
            pivot = lu[pair, i, i]
            lu[pair, i, i] = pivot.conjugate() * (1 / (pivot.real**2 + pivot.imag**2))


@piece
def _substitute(work: Work, pair: int) -> None:
    """Solve in place, in `w`."""
    lu, w, states = work.factors, work.w, len(work.state)
    for i in range(states):
        total = w[pair, i]
        for j in range(i):
            total -= lu[pair, i, j] * w[pair, j]
        w[pair, i] = total
    for i in range(states - 1, -1, -1):
        total = w[pair, i]
        for j in range(np.uint64(i + 1), np.uint64(states)):
            total -= lu[pair, i, j] * w[pair, j]
        w[pair, i] = total * lu[pair, i, i]


@piece
def newton(
    rhs: int, method: Method, work: Work, t: float, h: float, window: tuple[float, float]
) -> bool:
    """Whether `z` settled. Then `f` has its defects."""
    last, has_settled = np.inf, False
    for _ in range(_MOST_ITERATIONS):
        _defects(rhs, method, work, t, h, window)
        if has_settled:
            return not _is_stale(method, work, h)
        size = _correct(method, work)
        if not size < last:
            break
        has_settled = size < _SETTLED or (last < np.inf and size * size < _SETTLED * (last - size))
        last = size
    return False


@piece
def _defects(
    rhs: int, method: Method, work: Work, t: float, h: float, window: tuple[float, float]
) -> None:
    """Fill `f` with the right-hand side less the polynomial's slope, at each point."""
    for point in range(_POINTS):
        work.t[point] = max(min(t + h * method.points[point], window[1]), window[0])
        for i in range(len(work.state)):
            work.y[i, point] = work.state[i] + _weighted(method.values, point, work.z, i)
    for i in range(len(work.state)):
        work.y[i, _NUDGED] += work.nudge[i]
    call_rhs(rhs, _POINTS, work.t, work.y, work.theta, work.f)
    for point in range(_POINTS):
        for i in range(len(work.state)):
            slope = _weighted(method.slopes, point, work.z, i) * (1 / h)
            work.f[i, point] += work.inflow[i] - slope


@inlined
def _weighted(table: Floats | Complexes, row: int, stages: Floats, state: int) -> float:
    total = table[row, 0] * stages[state, 0]
    for stage in range(1, STAGES):
        total += table[row, stage] * stages[state, stage]
    return total


@piece
def _correct(method: Method, work: Work) -> float:
    """One step of Newton's method on `z`, and its size in tolerances."""
    for pair in range(_PAIRS):
        for i in range(len(work.state)):
            work.w[pair, i] = _weighted(method.inward, pair, work.f, i)
        _substitute(work, pair)
    size = 0.0
    for i in range(len(work.state)):
        for stage in range(STAGES):
            change = 0.0
            for pair in range(_PAIRS):
                change += (method.outward[pair, stage] * work.w[pair, i]).real
            work.z[i, stage] += change
            size += (change / work.tolerance[i]) ** 2
    return np.sqrt(size / STAGES)


@piece
def _is_stale(method: Method, work: Work, h: float) -> bool:
    """Whether Newton's method would hardly take back some state's nudge at the step's end.

    Then the stiffness has gone since the Jacobian was taken, and small corrections prove nothing.
    """
    for i in range(len(work.state)):
        response = work.f[i, _NUDGED] - work.f[i, STAGES - 1]
        work.w[0, i] = method.shifts[0] * (work.nudge[i] / h) - response
    _substitute(work, 0)
    is_stale = False
    for i in range(len(work.state)):
        is_stale |= abs(work.w[0, i].real) + abs(work.w[0, i].imag) < _STALE * abs(work.nudge[i])
    return is_stale


@piece
def step_error(method: Method, work: Work) -> float:
    """In tolerances."""
    size = 0.0
    for probe in range(STAGES, _NUDGED):
        for i in range(len(work.state)):
            work.w[0, i] = work.f[i, probe]
        _substitute(work, 0)
        for i in range(len(work.state)):
            size += (work.w[0, i].real ** 2 + work.w[0, i].imag ** 2) / work.tolerance[i] ** 2
    return np.sqrt(size)


@piece
def _change(work: Work, state: int, x: float) -> float:
    total = 0.0
    for k in range(STAGES):
        total = total * (x - 0.5) + work.terms[state, k]
    return total * x


@piece
def write_output(work: Work, x: float, observe: Floats, out: Floats, j: int) -> None:
    for row in range(len(observe)):
        out[row, j] = 0.0
        for i in range(len(work.state)):
            if observe[row, i] != 0:
                out[row, j] += observe[row, i] * (work.state[i] + _change(work, i, x))
