"""The best weights on a grid, or on given nodes."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._estimate.certificate import dual_shifts, duality_gap, is_proof
from fastest.pmf._estimate.estimator import Estimator, Mixtures
from fastest.pmf._estimate.peaks import gather_peaks
from fastest.pmf._measure import Measure
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.least_squares import LeastSquares, Targets
from fastest.pmf._problem.problem import Problem
from fastest.pmf._solve import Solution, solve_from
from fastest.pmf._weights.matrix import Matrix, UnformedMatrix
from fastest.pmf.models._forward import Unformed

_SMALL_GRID = 1000  # Up to this many nodes, a curve's time hardly depends on them.


class Grid(Estimator):
    advice = ", or try adaptive nodes"

    def solve(self, targets: Targets, earlier: Mixtures | None = None) -> Mixtures:
        least_squares, goals = self.least_squares, targets.values
        best = best_weights(least_squares, self._matrix, least_squares.nodes, goals)
        weights = best.weights * best.scale[:, None]
        gaps, proven = best.gap.copy(), best.converged.copy()
        for k in np.flatnonzero(proven & ~is_proof(least_squares, gaps, best.objective, goals)):
            gaps[k] = min([gaps[k], *self._shifted_gaps(goals[k], weights[k])])
            proven[k] = is_proof(least_squares, gaps[k], best.objective[k], goals[k])
        return self._mixtures(weights, gaps, proven)

    def rough_objective(self, target: Floats) -> float:
        least_squares = self.least_squares
        return best_weights(least_squares, self._matrix, least_squares.nodes, target).objective

    @staticmethod
    def cost(problem: Problem) -> int:
        return 1 + len(problem.sample.nodes) // _SMALL_GRID

    @staticmethod
    def peaks(measure: Measure, domain: Domain) -> Measure:
        return gather_peaks(measure, domain)

    def _mixtures(self, weights: Floats, gaps: Floats, converged: Bools) -> Mixtures:
        """From a row of weights on all the nodes for each target."""
        least_squares, (curves, places) = self.least_squares, np.nonzero(weights)
        sizes = np.bincount(curves, minlength=len(weights))
        return Mixtures(
            sizes=sizes,
            gaps=gaps,
            converged=converged,
            parameters=(sizes - least_squares.simplex).astype(float),
            evaluations=np.zeros_like(sizes),
            nodes=least_squares.nodes[places],
            weights=weights[curves, places],
            raw=least_squares.sample.take(places),
            places=places,
        )

    @cached_property
    def _matrix(self) -> Matrix:
        least_squares = self.least_squares
        if (unformed := least_squares.sample.unformed) and not least_squares.moments:
            return _unformed_matrix(unformed, least_squares.whitened)
        return Matrix("the model's values", least_squares.columns.T)

    def _shifted_gaps(self, target: Floats, weights: Floats) -> Iterator[float]:
        least_squares, held = self.least_squares, weights > 0
        columns, nodes, moments = least_squares.columns, least_squares.nodes, least_squares.moments
        residual = target - weights @ columns
        atoms, objective = (nodes[held], weights[held], columns[held]), float(residual @ residual)
        for shift in dual_shifts(least_squares, residual, target, weights.sum()):
            lagrangian = moments.lagrangian(*atoms, residual + shift, least_squares.simplex)
            correlations = columns @ (residual + shift) - lagrangian(nodes)
            found = correlations, least_squares.squares, weights, objective, bool(moments)
            yield duality_gap(least_squares, *found)[0] + float(shift @ shift)


def best_weights(
    least_squares: LeastSquares,
    matrix: Matrix,
    nodes: Floats,
    targets: Floats,
    start: Floats | None = None,
) -> Solution:
    """For the columns of these nodes, within the known moments."""
    scale = 1.0 if least_squares.simplex else "fit"
    constraints, solver = least_squares.moments.constraints(nodes), least_squares.problem.solver
    return solve_from(matrix, targets, start, scale, None, constraints, solver, 1)


def _unformed_matrix(columns: Unformed, whitened: Callable[[Floats], Floats]) -> Matrix:
    mixing = whitened(np.eye(columns.take(slice(1)).size))
    return UnformedMatrix(
        "the model's values",
        lambda index: whitened(columns.take(index)),
        lambda vector: columns.correlations(mixing @ vector),
        # Exact for even weights. For others it only sets the allowance for rounding.
        np.vecdot(mixing, mixing).max() * columns.squares(),
    )
