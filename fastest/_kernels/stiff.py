"""The implicit Radau IIA method of order 11, for the nodes that are too stiff for `ode.py`.

It solves one node at a time, and the right-hand side's lanes hold a step's stages. Newton's
equations fall into one complex system for each pair of eigenvalues (Hairer and Wanner, IV.8).
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastest._kernels.jit import inlined, kernel, piece
from fastest._kernels.lanes import LANES, spread, store
from fastest._kernels.ode import limited, record_size
from fastest._kernels.rhs import call_rhs
from fastest._types import Bools, Floats

_STAGES = 6
_PAIRS = _STAGES // 2
# The polynomial's defect at these shares of a step gives its error. The usual first one alone
# would miss that of a stiff state, which is right at the step's ends however wrong between them.
_PROBES = (0.0, 0.5)
_NUDGED = _STAGES + len(_PROBES)  # The last stage once more, with every state nudged
_POINTS = _NUDGED + 1
_COLUMNS = (LANES - 1) // 2  # Of the Jacobian, in one call

_REVIEW, _LEAST_PACE = 10_000, 1e-3  # So many steps must cover this share of the span.
_MOST_ITERATIONS = 12
_SETTLED = 0.01  # Newton's remaining error, in tolerances
_WORTH_FACTORING = 1.5  # A step that could grow by less keeps its length, and its factors.
_FIRST_STEP = 1e-6  # of the whole span
_INSTANT = 4e-15  # of |t|. No shorter step could place a switch any better.


class Method(NamedTuple):
    """A step's polynomial is y + Σ z_i L_i(x) for 0 ≤ x ≤ 1, so that z_i is stage i's change."""

    points: Floats  # The x of the stages, the probes and the nudged stage
    basis: Floats  # [k, i]: L_i(x) = x Σ_k basis[k, i] (x − ½)^(_STAGES − 1 − k)
    values: Floats  # [j, i]: L_i at point j
    slopes: Floats  # [j, i]: L_i′ at point j
    shifts: Any  # One of each conjugate pair of the eigenvalues of the stages' `slopes`
    inward: Any  # To their eigenvectors
    outward: Any  # And back


class _Work(NamedTuple):
    t: Floats  # These four are the right-hand side's arguments, in lanes.
    y: Floats
    theta: Floats
    f: Floats
    state: Floats
    tolerance: Floats
    nudge: Floats  # For differences
    z: Floats  # (states, stages)
    terms: Floats  # The last accepted step's polynomial
    jacobian: Floats
    factors: Any  # (pairs, states, states)
    w: Any  # (pairs, states)


@cache
def radau() -> Method:
    # From NumPy 2.5 on, even real roots come as complex numbers.
    roots = np.polynomial.legendre.legroots([0] * (_STAGES - 1) + [-1, 1]).real
    points = np.append((roots + 1) / 2, [*_PROBES, (roots[-1] + 1) / 2])
    basis = np.linalg.inv(np.vander(roots / 2) * points[:_STAGES, None])
    factor, its_slope = (
        np.array([np.polyval(np.polyder(column, m), points - 0.5) for column in basis.T]).T
        for m in (0, 1)
    )
    values, slopes = points[:, None] * factor, factor + points[:, None] * its_slope
    shifts, vectors = np.linalg.eig(slopes[:_STAGES])
    pairs = shifts[::2], np.linalg.inv(vectors)[::2], 2 * vectors.T[::2]
    return Method(*map(np.ascontiguousarray, (points, basis, values, slopes, *pairs)))


@kernel
def integrate_stiff(
    rhs: int,
    method: Method,
    rtol: float,
    t0: float,
    longest: float,
    stops: Floats,
    times: Floats,
    observe: Floats,
    theta: Floats,
    y0: Floats,
    atol: Floats,
    out: Floats,
    sizes: Floats,
    solved: Bools,
) -> None:
    """With the arguments of `ode.integrate`."""
    work, limits = _workspace(y0.shape[1], theta.shape[1]), (t0, longest, stops)
    for k in range(len(y0)):
        for i in range(y0.shape[1]):
            work.state[i] = y0[k, i]
        for i in range(theta.shape[1]):
            store(work.theta, i, spread(theta[k, i]))
        solved[k] = _solve(
            rhs, method, work, rtol, atol[k], limits, times, observe, out[k], sizes, k
        )


@piece
def _workspace(states: int, parameters: int) -> _Work:
    vectors = np.empty((3, states))
    return _Work(
        t=np.empty((1, LANES))[0],
        y=np.empty((states, LANES)),
        theta=np.empty((parameters, LANES)),
        f=np.empty((states, LANES)),
        state=vectors[0],
        tolerance=vectors[1],
        nudge=vectors[2],
        z=np.empty((states, _STAGES)),
        terms=np.empty((states, _STAGES)),
        jacobian=np.empty((states, states)),
        factors=np.empty((_PAIRS, states, states), np.complex128),
        w=np.empty((_PAIRS, states), np.complex128),
    )


@piece
def _solve(
    rhs: int,
    method: Method,
    work: _Work,
    rtol: float,
    atol: Floats,
    limits: tuple[float, float, Floats],
    times: Floats,
    observe: Floats,
    out: Floats,
    sizes: Floats,
    node: int,
) -> bool:
    (t0, longest, stops), end, written = limits, times[-1], 0
    t, h, last, growth = t0, _FIRST_STEP * (end - t0), 0.0, 0.0
    milestone, steps = t0, 0
    while steps < _REVIEW:
        h, steps = limited(t, min(h, longest), stops, node), steps + 1
        if not h > 0:
            break
        if t > milestone + _LEAST_PACE * (end - t0):
            milestone, steps = t, 0
        reach = h / last if last else 0.0
        # Unlike a switch, a pole is steep before it is reached.
        is_switch = _prepare(method, work, rtol, atol, reach) and h < _INSTANT * abs(t)
        if not 0.999 * last < h < 1.001 * last or growth != 1:
            _differentiate(rhs, work, t)
            _factor(method, work, h)
        error = 50.0
        if _newton(rhs, method, work, t, h):
            error = 0.0 if is_switch else _error(method, work)
        elif is_switch and np.isfinite(work.f[0, _STAGES - 1]):
            _prepare(method, work, rtol, atol, reach)  # No Jacobian suits both sides: coast across.
            error = 0.0
        if error <= 1:
            reached = end if h >= end - t else t + h
            for i in range(len(atol)):
                for k in range(_STAGES):
                    work.terms[i, k] = _weighted(method.basis, k, work.z, i)
            while written < len(times) and times[written] <= reached:
                _observe(work, (times[written] - t) / h, observe, out, written)
                written += 1
            for i in range(len(atol)):
                before, after = work.state[i], work.state[i] + work.z[i, _STAGES - 1]
                first = _weighted(method.slopes, _STAGES, work.z, i)
                final = _weighted(method.slopes, _STAGES - 1, work.z, i)
                record_size(sizes, node, i, before, after, first, final)
                work.state[i] = after
            t, last = reached, h
        growth = min(max(0.2, 0.85 * error ** (-1 / (_STAGES + 1))), 4.0)
        growth = 1.0 if 1 < growth < _WORTH_FACTORING else growth
        h *= growth
    return written == len(times)


@piece
def _prepare(method: Method, work: _Work, rtol: float, atol: Floats, reach: float) -> bool:
    """Guess `z`, `reach` lengths beyond the last step. True if that changes no state by much."""
    is_calm = True
    for i in range(len(atol)):
        work.tolerance[i] = atol[i] + rtol * abs(work.state[i])
        for stage in range(_STAGES):
            x = 1 + method.points[stage] * reach
            work.z[i, stage] = _change(work, i, x) - _change(work, i, 1.0) if reach else 0.0
        change = work.z[i, _STAGES - 1]
        # Backward, or it would cross a switch long before the state does.
        work.nudge[i] = (1e-8 * abs(work.state[i]) + 1e-3 * atol[i]) * (-1 if change > 0 else 1)
        is_calm &= abs(change) < work.tolerance[i]
    return is_calm


@piece
def _differentiate(rhs: int, work: _Work, t: float) -> None:
    """Fill `jacobian` with the lesser of the differences up and down from lane 0.

    One of them may cross a switch. A Jacobian that is far too large would hold its state still.
    """
    states, y, f = len(work.state), work.y, work.f
    for first in range(0, states, _COLUMNS):
        count = min(_COLUMNS, states - first)
        store(work.t, (), spread(t))
        for i in range(states):
            store(y, i, spread(work.state[i]))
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
def _factor(method: Method, work: _Work, h: float) -> None:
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
def _substitute(work: _Work, pair: int) -> None:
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
def _newton(rhs: int, method: Method, work: _Work, t: float, h: float) -> bool:
    """Whether `z` settled. Then `f` has its defects."""
    last, has_settled = np.inf, False
    for _ in range(_MOST_ITERATIONS):
        _defects(rhs, method, work, t, h)
        if has_settled:
            return not _is_held(method, work, h)
        size = _correct(method, work)
        if not size < last:
            break
        has_settled = size < _SETTLED or (last < np.inf and size * size < _SETTLED * (last - size))
        last = size
    return False


@piece
def _defects(rhs: int, method: Method, work: _Work, t: float, h: float) -> None:
    """Fill `f` with the right-hand side less the polynomial's slope, at each point."""
    for point in range(_POINTS):
        work.t[point] = t + h * method.points[point]
        for i in range(len(work.state)):
            work.y[i, point] = work.state[i] + _weighted(method.values, point, work.z, i)
    for i in range(len(work.state)):
        work.y[i, _NUDGED] += work.nudge[i]
    call_rhs(rhs, _POINTS, work.t, work.y, work.theta, work.f)
    for point in range(_POINTS):
        for i in range(len(work.state)):
            work.f[i, point] -= _weighted(method.slopes, point, work.z, i) * (1 / h)


