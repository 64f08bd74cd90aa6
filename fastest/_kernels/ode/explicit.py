"""Dormand and Prince's Runge–Kutta method of order 8, for LANES nodes side by side.

Each lane has its own time and step, and takes the next node when its own is done. The right-hand
side comes as the address of a C function (see `rhs.py`), so this kernel is compiled only once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastest._kernels.instructions import fma
from fastest._kernels.jit import inlined, kernel, lean, piece
from fastest._kernels.lanes import LANES, Lanes, broadcast, load, maximum, minimum, sqrt, store
from fastest._kernels.ode.rhs import call_rhs
from fastest._kernels.ode.steps import EVENT_MARGIN, LONGEST_STEP, Events, pass_events, record_size
from fastest._types import TINY, Bools, Floats, Ints

# Rows of the tableau: the stages, of which one is taken at the step's result; the error estimates
# of orders 5 and 3; the terms of the interpolant.
_STAGES, _RESULT, _ERROR, _INTERPOLANT, _TERMS = 16, 12, 16, 18, 7

# Every _REVIEW steps, a node is given up if its pace foretells more steps than its budget.
_REVIEW, _BUDGET = 100, 300_000
_STALLED = 1e-6  # Progress since the last review, at a pole or a switch that keeps switching

_FIRST_STEP = 1e-3  # of the whole span
_SAFETY, _LEAST_GROWTH = 0.9, 0.2  # The usual factors in the choice of the next step
_THIRD_ORDER_WEIGHT = 0.01  # in the error estimate (Hairer, Nørsett and Wanner, II.10)

# The method's own estimate covers only the end of a step. Counting this share of the
# interpolant's last term as error makes the values inside a step as good, in hardly more steps.
_INTERIOR = 1e-3

# A smaller error is largely rounding. Steps that followed it would make results rough in θ.
_NOISE = 1e-4


class _Lanes(NamedTuple):
    """What each lane is working on. The last axis of every array has length LANES."""

    node: Ints  # −1 when idle
    written: Ints  # output times passed
    passed: Ints  # events
    steps: Ints
    t: Floats
    h: Floats
    wanted: Floats  # h, were there no stop
    start: Floats  # the last event's time
    stop: Floats  # the next one's, or the end
    error: Floats  # of the last step, in tolerances
    growth: Floats  # the next step over the last
    reviewed: Floats  # the progress then
    stage_t: Floats
    theta: Floats
    y: Floats
    atol: Floats
    inflow: Floats
    stage_y: Floats
    result: Floats
    slopes: Floats
    terms: Floats  # of each observed quantity's interpolant


@cache
def tableau() -> Floats:
    """Each row weights the 16 slopes. A last column holds the stages' times."""
    from scipy.integrate import DOP853

    table = np.zeros((_INTERPOLANT + _TERMS, _STAGES + 1))
    table[:_RESULT, :_RESULT] = DOP853.A
    table[_RESULT, :_RESULT] = DOP853.B
    table[_RESULT + 1 : _STAGES, :-1] = DOP853.A_EXTRA
    table[:_STAGES, -1] = [*DOP853.C, 1, *DOP853.C_EXTRA]
    table[_ERROR:_INTERPOLANT, : _RESULT + 1] = DOP853.E5, DOP853.E3
    mean, (first, last) = table[_RESULT, :-1], np.eye(_STAGES)[[0, _RESULT]]
    table[_INTERPOLANT:, :-1] = mean, first - mean, 2 * mean - first - last, *DOP853.D
    return table


