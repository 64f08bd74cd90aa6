"""The results of one fit and of many. Each leads to the other."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks
from fastest._types import Bools, Floats, Ints
from fastest.pmf._confidence.evidence import Evidence, warn_of_rejection
from fastest.pmf._confidence.integrands import Function
from fastest.pmf._confidence.space import span
from fastest.pmf._fitting import notes
from fastest.pmf._fitting.bootstrap import resamples
from fastest.pmf._fitting.diagnostics import TOLERATED
from fastest.pmf._fitting.estimate import Estimates, estimate
from fastest.pmf._fitting.forward import Regressors, Values, checked_regressors
from fastest.pmf._fitting.orientation import in_phase
from fastest.pmf._fitting.peaks import gather_hills, gather_peaks
from fastest.pmf._fitting.setup import MANY, Setup
from fastest.pmf._fitting.smoothing import Smoothing, unpacked
from fastest.pmf._fitting.system import system_for
from fastest.pmf._fitting.task import Task
from fastest.pmf._measure import Measure, evaluate


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit` found: v ≈ scale · ∫ model(t, θ) dP(θ) + baseline.

    Attributes
    ----------
    measure : Measure
        P. Adaptive nodes are sorted and all carry mass; fixed ones are all there, in their order.
    scale : float
    baseline : float or ndarray
        The constant, or the coefficients of the free terms. For a separable model with its
        factors' own terms, the baseline's values, in the shape of v.
    sigma : float or ndarray
        As given, or else estimated from the residuals. With relative or Poisson noise or a
        covariance, it multiplies the standard deviations that those imply.
    phase : float
        The angle in radians that was taken out of complex data for a real model; otherwise 0.
    rss : float
        Σ |residual|², unweighted, in the data's units.
    objective : float
        What was minimised: `rss`, but weighted if sigma is an array or the noise is not absolute,
        and with the penalty of any smoothing.
    gap : float
        A bound on objective − optimum at this scale, over the fixed nodes or the whole box.
    converged : bool
        Whether gap ≤ 1e-8·objective plus a small rounding error, and any iterated weights have
        settled.
    adequate : bool
        False if no mixture explains the data: the residuals are over 1.5 times the noise, or sigma
        was not given and they lie mostly in one point.
    mass_on_bounds : float
        The mass on the faces of the box.
    evaluations : int
        At how many nodes the model was evaluated.
    v : ndarray
        The data as fitted, which are real once a phase is taken out.
    smoothing : Smoothing or None
        The weight on the density's roughness, and the curve of the criterion that chose it.
    t, bounds, log, names, n, density, residuals, notes
        See each.
    """

    measure: Measure
    scale: float
    baseline: Any
    sigma: Any
    phase: float
    rss: float
    objective: float
    gap: float
    converged: bool
    adequate: bool
    mass_on_bounds: float
    evaluations: int
    v: Values
    smoothing: Smoothing | None
    _setup: Setup = field(kw_only=True)
    _coefficients: Floats = field(kw_only=True)
    _misfit: float = field(kw_only=True)
    _unseen: float = field(kw_only=True)
    _out_of_phase: float = field(kw_only=True)  # The sum of squares that phasing discarded.

    @property
    def t(self) -> Regressors:
        """The regressors: an array, or a tuple of them."""
        return checked_regressors(self._setup.forward.t)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        """One (low, high) pair for each parameter."""
        return self._setup.box.bounds

    @property
    def log(self) -> tuple[bool, ...]:
        """For each parameter, whether its axis is logarithmic."""
        return self._setup.box.log

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, from the model's signature."""
        return self._setup.forward.names(len(self.log))

    @property
    def n(self) -> int:
        """How many values of v are not NaN."""
        return int(np.count_nonzero(~np.isnan(self.v)))

    @property
    def density(self) -> Floats | None:
        """P's density at its nodes if the fit was smoothed, and otherwise None.

        It is per unit of each parameter, or of its natural logarithm on a log axis. Its shape is
        that of the grid, or (M,) if `nodes` were given.
        """
        smoother = self._setup.smoother
        return smoother.density(self._setup.box, self.measure.weights) if smoother else None

    @property
    def residuals(self) -> Values:
        """v − predict(t), in the shape of v, and NaN where that is."""
        return self.v - self._fitted

    def predict(self, t: Any = None) -> Values:
        """The fitted curve, baseline included, at regressors of the same form as the data's.

        By default these are the data's own. They must be, if the baseline's terms were an array
        or a separable model's.
        """
        forward = self._setup.forward
        if t is None or _same(t := checked_regressors(t), forward.t):
            return self._fitted.copy()
        baseline = self._setup.baseline.elsewhere(forward.model, t, self._coefficients)
        return forward.predict(t, *self._atoms()) + baseline

    def peaks(self) -> Measure:
        """The measure with each group of neighbouring fixed nodes gathered into one atom.

        A grid splits an atom among the nodes around it. Each peak lies at its group's mean, taken
        in logs on a log axis. Listed `nodes` are neighbours along an axis only if it has at least
        eight values, and not across a step five times as long as those around it.

        Adaptive atoms are peaks already. A smooth density gives an atom for each of its hills that
        has 1% of the mass and stands 2% above the pass to a higher one.
        """
        setup = self._setup
        if setup.smoother:
            return gather_hills(self.measure, self.log, setup.smoother)
        return self.measure if setup.scan else gather_peaks(self.measure, self.log, setup.listed)

    def interval(self, g: Callable[..., ArrayLike], level: float = 0.95) -> tuple[Any, Any]:
        """Strict confidence bounds on ∫ g dP.

        They are its least and greatest values over all measures on the box, with any free scale and
        baseline and within the known moments, that pass a χ² test against the data; an F test if
        sigma is estimated. For Gaussian noise they hold with at least this probability, for every
        true P in the box and for all g at once. A grid or smoothing does not change them.

        Parameters
        ----------
        g : callable
            Called as `g(*params)`, as by `Measure.expect`. It must be finite on the box, and may
            jump: `lambda x: (2 < x) & (x < 5)` gives the mass in a range.
        level : float

        Returns
        -------
        low, high : float, or ndarray if g has several values at each node

        Warns
        -----
        RuntimeWarning
            If the data reject the model. The bounds are then NaN, unless the fit is adequate and
            sigma is estimated: its misfit then counts as noise.
        """
        level, function = _checks.level(level), Function(g, self._setup.box)
        low, high = self._evidence.interval(function, level)[:, 0]
        warn_of_rejection(low[None], self._evidence.balls(level).strained, level)
        return (low, high) if function.shape else (float(low), float(high))

    def cdf_band(self, x: ArrayLike, level: float = 0.95, axis: int | str = 0) -> tuple[Any, Any]:
        """Strict confidence bounds on P(θ ≤ x), which hold at all x at once.

        Each is the `interval` of a step, with the same guarantee and the same warning.

        Parameters
        ----------
        x : array_like
            Values of the parameter, in any order.
        level : float
        axis : int or str
            Which parameter θ is: its index or its name.

        Returns
        -------
        low, high : ndarray in the shape of x
        """
        level, x = _checks.level(level), _checks.floats("x", x)
        _checks.require("x", x, ~np.isnan(x), "a number")
        low, high = self._evidence.band(x, _checks.axis(axis, len(self.log), self.names), level)
        warn_of_rejection(low[None], self._evidence.balls(level).strained, level)
        return low, high

    def bootstrap(
        self, n: int, *, rng: Any = None, workers: int | None = None, progress: bool | None = None
    ) -> "Fits":
        """Fit n curves that are drawn around `predict()` from this fit's own noise model.

        Their spread shows how noise moves the estimate. It is no confidence statement: it misses
        the bias, and whatever the data cannot see.

        Parameters
        ----------
        n : int
            How many resamples. Each has the gaps of v, and is fitted with the same options; a
            smoothed fit's weight is kept, not chosen again.
        rng : optional
            Anything that `numpy.random.default_rng` takes.
        workers, progress : optional
            As for `fit_many`. The result does not depend on them.
        """
        setup, smoother = self._setup, self._setup.smoother
        items = resamples(setup, self.v, self._fitted, self.sigma, n, rng)[:, None]
        if smoother and self.smoothing:
            smoother = smoother._replace(weight=self.smoothing.weight)
        task = Task(setup.but(many=n >= MANY, smoother=smoother), None)
        return assemble_many(task, items, *task.run(items, workers=workers, progress=progress))

    @property
    def notes(self) -> tuple[str, ...]:
        """The signs of trouble, in words. `fit` also gives each as a warning."""
        setup, misfit = self._setup, self._misfit
        found = (
            not self.adequate and notes.poor_fit(setup, misfit, self.mass_on_bounds),
            notes.decisive_bounds(setup, self.v, self._unseen),
            notes.drifting_phase(self.v, self.rss, self._out_of_phase),
            not self.converged and misfit and notes.open_gap(setup, self.gap, self.objective),
        )
        return tuple(str(note) for note in found if note)

    def __repr__(self) -> str:
        names, means = self.names, np.atleast_1d(self.measure.mean())
        mean = ", ".join(f"mean {name}={x:.4g}" for name, x in zip(names, means, strict=True))
        form = f"{np.count_nonzero(self.measure.weights)} atoms"
        if self.smoothing:
            form = f"a density, smoothing={self.smoothing.weight:.3g}"
        return (
            f"Fit({form}, {mean}, scale={self.scale:.6g}, "
            f"rss={self.rss:.6g}, gap={self.gap:.2g}, converged={self.converged}, "
            f"adequate={self.adequate}, mass_on_bounds={self.mass_on_bounds:.3g})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_evidence"}

    @cached_property
    def _fitted(self) -> Values:
        forward, baseline = self._setup.forward, self._setup.baseline.values(self._coefficients)
        return forward.predict(forward.t, *self._atoms()) + baseline.reshape(self.v.shape)

    @cached_property
    def _evidence(self) -> Evidence:
        """That of the adaptive fit, so that bounds owe nothing to a grid or to smoothing."""
        setup = self._setup.over_the_box()
        data = setup.cut(self.v)
        if setup is not self._setup:
            return assemble(setup, self.v, estimate(setup, data[None]))._evidence
        mean = setup.cut(self._fitted) if setup.noise.follows_mean else data
        space, (nodes, amplitudes) = span(system_for(setup, data, mean)), self._atoms()
        mixture = amplitudes / self.scale @ space.evaluated(nodes)
        scales = np.array([self.scale if self.adequate else np.nan])
        return Evidence(space, data[None], mixture[None], scales, setup.noise.idle(data, mean))

    def _atoms(self) -> tuple[Floats, Floats]:
        """The (M, d) nodes that have mass, and their amplitudes."""
        weights = self.measure.weights
        nodes = self.measure.nodes.reshape(len(weights), -1)
        return nodes[weights > 0], self.scale * weights[weights > 0]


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
            found = Task(setup, None).run(items, workers=1, progress=False)[0]
        data = setup.cut(items[:, 0])
        space = span(system_for(setup, data[0]))
        mixtures = found.integrals(space.evaluated(found.nodes))
        return Evidence(space, data, mixtures, np.where(found.adequate, found.scale, np.nan))

    def __len__(self) -> int:
        return len(self.errors)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Fit: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> "Fits": ...
    def __getitem__(self, index: Any) -> "Fit | Fits":
        if isinstance(index, slice) or np.ndim(index) == 1:
            some = np.arange(len(self))[index]
            return assemble_many(
                self._task, self._items[some], self._found.take(some), self.errors[some]
            )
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


