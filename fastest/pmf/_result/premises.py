"""From an outcome to what its bounds rest on: an adaptive fit, the rows' weights, and a range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._confidence import leaning
from fastest.pmf._confidence.evidence import Evidence
from fastest.pmf._confidence.space import Space, span
from fastest.pmf._confidence.weights import is_uneven, weights_for_bounds
from fastest.pmf._estimate.atoms import Atoms
from fastest.pmf._estimate.chunks import collected, fit_batch
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimate import estimate
from fastest.pmf._estimate.estimates import Estimates, summarised
from fastest.pmf._estimate.linear import linear_fit
from fastest.pmf._problem.least_squares import LeastSquares, Weighting
from fastest.pmf._problem.problem import Problem
from fastest.pmf._result.beyond import on_box, reach_of, suspects_of
from fastest.pmf._result.outcome import Outcome

_VALUES = 1 << 21  # Of the curves that are worked on at once, each of which needs a few copies.


@dataclass(frozen=True)
class Premises:
    """Curves that share their least squares, and their adaptive fits under those.

    The box of the least squares reaches `octaves` beyond the fit's own, as in `leaning.Reach`.
    """

    least_squares: LeastSquares
    values: Sequence[Values]  # For each set, with a row for each curve
    estimates: Estimates
    means: Sequence[Values]
    adequate: Bools
    octaves: Floats
    unplaced: Floats
    variances: Floats | None = None  # As `span` takes them

    @property
    def assumed_range(self) -> Floats:
        return np.where(np.isinf(self.octaves), [0.0, np.inf], self.least_squares.box.bounds)

    @property
    def weightings(self) -> list[Weighting]:
        return [rows.weighting for rows in self.least_squares.blocks]

    def evidence(self, space: Space | None = None) -> Evidence:
        space, found = space or span(self.least_squares, self.variances), self.estimates
        mixtures = found.integrals(space.evaluated(found.nodes))
        scales = found.scale[:, 0] / self.weightings[0].ratio
        scales = np.where(self.adequate, scales, np.nan)
        return Evidence(space, self.values, mixtures, scales, np.isinf(self.octaves))

    def take(self, curves: Ints) -> "Premises":
        return replace(
            self,
            values=[own[curves] for own in self.values],
            estimates=self.estimates.take(curves),
            means=[own[curves] for own in self.means],
            adequate=self.adequate[curves],
            unplaced=self.unplaced[curves],
        )

    def refitted(self, problem: Problem, weightings: Sequence[Weighting]) -> "Premises":
        """With another box, other nuisance values or other weights. Adequate curves stay so."""
        least_squares = LeastSquares(problem, problem.sample, weightings)
        fit = linear_fit(Atoms(least_squares), self.values)
        found = summarised(fit)
        adequate = self.adequate | found.adequate.all(axis=1)
        return replace(
            self, least_squares=least_squares, estimates=found, means=fit.means, adequate=adequate
        )


def premises_of(outcome: Outcome) -> Iterator[tuple[Ints, Premises]]:
    """The fitted curves in groups, each with its premises. They owe nothing to a grid."""
    for group, adaptive in _adaptive_groups(outcome):
        first = _as_fitted(adaptive)
        for some, premises in _beyond_the_box(first):
            uneven = _uneven_sets(premises)
            if len(even := np.flatnonzero(~uneven.any(axis=1))):
                yield group[some[even]], premises.take(even)
            for k in np.flatnonzero(uneven.any(axis=1))[:, None]:
                one = _reweighted(premises.take(k), uneven[k[0]], first.least_squares.problem)
                for _, final in _beyond_the_box(one):  # The new weights may tell another story.
                    yield group[some[k]], final


def _adaptive_groups(outcome: Outcome) -> Iterator[tuple[Ints, Outcome]]:
    """Many groups are fitted at once, which is much faster than one by one."""
    fitted = np.flatnonzero(outcome.estimates.sizes)
    size = 1 + _VALUES // outcome.shared.sets[0].seen.size
    for block in (fitted[start : start + size] for start in range(0, len(fitted), size)):
        adaptive = _adaptive(outcome.take(block) if len(outcome) > 1 else outcome)
        for group in _groups(adaptive):
            yield block[group], adaptive.take(group) if len(adaptive) > 1 else adaptive


def _groups(outcome: Outcome) -> Iterator[Ints]:
    """The fitted curves, in groups that have the same gaps, noise and nuisance values."""
    problem, fitted = outcome.shared, outcome.estimates.sizes > 0
    alike = fitted & ~outcome.curves.have_own_gaps(problem)
    own_models = len(problem.sets) > 1 or any(one.free for one in problem.nuisance)
    if outcome.curves.has_sigma or problem.has_own_weights or own_models:
        alike[:] = False
    if alike.any():
        yield np.flatnonzero(alike)
    yield from np.flatnonzero(fitted & ~alike)[:, None]


def _adaptive(outcome: Outcome) -> Outcome:
    if outcome.shared.domain.nodes is None:
        return outcome
    values = outcome.curves.values
    if len(outcome) == 1:
        problem = outcome.problem.over_the_box()
        return Outcome(problem, Curves(values), estimate(problem, values))
    problem, curves = outcome.shared.over_the_box(), Curves(values, outcome.curves.sigma)
    found = collected(fit_batch(problem, curves, workers=1, progress=False))
    return Outcome(problem, curves, found)


def _as_fitted(outcome: Outcome) -> Premises:
    problem, found, values = outcome.problem, outcome.estimates, outcome.values
    sample, means = problem.sample, []
    for k, raw in enumerate(sample.split(sample.evaluate(found.nodes))):
        amplitudes = found.weights * found.scale[:, k].repeat(found.sizes)
        mean = sample.forwards[k].mixtures(found.nodes, amplitudes, raw, found.starts)
        means.append(mean + problem.sets[k].baseline.values(outcome.coefficients[k]))
    conditions = outcome.conditions([mean[0] for mean in means])
    least_squares = conditions.least_squares(problem, values)
    inside = np.zeros((len(problem.domain.log), 2)), np.zeros(len(outcome))
    adequate = np.asarray(found.adequate.all(axis=1))
    premises = Premises(least_squares, values, found, means, adequate, *inside)
    if not problem.has_own_weights:
        return premises
    weightings, variances = _weights(premises, np.zeros(len(means), bool))
    least_squares = LeastSquares(problem, sample, weightings)
    return replace(premises, least_squares=least_squares, variances=variances)


def _uneven_sets(premises: Premises) -> Bools:
    """For each curve and set. An exact fit's residuals are not noise."""
    sets = enumerate(zip(premises.values, premises.means, strict=True))
    uneven = np.transpose([is_uneven(premises.least_squares, k, *own) for k, own in sets])
    return np.asarray(uneven & (premises.estimates.misfit > 0))


