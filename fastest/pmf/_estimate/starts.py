"""Where the outer loop begins: the phases, the sets' scales and noise, and the deepest minima.

The objective can have several minima in a nuisance parameter, so its whole range is scanned first.
That is done on few nodes and with even noise, which is rough but quick.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values
from fastest.pmf._estimate.conditions import Conditions, Unknowns, plain_conditions, reference_set
from fastest.pmf._estimate.grid import best_weights
from fastest.pmf._estimate.linear import estimator_for
from fastest.pmf._estimate.phase import principal_phase
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.sample import slices
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix, spread

_MOST_NODES = 256  # Of a rough fit, unless a scan of the box shows that the model needs more.
_DENSITY_NODES = {1: 48, 2: 16}  # Along each axis.
_THINNING = 4  # Of a scan of the box, whose polynomials need many points for each feature.
# Cells of a parameter's range: at first; where the objective is low; there too if nodes are fixed,
# which makes a minimum for each; and at most, where the model changes fast.
_FIRST, _NEAR_BEST, _NEAR_BEST_IF_FIXED, _FINEST = 6, 24, 384, 768
_RESOLVED = 0.3  # The change in a model's columns across a cell, relative to their length.
_LOW = 1.5  # An objective up to this many times the least may hide a better one.
_MOST_STARTS = 4
_COMPANIONS = 2  # Other sets beside which a set's own parameter is scanned again.
_ALTERNATIONS = 3  # Between the weights and the ratios of scales.
LEAST_NOISE = 1e-7  # Of a set's rms. Exact data still need a finite weight beside other sets.


class _Trial(NamedTuple):
    conditions: Conditions
    objective: float
    least_squares: LeastSquares


def starts(problem: Problem, values: Sequence[Values]) -> list[Conditions]:
    """For one curve, the most promising first."""
    conditions, sets = plain_conditions(problem), range(len(problem.sets))
    rough = _on_few_nodes(problem) if len(Unknowns(problem)) or len(sets) > 1 else problem
    for k in np.flatnonzero(problem.phased).tolist():
        conditions.phases[k] = _first_phase(rough.of_sets([k]), values[k])
    survey = _Survey(rough, conditions.real(problem, values), conditions, problem)
    free = [j for j, one in enumerate(problem.nuisance) if one.free]
    own = [j for j in free if len(problem.nuisance[j].sets) == 1]
    if len(sets) > 1:
        for j in own:
            survey.scan(j, problem.nuisance[j].sets)
        survey.balance()
    minima = []
    for j in free * (2 if len(free) > 1 and len(sets) == 1 else 1):
        members = problem.nuisance[j].sets
        others = [k for k in sets[: len(members) + _COMPANIONS] if k not in members]
        minima.append((j, survey.scan(j, sorted([*members, *others[:_COMPANIONS]]))))
    if len(sets) > 1:
        survey.balance()
    found = [survey.conditions]
    for j, places in dict(minima).items():
        found += [_with(survey.conditions, j, problem.nuisance[j].value(x)) for x in places[1:]]
    return found[:_MOST_STARTS]


class _Survey:
    """Improves the `conditions` by fits of `rough`, which is the `problem` on few nodes."""

    def __init__(
        self, rough: Problem, values: Sequence[Values], conditions: Conditions, problem: Problem
    ) -> None:
        self.rough, self.values, self.conditions = rough, values, conditions
        fixed = problem.domain.nodes is not None and problem.smoothing is None
        self.near_best = _NEAR_BEST_IF_FIXED if fixed else _NEAR_BEST

    def scan(self, j: int, sets: Sequence[int]) -> list[float]:
        """Move parameter j to its best value for these sets. Returns the places of low minima."""
        problem, nuisance = self.rough.of_sets(sets), self.rough.nuisance[j]
        values, conditions = (
            [self.values[k] for k in sets],
            self.conditions.of_sets(self.rough, sets),
        )
        place = self.rough.nuisance_of(sets).index(j)

        def trial(share: float) -> _Trial:
            return _rough_fit(problem, values, _with(conditions, place, nuisance.value(share)))

        minima = _minima(trial, self.near_best)
        self.conditions = _with(self.conditions, j, nuisance.value(minima[0]))
        return minima

    def balance(self) -> None:
        """Take each set's noise from a fit of it alone, and then the ratios of scales from all."""
        problem, levels, scales = self.rough, self.conditions.levels.copy(), []
        for k, data in enumerate(problem.sets):
            alone = _rough_fit(
                problem.of_sets([k]), [self.values[k]], self.conditions.of_sets(problem, [k])
            )
            least_squares = alone.least_squares
            size = np.linalg.norm(least_squares.weigh([self.values[k]]))
            noise = (
                max(alone.objective**0.5, LEAST_NOISE * size) / max(least_squares.freedom, 1) ** 0.5
            )
            levels[k] = data.noise.level or noise or 1.0
            # Mass that this set cannot see would spoil its own scale, so the measure is even.
            even = np.linalg.norm(least_squares.columns.mean(axis=0))
            scales.append(data.scale or size / (even + TINY) or 1.0)
        ratios = np.array(scales) / scales[reference_set(problem)]
        guess = self.conditions._replace(levels=levels, ratios=ratios)
        self.conditions = _rough_fit(problem, self.values, guess).conditions


