"""All the numbers that are kept of fits, as arrays over curves."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._diagnostics import TOLERATED, diagnosis, faint, walks
from fastest.pmf._estimate.linear import LinearFit
from fastest.pmf._estimate.smoothing import packed_width
from fastest.pmf._problem.condensed import Condensed
from fastest.pmf._problem.domain import visible_ranges
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.sample import side_by_side

_MARGIN = 3.0  # Mass this many times beyond the default bounds is all but unseen.
_MOST_OUTLIERS = 0.3  # A robust fit that discounts more of the points has the wrong model.
_FALSE_ALARM = 0.005  # About the chance that a tiny one of several sets is called inadequate.
_OF_ATOMS = ("nodes", "weights", "places")


class Estimates(NamedTuple):
    """The names are those of the arrays in checkpoints and saved results."""

    # One entry for each curve
    errors: NDArray[np.object_]  # Why it has no fit, or ""
    sizes: Ints  # How many atoms it has
    objective: Floats
    gap: Floats
    converged: Bools
    mass_on_bounds: Floats
    unseen: Floats  # The mass that the bounds admit, and the data do not show
    evaluations: Ints
    # A row for each curve
    coefficients: Floats  # Of all the sets' free terms
    smoothing: Floats  # Packed, or empty
    nuisance: Floats  # The values of all the nuisance parameters,
    undetermined: Bools  # and which the data leave open; then the same for several sets' scales
    # A row for each curve, with an entry for each set
    scale: Floats
    phase: Floats
    sigma: Floats
    rss: Floats
    misfit: Floats
    symptom: Ints  # What the residuals show; see `diagnose`
    # The atoms of all the curves, end to end
    nodes: Floats
    weights: Floats
    places: Ints  # Among the fixed nodes; 0 for adaptive ones

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def adequate(self) -> Bools:
        """For each curve and each set."""
        return self.misfit <= TOLERATED

    def take(self, curves: Ints | slice, atoms: Ints | slice | None = None) -> "Estimates":
        """These curves. Their `atoms` are looked up unless they are given."""
        if atoms is None:
            sizes = self.sizes[curves]
            shifts = self.starts[curves] - (sizes.cumsum() - sizes)
            atoms = shifts.repeat(sizes) + np.arange(sizes.sum())
        arrays = self._asdict().items()
        return Estimates(*(a[atoms if name in _OF_ATOMS else curves] for name, a in arrays))

    def integrals(self, values: Values) -> Values:
        """Of values at the `nodes`, on their first axis. NaN for a curve without atoms."""
        terms, fitted = (values.T * self.weights).T, self.sizes > 0
        means = np.full((len(fitted), *terms.shape[1:]), np.nan, terms.dtype)
        means[fitted] = np.add.reduceat(terms, self.starts[fitted])
        return means


def joined(parts: Iterable[Estimates]) -> Estimates:
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))


def failed(problem: Problem, error: str) -> Estimates:
    """For one curve that has no fit."""

    def unknown(*shape: int) -> Floats:
        return np.full((1, *shape), np.nan)

    count = len(problem.sets)
    return Estimates(
        errors=np.array([error], object),
        sizes=np.zeros(1, np.int64),
        objective=unknown(),
        gap=unknown(),
        converged=np.zeros(1, bool),
        mass_on_bounds=unknown(),
        unseen=unknown(),
        evaluations=np.zeros(1, np.int64),
        coefficients=unknown(sum(data.baseline.count for data in problem.sets)),
        smoothing=unknown(packed_width(problem.smoothing)),
        nuisance=unknown(len(problem.nuisance)),
        undetermined=none_undetermined(problem)[None],
        scale=unknown(count),
        phase=unknown(count),
        sigma=unknown(count),
        rss=unknown(count),
        misfit=unknown(count),
        symptom=np.zeros((1, count), np.int64),
        nodes=np.empty((0, len(problem.domain.log))),
        weights=np.empty(0),
        places=np.empty(0, np.int64),
    )


def none_undetermined(problem: Problem) -> Bools:
    """A row of `undetermined`."""
    scales = len(problem.sets) if len(problem.sets) > 1 else 0
    return np.zeros(len(problem.nuisance) + scales, bool)


def summarised(fit: LinearFit) -> Estimates:
    least_squares, found, units = fit.least_squares, fit.mixtures, fit.units
    count, starts = len(units), found.starts
    totals = np.add.reduceat(found.weights, starts)
    sets = [_of_set(fit, k) for k in range(len(fit.curves))]
    sigma, rss, misfits, symptoms = (np.array(field).T for field in zip(*sets, strict=True))
    if found.survey:
        closer = found.survey.squares < fit.squares
        misfits[closer] *= np.sqrt(found.survey.squares[closer] / fit.squares[closer])[:, None]
    objective = fit.squares + found.penalties * units * units
    on_bounds = least_squares.box.faces(found.nodes) > 0
    ratios = [rows.weighting.ratio for rows in least_squares.blocks]
    return Estimates(
        errors=np.full(count, "", object),
        sizes=found.sizes,
        objective=objective,
        gap=np.minimum(found.gaps * units * units, objective),
        converged=found.converged,
        mass_on_bounds=np.add.reduceat(found.weights * on_bounds, starts) / totals,
        unseen=np.add.reduceat(found.weights * _unseen(fit, sigma[:, 0]), starts) / totals,
        evaluations=len(least_squares.nodes) + found.evaluations,
        coefficients=side_by_side(fit.coefficients),
        smoothing=np.empty((count, 0)) if found.smoothing is None else found.smoothing,
        nuisance=np.tile(least_squares.problem.values, (count, 1)),
        undetermined=none_undetermined(least_squares.problem)[None].repeat(count, axis=0),
        scale=np.outer(units if least_squares.simplex else units * totals, ratios),
        phase=np.zeros(sigma.shape),
        sigma=sigma,
        rss=rss,
        misfit=misfits,
        symptom=symptoms,
        nodes=found.nodes,
        weights=found.weights / totals.repeat(found.sizes),
        places=found.places,
    )


def _of_set(fit: LinearFit, k: int) -> tuple[Floats, Floats, Floats, Ints]:
    """Set k's sigma, rss, misfit and symptom. It bears its share of the measure's freedom."""
    least_squares = fit.least_squares
    values, mean, white = fit.curves[k], fit.means[k], fit.residuals[k]
    data, weighting, whitener, _ = least_squares.blocks[k]
    used = fit.mixtures.parameters * whitener.freedom / least_squares.freedom
    freedom = whitener.freedom - used - data.noise.idle(values[0], mean[0])
    sigma = np.sqrt(np.vecdot(white, white) / np.maximum(freedom, 1))
    plain, seen = values - mean, np.ones(data.seen.shape, bool)
    if weighting.observed is not None:
        plain, seen = plain[:, weighting.observed], weighting.observed.reshape(seen.shape)
    ways = walks(data.model.coordinates(data.times, seen.shape), seen, values.dtype.kind == "c")
    found = diagnosis(white, whitener.weigh(values), ways, data.noise.level, freedom)
    if len(least_squares.blocks) > 1 and not data.noise.level:
        # A few residuals can line up by chance, where other sets decide the fit.
        by_chance = _FALSE_ALARM ** (-1 / max(white.shape[1] - 1, 1))
        found.misfit[:] /= max(by_chance / TOLERATED, 1.0)
    if data.noise.robust:
        discounted = np.count_nonzero(data.noise.law(values[0], mean[0]).outliers)
        found.misfit[discounted > _MOST_OUTLIERS * plain.shape[1]] = np.inf
    return sigma, np.vecdot(plain, plain).real, found.misfit, found.symptom


def out_of_sight(problem: Problem, nodes: Floats) -> Bools:
    """Which nodes lie far outside the default bounds."""
    unseen = np.zeros(len(nodes), bool)
    ranges = {} if problem.domain.default_bounds else visible_ranges(problem.sets)
    for axis, (low, high) in ranges.items():
        unseen |= (nodes[:, axis] < low / _MARGIN) | (nodes[:, axis] > high * _MARGIN)
    return unseen


def may_vanish(problem: Problem) -> bool:
    """Whether mass is unseen where the model vanishes, for want of default bounds.

    A fixed scale accounts for such mass. A fitted one lets noise put any there.
    """
    if problem.domain.default_bounds or any(data.scale for data in problem.sets):
        return False
    lacks_peaks = any(one.reduced and not isinstance(one, Condensed) for one in problem.forwards)
    return not (visible_ranges(problem.sets) or lacks_peaks)


def _unseen(fit: LinearFit, sigma: Floats) -> Bools:
    least_squares, found = fit.least_squares, fit.mixtures
    if not may_vanish(least_squares.problem):
        return out_of_sight(least_squares.problem, found.nodes)
    noise = least_squares.sigma or sigma / least_squares.blocks[0].weighting.level
    (forward, *_), peaks = least_squares.sample.forwards, None
    if isinstance(forward, Condensed):
        peaks = forward.peaks(found.raw, least_squares.blocks[0].whitener)
    columns = least_squares.whitened(found.raw)
    return faint(columns, found.weights, found.sizes, noise / fit.units, peaks)
