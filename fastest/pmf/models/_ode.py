"""A user's ordinary differential equation as a model: equations (1.1) and (1.2) of the paper."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks
from fastest._run import thread_count
from fastest._types import Floats
from fastest.pmf.models._arguments import flat_call
from fastest.pmf.models._solver import Solver

_LEAST_RTOL = 1e-14


def ode(
    rhs: Callable[..., Any],
    y0: ArrayLike | Callable[..., Any],
    observe: ArrayLike = 0,
    t0: float = 0.0,
    rtol: float = 1e-8,
    atol: ArrayLike = 1e-10,
    *,
    workers: int | None = None,
) -> "_Ode":
    """The model C y(t; θ), where dy/dt = rhs(t, y, *θ) and y(t0) = y0.

    Numba compiles `rhs`, and all nodes are integrated side by side with error control, the stiff
    ones by an implicit method. An `rhs` that cannot be compiled is called in Python.

    Parameters
    ----------
    rhs : callable
        `rhs(t, y, *params)` for one node, with `y` of shape (s,). It returns s slopes as a tuple,
        list or array. As in plain Python, each call of the model sees the current values of the
        globals that `rhs` reads.
    y0 : array_like, shape (s,), or callable
        The initial state, or `y0(*params)`.
    observe : int, sequence of int, or array_like of shape (l, s)
        One component, l components, or the matrix C.
    t0 : float
        The initial time. No t may be earlier.
    rtol, atol : float
        A step's error in y_i is kept below atol + rtol·|y_i|. `atol` may have shape (s,). It
        shrinks for a state that stays small, or grows from a small size.
    workers : int, optional
        Threads; by default, all the cores.

    Returns
    -------
    callable
        `model(t, *params)`, of shape (n, M) for one component and (l, n, M) otherwise. It raises
        ValueError, naming the parameters, if a solution does not reach the last time.
    """
    if not callable(rhs):
        raise TypeError(f"rhs must be a function rhs(t, y, *params), not {rhs!r}")
    if not _LEAST_RTOL <= _checks.number("rtol", rtol) < 1:
        raise ValueError(f"rtol must be at least {_LEAST_RTOL:g} and below 1, not {rtol}")
    floors = _checks.finite("atol", atol).copy()
    _checks.require("atol", floors, floors > 0, "positive")
    thread_count(workers)
    start = y0 if callable(y0) else _state(y0).copy()
    picked = _checks.numeric("observe", observe).copy()
    model = _Ode(rhs, start, picked, _checks.number("t0", t0), float(rtol), floors, workers)
    if not callable(start):
        model._observation(len(start))
    return model


@dataclass(frozen=True, eq=False)
class _Ode:
    rhs: Callable[..., Any]
    y0: Floats | Callable[..., Any]
    observe: NDArray[Any]
    t0: float
    rtol: float
    atol: Floats
    workers: int | None
    _observations: dict[int, tuple[Floats, tuple[int, ...]]] = field(default_factory=dict)

    def __call__(self, t: ArrayLike, *params: ArrayLike) -> Any:
        points, nodes, shape = flat_call(
            {"t": t}, {f"params[{i}]": p for i, p in enumerate(params)}
        )
        times, theta = points[0], np.ascontiguousarray(nodes.T)
        if not (times.size and len(theta)):
            raise ValueError("t and the parameters must not be empty")
        y0 = self._initial_states(theta)
        matrix, leading = self._observation(y0.shape[1])
        if np.count_nonzero(times[1:] < times[:-1]):
            distinct, places = np.unique(times, return_inverse=True)
            values = self._solve(distinct, theta, y0, matrix).take(places, axis=2)
        else:
            values = self._solve(times, theta, y0, matrix)
        return values.transpose(1, 2, 0).reshape(leading + shape)[()]

    @property
    def __signature__(self) -> inspect.Signature:
        """That of `rhs` without y, so that a fit can count and name the parameters."""
        arguments = list(inspect.signature(self.rhs).parameters.values())
        unpacked = any(a.kind == a.VAR_POSITIONAL for a in arguments[:2])
        return inspect.Signature(arguments if unpacked else arguments[:1] + arguments[2:])

    def __repr__(self) -> str:
        y0 = _name(self.y0) if callable(self.y0) else self.y0.tolist()
        return f"ode({_name(self.rhs)}, y0={y0}, observe={self.observe.tolist()}, t0={self.t0:g})"

    def _solve(self, times: Floats, theta: Floats, y0: Floats, matrix: Floats) -> Floats:
        """Shape (M, l, n), for sorted times."""
        if times[0] < self.t0:
            raise ValueError(f"t must be at least t0 = {self.t0:g}, not {times[0]:g}; lower t0")
        rhs = getattr(self.rhs, "py_func", self.rhs)  # Numba's own copy may hold stale globals.
        solver = Solver(rhs, self.rtol, self.t0, times, matrix, self.workers)
        return solver.solve(theta, y0, self.atol)

    def _initial_states(self, theta: Floats) -> Floats:
        """One row for each node."""
        if not callable(self.y0):
            return self.y0[None].repeat(len(theta), axis=0)
        ends = [_state(self.y0(*theta[k])) for k in (0, -1)]
        with suppress(Exception), np.errstate(all="raise"):  # It may take only numbers.
            parts = self.y0(*theta.T.copy())
            parts = [parts] if len(ends[0]) == 1 and not isinstance(parts, tuple | list) else parts
            states = np.empty((len(theta), len(ends[0])))
            for column, part in zip(states.T, parts, strict=True):
                column[:] = part
            agrees = np.abs(states[[0, -1]] - ends) <= 1e-14 * np.abs(ends)
            if agrees.all() and np.isfinite(states).all():
                return states
        return np.array([_state(self.y0(*node)) for node in theta])

    def _observation(self, states: int) -> tuple[Floats, tuple[int, ...]]:
        """The matrix C and the leading shape of the result, once the number of states is known."""
        if states not in self._observations:
            if self.atol.shape not in ((), (states,)):
                raise ValueError(f"atol must be a number or have shape ({states},)")
            self._observations[states] = _matrix(self.observe, states)
        return self._observations[states]


def _matrix(observe: NDArray[Any], states: int) -> tuple[Floats, tuple[int, ...]]:
    if observe.ndim < 2 and observe.dtype.kind in "iu":
        known = (observe >= -states) & (observe < states)
        _checks.require("observe", observe, known, f"a component from 0 to {states - 1}")
        return 1.0 * (observe.reshape(-1, 1) % states == np.arange(states)), observe.shape
    if observe.ndim != 2 or observe.shape[1] != states or not observe.size:
        raise ValueError(
            f"observe must be a component's number, a list of them, or a matrix of shape "
            f"(l, {states}), not {observe.tolist()}"
        )
    return np.ascontiguousarray(_checks.finite("observe", observe)), observe.shape[:1]


def _state(y0: ArrayLike) -> Floats:
    state = np.atleast_1d(_checks.finite("y0", y0))
    if state.ndim > 1 or not state.size:
        raise ValueError(f"y0 must be a number or have shape (s,), not {state.shape}")
    return state


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", None) or repr(function)
