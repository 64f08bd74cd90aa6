"""The search for brief inputs that t times. From a state at rest, steps would jump over them."""

import dis
import math
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import NamedTuple

import numpy as np

from fastest._kernels.lanes import LANES
from fastest._kernels.ode.inputs import find_inputs
from fastest._kernels.ode.rhs import CompiledRhs, Equation, arbitrary
from fastest._run import in_threads
from fastest._types import Floats
from fastest.pmf.models._arguments import inf_padded
from fastest.pmf.models._python_rhs import PythonRhs

_SAMPLES = 100_000 + LANES  # One falls within any input that lasts 1e-5 of the span.
_FEW_SAMPLES = 10_000 + LANES  # For a node that shows no sign of a brief input
_SAME_TIME = 2 / _SAMPLES  # of the span. Rounding can move a flat peak by a sample.
_FAR = 1e3  # Trial states this much above and below 1 pass most thresholds that gate an input.
_CHUNK = 16


class _Trial(NamedTuple):
    """What the slopes showed at one state and node."""

    times: Floats
    jumps: int
    is_brief: bool
    turns: bool
    y: Floats


def input_times(
    equation: Equation,
    rhs: CompiledRhs | PythonRhs,
    y: tuple[float, ...],
    theta: Floats,
    t0: float,
    end: float,
    workers: int | None,
) -> Floats:
    """When the input jumps or peaks: a row for each node, padded with inf, or one row for all.

    Each node is searched only if trial nodes disagree, since that takes far longer than its solve.
    One trial is at the state y, with a node like the first.
    """
    if end == t0 or not _may_read_time(equation.function):
        return np.empty((1, 0))
    like_first = _trial(rhs, y, magnitudes(theta[0]), t0, end)
    trials = [*_fixed_trials(rhs, equation.states, equation.values, t0, end), like_first]
    best, *others = sorted(trials, key=lambda trial: -len(trial.times))
    tolerance = _SAME_TIME * (end - t0)
    is_confirmed = _includes(others[0].times, best.times, tolerance)
    # The other trials may see less, as at a state of 0 or outside the equation's domain.
    if is_confirmed and all(_includes(best.times, other.times, tolerance) for other in others):
        return best.times[None]
    if not any(trial.turns for trial in trials):  # No step can jump over a lasting change.
        return np.empty((1, 0))
    jumps, is_brief = max(one.jumps for one in trials), any(one.is_brief for one in trials)
    rows = [best.times] * len(theta)

    def search(start: int, stop: int) -> None:
        for k in range(start, stop):
            found = None if is_brief else _search(rhs, best.y, theta[k], t0, end, _FEW_SAMPLES)
            if found is None or found.is_brief or found.jumps < jumps or not found.turns:
                found = _search(rhs, best.y, theta[k], t0, end)
            rows[k] = found.times

    in_threads(search, len(theta), _CHUNK, workers)
    return inf_padded(rows)


@lru_cache(maxsize=64)
def _fixed_trials(
    rhs: CompiledRhs | PythonRhs, states: int, values: int, t0: float, end: float
) -> list[_Trial]:
    """At states of three sizes, with nodes near 1, of times within the span, and small."""
    y, node = np.split(arbitrary(states + values), [states])
    points = (y, node), (y * _FAR, end - node * (end - t0) / 2), (y / _FAR, node / _FAR)
    return [_search(rhs, y, node, t0, end) for y, node in points]


@lru_cache(maxsize=256)
def _trial(
    rhs: CompiledRhs | PythonRhs,
    y: tuple[float, ...],
    node: tuple[float, ...],
    t0: float,
    end: float,
) -> _Trial:
    return _search(rhs, np.array(y), np.array(node), t0, end)


def magnitudes(values: Floats) -> tuple[float, ...]:
    """Each rounded towards 0 to a power of 4, so that the calls of a fit share a few trials."""
    return tuple(
        math.copysign(4.0 ** math.floor(math.log(abs(value), 4)), value) if value else 0.0
        for value in values.tolist()
    )


def _includes(times: Floats, others: Floats, tolerance: float) -> bool:
    below, above = times.searchsorted(others - tolerance), times.searchsorted(others + tolerance)
    return bool((below < above).all())


def _search(
    rhs: CompiledRhs | PythonRhs,
    y: Floats,
    node: Floats,
    t0: float,
    end: float,
    samples: int = _SAMPLES,
) -> _Trial:
    slopes, found = np.empty((2, len(y), samples))
    count, *signs = rhs.run(find_inputs, t0, end, y, node, slopes, found.ravel())
    return _Trial._make([np.unique(found.ravel()[:count]), *signs, y])


def _may_read_time(function: Callable[..., object], position: int = 0) -> bool:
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