@inlined
def _weighted(table: Any, row: int, stages: Floats, state: int) -> Any:
    total = table[row, 0] * stages[state, 0]
    for stage in range(1, _STAGES):
        total += table[row, stage] * stages[state, stage]
    return total


@piece
def _correct(method: Method, work: _Work) -> float:
    """One step of Newton's method on `z`, and its size in tolerances."""
    for pair in range(_PAIRS):
        for i in range(len(work.state)):
            work.w[pair, i] = _weighted(method.inward, pair, work.f, i)
        _substitute(work, pair)
    size = 0.0
    for i in range(len(work.state)):
        for stage in range(_STAGES):
            change = 0.0
            for pair in range(_PAIRS):
                change += (method.outward[pair, stage] * work.w[pair, i]).real
            work.z[i, stage] += change
            size += (change / work.tolerance[i]) ** 2
    return np.sqrt(size / _STAGES)


@piece
def _is_held(method: Method, work: _Work, h: float) -> bool:
    """Whether Newton's method would hardly take back some state's nudge at the step's end.

    Then the stiffness has gone since the Jacobian was taken, and small corrections prove nothing.
    """
    for i in range(len(work.state)):
        response = work.f[i, _NUDGED] - work.f[i, _STAGES - 1]
        work.w[0, i] = method.shifts[0] * (work.nudge[i] / h) - response
    _substitute(work, 0)
    is_held = False
    for i in range(len(work.state)):
        is_held |= abs(work.w[0, i].real) + abs(work.w[0, i].imag) < 0.1 * abs(work.nudge[i])
    return is_held


@piece
def _error(method: Method, work: _Work) -> float:
    """In tolerances."""
    size = 0.0
    for probe in range(_STAGES, _NUDGED):
        for i in range(len(work.state)):
            work.w[0, i] = work.f[i, probe]
        _substitute(work, 0)
        for i in range(len(work.state)):
            size += (work.w[0, i].real ** 2 + work.w[0, i].imag ** 2) / work.tolerance[i] ** 2
    return np.sqrt(size)


@piece
def _change(work: _Work, state: int, x: float) -> float:
    total = 0.0
    for k in range(_STAGES):
        total = total * (x - 0.5) + work.terms[state, k]
    return total * x


@piece
def _observe(work: _Work, x: float, observe: Floats, out: Floats, j: int) -> None:
    for row in range(len(observe)):
        out[row, j] = 0.0
        for i in range(len(work.state)):
            if observe[row, i] != 0:
                out[row, j] += observe[row, i] * (work.state[i] + _change(work, i, x))