@kernel
def integrate(
    rhs: int,
    table: Floats,
    stiff_budget: int,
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
    """out[k, :, j] = observe @ y(times[j]; theta[k]), wherever solved[k] is set.

    The arguments from `theta` on have a row for each node; see `record_size` for `peaks` and
    `seeds`. The times are sorted, from t0 or later.
    """
    lanes = _idle_lanes(y0.shape[1], theta.shape[1], len(observe))
    nodes = schedule, theta, y0, atol, out, peaks, seeds, solved
    _advance_all(lanes, rhs, table, stiff_budget, rtol, t0, times, observe, nodes)


@lean
def _advance_all(
    lanes: _Lanes,
    rhs: int,
    table: Floats,
    stiff_budget: int,
    rtol: float,
    t0: float,
    times: Floats,
    observe: Floats,
    nodes: tuple[Events, Floats, Floats, Floats, Floats, Floats, Floats, Bools],
) -> None:
    schedule, theta, y0, atol, out, peaks, seeds, solved = nodes
    count, end = len(y0), times[-1]
    node, t, h, wanted, stop = lanes.node, lanes.t, lanes.h, lanes.wanted, lanes.stop
    width = min(count, LANES)
    started = finished = 0
    while finished < count:
        for lane in range(width):
            if node[lane] < 0 and started < count:
                _start(lanes, lane, started, theta, y0, atol)
                t[lane], wanted[lane] = t0, _FIRST_STEP * (end - t0)
                _meet_events(lanes, lane, schedule, end)
                h[lane] = min(t0 + wanted[lane], stop[lane]) - t0
                started += 1
        _try_step(lanes, rhs, width, table, schedule.shape[1] > 1)
        _judge_step(lanes, table, rtol)
        _fit_interpolants(lanes, table, observe)
        for lane in range(width):
            if node[lane] < 0:
                continue
            following = h[lane] * lanes.growth[lane]
            if lanes.error[lane] <= 1:
                _accept_step(lanes, lane, times, out, peaks, seeds)
                if t[lane] == stop[lane]:
                    following = max(following, wanted[lane])
                    _meet_events(lanes, lane, schedule, end)
            lanes.steps[lane] += 1
            wanted[lane] = min(following, LONGEST_STEP * (end - t0))
            h[lane] = min(t[lane] + wanted[lane], stop[lane]) - t[lane]
            progress = (t[lane] - t0) / (end - t0)
            if h[lane] == 0 or _over_budget(lanes, lane, table, progress, stiff_budget):
                solved[node[lane]] = lanes.written[lane] == len(times)
                node[lane], h[lane] = -1, 0.0
                finished += 1


@piece
def _idle_lanes(states: int, parameters: int, observed: int) -> _Lanes:
    counts = np.full((4, LANES), -1)
    numbers = np.zeros((1, 9 + parameters, LANES))[0]
    vectors = np.zeros((5, states, LANES))
    return _Lanes(
        node=counts[0],
        written=counts[1],
        passed=counts[2],
        steps=counts[3],
        t=numbers[0],
        h=numbers[1],
        wanted=numbers[2],
        start=numbers[3],
        stop=numbers[4],
        error=numbers[5],
        growth=numbers[6],
        reviewed=numbers[7],
        stage_t=numbers[8],
        theta=numbers[9:],
        y=vectors[0],
        atol=vectors[1],
        inflow=vectors[2],
        stage_y=vectors[3],
        result=vectors[4],
        slopes=np.zeros((_STAGES, states, LANES)),
        terms=np.zeros((observed, _TERMS + 1, LANES)),
    )


@inlined
def _start(lanes: _Lanes, lane: int, node: int, theta: Floats, y0: Floats, atol: Floats) -> None:
    lanes.node[lane], lanes.reviewed[lane] = node, 0.0
    lanes.written[lane] = lanes.passed[lane] = lanes.steps[lane] = 0
    for i in range(theta.shape[1]):
        lanes.theta[i, lane] = theta[node, i]
    for i in range(y0.shape[1]):
        lanes.y[i, lane], lanes.atol[i, lane] = y0[node, i], atol[node, i]
        lanes.inflow[i, lane] = 0.0


@inlined
def _meet_events(lanes: _Lanes, lane: int, schedule: Events, end: float) -> None:
    t, y, inflow = lanes.t[lane], lanes.y[:, lane], lanes.inflow[:, lane]
    lanes.start[lane] = t
    lanes.passed[lane], lanes.stop[lane] = pass_events(
        schedule, lanes.node[lane], lanes.passed[lane], t, end, y, inflow
    )


@inlined
def _try_step(lanes: _Lanes, rhs: int, width: int, table: Floats, has_events: bool) -> None:
    """Fill `slopes` and `result`."""
    start, stop = load(lanes.start, ()), load(lanes.stop, ())
    earliest, latest = start + EVENT_MARGIN * _abs(start), stop - EVENT_MARGIN * _abs(stop)
    for stage in range(_STAGES):
        h = load(lanes.h, ())
        time = load(lanes.t, ()) + table[stage, _STAGES] * h
        store(lanes.stage_t, (), maximum(minimum(time, latest), earliest))
        for i in range(len(lanes.y)):
            value = load(lanes.y, i) + h * _weighted(table, stage, lanes.slopes, i)
            store(lanes.stage_y, i, value)
            if stage == _RESULT:
                store(lanes.result, i, value)
        call_rhs(rhs, width, lanes.stage_t, lanes.stage_y, lanes.theta, lanes.slopes[stage])
        if has_events:
            for i in range(len(lanes.y)):
                slope = load(lanes.slopes, (stage, i)) + load(lanes.inflow, i)
                store(lanes.slopes, (stage, i), slope)


@inlined
def _abs(value: Lanes) -> Lanes:
    return maximum(value, 0.0 - value)


@inlined
def _judge_step(lanes: _Lanes, table: Floats, rtol: float) -> None:
    """Fill `error` and `growth`. A step that met NaN is refused, and shrinks the most."""
    fifth = third = interior = broadcast(TINY)
    for i in range(len(lanes.y)):
        size = maximum(_abs(load(lanes.result, i)), _abs(load(lanes.y, i)))
        unit = load(lanes.h, ()) / (load(lanes.atol, i) + rtol * size)
        a = unit * _weighted(table, _ERROR, lanes.slopes, i)
        b = unit * _weighted(table, _ERROR + 1, lanes.slopes, i)
        c = unit * _weighted(table, _INTERPOLANT + _TERMS - 1, lanes.slopes, i)
        fifth, third, interior = fifth + a * a, third + b * b, interior + c * c
    error = fifth / sqrt(fifth + _THIRD_ORDER_WEIGHT * third) + _INTERIOR * sqrt(interior)
    store(lanes.error, (), error)
    root = sqrt(sqrt(sqrt(maximum(error, _NOISE))))
    store(lanes.growth, (), maximum(broadcast(_LEAST_GROWTH), _SAFETY / root))


@inlined
def _fit_interpolants(lanes: _Lanes, table: Floats, observe: Floats) -> None:
    """Fill `terms`."""
    for row in range(len(observe)):
        for term in range(_TERMS + 1):
            store(lanes.terms, (row, term), broadcast(0.0))
        for i in range(len(lanes.y)):
            if observe[row, i] != 0:
                part = load(lanes.y, i)
                for term in range(_TERMS + 1):
                    if term:
                        slope = _weighted(table, _INTERPOLANT + term - 1, lanes.slopes, i)
                        part = load(lanes.h, ()) * slope
                    index = (row, term)
                    store(lanes.terms, index, load(lanes.terms, index) + observe[row, i] * part)


@inlined
def _weighted(table: Floats, row: int, slopes: Floats, state: int) -> Lanes:
    """One state's slopes, weighted by a row of the tableau."""
    total = broadcast(0.0)
    for stage in range(min(row, len(slopes))):
        if table[row, stage] != 0:
            total = total + table[row, stage] * load(slopes, (stage, state))
    return total


@inlined
def _accept_step(
    lanes: _Lanes, lane: int, times: Floats, out: Floats, peaks: Floats, seeds: Floats
) -> None:
    """Write the outputs that lie within the step, and move to its end."""
    t, h, terms = lanes.t[lane], lanes.h[lane], lanes.terms
    reached = lanes.stop[lane] if h >= lanes.stop[lane] - t else t + h
    node, j = np.uint64(lanes.node[lane]), np.uint64(lanes.written[lane])
    while j < len(times) and times[j] <= reached:
        x = (times[j] - t) / h if h else 0.0
        for row in range(len(terms)):
            value = terms[row, _TERMS, lane]
            for term in range(_TERMS - 1, -1, -1):
                value = fma(value, 1 - x if term % 2 else x, terms[row, term, lane])
            out[node, row, j] = value
        j += np.uint64(1)
    lanes.written[lane], lanes.t[lane] = j, reached
    for i in range(len(lanes.y)):
        first, last = h * lanes.slopes[0, i, lane], h * lanes.slopes[_RESULT, i, lane]
        before, after = lanes.y[i, lane], lanes.result[i, lane]
        record_size(peaks, seeds, lanes.node[lane], i, before, after, first, last)
        lanes.y[i, lane] = after


@inlined
def _over_budget(
    lanes: _Lanes, lane: int, table: Floats, progress: float, stiff_budget: int
) -> bool:
    steps, slopes = lanes.steps[lane], lanes.slopes
    if steps % _REVIEW:
        return False
    if progress - lanes.reviewed[lane] < _STALLED:
        return True
    lanes.reviewed[lane] = progress
    # Two stages share the step's end, so they show h·|∂f/∂y|. Accuracy alone keeps that below 1.
    rise = run = 0.0
    for i in range(len(lanes.y)):
        apart = 0.0
        for stage in range(_RESULT):
            apart += (table[_RESULT, stage] - table[_RESULT - 1, stage]) * slopes[stage, i, lane]
        change = slopes[_RESULT, i, lane] - slopes[_RESULT - 1, i, lane]
        swing = abs(lanes.y[i, lane]) + 4 * abs(lanes.h[lane] * slopes[_RESULT, i, lane])
        size = lanes.atol[i, lane] + swing  # Unlike |y|, it stays large as y crosses zero.
        rise, run = rise + (change / size) ** 2, run + (apart / size) ** 2
    return steps > progress * (_BUDGET if rise < run else stiff_budget)
