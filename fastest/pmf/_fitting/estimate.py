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
from fastest.pmf._fitting.search import Search
from fastest.pmf._fitting.setup import Setup
from fastest.pmf._fitting.smooth import Choice, Smoothed, solve_smooth
from fastest.pmf._fitting.system import Atoms, System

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
        atoms = (self.starts[curves] - sizes.cumsum() + sizes).repeat(sizes) + np.arange(
            sizes.sum()
        )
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


def require_matching_kind(setup: Setup, data: Values) -> None:
    if setup.is_complex and data.dtype.kind != "c":
        raise TypeError("v must be complex, as the model is; pass real + 1j * imaginary")
    if setup.noise.kind == "poisson" and data.dtype.kind == "c":
        raise TypeError("v must be real with noise='poisson'")


def is_iterated(setup: Setup, data: Values) -> bool:
    """Whether each curve needs a system or a phase of its own."""
    return setup.noise.follows_mean or (data.dtype.kind == "c" and not setup.is_complex)


def estimate(setup: Setup, data: Values) -> Estimates:
    """Fit the rows of `data`, which have the same gaps. There is one row if `is_iterated`."""
    if is_iterated(setup, data):
        return _iterate(setup, data)
    return _statistics(_solve(setup.system(data[0]), data))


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
        _require_right_sign(system, targets[k], atoms[k], left[k])
    return _Round(system, data, atoms, units, coefficients, mean, smoothed)


def _require_right_sign(system: System, target: Floats, found: Atoms, left: float) -> None:
    """For a fit that has `left` much of the target's squares."""
    total = float(target @ target)
    if total and (flipped := _rough_objective(system, -target)) < 0.5 * min(left, total):
        raise ValueError(
            f"v has the wrong sign for this model: a mixture explains {1 - flipped / total:.0%} of "
            f"the squares of −v, and {max(1 - left / total, 0):.0%} of those of v; pass -v"
        )
    if not len(found.weights):
        raise ValueError(
            "v has no signal that a mixture with a positive scale could fit; "
            "check its sign, the bounds and the baseline"
        )


def _rough_objective(system: System, target: Floats) -> float:
    """The least objective on the scan or the fixed nodes."""
    if system.setup.scan:
        search = Search(system, target)
        return search.reweighed(search.scan, np.zeros(len(system.columns))).objective
    (found,) = solve_fixed(system, target[None])
    residual = target - system.reduction.columns(found.weights[None] @ found.raw)[0]
    return float(residual @ residual)


def _iterate(setup: Setup, data: Values) -> Estimates:
    """Alternate between the measure, and the weights and the phase that its mean implies."""
    noise, rotating = setup.noise, data.dtype.kind == "c" and not setup.is_complex
    if noise.kind == "poisson" and (data < 0).any():
        raise ValueError("v must not be negative with noise='poisson'; fit the raw counts")
    system, evaluations, mean = setup.system(data[0]), 0, None
    phase = _first_phase(system, data[0]) if rotating else 0.0
    held = None
    for iteration in range(_ITERATIONS):
        found = _solve(system, in_phase(data, phase) if rotating else data, held)
        evaluations += found.atoms[0].evaluations
        turn = _turn(system, data[0], found.mean[0], phase) if rotating else 0.0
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
            system = setup.system(found.data[0], mean)
    last = found.atoms[0]
    converged = last.converged and change <= 1e3 * _SETTLED
    atoms = [last._replace(evaluations=evaluations, converged=converged)]
    return _statistics(found._replace(atoms=atoms))._replace(phase=np.angle([np.exp(1j * phase)]))


def in_phase(data: Values, phase: float | Floats) -> Floats:
    return data.real * np.cos(phase) + data.imag * np.sin(phase)


def _first_phase(system: System, curve: Values) -> float:
    """The direction in which the data are largest, or its opposite if that fits better."""
    white = system.whitener.weigh(curve.real) + 1j * system.whitener.weigh(curve.imag)
    white /= np.abs(white).max() or 1.0
    phase = 0.5 * float(np.angle(white @ white))
    targets, units = system.targets(np.array([in_phase(curve, phase), -in_phase(curve, phase)]))
    there, opposite = (_rough_objective(system, y) ** 0.5 for y in targets)
    return phase + np.pi if opposite * abs(units[1]) < there * abs(units[0]) else phase


def _turn(system: System, curve: Values, mean: Floats, phase: float) -> float:
    """The change of phase that brings the data nearest to this mean."""
    weigh, rotated = system.whitener.weigh, curve * np.exp(-1j * phase)
    white = weigh(mean)
    white = white / (np.abs(white).max() or 1.0)
    return float(np.arctan2(white @ weigh(rotated.imag), white @ weigh(rotated.real)))


def _statistics(found: _Round) -> Estimates:
    system, atoms, units = found.system, found.atoms, found.units
    setup, whitener = system.setup, system.whitener
    residuals = found.data - found.mean
    white = whitener.weigh(residuals)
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
        misfit=_misfit(system, white, found.data, freedom),
        evaluations=np.array([setup.evaluations + one.evaluations for one in atoms]),
        mass_on_bounds=np.add.reduceat(weights * (faces > 0), starts) / totals,
        unseen=np.add.reduceat(weights * _unseen(found, nodes, sigma), starts) / totals,
        smoothing=smoothing,
        nodes=nodes,
        weights=weights / totals.repeat(sizes),
        places=np.concatenate([one.places for one in atoms]),
    )


def _misfit(system: System, white: Floats, data: Values, freedom: Floats) -> Floats:
    setup, whitener = system.setup, system.whitener
    parts, ways = (len(data), -1, 1 + setup.is_complex), setup.walks(whitener.observed)
    data = whitener.weigh(data).reshape(parts)
    return misfit(white.reshape(parts), data, ways, setup.noise.level, freedom)


def _unseen(found: _Round, nodes: Floats, sigma: Floats) -> Bools:
    """Which nodes lie far outside the default bounds, or else where the model vanishes.

    A fixed scale accounts for mass of the second kind. A fitted one lets noise put any there.
    """
    system, setup = found.system, found.system.setup
    forward, unseen = setup.forward, np.zeros(len(nodes), bool)
    if setup.default_bounds:
        return unseen
    seen = setup.seen(system.whitener.observed)
    seen = np.ones(forward.shape, bool) if seen is None else seen.reshape(forward.shape)
    ranges = visible_ranges(forward.model, forward.t, seen)
    for axis, (low, high) in ranges.items():
        unseen |= (nodes[:, axis] < low / _MARGIN) | (nodes[:, axis] > high * _MARGIN)
    if ranges or system.simplex or isinstance(forward, Factored):
        return unseen
    _, weights, raw, *_ = zip(*found.atoms, strict=True)
    columns, sizes = system.whitener(np.concatenate(raw)), np.array(list(map(len, weights)))
    return faint(
        columns, np.concatenate(weights), sizes, (setup.noise.level or sigma) / found.units
    )