def assemble(setup: Setup, v: Values, found: Estimates, k: int = 0, start: int = 0) -> Fit:
    """The fit of curve k, whose atoms begin at `start`. It keeps `v`."""
    atoms = slice(start, start + found.sizes[k])
    nodes, weights = found.nodes[atoms], found.weights[atoms]
    if setup.fixed is not None:
        nodes, weights = setup.fixed, np.bincount(found.places[atoms], weights, len(setup.fixed))
    out_of_phase = 0.0
    if setup.needs_phase(v):
        out_of_phase = float(np.nansum(in_phase(v, found.phase[k] + np.pi / 2) ** 2))
        v = in_phase(v, found.phase[k])
    v.flags.writeable = False
    return Fit(
        Measure(nodes[:, 0] if nodes.shape[1] == 1 else nodes, weights),
        float(found.scale[k]),
        setup.baseline.reported(found.coefficients[k].copy()),
        setup.given_sigma if setup.noise.level else float(found.sigma[k]),
        float(found.phase[k]),
        float(found.rss[k]),
        float(found.objective[k]),
        float(found.gap[k]),
        bool(found.converged[k]),
        bool(found.misfit[k] <= TOLERATED),
        float(found.mass_on_bounds[k]),
        int(found.evaluations[k]),
        v,
        unpacked(found.smoothing[k]) if setup.smoother else None,
        _setup=setup,
        _coefficients=found.coefficients[k],
        _misfit=float(found.misfit[k]),
        _unseen=float(found.unseen[k]),
        _out_of_phase=out_of_phase,
    )


def assemble_many(task: Task, items: Values, found: Estimates, errors: NDArray[np.object_]) -> Fits:
    names = "scale", "phase", "rss", "objective", "gap", "converged", "adequate", "mass_on_bounds"
    public = {name: getattr(found, name).copy() for name in names}
    private: dict[str, Any] = {"_task": task, "_items": items, "_found": found}
    return Fits(**public, errors=errors, **private, _starts=found.starts)


def _same(t: Regressors, other: Regressors) -> bool:
    if not isinstance(t, tuple) and not isinstance(other, tuple):
        return np.array_equal(t, other)
    return np.ndim(t[0]) == 1 and len(t) == len(other) and all(map(np.array_equal, t, other))
