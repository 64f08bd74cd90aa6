"""The active-set kernels, for columns that are all in memory."""

from typing import NamedTuple

import numpy as np

from fastest._kernels.weights import active_set
from fastest._kernels.weights.normal import smoothest_each
from fastest._types import Bools, Floats
from fastest.pmf._weights.matrix import Matrix
from fastest.pmf._weights.threads import raise_if_stopped

_PAUSES = 10_000  # About half an hour.


class Answers(NamedTuple):
    """A row for each curve. Weights of 0 are a cold start, and any others a warm one."""

    weights: Floats
    objectives: Floats
    gaps: Floats
    converged: Bools

    @classmethod
    def starting(cls, weights: Floats) -> "Answers":
        curves = len(weights)
        return cls(weights, np.empty(curves), np.empty(curves), np.zeros(curves, bool))

    def verdicts(self, part: slice = slice(None)) -> tuple[Floats, Floats, Bools]:
        return self.objectives[part], self.gaps[part], self.converged[part]


def nearest_weights(columns: Floats, target: Floats, simplex: bool, weights: Floats) -> Floats:
    """Improve `weights` in place until they are optimal; return the residual, fit − target."""
    raise_if_stopped()
    residual, status = np.zeros((1, target.size)), np.empty(1, np.int64)
    active_set.nearest_each(columns, target[None], simplex, weights[None], residual, status)
    if status[0] == active_set.UNFINISHED:
        search, out = active_set.new_search(*columns.shape), (weights, residual[0])
        for stint in range(_PAUSES):  # Ctrl-C is seen between calls.
            raise_if_stopped()
            outcome = active_set.resume(search, columns, target, simplex, out, not stint)
            if outcome == active_set.SOLVED:
                break
    return residual[0]


def widest_factor(rank: int) -> int:
    """The support up to which a Cholesky factor costs less than interior-point steps."""
    return min(300 + rank, 1500)


def by_cholesky(
    short: tuple[Floats, Floats],
    whole: tuple[Floats, Floats],
    simplex: bool,
    penalty: Matrix,
    stiffness: Floats | None,
    weights: Floats,
    verdicts: tuple[Floats, Floats, Bools],
) -> None:
    """Improve `weights` in place. See `smoothest_each`."""
    (curves, rank), parts = short[1].shape, penalty.parts
    if stiffness is None:
        stiffness = np.ones((curves, penalty.shape[0]))
    widest = min(widest_factor(rank), weights.shape[1])
    smoothest_each(short, whole, simplex, parts, stiffness, widest, weights, verdicts)
