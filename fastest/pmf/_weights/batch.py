"""Many curves on one matrix: the choice of engine, and the threads."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

import numpy as np

from fastest._kernels.weights.active_set import NOT_FINITE, SOLVED, nearest_each
from fastest._kernels.weights.certificate import certify_each
from fastest._run import in_threads, one_blas_thread
from fastest._types import Bools, Floats
from fastest.pmf._weights.constraints import Constraints
from fastest.pmf._weights.engines import FEW_COLUMNS, solve_one
from fastest.pmf._weights.matrix import Matrix
from fastest.pmf._weights.problem import Problem
from fastest.pmf._weights.stopping import for_each

_SMALL = 2**19  # A matrix of up to this many entries is copied and given to the kernel whole.
_MANY_CURVES = 64  # From here on, compressing the matrix pays.


class Answers(NamedTuple):
    weights: Floats
    objectives: Floats
    gaps: Floats
    converged: Bools


@dataclass
class Batch:
    """The `Problem` for each row of `targets`."""

    A: Matrix
    targets: Floats
    simplex: bool
    penalty: Matrix | None
    constraints: Constraints | None

    def solve(self, solver: str, start: Floats | None, workers: int | None) -> tuple[Answers, str]:
        """The answers, and the solver that "auto" came to mean."""
        curves, count = len(self.targets), self.A.shape[1]
        if solver == "auto":
            wide = count > FEW_COLUMNS and (self.penalty or self.constraints)
            solver = "osqp" if wide and start is None else "active-set"
        out = Answers(
            np.zeros((curves, count)), np.empty(curves), np.empty(curves), np.zeros(curves, bool)
        )
        if start is not None:
            out.weights[:] = start
        if solver == "active-set" and self._fits_kernel():
            self._solve_in_kernel(out, workers)
        if not out.converged.all():
            self._solve_the_rest(out, solver == "osqp", workers)
        return out, solver

    def _solve_the_rest(self, out: Answers, with_osqp: bool, workers: int | None) -> None:
        left = np.flatnonzero(~out.converged)

        def work(index: int) -> None:
            k = left[index]
            problem = Problem(self.A, self.targets[k], self.simplex, self.penalty, self.constraints)
            answer = solve_one(problem, out.weights[k], with_osqp)
            out.weights[k], out.objectives[k], out.gaps[k], out.converged[k] = answer[:4]

        with _serial_blas():
            for_each(work, left.size, workers)

    def _fits_kernel(self) -> bool:
        size = self.A.size
        if self.penalty:
            size += self.penalty.size
            if self.A.shape[1] > FEW_COLUMNS:
                return False
        # Many curves repay a larger copy.
        limit = _SMALL * min(len(self.targets), 32)
        return not self.constraints and not self.A.sparse and size <= limit

    def _solve_in_kernel(self, out: Answers, workers: int | None) -> None:
        columns, targets = self._with_penalty(self.A.columns, self.targets)
        short_columns, short_targets = columns, targets
        if len(targets) >= _MANY_CURVES or (self.penalty and self.A.size * len(columns) > 2e7):
            self.A.check()
            with _serial_blas():
                rows, reduced = self.A.compression.reduced(self.targets, self.simplex)
            short_columns, short_targets = self._with_penalty(_padded(rows.T), _padded(reduced))

        def work(first: int, last: int) -> None:
            part = slice(first, last)
            weights, statuses = out.weights[part], np.empty(last - first, np.int64)
            residuals = np.empty((last - first, short_targets.shape[1]))
            nearest_each(
                short_columns, short_targets[part], self.simplex, weights, residuals, statuses
            )
            verdicts = out.objectives[part], out.gaps[part], out.converged[part]
            certify_each(columns, targets[part], self.simplex, weights, *verdicts)
            if statuses.any():
                out.converged[part] &= statuses == SOLVED
                if NOT_FINITE in statuses:
                    self.A.check()

        # Even if every column enters, a chunk takes a fraction of a second.
        cost = columns.size * 8 + short_columns.size * min(short_columns.shape)
        in_threads(work, len(targets), max(1, min(128, 2**27 // cost)), workers)

    def _with_penalty(self, columns: Floats, targets: Floats) -> tuple[Floats, Floats]:
        if not self.penalty:
            return columns, targets
        zeros = np.zeros((len(targets), self.penalty.shape[0]))
        return np.hstack([columns, self.penalty.columns]), np.hstack([targets, zeros])


def _serial_blas() -> AbstractContextManager[None]:
    import_module("scipy.linalg")  # It brings its own BLAS, which must be loaded to be limited.
    return one_blas_thread()


def _padded(array: Floats) -> Floats:
    """Rows lengthened with zeros to whole vector registers, which is faster than a ragged end."""
    out = np.zeros((len(array), max(16, -(-array.shape[1] // 16) * 16)))
    out[:, : array.shape[1]] = array
    return out