def _weights(premises: Premises, uneven: Bools) -> tuple[list[Weighting], Floats]:
    """For one curve: each set's weighting, and the variances of all the rows."""
    found = [
        weights_for_bounds(premises.least_squares, k, values[0], premises.means[k][0], uneven[k])
        for k, values in enumerate(premises.values)
    ]
    return [weighting for weighting, _ in found], np.concatenate([own for _, own in found])


def _reweighted(premises: Premises, uneven: Bools, problem: Problem) -> Premises:
    """One curve, back in the box of `problem`, with weights from its `uneven` sets' residuals.

    Even weights fit the faint values too poorly to show their noise, so this takes two rounds.
    """
    premises = premises.refitted(premises.least_squares.problem, _weights(premises, uneven)[0])
    weightings, variances = _weights(premises, uneven)
    inside = replace(premises, octaves=np.zeros(premises.octaves.shape), unplaced=np.zeros(1))
    return replace(inside.refitted(problem, weightings), variances=variances)


def _beyond_the_box(premises: Premises) -> Iterator[tuple[Ints, Premises]]:
    """The curves in groups that lean alike, each fitted again on a box that is wide enough."""
    problem = premises.least_squares.problem
    suspects = suspects_of(problem, premises.estimates)
    if not suspects.any():
        yield np.arange(len(premises.adequate)), premises
        return
    box = problem.domain.box
    octaves, unplaced, _ = reach_of(premises.least_squares, premises.values, suspects)
    for own in np.unique(octaves, axis=0):
        some = np.flatnonzero((octaves == own).all(axis=(1, 2)))
        group = replace(premises.take(some), octaves=own, unplaced=unplaced[some])
        if own.any():
            group = group.refitted(on_box(problem, leaning.widened(box, own)), group.weightings)
        yield some, group
