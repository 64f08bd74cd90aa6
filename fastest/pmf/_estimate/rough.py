"""Fits on few nodes and with fixed weights, which are rough but quick."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values
from fastest.pmf._estimate.conditions import Conditions
from fastest.pmf._estimate.grid import best_weights
from fastest.pmf._estimate.linear import LinearFit, NoMixtureError
from fastest.pmf._estimate.minima import resolved
from fastest.pmf._estimate.outer import Loop
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.noise import Noise
from fastest.pmf._problem.problem import Problem
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix, evenly_spaced

# The nodes: along each axis of a density's grid; at most, of other fixed nodes; and every so many
# of a scan of the box, whose polynomials need many points for each feature.
_DENSITY_NODES, _MOST_NODES, _THINNING = {1: 40, 2: 16}, 256, 4
# A descent ends after so many rounds, or when it can gain less than this share of the objective.
_ROUNDS, _LEAST_FALL = 20, 1e-2


class RoughFit(NamedTuple):
    objective: float
    conditions: Conditions
    fit: LinearFit | None = None


class Rough(NamedTuple):
    """A `roughened` problem, and one curve's real values for each of its sets."""

    problem: Problem
    values: Sequence[Values]

    def descended(self, conditions: Conditions, rounds: int = _ROUNDS) -> RoughFit:
        with suppress(NoMixtureError):
            loop = Loop(self.problem, self.values, tuning=False)
            fit, conditions, _ = loop.settle(conditions, rounds, _LEAST_FALL)
            return RoughFit(fit.squares[0], conditions, fit)
        return RoughFit(self.objective(conditions), conditions)

    def objective(self, conditions: Conditions) -> float:
        return self.solved(conditions.least_squares(self.problem, self.values))[0]

    def placed(self, conditions: Conditions, j: int, share: float) -> Conditions:
        """With nuisance parameter j at this place in its range."""
        return conditions.with_values({j: self.problem.nuisance[j].value(share)})

    def scan(self, conditions: Conditions, j: int) -> dict[float, float]:
        """The objective at places all over parameter j's range, with all else held."""

        def with_shape(share: float) -> tuple[float, Floats]:
            placed = self.placed(conditions, j, share)
            sample = (least_squares := placed.least_squares(self.problem, self.values)).sample
            tables = (one.samples(sample.nodes, lambda: sample.raw) for one in sample.forwards)
            flat = np.concatenate([table.ravel() for own in tables for table in own]).view(float)
            return self.solved(least_squares)[0], flat / (np.sqrt(flat @ flat) + TINY)

        return resolved(with_shape)

    def solved(self, least_squares: LeastSquares) -> tuple[float, int]:
        """The objective and the number of atoms, without the certificate of a whole fit."""
        (target,), (unit,), (outside,) = least_squares.targets(self.values)
        columns = least_squares.columns
        if least_squares.moments:
            matrix = Matrix("the model's values", columns.T)
            best = best_weights(least_squares, matrix, least_squares.nodes, target)
            squares, weights = best.objective, best.weights
        else:
            weights = np.zeros(len(columns))
            residual = nearest_weights(columns, target, least_squares.simplex, weights)
            squares = residual @ residual
        return float((squares + outside) * unit * unit), int(np.count_nonzero(weights))


def roughened(problem: Problem) -> Problem:
    domain, scan, nodes = problem.domain, problem.sample.scan, problem.sample.nodes
    if problem.moments:  # They are known to be feasible on these.
        domain = replace(domain, grid=None, listed=nodes)
    elif scan or domain.grid:
        counts = 1 + (scan.counts - 1) // _THINNING if scan else np.array(domain.grid)
        most = round(_MOST_NODES ** (1 / len(counts)))
        most = most if problem.smoothing is None else _DENSITY_NODES[len(counts)]
        domain = replace(domain, grid=tuple(counts.clip(3 if scan else 1, most).tolist()))
    else:
        domain = replace(domain, listed=nodes[evenly_spaced(len(nodes), _MOST_NODES)])
    sets = tuple(replace(data, noise=_fixed_part(data.noise)) for data in problem.sets)
    return replace(problem, sets=sets, domain=domain, smoothing=None, solver="auto")


def _fixed_part(noise: Noise) -> Noise:
    if not noise.follows_mean:
        return noise
    return Noise("absolute", None, noise.pointwise, noise.covariance)
