"""One node of an ODE through SciPy, for what the compiled solver cannot do."""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Floats

# LSODA needs this much less tolerance to be as accurate as the compiled method.
_TIGHTER = 0.01
_LSODA_STEPS = 500_000  # between two output times
_RADAU_STEPS = 20_000

# Neither the warning filters nor, in older SciPy, LSODA may be shared between threads.
_LOCK = threading.RLock()


def solve_one(
    rhs: Callable[..., Any],
    theta: Floats,
    y0: Floats,
    atol: Floats,
    rtol: float,
    t0: float,
    longest: float,
    times: Floats,
) -> Floats:
    """The states at the sorted `times`, of shape (n, s): by LSODA, or else by Radau."""
    params = tuple(theta)

    def slopes(t: float, y: Floats) -> Any:
        return rhs(t, y.copy(), *params)

    where = f"at the parameters {tuple(theta.tolist())}"
    with _LOCK, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            _check_slopes(slopes(t0, y0), len(y0))
            for method in (_lsoda, _radau):
                path = method(slopes, y0, atol, rtol, t0, longest / 4, times)
                if np.isfinite(path).all():
                    return path
        except Exception as error:
            error.add_note(f"while solving the ODE {where}")
            raise
    raise ValueError(
        f"the ODE has no finite solution up to t = {times[-1]:g} {where}: it blows up, or rhs "
        "gives NaN or keeps switching; narrow the bounds, or mend rhs"
    )


def _check_slopes(slopes: Any, states: int) -> None:
    shape = np.atleast_1d(_checks.floats("the result of rhs", slopes)).shape
    if shape != (states,):
        raise ValueError(f"rhs must return {states} slopes, one for each of y0, not shape {shape}")


def _lsoda(
    slopes: Callable[[float, Floats], Any],
    y0: Floats,
    atol: Floats,
    rtol: float,
    t0: float,
    longest: float,
    times: Floats,
) -> Floats:
    from scipy.integrate import odeint

    path, report = odeint(
        slopes,
        y0,
        np.append(t0, times),
        rtol=max(_TIGHTER * rtol, 1e-13),
        atol=_TIGHTER * atol,
        tcrit=times[-1:],
        hmax=longest,
        mxstep=_LSODA_STEPS,
        tfirst=True,
        full_output=True,
    )
    # It also claims success when it has stalled at a pole.
    arrived = report["tcur"][-1] >= times[-1] - 1e-13 * (abs(t0) + abs(times[-1]))
    reached = times[-1] == t0 or (arrived and report["message"] == "Integration successful.")
    return path[1:] if reached else np.full_like(path[1:], np.nan)


def _radau(
    slopes: Callable[[float, Floats], Any],
    y0: Floats,
    atol: Floats,
    rtol: float,
    t0: float,
    longest: float,
    times: Floats,
) -> Floats:
    from scipy.integrate import Radau

    path = np.full((len(times), len(y0)), np.nan)
    with suppress(ValueError):  # Its linear algebra refuses NaN.
        solver = Radau(
            lambda t, y: np.array(slopes(t, y), ndmin=1), t0, y0, times[-1], longest, rtol, atol
        )
        for _ in range(_RADAU_STEPS):
            if solver.status != "running" or solver.step() is not None:
                break
            inside = (times >= solver.t_old) & (times <= solver.t)
            path[inside] = solver.dense_output()(times[inside]).T
    return path
