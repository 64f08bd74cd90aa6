"""A chunk of curves as a task, and the result of many fits."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks, _run
from fastest._types import Bools, Floats, Ints
from fastest.pmf._confidence.evidence import Evidence, warn_of_rejection
from fastest.pmf._confidence.integrands import Function
from fastest.pmf._confidence.space import span
from fastest.pmf._fitting.domain import visible_ranges
from fastest.pmf._fitting.estimate import Estimates, estimate, is_iterated
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.noise import checked_noise
from fastest.pmf._fitting.orientation import in_phase
from fastest.pmf._fitting.result import Fit, assemble
from fastest.pmf._fitting.setup import Options, Setup, prepare, require_usable
from fastest.pmf._measure import evaluate


@dataclass(frozen=True)
class Task:
    """Fits a chunk of items. An item is a curve, stacked with its own sigma if it has one."""

    setup: Setup
    options: Options | None  # None if every curve has the gaps that the setup was made for.

    def __call__(self, items: Values) -> dict[str, NDArray[Any]]:
        parts, errors = [], [""] * len(items)
        data = self.setup.cut(items[:, 0])
        sharing = items.shape[1] == 1 and not is_iterated(self.setup, data)
        together = np.flatnonzero(np.isfinite(data).all(axis=1) & sharing)
        try:
            if len(together):
                require_usable(data[together])
                parts.append(estimate(self.setup, data[together]))
        except Exception:  # Which of them failed, and why, comes out below.
            together = together[:0]
        alone = np.delete(np.arange(len(items)), together)
        for k in alone:
            try:
                require_usable(items[k, 0])
                setup = self.setup_for(items[k])
                parts.append(estimate(setup, setup.cut(items[k, :1])))
            except Exception as error:  # The model is the user's, and may raise anything.
                parts.append(self._failure())
                errors[k] = f"{type(error).__name__}: {error}"
        order = np.argsort(np.append(together, alone))
        arrays = {**_joined(parts).take(order)._asdict(), "errors": np.array(errors)}
        if not self.setup.smoother:
            del arrays["smoothing"]
        return arrays

    def chunk(self, items: Values) -> int:
        """Curves for some hundredths of a second. It depends on the job alone, as results must."""
        setup = self.setup
        work = setup.forward.size + 100
        if setup.scan:
            work *= 20 ** (len(setup.box.log) - 1)
        else:
            work *= 1 + len(setup.nodes) // 1000
        if is_iterated(setup, items) or setup.moments or items.shape[1] > 1:
            work *= 10
        if setup.smoother:
            work *= (10 if setup.smoother.weight is not None else 30) ** len(setup.box.log)
        return min(max(40_000 // work, 1), 128)

    def setup_for(self, item: Values) -> Setup:
        """The shared one, but for the item's own sigma, and default bounds that its gaps change."""
        if self.options is None:
            return self.setup
        setup, seen = self.setup, ~np.isnan(item[0])
        model, t = setup.forward.model, setup.forward.t
        movable = setup.default_bounds and not seen.all()
        if movable and tuple(visible_ranges(model, t, seen).values()) != setup.box.bounds:
            setup = prepare(model, t, seen, self.options)
        if len(item) == 1:
            return setup
        noise = checked_noise(self.options.noise, item[1].real, seen.shape, seen.ravel())
        given, noise = noise.given(seen.shape), noise.restricted(setup.forward.needed)
        return setup.but(noise=noise, given_sigma=given, many=False)

    def _failure(self) -> Estimates:
        smoother = self.setup.smoother
        unknown = Estimates(*[np.full(1, np.nan)] * len(Estimates._fields))
        return unknown._replace(
            sizes=np.zeros(1, np.int64),
            coefficients=np.full((1, self.setup.baseline.count), np.nan),
            converged=np.zeros(1, bool),
            evaluations=np.zeros(1, np.int64),
            smoothing=np.full((1, smoother.width if smoother else 0), np.nan),
            nodes=np.empty((0, len(self.setup.box.log))),
            weights=np.empty(0),
            places=np.empty(0, np.int64),
        )


