"""From curves to estimates: the phase, the noise's weights, the measure and its statistics."""

from typing import Any, NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints
from fastest.pmf._fitting.adaptive import solve_adaptive
from fastest.pmf._fitting.diagnostics import TOLERATED, faint, misfit
from fastest.pmf._fitting.domain import visible_ranges
from fastest.pmf._fitting.factored import Factored
from fastest.pmf._fitting.fixed import solve_fixed
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.orientation import first_phase, in_phase, phase_change, require_right_sign
from fastest.pmf._fitting.setup import Setup
from fastest.pmf._fitting.smooth import Choice, Smoothed, solve_smooth
from fastest.pmf._fitting.system import Atoms, System, system_for

_ITERATIONS = 40  # Of the noise's weights and the phase.
_SETTLED = 1e-6  # Their change, relative and in radians, at which they are final.
_MARGIN = 3.0  # Mass this many times beyond the default bounds is all but unseen.


class Estimates(NamedTuple):
    """Arrays over curves. Each curve has `sizes` atoms, whose own arrays are laid end to end."""

    sizes: Any
    scale: Any
    coefficients: Any
    phase: Any
    sigma: Any
    rss: Any
    objective: Any
    gap: Any
    converged: Any
    misfit: Any
    mass_on_bounds: Any
    unseen: Any  # The mass that the bounds admit, and the data do not show.
    evaluations: Any
    smoothing: Any  # A packed row for each curve, which is empty without smoothing.
    nodes: Any
    weights: Any
    places: Any  # Among the fixed nodes; 0 for adaptive ones.

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def adequate(self) -> Bools:
        return self.misfit <= TOLERATED

    def take(self, curves: Ints) -> "Estimates":
        sizes = self.sizes[curves]
        shifts = self.starts[curves] - (sizes.cumsum() - sizes)
        atoms = shifts.repeat(sizes) + np.arange(sizes.sum())
        return Estimates(*(a[curves] for a in self[:-3]), *(a[atoms] for a in self[-3:]))

    def integrals(self, values: Values) -> Values:
        """Of values at the `nodes`, on their first axis. NaN for a curve without atoms."""
        terms, fitted = (values.T * self.weights).T, self.sizes > 0
        means = np.full((len(fitted), *terms.shape[1:]), np.nan, terms.dtype)
        means[fitted] = np.add.reduceat(terms, self.starts[fitted])
        return means


class _Round(NamedTuple):
    """The solution for fixed noise weights and phases; `units` scale the atoms' weights."""

    system: System
    data: Values
    atoms: list[Atoms]
    units: Floats
    coefficients: Floats
    mean: Values
    smoothed: list[Smoothed]


def is_iterated(setup: Setup, data: Values) -> bool:
    """Whether each curve needs a system or a phase of its own."""
    return setup.noise.follows_mean or setup.needs_phase(data)


def estimate(setup: Setup, data: Values) -> Estimates:
    """Fit the rows of `data`, which have the same gaps. There is one row if `is_iterated`."""
    if is_iterated(setup, data):
        return _iterate(setup, data)
    return _statistics(_solve(system_for(setup, data[0]), data))


def _solve(system: System, data: Values, held: Choice | None = None) -> _Round:
    setup = system.setup
    if system.whitener.freedom < 1:
        raise ValueError("v must have more values than the baseline has free terms")
    targets, units = system.targets(data)
    smoothed = []
    if setup.smoother:
        smoothed = solve_smooth(system, targets, system.outside(data, targets, units), units, held)
        atoms = [one.atoms for one in smoothed]
    else:
        atoms = (solve_adaptive if setup.scan else solve_fixed)(system, targets)
    mean = np.empty_like(data)
    for k, found in enumerate(atoms):
        mean[k] = setup.forward.mixture(found.nodes, units[k] * found.weights, found.raw)
    coefficients = np.empty((len(data), 0))
    if setup.baseline.count:
        coefficients = system.whitener.coefficients(data - mean)
    if setup.baseline.count or setup.baseline.offset:
        baseline = setup.baseline.values(coefficients)
        mean += baseline if setup.forward.needed is None else baseline[:, setup.forward.needed]
    residuals = system.reduction.targets(data - mean) / units[:, None]
    totals, left = np.vecdot(targets, targets), np.vecdot(residuals, residuals)
    for k in np.flatnonzero((left > 0.5 * totals) | (totals == 0)).tolist():
        require_right_sign(system, targets[k], atoms[k], left[k])
    return _Round(system, data, atoms, units, coefficients, mean, smoothed)


