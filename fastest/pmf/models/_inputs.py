"""Where steps must end. From a state at rest, they would grow and jump over a short dose."""

import dis
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from fastest._kernels.inputs import find_peaks
from fastest._kernels.lanes import LANES
from fastest._kernels.rhs import arbitrary
from fastest._types import Floats

_FORCED_STEPS = 64
_SAMPLES = 10_000 + LANES


def step_limits(
    function: Callable[..., Any], rhs: Any, states: int, theta: Floats, t0: float, end: float
) -> tuple[float, Floats]:
    """The longest step, and the sorted times that none may cross, of which `end` is the last.

    The times have a row for each node, or one for all. No node's steps depend on another node.
    """
    if not _may_read_time(function):
        return end - t0, np.array([[end]])
    stops = _shared_peaks(rhs, states, theta.shape[1], t0, end)
    if stops is None:
        stops = _peaks(rhs, states, theta, t0, end)
    return (end - t0) / _FORCED_STEPS, stops


def _may_read_time(function: Any, position: int = 0) -> bool:
    if isinstance(function, partial):
        return _may_read_time(function.func, position + len(function.args))
    if isinstance(function, MethodType):
        return _may_read_time(function.__func__, position + 1)
    return not isinstance(function, FunctionType) or _mentions(function.__code__, position)


@lru_cache(maxsize=256)
def _mentions(code: CodeType, position: int) -> bool:
    if position >= code.co_argcount:
        return True
    name = code.co_varnames[position]
    operands = (op.argval for op in dis.get_instructions(code))
    return any(name in (item if isinstance(item, tuple) else (item,)) for item in operands)


@lru_cache(maxsize=64)
def _shared_peaks(rhs: Any, states: int, parameters: int, t0: float, end: float) -> Floats | None:
    """None unless two nodes see the same input: one of small numbers, and one of times."""
    _, node = arbitrary(states, parameters)
    stops = _peaks(rhs, states, np.array([node, end - node * (end - t0) / 2]), t0, end)
    return stops[:1] if (stops[0] == stops[1]).all() else None


def _peaks(rhs: Any, states: int, theta: Floats, t0: float, end: float) -> Floats:
    """Each node's, at an arbitrary state and padded with `end`."""
    times, (y, _) = np.linspace(t0, end, _SAMPLES), arbitrary(states, theta.shape[1])
    peaks, counts = np.empty((len(theta), _SAMPLES)), np.empty(len(theta), np.int64)
    rhs.run(find_peaks, times, y, theta, peaks, counts)
    places = np.arange(counts.max() + 1)
    return np.where(places < counts[:, None], peaks[:, : len(places)], end)
