"""Where the outer loop begins: the phases, the sets' scales and noise, and the deepest minima.

The objective can have several minima in a nuisance parameter, so its whole range is scanned first.
That is done on few nodes and with fixed weights, which is rough but quick.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values
from fastest.pmf._estimate.conditions import (
    LEAST_NOISE,
    Conditions,
    Unknowns,
    plain_conditions,
    reference_set,
)
from fastest.pmf._estimate.estimates import summarised
from fastest.pmf._estimate.grid import best_weights
from fastest.pmf._estimate.linear import LinearFit, NoMixtureError, estimator_for
from fastest.pmf._estimate.minima import LOW, minima, refine, resolved
from fastest.pmf._estimate.outer import Loop
from fastest.pmf._estimate.phase import principal_phase
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.noise import Noise
from fastest.pmf._problem.problem import Problem
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix, spread

# The nodes of a rough fit: along each axis of a density's grid; at most, of other fixed nodes; and
# every so many of a scan of the box, whose polynomials need many points for each feature.
_DENSITY_NODES, _MOST_NODES, _THINNING = {1: 40, 2: 16}, 256, 4
# Cells of a parameter's range where the objective is low. Fixed nodes make a minimum for each.
_CELLS, _CELLS_IF_FIXED = 24, 384
# Rounds of a rough descent: from afar, and from the neighbouring value of a scan. It ends when it
# can gain less than this share of the objective.
_ROUNDS, _NEARBY_ROUNDS, _ROUGH_FALL = 20, 4, 1e-2
_NEAR = 3.0  # A second minimum within this factor of an adequate fit's objective is looked into.
_MOST_STARTS = 4
_COMPANIONS = 2  # Other sets beside which a parameter is scanned that its own set leaves open.


def starts(problem: Problem, values: Sequence[Values]) -> tuple[list[Conditions], set[int]]:
    """For one curve, the most promising first; and the parameters with low values far apart."""
    conditions, sets = plain_conditions(problem), range(len(problem.sets))
    rough = _roughened(problem) if len(Unknowns(problem)) or len(sets) > 1 else problem
    for k in np.flatnonzero(problem.phased).tolist():
        conditions.phases[k] = _first_phase(rough.of_sets([k]), values[k])
    if rough is problem:
        return [conditions], set()
    fixed = problem.domain.nodes is not None and problem.smoothing is None
    survey = _Survey(rough, conditions.real(problem, values), conditions, fixed)
    free = {j: one.sets for j, one in enumerate(problem.nuisance) if one.free}
    for k in sets:
        survey.search([j for j in problem.nuisance_of([k]) if free.get(j) == (k,)], [k])
    if len(sets) > 1:
        survey.balance()
        for j in [j for j, members in free.items() if len(members) == 1 and j in survey.open]:
            others = [k for k in sets[: _COMPANIONS + 1] if k not in free[j]]
            survey.search([j], sorted([*free[j], *others[:_COMPANIONS]]))
        survey.search([j for j, members in free.items() if len(members) > 1], sets)
    rivals = [
        survey.conditions._replace(nuisance=_merged(survey.conditions.nuisance, changes))
        for changes in survey.rivals
    ]
    return [survey.conditions, *rivals][:_MOST_STARTS], survey.open


class _Trial(NamedTuple):
    objective: float
    conditions: Conditions
    fit: LinearFit | None = None


class _Survey:
    """Improves the `conditions` by rough fits, and notes the changes that lead to `rivals`."""

    def __init__(
        self, rough: Problem, values: Sequence[Values], conditions: Conditions, fixed: bool
    ) -> None:
        self.problem = rough.but(phased=(False,) * len(values))
        self.values, self.conditions = values, conditions
        self.cells = _CELLS_IF_FIXED if fixed else _CELLS
        self.rivals: list[dict[int, float]] = []
        self.open: set[int] = set()  # The parameters that had low values far apart

    def search(self, free: Sequence[int], sets: Sequence[int]) -> None:
        """Find these free parameters from these sets. Only those of other sets too are held."""
        if not free:
            return
        whole, places = self.problem, self.problem.nuisance_of(sets)
        problem, values = whole.of_sets(sets), [self.values[k] for k in sets]
        conditions = self.conditions.of_sets(whole, sets)
        for place, j in enumerate(places):
            if len(whole.nuisance[j].sets) > len(problem.nuisance[place].sets):
                problem = problem.holding({place: conditions.nuisance[place]})
        rivals: list[_Trial] = []
        best = _Trial(np.inf, conditions)
        if len(Unknowns(problem)) > 1:
            best = _descended(problem, values, conditions, _ROUNDS)
        for j in free:
            found, is_open = _scanned(problem, values, best, places.index(j), self.cells)
            best, *rivals = sorted([best, *rivals, *found], key=lambda trial: trial.objective)
            if is_open:
                self.open.add(j)
        nuisance = _merged(
            self.conditions.nuisance, dict(zip(places, best.conditions.nuisance, strict=True))
        )
        self.conditions = self.conditions._replace(nuisance=nuisance)
        if len(sets) == len(whole.sets):
            self.conditions = self.conditions._replace(ratios=best.conditions.ratios)
            self.rivals.clear()
        unknowns, seen = Unknowns(problem), [best]
        for rival in rivals:
            apart = (
                np.abs(unknowns.of(rival.conditions) - unknowns.of(one.conditions)).max()
                for one in seen
            )
            if rival.objective <= LOW * best.objective + TINY and min(apart) * self.cells > 1:
                seen.append(rival)
                self.rivals.append(dict(zip(places, rival.conditions.nuisance, strict=True)))

    def balance(self) -> None:
        """Take each set's noise from a fit of it alone, and then fit all the sets together."""
        problem, levels, scales = self.problem, self.conditions.levels.copy(), []
        for k, data in enumerate(problem.sets):
            values = [self.values[k]]
            alone = self.conditions.of_sets(problem, [k]).least_squares(
                problem.of_sets([k]), values
            )
            (target,), (unit,), _ = alone.targets(values)
            size = np.linalg.norm(target) * abs(unit)
            misfit = max(_objective(alone, values) ** 0.5, LEAST_NOISE * size)
            levels[k] = data.noise.level or misfit / max(alone.freedom, 1) ** 0.5 or 1.0
            # Mass that this set cannot see would spoil its own scale, so the measure is even.
            even = np.linalg.norm(alone.columns.mean(axis=0))
            scales.append(size / (even + TINY) or 1.0)
        first = reference_set(problem)
        guesses, ratios = np.array(scales) / scales[first], self.conditions.ratios.copy()
        free = Unknowns(problem).ratios
        ratios[free] = guesses[free] * np.sign(problem.sets[first].scale or 1.0)
        guess = self.conditions._replace(levels=levels, ratios=ratios)
        self.conditions = _descended(problem, self.values, guess, _ROUNDS).conditions