def _iterate(setup: Setup, data: Values) -> Estimates:
    """Alternate between the measure, and the weights and the phase that its mean implies."""
    noise, rotating = setup.noise, setup.needs_phase(data)
    if noise.kind == "poisson" and (data < 0).any():
        raise ValueError("v must not be negative with noise='poisson'; fit the raw counts")
    system, evaluations, mean, held = system_for(setup, data[0]), 0, None, None
    phase = first_phase(system, data[0]) if rotating else 0.0
    for iteration in range(_ITERATIONS):
        found = _solve(system, in_phase(data, phase) if rotating else data, held)
        evaluations += found.atoms[0].evaluations
        turn = phase_change(system, data[0], found.mean[0], phase) if rotating else 0.0
        change = abs(turn)
        if noise.follows_mean:
            mean, drift = noise.next_mean(found.data[0], mean, found.mean[0])
            change = max(change, drift)
        if change <= _SETTLED or iteration == _ITERATIONS - 1:
            break
        if found.smoothed and (change < 0.01 or iteration >= 5):
            held = found.smoothed[0].choice  # If it jumped, the rest would never settle.
        phase += turn
        if noise.follows_mean:
            system = system_for(setup, found.data[0], mean)
    last = found.atoms[0]
    converged = last.converged and change <= 1e3 * _SETTLED
    atoms = [last._replace(evaluations=evaluations, converged=converged)]
    return _statistics(found._replace(atoms=atoms))._replace(phase=np.angle([np.exp(1j * phase)]))


def _statistics(found: _Round) -> Estimates:
    system, atoms, units = found.system, found.atoms, found.units
    setup, whitener = system.setup, system.whitener
    residuals = found.data - found.mean
    parts = len(atoms), -1, 1 + setup.is_complex
    white, data = whitener.weigh(residuals), whitener.weigh(found.data).reshape(parts)
    plain = residuals if whitener.observed is None else residuals[:, whitener.observed]
    sizes = np.array([len(one.weights) for one in atoms])
    nodes = np.concatenate([one.nodes for one in atoms])
    weights, starts = np.concatenate([one.weights for one in atoms]), sizes.cumsum() - sizes
    totals = np.add.reduceat(weights, starts)
    objective = np.vecdot(white, white)
    faces, used = setup.box.faces(nodes), sizes - system.simplex
    if setup.scan:  # Beside its weight, an atom has the coordinates that no bound holds.
        used += np.add.reduceat(len(setup.box.log) - faces, starts)
    smoothing, penalties = np.empty((len(atoms), 0)), np.zeros(len(atoms))
    if setup.smoother:
        records = [one.choice.smoothing for one in found.smoothed]
        smoothing = np.array([setup.smoother.packed(record) for record in records])
        penalties = np.array([one.penalty for one in found.smoothed]) * units * units
        used = np.minimum(used, [record.freedom - system.simplex for record in records])
    freedom = whitener.freedom - used - setup.noise.idle(found.data[0], found.mean[0])
    sigma = np.sqrt(objective / np.maximum(freedom, 1))
    unseen = _unseen(found, nodes, weights, sizes, sigma)
    return Estimates(
        sizes=sizes,
        scale=units if system.simplex else units * totals,
        coefficients=found.coefficients,
        phase=np.zeros(len(atoms)),
        sigma=sigma,
        rss=np.vecdot(plain, plain).real,
        objective=objective + penalties,
        gap=np.minimum([one.gap for one in atoms] * units * units, objective + penalties),
        converged=np.array([one.converged for one in atoms]),
        misfit=misfit(white.reshape(parts), data, system.walks, setup.noise.level, freedom),
        evaluations=len(setup.nodes) + np.array([one.evaluations for one in atoms]),
        mass_on_bounds=np.add.reduceat(weights * (faces > 0), starts) / totals,
        unseen=np.add.reduceat(weights * unseen, starts) / totals,
        smoothing=smoothing,
        nodes=nodes,
        weights=weights / totals.repeat(sizes),
        places=np.concatenate([one.places for one in atoms]),
    )


def _unseen(found: _Round, nodes: Floats, weights: Floats, sizes: Ints, sigma: Floats) -> Bools:
    """Which nodes lie far outside the default bounds, or else where the model vanishes.

    A fixed scale accounts for mass of the second kind. A fitted one lets noise put any there.
    """
    system, setup = found.system, found.system.setup
    forward, unseen = setup.forward, np.zeros(len(nodes), bool)
    if setup.default_bounds:
        return unseen
    ranges = visible_ranges(forward.model, forward.t, system.seen)
    for axis, (low, high) in ranges.items():
        unseen |= (nodes[:, axis] < low / _MARGIN) | (nodes[:, axis] > high * _MARGIN)
    if ranges or system.simplex or isinstance(forward, Factored):
        return unseen
    columns = system.whitener(np.concatenate([one.raw for one in found.atoms]))
    return faint(columns, weights, sizes, (setup.noise.level or sigma) / found.units)
