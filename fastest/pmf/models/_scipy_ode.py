"""One node of an ODE through SciPy, for what the compiled solver cannot do."""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastest import _checks
from fastest._types import Floats

# LSODA needs this much less tolerance to be as accurate as the compiled method.
_TIGHTER = 0.01
_LSODA_STEPS, _FEW_STEPS = 500_000, 20_000  # between two output times
_RADAU_STEPS = 20_000

# Neither the warning filters nor, in older SciPy, LSODA may be shared between threads.
_LOCK = threading.RLock()


class Problem(NamedTuple):
    """What to solve, apart from the right-hand side. The times are sorted."""

    y0: Floats
    atol: Floats
    rtol: float
    t0: float
    longest_step: float  # of the compiled method, which samples a step several times
    stops: Floats
    times: Floats


def solve_one(rhs: Callable[..., Any], theta: Floats, problem: Problem, must_solve: bool) -> Floats:
    """The states, of shape (n, s), by LSODA: NaN if it soon fails, unless it `must_solve`."""
    params = tuple(theta)

    def slopes(t: float, y: Floats) -> Any:
        return rhs(t, y.copy(), *params)

    where = f"at the parameters {tuple(theta.tolist())}"
    with _LOCK, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            _check_slopes(slopes(problem.t0, problem.y0), len(problem.y0))
            path = _lsoda(problem, slopes, _LSODA_STEPS if must_solve else _FEW_STEPS)
            if must_solve and not np.isfinite(path).all():
                path = _radau(problem, slopes)
        except Exception as error:
            error.add_note(f"while solving the ODE {where}")
            raise
    if must_solve and not np.isfinite(path).all():
        raise ValueError(
            f"the ODE has no finite solution up to t = {problem.times[-1]:g} {where}: it blows "
            "up, or rhs gives NaN or keeps switching; narrow the bounds, or mend rhs"
        )
    return path


def _check_slopes(slopes: Any, states: int) -> None:
    shape = np.atleast_1d(_checks.floats("the result of rhs", slopes)).shape
    if shape != (states,):
        raise ValueError(f"rhs must return {states} slopes, one for each of y0, not shape {shape}")


def _lsoda(problem: Problem, slopes: Callable[[float, Floats], Any], steps: int) -> Floats:
    """NaN if it fails."""
    from scipy.integrate import odeint

    t0, end = problem.t0, problem.times[-1]
    times = np.union1d(problem.times, problem.stops)  # It heeds a stop only as an output time.
    path, report = odeint(
        slopes,
        problem.y0,
        np.append(t0, times),
        rtol=max(_TIGHTER * problem.rtol, 1e-13),
        atol=_TIGHTER * problem.atol,
        tcrit=problem.stops,
        hmax=problem.longest_step / 4,
        mxstep=steps,
        tfirst=True,
        full_output=True,
    )
    # It also claims success when it has stalled at a pole.
    arrived = report["tcur"][-1] >= end - 1e-13 * (abs(t0) + abs(end))
    reached = end == t0 or (arrived and report["message"] == "Integration successful.")
    return path[1 + times.searchsorted(problem.times)] * (1 if reached else np.nan)


def _radau(problem: Problem, slopes: Callable[[float, Floats], Any]) -> Floats:
    """NaN from where it fails."""
    from scipy.integrate import Radau

    y, atol, rtol, t, longest, stops, times = problem
    path, steps = np.full((len(times), len(y)), np.nan), 0
    with suppress(ValueError):  # Its linear algebra refuses NaN.
        for stop in stops:
            solver = Radau(
                lambda t, y: np.array(slopes(t, y), ndmin=1), t, y, stop, longest / 2, rtol, atol
            )
            while solver.status == "running":
                if (steps := steps + 1) > _RADAU_STEPS or solver.step() is not None:
                    return path
                inside = (times >= solver.t_old) & (times <= solver.t)
                path[inside] = solver.dense_output()(times[inside]).T
            t, y = stop, solver.y
    return path
