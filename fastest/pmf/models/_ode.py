"""A user's ordinary differential equation as a model: equations (1.1) and (1.2) of the paper."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.ode.rhs import Equation, compiled_rhs
from fastest._run import thread_count
from fastest._store import Stored
from fastest._types import Floats, Ints
from fastest.pmf.models._arguments import flat_call
from fastest.pmf.models._inputs import input_times, magnitudes
from fastest.pmf.models._model import Model, Shape
from fastest.pmf.models._node_function import (
    NodeFunction,
    at_nodes,
    vector,
)
from fastest.pmf.models._python_rhs import PythonRhs, check_slopes
from fastest.pmf.models._schedule import Doses, flat_doses, schedule
from fastest.pmf.models._signature import accepts, arguments_of
from fastest.pmf.models._solver import Solver

_LEAST_RTOL = 1e-14  # Below it, rounding decides the steps.


def ode(
    rhs: Callable[..., Any],
    y0: ArrayLike | NodeFunction,
    observe: ArrayLike = 0,
    t0: float = 0.0,
    rtol: float = 1e-8,
    atol: ArrayLike = 1e-10,
    *,
    doses: Doses | NodeFunction = (),
    breaks: ArrayLike | NodeFunction | None = None,
    workers: int | None = None,
) -> "Ode":
    """The model C y(t; θ), where dy/dt = rhs(t, y, *θ) and y(t0) = y0.

    Numba compiles `rhs`, and all nodes are integrated side by side with error control, the stiff
    ones by an implicit method. An `rhs` that cannot be compiled is called in Python.

    Parameters
    ----------
    rhs : callable
        `rhs(t, y, *params)` for one node, with `y` of shape (s,). It returns s slopes as a tuple,
        list or array. As in plain Python, each call of the model sees the current values of the
        globals that `rhs` reads. Further keyword arguments are nuisance parameters.
    y0 : array_like, shape (s,), or callable
        The initial state, or `y0(*params)`, which may take nuisance parameters too.
    observe : int, sequence of int, or array_like of shape (l, s)
        One component, l components, or the matrix C.
    t0 : float
        The initial time. No t may be earlier.
    rtol, atol : float
        A step's error in y_i is kept below atol + rtol·|y_i|. `atol` may have shape (s,). It
        shrinks for a state that stays small, or grows from a small size.
    doses : sequence of (time, amount, state=0, duration=0), or callable
        Each adds `amount` to that state: at once, or evenly over `duration`. A sample at a dose's
        time is taken just before it, except at t0. A function like `y0` may give them.
    breaks : array_like or callable, optional
        All the times at which `rhs` jumps or has a brief input, or a function like `y0` that gives
        them. By default they are searched for.
    workers : int, optional
        Threads; by default, all the cores.

    Returns
    -------
    callable
        `model(t, *params, **nuisance)`, of shape (n, M) for one component and (l, n, M) otherwise.
        It raises ValueError, naming the parameters, if a solution does not reach the last time.

    Examples
    --------
    >>> from fastest import pmf
    >>> drug = pmf.models.ode(lambda t, y, k: -k * y[0], 0, doses=[(0, 100), (12, 100)])
    >>> drug([12, 24], 0.1).round(2)
    array([30.12, 39.19])
    """
    if not callable(rhs):
        raise TypeError(f"rhs must be a function rhs(t, y, *params), not {rhs!r}")
    if not _LEAST_RTOL <= _checks.number("rtol", rtol) < 1:
        raise ValueError(f"rtol must be at least {_LEAST_RTOL:g} and below 1, not {rtol}")
    floors = _checks.finite("atol", atol).copy()
    _checks.require("atol", floors, floors > 0, "positive")
    thread_count(workers)
    model = Ode(
        rhs,
        y0 if callable(y0) else vector("y0", y0),
        _checks.numeric("observe", observe).copy(),
        _checks.number("t0", t0),
        float(rtol),
        floors,
        workers,
        doses if callable(doses) else vector("doses", flat_doses(doses)),
        breaks if breaks is None or callable(breaks) else vector("breaks", np.ravel(breaks)),
    )
    if not callable(model.y0):
        model._observation(len(model.y0))
    return model


@dataclass(frozen=True, eq=False, repr=False)
class Ode(Model, Stored, kind="pmf.models.ode"):
    """What `ode` returns."""

    rhs: Callable[..., Any]
    y0: Floats | NodeFunction
    observe: Ints | Floats
    t0: float
    rtol: float
    atol: Floats
    workers: int | None
    doses: Floats | NodeFunction = field(default_factory=lambda: np.empty(0))  # flat
    breaks: Floats | NodeFunction | None = None
    _observations: dict[int, tuple[Floats, Shape]] = field(default_factory=dict, init=False)

    def __call__(self, t: ArrayLike, /, *params: ArrayLike, **nuisance: float) -> Floats:
        points, nodes, shape = flat_call(
            {"t": t}, {f"params[{i}]": p for i, p in enumerate(params)}
        )
        times, theta = points[0], np.ascontiguousarray(nodes.T)
        if not (times.size and len(theta)):
            raise ValueError("t and the parameters must not be empty")
        for name, value in nuisance.items():
            if not self.takes(name):
                raise TypeError(f"{name} is no argument of rhs, y0, doses or breaks")
            nuisance[name] = _checks.number(name, value)
        y0 = self._initial_states(theta, nuisance)
        matrix, leading = self._observation(y0.shape[1])
        if np.count_nonzero(times[1:] < times[:-1]):
            distinct, places = np.unique(times, return_inverse=True)
            values = self._solve(distinct, theta, nuisance, y0, matrix).take(places, axis=2)
        else:
            values = self._solve(times, theta, nuisance, y0, matrix)
        return values.transpose(1, 2, 0).reshape(leading + shape)[()]

    @property
    def has_user_code(self) -> bool:
        return True

    @property
    def accuracy(self) -> float:
        return self.rtol

    def takes(self, keyword: str) -> bool:
        return any(accepts(arguments, keyword) for arguments in self._signatures.values())

    @property
    def __signature__(self) -> inspect.Signature:
        """That of `rhs` without y, with all the keywords, so that a fit can name the parameters."""
        arguments = inspect.signature(self.rhs).parameters.values()
        leading = [one for one in arguments if one.kind < one.KEYWORD_ONLY]
        if not any(one.kind == one.VAR_POSITIONAL for one in leading[:2]):
            del leading[1:2]
        return inspect.Signature(leading + self._keyword_only())

    def __repr__(self) -> str:
        y0 = _name(self.y0) if callable(self.y0) else self.y0.tolist()
        return f"ode({_name(self.rhs)}, y0={y0}, observe={self.observe.tolist()}, t0={self.t0:g})"

    @cached_property
    def _signatures(self) -> dict[str, list[inspect.Parameter]]:
        """Of the fields that are functions."""
        fields = {name: getattr(self, name) for name in ("rhs", "y0", "doses", "breaks")}
        return {name: arguments_of(value) for name, value in fields.items() if callable(value)}

    def _keyword_only(self) -> list[inspect.Parameter]:
        """Of all the functions. One that any of them requires has no default."""
        found: dict[str, inspect.Parameter] = {}
        for one in chain(*self._signatures.values()):
            key = "**" if one.kind == one.VAR_KEYWORD else one.name
            if one.kind >= one.KEYWORD_ONLY and (key not in found or one.default is one.empty):
                found[key] = one
        return sorted(found.values(), key=lambda one: one.kind)

    def _keywords(self, name: str, nuisance: Mapping[str, float]) -> dict[str, float]:
        """Those that the function of this name takes."""
        taken = sorted(key for key in nuisance if accepts(self._signatures[name], key))
        return {key: nuisance[key] for key in taken}

    def _rows(
        self,
        name: str,
        theta: Floats,
        nuisance: Mapping[str, float],
        convert: Callable[[Any], ArrayLike] = lambda result: result,
    ) -> Floats:
        """The field of this name: one row of numbers, or a row for each node from a function."""
        if not callable(source := getattr(self, name)):
            return source[None]
        keywords = self._keywords(name, nuisance)
        return at_nodes(name, lambda *node: convert(source(*node, **keywords)), theta)

    def _solve(
        self,
        times: Floats,
        theta: Floats,
        nuisance: Mapping[str, float],
        y0: Floats,
        matrix: Floats,
    ) -> Floats:
        """Shape (M, l, n), for sorted times."""
        if times[0] < self.t0:
            raise ValueError(f"t must be at least t0 = {self.t0:g}, not {times[0]:g}; lower t0")
        function = getattr(self.rhs, "py_func", self.rhs)  # Numba's copy may hold stale globals.
        values = theta
        if keywords := self._keywords("rhs", nuisance):
            values = np.hstack([theta, np.tile(list(keywords.values()), (len(theta), 1))])
        equation = Equation(function, y0.shape[1], theta.shape[1], tuple(keywords))
        check_slopes(equation, self.t0, y0[0], values[0])
        rhs = compiled_rhs(equation) or PythonRhs(equation)
        workers = 1 if isinstance(rhs, PythonRhs) else self.workers
        if self.breaks is None:
            y = magnitudes(y0[0]) if callable(self.y0) else tuple(self.y0.tolist())
            breaks = input_times(equation, rhs, y, values, self.t0, float(times[-1]), workers)
        else:
            breaks = self._rows("breaks", theta, nuisance)
        doses = self._rows("doses", theta, nuisance, flat_doses)
        events = schedule(doses, breaks, equation.states, self.t0)
        solver = Solver(equation, rhs, self.rtol, self.t0, times, matrix, workers)
        return solver.solve(events, values, y0, self.atol)

    def _initial_states(self, theta: Floats, nuisance: Mapping[str, float]) -> Floats:
        """One row for each node."""
        states = self._rows("y0", theta, nuisance)
        if callable(self.y0) and np.isinf(states).any():
            raise ValueError("y0 must give the same number of states at all parameters")
        return states.repeat(len(theta) // len(states), axis=0)

    def _observation(self, states: int) -> tuple[Floats, Shape]:
        """The matrix C and the leading shape of the result, once the number of states is known."""
        if states not in self._observations:
            if not states:
                raise ValueError("y0 must not be empty")
            if self.atol.shape not in ((), (states,)):
                raise ValueError(f"atol must be a number or have shape ({states},)")
            self._observations[states] = _matrix(self.observe, states)
        return self._observations[states]


def _matrix(observe: Ints | Floats, states: int) -> tuple[Floats, Shape]:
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


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", None) or repr(function)