def _scanned(
    problem: Problem, values: Sequence[Values], best: _Trial, j: int, cells: int
) -> tuple[list[_Trial], bool]:
    """The minima in parameter j, and whether it has low values far apart.

    Other unknowns are held at first. If a better minimum may be hidden, they follow along.
    """
    nuisance = problem.nuisance[j]

    def at(share: float, conditions: Conditions = best.conditions) -> Conditions:
        return conditions._replace(
            nuisance=_merged(conditions.nuisance, {j: nuisance.value(share)})
        )

    def with_shape(share: float) -> tuple[float, Floats]:
        sample = (least_squares := at(share).least_squares(problem, values)).sample
        tables = (one.samples(sample.nodes, lambda: sample.raw) for one in sample.forwards)
        flat = np.concatenate([table.ravel() for own in tables for table in own]).view(float)
        return _objective(least_squares, values), flat / (np.sqrt(flat @ flat) + TINY)

    objectives = resolved(with_shape)
    if len(Unknowns(problem)) == 1:
        refine(
            objectives, lambda x: _objective(at(x).least_squares(problem, values), values), cells
        )
        found = [_Trial(least, at(share)) for least, share in minima(objectives)]
    else:
        objectives[nuisance.share(best.conditions.nuisance[j])] = best.objective
        found = [best]
        if _may_be_beaten(best, minima(objectives)):
            followed, conditions = {}, best.conditions
            for share in np.union1d(list(objectives), np.linspace(0, 1, _CELLS // 2 + 1)).tolist():
                held = problem.holding({j: nuisance.value(share)})
                followed[share] = _descended(held, values, at(share, conditions), _NEARBY_ROUNDS)
                objectives[share], conditions, _ = followed[share]
            nearest = (
                min(followed, key=lambda x: abs(x - share)) for _, share in minima(objectives)
            )
            found = [
                _descended(problem, values, followed[share].conditions, _ROUNDS)
                for share in list(nearest)[:_MOST_STARTS]
            ]
    least = min(objectives.values())
    low = [share for share, objective in objectives.items() if objective <= LOW * least]
    return found, bool(np.ptp(low) * _CELLS > 2)


def _may_be_beaten(best: _Trial, dips: list[tuple[float, float]]) -> bool:
    """With the other unknowns held, a better minimum can look far worse than a poor fit."""
    if best.fit is None or dips[0][0] * LOW < best.objective:
        return True
    if len(dips) == 1:
        return False
    return dips[1][0] < _NEAR * best.objective or not summarised(best.fit).adequate.all()


def _descended(
    problem: Problem, values: Sequence[Values], conditions: Conditions, rounds: int
) -> _Trial:
    with suppress(NoMixtureError):
        fit, conditions, _ = Loop(problem, values, tuning=False).settle(
            conditions, rounds, _ROUGH_FALL
        )
        return _Trial(fit.squares[0], conditions, fit)
    return _Trial(_objective(conditions.least_squares(problem, values), values), conditions)


def _objective(least_squares: LeastSquares, values: Sequence[Values]) -> float:
    """The least one, without the certificate and the statistics of a whole fit."""
    (target,), (unit,), (outside,) = least_squares.targets(values)
    columns = least_squares.columns
    if least_squares.moments:
        matrix = Matrix("the model's values", columns.T)
        squares = best_weights(least_squares, matrix, least_squares.nodes, target).objective
    else:
        residual = nearest_weights(columns, target, least_squares.simplex, np.zeros(len(columns)))
        squares = residual @ residual
    return float((squares + outside) * unit * unit)


def _roughened(problem: Problem) -> Problem:
    domain, scan, nodes = problem.domain, problem.sample.scan, problem.sample.nodes
    if problem.moments:  # They are known to be feasible on these.
        domain = replace(domain, grid=None, listed=nodes)
    elif scan or domain.grid:
        counts = 1 + (scan.counts - 1) // _THINNING if scan else np.array(domain.grid)
        most = round(_MOST_NODES ** (1 / len(counts)))
        most = most if problem.smoothing is None else _DENSITY_NODES[len(counts)]
        domain = replace(domain, grid=tuple(counts.clip(3 if scan else 1, most).tolist()))
    else:
        domain = replace(domain, listed=nodes[spread(len(nodes), _MOST_NODES)])
    sets = tuple(replace(data, noise=_fixed_part(data.noise)) for data in problem.sets)
    return replace(problem, sets=sets, domain=domain, smoothing=None, solver="auto")


def _fixed_part(noise: Noise) -> Noise:
    if not noise.follows_mean:
        return noise
    return Noise("absolute", None, noise.pointwise, noise.covariance)


def _first_phase(problem: Problem, values: Values) -> float:
    """For one set: the principal phase, or its opposite if that fits better."""
    conditions = plain_conditions(problem)
    least_squares = conditions.least_squares(problem, [values.real])
    phase = principal_phase(least_squares.blocks[0].whitener, values[0])
    (real,) = conditions._replace(phases=np.array([phase])).real(problem, [values])
    targets = least_squares.targets([real * [[1], [-1]]])
    estimator = estimator_for(problem)(least_squares)
    misfits = np.sqrt([estimator.rough_objective(target) for target in targets.values])
    there, opposite = misfits * np.abs(targets.units)
    return phase + np.pi if opposite < there else phase


def _merged(nuisance: Floats, changes: dict[int, float]) -> Floats:
    merged = nuisance.copy()
    merged[list(changes)] = list(changes.values())
    return merged
