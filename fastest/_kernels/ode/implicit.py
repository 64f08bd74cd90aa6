"""The implicit Radau IIA method of order 11, for the nodes that are too stiff for `explicit.py`.

It solves one node at a time, and the right-hand side's lanes hold a step's stages. Newton's
equations fall into one complex system for each pair of eigenvalues (Hairer and Wanner, IV.8).
"""

from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._kernels.jit import inlined, kernel, lean, piece
from fastest._kernels.ode.lanes import LANES, spread, store
from fastest._kernels.ode.rhs import call_rhs
from fastest._kernels.ode.steps import EVENT_MARGIN, LONGEST_STEP, Events, pass_events, record_size
from fastest._types import Bools, Floats

Complexes: TypeAlias = NDArray[np.complex128]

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
_SAME_STEP = 1e-3  # Steps that differ by less, as through rounding, share their factors.
_SAFETY, _LEAST_GROWTH, _MOST_GROWTH = 0.85, 0.2, 4.0  # In the choice of the next step
_DIVERGED = 50.0  # The error that stands for a failure of Newton's method. It halves the step.
_NUDGE, _NUDGE_AT_ZERO = 1e-8, 1e-3  # For differences: about √ε of a state, and a share of atol
_STALE = 0.1  # A Jacobian that takes back a smaller share of a nudge is out of date.


class Method(NamedTuple):
    """A step's polynomial is y + Σ z_i L_i(x) for 0 ≤ x ≤ 1, so that z_i is stage i's change."""

    points: Floats  # The x of the stages, the probes and the nudged stage
    basis: Floats  # [k, i]: L_i(x) = x Σ_k basis[k, i] (x − ½)^(_STAGES − 1 − k)
    values: Floats  # [j, i]: L_i at point j
    slopes: Floats  # [j, i]: L_i′ at point j
    shifts: Complexes  # One of each conjugate pair of the eigenvalues of the stages' `slopes`
    inward: Complexes  # To their eigenvectors
    outward: Complexes  # And back


class _Work(NamedTuple):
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
    times: Floats,
    observe: Floats,
    schedule: Events,
    theta: Floats,
    y0: Floats,
    atol: Floats,
    out: Floats,
    peaks: Floats,
    seeds: Floats,
    solved: Bools,
) -> None:
    """With the arguments of `explicit.integrate`."""
    work = _workspace(y0.shape[1], theta.shape[1])
    for k in range(len(y0)):
        for i in range(y0.shape[1]):
            work.state[i], work.inflow[i] = y0[k, i], 0.0
        for i in range(theta.shape[1]):
            store(work.theta, i, spread(theta[k, i]))
        solved[k] = _solve(
            rhs, method, work, rtol, atol[k], t0, times, observe, schedule, out[k], peaks, seeds, k
        )


@piece
def _workspace(states: int, parameters: int) -> _Work:
    vectors = np.empty((4, states))
    return _Work(
        t=np.empty((1, LANES))[0],
        y=np.empty((states, LANES)),
        theta=np.empty((parameters, LANES)),
        f=np.empty((states, LANES)),
        state=vectors[0],
        inflow=vectors[1],
        tolerance=vectors[2],
        nudge=vectors[3],
        z=np.empty((states, _STAGES)),
        terms=np.empty((states, _STAGES)),
        jacobian=np.empty((states, states)),
        factors=np.empty((_PAIRS, states, states), np.complex128),
        w=np.empty((_PAIRS, states), np.complex128),
    )