def _joined(parts: Iterable[Estimates]) -> Estimates:
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """What `fit_many` found. `fits[i]` is the `Fit` of curve i.

    A slice, a mask or an array of indices selects a `Fits`.

    Attributes
    ----------
    scale, phase, rss, objective, gap, mass_on_bounds : ndarray, shape (curves,)
        As in `Fit`, and NaN where a curve failed.
    converged, adequate : ndarray of bool, shape (curves,)
        False where a curve failed.
    errors : ndarray of str, shape (curves,)
        Why a curve failed, or "".
    baseline, sigma : ndarray
        As in `Fit`, with a first axis of curves.
    smoothing : ndarray, shape (curves,), or None
        The weight of each curve's smoothing.
    """

    scale: Floats
    phase: Floats
    rss: Floats
    objective: Floats
    gap: Floats
    converged: Bools
    adequate: Bools
    mass_on_bounds: Floats
    errors: NDArray[np.object_]
    _task: Task = field(kw_only=True)
    _items: Values = field(kw_only=True)
    _found: Estimates = field(kw_only=True)
    _starts: Ints = field(kw_only=True)

    @property
    def baseline(self) -> NDArray[Any]:
        values = self._task.setup.baseline.reported(self._found.coefficients)
        return np.where(self._found.sizes > 0, values.T, np.nan).T

    @property
    def sigma(self) -> Floats:
        given = self._task.setup.given_sigma
        if self._items.shape[1] > 1:
            return self._items[:, 1].real.copy()
        if given is None:
            return self._found.sigma.copy()
        return np.multiply.outer(np.where(self._found.sizes > 0, 1.0, np.nan), given)

    @property
    def smoothing(self) -> Floats | None:
        return self._found.smoothing[:, 0].copy() if self._task.setup.smoother else None

    def expect(self, g: Callable[..., ArrayLike]) -> NDArray[Any]:
        """∫ g dP for each curve, on the first axis. `g` is called as by `Measure.expect`."""
        values = evaluate("g", g, self._found.nodes.T.copy())
        return self._found.integrals(values.T)

    def interval(self, g: Callable[..., ArrayLike], level: float = 0.95) -> tuple[Floats, Floats]:
        """`Fit.interval` for each curve, on the first axis, with its warnings once for all.

        The bounds are also NaN where a curve failed.
        """
        setup, fitted, level = self._task.setup, self.errors == "", _checks.level(level)
        function = Function(g, setup.box)
        whole = ~np.isnan(setup.cut(self._items[:, 0])).any(axis=1)
        alike = fitted & whole & (self._items.shape[1] == 1 and not setup.noise.follows_mean)
        ends, strained = np.zeros((2, len(self), *function.shape)), np.zeros(len(self), bool)
        groups: list[Any] = [np.flatnonzero(alike)] if alike.any() else []
        for group in [*groups, *np.flatnonzero(fitted & ~alike)]:
            evidence = self[group]._evidence
            ends[:, np.atleast_1d(group)] = evidence.interval(function, level)
            strained[np.atleast_1d(group)] = evidence.balls(level).strained
        warn_of_rejection(ends[0], strained, level)
        ends[:, ~fitted] = np.nan
        return ends[0], ends[1]

    @property
    def _evidence(self) -> Evidence:
        """As for a `Fit`. The curves must have the same gaps and the same noise."""
        setup, items, found = self._task.setup.over_the_box(), self._items, self._found
        if setup.needs_phase(items):
            items = in_phase(items.T, found.phase).T
        if setup is not self._task.setup:
            found = fit_each(Task(setup, None), items, workers=1, progress=False)._found
        data = setup.cut(items[:, 0])
        space, scales = span(setup.system(data[0])), np.where(found.adequate, found.scale, np.nan)
        fitted = scales[:, None] * found.integrals(space.evaluated(found.nodes))
        return Evidence(space, data, fitted)

    def __len__(self) -> int:
        return len(self.errors)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Fit: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> "Fits": ...
    def __getitem__(self, index: Any) -> "Fit | Fits":
        if isinstance(index, slice) or np.ndim(index) == 1:
            some = np.arange(len(self))[index]
            return _fits(self._task, self._items[some], self._found.take(some), self.errors[some])
        k = range(len(self))[operator.index(index)]
        if self.errors[k]:
            raise ValueError(f"curve {k} has no fit: {self.errors[k]}")
        setup, curve = self._task.setup_for(self._items[k]), self._items[k, 0].copy()
        return assemble(setup, curve, self._found, k, self._starts[k])

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return (
            f"Fits({len(self)} curves: {self.converged.sum()} converged, "
            f"{self.adequate.sum()} adequate, {np.count_nonzero(self.errors)} failed)"
        )


def fit_each(task: Task, items: Values, identity: Any = dict, **how: Any) -> Fits:
    """The result keeps `items`. `identity` and `how` are as for `_run.run`."""
    count, chunk = len(items), task.chunk(items)
    parts = _run.run(task, count, chunk=chunk, identity=identity, items=items, **how)
    chunks = [{"smoothing": np.empty((done.stop - done.start, 0)), **done.arrays} for done in parts]
    found = _joined(Estimates(*(chunk[name] for name in Estimates._fields)) for chunk in chunks)
    errors = np.concatenate([chunk["errors"].astype(object) for chunk in chunks])
    return _fits(task, items, found, errors)


def _fits(task: Task, items: Values, found: Estimates, errors: NDArray[np.object_]) -> Fits:
    names = "scale", "phase", "rss", "objective", "gap", "converged", "adequate", "mass_on_bounds"
    public = {name: getattr(found, name).copy() for name in names}
    private: dict[str, Any] = {"_task": task, "_items": items, "_found": found}
    return Fits(**public, errors=errors, **private, _starts=found.starts)
