"""The choice of implicit steps, for nodes that are too stiff for `explicit.py`, one at a time."""

import numpy as np

from fastest._kernels.jit import kernel, lean
from fastest._kernels.lanes import broadcast, store
from fastest._kernels.ode.radau import (
    STAGES,
    Method,
    Work,
    advance,
    differentiate,
    factor,
    fit_polynomial,
    guess_stages,
    newton,
    step_error,
    workspace,
    write_output,
)
from fastest._kernels.ode.steps import EVENT_MARGIN, LONGEST_STEP, Events, pass_events
from fastest._types import Bools, Floats

_REVIEW, _LEAST_PACE = 10_000, 1e-3  # So many steps must cover this share of the span.
_WORTH_FACTORING = 1.5  # A step that could grow by less keeps its length, and its factors.
_FIRST_STEP = 1e-6  # of the whole span
_INSTANT = 4e-15  # of |t|. No shorter step could place a switch any better.
_SAME_STEP = 1e-3  # Steps that differ by less, as through rounding, share their factors.
_SAFETY, _LEAST_GROWTH, _MOST_GROWTH = 0.85, 0.2, 4.0  # In the choice of the next step
_DIVERGED = 50.0  # The error that stands for a failure of Newton's method. It halves the step.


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
    work = workspace(y0.shape[1], theta.shape[1])
    for k in range(len(y0)):
        for i in range(y0.shape[1]):
            work.state[i], work.inflow[i] = y0[k, i], 0.0
        for i in range(theta.shape[1]):
            store(work.theta, i, broadcast(theta[k, i]))
        solved[k] = _solve(
            rhs, method, work, rtol, atol[k], t0, times, observe, schedule, out[k], peaks, seeds, k
        )


@lean
def _solve(
    rhs: int,
    method: Method,
    work: Work,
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
        is_switch = guess_stages(method, work, rtol, atol, reach) and h < _INSTANT * abs(t)
        if abs(reach - 1) > _SAME_STEP or growth != 1:
            differentiate(rhs, work, max(t, window[0]))
            factor(method, work, h)
        error = _DIVERGED
        if newton(rhs, method, work, t, h, window):
            error = 0.0 if is_switch else step_error(method, work)
        elif is_switch and np.isfinite(work.f[0, STAGES - 1]):
            # No Jacobian suits both sides, so the last step is extrapolated.
            guess_stages(method, work, rtol, atol, reach)
            error = 0.0
        if error <= 1:
            reached = stop if h >= stop - t else t + h
            fit_polynomial(method, work)
            while written < len(times) and times[written] <= reached:
                write_output(work, (times[written] - t) / h, observe, out, written)
                written += 1
            advance(method, work, peaks, seeds, node)
            t, last = reached, h
        growth = min(max(_LEAST_GROWTH, _SAFETY * error ** (-1 / (STAGES + 1))), _MOST_GROWTH)
        growth = 1.0 if 1 < growth < _WORTH_FACTORING else growth
        wanted = max(h * growth, wanted) if t == stop else h * growth
    return written == len(times)