@lean
def _solve(
    rhs: int,
    method: Method,
    work: _Work,
    rtol: float,
    atol: Floats,
    t0: float,
    times: Floats,
    observe: Floats,
    schedule: Events,
    out: Floats,
    peaks: Floats,
    seeds: Floats,
    node: int,
) -> bool:
    end, written, passed = times[-1], 0, 0
    t, wanted, last, growth = t0, _FIRST_STEP * (end - t0), 0.0, 0.0
    milestone, steps = t0, 0
    stop, window = t0, (t0, t0)
    while steps < _REVIEW:
        if t == stop:
            passed, stop = pass_events(schedule, node, passed, t, end, work.state, work.inflow)
            window = t + EVENT_MARGIN * abs(t), stop - EVENT_MARGIN * abs(stop)
            last = 0.0  # The last step's polynomial does not reach past an event.
        h, steps = min(t + min(wanted, LONGEST_STEP * (end - t0)), stop) - t, steps + 1
        if not h > 0:
            break
        if t > milestone + _LEAST_PACE * (end - t0):
            milestone, steps = t, 0
        reach = h / last if last else 0.0
        # Unlike a switch, a pole is steep before it is reached.
        is_switch = _prepare(method, work, rtol, atol, reach) and h < _INSTANT * abs(t)
        if abs(reach - 1) > _SAME_STEP or growth != 1:
            _differentiate(rhs, work, max(t, window[0]))
            _factor(method, work, h)
        error = _DIVERGED
        if _newton(rhs, method, work, t, h, window):
            error = 0.0 if is_switch else _error(method, work)
        elif is_switch and np.isfinite(work.f[0, _STAGES - 1]):
            _prepare(method, work, rtol, atol, reach)  # No Jacobian suits both sides: extrapolate.
            error = 0.0
        if error <= 1:
            reached = stop if h >= stop - t else t + h
            _fit_polynomial(method, work)
            while written < len(times) and times[written] <= reached:
                _observe(work, (times[written] - t) / h, observe, out, written)
                written += 1
            _advance(method, work, peaks, seeds, node)
            t, last = reached, h
        growth = min(max(_LEAST_GROWTH, _SAFETY * error ** (-1 / (_STAGES + 1))), _MOST_GROWTH)
        growth = 1.0 if 1 < growth < _WORTH_FACTORING else growth
        wanted = max(h * growth, wanted) if t == stop else h * growth
    return written == len(times)


@piece
def _fit_polynomial(method: Method, work: _Work) -> None:
    for i in range(len(work.state)):
        for k in range(_STAGES):
            work.terms[i, k] = _weighted(method.basis, k, work.z, i)


@piece
def _advance(method: Method, work: _Work, peaks: Floats, seeds: Floats, node: int) -> None:
    for i in range(len(work.state)):
        before, after = work.state[i], work.state[i] + work.z[i, _STAGES - 1]
        first = _weighted(method.slopes, _STAGES, work.z, i)
        last = _weighted(method.slopes, _STAGES - 1, work.z, i)
        record_size(peaks, seeds, node, i, before, after, first, last)
        work.state[i] = after


@piece
def _prepare(method: Method, work: _Work, rtol: float, atol: Floats, reach: float) -> bool:
    """Guess `z`, `reach` lengths beyond the last step. True if that changes no state by much."""
    is_small = True
    for i in range(len(atol)):
        work.tolerance[i] = atol[i] + rtol * abs(work.state[i])
        for stage in range(_STAGES):
            x = 1 + method.points[stage] * reach
            work.z[i, stage] = _change(work, i, x) - _change(work, i, 1.0) if reach else 0.0
        change = work.z[i, _STAGES - 1]
        # Backward, or it would cross a switch long before the state does.
        nudge = _NUDGE * abs(work.state[i]) + _NUDGE_AT_ZERO * atol[i]
        work.nudge[i] = -nudge if change > 0 else nudge
        is_small &= abs(change) < work.tolerance[i]
    return is_small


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
def _newton(
    rhs: int, method: Method, work: _Work, t: float, h: float, window: tuple[float, float]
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
    rhs: int, method: Method, work: _Work, t: float, h: float, window: tuple[float, float]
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
            work.f[i, point] += work.inflow[i] - _weighted(method.slopes, point, work.z, i) * (
                1 / h
            )


@inlined
def _weighted(table: Floats | Complexes, row: int, stages: Floats, state: int) -> float:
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
def _is_stale(method: Method, work: _Work, h: float) -> bool:
    """Whether Newton's method would hardly take back some state's nudge at the step's end.

    Then the stiffness has gone since the Jacobian was taken, and small corrections prove nothing.
    """
    for i in range(len(work.state)):
        response = work.f[i, _NUDGED] - work.f[i, _STAGES - 1]
        work.w[0, i] = method.shifts[0] * (work.nudge[i] / h) - response
    _substitute(work, 0)
    is_stale = False
    for i in range(len(work.state)):
        is_stale |= abs(work.w[0, i].real) + abs(work.w[0, i].imag) < _STALE * abs(work.nudge[i])
    return is_stale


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