def _rough_fit(problem: Problem, values: Sequence[Values], conditions: Conditions) -> _Trial:
    """The best weights and ratios of scales, with the nuisance parameters held."""
    least_squares = conditions.least_squares(problem, values)
    (target,), (unit,), (outside,) = least_squares.targets(values)
    columns, ratios = least_squares.columns, conditions.ratios.copy()
    weights, free = _weights(least_squares, columns, target), Unknowns(problem).ratios
    for _ in range(_ALTERNATIONS if free else 0):
        mean, columns = weights @ columns, columns.copy()
        parts = slices(
            rows.reduction.targets(own).shape[1]
            for rows, own in zip(least_squares.blocks, values, strict=True)
        )
        for k in free:
            own = mean[parts[k]]
            if (factor := own @ target[parts[k]] / (own @ own + TINY)) > 0:
                columns[:, parts[k]] *= factor
                ratios[k] *= factor
        weights = _weights(least_squares, columns, target)
    residual = target - weights @ columns
    objective = float((residual @ residual + outside) * unit * unit)
    return _Trial(conditions._replace(ratios=ratios), objective, least_squares)


def _weights(least_squares: LeastSquares, columns: Floats, target: Floats) -> Floats:
    if least_squares.moments:
        matrix = Matrix("the model's values", columns.T)
        best = best_weights(least_squares, matrix, least_squares.nodes, target)
        return best.weights * best.scale
    nearest_weights(columns, target, least_squares.simplex, weights := np.zeros(len(columns)))
    return weights


def _minima(trial: Callable[[float], _Trial], near_best: int) -> list[float]:
    """The places from 0 to 1 of the objective's low minima, the lowest first."""
    objectives: dict[float, float] = {}

    def shape(share: float) -> Floats:
        found = trial(share)
        objectives[share], sample = found.objective, found.least_squares.sample
        tables = (one.samples(sample.nodes, lambda: sample.raw) for one in sample.forwards)
        flat = np.concatenate([table.ravel() for own in tables for table in own]).view(float)
        return flat / (np.sqrt(flat @ flat) + TINY)

    def resolve(low: float, high: float, left: Floats, right: Floats) -> None:
        if (high - low) * _FINEST > 1.5 and 2 - 2 * (left @ right) > _RESOLVED**2:
            middle = shape(centre := (low + high) / 2)
            resolve(low, centre, left, middle)
            resolve(centre, high, middle, right)

    left = shape(0.0)
    for low, high in pairwise(np.linspace(0, 1, _FIRST + 1).tolist()):
        resolve(low, high, left, left := shape(high))
    while True:
        places = np.array(sorted(objectives))
        found = np.array([objectives[share] for share in places])
        padded = np.concatenate([[np.inf], found, [np.inf]])
        dips, low_enough = (
            (found <= padded[:-2]) & (found < padded[2:]),
            found <= _LOW * found.min(),
        )
        wanted = dips | low_enough
        cells = np.flatnonzero((wanted[:-1] | wanted[1:]) & (np.diff(places) * near_best > 1.5))
        if not len(cells):
            break
        for centre in ((places[cells] + places[cells + 1]) / 2).tolist():
            objectives[centre] = trial(centre).objective
    vertices = sorted(_vertex(places, found, k) for k in np.flatnonzero(dips).tolist())
    return [share for least, share in vertices if least <= _LOW * found.min()]


def _vertex(places: Floats, objectives: Floats, k: int) -> tuple[float, float]:
    """The least value near point k, and its place, by the parabola through its neighbours."""
    if k in (0, len(places) - 1):
        return objectives[k], places[k]
    x, y = places[k - 1 : k + 2], objectives[k - 1 : k + 2]
    slopes, middles = np.diff(y) / np.diff(x), (x[:-1] + x[1:]) / 2
    vertex = float(np.interp(0.0, slopes, middles))
    return y[1] + np.interp(x[1], middles, slopes) * (vertex - x[1]) / 2, vertex


def _on_few_nodes(problem: Problem) -> Problem:
    domain, scan, nodes = problem.domain, problem.sample.scan, problem.sample.nodes
    if problem.moments:  # They are known to be feasible on these.
        domain = replace(domain, grid=None, listed=nodes)
    elif scan:
        domain = replace(domain, grid=tuple((1 + (scan.counts - 1) // _THINNING).clip(5).tolist()))
    elif domain.grid and (problem.smoothing is not None or len(nodes) > _MOST_NODES):
        most = (
            _DENSITY_NODES[len(domain.grid)]
            if problem.smoothing
            else round(_MOST_NODES ** (1 / len(domain.grid)))
        )
        domain = replace(domain, grid=tuple(min(count, most) for count in domain.grid))
    elif len(nodes) > _MOST_NODES:
        domain = replace(domain, listed=nodes[spread(len(nodes), _MOST_NODES)])
    return replace(problem, domain=domain, smoothing=None)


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


def _with(conditions: Conditions, j: int, value: float) -> Conditions:
    nuisance = conditions.nuisance.copy()
    nuisance[j] = value
    return conditions._replace(nuisance=nuisance)
