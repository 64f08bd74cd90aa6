"""Where steps must end. From a state at rest, they would grow and jump over a short dose."""

import dis
import warnings
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fastest._kernels.rhs import sampled
from fastest._types import Floats

_FORCED_STEPS = 64
_SAMPLES = 10_000


def step_limits(
    rhs: Callable[..., Any], compiled: Any, states: int, parameters: int, t0: float, end: float
) -> tuple[float, Floats]:
    """The longest step, and the sorted times that none may cross, of which `end` is the last."""
    function = getattr(rhs, "py_func", rhs)
    if isinstance(function, FunctionType) and not _mentions_time(function.__code__):
        return end - t0, np.array([end])
    find = _peaks if compiled else _peaks.__wrapped__  # Only compiled code cannot change.
    return (end - t0) / _FORCED_STEPS, find(compiled or function, states, parameters, t0, end)


@lru_cache(maxsize=256)
def _mentions_time(code: CodeType) -> bool:
    if not code.co_argcount:
        return True
    first = code.co_varnames[0]
    operands = (op.argval for op in dis.get_instructions(code))
    return any(first in (item if isinstance(item, tuple) else (item,)) for item in operands)


@lru_cache(maxsize=64)
def _peaks(rhs: Any, states: int, parameters: int, t0: float, end: float) -> Floats:
    """Where a slope rises and then falls with time, or the reverse; and `end`.

    The parameters are arbitrary, so that no node's steps depend on another node.
    """
    times = np.linspace(t0, end, _SAMPLES + 1)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            slopes = sampled(rhs, times, states, parameters)
        except Exception:  # The point is outside its domain, and shows nothing.
            return np.array([end])
        changes = np.diff(slopes, axis=0)
        changes[~(np.abs(changes) > 1e-13 * np.abs(slopes[1:]))] = 0  # Rounding, or NaN
        change = changes @ np.exp(np.linspace(0, 1, states))  # Unequal, so that no transfer cancels
    moves = np.flatnonzero(change)
    turns = np.flatnonzero(np.diff(change[moves] > 0))
    return np.append(times[(moves[turns] + 1 + moves[turns + 1]) // 2], end)
